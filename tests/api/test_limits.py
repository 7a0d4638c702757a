"""Oversized requests are refused before any work is done."""

import numpy as np
import pytest
from support import as_table, regression

import leanfit as lf

DATA = as_table(*regression())
CALLS = {
    "n_lam": lambda: lf.lasso("y ~ .", DATA, n_lam=10**9),
    "lam": lambda: lf.lasso("y ~ .", DATA, lam=range(10**10)),
    "relax": lambda: lf.lasso("y ~ .", DATA, relax=np.linspace(0, 1, 20_000)),
    "alpha": lambda: lf.elastic_net("y ~ .", DATA, alpha=np.linspace(0, 1, 200), n_lam=1000),
    "span": lambda: lf.loess("y ~ x0", DATA, span=range(1, 10**9)),
    "repeats": lambda: lf.folds(5, repeats=10**9),
    "holdout": lambda: lf.holdout(repeats=10**9),
    "bootstrap": lambda: lf.ols("y ~ .", DATA).bootstrap(10**9),
    "grid": lambda: lf.tune("y ~ I(a*x0 + b*x1)", DATA, dict.fromkeys("ab", range(1000))),
    "bounds": lambda: lf.tune("y ~ x0", DATA, bounds=dict.fromkeys("abcdefghijkl", (0, 1))),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_oversized_request_names_the_limit(call):
    with pytest.raises(lf.InputError, match="the limit is"):
        call()
