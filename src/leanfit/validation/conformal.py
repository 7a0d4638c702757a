"""Conformal calibration from the held-out residuals of a whole procedure."""

import numpy as np
import pandas as pd

from leanfit.data.design import Design
from leanfit.data.folds import CVRepeat, ShuffledFolds
from leanfit.data.folds.temporal import make_forward_repeats
from leanfit.errors import InputError
from leanfit.families.scorers import make_scorer
from leanfit.fitting.calibration import LEVELS, ConformalCalibration, compute_residual_magnitudes
from leanfit.fitting.model import Model
from leanfit.runtime.arrays import Array
from leanfit.validation.held_out import predict_held_out

_MAX_TEN_FOLD_ROW_COUNT = 1000  # beyond it, 5 folds train on nearly as much
_HOLDOUT_ROW_COUNT = 10_000  # these residuals fix the coverage to about 0.3 points
_FORWARD_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9)  # of the rows that each fold in time order trains on


def calibrate_conformal(model: Model) -> ConformalCalibration:
    model.design.require_rows()
    model.design.check_unchanged()
    try:
        design, repeats = _draw_repeats(model.design)
        scorer = make_scorer(None, design.family)
        held_out = predict_held_out(model, design, repeats, scorer, design.weights)
    except InputError as error:
        raise InputError(
            f"Conformal intervals refit the model on part of its rows, which failed: {error}"
        ) from error
    (repeat,), eta = repeats, held_out.eta.reshape(design.n, -1)
    rows = np.flatnonzero(repeat.fold_indices >= 0)
    y, weights = design.y.reshape(design.n, -1)[rows], design.weights[rows]
    scores = compute_residual_magnitudes(design.family, y, eta[rows])
    clusters = None if design.clusters is None else design.clusters[rows]
    is_frequency = design.source.sampling.has_frequency_weights
    case_count = weights.sum() if is_frequency else len(rows)
    levels = LEVELS[case_count / (case_count + 1) + 1e-12 >= LEVELS]

    def tabulate_quantiles(values: Array, masses: Array) -> Array:
        columns = [
            _compute_quantiles(column, masses, clusters, is_frequency, levels)
            for column in values.T
        ]
        return np.column_stack(columns)

    scaled_quantiles = None
    if design.source.weights is not None and not is_frequency:
        scaled_scores = scores * np.sqrt(weights)[:, None]
        scaled_quantiles = tabulate_quantiles(scaled_scores, np.ones(len(rows)))
    return ConformalCalibration(levels, tabulate_quantiles(scores, weights), scaled_quantiles)


def _draw_repeats(design: Design) -> tuple[Design, list[CVRepeat]]:
    """The rows to divide, and one repeat. The model's own folds may be too many, or too few."""
    if design.times is not None:
        # Only later rows are tested, since a short past would overstate the errors.
        periods = np.quantile(design.times, _FORWARD_SHARES, method="higher")
        starts = np.unique(np.maximum(periods, 1))
        return design, make_forward_repeats(design.times, design.clusters, starts)
    row_count = design.observation_count
    if (
        design.clusters is None
        and row_count >= 5 * _HOLDOUT_ROW_COUNT
        and design.frequencies is None
    ):
        folds = ShuffledFolds(2, test_share=_HOLDOUT_ROW_COUNT / row_count)
    else:
        unit_count = row_count if design.clusters is None else int(design.clusters.max()) + 1
        fold_count = (
            10 if row_count <= _MAX_TEN_FOLD_ROW_COUNT or design.clusters is not None else 5
        )
        folds = ShuffledFolds(max(min(fold_count, unit_count), 2))
    return design.expand_frequencies(folds), design.draw_repeats(folds)


def _compute_quantiles(
    scores: Array, weights: Array, clusters: Array | None, is_frequency: bool, levels: Array
) -> Array:
    """The score of rank ⌈level × (n + 1)⌉, where n is the effective number of scores."""
    fractions = weights / weights.sum()
    effective_count = weights.sum() if is_frequency else 1 / (fractions @ fractions)
    if clusters is not None:
        effective_count = min(
            effective_count, _count_independent_scores(scores, fractions, clusters)
        )
    order = np.argsort(scores)
    targets = levels * (1 + 1 / effective_count) - 1e-10
    ranks = np.cumsum(fractions[order]).searchsorted(targets)
    return np.asarray(scores[order[np.minimum(ranks, len(scores) - 1)]])


def _count_independent_scores(scores: Array, fractions: Array, clusters: Array) -> float:
    """The variance of one rank over the cluster-robust variance of the mean rank."""
    ranks = pd.Series(scores).rank().to_numpy()
    deviations = ranks - fractions @ ranks
    totals = np.bincount(clusters, fractions * deviations)
    variance_of_mean = totals @ totals
    return float(fractions @ deviations**2 / variance_of_mean) if variance_of_mean else np.inf
