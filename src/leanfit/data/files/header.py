"""Detection of the header row among titles and comments, in a text file or a sheet."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from statistics import median_low, mode
from typing import Any

from leanfit.data.files.cells import (
    DATE_PATTERN,
    SAMPLE_COLUMN_COUNT,
    is_number,
    normalize_cell,
    parse_quantity,
)
from leanfit.data.files.options import DEFAULT_MISSING, ReadOptions
from leanfit.data.values import check_names, format_level
from leanfit.errors import InputError, format_list

type Row = Sequence[Any]

_YEAR = re.compile(r"(18|19|20)\d\d")
_COMMENT_PREFIX = re.compile(r"#+\s*")
# A name that starts with a function word or has sentence punctuation is part of a sentence.
_PROSE = re.compile(r"^(in|of|the|by|for|and|with|per|on|is|are|at)( |$)|:( |$)|[,;]$", re.I)
_HEADER_REMEDY = (
    "Pass `header=False` if the file has no column names, or `header={}` if that row holds them."
)


@dataclass(frozen=True)
class Header:
    names: list[str]  # "" for an unnamed column
    data_start: int  # the number of rows before the data
    numeric_columns: list[int]  # among the first SAMPLE_COLUMN_COUNT


def is_comment(row: Row, width: int) -> bool:
    """Whether a row starts with # and is not a row of `width` cells like '#1' or '# of rooms'."""
    first = str(row[0]).lstrip() if row else ""
    if not first.startswith("#") or first in DEFAULT_MISSING:
        return False
    if len(row) != width or (width > 1 and not _count_cells(row[1:])):
        return True
    return bool(re.match(r"#+ (?!of )", first))


