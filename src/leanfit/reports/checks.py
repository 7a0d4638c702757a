"""Checks of a model's assumptions, on the unpenalized fit of its columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special

from leanfit.api.least_squares import ols
from leanfit.data.design import Design
from leanfit.errors import ConvergenceError, InputError, format_list
from leanfit.fitting.criteria import compute_rss_floor
from leanfit.fitting.proportional_hazards import check_proportional_hazards
from leanfit.inference.covariance import choose_estimator
from leanfit.inference.estimates import ErrorModel, estimate_submodel, has_residuals
from leanfit.inference.linearization import compute_working_rows
from leanfit.inference.submodel import SubmodelFit, fit_submodel
from leanfit.results.fit import Fit
from leanfit.results.glm import MIN_OVERDISPERSION
from leanfit.runtime.arrays import Array

SIGNIFICANCE_LEVEL = 0.01
_HIGH_COOKS_DISTANCE = 0.5
_HIGH_SHIFT = 3  # in standard errors, of any combination of the coefficients
_MAX_SQUARED_COLUMNS, _MIN_DISTINCT_VALUES, _ROWS_PER_SQUARE = 40, 5, 10
_MAX_OPERATIONS, _MAX_ENTRIES = 2e10, 5e7


@dataclass(frozen=True)
class Check:
    name: str
    finding: str
    is_flagged: bool | None  # None if the check could not run
    statistic: float = np.nan
    p_value: float = np.nan


type Outcome = tuple[str, bool, float, float]  # the fields of Check after its name


def run_checks(fit: Fit) -> list[Check]:
    """Those that apply to the family. None do without columns, or without the rows in memory."""
    design, family = fit.design, fit.design.family
    if not design.sample.in_memory or not len(fit.columns):
        return []
    has_trials = design.trial_counts is not None and design.trial_counts.max() > 1
    functions: dict[str, Callable[[SubmodelFit], Outcome]] = {}
    if family.is_least_squares or family.has_dispersion:
        functions["Unequal variances"] = _check_variances
    if family.overdispersion_remedy and (has_trials or not family.is_categorical):
        functions["Overdispersion"] = _check_dispersion
    if family.is_survival:
        functions["Proportional hazards"] = _check_hazards
    functions |= {"Curvature": _check_curvature, "Influential rows": _check_influence}
    try:
        submodel = _fit_checked_model(design, fit.columns)
    except (InputError, ConvergenceError) as error:
        return [Check(name, f"Not checked. {error}", None) for name in functions]
    checks = []
    for name, function in functions.items():
        try:
            checks.append(Check(name, *function(submodel)))
        except (InputError, ConvergenceError) as error:
            checks.append(Check(name, f"Not checked. {error}", None))
    return checks


def _fit_checked_model(design: Design, columns: Array) -> SubmodelFit:
    output_count = max(len(design.encoding.output_names), 1)
    parameter_count = len(columns) * output_count
    entry_count = design.n * output_count * parameter_count
    if len(columns) > design.observation_count / 2:
        raise InputError("The model has fewer than two rows for each column.")
    if entry_count > _MAX_ENTRIES or entry_count * parameter_count > _MAX_OPERATIONS:
        raise InputError(f"{design.n:,} rows by {len(columns):,} columns would take too long.")
    submodel = fit_submodel(design, columns)
    linearization = submodel.linearization
    rss = linearization.dispersion * linearization.dispersion_df
    is_rounding_error = design.family.is_least_squares and rss <= compute_rss_floor(design.sample)
    if is_rounding_error or not has_residuals(linearization):
        raise InputError("The fit is exact.")
    if submodel.is_separated.all():
        raise InputError(f"No coefficient is finite: {design.family.separation_message}.")
    return submodel


def _get_dense_columns(design: Design, columns: Array) -> Array:
    block = design.X[:, columns]
    return np.asarray(block.toarray() if sparse.issparse(block) else block, float)


def _format_p_value(p_value: float) -> str:
    text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    return f"{text}, which is borderline" if SIGNIFICANCE_LEVEL <= p_value < 0.05 else text


def _check_variances(submodel: SubmodelFit) -> Outcome:
    """Koenker's form of the Breusch-Pagan test: squared residuals regressed on fitted values."""
    design, frequencies = submodel.linearization.design, submodel.linearization.design.frequencies
    eta = design.sample.compute_linear_predictor(submodel.coefs)[:, 0]
    if design.family.is_least_squares:
        squares = ((design.rows.y - eta) ** 2).T * design.weights
    else:
        squares = compute_working_rows(design.family, design.rows, submodel.coefs)[1] ** 2
    tests = pd.DataFrame(
        ols(
            fitted[:, None],
            values / (1 if frequencies is None else frequencies) / values.mean(),
            weights=frequencies,
            weight_type=design.source.sampling.weight_type,  # type: ignore[arg-type]
            cluster=design.clusters,
            time_order=design.times,
        ).table.iloc[1]
        for fitted, values in zip(np.atleast_2d(eta.T), np.atleast_2d(squares), strict=True)
    ).dropna()
    if tests.empty:
        raise InputError("The fitted values are constant.")
    t, p_value = tests.iloc[int(tests["p_value"].argmin())][["t", "p_value"]]
    p_value = min(p_value * len(tests), 1)
    evidence = f"(Breusch–Pagan test, {_format_p_value(p_value)})"
    if p_value >= SIGNIFICANCE_LEVEL:
        finding = f"The residual variance has no clear trend with the fitted value {evidence}."
        return finding, False, t, p_value
    finding = (
        f"The residual variance {'rises' if t > 0 else 'falls'} with the fitted value {evidence}. "
        "Robust standard errors allow for that, but classical ones and prediction intervals of "
        "one width do not."
    )
    if t > 0 and design.family.is_least_squares and design.y.min() > 0:
        finding += " Try the logarithm of the response."
    return finding, True, t, p_value


