"""Harrell's concordance in O(n log n), with weights, strata and delayed entry."""

import numpy as np

from leanfit.families.survival_response import EVENT, START, STOP, STRATUM
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel

_ADD_EVENT, _QUERY, _ADD_CENSORED, _REMOVE = range(4)  # at one time, the last runs first
_SIGNS = np.array([1, 0, 1, -1], np.int8)  # of each action's change


def count_concordant_pairs(y: Array, etas: Array, weights: Array) -> tuple[Array, float]:
    """The weight of each model's concordant pairs, and that of all comparable pairs.

    `etas` has the shape (rows, models). An event is paired with each row of its stratum that is at
    risk then and has no event at that time. A tie in `eta` counts half.
    """
    n, events = len(y), np.flatnonzero(y[:, EVENT])
    rows = np.concatenate([np.arange(n), np.arange(n), events], dtype=np.uint32, casting="unsafe")
    actions = np.repeat(np.array([_ADD_CENSORED, _REMOVE, _QUERY], np.int8), [n, n, len(events)])
    actions[events] = _ADD_EVENT
    times = np.concatenate([y[:, STOP], y[:, START], y[events, STOP]])
    order = np.lexsort((actions, times, y[rows, STRATUM]))[::-1]
    rows, signs = rows[order], _SIGNS[actions[order]]
    del times, order
    changes, totals = signs * weights[rows], np.zeros(n)
    is_paired = (signs == 0) & (signs.cumsum() > 0)
    totals[rows[is_paired]] = changes.cumsum()[is_paired]
    concordant = np.zeros((etas.shape[1], n))
    for eta, out in zip(etas.T, concordant, strict=True):
        ranks = np.unique(eta, return_inverse=True)[1]
        _sum_lower_ranks(rows, changes, ranks, np.zeros(n + 1), out)
    return concordant @ (weights * (totals > 0)), float(weights @ totals)


@non_allocating_kernel
def _sum_lower_ranks(rows: Array, changes: Array, ranks: Array, tree: Array, out: Array) -> None:
    """Apply `changes` to a Fenwick tree of weights by rank. A change of 0 is a query."""
    for k in range(len(rows)):
        index = ranks[rows[k]] + 1
        if changes[k]:
            while index < len(tree):
                tree[index] += changes[k]
                index += index & -index
            continue
        for end in range(index - 1, index + 1):  # the mean of the two sums counts ties half
            index = end
            while index > 0:
                out[rows[k]] += tree[index] / 2
                index -= index & -index
