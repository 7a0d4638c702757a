"""Splitting y, weights, offset and fold labels into pieces that match the table's partitions.

Dask does not define the row order after a shuffle, and it optimizes each collection separately,
which can give each its own shuffle. Rows are therefore matched by position only where both sides
read the output of the same shuffle tasks, or of none.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.base import collections_to_expr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from leanfit.data.sources import is_dask
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array

# Dask exposes the kind of a task in a materialized graph only through its key.
_SHUFFLE_TASK = re.compile(r"(?:(?:disk|p2p|task|simple)shuffle|hashjoinp2p|broadcastjoin)-.+")
_TRANSFER_TASK = re.compile(
    "shuffle-(?:partition|barrier)-|(?:group|inter)-.*(?:shuffle|broadcastjoin)"
)
_SPLIT_TASK = re.compile("repartition(?:tomore|size)-")


@dataclass(frozen=True, eq=False)
class _Partitioned:
    partitions: list[Any]  # Delayed objects, or one object in memory
    task_names: frozenset[str] = frozenset()
    sources: frozenset[str] = frozenset()  # of a frame; see `_find_sources`
    divisions: tuple[Any, ...] | None = None  # of a frame, if known
    lengths: tuple[int, ...] | None = None  # of an array, if known

    @cached_property
    def shuffles(self) -> set[str]:
        """The shuffles that are yet to run. A persisted one keeps its name, but no transfers."""
        if not any(map(_TRANSFER_TASK.search, self.task_names)):
            return set()
        return {match for name in self.task_names for match in _SHUFFLE_TASK.findall(name)}


@dataclass(frozen=True, eq=False)
class AlignedPartitions:
    partitions: list[tuple[Delayed, dict[str, Any]]]  # the table's, with the arguments by name
    has_stable_membership: bool  # whether a row is in the same partition in every evaluation


def align_partitions(table: Any, arguments: dict[str, Any]) -> AlignedPartitions:
    """Pair each partition of `table` with the same rows of each of `arguments`."""
    inputs = {"table": table, **arguments}
    frames = _partition_frames({k: v for k, v in inputs.items() if is_dask_frame(v)})
    others = {k: frames.get(k) or _partition_array(k, v) for k, v in inputs.items()}
    target = others.pop("table")
    for name, argument in others.items():
        if argument.shuffles != target.shuffles:
            raise InputError(
                f"The rows of {name} cannot be matched with those of the data: after a merge, "
                "shuffle, sort or set_index, Dask's row order differs between computations. Make "
                f"{name} a column of the Dask frame before that step, and pass the column or its "
                "name. For arrays, call .persist() on the frame and take them from the result."
            )
    pieces = {name: argument.partitions for name, argument in others.items()}
    if unmatched := [name for name in others if not _has_same_partitions(target, others[name])]:
        target_layout, *layouts = _measure_layouts([target, *(others[name] for name in unmatched)])
        for name, layout in zip(unmatched, layouts, strict=True):
            _check_same_rows(name, layout, target_layout)
            pieces[name] = _repartition_rows(pieces[name], layout, target_layout)
    # Splitting a shuffled partition by position gives different pieces in each evaluation.
    is_resplit = bool(target.shuffles) and any(map(_SPLIT_TASK.search, target.task_names))
    partitions = [
        (partition, {name: values[index] for name, values in pieces.items()})
        for index, partition in enumerate(target.partitions)
    ]
    return AlignedPartitions(partitions, not is_resplit)


def is_dask_frame(data: Any) -> bool:
    """Whether `data` is a Dask DataFrame, Series or Index."""
    return is_dask(data) and hasattr(data, "expr") and not hasattr(data, "chunks")


def as_row_blocks(array: Any) -> Any:
    """A two-dimensional Dask array whose blocks hold whole rows."""
    return (array[:, None] if array.ndim == 1 else array).rechunk({1: -1})


def _partition_frames(frames: dict[str, Any]) -> dict[str, _Partitioned]:
    """Optimize the frames as one expression, so that they share their reads and shuffles."""
    if not frames:
        return {}
    logical = collections_to_expr(list(frames.values()))
    expression: Any = logical.optimize()
    # Pushing down a projection or a filter can duplicate a shared read or shuffle.
    if (source_count := len(_find_sources(expression))) > 1:
        unoptimized = logical.lower_completely()
        if source_count > len(_find_sources(unoptimized)):
            expression = unoptimized
    if len(frames) == 1:  # fusing several frames would duplicate the tasks that they share
        expression = type(expression)(expression[0].fuse())
    graph = expression.__dask_graph__()
    layer = f"partitions-{expression._name}"
    layers = HighLevelGraph.from_collections(layer, graph, dependencies=())
    return {
        name: _Partitioned(
            [Delayed(key, layers, layer=layer) for key in frame.__dask_keys__()],
            task_names=_get_task_names(graph if len(frames) == 1 else frame.__dask_graph__()),
            sources=_find_sources(frame),
            divisions=frame.divisions if frame.known_divisions else None,
        )
        for name, frame in zip(frames, expression.operands, strict=True)
    }


def _get_task_names(keys: Iterable[Any]) -> frozenset[str]:
    return frozenset(str(key[0] if isinstance(key, tuple) else key) for key in keys)


def _find_sources(expression: Any) -> frozenset[str]:
    """The names of the reads and shuffles, which determine the expression's row order."""
    return frozenset(
        node._name
        for node in expression.walk()
        if not node.dependencies() or _SHUFFLE_TASK.match(node._name)
    )


