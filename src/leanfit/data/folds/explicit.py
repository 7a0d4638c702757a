"""Folds that are not drawn at random: labels, leave-one-out, splitters and listed splits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leanfit.data.folds.base import (
    CVRepeat,
    DesignRows,
    Folds,
    Split,
    get_row_labels,
    pack_into_repeats,
)
from leanfit.data.folds.shuffled import ShuffledFolds
from leanfit.data.folds.temporal import make_forward_repeats, separate_clusters
from leanfit.data.options import DataOptions
from leanfit.data.sources import is_dask
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array

_OTHER_ROWS_MESSAGE = (
    "The model's {} belong to other rows, and random folds could mix rows that they keep apart. "
    "Fit it with `cv=` as a number, a splitter or a column's name."
)


@dataclass(frozen=True, eq=False)
class LabeledFolds(Folds):
    labels: Any  # a column's name, or one label for each input row
    seed: int = 0

    def __getstate__(self) -> dict[str, Any]:
        # A Dask collection would bring all of its data into the pickle.
        return {**self.__dict__, "labels": ()} if is_dask(self.labels) else self.__dict__

    def __str__(self) -> str:
        return f"the folds in {self.labels!r}" if self.columns else "the given folds"

    @property
    def columns(self) -> list[str]:
        return [self.labels] if isinstance(self.labels, str) else []

    def for_new_rows(self, design: DesignRows) -> Folds:
        if self.columns or len(self.labels) == design.source.input_row_count:
            return self
        raise InputError(_OTHER_ROWS_MESSAGE.format("fold labels"))

    def make_repeats(self, design: DesignRows) -> list[CVRepeat]:
        labels, folds = np.unique(get_row_labels("cv", self.labels, design), return_inverse=True)
        if len(labels) > 1:
            return [CVRepeat(folds, len(labels))]
        if len(folds) + design.source.n_dropped == design.source.input_row_count:
            raise InputError("`cv=` needs at least two different fold labels.")
        # This is one fold of two, nested in the same folds.
        return ShuffledFolds(2, seed=self.seed).draw_repeats(design)


class LeaveOneOut(Folds):
    """One fold for each row or cluster; in time order, for each period of the later half."""

    def __str__(self) -> str:
        return "leave-one-out"

    @property
    def splits_frequencies(self) -> bool:
        return True

    def make_repeats(self, design: DesignRows) -> list[CVRepeat]:
        if design.times is not None:
            period_count = int(design.times.max()) + 1
            starts = np.arange(period_count // 2, period_count)
            return make_forward_repeats(design.times, design.clusters, starts)
        frequencies = design.frequencies
        is_copy_level = frequencies is None or frequencies.max() == 1
        if not (is_copy_level or design.is_resampled or design.clusters is not None):
            raise InputError(
                "The frequencies in `weights=` are too large to leave out one observation at a "
                "time. Set `cv=` to a number of folds."
            )
        units, folds = np.unique(design.units, return_inverse=True)
        if len(units) < 2:
            noun = "rows" if design.clusters is None else "clusters"
            raise InputError(f"Leave-one-out needs at least 2 {noun}.")
        return [CVRepeat(folds, len(units))]


@dataclass(frozen=True, eq=False)
class SklearnSplitter(Folds):
    """A scikit-learn splitter, which sees the complete rows, or their clusters or periods."""

    splitter: Any

    def __str__(self) -> str:
        return type(self.splitter).__name__

    @property
    def splits_frequencies(self) -> bool:
        return True

    @property
    def is_random(self) -> bool:
        return hasattr(self.splitter, "random_state")

    @property
    def _is_temporal(self) -> bool:
        return any(cls.__name__ == "TimeSeriesSplit" for cls in type(self.splitter).__mro__)

    @property
    def _ignores_groups(self) -> bool:
        return type(self.splitter).__module__.startswith("sklearn.") and "Group" not in str(self)

    def add_implied_options(self, options: DataOptions) -> DataOptions:
        if self._is_temporal and options.sampling.time_order is None:
            return options.with_arguments({"time_order": True})
        return options

    def make_repeats(self, design: DesignRows) -> list[CVRepeat]:
        clusters, y = design.clusters, design.family.summarize_response(design.y)
        if self._is_temporal and design.times is not None:
            splits = separate_clusters(self._split_units(y, design.times), clusters)
        elif clusters is None or self._ignores_groups:
            splits = self._split_units(y, design.units)
        else:
            splits = self._split_units(y, design.positions, clusters)
        return pack_into_repeats(splits, len(design.y))

    def _split_units(self, y: Array, units: Array, groups: Array | None = None) -> Iterator[Split]:
        """The splitter sees each unit as one row."""
        _, first, row_ids = np.unique(units, return_index=True, return_inverse=True)
        arguments = [np.zeros((len(first), 1)), y[first]]
        if groups is not None:
            arguments.append(groups[first])
        try:
            return _expand_splits(list(self.splitter.split(*arguments)), row_ids)
        except ValueError as error:
            needs_groups = groups is None and not self._ignores_groups
            remedy = " Pass the groups as `cluster=`." if needs_groups else ""
            raise InputError(f"`cv={self}`: {error}{remedy}") from error


@dataclass(frozen=True, eq=False)
class ExplicitSplits(Folds):
    """(training, test) pairs of positions among the input rows."""

    pairs: list[tuple[Array, ...]]
    row_count: int | None = None  # of the data that the splits were made for, where it is known

    def __str__(self) -> str:
        return f"{len(self.pairs)} given splits"

    def for_new_rows(self, design: DesignRows) -> Folds:
        if self._concatenate_positions().max() + 1 == design.source.input_row_count:
            return self
        raise InputError(_OTHER_ROWS_MESSAGE.format("listed splits"))

    def make_repeats(self, design: DesignRows) -> list[CVRepeat]:
        positions, row_count = self._concatenate_positions(), design.source.input_row_count
        if self.row_count not in (None, row_count):
            raise InputError(
                f"The PredefinedSplit in `cv=` has {self.row_count:,} entries, but the data has "
                f"{row_count:,} rows. Give one for each row, with -1 for a row that only trains."
            )
        if positions.dtype.kind not in "iu" or positions.min() < 0 or positions.max() >= row_count:
            raise InputError(
                f"The splits in `cv=` must hold row positions from 0 to {row_count - 1}."
            )
        return pack_into_repeats(_expand_splits(self.pairs, design.positions), len(design.y))

    def _concatenate_positions(self) -> Array:
        return np.concatenate([part for pair in self.pairs for part in pair])


def _expand_splits(splits: Iterable[tuple[Array, ...]], row_ids: Array) -> Iterator[Split]:
    """From splits that list `row_ids` to splits of the rows that have those ids."""
    for split in splits:
        if any(len(np.unique(part)) < len(part) for part in split):
            raise InputError(
                "A split in `cv=` lists a row more than once. List each row once, and use "
                "`weights=` to make rows count more."
            )
        train, test = (np.flatnonzero(np.isin(row_ids, part)) for part in split)
        yield train, test