def _check_dispersion(submodel: SubmodelFit) -> Outcome:
    design, whitener = submodel.linearization.design, submodel.linearization.whitener
    residuals = compute_working_rows(whitener.family, design.rows, whitener.coefs)[1]
    df = design.observation_count - whitener.rank
    ratio = float(residuals @ residuals / design.sample.mean_weight / df)
    p_value = float(special.chdtrc(df, df * ratio))
    finding = f"Pearson's χ² is {ratio:.3g} times its {df:,} df ({_format_p_value(p_value)})."
    if is_flagged := ratio > MIN_OVERDISPERSION and p_value < SIGNIFICANCE_LEVEL:
        finding += (
            " The counts vary more than the family allows, so classical standard errors are too "
            f"small. {design.family.overdispersion_remedy}"
        )
    return finding, is_flagged, ratio, p_value


def _check_hazards(submodel: SubmodelFit) -> Outcome:
    table = check_proportional_hazards(submodel.linearization.design, submodel.columns).table
    statistic, p_value = table.iloc[-1][["chisq", "p_value"]]
    p_values = table["p_value"].iloc[:-1]
    terms = p_values.index[p_values * len(p_values) < SIGNIFICANCE_LEVEL]
    evidence = f"(global test of the Schoenfeld residuals, {_format_p_value(p_value)})"
    if not (p_value < SIGNIFICANCE_LEVEL or len(terms)):
        finding = f"No hazard ratio clearly changes over time {evidence}."
        return finding, False, statistic, p_value
    finding = (
        f"The hazard ratio of {format_list(terms) or p_values.idxmin()} changes over time "
        f"{evidence}, so its estimate is an average. Use strata() for a factor, or split the time."
    )
    return finding, True, statistic, p_value


