from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import METHODS, as_table, close, plain_loop, read, regression

import leanfit as lf

LABELS = np.arange(60) % 4
PROCEDURES = {
    "small ols": partial(lf.ols, "y ~ x0 + x1"),
    "poly": partial(lf.ols, "y ~ poly(x0, 3) * x1"),
    "poly without its margin": partial(lf.ols, "y ~ poly(x0, 2):x1"),
    "splines": partial(lf.ols, "y ~ bs(x0, 5) + ns(x1, 3)"),
    "offset": partial(lf.ols, "y ~ x0 + offset(x1)"),
    "no intercept": partial(lf.ols, "y ~ . - 1"),
    "ridge at a lam": lambda data: lf.ridge("y ~ .", data).select(lam=0.3),
    "ridge on poly": lambda data: lf.ridge("y ~ poly(x0, 3)", data).select(lam=0.3),
    "lasso by cv": lambda data: lf.lasso("y ~ .", data, cv=3, n_lam=20).select("1se"),
    "adaptive": lambda data: lf.adaptive_lasso("y ~ .", data, cv=3, n_lam=20).select(lam=0.1),
    "subsets by bic": lambda data: lf.best_subsets("y ~ .", data).select("bic"),
    "forward to a size": lambda data: lf.stepwise("y ~ .", data).select(size=2),
    "pls": lambda data: lf.pls("y ~ .", data).select(components=2),
    "loess": partial(lf.loess, "y ~ x0", span=[0.5, 0.9]),
}


@pytest.mark.parametrize("fit_procedure", PROCEDURES.values(), ids=PROCEDURES)
@pytest.mark.parametrize("labels", [LABELS, np.arange(60)], ids=["four folds", "leave one out"])
def test_cross_validate_equals_plain_loop(fit_procedure, labels):
    data = as_table(*regression())
    result = lf.cross_validate(fit_procedure(data), data, cv=labels)
    predictions, error = plain_loop(fit_procedure, data, labels)
    close(result.predictions, predictions)

    def compute_loss(rows):
        return ((fit_procedure(rows).predict(data) - data["y"]) ** 2).mean()

    folds = np.unique(labels)
    by_fold = ((predictions - data["y"]) ** 2).groupby(labels).mean()
    adjusted = (
        error + compute_loss(data) - np.mean([compute_loss(data[labels != fold]) for fold in folds])
    )
    expected = [error, adjusted, by_fold.sem(), 1 - error / data["y"].var(ddof=0)]
    close([result.error, result.adjusted, result.se, result.r2], expected)


def test_path_cv_refits_spline_knots_in_each_fold():
    data, fit = as_table(*regression()), partial(lf.lasso, "y ~ ns(x0, 4)", lam=[0.3, 0.01])
    close(fit(data, cv=LABELS).table["cv_error"], plain_loop(fit, data, LABELS)[1])


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(4, shuffle=True, random_state=0),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.ShuffleSplit(5, test_size=15, random_state=0),
        model_selection.TimeSeriesSplit(3),
        model_selection.PredefinedSplit(np.arange(60) % 3 - 1),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_sklearn_splitters_and_estimators_match_cross_val_score(splitter):
    X, y = regression()
    scores = model_selection.cross_val_score(
        LinearRegression(), X, y, cv=splitter, scoring="neg_mean_squared_error"
    )
    errors = [
        lf.cross_validate(LinearRegression(), (X, y), cv=splitter).error,
        lf.cross_validate(LinearRegression(), as_table(X, y), formula="y ~ .", cv=splitter).error,
        lf.cross_validate("y ~ .", as_table(X, y), cv=splitter).error,
        lf.ols(X, y, cv=splitter).criteria["cv_error"],
    ]
    close(errors, [-scores.mean()] * 4)


def test_classifier_is_scored_by_deviance():
    X, y = regression()
    splitter, model = model_selection.KFold(3), LogisticRegression()
    scores = model_selection.cross_val_score(model, X, y > 1, cv=splitter, scoring="neg_log_loss")
    close(lf.cross_validate(model, X, y=y > 1, cv=splitter).error, -2 * scores.mean())


def draw_fold_indices(plan, y=None, **options):
    X, response = regression()
    design = lf.ridge(X, response if y is None else y, lam=1, **options).design
    return np.array([repeat.fold_indices for repeat in plan.draw_repeats(design)])


