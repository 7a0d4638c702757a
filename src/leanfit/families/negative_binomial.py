"""Overdispersed counts with the variance μ + μ²/θ, and the log link.

Solvers minimize the profile loss: each evaluation uses the θ that is most likely at its means. By
the envelope theorem, the gradient is then that of the loss with θ held at this value.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leanfit.families.base import Family, check_counts
from leanfit.families.logarithm import compute_scalar_log
from leanfit.families.poisson import Poisson
from leanfit.families.rational import RationalGradient, compute_exponentials
from leanfit.families.stirling import compute_stirling_remainder, differentiate_stirling_remainder
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, subroutine

MIN_THETA, MAX_THETA = 1e-8, 1e12  # at MAX_THETA the distribution is Poisson's, up to rounding
_MAX_ITERATIONS = 100
_LOG_SERIES = tuple(-1 / order for order in range(9, 1, -1))
_THETA_TOLERANCE = 1e-7  # of a relative Newton step, whose own error is about the square of this


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    theta: Array = field(default_factory=lambda: np.ones(1), compare=False)  # ([models,] 1)

    name = "negative_binomial"
    is_self_concordant = False  # the loss is not convex once θ is refitted
    overdispersion_remedy = None

    def compute_variance(self, mean: Array) -> Array:
        return mean * (1 + mean / self.theta)

    def compute_unit_deviance(self, y: Array, eta: Array) -> Array:
        # The usual form has two terms of size y log y, which cancel for large counts.
        mean, theta = np.maximum(self.apply_inverse_link(eta), 1e-150), self.theta
        numerators = np.where(y > 0, y, 1) * (mean + theta)
        first = _compute_log_ratio(numerators, mean * (y + theta), theta * (y - mean))
        unit_deviance: Array = 2 * (
            y * first - theta * _compute_log_ratio(y + theta, mean + theta, y - mean)
        )
        return unit_deviance

    def compute_negative_gradient(self, y: Array, mean: Array) -> Array:
        negative_gradient: Array = (y - mean) / (1 + mean / self.theta)
        return negative_gradient

    def compute_hessian_weights(self, y: Array, mean: Array) -> Array:
        inflation = 1 + mean / self.theta
        return mean / inflation * (1 + y / self.theta) / inflation

    def compute_saturated_deviance(self, y: Array) -> Array:
        return super().compute_saturated_deviance(y) + _compute_excess_deviance(y, self.theta)

    @property
    def parameters(self) -> dict[str, Array]:
        return {"theta": np.where(self.theta < MAX_THETA, self.theta, np.inf)[..., 0]}

    def fit_parameters(self, y: Array, eta: Array, weights: Array) -> NegativeBinomial:
        return ProfiledNegativeBinomial(y, weights).fix_theta(self.apply_inverse_link(eta))

    def fit_to_response(self, y: Array, weights: Array, offset: Array | None) -> Family:
        """Deviances at different θ are not comparable, so scoring uses the null model's θ."""
        exposure = np.ones(len(y)) if offset is None else np.exp(offset - offset.max()) + 1e-100
        mean = exposure * (weights @ y) / (weights @ exposure)
        return ProfiledNegativeBinomial(y, weights).fix_theta(mean)

    def profile_parameters(self, y: Array, weights: Array) -> Family:
        return ProfiledNegativeBinomial(y, weights)

    def check_response(self, y: Array, name: str) -> None:
        check_counts(y, f"The count {name!r}")


class CountTable(NamedTuple):
    y: Array
    weights: Array
    indices: Array  # of each row in `counts`
    counts: Array  # the distinct values of `y`
    totals: Array  # their total weights


@dataclass(frozen=True, eq=False)
class ProfiledNegativeBinomial(Poisson):
    """For these rows only, which lie along the last axis. The saturated model is Poisson's."""

    y: Array
    weights: Array

    name = NegativeBinomial.name

    def compute_unit_deviance(self, y: Array, eta: Array) -> Array:
        family = self.fix_theta(self.apply_inverse_link(eta))
        table = self.count_table
        excess = _compute_excess_deviance(table.counts, family.theta)[..., table.indices]
        return family.compute_unit_deviance(y, eta) + excess

    def compute_negative_gradient(self, y: Array, mean: Array) -> Array:
        return self.fix_theta(mean).compute_negative_gradient(y, mean)

    def compute_hessian_weights(self, y: Array, mean: Array) -> Array:
        return self.fix_theta(mean).compute_hessian_weights(y, mean)

    def compute_fisher_weights(self, mean: Array) -> Array:
        return self.fix_theta(mean).compute_fisher_weights(mean)

    @cached_property
    def count_table(self) -> CountTable:
        y, weights = np.array(self.y, float), np.array(self.weights, float)
        counts, indices = np.unique(y, return_inverse=True)
        return CountTable(y, weights, indices, counts, np.bincount(indices, weights))

    def fix_theta(self, mean: Array) -> NegativeBinomial:
        """The family at the most likely θ for each model's means."""
        means = np.empty((*mean.shape[:-1], len(self.y)))
        means[:] = mean
        thetas = _estimate_thetas(self.count_table, means.reshape(-1, len(self.y)))
        return NegativeBinomial(thetas.reshape(*mean.shape[:-1], 1))


