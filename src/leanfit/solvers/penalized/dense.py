"""The standardized columns of a dense X. Only the working set is copied in float64."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.runtime.threads import check_interrupted, parallel_map
from leanfit.solvers import blas
from leanfit.solvers.blocks import add_cross_products, gather_block, mirror_upper_triangle
from leanfit.solvers.penalized import simd
from leanfit.solvers.penalized.problem import StandardizedProblem
from leanfit.solvers.penalized.simd import add_products

TILE_SIZE = 2**17  # entries of a tile that fits in the cache
FLOAT32_CHUNK_ROWS = 1024  # rows per float32 partial sum, which bounds the rounding error


@dataclass(frozen=True, eq=False)
class DenseBlock:
    values: Array  # (columns, n), multiplied by the square roots of the row weights

    def matvec(self, coefs: Array) -> Array:
        return coefs @ self.values

    def rmatvec(self, residuals: Array) -> Array:
        return residuals @ self.values.T

    def scale_rows(self, row_scales: Array) -> DenseBlock:
        return DenseBlock(self.values * row_scales)

    def compute_gram(self, row_scales: Array) -> Array:
        """The Gram matrix of the columns after multiplying each row by its scale."""
        size, n = self.values.shape
        gram, height = np.zeros((size, size)), max(TILE_SIZE // max(size, 1), 512)
        for start in range(0, n, height):
            check_interrupted()
            rows = slice(start, start + height)
            add_cross_products(gram, (self.values[:, rows] * row_scales[rows]).T)
        mirror_upper_triangle(gram)
        return gram

    def get_dense_columns(self, indices: Array) -> Array:
        return self.values.take(indices, axis=0)

    def add_row_gram(self, out: Array, indices: Array, scales: Array, sign: float = 1.0) -> None:
        """Add sign × Σ z z' to the upper triangle of `out`, over the scaled columns z."""
        for start in range(0, len(indices), 512):
            check_interrupted()
            part = slice(start, start + 512)
            add_cross_products(out, self.values[indices[part]] * scales[part, None], sign)


