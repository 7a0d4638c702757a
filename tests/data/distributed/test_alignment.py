"""Per-row arguments stay matched with the rows of Dask data, or are refused."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from support import close

import leanfit as lf

ROW_COUNT = 120


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROW_COUNT)
    return pd.DataFrame(
        {
            "key": rng.integers(0, 10, ROW_COUNT),
            "x": x,
            "y": 1 + 2 * x + rng.normal(size=ROW_COUNT),
            "w": rng.uniform(1, 2, ROW_COUNT),
            "shift": rng.normal(size=ROW_COUNT),
            "fold": rng.integers(0, 3, ROW_COUNT),
        }
    )


def merge_keys(lazy, **options):
    keys = pd.DataFrame({"key": range(10), "extra": 1.0})
    return lazy.merge(dd.from_pandas(keys, npartitions=3), on="key", **options)


def filter_rows(lazy):
    return lazy[lazy["shift"] > -1]


SHUFFLES = {
    "merge": lambda lazy: merge_keys(lazy, broadcast=False),
    "broadcast": lambda lazy: merge_keys(lazy, broadcast=True),
    "shuffle": lambda lazy: lazy.shuffle("key"),
    "set_index": lambda lazy: lazy.set_index("key"),
    "sort": lambda lazy: lazy.sort_values("key"),
    "merge_filter": lambda lazy: filter_rows(merge_keys(lazy)),
    "shuffle_split": lambda lazy: lazy.shuffle("key").repartition(npartitions=7),
}
OPERATIONS = SHUFFLES | {
    "filter": filter_rows,
    "repartition": lambda lazy: lazy.repartition(npartitions=3),
    "random_order": lambda lazy: lazy.map_partitions(lambda p: p.sample(frac=1, ignore_index=True)),
}


def fit_columns(data, convert=lambda column: column):
    columns = {"weights": "w", "offset": "shift", "cv": "fold"}
    arguments = {argument: convert(data[name]) for argument, name in columns.items()}
    return lf.ridge(convert(data[["x"]]), convert(data["y"]), lam=[0.1], **arguments)


def assert_same_path(actual, expected):
    close(actual.coefs.to_numpy(), expected.coefs.to_numpy(), 1e-10)
    close(actual.table["cv_error"], expected.table["cv_error"], 1e-10)


def assert_aligned(lazy):
    """Check the fit, the seeded folds and the predictions."""
    rows = lazy.compute()
    assert_same_path(fit_columns(lazy), fit_columns(rows))
    first, second = (lf.ridge("y ~ x", lazy, lam=[0.1], cv=4, seed=1) for _ in range(2))
    assert_same_path(first, second)
    fit = lf.ols("y ~ x", rows)
    scored = lazy.assign(prediction=fit.predict(lazy))[["x", "prediction"]].compute()
    close(scored["prediction"], fit.predict(scored))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_columns_stay_aligned_on_threads(frame, operation):
    assert_aligned(OPERATIONS[operation](dd.from_pandas(frame, npartitions=4)))


def test_columns_stay_aligned_on_cluster(frame):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, processes=False, protocol="tcp", **options) as cluster,
        Client(cluster),
    ):
        for operation in ("merge", "set_index", "shuffle_split"):
            lazy = SHUFFLES[operation](dd.from_pandas(frame, npartitions=4))
            assert_aligned(lazy)
            assert_persisted_frame_matches_by_position(lazy)
            with pytest.raises(lf.InputError, match="cannot be matched"):
                lf.ols(lazy[["x"]].values, lazy["y"].values)


@pytest.mark.parametrize("operation", ["merge", "shuffle"])
def test_differently_derived_columns_share_one_shuffle(frame, operation):
    lazy = SHUFFLES[operation](dd.from_pandas(frame, npartitions=4))
    rows = filter_rows(frame)
    actual = lf.ols(filter_rows(lazy)["x"], filter_rows(lazy.assign(z=2 * lazy["y"]))["z"])
    close(actual.coef, lf.ols(rows["x"], 2 * rows["y"]).coef)
    actual = lf.ols(lazy[["x"]], (lazy["y"] - lazy["y"].mean()).repartition(npartitions=2))
    close(actual.coef, lf.ols(frame[["x"]], frame["y"] - frame["y"].mean()).coef)


@pytest.mark.parametrize("operation", SHUFFLES)
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ ."])
def test_predictions_share_the_shuffle_of_their_input(frame, operation, formula):
    def count_shuffles(collection):
        names = [type(node).__name__ for node in collection.optimize(fuse=False).expr.walk()]
        return sum("Shuffle" in name or "Join" in name for name in names)

    lazy = SHUFFLES[operation](dd.from_pandas(frame, npartitions=4))
    predictions = lf.ols(formula, lazy).predict(lazy)
    scored = lazy.assign(prediction=predictions)
    for result in (lazy["y"] - predictions, scored[scored["y"] > 0][["y", "prediction"]]):
        assert count_shuffles(result) == count_shuffles(lazy) > 0


@pytest.mark.parametrize("operation", ["merge", "shuffle"])
def test_mapped_column_shares_the_shuffle_of_its_frame(frame, operation):
    """Dask's optimizer would shuffle the input of map_partitions separately."""
    lazy = SHUFFLES[operation](dd.from_pandas(frame, npartitions=4))
    y, expected = lazy.map_partitions(lambda rows: rows["y"]), lf.ols("y ~ x", frame).coef
    close(lf.ols(lazy[["x"]], y).coef, expected)
    close(lf.ols("z ~ x", lazy.assign(z=y)).coef, expected)


