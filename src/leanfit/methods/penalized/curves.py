"""One curve of a penalized Path: the solutions of one Penalty along a sequence of λ values."""

from dataclasses import dataclass

import numpy as np

from leanfit.errors import InputError
from leanfit.families import Family
from leanfit.penalties import ElasticNetPenalty, Penalty
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.coefficients import Coefficients, stack_coefficients
from leanfit.solvers.degrees_of_freedom import (
    compute_effective_df,
    compute_ridge_path_df,
    has_ridge_path_df,
)
from leanfit.solvers.dispatch import choose_solver
from leanfit.solvers.penalized.base import PathSolver
from leanfit.solvers.penalized.relaxation import refit_unpenalized
from leanfit.solvers.sample import Sample
lazy from leanfit.solvers.blockwise.degrees_of_freedom import compute_multi_output_df
lazy from leanfit.solvers.grouped.curvature import compute_group_df, find_convex_models


@dataclass(frozen=True, eq=False)
class Curve:
    penalty: Penalty
    lams: Array  # those that were solved, in the order given
    coefs: Coefficients  # for each value of `relax` in turn, a model for each λ
    penalized_coefs: Coefficients  # before relaxing
    known_df: Array | None  # before relaxing, if it is a by-product of solving
    stopped: str | None
    notes: tuple[str, ...]

    def compute_df(self, sample: Sample, family: Family, rows: Array, relax: Array) -> Array:
        """The effective degrees of freedom of `rows` of `coefs`, which have these `relax`."""
        if self.penalty.acts_on_norms and len(rows):
            indices, order = np.unique(rows % len(self.lams), return_inverse=True)
            solver = choose_solver(sample, family, self.penalty)
            models, lams = self.penalized_coefs.take(indices), self.lams[indices]
            df, ranks = compute_group_df(solver, models, lams)[:, order]
            return np.asarray(np.where(relax < 1, (1 - relax) * df, 0) + relax * ranks)
        if sample.output_shape:
            values = parallel_map(
                lambda pair: self._compute_multi_output_df(sample, family, *pair),
                list(zip(rows % len(self.lams), relax, strict=True)),
                threaded=sample.p * family.count_free_outputs(sample.output_shape) > 100,
            )
            return np.array(values, float)
        if self.known_df is not None and not relax.any():
            return self.known_df.take(rows % len(self.lams))
        penalty, slopes, support = self.penalty, self.coefs.slopes[rows], self.coefs.support
        is_active = (penalty.lower[support] < slopes) & (slopes < penalty.upper[support])
        is_active &= slopes != 0
        df = unpenalized_df = np.minimum(is_active.sum(axis=1), sample.n - sample.intercept) * 1.0
        lams, ridge = self.lams[rows % len(self.lams)], sample.total_weight * penalty.l2[support]
        is_elastic_net = isinstance(penalty, ElasticNetPenalty)
        if self.known_df is not None:
            df = self.known_df[rows % len(self.lams)]
        elif is_elastic_net and is_active.all() and has_ridge_path_df(sample, family, ridge, lams):
            df = compute_ridge_path_df(sample, family, self.coefs.take(rows), ridge, lams)
        elif penalty.l2.any() or not is_elastic_net:
            values = parallel_map(
                lambda i: self._compute_row_df(sample, family, rows[i], support[is_active[i]]),
                range(len(rows)),
                threaded=sample.p > 100 and bool(penalty.l2.any()),
            )
            df = np.array(values, float)
        return np.asarray((1 - relax) * df + relax * unpenalized_df)

    def find_convex_models(self, sample: Sample, family: Family) -> Array:
        """For each λ of a concave penalty, whether the objective is locally convex."""
        solver = choose_solver(sample, family, self.penalty)
        return find_convex_models(solver, self.penalized_coefs, self.lams)

    def _compute_multi_output_df(
        self, sample: Sample, family: Family, lam_index: int, relax: float
    ) -> float:
        model, lam = self.penalized_coefs.take([lam_index]), self.lams[lam_index]
        size = min(model.is_nonzero.sum(), sample.n - sample.intercept)
        refit_df = float(size * family.count_free_outputs(sample.output_shape))
        if relax == 1:
            return refit_df
        df = compute_multi_output_df(sample, family, self.penalty, model, lam)
        return (1 - relax) * df + relax * refit_df

    def _compute_row_df(self, sample: Sample, family: Family, row: int, active: Array) -> float:
        lam_index, penalized = row % len(self.lams), self.penalized_coefs
        beta = penalized.slopes[lam_index, penalized.support.searchsorted(active)]
        hessian = self.penalty.compute_hessian(beta, self.lams[lam_index], active)
        if not np.count_nonzero(hessian):
            return min(len(active), sample.n - sample.intercept)
        model, curvature = self.coefs.take([row]), sample.total_weight * hessian
        return compute_effective_df(sample, family, model, active, curvature)


def sort_lams(lams: Array) -> tuple[Array, Array | None]:
    """The distinct `lams` in descending order, and the indices that restore them, if needed."""
    if (lams[1:] < lams[:-1]).all():
        return lams, None
    negated, order = np.unique(-lams, return_inverse=True)
    return np.abs(negated), order


def solve_curve(
    solver: PathSolver, lams: Array, relax: tuple[float, ...], may_stop: bool = False
) -> Curve:
    """`lams` may be in any order, and may repeat."""
    distinct, order = sort_lams(lams)
    solution = solver.solve_path(distinct, may_stop)
    coefs, df, notes = solution.coefs, solution.df, solution.notes
    if not len(coefs):
        raise InputError(
            f"There is no solution at lam = 0: {solution.stopped}. Pass a positive `lam=`."
        )
    if solution.stopped:
        notes += (f"The path ends early: {solution.stopped}.",)
    if order is None:
        lams = lams[: len(coefs)]
    else:
        lams, order = lams[order < len(coefs)], order[order < len(coefs)]
        coefs, df = coefs.take(order), None if df is None else df[order]
    blended = coefs
    if relax != (0.0,):
        refits = refit_unpenalized(solver.sample, solver.family, solver.penalty, coefs)
        blended, notes = _blend_models(coefs, refits.coefs, relax), notes + refits.notes
    return Curve(solver.penalty, lams, blended, coefs, df, solution.stopped, notes)


def _blend_models(
    penalized: Coefficients, refits: Coefficients, relax: tuple[float, ...]
) -> Coefficients:
    """(1 - r) penalized + r refits, for each r in `relax` in turn."""
    both = stack_coefficients([penalized, refits])
    weights = np.column_stack([1 - np.array(relax), relax])

    def blend_values(values: Array) -> Array:
        blended = weights @ values.reshape(2, values.size // 2)
        return blended.reshape(len(relax) * len(penalized), *values.shape[1:])

    return Coefficients(blend_values(both.intercepts), blend_values(both.slopes), both.support)
