import numpy as np
import pandas as pd
import pytest
from support import as_table, close, regression

import leanfit as lf
from leanfit.runtime.threads import execution_context
from leanfit.selection.knockoffs import find_threshold
from leanfit.solvers.knockoffs import FixedXSampler, GaussianSampler
from leanfit.solvers.sparse_whitening import fit_whitener
from leanfit.solvers.spike_and_slab import estimate_inclusion


def simulate(n, p, seed, effect_count=12, correlation=0.5):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    is_true = rng.permutation(p) < effect_count
    beta = is_true * rng.choice([-1, 1], p) * 6 / np.sqrt(n)
    return X, X @ beta + rng.standard_normal(n), is_true


def normalize_columns(X):
    return (X - X.mean(axis=0)) / X.std(axis=0) / np.sqrt(len(X))


def test_fixed_x_knockoffs_have_the_gram_matrix_of_maximum_entropy(rng):
    Z = normalize_columns(regression(41, 20, seed=1)[0])
    knockoffs = FixedXSampler(Z, np.arange(20), np.full(41, 41**-0.5)).draw_knockoffs(rng)
    gram, difference = Z.T @ Z, Z.T @ (Z - knockoffs)
    s = difference.diagonal()
    close(knockoffs.T @ knockoffs, gram)
    close(difference, np.diag(s))
    assert np.abs(knockoffs.sum(axis=0)).max() < 1e-9
    close(s * np.linalg.inv(2 * gram - np.diag(s)).diagonal(), np.ones(20), 1e-2)


def test_gaussian_knockoffs_match_the_second_moments(rng):
    Z = normalize_columns(simulate(2500, 5, 1)[0])
    with execution_context():  # one BLAS thread, as in the public call
        sampler = GaussianSampler(Z)
        draws = np.array([sampler.draw_knockoffs(rng) for _ in range(20)])
    difference = Z.T @ (Z - draws.mean(axis=0))
    population = 0.5 ** np.abs(np.subtract.outer(range(5), range(5)))
    close((draws.mT @ draws).mean(axis=0), population, 0.03)
    close(difference, np.diag(difference.diagonal()), 0.05)


def test_wide_gaussian_knockoffs_keep_the_correlation_with_a_neighbor(rng):
    """If it is weaker than the original's, a null column beside an effect beats its knockoff."""
    Z = normalize_columns(simulate(100, 150, 1, correlation=0.8)[0])
    order = rng.permutation(150)
    knockoffs = GaussianSampler(Z[:, order]).draw_knockoffs(rng)[:, order.argsort()]
    expected = np.vecdot(Z[:, 1:], Z[:, :-1], axis=0).mean()
    assert np.vecdot(knockoffs[:, 1:], Z[:, :-1], axis=0).mean() == pytest.approx(
        expected, abs=0.02
    )


def make_sums(rng, n, count):
    parts = rng.standard_normal((n, 2 * count))
    sums = parts[:, :count] + parts[:, count:] + 0.2 * rng.standard_normal((n, count))
    return np.hstack([parts, sums])


def test_knockoff_of_a_sum_stays_near_the_sum_of_its_parts(rng):
    """A tree of correlations alone leaves the knockoff over twice as far from it."""
    X = make_sums(rng, 100, 50)
    sampler = GaussianSampler(normalize_columns(X))
    knockoffs = sampler.draw_knockoffs(rng) * X.std(axis=0) * 10
    assert np.median((knockoffs[:, 100:] - X[:, :50] - X[:, 50:100]).std(axis=0)) < 0.4
    assert not sampler.fits_tree


def test_whitener_equals_least_squares_on_the_parents(rng):
    Z = normalize_columns(make_sums(rng, 200, 10) + rng.standard_normal((200, 30)) / 2)
    whitener = fit_whitener(Z)[0].toarray()
    assert (np.count_nonzero(whitener, axis=0) == 3).sum() >= 10
    for j, column in enumerate(whitener.T):
        parents = np.setdiff1d(column.nonzero(), j)
        close(-column[parents] / column[j], np.linalg.lstsq(Z[:, parents], Z[:, j])[0])
    close(np.linalg.det(whitener) / whitener.diagonal().prod(), 1)  # it is triangular


def test_chain_fits_a_tree_and_latent_factor_does_not(rng):
    X = simulate(100, 150, 2, correlation=0.8)[0]
    assert GaussianSampler(normalize_columns(X)).fits_tree
    X = rng.standard_normal((100, 150)) + rng.standard_normal((100, 1))
    assert not GaussianSampler(normalize_columns(X)).fits_tree


