"""RSS, Cp, AIC and their kin, as docs/definitions.md defines them."""

import numpy as np

from leanfit.families import Family
from leanfit.families.cox import Cox
from leanfit.runtime.arrays import EPS, Array
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.information_criteria import INFORMATION_CRITERIA, compute_penalty
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.sample import Sample

VARIANCE_CRITERIA = ("cp", "cp_minus_k", "cp_mse", "bic_mse")
_MAX_COLUMN_SHARE = 0.6  # of the observations


def compute_rss_floor(sample: Sample) -> float:
    """The RSS of rounding error. Exact fits are scored at it, so that the simplest is selected."""
    noise = 1e-13 * sample.responses.rms + 4 * EPS * np.abs(sample.responses.centers)
    return max(float(sample.total_weight * (noise @ noise)), 1e-300)


def compute_tss(sample: Sample) -> float:
    """The RSS of the null model, summed over the responses."""
    return float(sample.total_weight * (sample.responses.rms @ sample.responses.rms))


def is_saturated(sample: Sample, rss: Array, df: Array) -> Array:
    """Whether a model has a coefficient for every distinct row, and so would fit any response.

    `df` is that of one response.
    """
    row_count = sample.observation_count
    if sample.in_memory and (rss <= 1e-20 * compute_tss(sample)).any():
        scales = sample.rms[:-1]
        signatures = sample.data.X @ (
            np.sin(1 + np.arange(sample.p)) / np.where(scales, scales, np.inf)
        )
        distinct_count = len(np.unique(signatures[sample.rows].round(9)))
        # A few distinct rows, each seen many times, are a designed experiment and do test a model.
        if distinct_count > 1 and row_count < 10 * distinct_count:
            row_count = distinct_count
    return df + sample.intercept > row_count - 1e-6


def estimate_full_model_variance(sample: Sample) -> float:
    """s², or NaN where the full model leaves no residual degrees of freedom."""
    n = sample.observation_count
    if not sample.is_tall and (sample.n * sample.p > 4e6 or sample.p > 2 * n):
        return np.nan
    full = solve_least_squares(sample)
    if is_saturated(sample, np.array(full.rss), np.array(full.rank)):
        return np.nan
    residual_df = (n - full.rank - sample.intercept) * sample.response_count
    return max(full.rss, compute_rss_floor(sample)) / residual_df


def is_nearly_underdetermined(sample: Sample) -> bool:
    """Whether the largest models leave too few residual degrees of freedom for AIC and BIC."""
    return sample.p + sample.intercept > _MAX_COLUMN_SHARE * sample.observation_count


def get_known_variance(sample: Sample, sigma: float | None) -> float | None:
    """The variance in the information criteria's likelihood, or None if each model estimates it."""
    return sigma**2 if sigma is not None and is_nearly_underdetermined(sample) else None


def compute_rss_criteria(
    sample: Sample, rss: Array, df: Array, sizes: Array, variance: float, sigma: float | None
) -> dict[str, Array]:
    """Several responses count as one that is stacked, with a common variance."""
    response_count, tss = sample.response_count, compute_tss(sample)
    intercept_count = sample.intercept * response_count
    n, k = sample.observation_count * response_count, df + intercept_count
    floored_rss = np.maximum(rss, compute_rss_floor(sample))
    unsaturated_rss = np.where(is_saturated(sample, rss, df / response_count), np.nan, floored_rss)
    unexplained = unsaturated_rss / tss if tss else np.where(np.isnan(unsaturated_rss), np.nan, 1.0)
    unexplained = np.where(np.abs(unexplained - 1) < 1e-14, 1.0, unexplained)
    if get_known_variance(sample, sigma) is None:
        deviance = n * (
            np.log(2 * np.pi * unsaturated_rss / sample.total_weight / response_count) + 1
        )
        parameter_counts = k + 1
    else:
        constant = n * np.log(2 * np.pi * variance / sample.mean_weight)
        deviance, parameter_counts = unsaturated_rss / variance + constant, k
    cp = floored_rss / variance + 2 * k - n
    residual_df = np.where(k < n, n - k, np.nan)
    return {
        "rss": rss,
        "r2": 1 - unexplained,
        "adj_r2": 1 - unexplained * (n - intercept_count) / residual_df,
        "cp": cp,
        "cp_minus_k": cp - k,
        **_compute_information_criteria(sample, deviance, parameter_counts, sizes),
        "cp_mse": (floored_rss + 2 * df * variance) / n,
        "bic_mse": (floored_rss + np.log(n) * df * variance) / n,
        "gcv": unsaturated_rss * n / residual_df**2,
    }


def compute_deviance_criteria(
    sample: Sample, family: Family, deviance: Array, df: Array, sizes: Array, is_selective: bool
) -> dict[str, Array]:
    """A saturated model has no information criteria if it could be selected by them."""
    data, rows = sample.data, sample.rows
    output_count = family.count_free_outputs(sample.output_shape)
    n = sample.observation_count * output_count
    k = df + (sample.intercept and family.has_intercept) * output_count
    trial_counts = None if data.trial_counts is None else data.trial_counts[rows]
    residual_df = np.where(k < n, n - k, np.nan)
    total = family.compute_log_likelihood(deviance, data.y[rows], data.weights[rows], trial_counts)
    total = -2 * total / sample.mean_weight
    if family.has_dispersion or (is_selective and trial_counts is None):
        total = np.where(k < n, total, np.nan)
    event_count = family.count_events(data.y[rows]) if isinstance(family, Cox) else None
    parameter_counts = k + family.has_dispersion + len(family.parameters)
    return {
        **family.parameters,
        "deviance": deviance,
        **_compute_information_criteria(sample, total, parameter_counts, sizes, event_count),
        "gcv": deviance * n / residual_df**2,
    }


def fit_family_parameters(
    sample: Sample, family: Family, coefs: Coefficients
) -> tuple[Family, Array]:
    """The family with each model's most likely parameters, and the deviances at those."""
    y, weights = sample.data.y[sample.rows], sample.data.weights[sample.rows]
    eta = sample.compute_linear_predictor(coefs).T
    family = family.fit_parameters(y, eta, weights)
    return family, family.compute_unit_deviance(y, eta) @ weights


def _compute_information_criteria(
    sample: Sample,
    deviance: Array,
    parameter_counts: Array,
    sizes: Array,
    event_count: int | None = None,
) -> dict[str, Array]:
    """`deviance` is -2 log likelihood here. As in R, the n of a Cox model is its `event_count`."""
    n = event_count or sample.observation_count * sample.response_count
    return {
        name: deviance + compute_penalty(name, n, parameter_counts, sample.p, sizes)
        for name in INFORMATION_CRITERIA
    }
