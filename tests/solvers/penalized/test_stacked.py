"""Stacked folds against one public call for each training set."""

import numpy as np
import pytest

import leanfit as lf
from leanfit.methods.penalized.method import PenalizedRegression
from leanfit.methods.penalized.nested_ridge import tune_stacked_ridge
from leanfit.solvers.eigen import solve_shifted_systems
from leanfit.solvers.fold_stack import FoldStack
from leanfit.solvers.penalized.closed_form import solve_ridge_systems

ROW_COUNT = 60
LABELS = np.arange(ROW_COUNT) % 4
LAMS = [0.02, 1.0, 0.2, 0.2]


def make_data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROW_COUNT, 6)) * [1, 10, 0.1, 1, 1, 1] + [0, 5, 0, 1, 0, 0]
    X[:, 5] = LABELS == 0  # constant in one training set
    return X, X[:, :3] @ [1, 0.1, -8] + rng.standard_normal(ROW_COUNT), rng.uniform(1, 3, ROW_COUNT)


def compute_expected_error(X, y, weights, **options):
    total = 0
    for label in np.unique(LABELS):
        test = label == LABELS
        path = lf.elastic_net(X[~test], y[~test], weights=weights[~test], **options)
        total += weights[test] @ (path.predict(X[test]).T - y[test]).T ** 2
    return np.asarray(total) / weights.sum()


@pytest.mark.parametrize("alpha", [0, 0.5, 1, [0, 1]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": False},
        {"standardize": False, "lam_scale": "rss"},
        {"lower": 0, "upper": 0.5},
        {"penalty_factor": [0, 1, 2, np.inf, 1, 1]},
    ],
)
def test_stacked_cv_error_equals_separate_fits(alpha, options, monkeypatch):
    X, y, weights = make_data()
    options = {"alpha": alpha, "lam": LAMS, **options}
    expected = compute_expected_error(X, y, weights, **options)
    monkeypatch.setattr("leanfit.methods.penalized.method.PenalizedRegression.solve_fold", None)
    path = lf.elastic_net(X, y, weights=weights, cv=LABELS, **options)
    np.testing.assert_allclose(path.table["cv_error"], expected, rtol=1e-7)


@pytest.mark.parametrize("alpha", [0, 1])
def test_stacked_cv_error_of_nearly_exact_fit_keeps_its_digits(alpha):
    X, _, weights = make_data()
    X, options = X[:, :5], {"alpha": alpha, "lam": [1e-6]}
    expected = compute_expected_error(X, X[:, 0], weights, **options)
    path = lf.elastic_net(X, X[:, 0], weights=weights, cv=LABELS, **options)
    np.testing.assert_allclose(path.table["cv_error"], expected, rtol=1e-5)


def test_outlier_in_test_fold_does_not_change_training_moments():
    X, y, _ = make_data()
    X[0, 0] = 1e15
    stack = FoldStack(lf.lasso(X, y, cv=LABELS, n_lam=2).design.sample)
    np.testing.assert_allclose(stack.sd[0, :-1], X[LABELS != 0].std(axis=0), rtol=1e-12)


@pytest.mark.parametrize("size", [1, 2, 7, 140])
def test_shifted_systems_equal_direct_solutions(size):
    rng, shifts = np.random.default_rng(size), np.array([1e9, 1.0, 1e-3])
    root = rng.standard_normal((min(size, 100), size))
    matrix, vector = root.T @ root, rng.standard_normal(size)
    solutions, traces = solve_shifted_systems(matrix[None].copy(), vector[None].copy(), shifts)
    for shift, solution, trace in zip(shifts, solutions[0], traces[0], strict=True):
        inverse = np.linalg.inv(matrix + shift * np.eye(size))
        np.testing.assert_allclose(solution, inverse @ vector, rtol=1e-7)
        np.testing.assert_allclose(trace, np.trace(inverse @ matrix), rtol=1e-9)


@pytest.mark.parametrize("noise", [1e-3, 1, 30])  # the least extends the initial fit's grid
@pytest.mark.parametrize(
    "options",
    [
        {"gamma": [1, 2]},
        {"intercept": False, "standardize": False},
        {"penalty_factor": [3, 1, 2, np.inf, 1, 1]},
        {"init": "lasso", "lower": 0},
    ],
)
def test_stacked_adaptive_lasso_equals_fold_by_fold_fits(noise, options, monkeypatch):
    X, y, weights = make_data()
    y = X[:, 0] + X[:, 1] + noise * y
    actual = lf.adaptive_lasso(X, y, weights=weights, cv=LABELS, n_lam=8, **options)
    monkeypatch.setattr("leanfit.solvers.fold_stack.MAX_STACKED_COLUMNS", 0)
    expected = lf.adaptive_lasso(X, y, weights=weights, cv=LABELS, n_lam=8, **options)
    np.testing.assert_allclose(actual.cv.error, expected.cv.error, rtol=1e-7)


def test_nested_ridge_of_a_fold_ignores_its_test_rows():
    X, y, _ = make_data()

    def fit_first_fold(y):
        path = lf.ridge(X, y, cv=LABELS)
        ridge = PenalizedRegression("ridge", alpha=(0.0,))
        return tune_stacked_ridge(ridge, FoldStack(path.design.sample), path.design.layout)[0]

    np.testing.assert_allclose(fit_first_fold(y + 50 * (LABELS == 0) * X[:, 4]), fit_first_fold(y))


@pytest.mark.parametrize("lam", [1e-30, 1e-17, 1e-12])
def test_tiny_ridge_penalty_is_solved_from_gram_matrix_only_at_full_rank(lam):
    X = np.random.default_rng(0).standard_normal((30, 4)) * [1, 1, 1, 0]
    singular = np.column_stack([X[:, :3], X[:, :3].sum(axis=1)])
    for columns, is_accepted in ((X, True), (singular, False)):
        gram = columns.T @ columns
        solved = solve_ridge_systems(gram[None].copy(), gram[None, 0].copy(), np.array([lam]))
        assert (solved is not None) == (is_accepted and lam > 1e-20)
