"""Moments of groups of rows, against NumPy on the rows themselves."""

import numpy as np
import pytest

import leanfit as lf
from leanfit.solvers.moments import MIN_PACKED_COLUMNS
from leanfit.solvers.sample import DataArrays, Sample


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((900, MIN_PACKED_COLUMNS)) + 3
    return DataArrays(X, X[:, 0] + rng.standard_normal(900), rng.uniform(1, 2, 900))


@pytest.mark.parametrize("group_count", [3, 30])
def test_packed_groups_merge_to_the_moments_of_their_rows(data, group_count):
    groups = [np.arange(group, 900, group_count) for group in range(group_count)]
    whole, make_pairs = Sample.from_data(data).split_groups(groups)
    whole.precompute_moments()
    assert all(moments.is_packed for moments in whole.parts[0][0].known["gram"])
    for sample in (whole, *next(make_pairs())):
        rows = np.column_stack([data.X, data.y])[sample.rows]
        expected = np.cov(rows.T, aweights=data.weights[sample.rows], ddof=0)
        np.testing.assert_allclose(sample.sd**2, expected.diagonal())
        block, _ = sample.compute_scaled_gram(np.arange(sample.p), np.ones(sample.p))
        np.testing.assert_allclose(block / sample.total_weight, expected[:-1, :-1], atol=1e-12)
        np.testing.assert_allclose(sample.gram / sample.total_weight, expected, atol=1e-12)


@pytest.mark.parametrize("method", [lf.lasso, lf.ridge])
def test_cv_error_from_packed_groups_equals_separate_fits(data, method):
    X, y, labels = data.X, data.y, np.arange(900) % 3
    residuals = [
        method(X[~test], y[~test], lam=0.1).select(index=0).predict(X[test]) - y[test]
        for test in (labels == label for label in range(3))
    ]
    path = method(X, y, lam=0.1, cv=labels)
    np.testing.assert_allclose(path.cv.error, np.mean(np.square(residuals)), rtol=1e-8)
