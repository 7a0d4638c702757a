import json

import numpy as np
import pandas as pd
import pytest
from support import as_table, close, regression

import leanfit as lf


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--cluster label", {"cluster": "label"}),
        ("--time-order day", {"time_order": "day"}),
        ("--time-order true", {"time_order": True}),
        (
            "--weights label --weight-type frequency",
            {"weights": "label", "weight_type": "frequency"},
        ),
    ],
)
def test_sampling_flags_equal_keywords(flags, options, run_command):
    data = as_table(*regression()).assign(
        label=1 + np.arange(60) // 6, day=pd.date_range("2020", periods=60)[::-1]
    )
    data.to_csv("data.csv", index=False)
    output = run_command(f"stepwise data.csv y~x0+x1+x2 --cv 3 --select ebic --json {flags}")
    expected = lf.stepwise("y ~ x0 + x1 + x2", data, cv=3, **options).select("ebic").criteria
    for name in ("cv_error", "ebic"):
        close(json.loads(output)["criteria"][name], expected[name])
