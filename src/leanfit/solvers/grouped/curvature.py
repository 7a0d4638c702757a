"""What the objective's curvature at each solution gives: degrees of freedom and local convexity."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.blockwise.penalty import BlockPenalty
from leanfit.solvers.blockwise.variational import factor_with_damping
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.degrees_of_freedom import MAX_DENSE_ENTRIES
from leanfit.solvers.grouped.basis import compute_group_correlations, iterate_groups
from leanfit.solvers.grouped.path import GroupSolver
from leanfit.solvers.grouped.subproblem import RowSubproblem, Subproblem
from leanfit.solvers.penalized.base import PathSolver

MAX_SIZE = 4000  # of a matrix that is factored for each model
DAMPING = 1e-10  # relative to the diagonal, for dependent columns


class LocalModel:
    """The objective near one solution, in the blocks that are nonzero or have no l1 term."""

    def __init__(self, subproblem: Subproblem, coefs: Array, lam: float) -> None:
        penalty = subproblem.make_penalty(lam, coefs)
        is_active = (penalty.sum_blocks(np.abs(coefs)) > 0) | (penalty.l1 == 0)
        self.penalty, self.rows = penalty.select_blocks(is_active)
        self.subproblem, self.point, self.coefs = subproblem, coefs, coefs[self.rows]

    def compute_gram(self) -> Array:
        return self.subproblem.compute_gram(self.point, self.rows)

    def compute_penalty_hessian(self, gram: Array) -> Array:
        """It is block diagonal, and damped relative to the diagonal of `gram`."""
        penalty = self.penalty
        directions, radial, tangential = penalty.compute_hessian(self.coefs)
        blocks = np.arange(len(penalty.l1)).repeat(np.diff(penalty.starts))
        hessian = np.outer((radial - tangential)[blocks] * directions, directions)
        hessian *= blocks[:, None] == blocks
        np.einsum("ii->i", hessian)[:] += tangential[blocks] + DAMPING * gram.diagonal()
        return hessian

    def compute_df(self) -> float:
        """tr((G + C)⁻¹ G) for the Hessians G of the loss and C of the penalty."""
        size, sample = len(self.rows), self.subproblem.problem.sample
        if not size:
            return 0.0
        if size > MAX_SIZE and (not sample.in_memory or size * sample.n > MAX_DENSE_ENTRIES):
            return np.nan
        directions, radial, tangential = self.penalty.compute_hessian(self.coefs)
        if isinstance(self.subproblem, RowSubproblem) and size > sample.n and radial.min() >= 0:
            root = self.subproblem.compute_dense_root(self.point, self.rows)
            floor = DAMPING * np.vecdot(root, root).mean()
            along, across = (1 / np.sqrt(np.maximum(v, floor)) for v in (radial, tangential))
            # With C^(-1/2) applied to the root, an n × n system has the same trace.
            U = _as_block_rows(self.penalty, directions)
            scaled = root * self.penalty.expand_blocks(across, self.coefs)[:, None]
            scaled += U.T @ ((along - across)[:, None] * (U @ root))
            system = scaled.T @ scaled + np.eye(root.shape[1])
            return len(system) - float(_invert_matrix(system).trace())
        gram = self.compute_gram()
        hessian = self.compute_penalty_hessian(gram)
        df = size - np.vdot(hessian, _invert_matrix(gram + hessian))
        is_shrunk = (radial != 0).any() or (tangential * (np.diff(self.penalty.starts) - 1)).any()
        return float(df if is_shrunk else round(df))

    def is_convex(self) -> bool:
        """Whether the loss's curvature exceeds the penalty's largest concavity."""
        penalty, sample = self.penalty, self.subproblem.problem.sample
        shifts = penalty.expand_blocks(penalty.l2 - penalty.decays, self.coefs)
        if (shifts >= 0).all():
            return True
        if np.count_nonzero(shifts < 0) > sample.n:
            return False
        gram = self.compute_gram()
        return not linalg.lapack.dpotrf(gram + np.diag(shifts + DAMPING * gram.diagonal()))[1]


def compute_group_df(solver: PathSolver, models: Coefficients, lams: Array) -> Array:
    """Two rows: each model's df and the total rank of its groups, both without the intercept."""
    assert isinstance(solver, GroupSolver)
    subproblem = _make_subproblem(solver, models.support)
    values = _map_models(subproblem, models, lams, lambda m: (m.compute_df(), len(m.rows)))
    return np.asarray(values.T - solver.problem.fits_intercept)


def find_convex_models(solver: PathSolver, models: Coefficients, lams: Array) -> Array:
    return _map_models(_make_subproblem(solver, models.support), models, lams, LocalModel.is_convex)


