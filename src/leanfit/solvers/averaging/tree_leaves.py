"""The weights of the models at which the tree ends, and the record of the best ones.

A model's score is exp(2 log prior / n) / RSS, and its weight is (score / peak score) ** (n / 2).
"""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import subroutine
from leanfit.solvers.averaging.tree_levels import PRUNED

SCALE, INVERSE_DF, MAX_LATER_SCALE, MAX_RSS = range(4)  # the rows of `Scores.tables`
MIN_BEST, PEAK = range(2)  # the entries of `Scores.limits`


class Scores(NamedTuple):
    n: int
    rss_floor: float
    tables: Array  # by size; a score is SCALE / RSS, and a node above MAX_RSS is pruned
    limits: Array  # the score that a model must exceed to be recorded, and the highest so far
    best: Array  # a min-heap of scores
    best_states: Array


@subroutine
def weigh_models(
    scores: Scores, rss: Array, states: Array, count: np.uintp, weights: Array, variances: Array
) -> float:
    """Fill `weights` and error `variances`, and overwrite `rss`.

    Returns the factor that converts earlier weights to the new peak.
    """
    n, rss_floor, tables, limits, best, best_states = scores
    old_peak, ratios = limits[PEAK], rss
    for model in range(count):
        variances[model] = rss[model] * tables[INVERSE_DF, states[0, model]]
        score = ratios[model] = tables[SCALE, states[0, model]] / max(rss[model], rss_floor)
        if score > limits[MIN_BEST]:
            slot = 0
            while 2 * slot + 1 < len(best):
                left, right = 2 * slot + 1, min(2 * slot + 2, len(best) - 1)
                below = right if best[right] < best[left] else left
                if best[below] >= score:
                    break
                best[slot] = best[below]
                for word in range(len(states)):
                    best_states[slot, word] = best_states[below, word]
                slot = below
            best[slot] = score
            for word in range(len(states)):
                best_states[slot, word] = states[word, model]
            limits[MIN_BEST], limits[PEAK] = (
                max(limits[MIN_BEST], best[0]),
                max(limits[PEAK], score),
            )

    # Repeated squaring vectorizes, unlike log and exp, and is as accurate.
    inverse, bit = 1 / limits[PEAK], 2
    for model in range(count):
        ratios[model] *= inverse
        weights[model] = np.sqrt(ratios[model]) if n & 1 else 1.0
    while bit <= n:
        for model in range(count):
            power = ratios[model]
            weights[model], ratios[model] = weights[model] * (power if n & bit else 1.0), power**2
        bit *= 2
    return float((old_peak * inverse) ** (n / 2)) if limits[PEAK] > old_peak else 1.0


@subroutine
def fit_last_columns(
    factor: Array, state: Array, m: int, masks: Array, size_limits: Array, thresholds: Array,
    fits: Array, states: Array,
) -> None:  # fmt: skip
    """For a node with room for one column: each simple regression, and then the model with none.

    The constraints are those of `split_nodes`, from this level on. `fits` receives each model's
    RSS, slope and inverse squared column norm.
    """
    first_required, last_required = m + 1, -1
    for k in range(m):
        for word in range(1, len(state)):
            if state[word] & masks[k, 2, word]:
                first_required, last_required = min(first_required, k), k
    for k in range(m + 1):
        square = product = 0.0
        is_feasible = last_required <= k <= first_required
        for word in range(len(state)):
            states[word, k] = state[word] | (masks[k, 0, word] if k < m else 0)
            is_feasible &= k == m or masks[k, 1, word] & ~state[word] == 0
        if k < m:
            for i in range(k + 1):
                square, product = square + factor[i, k] ** 2, product + factor[i, k] * factor[i, m]
            is_feasible &= state[0] < size_limits[k] and square > thresholds[k] ** 2
        inverse = 1 / square if is_feasible and k < m else 0.0
        rss, slope = factor[m, m], product * inverse
        for i in range(m):
            rss += (factor[i, m] - (slope * factor[i, k] if i <= k else 0.0)) ** 2
        fits[0, k], fits[1, k], fits[2, k] = rss, slope, inverse
        states[0, k] = state[0] + (k < m) if is_feasible else PRUNED


@subroutine
def average_last_columns(fits: Array, m: int, moments: Array) -> None:
    """A node's moments, from the `fits` of `fit_last_columns` with their weights and variances."""
    total = variance = 0.0
    for k in range(m + 1):
        total, variance = total + fits[3, k], variance + fits[3, k] * fits[4, k]
    inverse = 1 / total if total > 1e-300 else 0.0
    moments[m, m], moments[m + 1, m] = total, variance * inverse
    for k in range(m):
        share, slope = fits[3, k] * inverse, fits[1, k]
        moments[m, k], moments[m + 1, k] = share * slope, share
        moments[k, k] = share * (fits[4, k] * fits[2, k] + (1 - share) * slope * slope)
        for i in range(k):
            moments[i, k] = -moments[m, i] * share * slope
