"""Applying the read options of a model's training file to new data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from leanfit.data.encoding import Encoding
from leanfit.data.frames import as_frame, is_table
from leanfit.data.sources import is_path, read_files
lazy from leanfit.data.files.columns import mask_codes
lazy from leanfit.data.files.options import READ_OPTIONS_KEY, ReadOptions, parse_numeric_codes


def get_read_options(table: Any, encoding: Encoding) -> dict[str, Any]:
    """The options that `read` recorded in a training frame, for use on new data.

    A column that still holds a missing code was derived after reading, so there the code is data.
    """
    if not isinstance(table, pd.DataFrame) or not table.attrs:
        return {}
    options = dict(table.attrs.get(READ_OPTIONS_KEY, {}))
    if "missing" in options:
        codes = get_codes_by_column(options, encoding)
        if derived_columns := _mask_columns(table, codes):
            options["missing"] = {
                name: codes[name] for name in codes if name not in derived_columns
            }
    return options


def apply_read_options(data: Any, read_options: Mapping[str, Any], encoding: Encoding) -> Any:
    """Read a path with `read_options`, or set the missing codes of in-memory data to NaN."""
    if not read_options:
        return data
    if is_path(data):
        options = ReadOptions.from_arguments(**read_options, ignore_absent_columns=True)
        return read_files(data, options)
    codes_by_column = get_codes_by_column(read_options, encoding)
    if not codes_by_column:
        return data
    if isinstance(data, pd.Series):  # one row, or the values of the only input column
        names = _get_input_columns(encoding)
        data = data.to_dict() if len(names) > 1 else data.to_frame(names[0])
    if is_table(data):
        frame = as_frame(data).copy(deep=False)
        for name, column in _mask_columns(frame, codes_by_column).items():
            frame[name] = column
        return frame
    X = encoding.extract_variables(data).plain.copy()
    for index, name in enumerate(encoding.plain):
        values = X.data[slice(*X.indptr[index : index + 2])] if sparse.issparse(X) else X[:, index]
        values[np.isin(values, parse_numeric_codes(codes_by_column.get(name, ())))] = np.nan
    return X


def get_codes_by_column(
    read_options: Mapping[str, Any], encoding: Encoding
) -> dict[str, list[str]]:
    """The explicit missing codes of each column that the model reads, the response included."""
    options = ReadOptions.from_arguments(missing=read_options.get("missing"))
    formula = encoding.formula
    response_columns = formula.get_source_columns([formula.response] if formula.response else [])
    names = [*_get_input_columns(encoding), *response_columns]
    codes = {name: options.get_explicit_codes(name) for name in names}
    return {name: list(spellings) for name, spellings in codes.items() if spellings is not None}


def _mask_columns(frame: pd.DataFrame, codes: Mapping[str, list[str]]) -> dict[str, pd.Series]:
    """The columns that hold one of their `codes`, with those cells set to missing."""
    # One pass over the float64 block spares a wide frame a pandas call for each column.
    floats = frame.select_dtypes(np.float64)
    has_code = np.isin(floats, parse_numeric_codes(set().union(*codes.values()))).any(axis=0)
    masked_columns = {}
    for name in codes.keys() & set(frame.columns) - set(floats.columns[~has_code]):
        masked = mask_codes(frame[name], codes[name])
        if masked.count() < frame[name].count():
            masked_columns[name] = masked
    return masked_columns


def _get_input_columns(encoding: Encoding) -> list[str]:
    formula = encoding.formula
    return formula.get_source_columns([*formula.labels, *formula.offsets, *formula.strata])
