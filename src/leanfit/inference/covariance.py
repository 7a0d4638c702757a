"""Classical, heteroskedasticity-robust, cluster-robust and HAC covariances, for any family."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from scipy import sparse

from leanfit.data.design import Design
from leanfit.errors import InputError, check_choice
from leanfit.inference.linearization import LinearizedModel
from leanfit.inference.satterthwaite import compute_satterthwaite_df
from leanfit.inference.units import LoadedObservations, Statistic, Units, sum_results
from leanfit.runtime.arrays import Array

_MIN_PERIOD_COUNT = 4


@dataclass(frozen=True, eq=False)
class Covariance:
    matrix: Array  # of the estimates that the model's influence describes
    df: float  # the conventional degrees of freedom, as in a regression table
    description: str
    uses_hotelling: bool = False  # whether joint tests allow for the noise in the whole matrix

    def compute_f_statistic(self, values: Array, indices: Array) -> tuple[float, float]:
        """Wald's F for the hypothesis that the estimates at `indices` are 0, and its second df.

        F is NaN if their covariance is singular, as it is with fewer clusters than estimates.
        """
        count = len(indices)
        df = self.df - count + 1 if self.uses_hotelling else self.df
        matrix = self.matrix[np.ix_(indices, indices)]
        if not count or df <= 0 or not np.isfinite(matrix).all():
            return math.nan, df
        variances, vectors = np.linalg.eigh(matrix)
        if not variances.any():  # a perfect fit
            return (math.inf if values[indices].any() else math.nan), df
        if variances[0] <= 1e-13 * variances[-1]:
            return math.nan, df
        return float(((values[indices] @ vectors) ** 2 / variances).mean() * df / self.df), df


class CovarianceEstimator(Protocol):
    @property
    def name(self) -> str: ...

    def estimate(self, model: LinearizedModel) -> Covariance:
        """The covariance of the estimates. The model must have residual degrees of freedom."""

    def compute_small_sample_df(self, model: LinearizedModel) -> Array:
        """The degrees of freedom of each estimate's variance; few if few units determine it."""


@dataclass(frozen=True)
class ClassicalCovariance:
    name: str = "classical"

    def estimate(self, model: LinearizedModel) -> Covariance:
        return Covariance(model.dispersion * model.gram, model.dispersion_df, "classical")

    def compute_small_sample_df(self, model: LinearizedModel) -> Array:
        return np.full(len(model.gram), model.dispersion_df)


@dataclass(frozen=True)
class HeteroskedasticCovariance:
    name: str
    power: float  # residuals are divided by (1 - leverage) to this power
    corrects_df: bool = False

    def estimate(self, model: LinearizedModel) -> Covariance:
        sums = self._sum_over_units(model, partial(_compute_meat, self.power))
        factor = model.n / model.df_residual if self.corrects_df else 1.0
        description = f"{self.name}, robust to unequal variances"
        return Covariance(_assemble_sandwich(model, factor, *sums), model.df_residual, description)

    def compute_small_sample_df(self, model: LinearizedModel) -> Array:
        sum_over_units = partial(self._sum_over_units, model)
        return compute_satterthwaite_df(sum_over_units, self.power, model.rank, model.df_residual)

    def _sum_over_units(self, model: LinearizedModel, statistic: Statistic) -> list[Array]:
        return model.observations.sum_statistic(lambda units: statistic(units.split_repeats()))


@dataclass(frozen=True)
class ClusterCovariance:
    """Stata's estimator at power 0, and the jackknife over clusters at power 1."""

    name: str
    power: float

    def estimate(self, model: LinearizedModel) -> Covariance:
        clusters, count = self._get_clusters(model.loaded)
        sums = _sum_over_groups(model.loaded.units, clusters, partial(_compute_meat, self.power))
        factor = (count - 1) / count if self.power else count / (count - 1)
        if not self.power and model.is_least_squares:
            factor *= (model.n - 1) / model.df_residual
        description = f"{self.name}, robust to dependence within {count:,} clusters"
        return Covariance(_assemble_sandwich(model, factor, *sums), count - 1, description)

    def compute_small_sample_df(self, model: LinearizedModel) -> Array:
        clusters, count = self._get_clusters(model.loaded)
        sum_over_units = partial(_sum_over_groups, model.loaded.units, clusters)
        return compute_satterthwaite_df(sum_over_units, self.power, model.rank, count - 1)

    def _get_clusters(self, observations: LoadedObservations) -> tuple[Array, int]:
        if observations.clusters is None:
            raise InputError(f"{self.name} standard errors need `cluster=`.")
        if (count := int(observations.clusters.max()) + 1) < 2:
            raise InputError(
                f"{self.name} standard errors need at least 2 clusters, but `cluster=` has 1."
            )
        return observations.clusters, count


