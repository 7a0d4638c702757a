"""The Hessian of a working set in the three forms that the kernels read.

A `state` holds what a step has changed: -G step for a Gram matrix G, and -W Z' step for rows Z
with the weights W. Sparse rows V represent V W V' - a b' - b a', which centers them, and their
state ends with the products of a and b with the step.
"""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel, small_subroutine, subroutine
from leanfit.solvers import blas
from leanfit.solvers.penalized.simd import LANE_COUNT, allocate_vectors
from leanfit.solvers.penalized.sparse import SparseBlock
from leanfit.solvers.vectors import dot_rows

GRAM, DENSE_ROWS, SPARSE_ROWS = range(3)
ROW_ALIGNMENT = 2 * LANE_COUNT  # of single-precision rows, so that loops have no remainder
MAX_LOOPED_SIZE = 16  # of a Gram matrix; BLAS computes larger ones


class Hessian(NamedTuple):
    form: int
    matrix: Array  # G, Z, or one row of the CSR values of V
    width: int  # of the state
    row_cost: float  # the multiplications of one coordinate's update
    rounded: Array = np.empty((0, 0), np.float32)  # Z in single precision, padded with zeros
    weights: Array = np.empty(0)  # W; empty for the identity
    indptr: Array = np.empty(0, np.uint64)
    indices: Array = np.empty(0, np.uint32)
    centers: Array = np.empty((2, 0))  # a and b


def wrap_gram(gram: Array) -> Hessian:
    return Hessian(GRAM, np.ascontiguousarray(gram), len(gram), float(len(gram)))


def wrap_dense_rows(values: Array, rounded: Array | None = None) -> Hessian:
    size, width = values.shape
    if rounded is None:
        rounded = allocate_rounded_rows(size, width)
        rounded[:, :width] = values
    return Hessian(DENSE_ROWS, values, width, float(width), rounded)


def allocate_rounded_rows(size: int, width: int) -> Array:
    padded_width = width + -width % ROW_ALIGNMENT
    return allocate_vectors(size, padded_width // LANE_COUNT).reshape(size, padded_width)


def wrap_sparse_rows(block: SparseBlock) -> Hessian:
    values, centers, scales = block.values, block.centers, block.sqrt_weights
    values.sort_indices()
    sums = values @ scales - centers * (scales @ scales / 2)
    return Hessian(
        SPARSE_ROWS,
        values.data[None],
        len(scales) + 2,
        8 * values.nnz / max(len(centers), 1),
        indptr=values.indptr.astype(np.uint64),
        indices=values.indices.astype(np.uint32),
        centers=np.array([centers, sums]),
    )


@small_subroutine
def multiply_row(hessian: Hessian, j: int, state: Array) -> float:
    """The change that the step has made to the negative gradient of coordinate j."""
    matrix, total = hessian.matrix, 0.0
    if hessian.form == GRAM:
        total = state[j]
    elif hessian.form == DENSE_ROWS:
        for i in range(np.uintp(hessian.width)):
            total += matrix[j, i] * state[i]
    else:
        total = hessian.centers[1, j] * state[-2] + hessian.centers[0, j] * state[-1]
        for entry in range(hessian.indptr[j], hessian.indptr[j + 1]):
            total += matrix[0, entry] * state[hessian.indices[entry]]
    return total


@small_subroutine
def update_state(hessian: Hessian, j: int, change: float, state: Array) -> None:
    """Account for a `change` to coordinate j."""
    matrix = hessian.matrix
    if hessian.form == SPARSE_ROWS:
        state[-2] += change * hessian.centers[0, j]
        state[-1] += change * hessian.centers[1, j]
        for entry in range(hessian.indptr[j], hessian.indptr[j + 1]):
            row = hessian.indices[entry]
            weight = hessian.weights[row] if len(hessian.weights) else 1.0
            state[row] -= change * matrix[0, entry] * weight
    elif len(hessian.weights):
        for i in range(np.uintp(hessian.width)):
            state[i] -= change * matrix[j, i] * hessian.weights[i]
    else:
        for i in range(np.uintp(hessian.width)):
            state[i] -= change * matrix[j, i]


@subroutine
def compute_gram(hessian: Hessian, rows: Array) -> Array:
    """The Hessian in the coordinates `rows`. Only its lower triangle is set."""
    size, width, matrix, weights = len(rows), hessian.width, hessian.matrix, hessian.weights
    gram = np.empty((size, size))
    if hessian.form == DENSE_ROWS and size > MAX_LOOPED_SIZE:
        gathered = np.empty((size, width))
        for a in range(size):
            row, target = matrix[rows[a]], gathered[a]
            for i in range(len(target)):
                target[i] = row[i] * np.sqrt(weights[i]) if len(weights) else row[i]
        blas.syrk(blas.UPPER, blas.TRANSPOSED, size, width, 1.0, gathered, width, 0.0, gram, size)
    else:
        _fill_gram(hessian, rows, gram)
    return gram


@non_allocating_kernel
def _fill_gram(hessian: Hessian, rows: Array, gram: Array) -> None:
    matrix, indptr, indices = hessian.matrix, hessian.indptr, hessian.indices
    for a in range(len(rows)):
        for b in range(a + 1):
            j, k = rows[a], rows[b]
            if hessian.form == GRAM:
                gram[a, b] = matrix[j, k]
            elif hessian.form == DENSE_ROWS and len(hessian.weights):
                total = 0.0
                for i in range(np.uintp(hessian.width)):
                    total += matrix[j, i] * matrix[k, i] * hessian.weights[i]
                gram[a, b] = total
            elif hessian.form == DENSE_ROWS:
                gram[a, b] = dot_rows(matrix, j, matrix, k, 0, hessian.width)
            else:
                centers, left, right = hessian.centers, indptr[j], indptr[k]
                total = -centers[0, j] * centers[1, k] - centers[1, j] * centers[0, k]
                while left < indptr[j + 1] and right < indptr[k + 1]:
                    gap = np.intp(indices[left]) - np.intp(indices[right])
                    if not gap:
                        weight = hessian.weights[indices[left]] if len(hessian.weights) else 1.0
                        total += matrix[0, left] * matrix[0, right] * weight
                    left, right = left + np.uintp(gap <= 0), right + np.uintp(gap >= 0)
                gram[a, b] = total
