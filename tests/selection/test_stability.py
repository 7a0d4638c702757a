import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import lars_path
from support import as_table, close, regression

import leanfit as lf
from leanfit.selection import stability
from leanfit.solvers.homotopy import find_entry_orders


@pytest.fixture
def recorded_halves(monkeypatch):
    recorded, find_entry_terms = [], stability.find_entry_terms

    def record_halves(method, sample, layout, halves, q):
        recorded.extend(halves)
        return find_entry_terms(method, sample, layout, halves, q)

    monkeypatch.setattr(stability, "find_entry_terms", record_halves)
    return recorded


@pytest.mark.parametrize(
    ("term_count", "q", "threshold", "expected"),
    [(100, 10, 0.75, 1.02), (100, 10, 0.9, 0.431), (57, 5, 0.6, 1.15)],
)
def test_bound_equals_stabs(term_count, q, threshold, expected):
    """The expected values are from stabsel_parameters() in stabs 0.7-1, which prints 3 digits."""
    close(stability.compute_false_selection_bound(term_count, q, threshold, 50), expected, 5e-3)


@pytest.mark.parametrize("term_count", [1, 2, 3, 8, 30, 100, 5000])
def test_default_q_and_threshold_meet_the_bound(term_count):
    q, threshold = stability.choose_q_and_threshold(term_count, None, None, 1.0, 50)
    assert stability.compute_false_selection_bound(term_count, q, threshold, 50) <= 1


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_frequencies_equal_a_loop_over_fine_lasso_paths(recorded_halves, convert):
    X, y = regression(80, 12, noise=2)
    result = lf.select_stable_terms(convert(X), y, q=2, threshold=0.8, n_pairs=4, n_jobs=1)
    expected = np.zeros(12)
    for rows in recorded_halves:
        is_active = lf.lasso(X[rows], y[rows], n_lam=400).coefs.to_numpy()[:, 1:] != 0
        expected[np.argsort(is_active.argmax(axis=0))[:2]] += 1 / 8
    close(result.table["frequency"], expected)
    for first, second in zip(recorded_halves[::2], recorded_halves[1::2], strict=True):
        assert sorted([*first, *second]) == list(range(80))


@pytest.mark.parametrize(("n", "p", "q"), [(60, 200, 25), (80, 20, 20), (16, 100, 30)])
def test_entry_orders_equal_those_of_lars(rng, n, p, q):
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 3)) @ rng.standard_normal((3, p))
    y = X[:, :5].sum(axis=1) + rng.standard_normal(n)
    weights = rng.uniform(0.5, 2, (8, n)) * (rng.random((8, n)) < 0.7)
    weights /= weights.sum(axis=1, keepdims=True)
    for w, order in zip(weights, find_entry_orders(X, y, weights, q, 1e-3), strict=True):
        Z = (X - w @ X) * np.sqrt(w)[:, None]
        lams, _, path = lars_path(
            Z / np.linalg.norm(Z, axis=0), (y - w @ y) * np.sqrt(w), method="lasso"
        )
        is_active = path[:, 1:][:, lams[:-1] > 1e-3 * lams[0]] != 0
        entered = np.flatnonzero(is_active.any(axis=1))
        assert order.tolist() == entered[is_active[entered].argmax(axis=1).argsort()][:q].tolist()


def test_duplicate_columns_enter_once_and_a_constant_response_selects_nothing():
    X, y = regression(100, 15)
    keywords = {"q": 12, "threshold": 0.8, "n_pairs": 10}
    frequencies = lf.select_stable_terms(np.hstack([X, 3 - X]), y, **keywords).table["frequency"]
    expected = lf.select_stable_terms(X, y, **keywords).table["frequency"]
    close(frequencies.to_numpy().reshape(2, -1).sum(axis=0), expected)
    assert not lf.select_stable_terms(X, np.ones(100), **keywords).table["frequency"].any()


def test_subsample_is_not_padded_to_q(rng):
    X = rng.standard_normal((60, 10))
    result = lf.select_stable_terms(X, 2 * X[:, 3], q=4, threshold=0.9, n_pairs=3)
    assert result.table["frequency"].tolist() == [0, 0, 0, 1, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("keyword", ["cluster", "time_order"])
def test_halves_keep_clusters_and_periods_whole(keyword, recorded_halves):
    labels = np.arange(90) // 10
    data = as_table(*regression(90)).assign(label=labels)
    lf.select_stable_terms("y ~ .", data, n_pairs=3, **{keyword: "label"})
    assert all(set(np.bincount(labels[rows])) <= {0, 10} for rows in recorded_halves)
    assert len(recorded_halves) == 6


def test_mean_false_count_is_within_the_bound():
    results = [lf.select_stable_terms(*regression(100, 40, seed), n_pairs=10) for seed in range(10)]
    assert np.mean([len(set(r.selected) - {"x0", "x1", "x3"}) for r in results]) <= 1
    assert all({"x0", "x1"} <= set(result.selected) for result in results)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_constant_and_duplicate_columns_change_neither_q_nor_the_bound(convert):
    X, y = regression(100, 40)
    padded = np.hstack([X, X, 5 - 3 * X, np.zeros((100, 50)), np.full((100, 50), 0.1)])
    expected = lf.select_stable_terms(X, y, n_pairs=5)
    result = lf.select_stable_terms(convert(padded), y, n_pairs=5)
    assert (result.q, result.bound) == (expected.q, expected.bound)


def test_factor_is_selected_whole_for_a_binary_response(rng):
    data = pd.DataFrame(rng.standard_normal((300, 15))).add_prefix("x")
    data["f"] = rng.choice(list("abcd"), 300)
    data["y"] = data["f"].isin(["b", "d"]) * 3 + rng.logistic(size=300) > 1.5
    result = lf.select_stable_terms("y ~ .", data, family="binomial", n_pairs=5)
    assert "f" in result.selected
    assert len(result.table) == 16
    assert result.plot().lines


def test_unreachable_bound_is_input_error():
    with pytest.raises(lf.InputError, match="Lower `q=`"):
        lf.select_stable_terms(*regression(60, 20), q=19, max_false=0.01)
