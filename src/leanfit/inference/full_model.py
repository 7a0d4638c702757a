"""Intervals for the selected columns' coefficients in the full model.

That target does not depend on the selection. Intervals that hold for all the columns at once
therefore hold for any subset of them, however it was chosen.
"""

import numpy as np

from leanfit.errors import InputError
from leanfit.fitting.linear_model import LinearModel
from leanfit.inference.debiased import estimate_debiased
from leanfit.inference.error_models import make_error_model
from leanfit.inference.estimates import ErrorModel, Estimates, estimate_coefficients
from leanfit.inference.multiplicity import MaxTDistribution, SidakBound, make_max_t_distribution
from leanfit.inference.request import InferenceRequest
from leanfit.inference.result import Inference, build_inference_result
from leanfit.inference.submodel import can_fit_full_model, fit_submodel


def infer_full_model(fit: LinearModel, request: InferenceRequest) -> Inference:
    design, sample = fit.design, fit.design.sample
    if fit.spec.method.is_selective and (
        fit.path.is_underdetermined or not can_fit_full_model(design, 1)
    ):
        alternative = "split" if sample.output_shape else "debiased"
        raise InputError(
            f"'full' cannot fit all {sample.p:,} columns to {sample.n:,} rows; use {alternative!r}."
        )
    errors = make_error_model(design, request, sample.p)
    full = fit_submodel(design, np.arange(sample.p))
    estimates = estimate_coefficients(full, fit.columns, errors, full.is_separated)
    distribution = None
    if fit.spec.method.selects_columns:
        factor = full.linearization.whitener.inverse_factor
        if sample.output_shape:  # a triangular factor of the estimates that vary
            factor = np.linalg.qr(factor[factor.any(axis=1)].T, "r").T
        distribution = make_max_t_distribution(factor, request.draws, request.seed)
    reason = "The estimates are those of the unpenalized fit of all the columns."
    return _build_result(fit, request, errors, estimates, distribution, "full", reason)


def infer_debiased(fit: LinearModel, request: InferenceRequest) -> Inference:
    errors = make_error_model(fit.design, request, fit.design.sample.p)
    estimates = estimate_debiased(fit.design, fit.columns, errors, fit.spec.method.selects_columns)
    distribution = None
    if fit.spec.method.selects_columns:
        distribution = SidakBound(int(np.count_nonzero(fit.design.sample.rms[:-1])) or 1)
    reason = (
        "The debiased lasso is approximate, and assumes that few columns have an effect, or that "
        "few others predict each column."
    )
    return _build_result(fit, request, errors, estimates, distribution, "debiased", reason)


def _build_result(
    fit: LinearModel,
    request: InferenceRequest,
    errors: ErrorModel,
    estimates: Estimates,
    distribution: MaxTDistribution | None,
    method: str,
    reason: str,
) -> Inference:
    scope = "No columns were selected, so each interval holds by itself."
    if distribution:
        scope = (
            f"Intervals and p-values hold for all {fit.design.sample.p:,} columns at once, "
            "however these were chosen."
        )
    return build_inference_result(
        fit,
        fit.design,
        request,
        errors,
        estimates,
        estimates.make_wald_table(request.level, distribution),
        method,
        f"{scope} {reason}",
        target="full",
        is_simultaneous=distribution is not None,
        constant=distribution.compute_constant(request.level) if distribution else None,
    )
