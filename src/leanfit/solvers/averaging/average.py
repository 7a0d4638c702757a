"""Weighted moments of the coefficients of a set of models, which merge on the log scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leanfit.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class PartialAverage:
    """Vectors have one entry for each column, then the intercept's."""

    log_weight: float  # of all the models
    inclusion: Array
    mean: Array
    variance: Array  # within plus between models
    best_models: Array  # padded rows of columns, by descending weight
    best_log_weights: Array


def select_best(models: Array, log_weights: Array, count: int) -> tuple[Array, Array]:
    order = np.argsort(-log_weights, kind="stable")[:count]
    order = order[log_weights[order] > -np.inf]
    return models[order], log_weights[order]


def merge_averages(parts: Sequence[PartialAverage], best_count: int) -> PartialAverage:
    """The average over the union of disjoint sets of models."""
    log_weights = np.array([part.log_weight for part in parts])
    if (peak := log_weights.max()) == -np.inf:
        return parts[0]
    weights = np.exp(log_weights - peak)
    total = weights.sum()
    means = np.array([part.mean for part in parts])
    mean = weights @ means / total
    variances = np.array([part.variance for part in parts]) + (means - mean) ** 2
    return PartialAverage(
        float(peak + np.log(total)),
        weights @ np.array([part.inclusion for part in parts]) / total,
        mean,
        weights @ variances / total,
        *select_best(
            np.concatenate([part.best_models for part in parts]),
            np.concatenate([part.best_log_weights for part in parts]),
            best_count,
        ),
    )
