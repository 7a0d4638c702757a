"""Estimates with standard errors, and the table that every method fills in."""

import math
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
lazy from scipy import special

from leanfit.data.design import Design
from leanfit.errors import format_list
from leanfit.fitting.criteria import compute_rss_floor, is_saturated
from leanfit.fitting.outputs import flatten_names, get_estimated_outputs
from leanfit.inference.covariance import CLASSICAL, CovarianceEstimator
from leanfit.inference.linearization import Linearization, LinearizedModel
from leanfit.inference.multiplicity import MaxTDistribution, SidakBound
from leanfit.inference.submodel import SubmodelFit, fit_submodel
from leanfit.runtime.arrays import Array

_TABLE_COLUMNS = pd.Index(["estimate", "p_value", "lower", "upper"])


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """How the errors' covariance is estimated. By default, from the submodel's own residuals."""

    estimator: CovarianceEstimator = CLASSICAL
    sigma: float | None = None  # a row of weight w has errors of variance sigma² / w
    df: float = math.inf  # of `sigma`
    reference: Linearization | None = None  # another model, whose residuals a sandwich uses
    source: str = ""  # of `sigma` or of those residuals, in words
    uses_conventional_df: bool = False

    @property
    def is_classical(self) -> bool:
        return self.estimator is CLASSICAL


@dataclass(frozen=True, eq=False)
class Estimates:
    """Arrays follow `names`. A coefficient that the rows cannot determine has an infinite `se`."""

    names: list[str]
    values: Array
    se: Array
    df: Array
    sigma: float | None
    description: str  # of the covariance estimator
    correlation: Array | None = None  # zero where `se` is infinite
    notes: tuple[str, ...] = ()

    @property
    def is_determined(self) -> Array:
        return np.isfinite(self.se)

    @property
    def t(self) -> Array:
        return np.asarray(self.values / self.se)

    @property
    def steps(self) -> Array:
        """Column j moves estimate j up one standard error, and the others by their covariance."""
        return np.asarray(np.where(self.is_determined, self.se, 0)[:, None] * self.correlation)

    def make_table(self, p_values: Array, lower: Array, upper: Array) -> pd.DataFrame:
        """The limits are `lower` and `upper` standard errors from the estimates."""
        limits = [self.values + lower * self.se, self.values + upper * self.se]
        columns = np.column_stack([self.values, p_values, *limits])
        return pd.DataFrame(columns, self.names, _TABLE_COLUMNS)

    def make_wald_table(
        self, level: float, distribution: MaxTDistribution | None = None
    ) -> pd.DataFrame:
        """Intervals that hold one at a time, or simultaneously under the `distribution`."""
        distribution = distribution or SidakBound(1)
        statistics = _match_quantiles(np.abs(self.t), self.df, distribution.df)
        p_values = np.array([distribution.compute_p_value(t) for t in statistics])
        critical = _match_quantiles(distribution.compute_constant(level), distribution.df, self.df)
        return self.make_table(p_values, -critical, critical)


def _match_quantiles(t: Array | float, df: Array | float, new_df: Array | float) -> Array:
    """The positive quantiles on `new_df` that have the tail probabilities of `t` on `df`."""
    tails = special.stdtr(df, -t)
    quantiles = np.where(tails > 1e-300, np.abs(special.stdtrit(new_df, tails)), np.inf)
    return np.where(df == new_df, t, quantiles)


def estimate_submodel(
    design: Design, columns: Array, errors: ErrorModel, whole: Estimates | None = None
) -> Estimates:
    """The unpenalized coefficients of `columns`, in the model that has only them.

    On a part of the rows, the coefficients must mean what they do in the `whole`, so one that
    absorbs a column which is linearly dependent only there is undetermined too.
    """
    submodel = fit_submodel(design, columns)
    is_excluded = submodel.is_separated
    if whole is not None:
        lost = np.setdiff1d(
            np.resize(columns, len(whole.se))[whole.is_determined], submodel.columns
        )
        is_excluded = is_excluded | _find_absorbing_columns(design, submodel.columns, lost)
    if len(columns) > design.n - design.sample.intercept:
        is_excluded = np.ones_like(is_excluded)
    return estimate_coefficients(submodel, columns, errors, is_excluded)


