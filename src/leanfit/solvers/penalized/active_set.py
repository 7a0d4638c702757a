"""An exact active-set method for β'Gβ / 2 - linear'β plus an elastic-net penalty.

The active coefficients are neither zero nor at a bound. With their signs fixed the objective is
quadratic, so one Cholesky solve minimizes it. A coefficient that reaches zero or a bound is removed
from the set; then the largest KKT violators are added, until none remains.

An l2 term changes the diagonal at every λ. The stale factor then preconditions conjugate gradients
(CG), whose steps need no product with G because the difference is diagonal.
"""

import numpy as np
from scipy.linalg import lapack

from leanfit.penalties.base import L2
from leanfit.runtime.arrays import Array
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers import blas
from leanfit.solvers.penalized import simd
from leanfit.solvers.penalized.active_set_steps import (
    ACTIVE_COUNT,
    EXTRA_CG_STEPS,
    ITERATION_COUNT,
    LAM_INDEX,
    compute_neg_gradient,
    minimize_on_active_set,
    update_active_set,
)
from leanfit.solvers.penalized.cholesky import APPEND_WIDTH, append_columns
from leanfit.solvers.penalized.problem import compute_kkt_violations
from leanfit.solvers.penalized.simd import add_products, store_line, zero_line

WORK_PER_CALL = 2e8  # entries read between returns to Python, where interrupts are handled


