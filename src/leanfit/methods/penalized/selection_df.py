"""The degrees of freedom that relaxing and adaptive weights add to a penalized fit's.

Degrees of freedom are Σ cov(ŷᵢ, yᵢ) / σ² here, as everywhere.
"""

import numpy as np
from scipy import sparse

from leanfit.families import Family
from leanfit.methods.penalized.curves import Curve, solve_curve
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.degrees_of_freedom import MAX_DENSE_ENTRIES, compute_information_root
from leanfit.solvers.dispatch import choose_solver
from leanfit.solvers.sample import Sample

_LOG_LAM_OFFSETS = np.array([-0.45, -0.15, 0.15, 0.45])


def estimate_search_df(sample: Sample, family: Family, curve: Curve, lam_indices: Array) -> Array:
    """The df of the jumps that an unpenalized refit makes when the selection changes.

    It equals -d E[size] / d log λ, which is estimated from the sizes at nearby λ values.
    """
    sizes = curve.penalized_coefs.is_nonzero.sum(axis=1)[lam_indices]
    lams, df = curve.lams[lam_indices], np.zeros(len(lam_indices))
    is_selective = (sizes > 0) & (lams > 0) & curve.penalty.l1.any()
    if is_selective.any():
        nearby_lams = np.outer(lams[is_selective], np.exp(_LOG_LAM_OFFSETS))
        solver = choose_solver(sample, family, curve.penalty)
        nearby_sizes = solve_curve(solver, nearby_lams.ravel(), (0.0,)).coefs.is_nonzero.sum(axis=1)
        slopes = nearby_sizes.reshape(nearby_lams.shape) @ _LOG_LAM_OFFSETS
        df[is_selective] = np.maximum(-slopes / (_LOG_LAM_OFFSETS @ _LOG_LAM_OFFSETS), 0)
    return df


def compute_reweighting_df(
    sample: Sample,
    family: Family,
    curve: Curve,
    lam_indices: Array,
    initial: Coefficients,
    initial_ridge: Array,
) -> Array:
    """The divergence that penalty factors 1/|b|^γ add through the `initial` fit b, over γ.

    `initial_ridge` is the diagonal Hessian of b's penalty, by column. A GLM is linearized at b.
    The constant that rescales the factors counts as fixed, as it does across folds.
    """
    coefs, penalty = curve.penalized_coefs, curve.penalty
    columns = initial.support
    selected = np.intersect1d(coefs.drop_zero_columns().support, columns)
    if not len(selected):
        return np.zeros(len(lam_indices))
    is_sparse = sample.in_memory and sparse.issparse(sample.data.X)
    if is_sparse and sample.n * len(columns) > MAX_DENSE_ENTRIES:
        columns = selected  # the other coefficients of b count as fixed
    indices = columns.searchsorted(selected)
    gram, sensitivity = _differentiate_initial_fit(
        sample, family, initial, columns, initial_ridge[columns], indices
    )
    sensitivity /= initial.to_dense(sample.p)[0, 1 + selected, None]

    def compute_divergence(lam_index: int) -> float:
        slopes = coefs.slopes[lam_index, coefs.support.searchsorted(selected)]
        is_free = (penalty.lower[selected] < slopes) & (slopes < penalty.upper[selected])
        active = np.flatnonzero(is_free & (slopes != 0))
        block, lam = np.ix_(active, active), curve.lams[lam_index]
        gradient = sample.total_weight * lam * (penalty.l1[selected] * np.sign(slopes))[active]
        return float(np.linalg.solve(gram[block], gradient[:, None] * sensitivity[block]).trace())

    return np.array([compute_divergence(lam_index) for lam_index in lam_indices])


def _differentiate_initial_fit(
    sample: Sample,
    family: Family,
    initial: Coefficients,
    columns: Array,
    ridge: Array,
    indices: Array,
) -> tuple[Array, Array]:
    """G[i, i] and ((G + D)⁻¹ G)[i, i], for the Gram matrix G of `columns` and i = `indices`."""
    if family.is_least_squares and sample.is_tall:
        gram = sample.gram[np.ix_(columns, columns)]
    else:
        Z = compute_information_root(sample, family, initial, columns, is_expected=True)
        if len(columns) > sample.n:  # the Woodbury identity, with an n × n system
            scaled = Z / np.maximum(ridge, 1e-10 * np.einsum("ij,ij->j", Z, Z))
            block = Z[:, indices]
            solution = np.linalg.solve(scaled @ Z.T + np.eye(sample.n), block)
            return _add_jitter(block.T @ block), scaled[:, indices].T @ solution
        gram = Z.T @ Z
    gram = _add_jitter(gram)
    solution = np.linalg.solve(gram + np.diag(ridge), gram[:, indices])
    return gram[np.ix_(indices, indices)], solution[indices]


def _add_jitter(gram: Array) -> Array:
    """Make the matrix invertible, for linearly dependent columns."""
    return gram + np.diag(1e-12 * gram.diagonal())
