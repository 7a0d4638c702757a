"""The elastic-net quadratic subproblem on a working set."""

from functools import cached_property

import numpy as np

from leanfit.penalties.base import L1, L2
from leanfit.runtime.arrays import Array
from leanfit.solvers.penalized.active_set import ActiveSetSolver
from leanfit.solvers.penalized.coordinate_descent import CoordinateDescent
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.penalized.problem import extrapolate_coefs
from leanfit.solvers.penalized.simd import LANE_COUNT
from leanfit.solvers.penalized.sparse import SparseBlock
from leanfit.solvers.penalized.woodbury import WoodburySolver

Block = DenseBlock | SparseBlock

# A sparse block uses its Gram matrix up to the first size, and to the second if that is not much
# larger than the block.
MAX_GRAM_SIZE, MAX_TALL_GRAM_SIZE, MAX_GRAM_ENTRY_RATIO = 256, 1000, 4
MAX_FACTOR_SIZE = 8000
MAX_SWEEPS = 50_000
WOODBURY_MAX_COST_RATIO = 10_000  # n³ over a sweep's cost, where coordinate descent breaks even
WOODBURY_NONZEROS_PER_ROW = 1.75
WOODBURY_MIN_NONZEROS = 512  # up to this count the active-set method is faster for any n


class QuadraticSubproblem:
    """β'Gβ / 2 - linear'β plus the penalty, where G = Z diag(row_scales²) Z' for the block's Z.

    A loss whose Hessian has another form passes G as `gram`.
    The active-set method is the default, and the fallback when another method does not converge.
    """

    def __init__(
        self,
        block: Block,
        penalty_table: Array,
        n: int,
        row_scales: Array | None = None,
        gram: Array | None = None,
    ) -> None:
        self.penalty_table, self.n, self.size = penalty_table, n, penalty_table.shape[1]
        self.gram = gram
        self.descent: CoordinateDescent | None = None
        if isinstance(block, DenseBlock) and row_scales is not None and self.size <= n:
            self.gram = block.compute_gram(row_scales)
        elif row_scales is not None:
            block = block.scale_rows(row_scales)
        if isinstance(block, SparseBlock) and gram is None:
            is_tall = self.size**2 <= MAX_GRAM_ENTRY_RATIO * block.values.nnz
            if self.size <= (MAX_TALL_GRAM_SIZE if is_tall else MAX_GRAM_SIZE):
                self.gram = block.compute_gram()
            else:
                self.descent = CoordinateDescent(block, penalty_table)
        self.block = block

    def multiply_hessian(self, coefs: Array) -> Array:
        if self.gram is not None:
            return coefs @ self.gram
        return self.block.rmatvec(self.block.matvec(coefs))

    def solve(self, linear: Array, lams: Array, tolerances: Array, coefs: Array) -> Array:
        """Overwrite the starting values in `coefs`, one row per λ; return the KKT violations."""
        violations, done = np.empty(len(lams)), 0
        while done < len(lams):
            part, batch_violations = slice(done, done + 1), None
            if self._should_use_woodbury(lams[done], coefs[done]):
                batch_violations = self._woodbury.solve(
                    linear, lams[done], tolerances[done], coefs[done]
                )
            if batch_violations is None and self.descent:
                part = slice(done, done + LANE_COUNT)
                batch_violations = self._solve_by_descent(
                    self.descent, linear, lams[part], tolerances[part], coefs[part]
                )
            if batch_violations is None:
                part = slice(done, None)
                batch_violations = self._active_set.solve(
                    self.penalty_table, linear, lams[part], tolerances[part], coefs[part]
                )
            violations[part], done = batch_violations, part.stop or len(lams)
            if done < len(lams):
                history = slice(max(done - 2, 0), done)
                coefs[done : done + LANE_COUNT] = extrapolate_coefs(
                    lams[history],
                    coefs[history],
                    lams[done : done + LANE_COUNT],
                    self.penalty_table,
                )
        return violations

    def refine_coefs(
        self, neg_gradients: Array, lams: Array, tolerances: Array, coefs: Array
    ) -> None:
        """Solve each row of `coefs` approximately, given its negative gradient."""
        if self._should_use_woodbury(lams[-1], coefs[-1]):
            for row in range(len(lams)):
                self._woodbury.refine_coefs(
                    neg_gradients[row], lams[row], tolerances[row], coefs[row]
                )
        elif self.descent:
            for start in range(0, len(lams), LANE_COUNT):
                part = slice(start, start + LANE_COUNT)
                self.descent.refine_coefs(
                    neg_gradients[part], lams[part], tolerances[part], coefs[part], 200
                )
        else:
            self._active_set.refine_coefs(
                self.penalty_table, neg_gradients, lams, tolerances, coefs
            )

    def _solve_by_descent(
        self,
        descent: CoordinateDescent,
        linear: Array,
        lams: Array,
        tolerances: Array,
        coefs: Array,
    ) -> Array | None:
        if self.size > MAX_FACTOR_SIZE:
            return descent.solve(linear, lams, tolerances, coefs, MAX_SWEEPS)
        # Limit coordinate descent to about the cost of a factorization.
        sweeps = 100 + int(self.size**2 * (2 + self.size / 1000) / descent.cost)
        violations = descent.solve(linear, lams, tolerances, coefs, sweeps)
        if (violations <= tolerances).all():
            return violations
        self.gram, self.descent = descent.block.compute_gram(), None
        return None

    def _should_use_woodbury(self, lam: float, beta: Array) -> bool:
        """Whether an l2 term has made the nonzeros far outnumber the rows."""
        min_count = WOODBURY_NONZEROS_PER_ROW * self.n
        if not self.descent:
            min_count = max(min_count, WOODBURY_MIN_NONZEROS)
        if self.gram is not None or self.size <= min_count or not lam:
            return False
        if self.descent and self.n**3 > WOODBURY_MAX_COST_RATIO * self.descent.cost:
            return False
        free_count = np.count_nonzero((beta != 0) | (self.penalty_table[L1] == 0))
        has_l2 = np.count_nonzero(self.penalty_table[L2]) > self.size / 2
        return bool(has_l2 and free_count > min_count)

    @cached_property
    def _active_set(self) -> ActiveSetSolver:
        if self.gram is not None:
            return ActiveSetSolver(self.gram)
        return ActiveSetSolver(self.block.values, implicit=True)

    @cached_property
    def _woodbury(self) -> WoodburySolver:
        return WoodburySolver(self.block, self.penalty_table)
