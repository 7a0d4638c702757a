"""The report's diagnostics and GVIF, against definitions and simulated violations."""

import numpy as np
import pandas as pd
import pytest
from support import close, read

import leanfit as lf
from leanfit.reports.checks import run_checks
from leanfit.reports.collinearity import compute_gvif


def get_checks(fit):
    return {check.name: check for check in run_checks(fit)}


def list_flagged(fit):
    return [check.name for check in run_checks(fit) if check.is_flagged]


@pytest.fixture
def data():
    values = np.random.default_rng(3).standard_normal((400, 3))
    return pd.DataFrame(values, columns=["x", "z", "noise"])


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("x + noise", []),
        ("3 * x + exp(x / 2) * noise", ["Unequal variances"]),
        ("x + z**2 / 3 + noise", ["Curvature"]),
    ],
)
def test_least_squares_checks_flag_only_simulated_violation(data, response, expected):
    assert list_flagged(lf.ols("y ~ x + z", data.assign(y=data.eval(response)))) == expected


def test_curvature_check_finds_u_shape_in_unselected_column(data):
    path = lf.stepwise("y ~ x + z", data.assign(y=data.eval("2 * x + z**2 + noise")))
    assert "The square of z improves" in get_checks(path.select(size=1))["Curvature"].finding


def test_influence_check_matches_deletion_and_names_index(data):
    data = data[:30].assign(y=data["x"] + data["noise"], w=1 + data["z"] ** 2).rename(index=str)
    data.loc["7", ["x", "y"]] = 6, -6
    fit = lf.ols("y ~ x", data, weights="w")
    change = (fit.coef - lf.ols("y ~ x", data.drop("7"), weights="w").coef).to_numpy()
    check = get_checks(fit)["Influential rows"]
    close(check.statistic, change @ np.linalg.solve(fit.vcov, change) / 2)
    assert check.is_flagged
    assert "at index 7 (" in check.finding


def test_checks_with_frequency_weights_match_repeated_rows(data):
    data = data[:60].assign(y=data["x"] + data["noise"], count=1 + np.arange(60) % 3)
    weighted = lf.ols("y ~ x", data, weights="count", weight_type="frequency")
    repeated = lf.ols("y ~ x", data.loc[data.index.repeat(data["count"])])
    actual, expected = (
        np.nan_to_num([[check.statistic, check.p_value] for check in run_checks(fit)])
        for fit in (weighted, repeated)
    )
    close(actual, expected)


def test_dispersion_check_flags_only_overdispersed_counts(data, rng):
    fit = lf.fit_glm("interlocks ~ log(assets) + nation", read("ornstein"), family="poisson")
    check = get_checks(fit)["Overdispersion"]
    close(check.statistic, fit.dispersion)
    assert check.is_flagged
    counts = data.assign(y=rng.poisson(np.exp(1 + data["x"] / 2)))
    assert list_flagged(lf.fit_glm("y ~ x", counts, family="poisson")) == []


def test_hazards_check_names_term_with_crossing_hazards(data, rng):
    data = data.assign(arm=np.arange(400) % 2, event=1)
    data["time"] = rng.weibull(np.where(data["arm"], 0.6, 2.5))
    checks = get_checks(lf.fit_glm("Surv(time, event) ~ x + arm", data, family="cox"))
    assert "The hazard ratio of arm changes" in checks["Proportional hazards"].finding
    assert checks["Influential rows"].is_flagged is False


def test_checks_of_exact_fit_report_that_they_did_not_run(data):
    checks = run_checks(lf.ols("y ~ x", data.assign(y=2 * data["x"])))
    assert {check.is_flagged for check in checks} == {None}


def test_gvif_of_single_columns_equals_diagonal_of_inverse_correlation_matrix(hitters):
    numbers = hitters.dropna().select_dtypes("number")
    correlations = numbers.drop(columns="Salary").corr()
    actual = compute_gvif(lf.ols("Salary ~ .", numbers).design).loc[correlations.index]
    close(actual["GVIF"], np.diag(np.linalg.inv(correlations)))
    assert actual.loc["CHits", "Most correlated with"] == "CAtBat"


def test_gvif_of_factor_equals_ratio_of_determinants():
    design = lf.ols("prestige ~ income + education + type", lf.datasets.load("prestige")).design
    correlations, det = np.corrcoef(design.X.T), np.linalg.det
    expected = det(correlations[:2, :2]) * det(correlations[2:, 2:]) / det(correlations)
    close(compute_gvif(design).loc["type", ["GVIF", "df"]].astype(float), [expected, 2])
