"""The penalized methods with binomial counts, the negative binomial and the gamma family."""

import numpy as np
import pytest
from scipy import optimize, sparse, special, stats

import leanfit as lf
from leanfit.families.stirling import compute_stirling_remainder, differentiate_stirling_remainder

FAMILIES = ["binomial", "negative_binomial", "gamma"]


def simulate(family, shape=(120, 6), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    X *= rng.random(shape) < 0.6
    mean = np.exp(1 + X[:, 0] / 2 - X[:, 1] / 2)
    if family == "binomial":
        trial_counts = rng.integers(1, 12, len(X))
        successes = rng.binomial(trial_counts, mean / (3 + mean))
        return X, np.c_[successes, trial_counts - successes]
    return X, rng.gamma(2, mean / 2) if family == "gamma" else rng.poisson(rng.gamma(2, mean / 2))


def compute_gradient(family, y, eta, weights, theta):
    """The negative gradient in eta of the mean loss."""
    if family == "binomial":
        weights = weights * y.sum(axis=1)
        residuals = y[:, 0] / y.sum(axis=1) - special.expit(eta)
    elif family == "gamma":
        residuals = y * np.exp(-eta) - 1
    else:
        residuals = (y - np.exp(eta)) / (1 + np.exp(eta) / theta)
    return weights * residuals / weights.sum()


def test_negative_binomial_path_meets_the_kkt_conditions_where_theta_jumps():
    rng = np.random.default_rng(18)
    X = rng.normal(size=(60, 200))
    y = rng.negative_binomial(1, special.expit(-1 - X[:, 0] / 2))
    path = lf.lasso(X, y, family="negative_binomial")
    table, coefs = path.table, path.coefs.to_numpy()
    thetas, lams = table[["theta"]].to_numpy(), table[["lam"]].to_numpy()
    eta = coefs[:, :1] + coefs[:, 1:] @ X.T
    gradient = compute_gradient("negative_binomial", y, eta, np.ones(60), thetas) @ X / X.std(0)
    subgradient = np.where(coefs[:, 1:], lams * np.sign(coefs[:, 1:]), gradient.clip(-lams, lams))
    assert thetas[0] < 2 and thetas[-1] == np.inf
    assert np.abs(gradient - subgradient).max() < 1e-8


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("alpha", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(120, 6), (40, 60)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_path_meets_the_kkt_conditions(family, alpha, shape, convert):
    X, y = simulate(family, shape)
    rng = np.random.default_rng(1)
    weights, offset = rng.uniform(0.5, 2, len(X)), rng.normal(size=len(X)) / 4
    options = {"weights": weights, "offset": offset, "standardize": False, "n_lam": 15}
    path = lf.elastic_net(convert(X), y, family=family, alpha=alpha, **options)
    for row, coefs in zip(path.table.to_dict("records"), path.coefs.to_numpy(), strict=True):
        slopes, lam = coefs[1:], row["lam"]
        eta = coefs[0] + X @ slopes + offset
        residuals = compute_gradient(family, y, eta, weights, row.get("theta"))
        gradient = residuals @ X - lam * (1 - alpha) * slopes
        bound = alpha * lam
        subgradient = np.where(slopes, bound * np.sign(slopes), gradient.clip(-bound, bound))
        assert abs(residuals.sum()) < 1e-8
        assert np.abs(gradient - subgradient).max() < 1e-8


@pytest.mark.parametrize("seed", range(3))
def test_theta_and_aic_along_a_path_maximize_the_likelihood(seed):
    X, y = simulate("negative_binomial", seed=seed)
    path = lf.lasso(X, y, family="negative_binomial", n_lam=5)
    for row, mean in zip(path.table.itertuples(), path.predict(X).T, strict=True):
        expected = optimize.minimize_scalar(
            lambda theta, mean=mean: -stats.nbinom.logpmf(y, theta, theta / (theta + mean)).sum(),
            bounds=(0.1, 50),
            options={"xatol": 1e-9},
        )
        assert row.theta == pytest.approx(expected.x, rel=1e-5)
        assert row.aic == pytest.approx(2 * expected.fun + 2 * (row.df + 2), rel=1e-10)


def test_negative_binomial_cv_refits_theta_and_scores_with_the_null_theta():
    X, y = simulate("negative_binomial")
    folds, options = np.arange(120) % 3, {"family": "negative_binomial", "lam": [0.2, 0.02]}
    theta = lf.fit_glm(np.ones((120, 1)), y, family="negative_binomial").criteria["theta"]
    means = np.empty((120, 2))
    for is_test in (folds == fold for fold in range(3)):
        means[is_test] = lf.lasso(X[~is_test], y[~is_test], **options).predict(X[is_test])
    saturated, fitted = (stats.nbinom.logpmf(y, theta, theta / (theta + m)) for m in (y, means.T))
    expected = 2 * (saturated - fitted).mean(axis=1)
    np.testing.assert_allclose(lf.lasso(X, y, cv=folds, **options).table.cv_error, expected, 1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_relaxed_lasso_equals_fit_glm_on_its_columns(family):
    X, y = simulate(family)
    fit = lf.lasso(X, y, family=family, lam=0.05, relax=1).select(index=0)
    expected = lf.fit_glm(X[:, fit.columns], y, family=family)
    assert 0 < len(fit.columns) < 6
    np.testing.assert_allclose(fit.coef[fit.coef != 0], expected.coef, atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", [lf.lasso, lf.adaptive_lasso])
def test_selection_bootstrap_inference_saving_and_plots(family, method, tmp_path):
    X, y = simulate(family, (300, 4))
    path = method(X, y, family=family, cv=3, n_lam=12)
    fit = path.select("cv")
    assert {"x0", "x1"} <= set(fit.selected)
    assert fit.bootstrap(2).selection_frequency["x0"] == 1
    assert fit.infer().table.loc["x0", "lower"] > 0
    fit.save(tmp_path / "model.json")
    np.testing.assert_allclose(lf.load(tmp_path / "model.json").predict(X), fit.predict(X))
    assert path.plot("cv").lines
    assert fit.plot("calibration").lines


@pytest.mark.parametrize(
    ("family", "value"),
    [("gamma", 0), ("gamma", -1), *(("negative_binomial", v) for v in (-1, 0.5))],
)
def test_unsuitable_response_error_names_the_row(family, value):
    X, y = simulate(family)
    with pytest.raises(lf.InputError, match="row 17"):
        lf.lasso(X, np.where(np.arange(120) == 17, value, y), family=family)


def test_stirling_remainder_equals_its_definition():
    x = np.array([0.01, 1, 11.9, 12, 60])
    expected = [
        special.gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2,
        special.digamma(x) - np.log(x) + 0.5 / x,
        special.polygamma(1, x) - 1 / x - 0.5 / x**2,
    ]
    derivatives = np.transpose([differentiate_stirling_remainder(value) for value in x])
    np.testing.assert_allclose([compute_stirling_remainder(x), *derivatives], expected, 1e-9)


@pytest.mark.parametrize("shape", [(60, 5), (20, 50)])
@pytest.mark.parametrize("intercept", [True, False])
def test_poisson_ridge_df_is_the_trace_of_the_hat_matrix(shape, intercept):
    X, y = simulate("negative_binomial", shape)
    options = {"lam": [3, 0.5, 0.1], "standardize": False, "intercept": intercept}
    path = lf.ridge(X, y, family="poisson", **options)
    design = np.c_[np.ones(len(X)), X] if intercept else X
    for lam, df in zip(path.table["lam"], path.table["df"], strict=True):
        information = design.T * path.select(lam=lam).predict(X) @ design / len(X)
        ridge = lam * np.diag(np.arange(design.shape[1]) >= intercept)
        assert df == pytest.approx(
            np.linalg.solve(information + ridge, information).trace() - intercept
        )
