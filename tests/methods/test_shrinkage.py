"""The public shrinkage calls against their definitions."""

import pickle
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn.metrics import roc_auc_score
from support import as_table, close, plain_loop, read, regression

import leanfit as lf
from leanfit.families import FAMILIES, Family
from leanfit.solvers.penalized.problem import StandardizedProblem


@settings(max_examples=120)
@given(
    seed=st.integers(0, 99),
    shape=st.sampled_from([(40, 6), (15, 30), (12, 11)]),
    alpha=st.sampled_from([0, 0.3, 1]),
    lam_scale=st.sampled_from(["glmnet", "mean", "rss"]),
    standardize=st.booleans(),
    intercept=st.booleans(),
    bounded=st.booleans(),
    free=st.booleans(),
)
def test_elastic_net_satisfies_kkt(
    seed, shape, alpha, lam_scale, standardize, intercept, bounded, free
):
    rng, (X, y) = np.random.default_rng(seed), regression(*shape, seed)
    X *= rng.uniform(0.1, 10, X.shape[1])
    weights, v = rng.uniform(0.5, 3, len(y)), rng.uniform(0.5, 2, X.shape[1])
    v[0] *= not free
    lower, upper = (-0.05, 0.3) if bounded else (None, None)
    path = lf.elastic_net(
        X, y, alpha=alpha, n_lam=8, weights=weights, penalty_factor=v, lam_scale=lam_scale,
        standardize=standardize, intercept=intercept, lower=lower, upper=upper,
    )  # fmt: skip
    w, v = weights / weights.sum(), v / v.mean()
    sd, sd_y = np.sqrt(w @ (X - w @ X) ** 2), np.sqrt(w @ (y - intercept * w @ y) ** 2)
    scale, total = sd if standardize else 1, weights.sum()
    units = {"glmnet": (1, 1 / sd_y), "mean": (1, 1), "rss": (0.5 / total, 1 / total)}[lam_scale]
    for lam, (_, *b), fitted in zip(
        path.table["lam"], path.coefs.values, path.predict(X).T, strict=True
    ):
        b, l1 = np.array(b), lam * units[0] * alpha * v * scale
        neg_gradient = (w * (y - fitted)) @ X - lam * units[1] * (1 - alpha) * v * scale**2 * b
        up, down = neg_gradient - np.where(b < 0, -l1, l1), np.where(b > 0, l1, -l1) - neg_gradient
        if bounded:
            up, down = up * (b < upper - 1e-12), down * (b > lower + 1e-12)
        assert (np.maximum(up, down) / sd).max() <= 1e-8 * sd_y
        assert not intercept or abs(w @ (y - fitted)) < 1e-10


@pytest.mark.parametrize("alpha", [0, 0.4, 1])
@pytest.mark.parametrize("shape", [(50, 6), (12, 30)])
def test_df_equals_divergence_of_fitted_values(alpha, shape):
    X, y = regression(*shape)
    options = {"alpha": alpha, "lam": [0.5, 0.05], "lam_scale": "mean"}
    path = lf.elastic_net(X, y, **options)
    perturbed = [
        lf.elastic_net(X, y + 1e-5 * row, **options).predict(X)[i]
        for i, row in enumerate(np.eye(len(y)))
    ]
    close(path.table["df"], (perturbed - path.predict(X)).sum(axis=0) / 1e-5 - 1, 1e-4)
    n, table = len(y), path.table
    close(table["gcv"], table["rss"] / n / (1 - (table["df"] + 1) / n) ** 2)


@pytest.mark.parametrize("lam_scale", ["glmnet", "mean", "rss"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(30, 5), (14, 20)])
def test_ridge_leave_one_out_equals_refitting(lam_scale, standardize, intercept, shape, rng):
    X, y = regression(*shape)
    X[3, 0], X[:, 1] = 40, np.arange(len(y)) == 5
    data = as_table(X, y).assign(w=rng.uniform(0.5, 2, len(y)))
    options = {
        "lam": [30, 1, 0.01],
        "lam_scale": lam_scale,
        "standardize": standardize,
        "intercept": intercept,
        "weights": "w",
    }
    predictions, _ = plain_loop(
        lambda rows: lf.ridge("y ~ .", rows, **options), data, np.arange(len(y))
    )
    expected = np.average((predictions - y[:, None]) ** 2, axis=0, weights=data["w"])
    close(lf.ridge("y ~ .", data, cv="loo", **options).table["cv_error"], expected, 1e-9)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("kind", ["plain", "outlier", "dummy", "collinear", "close fit"])
