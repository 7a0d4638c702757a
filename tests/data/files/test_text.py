"""Delimiters, encodings, archives and very wide text files."""

import zipfile

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import leanfit as lf
from leanfit.data.files import layout, text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.csv"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("name, first;y\nDoe, Jo;1,5\nRoe, Al;2,5\n", ["Doe, Jo", 1.5]),
        ("tags,y\na|b,1\nc|d|e,2\nf|g,3\n", ["a|b", 1]),
        ("home town,y\nNew York,1\nSan Jose,2\n", ["New York", 1]),
        ("route\ty\nA 1, north\t1\nB 2, south\t2\n", ["A 1, north", 1]),
        ("region\nEast South Central\nNew England\nWest North Central\n", ["East South Central"]),
        ("x y\n1,5 2,5\n3,5 4,5\n", [1.5, 2.5]),
    ],
)
def test_delimiter_is_detected_among_several(path, content, expected):
    path.write_text(content)
    assert lf.read(path).iloc[0].tolist() == expected


def test_ambiguous_delimiter_is_rejected(path):
    path.write_text("a;b|c\nd;e|f\n")
    with pytest.raises(lf.InputError, match="Ambiguous delimiter"):
        lf.read(path)


def test_tab_separated_point_is_ambiguous_only_with_grouping_pattern(path):
    path.write_text("g\ty\na\t1.234\nb\t987\nc\t12.500\n")
    with pytest.raises(lf.InputError, match="decimal="):
        lf.read(path)
    path.write_text("g\ty\na\t1.234\nc\t12.500\n")
    assert lf.read(path).y.tolist() == [1.234, 12.5]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("value", ["°C µg", "£ or €", "São Paulo"])
@pytest.mark.parametrize("row_count", [1, 60_000])
def test_single_non_ascii_cell_is_decoded(path, encoding, value, row_count):
    path.write_text("g,y\n" + "a,1\n" * row_count + f"{value},2\n", encoding)
    assert lf.read(path).g.iloc[-1] == value


def test_encoding_option_overrides_detection(path):
    path.write_text("g,y\nŁódź,1\n", "cp1250")
    assert lf.read(path, encoding="cp1250").g[0] == "Łódź"
    with pytest.raises(lf.InputError, match="encoding="):
        lf.read(path, encoding="utf-8")


def test_zip_archive_needs_exactly_one_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "data.csv.zip", "w") as archive:
        for name in ("data.csv", "__MACOSX/._data.csv", "README.txt"):
            archive.writestr(name, "x,y\n1,2\n")
    assert lf.read(path).to_dict("list") == {"x": [1], "y": [2]}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", "x\n1\n")
    with pytest.raises(lf.InputError, match="2 data files"):
        lf.read(path)


def test_long_cell_is_read(path):
    path.write_text(f'y,shape\n1,"{"1 2," * 50_000}"\n2,a\n')
    assert lf.read(path).y.tolist() == [1, 2]


@pytest.mark.parametrize("options", [{}, {"missing": -99}, {"missing": {"k": 2}}])
@pytest.mark.parametrize("decimal", ".,")
def test_wide_parser_equals_pandas_parser(path, monkeypatch, options, decimal):
    content = "id;x;k;g;flag\nr;1.5;1;01;true\n;;;;\ns;NA;2;A;false\nt;-99.0;3;B\n"
    path.write_text(content.replace(".", decimal))
    expected = lf.read(path, **options)
    monkeypatch.setattr(text, "_MAX_PANDAS_WIDTH", 0)
    assert_frame_equal(lf.read(path, **options), expected, check_dtype=False)


def test_wide_file_is_read(path):
    values = np.random.default_rng(0).integers(0, 3, (4, 20_000))
    header = ",".join(f"rs{j}" for j in range(20_000))
    np.savetxt(path, values, "%d", ",", header=header, comments="")
    np.testing.assert_array_equal(lf.read(path), values)


def test_single_line_and_excess_columns_are_rejected(path, monkeypatch):
    monkeypatch.setattr(layout, "MAX_COLUMN_COUNT", 2)
    path.write_text("a,b,c")
    with pytest.raises(lf.InputError, match="one line"):
        lf.read(path)
    path.write_text("a,b,c\n1,2,3\n")
    with pytest.raises(lf.InputError, match="more than 2 columns"):
        lf.read(path)