def test_shuffled_folds_are_balanced_grouped_and_stratified():
    for k in (7, 29, 31, 60):
        sizes = np.bincount(draw_fold_indices(lf.folds(k))[0])
        assert len(sizes) == k
        assert np.ptp(sizes) <= 1
    first, second = draw_fold_indices(lf.folds(5, repeats=2))
    assert (first != second).any()
    assert np.array_equal(first, draw_fold_indices(lf.folds(5))[0])
    groups = np.arange(60) // 5
    assert (
        pd.Series(draw_fold_indices(lf.folds(4, groups=groups))[0]).groupby(groups).nunique() == 1
    ).all()
    rare = np.arange(60) < 10
    assert (np.bincount(draw_fold_indices(lf.folds(5, stratify=rare))[0][rare]) == 2).all()
    assert (
        np.bincount(draw_fold_indices(lf.folds(5), rare, family="binomial")[0][rare]) == 2
    ).all()
    tested = draw_fold_indices(lf.holdout(0.3, stratify=rare))[0] == 0
    assert (tested.sum(), tested[rare].sum()) == (18, 3)


def test_holdout_se_is_standard_error_of_row_losses():
    data = as_table(*regression())
    result = lf.cross_validate("y ~ .", data, cv=lf.holdout(0.3))
    tested = ~np.isnan(result.predictions)
    losses = (lf.ols("y ~ .", data[~tested]).predict(data[tested]) - data["y"][tested]) ** 2
    close([result.error, result.se], [losses.mean(), losses.sem()])
    criteria = lf.ols("y ~ .", data, cv=lf.holdout(0.3)).criteria
    close([criteria["cv_error"], criteria["cv_se"]], [losses.mean(), losses.sem()])


def test_nested_cv_on_noise_does_not_beat_null_model():
    excess_errors, optimism = [], []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        data = as_table(rng.standard_normal((40, 12)), rng.standard_normal(40))
        fit = lf.best_subsets("y ~ .", data).select(size=3)
        models = {"selected": fit, "empty": "y ~ 1", "leaky": "y ~ " + "+".join(fit.selected)}
        error = lf.compare(models, data, cv=5).table["error"]
        excess_errors.append(error["selected"] - error["empty"])
        optimism.append(error["leaky"] - error["empty"])
    assert np.mean(optimism) < 0 < np.mean(excess_errors)


def test_compare_uses_rows_complete_for_all_models(prestige):
    models = {
        "typed": "prestige ~ education + type",
        "plain": lf.ols("prestige ~ income", prestige),
    }
    plan = lf.folds(5, repeats=20)
    result = lf.compare(models, prestige, cv=plan)
    separate_results = {
        name: lf.cross_validate(model, prestige.dropna(), cv=plan) for name, model in models.items()
    }
    close(result.table["error"], [result.error for result in separate_results.values()])
    close(
        result.predictions,
        np.column_stack([result.predictions for result in separate_results.values()]),
    )
    assert result.n_dropped == 4
    assert result.wins.to_numpy().tolist() == [[0, 1], [0, 0]]
    close(result.coefs["plain"].dropna(), lf.ols("prestige ~ income", prestige.dropna()).coef)
    with pytest.raises(lf.InputError, match="not on one scale"):
        lf.compare({"a": "prestige ~ income", "b": "log(prestige) ~ income"}, prestige)


def test_weight_array_carries_over_to_same_rows_only(rng):
    data, weights = as_table(*regression()), rng.uniform(1, 3, 60)
    fit = lf.ols("y ~ x0", data, weights=weights)
    expected = lf.ols("y ~ x0", data, weights=weights, cv=LABELS).criteria["cv_error"]
    close(lf.cross_validate(fit, data, cv=LABELS).error, expected)
    with pytest.raises(lf.InputError, match="weights for other rows"):
        fit.refit(data[::-1])
    named = lf.ols("y ~ x0", data.assign(w=weights), weights="w")
    close(named.refit(data.assign(w=weights)[::-1]).coef, fit.coef)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_refit_equals_new_fit(method):
    first, second = regression(), regression(80, seed=1)
    close(
        method(*first, cv=4).select("1se").refit(*second).coef,
        method(*second, cv=4).select("1se").coef,
    )


def test_tune_grid_errors_equal_cross_validate(prestige):
    formula = "prestige ~ yeojohnson(income, {}) + poly(education, {})"
    tuned = lf.tune(formula.format("p", "d"), prestige, grid={"p": [0, 1], "d": [1, 2, 3]}, cv=5)
    errors = [
        lf.cross_validate(formula.format(p, d), prestige, cv=5).error
        for p in (0, 1)
        for d in (1, 2, 3)
    ]
    close(tuned.table["cv_error"], errors)
    assert tuned.best == tuned.table.loc[np.argmin(errors), ["p", "d"]].to_dict()
    assert "best p is at the edge" in str(tuned)
    close(
        tuned.fit.predict(prestige),
        lf.ols(formula.format(*tuned.best.values()), prestige).predict(prestige),
    )


