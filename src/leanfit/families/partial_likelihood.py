"""Cox's partial likelihood and its derivatives.

With the denominators D = B exp(eta) of `RiskOperator` and the step weights c, the loss is
Σ c log D − Σ w δ eta, less its value in the saturated model.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from leanfit.families.exponential import compute_scalar_exp
from leanfit.families.likelihood import Likelihood
from leanfit.families.logarithm import compute_scalar_log
from leanfit.families.risk_sets import (
    LANE_COUNT,
    RiskForest,
    RiskOperator,
    RiskSets,
    sum_over_follow_up,
    sum_over_risk_sets,
)
from leanfit.families.survival_response import EVENT
from leanfit.runtime.arrays import Array, Matrix
from leanfit.runtime.kernels import non_allocating_kernel

_MAX_UNSCALED_ETA = 100.0
_BLOCK_SIZE = 2**15  # entries of a block of vectors


class CoxModel(NamedTuple):
    """A `PartialLikelihood` for kernels, with eta = values * `scales` + `offset`."""

    forest: RiskForest
    step_weights: Array
    event_weights: Array
    weights: Array
    decays: Array
    scales: Array
    offset: Array
    sums: Array  # this and the following are workspace
    risks: Array  # (LANE_COUNT, rows)
    hazards: Array  # (LANE_COUNT, steps)


class PartialLikelihood(Likelihood):
    """Methods with a plural name take `etas` of shape (models, rows)."""

    def __init__(self, y: Array, weights: Array, uses_efron: bool) -> None:
        self.y, self.weights = y, weights
        self.sets = sets = RiskSets(y, weights, uses_efron)
        self.event_weights = weights * y[:, EVENT]
        # In the saturated model a risk set holds only its events, with equal risks.
        denominators = sets.group_weights[sets.step_groups] * (1 - sets.forest.step_fractions)
        self.saturated_loss = float(sets.step_weights @ np.log(denominators))
        self._operator = sets.make_operator(weights)

    def compute_deviance(self, eta: Array) -> float:
        return float(self.compute_deviances(eta[None])[0])

    def compute_negative_gradient(self, eta: Array) -> Array:
        return np.asarray(self.compute_negative_gradients(eta[None])[0])

    def compute_deviances(self, etas: Array) -> Array:
        losses, step_weights = np.empty(len(etas)), self.sets.step_weights
        for models, block, operator, risks in self._iterate_risks(etas):
            _sum_logarithms(operator.apply(risks), step_weights, losses[models])
            losses[models] -= block @ self.event_weights
            if operator.is_scaled:
                losses[models] += operator.log_scales @ step_weights
        return 2 * np.maximum(losses - self.saturated_loss, 0)

    def compute_negative_gradients(self, etas: Array) -> Array:
        """The martingale residuals, times the weights."""
        gradients = np.array(etas, float, order="C")
        model = self.bind_rows(np.ones(etas.shape[1]), np.zeros(etas.shape[1]), len(etas))
        self.convert_to_gradients(model, gradients)
        return gradients

    def convert_to_gradients(self, model: CoxModel, values: Array) -> None:
        """Overwrite `values` with their negative gradients, at any range of eta."""
        done = 0
        while (done := done + convert_to_gradients(model, values[done:])) < len(values):
            moments = self.expand(values[done] * model.scales + model.offset)
            values[done] = (self.event_weights - moments.expected_events) * model.scales
            done += 1

    def bind_rows(self, scales: Array, offset: Array, count: int = LANE_COUNT) -> CoxModel:
        """`count` is the largest number of vectors in one call."""
        sets, operator, count = self.sets, self._operator, min(count, LANE_COUNT)
        return CoxModel(
            sets.forest, sets.step_weights, self.event_weights, operator.factors, operator.decays,
            scales, offset, np.empty(sets.node_count * LANE_COUNT),
            np.empty((count, len(scales))), np.empty((count, len(sets.step_weights))),
        )  # fmt: skip

    def _iterate_risks(self, etas: Array) -> Iterator[tuple[slice, Array, RiskOperator, Array]]:
        """Models, their shifted eta, and an operator and vectors whose product is denominators."""
        for models in _split_vectors(*etas.shape):
            block = np.ascontiguousarray(etas[models])
            if np.abs(block[:, 0]).max() > _MAX_UNSCALED_ETA / 10:
                block = block - block.mean(axis=1, keepdims=True)
            if _fill_risks(block.ravel(), (risks := np.empty(block.shape)).ravel()):
                yield models, block, self._operator, risks
                continue
            for model, eta in enumerate(block, models.start):
                operator = self.sets.make_scaled_operator(eta + np.log(self.weights))
                yield slice(model, model + 1), eta[None], operator, np.ones((1, len(eta)))

    def expand(self, eta: Array) -> RiskMoments:
        """What second derivatives and residuals at `eta` are computed from."""
        center, risks = eta.mean(keepdims=True), np.empty(len(eta))
        if _fill_risks(eta - center, risks):
            risks *= self.weights / self.weights.max()
            log_scales = center + np.log(self.weights.max())
            operator = replace(self._operator, factors=risks, log_scales=log_scales)
        else:
            operator = self.sets.make_scaled_operator(eta + np.log(self.weights))
        denominators = operator.apply(np.ones((1, len(eta))))[0]
        return RiskMoments(operator, denominators, self.sets.step_weights)

    def compute_information(self, X: Matrix, eta: Array) -> Array:
        return self.expand(eta).compute_information(X)


@dataclass(frozen=True, eq=False)
class RiskMoments:
    """The risk sets at one `eta`. Vectors are the rows of an array of shape (vectors, rows)."""

    operator: RiskOperator
    denominators: Array
    step_weights: Array

    @cached_property
    def expected_events(self) -> Array:
        """Each row's cumulative hazard, times its weight."""
        hazards = self.step_weights / self.denominators
        return np.asarray(self.operator.apply_transposed(hazards[None])[0])

    def multiply_hessian(self, vectors: Array) -> Array:
        """By the Hessian of the loss in `eta`."""
        values = self.operator.apply(vectors)
        values /= self.denominators
        values *= self.step_weights / self.denominators
        values = self.operator.apply_transposed(values)
        result: Array = np.subtract(vectors * self.expected_events, values, out=values)
        return result

    def compute_information(self, X: Matrix) -> Array:
        information = np.empty((X.shape[1], X.shape[1]))
        for part in _split_vectors(X.shape[1], X.shape[0]):
            products = self.multiply_hessian(get_dense_columns(X, part))
            information[part, part.start :] = products @ X[:, part.start :]
            del products  # before the next ones are allocated
        return np.triu(information) + np.triu(information, 1).T

    def compute_information_root(self, X: Array) -> Array:
        """R with R'R = the information. It has as many rows as the shorter side of `X`."""
        is_wide = X.shape[1] > len(X)
        matrix = self.multiply_hessian(np.eye(len(X))) if is_wide else self.compute_information(X)
        scales = np.sqrt(np.maximum(matrix.diagonal(), 0))
        divisors = np.where(scales, scales, 1)
        eigenvalues, vectors = np.linalg.eigh(matrix / divisors / divisors[:, None])
        root: Array = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * vectors.T * scales
        return root @ X if is_wide else root

    def compute_schoenfeld_residuals(self, vectors: Array) -> Array:
        """Each event's value less the mean in its risk set, of shape (vectors, events)."""
        sets = self.operator.sets
        means = self.operator.apply(vectors) * (sets.step_weights / self.denominators)
        means = sets.sum_steps(means) / sets.group_weights
        return np.asarray(vectors[:, sets.event_rows] - means[:, sets.event_groups])

    def compute_log_hazards(self) -> Array:
        """The logarithm of each group's increment of the cumulative hazard at `eta` = 0."""
        sets = self.operator.sets
        increments = sets.sum_steps(self.step_weights / self.denominators)
        log_scales = np.broadcast_to(self.operator.log_scales, self.denominators.shape)
        return np.asarray(np.log(increments) - log_scales[sets.step_starts])


