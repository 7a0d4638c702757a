"""The effective degrees of freedom of a penalized fit with several outputs."""

from typing import NamedTuple

import numpy as np

from leanfit.families import Family
from leanfit.penalties import Penalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.blockwise.hessians import compute_softmax_gram
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.degrees_of_freedom import MAX_DENSE_ENTRIES, compute_hat_trace
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.sample import Sample

MAX_SYSTEM_SIZE = 4000
DAMPING = 1e-10  # in standardized units, for dependent columns and the softmax's invariance


class _Curvature(NamedTuple):
    """C, the penalty's Hessian by column: (radial + l2) I - radial u u', on its free outputs."""

    radial: Array
    l2: Array
    directions: Array  # the unit vectors u, (columns, outputs)
    is_free: Array

    def add_unpenalized_column(self) -> _Curvature:
        radial, l2 = np.append(self.radial, 0), np.append(self.l2, 0)
        is_free = np.vstack([self.is_free, np.ones_like(self.is_free[0])])
        return _Curvature(radial, l2, np.vstack([self.directions, self.directions[0]]), is_free)


def compute_multi_output_df(
    sample: Sample, family: Family, penalty: Penalty, model: Coefficients, lam: float
) -> float:
    """The trace of the hat matrix, less the intercepts. It is NaN past the size limits."""
    model = model.drop_zero_columns()
    columns, output_count = model.support, model.output_shape[0]
    rank = family.count_free_outputs(model.output_shape)
    scales = sample.rms[columns]
    coefs = model.slopes[0] * scales[:, None]
    l1, l2 = lam * penalty.l1[columns] / scales, lam * penalty.l2[columns] / scales**2
    is_free = (coefs != 0) | penalty.group_outputs | (l1 == 0)[:, None]
    norms = np.linalg.norm(coefs, axis=1)
    radial = l1 / norms * penalty.group_outputs
    curvature = _Curvature(radial, l2, coefs / norms[:, None], is_free)
    if not (radial + l2).any():
        count = np.minimum(is_free.sum(axis=1), rank).sum()
        return float(min(count, rank * (sample.n - sample.intercept)))
    if family.is_least_squares and sample.is_tall:
        gram = sample.compute_scaled_gram(columns, 1 / scales)[0] / sample.total_weight
        return _compute_gram_trace(gram, curvature)
    if sample.n * len(columns) > MAX_DENSE_ENTRIES:
        return np.nan
    sqrt_weights = np.sqrt(sample.data.weights[sample.rows] / sample.total_weight)
    Z = sample.get_centered_block(columns).T * sqrt_weights / scales[:, None]
    if family.is_least_squares and len(Z) <= min(sample.n * output_count, MAX_SYSTEM_SIZE):
        return _compute_gram_trace(Z @ Z.T, curvature)
    if min(len(Z), sample.n) * output_count > MAX_SYSTEM_SIZE:
        return np.nan
    if family.is_least_squares:
        roots = np.broadcast_to(np.eye(output_count), (sample.n, output_count, output_count))
        return _compute_row_space_trace(Z, roots, curvature)
    if sample.intercept:
        Z, curvature = np.vstack([Z, sqrt_weights]), curvature.add_unpenalized_column()
    mean = family.apply_inverse_link(sample.compute_linear_predictor(model)[:, 0])
    if len(Z) > sample.n:
        roots = np.sqrt(mean)[..., None] * (np.eye(output_count) - mean[:, None])
        trace = _compute_row_space_trace(Z, roots, curvature)
    else:
        trace = _compute_explicit_trace(
            compute_softmax_gram(DenseBlock(Z), mean.T, len(Z)), curvature
        )
    return trace - rank * sample.intercept


def _compute_gram_trace(gram: Array, curvature: _Curvature) -> float:
    """For the Hessian `gram` ⊗ I, with the terms in u u' added by the Woodbury identity."""
    radial, l2, directions, is_free = curvature
    if not radial.any():
        masks, counts = np.unique(is_free.T, axis=0, return_counts=True)
        traces = [compute_hat_trace(gram[np.ix_(m, m)], l2[m] + DAMPING) for m in masks if m.any()]
        return float(counts[masks.any(axis=1)] @ traces)
    inverse = np.linalg.inv(gram + np.diag(radial + l2 + DAMPING))
    hat, scaled = inverse @ gram, directions * np.sqrt(radial)[:, None]
    products = scaled @ scaled.T
    correction = np.linalg.solve(np.eye(len(gram)) - inverse * products, hat @ inverse * products)
    return float(directions.shape[1] * hat.trace() + correction.trace())


def _compute_explicit_trace(hessian: Array, curvature: _Curvature) -> float:
    """Each column's coefficients are reflected first, so that u is their first axis."""
    radial, l2, directions, is_free = curvature
    column_count, output_count = directions.shape
    normals = directions.copy()
    normals[:, 0] += np.where(normals[:, 0] < 0, -1, 1)
    normals *= ((radial > 0) * np.sqrt(2) / np.linalg.norm(normals, axis=1))[:, None]
    reflections = np.eye(output_count) - normals[:, :, None] * normals[:, None]
    for _ in range(2):
        blocks = hessian.reshape(column_count, output_count, -1)
        hessian = (reflections @ blocks).reshape(hessian.shape).T
    diagonal = np.outer(radial, np.arange(output_count) > 0) + l2[:, None] + DAMPING
    rows = np.flatnonzero(is_free)
    return float(compute_hat_trace(hessian[np.ix_(rows, rows)].copy(), diagonal[is_free]))


def _compute_row_space_trace(Z: Array, roots: Array, curvature: _Curvature) -> float:
    """From A C⁻¹ A', where A has the rows z' ⊗ root, and so A'A is the Hessian."""
    radial, l2, directions, is_free = curvature
    row_count, output_count = roots.shape[:2]
    across, along = 1 / (radial + l2 + DAMPING), 1 / (l2 + DAMPING)
    masks, inverse = np.unique(is_free.T, axis=0, return_inverse=True)
    products: Array = np.zeros((row_count, output_count, row_count, output_count))
    for index, mask in enumerate(masks):
        part = roots[..., inverse == index]
        row_gram = (Z.T * (across * mask)) @ Z
        products += np.tensordot(part, part, (2, 2)) * row_gram[:, None, :, None]
    products = products.reshape(row_count * output_count, -1)
    grouped = np.flatnonzero(radial)
    loadings = (roots @ directions[grouped].T) * (Z.T * np.sqrt(along - across))[:, None, grouped]
    loadings = loadings.reshape(len(products), len(grouped))
    return float(compute_hat_trace(products + loadings @ loadings.T, np.ones(len(products))))
