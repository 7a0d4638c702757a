"""A fitted model of any family as a whitened least-squares problem, for its covariances."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import sparse

from leanfit.data.design import Design
from leanfit.data.values import Factor
from leanfit.errors import InputError
from leanfit.families import Family
from leanfit.inference.units import (
    BLOCK_SIZE,
    LoadedObservations,
    Observations,
    Statistic,
    Units,
    sum_results,
)
from leanfit.runtime.arrays import Array, Matrix, check_memory
from leanfit.solvers.blocks import gather_block
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.glm import invert_information_factor
from leanfit.solvers.least_squares import LeastSquaresSolution
from leanfit.solvers.moments import compute_r_factor
from leanfit.solvers.sample import DataArrays, Sample
lazy from leanfit.data.distributed.design import SummarizedDesign

type LabeledRows = tuple[Array, Array]  # cluster labels, and the basis with the residuals last


@dataclass(frozen=True, eq=False)
class LinearizedModel:
    """Some estimates of a model, as linear functions of its whitened errors."""

    observations: Observations
    gram: Array  # of the influence: the estimates' covariance at unit dispersion
    dispersion: float
    dispersion_df: float  # infinite if the dispersion is known
    n: int  # observations, counting those that frequency weights repeat
    rank: int  # with the intercept
    is_least_squares: bool

    @property
    def df_residual(self) -> int:
        return self.n - self.rank

    @cached_property
    def loaded(self) -> LoadedObservations:
        return self.observations.load()

    def with_observations(self, observations: Observations, gram: Array) -> LinearizedModel:
        """For other estimates, with the same residuals."""
        return replace(self, observations=observations, gram=gram)


def compute_working_rows(
    family: Family, data: DataArrays, coefs: Coefficients, rows: Array | None = None
) -> tuple[Array, Array]:
    """The square roots of the Fisher weights at `coefs`, and the whitened residuals.

    A row of X times the first is whitened, and that times the second is its score contribution.
    Inference reads nothing else of a family.
    """
    indices = slice(None) if rows is None else rows
    eta = coefs.predict(data.X, rows)[:, 0]
    mean = family.apply_inverse_link(eta if data.offset is None else eta + data.offset[indices])
    sqrt_variances = np.sqrt(np.maximum(family.compute_fisher_weights(mean), 1e-30))
    residuals = family.compute_negative_gradient(data.y[indices], mean) / sqrt_variances
    sqrt_weights = np.sqrt(data.weights[indices])
    return sqrt_weights * sqrt_variances, sqrt_weights * residuals


@dataclass(frozen=True, eq=False)
class Whitener:
    """Maps rows of X to an orthonormal basis of the whitened model matrix."""

    family: Family
    coefs: Coefficients  # one model, whose support is linearly independent
    center: Array
    inverse_factor: Array  # F, with F F' the inverse information of the slopes
    intercept_scale: float | None  # 1 / √(total Fisher weight), if there is an intercept
    has_counts: bool

    @property
    def rank(self) -> int:
        return len(self.center) + (self.intercept_scale is not None)

    @cached_property
    def coefficient_map(self) -> Array:
        """From coordinates in the basis to the intercept, if there is one, and the slopes."""
        if self.intercept_scale is None:
            return self.inverse_factor
        matrix = np.zeros((self.rank, self.rank))
        matrix[0, 0], matrix[0, 1:] = self.intercept_scale, -self.center @ self.inverse_factor
        matrix[1:, 1:] = self.inverse_factor
        return matrix

    @property
    def slope_map(self) -> Array:
        """The rows of `coefficient_map` that are slopes."""
        return self.coefficient_map[self.rank - len(self.center) :]

    def whiten(self, data: DataArrays, rows: Array, contrasts: Array | None) -> Units:
        sqrt_weights, residuals = compute_working_rows(self.family, data, self.coefs, rows)
        basis = self.orthonormalize(data, rows)
        basis *= sqrt_weights[:, None]
        return _make_units(basis, residuals, contrasts, self.get_counts(data, rows))

    def orthonormalize(self, data: DataArrays, rows: Array) -> Array:
        """These rows in the basis, before they are multiplied by their weights."""
        columns, basis = self.coefs.support, np.empty((len(rows), self.rank))
        if sparse.issparse(data.X):
            block = data.X[:, columns][rows].toarray()
        else:
            block = gather_block(data.X, rows, columns)
        if self.intercept_scale is not None:
            basis[:, 0] = self.intercept_scale
        block -= self.center
        np.matmul(block, self.inverse_factor, out=basis[:, self.rank - len(columns) :])
        return basis

    def get_counts(self, data: DataArrays, rows: Array) -> Array:
        """How many observations each row stands for."""
        if not self.has_counts:
            return np.ones(len(rows))
        return np.asarray((data.weights if data.frequencies is None else data.frequencies)[rows])


@dataclass(frozen=True, eq=False)
class DesignObservations:
    """A design's rows, whitened block by block when they are read; for Dask data, in one pass."""

    design: Design
    whitener: Whitener
    contrasts: Array | None  # (rank, estimates); None for the coordinates in the basis

    def sum_statistic(self, statistic: Statistic) -> list[Array]:
        sum_blocks = partial(_sum_blocks, self.whitener, self.contrasts, statistic)
        if self.design.sample.in_memory:
            return sum_blocks(self.design.rows)
        assert isinstance(self.design, SummarizedDesign)
        return self.design.reduce_rows(
            lambda X, y, weights, _: sum_blocks(DataArrays(X, y, weights)), sum_results
        )

    def load(self) -> LoadedObservations:
        design, cluster = self.design, self.design.source.sampling.cluster
        if design.sample.in_memory:
            check_memory("The whitened rows", 3, design.n, self.whitener.rank)
            units = self.whitener.whiten(design.rows, np.arange(design.n), self.contrasts)
            return LoadedObservations(units, design.clusters, design.times)
        if not isinstance(cluster, str):
            raise InputError(
                "On Dask data, CR1 and CR3 need `cluster=` to name a column, and HAC is not "
                "available. Set `covariance=HC3`, or fit to a frame in memory."
            )
        assert isinstance(design, SummarizedDesign)
        read_partition = partial(_read_clustered_rows, self.whitener, cluster)
        labels, rows = design.reduce_rows(read_partition, _compress_clusters, [cluster])
        units = _make_units(rows[:, :-1], rows[:, -1], self.contrasts, np.ones(len(rows)))
        return LoadedObservations(units, pd.factorize(labels)[0])


