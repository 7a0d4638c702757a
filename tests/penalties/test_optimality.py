"""Group and concave penalties against their optimality conditions, computed from the definition."""

import numpy as np
import pytest
from scipy import sparse
from support import close

import leanfit as lf
from leanfit.errors import ConvergenceError
from leanfit.solvers.blockwise import dual_path
from leanfit.solvers.grouped import basis, likelihood, subproblem
from leanfit.solvers.penalized import multi_output_losses

# Each family's negative gradient and second derivative in the linear predictor.
DERIVATIVES = {
    "gaussian": lambda y, mean: (y - mean, np.ones_like(mean)),
    "binomial": lambda y, mean: (y - mean, mean * (1 - mean)),
    "poisson": lambda y, mean: (y - mean, mean),
    "gamma": lambda y, mean: (y / mean - 1, y / mean),
}


def make_data(n, p, family="gaussian", seed=0, correlation=0.5):
    """The groups are shuffled. One is constant, one is rank-deficient, and one has one column."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + correlation * rng.standard_normal((n, 1))
    X *= rng.random((n, p)) < (0.6 if correlation < 1 else 1)
    eta = (X[:, 0] - X[:, 1] + 0.5 * X[:, 9]) / 2
    labels = np.arange(p) // 3
    X[:, 3:6], X[:, 8], labels[-1] = 2.0, X[:, 6] - 2 * X[:, 7], -5
    y = {
        "gaussian": lambda: eta + rng.standard_normal(n),
        "binomial": lambda: 1.0 * (rng.random(n) < 1 / (1 + np.exp(-eta))),
        "poisson": lambda: 1.0 * rng.poisson(np.exp(eta / 2)),
        "gamma": lambda: rng.gamma(3, np.exp(eta / 2) / 3),
    }[family]()
    order = rng.permutation(p)
    return (X * rng.uniform(0.3, 3, p))[:, order], y, labels[order], rng.uniform(0.5, 2, n)


def compute_slope(penalty, norm, l1):
    if penalty == "mcp":
        return max(l1 - norm / 3, 0)
    return np.clip((3.7 * l1 - norm) / 2.7, 0, l1) if penalty == "scad" else l1


def compute_max_violation(path, X, y, labels, weights, family="gaussian", **settings):
    """Relative to the sd of y, over all the models of `path`."""
    penalty, alpha = settings.get("penalty"), settings.get("alpha", 1)
    factors = settings.get("penalty_factor", np.ones(X.shape[1]))
    weights = weights / weights.sum()
    centered, violations = X - weights @ X, []
    residuals, hessians = DERIVATIVES[family](y[:, None], path.predict(X))
    slopes, lams = path.coefs.to_numpy()[:, 1:], path.table["lam"].to_numpy()
    for label in np.unique(np.arange(X.shape[1]) if labels is None else labels):
        columns = [label] if labels is None else np.flatnonzero(labels == label)
        block = centered[:, columns]
        _, values, vectors = np.linalg.svd(block * np.sqrt(weights)[:, None], full_matrices=False)
        if not (rank := np.count_nonzero(values > 1e-9)):
            assert not slopes[:, columns].any()
            continue
        coefs = slopes[:, columns]
        if settings.get("standardize", True):
            block = block @ vectors[:rank].T / values[:rank]
            coefs = coefs @ vectors[:rank].T * values[:rank]
        squares = weights * (block**2).sum(axis=1)
        curvatures = squares @ hessians / squares.sum()
        if family == "binomial" and labels is not None:
            curvatures[:] = 0.25
        strengths = lams * np.sqrt(rank) * factors[columns][0] / factors.mean()
        gradients = (residuals.T * weights) @ block - (1 - alpha) * strengths[:, None] * coefs
        for gradient, beta, strength, curvature in zip(
            gradients, coefs, strengths, curvatures, strict=True
        ):
            norm = np.linalg.norm(beta)
            slope = compute_slope(penalty, curvature * norm, alpha * strength)
            distance = np.linalg.norm(gradient - slope * beta / (norm or 1))
            violations.append(distance if norm else distance - slope)
    return max(*violations, np.abs(weights @ residuals).max()) / y.std()


def check_path(X, y, labels, weights, convert=np.asarray, **settings):
    settings = {"alpha": 1, "n_lam": 10} | settings
    path = lf.elastic_net(
        convert(X), y, column_groups=labels, weights=weights, lam_scale="mean", **settings
    )
    assert compute_max_violation(path, X, y, labels, weights, **settings) < 1e-8
    assert path.table["size"].iloc[-1] > 0 and np.isfinite(path.table["df"]).all()
    return path


@pytest.mark.parametrize("family", DERIVATIVES)
@pytest.mark.parametrize("shape", [(120, 13), (40, 190)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_group_lasso_satisfies_kkt_conditions(family, shape, convert):
    path = check_path(*make_data(*shape, family), convert, family=family)
    assert path.table["size"].iloc[0] == 0 < path.table["size"].iloc[1]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("shape", [(120, 13), (40, 190)])
@pytest.mark.parametrize("settings", [{"alpha": 0.4}, {"alpha": 0}, {"standardize": False}])
def test_group_elastic_net_with_penalty_factors_satisfies_kkt_conditions(family, shape, settings):
    X, y, labels, weights = make_data(*shape, family)
    factors = np.where(labels == 2, 0.0, 1 + labels % 3)
    check_path(X, y, labels, weights, family=family, penalty_factor=factors, **settings)


@pytest.mark.parametrize("size", [2, 16])
def test_elimination_gives_the_path_and_df_of_eigenvalues(size, rng, monkeypatch):
    """Some groups have rank 1, and some are nearly dependent."""
    X = rng.standard_normal((50, 70, size))
    X[:, :6] = X[:, :6, :1] + np.array([0, 0, 1e-9, 1e-4, 1e-2, 1e-1])[:, None] * X[:, :6]
    y, X = X[:, :8, -1].sum(axis=1) + rng.standard_normal(50), X.reshape(50, -1)
    settings = {"column_groups": np.arange(70).repeat(size), "n_lam": 6, "lam_min_ratio": 0.2}
    path = lf.lasso(X, y, **settings)
    predictions, df = path.predict(X), path.table["df"]
    monkeypatch.setattr(basis, "MIN_ELIMINATED_COUNT", np.inf)
    expected = lf.lasso(X, y, **settings)
    close(predictions, expected.predict(X), 1e-6)
    close(df, expected.table["df"], 1e-5)


@pytest.fixture
def dual_counts(monkeypatch):
    """Applies the dual method to small data. Lists each batch's solved and requested λ counts."""
    counts = []

    def solve_and_count(problem, lams, tolerances, coefs, history_count):
        solution = dual_path.solve_dual_path(problem, lams, tolerances, coefs, history_count)
        counts.append((len(solution.violations), len(lams) - history_count))
        return solution

    monkeypatch.setattr(dual_path, "MIN_ENTRIES", 0)
    for module in subproblem, multi_output_losses:
        monkeypatch.setattr(module, "solve_dual_path", solve_and_count)
    return counts


