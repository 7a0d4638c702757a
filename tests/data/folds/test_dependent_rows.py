"""Folds keep clusters whole and train on the past only."""

from functools import partial

import numpy as np
import pytest
from sklearn import model_selection
from support import as_table, close, regression

import leanfit as lf
from leanfit.data.folds import as_folds

CLUSTERS = np.random.default_rng(0).permutation(60) // 5
TIMES = np.random.default_rng(1).permutation(60) // 3


def list_splits(cv, **options):
    design = lf.ols(*regression(), covariance="classical", **options).design
    return [
        (repeat.get_train_rows(fold), repeat.test_rows[fold])
        for repeat in design.draw_repeats(as_folds(cv))
        for fold in range(repeat.k)
    ]


@pytest.mark.parametrize(
    ("cv", "split_count"),
    [
        (4, 4),
        ("loo", 12),
        (lf.folds(3, repeats=2, stratify=True), 6),
        (lf.holdout(0.25), 1),
        (CLUSTERS % 2, 2),
        (model_selection.KFold(3), 3),
        (model_selection.GroupKFold(3), 3),
        (model_selection.LeaveOneGroupOut(), 12),
        (model_selection.GroupShuffleSplit(2, random_state=0), 2),
    ],
)
def test_clusters_stay_whole(cv, split_count):
    splits = list_splits(cv, cluster=CLUSTERS)
    assert len(splits) == split_count
    for train, test in splits:
        assert len(train) + len(test) == 60
        assert not set(CLUSTERS[train]) & set(CLUSTERS[test])


def test_group_splitter_receives_the_clusters():
    splitter = model_selection.GroupKFold(4)
    expected = list(splitter.split(CLUSTERS, groups=CLUSTERS))
    np.testing.assert_equal(list_splits(splitter, cluster=CLUSTERS), expected)


@pytest.mark.parametrize("cv", [4, model_selection.TimeSeriesSplit(4)])
def test_time_folds_are_time_series_splits_of_the_periods(cv):
    expected = [
        tuple(np.flatnonzero(np.isin(TIMES, periods)) for periods in split)
        for split in model_selection.TimeSeriesSplit(4).split(range(20))
    ]
    np.testing.assert_equal(list_splits(cv, time_order=TIMES), expected)


@pytest.mark.parametrize(("cv", "starts"), [(lf.holdout(0.25), [15]), ("loo", range(10, 20))])
def test_holdout_and_loo_in_time_order_test_the_latest_periods(cv, starts):
    times, splits = TIMES, list_splits(cv, time_order=TIMES)
    for (train, test), start, end in zip(splits, starts, [*starts[1:], 20], strict=True):
        np.testing.assert_equal(train, np.flatnonzero(times < start))
        np.testing.assert_equal(test, np.flatnonzero((times >= start) & (times < end)))


@pytest.mark.parametrize("clusters", [CLUSTERS, TIMES // 2], ids=["panel", "consecutive"])
@pytest.mark.parametrize("cv", [3, model_selection.TimeSeriesSplit(3)])
def test_clusters_and_time_order_hold_together(cv, clusters):
    splits = list_splits(cv, cluster=clusters, time_order=TIMES)
    for train, test in splits:
        assert TIMES[train].max() < TIMES[test].min()
        assert not set(clusters[train]) & set(clusters[test])
    tested = np.sort(np.concatenate([test for _, test in splits]))
    np.testing.assert_equal(tested, np.flatnonzero(TIMES >= 5))


@pytest.mark.parametrize(
    ("cv", "options", "message"),
    [
        (np.arange(60) % 3, {"cluster": CLUSTERS}, "both training and test rows"),
        ([(range(30), range(30, 60))], {"cluster": CLUSTERS}, "both training and test rows"),
        (lf.folds(3, groups=TIMES), {"cluster": CLUSTERS}, "both training and test rows"),
        (13, {"cluster": CLUSTERS}, "only 12 groups"),
        (model_selection.GroupKFold(3), {}, "as `cluster=`"),
        (TIMES // 10, {"time_order": TIMES}, "not earlier"),
        (model_selection.KFold(3), {"time_order": True}, "not earlier"),
        ([(range(31), range(31, 60))], {"time_order": np.arange(60) // 2}, "not earlier"),
        (lf.folds(3, repeats=2), {"time_order": TIMES}, "do not apply"),
        (20, {"time_order": TIMES}, "need 21 distinct times"),
    ],
)
def test_leaking_or_impossible_folds_are_refused(cv, options, message):
    with pytest.raises(lf.InputError, match=message):
        list_splits(cv, **options)


PROCEDURES = {
    "lasso": lambda data, **options: lf.lasso(
        "y ~ x0 + x1 + x2", data, cv=3, n_lam=15, **options
    ).select(),
    "adaptive": lambda data, **options: lf.adaptive_lasso(
        "y ~ x0 + x1 + x2", data, lam=0.1, **options
    ).select(),
    "loess": partial(lf.loess, "y ~ x0", span=[0.7, 0.8, 1], degree=1, cv=2),
    "tune": lambda data, **options: (
        lf.tune("y ~ yeojohnson(x0, p)", data, {"p": [0.5, 1, 1.5]}, cv=3, **options).fit
    ),
}


@pytest.mark.parametrize("procedure", PROCEDURES.values(), ids=PROCEDURES)
@pytest.mark.parametrize(("keyword", "values"), [("cluster", CLUSTERS), ("time_order", TIMES)])
@pytest.mark.parametrize("is_declared_by_fit", [True, False])
def test_nested_cv_equals_plain_loop(procedure, keyword, values, is_declared_by_fit):
    data, options = as_table(*regression()).assign(label=values), {keyword: "label"}
    expected = np.full(60, np.nan)
    for train, test in list_splits(2, **{keyword: values}):
        expected[test] = procedure(data.iloc[train], **options).predict(data.iloc[test])
    if is_declared_by_fit:
        result = lf.cross_validate(procedure(data, **options), cv=2)
    else:
        result = lf.cross_validate(procedure(data), data, cv=2, **options)
    close(result.predictions, expected)
