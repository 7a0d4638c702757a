"""Inference conditional on the selection: exact, and by carving."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.selection_events import Perturbations
from leanfit.inference.error_models import FULL_MODEL, make_error_model, make_reference_error_model
from leanfit.inference.estimates import ErrorModel, Estimates, estimate_submodel
from leanfit.inference.events import build_selection_event
from leanfit.inference.request import InferenceRequest
from leanfit.inference.result import Inference, build_inference_result
from leanfit.inference.splitting import SampleSplit, split_sample
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.selective.pivots import RandomizationNoise, run_selective_test

_CONDITIONS = {"model": "the selected columns", "signs": "the selected columns and their signs"}


def infer_exact(fit: LinearModel, request: InferenceRequest) -> Inference:
    design, condition = fit.design, request.condition or "model"
    if fit.spec.method.selects_columns:
        errors = make_reference_error_model(design, request)
        estimates = estimate_submodel(design, fit.columns, errors)
        varies_rss = errors.is_classical and errors.source == FULL_MODEL
        lines = Perturbations(estimates.steps, errors.sigma or 1, condition == "signs", varies_rss)
        table = _run_selective_tests(fit, estimates, lines, request.level)
        reason = f"They are conditional on {_CONDITIONS[condition]}, chosen by {fit.spec.rule}."
    else:
        errors = make_error_model(design, request, len(fit.columns))
        estimates = estimate_submodel(design, fit.columns, errors)
        table = estimates.make_wald_table(request.level)
        reason = "No columns were selected, so these are the intervals of least squares."
    return build_inference_result(
        fit, design, request, errors, estimates, table, "exact", reason, condition=condition
    )


def infer_by_carving(fit: LinearModel, request: InferenceRequest) -> Inference:
    split = split_sample(fit, request.fraction or 0.8, request.seed)
    design, condition = fit.design, request.condition or "model"
    errors = make_reference_error_model(design, request)
    estimates, sigma = estimate_submodel(design, split.fit.columns, errors), errors.sigma or 1
    lines = Perturbations(estimates.steps, sigma, condition == "signs", False)
    noises = _make_randomization_noises(fit, split, estimates, sigma)
    return build_inference_result(
        split.fit,
        design,
        request,
        errors,
        estimates,
        _run_selective_tests(split.fit, estimates, lines, request.level, noises),
        "carve",
        f"They use all rows, conditional on {_CONDITIONS[condition]} in the part that selected.",
        split.description,
        condition=condition,
        held_out=split.held_out.positions,
    )


def _make_randomization_noises(
    fit: LinearModel, split: SampleSplit, estimates: Estimates, sigma: float
) -> list[RandomizationNoise | None]:
    """The estimate on all rows is a weighted mean of the held-out rows' and an independent one.

    Selection acts on that second one, which is therefore the estimate plus independent noise. The
    weights are the parts' shares of the information, which depend on X alone.
    """
    columns, known = split.fit.columns, ErrorModel(sigma=sigma)
    whole = estimate_submodel(fit.design, columns, known)
    held_out = estimate_submodel(split.held_out, columns, known, whole)
    # Signal that the model omits also differs between the parts, and so adds to the noise.
    inflation = max((estimate_submodel(fit.design, columns, ErrorModel()).sigma or 0) / sigma, 1)

    def make_noise(j: int) -> RandomizationNoise | None:
        if math.isinf(whole.se[j] + held_out.se[j]):
            return None
        variance = 1 / max((held_out.se[j] / whole.se[j]) ** 2 - 1, 1e-4)
        difference = (whole.values[j] - held_out.values[j]) / estimates.se[j]
        return RandomizationNoise(inflation * math.sqrt(variance), variance * difference)

    return [make_noise(j) for j in range(len(columns))]


def _run_selective_tests(
    fit: LinearModel,
    estimates: Estimates,
    lines: Perturbations,
    level: float,
    noises: Sequence[RandomizationNoise | None] = (),
) -> pd.DataFrame:
    tested, t, df = np.flatnonzero(estimates.is_determined).tolist(), estimates.t, estimates.df
    results = np.tile([1.0, -np.inf, np.inf], (len(t), 1))
    if tested:
        event = build_selection_event(fit, lines)
        results[tested] = parallel_map(
            lambda j: run_selective_test(
                event, j, t[j], df[j], level, noises[j] if noises else None
            ),
            tested,
            threaded=event.threaded,
            label="Intervals",
        )
    return estimates.make_table(*results.T)
