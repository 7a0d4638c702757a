"""The standardized columns of a tall dense X, read from X itself and not from a copy."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.threads import retain_until_return
from leanfit.solvers.blocks import gather_block, get_flat_view
from leanfit.solvers.penalized.dense import DenseBlock, DenseColumns, Float32Copy
from leanfit.solvers.penalized.problem import StandardizedProblem
from leanfit.solvers.penalized.strided import (
    TILE_HEIGHT,
    StridedMatrix,
    compute_weighted_gram,
    correlate_columns,
    multiply_rows,
)
from leanfit.solvers.sample import Sample

MIN_SHARED_ENTRIES = 2**18
MIN_ROWS_PER_COLUMN = 8
MAX_COMPACTED_SHARE = 0.35  # of the columns
MAX_SHIFT = 1e3  # |mean| / sd; centering after a product loses this factor in precision


class SharedBlock(DenseBlock):
    def __init__(self, source: SharedColumns, columns: Array) -> None:
        self.source, self.columns, self.sqrt_weights = source, columns, source.problem.sqrt_weights
        self.matrix = source.select_columns(source.X, columns, source.origins, 1.0)

    @property
    def values(self) -> Array:
        """A copy, which the other methods do not need."""
        return self.source.get_copy(self.columns, "values", self._copy_values)

    def _copy_values(self) -> Array:
        return self.source.copy_columns(self.columns)

    @property
    def _compact_matrix(self) -> StridedMatrix:
        return self.source.get_copy(self.columns, "matrix", self._compact_columns)

    def _compact_columns(self) -> StridedMatrix:
        """With a copy of the columns, if that saves most of the cache lines of each product."""
        source, size = self.source, len(self.matrix.columns)
        is_narrow = 0 < size <= MAX_COMPACTED_SHARE * source.sample.p
        if self.columns is not source.loaded or source.X.flags.f_contiguous or not is_narrow:
            return self.matrix
        values = gather_block(source.X, source.rows, self.columns[:size])
        entries = locate_entries(values, np.arange(len(values)), np.arange(size))
        return StridedMatrix(*entries, self.matrix.centers, self.matrix.scales, self.matrix.size)

    def make_float32_matrix(self) -> StridedMatrix:
        copy = self.source.float32_copy
        return self.source.select_columns(copy.values.T, self.columns, copy.centers, copy.norms)

    def matvec(self, coefs: Array) -> Array:
        """Shape (models, rows). Columns that no model uses cost nothing."""
        coefs = np.ascontiguousarray(coefs)
        return np.asarray(multiply_rows(self._compact_matrix, coefs, *self.source.row_operands))

    def rmatvec(self, residuals: Array) -> Array:
        """Shape (models, columns)."""
        residuals, operands = np.ascontiguousarray(residuals), self.source.row_operands
        return np.asarray(correlate_columns(self._compact_matrix, residuals, *operands))

    def compute_gram(self, row_scales: Array) -> Array:
        positions, sqrt_weights = self.source.row_operands
        row_scales = row_scales[positions] * sqrt_weights
        return compute_weighted_gram(self._compact_matrix, row_scales, range(len(positions)))

    def get_dense_columns(self, indices: Array) -> Array:
        return self.source.copy_columns(self.columns[indices])


class _Copies:
    """The copies of X that the folds share, made on demand."""

    def __init__(self, sample: Sample) -> None:
        self.X, self.weights, self.intercept = sample.data.X, sample.data.weights, sample.intercept
        self.lock = threading.Lock()  # so that concurrent solvers make each copy once

    @cached_property
    def float32(self) -> Float32Copy:
        return Float32Copy(self.X, self.intercept)

    @cached_property
    def centered(self) -> tuple[Array, Array]:
        check_memory("A centered copy of X", *self.X.shape)
        means = self.weights @ self.X / self.weights.sum() * self.intercept
        return self.X - means, means


class SharedColumns(DenseColumns):
    def __init__(
        self, problem: StandardizedProblem, copies: _Copies, X: Array, origins: Array
    ) -> None:
        super().__init__(problem)
        self.copies, self.X, self.origins = copies, X, origins
        positions = self.sample.rows.argsort(kind="stable")
        self.rows = self.sample.rows[positions]
        self.row_operands = positions.astype(np.uintp), problem.sqrt_weights[positions]
        self._loaded_copies: dict[str, Any] = {}

    @cached_property
    def float32_copy(self) -> Float32Copy:
        with self.copies.lock:
            return self.copies.float32

    def select_columns(
        self, X: Array, columns: Array, origins: Array, units: Array | float
    ) -> StridedMatrix:
        """The standardized `columns`, from an `X` that is the data less `origins`, over `units`."""
        slopes = columns[columns < self.sample.p]
        centers = (self.sample.center[:-1] - origins) / np.where(units, units, 1)
        scales = units * self.problem.inverse_scales[:-1]
        entries = locate_entries(X, self.rows, slopes)
        return StridedMatrix(*entries, centers[slopes], scales[slopes], len(columns))

    def load_block(self, columns: Array) -> SharedBlock:
        self.loaded, self._loaded_copies = columns, {}
        return SharedBlock(self, columns)

    def get_copy[T](self, columns: Array, key: str, compute: Callable[[], T]) -> T:
        """Only the copies of the block that was loaded last are kept."""
        cache = self._loaded_copies if columns is self.loaded else {}
        if key not in cache:
            cache[key] = compute()
        result: T = cache[key]
        return result

    def compute_exact_gradients(self, residuals: Array, columns: Array) -> Array:
        return SharedBlock(self, columns).rmatvec(residuals)


def locate_entries(X: Array, rows: Array, columns: Array) -> tuple[Array, Array, Array, np.uintp]:
    """The first fields of a `StridedMatrix`."""
    flat, row_offsets, column_stride = get_flat_view(X, rows)
    tile_stride = np.uintp(TILE_HEIGHT * (X.shape[1] if column_stride == 1 else 1))
    return flat, row_offsets, (columns * column_stride).astype(np.uintp), tile_stride


def suits_shared_columns(sample: Sample) -> bool:
    is_tall = sample.n >= MIN_ROWS_PER_COLUMN * sample.p
    is_large = sample.n * sample.p >= MIN_SHARED_ENTRIES
    return is_tall and is_large and isinstance(sample.data.X, np.ndarray)


def make_dense_columns(problem: StandardizedProblem) -> DenseColumns:
    """`SharedColumns` if they suit. Their copies of X are freed when the public call returns."""
    sample, X = problem.sample, problem.sample.data.X
    if not suits_shared_columns(sample):
        return DenseColumns(problem)

    def is_accurate(origins: Array) -> bool:
        shifts = (sample.center[:-1] - origins) * problem.inverse_scales[:-1]
        return bool(np.abs(shifts).max() <= MAX_SHIFT)

    cache = sample.data.memoize("shared copies", WeakValueDictionary[bool, _Copies])
    retain_until_return(copies := cache.setdefault(sample.intercept, _Copies(sample)))
    origins = np.zeros(sample.p)
    if not (X.flags.forc and is_accurate(origins)):
        with copies.lock:
            X, origins = copies.centered
    if is_accurate(origins):
        return SharedColumns(problem, copies, X, origins)
    return DenseColumns(problem)
