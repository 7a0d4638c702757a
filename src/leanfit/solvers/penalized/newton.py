"""Proximal Newton for every family other than squared error.

A Hessian costs far more than a gradient, so consecutive λ values share one, and Anderson
acceleration compensates for its error. They are solved one at a time in a kernel if the loss is
compiled and the working set fits in the cache, and otherwise as a batch. A λ that does not converge
this way takes exact Newton steps with a line search.
"""

import math
from functools import partial

import numpy as np

from leanfit.families.negative_binomial import CountTable, ProfiledNegativeBinomial
from leanfit.families.rational import compute_increment_terms, convert_to_residuals
from leanfit.penalties import ElasticNetPenalty
from leanfit.penalties.base import L1, L2, LOWER_BOUND
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.penalized.anderson import FixedPointIteration
from leanfit.solvers.penalized.cox_recurrence import CoxRecurrence
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.penalized.increments import GradientIncrements, is_float32_accurate
from leanfit.solvers.penalized.losses import Batch, BatchSolution, Loss
from leanfit.solvers.penalized.problem import (
    KKT_TOLERANCE,
    StandardizedProblem,
    compute_max_violations,
    extrapolate_coefs,
)
from leanfit.solvers.penalized.quadratic import (
    WOODBURY_MIN_NONZEROS,
    WOODBURY_NONZEROS_PER_ROW,
    Block,
    QuadraticSubproblem,
)
from leanfit.solvers.penalized.quasi_newton import solve_sequentially
from leanfit.solvers.penalized.separation import has_separating_direction
from leanfit.solvers.penalized.shared_columns import SharedBlock, suits_shared_columns
from leanfit.solvers.penalized.simd import LANE_COUNT
from leanfit.solvers.penalized.sparse import SparseBlock

MAX_ITERATIONS = 200
MAX_RESIDUAL_ENTRIES = 2**16
MIN_SCREENED_SHARED_COLUMNS = 128  # up to this width, screening tall data saves no time
# Large data has costly gradients, so it stops nearer to KKT_TOLERANCE.
MIN_LARGE_ENTRIES, LARGE_TOLERANCE_FACTOR = 2**18, 4
# Beyond both limits, a block is tall enough that products with a batch of λ values are faster.
TALL_RATIO, MAX_CACHED_ENTRIES = 4, 2**19
# These four are relative to the problem's `gradient_scale`.
MIN_HESSIAN_WEIGHT = 1e-18
MAX_SEPARATED_RESIDUAL, MIN_INTERIOR_RESIDUAL = 1e-6, 1e-4
DAMPING_LEVELS = (0.0, 1e-12, 1e-6, 1.0)


