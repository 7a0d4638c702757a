"""The debiased lasso: a one-step correction of the pilot model, for each column in turn.

The step is along the column's residual on the pilot's columns and on the other columns that predict
it. A coefficient is then biased only by columns that are weak in both regressions.
"""

import math
from dataclasses import replace

import numpy as np

from leanfit.data.design import Design
from leanfit.errors import InputError
from leanfit.inference.estimates import (
    ErrorModel,
    Estimates,
    compute_residual_sd,
    describe_undetermined,
    estimate_covariance,
    has_residuals,
)
from leanfit.inference.pilot import WhitenedColumns, fit_pilot
from leanfit.inference.units import BLOCK_SIZE
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
lazy from leanfit.inference.survival_debiased import estimate_debiased_cox

_NEIGHBOR_COUNT = 24  # candidates for each nodewise regression
_MAX_BATCH_SIZE = 64
_DENSE_THRESHOLD_RATIO = 0.75
_MIN_SQUARED_NORM = 1e-14  # of a residual; the columns have a norm near 1
_MIN_DOWNDATED_SQUARE = 1e-12  # of a neighbor; downdating leaves it a larger rounding error


def estimate_debiased(
    design: Design, columns: Array, errors: ErrorModel, expects_sparsity: bool = True
) -> Estimates:
    """The coefficients of `columns` in the full model. Only they need a nodewise regression.

    Without `expects_sparsity` those regressions take more columns, which trades power for bias.
    """
    if not design.sample.in_memory:
        raise InputError("The debiased lasso needs the rows in memory; use 'full'.")
    if design.family.is_survival:
        return estimate_debiased_cox(design, columns, errors)
    pilot = fit_pilot(design, errors.estimator)
    if not has_residuals(pilot):
        raise InputError(f"{design.n:,} rows are too few for the debiased lasso.")
    sigma = errors.sigma
    if design.family.is_least_squares:
        residual_sd = compute_residual_sd(pilot)
        if sigma is not None:  # effects that the pilot omits add to the noise
            errors = replace(errors, sigma=max(sigma, residual_sd))
        sigma = sigma or residual_sd
    whitened, model = WhitenedColumns(pilot, errors.estimator), pilot.make_model()
    threshold = whitened.threshold * (1 if expects_sparsity else _DENSE_THRESHOLD_RATIO)
    nodewise = NodewiseRegression(whitened, model.loaded.units.basis[:, 0], threshold)

    def estimate_batch(batch: Array) -> tuple[Array, str]:
        directions = nodewise.compute_residuals(batch)
        squares = np.einsum("ij,ij->j", directions, directions)
        is_determined = squares > _MIN_SQUARED_NORM
        norms = np.sqrt(np.where(is_determined, squares, 1))
        directions /= norms
        observations = model.loaded.with_influence(directions[:, None])
        batch_model = model.with_observations(observations, directions.T @ directions)
        matrix, df, description = estimate_covariance(design, batch_model, errors)
        norms *= whitened.scales[batch]
        steps = np.where(is_determined, whitened.residuals @ directions / norms, 0)
        se = np.where(is_determined, np.sqrt(matrix.diagonal()) / norms, np.inf)
        return np.array([steps, se, np.broadcast_to(df, len(batch))]), description

    size = min(math.ceil(2 * BLOCK_SIZE / (design.n * _NEIGHBOR_COUNT)), _MAX_BATCH_SIZE)
    batches = [columns[start : start + size] for start in range(0, len(columns), size)]
    results = parallel_map(estimate_batch, batches, label="Debiasing")
    steps, se, df = np.hstack([np.empty((3, 0)), *(arrays for arrays, _ in results)])
    values = pilot.whitener.coefs.to_dense(design.sample.p)[0, 1 + columns] + steps
    names = [design.layout.columns[j] for j in columns]
    description = results[0][1] if results else errors.estimator.name
    notes = describe_undetermined(design, names, se)
    return Estimates(names, values, se, df, sigma, description, None, notes)