def _check_curvature(submodel: SubmodelFit) -> Outcome:
    """Wald tests of added squares, with robust standard errors and Bonferroni's correction."""
    design = submodel.linearization.design
    candidates = _find_numeric_columns(design, submodel.columns)
    if not len(candidates):
        raise InputError("The model has no numeric column to square, or too few rows.")
    columns = np.union1d(submodel.columns, candidates)
    values = _get_dense_columns(design, candidates)
    squares = ((values - values.mean(axis=0)) / values.std(axis=0)) ** 2
    X = np.hstack([_get_dense_columns(design, columns), squares])
    augmented = design.with_columns(X, map(str, range(X.shape[1])))
    errors = ErrorModel(choose_estimator(design, "HC3"))
    estimates = estimate_submodel(augmented, np.arange(augmented.X.shape[1]), errors)
    p_values = 2 * special.stdtr(estimates.df, -np.abs(estimates.t))
    p_values = p_values.reshape(-1, augmented.X.shape[1])[:, len(columns) :]
    adjusted = np.minimum(p_values.min(axis=0) * p_values.size, 1)
    p_value, names = float(adjusted.min()), np.array(design.layout.columns, object)[candidates]
    evidence = f"({len(names)} tested, least adjusted {_format_p_value(p_value)})"
    if not p_value < SIGNIFICANCE_LEVEL:
        return f"No column's square clearly improves the fit {evidence}.", False, np.nan, p_value
    curved = names[np.argsort(adjusted)[: np.count_nonzero(adjusted < SIGNIFICANCE_LEVEL)]]
    finding = (
        f"The square of {format_list(curved)} improves the fit {evidence}, so a slope there is "
        "only a linear approximation. Try poly(), ns() or log() in the formula."
    )
    return finding, True, np.nan, p_value


def _find_numeric_columns(design: Design, selected: Array) -> Array:
    """Terms of one column with several values, the `selected` first. A U shape has no slope, so
    columns outside the model follow.
    """
    terms = design.layout.term_indices
    columns = np.flatnonzero(np.bincount(terms)[terms] == 1)
    columns = columns[np.argsort(~np.isin(columns, selected), kind="stable")]
    limit = min(
        _MAX_SQUARED_COLUMNS, (design.observation_count - len(selected)) // _ROWS_PER_SQUARE
    )
    columns = columns[: 4 * _MAX_SQUARED_COLUMNS]
    counts = [len(np.unique(values)) for values in _get_dense_columns(design, columns).T]
    return np.asarray(columns[np.array(counts) >= _MIN_DISTINCT_VALUES][:limit])


def _check_influence(submodel: SubmodelFit) -> Outcome:
    """Cook's distance: exact for least squares, and after one Newton step otherwise."""
    design, model = submodel.linearization.design, submodel.linearization.make_model()
    units = model.loaded.units.split_repeats()
    residuals = units.correct_for_leverage(units.residuals[..., None], 1)[..., 0]
    changes = np.einsum("usm,us->um", units.influence, residuals)
    distances = (changes**2).sum(axis=1) / (changes.shape[1] * model.dispersion)
    # The distance is a mean over the coefficients, so many of them would hide a large shift.
    limit = min(_HIGH_COOKS_DISTANCE, _HIGH_SHIFT**2 / changes.shape[1])
    order = np.argsort(-distances)[: max(np.count_nonzero(distances > limit), 1)]
    positions, index, largest = design.positions[order], design.source.index, distances[order[0]]
    labels = positions if index is None else index[positions]
    if largest <= limit:
        finding = (
            f"No Cook's distance is above {limit:.2g}; the largest is {largest:.2g}, "
            f"at index {labels[0]}."
        )
        return finding, False, largest, np.nan
    rows = (f"{label} ({value:.3g})" for label, value in zip(labels, distances[order], strict=True))
    finding = (
        f"Cook's distance is above {limit:.2g} at index {format_list(rows)}. Look for "
        "errors in those rows, and compare a fit without them."
    )
    return finding, True, largest, np.nan