def test_ridge_leave_one_out_on_long_grid_equals_refitting(standardize, kind, rng):
    X, y = regression(1100, 4)
    X[3, 0] *= 300 if kind == "outlier" else 1
    X[:, 1] = {"dummy": np.arange(len(y)) < 2, "collinear": X[:, 2] + 1e-3 * X[:, 1]}.get(
        kind, X[:, 1]
    )
    y = X.sum(axis=1) + 1e-4 * y if kind == "close fit" else y
    w, lams = rng.uniform(0.5, 2, len(y)), np.geomspace(1e3, 1e-5, 60)
    losses = np.empty((len(y), len(lams)))
    for i in range(len(y)):
        fold_weights = w * (np.arange(len(y)) != i) / (w.sum() - w[i])
        Z, r = X - fold_weights @ X, y - fold_weights @ y
        gram = Z.T * fold_weights @ Z
        penalty = np.diag(gram.diagonal() if standardize else np.ones(4))
        slopes = np.linalg.solve(gram + lams[:, None, None] * penalty, Z.T @ (fold_weights * r))
        losses[i] = (r[i] - slopes @ Z[i]) ** 2
    error = np.average(losses, axis=0, weights=w)
    se = np.sqrt(np.average((losses - error) ** 2, axis=0, weights=w) / (len(y) - 1))
    options = {"lam": lams, "lam_scale": "mean", "standardize": standardize, "weights": w}
    table = lf.ridge(X, y, cv="loo", **options).table
    np.testing.assert_allclose(table[["cv_error", "cv_se"]].T, [error, se], rtol=1e-9)


def test_unstandardized_ridge_with_extreme_scales_equals_closed_form():
    X, y = regression()
    units = np.array([1e-8, 1e8, 1, 1e-4, 1e4])
    Z = X - X.mean(axis=0)
    for lam in (1e-15, 1.0):
        expected = np.linalg.solve(Z.T @ Z + np.diag(lam / units**2), Z.T @ y)
        fit = lf.ridge(X * units, y, lam=lam, lam_scale="rss", standardize=False).select()
        close(fit.coef[1:] * units, expected)


def test_given_lam_keeps_order_and_off_grid_lam_is_solved(hitters):
    path = lf.lasso("Salary ~ .", hitters, lam=[3, 100, 0, 3])
    assert path.table["lam"].tolist() == [3, 100, 0, 3]
    close(path.coefs.iloc[2], lf.ols("Salary ~ .", hitters).coef)
    close(path.select(lam=17.5).coef, lf.lasso("Salary ~ .", hitters, lam=17.5).coefs.iloc[0])
    assert path.select(lam=17.5).lam == 17.5


@pytest.mark.parametrize("shape", [(50, 6), (12, 30)])
def test_off_grid_ridge_equals_direct_fit(shape):
    X, y = regression(*shape)
    path, expected = lf.ridge(X, y), lf.ridge(X, y, lam=0.37).coefs.iloc[0]
    for kept in (path, pickle.loads(pickle.dumps(path))):
        close(kept.select(lam=0.37).coef, expected)


@pytest.mark.parametrize("shape", [(300, 150), (150, 700)])
def test_large_ridge_and_leave_one_out_equal_hat_matrix_formulas(shape):
    X, y = regression(*shape)
    path = lf.ridge(X, y, lam=20, lam_scale="rss", standardize=False, cv="loo")
    Z = X - X.mean(axis=0)
    solver = np.linalg.solve(Z.T @ Z + 20 * np.eye(shape[1]), Z.T)
    hat = Z @ solver + 1 / len(y)
    close(path.coefs.iloc[0, 1:], solver @ y)
    close(path.table["df"], [hat.trace() - 1])
    close(path.table["cv_error"], [np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2)])


def test_infinite_penalty_factor_excludes_column(hitters):
    kept = lf.lasso("Salary ~ .", hitters, penalty_factor={"League": np.inf, "Hits": 3})
    deleted = lf.lasso("Salary ~ . - League", hitters, penalty_factor={"Hits": 3})
    close(kept.coefs.drop(columns="League[T.N]"), deleted.coefs)


def test_default_grid_is_extended_while_cv_error_decreases():
    X, y = regression(200, noise=0.05)
    path = lf.ridge(X, y, cv=5)
    assert len(path) > 100
    assert "extended" in str(path)
    assert path.select("cv").criteria["cv_error"] < 0.003
    assert len(lf.ridge(X, y)) == len(lf.ridge(X, y, cv=5, lam_min_ratio=1e-4)) == 100


