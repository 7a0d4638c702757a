"""Fits to Dask data equal fits to the same data in memory."""

import json
import os
import pickle
from functools import partial
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from support import METHODS, as_table, close, read, regression

import leanfit as lf
from leanfit.cli import main
from leanfit.data import sources

ROW_COUNT = 900


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    frame = as_table(*regression(ROW_COUNT)).assign(
        kind=np.repeat(["c", "a", "b"], ROW_COUNT // 3),  # so that partitions lack levels
        fold=rng.integers(0, 4, ROW_COUNT),
        weight=rng.integers(0, 4, ROW_COUNT) / 2,
    )
    frame.loc[[5, 400], ["x1", "weight"]] = np.nan, 1.0
    return frame


def make_dask_frame(frame, hook=lambda part, index: part):
    boundaries = [
        0,
        0,
        1,
        *range(100, ROW_COUNT + 1, 80),
    ]  # one is empty, and there are two levels of merges
    parts = [frame[a:b] for a, b in pairwise(boundaries)]
    return dd.from_delayed([dask.delayed(hook)(part, i) for i, part in enumerate(parts)], frame[:0])


def assert_same_path(actual, expected):
    assert list(actual.coefs) == list(expected.coefs)
    assert (actual.n, actual.n_dropped) == (expected.n, expected.n_dropped)
    close(actual.coefs["Intercept"], expected.coefs["Intercept"], 1e-9)
    close(actual.coefs.iloc[:, 1:], expected.coefs.iloc[:, 1:], 1e-9)
    for column in ("rss", "bic", "cv_error", "cv_se"):
        close(actual.table[column], expected.table[column], 1e-9)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


@pytest.mark.parametrize("offset", [0, 1e6])
def test_every_method_on_cluster_matches_in_memory(cluster, data, offset):
    data = data.assign(x0=data["x0"] + offset, x3=data["x3"] - offset)
    with Client(cluster):
        for method in METHODS.values():
            fit = partial(method, "y ~ .", weights="weight", cv="fold")
            assert_same_path(fit(make_dask_frame(data)), fit(data))


def test_fit_survives_worker_failure(cluster, data, tmp_path):
    marker = tmp_path / "killed"

    def exit_worker_once(part, index):
        if index == 7 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        return part

    fit = partial(lf.lasso, "y ~ . - kind - weight", cv="fold")
    with Client(cluster):
        assert_same_path(fit(make_dask_frame(data, exit_worker_once)), fit(data))
    assert int(marker.read_text()) != os.getpid()


def test_cli_with_scheduler_matches_in_memory(cluster, data, tmp_path, capsys):
    make_dask_frame(data).to_parquet(tmp_path / "parts", write_index=False)
    main(
        [
            "lasso",
            str(tmp_path / "parts"),
            "y ~ .",
            "--cv",
            "fold",
            "--json",
            "--scheduler",
            cluster.scheduler_address,
        ]
    )
    expected = lf.lasso("y ~ .", data, cv="fold").select("cv").coef
    close(list(json.loads(capsys.readouterr().out)["coef"].values()), expected, 1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ poly(x0, 4) * kind + scale(x1)",
        "y ~ bs(x0, df=6) + ns(x1, 3) + factor(weight)",
        "scale(y) ~ poly(scale(x0), 2) + I(x1 - median(x1)) + yeojohnson(x2, 0.5) + offset(x3)",
        "y ~ x0 + x1 + I(x0 - x1) - 1",
        "y ~ is.na(x1) + ifelse(is.na(x1), mean(x1, na.rm=TRUE), x1)",
        "y ~ I(x0 > 0):x2 + I(x3 > 0) - 1",
    ],
)
def test_transforms_match_in_memory(data, formula):
    fit = partial(lf.ridge, formula, lam=[1, 0.1, 0], weights="weight", cv="fold")
    assert_same_path(fit(make_dask_frame(data)), fit(data))


def test_quantiles_of_many_values_are_exact(rng):
    data = pd.DataFrame({"x": 1e6 + rng.standard_normal(60_000), "y": rng.random(60_000)})
    fits = [lf.ols("y ~ ns(x, 5)", d) for d in (data, dd.from_pandas(data, npartitions=3))]
    close(*(fit.encoding.state["ns(x, 5)"][0]["knots"] for fit in fits), 1e-15)


def test_arrays_with_row_arguments_match_in_memory():
    X, y = regression(ROW_COUNT)
    weights, labels = np.arange(ROW_COUNT) % 3 + 1.0, np.arange(ROW_COUNT) % 7
    expected = lf.lasso(X, y, weights=weights, cv=labels)
    lazy = da.from_array(X, (200, 2))
    path = lf.lasso(lazy, da.from_array(y, 333), weights=weights, cv=da.from_array(labels))
    assert_same_path(path, expected)
    close(path.predict(lazy).compute(), expected.predict(X))
    close(path.select("cv").predict(lazy).compute(), expected.select("cv").predict(X))
    frame = dd.from_pandas(as_table(X, y), npartitions=4)
    assert_same_path(
        lf.lasso(frame.drop(columns="y"), frame["y"], weights=weights, cv=labels), expected
    )


