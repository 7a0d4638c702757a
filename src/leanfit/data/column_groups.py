"""Which columns are penalized together, from `by=` and `column_groups=`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.layout import Layout
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class ColumnGroups:
    indices: Array  # each column's group
    names: tuple[str, ...]

    def check_factors(self, factors: Array) -> None:
        """An infinite factor excludes one column; the others must agree within a group."""
        indices, factors = self.indices[np.isfinite(factors)], factors[np.isfinite(factors)]
        shared = np.zeros(len(self.names))
        shared[indices] = factors
        if (differs := shared[indices] != factors).any():
            raise InputError(
                f"`penalty_factor=` differs between the columns of the group "
                f"{self.names[indices[differs.argmax()]]!r}. Give them one value."
            )


def make_column_groups(layout: Layout, by_term: bool, given: Any) -> ColumnGroups | None:
    """`given` has a label for each column or term, or maps some of their names to labels."""
    if given is None:
        return ColumnGroups(layout.term_indices, layout.terms) if by_term else None
    if not isinstance(given, Mapping):
        indices, names = _factorize_labels(given)
        if len(indices) == len(layout.columns):
            return ColumnGroups(indices, names)
        if len(indices) == len(layout.terms):
            return ColumnGroups(indices[layout.term_indices], names)
        raise InputError(
            f"`column_groups=` has {len(indices):,} labels, but the design has "
            f"{len(layout.columns):,} columns. Give one label for each."
        )
    codes, names = _factorize_labels(list(given.values()))
    indices = len(names) + (layout.term_indices if by_term else np.arange(len(layout.columns)))
    for name, code in zip(given, codes, strict=True):
        indices[layout.find_columns("column_groups", name)] = code
    return ColumnGroups(indices, names + (layout.terms if by_term else layout.columns))


def _factorize_labels(labels: Any) -> tuple[Array, tuple[str, ...]]:
    values = np.asarray(labels, dtype=None if isinstance(labels, np.ndarray) else object)
    if values.ndim != 1 or (
        values.dtype == object and not all(map(pd.api.types.is_scalar, values))
    ):
        raise InputError(
            "`column_groups=` must be a sequence with one label for each column, such as "
            "[0, 0, 1], or a mapping from names to labels."
        )
    codes, distinct = pd.factorize(values)
    if (codes < 0).any():
        raise InputError("`column_groups=` has a missing label. Give every column one.")
    return codes, tuple(map(str, distinct.tolist()))
