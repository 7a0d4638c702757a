"""Model averaging against a plain loop over all subsets."""

import itertools
import math
from functools import partial

import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
import pytest
from support import as_table, close, plain_loop, read, regression

import leanfit as lf
from leanfit.families import FAMILIES
from leanfit.families.likelihood import Likelihood
from leanfit.families.poisson import Poisson
from leanfit.solvers.averaging import gaussian, tree


def enumerate_models(
    X, y, groups=None, *, criterion="bic", weights=None, intercept=True, max_size=None, forced=(),
    parents=None,
):  # fmt: skip
    """The inclusion probabilities, coefficients, standard errors and descending model weights."""
    n, p = X.shape
    groups = np.arange(p) if groups is None else np.array(groups)
    scale = np.ones(n) if weights is None else np.sqrt(weights)
    matrix, rows = np.column_stack([np.ones(n), X]) * scale[:, None], []
    for members in map(np.array, itertools.product([False, True], repeat=groups.max() + 1)):
        used = np.append(intercept, members[groups])
        block, k, size = matrix[:, used], used.sum(), used[1:].sum()
        is_closed = all(members[list(v)].all() for t, v in (parents or {}).items() if members[t])
        if not (is_closed and members[list(forced)].all()) or size > (max_size or p):
            continue
        if k >= n - 2 * (criterion == "aicc") or (k and np.linalg.matrix_rank(block) < k):
            continue
        inverse, coef, variance = np.linalg.pinv(block), np.zeros(p + 1), np.zeros(p + 1)
        coef[used] = inverse @ (y * scale)
        rss = ((y * scale - matrix @ coef) ** 2).sum()
        variance[used] = (inverse**2).sum(axis=1) * rss / (n - k)
        score = n * np.log(rss) + (k + 1) * (np.log(n) if "bic" in criterion else 2)
        if criterion == "aicc":
            score += 2 * (k + 1) * (k + 2) / (n - k - 2)
        if criterion == "ebic":
            score += 2 * np.log(math.comb(p, size))
        rows.append((score, members, coef, variance))
    return combine_models(*map(np.array, zip(*rows, strict=True)))


def combine_models(scores, members, coefs, variances):
    weights = np.exp((scores.min() - scores) / 2)
    weights /= weights.sum()
    mean = weights @ coefs
    se = np.sqrt(weights @ (variances + (coefs - mean) ** 2))
    return weights @ members, mean, se, np.sort(weights)[::-1]


def check_average(average, expected, tolerance=1e-8):
    inclusion, mean, se, weights = expected
    assert average.is_exact
    close(average.table["inclusion"], inclusion, tolerance)
    close(average.coef, mean, tolerance)
    close(average.se, se, tolerance)
    close(average.models["weight"], weights[:100], tolerance)


@pytest.fixture(params=["tree", "split tree", "small batches", "list"])
def route(request, monkeypatch):
    """Each way of summing exactly."""
    work = 0.0 if request.param == "list" else np.inf
    monkeypatch.setattr(gaussian.GaussianFitter, "_listing_work", work)
    if request.param == "split tree":
        monkeypatch.setattr(gaussian, "_MIN_TASK_WORK", 4.0)
        monkeypatch.setattr(gaussian, "_MIN_ORDERED_TERMS", 1)
    if request.param == "small batches":
        monkeypatch.setattr(tree, "_MAX_BATCH_SIZE", 3)
        monkeypatch.setattr(tree, "_WORD_BITS", 3)


