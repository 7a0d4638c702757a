"""A design's column names, and their grouping into terms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leanfit.errors import InputError, format_suggestion
from leanfit.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Layout:
    columns: tuple[str, ...]  # without the intercept
    terms: tuple[str, ...]
    term_indices: Array  # each column's term index; a term's columns are adjacent
    parents: Mapping[int, tuple[int, ...]]  # each interaction's lower-order terms in the model

    @classmethod
    def from_columns(cls, columns: Iterable[str]) -> Layout:
        names = tuple(columns)
        return cls(names, names, np.arange(len(names)), {})

    def with_columns(self, names: Iterable[str]) -> Layout:
        """This layout followed by more columns, each a term of its own."""
        names = tuple(names)
        term_indices = np.append(self.term_indices, len(self.terms) + np.arange(len(names)))
        return Layout(self.columns + names, self.terms + names, term_indices, self.parents)

    def get_term_names(self, columns: Array) -> tuple[str, ...]:
        """The names of the terms that these column indices belong to."""
        return tuple(self.terms[term] for term in np.unique(self.term_indices[columns]))

    @cached_property
    def _indices_by_name(self) -> dict[str, range]:
        edges = self.term_indices.searchsorted(np.arange(len(self.terms) + 1)).tolist()
        indices = {name: range(j, j + 1) for j, name in enumerate(self.columns)}
        indices |= {name: range(edges[t], edges[t + 1]) for t, name in enumerate(self.terms)}
        return {name.replace(" ", ""): found for name, found in indices.items()} | indices

    def find_columns(self, argument: str, name: Any) -> Array:
        """The column indices of a term's name, a column's name or a column's position."""
        for spelling in str(name), str(name).replace(" ", ""):
            if spelling in self._indices_by_name:
                return np.array(self._indices_by_name[spelling], dtype=np.intp)
        if isinstance(name, int | np.integer) and 0 <= name < len(self.columns):
            return np.array([name], dtype=np.intp)
        hint = format_suggestion(name, self.terms + self.columns)
        raise InputError(f"`{argument}=` names {name!r}, which is not in the model.{hint}")