class DenseColumns:
    """Column p is the intercept."""

    def __init__(self, problem: StandardizedProblem) -> None:
        self.problem, self.sample = problem, problem.sample
        self.loaded, self.buffer = np.empty(0, dtype=np.intp), np.empty((0, self.sample.n))

    @cached_property
    def float32_copy(self) -> Float32Copy:
        data, intercept = self.sample.data, self.sample.intercept
        return data.memoize(f"float32 copy, {intercept=}", lambda: Float32Copy(data.X, intercept))

    def load_block(self, columns: Array) -> DenseBlock:
        """Load the ascending `columns`. This reuses the buffer, invalidating the previous block."""
        if len(columns) and not np.array_equal(columns, self.loaded):
            source, size = self.buffer, len(columns)
            if size > len(source):
                check_memory("The working set", size, self.sample.n)
                self.buffer = np.empty(
                    (min(size + size // 12 + 16, self.sample.p + 1), self.sample.n)
                )
            origins = find_indices(self.loaded, columns)
            _move_cached_rows(source, origins, self.buffer)
            self.fill_rows(self.buffer, np.flatnonzero(origins < 0), columns)
            self.loaded = columns
        return DenseBlock(self.buffer[: len(columns)])

    def copy_columns(self, columns: Array) -> Array:
        values = np.empty((len(columns), self.sample.n))
        self.fill_rows(values, np.arange(len(columns)), columns)
        return values

    def fill_rows(self, values: Array, slots: Array, columns: Array) -> None:
        sample, problem = self.sample, self.problem
        if len(slots) and columns[slots[-1]] == sample.p:
            values[slots[-1]], slots = problem.sqrt_weights, slots[:-1]
        columns = columns[slots]
        centers, scales = sample.center[columns], problem.inverse_scales[columns]
        height = max(TILE_SIZE // 4 // max(len(slots), 1), 32)
        for start in range(0, sample.n if len(slots) else 0, height):
            rows = sample.rows[start : start + height]
            tile = np.empty((len(slots), len(rows)))
            gather_block(sample.data.X, rows, columns, tile.T)
            _standardize_tile(tile, centers, scales, problem.sqrt_weights, values, slots, start)

    def compute_exact_gradients(self, residuals: Array, columns: Array) -> Array:
        neg_gradients = np.empty((len(residuals), len(columns)))
        width = max(TILE_SIZE // self.sample.n, 16)
        for start in range(0, len(columns), width):
            values = self.copy_columns(columns[start : start + width])
            neg_gradients[:, start : start + width] = residuals @ values.T
        return neg_gradients

    def estimate_gradients(self, residuals: Array) -> tuple[Array, Array, Array]:
        """All negative gradients, as (columns × models estimates, column scales, error bounds)."""
        sample, problem, float32_copy = self.sample, self.problem, self.float32_copy
        packed = simd.allocate_vectors(len(sample.data.y))
        size = _pack_residuals(
            np.ascontiguousarray(residuals), problem.sqrt_weights, sample.rows, packed
        )
        factors = np.append(float32_copy.norms * size, 0) * problem.inverse_scales
        # The copy has different centers, which adds an error if residuals do not sum to zero.
        center_offsets = (
            np.append(np.abs(float32_copy.centers - sample.center[:-1]), 0) * problem.inverse_scales
        )
        errors = (
            float32_copy.relative_error * factors
            + center_offsets * np.abs(residuals @ problem.sqrt_weights).max()
        )
        return float32_copy.rmatvec(packed)[:, : len(residuals)], factors, errors


def find_indices(labels: Array, selected: Array) -> Array:
    """The index of each of `selected` in the ascending `labels`, or -1."""
    indices = labels.searchsorted(selected)
    return np.where(np.concatenate([labels, [-1]])[indices] == selected, indices, -1)


class Float32Copy:
    """All rows of X, as float32 columns of unit norm, shared by the folds."""

    def __init__(self, X: Array, centered: bool) -> None:
        n, p = X.shape
        check_memory("A single-precision copy of X", n, p // 2)
        self.centers, self.norms = np.zeros(p), np.empty(p)
        self.relative_error = (min(n, FLOAT32_CHUNK_ROWS) + n / FLOAT32_CHUNK_ROWS + 8) * 2.0**-23
        self.values = np.empty((p + 1, n), dtype=np.float32)
        self.values[p] = 0
        rows, width = np.arange(n), max(TILE_SIZE // n, 8)

        def fill_tile(start: int) -> None:
            part = slice(start, min(start + width, p))
            tile = np.empty((part.stop - start, n))
            gather_block(X, rows, np.arange(start, part.stop), tile.T)
            _normalize_tile(tile, centered, self.centers[part], self.norms[part], self.values[part])

        parallel_map(fill_tile, range(0, p, width), threaded=X.size > 1e6)

    def rmatvec(self, residuals: Array) -> Array:
        """Products of shape (columns, LANE_COUNT), one lane for each model."""
        products = simd.allocate_vectors(len(self.values))
        columns = np.arange(len(products))
        for start in range(0, len(residuals), FLOAT32_CHUNK_ROWS):
            vectors = residuals[start : start + FLOAT32_CHUNK_ROWS]
            add_products(self.values, columns, start, vectors, products)
        return products


@non_allocating_kernel
def _pack_residuals(residuals: Array, sqrt_weights: Array, rows: Array, out: Array) -> float:
    """Put the weighted residuals in the lanes of `out`, over their largest norm; return that."""
    size = 1e-300
    for k in range(len(residuals)):
        square = 0.0
        for i in range(len(rows)):
            square += (residuals[k, i] * sqrt_weights[i]) ** 2
        size = max(size, np.sqrt(square))
    for i in range(len(rows)):
        for k in range(len(residuals)):
            out[rows[i], k] += residuals[k, i] * (sqrt_weights[i] / size)
    return size


@non_allocating_kernel
def _move_cached_rows(source: Array, origins: Array, target: Array) -> None:
    """Copy `source[origins]` to `target`, except where an origin is negative.

    `target` may alias `source`, so rows that move to a lower index are copied first, in ascending
    order, and then the others in descending order.
    """
    for step in range(2 * len(origins)):
        down = step < len(origins)
        slot = step if down else 2 * len(origins) - 1 - step
        if origins[slot] >= 0 and down == (origins[slot] > slot):
            blas.copy(target.shape[1], source[origins[slot]], 1, target[slot], 1)


@non_allocating_kernel
def _standardize_tile(
    tile: Array,
    centers: Array,
    scales: Array,
    sqrt_weights: Array,
    out: Array,
    slots: Array,
    start: int,
) -> None:
    sqrt_weights = sqrt_weights[start:]
    for j in range(len(tile)):
        source, target, center, scale = tile[j], out[slots[j], start:], centers[j], scales[j]
        for i in range(len(source)):
            target[i] = (source[i] - center) * scale * sqrt_weights[i]


@non_allocating_kernel
def _normalize_tile(tile: Array, centered: bool, centers: Array, norms: Array, out: Array) -> None:
    for j in range(len(tile)):
        source, target, total, square = tile[j], out[j], 0.0, 0.0
        for i in range(len(source)):
            total += source[i]
        center = centers[j] = total / len(source) if centered else 0.0
        for i in range(len(source)):
            square += (source[i] - center) * (source[i] - center)
        norms[j] = np.sqrt(square)
        scale = 1 / norms[j] if square > 0 else 0.0
        for i in range(len(source)):
            target[i] = (source[i] - center) * scale
