"""Leave-one-out residuals of rescaled wide ridge against a refit without each row."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import as_table, plain_loop, regression

import leanfit as lf
from leanfit.solvers.ridge_leave_one_out import make_ridge_loo_function
from leanfit.solvers.sample import DataArrays, Sample

LAMS = np.geomspace(1e3, 1e-3, 7)


def compute_refit_residuals(X, y, weights, intercept, row):
    """At each of `LAMS`, for the penalty lam × Σ variance × b² on the weighted mean square."""
    shares = np.where(np.arange(len(y)) == row, 0, weights) / (weights.sum() - weights[row])
    X = X[:, np.ptp(np.delete(X, row, axis=0), axis=0) > 0]
    Z = (X - intercept * shares @ X) / np.sqrt(shares @ (X - shares @ X) ** 2)
    y = y - intercept * shares @ y
    gram = Z.T * shares @ Z
    slopes = np.linalg.solve(gram + LAMS[:, None, None] * np.eye(len(gram)), Z.T @ (shares * y))
    return y[row] - slopes @ Z[row]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(3, 3), (20, 20), (12, 270)])
def test_residuals_equal_refits_unless_a_row_dominates_a_column(shape, intercept):
    rng, n = np.random.default_rng(0), shape[0]
    X = rng.standard_normal(shape) + rng.standard_normal((n, 1)) + 2
    y, weights = X[:, 2] + rng.standard_normal(n), rng.uniform(0.5, 2, n)
    X[:, 0] = np.arange(n) == 1  # constant without row 1
    X[2, 1] = 1e4
    sample = Sample.from_data(DataArrays(X, y, weights), intercept=intercept)
    compute_residuals = make_ridge_loo_function(
        sample, np.arange(shape[1]), sample.sd[:-1] ** 2, LAMS, np.ones(n), True
    )
    residuals = compute_residuals(np.arange(n))
    needs_refit = np.isnan(residuals).any(axis=1)
    assert np.flatnonzero(needs_refit).tolist() == ([2] if intercept else [1, 2])
    for row in np.flatnonzero(~needs_refit):
        assert_allclose(
            residuals[row], compute_refit_residuals(X, y, weights, intercept, row), 1e-8
        )


@pytest.mark.parametrize("outlier", [0, 1e6])
def test_extended_default_grid_equals_plain_loop(outlier):
    X, y = regression(12, 40)
    y = y + X[:, 0] * 20
    X[:, 1:30] += 5 * X[:, :1]
    X[4, 35] += outlier
    y[7] += outlier
    table = lf.ridge(X, y, cv="loo").table
    assert outlier or len(table) > 100
    fit = partial(lf.ridge, "y ~ .", lam=table["lam"].to_numpy())
    assert_allclose(table["cv_error"], plain_loop(fit, as_table(X, y), np.arange(12))[1], 1e-8)
