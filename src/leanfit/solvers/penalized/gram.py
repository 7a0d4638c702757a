"""Elastic-net least squares from the Gram matrix alone, for tall data."""

import numpy as np

from leanfit.families import Family
from leanfit.penalties.base import LOWER_BOUND, Penalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.penalized.active_set import ActiveSetSolver
from leanfit.solvers.penalized.base import PathSolution, PathSolver
from leanfit.solvers.penalized.problem import restrict_to_unpenalized
from leanfit.solvers.sample import Sample
from leanfit.solvers.spectrum import MAX_GRAM_CONDITION


class GramSolver(PathSolver):
    def __init__(self, sample: Sample, family: Family, penalty: Penalty) -> None:
        super().__init__(sample, family, penalty)
        sample.precompute_moments()
        self.penalty_table = self.problem.penalty_table[:, :-1].copy()
        scale = self.problem.inverse_scales[:-1] / np.sqrt(sample.total_weight)
        self.gram, products = sample.compute_scaled_gram(np.arange(sample.p), scale)
        self.linear = products[None] / np.sqrt(sample.total_weight)
        self.active_set = ActiveSetSolver(self.gram)

    def compute_null_coefs(self) -> Array:
        """The p standardized slopes at λ = ∞."""
        penalty_table = restrict_to_unpenalized(self.penalty_table)
        if not penalty_table.any():
            return np.zeros(self.sample.p)
        return self._solve_table(penalty_table, np.zeros(1)).ravel()

    def compute_null_gradient(self) -> Array:
        coefs = self.compute_null_coefs()
        neg_gradient: Array = self.linear[0] - self.gram @ coefs if coefs.any() else self.linear[0]
        return neg_gradient

    def solve_lams(self, lams: Array, may_stop: bool) -> PathSolution:
        """Solve every λ, ignoring `may_stop`: the smallest ones are cheap here."""
        coefs = self._solve_table(self.penalty_table, lams)
        return PathSolution(self.problem.unstandardize_coefs(coefs, np.arange(self.sample.p)))

    def refit_support(self, columns: Array, start: Array) -> Array | None:
        penalty_table = np.zeros_like(self.penalty_table)
        penalty_table[LOWER_BOUND:, columns] = self.penalty_table[LOWER_BOUND:, columns]
        problem, coefs, lams = self.problem, start[None, :-1].copy(), np.zeros(1)
        tolerances = problem.compute_tolerances(lams)
        violations = self.active_set.solve(penalty_table, self.linear, lams, tolerances, coefs)
        if problem.has_bounds or self.active_set.estimate_min_eigenvalue() > 1 / MAX_GRAM_CONDITION:
            problem.check_convergence(violations)
            return np.append(coefs[0], 0.0)
        return super().refit_support(columns, start)  # QR avoids squaring the condition number

    def _solve_table(self, penalty_table: Array, lams: Array) -> Array:
        coefs = np.zeros((len(lams), self.sample.p))
        tolerances = self.problem.compute_tolerances(lams)
        violations = self.active_set.solve(penalty_table, self.linear, lams, tolerances, coefs)
        self.problem.check_convergence(violations)
        return coefs
