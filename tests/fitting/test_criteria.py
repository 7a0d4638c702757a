"""AICc, EBIC, and information criteria with nearly as many columns as rows."""

import math

import numpy as np
import pytest
from support import close, regression

import leanfit as lf


@pytest.mark.parametrize(("family", "variance_count"), [("gaussian", 1), ("binomial", 0)])
def test_aicc_and_ebic_follow_their_definitions(family, variance_count):
    X, y = regression(60, 8)
    path = lf.lasso(X, y > 1, family=family, n_lam=20)
    table = path.table
    K = table["df"] + 1 + variance_count
    close(table["aicc"], table["aic"] + 2 * K * (K + 1) / (60 - K - 1))
    close(table["ebic"], table["bic"] + [2 * math.log(math.comb(8, s)) for s in table["size"]])
    for rule in ("aicc", "ebic"):
        assert path.select(rule).index == table[rule].idxmin()


@pytest.mark.parametrize("criterion", ["aicc", "ebic"])
@pytest.mark.parametrize("seed", range(4))
def test_stepwise_ends_at_local_minimum_of_criterion(criterion, seed):
    X, y = regression(25, 7, seed, noise=1.5)
    table = lf.best_subsets(X, y, nbest=35).table
    fit = lf.stepwise(X, y, direction="both", criterion=criterion).select(index=-1)
    distances = table["terms"].map(lambda terms: len(set(terms) ^ set(fit.selected)))
    close(fit.criteria[criterion], table[criterion][distances <= 1].min())


@pytest.mark.parametrize("rule", ["aic", "bic"])
@pytest.mark.parametrize("p", [39, 100])
def test_aic_and_bic_without_residual_df_need_sigma(rule, p):
    X, y = regression(40, p)
    with pytest.raises(lf.InputError, match=r"cv=10.*'ebic' or 'aicc'.*`sigma=`"):
        lf.lasso(X, y).select(rule)
    path = lf.lasso(X, y, sigma=1.5)
    table, penalty = path.table.dropna(subset=rule), 2 if rule == "aic" else np.log(40)
    log_density = 40 * np.log(2 * np.pi * 1.5**2)
    close(table[rule], table["rss"] / 1.5**2 + log_density + penalty * (table["df"] + 1))
    assert path.select(rule).index == table[rule].idxmin()


@pytest.mark.parametrize("method", [lf.lasso, lf.stepwise])
@pytest.mark.parametrize(("rule", "p"), [("aic", 58), ("bic", 58), ("aic", 50), ("ebic", 150)])
def test_criteria_stay_away_from_saturation(method, rule, p):
    fits = [method(*regression(60, p, seed)).select(rule) for seed in range(8)]
    assert max(len(fit.selected) for fit in fits) < 30
    assert all("x0" in fit.selected for fit in fits)


def test_small_sample_correction_keeps_a_large_true_model_and_is_reported(rng):
    X = rng.standard_normal((40, 30))
    fit = lf.stepwise(X, X[:, :24].sum(axis=1) + rng.normal(0, 0.01, 40), direction="backward")
    fit = fit.select("bic")
    assert fit.columns.tolist() == list(range(24))
    assert "penalty was multiplied" in str(fit)


def test_printed_cv_error_is_labeled_optimistic_only_after_a_choice():
    assert "optimistic" in str(lf.lasso(*regression(), cv=3).select())
    assert "optimistic" not in str(lf.lasso(*regression(), lam=0.1, cv=3).select())
