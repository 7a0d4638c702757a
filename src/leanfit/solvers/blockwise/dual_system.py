"""The factored Newton system of the dual method, which serves many steps and λ values.

For the active blocks of rows Z_b, with directions u_b and gains η_b, the system is

    K δr + Q's = f        K = W⁻¹ + Σ η_b Z_b'Z_b is n × n, and shared by the outputs
    Q δr - D s = g        Q has the row u_b'Z_b for each block, and D is diagonal

A block has one output or one row of Z, so a row of Q is the outer product of its loadings on the
outputs and a vector of length n. The system is only a preconditioner, so it is in single
precision, and stays fixed as η and u move.
"""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, non_allocating_kernel, subroutine
from leanfit.solvers import blas
from leanfit.solvers.blas import LEFT, LOWER, NO_TRANSPOSE, NON_UNIT, TRANSPOSED, UPPER
from leanfit.solvers.penalized.cholesky import remove_column

ZERO, ONE = np.float32(0), np.float32(1)
DAMPING = 1e-5  # relative to the Schur complement's diagonal; it covers the rounding error


class DualSystem(NamedTuple):
    """The arrays have a row for each active block, up to a capacity. The caller counts them."""

    row_factor: Array  # the lower triangular L with L L' = K
    whitened: Array  # the vectors of Q, multiplied by L⁻¹
    loadings: Array
    schur_factor: Array  # the upper triangular R with R'R = Q K⁻¹ Q' + D
    blocks: Array
    solution: Array  # s
    products: Array  # workspace like `loadings`


def allocate_system(capacity: int, output_count: int, width: int) -> DualSystem:
    """`width` is n with its padding."""
    loadings, products = np.empty((2, capacity, output_count), np.float32)
    return DualSystem(
        np.empty((width, width), np.float32),
        np.empty((capacity, width), np.float32),
        loadings,
        np.empty((capacity, capacity), np.float32),
        np.empty(capacity, np.intp),
        np.empty(capacity, np.float32),
        products,
    )


def factor_system(system: DualSystem, root: Array, shifts: Array, diagonal: Array) -> bool:
    """Factor it, given Q, the `diagonal` of D, and K = diag(`shifts`) + root'root.

    Returns whether it is positive definite in single precision.
    """
    n, count, status = len(shifts), len(diagonal), np.zeros(1, np.int32)
    np.matmul(root.T, root, out=system.row_factor)
    np.einsum("ii->i", system.row_factor)[:n] += shifts
    _whiten_rows(system, n, count, status)
    if status[0]:
        return False
    whitened, loadings = system.whitened[:count], system.loadings[:count]
    schur = system.schur_factor[:count, :count]
    np.matmul(whitened, whitened.T, out=schur)
    if loadings.shape[1] > 1:
        schur *= loadings @ loadings.T
    np.einsum("ii->i", schur)[:] += DAMPING * schur.diagonal() + diagonal
    _factor_schur(system.schur_factor, count, status)
    return not status[0]


@non_allocating_kernel
def _whiten_rows(system: DualSystem, n: int, count: int, status: Array) -> None:
    blas.spotrf(UPPER, n, system.row_factor, len(system.row_factor), status)
    solve_rows(system.row_factor, n, TRANSPOSED, system.whitened[:count])


@non_allocating_kernel
def _factor_schur(schur: Array, count: int, status: Array) -> None:
    blas.spotrf(LOWER, count, schur, len(schur), status)


@subroutine
def solve_rows(factor: Array, n: int, operation: np.uint8, vectors: Array) -> None:
    """Multiply each of `vectors` by L⁻¹ if `operation` is TRANSPOSED, and otherwise by L'⁻¹."""
    count, width = vectors.shape
    if count == 1:
        blas.strsv(UPPER, operation, NON_UNIT, n, factor, width, vectors, 1)
    else:
        blas.strsm(LEFT, UPPER, operation, NON_UNIT, n, count, ONE, factor, width, vectors, width)


@inline_subroutine
def append_block(system: DualSystem, n: int, count: int, diagonal: float) -> None:
    """Extend the factors to the row `count` of Q, which is in `whitened` and `loadings`."""
    factor, whitened, loadings, schur, _, column, products = system
    row, width = whitened[count : count + 1], whitened.shape[1]
    solve_rows(factor, n, TRANSPOSED, row)
    stride = products.shape[1]
    blas.sgemv(TRANSPOSED, n, count + 1, ONE, whitened, width, row, 1, ZERO, products, stride)
    for a in range(count + 1):
        column[a] = 0.0
        for k in range(stride):
            column[a] += products[a, 0] * loadings[a, k] * loadings[count, k]
    blas.strsv(LOWER, NO_TRANSPOSE, NON_UNIT, count, schur, len(schur), column, 1)
    square = column[count]
    for a in range(count):
        schur[a, count], square = column[a], square - column[a] * column[a]
    schur[count, count] = np.sqrt(max(square, 0.0) + DAMPING * column[count] + diagonal)


@inline_subroutine
def remove_block(system: DualSystem, count: int, slot: int, step: float, vectors: Array) -> None:
    """Fix s[slot] at `step`, which changes L⁻¹f in `vectors`, and delete that row of Q."""
    whitened, loadings = system.whitened, system.loadings
    for k in range(len(vectors)):
        for i in range(vectors.shape[1]):
            vectors[k, i] -= step * loadings[slot, k] * whitened[slot, i]
    for a in range(slot, count - 1):
        blas.scopy(whitened.shape[1], whitened[a + 1], 1, whitened[a], 1)
        blas.scopy(len(vectors), loadings[a + 1], 1, loadings[a], 1)
    remove_column(system.schur_factor, system.blocks, count, slot)


@inline_subroutine
def solve_schur(system: DualSystem, count: int, vectors: Array) -> None:
    """Overwrite `solution`, which holds -g, with s. `vectors` is L⁻¹f."""
    _, whitened, loadings, schur, _, solution, products = system
    output_count, width = vectors.shape
    if output_count == 1:
        blas.sgemv(TRANSPOSED, width, count, ONE, whitened, width, vectors, 1, ZERO, products, 1)
    else:
        blas.sgemm(
            TRANSPOSED, NO_TRANSPOSE, output_count, count, width, ONE, vectors, width, whitened,
            width, ZERO, products, output_count,
        )  # fmt: skip
    for a in range(count):
        for k in range(output_count):
            solution[a] += products[a, k] * loadings[a, k]
    blas.strsv(LOWER, NO_TRANSPOSE, NON_UNIT, count, schur, len(schur), solution, 1)
    blas.strsv(LOWER, TRANSPOSED, NON_UNIT, count, schur, len(schur), solution, 1)


@inline_subroutine
def substitute_solution(system: DualSystem, n: int, count: int, vectors: Array) -> None:
    """Overwrite L⁻¹f in `vectors` with δr, given s in `solution`."""
    factor, whitened, loadings, _, _, solution, products = system
    output_count, width = vectors.shape
    for a in range(count):
        for k in range(output_count):
            products[a, k] = -solution[a] * loadings[a, k]
    if output_count == 1:
        blas.sgemv(NO_TRANSPOSE, width, count, ONE, whitened, width, products, 1, ONE, vectors, 1)
    else:
        blas.sgemm(
            NO_TRANSPOSE, TRANSPOSED, width, output_count, count, ONE, whitened, width, products,
            output_count, ONE, vectors, width,
        )  # fmt: skip
    solve_rows(factor, n, NO_TRANSPOSE, vectors)
