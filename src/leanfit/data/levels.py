"""A factor's levels as fitted to the training rows: missing, pooled and unseen ones."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from leanfit.data.values import LOGICAL_LEVELS, Factor, format_level
from leanfit.errors import CellError
from leanfit.runtime.arrays import Array
lazy from leanfit.data.files.cells import parse_quantity

MISSING_LEVEL, POOLED_LEVEL = "(missing)", "(other)"
UNSEEN_POLICIES = ("error", "average", "nan")
AVERAGE_CODE, UNSEEN_CODE = -1, -2
_UNSEEN_REMEDY = "To predict such rows anyway, pass `unseen='average'` or `unseen='nan'`."
_NO_PROPORTIONS_REMEDY = (
    "Pass `unseen='nan'`. The model lacks the level frequencies for `unseen='average'`; for that, "
    "fit and save it again."
)


@dataclass(frozen=True, eq=False)
class FittedLevels:
    names: tuple[str, ...]
    proportions: Array | None = None  # of the training weight, by level; None if they are unknown
    pooled: tuple[str, ...] = ()  # the members of POOLED_LEVEL

    def get_codes(self, factor: Factor) -> Array:
        """Indices in `names`. A missing value gets MISSING_LEVEL, if any, or AVERAGE_CODE."""
        indices = {name: code for code, name in enumerate(self.names)}
        if self.pooled:
            indices |= dict.fromkeys(self.pooled, indices[POOLED_LEVEL])
        codes = [indices.get(level, UNSEEN_CODE) for level in factor.levels]
        result: Array = np.array([*codes, indices.get(MISSING_LEVEL, AVERAGE_CODE)])[factor.codes]
        return result

    def encode_factor(
        self, factor: Factor, name: str, column_levels: tuple[str, ...], averages_unseen: bool
    ) -> EncodedFactor:
        codes = self.get_codes(factor)
        if codes.min(initial=0) == UNSEEN_CODE:
            if not averages_unseen or self.proportions is None:
                row = int(codes.argmin())
                message = factor.describe_unseen_level(row, name, self.unpooled_names)
                remedy = _NO_PROPORTIONS_REMEDY if self.proportions is None else _UNSEEN_REMEDY
                raise CellError(f"{message} {remedy}", row)
            codes = np.maximum(codes, AVERAGE_CODE)
        return EncodedFactor(
            codes,
            self.names,
            contrast=factor.contrast,
            proportions=self.proportions,
            column_levels=column_levels,
        )

    def clear_proportions(self) -> FittedLevels:
        """Give unseen levels zeros. A boolean has none, and is imputed from its proportions."""
        is_logical = self.names == LOGICAL_LEVELS
        return self if is_logical else replace(self, proportions=np.zeros(len(self.names)))

    @property
    def unpooled_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.names + self.pooled))

    def count_levels(self, factor: Factor, weights: Array | None) -> Array:
        """The row count and the weight of each of `unpooled_names`, shape (2, levels)."""
        names = self.unpooled_names
        bins = FittedLevels(names).get_codes(factor) - UNSEEN_CODE
        totals = [np.bincount(bins, w, len(names) - UNSEEN_CODE) for w in (None, weights)]
        return np.array(totals, float)[:, -UNSEEN_CODE:]

    def refit(self, counts: Array, weights: Array, min_count: int) -> FittedLevels:
        """The levels of a subset of the training rows, given the rows of `count_levels`."""
        if self.names == LOGICAL_LEVELS:  # a boolean always keeps both
            return FittedLevels(self.names, weights / (weights.sum() or 1))
        names, is_present = self.unpooled_names, counts > 0
        is_pooled = is_present & (counts < min_count)
        is_pooled[len(self.names) :] = is_present[len(self.names) :]
        if not is_pooled.any():
            proportions = weights[is_present] / weights.sum()
            return FittedLevels(tuple(compress(names, is_present)), proportions)
        if POOLED_LEVEL in names:
            is_pooled[names.index(POOLED_LEVEL)] = is_present[names.index(POOLED_LEVEL)]
        is_kept = is_present & ~is_pooled
        proportions = np.append(weights[is_kept], weights[is_pooled].sum()) / weights.sum()
        kept, pooled = tuple(compress(names, is_kept)), tuple(compress(names, is_pooled))
        return FittedLevels((*kept, POOLED_LEVEL), proportions, pooled)


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedFactor(Factor):
    """A factor with its training levels. A row with AVERAGE_CODE gets the columns' means."""

    proportions: Array | None = None
    column_levels: tuple[str, ...] = ()  # those that the layout was built for


def restore_spellings(factor: Factor, known: tuple[str, ...]) -> Factor:
    """Spell the levels as in `known`, if a reader has parsed them as numbers or booleans.

    The training levels "007" and "TRUE" become 7 and True in a file that has no other text there.
    """
    unknown = set(factor.levels).difference(known)
    if not unknown or (factor.levels != LOGICAL_LEVELS and np.isnan(factor.parse_levels()).any()):
        return factor
    spellings = defaultdict(set)
    for level in known:
        quantity = parse_quantity(level, ".")
        spellings[format_level(quantity[0]) if quantity else level.capitalize()].add(level)
    restored = {level: spellings[level].pop() for level in unknown if len(spellings[level]) == 1}
    return replace(factor, levels=tuple(restored.get(level, level) for level in factor.levels))
