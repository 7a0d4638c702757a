"""The problem on a working set of blocks."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse

from leanfit.runtime.arrays import Array
from leanfit.solvers.blockwise.dual_iterate import DualProblem
from leanfit.solvers.blockwise.dual_path import solve_dual_path, suits_dual_method
from leanfit.solvers.blockwise.penalty import BlockPenalty
from leanfit.solvers.grouped.basis import GroupBasis
from leanfit.solvers.grouped.columns import BasisColumns
from leanfit.solvers.grouped.hessian import (
    Hessian,
    wrap_dense_rows,
    wrap_gram,
    wrap_sparse_rows,
)
from leanfit.solvers.grouped.iteration import MAX_NEWTON_SIZE, minimize_along_path
from leanfit.solvers.grouped.loss import CompiledLoss
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.penalized.gram import GramSolver
from leanfit.solvers.penalized.losses import BatchSolution, SquaredErrorLoss
from leanfit.solvers.penalized.newton import NewtonLoss
from leanfit.solvers.penalized.problem import KKT_TOLERANCE, StandardizedProblem
from leanfit.solvers.penalized.quadratic import Block
from leanfit.solvers.penalized.sparse import SparseBlock, SparseColumns
from leanfit.solvers.penalized.working_set import WorkingSetSolver

MAX_DENSIFIED_ENTRIES = 2**20  # of sparse rows, up to which BLAS is faster than SciPy's products


class Subproblem(ABC):
    """Coefficients are coordinates in `basis`. The methods here suit squared error."""

    def __init__(self, problem: StandardizedProblem, basis: GroupBasis) -> None:
        self.problem, self.basis = problem, basis
        self.stall_tolerance = KKT_TOLERANCE * problem.gradient_scale / 4

    @abstractmethod
    def compute_gram(self, coefs: Array, rows: Array) -> Array:
        """The Hessian of the loss at `coefs`, in the coordinates `rows`."""

    @property
    @abstractmethod
    def quadratic(self) -> tuple[Hessian, Array]:
        """The Hessian, and the negative gradient at zero."""

    def make_penalty(self, lam: float, coefs: Array) -> BlockPenalty:
        """The penalty whose KKT conditions a solution `coefs` satisfies."""
        return self.basis.penalty.multiply(lam)

    def solve_batch(
        self, lams: Array, tolerances: Array, coefs: Array, history_count: int
    ) -> BatchSolution:
        """As `solve_lams`, with a positive `history_count`."""
        violations = self.solve_lams(lams, tolerances, coefs, history_count)
        return BatchSolution(coefs[history_count:], None, violations)

    def solve_lams(self, lams: Array, tolerances: Array, coefs: Array, history_count: int) -> Array:
        """As `minimize_along_path`."""
        (hessian, linear), penalty = self.quadratic, self.basis.penalty
        loss = CompiledLoss(np.zeros(len(linear)), linear)
        table = penalty.make_table(self.basis.curvatures)
        return minimize_along_path(
            loss, hessian, penalty.starts, table, lams, tolerances, self.stall_tolerance, coefs,
            history_count,
        )  # fmt: skip


class GramSubproblem(Subproblem):
    """Squared error, from the moments."""

    def __init__(self, base: GramSolver, basis: GroupBasis) -> None:
        super().__init__(base.problem, basis)
        gram, columns = base.gram, basis.columns
        gram = gram if len(columns) == len(gram) else gram[np.ix_(columns, columns)]
        self.gram = (
            gram if basis.is_identity else basis.transform_rows(basis.transform_rows(gram).T)
        )
        self.linear = basis.transform_rows(base.linear[0, columns, None])[:, 0]

    def compute_gram(self, coefs: Array, rows: Array) -> Array:
        return np.asarray(self.gram[np.ix_(rows, rows)])

    @property
    def quadratic(self) -> tuple[Hessian, Array]:
        return wrap_gram(self.gram), self.linear


class RowSubproblem(Subproblem):
    """Squared error, from the rows. Creating one invalidates the last with the same `columns`."""

    def __init__(
        self, base: WorkingSetSolver, basis: GroupBasis, columns: BasisColumns, indices: Array
    ) -> None:
        """`indices` are those of the coordinates of `basis` in `columns`."""
        super().__init__(base.problem, basis)
        self.base, self.loss, self.columns = base, base.loss, columns
        self.row_count = base.sample.n
        # Sparse rows are transformed in the products only, because groups would fill them in.
        self.vectors = basis.to_sparse() if isinstance(base.columns, SparseColumns) else None
        is_dense = self.vectors is None
        self.block = (
            columns.load_block(indices) if is_dense else base.columns.load_block(basis.columns)
        )

    def solve_batch(
        self, lams: Array, tolerances: Array, coefs: Array, history_count: int
    ) -> BatchSolution:
        penalty, start = self.basis.penalty, coefs[history_count - 1]
        if not (
            suits_dual_method(penalty, start, (1, self.row_count)) and (dual := self._dual_problem)
        ):
            return super().solve_batch(lams, tolerances, coefs, history_count)
        violations, residuals = solve_dual_path(dual, lams, tolerances, coefs, history_count)
        if (count := history_count + len(violations)) == len(lams):
            return BatchSolution(coefs[history_count:], residuals[:, 0], violations)
        violations = np.append(violations, self.solve_lams(lams, tolerances, coefs, count))
        return BatchSolution(coefs[history_count:], None, violations)

    @cached_property
    def _rounded(self) -> Array:
        return self.columns.round_rows(self.block.values)

    @property
    def _dual_problem(self) -> DualProblem | None:
        if self.vectors is not None:
            return None
        assert isinstance(self.loss, SquaredErrorLoss | NewtonLoss)
        rows, max_norm = (
            (self.block.values, self._rounded),
            float(self.basis.curvatures.max() ** 0.5),
        )
        return DualProblem(*rows, *self.basis.penalty[:3], self.loss.y[None], max_norm)

    def compute_residuals(self, coefs: Array) -> Array:
        """One row for each row of `coefs`."""
        if (
            self.vectors is None
            and 3 * len(used := coefs.any(axis=0).nonzero()[0]) < self.basis.size
        ):
            return self.loss.compute_residuals(DenseBlock(self.block.values[used]), coefs[:, used])
        return self.loss.compute_residuals(self.block, self._to_block_coefs(coefs))

    def compute_neg_gradient(self, coefs: Array) -> Array:
        gradient = self.block.rmatvec(self.compute_residuals(coefs[None]))[0]
        return np.asarray(gradient if self.vectors is None else self.vectors @ gradient)

    def compute_gram(self, coefs: Array, rows: Array) -> Array:
        if self.vectors is None or len(rows) * self.row_count <= MAX_DENSIFIED_ENTRIES:
            root = self.compute_dense_root(coefs, rows)
            return np.asarray(root @ root.T)
        return np.asarray(self._multiply_root(self._compute_root(coefs))[np.ix_(rows, rows)])

    def compute_dense_root(self, coefs: Array, rows: Array) -> Array:
        """R with R R' = `compute_gram`."""
        if self.vectors is not None:
            return self._transform_root(self._compute_root(coefs)).get_dense_columns(rows)
        used = np.union1d(rows, coefs.nonzero()[0])
        root = self.loss.compute_hessian_root(DenseBlock(self.block.values[used]), coefs[used])
        return root.get_dense_columns(used.searchsorted(rows))

    @cached_property
    def quadratic(self) -> tuple[Hessian, Array]:
        linear = self.compute_neg_gradient(np.zeros(self.basis.size))
        return self._make_hessian(self.block), linear

    def _to_block_coefs(self, coefs: Array) -> Array:
        return coefs if self.vectors is None else self.basis.expand_coefs(coefs)

    def _compute_root(self, coefs: Array) -> Block:
        return self.loss.compute_hessian_root(self.block, self._to_block_coefs(coefs[None])[0])

    def _multiply_root(self, root: Block) -> Array:
        gram = root.compute_gram(np.ones(root.values.shape[1]))
        return gram if self.vectors is None else np.asarray(self.vectors @ (self.vectors @ gram).T)

    def _transform_root(self, root: Block) -> Block:
        if self.vectors is None or self.basis.is_identity:
            return root
        if isinstance(root, DenseBlock):
            return DenseBlock(self.basis.transform_rows(root.values))
        values = sparse.csr_array(self.vectors @ root.values)
        return SparseBlock(values, self.vectors @ root.centers, root.sqrt_weights)

    def _count_transformed_entries(self, block: SparseBlock) -> int:
        return int(np.diff(block.values.indptr)[self.basis.indices].sum())

    def _make_hessian(self, root: Block) -> Hessian:
        size, row_count = root.values.shape
        if isinstance(root, SparseBlock):
            entry_count = self._count_transformed_entries(root)
            uses_gram = size <= MAX_NEWTON_SIZE and size * size <= 8 * entry_count
        else:
            uses_gram = size <= min(row_count, MAX_NEWTON_SIZE)
        if uses_gram:
            return wrap_gram(self._multiply_root(root))
        root = self._transform_root(root)
        if isinstance(root, SparseBlock):
            return wrap_sparse_rows(root)
        return wrap_dense_rows(root.values, self._rounded if root is self.block else None)