@dataclass(frozen=True)
class AutocorrelationCovariance:
    """Newey and West's estimator, with the bandwidth 1.3 √T for T periods.

    The scores of a period are summed. Persistent columns absorb much of a persistent error, so
    the residuals get CR3's leverage correction, in blocks of about one bandwidth.
    """

    name: str = "HAC"

    def estimate(self, model: LinearizedModel) -> Covariance:
        times, bandwidth, blocks = self._make_blocks(model.loaded)
        units, block_count = model.loaded.units, int(blocks.max()) + 1
        residuals, results = np.empty_like(units.residuals), []
        for members, batch in units.iterate_groups(blocks):
            corrected = batch.correct_for_leverage(batch.residuals[..., None], 1)
            residuals[members] = corrected.reshape(*members.shape, -1)
            results.append(_compute_imputation_terms(batch))
        periods = sparse.csr_array((np.ones(len(times)), (times, np.arange(len(times)))))
        scores = periods @ np.einsum("usm,us->um", units.influence, residuals)
        # Bartlett's kernel is the autocorrelation of a moving sum.
        totals = np.pad(scores, ((bandwidth, bandwidth), (0, 0))).cumsum(axis=0)
        windows = totals[bandwidth:] - totals[:-bandwidth]
        meat = windows.T @ windows
        matrix = _assemble_sandwich(model, 1 / bandwidth, meat, *sum_results(results))
        description = f"HAC, robust to autocorrelation over {bandwidth - 1:,} lags"
        return Covariance(matrix, self._convert_df(block_count - 1), description, True)

    def compute_small_sample_df(self, model: LinearizedModel) -> Array:
        blocks = self._make_blocks(model.loaded)[2]
        sum_over_units = partial(_sum_over_groups, model.loaded.units, blocks)
        block_df = compute_satterthwaite_df(sum_over_units, 1, model.rank, int(blocks.max()))
        return self._convert_df(block_df)

    def _convert_df[T: (float, Array)](self, block_df: T) -> T:
        """Overlapping windows have about 1.5 times the degrees of freedom of disjoint blocks."""
        return 1.5 * block_df - 0.5

    def _make_blocks(self, observations: LoadedObservations) -> tuple[Array, int, Array]:
        """Each observation's period, the bandwidth, and each observation's block."""
        if (times := observations.times) is None:
            raise InputError("HAC standard errors need `time_order=`, and the rows in memory.")
        if (period_count := int(times.max()) + 1) < _MIN_PERIOD_COUNT:
            raise InputError(
                f"HAC standard errors need at least {_MIN_PERIOD_COUNT} periods, but `time_order=` "
                f"has {period_count}. Set `covariance=HC3`, or `cluster=` for panel data."
            )
        bandwidth = min(math.ceil(1.3 * math.sqrt(period_count)), period_count // 2)
        return times, bandwidth, times * (period_count // bandwidth) // period_count


CLASSICAL = ClassicalCovariance()
_ESTIMATORS: tuple[CovarianceEstimator, ...] = (
    CLASSICAL,
    HeteroskedasticCovariance("HC0", 0),
    HeteroskedasticCovariance("HC1", 0, corrects_df=True),
    HeteroskedasticCovariance("HC2", 0.5),
    HeteroskedasticCovariance("HC3", 1),
    ClusterCovariance("CR1", 0),
    ClusterCovariance("CR3", 1),
    AutocorrelationCovariance(),
)
ESTIMATORS = {estimator.name: estimator for estimator in _ESTIMATORS}


def get_estimator(name: str) -> CovarianceEstimator:
    return ESTIMATORS[check_choice("covariance", name, ESTIMATORS)]


def choose_estimator(design: Design, default: str = "classical") -> CovarianceEstimator:
    """The estimator that the design names or that its dependence needs, or else `default`."""
    sampling = design.source.sampling
    if sampling.covariance is not None:
        return get_estimator(sampling.covariance)
    if sampling.cluster is not None:
        return ESTIMATORS["CR3"]
    return ESTIMATORS[default if sampling.time_order is None else "HAC"]


def _sum_over_groups(units: Units, codes: Array, statistic: Statistic) -> list[Array]:
    return sum_results(statistic(batch) for _, batch in units.iterate_groups(codes))


def _compute_meat(power: float, units: Units) -> list[Array]:
    residuals = units.correct_for_leverage(units.residuals[..., None], power)[..., 0]
    scores = np.einsum("usm,us->um", units.influence, residuals * np.sqrt(units.counts)[:, None])
    return [scores.T @ scores, *(_compute_imputation_terms(units) if power else [])]


def _compute_imputation_terms(units: Units) -> list[Array]:
    """The influence's cross-products at leverage 1, and the variance of the intercept's score."""
    projections = units.project_on_unit_leverage()
    totals = np.einsum("usk,us->u", units.basis[..., :1], units.residuals)
    return [projections.T @ projections, units.counts @ totals**2]


def _assemble_sandwich(
    model: LinearizedModel,
    factor: float,
    meat: Array,
    unobserved: Array | float = 0.0,
    pooled_variance: Array | float = 0.0,
) -> Array:
    """At leverage 1 there is no residual, so the variance there is imputed from the other units.

    That affects only estimates that rest on such a unit, like the dummy of a single row or cluster.
    """
    return factor * meat + max(model.dispersion, float(pooled_variance)) * unobserved
