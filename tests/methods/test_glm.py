import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from support import TESTS, read

import leanfit as lf

FAMILIES = ["binomial", "poisson", "negative_binomial", "gamma"]


def simulate(family, row_count=150, column_count=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count)) * (rng.random((row_count, column_count)) < 0.5)
    mean = np.exp(0.5 + X[:, 0] - X[:, 1] / 2)
    draws = {
        "binomial": rng.binomial(1, mean / (1 + mean)),
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.negative_binomial(2, 2 / (2 + mean)),
        "gamma": rng.gamma(3, mean / 3),
    }
    return X, draws[family].astype(float)


def assert_tables_equal(fit, expected, rows=slice(None), tolerance=1e-7):
    np.testing.assert_allclose(fit.table[rows], expected.table[rows], tolerance, 1e-12)


def test_gaussian_family_equals_ols():
    arguments = "prestige ~ income + type", read("prestige")
    fit, expected = lf.fit_glm(*arguments), lf.ols(*arguments)
    assert_tables_equal(fit, expected)
    assert fit.criteria == expected.criteria | {"deviance": expected.criteria["rss"]}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_slopes_are_invariant_to_storage_and_a_shift_of_1e6(family, convert):
    X, y = simulate(family)
    fit = lf.fit_glm(convert(X + np.array([1e6, 0, 0, 0])), y, family=family)
    assert_tables_equal(fit, lf.fit_glm(X, y, family=family), slice(1, None), 1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_frequency_weights_equal_repeats_and_relative_weights_have_no_scale(family, covariance):
    X, y = simulate(family)
    weights, options = 1 + np.arange(len(y)) % 3, {"family": family, "covariance": covariance}
    pairs = [
        (
            lf.fit_glm(X, y, weights=weights, weight_type="frequency", **options),
            lf.fit_glm(X.repeat(weights, 0), y.repeat(weights), **options),
        ),
        [lf.fit_glm(X, y, weights=weights * scale, **options) for scale in (1, 1e-9)],
    ]
    for fit, expected in pairs:
        assert_tables_equal(fit, expected, tolerance=1e-6)
        assert fit.criteria["aic"] == pytest.approx(expected.criteria["aic"])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_aliased_columns_are_named_and_leave_the_rest(family, convert):
    X, y = simulate(family)
    fit = lf.fit_glm(convert(np.c_[X, X[:, 0] - X[:, 1] + 2, np.ones(len(y))]), y, family=family)
    assert fit.aliased == ["x4", "x5"]
    assert_tables_equal(fit, lf.fit_glm(X, y, family=family), slice(5))


def test_raw_polynomial_equals_orthogonal_polynomial():
    data = read("mroz").assign(year=lambda frame: 1975 - frame.age)
    raw, orthogonal = (
        lf.fit_glm(f"lfp ~ {terms}", data, family="binomial")
        for terms in ("year + I(year^2) + I(year^3)", "poly(year, 3)")
    )
    assert raw.criteria["deviance"] == pytest.approx(orthogonal.criteria["deviance"], rel=1e-8)
    assert raw.table.t.iloc[-1] == pytest.approx(orthogonal.table.t.iloc[-1], rel=1e-5)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
@pytest.mark.parametrize("row_count", [150, 20_000])
@pytest.mark.parametrize("covariance", ["classical", "HC0"])
def test_separated_level_is_named_and_leaves_the_rest(family, row_count, covariance):
    X, y = simulate(family, row_count, 24 if row_count > 150 else 4)
    is_rare = np.isin(np.arange(row_count), np.flatnonzero(y == 0)[:3])
    with pytest.warns(UserWarning, match="no finite estimate for x0"):
        fit = lf.fit_glm(np.c_[is_rare, X], y, family=family, covariance=covariance)
    expected = lf.fit_glm(X[~is_rare], y[~is_rare], family=family, covariance=covariance)
    assert fit.separated == ["x0"]
    assert np.isnan(fit.table.se["x0"])
    assert "Separation" in fit.summary()
    columns = ["estimate", "se"]
    np.testing.assert_allclose(fit.table.drop("x0")[columns], expected.table[columns], 1e-5)


def test_separated_baseline_involves_the_intercept_and_every_level():
    data = read("mroz")
    data["site"] = np.where(data.index % 2, "b", "c")
    data.loc[data.index[data.lfp == "no"][:4], "site"] = "a"
    with pytest.warns(UserWarning, match="Separation"):
        fit = lf.fit_glm("lfp ~ site + age", data, family="binomial")
    expected = lf.fit_glm("lfp ~ site + age", data[data.site != "a"], family="binomial")
    assert fit.separated == ["Intercept", "site[T.b]", "site[T.c]"]
    assert_tables_equal(fit, expected, slice(-1, None), 1e-6)


@pytest.mark.parametrize("row_count", [12, 2000])
def test_complete_separation_names_the_separating_column(row_count):
    X = np.random.default_rng(1).normal(size=(row_count, 3))
    with pytest.warns(UserWarning, match="separated by x1, so no coefficient"):
        fit = lf.fit_glm(X, X[:, 1] > 0, family="binomial")
    assert fit.table.p_value.isna().all()
    np.testing.assert_allclose(fit.predict(X), X[:, 1] > 0, atol=1e-6)


def test_outlier_with_a_probability_of_1_is_not_separation():
    X, y = simulate("binomial")
    X[0, 0], y[0] = 1e6, 1
    fit = lf.fit_glm(X, y, family="binomial")
    assert not fit.separated
    assert_tables_equal(fit, lf.fit_glm(X[1:], y[1:], family="binomial"), tolerance=1e-6)


def test_overdispersion_is_named_only_where_present():
    X, y = simulate("negative_binomial", 400)
    fit = lf.fit_glm(X, y, family="poisson")
    mean = fit.predict(X)
    assert fit.dispersion == pytest.approx(((y - mean) ** 2 / mean).sum() / 395)
    assert "Overdispersion" in fit.summary()
    assert "Overdispersion" in lf.fit_glm(X, np.c_[y, y[::-1] * 3], family="binomial").summary()
    for family in FAMILIES:
        assert "Overdispersion" not in lf.fit_glm(*simulate(family), family=family).summary()


def test_underdispersed_negative_binomial_equals_poisson():
    X, y = simulate("binomial")
    fit = lf.fit_glm(X, y, family="negative_binomial")
    assert fit.criteria["theta"] == np.inf
    assert_tables_equal(fit, lf.fit_glm(X, y, family="poisson"))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_near_1e10_converge_and_show_a_separated_level(family):
    X, y = simulate("gamma", 40)
    y, is_rare = (1e10 * y).round() * (np.arange(40) > 1), np.arange(40) < 2
    with pytest.warns(UserWarning, match="no finite estimate for x4"):
        fit = lf.fit_glm(np.c_[X, is_rare], y, family=family)
    expected = lf.fit_glm(X[2:], y[2:], family=family)
    np.testing.assert_allclose(fit.coef[:-1], expected.coef, atol=1e-6)


def test_gamma_aic_and_tests_follow_r():
    X, y = simulate("gamma")
    fit = lf.fit_glm(X, y, family="gamma")
    dispersion = fit.criteria["deviance"] / len(y)
    log_likelihood = stats.gamma.logpdf(y, 1 / dispersion, scale=fit.predict(X) * dispersion).sum()
    assert fit.criteria["aic"] == pytest.approx(-2 * log_likelihood + 2 * 6)
    np.testing.assert_allclose(fit.table.p_value, 2 * stats.t.sf(fit.table.t.abs(), 145))


def test_saturated_two_by_two_table_has_woolf_interval():
    data = pd.DataFrame({"exposed": [0, 1], "cases": [10, 30], "controls": [40, 20]})
    fit = lf.fit_glm("cbind(cases, controls) ~ exposed", data, family="binomial")
    margin = stats.norm.ppf(0.975) * np.sqrt(1 / 10 + 1 / 30 + 1 / 40 + 1 / 20)
    np.testing.assert_allclose(fit.ratios.loc["exposed"], 6 * np.exp([0, -margin, margin]))
    log_likelihood = stats.binom.logpmf([10, 30], 50, [0.2, 0.6]).sum()
    assert fit.criteria["aic"] == pytest.approx(4 - 2 * log_likelihood)
    assert "odds_ratio" in fit.summary()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("intercept", [True, False])
def test_offset_of_a_column_shifts_its_coefficient(family, intercept):
    X, y = simulate(family)
    fit = lf.fit_glm(X, y, family=family, offset=3 * X[:, 2], intercept=intercept)
    expected = lf.fit_glm(X, y, family=family, intercept=intercept)
    np.testing.assert_allclose(fit.coef + np.array([0, 0, 0, 3, 0]), expected.coef, atol=1e-8)
    np.testing.assert_allclose(fit.vcov, expected.vcov, 1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_cv_bootstrap_inference_saving_and_plots(family, tmp_path):
    X, y = simulate(family)
    folds = np.arange(len(y)) % 3
    fit = lf.fit_glm(X, y, family=family, cv=folds)
    result = lf.cross_validate(fit, cv=folds)
    expected = lf.fit_glm(X[folds > 0], y[folds > 0], family=family).predict(X[folds == 0])
    np.testing.assert_allclose(result.predictions[folds == 0], expected, 1e-7)
    assert result.error == pytest.approx(fit.criteria["cv_error"])
    smaller = lf.fit_glm(X[:, 2:], y, family=family)
    errors = lf.compare({"full": fit, "smaller": smaller}, cv=folds).table["error"]
    assert errors["full"] == pytest.approx(result.error)
    assert errors["full"] < errors["smaller"]
    np.testing.assert_allclose(fit.bootstrap(60).coefs.std(), fit.table.se, 0.5)
    table, wald = fit.infer().table, lf.fit_glm(X, y, family=family, covariance="HC0").table[1:]
    np.testing.assert_allclose(table.estimate, wald.estimate, 1e-7)
    assert (table.upper - table.lower > wald.upper - wald.lower).all()
    fit.save(tmp_path / "model.json")
    np.testing.assert_allclose(lf.load(tmp_path / "model.json").predict(X), fit.predict(X))
    assert fit.plot("residuals").collections


def test_saved_negative_binomial_keeps_its_metrics_and_intervals(tmp_path):
    X, y = simulate("negative_binomial")
    fit = lf.fit_glm(X, y, family="negative_binomial")
    fit.save(tmp_path / "model.json")
    loaded = lf.load(tmp_path / "model.json")
    assert loaded.compute_metrics((X, y)) == pytest.approx(fit.compute_metrics((X, y)))
    np.testing.assert_allclose(loaded.predict_interval(X), fit.predict_interval(X))


def test_command_reports_the_table_and_overdispersion():
    arguments = [str(TESTS / "fixtures" / "ornstein.csv"), "interlocks ~ nation"]
    command = [sys.executable, "-m", "leanfit", "glm", *arguments, "--family=poisson", "--json"]
    output = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    expected = lf.fit_glm(arguments[1], arguments[0], family="poisson").table
    assert output["table"]["Intercept"] == pytest.approx(expected.loc["Intercept"].to_dict())
    assert "--family negative_binomial" in output["notes"][0]


@pytest.mark.parametrize("order", "CF")
def test_large_fit_without_a_copy_equals_the_sparse_fit(order):
    X, y = simulate("binomial", 54_000, 20)
    X[:, 2] += 50
    offset = np.linspace(-1, 1, len(y))
    fit, expected = (
        lf.fit_glm(matrix, y, family="binomial", offset=offset)
        for matrix in (np.asarray(X, order=order), sparse.csc_array(X))
    )
    np.testing.assert_allclose(
        fit.table[["estimate", "se"]], expected.table[["estimate", "se"]], 0, 1e-8
    )


@pytest.mark.parametrize("shift", [0, 1e6])
def test_peak_memory_is_below_twice_x(shift):
    X, y = simulate("binomial", 30_000, 50)
    X[:, 0] += shift
    lf.fit_glm(X[:3000], y[:3000], family="binomial").summary()
    tracemalloc.start()
    lf.fit_glm(X, y, family="binomial").summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes
