"""The interface of a loss on a working set, and its squared-error implementation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.solvers.penalized.problem import StandardizedProblem, extrapolate_coefs
from leanfit.solvers.penalized.quadratic import Block, QuadraticSubproblem
from leanfit.solvers.penalized.screening import MIN_SCREENED_COLUMNS

HISTORY_LENGTH = 5  # solutions from which the next is extrapolated


class Batch(NamedTuple):
    """An elastic-net problem on a working set, at consecutive λ values."""

    block: Block
    penalty_table: Array
    lams: Array
    tolerances: Array
    previous_lams: Array  # the last few that were solved
    previous_coefs: Array

    def predict_coefs(self) -> Array:
        """Starting values, one row for each λ."""
        history = self.previous_lams, self.previous_coefs
        return extrapolate_coefs(*history, self.lams, self.penalty_table)

    def skip_solved(self, coefs: Array) -> Batch:
        """The rest of the batch, given the solutions at its leading λ values."""
        count = len(coefs)
        return self._replace(
            lams=self.lams[count:],
            tolerances=self.tolerances[count:],
            previous_lams=np.append(self.previous_lams, self.lams[:count])[-HISTORY_LENGTH:],
            previous_coefs=np.vstack([self.previous_coefs, coefs])[-HISTORY_LENGTH:],
        )


@dataclass(frozen=True, eq=False)
class BatchSolution:
    """Solutions on a working set, one row for each λ."""

    coefs: Array
    residuals: Array | None  # those of `Loss.compute_residuals`, if they are a by-product
    violations: Array

    @classmethod
    def allocate(cls, batch: Batch) -> BatchSolution:
        count, size = len(batch.lams), batch.penalty_table.shape[1]
        return cls(np.empty((count, size)), None, np.zeros(count))


class Loss(ABC):
    initial_intercept: float | Array = 0.0
    is_initial_intercept_exact = False  # for the model without columns
    max_batch_entries = 2**18  # of one lane's residuals, when no column is screened
    min_screened_columns = MIN_SCREENED_COLUMNS
    min_batch_lam_ratio = 0.45  # the smallest ratio of a batch's last λ to its first
    entry_threshold = 0.72  # include a column whose predicted gradient exceeds this share of λ l1

    @abstractmethod
    def solve_batch(self, batch: Batch) -> BatchSolution: ...

    def solve_unpenalized(self, batch: Batch) -> tuple[BatchSolution, bool]:
        """The solution of a batch whose only λ is 0, and whether the minimizer is finite."""
        return self.solve_batch(batch), True

    @abstractmethod
    def compute_residuals(self, block: Block, coefs: Array) -> Array:
        """The negative gradient in eta, times the square root of the row weight."""

    @abstractmethod
    def compute_deviances(self, block: Block, coefs: Array) -> Array: ...

    def compute_hessian_root(self, block: Block, beta: Array) -> Block:
        """The block whose Gram matrix is the Hessian at `beta`."""
        return block


class SquaredErrorLoss(Loss):
    def __init__(self, problem: StandardizedProblem) -> None:
        sample = problem.sample
        centered = (sample.data.y[sample.rows] - sample.center[-1]) * (sample.rms[-1] > 0)
        self.y = centered * problem.sqrt_weights

    def solve_batch(self, batch: Batch) -> BatchSolution:
        block, coefs = batch.block, batch.predict_coefs()
        quadratic = QuadraticSubproblem(block, batch.penalty_table, len(self.y))
        linear = block.rmatvec(self.y[None])
        violations = quadratic.solve(linear, batch.lams, batch.tolerances, coefs)
        return BatchSolution(coefs, None, violations)

    def compute_residuals(self, block: Block, coefs: Array) -> Array:
        return np.asarray(self.y - block.matvec(coefs))

    def compute_deviances(self, block: Block, coefs: Array) -> Array:
        return np.square(self.compute_residuals(block, coefs)).sum(axis=1)
