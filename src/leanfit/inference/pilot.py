"""A sparse pilot model, for when the full model has too many columns to be fitted."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from leanfit.data.design import Design
from leanfit.inference.covariance import CLASSICAL, CovarianceEstimator
from leanfit.inference.estimates import has_residuals
from leanfit.inference.linearization import (
    Linearization,
    compute_working_rows,
    linearize,
)
from leanfit.inference.submodel import can_fit_full_model, fit_submodel
from leanfit.inference.units import BLOCK_SIZE, LoadedObservations, Units
from leanfit.penalties import ElasticNetPenalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.dispatch import solve_penalized_path
lazy from leanfit.inference.survival_debiased import solve_pilot_lasso

_MAX_ITERATIONS = 8
_CANDIDATE_COUNT = 200
_NULL_PENALTY_RATIO = 0.7  # the null model's residuals hold all the signal, so overstate the noise


@dataclass(frozen=True, eq=False)
class WhitenedColumns:
    """The columns of X, whitened at one model and read on demand, so sparse X stays sparse."""

    linearization: Linearization
    estimator: CovarianceEstimator

    @property
    def design(self) -> Design:
        return self.linearization.design

    @cached_property
    def _working_rows(self) -> tuple[Array, Array]:
        whitener = self.linearization.whitener
        return compute_working_rows(whitener.family, self.design.rows, whitener.coefs)

    @property
    def residuals(self) -> Array:
        return self._working_rows[1]

    @cached_property
    def threshold(self) -> float:
        """The size that the largest t statistic of columns with no effect rarely exceeds."""
        return math.sqrt(2 * math.log(max(self.design.sample.p, 10)))

    @cached_property
    def scales(self) -> Array:
        """Each column's approximate norm, by which it is divided; infinite if it is constant."""
        rms = self.design.sample.rms[:-1]
        return np.where(rms > 0, rms * np.linalg.norm(self._working_rows[0]), np.inf)

    def get_block(self, columns: Array) -> Array:
        """A dense copy, orthogonal to any intercept."""
        sample, sqrt_weights = self.design.sample, self._working_rows[0]
        block = sample.get_centered_block(columns)
        if sample.intercept:
            block -= sqrt_weights**2 @ block / (sqrt_weights @ sqrt_weights)
        block /= self.scales[columns]
        block *= sqrt_weights[:, None]
        return block

    def multiply_transposed(self, vectors: Array) -> Array:
        """Every column's product with each of `vectors`, which are orthogonal to any intercept."""
        X, center = self.design.X, self.design.sample.center[:-1]
        weighted = vectors * self._working_rows[0][:, None]
        products = X.T @ weighted if sparse.issparse(X) else (weighted.T @ X).T
        products -= np.outer(center, weighted.sum(axis=0))
        products /= self.scales[:, None]
        return np.asarray(products)

    def compute_score_se(self, block: Array, residuals: Array) -> Array:
        """The standard error of each column's product with its `residuals`, if it had no effect.

        It is the larger of the classical and the robust one, as either may be too small.
        """
        design, model = self.design, self.linearization.make_model()
        squares = np.maximum(np.einsum("ij,ij->j", block, block), 1e-300)
        remainders = residuals - block * (np.einsum("ij,ij->j", block, residuals) / squares)
        variances = squares * np.einsum("ij,ij->j", remainders, remainders) / model.n
        if self.estimator is not CLASSICAL:
            n, scores = design.n, block * remainders
            counts = self.linearization.whitener.get_counts(design.rows, np.arange(n))
            units = Units(np.empty((n, 1, 0)), np.ones((n, 1)), scores[:, None], counts)
            observations = LoadedObservations(units, design.clusters, design.times)
            robust = self.estimator.estimate(model.with_observations(observations, model.gram))
            variances = np.maximum(variances, robust.matrix.diagonal())
        return np.asarray(np.sqrt(variances * model.n / max(model.df_residual - 1, 1)))


def fit_pilot(design: Design, estimator: CovarianceEstimator) -> Linearization:
    """The unpenalized refit of a lasso whose penalties just dominate the noise in the scores.

    As in Belloni and Chernozhukov's post-lasso, the penalties come from the last fit's residuals,
    until the selection repeats. Effects too weak to be selected count as noise.
    """
    if design.family.is_survival:
        return fit_submodel(design, solve_pilot_lasso(design).support).linearization
    pilot, supports = _fit_initial_model(design), set()
    for _ in range(_MAX_ITERATIONS):
        ratio = 1.0 if len(pilot.whitener.coefs.support) else _NULL_PENALTY_RATIO
        coefs = _solve_lasso(WhitenedColumns(pilot, estimator), ratio)
        if coefs is None:
            break
        submodel = fit_submodel(design, coefs.support)
        pilot = submodel.linearization
        if submodel.is_separated.any() and len(submodel.columns) == len(coefs.support):
            pilot = linearize(design, coefs)
        if (support := coefs.support.tobytes()) in supports or not len(coefs.support):
            break
        supports.add(support)
    return pilot


def _fit_initial_model(design: Design) -> Linearization:
    """The full model if it has residuals, since with many effects the null model selects none."""
    if can_fit_full_model(design, 0.8 if design.family.is_least_squares else 0.2):
        full = fit_submodel(design, np.arange(design.sample.p))
        if has_residuals(full.linearization) and not full.is_separated.any():
            return full.linearization
    return fit_submodel(design, np.arange(0)).linearization


def _solve_lasso(columns: WhitenedColumns, ratio: float) -> Coefficients | None:
    """On the current columns and the best other ones; None if it would select too many."""
    design, support = columns.design, columns.linearization.whitener.coefs.support
    sample, residuals = design.sample, columns.residuals[:, None]
    scores = np.abs(columns.multiply_transposed(residuals)[:, 0])
    candidates = np.union1d(support, np.argsort(-scores, kind="stable")[:_CANDIDATE_COUNT])
    candidates = candidates[sample.rms[candidates] > 0]
    if not len(candidates) or not sample.rms[-1]:
        return None
    blocks = np.array_split(
        candidates, min(math.ceil(len(candidates) * sample.n / BLOCK_SIZE), len(candidates))
    )
    se = np.concatenate([columns.compute_score_se(columns.get_block(b), residuals) for b in blocks])
    # The floor keeps the penalty positive after a perfect fit.
    l1 = np.maximum(
        se * columns.scales[candidates] / sample.total_weight,
        1e-7 * sample.rms[candidates] * sample.rms[-1],
    )
    bound = np.full(len(candidates), np.inf)
    penalty = ElasticNetPenalty(l1, np.zeros(len(l1)), -bound, bound)
    lams = np.array([ratio * columns.threshold])
    coefs = solve_penalized_path(
        sample.select_columns(candidates), design.family, penalty, lams
    ).coefs
    coefs = coefs.drop_zero_columns()
    if 2 * len(coefs.support) > design.n - 2:
        return None
    return Coefficients(coefs.intercepts, coefs.slopes, candidates[coefs.support])
