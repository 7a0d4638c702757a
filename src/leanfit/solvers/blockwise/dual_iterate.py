"""The optimality conditions of a block penalty, in the linear predictor θ and the blocks' norms t.

With the residuals r at θ and the gradients c = Z r, a block's coefficients are t c / ‖c‖. They are
optimal if Z'coefs = θ, and ‖c‖ = l1 + l2 t in each active block. A block without an l1 term has one
coefficient, t itself. Z is read in single precision, and only for increments of r and of `coefs`.
"""

from typing import NamedTuple

import numpy as np

from leanfit.families.rational import RationalGradient, compute_derivatives
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, non_allocating_kernel, small_subroutine
from leanfit.solvers.penalized.simd import LANE_COUNT, allocate_vectors

SUMMED_ROWS = 128  # in single precision, which bounds the rounding error
# Of a gradient's change to that of the residuals. The path's exact check covers larger ones.
TYPICAL_PROJECTION = 0.3


class DualProblem(NamedTuple):
    """Coefficient e belongs to row e // K of Z and to output e % K. An iterate is θ and then t."""

    values: Array  # Z
    rounded: Array  # in single precision, padded with zeros
    starts: Array
    l1: Array  # this and the next are for λ = 1
    l2: Array
    y: Array  # (outputs, n); a likelihood uses only its shape
    max_norm: float = 1.0  # the largest singular value of a block of Z
    form: RationalGradient = (0.0, 0.0, 0.0)
    row_table: Array = np.empty((0, 0))  # of a likelihood; empty for squared error


class DualState(NamedTuple):
    """Single-precision values are multiples of the tolerance, so that they stay in range."""

    coefs: Array
    fitted: Array  # Z'coefs
    residuals: Array  # at the first iterate of the current λ
    gradients: Array  # at those residuals
    directions: Array  # c / ‖c‖
    gaps: Array  # ‖c‖ - l1 - l2 t
    margins: Array  # of the inactive blocks' `gradients` from entering
    is_active: Array
    weights: Array  # the rows' Hessian weights in the Newton system
    mismatch: Array  # θ - Z'coefs in single precision, padded like Z
    # Workspace.
    derivatives: Array  # two rows, for the residuals and their Hessian weights
    residual_changes: Array
    sums: Array  # of increments to `fitted`
    increments: Array  # to the gradients, and then to the coefficients
    first_rows: Array  # of each block, and the number of rows
    indices: tuple[Array, Array, Array]


