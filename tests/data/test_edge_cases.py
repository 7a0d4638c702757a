"""Awkward but ordinary data, through every method."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from support import METHODS, PATHS, as_table, close, plain_loop, read, regression

import leanfit as lf

every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
every_path = pytest.mark.parametrize("method", PATHS.values(), ids=PATHS)
LABELS = np.arange(60) % 5


def same(got, expected, tolerance=1e-8):
    close(got.coefs, expected.coefs, tolerance)
    close(got.table["cv_error"], expected.table["cv_error"], tolerance)


def full_model(method, *data):
    """The candidate that is least squares on every column."""
    path = method(*data)
    return path.select(lam=0) if "lam" in path.table else path.select(index=-1)


@every_method
def test_income_and_its_square(method, prestige):
    fit = full_model(method, "prestige ~ education + women + income + I(income^2)", prestige)
    assert fit.criteria["r2"] == pytest.approx(0.83026, abs=5e-6)
    assert fit.coef["education"] == pytest.approx(3.29183, abs=5e-6)


@pytest.mark.parametrize("seed", range(3))
def test_aliased_columns_in_any_order(seed):
    data = read("aliased").sample(frac=1, axis=1, random_state=seed)
    assert lf.best_subsets("Y ~ .", data).table["rss"][5] == pytest.approx(116.134, abs=5e-4)
    least = lf.ols("Y ~ .", data)
    assert len(least.aliased) == 2
    for method in (lf.ridge, lf.lasso, lf.elastic_net):
        path = method("Y ~ .", data, lam=[0, 1, 10, 100])
        assert np.isfinite(path.coefs).all(axis=None)
        close(path.predict(data)[:, 0], least.predict(data))
    for method in (lf.pcr, lf.pls):
        path = method("Y ~ .", data)
        assert len(path) == 21
        close(path.predict(data)[:, -1], least.predict(data))


@every_method
def test_units_do_not_matter(method):
    X, y = regression()
    units = np.array([1e-8, 1e8, 1, 1e-4, 1e4])
    plain, scaled = method(X, y, cv=LABELS), method(X * units, y * 1e6, cv=LABELS)
    close(scaled.predict(X * units) / 1e6, plain.predict(X))
    close(scaled.table["cv_error"] / 1e12, plain.table["cv_error"])
    assert scaled.select("cv").selected == plain.select("cv").selected


@every_method
def test_huge_offsets_do_not_matter(method):
    X, y = regression()
    shift = np.array([1e9, 0, 0, -1e9, 0])
    far, far_y = X + shift, y + 1e9
    plain, moved = method(far - shift, far_y - 1e9, cv=LABELS), method(far, far_y, cv=LABELS)
    # A double near 1e9 has steps of 1e-7, and so has the intercept.
    close(moved.coefs.iloc[:, 1:], plain.coefs.iloc[:, 1:], 1e-6)
    close(moved.predict(far) - 1e9, plain.predict(far - shift), 1e-6)
    close(moved.table["cv_error"], plain.table["cv_error"], 1e-6)


@every_method
@pytest.mark.parametrize("degree", [8, 10])
def test_raw_polynomial(method, degree, rng):
    x = rng.uniform(1, 10, 120)
    y = np.sin(x) + 0.01 * rng.standard_normal(120)
    basis = np.linalg.qr(np.polynomial.chebyshev.chebvander((x - 5.5) / 4.5, degree))[0]
    rss = ((y - basis @ (basis.T @ y)) ** 2).sum()
    fit = full_model(method, x[:, None] ** np.arange(1, degree + 1), y)
    assert fit.criteria["rss"] == pytest.approx(rss, rel=1e-6)


@every_method
def test_nearly_perfect_fit(method):
    X, y = regression(noise=1e-9)
    rss = np.linalg.lstsq(np.c_[np.ones(60), X], y)[1][0]
    assert full_model(method, X, y).criteria["rss"] == pytest.approx(rss, rel=1e-4)
    assert (method(X, y, cv=5).table[["rss", "cv_error"]] > 0).all(axis=None)


@pytest.mark.parametrize("rule", ["aic", "bic", "cp", "adj_r2", "gcv"])
def test_an_exact_fit_selects_its_own_columns(rule):
    assert lf.best_subsets(*regression(noise=0)).select(rule).selected == ["x0", "x1", "x3"]


@every_method
@pytest.mark.parametrize("value", [0, 0.1, 1e9])
def test_constant_column(method, value):
    X, y = regression()
    padded, plain = method(np.c_[X, np.full(60, value)], y, cv=LABELS), method(X, y, cv=LABELS)
    assert not padded.coefs["x5"].any()
    close(padded.coefs.iloc[:, :-1], plain.coefs)
    close(padded.table["cv_error"], plain.table["cv_error"])


@every_method
def test_column_that_is_constant_under_the_weights(method):
    X, y = regression()
    weights, column = np.r_[0, 0, np.ones(58)], np.r_[5, -3, np.full(58, 0.3)]
    padded = method(np.c_[X, column], y, weights=weights)
    assert not padded.coefs["x5"].any()
    close(padded.coefs.iloc[:, :-1], method(X[2:], y[2:]).coefs)


def loop_error(method, path, data, labels):
    """`path`'s cv_error from a plain loop, where a fold short of candidates repeats its last."""
    grid = {"lam": path.table["lam"]} if "lam" in path.table else {}

    class Padded:
        def __init__(self, train):
            self.path = method("y ~ .", train, **grid)

        def predict(self, new):
            return self.path.predict(new)[:, np.minimum(np.arange(len(path)), len(self.path) - 1)]

    return plain_loop(Padded, data, labels)[1]