def estimate_coefficients(
    submodel: SubmodelFit, columns: Array, errors: ErrorModel, is_excluded: Array
) -> Estimates:
    """For some `columns` of a fitted model, of whose own columns `is_excluded` marks some."""
    linearization, count = submodel.linearization, len(columns)
    design, whitener = linearization.design, linearization.whitener
    outputs = get_estimated_outputs(design)
    names = flatten_names([design.layout.columns[j] for j in columns], outputs)
    size, output_count = len(names), max(len(outputs), 1)
    is_reported = np.tile(np.isin(submodel.columns, columns), output_count)
    fitted = np.flatnonzero(np.tile(np.isin(columns, submodel.columns), output_count))
    values, se, df = np.zeros(size), np.full(size, np.inf), np.ones(size)
    values[fitted] = submodel.coefs.slopes[0].T.ravel()[is_reported]
    sigma, correlation, description = errors.sigma, np.zeros((size, size)), errors.estimator.name
    has_variance = sigma is not None or has_residuals(linearization)
    if sigma is None and has_variance and design.family.is_least_squares and not outputs:
        sigma = compute_residual_sd(linearization)
    is_tested = is_reported & ~np.resize(is_excluded, len(is_reported))
    is_tested &= whitener.slope_map.any(axis=1)  # a constant response has no variance
    if has_variance and is_tested.any():
        factor = whitener.slope_map[is_tested]
        scales = np.linalg.norm(factor, axis=1)
        model = _make_model(linearization, (factor / scales[:, None]).T, errors)
        tested = fitted[is_tested[is_reported]]
        matrix, df[tested], description = estimate_covariance(design, model, errors)
        sds = np.sqrt(matrix.diagonal())
        se[tested], correlation[np.ix_(tested, tested)] = scales * sds, matrix / np.outer(sds, sds)
    notes = describe_undetermined(design, names, se)
    if names and (not has_variance or count > design.n - design.sample.intercept):
        notes = (f"{design.n:,} rows are too few to test {count:,} columns.",)
    return Estimates(names, values, se, df, sigma, description, correlation, notes)


def estimate_covariance(
    design: Design, model: LinearizedModel, errors: ErrorModel
) -> tuple[Array, Array | float, str]:
    """The covariance matrix, which has a positive diagonal, its df and its description."""
    if errors.is_classical and errors.sigma is not None:
        return errors.sigma**2 * model.gram, errors.df, "classical"
    covariance = errors.estimator.estimate(model)
    df = (
        covariance.df
        if errors.uses_conventional_df
        else errors.estimator.compute_small_sample_df(model)
    )
    if model.is_least_squares:  # several responses are whitened to unit variance
        floor = 1e-30 if design.y.ndim > 1 else compute_rss_floor(design.sample) / model.df_residual
    else:  # near separation the residuals vanish, and the sandwich with them
        is_ordinary = errors.uses_conventional_df or design.family.has_dispersion
        floor = 1e-30 if is_ordinary else model.dispersion
    shortfall = np.maximum(floor * model.gram.diagonal() - covariance.matrix.diagonal(), 0)
    return covariance.matrix + np.diag(shortfall), df, covariance.description


def has_residuals(linearization: Linearization) -> bool:
    """Whether the model is not saturated."""
    design, rank = linearization.design, linearization.whitener.rank
    if design.sample.output_shape or not design.family.is_least_squares:
        output_count = design.family.count_free_outputs(design.sample.output_shape)
        return design.observation_count * output_count > rank
    rss, sample = linearization.dispersion * linearization.dispersion_df, design.sample
    return rss >= 0 and not is_saturated(sample, np.array(rss), np.array(rank - sample.intercept))


def compute_residual_sd(linearization: Linearization) -> float:
    """At least that of rounding error, so never 0."""
    floor = compute_rss_floor(linearization.design.sample) / linearization.dispersion_df
    return math.sqrt(max(linearization.dispersion, floor))


def describe_undetermined(design: Design, names: list[str], se: Array) -> tuple[str, ...]:
    if np.isfinite(se).all():
        return ()
    causes = "constant, dependent on others"
    if not design.family.is_least_squares:
        causes += ", separating"
    undetermined = format_list(compress(names, np.isinf(se)))
    return (f"Not determined by these rows ({causes}): {undetermined}.",)


def _make_model(submodel: Linearization, contrasts: Array, errors: ErrorModel) -> LinearizedModel:
    """The `submodel`'s contrasts, with the residuals and leverages of any reference model."""
    model, reference = submodel.make_model(contrasts), errors.reference
    if reference is None or errors.is_classical:
        return model
    sample = submodel.design.sample
    if sample.in_memory:
        reference_model = reference.make_model()
        observations = reference_model.loaded.with_influence(model.loaded.units.influence)
        return reference_model.with_observations(observations, model.gram)
    # On Dask data the reference is the full model, whose basis spans the submodel's.
    full_basis, own_basis = (
        sample.r_factor[:, whitener.coefs.support] @ whitener.inverse_factor
        for whitener in (reference.whitener, submodel.whitener)
    )
    slopes = full_basis.T @ own_basis @ contrasts[int(sample.intercept) :]
    return reference.make_model(np.pad(slopes, ((int(sample.intercept), 0), (0, 0))))


def _find_absorbing_columns(design: Design, kept: Array, lost: Array) -> Array:
    """Mark the `kept` columns on which any of the `lost` ones depends."""
    if not len(lost):
        return np.zeros(len(kept), bool)
    sample, count = design.sample.select_columns(np.append(kept, lost)), len(kept)
    r_factor, scales = sample.r_factor, sample.rms
    coefs = np.linalg.lstsq(r_factor[:, :count] / scales[:count], r_factor[:, count:-1])[0]
    return np.asarray((np.abs(coefs) > 1e-6 * scales[count:-1]).any(axis=1))
