"""The group lasso, MCP and SCAD through the public calls."""

import dask.dataframe as dd
import numpy as np
import pytest
from scipy import sparse
from support import close, plain_loop, read, regression

import leanfit as lf

FORMULA = "Balance ~ Income + Rating + Student + Region + Schooling"


@pytest.fixture(scope="module")
def credit():
    data = read("credit")[:150]
    return data.assign(Schooling=np.array(list("abcd"))[data["Education"] % 4])


def change_baselines(data):
    return data.replace({"Schooling": {"a": "z"}, "Region": {"East": "Z"}})


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (lf.lasso, {}),
        (lf.lasso, {"relax": 0.5}),
        (lf.lasso, {"penalty": "scad", "weights": "Age"}),
        (lf.lasso, {"intercept": False, "penalty_factor": {"Schooling": 2}}),
        (lf.ridge, {}),
        (lf.elastic_net, {}),
        (lf.adaptive_lasso, {"init": "ols"}),
        (lf.adaptive_lasso, {}),
    ],
)
def test_predictions_by_term_are_independent_of_baselines(credit, method, settings):
    formula = FORMULA if settings.get("intercept", True) else "Balance ~ Income + Schooling"
    tables = credit, change_baselines(credit)
    paths = [method(formula, data, by="term", n_lam=8, cv=3, **settings) for data in tables]
    close(paths[0].predict(tables[0]), paths[1].predict(tables[1]), 1e-7)
    for name in ("cv_error", "df"):
        close(paths[0].table[name], paths[1].table[name], 1e-6)


@pytest.mark.parametrize("penalty", ["elastic_net", "mcp"])
def test_cox_predictions_by_term_are_independent_of_baselines(credit, penalty):
    formula = "Surv(Age, Balance > 0) ~ Income + Region + Schooling"
    tables = credit, change_baselines(credit)
    paths = [
        lf.lasso(formula, d, family="cox", by="term", penalty=penalty, n_lam=6) for d in tables
    ]
    eta = [path.predict(data, kind="link") for path, data in zip(paths, tables, strict=True)]
    close(eta[0] - eta[0].mean(axis=0), eta[1] - eta[1].mean(axis=0), 1e-6)
    close(paths[0].coefs.iloc[-1], lf.fit_glm(formula, credit, family="cox").coef, 1e-3)
    close(paths[0].table["df"].iloc[[0, -1]], [0, 6], 1e-3)


def test_terms_enter_with_all_their_columns(credit):
    path = lf.lasso(FORMULA, credit, by="term")
    counts = (path.coefs.filter(like="Schooling") != 0).sum(axis=1)
    assert set(counts) == {0, 3}
    index = int(np.argmax(counts))
    assert "Schooling" in path.select(index=index).selected
    assert "Schooling" not in path.select(index=index - 1).selected


@pytest.mark.parametrize("settings", [{"by": "term"}, {"penalty": "mcp"}])
def test_cv_error_equals_refitting_each_fold(credit, settings):
    labels = np.arange(len(credit)) % 3
    path = lf.lasso(FORMULA, credit, n_lam=10, cv=labels, **settings)

    def fit_fold(rows):
        return lf.lasso(FORMULA, rows, lam=path.table["lam"], **settings)

    close(path.table["cv_error"], plain_loop(fit_fold, credit, labels, "Balance")[1], 1e-7)


@pytest.mark.parametrize("settings", [{"by": "term"}, {"by": "term", "penalty": "mcp"}])
def test_dask_moments_equal_rows_in_memory(credit, settings):
    data = credit.assign(fold=np.arange(len(credit)) % 3)
    got, expected = (
        lf.lasso(FORMULA, table, n_lam=8, cv="fold", **settings)
        for table in (dd.from_pandas(data, npartitions=2), data)
    )
    close(got.coefs, expected.coefs, 1e-7)
    close(got.table[["df", "cv_error"]], expected.table[["df", "cv_error"]], 1e-7)


def test_full_relaxation_equals_least_squares_on_selected_terms(credit):
    fit = lf.lasso(FORMULA, credit, by="term", relax=1).select(lam=5)
    assert {"Region", "Schooling"} & set(fit.selected)
    close(
        fit.predict(credit), lf.ols("Balance ~ " + "+".join(fit.selected), credit).predict(credit)
    )


@pytest.mark.parametrize("standardize", [True, False])
def test_adaptive_df_equals_divergence_at_fixed_mean_factor(standardize):
    X, y = regression(30, 6)
    labels, settings = np.arange(6) % 3, {"standardize": standardize}
    centered = X - X.mean(axis=0)

    def compute_factors(y):
        slopes = np.linalg.lstsq(centered, y)[0]
        return 1 / np.array([np.std(X[:, labels == g] @ slopes[labels == g]) for g in labels])

    def predict_rows(values):
        factors = compute_factors(values)
        lam = 0.1 * factors.mean() / compute_factors(y).mean()
        path = lf.lasso(
            X, values, column_groups=labels, penalty_factor=factors, lam=lam, **settings
        )
        return path.predict(X)[:, 0]

    path = lf.adaptive_lasso(X, y, column_groups=labels, init="ols", lam=0.1, **settings)
    close(path.predict(X)[:, 0], predict_rows(y))
    perturbed = [predict_rows(y + 1e-4 * row)[i] for i, row in enumerate(np.eye(len(y)))]
    close(path.table["df"], [(perturbed - predict_rows(y)).sum() / 1e-4 - 1], 1e-3)