@kernel
def _estimate_thetas(table: CountTable, means: Array) -> Array:
    thetas = np.empty(len(means))
    for model in range(len(means)):
        thetas[model] = _estimate_theta(table, means[model], 0.0)
    return thetas


@subroutine
def refit_gradient(
    table: CountTable, form: RationalGradient, row_table: Array, fitted: Array, mean: Array
) -> RationalGradient:
    """The gradient at the most likely θ, starting from that of `form`. `mean` is workspace."""
    compute_exponentials(row_table, fitted, mean)
    return 0.0, 1.0, 1 / _estimate_theta(table, mean, 1 / form[2] if form[2] else 0.0)


@subroutine
def _estimate_theta(table: CountTable, mean: Array, theta: float) -> float:
    """Bracketed Newton steps in log θ. For `theta` = 0 they start from a low moment estimate."""
    y, weights, _, counts, totals = table
    if not theta:
        squares, total_weight = 0.0, 0.0
        for i in range(len(y)):
            squares += weights[i] * ((y[i] - mean[i]) / (mean[i] + 1)) ** 2
            total_weight += weights[i]
        theta = 1 / min(max(squares / total_weight, 1e-4), 1e2)
    low, high = 0.0, math.inf
    for iteration in range(_MAX_ITERATIONS):
        score, curvature = _differentiate_in_theta(theta, y, mean, weights, counts, totals)
        if score > 0:
            low = theta
        else:
            high = theta
        # This is the step for θ² score, which tends to a constant in the Poisson limit.
        slope = max(-2 * score - theta * curvature, abs(score) / (1 + iteration), 1e-300)
        trial = min(max(theta * math.exp(score / slope), MIN_THETA), MAX_THETA)
        if not abs(trial / theta - 1) > _THETA_TOLERANCE:
            return trial
        theta = trial if low < trial < high else math.sqrt(low * high)
    return theta


@subroutine
def _differentiate_in_theta(
    theta: float, y: Array, mean: Array, weights: Array, counts: Array, totals: Array
) -> tuple[float, float]:
    """The log likelihood's first two derivatives, accurate up to MAX_THETA."""
    score, curvature = 0.0, 0.0
    for i in range(len(y)):
        change = (y[i] - mean[i]) / (mean[i] + theta)
        series = 0.0
        for coefficient in _LOG_SERIES:
            series = coefficient - change * series
        excess = compute_scalar_log((y[i] + theta) / (mean[i] + theta)) - change
        excess = series * change * change if abs(change) < 1e-2 else excess
        score += weights[i] * excess  # log(1 + change) - change
        curvature += weights[i] * change**2 / (y[i] + theta)
    first_at_zero, second_at_zero = differentiate_stirling_remainder(theta)
    for i in range(len(counts)):
        shifted = counts[i] + theta
        first, second = differentiate_stirling_remainder(shifted)
        term = counts[i] / (2 * theta * shifted)
        score += totals[i] * (term + (first - first_at_zero))
        curvature += totals[i] * (second - second_at_zero - term * (1 / theta + 1 / shifted))
    return score, curvature


def _compute_log_ratio(numerator: Array, denominator: Array, difference: Array) -> Array:
    """Accurate near 1 as well, given an accurate `difference` of the two."""
    magnitude = np.log1p(np.abs(difference) / np.minimum(numerator, denominator))
    return np.asarray(np.copysign(magnitude, difference))


def _compute_excess_deviance(counts: Array, theta: Array) -> Array:
    """−2 log likelihood at a perfect fit, less that of the Poisson distribution."""
    remainders = compute_stirling_remainder(counts + theta) - compute_stirling_remainder(theta)
    return np.asarray(np.log1p(counts / theta) - 2 * remainders)
