"""Select on some rows, and infer on the others."""

import math
from dataclasses import dataclass, replace

import numpy as np

from leanfit.data.design import Design
from leanfit.data.folds import Folds, LabeledFolds, ShuffledFolds
from leanfit.errors import InputError
from leanfit.fitting.linear_model import LinearModel
from leanfit.inference.error_models import make_error_model
from leanfit.inference.estimates import ErrorModel, Estimates, estimate_submodel
from leanfit.inference.request import InferenceRequest
from leanfit.inference.result import Inference, build_inference_result
from leanfit.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class SampleSplit:
    fit: LinearModel  # refitted on the selecting rows
    held_out: Design
    description: str


def split_sample(fit: LinearModel, fraction: float, seed: int) -> SampleSplit:
    if not fit.design.sample.in_memory:
        raise InputError("Splitting and carving need the rows in memory; use the default method.")
    # Spline knots and the like come from X alone, so both parts can keep the Fit's own columns.
    # Tuned constants come from y, so the selecting rows must find their own.
    design = fit.design if fit.tunes_encoding else fit.design.with_fixed_encoding()
    design = design.expand_frequencies()
    selecting, held_out, origin = _split_rows(
        design, fit.inner_folds or fit.spec.cv, fraction, seed
    )
    try:
        refit = fit.refit_on_design(design.take(selecting))
    except InputError as error:
        raise InputError(f"On the {len(selecting):,} rows that select: {error}") from error
    is_same = np.array_equal(refit.columns, fit.columns)
    is_same &= refit.encoding.formula.constants == fit.encoding.formula.constants
    description = (
        f"{len(selecting):,} rows selected "
        f"{'the same model as' if is_same else 'a model other than'} the Fit's, and "
        f"{len(held_out):,} were held out ({origin})."
    )
    if fit.tunes_encoding:
        description += f" They chose by {refit.chosen_by}."
    return SampleSplit(refit, design.take(held_out, refit.encoding), description)


def _split_rows(
    design: Design, folds: Folds | None, fraction: float, seed: int
) -> tuple[Array, Array, str]:
    """Clusters and fold labels stay whole. In a time series, the past selects."""
    if design.clusters is None and design.times is not None:
        if (last := int(design.times.max())) == 0:
            raise InputError("Splitting needs at least 2 periods, but `time_order=` has 1.")
        is_past = design.times < np.clip(round(fraction * (last + 1)), 1, last)
        return np.flatnonzero(is_past), np.flatnonzero(~is_past), "the latest"
    groups = folds.labels if isinstance(folds, LabeledFolds) and design.clusters is None else None
    is_stratified = design.family.is_categorical or design.family.is_survival
    plan = ShuffledFolds(2, 1, is_stratified, groups, seed, 1 - fraction)
    (repeat,) = design.draw_repeats(plan)
    return repeat.get_train_rows(0), repeat.test_rows[0], f"seed {seed}"


def infer_by_splitting(fit: LinearModel, request: InferenceRequest) -> Inference:
    split = split_sample(fit, request.fraction or 0.5, request.seed)
    design, columns = fit.design.with_encoding(split.fit.encoding), split.fit.columns
    whole = estimate_submodel(design, columns, ErrorModel(sigma=request.sigma))
    errors, facts = make_error_model(split.held_out, request, len(columns)), [split.description]
    estimates = estimate_submodel(split.held_out, columns, replace(errors, sigma=None), whole)
    if errors.sigma is not None:
        share = split.held_out.sample.total_weight / fit.design.sample.total_weight
        blended = _blend_sigma(errors.sigma, estimates, share)
        estimates = estimate_submodel(split.held_out, columns, blended, whole)
        estimates = replace(estimates, sigma=errors.sigma)
        facts.append(f"With what the model omits, the errors have the sd {blended.sigma:.6g}.")
    return build_inference_result(
        split.fit,
        design,
        request,
        errors,
        estimates,
        estimates.make_wald_table(request.level),
        "split",
        "The held-out rows played no part in selecting, so ordinary tests on them are valid.",
        *facts,
        held_out=split.held_out.positions,
    )


def _blend_sigma(sigma: float, held_out: Estimates, share: float) -> ErrorModel:
    """The sd that moves estimates on a `share` of the rows from their targets, and its df.

    Signal that the model omits projects differently on a part than on all the rows, and only the
    residuals show how much there is. The degrees of freedom are Satterthwaite's.
    """
    if held_out.sigma is None:
        return ErrorModel(sigma=sigma)
    estimated = (1 - share) * held_out.sigma**2
    variance = share * sigma**2 + estimated
    df = held_out.df.max(initial=1) / max(estimated / variance, 1 - share) ** 2
    return ErrorModel(sigma=math.sqrt(variance), df=df)
