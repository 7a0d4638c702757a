"""The path of a convex block penalty on wide dense rows, through linear systems of size n.

Coordinate descent slows down as the active blocks approach n, or share latent factors. These steps
do not, and one factorization serves a batch of λ values.
"""

from typing import NamedTuple

import numpy as np

from leanfit.families.rational import convert_to_residuals
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.blockwise.dual_iterate import DualProblem, allocate_state
from leanfit.solvers.blockwise.dual_steps import fill_directions, take_dual_steps
from leanfit.solvers.blockwise.dual_system import allocate_system, factor_system
from leanfit.solvers.blockwise.penalty import BlockPenalty, extrapolate_rows
from leanfit.solvers.penalized.thin_products import combine_rows

MAX_ROW_COUNT, MAX_ACTIVE_BLOCKS = 1500, 2000
MIN_ENTRIES = 2**16  # of the rows times the outputs; below it, the calls from Python dominate
LOOKAHEAD = 6  # the system is factored for the norms that are predicted this many λ values ahead
# It is factored again when the steps beyond the usual number for each λ add up to its cost.
USUAL_STEPS, FACTOR_COST = 8, 40
# Of the steps' bound on the KKT violation to the tolerance, in the first attempt and the second.
SLACKS = 1.5, 0.5
ROUNDING_ERROR = 1e-7  # of a gradient, relative to the increments of the coefficients or of θ
MAX_ROUNDING_RATIO = 0.6  # of the estimated rounding error to the tolerance
MIN_RELATIVE_WEIGHT = 1e-6  # of a row's Hessian weight to their mean


class DualSolution(NamedTuple):
    violations: Array
    residuals: Array  # (λ values, outputs, n)


def suits_dual_method(penalty: BlockPenalty, start: Array, shape: tuple[int, ...]) -> bool:
    """Whether it should beat descent from the coefficients `start`. `shape` is (outputs, n)."""
    output_count, n = shape
    if penalty.is_concave or n > min(start.size, MAX_ROW_COUNT) or start.size * n < MIN_ENTRIES:
        return False
    has_groups = penalty.l1[np.diff(penalty.starts) > 1].any()
    return bool(has_groups and start.size + 10 * np.count_nonzero(start) >= 2 * n * output_count)


def solve_dual_path(
    problem: DualProblem, lams: Array, tolerances: Array, coefs: Array, history_count: int
) -> DualSolution:
    """Solve the rows of `coefs` after `history_count`, each from those before it.

    The result covers the leading rows whose exact KKT violations are at most twice their
    `tolerances`. Nothing safeguards the steps, so the caller needs a fallback for the others.
    """
    solution = _solve_and_check(problem, lams, tolerances, coefs, history_count, SLACKS[0])
    if (row := history_count + len(solution.violations)) == len(lams):
        return solution
    rest = _solve_and_check(problem, lams, tolerances, coefs, row, SLACKS[1])
    return DualSolution(*map(np.concatenate, zip(solution, rest, strict=True)))


def _solve_and_check(
    problem: DualProblem, lams: Array, tolerances: Array, coefs: Array, first_row: int, slack: float
) -> DualSolution:
    path, row = _DualPath(_split_unpenalized(problem), lams, coefs[:first_row]), first_row
    while row < len(lams) and path.solve_row(row, slack, tolerances[row] / problem.max_norm):
        coefs[row], row = path.state.coefs, row + 1
    del path  # its memory serves the check
    rows, penalty = slice(first_row, row), BlockPenalty(problem.starts, problem.l1, problem.l2)
    residuals = _compute_residuals(problem, _compute_fitted(problem, coefs[rows]))
    models = zip(lams[rows], _compute_gradients(problem, residuals), coefs[rows], strict=True)
    violations = np.array(
        [penalty.multiply(lam).compute_violations(*point).max() for lam, *point in models]
    )
    count = np.append(violations <= 2 * tolerances[rows], False).argmin()
    return DualSolution(violations[:count], residuals[:count])


