"""Model averaging against R's BAS, with BIC weights and a uniform prior over the models.

BAS returns inclusion probabilities; leanfit's timings also cover the coefficients and their errors.
"""

import numpy as np
from harness import main, r_seconds, row, seconds, synthetic

import leanfit as lf

SETUP = "data <- data.frame(X, y)"
INCLUSION = "result$probne0[-1]"


def time_bas(X, y, family, options):
    call = f'bas.lm(y ~ ., data, prior = "BIC", modelprior = uniform(), {options})'
    if family != "gaussian":
        priors = "betaprior = bic.prior(length(y)), modelprior = uniform()"
        call = f"bas.glm(y ~ ., {family}(), data, {priors}, {options})"
    return r_seconds(["BAS"], call, setup=SETUP, value=INCLUSION, X=X, y=y)


def time_exact(p, effects, *, n=1000, family="gaussian", criterion="bic", has_peer=True):
    """Without effects no subtree is pruned, which is the slowest case."""
    X, y = synthetic(n, p, effects=effects, snr=1)
    y = y if family == "gaussian" else (y > 0).astype(float)
    options = {"family": family, "criterion": criterion, "search": "exact"}
    lf.average_models(X[:, :8], y, **options)  # compiles
    elapsed, table = seconds(lambda: lf.average_models(X, y, **options).table, warm=False)
    peer = has_peer and time_bas(X, y, family, f'n.models = 2^{p}, method = "deterministic"')
    note = f"inclusion within {np.abs(table['inclusion'] - peer[2]).max():.0e}" if peer else ""
    work = f"all 2^{p} {family} models, {n:,} rows, {effects} effects, {criterion}"
    row(work, elapsed, {"BAS": peer[0] if peer else None}, note)


def time_sampler(n, p, effects, criterion):
    X, y = synthetic(n, p, effects=effects)
    elapsed, table = seconds(lambda: lf.average_models(X, y, criterion=criterion).table)
    note = f"Monte Carlo se at most {table['mc_se'].max():.3f}"
    row(f"sampled models, {n:,} × {p:,}, {criterion}", elapsed, {}, note)


CASES = {
    "exact_20": lambda: time_exact(20, 5),
    "exact_20_noise": lambda: time_exact(20, 0),
    "exact_30": lambda: time_exact(30, 7, has_peer=False),
    "exact_30_noise": lambda: time_exact(30, 0, criterion="aic", has_peer=False),
    "binomial": lambda: time_exact(12, 3, family="binomial"),
    "binomial_noise": lambda: time_exact(12, 0, family="binomial"),
    "binomial_few_rows": lambda: time_exact(13, 3, n=200, family="binomial"),
    "sampled_tall": lambda: time_sampler(1000, 100, 10, "bic"),
    "sampled_wide": lambda: time_sampler(200, 2000, 10, "ebic"),
}

if __name__ == "__main__":
    main(CASES)
