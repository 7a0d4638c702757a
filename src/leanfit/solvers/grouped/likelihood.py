"""Proximal Newton steps on a working set of blocks, for the families other than squared error."""

from functools import cached_property

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.blockwise.dual_iterate import DualProblem
from leanfit.solvers.blockwise.hessians import GramHessian
from leanfit.solvers.blockwise.penalty import BlockPenalty, extrapolate_rows, take_ranges
from leanfit.solvers.grouped.hessian import GRAM, Hessian, wrap_dense_rows, wrap_sparse_rows
from leanfit.solvers.grouped.iteration import minimize_along_path
from leanfit.solvers.grouped.loss import CompiledLoss
from leanfit.solvers.grouped.rescaling import iterate_slopes
from leanfit.solvers.grouped.subproblem import RowSubproblem
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.penalized.newton import MAX_CACHED_ENTRIES, TALL_RATIO, NewtonLoss
from leanfit.solvers.penalized.quadratic import Block
from leanfit.solvers.penalized.sparse import SparseBlock
from leanfit.solvers.penalized.working_set import WorkingSetSolver
lazy from leanfit.solvers.penalized.cox import CoxLoss

MAX_ITERATIONS, MAX_DAMPING_STEPS = 200, 40
FORCING_TERM = 0.01  # the fraction of the KKT violation that a Newton step may leave
MIN_DEVIANCE_RATIO = 0.01  # to the null deviance
MAX_INNER_ITERATIONS = 8  # while a penalty is being rescaled, when the minimizer may be infinite
MAX_ALTERNATIONS = 16
NEAR_ENTRY_RATIO = 0.93  # a zero block is in the Hessian if its gradient is this close to entering
DIFFERENCE_STEP = 1e-3  # in a coordinate, for second differences
MAX_FILL_RATIO = 16  # of the entries of sparse groups, after orthonormalizing to before
MAX_STALE_RATIO = 0.25  # of consecutive KKT violations; above it a Gram matrix is recomputed


def get_separated_deviance(base: WorkingSetSolver) -> float:
    """The deviance below which a concave path ends; 0 if the response cannot be separated."""
    family = base.family
    can_separate = family.is_survival or np.isin(base.sample.data.y, family.mean_bounds).all()
    return MIN_DEVIANCE_RATIO * base.null_model.deviance if can_separate else 0.0


