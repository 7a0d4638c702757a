"""Parsing of single cells, and detection of the decimal mark."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from leanfit.errors import InputError

SAMPLE_SIZE = 200  # cells of a column, or rows of a file, used for detection
SAMPLE_COLUMN_COUNT = 40  # leading columns used to classify a row

DATE_PATTERN = re.compile(
    r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}|[A-Za-z]{3,9} \d\d?, \d{4}"
)

_CURRENCY = "[$€£¥₹]"
_NUMBER = r"""
    (?P<sign>[-+]?) (?P<before>{currency}?) \ ? (?P<late_sign>-?)
    (?=[{decimal}]?\d)
    (?P<whole> \d* | [1-9]\d{{0,2}} (?P<mark>[{thousands}\ '’]) (?:\d{{2,3}}(?P=mark))* \d{{3}} )
    (?: [{decimal}] (?P<fraction>\d*) )? (?P<exponent>[eE][-+]?\d+)?
    \ ? (?P<after>%|{currency})?
"""
_NUMBERS = {
    decimal: re.compile(_NUMBER.format(currency=_CURRENCY, decimal=decimal, thousands=mark), re.X)
    for decimal, mark in (".,", ",.")
}
_ASCII_PUNCTUATION = str.maketrans("−–－．，", "---.,")
_ZERO_WIDTH = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))
_NEGATED = re.compile(r"\((.+)\)|(.+)-")


def normalize_cell(cell: Any) -> Any:
    """Strip padding, collapse whitespace and apply Unicode NFC to a string cell."""
    if not isinstance(cell, str):
        return cell
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).translate(_ZERO_WIDTH)
    return " ".join(cell.replace("\0", " ").split())  # fixed-width exports pad with NUL


def parse_quantity(cell: Any, decimal: str) -> tuple[float, str] | None:
    """A cell's value and unit (a currency, % or empty), or None if it is not a number."""
    if not isinstance(cell, str):
        is_number = isinstance(cell, int | float | np.number) and not isinstance(cell, bool)
        return (float(cell), "") if is_number else None
    if cell[:1].isalpha() and cell[:3].lower() != "inf":  # fast path for labels and identifiers
        return None
    text = cell if cell.isascii() else cell.translate(_ASCII_PUNCTUATION)
    if text.lower().lstrip("+-") in ("inf", "infinity") and text[1] not in "+-":
        return float(text), ""
    negated = _NEGATED.fullmatch(text)
    parts = _NUMBERS[decimal].fullmatch(negated[1] or negated[2] if negated else text)
    if not parts:
        return None
    signs = ("-" if negated else "") + parts["sign"] + parts["late_sign"]
    if len(signs) > 1:
        return None
    whole = parts["whole"].replace(parts["mark"] or " ", "")
    value = float(f"{signs}{whole}.{parts['fraction'] or 0}{parts['exponent'] or ''}")
    unit = parts["before"] + (parts["after"] or "")
    return value / 100 if unit == "%" else value, unit


def is_number(cell: Any) -> bool:
    return str(cell).isdecimal() or bool(parse_quantity(cell, ".") or parse_quantity(cell, ","))


def detect_decimal(columns: Iterable[tuple[str, Sequence[Any]]], sep: str | None) -> str | None:
    """The decimal mark of these (name, cells) pairs, or None if no value depends on it."""
    evidence: dict[str, str] = {}
    ambiguity = None
    for name, cells in columns:
        if not any(isinstance(cell, str) and ("." in cell or "," in cell) for cell in cells):
            continue
        parsed = [(cell, parse_quantity(cell, "."), parse_quantity(cell, ",")) for cell in cells]
        numbers = [entry for entry in parsed if entry[1] or entry[2]]
        if 2 * len(numbers) < len(parsed):
            continue
        point_may_group = sep == ";" or _has_grouping_pattern(cells)
        marks = {}
        for cell, point, comma in numbers:
            location = f"{cell!r} in column {name!r}"
            if not (point and comma):
                marks["." if point else ","] = location
            elif point != comma and ("," in cell or (point_may_group and sep != ",")):
                ambiguity = ambiguity or f"{location} could be {point[0]:g} or {comma[0]:g}"
        if len(marks) == 1:
            evidence = marks | evidence
        if sep == "," and "." in evidence:
            return "."
    if len(evidence) == 1:
        return next(iter(evidence))
    if evidence:
        ambiguity = f"{evidence['.']} has a decimal point, but {evidence[',']} has a decimal comma"
    if ambiguity:
        raise InputError(f"{ambiguity}. Pass `decimal=` with '.' or ','.")
    return None


def _has_grouping_pattern(cells: Sequence[Any]) -> bool:
    """Whether 12.500 occurs beside 987, which neither fixed nor shortest float formats produce."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    return any(text.isdecimal() and text != "0" for text in texts) and any(
        "." in text and text.endswith("0") for text in texts
    )
