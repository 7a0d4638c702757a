"""Small, exactly mergeable summaries of a column, for the statistics that transforms need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leanfit.data.quadrature import compute_gauss_rule
from leanfit.runtime.arrays import Array

type Quadrature = tuple[float, float, Array, Array]  # minimum, maximum, nodes, weights
type Histogram = tuple[int, Array, Array]  # the count of dropped bits, bin keys, counts

_MAX_BINS = 2**13


@dataclass(frozen=True)
class QuadratureSummary:
    """The range, and a Gauss quadrature rule that has the column's moments.

    `max_nodes` nodes preserve inner products of polynomials of degree below `max_nodes`.
    """

    max_nodes: int

    def summarize(self, values: Array) -> Quadrature:
        return self.merge([(values.min(), values.max(), values, np.ones(len(values)))])

    def merge(self, summaries: Sequence[Quadrature]) -> Quadrature:
        minima, maxima, points, weights = zip(*summaries, strict=True)
        x, w = np.concatenate(points), np.concatenate(weights)
        if len(x) > self.max_nodes:
            x, w = compute_gauss_rule(x, w, self.max_nodes)
        return min(minima), max(maxima), x, w


@dataclass(frozen=True)
class HistogramSummary:
    """Counts of the values from `low` to `high`, binned by as many leading bits as fit the limit.

    With `parent_bins` (keys at `shift`), only those bins are subdivided. Repeating this reaches
    exact values.
    """

    low: float
    high: float
    shift: int = 0
    parent_bins: tuple[int, ...] = ()

    def summarize(self, values: Array) -> Histogram:
        keys = to_sortable_bits(values[(self.low <= values) & (values <= self.high)].view(np.int64))
        keys = keys[np.isin(keys >> self.shift, self.parent_bins)] if self.parent_bins else keys
        return self.merge([(0, keys, np.ones(len(keys), np.int64))])

    def merge(self, summaries: Sequence[Histogram]) -> Histogram:
        shift = max(summary[0] for summary in summaries)
        keys = np.concatenate([keys >> (shift - own_shift) for own_shift, keys, _ in summaries])
        order = np.argsort(keys)
        keys, counts = keys[order], np.concatenate([summary[2] for summary in summaries])[order]
        while np.count_nonzero(np.diff(keys)) >= _MAX_BINS:
            keys, shift = keys >> 1, shift + 1
        starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
        return shift, keys[starts], np.add.reduceat(counts, starts)


def to_sortable_bits(bits: Array) -> Array:
    """Map the bits of floats to integers that sort like the floats. It is its own inverse."""
    return np.asarray(bits ^ ((bits >> 63) & np.int64(2**63 - 1)))
