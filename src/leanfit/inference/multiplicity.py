"""The distribution of the largest |t| among all the coefficients of the full model."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
lazy from scipy import special
lazy from scipy.optimize import brentq

from leanfit.runtime.arrays import Array, check_memory

_DEFAULT_DRAWS = 1000
_MAX_SIMULATED_COUNT = 400


class MaxTDistribution(Protocol):
    """Of the largest of several |t| statistics, each on `df` degrees of freedom."""

    @property
    def df(self) -> float: ...

    def compute_p_value(self, t: float) -> float: ...

    def compute_constant(self, level: float) -> float: ...


@dataclass(frozen=True)
class SidakBound:
    """Exact for independent normal statistics, and conservative under any correlation."""

    count: int
    df: float = math.inf

    def compute_p_value(self, t: float) -> float:
        marginal = 2 * float(special.stdtr(self.df, -abs(t)))
        return float(-special.expm1(self.count * special.log1p(-marginal)))

    def compute_constant(self, level: float) -> float:
        return -float(special.stdtrit(self.df, -math.expm1(math.log(level) / self.count) / 2))


class SimulatedMaxT:
    """For correlated normal statistics, by importance sampling, which stays accurate in the tail.

    Each draw is conditioned on one statistic exceeding t. The probability that any does is then
    Bonferroni's bound times the mean of 1 / (the number that do).
    """

    df = math.inf

    def __init__(self, factor: Array, draws: int, seed: int) -> None:
        """`factor` has one row of norm 1 for each statistic."""
        count, rng = len(factor), np.random.default_rng(seed)
        check_memory("The draws", 4, draws, count)
        normals = rng.standard_normal((draws, factor.shape[1])) @ factor.T
        conditioned = np.arange(draws) % count
        self.slopes = (factor @ factor.T)[conditioned]
        self.remainders = normals - self.slopes * normals[np.arange(draws), conditioned][:, None]
        self.log_uniforms, self.bound = -rng.standard_exponential(draws), SidakBound(count)

    def compute_p_value(self, t: float) -> float:
        if (marginal := 2 * float(special.ndtr(-abs(t)))) == 0:
            return 0.0
        tails = -special.ndtri_exp(self.log_uniforms + special.log_ndtr(-abs(t)))
        exceeding = (np.abs(self.remainders + self.slopes * tails[:, None]) >= abs(t)).sum(axis=1)
        estimate = self.bound.count * marginal * np.mean(1 / np.maximum(exceeding, 1))
        return min(float(estimate), self.bound.compute_p_value(t))

    def compute_constant(self, level: float) -> float:
        high = self.bound.compute_constant(level) + 0.1
        return float(brentq(lambda t: self.compute_p_value(t) - (1 - level), 0, high, xtol=1e-9))


def make_max_t_distribution(factor: Array, draws: int | None, seed: int) -> MaxTDistribution:
    """For estimates whose covariance is a multiple of `factor` `factor`', which is triangular."""
    if not 1 < len(factor) <= _MAX_SIMULATED_COUNT:
        return SidakBound(max(len(factor), 1))
    factor = factor * np.sign(factor.diagonal())  # so the draws do not depend on the factorization
    normalized = factor / np.linalg.norm(factor, axis=1)[:, None]
    return SimulatedMaxT(normalized, draws or _DEFAULT_DRAWS, seed)