def compute_group_reweighting_df(
    solver: PathSolver, models: Coefficients, lams: Array, initial: Coefficients, ridge: Array
) -> Array:
    """The divergence that penalty factors 1/‖b_g‖^γ add through the `initial` fit b, over γ.

    `ridge` is each column's l2 weight in b's penalty. The groups that no model selects count as
    fixed if b has too many coefficients.
    """
    problem, sample = solver.problem, solver.sample
    is_small = sample.is_tall or len(initial.support) <= MAX_SIZE
    subproblem = _make_subproblem(solver, initial.support if is_small else models.support)
    basis = subproblem.basis
    start = basis.project_coefs(problem.standardize_coefs(initial))
    gram, penalty = subproblem.compute_gram(start, np.arange(len(start))), basis.penalty
    # A block's l2 weight has the same ratio to its l1 weight as those of its columns.
    l1 = np.append(np.where(solver.penalty.l1 > 0, solver.penalty.l1, np.inf), np.inf)
    scales = np.append(np.broadcast_to(solver.penalty.scale, sample.p), 1.0)
    firsts = basis.columns[basis.indices[basis.indptr[penalty.starts[:-1]]]]
    l2 = penalty.l1 * basis.units * np.append(ridge, 0)[firsts] / (l1 * scales)[firsts]
    diagonal = penalty.expand_blocks(l2, start) + DAMPING * gram.diagonal()
    sensitivity = np.eye(len(gram)) - _invert_matrix(gram + np.diag(diagonal)) * diagonal
    # The derivative of each block's log ‖X_g b_g‖ in b.
    log_slopes = start if solver.penalty.whitens_groups else _multiply_blocks(subproblem, start)
    log_slopes = log_slopes / penalty.expand_blocks(
        penalty.sum_blocks(start * log_slopes) + 1e-300, start
    )

    def compute_divergence(model: LocalModel) -> float:
        if not len(rows := model.rows):
            return 0.0
        local = model.penalty
        directions, radial, tangential = local.compute_hessian(model.coefs)
        is_penalized = (tangential > local.l2) & (radial <= local.l2)  # the slope is not zero
        forces = _as_block_rows(local, directions).T * (local.l1 * is_penalized)
        responses = _as_block_rows(local, log_slopes[rows]) @ sensitivity[np.ix_(rows, rows)]
        block = gram[np.ix_(rows, rows)]
        system = block + model.compute_penalty_hessian(block)
        return float(np.vdot(_invert_matrix(system) @ forces, responses.T))

    return _map_models(subproblem, models, lams, compute_divergence)


def _multiply_blocks(subproblem: Subproblem, coefs: Array) -> Array:
    """The product with the diagonal blocks of the unweighted Gram matrix."""
    basis, sample = subproblem.basis, subproblem.problem.sample
    products, columns = coefs.copy(), basis.columns[basis.indices]  # one column for each coordinate
    labels = basis.penalty.expand_blocks(np.arange(len(basis.units)), coefs)
    rows = np.flatnonzero(columns < sample.p)
    for members in iterate_groups(rows, labels[rows]):
        factors = basis.values[members]
        correlations = compute_group_correlations(sample, columns[members])
        products[members] = factors * np.matvec(correlations, factors * coefs[members])
    return products


def _make_subproblem(solver: PathSolver, columns: Array) -> Subproblem:
    """On the blocks of `columns`, and those without an l1 term."""
    assert isinstance(solver, GroupSolver)
    basis = solver.basis
    is_listed = np.isin(basis.columns, columns)[basis.indices]
    is_used = np.logical_or.reduceat(is_listed, basis.indptr[basis.penalty.starts[:-1]])
    return solver.blocks.make_subproblem(np.flatnonzero(is_used | (basis.penalty.l1 == 0)))[0]


def _map_models(
    subproblem: Subproblem, models: Coefficients, lams: Array, function: Callable[[LocalModel], Any]
) -> Array:
    def apply_to_row(row: int) -> Any:
        standardized = subproblem.problem.standardize_coefs(models.take([row]))
        coefs = subproblem.basis.project_coefs(standardized)
        return function(LocalModel(subproblem, coefs, lams[row]))

    is_large = len(models.support) > 100
    return np.array(parallel_map(apply_to_row, range(len(lams)), threaded=is_large))


def _as_block_rows(penalty: BlockPenalty, values: Array) -> sparse.csr_array:
    """A matrix with one row for each block, which holds that block's `values`."""
    entries = values, np.arange(len(values)), penalty.starts
    return sparse.csr_array(entries, (len(penalty.l1), len(values)))


def _invert_matrix(matrix: Array) -> Array:
    inverse = np.triu(linalg.lapack.dpotri(factor_with_damping(matrix)[0])[0])
    return np.asarray(inverse + np.triu(inverse, 1).T)
