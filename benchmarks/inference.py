"""The speed of inference after selection, beside R's PoSI and selectiveInference.

Debian has neither peer; install them from their CRAN sources.
"""

import numpy as np
from harness import main, r_seconds, row, seconds, synthetic
from scipy.stats import truncnorm
lazy import statsmodels.api as sm

import leanfit as lf


def time_posi(p, peer=True):
    X, y = synthetic(200, p, effects=3)
    fit = lf.stepwise(X, y).select("bic")
    lf.stepwise(X[:, :3], y).select("bic").infer("posi")
    ours, result = seconds(lambda: fit.infer("posi", sigma=1, draws=1000), warm=False)
    note = f"constant {result.constant:.3f} ± {result.constant_error:.3f}"
    call = "summary(PoSI(X, Nsim = 1000, verbose = 0), confidence = 0.95)"
    theirs = r_seconds(["PoSI"], call, value="result[1]", X=X) if peer else None
    if theirs:
        note += f"; R {theirs[2][0]:.3f}"
    row(f"PoSI constant, p = {p}, 1,000 draws", ours, {"PoSI": theirs and theirs[0]}, note)


def time_conditional(work, select, call, X, y):
    """Fitting and inference together. R conditions on signs, so that is the like-for-like row."""
    limits = "with(result, cbind(vmat %*% y, vlo, vup) / sqrt(rowSums(vmat^2)))"
    theirs = r_seconds(["selectiveInference"], call, value=limits, X=X, y=y)
    for condition in ("signs", "model"):
        ours, result = seconds(lambda c=condition: select().infer("exact", sigma=1, condition=c))
        note = f"median length {(result.table.upper - result.table.lower).median():.3g}"
        if theirs and condition == "signs":
            # R's own p-values lose their digits in the tails, so take them from its limits.
            z, low, high = theirs[2].reshape(3, -1)
            z = np.where((low <= z) & (z <= high), z, -z)  # its lasso's limits are those of |z|
            below = truncnorm.cdf(z, low, high)
            two_sided = 2 * np.minimum(below, 1 - below)
            gap = np.abs(np.sort(two_sided) - np.sort(result.table.p_value)).max()
            note += f"; p-values within {gap:.0e} of those from R's limits"
        row(f"{work}, given {condition}", ours, {"selectiveInference": theirs and theirs[0]}, note)


def make_unit_noise_data(n, p, effects):
    X, y = synthetic(n, p, effects=effects, snr=0.5)
    return X, y / lf.ols(X, y).sigma if p < n else y / y.std() * 1.2


def time_forward(n, p, steps):
    X, y = make_unit_noise_data(n, p, 10)
    time_conditional(
        f"{steps} forward steps, {n:,} × {p:,}",
        lambda: lf.stepwise(X, y, max_size=steps).select(size=steps),
        f'fsInf(fs(X, y, maxsteps = {steps}), sigma = 1, k = {steps}, type = "all", alpha = 0.05)',
        X, y,
    )  # fmt: skip


def time_lasso(n, p, lam):
    X, y = make_unit_noise_data(n, p, 10)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    beta = f"coef(glmnet(X, y, lambda = {lam}, standardize = FALSE, thresh = 1e-12))[-1]"
    time_conditional(
        f"Lasso, {n:,} × {p:,}",
        lambda: lf.lasso(X, y, lam=lam).select(),
        f"fixedLassoInf(X, y, {beta}, {lam * n}, sigma = 1, alpha = 0.05)",
        X, y,
    )  # fmt: skip


def time_subsets():
    hitters = lf.datasets.load("hitters")
    for work, fit in {
        "Hitters": lf.best_subsets("Salary ~ .", hitters).select("bic"),
        "500 × 20": lf.best_subsets(*synthetic(500, 20, effects=10)).select("bic"),
    }.items():
        row(f"Exact after best subsets by BIC, {work}", seconds(fit.infer)[0], {})


def time_default():
    X, y = synthetic(500, 5000, effects=10)
    for work, fit in {
        "CV lasso, Hitters": lf.lasso("Salary ~ .", lf.datasets.load("hitters"), cv=10).select(),
        "CV lasso, 500 × 5,000": lf.lasso(X, y, cv=10).select(),
        "CV logistic lasso, 500 × 5,000": lf.lasso(X, y > 0, family="binomial", cv=10).select(),
        "ridge, 500 × 5,000": lf.ridge(X, y, cv=10).select(),
    }.items():
        ours, result = seconds(fit.infer)
        row(f"Default after {work}", ours, {}, f"{result.method}, {len(result.table):,} columns")


def time_covariances():
    """The fit and its standard errors together."""
    X, y = synthetic(100_000, 50)
    matrix, clusters = sm.add_constant(X), np.arange(len(y)) % 100
    for options, peer_options in (
        ({"covariance": "HC3"}, {"cov_type": "HC3"}),
        (
            {"covariance": "CR1", "cluster": clusters},
            {"cov_type": "cluster", "cov_kwds": {"groups": clusters}},
        ),
        ({"covariance": "CR3", "cluster": clusters}, None),
    ):
        ours = seconds(lambda options=options: lf.ols(X, y, **options).table)[0]
        peers = {}
        if peer_options:
            peers["statsmodels"] = seconds(lambda o=peer_options: sm.OLS(y, matrix).fit(**o).bse)[0]
        row(f"ols with {options['covariance']}, 100,000 × 50", ours, peers)


CASES = {
    "posi 15": lambda: time_posi(15),
    "posi 20": lambda: time_posi(20, peer=False),
    "forward tall": lambda: time_forward(1000, 50, 20),
    "forward wide": lambda: time_forward(200, 1000, 20),
    "lasso tall": lambda: time_lasso(1000, 50, 0.03),
    "lasso wide": lambda: time_lasso(200, 1000, 0.17),
    "subsets": time_subsets,
    "default": time_default,
    "covariance": time_covariances,
}

if __name__ == "__main__":
    main(CASES)
