"""Validation of columns that would silently misfit: text among numbers, dates, identifiers."""

import re
import unicodedata
import warnings
from collections.abc import Mapping
from itertools import compress

import numpy as np

from leanfit.data.formulas.parser import Formula
from leanfit.data.values import Factor, as_numbers, quote_name
from leanfit.data.variables import Variables
from leanfit.errors import CellError, InputError, format_list
from leanfit.runtime.arrays import Array

_HIGH_CARDINALITY = 20
_MAX_IMPLICIT_LEVELS = 100
_MAX_UNREPORTED_DROPPED_FRACTION = 0.03
_DATE_PATTERN = re.compile(r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{2,4}([ T].*)?")
_GENOTYPE_PATTERN = re.compile(r"(([a-z])\2)+")  # as in AA, Aa and aa, where case matters
_ID_NAME_PATTERN = re.compile(
    r"(?i:(.*[ _.])?id|index|row[ _.]?(name|number)?s?|unnamed: 0|)|.*[a-z]I[Dd]"
)


class UnusableColumnError(InputError):
    """A column of identifiers or dates. `is_implicit` means that only `.` selects it."""

    def __init__(self, message: str, column: str = "", reason: str = "", is_implicit: bool = False):
        super().__init__(message)
        self.column, self.reason, self.is_implicit = column, reason, is_implicit


def _make_column_error(
    name: str, reason: str, is_implicit: bool, keep_spelling: str, advice: str = ""
) -> UnusableColumnError:
    message = (
        f"Column {name!r} {reason}. {advice}Leave it out with '- {quote_name(name)}' in the "
        f"formula, or write {keep_spelling} to keep it."
    )
    return UnusableColumnError(message, name, reason, is_implicit)


def check_factor(
    factor: Factor, implicit: bool, counts: Array | None = None, pools: bool = False
) -> None:
    """Reject a text column that is not categorical.

    `implicit` means that only `.` selects it, and `pools` that rare levels will be pooled.
    """
    if counts is None:
        counts = factor.count_rows()
    name, row_count = factor.name, counts.sum()
    level_count, keep_spelling = np.count_nonzero(counts), f"factor({quote_name(name)})"
    if not factor.declared:
        numeric = ~np.isnan(factor.parse_levels())
        text_count = counts[~numeric].sum()
        has_many_numbers = np.count_nonzero(counts[numeric]) > _HIGH_CARDINALITY
        if text_count < row_count / 2 and (
            has_many_numbers or 0 < text_count <= max(2, row_count / 20)
        ):
            try:
                as_numbers(factor)
            except CellError as error:
                advice = f" Otherwise correct it, or write {keep_spelling} for categories."
                raise CellError(str(error) + advice, error.position) from None
            raise InputError(
                f"Column {name!r} holds numbers stored as text. Replace it with "
                f"as.numeric({quote_name(name)}) or {keep_spelling}."
            )
        if level_count and all(
            _DATE_PATTERN.fullmatch(level) for level in compress(factor.levels, counts)
        ):
            advice = "Turn it into a number, such as a count of days. "
            raise _make_column_error(name, "holds dates", implicit, keep_spelling, advice)
    is_identifier = level_count == row_count > 4 or (
        level_count > _HIGH_CARDINALITY and level_count > row_count / 2
    )
    if (is_identifier and (implicit or not factor.declared)) or (
        implicit and not (factor.declared or pools) and level_count > _MAX_IMPLICIT_LEVELS
    ):
        reason = (
            f"has {level_count:,} different labels in {row_count:,} rows, like names or identifiers"
        )
        raise _make_column_error(name, reason, implicit, keep_spelling)
    if not factor.declared:
        _check_spellings(factor, counts, keep_spelling)


def _check_spellings(factor: Factor, counts: Array, keep_spelling: str) -> None:
    """Reject levels that differ only in letter case, letter width or a closing period."""
    level_by_normal_form: dict[str, str] = {}
    for level in compress(factor.levels, counts):
        normalized = unicodedata.normalize("NFKC", level).casefold().strip().removesuffix(".")
        first = level_by_normal_form.setdefault(normalized, level)
        if first != level and not _GENOTYPE_PATTERN.fullmatch(normalized):
            raise InputError(
                f"Column {factor.name!r} has both {first!r} and {level!r}. Use one spelling, or "
                f"write {keep_spelling} if they are different levels."
            )


def check_identifiers(formula: Formula, variables: Variables) -> None:
    """Reject a column that only `.` selects, if it has an identifier's name and unique integers."""
    if not formula.text or len(variables) <= 4:
        return
    for j, name in enumerate(variables.plain_names):
        if name in formula.implicit and _ID_NAME_PATTERN.fullmatch(name):
            values = variables.plain[:, j]
            if (values % 1 == 0).all() and len(np.unique(values)) == len(values):
                reason = "gives each row its own whole number, like an identifier"
                raise _make_column_error(name, reason, True, f"'+ {quote_name(name)}'")


def check_dropped_rows(
    formula: Formula,
    missing_counts: Mapping[str, int],
    row_count: int,
    complete_count: int,
    remedy: str = "Pass `impute=True` to keep the rows with missing predictors.",
) -> tuple[str, ...]:
    """A note on the columns for which many rows are dropped. Too few complete rows are an error."""
    if not row_count:
        raise InputError("The data has no rows.")
    if not missing_counts:
        return ()
    names = sorted(missing_counts, key=lambda name: -missing_counts[name])
    descriptions = {name: f"{name.strip('<>')!r} ({missing_counts[name]:,})" for name in names}
    required = formula.get_source_columns(filter(None, [formula.response, *formula.offsets]))
    # A lower bound on the rows that are dropped for their predictors alone.
    imputable_count = (row_count - complete_count) - sum(
        missing_counts[name] for name in names if name in required or name.startswith("<")
    )
    remedy = f" {remedy}" if imputable_count > 0 else ""
    if complete_count < min(row_count, 2):
        raise InputError(
            f"{complete_count} of the {row_count:,} rows are complete; values are missing in "
            f"{format_list(descriptions.values())}.{remedy}"
        )
    if mostly_empty := [descriptions[n] for n in names if missing_counts[n] > row_count / 2]:
        note = (
            f"Most of the {row_count:,} rows are missing in {format_list(mostly_empty)}, and were "
            f"left out.{remedy}"
        )
        warnings.warn(note, stacklevel=5)
        return (note,)
    if imputable_count <= _MAX_UNREPORTED_DROPPED_FRACTION * row_count:
        return ()
    return (f"Values are missing in {format_list(descriptions.values())}.{remedy}",)
