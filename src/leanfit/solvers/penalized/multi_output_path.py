"""A path with several outputs on a dense working set, with the whole loop in one kernel.

Each round checks the KKT conditions with an exact gradient, minimizes the quadratic model on the
blocks that are nonzero or close to entering, and searches along that step. Newton steps on the
model take over from coordinate descent once its sweeps have cost as much.
"""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, kernel
from leanfit.solvers.blockwise.free_blocks import (
    L1,
    L2,
    FreeBlocks,
    gather_free_blocks,
    screen_blocks,
)
from leanfit.solvers.blockwise.penalty import extrapolate_rows
from leanfit.solvers.grouped.newton import take_newton_steps
from leanfit.solvers.penalized.multi_output_model import (
    convert_to_residuals,
    descend_blocks,
    fill_hessian,
)
from leanfit.solvers.penalized.thin_products import combine_rows, correlate_rows

MAX_ROUNDS, MAX_HALVINGS, MAX_NEWTON_STEPS = 50, 30, 30
MAX_NEWTON_SIZE, MAX_SWEEPS = 1500, 200
MAX_CALL_COST = 2e9  # multiplications after which the kernel returns, for Ctrl-C
NEAR_ENTRY_RATIO = 0.97  # a zero block is free if its gradient is this close to its threshold
FORCING_TERM = 0.002  # the fraction of the KKT violation that a round may leave
FLOAT32_FORCING_TERM = 1e-5  # the same, where the quadratic model is exact
MIN_MARGIN = 1e-3  # the smallest factor on a round's tolerance


class DenseProblem(NamedTuple):
    is_softmax: bool  # otherwise the loss is squared error, and `y` is multiplied like `values`
    values: Array  # the columns, multiplied by `sqrt_weights`
    rounded: Array  # in single precision
    y: Array  # (outputs, rows)
    sqrt_weights: Array
    starts: Array  # of the blocks
    unit_table: Array  # the penalty at λ = 1
    stall_tolerance: float  # a violation below it is accepted if it stops falling


@kernel
def solve_rows(
    problem: DenseProblem,
    lams: Array,
    tolerances: Array,
    coefs: Array,
    first_row: int,
    violations: Array,
) -> int:
    """Solve the rows of `coefs` from `first_row` on, each from those before it.

    Returns the first unsolved row, whose violation is positive if it failed.
    """
    starts, table, size = problem.starts, np.zeros(problem.unit_table.shape), coefs.shape[1]
    neg_gradient, start, is_free = np.empty(size), np.empty(size), np.zeros(len(table), np.bool_)
    probabilities, cost, prefers_newton = np.ones(problem.y.shape), 0.0, False
    forcing_term = FORCING_TERM if problem.is_softmax else FLOAT32_FORCING_TERM
    for row in range(first_row, len(lams)):
        if cost > MAX_CALL_COST:
            return row
        beta, tolerance = coefs[row], tolerances[row]
        for b in range(len(table)):
            table[b, L1] = lams[row] * problem.unit_table[b, L1]
            table[b, L2] = lams[row] * problem.unit_table[b, L2]
        for e in range(size):
            beta[e] = start[e] = coefs[row - 1, e]
        extrapolate_rows(lams, coefs, row, starts, problem.unit_table[:, L1], beta)
        limit, previous, margin = np.inf, np.inf, 1.0
        for round_index in range(MAX_ROUNDS + 1):
            for halving in range(MAX_HALVINGS + 1):
                value = _evaluate_point(problem, table, beta, probabilities, neg_gradient)
                if value <= limit:
                    break
                for e in range(size):
                    beta[e] = (beta[e] + start[e]) / 2 if halving + 1 < MAX_HALVINGS else start[e]
            violation = violations[row] = screen_blocks(
                neg_gradient, beta, starts, table, is_free, NEAR_ENTRY_RATIO
            )[0]
            if violation <= tolerance or 0.9 * previous < violation <= problem.stall_tolerance:
                break
            if round_index == MAX_ROUNDS or violation == np.inf or cost > 2 * MAX_CALL_COST:
                return row
            limit = value + 1e-14 if problem.is_softmax else np.inf
            for e in range(size):
                start[e], limit = beta[e], limit + 1e-14 * abs(beta[e])
            # Small updates of many collinear columns add up, so descent may stop too early.
            margin = max(margin / 10, MIN_MARGIN) if violation > previous / 2 else margin
            target = margin * max(tolerance / 2, forcing_term * violation)
            free = gather_free_blocks(neg_gradient, beta, starts, table, is_free)
            round_cost, prefers_newton = _minimize_model(
                problem, probabilities, free, beta, target, prefers_newton
            )
            cost, previous = cost + round_cost, violation
    return len(lams)


@inline_subroutine
def _evaluate_point(
    problem: DenseProblem,
    table: Array,
    beta: Array,
    probabilities: Array,
    neg_gradient: Array,
) -> float:
    """Write the last two arguments, and return the softmax's objective."""
    values, output_count, value = problem.values, len(probabilities), 0.0
    columns, count = np.empty(len(values), np.intp), 0
    for b in range(len(table)):
        square, j = 0.0, problem.starts[b] // output_count
        for e in range(problem.starts[b], problem.starts[b + 1]):
            square, neg_gradient[e] = square + beta[e] * beta[e], 0.0
        if square:
            value += table[b, L1] * np.sqrt(square) + table[b, L2] * square / 2
            if not count or columns[count - 1] != j:
                columns[count], count = j, count + 1
    shape, start = (len(values), output_count), np.intp(0)
    residuals = np.empty(probabilities.shape)
    combine_rows(values, columns[:count], beta.reshape(shape), start, residuals)
    if problem.is_softmax:
        work = np.empty((2, values.shape[1]))
        value += convert_to_residuals(
            residuals, problem.y, problem.sqrt_weights, probabilities, work
        )
    else:  # there is no line search, which would need the loss
        for k in range(output_count):
            for i in range(values.shape[1]):
                residuals[k, i] = problem.y[k, i] - residuals[k, i]
    for j in range(len(values)):
        columns[j] = j
    correlate_rows(values, columns, residuals, start, neg_gradient.reshape(shape))
    return value


@inline_subroutine
def _minimize_model(
    problem: DenseProblem,
    probabilities: Array,
    free: FreeBlocks,
    coefs: Array,
    tolerance: float,
    prefers_newton: bool,
) -> tuple[float, bool]:
    """Update `coefs`. Returns the cost, and whether Newton steps were needed."""
    size, (output_count, n) = len(free.rows), probabilities.shape
    step, sweep_cost = np.empty(size), (size + len(free.table) * output_count + 40) * (n + 100.0)
    newton_cost = size**2 * (n / 2 + size)
    max_sweeps = int(newton_cost / sweep_cost) + 3 if size <= MAX_NEWTON_SIZE else MAX_SWEEPS
    if prefers_newton and size <= MAX_NEWTON_SIZE:
        max_sweeps = max_sweeps // 3 + 2
    sweep_count, has_converged = descend_blocks(
        problem.is_softmax, problem.rounded, probabilities, free, step, tolerance, max_sweeps
    )
    uses_newton = not has_converged and size <= MAX_NEWTON_SIZE
    if uses_newton:
        gram = np.empty((size, size))
        fill_hessian(
            problem.is_softmax, problem.values, probabilities, free.rows, np.empty((size, n)), gram
        )
        take_newton_steps(gram, free, step, tolerance, MAX_NEWTON_STEPS)
    for e in range(size):
        coefs[free.rows[e]] = free.coefs[e] + step[e]
    return sweep_count * sweep_cost + uses_newton * newton_cost, uses_newton