class ActiveSetSolver:
    """G is `matrix`, or `matrix @ matrix.T` if `implicit`. The factor is reused across solves."""

    def __init__(self, matrix: Array, implicit: bool = False) -> None:
        size = len(matrix)
        self.matrix, self.implicit = matrix, implicit
        self.factor = np.empty((0, 0))
        self.active = np.empty(size, dtype=np.intp)
        self.signs, self.shifts = np.zeros(size), np.zeros(size)
        line_count = size + 1 + (matrix.shape[1] if implicit else 0)
        vectors = simd.allocate_vectors(line_count // 2 + 1, dtype=float)
        self.scratch = vectors.reshape(-1, APPEND_WIDTH)[:line_count]
        self.state = np.zeros(4, dtype=np.intp)

    def set_matrix(self, matrix: Array) -> None:
        """Reuse the workspace for another `matrix` of the same shape."""
        self.matrix = matrix
        self.state.fill(0)

    def solve(
        self, penalty_table: Array, linear: Array, lams: Array, tolerances: Array, coefs: Array
    ) -> Array:
        """Fill `coefs` along a path that starts from its first row; return each row's violation."""
        return self._run_kernel(penalty_table, linear, lams, tolerances, coefs, True)

    def refine_coefs(
        self,
        penalty_table: Array,
        neg_gradients: Array,
        lams: Array,
        tolerances: Array,
        coefs: Array,
    ) -> None:
        """Take one active-set iteration for each row of `coefs`, given its negative gradient."""
        self._run_kernel(penalty_table, neg_gradients, lams, tolerances, coefs, False)

    def estimate_min_eigenvalue(self) -> float:
        """Estimate the smallest eigenvalue of G on the current active set."""
        count = self.state[ACTIVE_COUNT]
        return lapack.dpocon(self.factor[:count, :count].T, 1.0, "L")[0] if count else 1.0

    def _run_kernel(
        self,
        penalty_table: Array,
        linear: Array,
        lams: Array,
        tolerances: Array,
        coefs: Array,
        is_path: bool,
    ) -> Array:
        violations = np.empty(len(lams))
        workspace, fitted = np.empty((10, len(self.matrix))), np.empty(self.matrix.shape[1])
        self.state[LAM_INDEX] = self.state[ITERATION_COUNT] = 0
        while self.state[LAM_INDEX] < len(lams):
            check_interrupted()
            if len(self.factor) < len(self.matrix):
                self._grow_factor(coefs[self.state[LAM_INDEX], None] if is_path else coefs)
            run_interruptibly(lambda matrix: _solve_lams(
                matrix, self.implicit, penalty_table, linear, is_path, lams, tolerances, coefs,
                violations, self.factor, self.active, self.signs, self.shifts, self.scratch,
                self.state, workspace, fitted, WORK_PER_CALL,
            ), self.matrix)  # fmt: skip
        return violations

    def _grow_factor(self, coefs: Array) -> None:
        size, count = len(self.matrix), self.state[ACTIVE_COUNT]
        if self.implicit:
            required = (coefs != 0).sum(axis=1).max() + 48
            if required <= len(self.factor):
                return
            size = min(size, required + required // 2 + 48)
        stride = (size + APPEND_WIDTH) | 1  # odd, to avoid cache conflicts along a column
        factor = np.empty((size, stride))
        factor[:count, :count] = self.factor[:count, :count]
        self.factor = factor


@non_allocating_kernel
def _solve_lams(
    matrix: Array,
    implicit: bool,
    penalty_table: Array,
    linear: Array,
    is_path: bool,
    lams: Array,
    tolerances: Array,
    coefs: Array,
    violations: Array,
    factor: Array,
    active: Array,
    signs: Array,
    shifts: Array,
    scratch: Array,
    state: Array,
    workspace: Array,
    fitted: Array,
    budget: float,
) -> None:
    """Solve each λ in turn, until the work `budget` or the capacity of `factor` is exhausted."""
    p, width = matrix.shape
    neg_gradient, previous, predicted = workspace[0], workspace[1], workspace[2]
    subgradient, vectors, new_vectors = workspace[3], workspace[4:], scratch[p + 1 :]
    count, first, work = state[ACTIVE_COUNT], state[LAM_INDEX], 0.0
    iteration_count, lam, lam_step = state[ITERATION_COUNT], 0.0, 0.0
    for i in range(first, len(lams)):
        beta, tolerance, is_current = coefs[i], tolerances[i] / 8, is_path & (i > first)
        lam, lam_step, previous_step = lams[i], lams[i] - lam if is_current else 0.0, lam_step
        if is_current:
            blas.copy(p, coefs[i - 1], 1, beta, 1)
            # For a fixed active set the gradient is linear in λ, which predicts the next entries.
            ratio = min(lam_step / previous_step, 2.0) if previous_step else 0.0
            for j in range(p):
                value = neg_gradient[j]
                predicted[j] = value + ratio * (value - previous[j]) if ratio else value
                previous[j] = value
        stall_count, checksum = 0, -1
        while True:
            if not is_path:
                blas.copy(p, linear[i], 1, neg_gradient, 1)
            elif not is_current:
                compute_neg_gradient(neg_gradient, matrix, implicit, linear, beta, count, fitted)
            violation = violations[i] = compute_kkt_violations(
                subgradient, neg_gradient, beta, lam, penalty_table
            )
            if (violation <= tolerance) | (violation == np.inf) | (iteration_count > 1000 + 20 * p):
                break
            if (work > budget) | ((work > 0) & (count == len(factor)) & (count < p)):
                state[ACTIVE_COUNT], state[LAM_INDEX] = count, i
                state[ITERATION_COUNT] = iteration_count
                return
            if state[EXTRA_CG_STEPS] > 8 + count // 12:
                count = state[EXTRA_CG_STEPS] = 0
            if is_current:
                compute_kkt_violations(subgradient, predicted, beta, lam, penalty_table)
            count, forced_stop, stop = update_active_set(
                subgradient, beta, tolerance, penalty_table, factor, active, count, signs
            )
            for start in range(count, stop, APPEND_WIDTH):
                end = count + min(APPEND_WIDTH, stop - start)
                work += count * (count + implicit * width)
                for slot in range(end):
                    store_line(scratch, slot, zero_line(scratch))
                for lane in range(end - count):
                    active[count + lane] = active[start + lane]
                for lane in range(end - count):
                    j = active[count + lane]
                    shifts[j] = lam * penalty_table[L2, j]
                    if implicit:
                        blas.copy(width, matrix[j], 1, new_vectors[0, lane:], APPEND_WIDTH)
                    else:
                        for slot in range(end):
                            scratch[slot, lane] = matrix[j, active[slot]]
                if implicit:
                    add_products(matrix, active[:end], 0, new_vectors, scratch)
                count = append_columns(factor, active, count, end, forced_stop, shifts, scratch)
            count, steps = minimize_on_active_set(
                neg_gradient, beta, lam, tolerance, penalty_table, factor, active, count, signs,
                shifts, vectors, state,
            )  # fmt: skip
            work += 1.0 + p * width + steps * count * count
            if not is_path:
                break
            iteration_count += 1
            is_current = False
            # Iterations that leave the active set unchanged are limited by rounding error.
            old_checksum, checksum = checksum, 0
            for slot in range(count):
                j = active[slot]
                checksum += (j + 1) * (j + 7919)
            if checksum == old_checksum:
                stall_count += 1
                if stall_count > 2:
                    tolerance *= 2
        iteration_count = 0
    state[ACTIVE_COUNT], state[LAM_INDEX] = count, len(lams)
