"""Paths with several outputs, against their optimality conditions in the user's own units."""

import numpy as np
import pytest
from scipy import sparse, special

import leanfit as lf
from leanfit.solvers.penalized import multi_output, multi_output_losses, shared_columns


def make_data(family, n, p, output_count, seed=0, correlation=0.5, density=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    X *= rng.random((n, p)) < density
    eta = X[:, :4] @ rng.standard_normal((min(p, 4), output_count))
    if family == "gaussian":
        return X, (eta + rng.standard_normal(eta.shape)) * rng.uniform(0.5, 3, output_count) + 5
    y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    y[:output_count] = np.arange(output_count)
    return X, y


def compute_max_violation(path, X, y, alpha, weights=None, factors=None, **options):
    """Over all the models, relative to the response's sd."""
    w = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
    factors = np.ones(X.shape[1]) if factors is None else factors / factors.mean()
    Y = y if y.ndim == 2 else np.eye(y.max() + 1)[y]
    has_intercept = options.get("intercept", True)
    sd = np.sqrt(w @ (X - w @ X) ** 2)
    scales = sd if options.get("standardize", True) else np.ones_like(sd)
    coefs = path.coefs.to_numpy().reshape(len(path), Y.shape[1], -1).swapaxes(1, 2)
    worst = 0.0
    for lam, coef in zip(path.get_values("lam"), coefs, strict=True):
        eta = coef[0] + X @ coef[1:]
        residuals = (Y - (eta if y.ndim == 2 else special.softmax(eta, axis=1))) * w[:, None]
        beta = coef[1:] * scales[:, None]
        gradient = (X - has_intercept * (w @ X)).T @ residuals / scales[:, None]
        gradient -= lam * (1 - alpha) * factors[:, None] * beta
        threshold = (lam * alpha * factors)[:, None]
        if options.get("group_outputs", True):
            size, length = (np.linalg.norm(a, axis=1, keepdims=True) for a in (beta, gradient))
        else:
            size, length = np.abs(beta), np.abs(gradient)
        active = np.abs(gradient - threshold * beta / np.where(size, size, 1))
        violations = np.where(size > 0, active, length - threshold) * (scales / sd)[:, None]
        worst = max(worst, violations.max(), has_intercept * np.abs(residuals.sum(axis=0)).max())
    return worst / np.sqrt(np.mean(w @ (Y - has_intercept * (w @ Y)) ** 2))


@pytest.mark.parametrize("seed", range(48))
def test_random_problem_meets_kkt_conditions(seed):
    rng = np.random.default_rng(seed)
    family = ["gaussian", "multinomial"][seed % 2]
    n, p = [(150, 8), (30, 90), (90, 60), (25, 3)][seed // 2 % 4]
    is_sparse = rng.random() < 0.4
    X, y = make_data(
        family, n, p, rng.integers(2, 6), seed, rng.choice([0, 0.9, 0.999]), 1 - 0.6 * is_sparse
    )
    X *= rng.uniform(0.2, 5, p)
    options = {
        "alpha": rng.choice([1, 1, 0.4, 0]),
        "group_outputs": rng.random() < 0.5,
        "intercept": rng.random() < 0.8,
        "standardize": rng.random() < 0.8,
        "weights": rng.uniform(0.2, 3, n) if rng.random() < 0.5 else None,
    }
    factors = np.append(0, rng.uniform(0.5, 2, p - 1)) if n > 80 else None
    given = sparse.csc_array(X) if is_sparse else X
    path = lf.elastic_net(given, y, family=family, n_lam=15, penalty_factor=factors, **options)
    assert compute_max_violation(path, X, y, factors=factors, **options) <= 1e-8
    assert path.candidates.sizes[-1] > 0


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
@pytest.mark.parametrize("group_outputs", [True, False])
@pytest.mark.parametrize("is_sparse", [True, False])
def test_screened_wide_path_meets_kkt_conditions(family, group_outputs, is_sparse):
    X, y = make_data(family, 60, 1500, 4, density=0.1 if is_sparse else 1)
    X = X[:, X.any(axis=0)]
    given = sparse.csr_array(X) if is_sparse else X
    path = lf.lasso(given, y, family=family, group_outputs=group_outputs, n_lam=30)
    assert compute_max_violation(path, X, y, 1, group_outputs=group_outputs) <= 1e-8


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
@pytest.mark.parametrize("group_outputs", [True, False])
def test_duplicated_columns_meet_kkt_conditions(family, group_outputs):
    X, y = make_data(family, 80, 5, 3)
    X = np.column_stack([X, X[:, 0], X[:, 1] - X[:, 2]])
    path = lf.lasso(X, y, family=family, group_outputs=group_outputs, n_lam=25)
    assert compute_max_violation(path, X, y, 1, group_outputs=group_outputs) <= 1e-8


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
@pytest.mark.parametrize("shape", [(80, 5), (30, 80)])
@pytest.mark.parametrize("group_outputs", [True, False])
def test_grid_starts_at_the_lam_where_the_first_column_enters(family, shape, group_outputs):
    X, y = make_data(family, *shape, 3)
    path = lf.lasso(X, y, family=family, group_outputs=group_outputs, n_lam=3)
    lam_max = path.get_values("lam")[0]
    assert not path.select(lam=lam_max).selected
    assert path.select(lam=lam_max * 0.9999).selected


@pytest.mark.parametrize("group_outputs", [True, False])
def test_separated_classes_meet_kkt_conditions_at_a_tiny_lam(group_outputs):
    X, _ = make_data("multinomial", 90, 4, 3)
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    path = lf.lasso(X, y, family="multinomial", lam=[1e-2, 1e-6], group_outputs=group_outputs)
    assert compute_max_violation(path, X, y, 1, group_outputs=group_outputs) <= 1e-8


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
@pytest.mark.parametrize(
    ("alpha", "group_outputs", "shape"),
    [
        (1, True, (9, 3)),
        (1, False, (9, 3)),
        (0.5, False, (9, 3)),
        (0.5, True, (6, 9)),
        (0, True, (5, 17)),
        (0.02, True, (5, 17)),
        (0.1, False, (5, 17)),
    ],
)
def test_df_equals_the_divergence_of_the_fitted_values(family, alpha, group_outputs, shape):
    X, y = make_data(family, *shape, 3)
    Y = y if y.ndim == 2 else (np.eye(3)[y] + 1) * 1e5  # counts, so that they can be perturbed
    step = 1e-3 if y.ndim == 2 else 10

    def fit_response(Y):
        options = {"family": family, "alpha": alpha, "group_outputs": group_outputs}
        return lf.elastic_net(X, Y, lam=0.2 if y.ndim == 2 else 0.02, **options).select()

    fit, divergence = fit_response(Y), 0.0
    fitted = fit.predict(X)
    for i, k in np.ndindex(len(X), 3 if y.ndim == 2 else 2):
        changed = Y.copy()
        changed[i, k] += step
        changed[i, 2] -= 0 if y.ndim == 2 else step
        change = fit_response(changed).predict(X)[i, k] - fitted[i, k]
        divergence += change / step * (1 if y.ndim == 2 else Y[i].sum())
    assert fit.criteria["df"] == pytest.approx(divergence - (3 if y.ndim == 2 else 2), abs=0.01)


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_many_nearly_identical_columns_meet_kkt_conditions(family):
    X, y = make_data(family, 20, 200, 3, correlation=0.9999999)
    path = lf.elastic_net(X, y, family=family, alpha=0.4, n_lam=4, group_outputs=False)
    assert compute_max_violation(path, X, y, 0.4, group_outputs=False) <= 1e-8


@pytest.mark.parametrize("seed", range(6))
def test_multinomial_lasso_on_nearly_identical_columns_meets_kkt_conditions(seed):
    X, y = make_data("multinomial", 40, 300, 2 + seed // 2, seed, correlation=0.9999999)
    path = lf.lasso(X, y, family="multinomial", n_lam=8, group_outputs=seed % 2 == 0)
    assert compute_max_violation(path, X, y, 1, group_outputs=seed % 2 == 0) <= 1e-8


@pytest.mark.parametrize("group_outputs", [True, False])
def test_stored_hessian_on_shared_columns_meets_kkt_conditions(group_outputs, monkeypatch):
    monkeypatch.setattr(shared_columns, "MIN_SHARED_ENTRIES", 0)
    monkeypatch.setattr(multi_output_losses, "MAX_COMPILED_ENTRIES", 0)
    X, y = make_data("multinomial", 600, 7, 3)
    options = {"weights": np.linspace(0.5, 2, 600), "group_outputs": group_outputs}
    path = lf.lasso(X + 100, y, family="multinomial", n_lam=20, **options)
    assert compute_max_violation(path, X + 100, y, 1, **options) <= 1e-8


@pytest.mark.parametrize("max_root_size", [0, multi_output.MAX_ROOT_SIZE])
@pytest.mark.parametrize("has_duplicates", [False, True])
def test_path_from_a_large_gram_matrix_meets_kkt_conditions(
    max_root_size, has_duplicates, monkeypatch
):
    monkeypatch.setattr(multi_output, "MAX_ROOT_SIZE", max_root_size)
    X, y = make_data("gaussian", 1200, 140, 3)
    if has_duplicates:
        X[:, 100:] = X[:, :40]
    assert compute_max_violation(lf.lasso(X, y, n_lam=15), X, y, 1) <= 1e-8
