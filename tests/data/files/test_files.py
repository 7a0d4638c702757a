"""`read` returns the expected frame for each dialect, or an InputError that names the cause."""

import datetime
import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

import leanfit as lf

FIXTURES = Path(__file__).parents[2] / "fixtures" / "files"

EXPECTED = pd.DataFrame(
    {"y": [1234.5, -2.25, np.nan, 4.0], "x": [10, 2000, 30, 41], "g": ["a b", "é", "None", "é"]}
)
ROWS = "1234.5,10,a b\n-2.25,2000,é\nNA,30,None\n4,41,é\n"
PLAIN = "y,x,g\n" + ROWS
GERMAN = "y;x;g\n1.234,5;10;a b\n-2,25;2.000;é\n;30;None\n4;41;é\n"
SPACED = '     y     x  g\n1234.5    10  "a b"\n -2.25  2000  é\n     .\t30  None\n 4  41  é  \n'

DIALECTS = {
    "plain": PLAIN,
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", " | "),
    "white space": SPACED,
    "white space, title": "Some rows of a long survey\n\n" + SPACED,
    "white space, decimal commas": "Survey\n" + SPACED.replace(".5", ",5").replace(".25", ",25"),
    "white space, commented header": "#" + SPACED,
    "runs of tabs": 'y\t\tx\tg\n1234.5\t10\t\t"a b"\n-2.25\t2000\té\n.\t\t30\tNone\n4\t\t41\té\n',
    "german": GERMAN,
    "french": GERMAN.replace(".", "\u202f"),
    "swiss": GERMAN.replace(".", "'").replace(",", "."),
    "separator hint": "sep=;\n" + GERMAN,
    "thousands": PLAIN.replace("1234.5", '"1,234.5"').replace("2000", '"2,000"'),
    "accounts": 'y,x,g\n"$1,234.50",10,a b\n($2.25),2000,é\n,30,None\n$4.00,41,é\n',
    "percent": "y,x,g\n123450%,10,a b\n−225%,2000,é\nn/a,30,None\n400%,41,é\n",
    "padded": PLAIN.replace(",", " , ").replace("\n", " \n").replace("a b", "a\xa0b"),
    "padded with NUL": PLAIN.replace("é", "é\0\0", 1),
    "decomposed accent": PLAIN.replace("é", "e\u0301", 1),
    "title": "Survey of 2020, first wave\n\n" + PLAIN,
    "padded title": "Survey,,\n,,\n" + PLAIN,
    "comments": "# made: today, by hand, twice\n# rows: 4\n" + PLAIN,
    "details": "Source,Census\nRows,4\n\n" + PLAIN,
    "group names": "Values,,Labels\n" + PLAIN,
    "units": "y,x,g\nkg,cm,\n" + ROWS,
    "symbols as units": "y,x,g\n$,-,\n" + ROWS,
    "spreadsheet error": PLAIN.replace("NA", "#DIV/0!"),
    "empty rows": PLAIN.replace("NA", "\n,,\n  \nNA") + ",,\n\n",
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "trailing separator below the header": "y,x,g\n" + ROWS.replace("\n", ",\n"),
    "total": PLAIN + "1236.25,2081,Total\n",
    "total and mean": PLAIN + "1236.25,2081,Total\n412.08,520.25,Mean\n",
    "total among the numbers": PLAIN + "Total,2081,\n",
    "subtotals": PLAIN.replace("NA", "1232.25,2010,A Total\nNA")
    + "4,71,B Total\n1236.25,2081,Grand Total\n",
    "row count": PLAIN + "(4 rows)\n",
    "dos end mark": PLAIN + "\x1a",
    "zero-width space": PLAIN.replace("é", "é\u200b", 1),
    "footnote": PLAIN + "\nSource: the census\n",
}


