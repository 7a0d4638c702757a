"""A large X is borrowed and checksummed, not copied. No result may depend on that."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import leanfit as lf
from leanfit.data import building

CALLS = {
    "knockoffs": lambda X, y: lf.select_by_knockoffs(X, y).table,
    "stability": lambda X, y: lf.select_stable_terms(X, y).table,
    "effect": lambda X, y: lf.estimate_effect(X, y, treatment=0).table,
    "averaging": lambda X, y: lf.average_models(X, y).table,
    "inference": lambda X, y: lf.lasso(X, y, cv=3).select().infer("debiased").table,
    "report": lambda X, y: lf.report(X, y, cv=2).table,
}


@pytest.mark.parametrize("name", CALLS)
def test_result_equals_that_of_a_copied_matrix(name, rng, monkeypatch):
    X = rng.standard_normal((80, 5))
    y = X[:, 0] - X[:, 1] + rng.standard_normal(80)
    expected = CALLS[name](X, y)
    monkeypatch.setattr(building, "_MAX_COPY_SIZE", 0)
    pd.testing.assert_frame_equal(CALLS[name](X, y), expected)


@pytest.mark.parametrize("convert", [np.array, sparse.csc_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_small_matrix_may_change_after_cross_validation(family, convert, rng):
    values = rng.normal(size=(80, 4))
    X, y = convert(values), 1.0 * (values[:, 0] > rng.normal(size=80))
    path, expected = (lf.lasso(A, y, family=family, cv=3) for A in (X, convert(values)))
    (X.data if sparse.issparse(X) else X)[:] = 0
    pd.testing.assert_frame_equal(path.table, expected.table)
    fit, expected_fit = path.select(lam=0.0123), expected.select(lam=0.0123)
    pd.testing.assert_series_equal(fit.fitted_values, expected_fit.fitted_values)
    assert fit.coef.iloc[1] > 0
