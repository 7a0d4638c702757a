"""Frequency weights equal repeated rows, and the scale of relative weights has no effect."""

from functools import partial

import numpy as np
import pytest
from support import METHODS, as_table, close, regression

import leanfit as lf

COUNTS = np.random.default_rng(0).integers(0, 5, 60)
ROWS = np.repeat(np.arange(60), COUNTS)
FREQUENCY = {"weights": COUNTS, "weight_type": "frequency"}
ALL_METHODS = METHODS | {
    "both": partial(lf.stepwise, direction="both", criterion="bic"),
    "binomial": lambda X, y, **options: lf.lasso(X, y > 1, family="binomial", n_lam=8, **options),
    "poisson": lambda X, y, **options: lf.ridge(
        X, np.abs(y).round(), family="poisson", n_lam=8, **options
    ),
}


def assert_same_table(actual, expected, tolerance=1e-6):
    # cp_minus_k is 0 up to rounding for the full model, and cp covers it.
    for name in expected.select_dtypes("number").columns.difference(["cp_minus_k"]):
        close(actual[name], expected[name], tolerance)


@pytest.mark.parametrize("method", ALL_METHODS.values(), ids=ALL_METHODS)
@pytest.mark.parametrize("cv", [None, 4, lf.holdout(0.3)], ids=["none", "folds", "holdout"])
def test_frequency_table_equals_that_of_repeated_rows(method, cv):
    X, y = regression()
    path, expected = method(X, y, cv=cv, **FREQUENCY), method(X[ROWS], y[ROWS], cv=cv)
    assert_same_table(path.table, expected.table)
    close(path.coefs, expected.coefs, 1e-6)


@pytest.mark.parametrize("method", [lf.lasso, lf.ridge, lf.stepwise, lf.pls])
def test_frequency_table_with_more_columns_than_rows_equals_that_of_repeated_rows(method):
    (X, y), rows = regression(10, 12), np.repeat(range(10), 12)
    path = method(X, y, weights=np.full(10, 12), weight_type="frequency")
    expected = method(X[rows], y[rows]).table[:6]
    assert_same_table(path.table[:6], expected[[expected.columns[0], "df", "aic", "bic"]], 1e-5)


@pytest.mark.parametrize("keyword", ["cv", "cluster", "time_order"])
def test_frequency_cv_with_row_labels_equals_that_of_repeated_rows(keyword):
    (X, y), labels = regression(), np.arange(60) // 6
    path = lf.pcr(X, y, **{"cv": 3, keyword: labels}, **FREQUENCY)
    assert_same_table(
        path.table, lf.pcr(X[ROWS], y[ROWS], **{"cv": 3, keyword: labels[ROWS]}).table
    )


def test_frequency_listed_holdout_se_counts_observations():
    X, y = regression()
    fit = lf.ols(X, y, cv=[(range(40), range(40, 60))], **FREQUENCY)
    split = np.flatnonzero(ROWS < 40), np.flatnonzero(ROWS >= 40)
    close(fit.criteria["cv_se"], lf.ols(X[ROWS], y[ROWS], cv=[split]).criteria["cv_se"])


PROCEDURES = {
    "ols": partial(lf.ols, "y ~ ."),
    "lasso": lambda *data, **options: lf.lasso("y ~ .", *data, cv=3, n_lam=9, **options).select(),
    "loess": partial(lf.loess, "y ~ x0", span=[0.5, 0.9], cv=3),
    "tune": lambda data, **options: (
        lf.tune("y ~ yeojohnson(x0, p)", data, {"p": [0.8, 1, 1.2]}, cv=3, **options).fit
    ),
}


@pytest.mark.parametrize(
    ("name", "cv"), [("ols", "loo"), ("ols", 4), ("lasso", 4), ("loess", 4), ("tune", 4)]
)
def test_frequency_nested_cv_equals_that_of_repeated_rows(name, cv):
    data, procedure = as_table(*regression()), PROCEDURES[name]
    results = [
        lf.cross_validate(model, cv=cv)
        for model in (procedure(data, **FREQUENCY), procedure(data.iloc[ROWS]))
    ]
    close(*([result.error, result.adjusted, result.se, result.r2] for result in results))


@pytest.mark.parametrize("span", [0.4, "aicc", "cv"])
def test_frequency_loess_equals_that_of_repeated_rows(span):
    X, y = regression(p=1)
    smoother, expected = lf.loess(X, y, span, **FREQUENCY), lf.loess(X[ROWS], y[ROWS], span)
    assert_same_table(smoother.table, expected.table)
    close(smoother.predict(X, se=True), expected.predict(X, se=True))


def test_huge_frequencies_bootstrap_and_cross_validate_without_expansion():
    X, y = regression(12, 2)
    fit = lf.ols(X, y, weights=np.full(12, 10**9), weight_type="frequency", cv=5)
    A, residuals = np.c_[np.ones(12), X], y - fit.predict(X)
    sandwich_sd = np.linalg.norm(np.linalg.pinv(A) * residuals, axis=1) / 10**4.5
    close(fit.bootstrap(2000).coefs.std(), sandwich_sd, 0.06)
    close(fit.criteria["cv_error"], np.mean(residuals**2), 1e-3)
    with pytest.raises(lf.InputError, match="too large to leave out"):
        lf.cross_validate(fit, cv="loo")


@pytest.mark.parametrize("method", ALL_METHODS.values(), ids=ALL_METHODS)
def test_scale_of_relative_weights_changes_no_fit_or_criterion(method, rng):
    (X, y), weights = regression(), rng.uniform(0.5, 3, 60)
    first, second = (method(X, y, weights=weights * scale, cv=3) for scale in (1, 1000))
    in_weight_units = ["rss", "deviance", "gcv", "cp_mse", "bic_mse"]
    assert_same_table(second.table, first.table.drop(columns=in_weight_units, errors="ignore"))
    close(second.coefs, first.coefs, 1e-6)
