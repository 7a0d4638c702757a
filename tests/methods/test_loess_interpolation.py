"""Interpolated loess fits against exact ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leanfit as lf
from leanfit.solvers.loess import multivariate
from leanfit.solvers.loess.direct import DirectSolver

ROW_COUNT = 4000
DRAWS = {
    "uniform": lambda rng, n, p: rng.random((n, p)),
    "skewed": lambda rng, n, p: rng.lognormal(0, 1.5, (n, p)),
    "clustered": lambda rng, n, p: rng.random((n, p)) + 50 * (rng.random((n, p)) < 0.3),
    "tied": lambda rng, n, p: 1.0 * rng.integers(0, 80, (n, p)),
    "zero-inflated": lambda rng, n, p: rng.random((n, p)) * (rng.random((n, 1)) < 0.6),
    "discrete": lambda rng, n, p: np.column_stack([rng.integers(0, 6, n), rng.random((n, p - 1))]),
}


@pytest.fixture(autouse=True)
def lower_exact_limit(monkeypatch):
    """Small neighborhoods are quick to check, and their fits are the hardest to interpolate."""
    monkeypatch.setattr(multivariate, "MAX_EXACT_NEIGHBORS", dict.fromkeys((2, 3, 4), 900))


def simulate(draw="uniform", predictors=2, n=ROW_COUNT):
    rng = np.random.default_rng(0)
    X = DRAWS[draw](rng, n, predictors)
    ranks = X.argsort(axis=0).argsort(axis=0) / n
    return X, np.sin(5 * ranks[:, 0]) * np.cos(3 * ranks[:, -1]) + 0.5 * rng.standard_normal(n)


def assert_within_tolerance(X, y, tolerance=0.01, **options):
    """At rows, near rows, and throughout a box that exceeds their range."""
    rng = np.random.default_rng(1)
    near = X[:300] + 0.03 * X.std(axis=0) * rng.standard_normal(X[:300].shape)
    box = X.min(axis=0) + np.ptp(X, axis=0) * rng.uniform(-0.2, 1.2, near.shape)
    targets = np.vstack([X[:1500], near, box])
    smoother, exact = (lf.loess(X, y, tolerance=value, **options) for value in (tolerance, 0))
    actual, expected = smoother.predict(targets, se=True), exact.predict(targets, se=True)
    errors = np.abs(actual.fit - expected.fit) / np.std(y[:1500] - expected.fit[:1500])
    assert 1e-6 < errors.max() <= tolerance
    assert errors.median() < tolerance / 10
    assert_allclose(actual.se, expected.se, 2 * tolerance)
    assert smoother.df == pytest.approx(exact.df, 2 * tolerance)


@pytest.mark.parametrize("draw", DRAWS)
def test_default_error_is_within_tolerance(draw):
    assert_within_tolerance(*simulate(draw))


@pytest.mark.parametrize(
    ("predictors", "options"),
    [
        (2, {"tolerance": 0.002, "span": 1.5}),
        (2, {"tolerance": 0.05, "span": 0.25, "degree": 0}),
        (3, {"degree": 1}),
        (4, {"tolerance": 0.05, "degree": 1}),
    ],
)
def test_error_is_within_tolerance_for_other_settings(predictors, options):
    assert_within_tolerance(*simulate(predictors=predictors), **options)


def test_error_is_within_tolerance_in_robustness_iterations():
    X, y = simulate()
    y[::50] += 30
    weights = np.ones(len(y))
    for _ in range(2):
        assert_within_tolerance(X, y, weights=weights)
        residuals = y - lf.loess(X, y, weights=weights).predict(X)
        weights = np.maximum(1 - (residuals / (6 * np.median(np.abs(residuals)))) ** 2, 1e-3) ** 2


def test_exact_fit_count_does_not_grow_with_rows(monkeypatch):
    fit_targets, counts = DirectSolver.fit_targets, []

    def count_targets(solver, targets, variance):
        counts.append(targets.shape[1])
        return fit_targets(solver, targets, variance)

    monkeypatch.setattr(DirectSolver, "fit_targets", count_targets)
    for n in (8000, 32_000):
        counts.clear()
        lf.loess(*simulate(n=n))
        assert sum(counts) < 1200


def test_prediction_is_independent_of_other_targets_threads_and_saving(tmp_path):
    X, y = simulate("skewed")
    smoother = lf.loess(X, y, tolerance=0.05, n_jobs=2)
    expected = smoother.predict(X, se=True)
    assert lf.loess(X, y, tolerance=0.05, n_jobs=1).table.equals(smoother.table)
    smoother.save(tmp_path / "smoother.json")
    loaded = lf.load(tmp_path / "smoother.json")
    assert loaded.tolerance == 0.05
    assert_allclose(loaded.predict(X[:5], se=True), expected[:5], 0, 1e-8)


@pytest.mark.parametrize("slope", [0, 3])
def test_quadratic_response_is_reproduced(slope):
    X = simulate()[0]
    y = 2 + slope * X[:, 0] * X[:, 1]
    assert_allclose(lf.loess(X, y).predict(X), y, 0, 1e-7)


def test_far_target_and_far_row_are_fitted_exactly():
    X, y = simulate()
    X[0] = 1e7
    targets = np.array([X[0], [-1e9, 0.5]])
    expected = lf.loess(X, y, tolerance=0).predict(targets)
    assert_allclose(lf.loess(X, y).predict(targets), expected, 1e-6)


def test_cross_validation_error_matches_exact_fits():
    X, y = simulate(n=3300)
    actual, expected = (lf.loess(X, y, cv=3, tolerance=value).table for value in (0.01, 0))
    assert actual.cv_error[0] != expected.cv_error[0]
    pd.testing.assert_frame_equal(actual, expected, rtol=2e-3)


def test_summary_states_interpolation_only_where_it_applies(monkeypatch):
    monkeypatch.undo()
    X, y = simulate(n=7000)
    assert "within 0.01 residual sd" in lf.loess(X, y).summary()
    for smoother in (lf.loess(X[:5000], y[:5000], 1), lf.loess(X, y, 0.1), lf.loess(X[:, :1], y)):
        assert "interpolated" not in smoother.summary()


def test_negative_tolerance_is_refused():
    with pytest.raises(lf.InputError, match="tolerance must be a number at least 0"):
        lf.loess(*simulate(n=50), tolerance=-1)