LOOPED = {name: method for name, method in METHODS.items() if name != "adaptive"}


@pytest.mark.parametrize("method", LOOPED.values(), ids=LOOPED)
@pytest.mark.parametrize("trouble", ["x outlier", "y outlier", "constant x", "constant y"])
def test_cross_validation_equals_a_plain_loop(method, trouble):
    X, y = regression()
    match trouble:
        case "x outlier":
            X[7, 0] = 1e6
        case "y outlier":
            y[7] = 1e6
        case "constant x":
            X[LABELS != 2, 1] = 0.7
        case "constant y":
            y[LABELS != 2] = 0.7
    data = as_table(X, y)
    path = method("y ~ .", data, cv=LABELS)
    np.testing.assert_allclose(path.table["cv_error"], loop_error(method, path, data, LABELS), 1e-7)


@every_path
@pytest.mark.parametrize("value", [0, 0.1])
def test_constant_response(method, value):
    path = method(regression()[0], np.full(60, value), cv=5)
    for rule in ("cv", "1se", "aic", "bic", "cp", "adj_r2", "gcv"):
        fit = path.select(rule)
        assert fit.coef.tolist() == [value, 0, 0, 0, 0, 0]
        assert fit.selected == []
    assert "Intercept" in fit.summary()


@every_method
@pytest.mark.parametrize(("formula", "columns"), [("y ~ x0", 2), ("y ~ 1", 1)])
def test_one_predictor_or_none(method, formula, columns):
    data = as_table(*regression())
    path = method(formula, data, cv=5)
    fit = path.select("cv")
    assert path.coefs.shape == (len(path.table), columns)
    assert path.predict(data[:1]).shape == (1, len(path.table))
    assert fit.predict(data[:1]).shape == (1,)
    assert fit.predict(data[:0]).shape == (0,)
    assert fit.predict(data).mean() == pytest.approx(data["y"].mean())
    assert "60 rows used" in str(path)
    assert "60 rows used" in str(fit)


@every_method
def test_too_few_rows_for_the_folds(method):
    with pytest.raises(lf.InputError, match="10 folds, but there are only 3 rows"):
        method(*regression(3, 1), cv=10)


WIDE = {name: method for name, method in METHODS.items() if name != "backward"}


@pytest.mark.parametrize("method", WIDE.values(), ids=WIDE)
@pytest.mark.parametrize("copies", [1, 2])
def test_more_columns_than_distinct_rows(method, copies):
    X, y = regression(8, 12)
    path = method(np.tile(X, (copies, 1)), np.tile(y, copies))
    table = path.table
    # A relaxed fit's df also counts its search, so it may exceed the rank.
    assert table["size" if "relax" in table else "df"].max() <= 7 + 1e-6
    assert not np.isinf(table.select_dtypes("number")).any(axis=None)
    assert table["cp"].isna().all()
    assert table.loc[table["rss"] < 1e-20, ["r2", "aic", "bic"]].isna().all(axis=None)
    with pytest.raises(lf.InputError, match="no residual degrees"):
        path.select("cp")
    if path.spec.method.is_selective:
        assert path.select("ebic").criteria["rss"] > 1e-20
    else:
        assert "saturated" in path.select().summary()
        assert path.select().table["p_value"].isna().all()
    if "lam" not in table and len(table) > 1:
        assert "rank" in str(path)


