"""Folds, zero weights and further passes do not depend on the order of a partition's rows."""

import pickle
from collections import Counter

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import METHODS, close

import leanfit as lf

ROW_COUNT = 240


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {
        "x": rng.normal(size=ROW_COUNT),
        "dose": rng.integers(0, 3, ROW_COUNT),
        "group": rng.choice(["b", "c", "d"], ROW_COUNT),
        "w": rng.integers(0, 3, ROW_COUNT) / 2,
        "count": rng.integers(0, 2, ROW_COUNT),
    }
    return pd.DataFrame(columns).assign(y=columns["x"] + rng.normal(size=ROW_COUNT))


def permute_on_each_read(frame):
    rng = np.random.default_rng(1)

    def read_partition(start):
        return frame[start : start + 60].sample(frac=1, random_state=rng, ignore_index=True)

    partitions = [dask.delayed(read_partition)(start) for start in range(0, ROW_COUNT, 60)]
    return dd.from_delayed(partitions, frame[:0])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ ns(x, 3) + scale(dose) + group",  # passes that fit the encoding
        "y ~ x + I(2 * x) + dose",  # a QR pass
        "count ~ dose + group",  # tied responses and identical rows
    ],
)
def test_seeded_folds_ignore_row_order(frame, formula):
    def compute_errors(data, seed=0):
        return lf.ridge(formula, data, lam=[1, 0], cv=lf.folds(4, 2, seed=seed)).table["cv_error"]

    expected = compute_errors(dd.from_pandas(frame, npartitions=4))
    close(compute_errors(permute_on_each_read(frame)), expected, 1e-9)
    assert not np.allclose(compute_errors(permute_on_each_read(frame), seed=1), expected)


@pytest.mark.parametrize("is_resplit", [False, True])
def test_identical_rows_spread_over_folds(is_resplit):
    lazy = dd.from_pandas(pd.DataFrame({"x": [0, 1] * 100, "y": [0, 2] * 100}), npartitions=2)
    lazy = lazy.shuffle("x").repartition(npartitions=4) if is_resplit else lazy
    design = lf.ols("y ~ x", lazy, cv=5).design
    _, iterate_pairs = design.split(*design.repeats)
    assert [test.n for _, test in iterate_pairs()] == [40] * 5


@pytest.mark.parametrize("method", METHODS)
def test_zero_weight_rows_equal_deleted_rows(frame, method):
    outliers = frame.assign(x=frame["x"].where(frame["w"] > 0, -50))
    outliers.loc[frame["w"] == 0, "group"] = "a"
    outliers.loc[frame.index[frame["w"] == 0][:2], "y"] = np.nan, np.inf
    lazy = dd.from_pandas(outliers, npartitions=3)
    formula = "y ~ ns(x, 2) + log(x + 10) + scale(dose) + group"
    actual, expected = (
        METHODS[method](formula, data, weights="w", cv=3) for data in (lazy, lazy[lazy["w"] > 0])
    )
    assert (actual.n, actual.n_dropped) == (expected.n, 0)
    assert list(actual.coefs) == list(expected.coefs)
    close(actual.coefs, expected.coefs, 1e-9)
    close(actual.table["cv_error"], expected.table["cv_error"], 1e-9)


def sum_by_group(X, y, weights, labels):
    products = pd.Series(weights * X[:, 0] * y)
    return Counter(products.groupby(labels["group"].labels()).sum().to_dict())


def merge_sums(sums):
    total = Counter()
    for partial_sum in sums:
        total.update(partial_sum)
    return total


def test_reduce_rows_sees_fitted_rows_with_labels(frame):
    data = frame.assign(x=frame["x"].mask(frame.index < 60))  # the first partition is incomplete
    fit = lf.ols("y ~ x + offset(dose)", permute_on_each_read(data), weights="w")
    actual = fit.design.reduce_rows(sum_by_group, merge_sums, ["group"])
    expected = data.eval("w * x * (y - dose)").groupby(data["group"]).sum()
    assert dict(actual) == pytest.approx(expected.to_dict())
    with pytest.raises(lf.InputError, match="grup"):
        fit.design.reduce_rows(sum_by_group, merge_sums, ["grup"])


def test_reduce_rows_refuses_changed_data(frame):
    sizes = [100]
    lazy = dd.from_delayed([dask.delayed(lambda: frame[: sizes[0]])()], frame[:0])
    fit = lf.ols("y ~ x", lazy)
    sizes[0] = 90
    with pytest.raises(lf.InputError, match="from 100 to 90"):
        fit.design.reduce_rows(sum_by_group, merge_sums, ["group"])


def test_pickled_fit_holds_no_rows(rng):
    data = pd.DataFrame(rng.random((20_000, 3)), columns=["x", "y", "w"])
    lazy = dd.from_pandas(data, npartitions=2)
    fit = lf.ols(lazy[["x"]], data["y"], weights=lazy["w"], cv=3)
    pickled = pickle.dumps(fit)
    assert len(pickled) < len(data)
    restored = pickle.loads(pickled)
    close(restored.predict(data), fit.predict(data))
    with pytest.raises(lf.InputError, match="Fit the model again"):
        restored.design.reduce_rows(sum_by_group, merge_sums)
