"""The two variable types, numeric arrays and factors, and conversions to them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from leanfit.errors import CellError, InputError, format_list, format_suggestion
from leanfit.runtime.arrays import Array

LOGICAL_LEVELS = ("False", "True")
_NUMERIC_KINDS = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}
_TEMPORAL_KINDS = {"datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"}


@dataclass(frozen=True)
class Contrast:
    kind: str = "treatment"
    base: str | int | None = None  # the baseline's label, or its number counting from 1
    level_count: int | None = None  # that the factor must have
    min_level_count: int = 0


@dataclass(frozen=True, eq=False)
class Factor:
    codes: Array  # -1 where missing
    levels: tuple[str, ...]
    name: str = "the factor"
    declared: bool = False  # true for a categorical type or factor(); false for plain text
    is_logical: bool = False  # booleans count as 0 and 1 in arithmetic
    contrast: Contrast = Contrast()

    def __getitem__(self, rows: Array) -> Factor:
        return replace(self, codes=self.codes[rows])

    def labels(self) -> Array:
        return np.array(self.levels)[self.codes]

    def count_rows(self) -> Array:
        """For each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def get_present_levels(self) -> tuple[str, ...]:
        return tuple(compress(self.levels, self.count_rows()))

    def match_level(self, value: Any) -> str:
        """The level that a constant in a formula denotes. R prints booleans in upper case."""
        level = format_level(value)
        if level in ("FALSE", "TRUE") and set(self.levels) <= set(LOGICAL_LEVELS):
            return level.capitalize()
        return level

    def recode(self, levels: Sequence[str], unknown_code: int) -> Array:
        """Each row's index in `levels`; -1 where it is missing."""
        indices = {level: code for code, level in enumerate(levels)}
        codes = [indices.get(level, unknown_code) for level in self.levels]
        return np.array([*codes, -1])[self.codes]

    def with_levels(self, levels: tuple[str, ...]) -> Factor:
        if levels == self.levels:
            return self
        codes = self.recode(levels, unknown_code=-2)
        if (codes == -2).any():
            row = int(np.argmin(codes))
            raise CellError(self.describe_unseen_level(row, self.name, levels), row)
        return replace(self, codes=codes, levels=levels)

    def describe_unseen_level(self, row: int, name: str, known: tuple[str, ...]) -> str:
        level = self.levels[self.codes[row]]
        return (
            f"{name} has the level {level!r} in {{row}}, which the model has not seen; it knows "
            f"{format_list(known)}.{format_suggestion(level, known)}"
        )

    def parse_levels(self) -> Array:
        """Each level read as a number, NaN where it is not one."""
        return np.array([_parse_number(level) for level in self.levels])


def _parse_number(text: str) -> float:
    try:
        return np.nan if "_" in text else float(text)
    except ValueError:
        return np.nan


def format_level(value: Any) -> str:
    """1, 1.0 and "1" are one level, since a missing cell turns a column of integers into floats."""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value))  # type: ignore[call-overload]
    return str(value)