@pytest.fixture
def write_text(tmp_path):
    def write_fixture(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_fixture


@pytest.fixture
def write_workbook(tmp_path):
    def write_fixture(merge=None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
        book.save(tmp_path / "book.XLSX")
        return tmp_path / "book.XLSX"

    return write_fixture


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_dialect_equals_expected_frame(write_text, dialect):
    assert_frame_equal(lf.read(write_text(DIALECTS[dialect])), EXPECTED)


@pytest.mark.parametrize(
    "text",
    [
        '"","y","x"\n"r",1.5,2\n"s",2.5,3\n',
        '"y" "x"\n"r" 1.5 2\n"s" 2.5 3\n',
        '"y","x"\n"r",1.5,2\n"s",2.5,3\n',
        '"";"y";"x"\n"r";1,5;2\n"s";2,5;3\n',
        "rownames,y,x\nr,1.5,2\ns,2.5,3\n",
    ],
)
def test_read_uses_row_names_as_index(write_text, text):
    expected = pd.DataFrame({"y": [1.5, 2.5], "x": [2, 3]}, index=["r", "s"])
    assert_frame_equal(lf.read(write_text(text)), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('y,x\n"1,234",1\n"5,678",2\n', r"'1,234' in column 'y' could be 1234 or 1.234.*decimal"),
        ("y;x\n1.234;1\n5.678;2\n", "decimal="),
        ("y;x\n1,5;1.5\n2,5;2.5\n", "decimal="),
        ("y,x,x\n1,2,3\n", "named 'x'"),
        ("y,x, x \n1,2,3\n", "named 'x'"),
        ("1.5,2\n2.5,3\n", "Row 1 .* looks like data"),
        ("y,x\n1,2\n3,4,5\n6,7\n", "row 2 has more cells"),
        ("y,x\n" + "1,2\n" * 500 + "3,4,5\n", "Line 502"),
        ("y\n1,5\n3,5\n7,25\n", "more cells.*sep"),
        ("y x z\n1 2 3\n4   6\n7 8 9\n", "Line 3 has 2 cells"),
        ('y,g\n1,"a\n2,b\n', "not a valid text table"),
        ("y\tx\n1.5\t2\t3\n2.5\t4\t5\n", "more cells"),
        ("y,x\n", "no rows"),
        ("", "empty"),
    ],
)
def test_read_rejects_ambiguous_or_malformed_text(write_text, text, message):
    with pytest.raises(lf.InputError, match=message):
        lf.read(write_text(text))


def test_read_options_resolve_ambiguity(write_text):
    commas = write_text('y,x\n"1,234",1\n"5,678",-99\n')
    assert lf.read(commas, thousands=",").y.tolist() == [1234, 5678]
    assert lf.read(commas, decimal=",").y.tolist() == [1.234, 5.678]
    assert lf.read(commas, decimal=",", missing=[-99]).x.isna().tolist() == [False, True]
    assert lf.read(write_text("y\n1,5\n3,5\n"), sep=";").y.tolist() == [1.5, 3.5]
    assert list(lf.read(write_text("My data\ny x\n1 2\n3 4\n"), header=2)) == ["y", "x"]
    assert lf.read(write_text("y,g\n1,NA\n2,EU\n"), missing="?").g.tolist() == ["NA", "EU"]


@pytest.mark.parametrize(
    "option",
    [{"sep": ";;"}, {"decimal": "x"}, {"encoding": "utf-9"}, {"header": 0}, {"header": 99}],
)
def test_invalid_option_is_named_in_error(write_text, option):
    with pytest.raises(lf.InputError, match=next(iter(option))):
        lf.read(write_text(PLAIN), **option)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_read_detects_encoding(write_text, encoding):
    path = write_text(PLAIN, encoding=encoding)
    assert_frame_equal(lf.read(path), EXPECTED)
    assert_frame_equal(lf.read(path, encoding=encoding), EXPECTED)


def test_late_decimal_comma_applies_to_whole_file(write_text):
    frame = lf.read(write_text("y;x\n" + "1;2\n" * 1000 + "1,5;2.000\n"))
    assert frame.iloc[-1].tolist() == [1.5, 2000]


def test_non_numeric_cell_keeps_column_as_text(write_text):
    assert lf.read(write_text("y;x\n1,5;1\nca. 2;2\n3,5;3\n")).y.tolist() == ["1.5", "ca. 2", "3.5"]
    assert lf.read(write_text("y,x\n$1,1\n€2,2\n")).y.tolist() == ["$1", "€2"]


def test_data_rows_resembling_totals_are_kept(write_text):
    assert len(lf.read(write_text("y,x\n1,2\nNA,NA\n,\n3,4\n"))) == 3
    assert len(lf.read(write_text("firm,y\nShell,10\nBP,12\nEni,7\nTotal,11\n"))) == 4
    assert len(lf.read(write_text("g,y\na,1\nb,2\nIron total,3\nc,4\nd,5\nZinc total,7\n"))) == 6
    assert len(lf.read(write_text("y,x\n1,1\n2,2\n3,3\n"))) == 3
    assert list(lf.read(write_text("# of rooms,2019,2020\n1,2,3\n4,5,6\n"))) == [
        "# of rooms", "2019", "2020",
    ]  # fmt: skip


def test_last_row_with_a_recurring_summary_label_is_kept(write_text):
    rows = "Poor,1\nAverage,3\nGood,5\n" * 4
    assert len(lf.read(write_text(f"quality,score\n{rows}Average,3\n"))) == 13
    assert len(lf.read(write_text("sex,net\nM,2\nF,-2\nTotal,0\nM,0\nF,0\nTotal,0\n"))) == 6


def test_total_row_with_unknown_label_is_detected_by_sums(write_text):
    rows = "".join(f"r{i},{i},{i * i}\n" for i in range(1, 7))
    assert lf.read(write_text(f"name,y,x\n{rows}Summe,21,91\n")).y.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("day", ["2024-01-31", "31/01/2024", "1/31/2024", "31 Jan 2024"])
def test_date_formats_are_parsed(write_text, day):
    assert lf.read(write_text(f"y,day\n1,{day}\n2,\n")).day[0] == pd.Timestamp(2024, 1, 31)


def test_ambiguous_day_month_order_stays_text(write_text):
    assert lf.read(write_text("y,day\n1,01/02/2024\n")).day[0] == "01/02/2024"


def test_gzip_text_is_read(tmp_path):
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(GERMAN.encode()))
    assert_frame_equal(lf.read(tmp_path / "table.csv.gz"), EXPECTED)


