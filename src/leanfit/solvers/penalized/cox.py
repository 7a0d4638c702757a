"""Cox's partial likelihood as a loss for proximal Newton steps.

Its Hessian in eta is not diagonal, so the quadratic model is a Gram matrix and not row weights.
"""

from dataclasses import replace

import numpy as np

from leanfit.families.partial_likelihood import PartialLikelihood, convert_to_gradients
from leanfit.families.risk_sets import sort_in_reverse_time
from leanfit.families.survival_response import STRATUM
from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.blocks import mirror_upper_triangle
from leanfit.solvers.penalized.cox_recurrence import CoxRecurrence, fill_root_tile, update_factors
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.penalized.increments import is_float32_accurate
from leanfit.solvers.penalized.losses import Batch, BatchSolution
from leanfit.solvers.penalized.newton import NewtonLoss
from leanfit.solvers.penalized.problem import KKT_TOLERANCE, StandardizedProblem
from leanfit.solvers.penalized.quadratic import MAX_GRAM_SIZE, Block, QuadraticSubproblem
from leanfit.solvers.penalized.shared_columns import SharedBlock
from leanfit.solvers.penalized.sparse import SparseBlock
from leanfit.solvers.penalized.strided import SUM_HEIGHT, gather_rows

MAX_GRAM_RATIO = 2  # of columns to rows
MAX_SHARED_ETA = 1e3
MAX_REUSE_DISTANCE = 0.03  # the root mean square change of eta since a Gram matrix was computed
RIDGE = 1e-13  # exceeds the rounding error of a Hessian, relative to the share of events
_BLOCK_SIZE = 2**17


