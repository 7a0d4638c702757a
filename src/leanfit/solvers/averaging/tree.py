"""Sum over all least-squares models in constant amortized time for each.

The tree is traversed depth first, in batches of nodes; `tree_levels` describes their arrays.
"""

import threading
from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel, subroutine
from leanfit.solvers.averaging.space import ModelSpace
from leanfit.solvers.averaging.tree_leaves import (
    INVERSE_DF,
    MAX_LATER_SCALE,
    MAX_RSS,
    MIN_BEST,
    PEAK,
    SCALE,
    Scores,
    average_last_columns,
    fit_last_columns,
    weigh_models,
)
from leanfit.solvers.averaging.tree_levels import PRUNED, merge_children, split_nodes

OPTIONAL, INCLUDED, EXCLUDED = 0, 1, 2
_MAX_BATCH_SIZE, _STACK_ENTRIES = 64, 2**20
_MIN_OPEN_SHARE = 0.6  # of a batch; with fewer nodes left to split, those are moved together
_WORD_BITS = 62
_ALWAYS = 1 << 62  # a bit that every model has, in its first word
_TINY = 1e-300


class GaussianScoring(NamedTuple):
    """A model's log weight is `log_priors[size]` - n/2 × log max(RSS, `rss_floor`)."""

    n: int
    rss_floor: float
    log_priors: Array
    inverse_df: Array  # 1 / residual degrees of freedom, by size
    thresholds: Array  # a column whose residual norm is at most this is dependent


