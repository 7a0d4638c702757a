"""A ridge regression for each fold of a FoldStack, tuned by cross-validation on the other folds.

Outer fold i with inner fold j has the same training set as outer fold j with inner fold i, so one
decomposition serves both. Each has its own grid, and neither is scored on its outer test set.
"""

import math

import numpy as np

from leanfit.data.layout import Layout
from leanfit.methods.penalized.method import (
    MAX_EXTENSIONS,
    MIN_GRID_ALPHA,
    PenalizedRegression,
    is_falling_at_end,
)
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.fold_stack import FoldStack
from leanfit.solvers.penalized.base import get_default_lam_ratio
from leanfit.solvers.penalized.stacked import solve_stacked_ridge

_MAX_BATCH_COEFS = 2**17
_MIN_THREADED_COLUMNS = 32


def tune_stacked_ridge(
    ridge: PenalizedRegression, stack: FoldStack, layout: Layout
) -> Array | None:
    """The slopes (folds, p) that `solve_and_score` would select on each training set.

    `ridge` has the default grid, penalizes every column and has no bounds. The result is None if a
    training set is degenerate or ill-conditioned.
    """
    lams = _make_grids(ridge, stack, layout)
    if lams is None:
        return None
    rss, is_pending = np.full(lams.shape, np.inf), np.ones(len(lams), bool)
    for start in range(0, lams.shape[1], ridge.n_lam):
        stop = start + ridge.n_lam
        totals = _sum_inner_rss(ridge, stack, layout, lams[:, start:stop], is_pending)
        if totals is None:
            return None
        rss[is_pending, start:stop] = totals[is_pending]
        is_pending &= [is_falling_at_end(row[:stop]) for row in rss]
        if not is_pending.any():
            break
    best_lams = np.take_along_axis(lams, rss.argmin(axis=1, keepdims=True), axis=1)
    slopes = solve_stacked_ridge(stack, ridge.make_penalty(stack, layout), best_lams)
    return None if slopes is None else slopes[:, 0]


def _make_grids(ridge: PenalizedRegression, stack: FoldStack, layout: Layout) -> Array | None:
    """Each training set's default grid, fully extended."""
    gradients = np.abs(stack.gram[:, -1, :-1]) / stack.total_weight
    l1 = ridge.make_penalty(stack, layout, MIN_GRID_ALPHA).l1
    is_nonzero = (gradients > 1e-12 * stack.rms[:, :-1] * stack.rms[:, -1:]) & (l1 > 0)
    if not (is_nonzero.any(axis=1).all() and stack.rms[:, -1].all()):
        return None
    lam_max = (gradients / np.where(is_nonzero, l1, np.inf)).max(axis=1, keepdims=True)
    ratios = [
        [get_default_lam_ratio(train.observation_count, int(np.count_nonzero(weights)))]
        for (train, _), weights in zip(stack.sample.iterate_part_pairs(), l1, strict=True)
    ]
    exponents = np.arange((1 + MAX_EXTENSIONS) * ridge.n_lam) / (ridge.n_lam - 1)
    return np.asarray(lam_max * np.array(ratios) ** exponents)


def _sum_inner_rss(
    ridge: PenalizedRegression, stack: FoldStack, layout: Layout, lams: Array, is_pending: Array
) -> Array | None:
    """For each outer fold that `is_pending`, the total inner test RSS at its row of `lams`."""
    pairs = np.argwhere(np.triu(is_pending | is_pending[:, None], 1))
    lam_count = lams.shape[1]

    def score_pairs(batch: Array) -> Array | None:
        inner = FoldStack(stack.sample, batch)
        penalty, both_lams = ridge.make_penalty(inner, layout), lams[batch].reshape(len(batch), -1)
        if (slopes := solve_stacked_ridge(inner, penalty, both_lams)) is None:
            return None
        totals = np.zeros(lams.shape)
        np.add.at(totals, batch[:, 0], inner.compute_test_rss(slopes[:, :lam_count], batch[:, 1]))
        np.add.at(totals, batch[:, 1], inner.compute_test_rss(slopes[:, lam_count:], batch[:, 0]))
        return totals

    coef_count = pairs.size * lam_count * stack.sample.p
    batches = np.array_split(pairs, math.ceil(coef_count / _MAX_BATCH_COEFS))
    results = parallel_map(score_pairs, batches, threaded=stack.sample.p >= _MIN_THREADED_COLUMNS)
    totals = [result for result in results if result is not None]
    return np.sum(totals, axis=0) if len(totals) == len(results) else None
