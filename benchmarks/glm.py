"""fit_glm against statsmodels and glum, and the gamma lasso against glmnet.

glum has no wheel for Python 3.15, so set GLUM_PYTHON to an interpreter that has it. Set ROW_SCALE
below 1 for a quick run.
"""

import os
from functools import partial
from importlib.util import find_spec

import numpy as np
from harness import (
    fold_labels,
    main,
    peak_megabytes,
    r_seconds,
    row,
    seconds,
    synthetic,
    time_in_interpreter,
)
lazy import statsmodels.api as sm

import leanfit as lf

ROW_SCALE = float(os.environ.get("ROW_SCALE", "1"))


def simulate_response(family, row_count, column_count):
    X, signal = synthetic(int(ROW_SCALE * row_count), column_count, snr=np.inf)
    rng, eta = np.random.default_rng(1), signal / signal.std()
    if family == "binomial":
        return X, rng.binomial(1, 1 / (1 + np.exp(-1.5 * eta))).astype(float)
    mean = np.exp(eta / 2)
    return X, rng.gamma(2, mean / 2) if family == "gamma" else rng.poisson(mean).astype(float)


def time_statsmodels(X, y, family):
    if not find_spec("statsmodels"):
        return None, None
    distribution = {
        "binomial": sm.families.Binomial(),
        "poisson": sm.families.Poisson(),
        "gamma": sm.families.Gamma(sm.families.links.Log()),
    }[family]
    matrix = sm.add_constant(X)

    def fit_model():
        result = sm.GLM(y, matrix, distribution).fit()
        return result.params, result.bse

    elapsed, (coefs, _) = seconds(fit_model)
    return elapsed, coefs


def time_glum(X, y, family):
    result = time_in_interpreter("GLUM_PYTHON", "glum_peer.py", X=X, y=y, family=family)
    return (float(result["time"]), result["coefs"]) if result else (None, None)


def compare_fit_glm(family):
    """Every tool computes the coefficients and their standard errors."""
    X, y = simulate_response(family, 100_000, 50)

    def fit_model():
        return lf.fit_glm(X, y, family=family).table

    elapsed, table = seconds(fit_model)
    peers = {"statsmodels": time_statsmodels(X, y, family), "glum": time_glum(X, y, family)}
    notes = [f"{peak_megabytes(fit_model):.0f} MB for an X of {X.nbytes / 1e6:.0f} MB"]
    notes += [
        f"{name} differs by {np.abs(coefs - table['estimate']).max():.0e}"
        for name, (_, coefs) in peers.items()
        if coefs is not None
    ]
    times = {name: result[0] for name, result in peers.items()}
    row(f"fit_glm, {family}: {len(X):,} × 50", elapsed, times, "; ".join(notes))


def compare_gamma_lasso():
    X, y = simulate_response("gamma", 10_000, 100)
    labels = fold_labels(len(y))
    elapsed, path = seconds(partial(lf.lasso, X, y, family="gamma", cv=labels))
    call = 'cv.glmnet(X, y, family = Gamma("log"), foldid = labels)'
    peer = r_seconds(["glmnet"], call, value="min(result$cvm)", X=X, y=y, labels=labels)
    note = f"least CV deviance {path.table['cv_error'].min():.5g}"
    if peer:
        note += f"; glmnet {peer[2][0]:.5g}"
    row(f"gamma lasso: {len(X):,} × 100", elapsed, {"glmnet": peer[0] if peer else None}, note)


CASES = {
    **{
        f"fit_glm {name}": partial(compare_fit_glm, name)
        for name in ("binomial", "poisson", "gamma")
    },
    "gamma lasso": compare_gamma_lasso,
}

if __name__ == "__main__":
    main(CASES)