@dataclass(frozen=True, eq=False)
class Linearization:
    """A model's whitened rows, from which any linear functions of its coefficients get a model."""

    design: Design
    whitener: Whitener
    dispersion: float  # NaN if it must be estimated and the fit is saturated
    dispersion_df: float

    def make_model(self, contrasts: Array | None = None) -> LinearizedModel:
        """For the columns of `contrasts` times the coordinates in the basis, or those themselves.

        Columns of norm 1 keep the fourth powers in the degrees of freedom within range.
        """
        rank = self.whitener.rank
        return LinearizedModel(
            DesignObservations(self.design, self.whitener, contrasts),
            np.eye(rank) if contrasts is None else contrasts.T @ contrasts,
            self.dispersion,
            self.dispersion_df,
            self.design.observation_count,
            rank,
            self.design.family.is_least_squares,
        )


def linearize_least_squares(design: Design, solution: LeastSquaresSolution) -> Linearization:
    """Reads no rows: the solution's R factor is that of the whitened model matrix."""
    sample = design.sample
    whitener = Whitener(
        design.family,
        solution.coefs,
        sample.center[solution.kept],
        solution.invert_r_factor(),
        sample.total_weight**-0.5 if sample.intercept else None,
        design.source.sampling.has_frequency_weights,
    )
    df = design.observation_count - whitener.rank
    return Linearization(design, whitener, solution.rss / df if df > 0 else math.nan, df)


def linearize(design: Design, coefs: Coefficients) -> Linearization:
    """For any family, at one model whose support is linearly independent."""
    sample, family, columns = design.sample, design.family, coefs.support
    if family.parameters:
        eta = sample.compute_linear_predictor(coefs)[:, 0]
        family = family.fit_parameters(design.y, eta, design.weights)
    sqrt_weights, residuals = compute_working_rows(family, design.rows, coefs)
    rows = DataArrays(design.X, residuals, sqrt_weights**2)
    working = Sample.from_data(rows, intercept=sample.intercept)
    inverse_factor = invert_information_factor(working, columns)
    whitener = Whitener(
        family,
        coefs,
        working.center[columns],
        inverse_factor,
        working.total_weight**-0.5 if sample.intercept else None,
        design.source.sampling.has_frequency_weights,
    )
    if not (family.is_least_squares or family.has_dispersion):
        return Linearization(design, whitener, sample.mean_weight, math.inf)
    df = sample.observation_count - whitener.rank
    return Linearization(design, whitener, residuals @ residuals / df if df > 0 else math.nan, df)


def _make_units(basis: Array, residuals: Array, contrasts: Array | None, counts: Array) -> Units:
    rows = basis[:, None]
    influence = rows if contrasts is None else (basis @ contrasts)[:, None]
    return Units(rows, residuals[:, None], influence, counts)


def _sum_blocks(
    whitener: Whitener, contrasts: Array | None, statistic: Statistic, data: DataArrays
) -> list[Array]:
    rows = np.arange(len(data.y))
    blocks = np.array_split(rows, math.ceil(len(rows) * (whitener.rank + 1) / BLOCK_SIZE))
    return sum_results(statistic(whitener.whiten(data, block, contrasts)) for block in blocks)


def _read_clustered_rows(
    whitener: Whitener,
    cluster: str,
    X: Matrix,
    y: Array,
    weights: Array,
    labels: dict[str, Array | Factor],
) -> LabeledRows:
    values = labels[cluster]
    if (values.codes < 0 if isinstance(values, Factor) else pd.isna(values)).any():
        raise InputError(f"`cluster=` has missing values in {cluster!r}. Drop or label those rows.")
    units = whitener.whiten(DataArrays(X, y, weights), np.arange(len(y)), None)
    rows = np.hstack([units.basis[:, 0], units.residuals])
    return _compress_clusters([(values.labels() if isinstance(values, Factor) else values, rows)])


def _compress_clusters(parts: Sequence[LabeledRows]) -> LabeledRows:
    """Replace the rows of each large cluster by their R factor, which has the same products."""
    labels, rows = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    codes = pd.factorize(labels)[0]
    order, sizes, width = np.argsort(codes, kind="stable"), np.bincount(codes), rows.shape[1]
    ends, is_kept = sizes.cumsum(), np.ones(len(rows), bool)
    for code in np.flatnonzero(sizes > 2 * width):
        members = order[ends[code] - sizes[code] : ends[code]]
        rows[members[:width]] = compute_r_factor(rows[members])
        is_kept[members[width:]] = False
    return labels[is_kept], rows[is_kept]
