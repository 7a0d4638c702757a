import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from support import close

import leanfit as lf
from leanfit.data.variables import compute_checksum, has_changed

LEVELS, LABELS = ["low", "high"], ["low", "low", "high", "high"]
ENUM = pl.Series("y", LABELS, pl.Enum(LEVELS))
DICTIONARY = pa.DictionaryArray.from_arrays([0, 0, 1, 1], LEVELS, ordered=True)


@pytest.mark.parametrize(
    "y",
    [
        ENUM,
        ENUM.to_frame(),
        DICTIONARY,
        pa.chunked_array([DICTIONARY]),
        pa.table({"y": DICTIONARY}),
        pd.Series(pd.arrays.ArrowExtensionArray(DICTIONARY)),
        pd.CategoricalIndex(LABELS, LEVELS),
    ],
    ids=lambda y: type(y).__name__,
)
def test_categorical_response_keeps_declared_order(y):
    X = pd.DataFrame({"x": np.arange(4.0)}, index=[3, 1, 2, 0])
    y = y.set_axis(X.index) if isinstance(y, pd.Series) else y
    expected = lf.ridge(X, pd.Categorical(LABELS, LEVELS), family="binomial", lam=0.1)
    assert expected.coefs["x"].iloc[0] > 0
    close(lf.ridge(X, y, family="binomial", lam=0.1).coefs, expected.coefs)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("column", range(3))
def test_one_changed_cell_is_detected_at_any_column_scale(column, convert, rng):
    scales = np.array([1e9, 1, 1e-30])
    X = rng.standard_normal((50_000, 3)) * scales + [1e12, 0, 0]
    checksum = compute_checksum(X)
    assert not has_changed(convert(np.asfortranarray(X)), checksum)  # another summation order
    X[7, column] += 0.01 * scales[column]
    assert has_changed(convert(X), checksum)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_change_to_non_finite_value_is_detected(value):
    X = np.ones((5, 2))
    checksum = compute_checksum(X)
    X[0, 0] = value
    assert has_changed(X, checksum)
