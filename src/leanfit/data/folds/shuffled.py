"""Random folds and holdouts, stratified or grouped."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leanfit.data.folds.base import CVRepeat, DesignRows, Folds, get_row_labels
from leanfit.data.folds.temporal import find_block_starts, make_forward_repeats
from leanfit.data.options import DataOptions
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array, check_memory

_MAX_UNBINNED_VALUES = 20


@dataclass(frozen=True, eq=False)
class ShuffledFolds(Folds):
    k: int = 10
    repeats: int = 1
    stratify: Any = None  # True for the response, a column's name, or labels
    groups: Any = None
    seed: int = 0
    test_share: float | None = None  # for a single held-out part

    def __str__(self) -> str:
        plan = f"{self.k} folds" if self.test_share is None else f"a {self.test_share:.0%} holdout"
        plan += " of groups" if self.groups is not None else ""
        return plan if self.repeats == 1 else f"{self.repeats} repeats of {plan}"

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.stratify, self.groups) if isinstance(name, str)]

    @property
    def splits_frequencies(self) -> bool:
        return self.groups is None

    @property
    def is_random(self) -> bool:
        return True

    def add_implied_options(self, options: DataOptions) -> DataOptions:
        if options.sampling.cluster is not None:
            return options
        return options.with_arguments({"cluster": self.groups})

    def for_new_rows(self, design: DesignRows) -> Folds:
        # Groups for the old rows give way to the clusters of the new ones.
        stratify, groups = (None if np.ndim(v) else v for v in (self.stratify, self.groups))
        return replace(self, stratify=stratify, groups=groups)

    def make_repeats(self, design: DesignRows) -> list[CVRepeat]:
        if design.times is not None:
            return self._make_forward_repeats(design, design.times)
        check_memory("The folds", self.repeats, len(design.y))
        unit_indices = self._find_units(design)
        if (unit_count := int(unit_indices.max()) + 1) < self.k:
            if design.is_resampled and unit_count > 1:
                return replace(self, k=unit_count).make_repeats(design)
            units = "rows" if self.groups is None and design.clusters is None else "groups"
            raise InputError(f"`cv=` asks for {self}, but there are only {unit_count} {units}.")
        sort_keys = [
            np.bincount(unit_indices, key) / np.bincount(unit_indices)
            for key in self._get_strata(design)
        ]
        assignment = self._assign_folds(unit_count)
        rng, repeats = np.random.default_rng(self.seed), []
        for _ in range(self.repeats):
            order = rng.permutation(unit_count)
            if len(sort_keys) > 1:  # equal labels become adjacent, in a random order of labels
                labels = sort_keys[1][order]
                _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
                order = order[np.argsort(first[inverse], kind="stable")]
            if sort_keys:
                order = order[np.argsort(sort_keys[0][order], kind="stable")]
            unit_folds = np.empty(unit_count, np.intp)
            unit_folds[order] = assignment
            folds = unit_folds[unit_indices]
            if self.test_share is None:
                repeats.append(CVRepeat(folds, self.k))
            else:
                repeats.append(CVRepeat(folds, 1, [np.flatnonzero(folds)]))
        return repeats

    def _make_forward_repeats(self, design: DesignRows, times: Array) -> list[CVRepeat]:
        if self.repeats > 1 or not (self.stratify is None or self.stratify is False):
            raise InputError(
                "Folds in `time_order=` are fixed by the times, so `repeats=` and `stratify=` do "
                "not apply. Set `cv=` to a number of folds."
            )
        period_count = int(times.max()) + 1
        if self.test_share is not None:
            starts = np.array([period_count - _count_test_units(self.test_share, period_count)])
        elif design.is_resampled:
            starts = find_block_starts(period_count, max(min(self.k, period_count - 1), 1))
        else:
            starts = find_block_starts(period_count, self.k)
        groups = design.clusters if self.groups is None else self._find_units(design)
        return make_forward_repeats(times, groups, starts, self.seed)

    def _find_units(self, design: DesignRows) -> Array:
        """Each row's group. Copies of one row, as in a bootstrap draw, form a group too."""
        labels = design.units
        cluster = design.source.sampling.cluster
        are_names = isinstance(self.groups, str) and isinstance(cluster, str)
        if self.groups is not None and not (are_names and self.groups == cluster):
            labels = get_row_labels("groups", self.groups, design)
        if (labels[1:] > labels[:-1]).all():
            return np.arange(len(labels))
        return np.unique(labels, return_inverse=True)[1]

    def _assign_folds(self, unit_count: int) -> Array:
        """The folds of consecutive units, evenly interleaved; -1 is a holdout's training part."""
        if self.test_share is None:
            return np.arange(unit_count) % self.k
        test_count = _count_test_units(self.test_share, unit_count)
        return np.diff((np.arange(unit_count + 1) * test_count + unit_count // 2) // unit_count) - 1

    def _get_strata(self, design: DesignRows) -> list[Array]:
        """The values to balance: none, labels, or quantile bins and then the labels within them.

        Numbers with many values may be measurements or labels, so both are balanced.
        """
        stratify = not design.family.is_least_squares if self.stratify is None else self.stratify
        if stratify is False:
            return []
        if stratify is True:
            values = design.family.summarize_response(design.y)
        else:
            values = get_row_labels("stratify", stratify, design)
        is_factor = values.dtype.kind == "i"
        is_factor |= stratify is True and design.family.has_reference_output
        if is_factor or len(np.unique(values)) <= _MAX_UNBINNED_VALUES:
            return [values]
        bin_count = np.clip(len(values) // (2 * self.k), 2, 10)
        bins = np.quantile(values, np.arange(1, bin_count) / bin_count).searchsorted(values)
        return [bins] if stratify is True else [bins, values]


def _count_test_units(test_share: float, unit_count: int) -> int:
    return min(max(round(test_share * unit_count), 1), unit_count - 1)