def _partition_array(name: str, values: Any) -> _Partitioned:
    if not is_dask(values):
        values = values if isinstance(values, pd.Series | pd.DataFrame) else np.asanyarray(values)
        if not values.ndim:
            raise InputError(f"{name} needs one entry for each row, but is a single value.")
        return _Partitioned([values])
    values = values if values.ndim == 1 else as_row_blocks(values)
    return _Partitioned(
        # Optimizing would fuse the tasks that this array shares with the others.
        list(values.to_delayed(optimize_graph=False).ravel()),
        task_names=_get_task_names(values.dask),
        lengths=None if np.isnan(values.shape[0]) else values.chunks[0],
    )


def _has_same_partitions(table: _Partitioned, argument: _Partitioned) -> bool:
    """Whether the partitions can be paired one to one. The reader still compares their lengths."""
    if not isinstance(argument.partitions[0], Delayed):
        return False
    if len(table.partitions) != len(argument.partitions):
        return False
    if table.sources and argument.sources:
        has_same_divisions = table.divisions is not None and table.divisions == argument.divisions
        return has_same_divisions or table.sources == argument.sources
    return table.lengths == argument.lengths


@dataclass(frozen=True, eq=False)
class _RowLayout:
    boundaries: Array  # the position of each partition's first row, then the row count
    index_checksums: tuple[int, int] | None = None  # order-independent, and order-dependent


def _measure_layouts(inputs: list[_Partitioned]) -> list[_RowLayout]:
    """This takes one pass over the inputs, except for arrays with known chunk sizes."""
    measurements: list[list[Any]] = []
    for data in inputs:
        if data.lengths is not None:
            measurements.append([(length, None) for length in data.lengths])
        elif isinstance(data.partitions[0], Delayed):
            measurements.append(list(map(dask.delayed(_measure_partition), data.partitions)))
        else:
            measurements.append(list(map(_measure_partition, data.partitions)))
    # One task collects them all, so that Dask evaluates a shared shuffle once.
    return list(map(_build_layout, dask.delayed(measurements).compute()))


def _build_layout(measurements: list[tuple[int, tuple[int, int] | None]]) -> _RowLayout:
    lengths, checksums = zip(*measurements, strict=True)
    boundaries = np.cumsum([0, *lengths])
    if None in checksums:
        return _RowLayout(boundaries)
    sums, weighted_sums = np.array(checksums, np.uint64).T
    weighted_sums += boundaries[:-1].astype(np.uint64) * sums
    return _RowLayout(boundaries, (int(sums.sum()), int(weighted_sums.sum())))


def _measure_partition(partition: Any) -> tuple[int, tuple[int, int] | None]:
    """The row count, and the sums of the index's hashes, plain and weighted by position."""
    if not isinstance(partition, pd.Series | pd.DataFrame):
        return partition.shape[0], None
    hashes = pd.util.hash_pandas_object(partition.index).to_numpy()
    return len(hashes), (int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64)))


def _check_same_rows(name: str, layout: _RowLayout, target: _RowLayout) -> None:
    row_count, expected_count = layout.boundaries[-1], target.boundaries[-1]
    if row_count != expected_count:
        raise InputError(
            f"{name} needs one entry for each of the {expected_count:,} rows, but has "
            f"{row_count:,}."
        )
    actual, expected = layout.index_checksums, target.index_checksums
    if actual and expected and actual[0] == expected[0] and actual[1] != expected[1]:
        raise InputError(
            f"{name} has the data's row labels in another order. Make it a column of the data, "
            "or pass its values to match by position."
        )


def _repartition_rows(partitions: list[Any], layout: _RowLayout, target: _RowLayout) -> list[Any]:
    if not isinstance(partitions[0], Delayed):
        return np.split(np.asanyarray(partitions[0]), target.boundaries[1:-1])
    pieces, starts = [], layout.boundaries[:-1]
    for start, stop in pairwise(target.boundaries):
        first = starts.searchsorted(start, "right") - 1
        last = max(starts.searchsorted(stop), first + 1)
        pieces.append(
            dask.delayed(_slice_rows)(
                partitions[first:last], start - starts[first], stop - starts[first]
            )
        )
    return pieces


def _slice_rows(partitions: list[Any], start: int, stop: int) -> Array:
    """Rows `start` to `stop` of the concatenated partitions."""
    arrays = [np.asanyarray(partition) for partition in partitions]
    concatenate = np.ma.concatenate if np.ma.isMaskedArray(arrays[0]) else np.concatenate
    return (arrays[0] if len(arrays) == 1 else concatenate(arrays))[start:stop]
