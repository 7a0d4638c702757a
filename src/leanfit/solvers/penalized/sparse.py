"""The standardized columns of a sparse X, centered implicitly."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from leanfit.runtime.arrays import Array, Matrix, check_memory
from leanfit.runtime.kernels import kernel
from leanfit.solvers.penalized import simd
from leanfit.solvers.penalized.problem import StandardizedProblem
from leanfit.solvers.penalized.simd import LANE_COUNT, load_vector, store_vector, zero_like

MAX_UNPACKED_COUNT = 3  # of vectors, up to which single products cost less than one in lanes


@dataclass(frozen=True, eq=False)
class SparseBlock:
    """Represents `values - outer(centers, sqrt_weights)`."""

    values: Matrix  # CSR, (columns, n), multiplied by the square roots of the row weights
    centers: Array
    sqrt_weights: Array

    @cached_property
    def index_arrays(self) -> tuple[Array, Array]:
        """`indptr` and `indices` as unsigned integers, which kernels index faster."""
        return self.values.indptr.astype(np.uint64), self.values.indices.astype(np.uint32)

    def matvec(self, coefs: Array) -> Array:
        """Shape (models, rows)."""
        shifts = coefs @ self.centers
        if 0 < len(coefs) <= MAX_UNPACKED_COUNT:
            products = np.array([beta @ self.values for beta in coefs])
            return np.asarray(products - np.outer(shifts, self.sqrt_weights))
        fitted = np.empty((len(coefs), len(self.sqrt_weights)))
        for start in range(0, len(coefs), LANE_COUNT):
            part = slice(start, start + LANE_COUNT)
            totals = simd.allocate_vectors(len(self.sqrt_weights), dtype=float)
            _scatter_products(
                *self.index_arrays, self.values.data, _pack_vectors(coefs[part]), totals
            )
            _unpack_vectors(totals, shifts[part], self.sqrt_weights, fitted[part])
        return fitted

    def rmatvec(self, residuals: Array) -> Array:
        """Shape (models, columns)."""
        sums = residuals @ self.sqrt_weights
        if 0 < len(residuals) <= MAX_UNPACKED_COUNT:
            products = np.array([self.values @ residual for residual in residuals])
            return np.asarray(products - np.outer(sums, self.centers))
        neg_gradients = np.empty((len(residuals), len(self.centers)))
        for start in range(0, len(residuals), LANE_COUNT):
            part = slice(start, start + LANE_COUNT)
            totals = simd.allocate_vectors(len(self.centers), dtype=float)
            _gather_products(
                *self.index_arrays, self.values.data, _pack_vectors(residuals[part]), totals
            )
            _unpack_vectors(totals, sums[part], self.centers, neg_gradients[part])
        return neg_gradients

    def scale_rows(self, row_scales: Array) -> SparseBlock:
        values = self.values
        entries = values.data * row_scales[values.indices], values.indices, values.indptr
        scaled_values = sparse.csr_array(entries, values.shape)
        return SparseBlock(scaled_values, self.centers, self.sqrt_weights * row_scales)

    def compute_gram(self, row_scales: Array | None = None) -> Array:
        """As `DenseBlock.compute_gram`."""
        check_memory("The working set's cross-products", 3 * len(self.centers), len(self.centers))
        block = self if row_scales is None else self.scale_rows(row_scales)
        return _compute_centered_gram(block.values, block.centers, block.sqrt_weights)

    def get_dense_columns(self, indices: Array) -> Array:
        shifts = np.outer(self.centers[indices], self.sqrt_weights)
        return np.asarray(np.subtract(self.values[indices].toarray(), shifts, order="C"))

    def add_row_gram(self, out: Array, indices: Array, scales: Array, sign: float = 1.0) -> None:
        """As `DenseBlock.add_row_gram`."""
        values = self.values[indices]
        values.data *= scales.repeat(np.diff(values.indptr))
        centers = self.centers[indices] * scales
        out += sign * _compute_centered_gram(values.T, self.sqrt_weights, centers)


def _compute_centered_gram(values: Matrix, left: Array, right: Array) -> Array:
    """A A' for A = values - outer(left, right)."""
    gram: Array = (values @ values.T).toarray(order="C")
    sums = values @ right - left * (right @ right) / 2
    gram -= np.column_stack([sums, left]) @ np.array([left, sums])
    return gram


