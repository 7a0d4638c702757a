"""Directories and streamed files must equal the same rows read as one table."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import leanfit as lf
from leanfit.data import sources

# The values of the first 299 rows, and that of the last.
LATE_VALUES = {
    "text after codes": (["01", "02"], "A"),
    "blank after booleans": (["True", "False"], ""),
    "text after booleans": (["TRUE", "FALSE"], "maybe"),
    "number after booleans": (["true", "false"], "1"),
    "boolean after blanks": ([""], "true"),
    "text after blanks": ([""], "a"),
    "float after integers": (["1", "2"], "2.5"),
    "missing after integers": (["1", "2"], "NA"),
    "decimal comma after integers": (["1", "2"], "2,5"),
    "thousands after floats": (["1.5", "2"], "1,234.5"),
    "second currency": (["$1", "$2"], "€3"),
    "day above 12": (["01/02/2024", "03/04/2024"], "31/01/2024"),
    "text after dates": (["2024-01-02"], "unknown"),
    "quoted line breaks": (['"a\nb;c\n"', '"d\n\ne"'], "é"),
}


def read_streamed(path, **options):
    delayed = sources.open_files(path, **options).to_delayed()
    partitions = [partition.compute(scheduler="sync") for partition in delayed]
    return pd.concat(partitions, ignore_index=True)


@pytest.mark.parametrize("case", LATE_VALUES)
def test_late_value_gives_the_types_of_one_table(tmp_path, monkeypatch, case):
    monkeypatch.setattr(sources, "PARTITION_SIZE", 1000)
    early, late = LATE_VALUES[case]
    rows = [f"{i % 7};{early[i % len(early)]};{i % 3}\n" for i in range(299)] + [f"1;{late};2\n"]
    path, directory = tmp_path / "all.csv", tmp_path / "parts"
    path.write_text("y;x;z\n" + "".join(rows))
    directory.mkdir()
    (directory / "1.csv").write_text("y;x;z\n" + "".join(rows[:150]))
    (directory / "2.csv").write_text("y;x;z\n" + "".join(rows[150:]))
    expected = lf.read(path)
    assert len(expected) == 300
    assert sources.open_files(path).npartitions > 1
    assert_frame_equal(read_streamed(path), expected)
    assert_frame_equal(lf.read(directory), expected)


def test_streamed_file_skips_title_total_and_footnote(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PARTITION_SIZE", 500)
    rows = "".join(f"r{i},{i},{i % 5}\n" for i in range(200))
    path = tmp_path / "data.csv"
    path.write_text(f"Survey\n\ng,x,y\n{rows}Total,19900,400\nSource: census\n")
    assert read_streamed(path).x.tolist() == list(range(200))


def test_streamed_error_has_the_line_number_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PARTITION_SIZE", 500)
    (tmp_path / "data.csv").write_text(("x,y\n" + "1,2\n" * 300) * 2)
    with pytest.raises(lf.InputError, match="Row 302 repeats"):
        sources.open_files(tmp_path / "data.csv")


@pytest.mark.parametrize("read", [lf.read, read_streamed])
def test_parquet_directory_has_the_union_of_schemas(tmp_path, read):
    first = pd.DataFrame({"x": [1, 2], "code": [1, 2], "g": pd.Categorical(["z", "m"], ["z", "m"])})
    second = pd.DataFrame({"w": [7.0], "x": [2.5], "code": ["A"], "g": pd.Categorical(["a"])})
    first.set_axis([5, 9]).to_parquet(tmp_path / "1.parquet")
    second.to_parquet(tmp_path / "2.parquet")
    expected = {
        "x": [1, np.nan, 2.5],
        "code": ["1", "2", "A"],
        "g": pd.Categorical(["z", "m", "a"], ["z", "m", "a"]),
        "w": [np.nan, np.nan, 7],
    }
    assert_frame_equal(read(tmp_path, missing={"x": 2}), pd.DataFrame(expected))


@pytest.mark.parametrize("read", [lf.read, read_streamed])
def test_hive_keys_are_typed_like_cells(tmp_path, read):
    keys = {"year": [2020, 2020, 2021], "dose": [0.5, 1.5, np.nan], "site": ["a b", "NA", "c/d"]}
    frame = pd.DataFrame({"y": [1.0, 2, 3]} | keys)
    frame.to_parquet(tmp_path, partition_cols=list(keys))
    assert_frame_equal(read(tmp_path), frame)


def test_streamed_parquet_supports_column_projection(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PARTITION_SIZE", 1)
    frame = pd.DataFrame({"x": [1.0, 2, 3], "flag": [True, None, False]})
    frame.to_parquet(tmp_path / "data.parquet", row_group_size=1)
    streamed = sources.open_files(tmp_path / "data.parquet")
    assert (streamed.npartitions, len(streamed)) == (3, 3)
    assert streamed[["flag"]].compute().flag.tolist() == [True, None, False]


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_very_wide_file_is_not_streamed(tmp_path, monkeypatch, extension):
    monkeypatch.setattr(sources, "LARGEST_IN_MEMORY", 0)
    path = tmp_path / f"data.{extension}"
    getattr(pd.DataFrame({"x": [1], "y": 2, "z": 3}), f"to_{extension}")(path, index=False)
    assert sources.should_stream(path)
    monkeypatch.setattr(sources, "MAX_STREAMED_COLUMN_COUNT", 2)
    assert not sources.should_stream(path)
