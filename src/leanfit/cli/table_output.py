"""Writing a table, batch by batch, as CSV or as JSON."""

import json
import re
from collections.abc import Iterable
from typing import TextIO

from leanfit.runtime.arrays import Array
from leanfit.storage.document import to_json_types

type Batch = dict[str, Array]  # floats or objects, by column name; None is a missing object

_SPREADSHEET_FORMULA = re.compile(r"\s*(?:[=@].|[-+](?![\d.]*$))|[\t\r].", re.DOTALL)
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # a spreadsheet may split at a semicolon or a tab


def write_csv(batches: Iterable[Batch], stream: TextIO) -> None:
    for index, batch in enumerate(batches):
        if index == 0:
            stream.write(",".join(map(_format_cell, batch)) + "\n")
        columns = map(_format_column, batch.values())
        stream.writelines(",".join(cells) + "\n" for cells in zip(*columns, strict=True))


def _format_column(values: Array) -> list[str]:
    if values.dtype == object or not len(values):
        return list(map(_format_cell, values))
    return json.dumps(values.tolist(), separators=(",", ""))[1:-1].split(",")


def _format_cell(value: object) -> str:
    """Text that a spreadsheet would evaluate gets a leading apostrophe."""
    if not isinstance(value, str):
        return "NaN" if value is None else str(value)
    text = f"'{value}" if _SPREADSHEET_FORMULA.match(value) else value
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def write_json(key: str, batches: Iterable[Batch], stream: TextIO) -> None:
    """A list under `key`: of values if there is one column, and otherwise of objects."""
    stream.write(f'{{"{key}": [')
    separator = ""
    for batch in batches:
        rows, *other_columns = columns = [to_json_types(values) for values in batch.values()]
        if other_columns:
            rows = [dict(zip(batch, cells, strict=True)) for cells in zip(*columns, strict=True)]
        if rows:
            stream.write(separator + json.dumps(rows)[1:-1])
            separator = ", "
    stream.write("]}\n")