class _DualPath:
    rounding_error: float  # an estimate, for the gradients in `state`

    def __init__(self, problem: DualProblem, lams: Array, history: Array) -> None:
        self.problem, self.lams = problem, lams
        self.penalty = BlockPenalty(problem.starts, problem.l1, problem.l2)
        firsts, size = problem.starts[:-1], problem.y.size
        self.iterates = np.empty((len(lams), size + len(firsts)))
        self.norms = self.iterates[:, size:]
        norms = np.sqrt(np.add.reduceat(history * history, firsts, axis=1))
        self.norms[: len(history)] = np.where(problem.l1 > 0, norms, history[:, firsts])
        fitted = _compute_fitted(problem, history)
        self.iterates[: len(history), :size] = fitted.reshape(-1, size)
        # θ is one block of an iterate, and each norm is another.
        self.iterate_blocks = (
            np.append(0, size + np.arange(len(firsts) + 1)),
            np.append(0, problem.l1),
        )
        self.state = allocate_state(problem, history[-1], (norms[-1] > 0) | (problem.l1 == 0))
        self._reset_rounding(fitted[-1:])
        capacity = min(len(firsts), size + 64, MAX_ACTIVE_BLOCKS)
        self.system = allocate_system(capacity, *self.state.mismatch.shape)
        # Bounds the share of a random vector's norm that falls on one block's rows.
        self.projection = 1.8 * np.sqrt(
            max(np.diff(self.state.first_rows).max(), 5) / problem.y.shape[1]
        )
        self.active_count, self.factored_lam, self.extra_steps = 0, 0.0, 0

    def solve_row(self, row: int, slack: float, tolerance: float) -> bool:
        """Returns whether `state` has the solution."""
        lam, iterate, state = self.lams[row], self.iterates[row], self.state
        is_stale = self.extra_steps > FACTOR_COST and row + 3 < len(self.lams)
        if (is_stale or not self.factored_lam) and not self._factor_system(row):
            return False
        iterate[:] = self.iterates[row - 1]
        extrapolate_rows(self.lams, self.iterates, row, *self.iterate_blocks, iterate)
        while True:
            check_interrupted()
            coefs, fitted = state.coefs.copy(), state.fitted.copy()
            self.active_count, step_count = take_dual_steps(
                self.problem, state, self.system, self.active_count, self.factored_lam / lam, lam,
                slack * tolerance, iterate,
            )  # fmt: skip
            if not step_count:
                return False
            self.extra_steps += max(step_count - USUAL_STEPS, 0)
            spread = self.projection * np.linalg.norm(state.fitted - fitted)
            increment = max(np.abs(state.coefs - coefs).max(), spread)
            error = ROUNDING_ERROR * state.weights.max() * increment
            self.rounding_error = np.hypot(self.rounding_error, error)
            if self.rounding_error <= MAX_ROUNDING_RATIO * tolerance:
                return True
            self._reset_rounding(_compute_fitted(self.problem, state.coefs[None]))

    def _reset_rounding(self, fitted: Array) -> None:
        """Start the single-precision increments from exact values."""
        residuals, state = _compute_residuals(self.problem, fitted), self.state
        state.fitted[:], state.residuals[:] = fitted[0], residuals[0]
        state.gradients[:] = _compute_gradients(self.problem, residuals)[0]
        self.rounding_error = 0.0

    def _factor_system(self, row: int) -> bool:
        problem, state, penalty, system = self.problem, self.state, self.penalty, self.system
        blocks = np.flatnonzero(state.is_active)
        if len(blocks) > len(system.blocks):
            return False
        if problem.row_table.size:
            convert_to_residuals(
                problem.form, problem.row_table, state.fitted.copy(), state.weights
            )
            np.maximum(state.weights, MIN_RELATIVE_WEIGHT * state.weights.mean(), out=state.weights)
        lams, norms = self.lams, self.norms[row - 1]
        system.blocks[: len(blocks)] = blocks
        divisors = penalty.expand_blocks(norms, state.coefs)
        directions = np.divide(
            state.coefs, divisors, out=np.ones(len(divisors)), where=divisors != 0
        )
        fill_directions(problem, directions, system, 0, len(blocks))

        lam = lams[row - 1 + min(LOOKAHEAD, (len(lams) - row) // 2)]
        if row > 1 and lams[row - 2] > lams[row - 1]:
            growth = np.maximum(norms - self.norms[row - 2], 0) / (lams[row - 2] - lams[row - 1])
            norms = norms + growth * (lams[row - 1] - lam)
        gains, slopes = np.zeros(len(norms)), lam * (penalty.l1 + penalty.l2 * norms)
        np.divide(norms, slopes, out=gains, where=np.diff(penalty.starts) > 1)
        row_gains = penalty.expand_blocks(gains, state.coefs)[:: len(problem.y)]
        rows = np.flatnonzero(row_gains)
        root = problem.rounded[rows]
        root *= np.sqrt(row_gains[rows, None], dtype=np.float32)
        diagonal = lam * penalty.l2 / (1 - gains * lam * penalty.l2)
        self.active_count, self.factored_lam, self.extra_steps = len(blocks), lam, 0
        return factor_system(system, root, 1 / state.weights, diagonal[blocks])


def _split_unpenalized(problem: DualProblem) -> DualProblem:
    """Make each coefficient without an l1 term a block of its own."""
    sizes = np.diff(problem.starts)
    counts = np.where(problem.l1 > 0, 1, sizes)
    starts = np.append(0, (sizes // counts).repeat(counts).cumsum())
    return problem._replace(
        starts=starts, l1=problem.l1.repeat(counts), l2=problem.l2.repeat(counts)
    )


def _compute_fitted(problem: DualProblem, coefs: Array) -> Array:
    size, shape = len(problem.values), problem.y.shape
    by_row = coefs.reshape(len(coefs), size, shape[0]).swapaxes(0, 1).reshape(size, -1)
    by_row, fitted = np.ascontiguousarray(by_row), np.empty((len(coefs) * shape[0], shape[1]))
    combine_rows(problem.values, np.flatnonzero(by_row.any(axis=1)), by_row, 0, fitted)
    return fitted.reshape(-1, *shape)


def _compute_residuals(problem: DualProblem, fitted: Array) -> Array:
    if not problem.row_table.size:
        return np.asarray(problem.y - fitted)
    residuals = fitted[:, 0].copy()
    convert_to_residuals(problem.form, problem.row_table, residuals, np.empty(problem.y.size))
    return residuals[:, None]


def _compute_gradients(problem: DualProblem, residuals: Array) -> Array:
    (count, output_count, n), size = residuals.shape, len(problem.values)
    products = (residuals.reshape(-1, n) @ problem.values.T).reshape(count, output_count, size)
    return np.asarray(products.mT.reshape(count, size * output_count))
