"""The interface of a solver of penalized paths."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leanfit.families import Family
from leanfit.penalties import Penalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients, stack_coefficients
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.penalized.problem import StandardizedProblem
from leanfit.solvers.sample import Sample

DEFAULT_LAM_COUNT = 100


@dataclass(frozen=True, eq=False)
class PathSolution:
    coefs: Coefficients
    stopped: str | None = None  # why there are fewer models than λ values
    notes: tuple[str, ...] = ()  # sentences that the printed path must show
    df: Array | None = None  # the degrees of freedom, if they are a by-product of solving


def get_default_lam_ratio(observation_count: int, column_count: int) -> float:
    """The default grid's last λ over its first."""
    return 1e-2 if observation_count < column_count else 1e-4


class PathSolver(ABC):
    """A solver for one sample, family and penalty, whose setup all its methods share."""

    def __init__(self, sample: Sample, family: Family, penalty: Penalty) -> None:
        self.sample, self.family, self.penalty = sample, family, penalty

    @cached_property
    def problem(self) -> StandardizedProblem:
        return StandardizedProblem(self.sample, self.family, self.penalty)

    @abstractmethod
    def compute_null_gradient(self) -> Array:
        """The negative gradient in the p standardized slopes, at λ = ∞."""

    @abstractmethod
    def solve_lams(self, lams: Array, may_stop: bool) -> PathSolution:
        """As `solve_path`, which passes λ = 0 only if that is not ordinary least squares."""

    def compute_lam_max(self, penalty: Penalty | None = None) -> float:
        """The smallest λ that zeroes every column with an l1 weight; 0 if none can enter.

        `penalty` may differ from the solver's own in the mix of its l1 and l2 weights.
        """
        problem, neg_gradient = self.problem, self.compute_null_gradient()
        is_nonzero = np.abs(neg_gradient) > 1e-12 * problem.gradient_scale
        standardized = penalty.rescale(problem.scales) if penalty else problem.standardized_penalty
        return abs(standardized.compute_lam_max(np.where(is_nonzero, neg_gradient, 0.0)))

    def get_default_lam_ratio(self) -> float:
        return get_default_lam_ratio(self.sample.observation_count, len(self.included_columns))

    def solve_path(self, lams: Array, may_stop: bool = False) -> PathSolution:
        """The exact solution at each of the descending `lams`.

        Separation ends the path before λ = 0. With `may_stop`, so may a saturated fit.
        """
        lams = np.array(lams, dtype=float)
        positive_count = np.count_nonzero(lams)
        zero_count = len(lams) - positive_count
        if not zero_count or not self.family.is_least_squares or self.problem.has_bounds:
            return self.solve_lams(lams, may_stop)
        solution = self.solve_lams(lams[:positive_count], may_stop) if positive_count else None
        if solution and solution.stopped:
            return solution
        # QR avoids squaring the condition number, which only matters at λ = 0.
        least_squares = solve_least_squares(self.sample, self.included_columns).coefs
        coefs = least_squares.take([0] * zero_count)
        if solution is None:
            return PathSolution(coefs)
        return replace(solution, coefs=stack_coefficients([solution.coefs, coefs]))

    def refit_support(self, columns: Array, start: Array) -> Array | None:
        """The unpenalized fit on `columns`, or None if it has no finite minimizer.

        `start` and the result are p + 1 standardized coefficients. The default is least squares.
        """
        return self.refit_least_squares(columns)

    def refit_least_squares(self, columns: Array) -> Array:
        return self.problem.standardize_coefs(solve_least_squares(self.sample, columns).coefs)

    @property
    def included_columns(self) -> Array:
        return (self.penalty.lower < self.penalty.upper).nonzero()[0]