@every_method
def test_whole_weights_are_repeated_rows(method, rng):
    X, y = regression()
    counts = rng.integers(0, 4, 60)
    rows = np.repeat(np.arange(60), counts)
    same(method(X, y, weights=counts, cv=LABELS), method(X[rows], y[rows], cv=LABELS[rows]))
    with pytest.raises(lf.InputError, match=r"negative.*row 1 "):
        method(X, y, weights=np.r_[1, -1, np.ones(58)])


def typed_tables():
    rng = np.random.default_rng(1)
    clean = pd.DataFrame(
        {
            "count": rng.integers(0, 90, 60).astype(float),
            "half": rng.integers(0, 64, 60) / 2,
            "flag": (rng.random(60) < 0.5).astype(float),
            "kind": pd.Series(rng.choice(["b", "a", "c"], 60), dtype=object),
        }
    )
    clean["y"] = clean["count"] / 9 + clean["flag"] + (clean["kind"] == "c") + rng.random(60)
    typed = clean.astype({"count": "int8", "half": "float32", "flag": bool, "kind": "string"})
    tables = {
        "narrow": typed,
        "nullable": typed.convert_dtypes(),
        "arrow-backed": typed.convert_dtypes(dtype_backend="pyarrow"),
        "objects": typed.astype(object),
        "category": typed.astype({"kind": pd.CategoricalDtype(["a", "unused", "b", "c"])}),
        "duplicate index": typed.set_axis([0] * 60),
        "polars": pl.from_pandas(typed),
        "polars categorical": pl.from_pandas(typed).cast({"kind": pl.Categorical}).lazy(),
        "arrow": pa.Table.from_pandas(typed),
    }
    return clean, tables


@every_method
def test_every_type_of_table(method):
    clean, tables = typed_tables()
    expected = method("y ~ . + I(count^2)", clean, cv=LABELS)
    for table in tables.values():
        path = method("y ~ . + I(count^2)", table, cv=LABELS)
        assert list(path.coefs) == list(expected.coefs)
        same(path, expected)
        close(expected.predict(table), expected.predict(clean))
    pd.testing.assert_frame_equal(clean, typed_tables()[0])


@every_method
def test_every_type_of_matrix(method):
    X, y = regression()
    X = np.round(X * 4) * (X > 0)
    frozen, expected = X.copy(), method(X, y, cv=LABELS)
    frozen.flags.writeable = False
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for matrix in (
        frozen, strided, np.asfortranarray(X), X.astype("f4"), X.astype(int), X.tolist(),
        sparse.csr_matrix(X), sparse.coo_array(X),
    ):  # fmt: skip
        path = method(matrix, y[:, None], cv=LABELS)
        same(path, expected, 1e-7)
        close(path.predict(matrix), expected.predict(X), 1e-7)
    assert np.array_equal(X, frozen)


@every_method
def test_missing_values_keep_folds_and_weights_aligned(method, rng):
    X, y = regression()
    weights, kept = rng.uniform(1, 2, 60), np.setdiff1d(np.arange(60), [3, 10, 41])
    expected = method(X[kept], y[kept], weights=weights[kept], cv=LABELS[kept])
    X[3, 1] = y[10] = weights[41] = np.nan
    for data in (
        (X, y),
        ("y ~ .", as_table(X, y)),
        ("y ~ .", pl.from_pandas(as_table(X, y), nan_to_null=False)),
    ):
        path = method(*data, weights=weights, cv=LABELS)
        same(path, expected)
        assert path.n_dropped == 3
        assert "3 dropped" in str(path)
        assert "3 dropped" in str(path.select("cv"))


@every_method
def test_bad_cells_are_named(method):
    data = as_table(*regression())
    with pytest.raises(lf.InputError, match="'x1' is infinite in row 4"):
        method("y ~ .", data.assign(x1=data["x1"].mask(data.index == 4, np.inf)))
    with pytest.raises(lf.InputError, match=r"log\(x1\) .* row 9 .* x1 is -2"):
        method("y ~ log(x1)", data.assign(x1=np.where(data.index == 9, -2, 1 + data.index)))
    with pytest.raises(lf.InputError, match=r"'x1' .* row 5 .* 'oops'"):
        method("y ~ .", data.assign(x1=data["x1"].astype(object).mask(data.index == 5, "oops")))
    with pytest.raises(lf.InputError, match="'- name'"):
        method("y ~ .", data.assign(name=[f"player {i}" for i in data.index]))
    with pytest.raises(lf.InputError, match="'- id'"):
        method("y ~ .", data.assign(id=data.index + 100))
    with pytest.raises(lf.InputError, match="'when' holds dates"):
        method("y ~ .", data.assign(when=pd.date_range("2020-01-01", periods=60)))
    with pytest.raises(lf.InputError, match="missing in 'x1'"):
        method("y ~ .", data.assign(x1=np.nan))
    with pytest.warns(UserWarning, match="'x1'"):
        assert "'x1' (40)" in str(method("y ~ .", data.assign(x1=data["x1"][:20])))