CELLS = [["y", "x", "g"], [1234.5, 10, "a b"], [-2.25, 2000, "é"], [None, 30, "None"], [4, 41, "é"]]


def test_sheet_title_blank_and_total_rows_are_skipped(write_workbook):
    rows = [["Survey"], [], *CELLS[:3], [], [".", "30", " None "], CELLS[4], ["Total", 2081]]
    path = write_workbook(notes=[["About"], ["Made in", 2020]], data=[[None, *row] for row in rows])
    assert_frame_equal(lf.read(path), EXPECTED)


def test_sheets_with_same_columns_require_sheet_option(write_workbook):
    path = write_workbook(spring=CELLS[:4], autumn=CELLS)
    with pytest.raises(lf.InputError, match=r"'spring', 'autumn'.*sheet="):
        lf.read(path)
    for sheet in ("autumn", 2, "2"):
        assert_frame_equal(lf.read(path, sheet=sheet), EXPECTED)
    with pytest.raises(lf.InputError, match="Did you mean 'autumn'"):
        lf.read(path, sheet="autum")


def test_sheet_keeps_cell_types_beside_numeric_text(write_workbook):
    day = datetime.date(2024, 2, 1)
    rows = [["g", "y", "day", 2020], ["a", 1.234, day, True], [None, "2,5", None, False]]
    frame = lf.read(write_workbook(merge="A2:A3", data=rows))
    assert frame.iloc[0].tolist() == ["a", 1.234, pd.Timestamp(day), True]
    assert frame.loc[1, ["g", "y", "2020"]].tolist() == ["a", 2.5, False]


