"""Stepwise search and best subsets for logistic models, against R's `step` and enumeration."""

import numpy as np
from harness import main, r_seconds, row, seconds, synthetic

import leanfit as lf

BACKWARD = "step(glm(y ~ ., binomial, data.frame(X, y)), trace = 0)"
ENUMERATION = """
subsets <- as.matrix(expand.grid(rep(list(c(FALSE, TRUE)), ncol(X))))
fit_subset <- function(s) glm.fit(cbind(1, X[, s, drop = FALSE]), y, family = binomial())$deviance
tapply(apply(subsets, 1, fit_subset), rowSums(subsets), min)
"""


def make_binary(n, p, effects):
    X, y = synthetic(n, p, effects=effects, snr=1)
    return X, (y > 0).astype(float)


def time_backward(n, p, effects):
    X, y = make_binary(n, p, effects)
    options = {"family": "binomial", "direction": "backward"}
    elapsed, fit = seconds(lambda: lf.stepwise(X, y, **options).select("aic"))
    peer = r_seconds(["stats"], BACKWARD, value="AIC(result)", X=X, y=y)
    note = f"aic within {abs(fit.criteria['aic'] - peer[2][0]):.0e}" if peer else ""
    row(f"backward logistic, {n:,} × {p}", elapsed, {"step": peer[0] if peer else None}, note)


def time_best_subsets(n, p, effects, *, has_peer=False):
    """The search is slowest when all the columns have equal effects, and next when none has."""
    X, y = make_binary(n, p, effects)
    lf.best_subsets(X[:, :4], y, family="binomial")  # imports
    options = {"family": "binomial", "time_limit": 60}
    elapsed, path = seconds(lambda: lf.best_subsets(X, y, **options), warm=False)
    peer = has_peer and r_seconds(["stats"], ENUMERATION, value="result", X=X, y=y)
    note = "proven" if path.optimal else "not proven"
    if peer:
        note += f"; deviance within {np.abs(path.table['deviance'] - peer[2]).max():.0e}"
    work = f"logistic best subsets, {n:,} × {p}, {effects} effects"
    row(work, elapsed, {"enumeration in R": peer[0] if peer else None}, note)


CASES = {
    "backward": lambda: time_backward(5000, 40, 10),
    "best_14": lambda: time_best_subsets(1000, 14, 5, has_peer=True),
    "best_14_noise": lambda: time_best_subsets(1000, 14, 0, has_peer=True),
    "best_30": lambda: time_best_subsets(1000, 30, 10),
    "best_30_noise": lambda: time_best_subsets(1000, 30, 0),
    "best_30_dense": lambda: time_best_subsets(1000, 30, 20),
    "best_30_equal": lambda: time_best_subsets(1000, 30, 30),
}

if __name__ == "__main__":
    main(CASES)
