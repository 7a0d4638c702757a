"""A quadratic plus any `Penalty`, minimized by accelerated proximal gradient (FISTA).

Proximal steps identify the nonzero coefficients but converge slowly on correlated columns, so they
alternate with Newton steps on those coefficients.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from leanfit.penalties.base import L1, LOWER_BOUND, UPPER_BOUND
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.penalized.problem import StandardizedProblem

type Hessian = Array | LinearOperator

MAX_ROUNDS = 60
MAX_STEPS_PER_ROUND = 1024


class WorkingPenalty:
    """The standardized penalty at one λ on ascending `columns`, with its bounds.

    The intercept, if present, is last and is passed through unpenalized.
    """

    def __init__(self, problem: StandardizedProblem, columns: Array, lam: float) -> None:
        slopes = columns[columns < problem.sample.p]
        self.penalty = problem.standardized_penalty.select_columns(slopes)
        self.lam, self.slopes = lam, slice(len(slopes))
        self.lower = problem.penalty_table[LOWER_BOUND, columns]
        self.upper = problem.penalty_table[UPPER_BOUND, columns]
        self.has_kink = problem.penalty_table[L1, columns] > 0

    def compute_value(self, beta: Array) -> float:
        return self.penalty.compute_value(beta[self.slopes], self.lam)

    def apply_prox(self, values: Array, step: float) -> Array:
        slopes = self.penalty.apply_prox(values[self.slopes], self.lam, step)
        return np.asarray(np.clip(np.append(slopes, values[len(slopes) :]), self.lower, self.upper))

    def compute_kkt_violations(self, neg_gradient: Array, beta: Array) -> Array:
        violations = neg_gradient.copy()
        violations[self.slopes] = self.penalty.compute_kkt_violations(
            neg_gradient[self.slopes], beta[self.slopes], self.lam
        )
        violations[np.where(violations > 0, beta >= self.upper, beta <= self.lower)] = 0
        return violations

    def add_hessian(self, matrix: Array, beta: Array, active: Array) -> None:
        columns = active[active < self.slopes.stop]
        hessian = self.penalty.compute_hessian(beta[columns], self.lam, columns)
        matrix[: len(columns), : len(columns)] += np.diag(hessian) if hessian.ndim == 1 else hessian


def minimize_quadratic(
    hessian: Hessian, neg_gradient: Array, start: Array, penalty: WorkingPenalty, tolerance: float
) -> Array:
    """Minimize d'Hd / 2 - neg_gradient'd + penalty(start + d), and return start + d."""
    beta = start
    # The Lipschitz constant starts from a lower bound, and increases by backtracking.
    lipschitz = max(float((hessian @ np.ones(len(start))).mean()), 1e-300)
    if isinstance(hessian, np.ndarray):
        lipschitz = max(lipschitz, hessian.diagonal().max())
    for round_index in range(MAX_ROUNDS):
        check_interrupted()
        point = beta
        for age in range(min(2 << round_index, MAX_STEPS_PER_ROUND)):
            direction = neg_gradient - hessian @ (point - start)
            while True:
                updated = penalty.apply_prox(point + direction / lipschitz, 1 / lipschitz)
                change = updated - point
                if not change @ (hessian @ change) > lipschitz * (change @ change):
                    break
                lipschitz *= 2
            previous, beta = beta, updated
            if change @ (beta - previous) < 0:  # the momentum opposes the gradient: restart
                break
            point = beta + age / (age + 3) * (beta - previous)
        direction = neg_gradient - hessian @ (beta - start)
        if isinstance(hessian, np.ndarray):
            beta = _take_active_newton_steps(hessian, direction, beta, penalty)
            direction = neg_gradient - hessian @ (beta - start)
        if not np.abs(penalty.compute_kkt_violations(direction, beta)).max() > tolerance:
            break
    return beta


def _take_active_newton_steps(
    hessian: Array, neg_gradient: Array, beta: Array, penalty: WorkingPenalty
) -> Array:
    """Take Newton steps on the free coefficients, until one step reaches no zero or bound."""
    while True:
        active = np.flatnonzero((beta != 0) & (penalty.lower < beta) & (beta < penalty.upper))
        if not len(active):
            break
        matrix = hessian[np.ix_(active, active)]
        matrix[np.diag_indices_from(matrix)] *= 1 + 1e-13  # for linearly dependent columns
        penalty.add_hessian(matrix, beta, active)
        residual = penalty.compute_kkt_violations(neg_gradient, beta)[active]
        try:
            direction = np.linalg.solve(matrix, residual)
        except np.linalg.LinAlgError:
            break
        if direction @ residual < 0:  # negative curvature
            direction = -direction
        breakpoints = np.where(direction > 0, penalty.upper[active], penalty.lower[active])
        breakpoints[penalty.has_kink[active] & (direction * beta[active] < 0)] = 0
        with np.errstate(divide="ignore", over="ignore"):
            max_steps = np.abs((breakpoints - beta[active]) / direction)
        step, value = min(1.0, max_steps.min()), penalty.compute_value(beta)
        for _ in range(20):
            trial = beta.copy()
            trial[active] = np.where(
                max_steps <= step, breakpoints, beta[active] + step * direction
            )
            change = trial - beta
            product = hessian @ change
            increase = (product / 2 - neg_gradient) @ change + penalty.compute_value(trial) - value
            if increase <= 1e-14 * value:
                break
            step /= 4
        else:
            break
        beta, neg_gradient = trial, neg_gradient - product
        if step < max_steps.min():
            break
    return beta