def test_tune_finds_global_minimum_among_local_minima(rng):
    x = rng.uniform(0, 4, 200)
    data = pd.DataFrame({"x": x, "y": np.sin(7.3 * x + 0.4) + 0.05 * rng.standard_normal(200)})
    one = lf.tune("y ~ sin(f * x) + cos(f * x)", data, bounds={"f": (0.5, 10)})
    assert one.best["f"] == pytest.approx(7.3, abs=0.02)
    assert not one.at_edge
    two = lf.tune("y ~ sin(f * x + phase)", data, bounds={"f": (5, 9), "phase": (-1, 1)})
    assert list(two.best.values()) == pytest.approx([7.3, 0.4], abs=0.05)


def test_tuned_fit_is_retuned_in_each_fold():
    data = as_table(*regression())

    def fit_procedure(rows):
        return lf.tune(
            "y ~ poly(x0, d) + yeojohnson(x1, p)", rows, {"d": [1, 2], "p": [0.8, 1, 1.2]}, cv=3
        ).fit

    close(
        lf.cross_validate(fit_procedure(data), cv=LABELS).predictions,
        plain_loop(fit_procedure, data, LABELS)[0],
    )
    assert fit_procedure(data).infer().method == "split"
    assert fit_procedure(data).bootstrap(5).coefs.shape == (5, len(fit_procedure(data).coef))


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ x0", "does not use"), ("yeojohnson(y, p) ~ x0", "not be on one scale")],
)
def test_tune_refuses_unused_or_response_constant(formula, message):
    with pytest.raises(lf.InputError, match=message):
        lf.tune(formula, as_table(*regression()), grid={"p": [0, 1]})


@pytest.mark.parametrize("name", ["small ols", "offset", "ridge at a lam", "subsets by bic", "pls"])
def test_bootstrap_equals_plain_loop(name):
    data = as_table(*regression())
    draws = np.random.default_rng(5).integers(60, size=(20, 60))
    fits = [PROCEDURES[name](data.iloc[rows]) for rows in draws]
    result = PROCEDURES[name](data).bootstrap(20, seed=5)
    close(result.coefs, [fit.coef for fit in fits])
    close(result.vcov, np.cov([fit.coef for fit in fits], rowvar=False))
    close(result.selection_frequency, np.mean([fit.coef[1:] != 0 for fit in fits], axis=0))
    close(
        result.prediction_variance(data),
        np.var([fit.predict(data) for fit in fits], axis=0, ddof=1),
    )


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_bootstrap_is_independent_of_thread_count(method):
    fit = method(*regression(), cv=3).select("1se")
    for reselect in (True, False):
        draws = [fit.bootstrap(4, reselect=reselect, n_jobs=jobs).coefs for jobs in (1, 2)]
        assert draws[0].equals(draws[1])
        assert draws[0]["x0"].std() > 0


def test_bootstrap_without_reselect_keeps_selected_columns():
    fit = lf.best_subsets("undercount ~ .", read("ericksen")).select("bic")
    assert set(fit.bootstrap(50, reselect=False).selection_frequency) == {0, 1}
    assert len(set(fit.bootstrap(50).selection_frequency)) > 2


def test_ridge_reduces_prediction_variance_under_collinearity(rng):
    correlation = np.eye(5)
    correlation[:3, :3] += 0.99 * (1 - np.eye(3))
    X = rng.multivariate_normal(np.zeros(5), correlation, 500)
    y = X @ [1, 1, 1, 0, 0] + 2 * rng.standard_normal(500)
    ridge = lf.ridge(X, y).select(lam=0.8736).bootstrap().prediction_variance(X)
    ratio = ridge / lf.ols(X, y).bootstrap().prediction_variance(X)
    assert np.median(ratio) == pytest.approx(0.56, abs=0.06)


@pytest.mark.parametrize("term", ["I(x0^2 + power * x1)", "poly(x0 + power * x1, 2)"])
def test_split_inference_tunes_without_held_out_rows(term):
    def fit_tuned(rows):
        bounds = {"power": (-2, 2)}
        return lf.tune(f"y ~ {term}", rows, bounds=bounds, cv="loo", covariance="classical").fit

    data = as_table(*regression())
    result = fit_tuned(data).infer()
    is_held_out = data.index.isin(result.held_out)
    part = fit_tuned(data[~is_held_out])
    assert part.constants != fit_tuned(data).constants
    expected = lf.ols(part.encode_rows(data[is_held_out])[2], data["y"][is_held_out]).table[1:]
    close(result.table[["estimate", "p_value"]], expected[["estimate", "p_value"]])