def convert_column(column: Any, name: str) -> Array | Factor:
    """Float64 with NaN for missing values, or a Factor."""
    is_numeric_array = isinstance(column, np.ndarray) and column.dtype.kind in "fiu"
    series = column if is_numeric_array or isinstance(column, pd.Series) else pd.Series(column)
    if (dtype := series.dtype).kind in "fiu":
        if isinstance(dtype, np.dtype):
            floats = np.array(getattr(series, "values", series), float)
        else:
            floats = series.to_numpy(float, copy=True, na_value=np.nan)
        if dtype.kind == "f" or not _has_merged_integers(series, floats):
            return np.asarray(floats)
        series = pd.Series(series).astype("category")
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
        series = series.array.__arrow_array__().to_pandas()  # a dictionary becomes a Categorical
    if isinstance(series.dtype, pd.CategoricalDtype):
        values = series.array
        return replace(make_factor(values.codes, list(values.categories), name), declared=True)
    kind = pd.api.types.infer_dtype(series, skipna=True)
    if series.dtype.kind in "mM" or kind in _TEMPORAL_KINDS:
        raise InputError(
            f"Column {name!r} holds dates or times. Turn it into a number, such as a year or a "
            f"count of days, or leave it out with '- {quote_name(name)}'."
        )
    if kind in _NUMERIC_KINDS or kind == "boolean" or series.dtype.kind == "b":
        numbers: Array = series.to_numpy(float, na_value=np.nan)
        if kind in _NUMERIC_KINDS:
            return numbers
        factor: Factor = as_logical(numbers)
        return replace(factor, name=name)
    try:
        codes, values = series.array.factorize()
    except TypeError, NotImplementedError:
        kind = "complex"
    if kind == "complex":
        raise InputError(f"Column {name!r} holds neither real numbers nor labels.")
    return make_factor(codes, values.tolist(), name, sorts_levels=True)


def _has_merged_integers(integers: Any, floats: Array) -> bool:
    """Whether distinct integers, such as long identifiers, have become equal as `floats`."""
    if np.fmax.reduce(np.abs(floats), initial=0) < 2**53:
        return False
    return bool(pd.Series(integers).nunique() > pd.Series(floats).nunique())


def make_factor(
    codes: Array, values: Sequence[Any], name: str = "the factor", sorts_levels: bool = False
) -> Factor:
    """Values with the same name become one level, and a blank one counts as missing."""
    names = [format_level(value) for value in values]
    levels = [level for level in dict.fromkeys(names) if level.strip()]
    if sorts_levels:
        levels.sort()
    indices = {level: code for code, level in enumerate(levels)}
    new_codes = [indices.get(level, -1) for level in names]
    return Factor(np.array([*new_codes, -1])[codes], tuple(levels), name)


def as_factor(value: Array | Factor | str | float) -> Factor:
    if isinstance(value, Factor):
        return value
    if np.ndim(value) > 1:
        raise InputError("A factor must be made from a single column, not a matrix.")
    levels, codes = np.unique(value, return_inverse=True)
    if levels.dtype.kind == "f":
        codes, levels = np.where(np.isnan(value), -1, codes), levels[~np.isnan(levels)]
    return make_factor(codes, levels.tolist())


def as_logical(numbers: Any) -> Any:
    """A logical Factor for a column, and a bool or NaN for a scalar. A matrix stays numeric."""
    missing, truth = np.isnan(numbers), np.not_equal(numbers, 0)
    if truth.ndim == 1:
        return Factor(np.where(missing, -1, truth), LOGICAL_LEVELS, is_logical=True)
    if truth.ndim == 0:
        return np.nan if missing else bool(truth)
    return np.where(missing, np.nan, truth)


def as_numbers(value: Any) -> Any:
    if not isinstance(value, Factor):
        return value
    numbers = np.arange(2.0) if value.is_logical else value.parse_levels()
    result = np.append(numbers, np.nan)[value.codes]
    if (text := np.isnan(result) & (value.codes >= 0)).any():
        row = int(text.argmax())
        cell = value.levels[value.codes[row]]
        raise CellError(
            f"Column {value.name!r} should hold numbers, but {{row}} has {cell[:60]!r}. If that "
            "marks a missing value, list it in `missing=` when reading the file.",
            row,
        )
    return result


def is_missing(value: Any) -> Any:
    """A mask for a column or a matrix, and a NumPy bool for a constant."""
    if isinstance(value, Factor):
        return value.codes < 0
    return np.isnan(value) if isinstance(value, np.ndarray | float) else np.False_


def quote_name(name: str) -> str:
    """A column's name as it is written in a formula."""
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"


def check_names(names: Iterable[Any]) -> None:
    if duplicates := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column is named {format_list(duplicates)}. Rename them.")