def test_hyperparameter_lists_share_folds(hitters):
    path = lf.elastic_net("Salary ~ .", hitters, alpha=[0.2, 1], relax=[0, 1], cv=5, n_lam=20)
    for (alpha, relax), table in path.table.groupby(["alpha", "relax"]):
        single = lf.elastic_net("Salary ~ .", hitters, alpha=alpha, relax=relax, cv=5, n_lam=20)
        close(table[["lam", "df", "cv_error"]], single.table[["lam", "df", "cv_error"]])
    assert path.select("cv").criteria["cv_error"] == path.table["cv_error"].min()
    assert path.select("1se", alpha=0.2).settings["alpha"] == 0.2
    refitted = path.select(lam=30, alpha=1, relax=1)
    expected = lf.ols("Salary ~ " + "+".join(refitted.selected), hitters)
    close(refitted.predict(hitters), expected.predict(hitters))
    with pytest.raises(lf.InputError, match="several values of alpha"):
        path.select(lam=1)


@pytest.mark.parametrize("padding", [0, 200], ids=["tall", "wide"])
def test_relaxed_fit_of_collinear_columns_equals_least_squares(padding, rng):
    x = rng.uniform(1, 10, 120)
    X, y = x[:, None] ** np.arange(1, 11), np.sin(x) + 0.01 * rng.standard_normal(120)
    X = np.c_[X, np.zeros((120, padding))]
    path = lf.elastic_net(X, y, lam=[1e-1, 1e-3, 1e-5], relax=1)
    assert path.table["size"].max() == 10
    for coefs, rss in zip(path.coefs.to_numpy()[:, 1:], path.table["rss"], strict=True):
        basis = np.linalg.qr(np.c_[np.ones(120), X[:, coefs != 0]])[0]
        assert rss == pytest.approx(((y - basis @ (basis.T @ y)) ** 2).sum(), rel=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_relaxing_heavy_tailed_columns_never_increases_deviance(family, seed):
    rng = np.random.default_rng(seed)
    X = np.exp(3 * rng.standard_normal((80, 79)))
    y = rng.poisson(0.5, 80).clip(0, 1 if family == "binomial" else None)
    path = lf.elastic_net(X, y, family=family, relax=[0, 1], n_lam=15, lam_min_ratio=1e-4)
    penalized, relaxed = path.table["deviance"].to_numpy().reshape(2, -1)
    assert (relaxed <= penalized + 1e-9).all() and (relaxed < penalized - 1).any()


def test_adaptive_weights_are_reestimated_in_each_fold():
    data, labels, lams = as_table(*regression()), np.arange(60) % 4, np.array([0.5, 0.1, 0.01])

    def compute_raw_factors(rows):
        return 1 / np.abs(lf.ols("y ~ .", rows).coef[1:] * rows.iloc[:, :-1].std(ddof=0)) ** 2

    def fit(rows):
        return lf.lasso(
            "y ~ .",
            rows,
            penalty_factor=compute_raw_factors(rows),
            lam=lams * compute_raw_factors(rows).mean() / compute_raw_factors(data).mean(),
        )

    path = lf.adaptive_lasso("y ~ .", data, init="ols", gamma=2, lam=lams, cv=labels)
    close(path.table["cv_error"], plain_loop(fit, data, labels)[1])


def test_zero_initial_coefficient_excludes_column():
    X, y = regression(40, 60)
    labels = np.arange(40) % 5
    start = lf.lasso(X, y, cv=labels).select("cv").selected
    assert lf.adaptive_lasso(X, y, init="lasso", cv=labels).select(lam=0).selected == start


def test_adaptive_lasso_is_consistent_without_irrepresentable_condition():
    # The last column breaks the irrepresentable condition.
    correlation = np.full((4, 4), -0.39)
    correlation[3], correlation[:, 3] = 0.23, 0.23
    np.fill_diagonal(correlation, 1)

    def compute_recovery_rate(method, n, **options):
        rng, recovered_count = np.random.default_rng(n), 0
        for _ in range(60):
            X = rng.multivariate_normal(np.zeros(4), correlation, n)
            y = X @ [5.6, 5.6, 5.6, 0] + 9 * rng.standard_normal(n)
            recovered_count += method(X, y, **options).select("bic").selected == ["x0", "x1", "x2"]
        return recovered_count / 60

    rates = [compute_recovery_rate(lf.adaptive_lasso, n, init="ols") for n in (30, 120, 4000)]
    assert rates[0] < rates[1] < rates[2]
    assert rates[2] >= 0.95
    assert compute_recovery_rate(lf.lasso, 4000) < 0.75


def test_binomial_fit_is_invariant_to_response_encoding():
    mroz = read("mroz")
    fit = lf.lasso("lfp ~ .", mroz, family="binomial", cv=5).select("cv")
    assert "The event is 'yes'" in fit.summary()
    for values in (mroz["lfp"] == "yes", 1 * (mroz["lfp"] == "yes")):
        other = lf.lasso("lfp ~ .", mroz.assign(lfp=values), family="binomial", cv=5)
        close(other.select("cv").coef, fit.coef)
    reordered = mroz.astype({"lfp": pd.CategoricalDtype(["yes", "no"])})
    close(
        lf.lasso("lfp ~ .", reordered, family="binomial").select(lam=fit.lam).coef, -fit.coef, 1e-6
    )
    close(fit.predict(mroz), special.expit(fit.predict(mroz, kind="link")))


@pytest.mark.parametrize("loss", ["deviance", "mse", "mae", "misclassification", "auc"])
def test_cv_error_equals_definition_of_each_loss(loss):
    mroz = read("mroz").assign(lfp=lambda d: 1 * (d["lfp"] == "yes"))
    labels, y = np.arange(753) % 3, mroz["lfp"].to_numpy()
    options = {"family": "binomial", "lam": 0.02}
    probabilities, _ = plain_loop(
        lambda rows: lf.lasso("lfp ~ .", rows, **options).select(), mroz, labels, "lfp"
    )
    expected = {
        "deviance": -2 * stats.bernoulli.logpmf(y, probabilities).mean(),
        "mse": ((y - probabilities) ** 2).mean(),
        "mae": np.abs(y - probabilities).mean(),
        "misclassification": ((probabilities > 0.5) != y).mean(),
        "auc": 1
        - np.mean([roc_auc_score(y[labels == k], probabilities[labels == k]) for k in range(3)]),
    }[loss]
    fit = lf.lasso("lfp ~ .", mroz, cv=labels, loss=loss, **options).select()
    assert fit.criteria["cv_error"] == pytest.approx(expected)
    assert lf.cross_validate(fit, cv=labels, loss=loss).error == pytest.approx(expected)


def test_poisson_fit_with_offset_equals_group_rates():
    data = read("ornstein").assign(size=lambda d: np.log(d["assets"]))
    fits = [
        lf.ridge(formula, data, family="poisson", lam=0, **options).select()
        for formula, options in [
            ("interlocks ~ nation + offset(log(assets))", {}),
            ("interlocks ~ nation", {"offset": "size"}),
            ("interlocks ~ nation", {"offset": data["size"]}),
        ]
    ]
    totals = data.groupby("nation")[["interlocks", "assets"]].transform("sum")
    expected = data["assets"] * totals["interlocks"] / totals["assets"]
    for predictions in (
        fits[0].predict(data),
        fits[1].predict(data),
        fits[2].predict(data, data["size"]),
    ):
        close(predictions, expected, 1e-7)
    aic = 8 - 2 * stats.poisson.logpmf(data["interlocks"], expected).sum()
    assert fits[0].criteria["aic"] == pytest.approx(aic)
    with pytest.raises(lf.InputError, match=r"needs `?offset="):
        fits[2].predict(data)


def test_separation_stops_path_with_note():
    X, _ = regression()
    path = lf.lasso(X, X[:, 0] > 0, family="binomial", cv=5, lam_min_ratio=1e-9)
    assert len(path) < 100
    assert "separat" in str(path)
    assert np.isfinite(path.table["cv_error"]).all()


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("method", [lf.lasso, lf.ridge, lf.elastic_net])
def test_wide_sparse_equals_dense(family, method, rng):
    X = sparse.random_array((80, 300), density=0.1, rng=rng, format="csr")
    y = 1 * (X[:, :30].sum(axis=1) + 0.3 * rng.standard_normal(80) > 1.5)
    paths = [
        method(x, y, family=family, cv=3, n_lam=6, lam_min_ratio=0.05) for x in (X, X.toarray())
    ]
    close(paths[0].coefs, paths[1].coefs, 1e-6)
    close(*(path.table[["df", "cv_error"]] for path in paths), 1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lam": -1}, "lam must be"),
        ({"lam": []}, "lam is empty"),
        ({"alpha": 2}, "alpha must be"),
        ({"lam_scale": "RSS"}, "Did you mean 'rss'"),
        ({"lower": 1}, "allow zero"),
        ({"penalty_factor": [1, 2]}, "2 values"),
        ({"penalty_factor": {"x01": 2}}, "Did you mean"),
        ({"standardise": False}, "Did you mean 'standardize'"),
        ({"family": "poisson"}, "cannot be negative"),
        ({"family": "binomial"}, "two classes"),
        ({"loss": "auc"}, "not defined for the gaussian family"),
        ({"cv": 1}, "at least 2"),
        ({"weights": np.zeros(60)}, "Every weight is zero"),
    ],
)
def test_invalid_argument_raises_input_error(options, cause):
    with pytest.raises(lf.InputError, match=cause):
        lf.elastic_net(*regression(), **options)