def compute_solved_fraction(counts):
    return np.divide(*np.sum(counts, axis=0))


@pytest.mark.parametrize(
    ("family", "settings"),
    [(family, {}) for family in DERIVATIVES]
    + [("gaussian", {"alpha": 0.4}), ("binomial", {"alpha": 0.7}), ("gaussian", {"n_lam": 8})]
    + [("gaussian", {"standardize": False})],
)
@pytest.mark.parametrize("correlation", [0.5, 3])
def test_dual_method_satisfies_kkt_conditions(family, settings, correlation, dual_counts):
    X, y, labels, weights = make_data(40, 250, family, correlation=correlation)
    factors = np.where(labels == 2, 0.0, 1 + labels % 3 / 4)
    settings = {"family": family, "penalty_factor": factors, "n_lam": 50} | settings
    check_path(X / (1 + correlation), y, labels, weights, **settings)  # no sd is far above 1
    assert compute_solved_fraction(dual_counts) > 0.8


def test_dual_method_with_duplicate_groups_satisfies_kkt_conditions(dual_counts):
    X, y, labels, weights = make_data(30, 100)
    check_path(np.hstack([X, X]), y, np.append(labels, labels + 100), weights, n_lam=50)
    assert compute_solved_fraction(dual_counts) > 0.5