def test_parquet_and_feather_round_trip(tmp_path):
    EXPECTED.to_parquet(tmp_path / "table.parquet")
    EXPECTED.to_feather(tmp_path / "table.feather")
    assert_frame_equal(lf.read(tmp_path / "table.parquet"), EXPECTED)
    assert_frame_equal(lf.read(tmp_path / "table.feather"), EXPECTED)
    pq.write_table(pa.table([[1], [2]], names=["x", "x"]), tmp_path / "twice.parquet")
    with pytest.raises(lf.InputError, match="named 'x'"):
        lf.read(tmp_path / "twice.parquet")


@pytest.mark.parametrize("extension", ["dta", "sav"])
def test_value_labels_become_factors(tmp_path, extension):
    frame = pd.DataFrame({"g": [2, 1, np.nan], "age": [30, 89, 41], "town": ["a", "", "é"]})
    labels = {"g": {1: "low", 2: "high", 3: "unused"}, "age": {89: "89 or older"}}
    path = tmp_path / f"table.{extension}"
    getattr(pyreadstat, f"write_{extension}")(frame, str(path), variable_value_labels=labels)
    result = lf.read(path)
    assert list(result.g.cat.categories) == ["low", "high"]
    assert result.g.cat.codes.tolist() == [1, 0, -1]
    assert result.age.tolist() == [30, 89, 41]
    assert result.town.isna().tolist() == [False, True, False]


@pytest.mark.filterwarnings("error")
def test_r_files_keep_types_and_row_names():
    frame = lf.read(FIXTURES / "frame.rds")
    assert list(frame.index) == ["a", "b", "c", "d"]
    assert frame.loc["a"].tolist() == [1.5, 1, "low", True, "Zoë", pd.Timestamp(2024, 1, 31)]
    assert frame.isna().sum().tolist() == [1, 1, 1, 0, 1, 1]
    assert list(frame.g.cat.categories) == ["low", "high"]
    assert lf.read(FIXTURES / "workspace.rda").x.tolist() == [0.5, 1, 2]
    with pytest.raises(lf.InputError, match="named 'y'"):
        lf.read(FIXTURES / "duplicates.rds")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("extension", ["xlsx", "parquet", "dta", "sav", "rds", "csv.gz"])
def test_corrupt_file_is_input_error(write_text, extension):
    with pytest.raises(lf.InputError, match="not a valid"):
        lf.read(write_text(PLAIN, f"table.{extension}"))


def test_directory_or_pattern_is_concatenated(write_text, tmp_path):
    write_text(PLAIN, "part 2.csv")
    write_text("g;x;y\nb;7;0,5\n", "part 10.csv")
    write_text("not data", "_SUCCESS.csv")
    expected = pd.concat(
        [EXPECTED, pd.DataFrame({"y": [0.5], "x": 7, "g": "b"})], ignore_index=True
    )
    assert_frame_equal(lf.read(tmp_path), expected)
    assert_frame_equal(lf.read(tmp_path / "part *.csv"), expected)
    write_text("y,z\n1,2\n", "part 11.csv")
    with pytest.raises(lf.InputError, match=r"part 11\.csv has other columns"):
        lf.read(tmp_path)


def test_absent_file_is_input_error(write_text, tmp_path):
    for empty_path in (tmp_path, tmp_path / "*.csv"):
        with pytest.raises(lf.InputError, match=f"No .* file is found at .*{tmp_path.name}"):
            lf.read(empty_path)
    with pytest.raises(lf.InputError, match=r"Did you mean 'table\.csv'"):
        lf.read(write_text(PLAIN).with_name("tabel.csv"))