class NodewiseRegression:
    """Regresses a column on the pilot's other columns, and by forward selection on the rest."""

    def __init__(self, columns: WhitenedColumns, basis: Array, threshold: float) -> None:
        self.threshold = threshold  # for the t statistic of a column that enters
        self.columns, self.basis, self.whitener = columns, basis, columns.linearization.whitener
        slope_basis = basis[:, int(columns.design.sample.intercept) :]
        explained = (columns.multiply_transposed(slope_basis) ** 2).sum(axis=1)
        self.approximate_norms = np.sqrt(np.maximum(1 - explained, 0.01))
        # For each of the pilot's columns, the direction that it alone adds to the others.
        factor = self.whitener.inverse_factor
        self.own_directions = slope_basis @ (factor.T / np.linalg.norm(factor, axis=1))

    def compute_residuals(self, targets: Array) -> Array:
        """Of shape (rows, targets). All the targets' regressions advance together."""
        columns, count, support = self.columns, len(targets), self.whitener.coefs.support
        own = np.zeros((len(self.basis), count))
        own[:, np.isin(targets, support)] = self.own_directions[:, np.isin(support, targets)]
        block = columns.get_block(targets)
        residuals = self._project_out(block) + own * np.einsum("ij,ij->j", own, block)
        neighbors = self._get_neighbors(targets, residuals, own)
        # The neighbors stay as they are; only their norms and products are downdated.
        active, entered = np.arange(count), np.empty((count, 0, len(own)))
        squares = np.einsum("bkn,bkn->bk", neighbors, neighbors)
        products = np.matvec(neighbors, residuals.T.copy())
        for _ in range(min(neighbors.shape[1], (len(own) - self.whitener.rank) // 3)):
            scores = np.abs(products) / np.sqrt(
                np.where(squares > _MIN_DOWNDATED_SQUARE, squares, np.inf)
            )
            best = np.arange(len(active)), scores.argmax(axis=1)
            directions = neighbors[best]
            directions -= np.vecmat(np.matvec(entered, directions), entered)
            directions /= np.maximum(np.linalg.norm(directions, axis=1), 1e-150)[:, None]
            se = columns.compute_score_se(directions.T, residuals[:, active])
            enters = scores[best] > np.maximum(self.threshold * se, 1e-10)
            if not enters.any():
                break
            if not enters.all():
                active, neighbors, directions = (
                    active[enters],
                    neighbors[enters],
                    directions[enters],
                )
                entered, squares, products = entered[enters], squares[enters], products[enters]
            steps = np.einsum("bn,nb->b", directions, residuals[:, active])
            residuals[:, active] -= directions.T * steps
            loadings = np.matvec(neighbors, directions)
            squares -= loadings**2
            products -= loadings * steps[:, None]
            entered = np.concatenate([entered, directions[:, None]], axis=1)
        return np.asarray(residuals)

    def _project_out(self, block: Array) -> Array:
        return np.asarray(block - self.basis @ (self.basis.T @ block))

    def _get_neighbors(self, targets: Array, residuals: Array, own: Array) -> Array:
        """The columns most correlated with each target, given the pilot's other columns.

        The shape is (targets, neighbors, rows), and they are residuals on those columns too.
        """
        scores = np.abs(self.columns.multiply_transposed(residuals).T) / self.approximate_norms
        scores[np.arange(len(targets)), targets] = -1
        count = min(_NEIGHBOR_COUNT, scores.shape[1] - 1)
        indices = np.argpartition(-scores, count, axis=1)[:, :count]
        distinct, inverse = np.unique(indices, return_inverse=True)
        block = self.columns.get_block(distinct)
        neighbors = np.ascontiguousarray(self._project_out(block).T)[inverse]
        if own.any():
            loadings = np.take_along_axis(own.T @ block, inverse, axis=1)
            neighbors += loadings[..., None] * own.T[:, None]
        return np.asarray(neighbors)
