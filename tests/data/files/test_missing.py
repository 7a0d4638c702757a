"""The `missing` option in every format."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import leanfit as lf
from leanfit.data import sources

FRAME = pd.DataFrame({"x": [1.5, -99.0, 3], "k": [-99, 2, 3], "g": ["a", "b", "?"]})
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "txt": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=","),
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
    "parquet": lambda path: FRAME.astype({"g": "category"}).to_parquet(path),
    "feather": FRAME.to_feather,
    "dta": lambda path: pyreadstat.write_dta(FRAME, str(path)),
    "sav": lambda path: pyreadstat.write_sav(
        FRAME, str(path), variable_value_labels={"k": {-99: "refused", 2: "no", 3: "yes"}}
    ),
}


@pytest.mark.parametrize("extension", WRITERS)
@pytest.mark.parametrize(
    ("missing", "expected"),
    [([-99, "?"], [1, 1, 1]), ("-99.0", [1, 1, 0]), ({"k": -99, "g": ["?"]}, [0, 1, 1])],
)
def test_codes_apply_to_every_format(tmp_path, extension, missing, expected):
    path = tmp_path / f"data.{extension}"
    WRITERS[extension](path)
    frame = lf.read(path, missing=missing)
    assert frame.isna().sum().tolist() == expected
    assert frame.x.dtype == float


@pytest.mark.parametrize("missing", [{"region": []}, "?", []])
def test_na_is_a_level_beside_numbers_where_it_is_missing(tmp_path, missing):
    (tmp_path / "data.csv").write_text("region,x\nNA,1\nEU,NA\nSA,4\n")
    frame = lf.read(tmp_path / "data.csv", missing=missing)
    assert list(frame.region) == ["NA", "EU", "SA"]
    np.testing.assert_equal(list(frame.x), [1, np.nan, 4])


def test_unknown_column_is_rejected(tmp_path):
    (tmp_path / "data.csv").write_text("region,x\nNA,1\n")
    with pytest.raises(lf.InputError, match="Did you mean 'region'"):
        lf.read(tmp_path / "data.csv", missing={"regoin": []})


def test_attrs_record_options_that_affect_values(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x;y\n1,5;2\n")
    assert lf.read(path, sep=";").attrs == {}
    options = {"missing": {"x": np.int64(-99)}, "decimal": ","}
    expected = {"leanfit_read_options": {"missing": {"x": ["-99"]}, "decimal": ","}}
    assert lf.read(path, **options).attrs == expected
    assert sources.open_files(path, **options)._meta.attrs == expected
