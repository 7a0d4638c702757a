"""Which covariance estimator `infer` uses, and which residuals it reads."""

import math

import numpy as np

from leanfit.data.design import Design
from leanfit.errors import InputError
from leanfit.fitting.criteria import estimate_full_model_variance
from leanfit.inference.covariance import CLASSICAL, choose_estimator, get_estimator
from leanfit.inference.estimates import ErrorModel, compute_residual_sd, has_residuals
from leanfit.inference.pilot import fit_pilot
from leanfit.inference.request import InferenceRequest
from leanfit.inference.submodel import can_fit_full_model, fit_submodel

FULL_MODEL = "the full model"
_MAX_HC3_LEVERAGE = 0.1  # on average; beyond it HC3 overstates the variance by more than 11%


def make_error_model(design: Design, request: InferenceRequest, column_count: int) -> ErrorModel:
    """For estimates that are adjusted for `column_count` columns, from their model's residuals."""
    if request.covariance is not None:
        estimator = get_estimator(request.covariance)
    elif request.sigma is not None:
        estimator = choose_estimator(design, "classical")
    else:
        estimator = choose_estimator(design, _choose_leverage_correction(design, column_count))
    return ErrorModel(estimator, request.sigma if estimator is CLASSICAL else None)


def _choose_leverage_correction(design: Design, column_count: int) -> str:
    """HC3, unless it would lose much power and the whitened errors may have equal variances.

    HC2 is unbiased only then, and sampling weights or a wrong variance function rule that out.
    """
    is_unweighted = design.sample.total_weight == design.observation_count
    if design.sample.in_memory and design.frequencies is None:
        is_unweighted = design.weights.min() == design.weights.max()
    has_high_leverage = column_count > _MAX_HC3_LEVERAGE * design.observation_count
    is_hc2 = has_high_leverage and is_unweighted and design.family.is_least_squares
    return "HC2" if is_hc2 else "HC3"


def make_reference_error_model(design: Design, request: InferenceRequest) -> ErrorModel:
    """For least squares, with residuals that the Fit's selection has not shrunk."""
    sample = design.sample
    errors = make_error_model(design, request, sample.p)
    if errors.sigma is not None:
        return errors
    if errors.is_classical:
        uses_full_model = not math.isnan(estimate_full_model_variance(sample))
    else:
        uses_full_model = can_fit_full_model(design, 1 / 2)
    if uses_full_model or not sample.in_memory:
        reference, source = fit_submodel(design, np.arange(sample.p)).linearization, FULL_MODEL
    else:
        reference, source = fit_pilot(design, errors.estimator), "the post-lasso fit"
    if not has_residuals(reference):
        raise InputError("There are too few rows to estimate the error variance; give `sigma=`.")
    sigma = compute_residual_sd(reference)
    return ErrorModel(errors.estimator, sigma, reference.dispersion_df, reference, source)
