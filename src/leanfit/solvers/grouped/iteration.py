"""The minimizers of a loss plus a block penalty along a path, in one kernel.

Each round checks the KKT conditions with an exact gradient, and minimizes the loss's quadratic
model on the blocks that are nonzero or close to entering. Newton steps follow the sweeps once those
have cost as much. A likelihood has no line search here, so its caller needs a fallback.
"""

from collections.abc import Callable

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, kernel
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.blockwise.free_blocks import (
    CURVATURE,
    CURVATURE_FRACTION,
    DECAY,
    L1,
    FreeBlocks,
    gather_free_blocks,
    screen_blocks,
)
from leanfit.solvers.blockwise.penalty import extrapolate_rows
from leanfit.solvers.grouped.descent import descend_blocks
from leanfit.solvers.grouped.hessian import DENSE_ROWS, GRAM, Hessian, compute_gram
from leanfit.solvers.grouped.loss import CompiledLoss, evaluate_loss
from leanfit.solvers.grouped.newton import take_newton_steps
from leanfit.solvers.mixing import propose_iterate

MAX_ROUNDS = 400
MAX_STALLED_ROUNDS = 8  # of a likelihood, in which the KKT violation has not halved
MAX_GROWTH = 5  # of the KKT violation, beyond which a wide, rescaled concave problem diverges
MAX_NEWTON_SIZE, MAX_NEWTON_STEPS = 4000, 30
MIN_SWEEPS = 4  # before Newton steps
MAX_CALL_COST = 2e9  # multiplications in one kernel call, which Ctrl-C cannot interrupt
# A zero block is free if its gradient is this close to its threshold.
NEAR_ENTRY_RATIO, CONCAVE_NEAR_ENTRY_RATIO = 0.98, 0.9
# The fraction of the KKT violation that a round may leave, given its rounding or its model's error.
FLOAT32_FORCING_TERM, LIKELIHOOD_FORCING_TERM = 3e-6, 3e-3
MAX_RELATIVE_STEP = 0.5  # of a likelihood's round, to 1 plus the norm of the coefficients
UPDATE_RATIO = 0.8  # of the largest update at which sweeps stop, to the KKT tolerance
MIXED_ROUND_COUNT = 4
ROUNDS, SWEEPS = range(2)  # the entries of `counters`, which last until a row is solved


def minimize_along_path(
    loss: CompiledLoss,
    hessian: Hessian,
    starts: Array,
    table: Array,
    lams: Array,
    tolerances: Array,
    stall_tolerance: float,
    coefs: Array,
    history_count: int,
    solve_row: Callable[[int], float] | None = None,
) -> Array:
    """Solve the rows of `coefs` after `history_count`, and return their KKT violations.

    With a history each row continues from those before it, and otherwise from its own values.
    `table` is for λ = 1. A violation below `stall_tolerance` is accepted if it stops falling.
    `solve_row` gets the rows that fail, and returns a violation.
    """
    violations, counters, row = np.zeros(len(lams)), np.zeros(2), history_count
    while row < len(lams):
        check_interrupted()
        row, has_failed = _solve_rows(
            loss, hessian, starts, table, lams, tolerances, stall_tolerance, coefs,
            history_count > 0, row, counters, violations,
        )  # fmt: skip
        if has_failed:
            violations[row] = solve_row(row) if solve_row else violations[row]
            row += 1
    return violations[history_count:]


@kernel
def _solve_rows(
    loss: CompiledLoss,
    hessian: Hessian,
    starts: Array,
    unit_table: Array,
    lams: Array,
    tolerances: Array,
    stall_tolerance: float,
    coefs: Array,
    is_sequential: bool,
    first_row: int,
    counters: Array,
    violations: Array,
) -> tuple[int, bool]:
    """Returns the first unsolved row, and whether it has failed or only reached MAX_CALL_COST."""
    size, table, state = coefs.shape[1], np.empty(unit_table.shape), np.empty(hessian.width)
    neg_gradient, start, is_free = np.empty(size), np.empty(size), np.empty(len(table), np.bool_)
    images, changes = np.empty((MIXED_ROUND_COUNT + 1, size)), np.empty((MIXED_ROUND_COUNT, size))
    products = np.empty((MIXED_ROUND_COUNT, MIXED_ROUND_COUNT))
    is_quadratic, is_convex, cost = not len(hessian.weights), True, 0.0
    for b in range(len(table)):
        is_convex &= unit_table[b, DECAY] == 0
    extrapolates = is_convex or hessian.form == GRAM  # wide concave paths are too erratic
    may_diverge = len(loss.traces) > 0 and size > len(hessian.weights)
    near_ratio = NEAR_ENTRY_RATIO if is_convex else CONCAVE_NEAR_ENTRY_RATIO
    forcing_term = FLOAT32_FORCING_TERM if hessian.form == DENSE_ROWS else 0.0
    forcing_term = forcing_term if is_quadratic else LIKELIHOOD_FORCING_TERM
    for row in range(first_row, len(lams)):
        lam, beta, tolerance = lams[row], coefs[row], tolerances[row]
        continues = is_sequential and not counters[ROUNDS]
        for b in range(len(table)):
            is_free[b] = False
            for column in range(CURVATURE + 1):
                table[b, column] = unit_table[b, column] * (lam if column < DECAY else 1.0)
        for e in range(size):
            beta[e] = coefs[row - continues, e]
        if continues and extrapolates:
            extrapolate_rows(lams, coefs, row, starts, unit_table[:, L1], beta)
            has_jumped = False  # a concave path may have, and must not repeat that
            for b in range(0 if is_convex else len(table)):
                for e in range(starts[b], starts[b + 1]):
                    has_jumped |= 0 < table[b, L1] < abs(beta[e] - coefs[row - 1, e])
            for e in range(size if has_jumped else 0):
                beta[e] = coefs[row - 1, e]
        has_gradient = is_quadratic and not extrapolates and continues and row > first_row
        previous, ratio, is_first, image_count = np.inf, UPDATE_RATIO, True, 0
        min_violation, stalled_count = np.inf, 0
        while True:
            if not (is_first and has_gradient):
                evaluate_loss(
                    loss, hessian, starts, unit_table, lam, beta, neg_gradient, table, state
                )
            violation, added_count = screen_blocks(
                neg_gradient, beta, starts, table, is_free, near_ratio
            )
            violations[row] = violation
            if violation <= tolerance or 0.9 * previous < violation <= stall_tolerance:
                break
            if violation < min_violation / 2:
                min_violation, stalled_count = violation, 0
            stalled_count += 0 if is_quadratic else 1
            has_failed = counters[ROUNDS] == MAX_ROUNDS or stalled_count > MAX_STALLED_ROUNDS
            has_failed |= may_diverge and violation > MAX_GROWTH * min_violation
            if has_failed or violation == np.inf:
                counters[ROUNDS] = counters[SWEEPS] = 0
                return row, True
            if cost > MAX_CALL_COST and stalled_count <= 1:
                return row, False
            if is_quadratic and not added_count:
                ratio = max(ratio / 2, 1e-3)  # small updates can leave a larger violation
            target = max(ratio * tolerance, forcing_term * violation)
            _fill_curvatures(hessian, starts, table, is_free)
            free = gather_free_blocks(neg_gradient, beta, starts, table, is_free)
            for e in range(size):
                start[e] = beta[e]
            cost += _minimize_model(hessian, free, beta, target, counters) + size * hessian.row_cost
            if not is_quadratic:
                image_count = _control_step(
                    start, beta, images, changes, products, image_count if len(loss.traces) else 0
                )
            counters[ROUNDS] += 1
            previous, is_first = violation, False
        counters[ROUNDS] = counters[SWEEPS] = 0
        if cost > MAX_CALL_COST:
            return row + 1, False
    return len(lams), False


