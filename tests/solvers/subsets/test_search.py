"""Best subsets against full enumeration, with size and time limits."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard
from subset_oracles import BruteForceSearch, make_random_design, simulate_ar1
from support import read

import leanfit as lf
from leanfit.solvers.subsets import dropping_tree, search, subtrees

ALIASED = read("aliased")


@pytest.fixture
def general_search(monkeypatch):
    """Run small problems through the search for large ones, with its relaxation."""
    monkeypatch.setattr(dropping_tree, "_MAX_COLUMNS", 0)
    monkeypatch.setattr(subtrees, "_MIN_RELAXED_WIDTH", 0)


@pytest.fixture(params=["dropping tree", "general"])
def both_searches(request):
    if request.param == "general":
        request.getfixturevalue("general_search")


@pytest.fixture
def tiny_tasks(monkeypatch, general_search):
    """Make even a small search stop and resume many times."""
    monkeypatch.setattr(search, "_FIRST_TASK_WORK", 1.0)
    monkeypatch.setattr(search, "_TASK_WORK", 1.0)
    monkeypatch.setattr(subtrees, "_STACK_BYTES", 1)


def check_against_enumeration(seed):
    formula, data, options = make_random_design(seed)
    rng = np.random.default_rng(seed)
    nbest = int(rng.choice([1, 1, 3, 20]))
    path = lf.best_subsets(formula, data, nbest=nbest, **options)
    reference = BruteForceSearch(path.design, options["by"], options["force_in"])
    expected = reference.find_best_models(nbest, options["max_size"])
    table = path.table
    assert path.optimal
    assert list(table["size"]) == [size for size, _, _ in expected]
    assert list(table["terms"]) == [reference.get_labels(model) for _, _, model in expected]
    np.testing.assert_allclose(table["rss"], [rss for _, rss, _ in expected], 1e-8, 1e-18)
    for row, (_, _, model) in enumerate(expected):
        np.testing.assert_allclose(path.coefs.iloc[row], reference.compute_coefs(model), 1e-6, 1e-7)


@pytest.mark.parametrize("seed", range(60))
def test_best_subsets_match_enumeration(seed, both_searches):
    check_against_enumeration(seed)


@pytest.mark.parametrize("seed", range(60, 80))
def test_search_split_into_tasks_matches_enumeration(seed, tiny_tasks):
    check_against_enumeration(seed)


def compute_qr_rss(X, y, columns):
    """By Householder QR of the centered columns."""
    block = np.column_stack([X[:, list(columns)], y])
    return np.linalg.qr(block - block.mean(axis=0), mode="r")[-1, -1] ** 2


def enumerate_rss(X, y, sizes, nbest=1):
    subsets = (combinations(range(X.shape[1]), size) for size in sizes)
    return np.concatenate(
        [sorted(compute_qr_rss(X, y, s) for s in same)[:nbest] for same in subsets]
    )


@pytest.mark.parametrize(("rho", "effects"), [(0, 0), (0.5, 4), (0.95, 6), (-0.8, 13)])
def test_bounds_never_prune_a_best_model(rho, effects, both_searches):
    X, y = simulate_ar1(30, 13, rho, effects)
    table = lf.best_subsets(X, y, nbest=2).table
    np.testing.assert_allclose(table["rss"], enumerate_rss(X, y, range(14), 2), 1e-9)


def simulate_factors(n, p, seed):
    """Columns that share five latent factors, a quarter of them with effects."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 5)) @ rng.normal(size=(5, p)) / np.sqrt(5)
    signal = X[:, : p // 4] @ rng.choice([-1, 1], p // 4)
    return X, signal + signal.std() * rng.normal(size=n)


@pytest.mark.parametrize("seed", range(12))
def test_relaxation_does_not_change_the_best_models(seed, monkeypatch, general_search):
    X, y = simulate_factors([50, 300][seed % 2], 30, seed)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, f=np.resize(list("abcd"), len(y)))
    extra = ["", "+ x0:x1 + x2:f", "+ I(x3 - x9) + I(2 * x1)", "+ I(x3 + 1e-5 * x4^2)"][seed % 4]
    options = {"nbest": 1 + seed % 3, "force_in": ["x20"] if seed > 8 else []}
    tables = []
    for width in (0, 1000):
        monkeypatch.setattr(subtrees, "_MIN_RELAXED_WIDTH", width)
        tables.append(lf.best_subsets(f"y ~ . {extra}", data, **options).table)
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)


