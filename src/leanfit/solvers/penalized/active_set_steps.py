"""The steps of one iteration of the method in active_set.py."""

import numpy as np

from leanfit.penalties.base import L1, L2, LOWER_BOUND, UPPER_BOUND
from leanfit.runtime.arrays import EPS, Array
from leanfit.runtime.kernels import subroutine
from leanfit.solvers import blas
from leanfit.solvers.blas import LOWER, NO_TRANSPOSE, TRANSPOSED
from leanfit.solvers.penalized.cholesky import remove_column

# Indices into `state`. The last counts the CG steps that a stale factor has cost.
ACTIVE_COUNT, LAM_INDEX, ITERATION_COUNT, EXTRA_CG_STEPS = range(4)
MAX_UNSPLIT_ENTRIES = 4096  # of a matrix whose whole product costs less than several BLAS calls


@subroutine
def compute_neg_gradient(
    neg_gradient: Array,
    matrix: Array,
    implicit: bool,
    linear: Array,
    beta: Array,
    count: int,
    fitted: Array,
) -> None:
    """Recompute linear - Gβ, so that the KKT check is independent of errors in the factor."""
    p, width = matrix.shape
    for i in range(width):
        fitted[i] = 0.0
    if not implicit and 2 * count > p > 100:  # symv reads only one triangle
        blas.symv(LOWER, p, 1.0, matrix, p, beta, 1, 0.0, fitted, 1)
    else:  # one product for each run of nonzeros
        start, skips_zeros = 0, p * width > MAX_UNSPLIT_ENTRIES
        for j in range(p + 1):
            if j == p or (skips_zeros and beta[j] == 0):
                if j > start:
                    blas.gemv(
                        NO_TRANSPOSE, width, j - start, 1.0, matrix[start], width, beta[start:], 1,
                        1.0, fitted, 1,
                    )  # fmt: skip
                start = j + 1
    if implicit:
        blas.gemv(TRANSPOSED, width, p, 1.0, matrix, width, fitted, 1, 0.0, neg_gradient, 1)
    for j in range(p):
        neg_gradient[j] = linear[0, j] - (neg_gradient[j] if implicit else fitted[j])


@subroutine
def update_active_set(
    subgradient: Array,
    beta: Array,
    tolerance: float,
    penalty_table: Array,
    factor: Array,
    active: Array,
    count: int,
    signs: Array,
) -> tuple[int, int, int]:
    """Remove inactive coefficients; queue the missing nonzeros, then the KKT violators.

    Returns the end index in `active` of the retained, the forced and the queued columns.
    """
    p = len(beta)
    for j in range(p):  # a sign of ±2 marks a nonzero that is missing from the factor
        value = beta[j]
        is_interior = (penalty_table[LOWER_BOUND, j] < value) & (
            value < penalty_table[UPPER_BOUND, j]
        )
        signs[j] = (2.0 if value > 0 else -2.0) if is_interior & (value != 0) else 0.0
    for slot in range(count - 1, -1, -1):
        j = active[slot]
        signs[j] /= 2
        if signs[j] == 0:
            remove_column(factor, active, count, slot)
            count -= 1
    forced_stop, is_optimal = count, True
    for j in range(p):
        sign = signs[j]
        is_optimal &= (sign == 0) | (abs(subgradient[j]) <= tolerance)
        if abs(sign) == 2:
            signs[j], active[forced_stop] = sign / 2, j
            forced_stop += 1
    stop, capacity = forced_stop, min(forced_stop + 16 + forced_stop // 4, len(factor), p)
    for j in range(p):
        excess = abs(subgradient[j]) - tolerance
        if excess <= 0 or signs[j]:
            continue
        signs[j] = 1.0 if (beta[j] or subgradient[j]) > 0 else -1.0
        slot = stop
        stop += stop < capacity
        while slot > forced_stop and abs(subgradient[active[slot - 1]]) < excess:
            if slot < capacity:
                active[slot] = active[slot - 1]
            slot -= 1
        if slot < capacity:
            active[slot] = j
    # A linearly dependent violator is forced in only when the active coefficients are optimal.
    return count, forced_stop + is_optimal, stop


@subroutine
def minimize_on_active_set(
    neg_gradient: Array,
    beta: Array,
    lam: float,
    tolerance: float,
    penalty_table: Array,
    factor: Array,
    active: Array,
    count: int,
    signs: Array,
    shifts: Array,
    vectors: Array,
    state: Array,
) -> tuple[int, int]:
    """Minimize over the active set in place. Returns its new size and the step count."""
    residual, direction, factor_product, workspace = vectors[0], vectors[1], vectors[2], vectors[3]
    breakpoints, max_steps = vectors[4], vectors[5]  # the next breakpoint, and the step to it
    for slot in range(count):
        j = active[slot]
        residual[slot] = neg_gradient[j] - lam * (
            penalty_table[L1, j] * signs[j] + penalty_table[L2, j] * beta[j]
        )
    steps, cg_steps, previous, (_, stride) = 0, 0, 0.0, factor.shape
    while count:
        blas.copy(count, residual, 1, workspace, 1)
        blas.trsv(LOWER, NO_TRANSPOSE, NO_TRANSPOSE, count, factor, stride, workspace, 1)
        residual_norm = 0.0
        for slot in range(count):
            residual_norm += workspace[slot] * workspace[slot]
        blas.trsv(LOWER, TRANSPOSED, NO_TRANSPOSE, count, factor, stride, workspace, 1)
        curvature, cg_beta, max_step = 0.0, residual_norm / previous if cg_steps else 0.0, np.inf
        for slot in range(count):
            j, d, product = active[slot], workspace[slot], residual[slot]
            if cg_steps:
                d += cg_beta * direction[slot]
                product += cg_beta * factor_product[slot]
            direction[slot], factor_product[slot] = d, product  # the latter is R'R direction
            workspace[slot] = product = product + (lam * penalty_table[L2, j] - shifts[j]) * d
            curvature += d * product
            boundary = penalty_table[UPPER_BOUND if d > 0 else LOWER_BOUND, j]
            if (d * signs[j] < 0) & (lam * penalty_table[L1, j] > 0):
                boundary = 0.0
            distance = (boundary - beta[j]) / d if d else np.inf
            breakpoints[slot], max_steps[slot] = boundary, distance
            if distance < max_step:
                max_step = distance
        if not curvature > 0:
            state[EXTRA_CG_STEPS] += len(factor) + 9
            break
        full_step = residual_norm / curvature
        step, is_converged, old_count = min(full_step, max_step), full_step <= max_step, count
        for slot in range(count - 1, -1, -1):
            j = active[slot]
            residual[slot] = remainder = residual[slot] - step * workspace[slot]
            is_converged &= not abs(remainder) > tolerance / 2
            beta[j] += step * direction[slot]
            if max_steps[slot] <= step * (1 + 16 * EPS):
                beta[j] = breakpoints[slot]
                remove_column(factor, active, count, slot)
                count -= 1
                for later in range(slot, count):
                    residual[later] = residual[later + 1]
        steps, previous = steps + 1, residual_norm
        cg_steps = 0 if count < old_count else cg_steps + 1
        state[EXTRA_CG_STEPS] += cg_steps > 3
        if is_converged or state[EXTRA_CG_STEPS] > 8 + count // 12:
            break
    return count, steps