def test_constant_response_of_wide_data_selects_nothing():
    assert lf.select_by_knockoffs(simulate(30, 40, 0)[0], np.ones(30)).selected == []


def test_inclusion_probabilities_find_the_active_blocks(rng):
    terms = np.array([0, 1, 1, 2, 3])
    blocks = np.linalg.qr(rng.standard_normal((200, 10)))[0].T.reshape(2, 5, 200)
    y = 9 * blocks[0, 0] + 7 * blocks[1, 1] - 7 * blocks[1, 2] + rng.standard_normal(200)
    inclusion = estimate_inclusion(blocks, terms, y, rng)
    close(inclusion[:, :2], np.eye(2), 1e-3)
    assert inclusion[:, 2:].max() < 0.5


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_data_with_factor_duplicate_weights_and_offset_finds_its_effects(rng, intercept):
    X, y, is_true = simulate(120, 90, 0)
    data = as_table(X, y).assign(f=rng.choice(list("abcd"), 120), o=5 * rng.normal(size=120))
    data = data.assign(copy=X[:, np.argmin(is_true)], constant=1.0)
    data["y"] += 2 * (data["f"] == "c") + data["o"]
    keywords = {"weights": rng.uniform(0.7, 1.3, 120), "offset": "o", "intercept": intercept}
    result = lf.select_by_knockoffs("y ~ .", data, fdr=0.25, **keywords)
    assert result.construction == "model-X"
    assert "f" in result.selected
    assert result.table["selected"].to_numpy()[:90][is_true].mean() > 0.6


def test_threshold_equals_enumeration(rng):
    for _ in range(100):
        W = rng.integers(-3, 10, 25).astype(float)
        allowed = [t for t in np.abs(W[W != 0]) if 1 + (-t >= W).sum() <= 0.25 * (t <= W).sum()]
        assert find_threshold(W, 0.25) == min(allowed, default=np.inf)


@pytest.mark.parametrize(
    ("n", "p", "n_draws", "construction"),
    [(150, 40, 1, "fixed-X"), (100, 120, 1, "model-X"), (150, 40, 4, "fixed-X")],
)
def test_false_discovery_rate_is_held_with_power(n, p, n_draws, construction):
    proportions, powers = [], []
    for seed in range(30):
        X, y, is_true = simulate(n, p, seed)
        result = lf.select_by_knockoffs(X, y, fdr=0.25, n_draws=n_draws, seed=seed)
        is_selected = result.table["selected"].to_numpy()
        proportions.append((is_selected & ~is_true).sum() / max(is_selected.sum(), 1))
        powers.append(is_selected[is_true].mean())
    assert result.construction == construction
    assert np.mean(proportions) <= 0.25 + 2 * np.std(proportions) / np.sqrt(30)
    assert np.mean(powers) > 0.6


def test_few_effects_give_an_empty_selection_with_an_explanation():
    result = lf.select_by_knockoffs(*regression(100, 6))
    assert result.selected == []
    assert "at least 1/fdr = 10" in " ".join(str(result).split())
    assert result.plot().patches


def test_factor_has_one_statistic_and_aliased_column_has_none(rng):
    data = as_table(*regression(200)).assign(f=rng.choice(list("abcd"), 200))
    data = data.assign(copy=data["x0"], y=data["y"] + 2 * (data["f"] == "c"))
    result = lf.select_by_knockoffs("y ~ .", data, fdr=0.34)
    assert {"x0", "x1", "f"} <= set(result.selected)
    assert result.aliased == ["copy"]
    assert result.table.loc["copy", "statistic"] == 0


def test_frequency_weights_equal_repeated_rows(rng):
    data, counts = as_table(*regression()), rng.integers(1, 4, 60)
    weighted = lf.select_by_knockoffs("y ~ .", data, weights=counts, weight_type="frequency")
    repeated = lf.select_by_knockoffs("y ~ .", data.loc[data.index.repeat(counts)])
    pd.testing.assert_frame_equal(weighted.table, repeated.table)


def test_binary_response_finds_its_effects():
    X, y, is_true = simulate(600, 30, 0)
    result = lf.select_by_knockoffs(X, y > 0, family="binomial", fdr=0.2)
    assert result.table["selected"][is_true].mean() > 0.6


def test_clusters_are_refused():
    with pytest.raises(lf.InputError, match="independent rows"):
        lf.select_by_knockoffs(*regression(), cluster=np.arange(60) // 3)
