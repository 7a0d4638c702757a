"""`cluster=` and `time_order=`: their values, and how a model keeps them."""

import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit
from support import METHODS, as_table, close, regression

import leanfit as lf

RANKS = np.random.default_rng(0).permutation(60) // 2
DATES = pd.Timestamp("2020-12-20") + pd.to_timedelta(RANKS, "D")
TIMES = {
    "numbers": RANKS * 0.5 - 7,
    "large integers": RANKS + 2**60,
    "datetimes": DATES,
    "nanoseconds": pd.Timestamp("2020") + pd.to_timedelta(RANKS, "ns"),
    "zoned": DATES.tz_localize("Asia/Tokyo"),
    "dates": [datetime.date(2020, 1, 1) + datetime.timedelta(int(rank)) for rank in RANKS],
    "periods": DATES.to_period("D"),
    "ISO text": DATES.strftime("%Y-%m-%d"),
    "ordered": pd.Categorical.from_codes(RANKS, [f"w{30 - i}" for i in range(30)], ordered=True),
}


@pytest.fixture
def data():
    return as_table(*regression()).assign(school=np.arange(60) // 5, day=RANKS)


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_times_of_each_type_become_ranks(times, data):
    close(lf.ols("y ~ x0", data, time_order=times).design.times, RANKS)
    close(lf.ols("y ~ .", data.assign(day=times), time_order="day").design.times, RANKS)


@pytest.mark.parametrize(
    "times", [DATES.strftime("%d/%m/%Y"), DATES.strftime("%B"), pd.Categorical(DATES.day_name())]
)
def test_ambiguous_time_text_is_refused(times, data):
    with pytest.raises(lf.InputError, match="order is ambiguous"):
        lf.ols("y ~ x0", data, time_order=times)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "schol"}, "Did you mean 'school'"),
        ({"cluster": np.arange(59)}, "one entry for each of the 60 rows"),
        ({"cluster": [None, *range(59)]}, "`cluster=` is missing for row 0"),
        ({"cluster": 3}, "one column's name"),
        ({"time_order": [*range(59), np.nan]}, "`time_order=` is missing for row 59"),
        ({"weight_type": "freq"}, "weight_type must be one of"),
        ({"covariance": "HC9"}, "covariance must be one of"),
        ({"weights": np.full(60, 1.5), "weight_type": "frequency"}, "one is 1.5"),
    ],
)
def test_invalid_sampling_is_refused(options, message, data):
    with pytest.raises(lf.InputError, match=message):
        lf.ols("y ~ x0", data, **options)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_declared_columns_are_left_out_of_dot_and_kept_on_refit(method, data):
    fit = method("y ~ .", data, cluster="school", time_order="day", cv=2).select("cv")
    assert list(fit.coef.index[1:]) == [f"x{j}" for j in range(5)]
    close(fit.refit(data[10:]).design.clusters, np.arange(50) // 5)


def test_cluster_array_carries_over_to_the_same_rows_only(data):
    fit = lf.lasso("y ~ x0", data, cv=lf.folds(3, groups=data["school"].to_numpy())).select()
    close(fit.refit(data).design.clusters, data["school"])
    with pytest.raises(lf.InputError, match="Pass `cluster=`"):
        fit.refit(data[:40])
    close(fit.refit(data[:40], cluster="school").design.clusters, data["school"][:40])


def test_time_series_split_implies_row_order_on_any_rows(data):
    fit = lf.lasso("y ~ x0", data, cv=TimeSeriesSplit(3)).select()
    close(fit.refit(data[:40]).design.times, np.arange(40))


def test_borrowed_matrix_change_in_a_small_column_is_detected():
    X, y = regression(2**17, 5)
    X[:, 0] *= 1e15
    fit = lf.ols(X, y)
    fit.design.check_unchanged()
    X[0, 1] += 1
    with pytest.raises(lf.InputError, match="changed in place"):
        fit.design.check_unchanged()


def test_polars_enum_gives_time_order():
    pl = pytest.importorskip("polars")
    ordered = TIMES["ordered"]
    times = pl.Series(list(ordered), dtype=pl.Enum(list(ordered.categories)))
    close(lf.ols(*regression(), time_order=times).design.times, RANKS)


def test_groups_may_name_the_cluster_column_without_data(data):
    fit = lf.ols("y ~ x0", data, cluster="school")
    expected = lf.cross_validate(fit, cv=3).error
    close(lf.cross_validate(fit, cv=lf.folds(3, groups="school")).error, expected)


def test_polars_clusters_match_a_reordered_frame_by_position():
    polars = pytest.importorskip("polars")
    data = lf.datasets.load("credit").sample(frac=1, random_state=0)
    expected = lf.ols("Balance ~ Limit", data, cluster="Age").table
    actual = lf.ols("Balance ~ Limit", data, cluster=polars.Series(data["Age"].to_numpy())).table
    assert actual.equals(expected)
