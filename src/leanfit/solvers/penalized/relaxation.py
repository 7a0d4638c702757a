"""The second step of the relaxed lasso: an unpenalized refit of each model's support."""

from dataclasses import replace

import numpy as np

from leanfit.families import Family
from leanfit.penalties import Penalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients, stack_coefficients
from leanfit.solvers.dispatch import choose_solver
from leanfit.solvers.penalized.base import PathSolution, PathSolver
from leanfit.solvers.sample import MAX_GRAM_COLUMNS, Sample


def refit_unpenalized(
    sample: Sample, family: Family, penalty: Penalty, coefs: Coefficients
) -> PathSolution:
    """Refit each model on its nonzero columns, within the bounds.

    A model is returned unchanged if it has more coefficients than rows, or is separated.
    """
    eligible = np.flatnonzero(coefs.is_nonzero.sum(axis=1) <= sample.n - sample.intercept)
    models = coefs.take(eligible).drop_zero_columns()
    columns = models.support
    if family.is_least_squares and not sample.is_tall and 0 < len(columns) <= MAX_GRAM_COLUMNS // 2:
        # One Gram matrix of the selected columns serves every model.
        sample, penalty = sample.select_columns(columns), penalty.select_columns(columns)
        solver = choose_solver(sample, family, penalty, prefer_gram=True)
        refits, is_finite = _refit_models(solver, replace(models, support=np.arange(len(columns))))
        refits = replace(refits, support=columns[refits.support])
    else:
        refits, is_finite = _refit_models(choose_solver(sample, family, penalty), models)
    order = np.arange(len(coefs))
    order[eligible[is_finite]] = len(coefs) + np.arange(len(refits))
    note = (
        "Some models are not relaxed, because without the penalty "
        f"{family.separation_message}. They keep their penalized coefficients."
    )
    coefs = stack_coefficients([coefs, refits]).take(order)
    return PathSolution(coefs, notes=() if is_finite.all() else (note,))


def _refit_models(solver: PathSolver, coefs: Coefficients) -> tuple[Coefficients, Array]:
    """The finite refits, and a mask of their models. Each is warm-started from the last."""
    sample, support = solver.sample, coefs.support
    columns = np.append(support, sample.p) if solver.problem.fits_intercept else support
    masks, output_shape = coefs.is_nonzero, solver.problem.output_shape
    refitted = np.zeros((len(coefs), len(columns), *output_shape))
    is_finite = np.zeros(len(coefs), dtype=bool)
    latest, separating = np.zeros((sample.p + 1, *output_shape)), None
    for model, mask in enumerate(masks):
        if model and (mask == masks[model - 1]).all():
            refitted[model], is_finite[model] = refitted[model - 1], is_finite[model - 1]
            continue
        if separating is not None and mask[separating].all():
            continue
        start = np.zeros_like(latest)
        start[support[mask]], start[-1] = latest[support[mask]], latest[-1]
        # After a column is dropped, the previous GLM refit can be a divergent starting point.
        is_cold = not is_finite.any() or (start != latest).any()
        if is_cold and not solver.family.is_least_squares:
            start = solver.problem.standardize_coefs(coefs.take([model]))
        if (fit := solver.refit_support(support[mask], start)) is None:
            separating = mask
            continue
        latest, refitted[model], is_finite[model] = fit, fit[columns], True
    return solver.problem.unstandardize_coefs(refitted[is_finite], columns), is_finite