def make_factor_data(n=70, seed=0):
    """A frame for FACTOR_FORMULA, its model matrix, and the oracle's groups and parents."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((n, 3)), columns=["a", "b", "c"])
    frame["f"] = np.resize(["p", "q", "r"], n)
    a, b, c = frame[["a", "b", "c"]].to_numpy().T
    q, r = frame["f"] == "q", frame["f"] == "r"
    frame["y"] = 0.3 * a + 0.4 * a * b + 0.5 * q + 0.5 * a * r + rng.standard_normal(n)
    X = np.column_stack([a, b, c, q, r, a * b, a * q, a * r])
    return frame, X, [0, 1, 2, 3, 3, 4, 5, 5], {4: (0, 1), 5: (0, 3)}


FACTOR_FORMULA = "y ~ a + b + c + f + a:b + a:f"


@pytest.mark.parametrize("criterion", ["bic", "aic", "aicc", "ebic"])
@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_average_with_offset_equals_enumeration(route, criterion, intercept):
    X, y = regression(30, 7, noise=3)
    weights, offset = np.random.default_rng(1).uniform(0.5, 3, (2, 30))
    options = {"criterion": criterion, "intercept": intercept, "weights": weights}
    average = lf.average_models(X, y, offset=offset, **options)
    check_average(average, enumerate_models(X, y - offset, **options))


@pytest.mark.parametrize("max_size", [None, 3, 4, 6])
@pytest.mark.parametrize(("force_in", "forced"), [((), ()), ("c", [2]), ("a:b", [0, 1, 4])])
def test_factors_hierarchy_and_forced_terms_equal_enumeration(route, max_size, force_in, forced):
    frame, X, groups, parents = make_factor_data()
    expected = enumerate_models(
        X, frame["y"].to_numpy(), groups, parents=parents, forced=forced, max_size=max_size
    )
    average = lf.average_models(FACTOR_FORMULA, frame, force_in=force_in, max_size=max_size)
    check_average(average, expected)


def test_by_column_ignores_terms_and_hierarchy():
    frame, X, _, _ = make_factor_data()
    average = lf.average_models(FACTOR_FORMULA, frame, by="column")
    check_average(average, enumerate_models(X, frame["y"].to_numpy()))


def make_dependent_data():
    X, y = regression(40, 4, noise=2)
    return np.column_stack([X[:, 0] - X[:, 1], X, 2 * X[:, 3], np.full(40, 3.0)]), y


@pytest.mark.parametrize("max_size", [None, 1, 3])
def test_models_with_dependent_columns_get_no_weight(route, max_size):
    X, y = make_dependent_data()
    average = lf.average_models(X, y, max_size=max_size)
    check_average(average, enumerate_models(X, y, max_size=max_size))
    assert average.table["inclusion"].iloc[-1] == 0
    assert len(average.aliased) == 3


@pytest.mark.parametrize("criterion", ["bic", "aicc"])
def test_saturated_models_get_no_weight(route, criterion):
    X, y = regression(7, 8)
    average = lf.average_models(X, y, criterion=criterion)
    check_average(average, enumerate_models(X, y, criterion=criterion), 1e-6)


def test_strong_effects_neither_overflow_nor_change_under_pruning(route):
    X, y = regression(300, 7, noise=0.001)
    expected = enumerate_models(X, y)
    check_average(lf.average_models(X, y), expected)
    check_average(lf.average_models(X, y, nbest=1), (*expected[:3], expected[3][:1]))


def test_ill_conditioned_polynomial_equals_enumeration(route):
    x = np.linspace(1, 2, 60)
    X, y = x[:, None] ** np.arange(1, 7), np.sin(4 * x) + regression(60)[1] / 50
    check_average(lf.average_models(X, y), enumerate_models(X, y), 1e-5)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_result_is_equivariant_to_extreme_units(route, scale):
    X, y = regression()
    plain, scaled = lf.average_models(X, y), lf.average_models(X, y * scale)
    close(scaled.table["inclusion"], plain.table["inclusion"])
    close(scaled.se / scale, plain.se)


@pytest.mark.parametrize("search", ["exact", "sample"])
def test_exact_fit_and_constant_response_favor_the_smallest_model(search):
    X, _ = regression()
    options = {"search": search, "n_draws": 1000}
    average = lf.average_models(X, 1 + 2 * X[:, 1], **options)
    close(average.coef, [1, 0, 2, 0, 0, 0])
    assert len(average.selected) == 1
    assert lf.average_models(X, np.full(60, 2.0), **options).selected == []


@pytest.mark.parametrize("search", ["exact", "sample"])
def test_single_feasible_model_equals_ols(search):
    data = as_table(*regression(p=2))
    average = lf.average_models("y ~ .", data, force_in=["x0", "x1"], search=search)
    columns = ["estimate", "se"]
    close(average.coef_table[columns], lf.ols("y ~ .", data).table[columns])
    assert lf.average_models("y ~ 1", data, search=search).models["weight"].tolist() == [1]


def test_small_max_size_is_exact_with_more_columns_than_rows():
    X, y = regression(20, 150)
    average = lf.average_models(X, y, max_size=1)
    gains = (1 - np.corrcoef(X.T, y)[-1, :-1] ** 2) ** -10 / np.sqrt(20)
    close(average.table["inclusion"], gains / (1 + gains.sum()))


@pytest.mark.parametrize("options", [{}, {"search": "sample", "n_draws": 320}])
def test_thread_count_does_not_change_the_result(options):
    X, y = regression(50, 18, noise=5)
    one, two = (lf.average_models(X, y, n_jobs=count, **options) for count in (1, 2))
    assert one.table.equals(two.table)
    assert one.models.equals(two.models)


def check_sample(sampled, exact):
    """Within five of its own Monte Carlo standard errors, which are small."""
    assert not sampled.is_exact
    for name, column in ("table", "inclusion"), ("coef_table", "estimate"):
        table, expected = getattr(sampled, name), getattr(exact, name)[column]
        assert (abs(table[column] - expected) <= 5 * table["mc_se"] + 2e-3).all()
    assert sampled.table["mc_se"].max() < 0.03
    close(sampled.se, exact.se, 0.05)
    close(sampled.models["weight"][:3], exact.models["weight"][:3], 0.1)


@pytest.mark.parametrize("options", [{}, {"max_size": 4, "force_in": "c"}])
def test_sampler_with_factors_and_hierarchy_agrees_with_exact_sum(options):
    arguments = FACTOR_FORMULA, make_factor_data()[0]
    sampled = lf.average_models(*arguments, search="sample", **options)
    check_sample(sampled, lf.average_models(*arguments, **options))


@pytest.mark.parametrize("data", [make_dependent_data(), regression(10, 12, noise=4)])
def test_sampler_with_dependent_columns_agrees_with_exact_sum(data):
    sampled = lf.average_models(*data, criterion="aicc", search="sample")
    check_sample(sampled, lf.average_models(*data, criterion="aicc"))


def test_monte_carlo_error_matches_the_actual_error():
    X, y = regression(60, 10, noise=3)
    exact = lf.average_models(X, y).table["inclusion"]
    tables = [
        lf.average_models(X, y, search="sample", n_draws=800, seed=seed).table for seed in range(10)
    ]
    squared_error = sum(((table["inclusion"] - exact) ** 2).sum() for table in tables)
    assert 0.5 < squared_error / sum((table["mc_se"] ** 2).sum() for table in tables) < 2


def test_wide_data_is_sampled_and_ebic_finds_the_signal():
    X, y = regression(60, 200, noise=0.3)
    average = lf.average_models("y ~ .", as_table(X, y), criterion="ebic", n_draws=320)
    assert not average.is_exact
    assert average.table.query("inclusion > 0.9").index.tolist() == ["x0", "x1", "x3"]
    assert "at most 12 columns" in str(average)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "cp"}, "criterion must be"),
        ({"search": "exact"}, "cannot finish"),
        ({"force_in": [0, 1], "max_size": 1}, "more than `max_size=1`"),
        ({"force_in": range(59)}, "undefined even for the smallest"),
        ({"nbest": 0}, "nbest"),
    ],
)
def test_invalid_request_is_input_error(options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.average_models(*regression(60, 70), **options)


def test_standard_errors_equal_mumin_full_average():
    average = lf.average_models("bwt ~ lwt + race + smoke + age", read("birthwt"), criterion="aicc")
    expected = [356.39751147, 2.14479331, 170.48830065, 156.95399849, 111.69482336, 5.08125825]
    close(average.se / expected, np.ones(6))


def test_dask_data_equals_data_in_memory():
    frame = make_factor_data()[0]
    average = lf.average_models(FACTOR_FORMULA, dd.from_pandas(frame, npartitions=3))
    close(average.coef_table, lf.average_models(FACTOR_FORMULA, frame).coef_table)


def test_cross_validation_averages_again_in_each_fold():
    data, labels = as_table(*regression(noise=3)), np.arange(60) % 4
    expected = plain_loop(lambda rows: lf.average_models("y ~ .", rows), data, labels)[1]
    average = lf.average_models("y ~ .", data, cv=labels)
    close(average.criteria["cv_error"], expected)
    comparison = lf.compare({"average": average, "ols": lf.ols("y ~ .", data)}, data, cv=labels)
    close(comparison.table.loc["average", "error"], expected)
    close(average.refit(data[:40]).se, lf.average_models("y ~ .", data[:40]).se)


def test_inference_tests_the_selected_terms():
    average = lf.average_models("undercount ~ .", read("ericksen"))
    assert average.infer().table.index.tolist() == average.selected
    assert 0 < len(average.infer("split").table) < 8


def test_loaded_average_predicts_the_same(tmp_path):
    frame, X, _, _ = make_factor_data()
    average = lf.average_models(FACTOR_FORMULA, frame)
    average.save(tmp_path / "model.json")
    expected = average.coef.iloc[0] + X @ average.coef.iloc[1:]
    close(average.predict(frame), expected)
    close(lf.load(tmp_path / "model.json").predict(frame), expected)


def test_plots_show_inclusion_and_model_weights():
    matplotlib.use("agg")
    average = lf.average_models("undercount ~ .", read("ericksen"))
    widths = [bar.get_width() for bar in average.plot().patches]
    close(widths, average.table["inclusion"].sort_values(ascending=False))
    close(average.plot("models").get_xlim()[1], average.models["weight"].sum())
    assert average.plot("coef").get_yticklabels()


def make_glm_data(family, n=80, p=4):
    X, eta = regression(n, p, noise=0)
    rng, mean = np.random.default_rng(2), np.exp(eta / 4)
    y = {
        "binomial": rng.random(n) < mean / (1 + mean),
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(2, mean / 2),
        "negative_binomial": rng.poisson(rng.gamma(1, 3 * mean)),
    }[family]
    return as_table(X, y.astype(float))


def average_fits(fit_model, names, criterion):
    """The expected average, from one call of `fit_model` for each subset of `names`."""
    rows = []
    for members in map(np.array, itertools.product([False, True], repeat=len(names))):
        fit = fit_model(" + ".join(["y ~ 1", *names[members]]))
        table = fit.table.reindex(["Intercept", *names], fill_value=0)
        rows.append((fit.criteria[criterion], members, table["estimate"], table["se"] ** 2))
    return combine_models(*map(np.array, zip(*rows, strict=True)))


@pytest.mark.parametrize(
    "options",
    [{}, {"covariance": "HC3"}, {"cluster": np.arange(80) // 4}],
    ids=["classical", "HC3", "cluster"],
)
@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "poisson", "gamma", "negative_binomial"]
)
def test_family_average_equals_loop_over_fit_glm(family, options):
    data = make_glm_data("gamma" if family == "gaussian" else family, p=3)
    weights, offset = np.random.default_rng(3).uniform(0.2, 1, (2, 80))
    options = options | {"family": family, "weights": weights, "offset": offset}
    expected = average_fits(
        lambda text: lf.fit_glm(text, data, **options), data.columns[:3], "aicc"
    )
    check_average(lf.average_models("y ~ .", data, criterion="aicc", **options), expected, 1e-6)


def test_binomial_average_equals_mumin():
    formula = "low ~ lwt + race + smoke + age"
    average = lf.average_models(formula, read("birthwt"), family="binomial", criterion="aicc")
    close(average.table["inclusion"], [0.79324296, 0.89706823, 0.93841088, 0.33097272], 1e-7)
    coef = [0.93655853, -0.01040107436, -0.22400331, -1.09289679, 0.97293587, -0.00925700726]
    se = [1.23872571, 0.0077514979, 0.51745145, 0.61419766, 0.45164869, 0.023861465]
    close(average.coef / coef, np.ones(6), 1e-6)
    close(average.se / se, np.ones(6), 1e-4)  # R's covariance is from the last but one iteration


def test_family_sampler_agrees_with_exact_sum():
    data = make_glm_data("poisson").assign(copy=lambda frame: frame["x1"])
    arguments = "y ~ x0 * x1 + x2 + x3 + copy", data
    sampled = lf.average_models(*arguments, family="poisson", search="sample")
    check_sample(sampled, lf.average_models(*arguments, family="poisson"))


def test_separated_models_keep_their_weight_and_are_reported():
    data = make_glm_data("binomial").assign(y=lambda frame: frame["x2"] > 0)
    average = lf.average_models("y ~ .", data, family="binomial")
    close(average.table["inclusion"], np.where(np.arange(4) == 2, 1, 1 / (1 + np.sqrt(80))), 1e-6)
    assert "such as that of x2." in average.path.notes[0]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_frequency_weights_equal_repeated_rows_and_relative_ones_have_no_scale(family):
    data, counts = make_glm_data("poisson"), np.arange(80) % 3 + 1
    fit = partial(lf.average_models, "y ~ .", family=family)
    repeated = fit(data.loc[data.index.repeat(counts)])
    close(fit(data, weights=counts, weight_type="frequency").coef_table, repeated.coef_table, 1e-6)
    close(fit(data, weights=counts * 1e3).coef_table, fit(data, weights=counts).coef_table, 1e-6)


def test_grouped_binomial_response_may_have_a_coefficient_for_each_row():
    data = pd.DataFrame({"x": [0, 1], "s": [10, 25], "f": [30, 15]})
    average = lf.average_models("cbind(s, f) ~ x", data, family="binomial", criterion="aic")
    null, full = (lf.fit_glm(f"cbind(s, f) ~ {x}", data, family="binomial") for x in ("1", "x"))
    odds = np.exp((null.criteria["aic"] - full.criteria["aic"]) / 2)
    close(average.table["inclusion"], [odds / (1 + odds)])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma", "negative_binomial"])
def test_batched_fits_equal_single_fits_with_dependent_and_separating_columns(
    family, intercept, monkeypatch
):
    data = make_glm_data(family, p=3)
    data = data.assign(total=data["x0"] + data["x1"], near=data["x2"] + 1e-5 * np.sin(data.index))
    data["rare"] = data["y"].rank(method="first") <= 3
    options = {"family": family, "intercept": intercept}
    batched = lf.average_models("y ~ . - rare + as.numeric(rare)", data, **options)
    monkeypatch.setattr("leanfit.solvers.submodels.fitter.BATCH_ENTRIES", 0)
    single = lf.average_models("y ~ . - rare + as.numeric(rare)", data, **options)
    close(batched.table["inclusion"], single.table["inclusion"], 1e-6)
    close(
        batched.coef_table[1:-1] / single.coef_table[1:-1], np.ones((5 - (not intercept), 3)), 1e-4
    )
    assert batched.path.notes == single.path.notes


class PairedLikelihood(Likelihood):
    """The conditional logit of consecutive pairs of rows, of which the first is the case."""

    def __init__(self, weights):
        self.weights = weights

    def compute_deviance(self, eta):
        return 2 * np.logaddexp(0, eta[1::2] - eta[::2]).sum()

    def compute_negative_gradient(self, eta):
        return np.outer(1 / (1 + np.exp(eta[::2] - eta[1::2])), [1, -1]).ravel()

    def compute_information(self, X, eta):
        differences = X[::2] - X[1::2]
        return differences.T / (2 + 2 * np.cosh(eta[::2] - eta[1::2])) @ differences


class Paired(Poisson):
    name = "paired"
    has_intercept = False

    def make_likelihood(self, y, weights):
        return PairedLikelihood(weights)


def test_partial_likelihood_average_equals_that_of_the_equivalent_logit(monkeypatch):
    monkeypatch.setitem(FAMILIES, "paired", Paired())
    X, y = regression(120, 3)[0], np.resize([1.0, 0.0], 120)
    X[::2, 0] += 0.5
    matched = np.repeat(X[::2, 1], 2)  # constant within pairs, so it cancels
    average = lf.average_models(np.column_stack([X, matched]), y, family="paired", criterion="aic")
    differences = (X[::2] - X[1::2]) * (2 * y[:60, None] - 1)
    logit = lf.average_models(
        differences, y[:60], family="binomial", criterion="aic", intercept=False
    )
    close(average.table[:3], logit.table, 1e-6)
    assert average.table["inclusion"].iloc[3] == 0


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_average_equals_loop_over_fit_glm(ties):
    X, eta = regression(90, 4, noise=0)
    rng = np.random.default_rng(4)
    data = pd.DataFrame(X).add_prefix("x")
    data["time"] = np.ceil(8 * rng.exponential(np.exp(-eta / 4)))
    data["event"] = rng.random(90) < 0.7
    options, names, rows = {"family": "cox", "ties": ties}, data.columns[:4], []
    for members in map(np.array, itertools.product([False, True], repeat=4)):
        fit = lf.fit_glm(" + ".join(["Surv(time, event) ~ 1", *names[members]]), data, **options)
        table = fit.table.reindex(["Intercept", *names], fill_value=0)
        rows.append((fit.criteria["bic"], members, table["estimate"], table["se"] ** 2))
    average = lf.average_models("Surv(time, event) ~ .", data, **options)
    check_average(average, combine_models(*map(np.array, zip(*rows, strict=True))), 1e-6)


def test_family_with_several_linear_predictors_is_input_error():
    with pytest.raises(lf.InputError, match="cannot take several outputs"):
        lf.average_models(regression()[0], np.resize(list("abc"), 60), family="multinomial")


def test_imputed_rows_are_kept_and_the_indicator_is_a_term():
    data = as_table(*regression(p=2))
    data.loc[::5, "x1"] = np.nan
    average = lf.average_models("y ~ .", data, impute=True)
    assert average.n == 60
    assert average.table.index.tolist() == ["x0", "x1", "is.na(x1)"]
