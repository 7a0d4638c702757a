"""Conversion of tables to pandas frames, and of matrices to float64."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from leanfit.data.sources import check_not_dask, read
from leanfit.data.values import check_names
from leanfit.errors import InputError
from leanfit.runtime.arrays import Matrix, check_memory
lazy from leanfit.data.files.arrow import convert_arrow_table


def _get_library_name(data: Any) -> str:
    return type(data).__module__.partition(".")[0]


def is_table(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if sparse.issparse(data):  # the DOK format is a Mapping
        return False
    return (
        isinstance(data, pd.DataFrame | Mapping | str | os.PathLike)
        or hasattr(data, "schema" if _get_library_name(data) == "pyarrow" else "collect_schema")
        or (_get_library_name(data) == "pyarrow" and hasattr(data, "to_table"))
    )


def as_frame(data: Any) -> pd.DataFrame:
    """A frame whose column names are distinct strings. It may share memory with `data`."""
    check_not_dask(data)
    if not is_table(data):
        raise InputError(
            "data must be a pandas, polars or Arrow frame or a file's path, "
            f"not {type(data).__name__}."
        )
    if isinstance(data, str | os.PathLike):
        data = read(data)
    elif _get_library_name(data) == "polars":
        data = _convert_polars(data.lazy().collect())
    elif _get_library_name(data) == "pyarrow":
        data = convert_arrow_table(_collect_arrow(data))
    elif not isinstance(data, pd.DataFrame):
        is_single_row = isinstance(data, Mapping) and all(
            np.ndim(cell) == 0 for cell in data.values()
        )
        try:
            data = pd.DataFrame([data] if is_single_row else data)
        except ValueError as error:
            raise InputError(f"data is not a table: {error}.") from error
    names = data.columns.tolist()
    if not all(type(name) is str for name in names):
        data = data.set_axis([str(name) for name in names], axis=1)
    if not data.columns.is_unique:
        check_names(data.columns)
    return data


def as_pandas_column(given: Any) -> Any:
    """A table of one column, or a polars or Arrow column, as a Series; anything else unchanged."""
    check_not_dask(given)
    library = _get_library_name(given)
    if library in ("polars", "pyarrow"):  # NumPy would lose the order of declared levels
        if not is_table(given):
            given = (given if library == "polars" else given.to_pandas()).to_frame()
        given = drop_row_labels(as_frame(given))
    return given.iloc[:, 0] if isinstance(given, pd.DataFrame) and given.shape[1] == 1 else given


def drop_row_labels[T: (pd.Series, pd.DataFrame)](data: T) -> T:
    """With one label for all rows, so that they are matched by position."""
    return data.set_axis(np.full(len(data), -1))


def _collect_arrow(data: Any) -> Any:
    """The rows of a table, record batch, dataset, scanner or reader."""
    if hasattr(data, "to_table"):
        return data.to_table()
    return data.read_all() if hasattr(data, "read_all") else data


def _convert_polars(frame: Any) -> pd.DataFrame:
    """Through NumPy, so that pyarrow is not needed and only an Enum declares a level order."""
    if frame.width > 256 and all(dtype.is_float() for dtype in set(frame.dtypes)):
        return pd.DataFrame(frame.to_numpy(), columns=frame.columns, copy=False)
    columns = {series.name: _convert_polars_series(series) for series in frame.get_columns()}
    return pd.DataFrame(columns, copy=False)


def _convert_polars_series(series: Any) -> Any:
    if series.dtype.is_nested():  # not usable in a model, so the values are not converted
        return pd.Series([[]] * len(series), dtype=object)
    match type(series.dtype).__name__:
        case "Enum":
            return pd.Categorical(
                series.to_numpy(), series.dtype.categories.to_list(), ordered=True
            )
        case "Categorical":
            return pd.Categorical(series.to_numpy())
        case "Int128" | "UInt128" | "Decimal":
            return series.cast(float).to_numpy()
        case "Extension":
            return _convert_polars_series(series.ext.storage())
    return series.to_numpy()


def as_matrix(X: Any) -> Matrix:
    """Two-dimensional float64, dense or CSC; copied only if necessary."""
    check_not_dask(X)
    if sparse.issparse(X):
        X = sparse.csc_array(X, dtype=float)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        return X
    try:
        X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X)
        if X.dtype.kind in "cmM":
            raise TypeError(f"its type is {X.dtype}")
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be a matrix of real numbers: {error}.") from error
    if X.ndim not in (1, 2):
        raise InputError(f"X must have rows and columns, not the shape {X.shape}.")
    X = X.reshape(-1, 1) if X.ndim == 1 else X
    if X.dtype.kind not in "fiub":
        return _convert_object_array(X)
    if X.dtype != float or 0 in X.strides:
        check_memory("X as float64", *X.shape)
    return X.astype(float, copy=False)


def _convert_object_array(X: Matrix) -> Matrix:
    missing = pd.isna(X)
    numbers = pd.to_numeric(pd.Series(X.ravel()), errors="coerce")
    numbers = numbers.to_numpy(float, na_value=np.nan).reshape(X.shape)
    if (is_invalid := np.isnan(numbers) & ~missing).any():
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(
            f"Column 'x{column}' should hold numbers, but row {row} has {X[row, column]!r}. "
            "Pass a data frame to use factors."
        )
    return numbers
