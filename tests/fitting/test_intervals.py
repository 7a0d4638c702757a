import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import METHODS, as_table, close, plain_loop, regression

import leanfit as lf
from leanfit.data.folds import ShuffledFolds


def compute_coverage(intervals, y):
    return ((intervals["lower"] <= y) & (y <= intervals["upper"])).mean()


def get_margins(intervals):
    return (intervals["upper"] - intervals["prediction"]).to_numpy()


@pytest.fixture
def reload(tmp_path):
    def save_and_load(model, **options):
        model.save(tmp_path / "model.json", **options)
        return lf.load(tmp_path / "model.json")

    return save_and_load


@pytest.mark.parametrize(("level", "rank"), [(0.5, 31), (0.9, 55), (0.95, 58), (0.98, 60)])
def test_conformal_margin_is_an_order_statistic_of_the_nested_residuals(level, rank):
    data = as_table(*regression(60))

    def select_model(rows):
        return lf.stepwise("y ~ .", rows).select("aic")

    fit = select_model(data)
    labels = fit.design.draw_repeats(ShuffledFolds(10))[0].fold_indices
    residuals = np.sort(np.abs(data["y"] - plain_loop(select_model, data, labels)[0]))
    close(get_margins(fit.predict_interval(data[:1], level)), [residuals[rank - 1]])


def test_conformal_covers_after_selection_among_noise_where_normal_does_not(rng):
    coverages = []
    for _ in range(30):
        X, y = rng.standard_normal((540, 40)), rng.standard_t(5, 540)
        fit = lf.stepwise(X[:40], y[:40], max_size=8).select(size=8)
        intervals = [fit.predict_interval(X[40:], 0.9, name) for name in ("conformal", "normal")]
        coverages.append([compute_coverage(table, y[40:]) for table in intervals])
    conformal, normal = np.mean(coverages, axis=0)
    assert 0.875 < conformal < 0.94
    assert normal < 0.7


def test_conformal_with_cluster_covers_new_clusters(rng):
    coverages = []
    for _ in range(25):
        labels = np.repeat(np.arange(230), 6)
        X = rng.standard_normal((230, 15))[labels]
        y = rng.standard_normal(230)[labels] + 0.2 * rng.standard_normal(len(labels))
        fits = [lf.ols(X[:180], y[:180], cluster=given) for given in (labels[:180], None)]
        intervals = [fit.predict_interval(X[180:], 0.9) for fit in fits]
        coverages.append([compute_coverage(table, y[180:]) for table in intervals])
    clustered, unclustered = np.mean(coverages, axis=0)
    assert 0.88 < clustered < 0.97
    assert unclustered < 0.7


def test_conformal_with_time_order_uses_forecast_errors_of_the_later_half(rng):
    data = as_table(*regression(100)).assign(t=np.arange(100))
    residuals = [
        data["y"][t : t + 10] - lf.ols("y ~ . - t", data[:t]).predict(data[t : t + 10])
        for t in range(50, 100, 10)
    ]
    fit = lf.ols("y ~ .", data.sample(frac=1, random_state=0), time_order="t")
    expected = np.sort(np.abs(np.concatenate(residuals)))[45]
    close(get_margins(fit.predict_interval(data[:1], 0.9)), [expected])


@pytest.mark.parametrize("method", ["conformal", "normal"])
def test_precision_weights_give_coverage_at_each_weight(method, rng):
    data = pd.DataFrame({"x": rng.standard_normal(6000), "w": rng.choice([1.0, 25.0], 6000)})
    data["y"] = data["x"] + rng.standard_normal(6000) / np.sqrt(data["w"])
    fit = lf.ols("y ~ x", data[:2000], weights="w")
    for _, rows in data[2000:].groupby("w"):
        coverage = compute_coverage(fit.predict_interval(rows, 0.9, method), rows["y"])
        assert coverage == pytest.approx(0.9, abs=0.025)


def test_sampling_weights_give_coverage_in_the_population(rng):
    def draw_rows(noisy_share):
        is_noisy = rng.random(3000) < noisy_share
        y = rng.standard_normal(3000) * np.where(is_noisy, 5, 1)
        return pd.DataFrame({"x": rng.random(3000), "y": y}), np.where(is_noisy, 4, 1)

    (sample, weights), (population, _) = draw_rows(0.2), draw_rows(0.5)
    intervals = lf.ols("y ~ x", sample, weights=weights).predict_interval(population, 0.9)
    assert compute_coverage(intervals, population["y"]) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("method", ["conformal", "normal"])
def test_weight_scale_is_irrelevant_and_frequencies_repeat_rows(method, rng):
    data, weights = as_table(*regression()), rng.integers(1, 4, 60)

    def compute_intervals(rows, **options):
        return lf.ols("y ~ .", rows, **options).predict_interval(data, 0.9, method)

    close(compute_intervals(data, weights=weights), compute_intervals(data, weights=weights / 7))
    close(
        compute_intervals(data, weights=weights, weight_type="frequency"),
        compute_intervals(data.loc[data.index.repeat(weights)]),
    )


def test_normal_interval_without_intercept_and_with_aliased_column_matches_the_formula():
    X, y = regression(30, 3)
    fit = lf.ols(np.column_stack([X, X[:, 0]]), y, intercept=False)
    sigma = np.sqrt(np.linalg.lstsq(X, y)[1] / 27)
    leverage = np.diag(X @ np.linalg.solve(X.T @ X, X.T))
    intervals = fit.predict_interval(np.column_stack([X, X[:, 0]]), 0.8, "normal")
    close(get_margins(intervals), stats.t.ppf(0.9, 27) * sigma * np.sqrt(1 + leverage))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