def test_hundred_correlated_columns_are_proven_in_few_tasks(monkeypatch):
    tasks = []
    monkeypatch.setattr(
        search, "search_subtree", lambda *args: tasks.append(args) or subtrees.search_subtree(*args)
    )
    assert lf.best_subsets(*simulate_factors(1000, 100, 0)).optimal
    assert len(tasks) < 1000


def test_dropping_tree_falls_back_after_its_node_limit(monkeypatch):
    X, y = simulate_ar1(40, 21, effects=0)
    table = lf.best_subsets(X, y, nbest=1500, min_size=9, max_size=10).table
    monkeypatch.setattr(dropping_tree, "_MAX_COLUMNS", 0)
    expected = lf.best_subsets(X, y, nbest=1500, min_size=9, max_size=10).table
    pd.testing.assert_frame_equal(table, expected)


def test_orthogonal_columns_with_equal_effects_tie_by_name(both_searches):
    columns = hadamard(16)[:, 1:].astype(float)
    table = lf.best_subsets(columns[:, :7], columns[:, :8].sum(axis=1), nbest=4).table
    names = [f"x{j}" for j in range(7)]
    expected = [terms for size in range(8) for terms in list(combinations(names, size))[:4]]
    assert list(table["terms"]) == expected


def test_wide_data_matches_enumeration():
    X, y = simulate_ar1(15, 32, 0.7)
    table = lf.best_subsets(X, y, max_size=3, nbest=4).table
    np.testing.assert_allclose(table["rss"], enumerate_rss(X, y, range(4), 4), 1e-9)


def test_pairs_are_found_across_blocks_of_columns(monkeypatch):
    monkeypatch.setattr(subtrees, "_BLOCK_SIZE", 5)
    X, y = simulate_ar1(20, 33)
    table = lf.best_subsets(X, y, max_size=2, nbest=30).table
    np.testing.assert_allclose(table["rss"], enumerate_rss(X, y, range(3), 30), 1e-9)


def test_raw_polynomial_rss_matches_qr(both_searches):
    x = np.linspace(1, 9, 80)
    X, y = x[:, None] ** np.arange(1, 11), np.sin(x) + 0.01 * simulate_ar1(80, 1, effects=0)[1]
    table = lf.best_subsets(X, y, nbest=3).table
    np.testing.assert_allclose(table["rss"], enumerate_rss(X, y, range(11), 3), 1e-6)


@pytest.mark.parametrize("noise", [1e-2, 1e-4, 1e-6])
def test_nearly_collinear_rss_matches_qr(noise, both_searches):
    X, y = simulate_ar1(40, 12, rho=0.9)
    X = X[:, :1] + noise * X
    table = lf.best_subsets(X, y, nbest=3, max_size=5).table
    np.testing.assert_allclose(table["rss"], enumerate_rss(X, y, range(6), 3), 1e-8)


def test_nearly_exact_fit_rss_matches_qr(both_searches):
    X, y = simulate_ar1(50, 10, noise=1e-9)
    table = lf.best_subsets(X, y, nbest=3).table
    np.testing.assert_allclose(table["rss"], enumerate_rss(X, y, range(11), 3), 1e-5)


def test_exact_fits_tie_and_aic_selects_the_smallest():
    X, _ = simulate_ar1(100, 45)
    path = lf.best_subsets(X, X[:, 7] - 2 * X[:, 30])
    assert path.table["terms"][4] == ("x0", "x1", "x7", "x30")
    assert (path.table["rss"][2:] == 0).all()
    assert path.select("aic").selected == ["x7", "x30"]