@inline_subroutine
def _minimize_model(
    hessian: Hessian, free: FreeBlocks, coefs: Array, tolerance: float, counters: Array
) -> float:
    """Update `coefs`, which are those of the whole working set. Returns the cost."""
    size = len(free.rows)
    step, sweep_cost = np.empty(size), (size + 1) * (hessian.row_cost + 100)
    factor_cost = size**3 / 6 + 1
    newton_cost = size**2 * hessian.row_cost / 2 + 3 * factor_cost
    newton_sweeps = MIN_SWEEPS + newton_cost / sweep_cost if size <= MAX_NEWTON_SIZE else np.inf
    max_sweeps = int(min(newton_sweeps, MAX_CALL_COST / sweep_cost)) + 1
    sweep_count = descend_blocks(hessian, free, step, tolerance, max_sweeps)
    counters[SWEEPS] += sweep_count
    cost = sweep_count * sweep_cost
    if counters[SWEEPS] >= newton_sweeps:
        max_steps = int(min(MAX_NEWTON_STEPS, 3 + MAX_CALL_COST / factor_cost))
        take_newton_steps(compute_gram(hessian, free.rows), free, step, tolerance, max_steps)
        counters[SWEEPS], cost = 0, cost + newton_cost
    for e in range(size):
        coefs[free.rows[e]] = free.coefs[e] + step[e]
    return float(cost)


@inline_subroutine
def _control_step(
    start: Array, end: Array, images: Array, changes: Array, products: Array, image_count: int
) -> int:
    """Shorten a long step to `end`, or mix it with those since the support last changed.

    Rescaling a concave penalty makes the rounds converge linearly. Returns the new `image_count`.
    """
    square, step_square = 0.0, 0.0
    for e in range(len(start)):
        square, step_square = square + start[e] ** 2, step_square + (end[e] - start[e]) ** 2
        image_count = image_count if (start[e] == 0) == (end[e] == 0) else -1
    length = MAX_RELATIVE_STEP * (1 + np.sqrt(square)) / np.sqrt(step_square)
    if length < 1:
        for e in range(len(start)):
            end[e] = start[e] + length * (end[e] - start[e])
    if length < 1 or image_count < 0:
        return 0
    slot = image_count % len(changes)
    for e in range(len(start)):
        images[-1, e], changes[slot, e] = end[e], end[e] - start[e]
    propose_iterate(images, changes, products, image_count + 1, int(np.intp(0)))
    # Mixing that reverses the step approaches an unstable fixed point.
    alignment, mixed_square = 0.0, 0.0
    for e in range(len(start)):
        alignment += (images[-1, e] - start[e]) * changes[slot, e]
        mixed_square += (images[-1, e] - start[e]) ** 2
    if alignment > 0 and mixed_square < 100 * step_square:
        for e in range(len(start)):
            end[e] = images[-1, e]
    return image_count + 1


@inline_subroutine
def _fill_curvatures(hessian: Hessian, starts: Array, table: Array, is_free: Array) -> None:
    """Compute the free blocks' curvatures that `table` lacks."""
    for b in range(len(table)):
        if is_free[b] and not table[b, CURVATURE]:
            gram, curvature = compute_gram(hessian, np.arange(starts[b], starts[b + 1])), 1e-100
            for i in range(len(gram)):
                bound = 0.0
                for j in range(len(gram)):
                    bound += abs(gram[max(i, j), min(i, j)])
                curvature = max(curvature, gram[i, i], CURVATURE_FRACTION * bound)
            table[b, CURVATURE] = curvature
