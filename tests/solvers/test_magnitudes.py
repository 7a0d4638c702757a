"""Results follow a change of units up to the stated limits, and larger changes are refused."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import PATHS, as_table, close, regression

import leanfit as lf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

WEIGHTS = np.linspace(0.5, 2, 30)
# Exponents of 2 for X, y and the weights, near the limits: 2³⁶⁰ ≈ 2e108, 2¹⁶⁰ ≈ 1e48.
EXPONENTS = [(360, 360, 160), (-360, -360, -160), (-360, 60, 160), (60, -360, -160)]
EXPONENTS += [(360, -60, -160), (-60, 360, 160)]
SCALES = [tuple(2.0**exponent for exponent in triple) for triple in EXPONENTS]
CV_METHODS = PATHS | {
    "ridge": lf.ridge,
    "pls_unscaled": partial(lf.pls, standardize=False),
    "lasso_unscaled": partial(PATHS["lasso"], standardize=False),
}


def check_equivariance(compute):
    expected = compute(1.0, 1.0, 1.0)
    for scales in SCALES:
        for actual_part, expected_part in zip(compute(*scales), expected, strict=True):
            close(actual_part, expected_part, 1e-6)


@pytest.mark.parametrize(
    ("method", "column_count", "cv"),
    [(method, 4, 3) for method in CV_METHODS]
    + [(method, 40, 3) for method in ("ridge", "lasso", "pcr", "pls")]
    + [("ridge", 4, "loo")],
)
def test_cross_validated_path_is_scale_equivariant(method, column_count, cv):
    X, y = regression(30, column_count)

    def compute(x_scale, y_scale, weight_scale):
        path = CV_METHODS[method](X * x_scale, y * y_scale, weights=WEIGHTS * weight_scale, cv=cv)
        return path.predict(X * x_scale) / y_scale, path.table[["cv_error", "cv_se"]] / y_scale**2

    check_equivariance(compute)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_glm_is_scale_invariant(family, convert):
    X, y = regression(30, 4)

    def compute(x_scale, _, weight_scale):
        scaled = convert(X * x_scale)
        path = PATHS["lasso"](scaled, 1.0 * (y > 1), weights=WEIGHTS * weight_scale, family=family)
        return [path.predict(scaled)]

    check_equivariance(compute)


@pytest.mark.parametrize("predictor_count", [1, 2])
def test_loess_is_scale_equivariant(predictor_count):
    X, y = regression(30, predictor_count)

    def compute(x_scale, y_scale, weight_scale):
        fit = lf.loess(X * x_scale, y * y_scale, weights=WEIGHTS * weight_scale, cv=3)
        return fit.predict(X * x_scale, se=True) / y_scale, fit.table.cv_se / y_scale**2

    check_equivariance(compute)


@pytest.mark.parametrize("method", ["lasso", "forward", "subsets"])
def test_selective_p_values_are_scale_invariant(method):
    X, y = regression(30, 4)

    def compute(x_scale, y_scale, weight_scale):
        path = PATHS[method](X * x_scale, y * y_scale, weights=WEIGHTS * weight_scale)
        return [path.select(index=3).infer().table["p_value"]]

    check_equivariance(compute)


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-120, 1e120, 1e155, 1e300])
@pytest.mark.parametrize("name", ["x1", "y", "w"])
@pytest.mark.parametrize("source", ["plain", "formula", "dask", "loess"])
def test_magnitude_past_limit_is_refused_by_name(source, name, scale):
    table = as_table(*regression(30, 2)).assign(w=WEIGHTS)
    table[name] *= scale
    formula = "y ~ I(x0^2) + x1" if source == "formula" else "y ~ x0 + x1"
    data = dd.from_pandas(table, 3) if source == "dask" else table
    subject = "`weights=`" if name == "w" else repr(name)
    with pytest.raises(lf.InputError, match=f"{subject}.*supported range.*Rescale"):
        (lf.loess if source == "loess" else lf.ols)(formula, data, weights="w")


@pytest.mark.parametrize("scale", [1e-170, 1e155])
def test_sparse_column_past_limit_is_refused_but_empty_column_is_not(scale):
    X, y = regression(30, 3)
    with pytest.raises(lf.InputError, match="column 'x2'"):
        lf.lasso(sparse.csc_array(X * [1, 0, scale]), y)


def test_interaction_past_limit_is_refused():
    table = as_table(*regression(30, 2)) * [1e80, 1e80, 1]
    with pytest.raises(lf.InputError, match="column 'x0:x1'"):
        lf.ols("y ~ x0 * x1", table)


def test_slope_past_limit_is_refused():
    X, y = regression(30, 2)
    with pytest.raises(lf.InputError, match=r"column 'x1'.*squared coefficient"):
        lf.ols(X * [1, 1e-100], y * 1e100)


@pytest.mark.parametrize(("family", "offset"), [("gaussian", 1e160), ("poisson", 1e17)])
def test_offset_past_limit_is_refused(family, offset):
    X, y = regression(30, 2)
    with pytest.raises(lf.InputError, match="offset"):
        lf.lasso(X, np.abs(y), offset=WEIGHTS * offset, family=family)


def test_dask_partition_of_tiny_values_is_accepted():
    table = as_table(*regression(30, 2))
    table.loc[:9, "x1"] *= 1e-200
    close(lf.ols("y ~ .", dd.from_pandas(table, 3)).coef, lf.ols("y ~ .", table).coef)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("term", ["scale(x0)", "poly(x0, 3)", "bs(x0, df=4)", "ns(x0, df=3)"])
def test_transform_of_extreme_column_is_scale_invariant(term, scale):
    table = as_table(*regression(30, 1))
    close(lf.ols(f"y ~ {term}", table * [scale, 1]).coef, lf.ols(f"y ~ {term}", table).coef)


def test_loess_is_unaffected_by_size_of_outlier_in_first_row():
    X, y = regression(40, 2)
    near, far = np.vstack([[1e3, 1e3], X[1:]]), np.vstack([[1e90, 1e90], X[1:]])
    close(lf.loess(far, y).predict(X[1:]), lf.loess(near, y).predict(X[1:]))


def test_loess_refuses_target_past_extrapolation_limit():
    fit = lf.loess("y ~ x0", as_table(*regression(30, 1)))
    with pytest.raises(lf.InputError, match="training range"):
        fit.predict(pd.DataFrame({"x0": [1e20]}))


def test_batched_resampling_is_scale_equivariant():
    X, y = regression(30, 4)

    def compute(x_scale, y_scale, weight_scale):
        fit = lf.ols(X * x_scale, y * y_scale, weights=WEIGHTS * weight_scale)
        slopes = fit.bootstrap(10).coefs.iloc[:, 1:] * x_scale / y_scale
        return slopes, lf.cross_validate(fit, cv=5).error / y_scale**2

    check_equivariance(compute)