def test_wide_data_path_stops_at_the_rank():
    path = lf.best_subsets(*simulate_ar1(8, 14))
    assert list(path.table["size"]) == list(range(8))
    assert path.table["terms"][7] == tuple(f"x{j}" for j in range(7))
    assert "rank, 7" in str(path)


@pytest.mark.parametrize("nbest", [1, 3])
def test_result_is_invariant_to_column_order_scale_and_offset(nbest):
    rng = np.random.default_rng(nbest)
    expected = lf.best_subsets("Y ~ .", ALIASED, nbest=nbest)
    assert expected.aliased == ["V21", "V22"]
    assert "rank ends the path at size 20" in str(expected)
    assert "V21 depends on V20; V22 depends on V2" in str(expected)
    assert expected.select(size=5).criteria["rss"] == pytest.approx(116.134, abs=5e-4)
    changed = (ALIASED * 10.0 ** rng.integers(-8, 9, 23)).assign(Y=ALIASED["Y"])
    changed["V3"] = ALIASED["V3"] + 1e9
    path = lf.best_subsets("Y ~ .", changed[rng.permutation(changed.columns)], nbest=nbest)
    assert list(map(set, path.table["terms"])) == list(map(set, expected.table["terms"]))
    np.testing.assert_allclose(path.table["rss"], expected.table["rss"], 1e-7)


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [4, 1, 2, 3, 0]])
def test_duplicate_column_with_large_offset_is_dependent(order):
    X, y = simulate_ar1(40, 4)
    path = lf.best_subsets(np.column_stack([X, X[:, 0] + 1e9])[:, order], y, nbest=10)
    assert not any({"x0", "x4"} <= set(terms) for terms in path.table["terms"])
    assert path.table["size"].max() == 4