def find_header(head: Sequence[Row], options: ReadOptions) -> Header:
    """Find the column names in the first rows of a file."""
    rows = [[normalize_cell(cell) for cell in row[:SAMPLE_COLUMN_COUNT]] for row in head]
    nonempty = [i for i, row in enumerate(rows) if _count_cells(row)]
    if not nonempty:
        raise InputError("It is empty.")
    unmarked = [i for i in nonempty if not str(rows[i][0]).startswith("#")] or nonempty
    width = mode(len(head[i]) for i in reversed(unmarked[len(unmarked) // 2 :]))
    comments = {
        i
        for i in nonempty
        if is_comment(head[i], width) or (options.sep == " " and i < unmarked[0])
    }
    candidates = [i for i in nonempty if i not in comments]
    if not candidates:
        raise InputError("It has no rows of data.")
    body = [rows[i] for i in candidates[len(candidates) // 2 :][:20]]
    missing = {*DEFAULT_MISSING, *options.get_missing_codes()}
    numeric = _find_numeric_columns(body, missing)
    if options.header is False:
        names = [f"column_{j + 1}" for j in range(max(len(head[i]) for i in candidates))]
        return Header(names, candidates[0], numeric)
    if options.header is None:
        index = _select_header_row(rows, candidates, body, numeric, missing)
        if _is_data_row(rows[index], [rows[i] for i in candidates if i > index], numeric, missing):
            index = _find_commented_header(head, comments, index, width, options.sep)
        elif _follows_data(rows, index, numeric):
            index = _find_commented_header(head, comments, candidates[0], width, options.sep)
    elif (index := options.header - 1) not in nonempty:
        raise InputError(f"Row {options.header} is empty, so `header={options.header}` is invalid.")
    names = _get_names(head[index], index in comments, options.sep)
    below = [i for i in candidates if i > index]
    if _has_row_names([head[i] for i in below], len(names), options.sep):
        names.insert(0, "")
    check_names(name for name in names if name)
    if len(below) > 2 and _is_units_row(rows[below[0]], numeric, missing):
        check_repeated_header([(below[0] + 1, head[below[0]])], names)
        index = below[0]
    return Header(names, index + 1, numeric)


def check_repeated_header(numbered_rows: Iterable[tuple[int, Row]], names: list[str]) -> None:
    expected = [name for name in names[:SAMPLE_COLUMN_COUNT] if name]
    for number, row in numbered_rows:
        cells = (format_level(normalize_cell(cell)) for cell in row if cell != "")
        if expected and all(name == next(cells, None) for name in expected):
            raise InputError(
                f"Row {number} repeats the header ({format_list(expected)}). Delete that row, or "
                "pass `header=False` if the file has no column names."
            )


def _get_names(row: Row, is_commented: bool, sep: str | None) -> list[str]:
    names = [format_level(normalize_cell(cell)) for cell in row]
    has_prefix = re.match(r"#[^\W\d]", names[0]) and not any("#" in name for name in names[1:])
    if is_commented or has_prefix:  # NumPy and gnuplot write the header as a comment
        names[0] = _COMMENT_PREFIX.sub("", names[0], count=1)
        if sep == " " and not names[0]:
            del names[0]
    return names


def _find_commented_header(
    head: Sequence[Row], comments: set[int], data_start: int, width: int, sep: str | None
) -> int:
    """The last comment above the data, if it is a list of `width` names."""
    above = [i for i in comments if i < data_start and re.search(r"\w", str(head[i]))]
    if above:
        names = _get_names(head[max(above)], True, sep)
        is_prose = any(map(_PROSE.search, names)) or (width == 1 and " " in names[0])
        if len(names) == width and all(names) and not (is_prose or any(map(is_number, names))):
            return max(above)
    cells = format_list((str(cell)[:20] for cell in head[data_start]), 4)
    raise InputError(
        f"Row {data_start + 1} ({cells}) looks like data, not column names. "
        + _HEADER_REMEDY.format(data_start + 1)
    )


def _count_cells(row: Row) -> int:
    return sum(cell != "" for cell in row)


def _is_label(cell: Any, missing: Collection[str]) -> bool:
    """Whether a cell can be a name. Symbols such as ? are more likely to be missing codes."""
    return cell not in missing and not is_number(cell) and any(map(str.isalnum, str(cell)))


def _get_cells(row: Row, columns: list[int]) -> list[Any]:
    return [row[j] for j in columns if j < len(row)]


def _find_numeric_columns(rows: list[list[Any]], missing: Collection[str]) -> list[int]:
    return [
        j
        for j, cells in enumerate(zip_longest(*rows, fillvalue=""))
        if sum(map(is_number, cells)) > sum(_is_label(cell, missing) for cell in cells)
    ]


def _count_labels(row: Row, numeric: list[int], missing: Collection[str]) -> int:
    """The number of distinct labels in the numeric columns; 0 if one of them holds a number."""
    cells = set(_get_cells(row, numeric))
    return 0 if any(map(is_number, cells)) else sum(_is_label(cell, missing) for cell in cells)


def _select_header_row(
    rows: list[list[Any]],
    candidates: list[int],
    body: list[list[Any]],
    numeric: list[int],
    missing: Collection[str],
) -> int:
    """The first row about as full as the data, unless a later one labels the numbers better."""
    width = mode(map(len, reversed(body)))
    typical_count = median_low(map(_count_cells, body))
    min_count = typical_count / 2 if numeric else typical_count
    best, *others = [i for i in candidates if _count_cells(rows[i]) >= min_count]

    def score_row(i: int) -> tuple[bool, int, int]:
        row = rows[i]
        aligned = ["", *row] if len(row) == width - 1 else row
        fits_width = not _count_cells(row[width:])
        return fits_width, _count_labels(aligned, numeric, missing), _count_cells(row[1:])

    data_row_count = 0
    for i in others:
        score, best_score = score_row(i), score_row(best)
        if not score[1]:
            if best_score[1] >= len(numeric):
                data_row_count += 1
            if data_row_count > 2:
                break
        elif score > best_score or (score == best_score and _is_title(rows, best, i)):
            best = i
    return best


def _is_title(rows: list[list[Any]], above: int, below: int) -> bool:
    """Whether the two rows are separated by empty rows only."""
    between = rows[above + 1 : below]
    return bool(between) and not any(map(_count_cells, between))


def _is_data_row(
    row: Row, below: list[list[Any]], numeric: list[int], missing: Collection[str]
) -> bool:
    """Whether the best candidate for the header resembles the rows below it."""
    if all(is_number(cell) for cell in row if cell != "") and row[0] != "":
        if len(row) < 3 or not all(map(_YEAR.fullmatch, map(format_level, row))):
            return True
    elif below and len(row) == len(below[0]) - 1:
        row = ["", *row]
    cell_pairs = zip(row, below[0] if below else [], strict=False)
    if any(all(DATE_PATTERN.match(str(cell)) for cell in pair) for pair in cell_pairs):
        return True
    columns = zip_longest(*(other for other in below if other != row), fillvalue="")
    recurs = [
        cell in column
        for cell, column in zip(row, columns, strict=False)
        if _is_label(cell, missing)
    ]
    is_categorical_data = any(recurs) and 2 * sum(recurs) >= len(recurs)
    cells = _get_cells(row, numeric)
    if any(_is_label(cell, missing) for cell in cells):
        return False
    if is_categorical_data or not any(map(is_number, cells)):
        return is_categorical_data
    sequence_count = sum(_is_label_sequence(_get_cells(other, numeric)) for other in below)
    return not _is_label_sequence(cells) or 2 * sequence_count > len(below)


def _is_label_sequence(cells: Row) -> bool:
    """Whether numbers look like names: years, 0, 1, 2, or a monotonic series like wavelengths."""
    values = [quantity[0] for cell in cells if (quantity := parse_quantity(cell, "."))]
    steps = {right - left for left, right in pairwise(values)}
    if not values or not (all(step > 0 for step in steps) or all(step < 0 for step in steps)):
        return False
    are_years = all(_YEAR.fullmatch(format_level(value)) for value in values)
    is_regular = len(steps) == 1 and (len(values) > 2 or cells[0] == "")
    return are_years or is_regular or len(values) > 7


def _follows_data(rows: list[list[Any]], index: int, numeric: list[int]) -> bool:
    """Whether data directly precedes this row, which then is data with text in place of numbers."""
    above = rows[max(index - 3, 0) : index]
    return len(above) == 3 and all(
        len(row) == len(rows[index]) and numeric and all(map(is_number, _get_cells(row, numeric)))
        for row in above
    )


def _is_units_row(row: Row, numeric: list[int], missing: Collection[str]) -> bool:
    """Whether the row has units, but no number, in several numeric columns and in no others."""
    others = [cell for j, cell in enumerate(row) if j not in numeric and cell != "-"]
    cells = _get_cells(row, numeric)
    has_units = any(_is_label(cell, missing) or re.search("[%$€£¥₹°]", str(cell)) for cell in cells)
    return (
        len(numeric) > 1 and has_units and not (_count_cells(others) or any(map(is_number, cells)))
    )


def _has_row_names(rows: list[Row], name_count: int, sep: str | None) -> bool:
    """Whether each row starts with a label that has no cell in the header, as R writes tables."""
    if any(len(row) != name_count + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    labels = [row[0].strip() for row in rows]
    if all(map(is_number, labels)):
        if not all(label.isdecimal() for label in labels):
            return False
        if sep == "," and not any("." in cell for row in rows for cell in row):
            # A decimal comma may have split each number into two fields.
            return labels == [str(i + 1) for i in range(len(rows))]
    return len(set(labels)) == len(labels)
