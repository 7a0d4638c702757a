"""Unseen levels, factors with many levels, and the columns that a prediction needs."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support import TESTS

import leanfit as lf
from leanfit.data import assembly
from leanfit.solvers.moments import compute_moments


def make_table(row_count, level_count):
    rng = np.random.default_rng(0)
    codes = (level_count * rng.random(row_count) ** 2).astype(int)
    frame = pd.DataFrame(rng.standard_normal((row_count, 3)), columns=["x", "z", "noise"])
    frame["g"] = [f"g{code:04}" for code in codes]
    frame["f"], frame["h"] = rng.choice(list("abc"), (2, row_count))
    frame["w"] = rng.uniform(1, 3, row_count)
    signal = 3 * frame.x + 4 * (frame.f == "b") + codes % 2
    return frame.assign(y=signal + rng.standard_normal(row_count) / 2)


@pytest.fixture(scope="module")
def data():
    return make_table(200, 40)


def save_and_load(fit, directory):
    fit.save(directory / "model.json")
    return lf.load(directory / "model.json")


@pytest.mark.parametrize("formula", ["y ~ x * f", "y ~ 0 + f + x", "y ~ C(f, contr.helmert) * x"])
def test_unseen_average_is_weighted_mean_over_training_levels(data, formula, tmp_path):
    fit, new = lf.ols(formula, data, weights="w"), pd.DataFrame({"x": [1, 2], "f": ["new", "a"]})
    expected = np.average(fit.predict(data.assign(x=1)), weights=data.w), fit.predict(new[1:])[0]
    for model in (fit, save_and_load(fit, tmp_path)):
        assert_allclose(model.predict(new, unseen="average"), expected)
        assert_allclose(model.predict(new, unseen="nan"), [np.nan, expected[1]])
        with pytest.raises(lf.InputError, match=r"'new' in row 0.*`unseen='average'`"):
            model.predict(new)


def test_unseen_default_follows_impute(data):
    fit, new = lf.ols("y ~ f", data, impute=True), {"f": ["new", None]}
    assert_allclose(fit.predict(new), data.y.mean())
    assert_allclose(fit.predict(new, unseen="nan"), [np.nan, data.y.mean()])
    with pytest.raises(lf.InputError, match="has not seen"):
        fit.predict(new, unseen="error")
    with pytest.raises(lf.InputError, match="unseen"):
        fit.predict(new, unseen="zero")
    assert np.isnan(lf.ols("y ~ f", data).predict(new, unseen="average")[1])


def test_pooled_levels_predict_their_common_mean(data, tmp_path):
    is_rare = data.g.map(data.g.value_counts()) < 5
    model = save_and_load(lf.ols("y ~ g", data, min_level_count=5), tmp_path)
    assert_allclose(model.predict(data[is_rare]), data.y[is_rare].mean())
    assert len(model.coef) == data.g[~is_rare].nunique() + 1


@pytest.mark.parametrize("impute", [False, True])
def test_prediction_reads_only_selected_columns(data, impute, tmp_path):
    formula = "y ~ x + noise + log(w) + f + h + z:h"
    fit = lf.best_subsets(formula, data, impute=impute).select("bic")
    assert fit.selected == ["x", "f"]
    expected = lf.ols("y ~ x + f", data).predict(data)
    for model in (fit, save_and_load(fit, tmp_path)):
        assert_allclose(model.predict(data[["f", "x"]]), expected)
        assert_allclose(model.predict(data.assign(noise="text", w=-1, h="new", z=np.nan)), expected)
        with pytest.raises(lf.InputError, match="no column 'x'"):
            model.predict(data[["f"]])


def test_format_1_model_reads_only_selected_columns():
    model = lf.load(TESTS / "fixtures" / "model_version_1_lasso.json")
    new, coef = {"education": 12, "income": 5000, "type": "bc"}, model.coef
    expected = coef["Intercept"] + 12 * coef["education"] + 5000 * coef["income"]
    assert_allclose(model.predict(new), expected)
    assert np.isnan(model.predict(new | {"type": "farm"}, unseen="nan")).all()
    with pytest.raises(lf.InputError, match="lacks the level frequencies"):
        model.predict(new | {"type": "farm"}, unseen="average")


def test_selected_indicator_needs_its_variable(data):
    data = data.assign(z=data.z.where(data.f != "b"))
    fit = lf.best_subsets("y ~ x + z + noise", data, impute=True).select(size=2)
    assert fit.selected == ["x", "is.na(z)"]
    assert_allclose(fit.predict(data[["x", "z"]]), lf.ols("y ~ x + is.na(z)", data).predict(data))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_gap_in_unselected_matrix_column_is_ignored(data, convert):
    X = data[["noise", "x", "z"]].to_numpy(copy=True)
    fit = lf.best_subsets(X, data.y).select(size=1)
    expected = fit.predict(X)
    assert_allclose(fit.predict({"x1": data.x}), expected)
    X[:, 0] = X[0, 1] = expected[0] = np.nan
    assert_allclose(fit.predict(convert(X)), expected)


@pytest.mark.parametrize("formula", ["y ~ x + g + f", "y ~ poly(x, 2) * g + g:f + C(h, contr.sum)"])
def test_sparse_design_equals_dense_design(data, formula, monkeypatch):
    data = data.assign(x=data.x.mask(data.z > 1), g=data.g.mask(data.noise > 2))
    new = data.assign(g=data.g.mask(data.z < 0, "new"), f=data.f.mask(data.noise < 0))
    fit = partial(lf.ridge, formula, data, lam=[1, 0.1], impute=True, min_level_count=2, cv=3)
    expected = fit()
    expected_predictions = expected.predict(new)
    monkeypatch.setattr(assembly, "MIN_SPARSE_COLUMN_COUNT", 1)
    monkeypatch.setattr(assembly, "MAX_SPARSE_DENSITY", 1)
    path = fit()
    assert_allclose(path.design.X.toarray(), expected.design.X)
    assert_allclose(path.table.cv_error, expected.table.cv_error, rtol=1e-6)
    assert_allclose(path.predict(new), expected_predictions, atol=1e-6)


def test_thousands_of_levels_take_memory_by_nonzeros():
    data = make_table(20_000, 5000)

    def fit_and_predict(rows):
        fit = lf.ridge("y ~ x + g", rows, lam=[10, 1], cv=3).select("cv")
        return fit.predict(rows.assign(g="new"), unseen="average")

    fit_and_predict(data)  # compiles the kernels
    tracemalloc.start()
    try:
        predictions = fit_and_predict(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(predictions.mean(), data.y.mean(), rtol=1e-6)
    assert peak < 8 * len(data) * data.g.nunique() / 4


def test_least_squares_on_many_levels_gives_group_means():
    data = make_table(3000, 600)
    fit = lf.ols("y ~ g", data)
    assert sparse.issparse(fit.design.X)
    assert_allclose(fit.predict(data), data.groupby("g").y.transform("mean"), atol=1e-7)


def test_sparse_gram_moments_equal_dense_moments():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 300)) * (rng.random((400, 300)) < 0.005)
    X[:, 0], X[:, 1] = 0.1, 1e6 + rng.standard_normal(400)
    y, weights = rng.standard_normal(400), rng.uniform(1, 2, 400)
    groups = [np.arange(250), np.arange(250, 400), np.arange(0)]
    results = (compute_moments(M, y, weights, groups, "gram") for M in (sparse.csc_array(X), X))
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual.mean, expected.mean, atol=1e-12)
        assert_allclose(actual.square, expected.square, atol=1e-9)
        assert not actual.square[0].any()


def test_dot_leaves_out_row_names(data):
    fit = lf.ols("y ~ .", data[["x", "y"]].assign(rownames=np.arange(len(data))))
    assert fit.selected == ["x"]


def test_dask_averages_levels_as_in_memory(data):
    dd = pytest.importorskip("dask.dataframe")
    data = data.assign(fold=np.arange(len(data)) % 3, g=data.g.mask(data.index == 0, "first"))
    fit = partial(lf.ridge, "y ~ x + g", lam=[1, 0.1], weights="w", cv="fold")
    path, expected = fit(dd.from_pandas(data, npartitions=3)), fit(data)
    assert_allclose(path.table.cv_error, expected.table.cv_error)
    new = data.assign(g="new")
    predictions = path.predict(dd.from_pandas(new, npartitions=2), unseen="average").compute()
    assert_allclose(predictions, expected.predict(new, unseen="average"))
    with pytest.raises(lf.InputError, match="`impute=True` and `min_level_count=` need the data"):
        fit(dd.from_pandas(data, npartitions=3), impute=True)


@pytest.mark.parametrize("term", ["g", "factor(g)"])
@pytest.mark.parametrize("impute", [False, True])
@pytest.mark.parametrize("codes", [["007", "012"], ["TRUE", "FALSE"], ["1.10", "2"], ["5%", "7%"]])
def test_text_levels_match_a_file_that_holds_only_the_numeric_ones(tmp_path, codes, impute, term):
    train = pd.DataFrame({"g": [*codes, "A1", "B2", "C3"] * 4, "y": [1.0, 2, 4, 8, 16] * 4})
    train.head(2).to_csv(path := tmp_path / "new.csv", index=False)
    assert_allclose(lf.ols(f"y ~ {term}", train, impute=impute).predict(path), [1, 2])


def test_numbers_match_text_in_conditions_classes_and_strata():
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"g": ["007", "012", "A1"] * 20, "x": rng.random(60), "y": rng.random(60)})
    text, numbers = train.head(2), train.head(2).assign(g=[7, 12])
    fit = lf.ols("y ~ I(g == '007') + I(g %in% c('012'))", train)
    assert_allclose(fit.predict(numbers), fit.predict(text))
    fit = lf.fit_glm("g ~ x", train, family="multinomial")
    assert fit.compute_metrics(numbers) == fit.compute_metrics(text)
    fit = lf.fit_glm("Surv(y) ~ x + strata(g)", train, family="cox")
    assert_allclose(fit.predict_survival(numbers, 0.5), fit.predict_survival(text, 0.5))


def test_number_that_matches_two_text_levels_is_unseen():
    train = pd.DataFrame({"g": ["07", "007", "A1", "B2", "C3"] * 4, "y": np.arange(20.0)})
    with pytest.raises(lf.InputError, match="level '7'"):
        lf.ols("y ~ g", train).predict({"g": 7})


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64"])
def test_identifiers_beyond_float_precision_stay_distinct(rng, dtype):
    small = pd.DataFrame({"id": np.arange(60) % 6, "x": rng.normal(size=60)})
    small["y"] = small["id"] + rng.normal(size=60)
    large = small.assign(id=(small["id"] + 2**60).astype(dtype))
    for fit_frame in (
        lambda frame: lf.ols("y ~ factor(id) + x", frame).coef,
        lambda frame: lf.lasso("y ~ x", frame, cv=lf.folds(3, groups="id")).table["cv_error"],
        lambda frame: lf.lasso("y ~ x", frame, cv=frame["id"]).table["cv_error"],
    ):
        np.testing.assert_allclose(fit_frame(large), fit_frame(small))
