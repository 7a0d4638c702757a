"""How the rows relate: clusters, time order and the meaning of the weights."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.frames import as_pandas_column, drop_row_labels
from leanfit.data.variables import convert_row_argument
from leanfit.errors import InputError, check_choice
from leanfit.runtime.arrays import Array

WEIGHT_TYPES = ("relative", "frequency")
COVARIANCE_TYPES = ("classical", "HC0", "HC1", "HC2", "HC3", "CR1", "CR3", "HAC")


@dataclass(frozen=True, eq=False)
class Sampling:
    """The keywords as the caller gave them. `Design.clusters` and `.times` have the values."""

    cluster: Any = None  # a column's name, or one label for each input row
    time_order: Any = None  # likewise, or True for the order of the input rows
    weight_type: str = "relative"
    covariance: str | None = None  # None for the default

    def __post_init__(self) -> None:
        check_choice("weight_type", self.weight_type, WEIGHT_TYPES)
        if self.covariance is not None:
            check_choice("covariance", self.covariance, COVARIANCE_TYPES)

    @property
    def has_frequency_weights(self) -> bool:
        return self.weight_type == "frequency"

    @property
    def has_independent_rows(self) -> bool:
        return self.cluster is None and self.time_order is None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.cluster, self.time_order) if isinstance(name, str)]

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that reproduce this object."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values["weight_type"] = self.weight_type if self.has_frequency_weights else None
        return {name: value for name, value in values.items() if value is not None}

    @property
    def row_arguments(self) -> dict[str, Any]:
        """The keywords that were given row by row, and so hold for these input rows only."""
        given = {"cluster": self.cluster, "time_order": self.time_order}
        return {k: v for k, v in given.items() if not isinstance(v, str | bool | None)}

    def with_arguments(self, arguments: Mapping[str, Any]) -> Sampling:
        """Override the fields that `arguments` has and that are not None."""
        given = {
            field.name: copy.copy(value)
            for field in fields(self)
            if (value := arguments.get(field.name)) is not None
            and value is not getattr(self, field.name)
        }
        if given.get("time_order") is False:
            given["time_order"] = None
        return replace(self, **given) if given else self


def encode_clusters(given: Any, row_count: int, index: pd.Index | None) -> Array:
    """A number for each label, in the labels' sorted order; NaN where the label is missing."""
    return _rank_values("cluster", _as_series("cluster", given), row_count, index)


def encode_times(given: Any, row_count: int, index: pd.Index | None) -> Array:
    """The dense rank of each time; NaN where it is missing."""
    if given is True:
        return np.arange(float(row_count))
    series = _as_series("time_order", given)
    if isinstance(series.dtype, pd.CategoricalDtype) and not series.dtype.ordered:
        series = series.astype(object)
    kind = pd.api.types.infer_dtype(series, skipna=True)
    if kind in ("string", "mixed", "mixed-integer", "bytes"):
        try:
            series = pd.to_datetime(series, format="ISO8601", utc=True)
        except (TypeError, ValueError) as error:
            raise InputError(
                "`time_order=` holds text whose order is ambiguous. Use numbers, dates, ISO 8601 "
                "text such as 2024-03-31, or an ordered categorical."
            ) from error
    return _rank_values("time_order", series, row_count, index)


def convert_frequencies(weights: Array) -> Array:
    frequencies = np.rint(weights)
    if (is_invalid := (np.abs(weights - frequencies) > 1e-12 * weights) | (weights > 2**50)).any():
        raise InputError(
            "`weight_type='frequency'` needs counts in `weights=`, but one is "
            f"{weights[is_invalid.argmax()]:g}. Use whole numbers, or `weight_type='relative'`."
        )
    return np.asarray(frequencies, np.int64)


def split_frequencies(frequencies: Array, max_row_count: int) -> tuple[Array, Array]:
    """Divide the rows into about `max_row_count` pieces at most: each piece's row and frequency."""
    piece_size = np.ceil(frequencies.sum() / max_row_count)
    piece_counts = np.ceil(frequencies / piece_size).astype(int)
    rows = np.repeat(np.arange(len(frequencies)), piece_counts)
    piece_indices = np.arange(len(rows)) - (piece_counts.cumsum() - piece_counts)[rows]
    quotients, remainders = np.divmod(frequencies, piece_counts)
    return rows, quotients[rows] + (piece_indices < remainders[rows])


def _as_series(argument: str, given: Any) -> pd.Series:
    given = as_pandas_column(given)
    if isinstance(given, np.ndarray) and given.shape[1:] == (1,):
        given = given[:, 0]
    if not pd.api.types.is_list_like(given) or getattr(given, "ndim", 1) != 1:
        raise InputError(f"`{argument}=` must be one column's name, or one value for each row.")
    return given if isinstance(given, pd.Series) else drop_row_labels(pd.Series(given))


def _rank_values(argument: str, series: pd.Series, row_count: int, index: pd.Index | None) -> Array:
    try:
        codes, values = pd.factorize(series, sort=True)
    except TypeError as error:
        raise InputError(f"`{argument}=` holds values that cannot be sorted: {error}.") from error
    is_missing = codes < 0
    if values.dtype.kind not in "fiumM":
        is_blank = [isinstance(value, str) and not value.strip() for value in values.tolist()]
        is_missing = np.array([*is_blank, True])[codes]
    ranks = np.where(is_missing, np.nan, codes)
    result = convert_row_argument(
        f"`{argument}=`", pd.Series(ranks, series.index), row_count, index
    )
    return np.asarray(result)
