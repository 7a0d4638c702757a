"""Ridge regression on many sparse columns, by one Lanczos sequence for every λ.

After scaling the columns so that the penalty is λI, the shifted systems (G + λI) β = linear share
one Krylov space, in which G is tridiagonal.
"""

import numpy as np
from scipy.linalg import eigh_tridiagonal

from leanfit.penalties.base import L2
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.penalized.losses import Batch, BatchSolution, Loss
from leanfit.solvers.penalized.problem import compute_max_violations

MAX_ITERATIONS = 1000
MAX_BASIS_ENTRIES = 2**25


def solve_in_krylov_space(loss: Loss, batch: Batch) -> BatchSolution | None:
    """As `Loss.solve_batch`, for squared error. None if the basis reaches its size limit."""
    block, penalty_table, lams, tolerances = batch[:4]
    if not penalty_table.size:
        return None
    scales = 1 / np.sqrt(penalty_table[L2])
    vector = block.rmatvec(loss.compute_residuals(block, np.zeros((1, len(scales)))))[0] * scales
    if not (initial_norm := np.linalg.norm(vector)):
        return None
    basis = np.empty((min(MAX_ITERATIONS, MAX_BASIS_ENTRIES // len(scales) + 1), len(scales)))
    diagonal, off_diagonal = np.zeros((2, len(basis)))
    # For each λ: the last pivot of the tridiagonal system, and the residual norm.
    norm = initial_norm
    pivots = np.full(len(lams), np.inf)
    residual_norms = np.full(len(lams), initial_norm)
    for step in range(len(basis)):
        check_interrupted()
        basis[step] = vector / norm
        vector = block.rmatvec(block.matvec(basis[step, None] * scales))[0] * scales
        if step:
            vector -= norm * basis[step - 1]
        diagonal[step] = basis[step] @ vector
        vector -= diagonal[step] * basis[step]
        pivots = diagonal[step] + lams - norm**2 / pivots
        norm = off_diagonal[step] = np.linalg.norm(vector)
        residual_norms *= norm / pivots
        if (np.abs(residual_norms) * np.abs(vector / scales).max() <= tolerances / 2 * norm).all():
            break
    else:
        return None
    eigenvalues, eigenvectors = eigh_tridiagonal(diagonal[: step + 1], off_diagonal[:step])
    coefs = (
        (initial_norm * eigenvectors[0] / (eigenvalues + lams[:, None]))
        @ eigenvectors.T
        @ basis[: step + 1]
    )
    coefs *= scales
    residuals = loss.compute_residuals(block, coefs)
    violations = compute_max_violations(block.rmatvec(residuals), coefs, lams, penalty_table)
    return (
        BatchSolution(coefs, residuals, violations)
        if (violations <= 4 * tolerances).all()
        else None
    )
