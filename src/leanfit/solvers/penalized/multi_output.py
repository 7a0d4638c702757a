"""Elastic-net paths for several outputs: the multinomial family, and several Gaussian responses."""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from leanfit.families import Family
from leanfit.penalties import Penalty
from leanfit.penalties.base import L1, L2
from leanfit.runtime.arrays import EPS, Array
from leanfit.solvers.moments import compute_cholesky
from leanfit.solvers.penalized.base import PathSolution, PathSolver
from leanfit.solvers.penalized.dense import DenseBlock, DenseColumns
from leanfit.solvers.penalized.losses import Batch, Loss
from leanfit.solvers.penalized.multi_output_losses import (
    GramBlockLoss,
    MultinomialLoss,
    SquaredErrorBlockLoss,
)
from leanfit.solvers.penalized.multi_output_problem import MultiOutputProblem
from leanfit.solvers.penalized.problem import insert_warm_start_lams
from leanfit.solvers.penalized.screening import MIN_SCREENED_COLUMNS, Screening
from leanfit.solvers.penalized.shared_columns import make_dense_columns
from leanfit.solvers.penalized.simd import LANE_COUNT
from leanfit.solvers.penalized.sparse import SparseColumns
from leanfit.solvers.penalized.working_set import WorkingSetSolver
from leanfit.solvers.sample import GRAM_RCOND, Sample

MAX_ROOT_SIZE = 360  # its square is within MAX_COMPILED_ENTRIES