def test_result_is_independent_of_thread_count():
    X, y = simulate_ar1(120, 42, effects=0)
    X[:, 41] = X[:, 0] - X[:, 1]
    one, two = (lf.best_subsets(X, y, nbest=2, n_jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one.table, two.table, check_exact=True)
    pd.testing.assert_frame_equal(
        one.coefs, pickle.loads(pickle.dumps(two)).coefs, check_exact=True
    )


def test_timeout_returns_valid_lower_bounds():
    X, y = simulate_ar1(100, 60, effects=0)
    timed_out, exact = lf.best_subsets(X, y, time_limit=1e-9), lf.best_subsets(X, y, time_limit=600)
    assert exact.optimal and "bound" not in exact.table
    assert not timed_out.optimal and "not proven" in str(timed_out)
    assert (timed_out.table["bound"] <= exact.table["rss"] * (1 + 1e-9)).all()
    assert timed_out.table["bound"].min() >= exact.table["rss"].min() * (1 - 1e-9)
    assert (timed_out.table["rss"] <= lf.stepwise(X, y).table["rss"] * (1 + 1e-9)).all()


@pytest.mark.parametrize("n", [8, 40])
def test_column_reordering_for_large_models_preserves_fits(n, monkeypatch, general_search):
    X, y = simulate_ar1(n, 12)
    expected = lf.best_subsets(X, y, nbest=2)
    monkeypatch.setattr(search, "_REORDER_MIN_SIZE", 0)
    path = lf.best_subsets(X, y, nbest=2)
    pd.testing.assert_frame_equal(path.table, expected.table, rtol=1e-9)
    pd.testing.assert_frame_equal(path.coefs, expected.coefs, rtol=1e-9)


def test_interaction_with_empty_cell_is_selectable():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": rng.choice(list("abc"), 90), "t": rng.choice(list("uvw"), 90)})
    data = data.assign(y=rng.normal(size=90)).query("not (s == 'a' and t == 'v')")
    last = lf.best_subsets("y ~ s * t", data).table.iloc[-1]
    assert (last["size"], last["terms"]) == (7, ("s", "t", "s:t"))
    assert last["rss"] == pytest.approx(
        data.groupby(["s", "t"])["y"].var(ddof=0) @ data.value_counts(["s", "t"])
    )


@pytest.mark.parametrize("method", [lf.best_subsets, lf.stepwise])
class TestBothSearches:
    def test_empty_and_constant_columns_are_ignored(self, method):
        X, y = simulate_ar1(30, 4)
        assert list(method(X[:, :0], y, cv=3).table["size"]) == [0]
        constant = method(X, np.full(30, 2.5), cv=3)
        assert constant.coefs.to_numpy().tolist() == [[2.5, 0, 0, 0, 0]]
        padded = method(np.column_stack([X, np.full(30, 7.0), np.zeros(30)]), y)
        np.testing.assert_allclose(padded.table["rss"], method(X, y).table["rss"])
        assert padded.aliased == ["x4", "x5"]

    def test_no_intercept_matches_least_squares(self, method):
        X, y = simulate_ar1(30, 3)
        X, y = np.column_stack([X + 1, np.ones(30)]), y + 5
        path = method(X, y, intercept=False)
        assert path.table["rss"][0] == pytest.approx(y @ y)
        np.testing.assert_allclose(path.coefs.iloc[4], [0, *np.linalg.lstsq(X, y)[0]])

    @pytest.mark.parametrize("force_in", [(), ["x3"]])
    def test_rank_deficient_fold_uses_its_largest_model(self, method, force_in):
        X, y = simulate_ar1(30, 4)
        X[1:, 3] = 0
        folds, squared_errors = np.arange(30) % 3, np.zeros(5)
        for fold in range(3):
            train, test = folds != fold, folds == fold
            path = method(X[train], y[train], force_in=force_in)
            rows = path.table["size"].searchsorted(np.arange(5), side="right") - 1
            squared_errors += ((path.predict(X[test])[:, rows] - y[test, None]) ** 2).sum(axis=0)
        table = method(X, y, cv=folds, force_in=force_in).table
        np.testing.assert_allclose(table["cv_error"], squared_errors[table["size"]] / 30)

    def test_refit_by_size_matches_full_search(self, method):
        credit = lf.datasets.load("credit")
        path, other = method("Balance ~ .", credit), method("Balance ~ .", credit[:60])
        for size in set(path.table["size"]) & set(other.table["size"]):
            refitted = path.select(size=size).refit(credit[:60])
            np.testing.assert_allclose(refitted.coef, other.select(size=size).coef)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"force_in": "x11"}, "x11"),
            ({"force_in": ["x0", "x1"], "max_size": 1}, "adds 2 columns"),
            ({"by": "terms"}, "Did you mean 'term'"),
            ({"max_size": -1}, "max_size"),
        ],
    )
    def test_invalid_arguments_raise_input_error(self, method, options, message):
        with pytest.raises(lf.InputError, match=message):
            method(*simulate_ar1(20, 4), **options)


def test_cv_matches_nbest_models_by_rank_across_folds():
    X, y = simulate_ar1(30, 5)
    folds, squared_errors = np.arange(30) % 3, 0
    for fold in range(3):
        path = lf.best_subsets(X[folds != fold], y[folds != fold], nbest=3, min_size=2)
        squared_errors += ((path.predict(X[folds == fold]) - y[folds == fold, None]) ** 2).sum(
            axis=0
        )
    table = lf.best_subsets(X, y, nbest=3, min_size=2, cv=folds).table
    assert table["size"][0] == 2
    np.testing.assert_allclose(table["cv_error"], squared_errors / 30)


def test_min_size_above_rank_returns_largest_feasible_size():
    path = lf.best_subsets("Y ~ .", ALIASED, min_size=21)
    assert list(path.table["size"]) == [20]
    assert "nearest" in str(path)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((600, 500), {}, "time_limit"),
        ((50, 400), {"max_size": 10}, "too large"),
        ((20, 4), {"min_size": 3, "max_size": 2}, "above `max_size=2`"),
        ((20, 4), {"min_size": 5}, "exceeds the 4 columns"),
        ((20, 4), {"nbest": 0}, "nbest"),
        ((20, 4), {"time_limit": 0}, "time_limit"),
    ],
)
def test_infeasible_search_raises_input_error(shape, options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.best_subsets(*simulate_ar1(*shape), **options)
