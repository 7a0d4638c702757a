"""Paired differences, mixed families, and models that declare different sampling."""

import numpy as np
import pytest
from support import as_table, close, regression

import leanfit as lf

ROWS = np.arange(60)


@pytest.fixture
def data():
    return as_table(*regression())


@pytest.mark.parametrize("cv", [ROWS % 5, lf.holdout(0.5)], ids=["folds", "holdout"])
def test_differences_from_best_are_paired(cv, data):
    result = lf.compare({"small": "y ~ x0", "large": "y ~ x0 + x1"}, data, cv=cv)
    losses = result.predictions.sub(data["y"], axis=0) ** 2
    folds = cv if np.ndim(cv) else ROWS
    differences = (losses["small"] - losses["large"]).groupby(folds).mean()
    expected = [[differences.mean(), differences.sem()], [0, 0]]
    close(result.table[["difference", "difference_se"]], expected)


def test_mixed_families_share_error_scale_and_r2(data, rng):
    data["y"] = rng.poisson(np.exp(1 + data["x0"] / 2))
    poisson = lf.ridge("y ~ x0", data, lam=0.01, family="poisson").select()
    result = lf.compare({"poisson": poisson, "linear": "y ~ x0"}, data, cv=5)
    errors = (result.predictions.sub(data["y"], axis=0) ** 2).mean()
    close(result.table["error"], errors)
    close(result.table["r2"], 1 - errors / data["y"].var(ddof=0))
    close(lf.cross_validate(poisson, cv=5).r2, result.table["r2"]["poisson"])


@pytest.mark.parametrize("options", [{"cluster": ROWS // 4}, {"time_order": -ROWS}])
def test_one_models_sampling_holds_for_all(options, data):
    def fit_lasso(**keywords):
        return lf.lasso("y ~ .", data, cv=3, n_lam=10, **keywords).select()

    result = lf.compare({"plain": fit_lasso(), "declared": fit_lasso(**options)}, cv=3)
    close(result.table["error"], [lf.cross_validate(fit_lasso(**options), cv=3).error] * 2)


def test_nested_clusters_merge_into_the_larger(data):
    fits = {str(size): lf.ols("y ~ x0", data, cluster=ROWS // size) for size in (2, 6)}
    close(lf.compare(fits, cv=5).table["error"], [lf.cross_validate(fits["6"], cv=5).error] * 2)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"cluster": ROWS // 6}, {"cluster": ROWS % 6}, "crossed clusters"),
        ({"time_order": ROWS}, {"time_order": -ROWS}, "different time orders"),
        ({"weights": 1 + ROWS % 2, "weight_type": "frequency"}, {}, "different frequency"),
    ],
)
def test_conflicting_sampling_is_refused(first, second, message, data):
    with pytest.raises(lf.InputError, match=message):
        lf.compare({"a": lf.ols("y ~ x0", data, **first), "b": lf.ols("y ~ x0", data, **second)})