class CoxLoss(NewtonLoss):
    def __init__(self, problem: StandardizedProblem) -> None:
        super().__init__(problem)
        likelihood = self.family.make_likelihood(self.y, self.weights)
        assert isinstance(likelihood, PartialLikelihood)
        self.likelihood = likelihood
        offset = np.zeros(len(self.y)) if self.offset is None else self.offset
        self.model = likelihood.bind_rows(self.inverse_sqrt_weights, offset)
        rows = np.arange(len(self.y))
        if likelihood.sets.is_nested and (sort_in_reverse_time(self.y) == rows).all():
            is_first = np.diff(self.y[:, STRATUM], prepend=-1) != 0
            factors = np.empty((4, len(rows)))
            self.recurrence = CoxRecurrence(
                self.model, is_first, factors, np.empty(problem.sample.p)
            )
        self._last_gram: tuple[Array, Array, Array] | None = None  # its columns, eta and value
        self.ridge = RIDGE * (likelihood.event_weights.sum() or 1.0)
        self.batch_size = 16
        if problem.sample.p > problem.sample.n and problem.penalty.l1.any():
            # The Hessian changes quickly near saturation, so short batches on small sets are best.
            self.min_batch_lam_ratio, self.entry_threshold = 0.7, 0.9

    def solve_unpenalized(self, batch: Batch) -> tuple[BatchSolution, bool]:
        solution, is_stationary = self._solve_damped_newton(batch)
        has_converged = solution.violations[0] <= KKT_TOLERANCE * self.gradient_scale
        return solution, bool(has_converged and is_stationary)

    def compute_hessian_root(self, block: Block, beta: Array) -> Block:
        return self._factor_hessian(block, len(beta), self._compute_eta(block, beta[None])[0])

    def compute_residuals(self, block: Block, coefs: Array) -> Array:
        values = np.ascontiguousarray(block.matvec(coefs))
        self.likelihood.convert_to_gradients(self.model, values)
        return values

    def _solve_undamped(self, batch: Batch, out: BatchSolution) -> int:
        if isinstance(batch.block, SharedBlock):  # the sequential kernel would need a copy of it
            return self._solve_with_shared_hessian(batch, out)
        return super()._solve_undamped(batch, out)

    def _compute_residuals_at(self, eta: Array) -> Array:
        residuals = self.likelihood.compute_negative_gradients(eta)
        residuals *= self.inverse_sqrt_weights
        return residuals

    def _compute_deviances_at(self, eta: Array) -> Array:
        return self.likelihood.compute_deviances(eta)

    def _compute_magnitudes(self) -> Array:
        return np.asarray(self.likelihood.event_weights * np.log(2 * len(self.y)))

    def _is_moderate(self, eta: Array) -> bool:
        return bool(np.abs(eta).max() < MAX_SHARED_ETA)

    def _make_quadratic(
        self, block: Block, table: Array, eta: Array, is_exact: bool
    ) -> QuadraticSubproblem:
        size, n = table.shape[1], len(eta)
        if isinstance(block, SparseBlock) and size > MAX_GRAM_SIZE and not is_exact:
            return QuadraticSubproblem(self._bound_hessian(block, eta), table, n)
        if size > MAX_GRAM_RATIO * n:
            return QuadraticSubproblem(self._factor_hessian(block, size, eta), table, n)
        gram = None if is_exact else self._accumulate_gram(block, eta)
        if gram is None:
            gram = self._compute_gram(block, size, eta)
        return QuadraticSubproblem(block, table, n, gram=gram)

    def _accumulate_gram(self, block: Block, eta: Array) -> Array | None:
        """An approximation by the recurrence, or None if that does not apply."""
        if not (self.recurrence and isinstance(block, SharedBlock)):
            return None
        if (
            self._last_gram
            and np.array_equal(self._last_gram[0], block.columns)
            and (self.weights @ (eta - self._last_gram[1]) ** 2 < MAX_REUSE_DISTANCE**2)
        ):
            return self._last_gram[2]
        residuals = ((eta - self.model.offset) * self.problem.sqrt_weights)[None]
        if not convert_to_gradients(self.model, residuals):
            return None
        update_factors(self.recurrence, residuals[0], self.model.scales)
        if self.uses_float32:
            gram = _sum_root_products(self.recurrence, block, np.float32)
            self.uses_float32 = is_float32_accurate(gram)
        if not self.uses_float32:
            gram = _sum_root_products(self.recurrence, block, np.float64)
        gram.flat[:: len(gram) + 1] += self.ridge
        self._last_gram = block.columns, eta, gram
        return gram

    def _compute_gram(self, block: Block, size: int, eta: Array) -> Array:
        moments = self.likelihood.expand(eta)
        check_memory("The working set's information", 3 * size, size)
        gram, height = np.empty((size, size)), max(_BLOCK_SIZE // len(self.y), 16)
        for start in range(0, size, height):
            check_interrupted()
            indices = np.arange(start, min(start + height, size))
            columns = block.get_dense_columns(indices)
            columns *= self.inverse_sqrt_weights
            products = moments.multiply_hessian(columns)
            products *= self.inverse_sqrt_weights
            if type(block) is DenseBlock:
                gram[indices, start:] = products @ block.values[start:].T
            else:
                gram[indices] = block.rmatvec(products)
        mirror_upper_triangle(gram)
        gram.flat[:: size + 1] += self.ridge
        return gram

    def _factor_hessian(self, block: Block, size: int, eta: Array) -> DenseBlock:
        """A block with at most n entries in each column, whose Gram matrix is the Hessian."""
        if size <= (n := len(self.y)):
            return DenseBlock(np.linalg.cholesky(self._compute_gram(block, size, eta)))
        check_memory("The working set's information", 2 * size, n)
        moments = self.likelihood.expand(eta)
        hessian = moments.multiply_hessian(np.eye(n))
        hessian.flat[:: n + 1] += RIDGE * moments.expected_events + self.ridge * self.weights
        factor = np.linalg.cholesky(hessian).T * self.inverse_sqrt_weights
        return DenseBlock(np.ascontiguousarray(block.rmatvec(factor).T))

    def _bound_hessian(self, block: SparseBlock, eta: Array) -> SparseBlock:
        """An upper bound that stays sparse: one mean stands for those of all the risk sets."""
        expected = self.likelihood.expand(eta).expected_events + self.ridge * self.weights
        means = block.rmatvec(expected[None] * self.inverse_sqrt_weights)[0] / expected.sum()
        centered = replace(block, centers=block.centers + means)
        return centered.scale_rows(np.sqrt(expected) * self.inverse_sqrt_weights)


def _sum_root_products(recurrence: CoxRecurrence, block: SharedBlock, dtype: type) -> Array:
    """The rows are in reverse time, where the block's matrix has them in the order of X."""
    positions, sqrt_weights = block.source.row_operands[0], block.sqrt_weights
    matrix = block.matrix._replace(rows=np.empty_like(block.matrix.rows))
    matrix.rows[positions] = block.matrix.rows
    gram, columns = np.zeros((matrix.size, matrix.size)), np.arange(matrix.size)
    for start in range(0, len(positions), SUM_HEIGHT):
        check_interrupted()
        values = gather_rows(matrix, start, sqrt_weights[start : start + SUM_HEIGHT])
        tile: Array = np.empty(values.shape, dtype)
        fill_root_tile(recurrence, values, columns, start, 0, tile)
        gram += tile @ tile.T
    return gram
