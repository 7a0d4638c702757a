"""A fold's columns as an affine function of the full fit's, so that it can share their moments.

Another fill value adds a multiple of the variable's indicator. Another baseline, or more pooling,
recombines a factor's columns. An interaction also needs the products of the indicator with its
other variables, which are appended to X as auxiliary columns.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from leanfit.data.coding import build_term_columns, encode_variable
from leanfit.data.encoding import Encoding
from leanfit.data.formulas.parser import Term
from leanfit.data.imputation import PLAIN_BLOCK, find_missing_values, format_indicator_name
from leanfit.data.levels import AVERAGE_CODE
from leanfit.data.values import Factor
from leanfit.data.variables import Variables
from leanfit.runtime.arrays import Array, Matrix
from leanfit.solvers.moments import Moments
from leanfit.solvers.sample import GRAM_RCOND

type Entries = tuple[Array | int, Array, Array]  # rows, columns and values, which broadcast


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """[X y] of a fold is [X auxiliary y] @ matrix + shift."""

    matrix: Matrix
    shift: Array

    def transform_moments(self, moments: Moments) -> Moments:
        square = moments.square @ self.matrix
        if moments.form == "gram":
            square = np.ascontiguousarray(self.matrix.T @ square)
        return replace(moments, mean=moments.mean @ self.matrix + self.shift, square=square)

    def is_accurate(self, original: Moments, transformed: Moments) -> bool:
        """Whether each sum of squares escaped cancellation, which a constant column does not."""
        magnitudes = original.square.diagonal() @ self.matrix.power(2)
        return bool((transformed.square.diagonal() >= GRAM_RCOND * magnitudes).all())


@dataclass(frozen=True, eq=False)
class ColumnMapper:
    encoding: Encoding  # fitted to all the rows
    variables: Variables

    @cached_property
    def _incomplete_labels(self) -> set[str]:
        imputation = self.encoding.imputation
        return set(imputation.incomplete_labels if imputation else ())

    @cached_property
    def _indicator_columns(self) -> dict[str, int | None]:
        encoding = self.encoding
        columns = {name: column for column, name in enumerate(encoding.layout.columns)}
        return {
            label: columns.get(format_indicator_name(encoding.formula, label))
            for label in self._incomplete_labels
        }

    @cached_property
    def _empty_values(self) -> dict[str, Any]:
        """The variables on no rows, which still have their widths and contrasts."""
        return self.encoding.evaluate(self.variables.take(np.arange(0)))

    @cached_property
    def _widths(self) -> dict[Term, list[int]]:
        """The column count of each variable of each term that is not plain."""
        encoding = self.encoding
        values = encoding.complete_values(self._empty_values, averages_unseen=True)
        return {
            term: [len(encode_variable(values[label], label in reduced)) for label in term]
            for term, (_, reduced) in encoding.term_codings.items()
        }

    @cached_property
    def _auxiliary_starts(self) -> tuple[dict[tuple[Term, Term], int], int]:
        """The first column for each interaction and subset of its incomplete variables; the end."""
        starts, end = {}, len(self.encoding.layout.columns)
        for term in self.encoding.term_codings:
            if len(term) == 1:
                continue
            labels = [label for label in term if label in self._incomplete_labels]
            for size in range(1, len(labels) + 1):
                for subset in combinations(labels, size):
                    starts[term, subset] = end
                    end += int(np.prod(self._widths[term]))
        return starts, end

    @cached_property
    def is_applicable(self) -> bool:
        """Transforms are not affine, and too many auxiliary columns cost more than the folds."""
        encoding = self.encoding
        return (
            not encoding.adaptive
            and self._incomplete_labels.isdisjoint(encoding.levels)
            and None not in self._indicator_columns.values()
            and self._auxiliary_starts[1] <= 2 * len(encoding.layout.columns)
        )

    def append_auxiliary_columns(self, X: Array) -> Array:
        encoding, (starts, end) = self.encoding, self._auxiliary_starts
        if not starts:
            return X
        raw_values = encoding.evaluate(self.variables)
        values = encoding.complete_values(raw_values, averages_unseen=True)
        result = np.empty((len(X), end), order="F")
        result[:, : X.shape[1]] = X
        for (term, subset), start in starts.items():
            indicators = {
                label: (find_missing_values(raw_values[label]) * np.ones(values[label].T.shape)).T
                for label in subset
            }
            block = build_term_columns(term, values | indicators, encoding.term_codings[term][1])
            result[:, start : start + len(block)] = block.T
        return result

    def build_map(self, fold: Encoding) -> ColumnMap | None:
        """It holds on the fold's training rows. None if a factor changes within an interaction."""
        column_count, end = len(fold.layout.columns), self._auxiliary_starts[1]
        shift, columns = np.zeros(column_count + 1), np.arange(column_count + 1)
        diagonal = np.ones(column_count + 1)
        entries = self._list_fill_entries(fold)
        for term, (start, reduced) in self.encoding.term_codings.items():
            for label in term:
                solution = self._solve_recoding(fold, label, label in reduced)
                if solution is None:
                    continue
                if len(term) > 1:
                    return None
                block = start + np.arange(solution.shape[1])
                shift[block], diagonal[block] = solution[0], 0
                entries.append((block[:, None], block, solution[1:]))
        entries.append((np.append(columns[:-1], end), columns, diagonal))
        parts = [np.reshape(np.broadcast_arrays(*part), (3, -1)) for part in entries]
        rows, columns, values = np.hstack(parts)
        coordinates = rows.astype(np.intp), columns.astype(np.intp)
        return ColumnMap(sparse.csc_array((values, coordinates), (end + 1, len(shift))), shift)

    def _list_fill_entries(self, fold: Encoding) -> list[Entries]:
        encoding, indicators = self.encoding, self._indicator_columns
        if not (fold.imputation and encoding.imputation and indicators):
            return []
        full_values = encoding.imputation.fill_values
        changes = {k: value - full_values[k] for k, value in fold.imputation.fill_values.items()}
        labels = [label for label in encoding.plain if label in indicators]
        plain = [encoding.plain_indices[label] for label in labels]
        sources = np.array([indicators[label] for label in labels])
        entries: list[Entries] = [
            (sources, encoding.plain_columns[plain], changes[PLAIN_BLOCK][plain])
        ]
        for term, (start, _) in encoding.term_codings.items():
            if len(term) == 1 and (source := indicators.get(term[0])) is not None:
                change = changes[term[0]]
                entries.append((source, start + np.arange(len(change)), change))
        for (term, subset), source in self._auxiliary_starts[0].items():
            factors = [
                changes[label] if label in subset else np.ones(width)
                for label, width in zip(term, self._widths[term], strict=True)
            ]
            change = reduce(np.kron, factors[::-1])
            offsets = np.arange(len(change))
            entries.append((source + offsets, encoding.term_starts[term] + offsets, change))
        return entries

    def _solve_recoding(self, fold: Encoding, label: str, is_reduced: bool) -> Array | None:
        """B with [1, full columns] @ B = the fold's columns; None if those are the same."""
        full = self.encoding
        if label not in full.levels:
            return None
        names = full.get_fitted_levels(label).names
        if names == fold.get_fitted_levels(label).names:
            return None
        levels = Factor(np.arange(len(names)), names, contrast=self._empty_values[label].contrast)
        before, after = (
            encoding.complete_values({label: levels}, averages_unseen=True)[label]
            for encoding in (full, fold)
        )
        is_present = after.codes != AVERAGE_CODE
        old, new = (encode_variable(v[is_present], is_reduced).T * 1.0 for v in (before, after))
        if np.array_equal(old, new):
            return None
        solution: Array = np.linalg.lstsq(np.column_stack([np.ones(len(old)), old]), new)[0]
        return solution