class NewtonLoss(Loss):
    entry_threshold = 0.82
    row_table = np.empty((0, 0))
    recurrence: CoxRecurrence | None = None  # takes the role of `row_table` for Cox's loss
    count_table: CountTable | None = None  # from which the negative binomial's θ is refitted

    def __init__(self, problem: StandardizedProblem) -> None:
        sample, data, family = problem.sample, problem.sample.data, problem.family
        self.problem, self.gradient_scale = problem, problem.gradient_scale
        self.y, self.weights = data.y[sample.rows], problem.sqrt_weights**2
        self.family = family.profile_parameters(self.y, self.weights)
        self.inverse_sqrt_weights = 1 / problem.sqrt_weights
        self.offset = None if data.offset is None else data.offset[sample.rows]
        if isinstance(self.family, ProfiledNegativeBinomial):
            self.count_table = self.family.count_table
        if self.family.rational_gradient or self.count_table:
            offset = np.zeros(sample.n) if self.offset is None else self.offset
            rows = [self.y, offset, problem.sqrt_weights, self.inverse_sqrt_weights]
            self.row_table = np.array(rows)
        self.uses_float32 = True  # until a Hessian is ill-conditioned
        self.max_mean = 1e6 * (problem.response_scale + np.abs(self.y).max())
        # The number of λ values per Hessian. On small data, call overhead dominates a step.
        self.batch_size = 12 if sample.n * sample.p < 2**16 else 6
        if suits_shared_columns(sample):
            self.batch_size, self.min_batch_lam_ratio = LANE_COUNT, 0.2
            self.min_screened_columns = MIN_SCREENED_SHARED_COLUMNS
        if problem.fits_intercept:
            mean = sample.mean[-1]
            if mean in family.mean_bounds:
                mean += (family.apply_inverse_link(np.zeros(1))[0] - mean) * 1e-13
            elif self.offset is None and family.rational_gradient:
                self.is_initial_intercept_exact = True
            self.initial_intercept = float(family.apply_link(mean))
            self.initial_intercept -= 0.0 if self.offset is None else self.weights @ self.offset

    def solve_batch(self, batch: Batch) -> BatchSolution:
        if len(self.y) * self.problem.sample.p >= MIN_LARGE_ENTRIES:
            batch = batch._replace(tolerances=LARGE_TOLERANCE_FACTOR * batch.tolerances)
        solution = out = BatchSolution.allocate(batch)
        while len(batch.lams):
            if not (count := self._solve_undamped(batch, out)):
                single, count = self._solve_damped_newton(batch)[0], 1
                out.coefs[0], out.violations[0] = single.coefs[0], single.violations[0]
            batch = batch.skip_solved(out.coefs[:count])
            out = BatchSolution(out.coefs[count:], None, out.violations[count:])
        return solution

    def solve_unpenalized(self, batch: Batch) -> tuple[BatchSolution, bool]:
        may_diverge = np.isin(self.y, self.family.mean_bounds)
        solution = BatchSolution.allocate(batch)

        def compute_relative_residuals() -> Array:
            residuals = self.compute_residuals(batch.block, solution.coefs)[0]
            return np.asarray(np.abs(residuals) * self.inverse_sqrt_weights / self.gradient_scale)

        is_compiled = self.row_table.size and isinstance(batch.block, DenseBlock)
        if is_compiled and self._solve_undamped(batch, solution):
            if (compute_relative_residuals()[may_diverge] > MIN_INTERIOR_RESIDUAL).all():
                return solution, True
            batch = batch._replace(previous_coefs=solution.coefs)
        solution, is_stationary = self._solve_damped_newton(batch)
        has_converged = solution.violations[0] <= KKT_TOLERANCE * self.gradient_scale
        if has_converged and not is_stationary:
            return solution, False
        # Rows with vanishing Hessian weights can stall the iteration or make it look stationary.
        if has_converged:
            may_diverge &= compute_relative_residuals() <= MAX_SEPARATED_RESIDUAL
        if not may_diverge.any():
            return solution, True
        interior_mean = self.family.apply_inverse_link(np.zeros(1))
        signs = np.sign(self.family.compute_negative_gradient(self.y, interior_mean)) * may_diverge
        is_separated = has_separating_direction(
            batch.block, batch.penalty_table, signs, self.inverse_sqrt_weights
        )
        return solution, not is_separated

    def compute_residuals(self, block: Block, coefs: Array) -> Array:
        if not (form := self.family.rational_gradient):
            return self._compute_residuals_at(self._compute_eta(block, coefs))
        values = block.matvec(coefs)
        convert_to_residuals(form, self.row_table, values, np.empty(len(self.y)))
        return values

    def compute_deviances(self, block: Block, coefs: Array) -> Array:
        return self._compute_deviances_at(self._compute_eta(block, coefs))

    def compute_hessian_root(self, block: Block, beta: Array) -> Block:
        return block.scale_rows(self._compute_row_scales(self._compute_eta(block, beta[None])[0]))

    def _solve_undamped(self, batch: Batch, out: BatchSolution) -> int:
        """Solve without a line search. Returns the number of leading λ values that converged."""
        size, n = batch.penalty_table.shape[1], len(self.y)
        count = np.count_nonzero((batch.previous_coefs[-1] != 0) | (batch.penalty_table[L1] == 0))
        weight = size / 32  # on few columns the exponentials dominate, which favors the kernel
        if (
            not (self.row_table.size or self.recurrence)
            or not isinstance(batch.block, DenseBlock)
            or (n > TALL_RATIO * size and n * size * weight > MAX_CACHED_ENTRIES)
            or count > max(WOODBURY_NONZEROS_PER_ROW * n, WOODBURY_MIN_NONZEROS)
        ):
            return self._solve_with_shared_hessian(batch, out)
        form = self.family.rational_gradient or (0.0, 0.0, 0.0)
        capacity = min(size, 2 * int(count) + 128)
        return solve_sequentially(
            form, self.row_table, batch, capacity, out, self.recurrence, self.count_table
        )

    def _compute_eta(self, block: Block, coefs: Array) -> Array:
        eta = block.matvec(coefs)
        eta *= self.inverse_sqrt_weights
        if self.offset is not None:
            eta += self.offset
        return eta

    def _compute_deviances_at(self, eta: Array) -> Array:
        return np.asarray(self.family.compute_unit_deviance(self.y, eta) @ self.weights)

    def _compute_magnitudes(self) -> Array:
        """The size of the terms that cancel in each row's deviance, per unit of eta."""
        ratio = self.gradient_scale / self.problem.response_scale
        return np.asarray(self.weights * (1 + np.abs(self.y) * ratio))

    def _is_moderate(self, eta: Array) -> bool:
        """Whether a Hessian at this extrapolated `eta` is worth computing."""
        return bool(np.abs(self.family.apply_inverse_link(eta)).max() < self.max_mean)

    def _make_quadratic(
        self, block: Block, table: Array, eta: Array, is_exact: bool
    ) -> QuadraticSubproblem:
        """Without `is_exact`, the Hessian may be an approximation."""
        return QuadraticSubproblem(block, table, len(eta), self._compute_row_scales(eta))

    def _compute_residuals_at(self, eta: Array) -> Array:
        mean = self.family.apply_inverse_link(eta)
        residuals = self.family.compute_negative_gradient(self.y, mean)
        residuals *= self.problem.sqrt_weights
        return residuals

    def _compute_row_scales(self, eta: Array) -> Array:
        mean = self.family.apply_inverse_link(eta)
        hessian_weights = self.family.compute_hessian_weights(self.y, mean)
        return np.sqrt(np.maximum(hessian_weights, MIN_HESSIAN_WEIGHT * self.gradient_scale))

    def _compute_gradients(self, block: Block, coefs: Array) -> Array:
        """The negative gradients, from the residuals of a few models at a time."""
        width = LANE_COUNT // 2 if self.problem.sample.p < 64 else LANE_COUNT  # small beside X
        count = width * max(MAX_RESIDUAL_ENTRIES // (width * len(self.y)), 1)
        parts = (coefs[start : start + count] for start in range(0, len(coefs), count))
        return np.vstack([block.rmatvec(self.compute_residuals(block, part)) for part in parts])

    def _expand_in_float32(
        self, block: Block, coefs: Array, neg_gradient: Array, eta: Array
    ) -> GradientIncrements | None:
        form = self.family.rational_gradient
        if not (form and self.uses_float32 and isinstance(block, SharedBlock)):
            return None
        terms = compute_increment_terms(form, self.y, eta)
        increments = GradientIncrements(block, coefs, neg_gradient, terms)
        self.uses_float32 = is_float32_accurate(increments.hessian)
        return increments if self.uses_float32 else None

    def _count_batch_lams(self, batch: Batch) -> int:
        """The number of λ values that share the next Hessian."""
        total, is_shared = len(batch.lams), isinstance(batch.block, SharedBlock)
        hessian_count = max(int(total / self.batch_size + (0.3 if is_shared else 0.5)), 1)
        count = math.ceil(total / hessian_count)
        if is_shared and 12 <= count < total:  # unused lanes cost as much as the others
            return LANE_COUNT * round(count / LANE_COUNT)
        return count

    def _solve_with_shared_hessian(self, batch: Batch, out: BatchSolution) -> int:
        """Solve with one Hessian. Returns the number of leading λ values that converged."""
        rows = slice(self._count_batch_lams(batch))
        batch = batch._replace(lams=batch.lams[rows], tolerances=batch.tolerances[rows])
        block, lams, coefs = batch.block, batch.lams, batch.predict_coefs()
        midpoint = coefs[(len(lams) - 1) // 2 : len(lams) // 2 + 1].mean(axis=0, keepdims=True)
        eta = self._compute_eta(block, midpoint)
        if not self._is_moderate(eta):
            return 0
        neg_gradient, table = block.rmatvec(self._compute_residuals_at(eta)), batch.penalty_table
        increments = self._expand_in_float32(block, midpoint, neg_gradient, eta[0])
        if increments:
            quadratic = QuadraticSubproblem(block, table, len(self.y), gram=increments.hessian)
        else:
            quadratic = self._make_quadratic(block, table, eta[0], is_exact=False)
        linear = neg_gradient + quadratic.multiply_hessian(midpoint)
        tolerances = np.maximum(batch.tolerances, 1e-3 * lams * self.problem.min_penalty_weight)
        quadratic.solve(linear, lams, tolerances, coefs)

        iteration = FixedPointIteration(quadratic, lams, linear, coefs, self.gradient_scale)
        compute_gradients = partial(self._compute_gradients, block)
        if isinstance(block, SharedBlock) and not increments:
            iteration.interpolate_step(compute_gradients, LANE_COUNT // 2)
        elif isinstance(block, SparseBlock):
            iteration.interpolate_step(compute_gradients, LANE_COUNT)
        if not (increments and increments.iterate(iteration, batch.tolerances, compute_gradients)):
            iteration.run(compute_gradients, batch.tolerances)
        count = iteration.count
        if quadratic.descent and count == len(lams):  # its lanes hold exactly this many
            self.batch_size = LANE_COUNT
        elif count < len(lams) or iteration.step_count > 12:
            self.batch_size = max(len(lams) * 2 // 3, 1)
        elif iteration.step_count < 10:
            growth = 5 if iteration.step_count < 5 else 3 if iteration.step_count < 7 else 2
            self.batch_size = max(self.batch_size, count * growth * 2 // 3 + 1)
        out.coefs[:count], out.violations[:count] = coefs[:count], iteration.violations[:count]
        return count

    def _solve_damped_newton(self, batch: Batch) -> tuple[BatchSolution, bool]:
        """Solve the batch's first λ. Also returns whether the last step left eta unchanged."""
        block, table = batch.block, batch.penalty_table
        lams, beta = batch.lams[:1], batch.previous_coefs[-1]
        lam, tolerance, scale = lams[0], batch.tolerances[0], self.gradient_scale
        penalty = ElasticNetPenalty(*table)
        magnitudes = self._compute_magnitudes()

        def compute_objective(beta: Array, eta: Array) -> float:
            deviance = self._compute_deviances_at(eta[None])[0]
            return float(deviance / 2 + penalty.compute_value(beta, lam))

        eta = self._compute_eta(block, beta[None])[0]
        value = compute_objective(beta, eta)
        is_stationary, extra_steps, previous_violation = lam > 0, 0, np.inf
        previous_step = np.zeros_like(beta)
        for step in range(MAX_ITERATIONS + 1):
            check_interrupted()
            residuals = self._compute_residuals_at(eta[None])
            neg_gradient = block.rmatvec(residuals)
            violation = compute_max_violations(neg_gradient, beta[None], lams, table)[0]
            has_stalled = 0.9 * previous_violation < violation <= KKT_TOLERANCE * scale / 4
            if is_stationary and (violation <= tolerance or has_stalled):
                break
            extra_steps += violation <= max(tolerance, 1e-10 * scale) and not is_stationary
            if extra_steps > 3 or step == MAX_ITERATIONS:
                break
            previous_violation = violation
            target = violation * min(max(violation / scale, 1e-3), 0.03) + 1e-15 * scale
            targets = np.array([max(target, tolerance / 4) if lam else target])
            trial = self._compute_newton_iterate(batch, beta, eta, neg_gradient, targets)
            if self.count_table and lam:
                trial, previous_step = _extrapolate_steps(beta, trial, previous_step, table)
            new_beta, new_eta = trial[0], self._compute_eta(block, trial)[0]
            is_stationary = lam > 0 or (np.abs(new_eta - eta) <= 1e-3 * (1 + np.abs(eta))).all()
            slack = 1e-14 * (value + magnitudes @ (1 + np.abs(eta)))
            for _ in range(200):
                new_value = compute_objective(new_beta, new_eta)
                if new_value <= value + slack:
                    break
                new_beta, new_eta = (beta + new_beta) / 2, (eta + new_eta) / 2
            beta, eta, value = new_beta, new_eta, new_value
        return BatchSolution(beta[None], None, np.array([violation])), bool(is_stationary)

    def _compute_newton_iterate(
        self, batch: Batch, beta: Array, eta: Array, neg_gradient: Array, tolerances: Array
    ) -> Array:
        """Minimize the quadratic model at `beta`, with Levenberg damping if it is singular."""
        for level in DAMPING_LEVELS:
            table, lams, damping = batch.penalty_table, batch.lams[:1], level * self.gradient_scale
            if damping:
                table = np.vstack([table[:LOWER_BOUND] * lams[0], table[LOWER_BOUND:]])
                table[L2] += damping
                lams = np.ones(1)
            quadratic = self._make_quadratic(batch.block, table, eta, is_exact=True)
            trial = beta[None].copy()
            linear = neg_gradient + quadratic.multiply_hessian(trial) + damping * trial
            violation = quadratic.solve(linear, lams, tolerances, trial)[0]
            # The rounding error of a singular solve shows in its violation and its size.
            is_accurate = violation <= max(30 * tolerances[0], KKT_TOLERANCE * self.gradient_scale)
            if is_accurate and np.abs(trial).max(initial=0) < 1e20:
                return trial
        return beta[None]


def _extrapolate_steps(
    beta: Array, trial: Array, previous_step: Array, table: Array
) -> tuple[Array, Array]:
    """Aitken's limit of steps that shrink slowly, and the next `previous_step`.

    The Hessian holds the negative binomial's θ fixed, so convergence is only linear, with a rate
    near 1 where θ is about to jump.
    """
    step = trial[0] - beta
    rate = step @ previous_step / (previous_step @ previous_step + 1e-300)
    if rate < 0.6:
        return trial, step
    position = np.array([-rate / max(abs(1 - rate), 0.05)])  # in steps, with `trial` at 0
    limit = extrapolate_coefs(np.array([1.0, 0.0]), np.vstack([beta, trial]), position, table)
    return limit, np.zeros_like(step)
