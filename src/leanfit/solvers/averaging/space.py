"""The set of feasible models. A model is a row of ascending column indices, padded with -1."""

from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.solvers.subsets.problem import SubsetProblem

_MAX_PARENT_SUBSETS = 2**14
_MAX_LISTED_ENTRIES = 2**25


class ModelSpace(NamedTuple):
    """The optional terms, parents first. The columns before `starts[0]` are in every model."""

    starts: Array  # term t has the columns from starts[t] up to starts[t + 1]
    parent_starts: Array  # the same, into `parents`
    parents: Array
    max_size: int  # in columns

    @classmethod
    def from_problem(cls, problem: SubsetProblem, max_size: int) -> Self:
        """A term that has no usable column is neither offered nor required."""
        terms = problem.terms
        optional = np.flatnonzero(np.diff(terms.starts))
        optional = optional[optional >= problem.structure.forced_count]
        indices = {term: index for index, term in enumerate(optional.tolist())}
        groups = [terms.parents[slice(*terms.parent_starts[t : t + 2])].tolist() for t in indices]
        parents = [[indices[parent] for parent in group if parent in indices] for group in groups]
        return cls(
            np.append(terms.starts[optional], problem.p),
            np.fromiter(accumulate(map(len, parents), initial=0), np.intp),
            np.array([parent for group in parents for parent in group], np.intp),
            int(max_size),
        )

    @property
    def term_count(self) -> int:
        return len(self.starts) - 1

    @property
    def max_listed_count(self) -> int:
        """The number of models that `list_models` can hold in memory."""
        return _MAX_LISTED_ENTRIES // (self.max_size + 1)

    def without_hierarchy(self) -> Self:
        no_parents = np.zeros_like(self.parent_starts)
        return self._replace(parent_starts=no_parents, parents=self.parents[:0])

    def get_parents(self, term: int) -> Array:
        return self.parents[self.parent_starts[term] : self.parent_starts[term + 1]]

    def get_columns(self, terms: Array) -> Array:
        """The model that has these optional terms."""
        spans = [np.arange(self.starts[term], self.starts[term + 1]) for term in np.sort(terms)]
        return np.concatenate([np.arange(self.starts[0]), *spans])

    def has_parents(self, models: Array, term: int) -> Array:
        """Whether each model has all the terms that `term` requires."""
        required = self.starts[self.get_parents(term)]
        return np.asarray(np.isin(models, required).sum(axis=1) == len(required))

    def list_models(self, terms: Array | None = None, limit: float = np.inf) -> Array | None:
        """All models of the ascending `terms` (default: all); None if there are over `limit`."""
        extendable = np.full((1, self.max_size), -1, np.int32)
        extendable[0, : self.starts[0]] = np.arange(self.starts[0])
        sizes, parts, count = self.starts[:1], [extendable], 1
        for term in range(self.term_count) if terms is None else terms:
            columns = np.arange(self.starts[term], self.starts[term + 1])
            rows = (sizes + len(columns) <= self.max_size) & self.has_parents(extendable, term)
            added, added_sizes = extendable[rows], sizes[rows] + len(columns)
            positions = sizes[rows, None] + np.arange(len(columns))
            np.put_along_axis(added, positions, columns, axis=1)
            parts.append(added)
            if (count := count + len(added)) > limit:
                return None
            has_room = added_sizes < self.max_size
            extendable = np.concatenate([extendable, added[has_room]])
            sizes = np.concatenate([sizes, added_sizes[has_room]])
        return np.concatenate(parts)

    def count_models(self) -> Array:
        """The number of models of each size; an upper bound if very many terms are parents."""
        parent_terms = np.unique(self.parents)
        bases = self.list_models(parent_terms, _MAX_PARENT_SUBSETS)
        if bases is None:
            return self.without_hierarchy().count_models()
        counts = np.zeros((len(bases), self.max_size + 1))
        counts[np.arange(len(bases)), (bases >= 0).sum(axis=1)] = 1
        widths = np.diff(self.starts)
        for term in np.setdiff1d(np.arange(self.term_count), parent_terms):
            rows, width = self.has_parents(bases, term), widths[term]
            counts[rows, width:] = np.minimum(counts[rows, width:] + counts[rows, :-width], 1e100)
        return np.asarray(counts.sum(axis=0))
