"""A QR factorization with column insertion and deletion, by one Householder reflection each.

All columns are stored in an orthonormal basis whose first `size` axes span the model, so a column's
remaining coordinates are its residual. Each model column has a dual vector in that span, whose
product is 1 with that column and 0 with the others. Insertion reflects the column's residual onto
the next axis. Deletion reflects its dual vector onto the last axis.
"""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import subroutine
from leanfit.solvers.subsets.householder import (
    ScaledColumns,
    copy_row,
    make_householder_vector,
    subtract_projection,
)
from leanfit.solvers.vectors import add_scaled_row, dot_rows

SQUARE, PRODUCT = range(2)
_HOUSEHOLDER, _RESIDUAL = 2, 3
_REFINEMENT_THRESHOLD = 1e6  # refine once a dual vector's squared norm has exceeded this


class UpdatableQR(NamedTuple):
    vectors: Array  # every column, then y
    duals: Array  # one for each slot
    slot_columns: Array  # each slot's column
    column_slots: Array  # each column's slot, or -1
    residuals: Array  # (2, p): the SQUARE of each column's residual, and its PRODUCT with y
    slopes: Array  # (2, slots): the SQUARE of each dual, and its PRODUCT with y, which is the slope
    max_dual_square: Array  # (1,): the largest squared norm of a dual vector so far
    buffers: Array  # two rows of unused statistics, a Householder vector, and a residual
    row_indices: Array

    @classmethod
    def create_empty(cls, columns: ScaledColumns, slots: int) -> UpdatableQR:
        vectors = columns.values.copy()
        return cls(
            vectors,
            np.empty((slots, slots)),
            np.empty(slots, np.intp),
            np.full(len(vectors) - 1, -1),
            np.array([np.vecdot(vectors, vectors), vectors @ vectors[-1]]),
            np.empty((2, slots)),
            np.zeros(1),
            np.empty((4, max(vectors.shape))),
            np.empty(len(vectors), np.intp),
        )


@subroutine
def _get_row_block(first: int, count: int) -> tuple[int, int, int, int]:
    """Four row indices for an unrolled loop, padded by repeating the last row."""
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@subroutine
def _dot_four_rows(
    matrix: Array, a: int, b: int, c: int, d: int, vector: Array, start: int, stop: int
) -> tuple[float, float, float, float]:
    dot_a = dot_b = dot_c = dot_d = 0.0
    for k in range(np.uintp(start), np.uintp(stop)):
        dot_a += matrix[a, k] * vector[k]
        dot_b += matrix[b, k] * vector[k]
        dot_c += matrix[c, k] * vector[k]
        dot_d += matrix[d, k] * vector[k]
    return dot_a, dot_b, dot_c, dot_d


@subroutine
def _reflect_rows(
    qr: UpdatableQR, matrix: Array, count: int, axis: int, start: int, stop: int, statistics: Array
) -> None:
    """Reflect the rows `qr.row_indices[:count]` in coordinates `axis` and `start:stop`.

    The same pass stores in `statistics` each row's SQUARE and PRODUCT with y, over `start:stop`.
    """
    reflector, y, row_indices = qr.buffers[_HOUSEHOLDER], qr.vectors[-1], qr.row_indices
    for i in range(0, count, 4):
        a, b, c, d = _get_row_block(i, count)
        a, b, c, d = row_indices[a], row_indices[b], row_indices[c], row_indices[d]
        ta, tb, tc, td = _dot_four_rows(
            matrix, a, b, c, d, reflector, min(axis, start), max(axis + 1, stop)
        )
        sa = sb = sc = sd = pa = pb = pc = pd = 0.0
        for k in range(np.uintp(start), np.uintp(stop)):
            m, yk = reflector[k], y[k]
            va, vb = matrix[a, k] - ta * m, matrix[b, k] - tb * m
            vc, vd = matrix[c, k] - tc * m, matrix[d, k] - td * m
            matrix[a, k], matrix[b, k], matrix[c, k], matrix[d, k] = va, vb, vc, vd
            sa, sb, sc, sd = sa + va * va, sb + vb * vb, sc + vc * vc, sd + vd * vd
            pa, pb, pc, pd = pa + va * yk, pb + vb * yk, pc + vc * yk, pd + vd * yk
        results = (a, ta, sa, pa), (b, tb, sb, pb), (c, tc, sc, pc), (d, td, sd, pd)
        for j in range(min(count - i, 4)):
            row, projection, square, product = results[j]
            matrix[row, axis] -= projection * reflector[axis]
            statistics[SQUARE, row], statistics[PRODUCT, row] = square, product


