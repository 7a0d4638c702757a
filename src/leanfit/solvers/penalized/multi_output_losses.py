"""Losses with several outputs, minimized by proximal Newton steps on blocks of coefficients.

Coefficients have the shape (columns, outputs), and residuals (outputs, rows).
"""

from abc import abstractmethod
from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import special

from leanfit.families.multinomial import add_reference_output
from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.blockwise.dual_iterate import DualProblem
from leanfit.solvers.blockwise.dual_path import solve_dual_path, suits_dual_method
from leanfit.solvers.blockwise.hessians import (
    BlockHessian,
    GramHessian,
    RowHessian,
    compute_softmax_gram,
)
from leanfit.solvers.blockwise.penalty import TOLERANCE_FACTOR, BlockPenalty, extrapolate_path
from leanfit.solvers.blockwise.quadratic import minimize_block_quadratic
from leanfit.solvers.grouped.hessian import allocate_rounded_rows
from leanfit.solvers.newton import maximize_likelihood
from leanfit.solvers.penalized.losses import HISTORY_LENGTH, Batch, BatchSolution, Loss
from leanfit.solvers.penalized.multi_output_model import MIN_PROBABILITY, convert_to_residuals
from leanfit.solvers.penalized.multi_output_path import (
    FORCING_TERM,
    MIN_MARGIN,
    DenseProblem,
    solve_rows,
)
from leanfit.solvers.penalized.multi_output_problem import MultiOutputProblem
from leanfit.solvers.penalized.problem import KKT_TOLERANCE
from leanfit.solvers.penalized.quadratic import Block
from leanfit.solvers.penalized.sparse import SparseBlock
from leanfit.solvers.penalized.thin_products import combine_rows

MAX_ITERATIONS, MAX_HALVINGS = 200, 60
MAX_EXPLICIT_SIZE = 2048  # rows of a Hessian that is stored
MAX_STALE_RATIO = 0.25  # of consecutive KKT violations; above it a stored Hessian is recomputed
SPARSE_ENTRY_COST = 16  # in a sweep, relative to an entry of a dense matrix
FLOAT32_RIDGE = 2.0**-19  # relative to the diagonal; it keeps a rounded Hessian positive definite
MAX_COMPILED_ENTRIES = 2**17  # of a block; larger tall ones gain from a stored Hessian


class LossEvaluation(NamedTuple):
    coefs: Array
    value: float  # of the loss
    neg_gradient: Array


