"""Products of any rows and columns of a dense matrix with a few vectors, without a copy of it.

The vectors are the lanes of a cache line. Each entry of the matrix is broadcast, so its memory
order does not matter, and the rows are taken one tile at a time.
"""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, non_allocating_kernel, subroutine
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.blocks import prefetch
from leanfit.solvers.penalized.simd import (
    LINE_SIZE,
    increment_opaquely,
    load_line,
    store_line,
    zero_line,
)

TILE_HEIGHT = 96
SUM_HEIGHT = 4 * TILE_HEIGHT  # rows of a partial sum
GRAM_HEIGHT_SIZE = 3000  # bytes of a column in one product
UNROLL_COUNT = 6  # accumulators that hide the latency of a multiply-add


class StridedMatrix(NamedTuple):
    """Entry (i, j) is `(flat[rows[i] + columns[j]] - centers[j]) * scales[j]`."""

    flat: Array
    rows: Array  # ascending offsets are read fastest
    columns: Array
    tile_stride: np.uintp  # the usual distance from an entry to that of the next tile
    centers: Array
    scales: Array
    size: int  # the number of columns, with a last one of ones if that exceeds `len(columns)`


@kernel
def multiply_rows(matrix: StridedMatrix, coefs: Array, positions: Array, weights: Array) -> Array:
    """out[k, positions[i]] = row i @ coefs[k] * weights[i]."""
    used, factors, shifts = pack_coefs(matrix, coefs)
    tile = allocate_lines(matrix, len(coefs), TILE_HEIGHT)
    out = np.empty((len(coefs), len(positions)))
    for start in range(0, len(positions), TILE_HEIGHT):
        multiply_tile(matrix, used, start, factors, tile)
        targets, scales = positions[start : start + TILE_HEIGHT], weights[start:]
        for k in range(len(coefs)):
            group, lane = np.uintp(k // tile.shape[2]), np.uintp(k % tile.shape[2])
            shift = shifts[k]
            for i in range(len(targets)):
                out[k, targets[i]] = (tile[group, i, lane] + shift) * scales[i]
    return out


@kernel
def correlate_columns(
    matrix: StridedMatrix, vectors: Array, positions: Array, weights: Array
) -> Array:
    """out[k] = (vectors[k, positions] * weights) @ matrix."""
    tile, totals = allocate_lines(matrix, len(vectors), TILE_HEIGHT), np.zeros(len(vectors))
    sums = allocate_lines(matrix, len(vectors), len(matrix.columns))
    for start in range(0, len(positions), TILE_HEIGHT):
        sources, scales = positions[start : start + TILE_HEIGHT], weights[start:]
        for k in range(len(vectors)):
            group, lane = np.uintp(k // tile.shape[2]), np.uintp(k % tile.shape[2])
            total = 0.0
            for i in range(len(sources)):
                tile[group, i, lane] = value = vectors[k, sources[i]] * scales[i]
                total += value
            totals[k] += total
        correlate_tile(matrix, start, tile, sums)
    return unpack_sums(matrix, sums, totals)


def compute_weighted_gram(matrix: StridedMatrix, row_scales: Array, rows: range) -> Array:
    """Of these `rows` times their scales. Partial sums have the precision of the matrix."""
    gram = np.zeros((matrix.size, matrix.size))
    height = GRAM_HEIGHT_SIZE // matrix.flat.itemsize
    for start in rows[::height]:
        check_interrupted()
        tile = gather_rows(matrix, start, row_scales[start : min(start + height, rows.stop)])
        gram += tile @ tile.T
        del tile  # before the next one is allocated
    return gram


@kernel
def gather_rows(matrix: StridedMatrix, start: int, row_scales: Array) -> Array:
    """The rows from `start` on times their scales, transposed."""
    rows, number = matrix.rows[start:], matrix.flat.dtype.type
    out = np.empty((matrix.size, len(row_scales)), matrix.flat.dtype)
    for j in range(len(matrix.columns)):
        source, target = matrix.flat[matrix.columns[j] :], out[j]
        for i in range(len(target)):
            target[i] = source[rows[i]]
        center, scale = number(matrix.centers[j]), number(matrix.scales[j])
        for i in range(len(target)):
            target[i] = (target[i] - center) * scale * number(row_scales[i])
    for j in range(len(matrix.columns), matrix.size):
        for i in range(len(row_scales)):
            out[j, i] = row_scales[i]
    return out


@subroutine
def allocate_lines(matrix: StridedMatrix, vector_count: int, length: int) -> Array:
    """Zeros of shape (groups, at least `length`, lanes); vector k is in group k // lanes."""
    lane_count = LINE_SIZE // matrix.flat.itemsize
    group_count = (vector_count + lane_count - 1) // lane_count
    return np.zeros((group_count, length + UNROLL_COUNT, lane_count), matrix.flat.dtype)


@subroutine
def pack_coefs(matrix: StridedMatrix, coefs: Array) -> tuple[Array, Array, Array]:
    """The offsets of the columns that are used, their factors, and each model's constant."""
    factors, shifts = allocate_lines(matrix, len(coefs), matrix.size), np.zeros(len(coefs))
    used, count, lane_count = np.empty(matrix.size, np.uintp), 0, factors.shape[2]
    for j in range(len(matrix.columns)):
        is_used = False
        for k in range(len(coefs)):
            factors[k // lane_count, count, k % lane_count] = coefs[k, j] * matrix.scales[j]
            shifts[k] -= coefs[k, j] * matrix.scales[j] * matrix.centers[j]
            is_used |= coefs[k, j] != 0
        used[count] = matrix.columns[j]
        count += is_used
    for j in range(len(matrix.columns), matrix.size):
        for k in range(len(coefs)):
            shifts[k] += coefs[k, j]
    return used[:count], factors, shifts


@subroutine
def unpack_sums(matrix: StridedMatrix, sums: Array, totals: Array) -> Array:
    """Standardize the `sums` of products with some vectors, whose entries add up to `totals`."""
    out, lane_count = np.empty((len(totals), matrix.size)), sums.shape[2]
    for k in range(len(totals)):
        group, lane = k // lane_count, k % lane_count
        for j in range(len(matrix.columns)):
            out[k, j] = (sums[group, j, lane] - totals[k] * matrix.centers[j]) * matrix.scales[j]
        for j in range(len(matrix.columns), matrix.size):
            out[k, j] = totals[k]
    return out


@non_allocating_kernel
def multiply_tile(
    matrix: StridedMatrix, columns: Array, start: int, factors: Array, tile: Array
) -> None:
    rows = matrix.rows[start : start + TILE_HEIGHT]
    for group in range(len(tile)):
        for i in range(len(rows)):
            store_line(tile[group], i, zero_line(tile))
        _add_products(matrix, rows, columns, factors[group], tile[group])


@non_allocating_kernel
def correlate_tile(matrix: StridedMatrix, start: int, tile: Array, sums: Array) -> None:
    rows = matrix.rows[start : start + TILE_HEIGHT]
    for group in range(len(tile)):
        _add_products(matrix, matrix.columns, rows, tile[group], sums[group])


@subroutine
def _add_products(
    matrix: StridedMatrix, outer: Array, inner: Array, lines: Array, totals: Array
) -> None:
    """totals[k] += Σ flat[outer[k] + inner[i]] * lines[i]. Up to five further totals change."""
    flat, last = matrix.flat, len(outer) - 1
    for k in range(0, len(outer), UNROLL_COUNT):
        a, b, c = flat[outer[k] :], flat[outer[min(k + 1, last)] :], flat[outer[min(k + 2, last)] :]
        d, e = flat[outer[min(k + 3, last)] :], flat[outer[min(k + 4, last)] :]
        f = flat[outer[min(k + 5, last)] :]
        sum_a, sum_b = load_line(totals, k), load_line(totals, k + 1)
        sum_c, sum_d = load_line(totals, k + 2), load_line(totals, k + 3)
        sum_e, sum_f = load_line(totals, k + 4), load_line(totals, k + 5)
        i = np.uintp(0)
        while i < np.uintp(len(inner)):
            line, j = load_line(lines, i), inner[i]
            prefetch(a, j + matrix.tile_stride)
            i = increment_opaquely(i)
            sum_a, sum_b, sum_c = sum_a + line * a[j], sum_b + line * b[j], sum_c + line * c[j]
            sum_d, sum_e, sum_f = sum_d + line * d[j], sum_e + line * e[j], sum_f + line * f[j]
        sums = sum_a, sum_b, sum_c, sum_d, sum_e, sum_f
        for slot in range(UNROLL_COUNT):
            store_line(totals, k + slot, sums[slot])
