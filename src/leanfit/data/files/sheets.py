"""Spreadsheets, through calamine."""

from contextlib import suppress
from dataclasses import replace
from datetime import time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.files.cells import SAMPLE_SIZE, normalize_cell
from leanfit.data.files.columns import is_integer_valued
from leanfit.data.files.header import check_repeated_header, find_header
from leanfit.data.files.options import ReadOptions, translate_parser_errors
from leanfit.data.files.table import RawTable, detect_frame_decimal
from leanfit.errors import InputError, format_list, format_suggestion, import_optional


def read_sheet(file: Path, options: ReadOptions) -> pd.DataFrame:
    with translate_parser_errors(file, "spreadsheet"):
        rows = _load_rows(file, options)
        header = find_header(rows[: SAMPLE_SIZE + (options.header or 0)], options)
        body = {
            number: row
            for number, row in enumerate(rows[header.data_start :], header.data_start + 1)
            if any(normalize_cell(cell) != "" for cell in row)
        }
        if not body:
            return pd.DataFrame()
        check_repeated_header(body.items(), header.names)
        columns = enumerate(zip(*body.values(), strict=True))
        raw = pd.DataFrame({j: _build_column(cells, options) for j, cells in columns})
        options = replace(options, decimal=detect_frame_decimal(raw, header.names, options))
        return RawTable(raw, header.names, options).to_frame()


def _load_rows(file: Path, options: ReadOptions) -> list[list[Any]]:
    calamine = import_optional("python_calamine", "files")
    has_merges = file.suffix.lower() != ".ods"  # calamine reports them for Excel's formats only
    with file.open("rb") as stream:
        book = calamine.load_workbook(stream)
        load_sheet = partial(book.get_sheet_by_name, load_merged_cells=has_merges)
        if options.sheet is None:
            visible = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
            sheet = _select_data_sheet([load_sheet(name) for name in names], options)
        else:
            sheet = load_sheet(_resolve_sheet_name(options.sheet, book.sheet_names))
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        _fill_merged_cells(rows, sheet.merged_cell_ranges if has_merges else [])
    return rows


def _resolve_sheet_name(sheet: str | int, names: list[str]) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    if isinstance(sheet, str) and sheet in names:
        return sheet
    if str(sheet) in by_number:
        return by_number[str(sheet)]
    raise InputError(
        f"It has no sheet {sheet!r}. Its sheets, numbered from 1, are "
        f"{format_list(map(repr, names))}.{format_suggestion(sheet, names)}"
    )


def _select_data_sheet(sheets: list[Any], options: ReadOptions) -> Any:
    """The first sheet with a numeric table, unless another has mostly the same columns."""
    if len(sheets) == 1:
        return sheets[0]
    tables = []
    for sheet in sheets:
        with suppress(InputError):
            head = sheet.to_python(skip_empty_area=False, nrows=SAMPLE_SIZE)
            header = find_header(head, options)
            names = set(header.names) - {""}
            if header.numeric_columns and len(names) > 1 and len(head) > header.data_start + 1:
                tables.append((sheet, names))
    if not tables:
        return next((sheet for sheet in sheets if sheet.height), sheets[0])
    first, columns = tables[0]
    similar = [sheet.name for sheet, names in tables if 2 * len(names & columns) > len(columns)]
    if len(similar) > 1:
        raise InputError(
            f"Sheets {format_list(map(repr, similar))} have the same columns. Pass `sheet=`."
        )
    return first


def _fill_merged_cells(rows: list[list[Any]], ranges: list[Any]) -> None:
    """Copy the value of a vertically merged cell to each of its rows."""
    for (top, left), (bottom, right) in ranges:
        if left == right:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]


def _build_column(cells: tuple[Any, ...], options: ReadOptions) -> np.ndarray | pd.Series:
    types = set(map(type, cells))
    if types <= {float, int} and not (options.missing or options.missing_by_column):
        numbers = np.array(cells, float)
        return numbers.astype(np.int64) if is_integer_valued(numbers) else numbers
    if types & {time, timedelta, bool}:
        cells = tuple(map(_convert_cell, cells))
    return pd.Series(cells, dtype=object)


def _convert_cell(cell: Any) -> Any:
    """Durations and times become seconds. Booleans become text, since True hashes like 1."""
    if isinstance(cell, time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return str(cell) if isinstance(cell, bool) else cell
