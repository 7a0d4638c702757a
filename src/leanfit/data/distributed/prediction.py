"""Lazy predictions for a Dask collection, with the same partitions and index."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.distributed.alignment import as_row_blocks, is_dask_frame
from leanfit.data.distributed.partitions import make_empty_table
from leanfit.runtime.arrays import Array


def predict_partitions(predict: Callable[[Any], Array], new: Any) -> Any:
    """No data is read until the result is computed, but a missing column raises at once."""
    if is_dask_frame(new):
        empty = new._meta if new.ndim == 1 else make_empty_table(new)
        meta = _predict_frame(predict, empty)
        if new.ndim == 1 or len(new.columns) == 1:
            return new.map_partitions(partial(_predict_frame, predict), meta=meta)
        # Dask's optimizer overlooks the columns that map_partitions reads. In an expression such
        # as `new.y - predictions` it would shuffle y separately, in another order. It does count
        # explicit selections, unless they select every column, so there are two.
        first, rest = new[list(new.columns[:1])], new[list(new.columns[1:])]
        return first.map_partitions(partial(_predict_frame, predict), rest, meta=meta)
    blocks, meta = as_row_blocks(new), predict(make_empty_table(new))
    if meta.ndim == 1:
        return blocks.map_blocks(predict, drop_axis=1, meta=np.zeros(0, meta.dtype))
    return blocks.map_blocks(predict, chunks=(blocks.chunks[0], meta.shape[1:]), meta=meta)


def _predict_frame(
    predict: Callable[[Any], Array], *parts: pd.DataFrame | pd.Series
) -> pd.DataFrame | pd.Series:
    frame = pd.concat(parts, axis=1)
    # A Series is a column here, whereas `predict` could take it for a row.
    values = predict(frame.to_numpy() if parts[0].ndim == 1 else frame)
    if values.ndim == 2:
        return pd.DataFrame(values, frame.index)
    return pd.Series(values, frame.index, values.dtype, "prediction")