@pytest.mark.parametrize("limit", ["MAX_ACTIVE_BLOCKS", "ROUNDING_ERROR"])
def test_descent_completes_a_batch_that_the_dual_method_leaves(limit, dual_counts, monkeypatch):
    """It exceeds its capacity, or its uncorrected rounding errors fail the exact check."""
    monkeypatch.setattr(dual_path, limit, 6 if limit == "MAX_ACTIVE_BLOCKS" else 0)
    check_path(*make_data(40, 250), n_lam=12)
    assert 0 < compute_solved_fraction(dual_counts) < 1


@pytest.mark.parametrize(("output_count", "alpha"), [(2, 1), (5, 1), (3, 0.5)])
def test_dual_method_with_several_responses_satisfies_kkt_conditions(
    output_count, alpha, dual_counts, rng
):
    X = rng.standard_normal((30, 200)) + rng.standard_normal((30, 1))
    y = X[:, :4] @ rng.standard_normal((4, output_count)) + rng.standard_normal((30, output_count))
    path = lf.elastic_net(X, y, alpha=alpha, lam_scale="mean", n_lam=40)
    for index, lam in enumerate(path.table["lam"]):
        fit = path.select(index=index)
        coefs, residuals = fit.coef.to_numpy()[1:] * X.std(axis=0)[:, None], y - fit.predict(X)
        gradients = (X / X.std(axis=0)).T @ residuals / len(y) - lam * (1 - alpha) * coefs
        norms = np.linalg.norm(coefs, axis=1)
        gradients -= lam * alpha * coefs / np.where(norms, norms, 1)[:, None]
        violations = np.linalg.norm(gradients, axis=1) - lam * alpha * (norms == 0)
        assert violations.max() < 1e-8 * np.sqrt(y.var(axis=0).mean())
    assert compute_solved_fraction(dual_counts) > 0.8


@pytest.mark.parametrize("family", DERIVATIVES)
@pytest.mark.parametrize(("penalty", "is_grouped"), [("mcp", False), ("scad", True)])
@pytest.mark.parametrize("shape", [(150, 13), (60, 160)])
def test_concave_penalty_satisfies_kkt_conditions(family, penalty, is_grouped, shape):
    X, y, labels, weights = make_data(*shape, family)
    settings = {"family": family, "penalty": penalty, "lam_min_ratio": 0.2}
    check_path(X, y, labels if is_grouped else None, weights, **settings)


@pytest.mark.parametrize(("penalty", "is_grouped"), [("scad", False), ("mcp", True)])
@pytest.mark.parametrize("settings", [{}, {"alpha": 0.7}, {"standardize": False}])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_concave_penalty_on_wide_data_satisfies_kkt_conditions(
    penalty, is_grouped, settings, convert
):
    X, y, labels, weights = make_data(40, 160)
    check_path(X, y, labels if is_grouped else None, weights, convert, penalty=penalty, **settings)


@pytest.mark.parametrize("penalty", ["elastic_net", "mcp", "scad"])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_nearly_collinear_columns_satisfy_kkt_conditions(penalty, is_grouped):
    X, y, labels, weights = make_data(80, 31, correlation=100)
    check_path(X, y, labels if is_grouped else None, weights, penalty=penalty)


