"""Batches of folds, each with its own transforms, against a plain loop of fits."""

from functools import partial

import numpy as np
import pytest
from support import as_table, close, plain_loop, regression

import leanfit as lf

LABELS = np.arange(60) % 5


@pytest.fixture
def data(rng):
    group, weights = np.array(list("abc") * 20), rng.uniform(0.5, 2, 60)
    return as_table(*regression()).assign(g=group, w=weights)


@pytest.mark.parametrize(
    "terms",
    [
        "x1 + ns(x0, 4)",
        "bs(x0, 4) * g + offset(x1)",
        "ns(x0, knots=quantile(x0, c(0.3, 0.6))) + log(w)",
        "cr(x0, 4, constraints='center') + poly(x1, 2):x2",
        "cut(w, 3) * x1",
        "I(x0 > median(x0)) + I(scale(x1)^3)",
    ],
)
def test_batched_folds_equal_plain_loop_without_refitting(terms, data, monkeypatch):
    fit = partial(lf.ols, f"y ~ {terms}", weights="w")
    expected, model = plain_loop(fit, data, LABELS)[0], fit(data)
    monkeypatch.setattr(type(model), "refit_on_design", None)
    close(lf.cross_validate(model, cv=LABELS).predictions, expected)


def test_batched_ridge_folds_equal_plain_loop(data):
    def fit(rows):
        return lf.ridge("y ~ ns(x0, 4) + g", rows, lam=0.3).select(index=0)

    close(lf.cross_validate(fit(data), cv=LABELS).predictions, plain_loop(fit, data, LABELS)[0])


@pytest.mark.parametrize("terms", ["cut(x0, 4)", "bs(round(x1), 7)", "ns(x2, 3) + g"])
def test_degenerate_folds_equal_unbatched_refits(terms, data, monkeypatch):
    data.loc[0, ["x0", "g"]] = 8, "d"
    actual = lf.cross_validate(f"y ~ {terms}", data, cv=lf.folds(5, repeats=4))
    monkeypatch.setattr("leanfit.validation.held_out.can_build_fold_matrices", lambda _: False)
    expected = lf.cross_validate(f"y ~ {terms}", data, cv=lf.folds(5, repeats=4))
    close(actual.held_out_eta, expected.held_out_eta)
    close(actual.adjusted, expected.adjusted)


def test_value_that_is_undefined_in_a_fold_is_refused(data):
    with pytest.raises(lf.InputError, match="infinite or undefined in row"):
        lf.cross_validate("y ~ sqrt(x0 - min(x0))", data, cv=LABELS)
