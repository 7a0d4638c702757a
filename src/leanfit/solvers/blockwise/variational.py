"""Newton's method for a block-penalized quadratic, whose progress conditioning does not affect.

l1 ‖β‖ is the minimum of (‖β‖² / v + l1² v) / 2 over the variance v ≥ 0. For given variances the
coefficients are a ridge solution, and what remains is smooth and convex in one variance for each
block. Its Newton steps are nonnegative quadratic programs, which the active-set method solves.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.blockwise.penalty import BlockPenalty
from leanfit.solvers.penalized.active_set import ActiveSetSolver

MAX_ITERATIONS, MAX_HALVINGS = 100, 30
DAMPING = 1e-13  # relative to the diagonal; it keeps the steps finite if columns are dependent


class _RidgeSolution(NamedTuple):
    coefs: Array
    neg_gradient: Array  # of the quadratic and the l2 term
    value: float
    active: Array  # the rows whose variance is positive
    precisions: Array  # their inverse variances
    factor: tuple[Array, bool]


class VariationalSolver:
    """The quadratic has the Hessian `gram` ⊗ I, and `neg_gradient` at `start`.

    Every block of `penalty` consists of whole rows of `start`.
    """

    def __init__(
        self, gram: Array, neg_gradient: Array, start: Array, penalty: BlockPenalty
    ) -> None:
        self.start, self.penalty = start, penalty._replace(l2=np.zeros_like(penalty.l2))
        self.row_starts = penalty.starts // start.shape[1]
        self.row_counts = np.diff(self.row_starts)
        l2 = penalty.l2.repeat(self.row_counts)
        self.gram = gram + np.diag(l2 + DAMPING * gram.diagonal() + 1e-200)
        self.neg_gradient = neg_gradient - l2[:, None] * start
        self.is_penalized = penalty.l1 > 0

    def solve(self, tolerance: float) -> Array:
        """The minimizer, or the best point found if rounding error exceeds `tolerance`."""
        penalty, l1 = self.penalty, self.penalty.l1
        variances = np.sqrt(penalty.sum_blocks(self.start**2)) / np.where(l1, l1, np.inf)
        ridge = self._solve_ridge(variances)
        for _ in range(MAX_ITERATIONS):
            check_interrupted()
            violations = penalty.compute_violations(ridge.neg_gradient, ridge.coefs)
            if not violations[self.is_penalized].max(initial=0) > tolerance:
                break
            step = self._compute_step(variances, ridge)
            slack = 1e-14 * (abs(ridge.value) + l1**2 @ variances)
            for _ in range(MAX_HALVINGS):
                trial_variances = np.maximum(variances + step, 0)
                trial = self._solve_ridge(trial_variances)
                if trial.value <= ridge.value + slack:
                    break
                step /= 2
            if not trial.value <= ridge.value + slack or (trial_variances == variances).all():
                break
            variances, ridge = trial_variances, trial
        return ridge.coefs

    def _solve_ridge(self, variances: Array) -> _RidgeSolution:
        row_variances = np.where(self.is_penalized, variances, np.inf).repeat(self.row_counts)
        active = np.flatnonzero(row_variances)
        precisions, gram = 1 / row_variances[active], self.gram
        system = gram[np.ix_(active, active)] + np.diag(precisions)
        factor = factor_with_damping(system)
        # Solving for the step from `start` confines the error of the solve to that step.
        step = np.where(row_variances[:, None] > 0, 0.0, -self.start)
        right_side = (self.neg_gradient - gram @ step)[active]
        right_side -= precisions[:, None] * self.start[active]
        step[active] = linalg.cho_solve(factor, right_side, check_finite=False)
        coefs, neg_gradient = self.start + step, self.neg_gradient - gram @ step
        value = precisions @ np.square(coefs[active]).sum(axis=1) + self.penalty.l1**2 @ variances
        value -= np.vdot(step, self.neg_gradient + neg_gradient)
        return _RidgeSolution(coefs, neg_gradient, value / 2, active, precisions, factor)

    def _compute_step(self, variances: Array, ridge: _RidgeSolution) -> Array:
        """The Newton step in the variances, within their bounds."""
        gram, active, penalty = self.gram, ridge.active, self.penalty
        # (G⁻¹ + V)⁻¹ = G - G (G + V⁻¹)⁻¹ G, whose active rows have a form without cancellation.
        solved = linalg.cho_solve(ridge.factor, gram[active], check_finite=False)
        response = gram - gram[active].T @ solved
        response[active] = ridge.precisions[:, None] * solved
        response[:, active] = response[active].T
        response *= ridge.neg_gradient @ ridge.neg_gradient.T
        descent = (penalty.sum_blocks(ridge.neg_gradient**2) - penalty.l1**2) / 2
        free = np.flatnonzero(self.is_penalized & ((variances > 0) | (descent > 0)))
        hessian = sum_square_blocks(response, self.row_starts)[np.ix_(free, free)]
        scales = 1 / np.sqrt(np.maximum(hessian.diagonal(), 1e-300))
        hessian = (hessian + hessian.T) * np.outer(scales, scales / 2)
        np.fill_diagonal(hessian, 1 + 1e-10)
        table = np.zeros((4, len(free)))
        table[2], table[3] = -variances[free] / scales, np.inf
        linear, scaled_step = (descent[free] * scales)[None], np.zeros((1, len(free)))
        tolerance = 1e-6 * np.abs(linear).max(axis=1)
        ActiveSetSolver(hessian).solve(table, linear, np.zeros(1), tolerance, scaled_step)
        step = np.zeros_like(variances)
        step[free] = np.where(scaled_step[0] > table[2], scaled_step[0] * scales, -variances[free])
        return step


def sum_square_blocks(matrix: Array, starts: Array) -> Array:
    """The sum of each submatrix between consecutive `starts`."""
    if len(starts) > len(matrix):
        return matrix
    return np.add.reduceat(np.add.reduceat(matrix, starts[:-1], axis=0), starts[:-1], axis=1)


def factor_with_damping(matrix: Array) -> tuple[Array, bool]:
    """As `cho_factor`, after the least addition to the diagonal that rounding makes necessary."""
    for level in (0.0, 1e-12, 1e-9, 1e-6, 1e-3, 1.0):
        damped = matrix + level * matrix.diagonal().max() * np.eye(len(matrix)) if level else matrix
        factor, status = linalg.lapack.dpotrf(damped)
        if not status:
            break
    return factor, False
