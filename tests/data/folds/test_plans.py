import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit
from support import close, regression

import leanfit as lf


def compute_test_error(X, y, train, test):
    return np.mean((lf.ols(X[train], y[train]).predict(X[test]) - y[test]) ** 2)


@pytest.mark.parametrize("spacing", [1, 0.5, 1000])
def test_numeric_strata_with_many_values_are_balanced(spacing):
    site = np.repeat(np.arange(60), 4) * spacing
    frame = pd.DataFrame({"y": np.sin(site), "site": site})
    result = lf.cross_validate("y ~ 1", frame, cv=lf.folds(4, repeats=3, stratify="site"))
    close(result.predictions, np.full(240, frame.y.mean()))


def test_continuous_strata_give_different_repeats():
    X, y = regression()
    errors = lf.cross_validate(lf.ols(X, y), cv=lf.folds(5, repeats=3, stratify=X[:, 0])).errors
    assert len(set(errors)) == 3


def test_refit_keeps_listed_splits_on_as_many_rows():
    X, y = regression(40, 2)
    splits, new_y = list(TimeSeriesSplit(3).split(X)), y + np.arange(40)
    fit = lf.ridge(X, y, lam=0, cv=splits).select("cv")
    expected = np.mean([compute_test_error(X, new_y, *split) for split in splits])
    close(fit.refit(X, new_y).criteria["cv_error"], expected)


@pytest.mark.parametrize("cv", [list(TimeSeriesSplit(3).split(range(60))), np.arange(60) // 20])
def test_refit_on_other_row_count_refuses_row_specific_folds(cv):
    X, y = regression()
    with pytest.raises(lf.InputError, match="belong to other rows"):
        lf.lasso(X, y, cv=cv).select("cv").refit(X[:50], y[:50])


@pytest.mark.parametrize("length", [50, 70])
def test_predefined_split_of_wrong_length_is_refused(length):
    with pytest.raises(lf.InputError, match=f"{length} entries, but the data has 60"):
        lf.lasso(*regression(), cv=PredefinedSplit(np.arange(length) % 3))


def test_repeated_training_row_is_refused():
    with pytest.raises(lf.InputError, match="more than once"):
        lf.ols(*regression(), cv=[([0, 0, 1, 2], [3, 4])])


def test_splits_with_complementary_sizes_but_other_rows_are_kept():
    X, y = regression(30, 1)
    rows = np.arange(30)
    splits = [(rows[20:], rows[:10]), (rows[:10], rows[10:20]), (rows[:20], rows[20:])]
    expected = np.mean([compute_test_error(X, y, *split) for split in splits])
    close(lf.ols(X, y, cv=splits).criteria["cv_error"], expected)


@pytest.mark.parametrize(("power", "edge"), [(1, "smallest"), (2, "largest")])
def test_best_lam_at_edge_of_given_grid_adds_note(power, edge):
    x = np.arange(-10.0, 11)
    (note,) = lf.ridge(x, x**power, lam=[100, 10, 1], cv=5).notes
    assert f"{edge} lam of the given grid" in note
