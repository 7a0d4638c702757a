"""P-values and confidence intervals from a truncation set."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special
lazy from scipy.optimize import brentq

from leanfit.runtime.arrays import Array
from leanfit.solvers.selective.quadratics import TIE_TOLERANCE
from leanfit.solvers.selective.tails import compute_log_odds

MAX_DISTANCE = 1e12  # in standard errors
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)

# Maps the distance under test (see `tails`) to disjoint intervals, one a row.
TruncationSet = Callable[[float], Array]


class SelectionNotReproducedError(ArithmeticError):
    """Repeating the selection on the data gave another model, because of ties or rounding."""


class SelectionEvent(ABC):
    """The selection of one model, along several lines through the data."""

    threaded = False  # whether a line is enough work to run in its own thread
    is_cheap_in_full = False  # whether the full line costs no more than a part of it

    @abstractmethod
    def compute_truncation_set(self, line: int, low: float, high: float) -> TruncationSet:
        """The positions that select the model; required to be exact from `low` to `high` only."""


class UnconditionalEvent(SelectionEvent):
    """No selection: the truncation set is the full line."""

    def compute_truncation_set(self, line: int, low: float, high: float) -> TruncationSet:
        return lambda _: np.array([[-math.inf, math.inf]])


class HomotopyEvent(SelectionEvent):
    """An event that is computed by homotopy from the data, in each direction of a line."""

    @abstractmethod
    def trace_intervals(self, line: int, direction: float, max_distance: float) -> Array:
        """The intervals that select the model, up to `max_distance` in `direction` (1 or -1)."""

    def compute_truncation_set(self, line: int, low: float, high: float) -> TruncationSet:
        below = -self.trace_intervals(line, -1.0, -low)[::-1, ::-1]
        ends = np.concatenate([below, self.trace_intervals(line, 1.0, high)])
        is_separate = np.ones(len(ends) + 1, bool)
        is_separate[1:-1] = ends[1:, 0] > ends[:-1, 1]
        merged = np.column_stack([ends[is_separate[:-1], 0], ends[is_separate[1:], 1]])
        return lambda _: merged


@dataclass(frozen=True)
class RandomizationNoise:
    """In carving, selection uses the estimate plus this Gaussian noise; in standard errors."""

    sd: float
    observed: float

    @property
    def half_width(self) -> float:
        return 8 * self.sd + abs(self.observed)

    def compute_quadrature(self, edges: Array) -> tuple[Array, Array]:
        """Gauss-Legendre shifts and log weights, in panels that end at the integrand's kinks."""
        panels = min(math.ceil(self.half_width / min(self.sd, 1)), 200)
        kinks = edges.ravel() + self.observed
        ends = np.linspace(-self.half_width, self.half_width, panels + 1)
        ends = np.union1d(ends, kinks[np.abs(kinks) < self.half_width])
        half_widths = np.diff(ends)[:, None] / 2
        draws = (ends[:-1, None] + half_widths * (1 + _NODES)).ravel()
        log_weights = np.log(half_widths * _WEIGHTS).ravel() - (draws / self.sd) ** 2 / 2
        return self.observed - draws, log_weights


def run_selective_test(
    event: SelectionEvent,
    line: int,
    t: float,
    df: float,
    level: float,
    noise: RandomizationNoise | None = None,
) -> tuple[float, float, float]:
    """The p-value of an estimate `t` standard errors from 0, and its limits' offsets from it.

    `df` is infinite when σ is known. The line is followed only where the mass is not negligible.
    """
    # A randomized pivot has no exact t form, so its normal score is referred to a t distribution.
    pivot_df, score_df = (math.inf, df) if noise else (df, math.inf)
    critical = -float(special.stdtrit(score_df, (1 - level) / 2))
    if event.is_cheap_in_full:
        initial_distances = [-MAX_DISTANCE, MAX_DISTANCE]
    else:
        initial_distances = [-3.0, 3.0, min(max(t, -10.0), 10.0)]
    low, high = _compute_search_range(initial_distances, noise)
    truncation = event.compute_truncation_set(line, low, high)
    margin = np.minimum(-truncation(0.0)[:, 0], truncation(0.0)[:, 1]).max(initial=-math.inf)
    if margin < -1e3 * TIE_TOLERANCE:
        raise SelectionNotReproducedError
    if margin < 2 * TIE_TOLERANCE and not noise:  # a tie, which leaves no information
        return 1.0, -math.inf, math.inf
    while True:
        compute_score = _make_normal_score(truncation, pivot_df, noise)
        max_distance = _find_confidence_limit(compute_score, critical, t)
        min_distance = _find_confidence_limit(compute_score, -critical, t)
        needed = _compute_search_range([max_distance, min_distance], noise)
        if low <= needed[0] and needed[1] <= high:
            break
        low, high = min(low, 1.1 * needed[0]), max(high, 1.1 * needed[1])
        previous, truncation = truncation(0.0), event.compute_truncation_set(line, low, high)
        if np.array_equal(previous, truncation(0.0)):
            break
    return 2 * float(special.stdtr(score_df, -abs(compute_score(t)))), -max_distance, -min_distance


def _compute_search_range(
    distances: list[float], noise: RandomizationNoise | None
) -> tuple[float, float]:
    """Beyond these positions the density is below e⁻³⁰ of that at the data, at each distance."""
    margin = noise.half_width + abs(noise.observed) if noise else 0.0
    below, above = max(*distances, 0), -min(*distances, 0)
    low, high = (min(x + math.sqrt(x * x + 60) + margin, MAX_DISTANCE) for x in (below, above))
    return -low, high


def _make_normal_score(
    truncation: TruncationSet, df: float, noise: RandomizationNoise | None
) -> Callable[[float], float]:
    """The pivot as a standard normal quantile: increasing and nearly linear in distance."""
    shifts, log_weights = (
        noise.compute_quadrature(truncation(0.0)) if noise else (np.zeros(1), np.zeros(1))
    )

    @cache
    def compute_score(distance: float) -> float:
        odds = compute_log_odds(truncation(distance), distance, df, shifts, log_weights)
        size = min(abs(odds), 1e4)
        return math.copysign(special.ndtri_exp(-size - math.log1p(math.exp(-size))), odds)

    return compute_score


def _find_confidence_limit(
    compute_score: Callable[[float], float], target: float, t: float
) -> float:
    """The distance at which the score equals `target`.

    If the event depends on the distance there may be several; take one consistent with the p-value.
    """
    root = _find_root(compute_score, target, target)
    return (
        root if (root < t) == (compute_score(t) > target) else _find_root(compute_score, target, t)
    )


def _find_root(compute_score: Callable[[float], float], target: float, start: float) -> float:
    """Bracket a root by geometrically growing steps from `start`, then refine it."""
    step = 1.0 if compute_score(start) < target else -1.0
    while (compute_score(start + step) - target) * step < 0:
        start, step = start + step, 4 * step
        if abs(step) > MAX_DISTANCE:
            return math.copysign(math.inf, step)
    return float(
        brentq(lambda x: compute_score(x) - target, start, start + step, xtol=1e-10, rtol=1e-10)
    )
