"""Folds that train on the past only."""

from collections.abc import Iterable, Iterator

import numpy as np

from leanfit.data.folds.base import CVRepeat, Split, pack_into_repeats
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array, check_memory

_MAX_PURGED_SHARE = 0.2
_CLUSTER_PART_COUNT = 5


def find_block_starts(period_count: int, k: int) -> Array:
    """The first periods of k equal test blocks that end the series, as in TimeSeriesSplit."""
    if period_count <= k:
        raise InputError(
            f"`cv=` asks for {k} folds in time order, which need {k + 1} distinct times, but "
            f"there are only {period_count}."
        )
    return period_count - period_count // (k + 1) * np.arange(k, 0, -1)


def make_forward_repeats(
    times: Array, clusters: Array | None, starts: Array, seed: int = 0
) -> list[CVRepeat]:
    """Test each block of periods, from one of `starts` to the next, on all earlier periods."""
    check_memory("The folds", len(starts), len(times))
    blocks = starts.searchsorted(times, "right")
    splits = (
        (np.flatnonzero(blocks < block), np.flatnonzero(blocks == block))
        for block in range(1, len(starts) + 1)
    )
    return pack_into_repeats(separate_clusters(splits, clusters, seed), len(times))


def separate_clusters(
    splits: Iterable[Split], clusters: Array | None, seed: int = 0
) -> Iterator[Split]:
    """Remove the test rows' clusters from the training rows.

    In a panel that would remove most of them, so the test clusters are then taken in parts.
    """
    if clusters is None:
        yield from splits
        return
    rng = np.random.default_rng(seed)
    for train, test in splits:
        tested = rng.permutation(np.unique(clusters[test]))
        purged_count = np.isin(clusters[train], tested).sum()
        part_count = 1 if purged_count <= _MAX_PURGED_SHARE * len(train) else _CLUSTER_PART_COUNT
        for part in np.array_split(tested, part_count):
            yield train[~np.isin(clusters[train], part)], test[np.isin(clusters[test], part)]
