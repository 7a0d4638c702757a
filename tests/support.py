"""Data and comparisons that many tests share."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import leanfit as lf

TESTS = Path(__file__).parent
ROOT = TESTS.parent

# Every method that makes a Path, with settings under which its candidates are comparable.
PATHS = {
    "subsets": lf.best_subsets,
    "forward": lf.stepwise,
    "backward": partial(lf.stepwise, direction="backward"),
    "ridge": partial(lf.ridge, n_lam=12, lam_min_ratio=1e-6),
    "lasso": partial(lf.lasso, n_lam=12, lam_min_ratio=1e-2),
    "elastic_net": partial(lf.elastic_net, n_lam=12, lam_min_ratio=1e-2),
    "relaxed": partial(lf.lasso, n_lam=12, lam_min_ratio=1e-2, relax=0.5),
    "adaptive": partial(lf.adaptive_lasso, n_lam=12, lam_min_ratio=1e-2),
    "pcr": lf.pcr,
    "pls": lf.pls,
}
METHODS = {"ols": lambda *arguments, **options: lf.ols(*arguments, **options).path, **PATHS}


def read(name):
    if name in lf.datasets.NAMES:
        return lf.datasets.load(name)
    return pd.read_csv(TESTS / "fixtures" / f"{name}.csv")


def regression(n=60, p=5, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    effects = np.resize([2.0, -1.0, 0.0, 0.5, 0.0], p) * (np.arange(p) < 5)
    return X, 1 + X @ effects + noise * rng.standard_normal(n)


def as_table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def close(got, expected, tolerance=1e-8):
    """Equal in shape, and to within a share of the largest expected value."""
    got, expected = np.asarray(got, float), np.asarray(expected, float)
    assert got.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * scale + 1e-300)


def plain_loop(fit, data, labels, response="y"):
    """Held-out predictions, from `fit` called on each training set by itself."""
    predictions = None
    for label in np.unique(labels):
        held = labels == label
        values = fit(data[~held]).predict(data[held])
        if predictions is None:
            predictions = np.empty((len(data), *values.shape[1:]))
        predictions[held] = values
    return predictions, ((predictions.T - data[response].to_numpy()) ** 2).mean(axis=-1)