def test_group_labels_may_be_text_or_a_mapping():
    X, y = regression(40, 4)
    expected = lf.lasso(X, y, column_groups=[0, 1, 0, 2], n_lam=5).coefs
    for labels in (["b", "a", "b", "c"], {0: "pair", 2: "pair"}):
        close(lf.lasso(X, y, column_groups=labels, n_lam=5).coefs, expected)
    close(lf.lasso(X, y, column_groups=range(4), n_lam=5).coefs, lf.lasso(X, y, n_lam=5).coefs)


@pytest.mark.parametrize("size", [4, 20])
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_groups_equal_dense_groups(size, intercept):
    X, y = regression(45, 80)
    X[np.abs(X) < 0.8], X[:, 1] = 0, X[:, 1] + 1e6 * intercept
    settings = {"column_groups": np.arange(80) // size, "n_lam": 6, "intercept": intercept, "cv": 3}
    got, expected = lf.lasso(sparse.csc_array(X), y, **settings), lf.lasso(X, y, **settings)
    close(got.coefs.iloc[:, 1:], expected.coefs.iloc[:, 1:], 1e-5)
    close(got.table[["df", "cv_error"]], expected.table[["df", "cv_error"]], 1e-5)


@pytest.mark.parametrize("settings", [{"column_groups": [0, 0, 1]}, {"penalty": "mcp"}])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_degenerate_problems_give_null_or_unpenalized_models(settings, family):
    X, y = regression(30, 3)
    y, settings = np.round(np.abs(y)), settings | {"family": family}
    assert not lf.lasso(np.ones_like(X), y, **settings).table["df"].any()
    assert not lf.lasso(X, np.ones(30), **settings).table["size"].any()
    expected = lf.fit_glm(X, y, family=family).coef
    close(lf.lasso(X, y, lam=[1e9, 0], **settings).coefs.iloc[1], expected, 1e-7)
    close(lf.lasso(X, y, lam=1e-12, **settings).coefs.iloc[0], expected, 1e-7)
    close(lf.lasso(X, y, lam=1, penalty_factor=0, **settings).coefs.iloc[0], expected, 1e-7)


@pytest.mark.parametrize(("penalty", "decay"), [("mcp", 1 / 3), ("scad", 1 / 2.7)])
def test_locally_convex_follows_smallest_eigenvalue(penalty, decay):
    data = read("hitters").select_dtypes("number").dropna()
    path = lf.lasso("Salary ~ .", data, penalty=penalty, n_lam=20)
    correlations = data.drop(columns="Salary").corr().to_numpy()
    expected = [
        np.linalg.eigvalsh(correlations[np.ix_(mask, mask)]).min(initial=1) > decay
        for mask in path.coefs.to_numpy()[:, 1:] != 0
    ]
    assert list(path.table["locally_convex"]) == expected and 0 < sum(expected) < 20


def test_path_plot_has_one_line_for_each_term(credit):
    path = lf.lasso(FORMULA, credit, by="term", n_lam=20)
    lines = [line for line in path.plot().lines if len(line.get_ydata()) == 20]
    assert len(lines) == 5
    (line,) = (x for x in path.plot(variables="Region").lines if len(x.get_ydata()) == 20)
    slopes = path.coefs.filter(like="Region").to_numpy()
    expected = ((credit[["Region"]].to_numpy() == ["South", "West"]) @ slopes.T).std(axis=0)
    close(np.sort(line.get_ydata()), np.sort(expected))


@pytest.mark.parametrize("settings", [{"by": "term"}, {"penalty": "scad", "concavity": 5}])
def test_fit_is_saved_and_gets_unconditional_inference(credit, settings, tmp_path):
    fit = lf.lasso(FORMULA, credit, lam=10, **settings).select(lam=10)
    fit.save(tmp_path / "model.json")
    close(lf.load(tmp_path / "model.json").predict(credit), fit.predict(credit))
    assert fit.infer().method == "posi"
    with pytest.raises(lf.InputError, match="does not cover"):
        fit.infer("exact")


def test_bootstrap_gives_selection_frequency_by_term(credit):
    result = lf.lasso(FORMULA, credit, lam=10).select(lam=10).bootstrap(20)
    expected = (result.coefs.filter(like="Schooling") != 0).any(axis=1).mean()
    assert result.term_selection_frequency["Schooling"] == expected
    assert expected > result.selection_frequency.filter(like="Schooling").max()


def test_stability_selection_is_independent_of_baselines(credit):
    got, expected = (
        lf.select_stable_terms(FORMULA, data, q=4, threshold=0.9, n_pairs=5).paths
        for data in (credit, change_baselines(credit))
    )
    close(got, expected)


def test_groups_with_several_responses_raise_input_error(credit):
    with pytest.raises(lf.InputError, match="several classes or responses"):
        lf.lasso("cbind(Balance, Limit) ~ Income + Region", credit, by="term")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "term", "lower": 0}, "cannot be used with `by"),
        ({"penalty": "mcp", "upper": 1}, "cannot be used with `penalty"),
        ({"by": "row"}, "by"),
        ({"column_groups": [0, 1]}, "has 2 labels"),
        ({"column_groups": [0, None, 1]}, "missing label"),
        ({"column_groups": [[0, 1], [2]]}, "one label for each column"),
        ({"column_groups": {"absent": 1}}, "not in the model"),
        ({"column_groups": [0, 0, 1], "penalty_factor": [1, 2, 1]}, "differs"),
        ({"concavity": 3}, "needs `penalty"),
        ({"penalty": "mcp", "concavity": 1}, "concavity"),
        ({"penalty": "scad", "concavity": 2}, "concavity"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(lf.InputError, match=message):
        lf.lasso(*regression(30, 3), **settings)
