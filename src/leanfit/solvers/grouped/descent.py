"""Block coordinate descent with Anderson acceleration, on the free blocks of a working set.

An iterate is the step followed by its state. Dense rows are read in single precision, which
perturbs only the step: the caller corrects it with an exact gradient.
"""

import math

import numpy as np

from leanfit.penalties.concave import shrink_norm
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, non_allocating_kernel
from leanfit.solvers.blocks import prefetch
from leanfit.solvers.blockwise.free_blocks import (
    CURVATURE,
    DECAY,
    KNOT,
    L1,
    L2,
    FreeBlocks,
    compute_first_order_change,
)
from leanfit.solvers.grouped.hessian import (
    DENSE_ROWS,
    GRAM,
    SPARSE_ROWS,
    Hessian,
    multiply_row,
    update_state,
)
from leanfit.solvers.mixing import PROPOSAL_COUNT, propose_iterate
from leanfit.solvers.penalized.simd import LANE_COUNT, load_vector, store_vector

HISTORY_SIZE = 6


@inline_subroutine
def descend_blocks(
    hessian: Hessian, free: FreeBlocks, step: Array, tolerance: float, max_sweeps: int
) -> int:
    """Write a `step` in which no update exceeds `tolerance`, in units of the gradient.

    Returns the number of sweeps.
    """
    size = len(step)
    length = size + hessian.width
    # The results of past sweeps, and in the last row the current iterate.
    images, residuals = np.empty((HISTORY_SIZE + 1, length)), np.empty((HISTORY_SIZE, size))
    products, margins = np.empty((HISTORY_SIZE, HISTORY_SIZE)), np.zeros(len(free.table))
    iterate, scratch = images[HISTORY_SIZE], np.zeros((2, hessian.rounded.shape[1]), np.float32)
    for i in range(len(hessian.weights) if hessian.form == DENSE_ROWS else 0):
        scratch[1, i] = hessian.weights[i]
    for e in range(length):
        iterate[e] = 0.0
    sweep, value = 0, 0.0
    while True:
        slot = sweep % HISTORY_SIZE
        max_update = _sweep_blocks(
            hessian, free, iterate, residuals[slot], margins, scratch[0], scratch[1], tolerance
        )
        sweep += 1
        if max_update <= tolerance or sweep == max_sweeps:
            break
        previous = value
        for proposal in range(PROPOSAL_COUNT):
            propose_iterate(images, residuals, products, sweep, proposal)
            value = _compute_objective(hessian, free, iterate)
            if value < previous:
                break
    for e in range(size):
        step[e] = iterate[e]
    return sweep


@non_allocating_kernel
def _sweep_blocks(
    hessian: Hessian,
    free: FreeBlocks,
    iterate: Array,
    updates: Array,
    margins: Array,
    scratch: Array,
    weights: Array,
    unit: float,
) -> float:
    """Update each block once, and return the largest update.

    A zero block is skipped until the updates add up to its margin from entering. `scratch` is the
    state of dense rows, in multiples of `unit` so that it stays in the range of float32.
    """
    rows, starts, table, coefs, neg_gradient = free
    state, rounded, is_dense = iterate[len(rows) :], hessian.rounded, hessian.form == DENSE_ROWS
    max_update, inverse_unit = 0.0, 1 / unit
    for i in range(len(state) if is_dense else 0):
        scratch[i] = state[i] * inverse_unit
    for b in range(len(table)):
        first, stop = np.uintp(starts[b]), np.uintp(starts[b + 1])
        if margins[b] > 0:
            for e in range(first, stop):
                updates[e] = 0.0
            continue
        curvature, square, current = table[b, CURVATURE] + table[b, L2], 0.0, 0.0
        for e in range(first, stop):
            if is_dense:
                j, total = rows[e], np.float32(0)
                for i in range(np.uintp(len(scratch))):
                    total += rounded[j, i] * scratch[i]
                product = float(total * unit)
            else:
                product = multiply_row(hessian, rows[e], state)
            coef = coefs[e] + iterate[e]
            updates[e] = neg_gradient[e] + product + table[b, CURVATURE] * coef
            square, current = square + updates[e] ** 2, current + coef * coef
        # Square roots and divisions would be a third of a single coordinate's latency.
        is_single, l1 = stop == first + np.uintp(1), table[b, L1]
        target = abs(updates[first]) if is_single else np.sqrt(square)
        norm = shrink_norm(target, curvature, np.sqrt(current), l1, table[b, KNOT], table[b, DECAY])
        if not current and not norm:
            margins[b] = (l1 - target) / 2
        factor, square = norm / target if norm and not is_single else 0.0, 0.0
        for e in range(first, stop):
            coef = math.copysign(norm, updates[e]) if is_single else factor * updates[e]
            step = coef - coefs[e]
            change, iterate[e] = step - iterate[e], step
            updates[e], square = change * np.sqrt(curvature), square + change * change
            if change and is_dense:
                row, scale = rounded[rows[e]], np.float32(change * inverse_unit)
                following = rounded[rows[min(int(np.intp(e + stop - first)), len(rows) - 1)]]
                for i in range(len(scratch) // LANE_COUNT):
                    prefetch(following, i * LANE_COUNT)
                    values = load_vector(row, i)
                    if len(hessian.weights):
                        values = values * load_vector(weights, i)
                    store_vector(scratch, i, load_vector(scratch, i) - values * scale)
            elif change:
                update_state(hessian, rows[e], change, state)
        max_update = max(max_update, square * curvature * curvature)
    for i in range(len(state) if is_dense else 0):
        state[i] = scratch[i] * unit
    max_update = np.sqrt(max_update)
    for b in range(len(margins)):
        margins[b] -= max_update
    return float(max_update)


@non_allocating_kernel
def _compute_objective(hessian: Hessian, free: FreeBlocks, iterate: Array) -> float:
    """The change that an iterate's step makes."""
    total, state = 0.0, iterate[len(free.rows) :]
    if hessian.form == GRAM:
        for e in range(len(free.rows)):
            total -= state[free.rows[e]] * iterate[e]
    elif len(hessian.weights):
        for i in range(len(hessian.weights)):
            total += state[i] * state[i] / hessian.weights[i]
    else:
        for i in range(len(state) - (2 if hessian.form == SPARSE_ROWS else 0)):
            total += state[i] * state[i]
    if hessian.form == SPARSE_ROWS:
        total -= 2 * state[-2] * state[-1]
    return float(total / 2 + compute_first_order_change(free, iterate))