def allocate_state(problem: DualProblem, coefs: Array, is_active: Array) -> DualState:
    (size, width), (output_count, n) = problem.rounded.shape, problem.y.shape
    fitted, residuals = np.empty((2, output_count, n))
    gradients, directions = np.empty((2, len(coefs)))
    gaps, margins = np.empty((2, len(is_active)))
    vectors = allocate_vectors(3, output_count, width // LANE_COUNT).reshape(3, output_count, width)
    indices = np.empty(len(is_active), np.intp), np.empty(size, np.intp), np.empty(size, np.intp)
    return DualState(
        coefs.copy(), fitted, residuals, gradients, directions, gaps, margins, is_active,
        np.ones(n), vectors[0], np.empty((2, output_count * n)), vectors[1], vectors[2],
        np.empty((size, output_count), np.float32), problem.starts // output_count, indices,
    )  # fmt: skip


@non_allocating_kernel
def evaluate_iterate(
    problem: DualProblem, state: DualState, iterate: Array, lam: float, unit: float, is_first: bool
) -> float:
    """Update `state` in one pass over Z, and bound the KKT violation over `max_norm`."""
    (output_count, n), starts, norms = problem.y.shape, problem.starts, iterate[problem.y.size :]
    distance = TYPICAL_PROJECTION * _update_residuals(problem, state, iterate, unit, is_first)
    (blocks, rows, changed_rows), block_count, row_count = state.indices, 0, 0
    for b in range(len(norms)):
        state.gaps[b] = 0.0
        if is_first or state.margins[b] <= distance:
            blocks[block_count], block_count = b, block_count + 1
            unlisted = rows[row_count - 1] + 1 if row_count else 0
            for j in range(max(unlisted, state.first_rows[b]), state.first_rows[b + 1] + 1):
                if j * output_count < starts[b + 1]:
                    rows[row_count], row_count = j, row_count + 1
    # One loop takes some rows' gradients, and adds earlier rows, which are still in the cache.
    max_gap, index, next_block, next_row, changed_count, added_count = 0.0, 0, 0, 0, 0, 0
    while index < row_count or added_count < changed_count:
        read_rows, added_rows = rows[index:row_count], changed_rows[added_count:changed_count]
        _multiply_rows(problem.rounded, read_rows, added_rows, state)
        index, added_count = min(index + 4, row_count), min(added_count + 4, changed_count)
        # A block is updated once all its rows are read, and then its rows can be added.
        stop = rows[index] * output_count if index < row_count else starts[-1]
        while next_block < block_count and starts[blocks[next_block] + 1] <= stop:
            b, next_block = blocks[next_block], next_block + 1
            max_gap = max(max_gap, _update_block(problem, state, b, norms[b], lam, unit, is_first))
        stop = starts[blocks[next_block]] if next_block < block_count else starts[-1]
        while next_row < index and rows[next_row] * output_count < stop:
            changed_rows[changed_count], has_changed = rows[next_row], False
            for k in range(output_count):
                has_changed |= state.increments[rows[next_row], k] != 0
            changed_count, next_row = changed_count + has_changed, next_row + 1
        if index % SUMMED_ROWS == 0 or (added_count == changed_count and index == row_count):
            for k in range(output_count):
                for i in range(n):
                    state.fitted[k, i] += state.sums[k, i] * unit
                    state.sums[k, i] = 0
    square = 0.0
    for k in range(output_count):
        part = iterate[k * n :]
        for i in range(n):
            difference = part[i] - state.fitted[k, i]
            state.mismatch[k, i] = difference / unit
            square += (difference * state.weights[i]) ** 2
    return float(np.sqrt(square) + max_gap)


@small_subroutine
def _multiply_rows(Z: Array, rows: Array, added_rows: Array, state: DualState) -> None:
    """Write the gradient `increments` of the first four `rows`; add four others to `sums`."""
    count, added, increments = len(rows), len(added_rows), state.increments
    a = rows[0] if count else 0
    b, c, d = rows[1] if count > 1 else a, rows[2] if count > 2 else a, rows[3] if count > 3 else a
    e, f = added_rows[0] if added else a, added_rows[1] if added > 1 else a
    g, h = added_rows[2] if added > 2 else a, added_rows[3] if added > 3 else a
    zero, changes, sums = np.float32(0), state.residual_changes, state.sums
    for k in range(len(sums)):
        t, u = increments[e, k] if added else zero, increments[f, k] if added > 1 else zero
        v, w = increments[g, k] if added > 2 else zero, increments[h, k] if added > 3 else zero
        p = q = r = s = zero
        for i in range(np.uintp(Z.shape[1])):
            x = changes[k, i]
            p, q, r, s = p + x * Z[a, i], q + x * Z[b, i], r + x * Z[c, i], s + x * Z[d, i]
            sums[k, i] += t * Z[e, i] + u * Z[f, i] + v * Z[g, i] + w * Z[h, i]
        if count:
            increments[a, k], increments[b, k], increments[c, k], increments[d, k] = p, q, r, s


@inline_subroutine
def _update_residuals(
    problem: DualProblem, state: DualState, iterate: Array, unit: float, is_first: bool
) -> float:
    """Write the change from `state.residuals` to those of `iterate`, and return its norm."""
    (output_count, n), values, square = problem.y.shape, state.derivatives[0], 0.0
    for i in range(len(values)):
        values[i] = iterate[i]
    if problem.row_table.size:
        compute_derivatives(problem.form, problem.row_table, values, state.derivatives[1])
    for k in range(output_count):
        part = values[k * n :]
        for i in range(n):
            residual = part[i] if problem.row_table.size else problem.y[k, i] - part[i]
            change = residual - state.residuals[k, i]
            state.residual_changes[k, i], square = change / unit, square + change * change
            if is_first:
                state.residuals[k, i] = residual
    return float(np.sqrt(square))


@inline_subroutine
def _update_block(
    problem: DualProblem,
    state: DualState,
    b: int,
    norm: float,
    lam: float,
    unit: float,
    is_first: bool,
) -> float:
    """Replace its gradients' increments by those of its coefficients; return its violation."""
    first, stop, l1 = np.uintp(problem.starts[b]), np.uintp(problem.starts[b + 1]), problem.l1[b]
    directions, increments, square = state.directions, state.increments.flat, 0.0
    for e in range(first, stop):
        directions[e] = state.gradients[e] + increments[e] * unit
        square += directions[e] * directions[e]
        if is_first:
            state.gradients[e] = directions[e]
    gradient_norm = np.sqrt(square) if l1 else directions[first]
    gap = state.gaps[b] = gradient_norm - lam * (l1 + problem.l2[b] * norm)
    factor, inverse_unit = 1 / gradient_norm, 1 / unit
    for e in range(first, stop):
        directions[e] = directions[e] * factor if l1 and square else 1.0
        coef = norm * directions[e]
        increments[e], state.coefs[e] = (coef - state.coefs[e]) * inverse_unit, coef
    if is_first:
        state.margins[b] = 0.0 if state.is_active[b] else -gap
    if l1 and norm < 0:
        return float(2 * gradient_norm)
    return float(abs(gap) if state.is_active[b] else gap)