class GradientNorms:
    """What `Screening` needs of the columns, with one norm over the outputs as their gradient."""

    def __init__(self, columns: DenseColumns | SparseColumns, problem: MultiOutputProblem) -> None:
        self.columns, self.problem = columns, problem

    def compute_exact_gradients(self, residuals: Array, columns: Array) -> Array:
        rows = residuals.reshape(-1, self.problem.sample.n)
        gradients = self.columns.compute_exact_gradients(rows, columns)
        shape = len(residuals), self.problem.output_count, len(columns)
        return self.problem.reduce_gradients(gradients.reshape(shape), 1)

    def estimate_gradients(self, residuals: Array) -> tuple[Array, Array, Array]:
        problem, count = self.problem, len(residuals)
        by_output = residuals.reshape(count, problem.output_count, -1).swapaxes(0, 1)
        squares, errors = np.zeros((count, problem.sample.p + 1)), np.zeros(1)
        combine = np.add if problem.penalty.group_outputs else np.maximum
        output_step = max(LANE_COUNT // count, 1)  # as many as fit in one product
        for start in range(0, len(by_output), output_step):
            rows = by_output[start : start + output_step].reshape(-1, problem.sample.n)
            estimates, factors, part_errors = self.columns.estimate_gradients(rows)
            for row, estimate in enumerate(estimates.T):
                total = squares[row % count]
                combine(total, np.square(estimate * factors), out=total)
            errors = np.maximum(errors, part_errors)
            del estimates, estimate  # before the next ones are allocated
        norms = np.sqrt(squares, out=squares)
        return norms.T, np.ones(norms.shape[1]), errors * np.sqrt(problem.output_count)


class MultiOutputSolver(WorkingSetSolver):
    """From the rows. Each model's residuals are flattened, with the outputs as the outer axis."""

    @cached_property
    def problem(self) -> MultiOutputProblem:
        return MultiOutputProblem(self.sample, self.family, self.penalty)

    def _make_columns(self) -> DenseColumns | SparseColumns:
        is_sparse = sparse.issparse(self.sample.data.X)
        return (SparseColumns if is_sparse else make_dense_columns)(self.problem)

    @cached_property
    def loss(self) -> Loss:
        loss_type = SquaredErrorBlockLoss if self.family.is_least_squares else MultinomialLoss
        return loss_type(self.problem)

    @cached_property
    def _null_screening(self) -> Screening:
        norms = GradientNorms(self.columns, self.problem)
        # With few columns, the residuals of one batch would take more memory than X.
        min_count = min(2 * LANE_COUNT * self.problem.output_count, self.sample.n // 20)
        min_count = max(min_count, MIN_SCREENED_COLUMNS)
        return Screening(norms, self.penalty_table, self.null_model.residuals, min_count)

    @cached_property
    def _is_response_at_bounds(self) -> bool:
        return self.family.is_categorical and bool(np.isin(self.problem.y, (0, 1)).all())

    def compute_null_gradient(self) -> Array:
        if self.penalty_table[L1].any():
            return super().compute_null_gradient()
        norms, columns = GradientNorms(self.columns, self.problem), np.arange(self.sample.p)
        return np.asarray(norms.compute_exact_gradients(self.null_model.residuals, columns)[0])

    def refit_support(self, columns: Array, start: Array) -> Array | None:
        if self.family.is_least_squares:
            return self.refit_least_squares(columns)
        return super().refit_support(columns, start)


class MultiOutputGramSolver(PathSolver):
    """Squared error from the moments alone."""

    def __init__(self, sample: Sample, family: Family, penalty: Penalty) -> None:
        super().__init__(sample, family, penalty)
        sample.precompute_moments()
        self.columns = columns = np.setdiff1d(self.problem.usable_columns, sample.p)
        self.penalty_table = self.problem.penalty_table[:, columns]
        scales = self.problem.inverse_scales[columns] / np.sqrt(sample.total_weight)
        self.gram = sample.compute_scaled_gram(columns, scales)[0]
        products = sample.joint_moments.compute_gram(sample.intercept)[columns, sample.p :]
        products *= sample.responses.rms > 0
        self.linear = products * scales[:, None] / np.sqrt(sample.total_weight)

    @cached_property
    def problem(self) -> MultiOutputProblem:
        return MultiOutputProblem(self.sample, self.family, self.penalty)

    @cached_property
    def null_coefs(self) -> Array:
        is_unpenalized = self.penalty_table[L1] + self.penalty_table[L2] == 0
        return self.refit_support(self.columns[is_unpenalized], np.empty(0))[self.columns]

    def compute_null_gradient(self) -> Array:
        norms, gradients = np.zeros(self.sample.p), self.linear - self.gram @ self.null_coefs
        norms[self.columns] = self.problem.reduce_gradients(gradients, 1)
        return norms

    def solve_lams(self, lams: Array, may_stop: bool) -> PathSolution:
        """Solve every λ, ignoring `may_stop`, as for one response."""
        problem, lam_max = self.problem, self.compute_lam_max()
        steps, is_requested = insert_warm_start_lams(lam_max, lams)
        tolerances = problem.compute_tolerances(steps) * np.where(is_requested, 1, 1000)
        history = np.array([max(lam_max, lams[0])]), self.null_coefs[None]
        loss, block = self._make_loss()
        solution = loss.solve_batch(Batch(block, self.penalty_table, steps, tolerances, *history))
        problem.check_convergence(solution.violations[is_requested])
        return PathSolution(problem.unstandardize_coefs(solution.coefs[is_requested], self.columns))

    def _make_loss(self) -> tuple[Loss, DenseBlock]:
        """A small Gram matrix is replaced by rows with the same moments, for the compiled loop."""
        if not 0 < len(self.gram) <= MAX_ROOT_SIZE:
            return GramBlockLoss(self.problem, self.linear), DenseBlock(self.gram)
        eigenvalues, vectors = np.linalg.eigh(self.gram)
        roots = np.sqrt(np.maximum(eigenvalues, EPS))
        y = np.ascontiguousarray(self.linear.T @ vectors / roots)
        block = DenseBlock(np.ascontiguousarray(vectors * roots))
        return SquaredErrorBlockLoss(self.problem, y), block

    def refit_support(self, columns: Array, start: Array) -> Array:
        coefs = np.zeros((self.sample.p + 1, self.problem.output_count))
        if not len(columns):
            return coefs
        indices = self.columns.searchsorted(columns)
        gram = self.gram[np.ix_(indices, indices)]
        factor, min_eigenvalue = compute_cholesky(gram, np.ones(len(columns)))
        if not min_eigenvalue > GRAM_RCOND:  # QR avoids squaring the condition number
            return self.refit_least_squares(columns)
        coefs[columns] = linalg.cho_solve((factor, False), self.linear[indices], check_finite=False)
        return coefs
