"""A test for separation: a direction in which the likelihood increases without a maximum."""

import numpy as np
lazy from scipy import optimize

from leanfit.penalties.base import LOWER_BOUND, UPPER_BOUND
from leanfit.runtime.arrays import Array
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.solvers.penalized.quadratic import Block

# For standardized columns. The first preselects eigenvectors, the second decides the rank.
MAX_NULL_EIGENVALUE = 1e-8
MAX_NULL_SINGULAR_VALUE = 1e-11
MAX_DIRECTION_SIZE = 1e5  # keeps the linear program from amplifying rounding error


def has_separating_direction(
    block: Block, penalty_table: Array, signs: Array, inverse_sqrt_weights: Array
) -> bool:
    """Whether a direction within the bounds changes some eta, and each only as `signs` allows.

    A sign of 1 or -1 lets that row's eta increase or decrease, and 0 keeps it constant.
    """
    is_fixed = signs == 0
    basis = _compute_null_space(block, is_fixed)
    if not len(basis):
        return False
    changes = (block.matvec(basis) * (signs * inverse_sqrt_weights))[:, ~is_fixed].T
    if np.abs(changes).max() * MAX_DIRECTION_SIZE < 1e-3:  # exactly dependent columns
        return False
    has_lower, has_upper = np.isfinite(penalty_table[[LOWER_BOUND, UPPER_BOUND]])
    matrix = np.vstack([changes, basis.T[has_lower], -basis.T[has_upper]])
    upper = np.full(len(matrix), np.inf)
    upper[: len(changes)] = 1
    # The largest total change is at least 1 under separation, and otherwise 0.
    result = optimize.milp(
        -changes.sum(axis=0),
        constraints=optimize.LinearConstraint(matrix, 0, upper),
        bounds=optimize.Bounds(-MAX_DIRECTION_SIZE, MAX_DIRECTION_SIZE),
    )
    return bool(result.success and -result.fun > 0.5)


def _compute_null_space(block: Block, is_fixed: Array) -> Array:
    """Orthonormal directions, one in each row, that leave eta constant where `is_fixed`."""
    gram = block.compute_gram(is_fixed.astype(float))
    eigenvalues, eigenvectors = run_interruptibly(np.linalg.eigh, gram)
    basis: Array = np.ascontiguousarray(eigenvectors[:, eigenvalues < MAX_NULL_EIGENVALUE].T)
    if not len(basis):
        return basis
    # The Gram matrix cannot tell a small singular value from zero, but the rows can.
    changes = np.vstack([block.matvec(basis).T[is_fixed], np.zeros((len(basis), len(basis)))])
    _, singular_values, rotation = np.linalg.svd(changes, full_matrices=False)
    basis = rotation[singular_values < MAX_NULL_SINGULAR_VALUE] @ basis
    return np.asarray(basis)