def estimate_sweep_cost(row_count: int, column_count: int, entry_count: int) -> int:
    """The cost of one sweep of coordinate descent, in units of one stored entry."""
    return entry_count + 10 * column_count + row_count


class SparseColumns:
    """Column p is the intercept."""

    def __init__(self, problem: StandardizedProblem) -> None:
        sample, ones = problem.sample, sparse.csc_array(np.ones((problem.sample.n, 1)))
        X = sample.data.X if sample.n == len(sample.data.y) else sample.data.X[sample.rows]
        X = sparse.hstack([X, ones], format="csc")
        centers = np.append(sample.center[:-1], 0.0)
        # A column with a large mean is nearly dense, and implicit centering would cancel.
        has_large_mean = np.abs(centers) * problem.inverse_scales > 4
        if has_large_mean.any():
            X = sparse.csc_array(X - ones @ sparse.csc_array((centers * has_large_mean)[None]))
            centers[has_large_mean] = 0
        X.sum_duplicates()
        scaled_values = (
            X.data
            * np.repeat(problem.inverse_scales, np.diff(X.indptr))
            * problem.sqrt_weights[X.indices]
        )
        values = sparse.csr_array((scaled_values, X.indices, X.indptr), X.shape[::-1])
        self.full_block = SparseBlock(
            values, centers * problem.inverse_scales, problem.sqrt_weights
        )

    def load_block(self, columns: Array) -> SparseBlock:
        full_block = self.full_block
        return SparseBlock(
            full_block.values[columns], full_block.centers[columns], full_block.sqrt_weights
        )

    def compute_exact_gradients(self, residuals: Array, columns: Array) -> Array:
        if 2 * len(columns) > len(self.full_block.centers):
            return self.full_block.rmatvec(residuals)[:, columns]
        return self.load_block(columns).rmatvec(residuals)

    def estimate_gradients(self, residuals: Array) -> tuple[Array, Array, Array]:
        """As `DenseColumns.estimate_gradients`, with error bounds of zero."""
        size = len(self.full_block.centers)
        return self.full_block.rmatvec(residuals).T, np.ones(size), np.zeros(size)


def _pack_vectors(rows: Array) -> Array:
    packed = simd.allocate_vectors(rows.shape[1], dtype=float)
    for start in range(0, len(packed), 2048):  # transpose in tiles that fit in the cache
        packed[start : start + 2048, : len(rows)] = rows[:, start : start + 2048].T
    return packed


@kernel
def _unpack_vectors(totals: Array, left: Array, right: Array, out: Array) -> None:
    """out = totals' - outer(left, right)."""
    for start in range(0, len(right), 128):
        tile, part = totals[start : start + 128], right[start:]
        for lane in range(len(out)):
            target = out[lane, start:]
            for i in range(len(tile)):
                target[i] = tile[i, lane] - left[lane] * part[i]


@kernel
def _scatter_products(
    starts: Array, rows: Array, values: Array, coefs: Array, totals: Array
) -> None:
    for j in range(len(coefs)):
        coef = load_vector(coefs, j)
        for k in range(starts[j], starts[j + 1]):
            store_vector(totals, rows[k], load_vector(totals, rows[k]) + coef * values[k])


@kernel
def _gather_products(
    starts: Array, rows: Array, values: Array, residuals: Array, totals: Array
) -> None:
    for j in range(len(totals)):
        total = zero_like(totals)
        for k in range(starts[j], starts[j + 1]):
            total = total + load_vector(residuals, rows[k]) * values[k]
        store_vector(totals, j, total)
