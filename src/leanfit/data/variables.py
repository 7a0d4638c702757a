"""The columns that a formula reads, extracted from a frame or a matrix."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from leanfit.data.formulas.expressions import Expression, Scope, make_unknown_column_error
from leanfit.data.formulas.parser import Formula
from leanfit.data.frames import as_pandas_column
from leanfit.data.values import Factor, as_numbers, convert_column, is_missing
from leanfit.errors import CellError, InputError
from leanfit.runtime.arrays import Array, Matrix, check_memory

# Entries of `Variables.others` for the arguments that are passed beside the data.
RESPONSE, WEIGHTS, OFFSET = "<y>", "<weights>", "<offset>"
_MAX_SEPARATE_COLUMNS = 24


@dataclass(frozen=True, eq=False)
class Variables:
    plain_names: Sequence[str]
    plain: Matrix  # numeric columns that need no encoding, kept as one block for speed
    others: dict[str, Array | Factor]
    positions: Array  # row positions in the input
    index: pd.Index | None = None  # of the input
    formula: Formula | None = None
    labels: Sequence[str] = ()  # the variables of `formula` that `others` was extracted for

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def checksum(self) -> Array:
        return compute_checksum(self.plain)

    def take(self, rows: Array) -> Variables:
        others = {name: values[rows] for name, values in self.others.items()}
        return replace(self, plain=self.plain[rows], others=others, positions=self.positions[rows])

    def expand_plain(self, names: Sequence[str], indices: Array) -> Variables:
        """Move the plain columns to these `indices` of a wider block, which is zero elsewhere."""
        if len(indices) == len(names):
            return self
        if sparse.issparse(self.plain):
            counts = np.zeros(len(names) + 1, self.plain.indptr.dtype)
            counts[indices + 1] = np.diff(self.plain.indptr)
            arrays = self.plain.data, self.plain.indices, counts.cumsum()
            plain = sparse.csc_array(arrays, (len(self), len(names)))
        else:
            check_memory("The design", len(self), len(names))
            plain = np.zeros((len(self), len(names)), order="F")
            plain[:, indices] = self.plain
        return replace(self, plain_names=names, plain=plain)

    def drop_zero_weights(self) -> Variables:
        """Call before anything else reads the rows, so that a weight of 0 equals deletion."""
        weights = as_numbers(self.others.get(WEIGHTS))
        return self if weights is None or weights.all() else self.take(np.flatnonzero(weights))

    def format_row(self, row: int) -> str:
        position = int(self.positions[row])
        if self.index is None or self.index[position] == position:
            return f"row {position} (counting from 0)"
        return f"row {str(self.index[position])!r} (position {position})"

    def translate_cell_errors(self) -> AbstractContextManager[None]:
        """Within this context, a CellError becomes an InputError that names its row."""
        return _CellErrorTranslator(self)

    def find_missing_rows(self, imputes: bool = False) -> dict[str, Array]:
        """The indices of missing rows, by incomplete column. Infinity is an error.

        With `imputes`, a missing predictor does not count.
        """
        masks = (self._drop_predictors() if imputes else self)._find_missing_others()
        missing_rows = {name: np.flatnonzero(mask) for name, mask in masks.items()}
        numeric_columns = {n: v for n, v in self.others.items() if not isinstance(v, Factor)}
        for j in (~np.isfinite(self.checksum)).nonzero()[0].tolist():
            name, rows, values = self.plain_names[j], *_get_stored_entries(self.plain, j)
            self._check_not_infinite(name, values, rows)
            if not imputes:
                missing_rows[name] = rows[np.isnan(values)]
        for name, values in numeric_columns.items():
            self._check_not_infinite(name, values, range(len(values)))
        return {name: rows for name, rows in missing_rows.items() if len(rows)}

    def _check_not_infinite(self, name: str, values: Array, rows: Array | range) -> None:
        if np.count_nonzero(infinite := np.isinf(values)):
            row = self.format_row(int(rows[int(infinite.argmax())]))
            raise InputError(f"Column {name!r} is infinite in {row}.")

    def _drop_predictors(self) -> Variables:
        """Keep what the response, the weights, the offsets and the strata read."""
        if (formula := self.formula) is None:
            return self
        required = (formula.response, *formula.offsets, *formula.strata)
        labels = [label for label in self.labels if label in required]
        dropped = set(formula.get_source_columns(self.labels))
        dropped.difference_update(formula.get_source_columns(labels))
        others = {name: values for name, values in self.others.items() if name not in dropped}
        return replace(self, others=others, labels=labels)

    def _find_missing_others(self) -> dict[str, Array]:
        """A cell counts only if it makes a variable missing; under `is.na(x)` it does not."""
        masks = {name: is_missing(values) for name, values in self.others.items()}
        incomplete = {name: mask for name, mask in masks.items() if np.count_nonzero(mask)}
        formula = self.formula
        if formula is None or not formula.computed:
            return incomplete
        computed = [label for label in self.labels if label in formula.computed]
        indirect = set(formula.get_source_columns(computed)) - set(self.labels)
        result = {name: mask for name, mask in incomplete.items() if name not in indirect}
        scope = Scope({**self.others, **formula.constants}, {})
        for label in computed:
            sources = [name for name in formula.get_source_columns([label]) if name in incomplete]
            if not (sources or Expression.parse(label).can_create_missing):
                continue
            with self.translate_cell_errors():
                missing = unexplained = scope.find_missing(label, len(self))
            for name in sources:
                result[name] = result.get(name, False) | (missing & masks[name])
                unexplained = unexplained & ~masks[name]
            result[label] = unexplained
        return result

    def drop_rows(self, missing_rows: Collection[Array]) -> Variables:
        if not missing_rows:
            return self
        complete = np.ones(len(self), bool)
        for rows in missing_rows:
            complete[rows] = False
        return self.take(np.flatnonzero(complete))


@dataclass
class _CellErrorTranslator:
    variables: Variables

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, CellError):
            row = self.variables.format_row(error.position)
            raise InputError(str(error).replace("{row}", row)) from None


def _get_stored_entries(X: Matrix, column: int) -> tuple[Array, Array]:
    """A column's row indices and values."""
    if not sparse.issparse(X):
        return np.arange(len(X)), X[:, column]
    entries = slice(*X.indptr[column : column + 2])
    return X.indices[entries], X.data[entries]


