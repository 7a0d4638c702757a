"""Newton steps through an n × n system, for an l2 term with many more nonzeros than rows.

With M the free columns and D their l2 diagonal, the Woodbury identity gives (D + MM')⁻¹ from the
factor of I + M'D⁻¹M, which is additive in the columns. So a step may add or remove any number of
them: a primal-dual active-set method. It is fast from a warm start, but may not converge.
"""

import numpy as np

from leanfit.penalties.base import L1, L2, LOWER_BOUND, UPPER_BOUND
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers import blas
from leanfit.solvers.blas import LOWER, NO_TRANSPOSE, TRANSPOSED
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.penalized.problem import compute_max_violations
from leanfit.solvers.penalized.sparse import SparseBlock

MAX_ITERATIONS = 30


class WoodburySolver:
    def __init__(self, block: DenseBlock | SparseBlock, penalty_table: Array) -> None:
        self.block, self.penalty_table = block, penalty_table
        # A column without an l2 term gets a small one in the Hessian, which only damps its steps.
        self.ridge = np.where(
            penalty_table[L2] > 0, penalty_table[L2], 1e-6 * np.median(penalty_table[L2])
        )
        self.is_included = np.zeros(block.values.shape[0], dtype=bool)
        self.row_gram, self.factor = np.zeros((2, block.values.shape[1], block.values.shape[1]))
        self.factored_lam = 0.0

    def solve(self, linear: Array, lam: float, tolerance: float, coefs: Array) -> Array | None:
        """Overwrite `coefs` and return the KKT violation, or None on failure to converge."""
        for _ in range(4):
            neg_gradient = (linear - self.block.rmatvec(self.block.matvec(coefs[None])))[0]
            if (max_violation := self._compute_violation(neg_gradient, coefs, lam)) <= tolerance:
                return max_violation
            if not self.refine_coefs(neg_gradient, lam, tolerance / 2, coefs):
                break
        return None

    def refine_coefs(self, neg_gradient: Array, lam: float, tolerance: float, coefs: Array) -> bool:
        """Iterate until the updated gradient meets `tolerance`. Failure leaves `coefs` intact."""
        penalty_table, beta = self.penalty_table, coefs.copy()
        threshold, diagonal = lam * penalty_table[L1], lam * self.ridge
        free = (
            (beta != 0) & (penalty_table[LOWER_BOUND] < beta) & (beta < penalty_table[UPPER_BOUND])
        )
        signs = np.sign(beta)
        for _ in range(MAX_ITERATIONS):
            check_interrupted()
            low = np.where(threshold * signs > 0, 0, penalty_table[LOWER_BOUND])
            high = np.where(threshold * signs < 0, 0, penalty_table[UPPER_BOUND])
            clipped = np.minimum(np.maximum(beta, low), high)
            is_feasible = clipped == beta
            if is_feasible.all() and self._compute_violation(neg_gradient, beta, lam) <= tolerance:
                coefs[:] = beta
                return True
            smooth_gradient = neg_gradient - lam * penalty_table[L2] * beta
            signs = np.where(free, signs, np.sign(np.where(beta == 0, smooth_gradient, beta)))
            residual = smooth_gradient - threshold * signs
            movable = np.where(
                residual > 0, beta < penalty_table[UPPER_BOUND], beta > penalty_table[LOWER_BOUND]
            )
            free = is_feasible & (
                free | (movable & ((beta != 0) | (np.abs(smooth_gradient) > threshold)))
            )
            if not self._update_factor(free, lam):
                break
            fitted = self.block.matvec(np.where(free, residual / diagonal, clipped - beta)[None])
            _solve_factored(self.factor, fitted[0])
            change = self.block.rmatvec(lam * fitted)[0]
            beta = np.where(free, beta + (residual - change) / diagonal, clipped)
            neg_gradient = neg_gradient - change
        return False

    def _compute_violation(self, neg_gradient: Array, beta: Array, lam: float) -> Array:
        return np.asarray(
            compute_max_violations(
                neg_gradient[None], beta[None], np.array([lam]), self.penalty_table
            )
        )

    def _update_factor(self, free: Array, lam: float) -> bool:
        changes = [(1.0, free & ~self.is_included), (-1.0, self.is_included & ~free)]
        for sign, mask in changes:
            if len(changed := np.flatnonzero(mask)):
                self.block.add_row_gram(self.row_gram, changed, self.ridge[changed] ** -0.5, sign)
                self.factored_lam = 0.0
        self.is_included = free
        if self.factored_lam != lam and _factorize_shifted(self.row_gram, lam, self.factor):
            self.factored_lam = lam
        return self.factored_lam == lam


@kernel
def _factorize_shifted(matrix: Array, shift: float, factor: Array) -> bool:
    n, info = len(matrix), np.zeros(1, dtype=np.int32)
    for i in range(n):
        blas.copy(n - i, matrix[i, i:], 1, factor[i, i:], 1)
        factor[i, i] += shift
    blas.potrf(LOWER, n, factor, n, info)
    result: bool = info[0] == 0
    return result


@kernel
def _solve_factored(factor: Array, vector: Array) -> None:
    n = len(factor)
    blas.trsv(LOWER, NO_TRANSPOSE, NO_TRANSPOSE, n, factor, n, vector, 1)
    blas.trsv(LOWER, TRANSPOSED, NO_TRANSPOSE, n, factor, n, vector, 1)
