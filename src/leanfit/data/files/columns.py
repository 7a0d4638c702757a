"""Type inference and conversion of columns.

A column's type follows from its `ColumnProfile`. Profiles are additive, so data that is split into
files or blocks gets the same types as one table.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.files.cells import DATE_PATTERN, normalize_cell, parse_quantity
from leanfit.data.files.options import DEFAULT_MISSING, ReadOptions, parse_numeric_codes
from leanfit.data.values import format_level

_DATE_FORMATS = ["ISO8601", "%B %d, %Y", "%b %d, %Y"] + [
    mark.join(order.split()) + time_format
    for order in ("%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y")
    for mark in "/.- "
    for time_format in ("", " %H:%M", " %H:%M:%S")
]


@dataclass(frozen=True)
class ColumnProfile:
    value_count: int = 0
    number_count: int = 0
    boolean_count: int = 0
    placeholder_count: int = 0  # default missing codes, such as NA, that `missing` replaced
    units: frozenset[str] = frozenset()
    is_integer: bool = True  # also False if a value is missing
    date_formats: frozenset[str] = frozenset(_DATE_FORMATS)  # those that parse every value
    is_order_sensitive: bool = False  # whether `date_formats` give different dates

    def __add__(self, other: ColumnProfile) -> ColumnProfile:
        return ColumnProfile(
            self.value_count + other.value_count,
            self.number_count + other.number_count,
            self.boolean_count + other.boolean_count,
            self.placeholder_count + other.placeholder_count,
            self.units | other.units,
            self.is_integer and other.is_integer,
            self.date_formats & other.date_formats,
            self.is_order_sensitive or other.is_order_sensitive,
        )

    @property
    def kind(self) -> str:
        typed_count = self.value_count - self.placeholder_count
        if self.value_count and not typed_count:
            return "text"
        if typed_count and self.boolean_count == typed_count:
            return "boolean"
        if len(self.units) <= 1 and self.number_count == typed_count:
            return "number"
        if len(self.units) <= 1 and 2 * self.number_count > typed_count:
            return "mixed"
        is_ambiguous = self.is_order_sensitive and len(self.date_formats) > 1
        return "date" if self.date_formats and not is_ambiguous else "text"


class TextColumn:
    """A column of strings or spreadsheet cells, factorized so that each value is parsed once."""

    def __init__(self, values: np.ndarray, decimal: str, missing: Collection[str]) -> None:
        codes, distinct = pd.factorize(values)
        cells = [normalize_cell(cell) for cell in distinct]
        quantities = [parse_quantity(cell, decimal) for cell in cells]
        numeric_codes = set() if missing is DEFAULT_MISSING else set(parse_numeric_codes(missing))
        is_present = [
            format_level(cell) not in missing and not (quantity and quantity[0] in numeric_codes)
            for cell, quantity in zip(cells, quantities, strict=True)
        ]
        indices = np.flatnonzero(is_present)
        recoded = np.full(len(cells) + 1, -1)
        recoded[indices] = np.arange(len(indices))
        self.codes = recoded[codes]
        self.texts = [format_level(cells[i]) for i in indices]
        self.quantities = [quantities[i] for i in indices]
        self.may_be_date = all(
            isinstance(cells[i], date) or text in DEFAULT_MISSING or DATE_PATTERN.match(text)
            for i, text in zip(indices, self.texts, strict=True)
        )

    def compute_profile(self) -> ColumnProfile:
        counts = np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]
        quantities = [quantity for quantity in self.quantities if quantity]
        is_complete = len(quantities) == len(self.texts) and bool((self.codes >= 0).all())
        texts = [text for text in self.texts if text not in DEFAULT_MISSING]
        dates = _parse_date_candidates(texts) if self.may_be_date else {}
        first_dates = next(iter(dates.values()), None)
        return ColumnProfile(
            int(counts.sum()),
            int(counts[[bool(quantity) for quantity in self.quantities]].sum()),
            int(counts[[text.lower() in ("true", "false") for text in self.texts]].sum()),
            int(counts[[text in DEFAULT_MISSING for text in self.texts]].sum()),
            frozenset(unit for value, unit in quantities if value),
            is_complete and is_integer_valued(np.array([value for value, _ in quantities])),
            frozenset(dates if texts else _DATE_FORMATS),
            any(not parsed.equals(first_dates) for parsed in dates.values()),
        )

    def convert(self, profile: ColumnProfile) -> Any:
        values: Any
        match profile.kind:
            case "number":
                values = np.array([q[0] if q else np.nan for q in self.quantities], float)
                values = values.astype(np.int64) if profile.is_integer else values
            case "boolean":
                booleans = {"true": True, "false": False}
                values = np.array([booleans.get(t.lower(), np.nan) for t in self.texts], object)
                values = values if profile.placeholder_count else values.astype(bool)
            case "date":
                date_format = min(profile.date_formats, key=_DATE_FORMATS.index)
                values = _parse_dates(self.texts, date_format).as_unit("us").array
            case "mixed":
                values = pd.array(
                    list(map(_standardize_number, self.texts, self.quantities, strict=True)), "str"
                )
            case _:
                values = pd.array(self.texts, "str")
        return pd.api.extensions.take(values, self.codes, allow_fill=True)


def _standardize_number(text: str, quantity: tuple[float, str] | None) -> str:
    """Rewrite 1,5 as 1.5, so that only non-numbers fail to convert later. Keep codes like 01."""
    if quantity is None or list(parse_numeric_codes([text])) == [quantity[0]]:
        return text
    return format_level(quantity[0])


def _parse_dates(texts: Sequence[str], date_format: str) -> pd.DatetimeIndex:
    return pd.to_datetime(texts, format=date_format, errors="coerce", utc=True).tz_localize(None)


def _parse_date_candidates(texts: Sequence[str]) -> dict[str, pd.DatetimeIndex]:
    """The dates under each format that parses every text."""
    formats = [name for name in _DATE_FORMATS if texts and _parse_dates(texts[:1], name).notna()[0]]
    candidates = {name: _parse_dates(texts, name) for name in formats}
    return {name: dates for name, dates in candidates.items() if not dates.hasnans}


def is_integer_valued(numbers: np.ndarray) -> bool:
    """Such columns become int64, so that `factor(x)` has the same levels in every format."""
    return bool((np.abs(numbers) < 2**53).all() and (numbers % 1 == 0).all())


def profile_numbers(numbers: np.ndarray) -> ColumnProfile:
    count = int(pd.notna(numbers).sum())
    return ColumnProfile(
        count,
        count,
        units=frozenset([""] if np.nan_to_num(numbers).any() else []),
        is_integer=numbers.dtype.kind == "i",
        date_formats=frozenset([] if count else _DATE_FORMATS),
    )


def replace_columns(frame: pd.DataFrame, columns: Mapping[Any, Any]) -> pd.DataFrame:
    """In one step, since each single assignment takes time proportional to the frame's width."""
    if not columns:
        return frame
    parts = [frame.drop(columns=list(columns)), pd.DataFrame(columns, frame.index, copy=False)]
    return pd.concat(parts, axis=1).reindex(columns=frame.columns)


def mask_codes(column: pd.Series, codes: Collection[str] | None) -> pd.Series:
    """A typed column with the values that equal a missing code set to missing."""
    if not codes:
        return column
    numbers = parse_numeric_codes(codes)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories.to_series()
        return column.cat.remove_categories(levels[mask_codes(levels, codes).isna()])
    if column.dtype == np.float32:
        numbers = numbers.astype(np.float32)
    if column.dtype.kind in "fiu":
        return column.mask(column.isin(numbers))
    if pd.api.types.infer_dtype(column) == "decimal":
        return mask_codes(column.astype(float), codes)
    if pd.api.types.infer_dtype(column) == "string":
        return column.mask(column.isin(codes))
    return column


def mask_missing(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Apply the explicit missing codes to a frame whose columns are already typed."""
    names = (
        frame.columns if options.missing else [n for n in options.missing_by_column if n in frame]
    )
    masked = {name: mask_codes(frame[name], options.get_explicit_codes(name)) for name in names}
    return replace_columns(frame, masked)