class BlockLoss(Loss):
    hessian: BlockHessian | None = None  # kept between the steps of one batch

    def __init__(self, problem: MultiOutputProblem) -> None:
        self.problem = problem
        self.initial_intercept = np.zeros(problem.output_count)
        if problem.sample.p > problem.sample.n:  # many gradient norms are near their threshold
            self.entry_threshold = 0.92

    @abstractmethod
    def evaluate_point(self, block: Block, coefs: Array) -> LossEvaluation: ...

    @abstractmethod
    def get_hessian(self, block: Block, point: LossEvaluation) -> BlockHessian: ...

    def record_step(self, before: LossEvaluation, after: LossEvaluation, progress: float) -> None:
        """`progress` is the ratio of the KKT violations."""

    def compute_residuals(self, block: Block, coefs: Array) -> Array:
        raise NotImplementedError("Only a loss that reads the rows has residuals.")

    def compute_deviances(self, block: Block, coefs: Array) -> Array:
        return np.array([2 * self.evaluate_point(block, beta).value for beta in coefs])

    def solve_batch(self, batch: Batch) -> BatchSolution:
        self.hessian, unit_penalty = None, self.problem.make_block_penalty(batch.penalty_table)
        history = deque(zip(batch.previous_lams, batch.previous_coefs, strict=True), HISTORY_LENGTH)
        point, count = self.evaluate_point(batch.block, batch.previous_coefs[-1]), len(batch.lams)
        coefs, violations = np.empty((count, *point.coefs.shape)), np.empty(count)
        for index, (lam, tolerance) in enumerate(zip(batch.lams, batch.tolerances, strict=True)):
            penalty = unit_penalty.multiply(lam)
            guess = self.evaluate_point(batch.block, extrapolate_path(history, lam, penalty))
            point = min(guess, point, key=lambda p: p.value + penalty.compute_value(p.coefs))
            point, violations[index] = self._minimize(batch.block, point, penalty, tolerance)
            history.append((lam, point.coefs))
            coefs[index] = point.coefs
        self.hessian = None
        return BatchSolution(coefs, None, violations)

    def _minimize(
        self, block: Block, point: LossEvaluation, penalty: BlockPenalty, tolerance: float
    ) -> tuple[LossEvaluation, float]:
        """The solution at one λ, and its largest KKT violation."""
        problem, previous, previous_violation = self.problem, point, np.inf
        forcing_term = 0.0 if problem.family.is_least_squares else FORCING_TERM
        margin = 1.0
        for iteration in range(MAX_ITERATIONS + 1):
            check_interrupted()
            violations = penalty.compute_violations(point.neg_gradient, point.coefs)
            violation = float(violations.max(initial=0))
            is_accepted = violation <= KKT_TOLERANCE * problem.gradient_scale / 4
            has_stalled = is_accepted and violation > 0.9 * previous_violation
            if iteration:
                self.record_step(previous, point, violation / previous_violation)
            if not violation > tolerance or has_stalled or iteration == MAX_ITERATIONS:
                break
            is_free = (violations > 0) | (penalty.sum_blocks(np.abs(point.coefs)) > 0)
            is_free |= penalty.l1 == 0
            # Small updates of many collinear columns add up, so descent may stop too early.
            if violation > previous_violation / 2:
                margin = max(margin / 10, MIN_MARGIN)
            target = margin * max(tolerance / 2, forcing_term * violation)
            coefs = self._minimize_model(block, point, penalty, is_free, target)
            previous, previous_violation = point, violation
            point = self._search_line(block, point, coefs, penalty)
        return point, violation

    def _minimize_model(
        self,
        block: Block,
        point: LossEvaluation,
        penalty: BlockPenalty,
        is_free: Array,
        tolerance: float,
    ) -> Array:
        hessian = self.get_hessian(block, point)
        coefs, neg_gradient = point.coefs, point.neg_gradient
        needs_centers = isinstance(hessian, RowHessian) and self.problem.fits_intercept
        if not (needs_centers and isinstance(block, SparseBlock)):
            return minimize_block_quadratic(
                hessian, neg_gradient, coefs, penalty, is_free, tolerance
            )
        # Sparse columns stay uncentered in the step, and the intercept absorbs their centers.
        neg_gradient = neg_gradient + np.outer(block.centers, neg_gradient[-1])
        result = minimize_block_quadratic(hessian, neg_gradient, coefs, penalty, is_free, tolerance)
        result[-1] += block.centers @ (result - coefs)
        return result

    def _search_line(
        self, block: Block, start: LossEvaluation, coefs: Array, penalty: BlockPenalty
    ) -> LossEvaluation:
        if self.problem.family.is_least_squares:  # the quadratic model is exact
            return self.evaluate_point(block, coefs)
        limit = start.value + penalty.compute_value(start.coefs)
        limit += 1e-14 * (1 + np.abs(start.coefs).sum())
        for _ in range(MAX_HALVINGS):
            trial = self.evaluate_point(block, coefs)
            if trial.value + penalty.compute_value(coefs) <= limit:
                return trial
            coefs = (coefs + start.coefs) / 2
        return start


def _is_explicit_cheaper(block: Block, column_count: int, row_count: int, size: int) -> bool:
    """Whether to store a Hessian with `size` rows, which costs no more to read than the block."""
    entry_count = column_count * row_count
    if isinstance(block, SparseBlock):
        entry_count = SPARSE_ENTRY_COST * block.values.nnz
    is_small = size <= MAX_EXPLICIT_SIZE and size * size <= max(entry_count, 2**19)
    return is_small and size * column_count <= entry_count


class GramBlockLoss(BlockLoss):
    """Squared error. The `block` holds the Gram matrix in place of the rows."""

    def __init__(self, problem: MultiOutputProblem, linear: Array) -> None:
        super().__init__(problem)
        self.linear = linear

    def evaluate_point(self, block: Block, coefs: Array) -> LossEvaluation:
        products, rows = np.empty(coefs.shape[::-1]), np.flatnonzero(coefs.any(axis=1))
        combine_rows(block.values, rows, np.ascontiguousarray(coefs), 0, products)
        neg_gradient = np.subtract(self.linear, products.T, order="C")
        value = -np.vdot(coefs, self.linear + neg_gradient) / 2
        return LossEvaluation(coefs, float(value), neg_gradient)

    def get_hessian(self, block: Block, point: LossEvaluation) -> BlockHessian:
        self.hessian = self.hessian or GramHessian(block.values, self.problem.output_count)
        return self.hessian


