"""A penalty defined outside the package gets every shared feature from one registration call."""

import numpy as np
import pytest
from support import as_table, close, plain_loop, regression

import leanfit as lf
from leanfit.penalties import PENALTIES, Penalty, register_penalty
from leanfit.penalties.base import soft_threshold, subtract_l1_subgradient


class CubicPenalty(Penalty):
    """λ Σ l1 (|β| + scale² |β|³ / 3)."""

    name = "toy"

    def compute_value(self, coefs, lam):
        return lam * self.l1 @ (np.abs(coefs) * (1 + (self.scale * coefs) ** 2 / 3))

    def apply_prox(self, values, lam, step):
        shrunk = soft_threshold(values, step * lam * self.l1)
        root = np.sqrt(1 + 4 * step * lam * self.l1 * self.scale**2 * np.abs(shrunk))
        return 2 * shrunk / (1 + root)

    def compute_kkt_violations(self, neg_gradient, coefs, lam):
        slopes = lam * self.l1 * (1 + (self.scale * coefs) ** 2)
        return subtract_l1_subgradient(neg_gradient, coefs, slopes)

    def compute_hessian(self, coefs, lam, columns):
        return 2 * lam * (self.l1 * self.scale**2)[columns] * np.abs(coefs)


@pytest.fixture(autouse=True)
def register_toy_penalty():
    register_penalty(CubicPenalty)
    yield
    del PENALTIES["toy"]


def test_toy_penalty_gets_cv_selection_saving_and_plots(tmp_path):
    data, labels = as_table(*regression(200)), np.arange(200) % 4
    path = lf.lasso("y ~ .", data, penalty="toy", n_lam=12, lam_min_ratio=1e-3, cv=labels)

    def fit_fold(rows):
        return lf.lasso("y ~ .", rows, penalty="toy", lam=path.table["lam"])

    close(path.table["cv_error"], plain_loop(fit_fold, data, labels)[1], 1e-7)
    assert path.table["size"].iloc[0] == 0 < path.table["size"].iloc[1]
    fit, best = path.select("1se"), path.select("cv").criteria
    within_one_se = path.table["cv_error"] <= best["cv_error"] + best["cv_se"]
    assert fit.lam == path.table["lam"][within_one_se].max() and "toy" in fit.summary()
    fit.save(tmp_path / "model.json")
    close(lf.load(tmp_path / "model.json").predict(data), fit.predict(data))
    assert path.plot().lines and path.plot("cv").lines


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("shape", [(80, 6), (30, 90)])
def test_toy_penalty_satisfies_its_kkt_conditions(family, shape):
    X, y = regression(*shape)
    X = X * np.geomspace(0.01, 100, shape[1])
    y = y if family == "gaussian" else 1.0 * (y > np.median(y))
    path = lf.lasso(X, y, penalty="toy", family=family, n_lam=8)
    residuals = y[:, None] - path.predict(X)
    gradients = residuals.T @ (X - X.mean(axis=0)) / X.std(axis=0) / len(y)
    beta = path.coefs.to_numpy()[:, 1:] * X.std(axis=0)
    slopes = path.table["lam"].to_numpy()[:, None] * (1 + beta**2)
    violations = np.abs(gradients - slopes * np.sign(beta)) - slopes * (beta == 0)
    assert max(violations.max(), np.abs(residuals.mean(axis=0)).max()) < 1e-8 * y.std()


def test_toy_penalty_df_equals_divergence_of_fitted_values():
    X, y = regression(25, 5)
    path = lf.lasso(X, y, penalty="toy", lam=0.2)
    perturbed = [
        lf.lasso(X, y + 1e-4 * row, penalty="toy", lam=0.2).predict(X)[i]
        for i, row in enumerate(np.eye(len(y)))
    ]
    close(path.table["df"], (perturbed - path.predict(X)).sum(axis=0) / 1e-4 - 1, 1e-3)


def test_unknown_penalty_raises_input_error():
    with pytest.raises(lf.InputError, match="penalty"):
        lf.lasso(*regression(), penalty="unknown")
