"""The blocks of a whole problem: their screening, and subproblems on working sets of them."""

from functools import cached_property

import numpy as np

from leanfit.penalties.base import L1, LOWER_BOUND, UPPER_BOUND
from leanfit.runtime.arrays import Array
from leanfit.solvers.grouped.basis import GroupBasis, build_basis
from leanfit.solvers.grouped.columns import BasisColumns
from leanfit.solvers.grouped.likelihood import LikelihoodSubproblem
from leanfit.solvers.grouped.subproblem import GramSubproblem, RowSubproblem, Subproblem
from leanfit.solvers.penalized.dense import DenseColumns
from leanfit.solvers.penalized.gram import GramSolver
from leanfit.solvers.penalized.screening import Screening
from leanfit.solvers.penalized.sparse import SparseColumns
from leanfit.solvers.penalized.working_set import WorkingSetSolver


class BlockGradients:
    """What `Screening` needs of the columns, with a block's norm as its gradient."""

    def __init__(self, columns: DenseColumns | SparseColumns, basis: GroupBasis) -> None:
        self.columns, self.basis = columns, basis
        self.magnitudes = basis._replace(values=np.abs(basis.values))

    def compute_exact_gradients(self, residuals: Array, columns: Array) -> Array:
        basis = self.basis.select_blocks(columns)[0]
        gradients = self.columns.compute_exact_gradients(residuals, basis.columns)
        return basis.compute_norms(gradients.T).T

    def estimate_gradients(self, residuals: Array) -> tuple[Array, Array, Array]:
        estimates, factors, errors = self.columns.estimate_gradients(residuals)
        columns = self.basis.columns
        errors = np.broadcast_to(errors, factors.shape)[columns]
        estimates, factors = estimates.take(columns, axis=0), factors[columns]
        if self.basis.is_identity:  # signs do no harm, and make the gradients smooth in λ
            return estimates, factors, errors
        norms = self.basis.compute_norms(estimates, factors)
        return norms, np.ones(len(norms)), self.magnitudes.compute_norms(errors[:, None])[:, 0]


class BlockProblem:
    def __init__(self, base: GramSolver | WorkingSetSolver) -> None:
        self.base, self.basis = base, build_basis(base.problem)
        # Whether a λ without a solution ends the path, and is not an error.
        self.can_fail = self.basis.penalty.is_concave and not base.family.is_least_squares

    @cached_property
    def _columns(self) -> BasisColumns:
        return BasisColumns(self.base.problem, self.basis)

    def make_subproblem(self, blocks: Array) -> tuple[Subproblem, Array]:
        """The problem on these ascending blocks, and the indices of their coordinates."""
        basis, indices = self.basis.select_blocks(blocks)
        if isinstance(self.base, GramSolver):
            return GramSubproblem(self.base, basis), indices
        subproblem_type = (
            RowSubproblem if self.base.family.is_least_squares else LikelihoodSubproblem
        )
        return subproblem_type(self.base, basis, self._columns, indices), indices

    @cached_property
    def null_screening(self) -> Screening | None:
        if isinstance(self.base, GramSolver) or not len(l1 := self.basis.penalty.l1):
            return None
        table = np.zeros((4, len(l1)))
        table[L1], table[LOWER_BOUND], table[UPPER_BOUND] = l1, -np.inf, np.inf
        gradients = BlockGradients(self.base.columns, self.basis)
        return Screening(gradients, table, self.base.null_model.residuals)

    @cached_property
    def null_coefs(self) -> Array:
        if isinstance(self.base, GramSolver):
            return self.basis.project_coefs(np.append(self.base.compute_null_coefs(), 0.0))
        return self.basis.project_coefs(self.base.null_model.coefs)
