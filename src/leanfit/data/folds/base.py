"""The interface of a plan for holding rows out, and what it yields."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from leanfit.data.options import DataOptions
from leanfit.data.source_info import SourceInfo
from leanfit.data.values import Factor, is_missing
from leanfit.data.variables import convert_row_argument
from leanfit.errors import InputError
from leanfit.families import Family
from leanfit.runtime.arrays import Array

type Split = tuple[Array, Array]  # the indices of the training rows and of the test rows


@dataclass(frozen=True, eq=False)
class CVRepeat:
    """One repeat of a cross-validation, in which no row is tested twice."""

    fold_indices: Array  # each row's fold, or -1 if it is never tested
    k: int
    # None if the folds cover all rows, and each trains on the others.
    train_rows: list[Array] | None = None

    @cached_property
    def test_rows(self) -> list[Array]:
        order = np.argsort(self.fold_indices.astype(np.min_scalar_type(-self.k - 1)), kind="stable")
        ends = np.cumsum(np.bincount(self.fold_indices + 1, minlength=self.k + 1))
        return np.split(order, ends)[1:-1]

    def get_train_rows(self, fold: int) -> Array:
        if self.train_rows is None:
            return np.flatnonzero(self.fold_indices != fold)
        return self.train_rows[fold]

    def count_min_train_size(self, frequencies: Array | None = None) -> int:
        """The observations in the smallest training set."""
        counts = np.ones(len(self.fold_indices)) if frequencies is None else frequencies
        if self.train_rows is None:
            return int(counts.sum() - np.bincount(self.fold_indices, counts).max())
        return int(min(counts[rows].sum() for rows in self.train_rows))

    @property
    def leaves_one_out(self) -> bool:
        return self.k == len(self.fold_indices) and self.train_rows is None

    def splits_clusters(self, clusters: Array) -> bool:
        if self.train_rows is None:
            cluster_folds = np.empty(clusters.max() + 1, int)
            cluster_folds[clusters] = self.fold_indices
            return bool((cluster_folds[clusters] != self.fold_indices).any())
        splits = zip(self.train_rows, self.test_rows, strict=True)
        return any(np.isin(clusters[test], clusters[train]).any() for train, test in splits)

    def trains_on_future(self, times: Array) -> bool:
        """Whether a fold trains on a time that is not before all of its test times."""
        return any(
            times[self.get_train_rows(fold)].max() >= times[test].min()
            for fold, test in enumerate(self.test_rows)
        )


class DesignRows(Protocol):
    """What a plan reads of a Design."""

    @property
    def source(self) -> SourceInfo: ...
    @property
    def family(self) -> Family: ...
    @property
    def y(self) -> Array: ...
    @property
    def positions(self) -> Array: ...
    @property
    def clusters(self) -> Array | None: ...
    @property
    def times(self) -> Array | None: ...
    @property
    def units(self) -> Array: ...
    @property
    def frequencies(self) -> Array | None: ...
    @property
    def is_resampled(self) -> bool: ...


class Folds(ABC):
    """A plan for holding rows out. Arrays in it have one entry for each input row."""

    def draw_repeats(self, design: DesignRows) -> list[CVRepeat]:
        """The plan's folds, which keep the design's clusters whole and its times in order."""
        repeats = self.make_repeats(design)
        for repeat in repeats:
            if design.clusters is not None and repeat.splits_clusters(design.clusters):
                raise InputError(
                    f"With {self}, a cluster has both training and test rows. Set `cv=` to a "
                    "number of folds, or to folds that keep each label of `cluster=` together."
                )
            if design.times is not None and repeat.trains_on_future(design.times):
                raise InputError(
                    f"With {self}, a fold trains on rows that are not earlier in `time_order=` "
                    "than its test rows. Set `cv=` to a number of folds, or to splits that train "
                    "on the past only."
                )
        return repeats

    @abstractmethod
    def make_repeats(self, design: DesignRows) -> list[CVRepeat]:
        """The folds, before they are checked."""

    @property
    def splits_frequencies(self) -> bool:
        """Whether the copies that a frequency weight stands for can fall into different folds."""
        return False

    @property
    def is_random(self) -> bool:
        """Whether the test rows are a random sample of the rows."""
        return False

    @property
    def columns(self) -> list[str]:
        """The data's columns that the plan names."""
        return []

    def add_implied_options(self, options: DataOptions) -> DataOptions:
        """`options` with the clusters or the time order that the plan implies, if it has none."""
        return options

    def for_new_rows(self, design: DesignRows) -> Folds:
        """The same plan for other data, or an InputError if it is tied to its own rows."""
        return self


def get_row_labels(argument: str, given: object, design: DesignRows) -> Array:
    """The numbers or factor codes that a column's name or an array gives the design's rows."""
    source = design.source
    if not isinstance(given, str):
        values = convert_row_argument(argument, given, source.input_row_count, source.index)
    elif given in source.labels:
        values = source.labels[given]
    else:
        raise InputError(f"`{argument}=` names the column {given!r}, so pass data that holds it.")
    return select_labels(argument, values, design.positions)


def select_labels(argument: str, values: Array | Factor, positions: Array) -> Array:
    values = values[positions]
    if (missing := is_missing(values)).any():
        row = positions[missing.argmax()]
        raise InputError(
            f"`{argument}=` is missing for row {row} (counting from 0). Fill it in or drop the row."
        )
    return values.codes if isinstance(values, Factor) else values


def pack_into_repeats(splits: Iterable[Split], row_count: int) -> list[CVRepeat]:
    """Start a new repeat whenever a row would be tested twice."""
    batches: list[tuple[Array, list[Array]]] = []
    for train, test in splits:
        if not (len(train) and len(test)):
            continue
        if not batches or (batches[-1][0][test] >= 0).any():
            batches.append((np.full(row_count, -1), []))
        folds, train_rows = batches[-1]
        folds[test] = len(train_rows)
        train_rows.append(train)
    if not batches:
        raise InputError(
            "`cv=` gave no split with both training and test rows. With `cluster=` or "
            "`time_order=`, a split needs at least 2 clusters and 2 distinct times."
        )
    return [
        CVRepeat(folds, len(train_rows), None if _is_partition(folds, train_rows) else train_rows)
        for folds, train_rows in batches
    ]


def _is_partition(folds: Array, train_rows: list[Array]) -> bool:
    """Whether every row is tested, and each fold trains on exactly the others."""
    return bool((folds >= 0).all()) and all(
        np.array_equal(rows, np.flatnonzero(folds != fold)) for fold, rows in enumerate(train_rows)
    )
