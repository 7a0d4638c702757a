"""Validated read options, and the translation of reader failures to InputError."""

import io
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from leanfit.errors import InputError, check_choice, check_count, format_list, format_suggestion

type MissingCodes = str | float | Iterable[str | float]

# Not "None", which is often a level, nor "-", which accountants write for zero.
DEFAULT_MISSING = (
    *("", "NA", ".", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),  # spreadsheet errors
)
READ_OPTIONS_KEY = "leanfit_read_options"

_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " ", r"\s+": " "}


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read`. A value of None is detected from the file."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    header: int | Literal[False] | None = None
    missing: tuple[str, ...] | None = None
    missing_by_column: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    ignore_absent_columns: bool = False  # new data may lack a column that saved options name
    verbatim_columns: tuple[str, ...] = ()  # each gets a copy of its unparsed cells

    @classmethod
    def from_arguments(
        cls,
        sep: str | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        encoding: str | None = None,
        sheet: str | int | None = None,
        header: int | None = None,
        missing: MissingCodes | Mapping[str, MissingCodes] | None = None,
        ignore_absent_columns: bool = False,
    ) -> ReadOptions:
        if sep is not None:
            sep = _SEPARATOR_NAMES.get(str(sep), str(sep))
            if len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
                raise InputError(f"`sep=` must be one character, 'tab' or 'space', not {sep!r}.")
        if decimal is not None:
            check_choice("decimal", decimal, (".", ","))
        if thousands is not None:
            if check_choice("thousands", thousands, (",", ".", " ", "'")) == decimal:
                raise InputError(f"`decimal=` and `thousands=` cannot both be {decimal!r}.")
            decimal = {",": ".", ".": ","}.get(thousands, decimal)
        if encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), encoding)
            except LookupError, TypeError:
                raise InputError(f"`encoding=` names no known codec: {encoding!r}.") from None
        if header is not None and header is not False:
            try:
                header = check_count("header", header, 1)
            except InputError:
                raise InputError(
                    f"`header=` must be a row number from 1, not {header!r}. For a file without "
                    "column names, pass `header=False`."
                ) from None
        codes, by_column = None, {}
        if isinstance(missing, Mapping):
            by_column = {str(name): _format_codes(value) for name, value in missing.items()}
        elif missing is not None:
            codes = _format_codes(missing)
        return cls(
            sep,
            decimal,
            thousands,
            encoding,
            sheet,
            header,
            codes,
            by_column,
            ignore_absent_columns,
        )

    def get_explicit_codes(self, name: str | None = None) -> tuple[str, ...] | None:
        """The missing codes that the caller passed for a column."""
        return self.missing_by_column.get(name or "", self.missing)

    def get_missing_codes(self, name: str | None = None) -> tuple[str, ...]:
        """The missing codes of a column in a text file or a spreadsheet."""
        codes = self.get_explicit_codes(name)
        return DEFAULT_MISSING if codes is None else ("", *codes)

    def check_columns(self, names: Collection[str]) -> None:
        absent = [name for name in self.missing_by_column if name not in names]
        if absent and not self.ignore_absent_columns:
            raise InputError(
                f"`missing=` names columns that the data does not have: "
                f"{format_list(map(repr, absent))}.{format_suggestion(absent[0], map(str, names))}"
            )

    def to_attrs(self) -> dict[str, Any]:
        """`DataFrame.attrs` with the non-default options that affect values, as JSON types."""
        by_column = {name: list(codes) for name, codes in self.missing_by_column.items()}
        missing = (by_column or None) if self.missing is None else list(self.missing)
        values = {"missing": missing, "decimal": self.decimal, "thousands": self.thousands}
        recorded = {name: value for name, value in values.items() if value is not None}
        return {READ_OPTIONS_KEY: recorded} if recorded else {}


def get_verbatim_name(name: str) -> str:
    """The name of the copy that `ReadOptions.verbatim_columns` asks for."""
    return f"<verbatim {name}>"


def _format_codes(value: Any) -> tuple[str, ...]:
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    codes = list(value) if is_sequence else [value]
    if not all(isinstance(code, str | Real) for code in codes):
        raise InputError(f"`missing=` takes strings and numbers as codes, not {value!r}.")
    return tuple(str(code).strip() for code in codes)


def parse_numeric_codes(codes: Iterable[str]) -> np.ndarray:
    """The codes that are numbers, so that -99 also matches -99.0."""
    numbers = []
    for code in codes:
        try:
            numbers.append(float(code))
        except ValueError:
            continue
    return np.array([number for number in numbers if not math.isnan(number)])


@contextmanager
def translate_parser_errors(file: Path, format_name: str) -> Iterator[None]:
    """Name the file in any error. Third-party parsers raise arbitrary types for corrupt input."""
    try:
        yield
    except MemoryError, ImportError:
        raise
    except Exception as error:
        if isinstance(error, InputError):
            reason = str(error)
        elif isinstance(error, UnicodeError):
            reason = f"Its text cannot be decoded ({error}). Pass `encoding=`."
        elif isinstance(error, PermissionError):
            reason = "Permission denied."
        else:
            detail = " ".join(str(error).split()).rpartition("C error: ")[2].rstrip(".")
            reason = f"It is not a valid {format_name}: {detail[:300] or type(error).__name__}."
        raise InputError(f"Cannot read {file}. {reason}") from error
