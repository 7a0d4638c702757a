"""Error estimates and bootstrap spreads against their true values, when rows are dependent."""

import numpy as np
import pytest
from scipy import signal
from support import as_table, close, regression

import leanfit as lf


def simulate_clusters(rng, cluster_count=30, size=6, p=25):
    """Predictors and noise that are mostly shared within a cluster, and no signal."""
    labels = np.repeat(np.arange(cluster_count), size)
    values = rng.standard_normal((cluster_count, p + 1))[labels]
    values += 0.3 * rng.standard_normal(values.shape)
    return values[:, 1:], values[:, 0], labels


def test_nested_error_of_clustered_fit_matches_error_on_new_clusters(rng):
    errors = []
    for _ in range(12):
        X, y, labels = simulate_clusters(rng)
        new_X, new_y, _ = simulate_clusters(rng, 500, 1)
        fit = lf.ridge(X, y, n_lam=20, cv=lf.folds(5, groups=labels)).select()
        ignoring = lf.ridge(X, y, n_lam=20, cv=5).select()
        nested = [lf.cross_validate(model, cv=5).error for model in (fit, ignoring)]
        errors.append([np.mean((fit.predict(new_X) - new_y) ** 2), *nested])
    truth, declared, undeclared = np.mean(errors, axis=0)
    assert declared == pytest.approx(truth, rel=0.2)
    assert undeclared < 0.6 * truth


def test_adaptive_start_does_not_overfit_clusters(rng):
    X, y, labels = simulate_clusters(rng)
    path = lf.adaptive_lasso(X, y, init="lasso", lam=1e-6, cluster=labels)
    assert (
        path.table["size"][0]
        < 10
        < lf.adaptive_lasso(X, y, init="lasso", lam=1e-6).table["size"][0]
    )


def test_cluster_bootstrap_equals_plain_loop():
    data = as_table(*regression()).assign(school=np.arange(60) // 5)

    def fit_lasso(rows):
        return lf.lasso("y ~ .", rows, cluster="school", cv=3, n_lam=15).select()

    draws = np.sort(np.random.default_rng(2).integers(12, size=(5, 12)))
    resamples = [data.iloc[np.sort((5 * draw[:, None] + range(5)).ravel())] for draw in draws]
    close(fit_lasso(data).bootstrap(5, seed=2).coefs, [fit_lasso(r).coef for r in resamples])
    expected = [lf.ols("y ~ x0", rows).coef for rows in resamples]
    close(lf.ols("y ~ x0", data, cluster="school").bootstrap(5, seed=2).coefs, expected)


def test_bootstrap_inner_folds_shrink_to_the_drawn_clusters():
    fit = lf.lasso(*regression(), cluster=np.arange(60) // 6, cv=10, n_lam=5).select()
    assert fit.bootstrap(3).coefs.notna().all(axis=None)


def test_block_bootstrap_matches_sd_of_autocorrelated_mean(rng):
    y, order = signal.lfilter([1], [1, -0.7], rng.standard_normal(3000)), rng.permutation(3000)
    fit = lf.ols("y ~ 1", {"y": y[order], "day": order}, time_order="day")
    true_sd = 1 / (1 - 0.7) / np.sqrt(3000)
    assert fit.bootstrap(400).coefs["Intercept"].std() == pytest.approx(true_sd, rel=0.2)


def test_holdout_se_counts_clusters(rng):
    X, y, labels = simulate_clusters(rng, p=2)
    fit = lf.ols(X, y, cluster=labels, cv=lf.holdout(0.4))
    result = lf.cross_validate(fit, cv=lf.holdout(0.4))
    means = ((result.predictions - y) ** 2).reshape(30, 6).mean(axis=1)
    close([result.se, fit.criteria["cv_se"]], [np.nanstd(means, ddof=1) / np.sqrt(12)] * 2)


def test_holdout_auc_se_matches_delong():
    X, y = regression(400, noise=3)
    path = lf.ridge(X, y > 1, lam=0.1, family="binomial", cv=lf.holdout(0.5), loss="auc")
    result = lf.cross_validate(path.select(), cv=lf.holdout(0.5), loss="auc")
    scores = result.predictions
    events, others = (scores[mask & ~np.isnan(scores)] for mask in (y > 1, y <= 1))
    is_concordant = events[:, None] > others
    variance = sum(
        is_concordant.mean(axis).var(ddof=1) / is_concordant.shape[1 - axis] for axis in (0, 1)
    )
    close(result.error, 1 - is_concordant.mean())
    close([result.se, path.table["cv_se"][0]], [np.sqrt(variance)] * 2, 0.01)


def test_adjusted_holdout_error_estimates_error_of_full_fit():
    results = [
        lf.cross_validate(lf.ols(*regression(80, 6, seed)), cv=lf.holdout(0.5, repeats=5))
        for seed in range(150)
    ]
    truth = (1 + 1 / 80) * (80 - 2) / (80 - 6 - 2)
    assert np.mean([result.adjusted for result in results]) == pytest.approx(truth, abs=0.04)
    assert np.mean([result.error for result in results]) > truth + 0.06


@pytest.mark.parametrize("options", [{"time_order": True}, {"cv": [(range(40), range(40, 60))]}])
def test_adjusted_is_nan_with_note_for_nonrandom_splits(options):
    result = lf.cross_validate("y ~ x0", as_table(*regression()), **options)
    assert np.isnan(result.adjusted)
    assert "no adjusted error" in str(result)
