"""Detection of a text file's delimiter, header and decimal mark from its first records."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from statistics import fmean
from typing import TextIO

from leanfit.data.files.cells import SAMPLE_SIZE, detect_decimal, is_number, normalize_cell
from leanfit.data.files.header import Header, find_header
from leanfit.data.files.options import ReadOptions
from leanfit.errors import InputError

MAX_COLUMN_COUNT = 5_000_000

_DELIMITERS = ",;\t| "
_QUOTED = re.compile(r'"[^"]*"')
_PADDING = re.compile(r" +(?=[,;\t| ])|(?<=[,;\t|]) +")
_SAMPLE_CELL_COUNT = 5_000  # bounds the detection time for a very wide file


@dataclass(frozen=True)
class TextLayout:
    options: ReadOptions  # with `sep` and, if the first records determine it, `decimal`
    header: Header
    width: int  # the largest field count among the first records


def iterate_records(lines: Iterable[str], sep: str | None) -> Iterator[tuple[list[str], str]]:
    """Each record's fields and its source text, which may span lines."""
    consumed: list[str] = []

    def feed_lines() -> Iterator[str]:
        for line in lines:
            if not consumed and line.startswith("#") and line.count('"') % 2:
                line = line.replace('"', "")  # a quote in a comment opens no field
            consumed.append(line)
            yield line.strip().replace("\t", " ") if sep == " " else line

    csv.field_size_limit(2**31 - 1)  # the default rejects long cells, such as WKT geometries
    for fields in csv.reader(feed_lines(), delimiter=sep or ",", skipinitialspace=True):
        yield fields, "".join(consumed)
        consumed.clear()


def detect_layout(stream: TextIO, options: ReadOptions) -> TextLayout:
    lines = list(islice(stream, options.header or 0))
    line_count = character_count = 0
    for line in stream:
        lines.append(line)
        if not line.startswith("#"):
            line_count += 1
            character_count += len(line)
        if line_count > SAMPLE_SIZE or (line_count > 10 and character_count > 2**21):
            break
    if sum(not line.isspace() for line in lines) == 1 and options.header is not False:
        raise InputError("It has one line, so no rows of data below a header. See `header=`.")
    if lines and "\0" in lines[0]:
        raise InputError("Its first line contains NUL characters. Pass `encoding=`.")
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # Excel's directive
    if declared:
        lines[0] = "\n"
    sep = options.sep or (declared[1] if declared else _detect_separator(lines))
    if any(_count_fields(line, sep) > MAX_COLUMN_COUNT for line in lines):
        raise InputError(f"It has more than {MAX_COLUMN_COUNT:,} columns. Select fewer.")
    options = replace(options, sep=sep)
    rows = [fields for fields, _ in iterate_records(lines, sep)]
    header = find_header(rows, options)
    body = [row for row in rows[header.data_start :] if row and not row[0].startswith("#")]
    width = max(map(len, [header.names, *body]))
    if options.decimal is None:
        sample = (row[:_SAMPLE_CELL_COUNT] for row in body[: max(_SAMPLE_CELL_COUNT // width, 5)])
        columns = (
            (
                name,
                [c for c in map(normalize_cell, cells) if c not in options.get_missing_codes(name)],
            )
            for name, cells in zip(header.names, zip_longest(*sample, fillvalue=""), strict=False)
        )
        options = replace(options, decimal=detect_decimal(columns, sep))
    return TextLayout(options, header, width)


def _count_fields(line: str, sep: str) -> int:
    return len(line.split(maxsplit=MAX_COLUMN_COUNT)) if sep == " " else line.count(sep) + 1


def _detect_separator(lines: list[str]) -> str:
    """The best-scoring delimiter among those that occur in most lines."""
    lines = [line for line in lines if not line.startswith("#")] or lines
    unquoted = _QUOTED.sub("q", "".join(lines[:60]).replace("\0", "")).split("\n")
    sample = [_PADDING.sub("", line[:1000]).strip(" ") for line in unquoted if line.strip()]
    candidates = [
        sep for sep in _DELIMITERS if 2 * sum(sep in line for line in sample) > len(sample)
    ]
    tokens = [line.split() for line in sample]
    if len(set(map(len, tokens))) == 1:
        if "\t" in candidates and not _is_constant(sample, "\t"):
            return " "  # runs of tabs align the columns
    elif " " in candidates and (
        any(_is_constant(sample, sep) for sep in candidates[:-1])
        or not (_is_constant(sample[1:], " ") or any(map(is_number, chain.from_iterable(tokens))))
    ):
        candidates.remove(" ")  # the spaces are inside cells
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    scores = {sep: _score_separator(sample, sep, candidates) for sep in candidates}
    best, second = sorted(candidates, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] and second != " ":
        raise InputError(
            f"Ambiguous delimiter: candidates are {best!r} and {second!r}. Pass `sep=`."
        )
    return best


def _is_constant(lines: list[str], sep: str) -> bool:
    return len({line.count(sep) for line in lines}) == 1


def _score_separator(lines: list[str], sep: str, candidates: list[str]) -> float:
    """Higher for equal field counts, numeric fields and no other delimiter inside a field."""
    rows = [line.split(None if sep == " " else sep) for line in lines]
    modal_row_count = max(Counter(len(row) for row in rows if len(row) > 1).values())
    others = set(candidates) - {sep, " "}
    text_score = 0.5 if sep == " " else 0.75  # any sentence splits into plausible words

    def score_field(field: str) -> float:
        if is_number(field):
            return 1.0
        return text_score if others.isdisjoint(field) else 0.0

    field_score = fmean(fmean(map(score_field, row[:20])) for row in rows)
    return modal_row_count / len(rows) + field_score
