import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from support import close

import leanfit as lf

NEW = pd.DataFrame({"x": [3, -99, 5], "z": [0.0, 1.0, 1.0]})
CONTAINERS = {
    "pandas": lambda: NEW,
    "text": lambda: NEW.astype(str),
    "polars": lambda: pl.DataFrame(NEW.to_dict("list")),
    "dask": lambda: dd.from_pandas(NEW, npartitions=2),
    "array": lambda: NEW.to_numpy(),
    "sparse": lambda: sparse.csr_array(NEW.to_numpy()),
    "path": lambda: "new.csv",
}


@pytest.fixture(params=[-99, {"x": -99, "y": 0}], ids=["all_columns", "by_column"])
def models(request, tmp_path, monkeypatch):
    """y = 2x + z as a Fit and as a loaded model."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.csv").write_text("x,z,y\n1,0,2\n2,1,5\n-99,1,5\n4,0,8\n5,2,12\n")
    NEW.to_csv("new.csv", index=False)
    fit = lf.ols("y ~ x + z", lf.read("train.csv", missing=request.param))
    fit.save("model.json")
    return fit, lf.load("model.json")


@pytest.mark.parametrize("make_data", CONTAINERS.values(), ids=CONTAINERS)
def test_missing_code_predicts_nan(make_data, models):
    for model in models:
        close(model.predict(make_data()), [6, np.nan, 11])
    assert NEW["x"].tolist() == [3, -99, 5]


def test_missing_code_in_a_single_row_predicts_nan(models):
    for model in models:
        close(model.predict(NEW.iloc[1]), [np.nan])
        close(model.predict({"x": -99, "z": 1}), [np.nan])


def test_code_in_a_derived_training_column_is_data(tmp_path):
    (tmp_path / "train.csv").write_text("x,y\n1,2\n2,5\n0,5\n4,8\n5,11\n")
    frame = lf.read(tmp_path / "train.csv", missing=0).assign(z=[0, 1, 1, 0, 1])
    close(lf.ols("y ~ x + z", frame).predict(frame.fillna(0)), [2, 5, np.nan, 8, 11])
