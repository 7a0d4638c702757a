"""A ridge penalty on more columns than rows, solved in the row space of X.

For any loss the ridge solution is a linear combination of the rows, and the penalty is invariant
under rotation. So at most n principal components replace all the penalized columns.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from leanfit.penalties.base import L2, LOWER_BOUND, UPPER_BOUND
from leanfit.runtime.arrays import EPS, Array
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.penalized.losses import Batch, BatchSolution, Loss
from leanfit.solvers.penalized.problem import compute_max_violations


def solve_in_row_space(loss: Loss, batch: Batch) -> BatchSolution | None:
    """As `Loss.solve_batch`. None if the row Gram matrix is too ill-conditioned."""
    block, table, lams, tolerances, previous_lams, previous_coefs = batch
    penalized, unpenalized = np.flatnonzero(table[L2]), np.flatnonzero(table[L2] == 0)
    inverse_l2 = 1 / np.where(table[L2] > 0, table[L2], np.inf)
    row_gram = np.zeros((block.values.shape[1],) * 2)
    block.add_row_gram(row_gram, penalized, np.sqrt(inverse_l2[penalized]))
    eigenvalues, eigenvectors = run_interruptibly(partial(np.linalg.eigh, UPLO="U"), row_gram)
    is_positive = eigenvalues > len(eigenvalues) * EPS * eigenvalues[-1]
    eigenvalues, eigenvectors = eigenvalues[is_positive], eigenvectors[:, is_positive]
    rank = len(eigenvalues)

    values = np.vstack([eigenvectors.T, block.get_dense_columns(unpenalized)])
    reduced_block = DenseBlock(np.ascontiguousarray(values))
    reduced_table = np.zeros((4, len(values)))
    reduced_table[L2, :rank] = 1 / eigenvalues
    reduced_table[LOWER_BOUND, :rank], reduced_table[UPPER_BOUND, :rank] = -np.inf, np.inf
    reduced_table[:, rank:] = table[:, unpenalized]
    components = _map_columns(
        lambda c: block.matvec(c * (table[L2] > 0)) @ eigenvectors, previous_coefs
    )
    starts = np.hstack([components, previous_coefs[:, unpenalized]])
    reduced_batch = Batch(reduced_block, reduced_table, lams, tolerances / 4, previous_lams, starts)
    reduced_coefs = loss.solve_batch(reduced_batch).coefs

    def expand_components(components: Array) -> Array:
        expanded = block.rmatvec(components / eigenvalues @ eigenvectors.T)
        expanded *= inverse_l2
        return expanded

    coefs = _map_columns(expand_components, reduced_coefs[:, :rank])
    coefs[:, unpenalized] = reduced_coefs[:, rank:]
    residuals = loss.compute_residuals(block, coefs)
    # The ridge conditions hold for each output separately.
    neg_gradients = block.rmatvec(residuals.reshape(-1, len(row_gram)))
    rows = np.ascontiguousarray(coefs.swapaxes(1, -1)).reshape(neg_gradients.shape)
    violations = compute_max_violations(
        neg_gradients, rows, lams.repeat(len(rows) // len(lams)), table
    )
    violations = np.linalg.norm(violations.reshape(len(lams), -1), axis=1)
    has_converged = (violations <= 4 * tolerances).all()
    return BatchSolution(coefs, residuals, violations) if has_converged else None


def _map_columns(function: Callable[[Array], Array], coefs: Array) -> Array:
    """Apply a function of (models, columns) to each output of (models, columns[, outputs])."""
    swapped = coefs.swapaxes(1, -1)
    result = function(swapped.reshape(-1, coefs.shape[1]))
    return result.reshape(*swapped.shape[:-1], -1).swapaxes(1, -1)