@subroutine
def add_column(columns: ScaledColumns, qr: UpdatableQR, size: int, column: int) -> bool:
    """Add `column`, unless it is dependent by the rank test of `least_squares`."""
    vectors, duals, buffers, slopes = qr.vectors, qr.duals, qr.buffers, qr.slopes
    y, rows = len(vectors) - 1, vectors.shape[1]
    norm, propagated_noise = np.sqrt(dot_rows(vectors, column, vectors, column, size, rows)), 0.0
    if norm <= columns.noise[0, column] or size == len(duals):
        return False
    for slot in range(0, size, 4):
        a, b, c, d = _get_row_block(slot, size)
        products = _dot_four_rows(duals, a, b, c, d, vectors[column], 0, size)
        duals[a, size], duals[b, size], duals[c, size], duals[d, size] = products
    if norm <= columns.max_noise:
        for slot in range(size):
            propagated_noise += abs(duals[slot, size]) * columns.noise[1, qr.slot_columns[slot]]
    if norm <= propagated_noise:
        return False

    for k in range(size, rows):
        buffers[_HOUSEHOLDER, k], vectors[column, k] = vectors[column, k], 0.0
    beta = make_householder_vector(buffers, _HOUSEHOLDER, size, rows, norm, size)
    vectors[column, size] = beta
    subtract_projection(vectors, y, buffers, _HOUSEHOLDER, size, rows)
    qr.slot_columns[size], qr.column_slots[column] = column, size
    duals[size, size], slopes[SQUARE, size], slopes[PRODUCT, size] = -1.0, 0.0, 0.0
    for slot in range(size):
        duals[size, slot] = 0.0
    for slot in range(size + 1):
        entry = duals[slot, size] = duals[slot, size] / -beta
        slopes[SQUARE, slot] += entry * entry
        slopes[PRODUCT, slot] += entry * vectors[y, size]
        qr.max_dual_square[0] = max(qr.max_dual_square[0], slopes[SQUARE, slot])
    count = 0
    for step in range(y):
        other = step if size % 2 else y - 1 - step  # alternate the order for cache reuse
        qr.row_indices[count] = other
        count += qr.column_slots[other] < 0
    _reflect_rows(qr, vectors, count, size, size + 1, rows, qr.residuals)
    return True


@subroutine
def remove_column(qr: UpdatableQR, size: int, column: int) -> None:
    """Remove `column` from a model of `size` columns."""
    vectors, duals, buffers = qr.vectors, qr.duals, qr.buffers
    slot, last, y = qr.column_slots[column], size - 1, len(vectors) - 1
    # Removing a nearly dependent column costs the duals precision, so refine this one first.
    copy_row(buffers, _HOUSEHOLDER, duals, slot, 0, size)
    if qr.max_dual_square[0] > _REFINEMENT_THRESHOLD:
        for other in range(size):
            product = dot_rows(duals, slot, vectors, qr.slot_columns[other], 0, size)
            add_scaled_row(buffers, _HOUSEHOLDER, (other == slot) - product, duals, other, 0, size)
    norm = np.sqrt(dot_rows(buffers, _HOUSEHOLDER, buffers, _HOUSEHOLDER, 0, size))
    make_householder_vector(buffers, _HOUSEHOLDER, 0, size, norm, last)

    copy_row(duals, slot, duals, last, 0, size)
    moved = qr.slot_columns[slot] = qr.slot_columns[last]
    qr.column_slots[moved] = slot
    qr.column_slots[column] = -1
    qr.residuals[SQUARE, column] = qr.residuals[PRODUCT, column] = 0.0
    subtract_projection(vectors, y, buffers, _HOUSEHOLDER, 0, size)
    for other in range(y):
        qr.row_indices[other] = other
    _reflect_rows(qr, duals, last, last, 0, last, qr.slopes)
    _reflect_rows(qr, vectors, y, last, 0, last, buffers)
    for other in range(y):
        if qr.column_slots[other] >= 0:
            vectors[other, last] = 0.0
        qr.residuals[SQUARE, other] += vectors[other, last] ** 2
        qr.residuals[PRODUCT, other] += vectors[other, last] * vectors[y, last]


@subroutine
def refine_solution(columns: ScaledColumns, qr: UpdatableQR, size: int) -> float:
    """Return the RSS, after one step of iterative refinement of ill-conditioned slopes."""
    vectors, duals, buffers, y = qr.vectors, qr.duals, qr.buffers, len(qr.vectors) - 1
    if qr.max_dual_square[0] > _REFINEMENT_THRESHOLD:
        copy_row(buffers, _RESIDUAL, vectors, y, 0, size)
        for slot in range(size):
            slope = qr.slopes[PRODUCT, slot]
            add_scaled_row(buffers, _RESIDUAL, -slope, vectors, qr.slot_columns[slot], 0, size)
        for slot in range(size):
            qr.slopes[PRODUCT, slot] += dot_rows(duals, slot, buffers, _RESIDUAL, 0, size)
    rss = dot_rows(vectors, y, vectors, y, size, vectors.shape[1])
    return rss if rss > columns.rss_floor and size < columns.max_rank else 0.0