def test_nonnegative_family_has_skewed_intervals_that_cover(family, rng, reload):
    X = rng.standard_normal((5000, 2))
    mean = np.exp(2 + X @ [0.8, 0])
    y = rng.gamma(3, mean / 3) if family == "gamma" else rng.poisson(rng.gamma(9, mean / 9))
    fit = lf.ridge(X[:2000], y[:2000], family=family, lam=1e-3).select()
    intervals = fit.predict_interval(X[2000:], 0.9)
    assert compute_coverage(intervals, y[2000:]) == pytest.approx(0.9, abs=0.025)
    assert (intervals["lower"] >= 0).all()
    assert (get_margins(intervals) > intervals["prediction"] - intervals["lower"]).all()
    close(reload(fit).predict_interval(X[2000:], 0.9), intervals)


@pytest.mark.parametrize("name", METHODS)
def test_loaded_model_gives_the_same_intervals(name, prestige, reload):
    formula = "log(prestige) ~ income + type + offset(women / 100)"
    fit = METHODS[name](formula, prestige, weights="education").select("bic")
    for method in ["conformal", "normal"] if name in ("ols", "subsets") else ["conformal"]:
        intervals = fit.predict_interval(prestige, 0.83, method, kind="original")
        assert intervals.index.equals(prestige.index)
        assert intervals["lower"].isna().equals(prestige["type"].isna())
        close(reload(fit).predict_interval(prestige, 0.83, method, kind="original"), intervals)


def test_saved_file_does_not_grow_with_the_rows(reload):
    def count_numbers(row_count):
        data = as_table(*regression(row_count))
        section = reload(lf.ols("log(y + 50) ~ .", data)).document["prediction"]
        return json.dumps(section).count(",")

    assert count_numbers(10_000) == count_numbers(60_000) < 200


def test_loaded_smoother_predicts_with_standard_errors_and_intervals(prestige, reload):
    smoother = lf.loess("log(prestige) ~ income + scale(education)", prestige, span=[0.6, 0.9])
    loaded = reload(reload(smoother))
    assert (loaded.span, str(loaded)) == (smoother.span, str(smoother))
    close(loaded.predict(prestige, se=True), smoother.predict(prestige, se=True))
    for method in "conformal", "normal":
        intervals = smoother.predict_interval(prestige, 0.9, method, kind="original")
        close(loaded.predict_interval(prestige, 0.9, method, kind="original"), intervals)
        assert 0.86 < compute_coverage(intervals, prestige["prestige"]) < 0.97


def test_dask_fit_saves_normal_intervals_and_smearing(reload):
    data = as_table(*regression(200))
    partitions, formula = dd.from_pandas(data, npartitions=3), "log(y + 20) ~ ."
    loaded = reload(lf.ols(formula, partitions))
    expected = lf.ols(formula, data).predict_interval(data, method="normal", kind="original")
    intervals = loaded.predict_interval(partitions, method="normal", kind="original").compute()
    pd.testing.assert_frame_equal(intervals, expected)
    with pytest.raises(lf.InputError, match="Dask"):
        loaded.predict_interval(data)


@pytest.mark.parametrize("row_count", [2, 3, 5])
def test_tiny_fit_saves_and_names_the_rows_that_a_level_needs(row_count, reload):
    data = as_table(*regression(row_count, 1))
    loaded = reload(lf.ols("y ~ x0", data))
    with pytest.raises(lf.InputError, match="needs 19 held-out rows"):
        loaded.predict_interval(data)


def test_unavailable_interval_is_refused_with_its_cause(prestige, reload):
    ridge = lf.ridge("prestige ~ income", prestige, lam=1).select()
    binary = lf.ridge("I(women > 20) ~ income", prestige, lam=1, family="binomial").select()
    for model, options, message in [
        (reload(ridge), {"method": "normal"}, "needs least-squares coefficients"),
        (reload(ridge, intervals=False), {}, "intervals=True"),
        (reload(binary), {}, "binomial family has no prediction interval"),
        (ridge, {"level": 95}, "level must be a number above 0 and below 1"),
        (ridge, {"weights": "size"}, "no column of the new rows"),
    ]:
        with pytest.raises(lf.InputError, match=message):
            model.predict_interval(prestige, **options)


def test_normal_interval_reads_a_column_whose_coefficient_is_zero(reload):
    data = pd.DataFrame({"x": [-1, 1, -1, 1], "y": [1, 1, 3, 3]})
    intervals = reload(lf.ols("y ~ x", data)).predict_interval({"x": [4]}, 0.9, "normal")
    close(get_margins(intervals), [stats.t.ppf(0.95, 2) * np.sqrt(2 * (1 + 1 / 4 + 4))])


def test_intervals_impute_and_need_only_the_selected_columns(prestige, reload):
    model = reload(lf.stepwise("prestige ~ .", prestige, impute=True).select(size=1))
    intervals = model.predict_interval({"education": [12, np.nan]})
    close(intervals["prediction"], model.predict({"education": [12, prestige["education"].mean()]}))
    assert (intervals["lower"] < intervals["upper"]).all()


def test_search_that_reached_its_time_limit_is_saved_without_refits(reload):
    X, y = regression(120, 60, noise=50)
    fit = lf.best_subsets(X, y, time_limit=1e-6).select("bic")
    with pytest.raises(lf.InputError, match="intervals=True"):
        reload(fit).predict_interval(X)


@pytest.mark.parametrize("method", ["conformal", "normal"])
def test_each_of_several_responses_gets_its_own_interval(method, prestige, reload):
    def compute_intervals(response):
        model = reload(lf.ols(f"{response} ~ education", prestige))
        return model.predict_interval(prestige, 0.9, method, kind="original")

    intervals = compute_intervals("cbind(log(income), women)")
    for response in "log(income)", "women":
        close(intervals.xs(response, axis=1, level=1), compute_intervals(response))