@every_method
def test_new_data_is_matched_by_name(method, prestige):
    fit = method("prestige ~ education + log(income) + type", prestige, cv=5).select("cv")
    expected = fit.predict(prestige)
    assert np.array_equal(np.isnan(expected), prestige["type"].isna())
    some = prestige["type"] == "wc"
    close(fit.predict(prestige[some].iloc[:, ::-1].assign(extra="?")), expected[some])
    close(fit.predict(prestige.iloc[0].to_dict()), expected[:1])
    close(fit.predict(prestige.iloc[0]), expected[:1])
    with pytest.raises(lf.InputError, match="type has the level 'farm'"):
        fit.predict(prestige.assign(type="farm"))
    with pytest.raises(lf.InputError, match="no column 'income'"):
        fit.predict(prestige.drop(columns="income"))


@every_method
def test_names(method):
    data = as_table(*regression())
    odd = data.set_axis(["a.b", "two words", "naïve", "C", "lambda", "y.1"], axis=1)
    formula = "y.1 ~ I(a.b) + I(`two words`) + I(naïve) + C + I(lambda)"
    close(method(formula, odd).coefs, method("y ~ .", data).coefs)
    assert list(method("y.1 ~ .", odd).coefs)[1:] == list(odd)[:-1]
    with pytest.raises(lf.InputError, match="Did you mean 'naïve'"):
        method("y.1 ~ naive", odd)
    with pytest.raises(lf.InputError, match="Did you mean 'bic'"):
        method("y ~ .", data).select("BIC")
    with pytest.raises(lf.InputError, match="More than one column is named 'a'"):
        method("y ~ .", data.set_axis([*"aabcdy"], axis=1))


@every_method
def test_a_design_beyond_memory_is_refused(method):
    codes = np.arange(200_000)
    data = pd.DataFrame({"y": codes / 7, "a": codes % 3001, "b": codes % 2999})
    with pytest.raises(lf.InputError, match="8,999,998 columns; the limit is 1,000,000"):
        method("y ~ factor(a) * factor(b)", data)
    with pytest.raises(lf.InputError, match=r"200,000 × 160,000 and take [\d,.]+ GB"):
        method("y ~ " + ":".join(f"poly(a + {k}, 20, raw=T)" for k in range(4)), data)


def all_coefs(n_jobs):
    X, y = regression(6000, 24)
    tables = [method(X, y, cv=4, n_jobs=n_jobs) for method in METHODS.values()]
    return np.concatenate([np.r_[t.coefs.to_numpy().ravel(), t.table["cv_error"]] for t in tables])


def test_threads_and_processes_change_nothing():
    expected = all_coefs(1)
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(got, expected) for got in pool.map(all_coefs, [1, 2, 3]))
    if "fork" in multiprocessing.get_all_start_methods():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            assert np.array_equal(pool.submit(all_coefs, 2).result(), expected)


@every_method
def test_results_pickle(method, hitters):
    fit = method("Salary ~ poly(Years, 2) + Hits * League", hitters, cv=3).select("cv")
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == str(fit)
    close(copy.refit(hitters).predict(hitters), fit.predict(hitters))


def test_later_changes_to_the_callers_data_are_harmless_or_refused():
    X, y = regression()
    expected, path = lf.lasso(X, y).select(lam=0.1).coef, lf.lasso(X, y)
    X[:], y[:] = 1, 2
    close(path.select(lam=0.1).coef, expected)
    X, y = regression(30_000, 20)
    path = lf.lasso(X, y)
    X[5, 5] += 1
    with pytest.raises(lf.InputError, match="changed in place"):
        path.select(lam=0.1)


def test_levels_spelt_two_ways_are_refused():
    data = as_table(*regression()).assign(
        side=np.resize(["West", "East", "WEST."], 60), gene=np.resize(["AA", "Aa", "aa", "aa"], 60)
    )
    with pytest.raises(lf.InputError, match=r"both 'WEST\.' and 'West'"):
        lf.ols("y ~ .", data)
    assert len(lf.ols("y ~ factor(side) + gene", data).coef) == 5
