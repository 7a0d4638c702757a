"""A row of weight 0 equals a deleted row."""

import numpy as np
import pandas as pd
import pytest
from support import METHODS, close

import leanfit as lf
from leanfit.data.formulas.transforms import TRANSFORMS

TERMS = {
    "scale": "scale(x)", "standardize": "standardize(x)", "center": "center(x):z",
    "poly": "poly(x, 3)", "bs": "bs(x, 5)", "ns": "ns(x, 3)", "cr": "cr(x, 4)", "cs": "cs(x, 4)",
    "cc": "cc(x, 4)", "cut": "cut(x, 3)", "yeojohnson": "yeojohnson(x + 3000, -3)",
    "quantile": "pmin(x, quantile(x, 0.7))",
    **{name: f"I(x * {name}(x))" for name in ("mean", "sd", "var", "min", "max", "median")},
}  # fmt: skip


@pytest.fixture
def data(rng):
    """The rows of weight 0 have outliers, invalid cells and levels of their own."""
    frame = pd.DataFrame(rng.standard_normal((60, 3)), columns=["x", "z", "y"])
    frame["y"] += frame["x"] + frame["z"]
    frame["g"] = ["a", "B", "c.", "d", "a", *rng.choice(list("bcd"), 55)]
    frame["w"] = np.r_[np.zeros(5), rng.uniform(0.5, 2, 55)]
    frame.loc[:4, "x"] = [-4000, 90, np.nan, np.inf, 7]
    return frame


def assert_equal_paths(path, expected):
    assert list(path.coefs.columns) == list(expected.coefs.columns)
    assert (path.n, path.n_dropped) == (expected.n, expected.n_dropped)
    close(path.coefs, expected.coefs)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_every_method_ignores_zero_weight_rows(method, data):
    formula = "scale(y) ~ g + ns(x, 3) + poly(z, 2) + offset(center(z))"
    assert_equal_paths(method(formula, data, weights="w"), method(formula, data[5:], weights="w"))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transform_ignores_zero_weight_rows(name, data):
    formula = f"y ~ {TERMS[name]} + relevel(g, 2)"
    fit, expected = (lf.ridge(formula, rows, weights="w", lam=0.1) for rows in (data, data[5:]))
    assert_equal_paths(fit, expected)
    assert fit.encoding.state == expected.encoding.state


def test_cross_validation_ignores_zero_weight_rows(data):
    result, expected = (
        lf.cross_validate("y ~ g + bs(x, 4)", rows, weights="w", cv=5) for rows in (data, data[5:])
    )
    close(result.error, expected.error)


def test_loess_ignores_zero_weight_rows(data):
    fit, expected = (lf.loess("y ~ scale(x) + z", rows, weights="w") for rows in (data, data[5:]))
    close(fit.predict(data[5:]), expected.predict(data[5:]))


def test_response_class_of_zero_weight_rows_is_ignored(data):
    data["y"] = np.where(data["w"] == 0, "maybe", np.where(data["y"] > 0, "yes", "no"))
    options = {"weights": "w", "family": "binomial", "lam": 0.1}
    assert_equal_paths(lf.ridge("y ~ x", data, **options), lf.ridge("y ~ x", data[5:], **options))


def test_identifier_screening_ignores_zero_weight_rows(data):
    data["id"] = np.maximum(np.arange(60), 5)  # repeated only in the rows of weight 0
    with pytest.raises(lf.InputError, match="identifier"):
        lf.ols("y ~ .", data, weights="w")


def test_ridge_baseline_is_first_level_with_weight():
    data = {"g": list("aabbcc"), "y": [50, 52, 1, 3, 10, 12]}
    fit = lf.ridge("y ~ g", data, weights=[0, 0, 1, 1, 1, 1], lam=4.5).select(index=0)
    assert fit.predict({"g": "b"})[0] == pytest.approx(4.223, abs=5e-4)
