"""The general solver: any `Penalty` with any family, by proximal Newton on a working set.

Each iteration minimizes the penalty plus a quadratic model of the loss, which is damped until the
objective decreases. It ends when the KKT conditions hold on all columns. A nonconvex penalty gets
the stationary point that the path reaches from λmax.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse.linalg import LinearOperator

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.penalized.base import PathSolution, PathSolver
from leanfit.solvers.penalized.gram import GramSolver
from leanfit.solvers.penalized.problem import insert_warm_start_lams
from leanfit.solvers.penalized.proximal_gradient import Hessian, WorkingPenalty, minimize_quadratic
from leanfit.solvers.penalized.working_set import PathSegment, WorkingSetSolver

MAX_ITERATIONS = 200
MAX_DAMPING_STEPS = 40
MAX_HESSIAN_SIZE = 2048  # a larger Hessian is only applied to vectors
MIN_ADDED_COLUMNS = 32


class SmoothLoss(Protocol):
    """Half of the mean deviance, as a function of the p + 1 standardized coefficients."""

    null_coefs: Array

    def compute_value(self, columns: Array, beta: Array) -> float:
        """The loss, up to a constant, where `columns` have `beta` and the others are zero."""

    def compute_neg_gradient(self, columns: Array, beta: Array) -> Array:
        """The negative gradient in all the usable columns."""

    def compute_hessian(self, columns: Array, beta: Array) -> Hessian: ...


class GramLoss:
    def __init__(self, solver: GramSolver) -> None:
        self.gram, self.linear = solver.gram, solver.linear[0]
        self.usable = solver.problem.usable_columns
        self.null_coefs = np.append(solver.compute_null_coefs(), 0.0)

    def compute_value(self, columns: Array, beta: Array) -> float:
        return float((self.compute_hessian(columns, beta) @ beta / 2 - self.linear[columns]) @ beta)

    def compute_neg_gradient(self, columns: Array, beta: Array) -> Array:
        return np.take(self.linear - beta @ self.gram[columns], self.usable)

    def compute_hessian(self, columns: Array, beta: Array) -> Array:
        return np.asarray(self.gram[np.ix_(columns, columns)])


class RowLoss:
    def __init__(self, solver: WorkingSetSolver) -> None:
        self.loss, self.columns = solver.loss, solver.columns
        self.usable, self.null_coefs = solver.problem.usable_columns, solver.null_model.coefs

    def compute_value(self, columns: Array, beta: Array) -> float:
        block = self.columns.load_block(columns)
        return float(self.loss.compute_deviances(block, beta[None])[0] / 2)

    def compute_neg_gradient(self, columns: Array, beta: Array) -> Array:
        residuals = self.loss.compute_residuals(self.columns.load_block(columns), beta[None])
        return self.columns.compute_exact_gradients(residuals, self.usable).ravel()

    def compute_hessian(self, columns: Array, beta: Array) -> Hessian:
        root = self.loss.compute_hessian_root(self.columns.load_block(columns), beta)
        if len(columns) <= MAX_HESSIAN_SIZE:
            return root.compute_gram(np.ones(root.values.shape[1]))
        shape = len(columns), len(columns)
        return LinearOperator(shape, lambda v: root.rmatvec(root.matvec(v[None]))[0], dtype=float)


class ProximalSolver(PathSolver):
    """`base` solves the problems in which the penalty has no part: λ = ∞, λ = 0 and refits."""

    def __init__(self, base: GramSolver | WorkingSetSolver) -> None:
        super().__init__(base.sample, base.family, base.penalty)
        self.base, self.problem = base, base.problem
        self.usable = self.problem.usable_columns

    @cached_property
    def loss(self) -> SmoothLoss:
        return GramLoss(self.base) if isinstance(self.base, GramSolver) else RowLoss(self.base)

    @cached_property
    def _null_gradient(self) -> Array:
        coefs = self.loss.null_coefs
        return self.loss.compute_neg_gradient(np.flatnonzero(coefs), coefs[coefs != 0])

    def compute_null_gradient(self) -> Array:
        neg_gradient = np.zeros(self.sample.p + 1)
        neg_gradient[self.usable] = self._null_gradient
        return neg_gradient[:-1]

    def refit_support(self, columns: Array, start: Array) -> Array | None:
        return self.base.refit_support(columns, start)

    def solve_lams(self, lams: Array, may_stop: bool) -> PathSolution:
        base = self.base
        if isinstance(base, GramSolver):
            coefs = np.zeros((len(lams), self.sample.p))
            for row, (columns, beta) in enumerate(self._iterate_solutions(lams)):
                coefs[row, columns] = beta
            return PathSolution(self.problem.unstandardize_coefs(coefs, np.arange(self.sample.p)))
        segments = (
            PathSegment(columns, beta[None])
            for columns, beta in self._iterate_solutions(lams[lams > 0])
        )
        return base.collect_path(segments, len(lams), may_stop)

    def _iterate_solutions(self, lams: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the nonzero columns and their coefficients at each λ."""
        coefs, neg_gradient = self.loss.null_coefs[self.usable], self._null_gradient
        positive = lams[lams > 0]
        steps, is_requested = insert_warm_start_lams(self.compute_lam_max(), positive)
        steps = np.append(steps, lams[len(positive) :])
        is_requested = np.append(is_requested, lams[len(positive) :] == 0)
        tolerances = self.problem.compute_tolerances(steps)
        for lam, tolerance, is_kept in zip(steps, tolerances, is_requested, strict=True):
            neg_gradient = self._solve_lam(lam, tolerance, coefs, neg_gradient)
            if is_kept:
                is_used = (coefs != 0) | (self.usable == self.sample.p)
                yield self.usable[is_used], coefs[is_used]

    def _solve_lam(self, lam: float, tolerance: float, coefs: Array, neg_gradient: Array) -> Array:
        """Update `coefs` of the usable columns in place, and return their negative gradient."""
        penalty = WorkingPenalty(self.problem, self.usable, lam)
        for iteration in range(MAX_ITERATIONS + 1):
            check_interrupted()
            violations = np.abs(penalty.compute_kkt_violations(neg_gradient, coefs))
            if not violations.max(initial=0) > tolerance or iteration == MAX_ITERATIONS:
                break
            is_working = coefs != 0
            violators = np.flatnonzero((violations > 0) & ~is_working)
            added_count = max(np.count_nonzero(is_working), MIN_ADDED_COLUMNS)
            is_working[violators[np.argsort(-violations[violators])[:added_count]]] = True
            columns = self.usable[is_working]
            target = max(tolerance / 4, 1e-4 * violations.max())
            beta = self._take_newton_step(
                columns, lam, target, coefs[is_working], neg_gradient[is_working]
            )
            if np.array_equal(beta, coefs[is_working]):
                break
            coefs[is_working] = beta
            neg_gradient = self.loss.compute_neg_gradient(columns, beta)
        self.problem.check_convergence(violations)
        return neg_gradient

    def _take_newton_step(
        self, columns: Array, lam: float, tolerance: float, beta: Array, neg_gradient: Array
    ) -> Array:
        """The next iterate on `columns`, or `beta` if no damping decreases the objective."""
        penalty = WorkingPenalty(self.problem, columns, lam)
        hessian = self.loss.compute_hessian(columns, beta)
        if self.family.is_least_squares:  # the quadratic model is exact
            return minimize_quadratic(hessian, neg_gradient, beta, penalty, tolerance)
        value = self.loss.compute_value(columns, beta) + penalty.compute_value(beta)
        slack = 1e-13 * (abs(value) + self.problem.gradient_scale * (1 + np.abs(beta).sum()))
        for _ in range(MAX_DAMPING_STEPS):
            trial = minimize_quadratic(hessian, neg_gradient, beta, penalty, tolerance)
            trial_value = self.loss.compute_value(columns, trial) + penalty.compute_value(trial)
            if trial_value <= value + slack:
                return trial
            hessian = hessian * 4
        return beta