def test_pass_count_is_minimal(data):
    reads = []
    lazy = make_dask_frame(data, lambda part, index: reads.append(index) or part)

    def count_passes(call):
        reads.clear()
        return call(), reads.count(3)

    assert count_passes(lambda: lf.lasso("y ~ x0 * x1 + exp(x2)", lazy, cv=5))[1] == 1
    assert count_passes(lambda: lf.lasso("y ~ poly(x0, 3) + kind", lazy, cv="fold"))[1] == 2
    path, count = count_passes(lambda: lf.lasso("y ~ x0 * x1 + exp(x2)", lazy))
    assert count == 1
    fit, count = count_passes(lambda: pickle.loads(pickle.dumps(path)).select(lam=0.123))
    in_memory = lf.lasso("y ~ x0 * x1 + exp(x2)", data).select(lam=0.123)
    for method in ("exact", "posi"):
        tables = [model.infer(method, covariance="classical").table for model in (fit, in_memory)]
        close(*tables, 1e-7)
    predictions = fit.predict(lazy)
    assert not reads
    close(predictions.compute(), in_memory.predict(data))


def test_shuffled_folds_repeat_for_a_seed(data):
    def compute_cv_error(cv, seed=0):
        return lf.ols("y ~ x0 + x1", make_dask_frame(data), cv=cv, seed=seed).criteria["cv_error"]

    assert compute_cv_error(5) == compute_cv_error(5) != compute_cv_error(5, seed=1)
    exact = lf.cross_validate("y ~ x0 + x1", data, cv="loo").error
    assert compute_cv_error(lf.folds(10, repeats=5)) == pytest.approx(exact, rel=0.01)


def test_collinear_columns_match_in_memory():
    data = read("aliased").assign(fold=lambda d: d.index % 5)
    fit = partial(lf.best_subsets, "Y ~ .", cv="fold", max_size=6)
    assert_same_path(fit(dd.from_pandas(data, npartitions=4)), fit(data))


@pytest.mark.parametrize("size_limit", [0, 2**28])
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_directory_and_glob_match_in_memory(data, tmp_path, monkeypatch, capsys, kind, size_limit):
    monkeypatch.setattr(sources, "LARGEST_IN_MEMORY", size_limit)
    for index in range(12):
        getattr(data[75 * index :][:75], f"to_{kind}")(
            tmp_path / f"part{index}.{kind}", index=False
        )
    expected = lf.lasso("y ~ .", data, cv="fold")
    for source in (tmp_path, str(tmp_path / f"part*.{kind}")):
        path = lf.lasso("y ~ .", source, cv="fold")
        assert path.design.sample.in_memory == bool(size_limit)
        assert_same_path(path, expected)
    path.select("cv").save(tmp_path / "model.json")
    main(["predict", str(tmp_path / "model.json"), str(tmp_path)])
    close(capsys.readouterr().out.split()[1:], expected.select("cv").predict(data))


def test_row_level_operations_raise_input_error(data):
    lazy = make_dask_frame(data)
    fit = lf.lasso("y ~ x0 + x1", lazy, cv=3).select("cv")
    for call, cause in [
        (lambda: lf.lasso("kind ~ x0", lazy, family="binomial"), "squared error only"),
        (lambda: lf.ridge("y ~ x0", lazy, cv="loo"), "leave-one-out"),
        (lambda: lf.ridge("y ~ x0", lazy, cv=lf.holdout(0.3)), "holdout"),
        (lambda: lf.loess("y ~ x0", lazy), "never collects"),
        (lambda: lf.cross_validate("y ~ x0", lazy), "never collects"),
        (lambda: lf.lasso(da.zeros((10, 5000)), da.zeros(10)), "4,000 columns"),
        (lambda: lf.ols("y ~ log(x0)", lazy), r"partition \d+: log\(x0\)"),
        (fit.bootstrap, "rows in memory"),
        (lambda: fit.infer("split"), "memory"),
        (lambda: lf.cross_validate(fit), "rows in memory"),
    ]:
        with pytest.raises(lf.InputError, match=cause):
            call()


@pytest.mark.parametrize(
    ("formula", "flags", "keywords"),
    [
        ("y ~ x0", ["--cv", "loo"], {"cv": "loo"}),
        ("y ~ x0", ["--holdout", "0.3"], {"cv": lf.holdout(0.3)}),
        ("y ~ x0", ["--stratify", "fold"], {"cv": lf.folds(stratify="fold")}),
        ("y ~ x0", ["--time-order", "fold", "--cv", "3"], {"time_order": "fold", "cv": 3}),
        ("cbind(y, x1) ~ x0", ["--cv", "3"], {"cv": 3}),
    ],
)
def test_large_file_is_read_into_memory_if_the_call_needs_rows(
    data, tmp_path, monkeypatch, capsys, formula, flags, keywords
):
    monkeypatch.setattr(sources, "LARGEST_IN_MEMORY", 0)
    data.to_parquet(path := tmp_path / "data.parquet")
    expected = lf.ols(formula, data, **keywords).criteria["cv_error"]
    close(lf.ols(formula, path, **keywords).criteria["cv_error"], expected)
    main(["ols", str(path), formula, "--json", *flags])
    close(json.loads(capsys.readouterr().out)["criteria"]["cv_error"], expected)
