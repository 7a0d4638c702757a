import json

import numpy as np

import leanfit as lf


def test_group_and_concavity_flags_equal_the_library(run_command, prestige):
    formula = "prestige ~ education + income + women + type"
    flags = "--by term --column-groups income=a,women=a --penalty scad --concavity 5 --lam 1"
    output = run_command(f"lasso @prestige '{formula}' {flags} --json")
    groups = {"income": "a", "women": "a"}
    fit = lf.lasso(
        formula, prestige, by="term", column_groups=groups, penalty="scad", concavity=5, lam=1
    ).select()
    np.testing.assert_allclose(list(json.loads(output)["coef"].values()), fit.coef)