class RowBlockLoss(BlockLoss):
    """Dense rows go to a compiled loop, unless they are many enough to store the Hessian."""

    y: Array
    sqrt_weights = np.empty(0)  # for the softmax

    @abstractmethod
    def _compute_model_residuals(self, block: Block, coefs: Array) -> Array:
        """Of shape (outputs, rows)."""

    def compute_residuals(self, block: Block, coefs: Array) -> Array:
        residuals = np.empty((len(coefs), self.y.size))
        for row, beta in zip(residuals, coefs, strict=True):
            row[:] = self._compute_model_residuals(block, beta).ravel()
        return residuals

    def _count_hessian_rows(self, column_count: int, output_count: int) -> int:
        return column_count * (1 if self.problem.family.is_least_squares else output_count)

    def solve_batch(self, batch: Batch) -> BatchSolution:
        block, (known_count, *shape), n = batch.block, batch.previous_coefs.shape, self.y.shape[1]
        is_large = shape[0] * n > MAX_COMPILED_ENTRIES
        if isinstance(block, SparseBlock) or (
            is_large and _is_explicit_cheaper(block, shape[0], n, self._count_hessian_rows(*shape))
        ):
            return super().solve_batch(batch)
        penalty = self.problem.make_block_penalty(batch.penalty_table)
        rounded = allocate_rounded_rows(shape[0], n)
        rounded[:, :n] = block.values
        problem = DenseProblem(
            self.problem.family.has_reference_output, block.values, rounded, self.y,
            self.sqrt_weights, penalty.starts, penalty.make_table(),
            KKT_TOLERANCE * self.problem.gradient_scale / 4,
        )  # fmt: skip
        lams, row = np.append(batch.previous_lams, batch.lams), known_count
        tolerances = np.append(np.zeros(known_count), batch.tolerances)
        coefs, violations = np.empty((len(lams), *shape)), np.zeros(len(lams))
        coefs[:known_count], rows = batch.previous_coefs, coefs.reshape(len(lams), -1)
        if not problem.is_softmax and suits_dual_method(penalty, rows[row - 1], self.y.shape):
            dual = DualProblem(block.values, rounded, *penalty[:3], self.y)
            solved, residuals = solve_dual_path(
                dual, lams, TOLERANCE_FACTOR * tolerances, rows, row
            )
            if len(solved) == len(batch.lams):
                return BatchSolution(coefs[row:], residuals.reshape(len(solved), -1), solved)
            violations[row : row + len(solved)], row = solved, row + len(solved)
        while row < len(lams):
            check_interrupted()
            row = solve_rows(problem, lams, tolerances, rows, row, violations)
            if row < len(lams) and violations[row]:  # the general method is more robust
                start = coefs[row if violations[row] < np.inf else row - 1]
                point, violations[row] = self._minimize(
                    block,
                    self.evaluate_point(block, start),
                    penalty.multiply(lams[row]),
                    float(tolerances[row]),
                )
                coefs[row], self.hessian = point.coefs, None
                row += 1
        return BatchSolution(coefs[known_count:], None, violations[known_count:])


class SquaredErrorBlockLoss(RowBlockLoss):
    def __init__(self, problem: MultiOutputProblem, y: Array | None = None) -> None:
        super().__init__(problem)
        self.y = problem.y * problem.sqrt_weights if y is None else y

    def evaluate_point(self, block: Block, coefs: Array) -> LossEvaluation:
        residuals = self._compute_model_residuals(block, coefs)
        neg_gradient = np.ascontiguousarray(block.rmatvec(residuals).T)
        return LossEvaluation(coefs, float(np.vdot(residuals, residuals)) / 2, neg_gradient)

    def _compute_model_residuals(self, block: Block, coefs: Array) -> Array:
        return np.asarray(self.y - block.matvec(coefs.T))

    def get_hessian(self, block: Block, point: LossEvaluation) -> BlockHessian:
        if self.hessian is None:
            output_count, row_count = self.y.shape
            if _is_explicit_cheaper(block, len(point.coefs), row_count, len(point.coefs)):
                gram = block.compute_gram(np.ones(row_count))
                self.hessian = GramHessian(gram, output_count)
            else:
                self.hessian = RowHessian(block, output_count)
        return self.hessian


