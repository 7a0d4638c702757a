"""Newton steps for a quadratic plus a block penalty, where coordinate descent is slow."""

import numpy as np

from leanfit.penalties.concave import compute_slope_decrease
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, non_allocating_kernel
from leanfit.solvers import blas
from leanfit.solvers.blas import UPPER
from leanfit.solvers.blockwise.free_blocks import (
    DECAY,
    KNOT,
    L1,
    L2,
    FreeBlocks,
    compute_first_order_change,
)

MAX_HALVINGS, MAX_EXPANSIONS = 30, 40
MIN_DAMPING = 1e-13  # relative to the diagonal; it keeps the steps finite if columns are dependent


@inline_subroutine
def take_newton_steps(
    gram: Array, free: FreeBlocks, step: Array, tolerance: float, max_steps: int
) -> None:
    """Move `free` by `step` and then by Newton steps. A block may become zero, but none enters."""
    size = len(step)
    factor = np.empty((size, size))
    work, status = np.empty((3, size)), np.zeros(1, np.int32)
    blas.symv(UPPER, size, -1.0, gram, size, step, 1, 1.0, free.neg_gradient, 1)
    for e in range(size):
        free.coefs[e], step[e] = free.coefs[e] + step[e], 0.0
    for _ in range(max_steps):
        if not _take_newton_step(gram, free, tolerance, factor, work, status):
            break


@non_allocating_kernel
def _take_newton_step(
    gram: Array, free: FreeBlocks, tolerance: float, factor: Array, work: Array, status: Array
) -> bool:
    """Returns whether it changed the coefficients."""
    _, starts, table, coefs, neg_gradient = free
    size, direction, step, product = len(coefs), work[0], work[1], work[2]
    # If the Hessian is indefinite, the tangent of the concave part gives an upper bound.
    damping, attempt = MIN_DAMPING, 0
    while True:
        if not _fill_system(gram, free, attempt == 0, damping, factor, direction) > tolerance:
            return False
        blas.potrf(UPPER, size, factor, size, status)
        if not status[0] or damping > 1:
            break
        damping, attempt = damping * (1e3 if attempt else 1), attempt + 1
    blas.trsv(UPPER, blas.TRANSPOSED, blas.NO_TRANSPOSE, size, factor, size, direction, 1)
    blas.trsv(UPPER, blas.NO_TRANSPOSE, blas.NO_TRANSPOSE, size, factor, size, direction, 1)

    limit, blocking = np.inf, 0  # where the first block's norm along its direction is zero
    for b in range(len(table)):
        square, inward = 0.0, 0.0
        for e in range(starts[b], starts[b + 1]):
            square, inward = square + coefs[e] ** 2, inward - coefs[e] * direction[e]
        if table[b, L1] and inward > 0 and square < limit * inward:
            limit, blocking = square / inward, b
    length, best_length, best_change = min(1.0, limit), 0.0, 0.0
    for trial in range(MAX_HALVINGS + MAX_EXPANSIONS + 1):
        is_final = length == best_length
        for e in range(size):
            step[e] = length * direction[e]
        for e in range(starts[blocking], starts[blocking + 1] if length == limit else 0):
            step[e] = -coefs[e]
        blas.symv(UPPER, size, 1.0, gram, size, step, 1, 0.0, product, 1)
        change = compute_first_order_change(free, step)
        for e in range(size):
            change += step[e] * product[e] / 2
        if is_final or change < best_change:
            best_length, best_change = length, change
            if is_final or not attempt or length < 1 or length == limit or trial >= MAX_EXPANSIONS:
                for e in range(size):
                    coefs[e] += step[e]
                    neg_gradient[e] -= product[e]
                return True
            length = min(2 * length, limit)
        elif best_length or trial < MAX_HALVINGS:
            length = best_length or length / 2
        else:
            break
    return False


@non_allocating_kernel
def _fill_system(
    gram: Array, free: FreeBlocks, is_exact: bool, damping: float, system: Array, residual: Array
) -> float:
    """Write Newton's equations, in which zero blocks are fixed; return the largest residual."""
    _, starts, table, coefs, neg_gradient = free
    for e in range(len(coefs)):
        for other in range(np.uintp(e + 1)):
            system[e, other] = gram[e, other]
    max_square = 0.0
    for b in range(len(table)):
        first, stop, l1, decay = starts[b], starts[b + 1], table[b, L1], table[b, DECAY]
        square = 0.0
        for e in range(first, stop):
            square += coefs[e] * coefs[e]
        if l1 and not square:
            for e in range(first, stop):
                for other in range(len(coefs)):
                    system[e, other] = system[other, e] = 0.0
                system[e, e], residual[e] = 1.0, 0.0
            continue
        norm, square = max(np.sqrt(square), 1e-300), 0.0
        slope = l1 - compute_slope_decrease(norm, l1, table[b, KNOT], decay)
        tangential, radial = slope / norm, -decay if is_exact and 0 < slope < l1 else 0.0
        for e in range(first, stop):
            residual[e] = neg_gradient[e] - (tangential + table[b, L2]) * coefs[e]
            square += residual[e] ** 2
            for other in range(first, e + 1):
                projector = coefs[e] / norm * (coefs[other] / norm) if stop > first + 1 else 1.0
                system[e, other] += radial * projector + tangential * ((e == other) - projector)
            system[e, e] += table[b, L2] + damping * gram[e, e]
        max_square = max(max_square, square)
    return float(np.sqrt(max_square))