@pytest.mark.parametrize(
    ("shape", "family", "penalty"),
    [((40, 200), "gaussian", "mcp"), ((40, 31), "gaussian", "scad"), ((80, 13), "binomial", "mcp")],
)
def test_concave_solution_is_independent_of_the_grid(shape, family, penalty):
    X, y, _, _ = make_data(*shape, family, correlation=2)
    settings = {"family": family, "penalty": penalty, "cv": np.arange(len(y)) % 2}
    path = lf.lasso(X, y, **settings)
    assert not path.table["locally_convex"].all()
    for rows in ([len(path) * 3 // 4], slice(None, None, -7)):
        other = lf.lasso(X, y, lam=path.table["lam"].to_numpy()[rows], **settings)
        close(other.coefs, path.coefs.to_numpy()[rows], 1e-7)
        close(other.table["cv_error"], path.table["cv_error"].to_numpy()[rows], 1e-7)


@pytest.mark.parametrize(
    ("method", "shape", "settings"),
    [
        (lf.lasso, (25, 13), {}),
        (lf.lasso, (25, 13), {"standardize": False}),
        (lf.elastic_net, (15, 40), {"lam_scale": "mean"}),
        (lf.lasso, (25, 13), {"penalty": "mcp"}),
        (lf.lasso, (25, 13), {"penalty": "scad", "column_groups": None}),
    ],
)
def test_df_equals_divergence_of_fitted_values(method, shape, settings):
    X, y, labels, _ = make_data(*shape)
    settings = {"column_groups": labels, "lam": 0.1} | settings
    path = method(X, y, **settings)
    perturbed = [
        method(X, y + 1e-4 * row, **settings).predict(X)[i] for i, row in enumerate(np.eye(len(y)))
    ]
    close(path.table["df"], (perturbed - path.predict(X)).sum(axis=0) / 1e-4 - 1, 1e-3)


@pytest.mark.parametrize("penalty", ["elastic_net", "mcp"])
@pytest.mark.parametrize("shape", [(90, 12), (50, 150)])
def test_cox_groups_satisfy_kkt_conditions(penalty, shape):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape)
    times, events = rng.exponential(np.exp(-X[:, 0])), 1.0 * (rng.random(len(X)) < 0.8)
    groups, y = np.arange(shape[1]) // 3, np.column_stack([times, events])
    path = lf.lasso(
        X, y, family="cox", column_groups=groups, penalty=penalty, n_lam=5, lam_min_ratio=0.5
    )
    is_at_risk = times >= times[:, None]
    blocks = (X - X.mean(axis=0)).reshape(len(X), -1, 3).swapaxes(0, 1)
    bases, factors = np.linalg.qr(blocks / np.sqrt(len(X)))
    for slopes, lam in zip(path.coefs.to_numpy()[:, 1:], path.table["lam"], strict=True):
        risks = np.exp(X @ slopes)
        residuals = events - risks * (events / (is_at_risk @ risks) @ is_at_risk)
        gradients = residuals @ bases / np.sqrt(len(X))
        for gradient, beta in zip(
            gradients, np.matvec(factors, slopes.reshape(-1, 3)), strict=True
        ):
            norm = np.linalg.norm(beta)
            slope = compute_slope(penalty, norm, lam * np.sqrt(3))
            distance = np.linalg.norm(gradient - slope * beta / (norm or 1))
            assert distance - slope * (norm == 0) < 1e-8
    assert slopes.any()


def make_separable_classes(n, p, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 3)) @ rng.standard_normal((3, p)) / 2
    return X, 1.0 * (X[:, :6].sum(axis=1) + rng.standard_normal(n) / 2 > 0)


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
@pytest.mark.parametrize(
    ("shape", "seed", "convert"),
    [((60, 200), 0, np.asarray), ((90, 20), 1, np.asarray), ((30, 40), 2, sparse.csr_array)],
)
def test_concave_path_satisfies_kkt_conditions_until_separation(penalty, shape, seed, convert):
    X, y = make_separable_classes(*shape, seed)
    path = lf.lasso(convert(X), y, family="binomial", penalty=penalty)
    weights = np.ones(len(y))
    assert compute_max_violation(path, X, y, None, weights, "binomial", penalty=penalty) < 1e-8
    assert len(path) < 100 and path.notes[0].startswith("The path ends early")
    assert np.abs(path.predict(X)[:, -1] - y).mean() < 0.05


@pytest.mark.parametrize("penalty", ["elastic_net", "mcp"])
@pytest.mark.parametrize("scale", [1e-40, 1e40])
@pytest.mark.parametrize("min_dual_entries", [0, np.inf])
def test_wide_path_is_equivariant_beyond_the_range_of_float32(
    penalty, scale, min_dual_entries, monkeypatch
):
    monkeypatch.setattr(dual_path, "MIN_ENTRIES", min_dual_entries)
    X, y, labels, _ = make_data(40, 190)
    settings = {"column_groups": labels, "penalty": penalty, "n_lam": 8, "lam_min_ratio": 0.1}
    close(lf.lasso(X, scale * y, **settings).coefs / scale, lf.lasso(X, y, **settings).coefs, 1e-6)


