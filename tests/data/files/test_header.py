"""Header detection: comments, headerless files, numeric names and repeated headers."""

import numpy as np
import pytest

import leanfit as lf

NOAA = """# NOAA GML data. See "terms of use
#
#            decimal     monthly    de-season  #days
#              date      average     alized  of days
 1958    3   1958.2027      315.70      314.43
 1958    4   1958.2877      317.45      315.16
 1958    5   1958.3699      317.51      314.71
"""
WORLD_BANK = """\ufeff"Data Source","World Development Indicators",

"Last Updated Date","2024-06-28",

"Country Name","Country Code","Indicator Name","1960","1961","1962",
"Aruba","ABW","Population, total","54608","55811","56682",
"Angola","AGO","Population, total","5357195","","5521400",
"Namibia","NAM","Population, total","634138","640001","662707",
"""


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "data.csv").write_text(text)
        return lf.read(tmp_path / "data.csv", **options)

    return write_and_read


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("M,0.45,15\nF,0.53,9\nI,0.33,7\n", (3, 3)),
        ("a,?,1.5\nb,2,?\nc,?,?\nd,4,2.5\ne,7,0.5\n", (5, 3)),
        ("p,x,s\ne,x,s\ne,b,y\np,x,y\n", (4, 3)),
        ("2020-01-01 10:00,1.5\n2020-01-02 10:00,2.5\n", (2, 2)),
        ("a,2001\nb,2002\nc,1999\n", (3, 2)),
        ("a,1\nb,2\nc,3\nd,unknown\ne,5\nf,6\ng,7\n", (7, 2)),
        ("# dose in mg\n1 2 3 4\n5 6 7 9\n", (2, 4)),
        ("# dose in mg\n1 2 3\n5 6 8\n", (2, 3)),
        ("# made today, by hand\n1,2\n5,6\n", (2, 2)),
        ("Belgium,1958-01-01\nSpain,1986-01-01\n", (2, 2)),
        ("live,yes\nlive,yes\ndie,no\n", (3, 2)),
        (NOAA, (3, 5)),
        ('18.0   8   307.0\t"chevrolet malibu"\n15.0   6   ?\t"buick 320"\n', (2, 4)),
    ],
)
def test_headerless_file_requires_header_option(read_text, text, shape):
    with pytest.raises(lf.InputError, match="header=False"):
        read_text(text)
    frame = read_text(text, header=False)
    assert frame.shape == shape
    assert list(frame) == [f"column_{j + 1}" for j in range(shape[1])]


@pytest.mark.parametrize("delimiter", [",", " ", "\t", ";", ", "])
@pytest.mark.parametrize("title", ["", "Simulated data\n"])
def test_numpy_comment_header_gives_names(tmp_path, delimiter, title):
    values, path = np.array([[1.5, 2], [3, 4.25]]), tmp_path / "data.txt"
    np.savetxt(path, values, delimiter=delimiter, header=f"{title}x{delimiter}y")
    assert lf.read(path).to_dict("list") == {"x": [1.5, 3], "y": [2, 4.25]}


@pytest.mark.parametrize(
    "text",
    [
        "# note, with; marks\n" * 400 + "x,y\n1,2\n3,4\n",
        "x,y\n# in mg, per day, at most\n1,2\n# 8,9\n3,4\n#end\n",
        "#x,y\n1,2\n3,4\n",
        "#x y\n1 2\n3 4\n",
        "# a b\nx y\n1 2\n# second run\n3 4\n",
    ],
)
def test_comments_are_skipped(read_text, text):
    assert read_text(text).to_dict("list") == {"x": [1, 3], "y": [2, 4]}


def test_values_starting_with_hash_are_data(read_text):
    assert list(read_text("color,y\n#ff0000,1\n#00ff00,2\n").color) == ["#ff0000", "#00ff00"]
    assert read_text("x,y\n#N/A,1\n2,2\n").y.tolist() == [1, 2]
    assert list(read_text("#,y\n1,5\n2,3\n")) == ["#", "y"]
    assert list(read_text("#id,y\n#1,5\n#2,3\n").y) == [5, 3]
    assert list(read_text('note,y\n"a\n# b",1\nc,2\n').note) == ["a # b", "c"]


@pytest.mark.parametrize(
    "header", ["country,2019,2020", "sample,900,902,904", "gene,1,2,3", "g,y,7,3"]
)
def test_numeric_names_are_accepted(read_text, header):
    names = header.split(",")
    rows = [["a", "5.5", "1", "3"], ["b", "2", "8.5", "4"]]
    body = "".join(",".join(row[: len(names)]) + "\n" for row in rows)
    assert list(read_text(f"{header}\n{body}")) == names


def test_world_bank_export(read_text):
    frame = read_text(WORLD_BANK)
    assert list(frame)[2:] == ["Indicator Name", "1960", "1961", "1962"]
    np.testing.assert_equal(list(frame["1961"]), [55811, np.nan, 640001])


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("x,y\n1,2\n3,4\nx,y\n5,6\n", 4),
        ("x,y\nx,y\n1,2\n3,4\n5,6\n", 2),
        ("g,h\na,b\ng,h\nc,d\n", 3),
        ("Title\n\n,x,y\n" + "1,2,3\n" * 500 + ",x,y\n1,2,3\n", 504),
    ],
)
def test_repeated_header_is_named(read_text, text, row):
    with pytest.raises(lf.InputError, match=f"Row {row} repeats the header"):
        read_text(text)
