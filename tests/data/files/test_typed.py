"""R and SPSS files, spreadsheet durations, and polars and Arrow frames."""

from datetime import time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyreadstat
import pytest

import leanfit as lf

FIXTURES = Path(__file__).parents[2] / "fixtures" / "files"
COLUMNS = {"x": [1, 2, 4, 7], "y": [2, 3, 9, 13]}
COEFFICIENTS = pytest.approx([0, 27 / 14])


def test_haven_labels_and_user_missing_values():
    frame = lf.read(FIXTURES / "labelled_spss.rds")
    np.testing.assert_equal(list(frame.income), [10, 20, np.nan, 40])
    assert list(frame.sex) == ["male", "female", "female", "male"]


@pytest.mark.parametrize(
    "name", ["grouped_tibble.rds", "list_column.rds", "frame_and_function.RData"]
)
def test_unused_r_content_does_not_stop_a_fit(name):
    assert list(lf.ols("y ~ x", FIXTURES / name).coef) == COEFFICIENTS


def test_r_scale_addna_and_posixlt_columns():
    x = np.array(COLUMNS["x"])
    np.testing.assert_allclose(lf.read(FIXTURES / "scale_column.rds").z, (x - 3.5) / x.std(ddof=1))
    assert list(lf.read(FIXTURES / "addna_factor.rds").z) == ["a", "<NA>", "b", "a"]
    dates = lf.read(FIXTURES / "posixlt_column.rds").z
    assert list(dates) == list(pd.date_range("2020-01-01", periods=4))


def test_r_nested_columns_are_split():
    frame = lf.read(FIXTURES / "nested_columns.rds", missing={"m.a": 4})
    assert list(frame) == ["x", "m.a", "m.b", "u.1", "u.2", "p.q", "t", "o", "r", "z"]
    assert frame.iloc[0, :9].tolist() == [1, 1, 5, 0.5, 2.5, "é", 1, "lo", 1]
    assert frame.isna().sum().tolist() == [0, 1, 0, 0, 1, 1, 1, 1, 2, 0]


@pytest.mark.parametrize("extension", ["sav", "dta"])
def test_labeled_file_dates(tmp_path, extension):
    dates, path = pd.to_datetime(["1950-03-04 10:30", None]), tmp_path / f"data.{extension}"
    frame = pd.DataFrame({"moment": dates, "day": [dates[0].date(), None]})
    getattr(pyreadstat, f"write_{extension}")(frame, str(path))
    result = lf.read(path)
    assert result.iloc[0].tolist() == [dates[0], dates[0].normalize()]
    assert result.iloc[1].isna().all()


def test_spss_out_of_range_date_is_missing(tmp_path):
    frame, path = pd.DataFrame({"born": [86_400.0, 1e12]}), tmp_path / "data.sav"
    pyreadstat.write_sav(frame, str(path), variable_format={"born": "DATE11"})
    assert lf.read(path).born.tolist() == [pd.Timestamp("1582-10-15"), pd.NaT]


def test_spreadsheet_durations_are_seconds(tmp_path):
    book = openpyxl.Workbook()
    for row in [["t", "y"], [timedelta(hours=30), 1], [time(0, 1, 30), 2], [None, 5]]:
        book.active.append(row)
    book.save(tmp_path / "data.xlsx")
    np.testing.assert_equal(list(lf.read(tmp_path / "data.xlsx").t), [108_000, 90, np.nan])


@pytest.mark.parametrize(
    "unused",
    [
        pl.Series([{"a": 1, "b": 2}] * 4),
        pl.Series([[1, 2]] * 4, dtype=pl.Array(pl.Int64, 2)),
        pl.Series([[1], [], None, [2, 3]], dtype=pl.List(pl.Int128)),
        pl.Series([object()] * 4, dtype=pl.Object),
        pl.Series([b"a"] * 4),
        pl.Series([None] * 4),
        pl.Series([time(1)] * 4),
        pl.Series([2**31 - 1] * 4).cast(pl.Date),
    ],
    ids=lambda series: str(series.dtype),
)
def test_unused_polars_column_does_not_stop_a_fit(unused):
    frame = pl.DataFrame(COLUMNS).with_columns(unused=unused)
    assert list(lf.ols("y ~ x", frame).coef) == COEFFICIENTS


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128, pl.Decimal(10, 2)], ids=str)
def test_wide_polars_numbers_are_numeric(dtype):
    assert list(lf.ols("y ~ x", pl.DataFrame(COLUMNS).cast(dtype)).coef) == COEFFICIENTS


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        pyarrow.dataset.dataset,
        lambda table: pyarrow.dataset.dataset(table).scanner(),
        pa.Table.to_reader,
    ],
    ids=["table", "dataset", "scanner", "reader"],
)
def test_arrow_sources_with_an_unused_union_column(convert):
    union = pa.UnionArray.from_sparse(pa.array([0] * 4, pa.int8()), [pa.array([Decimal(1)] * 4)])
    table = pa.table(COLUMNS | {"unused": union})
    assert list(lf.ols("y ~ x", convert(table)).coef) == COEFFICIENTS
