"""Clusters and frequency weights on Dask data."""

import pickle

import numpy as np
import pytest
from support import as_table, close, regression

import leanfit as lf
from leanfit.data.distributed.fold_assignment import assign_cluster_folds

dd = pytest.importorskip("dask.dataframe")


@pytest.fixture
def data():
    return as_table(*regression(200)).assign(school=np.arange(200) % 23, count=np.arange(200) % 4)


@pytest.mark.parametrize(
    "options", [{"cv": 4, "cluster": "school"}, {"cv": lf.folds(4, groups="school")}]
)
def test_cluster_folds_equal_in_memory_folds_of_the_hashed_labels(options, data):
    labels = np.empty(200)
    (folds,) = assign_cluster_folds(lf.folds(4), data["school"].to_numpy(float))
    for fold, rows in enumerate(folds.values()):
        labels[rows] = fold
    weights = {"weights": "count", "weight_type": "frequency"}
    expected = lf.stepwise("y ~ .", data, cv=labels, cluster="school", **weights)
    path = lf.stepwise("y ~ .", dd.from_pandas(data, 7), **options, **weights)
    for name in ("cv_error", "cv_se", "bic", "cp"):
        close(path.table[name], expected.table[name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_order": "school"}, "load the data into memory"),
        ({"cluster": np.arange(200)}, "must be a column's name"),
        ({"cluster": "school", "cv": "count"}, "cannot be checked"),
        ({"weights": np.full(200, 0.5), "weight_type": "frequency"}, "needs counts"),
    ],
)
def test_unsupported_sampling_is_refused(options, message, data):
    with pytest.raises(lf.InputError, match=message):
        lf.lasso("y ~ x0", dd.from_pandas(data, 3), **options)


def test_pickle_holds_no_dask_fold_labels(data):
    frame = dd.from_pandas(data, 3)
    content = pickle.dumps(lf.ols("y ~ x0", frame, cv=frame["count"]))
    assert b"dask" not in content