@pytest.mark.parametrize("method", ["disk", "tasks"])
@pytest.mark.parametrize("operation", ["merge", "broadcast", "shuffle", "set_index"])
def test_separately_shuffled_arguments_are_refused(frame, operation, method):
    original = dd.from_pandas(frame, npartitions=4)
    with dask.config.set({"dataframe.shuffle.method": method}):
        lazy = SHUFFLES[operation](original)
        for X, y in [
            (lazy[["x"]].values, lazy["y"].values),
            (lazy[["x"]], lazy["y"].values),
            (lazy[["x"]], frame["y"]),
            (lazy[["x"]].values, frame["y"].to_numpy()),
            (lazy[["x"]], original["y"]),
            (original[["x"]], lazy["y"]),
            (dd.from_dask_array(lazy[["x"]].values), dd.from_dask_array(lazy["y"].values)),
            (dd.from_delayed(lazy[["x"]].to_delayed(), frame[["x"]][:0]), frame["y"].to_numpy()),
        ]:
            with pytest.raises(lf.InputError, match=r"rows of y cannot be matched.*persist"):
                lf.ols(X, y)
        with pytest.raises(lf.InputError, match="rows of weights cannot be matched"):
            lf.ols("y ~ x", lazy, weights=frame["w"].to_numpy())


@pytest.mark.parametrize("lengths", [None, True])
def test_arrays_of_one_shuffle_are_aligned(frame, lengths):
    lazy = SHUFFLES["merge"](dd.from_pandas(frame, npartitions=4))
    array = lazy[["x", "y"]].to_dask_array(lengths=lengths)
    close(lf.ols(array[:, :1], array[:, 1]).coef, lf.ols("y ~ x", frame).coef)
    actual = fit_columns(lazy.persist(), lambda column: column.to_dask_array(lengths=lengths))
    assert_same_path(actual, fit_columns(frame))


def assert_persisted_frame_matches_by_position(lazy):
    persisted = lazy.persist()
    rows = persisted.compute()
    for y in (rows["y"], persisted["y"].values):
        close(lf.ols(persisted[["x"]], y).coef, lf.ols("y ~ x", rows).coef)


@pytest.mark.parametrize("operation", ["merge", "broadcast", "shuffle"])
def test_persisted_shuffle_is_matched_by_position(frame, operation):
    assert_persisted_frame_matches_by_position(SHUFFLES[operation](dd.from_pandas(frame, 4)))


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
def test_parquet_columns_stay_aligned(frame, tmp_path, filesystem):
    dd.from_pandas(frame, npartitions=9).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path, filesystem=filesystem)
    assert_aligned(lazy)
    assert_same_path(fit_columns(lazy, lambda column: column.values), fit_columns(frame))
    expected = lf.ols("y ~ x", frame, weights="w").coef
    column = lazy.compute()["w"]  # in the order in which Dask lists the files
    for weights in (lazy["w"], lazy["w"].values, column, da.from_array(column.values, 50)):
        close(lf.ols("y ~ x", lazy, weights=weights).coef, expected)


def test_independent_sources_are_matched_by_position(frame):
    def split_rows(data, boundaries):
        return dd.from_map(lambda rows: data.iloc[slice(*rows)], boundaries, meta=data[:0])

    X = split_rows(frame[["x"]], [(0, 0), (0, 70), (70, 120), (120, 120)])
    y = split_rows(frame["y"], [(0, 5), (5, 5), (5, 100), (100, 120)])
    close(lf.ols(X, y).coef, lf.ols("y ~ x", frame).coef)


def test_reordered_index_is_refused(frame):
    X, y = dd.from_pandas(frame[["x"]], npartitions=2), frame["y"][::-1]
    for reordered in (y, dd.from_pandas(y, npartitions=2, sort=False)):
        with pytest.raises(lf.InputError, match="row labels in another order"):
            lf.ols(X, reordered)


@pytest.mark.parametrize("weights", [2.0, np.ones(ROW_COUNT - 1), da.ones(ROW_COUNT + 1)])
def test_argument_of_wrong_length_is_refused(frame, weights):
    with pytest.raises(lf.InputError, match="weights needs one entry for each"):
        lf.ols("y ~ x", dd.from_pandas(frame, npartitions=2), weights=weights)


def test_masked_response_rows_are_dropped(frame):
    y = np.ma.masked_greater(frame["y"].to_numpy(), 3)
    fit = lf.ols(dd.from_pandas(frame[["x"]], npartitions=2), y)
    close(fit.coef, lf.ols("y ~ x", frame[frame["y"] <= 3]).coef)


def test_series_is_one_predictor(frame):
    lazy = dd.from_pandas(frame, npartitions=2)
    fit = lf.ols(lazy["x"], lazy["y"])
    close(fit.predict(lazy["x"]).compute(), lf.ols("y ~ x", frame).predict(frame))
