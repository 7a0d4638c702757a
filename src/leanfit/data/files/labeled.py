"""Stata and SPSS files, and the value labels that they share with R's haven package."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.files.columns import mask_codes
from leanfit.data.files.options import ReadOptions, translate_parser_errors
from leanfit.errors import import_optional

# Display format, epoch and seconds per unit. Times and durations stay numbers.
_DATE_FORMATS = [
    (re.compile(r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR"), "1582-10-14", 1.0),
    (re.compile(r"%-?t?d"), "1960-01-01", 86_400.0),
    (re.compile(r"%-?t[cC]"), "1960-01-01", 0.001),
]
_SECONDS_RANGE = (-62_135_596_800, 253_402_300_799)  # the years 1 to 9999


def read_labeled(file: Path, options: ReadOptions) -> pd.DataFrame:
    pyreadstat = import_optional("pyreadstat", "files")
    is_stata = file.suffix.lower() == ".dta"
    with translate_parser_errors(file, "Stata file" if is_stata else "SPSS file"):
        frame, metadata = (pyreadstat.read_dta if is_stata else pyreadstat.read_sav)(
            str(file), encoding=options.encoding, disable_datetime_conversion=True
        )
    columns = {}
    for name, column in frame.items():
        if column.dtype.kind == "O":
            column = column.mask(column == "").infer_objects()  # both formats' missing string
        labels = metadata.variable_value_labels.get(name, {})
        column = apply_value_labels(column, labels, options.get_explicit_codes(name))
        display_format = metadata.original_variable_types.get(name) or ""
        for pattern, epoch, unit in _DATE_FORMATS:
            if column.dtype.kind in "fi" and pattern.match(display_format):
                column = convert_timestamps(column.to_numpy(float) * unit, epoch)
        columns[name] = column
    return pd.DataFrame(columns, copy=False)


def apply_value_labels(
    column: pd.Series, labels: Mapping[Any, str], missing: Collection[str] | None
) -> pd.Series:
    """A factor if every value has a label. `missing` may hold values or their labels."""
    column = mask_codes(column, missing)
    if not labels:
        return column
    if excluded := [value for value, label in labels.items() if label in (missing or ())]:
        column = column.mask(column.isin(excluded))
    values = sorted(column.dropna().unique())
    # A scale with labels on only some values, such as "89 or older", remains numeric.
    if not all(value in labels for value in values):
        return column
    levels = list(dict.fromkeys(labels[value] for value in values))
    return column.map(labels).astype(pd.CategoricalDtype(levels))


def convert_timestamps(seconds: np.ndarray, epoch: str = "1970-01-01") -> pd.Series:
    """Seconds since `epoch` as datetimes; missing outside the years 1 to 9999."""
    seconds = seconds + np.datetime64(epoch, "s").astype(float)
    is_valid = (seconds >= _SECONDS_RANGE[0]) & (seconds <= _SECONDS_RANGE[1])
    microseconds = np.round(np.where(is_valid, seconds, 0) * 1e6).astype(np.int64)
    return pd.Series(microseconds.view("datetime64[us]")).where(is_valid)
