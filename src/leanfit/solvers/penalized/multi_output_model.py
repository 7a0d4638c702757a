"""Losses with several outputs on dense rows, and the minimizer of their quadratic model.

Coefficient e belongs to column e // K and output e % K. A row's Hessian W is the softmax's Jacobian
diag(p) - p p', or for squared error diag(p) with p = 1. The sweeps of block coordinate descent keep
the state -W Z step. They work in single precision, which perturbs only the step: the caller
corrects it with an exact gradient.
"""

import numpy as np

from leanfit.families.exponential import compute_scalar_exp
from leanfit.families.logarithm import compute_scalar_log
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, non_allocating_kernel, small_subroutine
from leanfit.solvers import blas
from leanfit.solvers.blockwise.free_blocks import (
    CURVATURE,
    L1,
    L2,
    FreeBlocks,
    compute_first_order_change,
)
from leanfit.solvers.mixing import PROPOSAL_COUNT, propose_iterate
from leanfit.solvers.penalized.simd import LANE_COUNT, load_vector, store_vector, zero_like
from leanfit.solvers.vectors import dot_rows

HISTORY_SIZE = 8
MIN_PROBABILITY = 1e-15  # in the Hessian
# Of the largest diagonal entry. Twice that entry bounds the eigenvalues, since each row of W sums
# to zero, and any curvature above half of the bound decreases the objective.
GROUP_CURVATURE_FACTOR = 1.25


@non_allocating_kernel
def convert_to_residuals(
    values: Array, y: Array, sqrt_weights: Array, probabilities: Array, work: Array
) -> float:
    """Overwrite `values`, of shape (classes, rows), with y - p; return the loss.

    Before and after, they are multiplied by `sqrt_weights`. `work` has two rows.
    """
    largest, totals, loss = work[0], work[1], 0.0
    for i in range(len(largest)):
        largest[i], totals[i] = values[0, i], 0.0
    for k in range(1, len(y)):
        for i in range(len(largest)):
            largest[i] = values[k, i] if values[k, i] > largest[i] else largest[i]
    for k in range(len(y)):
        for i in range(len(largest)):
            gap = largest[i] - values[k, i]
            loss += y[k, i] * gap * sqrt_weights[i]
            gap /= sqrt_weights[i]
            probabilities[k, i] = -300.0 if gap > 300 else -gap
        for i in range(len(largest)):
            probabilities[k, i] = compute_scalar_exp(probabilities[k, i])
            totals[i] += probabilities[k, i]
    for i in range(len(largest)):
        loss += sqrt_weights[i] * sqrt_weights[i] * compute_scalar_log(totals[i])
        totals[i] = 1 / totals[i]
    for k in range(len(y)):
        for i in range(len(largest)):
            probabilities[k, i] *= totals[i]
            values[k, i] = (y[k, i] - probabilities[k, i]) * sqrt_weights[i]
    return loss


@inline_subroutine
def descend_blocks(
    is_softmax: bool,
    rounded: Array,
    probabilities: Array,
    free: FreeBlocks,
    step: Array,
    tolerance: float,
    max_sweeps: int,
) -> tuple[int, bool]:
    """Write a `step` in which no update exceeds `tolerance`, in at most `max_sweeps` sweeps.

    Returns their number, and whether they converged. `rounded` holds the columns in single
    precision, padded with zeros to pairs of vectors.
    """
    size, output_count, width = len(step), len(probabilities), rounded.shape[1]
    buffer = np.zeros(3 * output_count * width + LANE_COUNT, np.float32)
    offset = (-np.intp(buffer.ctypes.data) % 64) // 4
    weights = buffer[offset : offset + 3 * output_count * width].reshape(3, output_count, width)
    _fill_curvatures(is_softmax, rounded, probabilities, free, weights)
    # The results of past sweeps, and in the last row the current step and state.
    images = np.empty((HISTORY_SIZE + 1, size + output_count * width))
    updates, products = np.empty((HISTORY_SIZE, size)), np.empty((HISTORY_SIZE, HISTORY_SIZE))
    iterate, changes = images[HISTORY_SIZE], np.empty(output_count, np.float32)
    for e in range(len(iterate)):
        iterate[e] = 0.0
    sweep, value = 0, 0.0
    while True:
        slot, sweep = sweep % HISTORY_SIZE, sweep + 1
        max_update = _sweep_blocks(
            is_softmax,
            rounded,
            weights[0],
            free,
            iterate,
            updates[slot],
            weights[2],
            changes,
            tolerance,
        )
        if max_update <= tolerance or sweep >= max_sweeps:
            break
        previous = value
        for proposal in range(PROPOSAL_COUNT):
            propose_iterate(images, updates, products, sweep, proposal)
            value = _compute_objective(weights[1], free, iterate)
            if value < previous:
                break
    for e in range(size):
        step[e] = iterate[e]
    return sweep, max_update <= tolerance


