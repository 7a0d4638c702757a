"""Delimited text: decompression, decoding and parsing of a file or of one block of it."""

import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TextIO
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zipfile

import numpy as np
import pandas as pd
lazy import chardet

from leanfit.data.files.header import check_repeated_header, is_comment
from leanfit.data.files.layout import TextLayout, detect_layout, iterate_records
from leanfit.data.files.options import ReadOptions, parse_numeric_codes, translate_parser_errors
from leanfit.data.files.table import RawTable, detect_frame_decimal
from leanfit.errors import InputError, format_list

# With more candidates, the few non-ASCII bytes of a numeric table are often misattributed.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_MAX_PANDAS_WIDTH = 5_000  # pandas' parser has a high cost per column
_COMMENT_START = re.compile(rb"#(?<![^\r\n\0]#)")


@dataclass(frozen=True)
class Block:
    """A range of whole records in a file."""

    file: Path
    start: int = 0
    size: int | None = None  # None: to the end of the file
    first_line: int = 1
    preceding: np.ndarray | None = None  # see `find_data_rows`

    def read_bytes(self) -> bytes:
        match self.file.suffix.lower():
            case ".gz":
                return gzip.decompress(self.file.read_bytes())
            case ".bz2":
                return bz2.decompress(self.file.read_bytes())
            case ".xz":
                return lzma.decompress(self.file.read_bytes())
            case ".zip":
                return _read_zip_member(self.file)
        with self.file.open("rb") as stream:
            stream.seek(self.start)
            return stream.read(self.size)


