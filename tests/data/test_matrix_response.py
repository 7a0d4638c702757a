import numpy as np
import pandas as pd
import pytest

import leanfit as lf
from leanfit.errors import InputError


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 3)), columns=["a", "b", "c"])
    frame["total"] = rng.integers(1, 9, 40)
    frame["dead"] = rng.binomial(frame.total, 1 / (1 + np.exp(-frame.a)))
    return frame


def fit_counts(*arguments):
    return lf.lasso(*arguments, family="binomial", lam=0.02).select(index=0)


def test_binomial_counts_equal_one_row_for_each_trial(counts):
    trials = counts.loc[counts.index.repeat(counts.total)]
    trials["y"] = trials.groupby(level=0).cumcount() < trials.dead
    fit = fit_counts("cbind(dead, total - dead) ~ .", counts)
    assert fit.encoding.response_names == ("dead", "y1")
    np.testing.assert_allclose(fit.coef, fit_counts("y ~ a + b + c", trials).coef, atol=1e-7)


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray, lambda y: y.to_numpy().tolist()])
def test_two_dimensional_y_equals_cbind_and_drops_empty_rows(counts, convert):
    y = pd.DataFrame({"dead": counts.dead, "alive": counts.total - counts.dead}, dtype=float)
    y.iloc[0], y.iloc[1, 1] = 0, np.nan
    fit = fit_counts(counts[["a", "b", "c"]], convert(y))
    assert (fit.n, fit.n_dropped) == (38, 1)
    np.testing.assert_allclose(
        fit.coef, fit_counts("cbind(dead, total - dead) ~ .", counts[2:]).coef
    )


@pytest.mark.parametrize("value", [-1, 0.5, 100])
def test_invalid_count_error_names_the_row(counts, value):
    counts["dead"] = counts.dead.astype(float).mask(counts.index == 7, value)
    with pytest.raises(InputError, match=r"nonnegative integer.*row 7"):
        fit_counts("cbind(dead, total - dead) ~ .", counts)


def test_family_without_matrix_response_refuses_one(counts):
    with pytest.raises(InputError, match="one column"):
        lf.lasso("cbind(dead, total) ~ .", counts, family="poisson")