@non_allocating_kernel
def _fill_curvatures(
    is_softmax: bool, rounded: Array, probabilities: Array, free: FreeBlocks, out: Array
) -> None:
    """Also write p and 1 / p to `out`, whose last matrix is workspace."""
    output_count = len(probabilities)
    for k in range(output_count):
        for i in range(probabilities.shape[1]):
            p = probabilities[k, i] + MIN_PROBABILITY
            out[0, k, i], out[1, k, i], out[2, k, i] = p, 1 / p, p * abs(1 - p * is_softmax)
    for b in range(len(free.table)):
        first, stop, curvature = free.starts[b], free.starts[b + 1], 1e-100
        j = free.rows[first] // output_count
        for e in range(first, stop):
            k, total = free.rows[e] - j * output_count, np.float32(0)
            for i in range(rounded.shape[1]):
                total += rounded[j, i] * rounded[j, i] * out[2, k, i]
            curvature = max(curvature, np.float64(total))
        free.table[b, CURVATURE] = curvature * (
            GROUP_CURVATURE_FACTOR if is_softmax and stop > first + 1 else 1
        )


@non_allocating_kernel
def _sweep_blocks(
    is_softmax: bool,
    rounded: Array,
    probabilities: Array,
    free: FreeBlocks,
    iterate: Array,
    updates: Array,
    state: Array,
    changes: Array,
    unit: float,
) -> float:
    """Update each block once, and return the largest update.

    `state` and `changes` are in multiples of `unit`, to stay in the range of float32.
    """
    rows, starts, table, coefs, neg_gradient = free
    (output_count, width), max_update, inverse_unit = state.shape, 0.0, 1 / unit
    for k in range(output_count):
        part = iterate[len(rows) + k * width :]
        for i in range(width):
            state[k, i] = part[i] * inverse_unit
    for b in range(len(table)):
        first, stop = np.uintp(starts[b]), np.uintp(starts[b + 1])
        size = starts[b + 1] - starts[b]
        j, curvature, square = rows[first] // output_count, table[b, CURVATURE], 0.0
        for e in range(first, stop):
            k, total = rows[e] - j * output_count, np.float32(0)
            for i in range(width):
                total += rounded[j, i] * state[k, i]
            updates[e] = neg_gradient[e] + total * unit + curvature * (coefs[e] + iterate[e])
            square += updates[e] * updates[e]
        curvature += table[b, L2]
        factor = (
            (1 - table[b, L1] / np.sqrt(square)) / curvature if square > table[b, L1] ** 2 else 0.0
        )
        for k in range(output_count):
            changes[k] = 0
        square, scale = 0.0, np.sqrt(curvature)
        for e in range(first, stop):
            step = factor * updates[e] - coefs[e]
            change, iterate[e] = step - iterate[e], step
            changes[rows[e] - j * output_count], updates[e] = change * inverse_unit, change * scale
            square += change * change
        max_update = max(max_update, square * curvature * curvature)
        if square:
            low = rows[first] - j * output_count
            _update_state(rounded[j], probabilities, changes, low, low + size * is_softmax, state)
    for k in range(output_count):
        part = iterate[len(rows) + k * width :]
        for i in range(width):
            part[i] = state[k, i] * unit
    return float(np.sqrt(max_update))


@small_subroutine
def _update_state(
    column: Array, probabilities: Array, changes: Array, low: int, high: int, state: Array
) -> None:
    """Account for `changes` to one column's coefficients. p p' applies to `low:high`."""
    count = len(column) // LANE_COUNT
    for i in range(0, count, 2):
        left_mean = right_mean = zero_like(state)
        for k in range(low, high):
            change, index = changes[np.uintp(k)], k * count + i
            left_mean = left_mean + load_vector(probabilities, index) * change
            right_mean = right_mean + load_vector(probabilities, index + 1) * change
        left, right = load_vector(column, i), load_vector(column, i + 1)
        for k in range(len(state)):
            change, index = changes[k], k * count + i
            left_slope = (left_mean - change) * load_vector(probabilities, index)
            right_slope = (right_mean - change) * load_vector(probabilities, index + 1)
            store_vector(state, index, load_vector(state, index) + left_slope * left)
            store_vector(state, index + 1, load_vector(state, index + 1) + right_slope * right)


@non_allocating_kernel
def _compute_objective(inverse_probabilities: Array, free: FreeBlocks, iterate: Array) -> float:
    """The change that an iterate's step makes."""
    total, width = 0.0, inverse_probabilities.shape[1]
    for k in range(len(inverse_probabilities)):
        state = iterate[len(free.rows) + k * width :]
        for i in range(width):
            total += state[i] * state[i] * inverse_probabilities[k, i]
    return float(total / 2 + compute_first_order_change(free, iterate))


@non_allocating_kernel
def fill_hessian(
    is_softmax: bool, values: Array, probabilities: Array, rows: Array, work: Array, out: Array
) -> None:
    """The lower triangle for the coefficients `rows`. `work` has the shape (len(rows), n)."""
    (size, n), output_count = work.shape, len(probabilities)
    for e in range(size):
        j, k = divmod(rows[e], output_count)
        for i in range(n):
            work[e, i] = values[j, i] * (probabilities[k, i] + MIN_PROBABILITY)
    blas.syrk(blas.UPPER, blas.TRANSPOSED, size, n, -1.0 * is_softmax, work, n, 0.0, out, size)
    for e in range(size):
        for other in range(e + 1):
            if (rows[e] - rows[other]) % output_count == 0:
                out[e, other] += dot_rows(work, e, values, rows[other] // output_count, 0, n)