class LikelihoodSubproblem(RowSubproblem):
    """Any other family. The decay of a concave penalty is relative to the loss's curvature.

    The kernel tries first if it can evaluate the loss. Damped steps from here do the rest.
    """

    loss: NewtonLoss
    stale_hessian: tuple[Hessian, Array] | None = None  # with a mask of its blocks

    def make_penalty(self, lam: float, coefs: Array) -> BlockPenalty:
        penalty = self._unit_penalty.multiply(lam)
        blocks = np.flatnonzero(penalty.sum_blocks(np.abs(coefs)))
        if not self._is_rescaled or not len(blocks):
            return penalty
        curvatures = self.compute_curvatures(coefs, blocks)
        factors = np.full(len(penalty.l1), curvatures.mean())  # zero blocks need only an estimate
        factors[blocks] = curvatures
        return penalty.scale_decays(factors)

    def solve_lams(self, lams: Array, tolerances: Array, coefs: Array, history_count: int) -> Array:
        penalty, starts, has_ended = self._unit_penalty, coefs.copy(), False

        def solve_row(row: int) -> float:
            nonlocal has_ended
            if has_ended:  # the path ends at a failure or at separation, and later rows are slow
                return np.inf
            start = coefs[row - 1].copy() if history_count else starts[row]
            if penalty.is_concave:
                self.stale_hessian = None  # so that the solution depends on `start` alone
            elif history_count:
                guess = start.copy()
                extrapolate_rows(lams, coefs, row, penalty.starts, penalty.l1, guess)
                start = guess if np.abs(guess - start).sum() < 1 else start
            scaled, tolerance = penalty.multiply(lams[row]), tolerances[row]
            if self._is_rescaled:
                violation = np.inf
                if not self._compiled_loss:  # otherwise the kernel has alternated already
                    coefs[row], violation = self._alternate_rescaling(start, lams[row], tolerance)
                if not violation <= tolerance:
                    coefs[row], violation = iterate_slopes(self, scaled, start, tolerance)
            else:
                coefs[row], violation = self._take_damped_steps(start, scaled, tolerance)
            has_ended = not violation <= max(tolerance, 4 * self.stall_tolerance)
            has_ended |= penalty.is_concave and self.is_separated(coefs[row])
            return violation

        if not self._compiled_loss:
            return np.array([solve_row(row) for row in range(history_count, len(lams))])
        loss, hessian = self._compiled_loss
        loss = loss._replace(traces=self._traces) if self._is_rescaled else loss
        return minimize_along_path(
            loss, hessian, penalty.starts, penalty.make_table(), lams, tolerances,
            self.stall_tolerance, coefs, history_count, solve_row,
        )  # fmt: skip

    def minimize(
        self, coefs: Array, penalty: BlockPenalty, tolerance: float
    ) -> tuple[Array, float]:
        """A few steps toward the minimizer, and the largest KKT violation after them."""
        if self._compiled_loss:
            solution, violation = _minimize_once(*self._compiled_loss, penalty, coefs, tolerance)
            if violation <= tolerance:
                return solution, violation
        return self._take_damped_steps(coefs, penalty, tolerance, MAX_INNER_ITERATIONS)

    def is_separated(self, coefs: Array) -> bool:
        return (
            self._separated_deviance > 0
            and self._compute_deviance(coefs) < self._separated_deviance
        )

    def compute_curvatures(self, coefs: Array, blocks: Array) -> Array:
        """The mean of the Hessian weights over each of `blocks`."""
        (starts, rows), loss = take_ranges(self.basis.penalty.starts, blocks), self.loss
        eta = self.block.matvec(self._to_block_coefs(coefs[None]))[0] * loss.inverse_sqrt_weights
        eta = eta if loss.offset is None else eta + loss.offset
        if self.problem.family.is_survival:  # its Hessian in eta is not diagonal
            assert isinstance(loss, CoxLoss)
            columns = self._transformed_block.get_dense_columns(rows) * loss.inverse_sqrt_weights
            diagonals = np.vecdot(loss.likelihood.expand(eta).multiply_hessian(columns), columns)
        else:
            mean = loss.family.apply_inverse_link(eta)
            weights = loss.family.compute_hessian_weights(loss.y, mean)
            diagonals = _multiply_squares(self._transformed_block, rows, weights)
        traces = np.add.reduceat(diagonals, starts[:-1])
        return np.asarray(np.maximum(traces / self._traces[blocks], 1e-100))

    def differentiate_curvatures(self, coefs: Array, blocks: Array, rows: Array) -> Array:
        """The Jacobian of `compute_curvatures` in the coordinates `rows`, which cover `coefs`.

        Third derivatives are symmetric, so the gradient of a diagonal entry of the Hessian is the
        second difference of the loss's gradient along that coordinate.
        """
        starts, moved = take_ranges(self.basis.penalty.starts, blocks)
        block = DenseBlock(self._transformed_block.get_dense_columns(rows))
        steps = DIFFERENCE_STEP * (moved[:, None] == rows)
        points = coefs[rows] + np.vstack([steps, -steps, np.zeros(len(rows))])
        residuals = self.loss.compute_residuals(block, points)
        differences = 2 * residuals[-1] - residuals[: len(moved)] - residuals[len(moved) : -1]
        jacobian = block.rmatvec(np.add.reduceat(differences, starts[:-1]))
        return np.asarray(jacobian / (DIFFERENCE_STEP**2 * self._traces[blocks, None]))

    @cached_property
    def _transformed_block(self) -> Block:
        return self._transform_root(self.block)

    @cached_property
    def _separated_deviance(self) -> float:
        return get_separated_deviance(self.base)

    @cached_property
    def _traces(self) -> Array:
        """Of each block's unweighted Gram matrix."""
        block = self._transformed_block
        if isinstance(block, DenseBlock):
            return self.basis.penalty.sum_blocks(np.vecdot(block.values, block.values))
        rows, weights = np.arange(self.basis.size), np.ones(block.values.shape[1])
        return self.basis.penalty.sum_blocks(_multiply_squares(block, rows, weights))

    @cached_property
    def _fixed_weight(self) -> float | None:
        problem = self.problem
        return None if problem.penalty.groups is None else problem.family.group_hessian_weight

    @cached_property
    def _is_rescaled(self) -> bool:
        return self.basis.penalty.is_concave and not self._fixed_weight

    @cached_property
    def _unit_penalty(self) -> BlockPenalty:
        return self.basis.penalty.scale_decays(self._fixed_weight or 1.0)

    @property
    def _dual_problem(self) -> DualProblem | None:
        form, problem = self.problem.family.rational_gradient, super()._dual_problem
        return (
            problem._replace(form=form, row_table=self.loss.row_table) if form and problem else None
        )

    @cached_property
    def _compiled_loss(self) -> tuple[CompiledLoss, Hessian] | None:
        form, block = self.problem.family.rational_gradient, self.block
        size, row_count = self.basis.size, block.values.shape[1]
        if not form:
            return None
        if isinstance(block, SparseBlock):
            if self._count_transformed_entries(block) > MAX_FILL_RATIO * block.values.size:
                return None
            transformed = self._transformed_block
            assert isinstance(transformed, SparseBlock)
            hessian = wrap_sparse_rows(transformed)
        elif row_count > TALL_RATIO * size and row_count * size > MAX_CACHED_ENTRIES:
            return None  # a stale Gram matrix needs fewer passes
        else:
            hessian = wrap_dense_rows(block.values, self._rounded)
        loss = CompiledLoss(np.zeros(size), np.zeros(size), form, self.loss.row_table)
        return loss, hessian._replace(weights=np.empty(row_count))

    def _alternate_rescaling(
        self, coefs: Array, lam: float, tolerance: float
    ) -> tuple[Array, float]:
        """Alternate between the solution and its curvature while that converges quickly."""
        violation = previous = np.inf
        for iteration in range(MAX_ALTERNATIONS):
            penalty = self.make_penalty(lam, coefs)
            violation = penalty.compute_violations(self.compute_neg_gradient(coefs), coefs).max()
            if violation <= tolerance or (iteration > 2 and violation > previous / 2):
                break
            coefs = self._take_damped_steps(
                coefs, penalty, max(tolerance / 2, violation / 20), MAX_INNER_ITERATIONS
            )[0]
            previous = violation
        return coefs, violation

    def _compute_deviance(self, coefs: Array) -> float:
        return float(self.loss.compute_deviances(self.block, self._to_block_coefs(coefs[None]))[0])

    def _compute_objective(self, coefs: Array, penalty: BlockPenalty) -> float:
        return self._compute_deviance(coefs) / 2 + penalty.compute_value(coefs)

    def _take_damped_steps(
        self, coefs: Array, penalty: BlockPenalty, tolerance: float, max_steps: int = MAX_ITERATIONS
    ) -> tuple[Array, float]:
        value = self._compute_objective(coefs, penalty)
        neg_gradient, previous = self.compute_neg_gradient(coefs), np.inf
        for iteration in range(max_steps + 1):
            check_interrupted()
            violations, is_free = penalty.screen_blocks(neg_gradient, coefs, NEAR_ENTRY_RATIO)
            violation = float(violations.max(initial=0))
            has_stalled = 0.9 * previous < violation <= self.stall_tolerance
            if has_stalled or not violation > tolerance or iteration == max_steps:
                break
            stale = self.stale_hessian if violation <= MAX_STALE_RATIO * previous else None
            if stale and (
                violations[~stale[1]].any() or penalty.sum_blocks(abs(coefs))[~stale[1]].any()
            ):
                stale = None
            hessian, is_free = stale or self._make_free_hessian(coefs, is_free)
            free_penalty, rows = penalty.select_blocks(is_free)
            target, trial = max(tolerance / 2, FORCING_TERM * violation), coefs.copy()
            size = self.problem.gradient_scale * (1 + np.abs(coefs).sum())
            for level in range(MAX_DAMPING_STEPS):
                fraction = 0.25**level  # scaling the rest by it equals dividing the Hessian
                model = CompiledLoss(coefs[rows], fraction * neg_gradient[rows])
                damped = free_penalty.scale_values(fraction)
                trial[rows] = _minimize_once(
                    model, hessian, damped, model.origin, fraction * target
                )[0]
                trial_value = self._compute_objective(trial, penalty)
                if trial_value <= value + 1e-13 * (abs(value) + size):
                    break
            else:
                break
            step, gradient_before = trial - coefs, neg_gradient
            coefs, value, neg_gradient = trial, trial_value, self.compute_neg_gradient(trial)
            previous, self.stale_hessian = violation, None
            if hessian.form == GRAM and not level:
                change = gradient_before - neg_gradient
                GramHessian(hessian.matrix).apply_bfgs_update(step[rows], change[rows])
                self.stale_hessian = hessian, is_free
        return coefs, violation

    def _make_free_hessian(self, coefs: Array, is_free: Array) -> tuple[Hessian, Array]:
        """The Hessian of at least the blocks in `is_free`, and a mask of its blocks."""
        size, row_count = self.block.values.shape
        if self.vectors is not None or TALL_RATIO * size < row_count:
            return self._make_hessian(self._compute_root(coefs)), np.ones_like(is_free)
        rows = self.basis.penalty.select_blocks(is_free)[1]
        return self._make_hessian(DenseBlock(self.compute_dense_root(coefs, rows))), is_free


def _minimize_once(
    loss: CompiledLoss, hessian: Hessian, penalty: BlockPenalty, start: Array, tolerance: float
) -> tuple[Array, float]:
    """`minimize_along_path` for one λ, which returns as soon as it stalls."""
    coefs, table = start[None].copy(), penalty.make_table()
    stall_tolerance = 0.0 if len(hessian.weights) else np.inf
    violations = minimize_along_path(
        loss,
        hessian,
        penalty.starts,
        table,
        np.ones(1),
        np.array([tolerance]),
        stall_tolerance,
        coefs,
        0,
    )
    return coefs[0], float(violations[0])


def _multiply_squares(block: Block, rows: Array, weights: Array) -> Array:
    """The weighted sums of squares of the block's `rows`."""
    if isinstance(block, DenseBlock):
        return np.asarray(np.square(block.values[rows]) @ weights)
    values, centers, scaled = block.values[rows], block.centers[rows], weights * block.sqrt_weights
    shifts = centers * (scaled @ block.sqrt_weights * centers - 2 * (values @ scaled))
    return np.asarray((values * values) @ weights + shifts)
