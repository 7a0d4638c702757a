"""Maximum-likelihood fits of subsets of a problem's columns, in batches and from warm starts."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from leanfit.errors import ConvergenceError
from leanfit.families import Family
from leanfit.families.base import RowLikelihood
from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.newton import MAX_ITERATIONS, maximize_likelihood
from leanfit.solvers.submodels.batch_newton import add_ridge, maximize_likelihoods
from leanfit.solvers.subsets.householder import TIE_TOLERANCE
from leanfit.solvers.subsets.problem import SubsetProblem

BATCH_ENTRIES = 2**18
_MAX_CACHED_ENTRIES = 2**22
_MIN_REGULAR_PIVOT = 1e-3  # of unit columns; below it, a model is fitted in an orthonormal basis
_MAX_SCALED_VARIANCE = 1e5  # of a standardized coefficient, times the total weight
_MIN_INFORMATION = 1e-11  # in an orthonormal basis, at the mean weight 1
_FLAT_THRESHOLD = 1e-7  # the residual norm of a unit column that depends on a flat direction


class WarmStart(NamedTuple):
    indices: Array
    coefs: Array


class SubmodelFits(NamedTuple):
    """Models of one size. Coefficients are those of standardized columns, flattened in C order."""

    indices: Array  # (models, columns): the problem's columns, and then p for any intercept
    coefs: Array
    deviances: Array  # at the mean weight 1; NaN for a model with dependent columns
    informations: Array  # observed, with `add_ridge`
    is_regular: Array  # whether the columns are conditioned well enough to invert `informations`

    def take(self, rows: Array | list[int]) -> SubmodelFits:
        return SubmodelFits(*(values[rows] for values in self))

    def get_warm_start(self, row: int) -> WarmStart:
        return WarmStart(self.indices[row], self.coefs[row])


class SubmodelFitter:
    """A model is an array of the problem's columns. One instance serves several threads."""

    def __init__(self, problem: SubsetProblem, family: Family) -> None:
        sample = problem.sample
        data, rows = sample.data, sample.rows
        self.problem, self.family = problem, family
        self.y, self.weights = data.y[rows], data.weights[rows] / sample.mean_weight
        self.offset = None if data.offset is None else data.offset[rows]
        self.likelihood = family.make_likelihood(self.y, self.weights)
        self.output_count = int(np.prod(self.likelihood.output_shape))
        self.intercept_count = int(sample.intercept and family.has_intercept)
        self.total_weight = float(self.weights.sum())
        self.centers = np.append(sample.center[problem.sample_columns], 0.0)
        self.scales = np.append(1 / sample.rms[problem.sample_columns], 1.0)
        # Once glibc has freed a block this large, it keeps the pages of the batches' temporaries.
        np.empty(8 * BATCH_ENTRIES)
        self._cache: Array | None = None
        if sample.n * problem.p <= _MAX_CACHED_ENTRIES:
            self._cache = self.gather_columns(np.arange(problem.p + 1))

        intercept = self.likelihood.compute_initial_intercept(self.offset) * self.intercept_count
        self.null_start = WarmStart(np.array([problem.p]), np.ravel(intercept))
        null_eta = self.compute_eta(np.ones((1, sample.n)), self.null_start.coefs)
        self.null_deviance = abs(self.likelihood.compute_deviance(null_eta))
        self.tolerance = 1e-13 * (min(self.null_deviance, 10 * self.total_weight) + 1e-3)

        # The rows of `root` are unit columns, as far as the likelihood can tell them apart.
        self.root, self.thresholds = problem.columns.values[:-1], problem.compute_thresholds()
        if self.has_coupled_rows and problem.p:
            self._remove_flat_directions(null_eta)
        self.max_rank = min(problem.columns.max_rank, self.root.shape[1])
        self.is_regular = problem.p <= self.max_rank
        self.is_regular = self.is_regular and self._is_regular(np.arange(problem.p))

    @property
    def has_coupled_rows(self) -> bool:
        """Whether the loss is not a sum over rows, as a partial likelihood is not."""
        return not isinstance(self.likelihood, RowLikelihood) and not self.likelihood.output_shape

    def append_intercept(self, models: Array) -> Array:
        return np.hstack([models, np.full((len(models), self.intercept_count), self.problem.p)])

    def gather_columns(self, indices: Array) -> Array:
        """Standardized columns, of shape (*indices.shape, rows). The index p is the constant 1."""
        if self._cache is not None:
            return self._cache[indices]
        problem, flat = self.problem, indices.ravel()
        check_memory("The model matrix", len(flat), problem.sample.n)
        block, is_slope = np.ones((len(flat), problem.sample.n)), flat < problem.p
        columns = problem.sample_columns[flat[is_slope]]
        height = max(BATCH_ENTRIES // max(len(columns), 1), problem.sample.n // 8 + 1)
        for start in range(0, problem.sample.n if len(columns) else 0, height):
            part = slice(start, start + height)
            block[is_slope, part] = problem.sample.get_centered_block(columns, part).T
        block *= self.scales[flat, None]
        return block.reshape(*indices.shape, problem.sample.n)

    def compute_eta(self, columns: Array, coefs: Array) -> Array:
        """Of one model, with the offset."""
        eta: Array = columns.T @ coefs.reshape(len(columns), *self.likelihood.output_shape)
        return eta if self.offset is None else (eta.T + self.offset).T

    def get_batch_size(self, size: int) -> int:
        """The number of models of `size` columns whose matrices stay in the CPU cache."""
        return max(BATCH_ENTRIES // (len(self.y) * (size + 1) * self.output_count**2), 1)

    def split_batches(self, sizes: Sequence[int]) -> list[list[int]]:
        """The positions in `sizes`, in groups that `fit_models` can take together."""
        groups: dict[int, list[int]] = {}
        for position, size in enumerate(sizes):
            groups.setdefault(size, []).append(position)
        return [
            list(batch)
            for size, group in groups.items()
            for batch in batched(group, self.get_batch_size(size), strict=False)
        ]

    def find_independent(self, model: Array) -> Array:
        """`model` without the columns that depend on earlier ones."""
        while not self.is_regular:
            leading = model[: self.max_rank]
            is_dependent = self._compute_pivots(leading) <= self.thresholds[leading]
            if not is_dependent.any():
                return leading
            model = np.delete(model, is_dependent.argmax())
        return model

    def find_unidentified(self) -> list[int]:
        """The sample's columns that coupled rows cannot tell from earlier ones, if p < n."""
        columns = self.problem.sample_columns
        if not self.has_coupled_rows or len(columns) > self.max_rank:
            return []
        return sorted(np.delete(columns, self.find_independent(columns.argsort())).tolist())

    def fit_models(
        self, models: Array, starts: Sequence[WarmStart | None], cutoffs: Array | None = None
    ) -> SubmodelFits:
        """Fit the rows of `models`. A column that a start lacks starts at 0.

        A model whose deviance exceeds its value in `cutoffs` may get an infinite one and no fit.
        """
        check_interrupted()
        count, size = models.shape
        indices = self.append_intercept(models)
        coefs = np.array([self._align_start(*pair) for pair in zip(indices, starts, strict=True)])
        is_independent = is_regular = np.full(count, size <= self.max_rank)
        if not self.is_regular and size <= self.max_rank:
            pivots = self._compute_pivots(models)
            is_independent = (pivots > self.thresholds[models]).all(axis=1)
            is_regular = is_independent & (pivots > _MIN_REGULAR_PIVOT).all(axis=1)
        informations = np.zeros((count, coefs.shape[1], coefs.shape[1]))
        fits = SubmodelFits(indices, coefs, np.full(count, np.nan), informations, is_regular)
        is_small = 0 < len(self.y) * indices.shape[1] <= BATCH_ENTRIES
        if is_small and isinstance(self.likelihood, RowLikelihood):
            cutoffs = np.full(count, np.inf) if cutoffs is None else cutoffs
            self._fit_batch(self.likelihood, fits, np.flatnonzero(is_regular), cutoffs)
            failed = np.flatnonzero(is_regular & np.isnan(fits.deviances))
            self._fit_batch(self.likelihood, fits, failed, cutoffs)
        for row in np.flatnonzero(is_independent & np.isnan(fits.deviances)).tolist():
            self._fit_with_line_search(fits, row)
        return fits

    def may_diverge(self, fits: SubmodelFits) -> Array:
        """For each model, whether its information is too near singular to rule out separation."""
        smallest = np.linalg.eigvalsh(fits.informations).min(axis=1, initial=np.inf)
        return np.asarray(~fits.is_regular | (smallest * _MAX_SCALED_VARIANCE < self.total_weight))

    def get_tie_tolerance(self, deviance: float) -> float:
        """The largest difference from `deviance` that counts as a tie."""
        return TIE_TOLERANCE * abs(deviance) + 1e3 * self.tolerance

    def build_orthonormal_scaling(self, indices: Array) -> Array:
        """T for which T' `gather_columns(indices)` has uncorrelated rows with unit variance."""
        size, scaling = len(indices) - self.intercept_count, np.eye(len(indices))
        scaling[:size, :size] = np.linalg.inv(np.linalg.qr(self.root[indices[:size]].T, mode="r"))
        return scaling

    def _align_start(self, indices: Array, start: WarmStart | None) -> Array:
        known, coefs = start or self.null_start
        scattered = np.zeros((self.problem.p + 1, self.output_count))
        scattered[known] = coefs.reshape(-1, self.output_count)
        return scattered[indices].ravel()

    def _fit_batch(
        self, likelihood: RowLikelihood, fits: SubmodelFits, rows: Array, cutoffs: Array
    ) -> None:
        if len(rows):
            columns, coefs = self.gather_columns(fits.indices[rows]), fits.coefs[rows]
            fits.deviances[rows], fits.informations[rows] = maximize_likelihoods(
                likelihood, columns, self.offset, coefs, self.tolerance, cutoffs[rows]
            )
            fits.coefs[rows] = coefs
            for row in rows[np.isnan(fits.deviances[rows])]:  # the next attempt starts cold
                fits.coefs[row] = self._align_start(fits.indices[row], None)

    def _fit_with_line_search(self, fits: SubmodelFits, row: int) -> None:
        indices, likelihood = fits.indices[row], self.likelihood
        columns, shape = self.gather_columns(indices), (len(indices), *likelihood.output_shape)
        starts = [fits.coefs[row].reshape(shape), self._align_start(indices, None).reshape(shape)]
        scaling = np.eye(len(indices))
        if not fits.is_regular[row]:
            scaling, starts = self.build_orthonormal_scaling(indices), starts[1:]
            columns = scaling.T @ columns
        elif not self._compute_deviance(columns, fits.coefs[row]) < self.null_deviance:
            starts = starts[1:]
        for start in starts:
            solution = maximize_likelihood(likelihood, columns.T, self.offset, start)
            if solution.has_converged:
                fits.coefs[row] = (scaling @ solution.coefs).ravel()
                fits.deviances[row] = solution.deviance
                fits.informations[row] = add_ridge(solution.information, self.total_weight)
                return
        raise ConvergenceError(
            f"A {self.family.name} model of {len(indices):,} coefficients did not converge in "
            f"{MAX_ITERATIONS} Newton steps. Check the offset and the response for extreme values."
        )

    def _compute_deviance(self, columns: Array, coefs: Array) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.likelihood.compute_deviance(self.compute_eta(columns, coefs))

    def _compute_pivots(self, models: Array) -> Array:
        """The norm of each column's residual on the earlier columns of its model."""
        if not models.size:
            return np.zeros(models.shape)
        factors = np.linalg.qr(self.root[models].mT, mode="r")
        return np.asarray(np.abs(factors.diagonal(axis1=-2, axis2=-1)))

    def _is_regular(self, model: Array) -> bool:
        """Whether every subset of `model` is regular, in any order."""
        floor = max(_MIN_REGULAR_PIVOT, self.thresholds.max(initial=0))
        return bool((np.linalg.svdvals(self.root[model]) > floor).all())

    def _remove_flat_directions(self, eta: Array) -> None:
        """Project out the combinations that cancel, as one that is constant within strata does."""
        left, values, right = np.linalg.svd(self.root, full_matrices=False)
        is_kept = values > self.thresholds.max()
        scaling = left[:, is_kept] / values[is_kept] / np.sqrt(self.total_weight)
        basis = self.gather_columns(np.arange(self.problem.p)).T @ scaling
        eigenvalues, vectors = np.linalg.eigh(self.likelihood.compute_information(basis, eta))
        flat = vectors[:, eigenvalues < _MIN_INFORMATION].T @ right[is_kept]
        if len(flat):
            self.root = self.root - self.root @ flat.T @ flat
            self.thresholds = np.maximum(self.thresholds, _FLAT_THRESHOLD)