def test_unconverged_rescaling_ends_the_paths_of_fit_and_folds(monkeypatch):
    X, y = make_separable_classes(60, 100, 0)
    monkeypatch.setattr(likelihood, "iterate_slopes", lambda _, __, start, ___: (start, np.inf))
    settings, labels = {"family": "binomial", "penalty": "mcp"}, np.arange(len(y)) % 3
    path = lf.lasso(X, y, cv=labels, loss="brier", **settings)
    assert "did not converge" in path.notes[0]
    assert compute_max_violation(path, X, y, None, np.ones(len(y)), **settings) < 1e-8
    lams, squares, counts = path.table["lam"].to_numpy(), 0, []
    for label in range(3):
        is_test = labels == label
        fold = lf.lasso(X[~is_test], y[~is_test], lam=lams, **settings)
        predictions = fold.predict(X[is_test])[:, np.minimum(np.arange(len(lams)), len(fold) - 1)]
        squares += np.square(predictions - y[is_test, None]).sum(axis=0)
        counts.append(len(fold))
    assert min(counts) < len(lams)
    close(path.table["cv_error"], squares / len(y), 1e-7)
    with pytest.raises(ConvergenceError, match="Raise `lam=` or `concavity=`"):
        lf.lasso(X, y, lam=lams[-1] / 10, **settings)


@pytest.mark.parametrize("family", ["binomial", "gamma"])
@pytest.mark.parametrize(("penalty", "is_grouped"), [("elastic_net", True), ("mcp", False)])
def test_damped_steps_without_the_compiled_loss_satisfy_kkt_conditions(
    family, penalty, is_grouped, monkeypatch
):
    monkeypatch.setattr(likelihood.LikelihoodSubproblem, "_compiled_loss", None)
    X, y, labels, weights = make_data(60, 160, family)
    settings = {"family": family, "penalty": penalty, "lam_min_ratio": 0.3}
    check_path(X, y, labels if is_grouped else None, weights, **settings)


@pytest.mark.parametrize("family", ["binomial", "cox"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_curvature_jacobian_equals_finite_differences(family, convert, monkeypatch):
    X, y = make_separable_classes(60, 100, 0)
    y = np.column_stack([np.exp(-X[:, :6].sum(axis=1)), X[:, -1] < 1]) if family == "cox" else y
    differentiate, errors = likelihood.LikelihoodSubproblem.differentiate_curvatures, []

    def check_jacobian(problem, coefs, blocks, rows):
        jacobian, step = differentiate(problem, coefs, blocks, rows), np.zeros(len(coefs))
        step[rows] = 1e-5 * np.cos(rows)
        above, below = (problem.compute_curvatures(coefs + s, blocks) for s in (step, -step))
        errors.append(
            np.abs(2 * jacobian @ step[rows] - above + below).max()
            / np.ptp([above - below, below - above])
        )
        return jacobian

    monkeypatch.setattr(likelihood.LikelihoodSubproblem, "differentiate_curvatures", check_jacobian)
    lf.lasso(convert(X), y, family=family, penalty="mcp", lam_min_ratio=0.15, n_lam=5)
    assert np.median(errors) < 1e-4


def test_rescaling_gives_up_while_coefficients_diverge(monkeypatch):
    """Beyond separation, it would otherwise run for all of its iterations."""
    X, y = make_separable_classes(60, 100, 0)
    calls = []

    def keep_coefs(problem, coefs, penalty, tolerance):
        calls.append(tolerance)
        return coefs, 0.0

    monkeypatch.setattr(likelihood.LikelihoodSubproblem, "minimize", keep_coefs)
    monkeypatch.setattr(likelihood.LikelihoodSubproblem, "is_separated", lambda *_: True)
    path = lf.lasso(X, y, family="binomial", penalty="mcp")
    assert "did not converge" in path.notes[0] and 0 < len(calls) < 50


def test_concave_path_on_a_given_grid_ends_at_separation_like_the_default():
    X, y = make_separable_classes(60, 100, 0)
    settings = {"family": "binomial", "penalty": "mcp"}
    default = lf.lasso(X, y, **settings)
    lams = default.table["lam"].to_numpy()
    path = lf.lasso(X, y, lam=np.append(lams, lams[-1] / [2, 4]), **settings)
    assert path.notes == default.notes == ("The path ends early: the classes are separated.",)
    close(path.coefs, default.coefs, 1e-7)
