"""The effective degrees of freedom of a penalised fit: the trace of its hat matrix."""

import numpy as np

from leanfit.families import Family
from leanfit.families.cox import Cox
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.runtime.threads import parallel_map
from leanfit.solvers import blas
from leanfit.solvers.blas import LOWER, NO_TRANSPOSE
from leanfit.solvers.blocks import gather_block
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.sample import Sample

MAX_DENSE_ENTRIES = 2e7


def compute_effective_df(
    sample: Sample, family: Family, model: Coefficients, active: Array, curvature: Array
) -> float:
    """The df of the `active` columns, where the penalty has the Hessian `curvature`.

    That is a matrix or its diagonal, on the scale of the total weight. The result is NaN
    if a dense copy of those columns would exceed MAX_DENSE_ENTRIES.
    """
    is_ridge = curvature.ndim == 1 and (curvature >= 0).all()
    if family.is_least_squares and sample.is_tall:
        gram = gather_block(sample.gram, active, active, np.empty((len(active), len(active))))
    elif len(active) > 2000 and sample.n * len(active) > MAX_DENSE_ENTRIES:
        return np.nan
    else:
        Z = compute_information_root(sample, family, model, active)
        if is_ridge and len(active) > sample.n:
            Z /= np.sqrt(np.maximum(curvature, 1e-10 * np.einsum("ij,ij->j", Z, Z)))
            return compute_hat_trace(Z @ Z.T, np.ones(sample.n))
        gram = Z.T @ Z
    if is_ridge:
        return compute_hat_trace(gram, np.maximum(curvature, 1e-12 * gram.diagonal()))
    hessian = gram + (np.diag(curvature) if curvature.ndim == 1 else curvature)
    hessian += np.diag(1e-12 * gram.diagonal())  # for linearly dependent columns
    return float(np.linalg.solve(hessian, gram).trace())


def has_ridge_path_df(sample: Sample, family: Family, ridge: Array, lams: Array) -> bool:
    """Whether `compute_ridge_path_df` applies, and saves work."""
    is_served_by_gram = family.is_least_squares and sample.is_tall
    is_in_range = 0 < sample.n * len(ridge) <= MAX_DENSE_ENTRIES and ridge.all() and lams.all()
    return bool(is_in_range and len(lams) > 1 and not family.is_survival and not is_served_by_gram)


def compute_ridge_path_df(
    sample: Sample, family: Family, models: Coefficients, ridge: Array, lams: Array
) -> Array:
    """`compute_effective_df` at each curvature λ × `ridge`, where all of the support is active.

    One copy of the columns serves every model or, if they outnumber the rows, one n × n matrix.
    """
    Z = sample.get_centered_block(models.support)
    Z /= np.sqrt(ridge)
    row_gram = Z @ Z.T if len(ridge) > sample.n else None
    etas = sample.compute_linear_predictor(models).T

    def compute_model_df(model: int) -> float:
        weights = _compute_row_weights(sample, family, etas[model], is_expected=False)
        fractions, roots = sample.intercept * weights / weights.sum(), np.sqrt(weights)
        if row_gram is None:
            root = Z - fractions @ Z
            root *= roots[:, None]
            gram = root.T @ root
        else:
            gram = row_gram - fractions @ row_gram
            gram -= (gram @ fractions)[:, None]
            gram *= np.outer(roots, roots)
        return compute_hat_trace(gram, np.maximum(lams[model], 1e-12 * gram.diagonal()))

    return np.array(parallel_map(compute_model_df, range(len(lams)), threaded=Z.size > 2**15))


def compute_information_root(
    sample: Sample, family: Family, model: Coefficients, columns: Array, is_expected: bool = False
) -> Array:
    """Z with Z'Z = the information of `columns` at `model`, given any intercept.

    It has n rows if there are more than n columns.
    """
    y, weights = sample.data.y[sample.rows], sample.data.weights[sample.rows]
    eta, Z = sample.compute_linear_predictor(model)[:, 0], sample.get_centered_block(columns)
    if isinstance(family, Cox):
        return family.make_likelihood(y, weights).expand(eta).compute_information_root(Z)
    weights = _compute_row_weights(sample, family, eta, is_expected)
    Z -= sample.intercept * (weights @ Z) / weights.sum()
    Z *= np.sqrt(weights)[:, None]
    return Z


def _compute_row_weights(sample: Sample, family: Family, eta: Array, is_expected: bool) -> Array:
    y, weights = sample.data.y[sample.rows], sample.data.weights[sample.rows]
    mean = family.apply_inverse_link(eta)
    if is_expected:
        return np.asarray(weights * family.compute_fisher_weights(mean))
    hessian_weights = family.profile_parameters(y, weights).compute_hessian_weights(y, mean)
    return np.asarray(weights * np.maximum(hessian_weights, 0))


def compute_hat_trace(gram: Array, ridge: Array) -> float:
    """tr((G + D)⁻¹ G), computed as size - tr((G + D)⁻¹ D). `gram` is overwritten."""
    return float(_compute_hat_trace(gram, ridge, np.zeros(1, dtype=np.int32)))


@non_allocating_kernel
def _compute_hat_trace(gram: Array, ridge: Array, info: Array) -> float:
    size = len(gram)
    for j in range(size):
        gram[j, j] += ridge[j]
    blas.potrf(LOWER, size, gram, size, info)
    if info[0]:
        return np.nan
    blas.trtri(LOWER, NO_TRANSPOSE, size, gram, size, info)
    trace = float(size)
    for j in range(size):
        row = gram[j, j:]
        for k in range(len(row)):
            trace -= ridge[j] * row[k] * row[k]
    return trace
