"""Check the arguments of `infer`, and choose a method from X and from how the Fit was selected."""

from dataclasses import replace

from leanfit.errors import InputError, check_choice, check_count, check_number
from leanfit.fitting.linear_model import LinearModel
from leanfit.inference.conditional import infer_by_carving, infer_exact
from leanfit.inference.covariance import ESTIMATORS
from leanfit.inference.estimates import estimate_submodel
from leanfit.inference.events import get_unsupported_reason
from leanfit.inference.full_model import infer_debiased, infer_full_model
from leanfit.inference.posi import infer_posi
from leanfit.inference.request import InferenceRequest
from leanfit.inference.result import Inference, build_inference_result, make_naive_error_model
from leanfit.inference.splitting import infer_by_splitting
from leanfit.inference.submodel import can_fit_full_model
from leanfit.runtime.threads import execution_context
from leanfit.solvers.selective.pivots import SelectionNotReproducedError

_MAX_POSI_COLUMNS = 12  # beyond them the PoSI constant grows like √p, and the max-t one like √log p
_MIN_RESIDUAL_DF = 10
_TIE_REASON = "ties or dependent columns decided the selection"


def infer_naive(fit: LinearModel, request: InferenceRequest) -> Inference:
    errors = make_naive_error_model(fit.design, request)
    estimates = estimate_submodel(fit.design, fit.columns, errors)
    reason = "They ignore the selection, so they cover too rarely; use them only to compare."
    table = estimates.make_wald_table(request.level)
    return build_inference_result(
        fit, fit.design, request, errors, estimates, table, "naive", reason
    )


METHODS = {
    "exact": infer_exact,
    "posi": infer_posi,
    "full": infer_full_model,
    "debiased": infer_debiased,
    "carve": infer_by_carving,
    "split": infer_by_splitting,
    "naive": infer_naive,
}
_METHODS_BY_OPTION = {
    "condition": ("exact", "carve"),
    "fraction": ("split", "carve"),
    "draws": ("posi", "full"),
}


def run_inference(
    fit: LinearModel,
    method: str | None,
    request: InferenceRequest,
    n_jobs: int | None,
    progress: bool | None,
) -> Inference:
    """P-values and intervals for the columns that `fit` selected; `Fit.infer` calls this."""
    request = _check_request(fit, request)
    if fit.tunes_encoding:
        if method not in (None, "split", "naive"):
            raise InputError("The columns themselves were tuned, so only 'split' is valid.")
        method = method or "split"
    with execution_context(n_jobs, progress):
        if method is None:
            return _run_default_method(fit, request)
        return _run_named_method(fit, check_choice("method", method, METHODS), request)


def _check_request(fit: LinearModel, request: InferenceRequest) -> InferenceRequest:
    sigma, fraction, draws = request.sigma, request.fraction, request.draws
    if sigma is not None and not fit.design.family.is_least_squares:
        raise InputError(f"`sigma=` is for squared error only, and this model is {fit.family}.")
    if fit.encoding.output_names:
        if sigma is not None:
            raise InputError(
                "`sigma=` is for one response; the covariance of several is estimated."
            )
    elif sigma is None:
        sigma = fit.spec.sigma
    if request.covariance is not None:
        check_choice("covariance", request.covariance, ESTIMATORS)
    if request.condition is not None:
        check_choice("condition", request.condition, ("model", "signs"))
    return replace(
        request,
        level=check_number("level", request.level, 0, 1, strict=True),
        sigma=None if sigma is None else check_number("sigma", sigma, 0, strict=True),
        fraction=None
        if fraction is None
        else check_number("fraction", fraction, 0, 1, strict=True),
        seed=check_count("seed", request.seed),
        draws=None if draws is None else check_count("draws", draws, 100, 10_000_000),
    )


def _run_default_method(fit: LinearModel, request: InferenceRequest) -> Inference:
    method = _choose_unconditional_method(fit)
    if not fit.spec.method.selects_columns:
        return METHODS[method](fit, request)
    if not (reason := get_unsupported_reason(fit)):
        try:
            return infer_exact(fit, request)
        except SelectionNotReproducedError:
            reason = _TIE_REASON
    result = METHODS[method](fit, request)
    return replace(result, reason=f"{result.reason} Exact inference does not apply: {reason}.")


def _run_named_method(fit: LinearModel, method: str, request: InferenceRequest) -> Inference:
    for option, methods in _METHODS_BY_OPTION.items():
        if getattr(request, option) is not None and method not in methods:
            names = " and ".join(map(repr, methods))
            raise InputError(f"`{option}=` is for {names}, not {method!r}.")
    is_checked = method in ("exact", "carve") or (
        method == "posi" and not fit.design.family.is_least_squares
    )
    is_checked |= method in ("posi", "debiased") and bool(fit.encoding.output_names)
    if not is_checked or not (reason := get_unsupported_reason(fit)):
        try:
            return METHODS[method](fit, request)
        except SelectionNotReproducedError:
            reason = _TIE_REASON
    best = _choose_unconditional_method(fit)
    alternative = " or 'split'" if fit.design.sample.in_memory and best != "split" else ""
    raise InputError(f"{method!r} is not valid for this Fit: {reason}. Use {best!r}{alternative}.")


def _choose_unconditional_method(fit: LinearModel) -> str:
    """The best method that is valid however the Fit's columns were chosen."""
    design, method, sample = fit.design, fit.spec.method, fit.design.sample
    if sample.output_shape:
        output_count = design.family.count_free_outputs(sample.output_shape)
        rows_per_column = 5 if design.family.is_least_squares else 10 * output_count
        is_fitted = not method.is_selective or can_fit_full_model(design, 1 / rows_per_column)
        return "full" if is_fitted else "split"
    if not design.family.is_least_squares:
        # With fewer than 10 rows a column, maximum likelihood is biased away from 0.
        share = sample.mean[-1] if design.family.is_survival else 1  # only events count
        is_fitted = not method.is_selective or can_fit_full_model(design, share / 10)
        return "full" if is_fitted else "debiased"
    # With fewer than 5 rows a column, least squares loses much power to the debiased lasso.
    is_fitted = not sample.in_memory or can_fit_full_model(design, 1 / 5)
    if not method.selects_columns:
        has_residual_df = can_fit_full_model(design, 1 - _MIN_RESIDUAL_DF / sample.n)
        return "exact" if is_fitted or has_residual_df or not method.is_selective else "debiased"
    if sample.p <= _MAX_POSI_COLUMNS and (is_fitted or can_fit_full_model(design, 1 / 2)):
        return "posi"
    return "full" if is_fitted else "debiased"
