"""The risk sets of survival data, and sums over them without cancellation or overflow.

A *group* holds the events of one stratum at one time. Groups are nodes of a forest, and a row is
attached to a few nodes, so that a group's risk set is the rows on its path to the root. Without
delayed entry each stratum is a chain, and sums take O(n). With it the forest is a segment tree, and
they take O(n log n). No row is ever subtracted on leaving a risk set.

A *step* is one denominator of the partial likelihood. Breslow's method has one for each group.
Efron's has d for d tied events, and step k omits the fraction k/d of each of those events.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leanfit.families.survival_response import COUNT, EVENT, START, STOP, STRATUM
from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.kernels import non_allocating_kernel, small_subroutine

LANE_COUNT = 4  # vectors that share one pass over the indices

type Lanes = tuple[float, float, float, float]


class RiskForest(NamedTuple):
    """The indices, as unsigned integers, which kernels index faster."""

    rows: Array  # of each attachment
    nodes: Array
    parents: Array  # of each node that is not for ties. A parent follows its children
    step_groups: Array
    step_tie_nodes: Array
    step_fractions: Array


class RiskSets:
    """Groups are the first nodes, in order of stratum and time."""

    def __init__(self, y: Array, weights: Array, uses_efron: bool) -> None:
        self.row_count = len(y)
        first, end = _find_group_ranges(y)
        self.event_rows = np.flatnonzero(y[:, EVENT])
        self.event_groups = end[self.event_rows] - 1
        self.group_count = count = int(self.event_groups.max(initial=-1)) + 1
        self.group_rows = np.empty(count, np.intp)  # one event of each group
        self.group_rows[self.event_groups] = self.event_rows
        self.group_weights = np.bincount(self.event_groups, weights[self.event_rows])

        at_risk = np.flatnonzero(first < end)
        has_successor = np.diff(y[self.group_rows, STRATUM], append=-1) == 0
        self.is_nested = not np.append(False, has_successor)[first[at_risk]].any()
        if self.is_nested:
            rows, nodes = [at_risk], [end[at_risk] - 1]
            parents = np.where(has_successor, np.arange(1, count + 1), -1)
        else:
            low, high = first[at_risk].astype(np.uint32), end[at_risk].astype(np.uint32)
            rows, nodes, parents = _build_segment_tree(at_risk.astype(np.uint32), low, high, count)

        step_counts = np.ones(count, np.intp)
        if uses_efron:
            step_counts = np.bincount(self.event_groups, y[self.event_rows, COUNT]).astype(np.intp)
            check_memory("Efron's method, unlike `ties='breslow'`,", 100, int(step_counts.sum()))
        self.step_starts = step_counts.cumsum() - step_counts
        self.step_groups = groups = np.arange(count, dtype=np.uint32).repeat(step_counts)
        self.step_weights = (self.group_weights / step_counts)[groups]
        fractions = (np.arange(len(groups)) - self.step_starts[groups]) / step_counts[groups]

        # Tied events are also attached to a node of their own. The last node has no rows.
        self.tied_groups = np.flatnonzero(step_counts > 1)
        self.tie_nodes = len(parents) + np.arange(len(self.tied_groups))
        empty_node = len(parents) + len(self.tied_groups)
        group_tie_nodes = np.full(count, empty_node, np.uint32)
        group_tie_nodes[self.tied_groups] = self.tie_nodes
        is_tied = step_counts[self.event_groups] > 1
        rows.append(self.event_rows[is_tied])
        nodes.append(group_tie_nodes[self.event_groups[is_tied]])
        self.node_count = empty_node + 1
        self.forest = RiskForest(
            np.concatenate(rows, dtype=np.uint32, casting="unsafe"),
            np.concatenate(nodes, dtype=np.uint32, casting="unsafe"),
            np.where(parents < 0, empty_node, parents).astype(np.uint32),
            groups,
            group_tie_nodes[groups],
            fractions,
        )

    def make_operator(self, weights: Array) -> RiskOperator:
        return RiskOperator(self, weights, False, np.ones(len(self.forest.parents)), np.zeros(1))

    def make_scaled_operator(self, log_weights: Array) -> RiskOperator:
        """For weights of any range: each risk set is divided by its largest weight."""
        rows, nodes, parents = self.forest[:3]
        values, shifts = log_weights[rows], np.full(self.node_count, -1e300)
        _find_path_maxima(values, nodes, parents, shifts)
        shifts[self.tie_nodes] = shifts[self.tied_groups]
        decays = np.exp(shifts[parents] - shifts[: len(parents)])
        values -= shifts[nodes]
        return RiskOperator(self, np.exp(values), True, decays, shifts[self.step_groups])

    def sum_steps(self, values: Array) -> Array:
        """From (..., steps) to (..., groups)."""
        return np.add.reduceat(values, self.step_starts, axis=-1)


@dataclass(frozen=True, eq=False)
class RiskOperator:
    """The matrix B, of shape (steps, rows), that holds each row's weight in each denominator."""

    sets: RiskSets
    factors: Array  # the weight of each row or, if `is_scaled`, of each attachment in its node
    is_scaled: bool
    decays: Array  # from the scale of each node's parent to its own
    log_scales: Array  # by which the true denominators exceed B's

    def apply(self, values: Array) -> Array:
        """From (vectors, rows) to (vectors, steps)."""
        return self._run_kernel(sum_over_risk_sets, values, len(self.sets.step_groups))

    def apply_transposed(self, values: Array) -> Array:
        """From (vectors, steps) to (vectors, rows)."""
        return self._run_kernel(sum_over_follow_up, values, self.sets.row_count)

    def _run_kernel(self, function: Callable[..., None], values: Array, width: int) -> Array:
        sets, out = self.sets, np.empty((len(values), width))
        values, sums = np.ascontiguousarray(values), np.empty(sets.node_count * LANE_COUNT)
        function(sets.forest, self.factors, self.is_scaled, self.decays, sums, values, out)
        return out


