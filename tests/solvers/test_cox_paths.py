import numpy as np
import pytest
from scipy import sparse
from support import close
from survival_oracles import compute_loss_and_gradient, simulate_survival

import leanfit as lf
from leanfit.families.risk_sets import sort_in_reverse_time
from leanfit.families.survival_response import STRATUM
from leanfit.solvers.penalized import shared_columns
from leanfit.solvers.penalized.cox_recurrence import (
    CoxRecurrence,
    fill_root_tile,
    multiply_hessian,
    update_factors,
)

SHAPES = [(80, 5), (50, 30), (30, 90), (25, 300)]


def compute_kkt_violation(data, X, path, alpha, ties="efron", weights=None, offset=0.0):
    weights = np.ones(len(X)) if weights is None else weights
    sd, violations = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal()), []
    rows = np.linspace(0, len(path) - 1, 5).astype(int)
    for lam, slopes in zip(path.table["lam"][rows], path.coefs.to_numpy()[rows, 1:], strict=True):
        residuals = compute_loss_and_gradient(data, X @ slopes + offset, weights, ties)[1]
        gradient = residuals @ X / sd / weights.sum() - lam * (1 - alpha) * slopes * sd
        excess = np.abs(gradient - lam * alpha * np.sign(slopes)) - lam * alpha * (slopes == 0)
        violations.append(excess.max())
    return max(violations)


@pytest.mark.parametrize("alpha", [1, 0.3, 0])
@pytest.mark.parametrize("case", range(8))
def test_path_meets_the_kkt_conditions(alpha, case):
    (n, p), ties = SHAPES[case % 4], ["efron", "breslow"][case % 3 == 1]
    data = simulate_survival(n, p, case, case % 3 < 2, case >= 4, 1 + 2 * (case % 2))
    formula = "Surv(start, stop, event) ~ . + strata(site)"
    options = {"ties": ties, "weights": "w", "offset": "shift", "n_lam": 20}
    path = lf.elastic_net(formula, data, family="cox", alpha=alpha, **options)
    X, weights, offset = (data[name].to_numpy() for name in (data.columns[:p], "w", "shift"))
    assert not path.coefs["Intercept"].any()
    assert compute_kkt_violation(data, X, path, alpha, ties, weights, offset) < 1e-8


@pytest.mark.parametrize(("n", "p", "alpha"), [(90, 20, 1), (60, 400, 0.5), (400, 300, 0)])
def test_sparse_path_meets_the_kkt_conditions(n, p, alpha):
    data = simulate_survival(n, p)
    X = data.iloc[:, :p].to_numpy() * (np.random.default_rng(1).random((n, p)) < 0.2)
    y = data[["stop", "event"]]
    path = lf.elastic_net(sparse.csc_array(X), y, family="cox", alpha=alpha, n_lam=10)
    assert compute_kkt_violation(data, X, path, alpha) < 1e-8


@pytest.mark.parametrize(("has_delay", "scale"), [(False, 1), (False, 1e25), (True, 1)])
def test_path_on_a_shared_copy_meets_the_kkt_conditions(has_delay, scale, monkeypatch):
    monkeypatch.setattr(shared_columns, "MIN_SHARED_ENTRIES", 0)
    data = simulate_survival(600, 7, 1, has_delay, True, 3)
    data["x0"] = (data["x0"] + 1e3) * scale
    formula, options = (
        "Surv(start, stop, event) ~ . + strata(site)",
        {"weights": "w", "offset": "shift"},
    )
    path = lf.lasso(formula, data, family="cox", n_lam=30, **options)
    X, weights, offset = (data[name].to_numpy() for name in (data.columns[:7], "w", "shift"))
    assert compute_kkt_violation(data, X, path, 1, "efron", weights, offset) < 1e-8


def test_recurrence_equals_the_breslow_information():
    data = simulate_survival(70, 4, 2, False, True, 3)
    design = lf.fit_glm(
        "Surv(stop, event) ~ . + strata(site)",
        data.drop(columns=["start", "shift"]),
        family="cox",
        ties="breslow",
        weights="w",
    ).design
    order = sort_in_reverse_time(design.y)
    X, y = design.rows.X[order].T.copy(), design.y[order]
    likelihood = design.family.make_likelihood(y, design.weights[order])
    model, residuals = likelihood.bind_rows(np.ones(70), np.zeros(70)), X[:1].copy()
    likelihood.convert_to_gradients(model, residuals)
    is_first, root = np.diff(y[:, STRATUM], prepend=-1) != 0, np.empty(X.shape)
    recurrence = CoxRecurrence(model, is_first, np.empty((4, 70)), np.empty(4))
    update_factors(recurrence, residuals[0], np.ones(70))
    fill_root_tile(recurrence, X, np.arange(4), 0, 0, root)
    information, product = likelihood.compute_information(X.T, X[0]), np.empty(70)
    close(root @ root.T, information, 1e-10)
    multiply_hessian(recurrence, X[1], product)
    close(X @ product, information[1], 1e-10)


def test_relaxed_and_unpenalized_ends_equal_fit_glm():
    data = simulate_survival(p=6, has_delay=True)
    X, y = data.iloc[:, :6], data[["start", "stop", "event"]]
    relaxed = lf.lasso(X, y, family="cox", lam=0.1, relax=1).select(lam=0.1)
    expected = lf.fit_glm(X[relaxed.selected], y, family="cox").coef
    assert 0 < len(relaxed.selected) < 6
    close(relaxed.coef[expected.index], expected, 1e-7)
    close(
        lf.lasso(X, y, family="cox", lam=0).coefs.iloc[0], lf.fit_glm(X, y, family="cox").coef, 1e-7
    )


def test_adaptive_lasso_equals_the_lasso_with_its_penalty_factors():
    data = simulate_survival(p=6)
    X, y = data.iloc[:, :6], data[["stop", "event"]]
    factors = 1 / np.abs(lf.fit_glm(X, y, family="cox").coef[1:] * X.std()).to_numpy()
    adaptive = lf.adaptive_lasso(X, y, family="cox", init="ols", lam=[0.1, 0.02])
    close(
        adaptive.coefs,
        lf.lasso(X, y, family="cox", penalty_factor=factors, lam=[0.1, 0.02]).coefs,
        1e-6,
    )


def test_monotone_likelihood_ends_the_path_before_lam_zero():
    data = simulate_survival(has_ties=False)
    X = np.column_stack([data["stop"].rank(), data["x1"]])
    path = lf.lasso(X, data[["stop", "event"]], family="cox", lam=[0.1, 0.01, 1e-4, 0])
    assert len(path) == 3 and "monotone" in " ".join(path.notes)
    assert compute_kkt_violation(data, X, path, 1) < 1e-8


@pytest.mark.parametrize("lam", [0.01, 0])
def test_column_constant_within_strata_gets_no_coefficient(lam):
    data = simulate_survival(stratum_count=3)
    formula = "Surv(stop, event) ~ x0 + strata(site)"
    coefs = lf.lasso(f"{formula} + site", data, family="cox", lam=lam).coefs.iloc[0]
    close(coefs, [*lf.lasso(formula, data, family="cox", lam=lam).coefs.iloc[0], 0], 1e-7)