class MultinomialLoss(RowBlockLoss):
    """A stored Hessian serves many steps and values of λ, with BFGS updates in between."""

    def __init__(self, problem: MultiOutputProblem) -> None:
        super().__init__(problem)
        self.y, self.sqrt_weights = problem.y, problem.sqrt_weights
        self.weights = self.sqrt_weights**2
        self.uses_float32 = True  # for a stored Hessian, until a new one makes little progress
        self.is_hessian_new = False
        self.saturated_value = special.entr(self.y).sum(axis=0) @ self.weights
        if problem.fits_intercept:
            self.initial_intercept = np.log(self.y @ self.weights)

    def evaluate_point(self, block: Block, coefs: Array) -> LossEvaluation:
        value, residuals = self._evaluate_rows(block, coefs)[:2]
        count, neg_gradient = max(len(self.y) - 1, 1), np.empty(coefs.shape)
        neg_gradient[:, :count] = products = block.rmatvec(residuals[:count]).T
        neg_gradient[:, -1] = -products.sum(axis=1)  # a row's residuals sum to zero
        return LossEvaluation(coefs, value, neg_gradient)

    def _compute_model_residuals(self, block: Block, coefs: Array) -> Array:
        return self._evaluate_rows(block, coefs)[1]

    def _evaluate_rows(self, block: Block, coefs: Array) -> tuple[float, Array, Array]:
        """The loss, the residuals and the probabilities. Eta is relative to the last class."""
        count = max(len(self.y) - 1, 1)
        residuals, probabilities = np.zeros(self.y.shape), np.empty(self.y.shape)
        residuals[:count] = block.matvec((coefs[:, :count] - coefs[:, -1:]).T)
        work = np.empty((2, len(self.weights)))
        value = convert_to_residuals(residuals, self.y, self.sqrt_weights, probabilities, work)
        return float(value - self.saturated_value), residuals, probabilities

    def get_hessian(self, block: Block, point: LossEvaluation) -> BlockHessian:
        if self.hessian is not None:
            return self.hessian
        probabilities = self._evaluate_rows(block, point.coefs)[2]
        np.maximum(probabilities, MIN_PROBABILITY, out=probabilities)
        if not _is_explicit_cheaper(block, len(point.coefs), len(self.weights), point.coefs.size):
            return RowHessian(block, len(self.y), probabilities)
        dtype = np.float32 if self.uses_float32 else np.float64
        gram = compute_softmax_gram(block, probabilities, len(point.coefs), dtype)
        if self.uses_float32:
            gram.flat[:: len(gram) + 1] *= 1 + FLOAT32_RIDGE
        self.hessian, self.is_hessian_new = GramHessian(gram), True
        return self.hessian

    def record_step(self, before: LossEvaluation, after: LossEvaluation, progress: float) -> None:
        was_new, self.is_hessian_new = self.is_hessian_new, False
        if progress > MAX_STALE_RATIO:
            self.uses_float32 &= not was_new
            self.hessian = None
        elif isinstance(self.hessian, GramHessian):
            step, change = after.coefs - before.coefs, before.neg_gradient - after.neg_gradient
            self.hessian.apply_bfgs_update(step.ravel(), change.ravel())

    def solve_unpenalized(self, batch: Batch) -> tuple[BatchSolution, bool]:
        block, start = batch.block, batch.previous_coefs[-1]
        check_memory("The information", 3 * start.size, start.size)
        rows = block.get_dense_columns(np.arange(len(start)))
        rows /= self.sqrt_weights
        likelihood = self.problem.family.make_likelihood(self.y.T, self.weights)
        solution = maximize_likelihood(likelihood, rows.T, None, start[:, 1:] - start[:, :1])
        coefs = add_reference_output(solution.coefs)
        point = self.evaluate_point(block, coefs - coefs.mean(axis=1, keepdims=True))
        violations = np.abs(point.neg_gradient).max(initial=0)[None]
        return BatchSolution(point.coefs[None], None, violations), solution.is_finite