class Stacks(threading.local):
    """Each thread's `factors` and `moments` of all levels. Fresh ones would cost page faults."""

    def __init__(self, p: int) -> None:
        exponent = min((_STACK_ENTRIES // (p + 1) ** 3).bit_length(), p // 2)
        self.batch_size = min(2**exponent, _MAX_BATCH_SIZE)
        width = 2 * self.batch_size + 4 * (self.batch_size >= 16)  # padded against cache aliasing
        self.factors, self.moments = np.empty((2, p + 1, p + 2, p + 1, width))


def sum_subtree(
    space: ModelSpace, scoring: GaussianScoring, factor: Array, rules: Array, best_count: int,
    peak: float, margin: float, floor: float, stacks: Stacks,
) -> tuple[float, Array, Array, Array]:  # fmt: skip
    """Sum the models that satisfy the columns' `rules`, from the square R `factor` of [X y].

    Returns their log weight and moments, and the members and log weights of the best above `floor`.
    A subtree is skipped if none of its models can be among those, or within `margin` of `peak`, the
    largest known log weight.
    """
    p, half_n = len(rules), scoring.n / 2
    masks, size_limits = _encode_constraints(space, rules)
    factors, moments, word_count = stacks.factors, stacks.moments, masks.shape[2]
    width = max(factors.shape[-1], p + 1)
    states = np.zeros((p + 2, word_count, width), int)
    factors[0, :-1, :, 0], factors[0, p, p, 0] = factor, factor[p, p] ** 2
    states[0, 1, 0] = _ALWAYS
    tables = np.zeros((4, space.max_size + 2))
    scales = tables[SCALE, :-1] = np.exp(scoring.log_priors / half_n)
    tables[INVERSE_DF, :-1] = scoring.inverse_df
    tables[MAX_LATER_SCALE] = *np.maximum.accumulate(scales[::-1])[::-1], -1
    limits = np.maximum(np.exp(np.array([floor, peak]) / half_n), _TINY)
    best_scores, best_states = np.zeros(best_count), np.zeros((best_count, word_count), int)
    _traverse_tree(
        Scores(scoring.n, scoring.rss_floor, tables, limits, best_scores, best_states),
        np.exp(-margin / half_n), masks, size_limits, scoring.thresholds, stacks.batch_size,
        factors, states, moments, np.empty((p + 1, width + 1), int), np.zeros(p + 1, int),
        np.empty((p + 6, width)), np.empty((5, p + 1)) if space.max_size < p else None,
    )  # fmt: skip
    words, bits = np.divmod(np.arange(p), _WORD_BITS)
    with np.errstate(divide="ignore"):
        log_weight = float(half_n * np.log(limits[PEAK]) + np.log(moments[0, p, p, 0]))
        best = best_states[:, 1 + words] >> bits & 1 > 0, half_n * np.log(best_scores)
    return log_weight, moments[0, ..., 0].copy(), *best


def _encode_constraints(space: ModelSpace, rules: Array) -> tuple[Array, Array]:
    """For each column, the `masks` and the `size_limit` of `split_nodes`."""
    starts, p = space.starts, len(rules)
    words, bits = np.divmod(np.arange(p), _WORD_BITS)
    masks, size_limits = np.zeros((p, 3, 2 + words[-1]), int), np.full(p, space.max_size)
    masks[np.arange(p), 0, 1 + words] = 1 << bits
    is_compound = (np.diff(starts) > 1) | (np.diff(space.parent_starts) > 0)
    for term in np.flatnonzero(is_compound).tolist():
        start, stop = starts[term : term + 2]
        masks[start, 1] = masks[starts[space.get_parents(term)]][:, 0].sum(axis=0)
        masks[start + 1 : stop, 1:] = masks[start, 0]
        size_limits[start] -= stop - start - 1
    masks[rules == INCLUDED, 1:, 1] |= _ALWAYS
    size_limits[rules == EXCLUDED] = 0
    return masks, size_limits


@non_allocating_kernel
def _traverse_tree(
    scores: Scores, margin_ratio: float, masks: Array, size_limits: Array, thresholds: Array,
    batch_size: int, factors: Array, states: Array, moments: Array, swaps: Array, remaining: Array,
    work: Array, fits: Array | None,
) -> None:  # fmt: skip
    """The first axis of `factors` to `remaining` is the level: the number of columns decided.

    A level has `remaining` nodes to split. Its last batch goes first, as that includes the most
    columns and so has the scores that prune most. `states` has one more level, for work.
    `fits` is None if no size is too large, and the code that uses it is then not compiled.
    """
    tables, limits = scores.tables, scores.limits
    p, level, cutoff, remaining[0] = len(masks), 0, 0.0, 1
    final_size = p if fits is None else tables.shape[1] - 3  # one below the largest size
    while level or remaining[0]:
        is_finished = remaining[level] == 0
        level -= is_finished
        m, child, first = p - level, level + 1, max(remaining[level] - batch_size, 0)
        node_count = 2 * (remaining[level] - first)
        start, count = np.uintp(first), np.uintp(remaining[level] - first)
        if is_finished:
            _swap_nodes(moments[child], m - 1, m + 1, swaps[child])
            merge_children(factors[level], m, start, count, moments[child], moments[level], work)
            remaining[level] = first
            continue

        new_cutoff = max(min(limits[PEAK] * margin_ratio, limits[MIN_BEST]), _TINY)
        for size in range(tables.shape[1] if new_cutoff != cutoff else 0):
            tables[MAX_RSS, size] = tables[MAX_LATER_SCALE, size] / new_cutoff
        split_nodes(
            factors[level], states[level], m, start, count, masks[level], size_limits[level],
            thresholds[level], tables[MAX_RSS], factors[child], states[child], work,
        )  # fmt: skip
        level, m, cutoff = child, m - 1, new_cutoff
        open_count = _partition_nodes(states[level], m, node_count, final_size, swaps[level])
        _swap_nodes(factors[level], m, m + 1, swaps[level])
        remaining[level] = open_count

        # Leaves are weighed together. Other closed nodes are pruned, or have room for one column.
        for node in range(open_count, node_count if m else 1):
            if m and states[level, 0, node] == PRUNED:
                _clear_node(moments[level], m, node)
                continue
            rss, models, model_count = factors[level, 0, 0], states[level], node_count
            weights, variances = moments[level, 0, 0], moments[level, 1, 0]
            if fits is not None and m:
                fit_last_columns(
                    factors[level, :, :, node], states[level, :, node], m, masks[level:],
                    size_limits[level:], thresholds[level:], fits, states[-1],
                )  # fmt: skip
                rss, models, model_count = fits[0], states[-1], m + 1
                weights, variances = fits[3], fits[4]
            ratio = weigh_models(scores, rss, models, np.uintp(model_count), weights, variances)
            for other in range(min(level + 1, p) if ratio < 1 else 0):
                for k in range(moments.shape[3]):
                    moments[other, p - other, p - other, k] *= ratio
            if fits is not None and m:
                average_last_columns(fits, m, moments[level, :, :, node])


@subroutine
def _partition_nodes(states: Array, m: int, count: int, final_size: int, swaps: Array) -> int:
    """Move to the front the `states` of the nodes to split, and return their number.

    Leaves and nodes of `final_size` or more are not split; a few pruned ones may be. `swaps`
    receives the pairs of nodes that were exchanged, and then -1.
    """
    open_count = final_count = 0
    for node in range(np.uintp(count if m else 0)):
        open_count += (states[0, node] != PRUNED) & (states[0, node] < final_size)
        final_count += states[0, node] >= max(final_size, 0)
    if m and not final_count and open_count >= _MIN_OPEN_SHARE * count:
        swaps[0] = -1
        return count
    length, other = 0, open_count
    for node in range(open_count):
        if not PRUNED < states[0, node] < final_size:
            while not PRUNED < states[0, other] < final_size:
                other += 1
            for word in range(len(states)):
                states[word, node], states[word, other] = states[word, other], states[word, node]
            swaps[length], swaps[length + 1] = node, other
            length += 2
    swaps[length] = -1
    return open_count


@subroutine
def _clear_node(moments: Array, m: int, node: int) -> None:
    for i in range(m + 2):
        for k in range(i if i < m else 0, m + 1):
            moments[i, k, node] = 0.0


@subroutine
def _swap_nodes(values: Array, m: int, row_count: int, swaps: Array) -> None:
    """Exchange the factors or moments of the pairs in `swaps`."""
    index = 0
    while swaps[index] >= 0:
        a, b = swaps[index], swaps[index + 1]
        for i in range(row_count):
            for k in range(i if i < m else 0, m + 1):
                values[i, k, a], values[i, k, b] = values[i, k, b], values[i, k, a]
        index += 2
