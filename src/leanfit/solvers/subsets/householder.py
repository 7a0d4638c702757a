"""Householder QR of selected columns, which is stable at any condition number.

Vectors are stored as the rows of an array.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import (
    inline_subroutine,
    non_allocating_kernel,
    small_subroutine,
    subroutine,
)
from leanfit.solvers.vectors import add_scaled_row, dot_rows

# Residual sums of squares tie within this relative tolerance, plus the rounding error of y.
TIE_TOLERANCE = 1e-10
TIE_ROUNDING = 4e-15


class ScaledColumns(NamedTuple):
    """A transposed square root of the Gram matrix of [X y], with columns scaled to unit norm."""

    values: Array  # (p + 1, rows)
    is_triangular: bool
    noise: Array  # (2, p + 1): rounding noise, and the part that propagates to other columns
    max_noise: float
    max_rank: int  # no model has more columns
    rss_floor: float  # an RSS this small is an exact fit

    def to_triangular(self, order: Array | slice = slice(None)) -> ScaledColumns:
        """Reorder and triangularize, which shortens the QR of models made of leading columns."""
        values, noise = self.values[order], np.ascontiguousarray(self.noise[:, order])
        if len(values) > values.shape[1] + 1:
            return self._replace(values=values, noise=noise)
        qr = lapack.dgeqrf(values.T, lwork=64 * len(values))[0][: len(values)]
        return self._replace(values=np.tril(qr.T), noise=noise, is_triangular=True)


class QRWorkspace(NamedTuple):
    """Work arrays for one QR factorization."""

    column_indices: Array  # the source column of each vector
    vectors: Array  # the last row is for `back_substitute`

    @classmethod
    def create_empty(cls, columns: ScaledColumns) -> QRWorkspace:
        count, rows = columns.values.shape
        return cls(np.empty(count, np.intp), np.empty((count + 1, rows)))


@small_subroutine
def get_tie_tolerance(rss: float) -> float:
    """The largest difference from `rss` that counts as a tie."""
    tie_tolerance: float = TIE_TOLERANCE * rss + TIE_ROUNDING * np.sqrt(rss)
    return tie_tolerance


@small_subroutine
def copy_row(target: Array, i: int, source: Array, j: int, start: int, stop: int) -> None:
    for k in range(np.uintp(start), np.uintp(stop)):
        target[i, k] = source[j, k]


@subroutine
def subtract_projection(
    target: Array, i: int, source: Array, j: int, start: int, stop: int
) -> None:
    """x -= (v'x) v for x = `target[i]` and v = `source[j]`: a Gram-Schmidt or Householder step."""
    add_scaled_row(target, i, -dot_rows(target, i, source, j, start, stop), source, j, start, stop)


@subroutine
def make_householder_vector(
    vectors: Array, i: int, start: int, stop: int, norm: float, axis: int
) -> float:
    """Overwrite row `i` with the Householder vector v that maps it to beta times `axis`.

    Returns beta. v is scaled so that the reflection of x is x - (v'x) v.
    """
    beta = -norm if vectors[i, axis] > 0 else norm
    vectors[i, axis] -= beta
    scale = 1 / np.sqrt(-beta * vectors[i, axis])
    for k in range(np.uintp(start), np.uintp(stop)):
        vectors[i, k] *= scale
    return beta


@subroutine
def back_substitute(vectors: Array, rank: int, i: int) -> None:
    """Store in the last row the coefficients of row `i` on the triangular rows `:rank`."""
    last = len(vectors) - 1
    copy_row(vectors, last, vectors, i, 0, rank)
    for k in range(rank - 1, -1, -1):
        vectors[last, k] /= vectors[k, k]
        add_scaled_row(vectors, last, -vectors[last, k], vectors, k, 0, k)


@inline_subroutine
def _is_dependent(columns: ScaledColumns, qr: QRWorkspace, rank: int, i: int, norm: float) -> bool:
    """The rank test of `least_squares`, for row `i` with residual `norm` on rows `:rank`."""
    if norm <= columns.noise[0, qr.column_indices[i]] or rank >= columns.max_rank:
        return True
    if norm > columns.max_noise:
        return False
    back_substitute(qr.vectors, rank, i)
    for k in range(rank):
        norm -= abs(qr.vectors[-1, k]) * columns.noise[1, qr.column_indices[k]]
    return norm <= 0


@subroutine
def factorize_columns(columns: ScaledColumns, qr: QRWorkspace, count: int, pivot_count: int) -> int:
    """Load `count` columns, triangularize the first `pivot_count`, and return their rank.

    Dependent pivot columns are moved after the independent ones.
    """
    column_indices, vectors, rows = qr.column_indices, qr.vectors, qr.vectors.shape[1]
    for i in range(count):
        copy_row(vectors, i, columns.values, column_indices[i], 0, rows)
    rank = 0
    height = 0 if columns.is_triangular else rows
    for i in range(pivot_count):
        height = min(max(height, column_indices[i] + 1), rows)
        norm = np.sqrt(dot_rows(vectors, i, vectors, i, rank, height))
        if _is_dependent(columns, qr, rank, i, norm):
            continue
        if rank < i:
            column_indices[rank], column_indices[i] = column_indices[i], column_indices[rank]
            for k in range(rows):
                vectors[rank, k], vectors[i, k] = vectors[i, k], vectors[rank, k]
        if height > rank + 1:
            beta = make_householder_vector(vectors, rank, rank, height, norm, rank)
            for j in range(i + 1, count):
                subtract_projection(vectors, j, vectors, rank, rank, height)
            vectors[rank, rank] = beta
        rank += 1
    return rank


@subroutine
def compute_rss(columns: ScaledColumns, qr: QRWorkspace, size: int) -> float:
    """The RSS of `qr.column_indices[:size]`, or infinity if those columns are dependent."""
    qr.column_indices[size] = len(columns.values) - 1
    if factorize_columns(columns, qr, size + 1, size) < size:
        return np.inf
    rss = dot_rows(qr.vectors, size, qr.vectors, size, size, qr.vectors.shape[1])
    return rss if rss > columns.rss_floor and size < columns.max_rank else 0.0


@non_allocating_kernel
def fit_models(
    columns: ScaledColumns, qr: QRWorkspace, model_columns: Array, slopes: Array, rss: Array
) -> None:
    """Fill `slopes` and `rss` for each row of `model_columns`, which is padded with -1."""
    for model in range(len(model_columns)):
        size = 0
        while size < model_columns.shape[1] and model_columns[model, size] >= 0:
            qr.column_indices[size] = model_columns[model, size]
            size += 1
        rss[model] = compute_rss(columns, qr, size)
        back_substitute(qr.vectors, size, size)
        for i in range(size):
            slopes[model, i] = qr.vectors[-1, i]