def _read_zip_member(file: Path) -> bytes:
    with zipfile.ZipFile(file) as archive:
        names = [n for n in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", n)]
        names = [name for name in names if name.lower().endswith((".csv", ".tsv"))] or names
        if len(names) != 1:
            raise InputError(
                f"The archive has {len(names)} data files ({format_list(names)}). Extract one."
            )
        return archive.read(names[0])


def read_text(file: Path, options: ReadOptions) -> pd.DataFrame:
    with translate_parser_errors(file, "text table"):
        return BlockParser(Block(file), options).parse_table().to_frame()


class BlockParser:
    """Parses one block. A block other than the first needs the `layout` of its file."""

    def __init__(
        self, block: Block, options: ReadOptions, layout: TextLayout | None = None
    ) -> None:
        self.block = block
        self.content = block.read_bytes()
        self.encoding = (
            options.encoding
            or chardet.detect(
                self.content, max_bytes=len(self.content) + 1, include_encodings=_ENCODINGS
            )["encoding"]
        )
        self.layout = layout or detect_layout(self._open_text(), options)

    def _open_text(self) -> TextIO:
        if self.encoding is None:
            raise InputError("It is binary. Give it its format's extension, or pass `encoding=`.")
        return io.TextIOWrapper(io.BytesIO(self.content), self.encoding)

    def _open_body(self) -> tuple[TextIO, int]:
        """A stream at the first record below the header, and that record's line number."""
        stream = self._open_text()
        skipped_count = 0 if self.block.start else self.layout.header.data_start
        skipped = islice(iterate_records(stream, self.layout.options.sep), skipped_count)
        return stream, self.block.first_line + sum(text.count("\n") for _, text in skipped)

    def _iterate_data_records(self) -> Iterator[tuple[int, list[str], str]]:
        """The line number, fields and text of each record that is neither empty nor a comment."""
        stream, line_number = self._open_body()
        for fields, text in iterate_records(stream, self.layout.options.sep):
            if not self._is_comment(fields, text) and any(field.strip() for field in fields):
                yield line_number, fields, text
            line_number += text.count("\n")

    def _is_comment(self, fields: list[str], text: str) -> bool:
        """Below the header, a full row may start with a value such as #1, #ff0000 or #N/A."""
        if not text.startswith("#"):
            return False
        header = self.layout.header
        if 0 in header.numeric_columns or self.layout.options.sep == " ":
            return text.startswith("# ") or is_comment(fields, len(header.names))
        return len(fields) != len(header.names) and (len(fields) == 1 or text.startswith("# "))

    def parse_table(self, text_names: Collection[str] = ()) -> RawTable:
        """The columns in `text_names` are left unparsed, even if they hold only numbers here."""
        names, options = self.layout.header.names, self.layout.options
        text_names = {*text_names, *options.verbatim_columns}
        text_columns = [
            j for j, name in enumerate(names) if (name or f"column_{j + 1}") in text_names
        ]
        raw = self._parse_body(options, text_columns)
        options = replace(options, decimal=detect_frame_decimal(raw, names, options))
        if options.decimal == "," and self.layout.options.decimal is None:
            raw = self._parse_body(options, text_columns)
        first_name = next(filter(None, names), "")
        if any(raw[j].dtype.kind == "O" and raw[j].eq(first_name).any() for j in raw.columns[:2]):
            check_repeated_header(((n, row) for n, row, _ in self._iterate_data_records()), names)
        return RawTable(raw, names, options, self.block.preceding, self.block.size is None)

    def _parse_body(self, options: ReadOptions, text_columns: list[int]) -> pd.DataFrame:
        names, width = self.layout.header.names, self.layout.width
        padded = names + [""] * (width - len(names))
        if width > _MAX_PANDAS_WIDTH:
            return self._parse_wide_body(options, padded, text_columns)

        def parse_csv(stream: TextIO) -> pd.DataFrame:
            return pd.read_csv(
                stream,
                sep=r"\s+" if options.sep == " " else options.sep,
                decimal=options.decimal or ".",
                header=None,
                names=range(width),
                dtype=dict.fromkeys(text_columns, object) or None,
                skipinitialspace=True,
                na_values={  # a verbatim column gets its missing codes as a TextColumn
                    j: ("",)
                    if name in options.verbatim_columns
                    else options.get_missing_codes(name)
                    for j, name in enumerate(padded)
                },
                keep_default_na=False,
                low_memory=False,
            )

        try:
            raw = None if _COMMENT_START.search(self.content) else parse_csv(self._open_body()[0])
        except pd.errors.ParserError:  # its line numbers are relative to the body
            _check_field_counts(self._iterate_data_records(), width, allow_fewer=True)
            raise
        # A row of bare delimiters is skipped, while a row of NA is data; pandas reads both alike.
        if raw is None or raw[raw[0].isna()].isna().all(axis=1).any():
            records = (text.encode() for _, _, text in self._iterate_data_records())
            raw = parse_csv(io.TextIOWrapper(io.BytesIO(b"".join(records)), "utf-8"))
        if not isinstance(raw.index, pd.RangeIndex):  # pandas makes an index of surplus fields
            _check_field_counts(self._iterate_data_records(), width, allow_fewer=True)
        if options.sep == " " and raw[width - 1].isna().any():
            _check_field_counts(self._iterate_data_records(), len(names), allow_fewer=False)
        return raw

    def _parse_wide_body(
        self, options: ReadOptions, names: list[str], text_columns: list[int]
    ) -> pd.DataFrame:
        """Parse row by row into one array, without per-column work for numeric columns."""
        width, codes = len(names), options.get_missing_codes()
        is_text = np.array([name in options.missing_by_column for name in names])
        is_text[text_columns] = True
        rows = []
        for record in self._iterate_data_records():
            _check_field_counts([record], width, allow_fewer=options.sep != " ")
            fields = record[1] + [""] * (width - len(record[1]))
            indices, distinct = pd.factorize(np.array(fields, object))
            is_missing = pd.Index(distinct, object).isin(codes)
            if options.decimal == ",":
                distinct = np.array(
                    [c.replace(".", "_").replace(",", ".") for c in distinct], object
                )
            numbers = pd.to_numeric(distinct, errors="coerce").astype(float)
            is_text |= (np.isnan(numbers) & ~is_missing)[indices]
            numbers[is_missing | np.isin(numbers, parse_numeric_codes(codes))] = np.nan
            rows.append(numbers[indices])
        raw = pd.DataFrame(np.array(rows).reshape(-1, width), copy=False)
        columns = np.flatnonzero(is_text).tolist()
        if not columns:
            return raw
        records = (fields for _, fields, _ in self._iterate_data_records())
        cells = [[row[j] if j < len(row) else "" for j in columns] for row in records]
        text = pd.DataFrame(cells, columns=columns, dtype=object)
        return pd.concat([raw.drop(columns=columns), text], axis=1).sort_index(axis=1)


def _check_field_counts(
    records: Iterable[tuple[int, list[str], str]], expected: int, allow_fewer: bool
) -> None:
    """Whitespace cannot delimit an empty cell, so there a short row's values would shift left."""
    for line_number, fields, _ in records:
        if len(fields) > expected or (len(fields) < expected and not allow_fewer):
            raise InputError(
                f"Line {line_number} has {len(fields)} cells, not {expected}. Write NA for a "
                "missing value and quote text that contains the delimiter, or pass `sep=` or "
                "`header=`."
            )