def _make_multipliers(count: int) -> Array:
    return 1 + np.sin(np.arange(count)) / 2


_MULTIPLIERS = _make_multipliers(2048)


@np.errstate(all="ignore")
def compute_checksum(X: Matrix) -> Array:
    """Column sums with irregular multipliers: they detect NaN, and later mutation."""
    row_count = X.shape[0]
    is_cached = row_count <= len(_MULTIPLIERS)
    return np.asarray((_MULTIPLIERS[:row_count] if is_cached else _make_multipliers(row_count)) @ X)


def has_changed(X: Matrix, checksum: Array) -> bool:
    """Whether a column's checksum differs by more than that column's own rounding error."""
    current = compute_checksum(X)
    columns = np.flatnonzero(current != checksum)
    if not len(columns):
        return False
    # The order of summation depends on the BLAS thread count and the memory layout.
    relative_tolerance = 4 * np.finfo(float).eps * np.sqrt(X.shape[0])
    row_count = max(1, 2**20 // len(columns))  # of a block, to bound the temporary copy
    blocks = [X] if sparse.issparse(X) else np.split(X, range(row_count, len(X), row_count))
    tolerance = relative_tolerance * sum(abs(block[:, columns]).sum(axis=0) for block in blocks)
    difference = np.abs(current[columns] - checksum[columns])
    return not (np.isfinite(difference) & (difference <= tolerance)).all()


def extract_from_frame(
    frame: pd.DataFrame, plain: Sequence[str], labels: Sequence[str], formula: Formula | None = None
) -> Variables:
    """The `plain` columns, and those that the variables `labels` of `formula` read."""
    others = formula.get_source_columns(labels) if formula else labels
    column_indices = {name: j for j, name in enumerate(frame.columns.tolist())}
    for name in (*plain, *others):
        if name not in column_indices:
            raise make_unknown_column_error(
                name, [known for known in column_indices if known not in plain]
            )
    check_memory("The design", len(frame), len(plain))
    rows = Variables(plain, None, {}, np.arange(len(frame)), frame.index, formula, labels)
    with rows.translate_cell_errors():
        block = _extract_numeric_block(frame, plain, [column_indices[name] for name in plain])
        values = {name: convert_column(frame[name], name) for name in others}
    return replace(rows, plain=block, others=values)


def _extract_numeric_block(frame: pd.DataFrame, names: Sequence[str], columns: list[int]) -> Array:
    is_adjacent = len(columns) > 1 and columns == list(range(columns[0], columns[0] + len(columns)))
    # To select a few scattered columns, pandas takes longer than to return them one by one.
    if is_adjacent or len(columns) > _MAX_SEPARATE_COLUMNS:
        frame = frame.iloc[:, slice(columns[0], columns[-1] + 1) if is_adjacent else columns]
        if all(map(_is_numpy_number, set(frame.dtypes.tolist()))):
            return np.asarray(frame.to_numpy(float))
    block = np.empty((len(frame), len(names)), order="F")
    for name, target in zip(names, block.T, strict=True):
        column = frame[name]
        is_numeric = _is_numpy_number(column.dtype)
        target[:] = column.values if is_numeric else as_numbers(convert_column(column, name))
    return block


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def convert_row_argument(
    argument: str, given: Any, n: int, index: pd.Index | None
) -> Array | Factor:
    """An argument with one entry for each input row, matched by position."""
    given = as_pandas_column(given)
    if isinstance(given, pd.Series) and index is not None and not given.index.equals(index):
        is_permutation = len(given) == n and index.is_unique and given.index.isin(index).all()
        if is_permutation and given.index.is_unique:
            raise InputError(
                f"{argument} has the data's row labels in another order. Reindex it, or pass its "
                "values to match by position."
            )
    if isinstance(given, pd.CategoricalIndex):
        given = given.array
    if np.ma.isMaskedArray(given):
        given = np.ma.filled(given.astype(float), np.nan)
    elif not isinstance(given, pd.Series | pd.Categorical):
        given = np.array(given, object) if isinstance(given, list | tuple) else np.asarray(given)
        given = given[:, 0] if given.shape[1:] == (1,) else given
    if given.shape != (n,):
        found = f"has {len(given):,}" if given.ndim == 1 else f"has the shape {given.shape}"
        raise InputError(f"{argument} needs one entry for each of the {n:,} rows, but {found}.")
    return convert_column(given, argument)