def sort_in_reverse_time(y: Array) -> Array:
    """The order in which rows join the risk sets of each stratum, from its last time on."""
    return np.lexsort([y[:, EVENT], -y[:, STOP], -y[:, STRATUM]])


def _find_group_ranges(y: Array) -> tuple[Array, Array]:
    """Each row is at risk in the groups from `first` up to but excluding `end`."""
    times, keys = np.unique(y[:, STOP], return_inverse=True)
    keys = np.append(times.searchsorted(y[:, START], "right"), keys + 1)
    if y[:, STRATUM].any():
        keys = keys + np.tile(y[:, STRATUM].astype(np.intp), 2) * (len(times) + 1)
        times, keys = np.unique(keys, return_inverse=True)
    is_group = np.zeros(len(times) + 1, bool)
    is_group[keys[len(y) :][y[:, EVENT] > 0]] = True
    first, end = is_group.cumsum()[keys].reshape(2, -1)
    return first, end


def _build_segment_tree(
    rows: Array, low: Array, high: Array, leaf_count: int
) -> tuple[list[Array], list[Array], Array]:
    """The rows and nodes of the attachments that cover [low, high), and each node's parent."""
    attached_rows, nodes, parents, offset, width = [], [], [], 0, leaf_count
    while len(rows):
        is_left, is_right = low % 2 == 1, high % 2 == 1
        attached_rows += [rows[is_left], rows[is_right]]
        nodes += [offset + low[is_left], offset + high[is_right] - 1]
        low, high = (low + 1) // 2, high // 2
        rows, low, high = (array[low < high] for array in (rows, low, high))
        parents.append(offset + width + np.arange(width) // 2 if len(rows) else np.full(width, -1))
        offset, width = offset + width, (width + 1) // 2
    return attached_rows, nodes, np.concatenate(parents)


@non_allocating_kernel
def _find_path_maxima(values: Array, nodes: Array, parents: Array, maxima: Array) -> None:
    for a in range(len(nodes)):
        if values[a] > maxima[nodes[a]]:
            maxima[nodes[a]] = values[a]
    for node in range(len(parents) - 1, -1, -1):
        if maxima[parents[node]] > maxima[node]:
            maxima[node] = maxima[parents[node]]


@non_allocating_kernel
def sum_over_risk_sets(
    forest: RiskForest,
    factors: Array,
    is_scaled: bool,
    decays: Array,
    sums: Array,
    values: Array,
    out: Array,
) -> None:
    """out = values B'. `sums` is workspace, with LANE_COUNT entries for each node."""
    rows, nodes, parents, groups, tie_nodes, fractions = forest
    last = len(values) - 1
    for first in range(0, len(values), LANE_COUNT):
        a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for node in range(len(sums)):
            sums[node] = 0.0
        for i in range(len(rows)):
            row = rows[i]
            lanes = values[a, row], values[b, row], values[c, row], values[d, row]
            _add_lanes(sums, nodes[i], factors[i] if is_scaled else factors[row], lanes)
        for node in range(len(parents) - 1, -1, -1):
            _add_lanes(sums, node, decays[np.uintp(node)], _load_lanes(sums, parents[node]))
        for step in range(len(groups)):
            lanes = _load_lanes(sums, groups[step])
            if fractions[step]:
                lanes = _combine_lanes(lanes, -fractions[step], _load_lanes(sums, tie_nodes[step]))
            out[a, step], out[b, step], out[c, step], out[d, step] = lanes


@non_allocating_kernel
def sum_over_follow_up(
    forest: RiskForest,
    factors: Array,
    is_scaled: bool,
    decays: Array,
    sums: Array,
    values: Array,
    out: Array,
) -> None:
    """out = values B, with the arguments of `sum_over_risk_sets`."""
    rows, nodes, parents, groups, tie_nodes, fractions = forest
    last = len(values) - 1
    for first in range(0, len(values), LANE_COUNT):
        a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for node in range(len(sums)):
            sums[node] = 0.0
        for step in range(len(groups)):
            lanes = values[a, step], values[b, step], values[c, step], values[d, step]
            _add_lanes(sums, groups[step], 1.0, lanes)
            if fractions[step]:
                _add_lanes(sums, tie_nodes[step], -fractions[step], lanes)
        for node in range(len(parents)):
            _add_lanes(sums, parents[node], decays[node], _load_lanes(sums, node))
        for k in range(a, d + 1):
            for row in range(out.shape[1]):
                out[k, row] = 0.0
        for i in range(len(rows)):
            row = rows[i]
            lanes = out[a, row], out[b, row], out[c, row], out[d, row]
            factor = factors[i] if is_scaled else factors[row]
            lanes = _combine_lanes(lanes, factor, _load_lanes(sums, nodes[i]))
            out[a, row], out[b, row], out[c, row], out[d, row] = lanes


@small_subroutine
def _load_lanes(sums: Array, node: int) -> Lanes:
    i = np.uintp(node * LANE_COUNT)
    return sums[i], sums[i + np.uintp(1)], sums[i + np.uintp(2)], sums[i + np.uintp(3)]


@small_subroutine
def _combine_lanes(x: Lanes, factor: float, y: Lanes) -> Lanes:
    return x[0] + factor * y[0], x[1] + factor * y[1], x[2] + factor * y[2], x[3] + factor * y[3]


@small_subroutine
def _add_lanes(sums: Array, node: int, factor: float, values: Lanes) -> None:
    i, totals = np.uintp(node * LANE_COUNT), _combine_lanes(_load_lanes(sums, node), factor, values)
    sums[i], sums[i + np.uintp(1)], sums[i + np.uintp(2)], sums[i + np.uintp(3)] = totals
