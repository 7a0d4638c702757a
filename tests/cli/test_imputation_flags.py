import io

import numpy as np
import pandas as pd
from support import as_table, close, regression

import leanfit as lf


def test_saved_imputation_predicts_file_with_only_selected_columns(run_command):
    data = as_table(*regression())[["y", "x0", "x1"]].assign(kind=["rare", *["a", "b"] * 29, None])
    data.loc[:9, "x0"] = np.nan
    data.to_csv("data.csv", index=False)
    run_command(
        "subsets data.csv y~. --impute --min-level-count 2 --force-in x0,kind --select size=3 "
        "--save model.json"
    )
    new = pd.DataFrame({"x0": [np.nan, 1, 2], "kind": ["rare", "new", None]})
    new.to_csv("new.csv", index=False)
    path = lf.best_subsets("y ~ .", data, impute=True, min_level_count=2, force_in=["x0", "kind"])
    expected = path.select(size=3).predict(new)
    output = pd.read_csv(io.StringIO(run_command("predict model.json new.csv")))
    close(output["prediction"], expected)
    output = pd.read_csv(io.StringIO(run_command("predict model.json new.csv --unseen nan")))
    assert output["prediction"].isna().tolist() == [False, True, False]
