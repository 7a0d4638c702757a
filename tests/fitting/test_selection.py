"""Least squares' summary, the selection rules, and printing."""

import numpy as np
import pytest
from scipy import stats
from support import as_table, close, regression

import leanfit as lf


@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_least_squares_summary_matches_formulas(intercept, rng):
    (X, y), w = regression(), rng.uniform(0.5, 2, 60)
    A = np.c_[np.ones((60, int(intercept))), X]
    inverse = np.linalg.inv(A.T * w @ A)
    b = inverse @ (A.T * w @ y)
    rss, residual_df = w @ (y - A @ b) ** 2, 60 - len(b)
    se = np.sqrt(inverse.diagonal() * rss / residual_df)
    total = w @ (y - intercept * np.average(y, weights=w)) ** 2
    fit = lf.ols(X, y, weights=w, intercept=intercept)
    close(fit.vcov, inverse * rss / residual_df)
    margin = stats.t.ppf(0.975, residual_df) * se
    close(
        fit.table,
        np.c_[b, se, b / se, 2 * stats.t.sf(np.abs(b / se), residual_df), b - margin, b + margin],
    )
    close([fit.criteria["r2"], fit.sigma], [1 - rss / total, np.sqrt(rss / residual_df)])
    close(fit.f_p_value, stats.f.sf((total - rss) / 5 / (rss / residual_df), 5, residual_df))


def test_aliased_columns_are_named():
    data = as_table(*regression())
    fit = lf.ols("y ~ I(x0 + 1e9) + x1 + x0 + I(x1 * 3)", data)
    assert fit.aliased == ["x0", "I(x1 * 3)"]
    assert "x0, I(x1 * 3)" in fit.summary()
    assert fit.table["se"].isna().sum() == 2


@pytest.mark.parametrize("rule", ["aic", "bic", "cp", "gcv", "adj_r2", "cv"])
def test_rule_selects_optimum_of_its_column(rule, hitters):
    path = lf.stepwise("Salary ~ .", hitters, cv=5)
    column = path.table["cv_error" if rule == "cv" else rule]
    assert path.select(rule).index == (column.idxmax() if rule == "adj_r2" else column.idxmin())


def test_validation_rule_selects_least_held_out_error(hitters):
    train, test = hitters[:200], hitters[200:]
    path = lf.lasso("Salary ~ .", train)
    errors = np.nanmean((path.predict(test).T - test["Salary"].to_numpy()) ** 2, axis=1)
    assert path.select(validation=test).index == errors.argmin()
    X, y = regression()
    path = lf.pls(X[:30], y[:30])
    errors = ((path.predict(X[30:]).T - y[30:]) ** 2).mean(axis=1)
    assert path.select(validation=(X[30:], y[30:])).index == errors.argmin()


def test_sigma_replaces_full_model_variance_in_cp(hitters):
    table = lf.lasso("Salary ~ .", hitters, sigma=300).table
    close(table["cp"], table["rss"] / 300**2 + 2 * (table["df"] + 1) - 263)


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        ("cv", {}, "cv=10"),
        ("r2", {}, "largest model"),
        ("rss", {}, "largest model"),
        (None, {}, "must be one of"),
        (None, {"size": 9}, "No candidate has size = 9"),
        (None, {"lam": 1}, "no lam"),
        ("aic", {"size": 1}, "one rule"),
    ],
)
def test_invalid_rule_raises_input_error(rule, options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.stepwise(*regression()).select(rule, **options)


def test_selected_fit_shows_no_p_values():
    fit = lf.best_subsets(*regression()).select("bic")
    assert not hasattr(fit, "table")
    assert "p_value" not in fit.summary()


def test_names_are_escaped_in_html_and_terminal_output():
    data = as_table(*regression()).rename(columns={"x0": "<b>x</b>", "x1": "a\x1b[2J"})
    path = lf.stepwise("y ~ `<b>x</b>` + .", data)
    for result in (path, path.select("bic"), lf.ols("y ~ .", data)):
        assert "&lt;b&gt;x" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
        assert "\x1b" not in str(result)
