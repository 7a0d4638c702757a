"""One pass over the partitions: each is prepared as in memory, and results merge as a tree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.base import get_scheduler

from leanfit.data.building import gather_variables
from leanfit.data.distributed.alignment import align_partitions, as_row_blocks, is_dask_frame
from leanfit.data.distributed.fold_assignment import (
    FoldRows,
    assign_balanced_folds,
    assign_cluster_folds,
    assign_hashed_folds,
    assign_labeled_folds,
)
from leanfit.data.folds import Folds, LabeledFolds, ShuffledFolds
from leanfit.data.formulas.expressions import make_unknown_column_error
from leanfit.data.formulas.parser import Formula
from leanfit.data.frames import as_frame, as_matrix
from leanfit.data.sources import translate_read_errors
from leanfit.data.values import Factor, convert_column
from leanfit.data.variables import RESPONSE, Variables, convert_row_argument
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import get_thread_count, progress_bar, worker_context

_FAN_IN = 8


@dataclass(frozen=True, eq=False)
class PartitionData:
    """The rows of a partition that are complete and have a positive weight."""

    index: int
    input_row_count: int
    weighted_row_count: int  # rows whose weight is not 0, complete or not
    missing_counts: dict[str, int]
    variables: Variables
    folds: list[FoldRows]  # one for each repeat
    labels: dict[str, Array | Factor]


@dataclass(frozen=True, eq=False)
class PartitionReader:
    """Converts a partition to PartitionData. It is sent to the workers, so it holds no data."""

    formula: Formula
    plain_names: tuple[str, ...]
    argument_columns: dict[str, str]  # for `weights` and `cv`, where given by name
    label_columns: tuple[str, ...]
    shuffled_folds: ShuffledFolds | None
    has_stable_membership: bool

    def apply_function[T](
        self,
        function: Callable[[PartitionData], T],
        index: int,
        table: Any,
        arguments: dict[str, Any],
    ) -> T:
        with worker_context():
            try:
                return function(self._read_partition(index, table, arguments))
            except InputError as error:
                raise InputError(f"In partition {index}: {error}") from None

    def _read_partition(self, index: int, table: Any, arguments: dict[str, Any]) -> PartitionData:
        table = as_frame(table) if isinstance(table, pd.DataFrame) else as_matrix(table)
        arguments = arguments | {key: table[name] for key, name in self.argument_columns.items()}
        y, weights, offset, fold_labels = map(arguments.get, ("y", "weights", "offset", "cv"))
        given = gather_variables(self.formula, table, y, weights, offset, self.plain_names)
        weighted = given.drop_zero_weights()
        missing_rows = weighted.find_missing_rows()
        variables = weighted.drop_rows(missing_rows.values())
        if fold_labels is not None:
            fold_labels = convert_row_argument("cv", fold_labels, len(given), given.index)
            fold_labels = fold_labels[variables.positions]
        return PartitionData(
            index,
            len(given),
            len(weighted),
            {name: len(rows) for name, rows in missing_rows.items()},
            variables,
            self._assign_folds(index, variables, fold_labels),
            {n: convert_column(table[n].iloc[variables.positions], n) for n in self.label_columns},
        )

    def _assign_folds(
        self, index: int, variables: Variables, labels: Array | Factor | None
    ) -> list[FoldRows]:
        if not len(variables):
            return []
        if labels is not None and self.shuffled_folds is not None:
            return assign_cluster_folds(self.shuffled_folds, labels)
        if labels is not None:
            return [assign_labeled_folds(labels)]
        if self.shuffled_folds is None:
            return [{(0, ""): np.arange(len(variables))}]
        response = RESPONSE
        if self.formula.response is not None:
            response = self.formula.get_source_columns([self.formula.response])[0]
        if self.has_stable_membership:
            return assign_balanced_folds(self.shuffled_folds, variables, response, index)
        return assign_hashed_folds(self.shuffled_folds, variables, response)


@dataclass(frozen=True, eq=False)
class PartitionedDataset:
    """A Dask frame or array with its per-row arguments. Every pass runs the same graph."""

    formula: Formula
    table: Any
    arguments: dict[str, Any]  # `y`, `weights` and `offset`: values, a column's name or None
    folds: Folds | None = None
    label_columns: tuple[str, ...] = ()

    @cached_property
    def empty_variables(self) -> Variables:
        y = None if self.arguments["y"] is None else np.zeros(0)
        return gather_variables(self.formula, make_empty_table(self.table), y, None, None)

    @cached_property
    def _reader_and_partitions(self) -> tuple[PartitionReader, list[tuple[Any, dict[str, Any]]]]:
        fold_labels = self.folds.labels if isinstance(self.folds, LabeledFolds) else None
        if isinstance(self.folds, ShuffledFolds):
            fold_labels = self.folds.groups
        arguments = {
            k: v for k, v in {**self.arguments, "cv": fold_labels}.items() if v is not None
        }
        argument_columns = {k: v for k, v in arguments.items() if isinstance(v, str)}
        table = self._select_columns([*argument_columns.values(), *self.label_columns])
        with translate_read_errors():
            aligned = align_partitions(
                table, {k: v for k, v in arguments.items() if k not in argument_columns}
            )
        reader = PartitionReader(
            replace(self.formula, implicit=self.formula.implicit & set(self.formula.labels)),
            tuple(self.empty_variables.plain_names),
            argument_columns,
            self.label_columns,
            self.folds if isinstance(self.folds, ShuffledFolds) else None,
            aligned.has_stable_membership,
        )
        return reader, aligned.partitions

    def _select_columns(self, extra_names: list[str]) -> Any:
        """The table without its unused columns, so that Dask need not read them."""
        is_frame = is_dask_frame(self.table)
        columns = {str(name): name for name in self.table.columns} if is_frame else {}
        for name in extra_names:
            if name not in columns:
                raise make_unknown_column_error(name, list(columns))
        if not is_frame:
            return as_row_blocks(self.table)
        used = {*self.empty_variables.plain_names, *self.empty_variables.others, *extra_names}
        return self.table[[column for name, column in columns.items() if name in used]]

    def reduce_partitions[T](
        self, function: Callable[[PartitionData], T], merge: Callable[[Sequence[T]], T], title: str
    ) -> T:
        """Apply `function` to each partition and `merge` the results. `title` labels progress."""
        reader, partitions = self._reader_and_partitions
        # Wrapped once, so that the graph holds one copy and not one for each partition.
        shared_reader, shared_function = (
            dask.delayed(value, traverse=False) for value in (reader, function)
        )
        tasks = [
            shared_reader.apply_function(shared_function, index, table, arguments)
            for index, (table, arguments) in enumerate(partitions)
        ]
        leaf_keys = {task.key for task in tasks}
        while len(tasks) > 1:
            tasks = [
                dask.delayed(merge)(tasks[start : start + _FAN_IN])
                for start in range(0, len(tasks), _FAN_IN)
            ]
        with translate_read_errors(), progress_bar(title, len(leaf_keys)) as advance:
            options: dict[str, Any] = {}
            if get_scheduler() is None:  # the user has set no client or scheduler
                callback = (None, None, None, lambda key, *_: advance(key in leaf_keys), None)
                options = {"num_workers": get_thread_count(), "callbacks": [callback]}
                options["optimize_graph"] = False
            result: T = tasks[0].compute(**options)
        return result


def make_empty_table(table: Any) -> Any:
    """A pandas frame or a matrix with the columns of the Dask `table` and no rows."""
    if not is_dask_frame(table):
        return as_matrix(np.zeros((0, *table.shape[1:]), table.dtype))
    text = {name: "string" for name, dtype in table.dtypes.items() if dtype == np.dtype(object)}
    return as_frame(table._meta.astype(text))
