"""The df of relaxed and adaptive fits, against Σ cov(ŷ, y) / σ² and finite differences."""

from functools import partial

import numpy as np
import pytest
from support import close, regression

import leanfit as lf


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        (partial(lf.lasso, lam=[0.25, 0.12], relax=1), (60, 15)),
        (partial(lf.lasso, lam=[0.4, 0.25], relax=0.5), (40, 80)),
        (partial(lf.adaptive_lasso, lam=[0.4, 0.2], init="ols"), (60, 15)),
        (partial(lf.adaptive_lasso, lam=[0.8, 0.4], init="ols", relax=1), (60, 15)),
    ],
    ids=["relaxed", "half relaxed wide", "adaptive", "adaptive relaxed"],
)
def test_mean_df_matches_covariance_definition(method, shape, rng):
    X, _ = regression(*shape)
    noise = rng.standard_normal((250, len(X)))
    paths = [method(X, X[:, :4] @ [1, -0.7, 0.4, 0.3] + errors) for errors in noise]
    fitted = np.array([path.predict(X) for path in paths])
    expected = np.einsum("bi,bij->j", noise, fitted - fitted.mean(axis=0)) / 249 - 1
    df, sizes = (np.mean([path.table[name] for path in paths], axis=0) for name in ("df", "size"))
    np.testing.assert_allclose(df, expected, rtol=0.1)
    assert (sizes < 0.85 * expected).all()


@pytest.mark.parametrize("gamma", [1, 2])
def test_adaptive_df_is_divergence_at_fixed_rescaling(gamma):
    X, y = regression(30, 6)

    def compute_mean_factor(response):
        return np.mean(np.abs(lf.ols(X, response).coef[1:] * X.std(axis=0)) ** -gamma)

    def fit_path(response):
        lam = 0.3 * compute_mean_factor(response) / compute_mean_factor(y)
        return lf.adaptive_lasso(X, response, init="ols", gamma=gamma, lam=lam)

    path = fit_path(y)
    perturbed = [fit_path(y + 1e-5 * row).predict(X)[i] for i, row in enumerate(np.eye(30))]
    close(path.table["df"], (perturbed - path.predict(X)).sum(axis=0) / 1e-5 - 1, 1e-4)


@pytest.mark.parametrize("shape", [(30, 6), (15, 25)])
def test_df_with_ridge_start_is_divergence_at_fixed_ridge_penalty(shape):
    X, y = regression(*shape)
    path = lf.adaptive_lasso(X, y, lam=0.5)
    initial, Z = path.candidates.plan.rescaling, X - X.mean(axis=0)

    def predict(response):
        slopes = np.linalg.solve(Z.T @ Z + np.diag(initial.ridge), Z.T @ response)
        factors = initial.unit / np.abs(slopes * X.std(axis=0)) / initial.means[1]
        return lf.lasso(X, response, lam=0.5 * factors.mean(), penalty_factor=factors).predict(X)

    close(predict(y), path.predict(X), 1e-6)
    perturbed = [predict(y + 1e-5 * row)[i] for i, row in enumerate(np.eye(len(y)))]
    close(path.table["df"], (perturbed - predict(y)).sum(axis=0) / 1e-5 - 1, 1e-3)
