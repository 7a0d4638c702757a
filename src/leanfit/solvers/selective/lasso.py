"""The truncation set of the lasso or elastic net, by homotopy along a line.

The active set is exactly M when the problem restricted to M has no zero coefficient and every other
column meets its KKT condition. So only the restricted problem is followed between breakpoints, and
the other columns are checked only where all of M is active.

A linear function of the position is stored as two rows: the value at 0 and the slope.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from leanfit.errors import ConvergenceError
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.selective.pivots import HomotopyEvent

_KKT_TOLERANCE = 1e-9  # a duplicate of an active column is at its threshold, up to rounding
_BREAKPOINTS_PER_CALL = 50  # breakpoints between returns to Python
_MAX_CALLS = 100  # for each active column
_MIN_SEGMENT, _BASE_SEGMENT = 0.01, 0.5

Intervals = list[tuple[float, float]]


class _RestrictedProblem(NamedTuple):
    """The problem restricted to M, with columns of norm 1."""

    inverse: Array  # of the Gram matrix plus the ridge part
    xty: Array  # the columns' products with y, along the line
    l1_positive: Array
    l1_negative: Array


class _InactiveColumns(NamedTuple):
    """The columns outside M, and the bounds on their gradients."""

    products: Array  # with the columns of M, and then with y
    lower: Array
    upper: Array


class LassoEvent(HomotopyEvent):
    """For ½ RSS + Σ (l1_positive·β⁺ + l1_negative·β⁻ + ridge·β²/2), from `Sample.r_factor`.

    Line i moves y by the selected columns times `steps[:, i]`. With `ridge_follows_y`, the ridge
    penalty is inversely proportional to the norm of y, as in glmnet.
    """

    def __init__(
        self,
        r_factor: Array,
        columns: Array,
        signs: Array,
        steps: Array,
        *,
        l1_positive: Array,
        l1_negative: Array,
        ridge: Array,
        ridge_follows_y: bool,
        keep_signs: bool,
    ) -> None:
        norms = np.linalg.norm(r_factor[:, columns], axis=0)
        products = r_factor.T @ np.column_stack([r_factor[:, columns] / norms, r_factor[:, -1]])
        inactive = np.setdiff1d(
            np.flatnonzero(np.minimum(l1_positive, l1_negative) < math.inf), columns
        )
        self.gram = products[columns, :-1] / norms[:, None]
        self.xty, self.yty = products[columns, -1] / norms, products[-1, -1]
        slack = 1 + _KKT_TOLERANCE
        self.inactive = _InactiveColumns(
            products[inactive], -slack * l1_negative[inactive], slack * l1_positive[inactive]
        )
        self.l1_positive, self.l1_negative = (
            l1_positive[columns] / norms,
            l1_negative[columns] / norms,
        )
        self.ridge = ridge[columns] / norms**2
        self.inverse = np.linalg.inv(self.gram + np.diag(self.ridge))
        self.signs, self.steps = signs, steps * norms[:, None]
        self.ridge_varies, self.keep_signs = ridge_follows_y and self.ridge.any(), keep_signs
        if self.ridge_varies:  # one decomposition gives the inverse for any multiple of the ridge
            diagonal = np.diag(self.ridge)
            self.ridge_eigenvalues, self.eigenvectors = linalg.eigh(diagonal, self.gram + diagonal)
        self.threaded = len(columns) > 50
        self.is_cheap_in_full = keep_signs and not self.ridge_varies

    def trace_intervals(self, line: int, direction: float, max_distance: float) -> Array:
        step = direction * self.steps[:, line]
        problem = _RestrictedProblem(
            self.inverse, np.array([self.xty, self.gram @ step]), self.l1_positive, self.l1_negative
        )
        if self.ridge_varies:
            intervals = self._trace_with_varying_ridge(step, problem, max_distance)
        else:
            intervals = self._trace_path(step, problem, self.signs.copy(), 0.0, max_distance)[0]
        return np.array(intervals).reshape(-1, 2)

    def _trace_with_varying_ridge(
        self, step: Array, problem: _RestrictedProblem, max_distance: float
    ) -> Intervals:
        """Approximate the curved path by linear segments, with short ones at a boundary.

        A segment uses the ridge penalty at its end, plus a linear term that cancels the change at
        its start. Its solution is exact at both ends, with a second-order error between them.
        """
        start, stop, multiple, signs, intervals = 0.0, _BASE_SEGMENT, 1.0, self.signs, Intervals()
        coefs, (cross, square) = np.empty_like(problem.xty), problem.xty @ step
        _solve_restricted(problem, signs, coefs, np.empty_like(coefs))
        while start < max_distance and (signs.all() or not self.keep_signs):
            growth = 1 + stop * (2 * cross + stop * square) / self.yty
            new_multiple, new_signs = 1 / math.sqrt(max(growth, 1e-12)), signs.copy()
            change = (new_multiple - multiple) * self.ridge * (coefs[0] + start * coefs[1])
            inverse_factor = self.eigenvectors / np.sqrt(
                1 + (new_multiple - 1) * self.ridge_eigenvalues
            )
            target = problem.xty + np.outer([stop, -1.0], change / (stop - start))
            corrected = problem._replace(inverse=inverse_factor @ inverse_factor.T, xty=target)
            segment, last = self._trace_path(step, corrected, new_signs, start, stop)
            boundary = min((u for ends in segment for u in ends if start < u < stop), default=None)
            min_length = _MIN_SEGMENT * (1 + start / 10)
            if boundary is not None and stop > start + min_length:
                stop = start + max(0.9 * (boundary - start), min_length)
                continue
            intervals += segment
            start = stop
            stop = 1.4 * stop + _BASE_SEGMENT
            multiple = new_multiple
            signs = new_signs
            coefs = last
        return intervals

    def _trace_path(
        self, step: Array, problem: _RestrictedProblem, signs: Array, start: float, stop: float
    ) -> tuple[Intervals, Array]:
        """The intervals that select M, and the last solution. `signs` is updated in place."""
        coefs, intervals = np.empty_like(problem.xty), []
        for _ in range(_MAX_CALLS * len(signs)):
            check_interrupted()
            all_active, begin, start = _advance_homotopy(problem, signs, start, stop, coefs)
            if all_active:
                low, high = _clip_to_kkt_interval(self.inactive, step, coefs, begin, start)
                if low <= high:
                    intervals.append((low, high))
            if start == stop or self.keep_signs:
                return intervals, coefs
        raise ConvergenceError(
            "The lasso homotopy for a selective test exceeded its breakpoint limit."
        )


@kernel
def _advance_homotopy(
    problem: _RestrictedProblem, signs: Array, start: float, stop: float, coefs: Array
) -> tuple[bool, float, float]:
    """Advance to the end of the next piece with all of M active, or by one batch of breakpoints.

    Returns whether all of M is active on the last piece, and its ends. `coefs` gets its solution.
    """
    gradient, all_active, end = np.empty_like(coefs), False, start
    for _ in range(_BREAKPOINTS_PER_CALL):
        all_active, start = _solve_restricted(problem, signs, coefs, gradient), end
        column, end = -1, stop
        for j in range(len(signs)):
            if signs[j] == 0:
                slope = gradient[1, j]
                bound = problem.l1_positive[j] if slope > 0 else -problem.l1_negative[j]
                gap = bound - gradient[0, j]
            else:
                slope, gap = coefs[1, j], -coefs[0, j]
            is_penalized = problem.l1_positive[j] + problem.l1_negative[j] > 0
            is_approaching = is_penalized and slope != 0 and signs[j] * slope <= 0
            if is_approaching and gap / slope < end:
                column, end = j, gap / slope
        end = max(end, start)
        if column >= 0:
            signs[column] = 0.0 if signs[column] else math.copysign(1.0, gradient[1, column])
        if all_active or column < 0:
            break
    return all_active, start, end


@kernel
def _solve_restricted(
    problem: _RestrictedProblem, signs: Array, coefs: Array, gradient: Array
) -> bool:
    """Compute `coefs`, and the `gradient` of the columns whose sign is 0.

    Returns whether all columns are active. It solves from scratch, so errors do not accumulate.
    """
    inverse = problem.inverse
    size = len(signs)
    zero_indices = np.empty(len(signs), np.intp)
    count = 0
    right_side = problem.xty.copy()
    for j in range(size):
        if signs[j] == 0:
            zero_indices[count] = j
            count += 1
        else:
            right_side[0, j] -= problem.l1_positive[j] if signs[j] > 0 else -problem.l1_negative[j]
    for i in range(size):
        value = slope = 0.0
        for j in range(size):
            value += inverse[i, j] * right_side[0, j]
            slope += inverse[i, j] * right_side[1, j]
        coefs[0, i], coefs[1, i] = value, slope

    # Cholesky, with the two right-hand sides as its last rows, and then back substitution.
    factor = np.empty((count + 2, count))
    for i in range(count + 2):
        for j in range(min(i + 1, count)):
            remainder = (
                inverse[zero_indices[i], zero_indices[j]]
                if i < count
                else coefs[i - count, zero_indices[j]]
            )
            for k in range(j):
                remainder -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(abs(remainder)) if i == j else remainder / factor[j, j]
    for row in range(2):
        for i in range(count - 1, -1, -1):
            multiplier = gradient[row, zero_indices[i]] = factor[count + row, i] / factor[i, i]
            for k in range(i):
                factor[count + row, k] -= multiplier * factor[i, k]
            for j in range(size):
                coefs[row, j] -= multiplier * inverse[zero_indices[i], j]
    return count == 0


@kernel
def _clip_to_kkt_interval(
    inactive: _InactiveColumns, step: Array, coefs: Array, low: float, high: float
) -> tuple[float, float]:
    """The subinterval on which every inactive column's gradient is within its bounds."""
    products, lower, upper = inactive
    for i in range(len(products)):
        value, slope = products[i, -1], 0.0
        for j in range(len(step)):
            value -= products[i, j] * coefs[0, j]
            slope += products[i, j] * (step[j] - coefs[1, j])
        if slope == 0:  # keeps the sign of each quotient below
            slope = 1e-150
        first, second = (upper[i] - value) / slope, (lower[i] - value) / slope
        low, high = max(low, min(first, second)), min(high, max(first, second))
        if low > high:
            break
    return low, high