def get_dense_columns(X: Matrix, part: slice) -> Array:
    """Of shape (columns, rows)."""
    return np.ascontiguousarray(X[:, part].T.toarray() if sparse.issparse(X) else X[:, part].T)


def _split_vectors(count: int, length: int) -> list[slice]:
    height = LANE_COUNT * max(_BLOCK_SIZE // max(LANE_COUNT * length, 1), 1)
    return [slice(start, start + height) for start in range(0, count, height)]


@non_allocating_kernel
def _fill_risks(etas: Array, out: Array) -> bool:
    """Write exp(`etas`). It is valid only if all are moderate, which the result tells."""
    extreme_count = 0
    for i in range(len(etas)):
        out[i] = compute_scalar_exp(etas[i])
        extreme_count += not abs(etas[i]) < _MAX_UNSCALED_ETA
    return extreme_count == 0


@non_allocating_kernel
def convert_to_gradients(model: CoxModel, values: Array) -> int:
    """Overwrite `values` with their negative gradients; stop at an extreme eta, and count them."""
    forest, step_weights, event_weights, weights, decays, scales, offset, sums, risks, hazards = (
        model
    )
    for first in range(0, len(values), LANE_COUNT):
        count = min(LANE_COUNT, len(values) - first)
        for k in range(count):
            vector, extreme_count = values[first + k], 0
            shift = vector[0] * scales[0] + offset[0]
            for i in range(len(vector)):
                eta = vector[i] * scales[i] + offset[i] - shift
                risks[k, i] = compute_scalar_exp(eta)
                extreme_count += not abs(eta) < 2 * _MAX_UNSCALED_ETA
            if extreme_count:
                return first
        part = values[first : first + count]
        sum_over_risk_sets(forest, weights, False, decays, sums, risks[:count], hazards)
        for k in range(count):
            for step in range(len(step_weights)):
                hazards[k, step] = step_weights[step] / hazards[k, step]
        sum_over_follow_up(forest, weights, False, decays, sums, hazards[:count], part)
        for k in range(count):
            for i in range(len(scales)):
                part[k, i] = (event_weights[i] - risks[k, i] * part[k, i]) * scales[i]
    return len(values)


@non_allocating_kernel
def _sum_logarithms(values: Array, weights: Array, out: Array) -> None:
    """out = log(values) @ weights."""
    for k in range(len(values)):
        total = 0.0
        for i in range(len(weights)):
            total += weights[i] * compute_scalar_log(values[k, i])
        out[k] = total
