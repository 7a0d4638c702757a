import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.linear_model import ElasticNet, LinearRegression, MultiTaskLasso, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from support import as_table, close, read, regression

import leanfit as lf
from leanfit import estimators


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore:No features were selected")
@pytest.mark.parametrize("name", estimators.__all__)
def test_passes_scikit_learns_checks(name):
    results = check_estimator(getattr(estimators, name)(), on_fail=None)
    assert len(results) > 40
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


def test_scales_agree_with_scikit_learn(rng):
    X, y = regression()
    weights = rng.uniform(0.5, 2, len(y))
    ours = estimators.RidgeRegressor(lam=7, lam_scale="rss", standardize=False).fit(X, y, weights)
    close(ours.coef_, Ridge(7).fit(X, y, weights).coef_)
    ours = estimators.ElasticNetRegressor(lam=0.2, alpha=0.3, lam_scale="mean", standardize=False)
    theirs = ElasticNet(0.2, l1_ratio=0.3, tol=1e-13).fit(X, y, weights)
    close(ours.fit(X, y, weights).predict(X), theirs.predict(X))


def test_selects_named_features_in_a_weighted_grid_search(rng):
    data = as_table(*regression(200, noise=0.3))
    X, y = data.drop(columns="y"), data["y"]
    pipeline = make_pipeline(estimators.BestSubsetsRegressor(force_in=["x2"]), LinearRegression())
    grid = {"bestsubsetsregressor__select": [{"size": 2}, {"size": 4}]}
    search = GridSearchCV(pipeline, grid, cv=3)
    search.fit(X, y, bestsubsetsregressor__sample_weight=rng.uniform(1, 2, 200))
    assert list(search.best_estimator_[0].get_feature_names_out()) == ["x0", "x1", "x2", "x3"]


def test_classifier_is_the_binomial_lasso():
    mroz = read("mroz")
    X = mroz[["k5", "age", "lwg", "inc"]]
    model = estimators.LogisticClassifier().fit(X, mroz["lfp"])
    chance = lf.lasso(X, mroz["lfp"], family="binomial", cv=10).select("cv").predict(X)
    close(model.predict_proba(X)[:, 1], chance)
    assert list(model.predict(X)) == list(np.where(chance > 0.5, "yes", "no"))


def test_wide_subsets_stay_small_by_default():
    X, y = regression(20, 40, noise=0.1)
    model = estimators.BestSubsetsRegressor().fit(X, y)
    assert model.fit_.path.table["size"].max() == 5  # 40 choose 6 passes a million
    assert {0, 1, 3} <= set(model.get_support(indices=True))


@pytest.mark.parametrize("name", estimators.__all__)
def test_parameters_cover_the_wrapped_function(name):
    estimator = getattr(estimators, name)()
    keywords = inspect.signature(estimator._fit_path).parameters.keys()
    implied = {"family"} if is_classifier(estimator) else set()
    assert keywords - estimator.get_params().keys() <= {
        "formula", "data", "weights", "progress", "ties", *implied
    }  # fmt: skip


@pytest.fixture
def incomplete(hitters):
    data = hitters.dropna().astype({"Division": "category"})
    data.loc[data.index[::7], "Hits"] = np.nan
    data.loc[data.index[::9], "League"] = None
    return data.drop(columns="Salary"), data["Salary"]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_frame_with_factors_and_gaps_gives_the_imputed_fit(library, incomplete):
    X, y = incomplete
    model = estimators.LassoRegressor(select="bic").fit(library(X), y)
    fit = lf.lasso(library(X), y, impute=True).select("bic")
    new = X.assign(Division="unseen", Walks=np.nan)
    close(model.predict(library(new)), fit.predict(new))
    close(model.coef_, fit.coef[1:])
    assert list(model.feature_names_in_) == list(X)
    selected = [name for name in X if {name, f"is.na({name})"} & set(fit.selected)]
    assert "Division" in selected
    assert list(model.get_feature_names_out()) == selected
    assert model.set_output(transform="pandas").transform(X).equals(X[selected])


def test_estimator_that_does_not_select_names_its_coefficients(incomplete):
    model = estimators.RidgeRegressor(lam=1).fit(*incomplete)
    assert list(model.get_feature_names_out()) == list(model.fit_.coef.index[1:])
    with pytest.raises(ValueError, match="NaN in 'Hits'"):
        estimators.RidgeRegressor(impute=False).fit(*incomplete)


def test_groups_are_routed_to_the_inner_folds():
    (X, y), groups = regression(), np.arange(60) % 6
    with config_context(enable_metadata_routing=True):
        results = cross_validate(
            make_pipeline(estimators.LassoRegressor()),
            X,
            y,
            cv=GroupKFold(2),
            params={"groups": groups},
            return_estimator=True,
            return_indices=True,
        )
    for pipeline, rows in zip(results["estimator"], results["indices"]["train"], strict=True):
        path = lf.lasso(X[rows], y[rows], cluster=groups[rows], cv=3)
        close(pipeline[0].fit_.path.cv.error, path.cv.error)


def test_column_named_by_time_order_is_no_predictor():
    data = as_table(*regression()).assign(year=np.arange(60) // 12)
    X = data.drop(columns="y")
    model = estimators.RidgeRegressor(time_order="year").fit(X, data["y"])
    close(model.predict(X), lf.ridge("y ~ .", data, time_order="year", cv=4).select().predict(X))


def test_classifier_of_twelve_classes_is_the_multinomial_lasso(rng):
    labels = np.repeat(np.arange(12) * 3, 10)
    X = rng.standard_normal((120, 3)) + labels[:, None] / 6
    model = estimators.LogisticClassifier(lam=0.01).fit(X, labels)
    probabilities = lf.lasso(X, labels, family="multinomial", lam=0.01).select().predict(X)
    close(model.predict_proba(X), probabilities)
    close(model.predict(X), 3 * probabilities.argmax(axis=1))
    close(model.decision_function(X), X @ model.coef_.T + model.intercept_)


def test_regressor_of_several_outputs_equals_multi_task_lasso(rng):
    X, y = regression()
    Y = np.column_stack([y, y + rng.standard_normal(60)])
    ours = estimators.LassoRegressor(lam=0.3, lam_scale="mean", standardize=False).fit(X, Y)
    theirs = MultiTaskLasso(0.3, tol=1e-14).fit(X, Y)
    close(ours.coef_, theirs.coef_, 1e-6)
    close(ours.predict(X), theirs.predict(X), 1e-6)
    assert list(ours.get_support()) == list(theirs.coef_.any(axis=0))