def test_too_few_cases_of_a_class_raise_input_error():
    X, _ = regression()
    with pytest.raises(lf.InputError, match="has 1 case;"):
        lf.lasso(X, np.arange(60) == 0, family="binomial")
    with pytest.raises(lf.InputError, match="too few cases"):
        lf.lasso(X, np.arange(60) < 3, family="binomial", cv=np.arange(60) // 20)
    assert lf.lasso(X, np.arange(60) < 2, family="binomial", cv=10).select("cv").lam > 0


class LogGamma(Family):
    """A non-canonical link, with the observed Hessian."""

    name = "log_gamma"

    def apply_link(self, mean):
        return np.log(mean)

    def apply_inverse_link(self, eta):
        return np.exp(np.clip(eta, -300, 300))

    def compute_variance(self, mean):
        return mean**2

    def compute_unit_deviance(self, y, eta):
        return 2 * (y / self.apply_inverse_link(eta) - 1 + eta - np.log(y))

    def compute_negative_gradient(self, y, mean):
        return y / mean - 1

    def compute_hessian_weights(self, y, mean):
        return y / mean


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("shape", [(80, 6), (30, 90)])
@pytest.mark.parametrize("alpha", [0, 0.5])
def test_non_canonical_link_satisfies_kkt_and_df_formula(scale, shape, alpha, monkeypatch, rng):
    monkeypatch.setitem(FAMILIES, "log_gamma", LogGamma())
    X = rng.standard_normal(shape)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = scale * rng.gamma(3, np.exp(X[:, 0] - X[:, 1] / 2))
    path = lf.elastic_net(X, y, family="log_gamma", alpha=alpha, lam=[0.3, 0.1, 0.02], cv=3)
    for lam, df, beta, mean in zip(
        path.table["lam"],
        path.table["df"],
        path.coefs.values[:, 1:],
        path.predict(X).T,
        strict=True,
    ):
        weights = y / mean
        neg_gradient = (weights - 1) @ X / len(y) - lam * (1 - alpha) * beta
        violations = np.abs(neg_gradient - lam * alpha * np.sign(beta)) - lam * alpha * (beta == 0)
        assert max(violations.max(), abs(weights.mean() - 1)) < 1e-8
        Z = (X - weights @ X / weights.sum())[:, beta != 0]
        hessian = Z.T * weights @ Z / len(y)
        ridge = lam * (1 - alpha) * np.eye(len(hessian))
        assert df == pytest.approx(np.linalg.solve(hessian + ridge, hessian).trace())


def test_poisson_lasso_is_equivariant_to_tiny_response_scale(rng):
    X, _ = regression()
    y = rng.poisson(np.exp(X[:, 0] / X[:, 0].std()))
    paths = [lf.lasso(X, y * scale, family="poisson", n_lam=8) for scale in (1, 1e-108)]
    close(*(path.coefs.iloc[:, 1:] for path in paths), 1e-6)


def test_relax_memory_is_linear_in_candidate_count():
    X, y = regression()
    lf.lasso(X, y, relax=1, n_lam=3)  # loads the kernels
    tracemalloc.start()
    path = lf.lasso(X, y, relax=[0.5, 1], n_lam=2000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(path) == 4000 and peak_bytes < 2000 * len(path)


@pytest.mark.parametrize(("power", "edge"), [(1, "smallest"), (2, "largest")])
def test_cv_optimum_at_edge_of_given_grid_adds_note(power, edge):
    x = np.arange(-10.0, 11)
    assert any(edge in note for note in lf.ridge(x, x**power, lam=[100, 10, 1], cv=5).notes)


@pytest.mark.parametrize("method", [lf.lasso, lf.ridge])
def test_default_grid_standardizes_the_problem_once(method, monkeypatch):
    constructor = Mock(wraps=StandardizedProblem)
    monkeypatch.setattr("leanfit.solvers.penalized.base.StandardizedProblem", constructor)
    method(*regression(20, 40))
    assert constructor.call_count == 1
