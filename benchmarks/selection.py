"""Stability selection against R's stabs, and the knockoff filter against R's knockoff.

The `power` cases run both tools on the same simulated data sets, and report errors and power.
"""

import itertools

import numpy as np
from harness import main, r_seconds, row, seconds, synthetic

import leanfit as lf

STABS = "stabsel(X, y, fitfun = glmnet.lasso, cutoff = 0.75, PFER = 1, papply = lapply)"
FIXED_X = "knockoff.filter(X, y, create.fixed, stat.glmnet_lambdasmax, fdr = {fdr})"
MODEL_X = "knockoff.filter(X, y, fdr = {fdr})"
FIRST_SEED = 100_000  # of the simulated sets; the methods were tuned on lower ones


def time_stability():
    X, y = synthetic(500, 2000, effects=10)
    elapsed, result = seconds(lambda: lf.select_stable_terms(X, y))
    peer = r_seconds(["stabs"], STABS, value="length(result$selected)", X=X, y=y)
    note = f"{len(result.selected)} selected" + (f", stabs {peer[2][0]:.0f}" if peer else "")
    row("stability selection, 500 × 2,000", elapsed, {"stabs": peer and peer[0]}, note)


def time_knockoffs():
    X, y = synthetic(2000, 300, effects=30)
    elapsed, _ = seconds(lambda: lf.select_by_knockoffs(X, y))
    calls = {"knockoff, fixed-X": FIXED_X, "knockoff, model-X": MODEL_X}
    peers = {
        name: r_seconds(["knockoff"], c.format(fdr=0.1), X=X, y=y) for name, c in calls.items()
    }
    row("knockoffs, 2,000 × 300", elapsed, {name: p and p[0] for name, p in peers.items()})


def simulate(n, p, effect_count, amplitude, rho, seed):
    """The effects are `amplitude` / √n, with random signs."""
    X, noise = synthetic(n, p, effects=0, rho=rho, seed=seed)
    rng, beta = np.random.default_rng([seed, 1]), np.zeros(p)
    beta[rng.choice(p, effect_count, replace=False)] = rng.choice([-1, 1], effect_count)
    return X, X @ beta * amplitude / np.sqrt(n) + noise, beta != 0


def describe_errors(selections, truths):
    false, true = (selections & ~truths).sum(axis=1), (selections & truths).sum(axis=1)
    fdr, power = np.mean(false / np.maximum(false + true, 1)), true.sum() / truths.sum()
    return f"FDR {fdr:.3f}, {false.mean():.2f} false, power {power:.2f}"


def compare_power(select, package, call, design, count):
    sets = [simulate(*design, FIRST_SEED + index) for index in range(count)]
    Xs, ys, truths = map(np.array, zip(*sets, strict=True))
    n, p, effect_count, amplitude, rho = design
    ours = np.array([select(X, y).table["selected"] for X, y in zip(Xs, ys, strict=True)])
    loop = f"""sapply(1:{count}, function(i) {{
        rows <- (i - 1) * {n} + 1:{n}; X <- Xs[rows, ]; y <- ys[rows]; 1:{p} %in% {call}$selected
    }})"""
    arrays = {"Xs": np.vstack(Xs), "ys": np.hstack(ys)}
    peer = r_seconds([package], loop, setup="set.seed(0)", value="result", **arrays)
    theirs = describe_errors(peer[2].reshape(count, p) > 0, truths) if peer else "not installed"
    work = f"{n} × {p}, {effect_count} effects of {amplitude}, correlation {rho}, {count} sets"
    print(f"| {work} | {describe_errors(ours, truths)} | {package}: {theirs} |", flush=True)


def compare_stability_power():
    for design in (200, 30, 4, 4, 0.5), (200, 100, 5, 4.5, 0.5), (200, 500, 8, 6, 0.5):
        compare_power(lf.select_stable_terms, "stabs", STABS, design, 20)


def compare_knockoff_power():
    seeds = itertools.count(1000)  # not those of the data, which would repeat its noise

    def select(X, y):
        return lf.select_by_knockoffs(X, y, fdr=0.2, seed=next(seeds))

    compare_power(select, "knockoff", FIXED_X.format(fdr=0.2), (300, 60, 15, 4.5, 0.5), 40)
    compare_power(select, "knockoff", MODEL_X.format(fdr=0.2), (300, 60, 15, 4.5, 0.5), 20)
    for design in (100, 150, 10, 5, 0), (100, 150, 10, 6, 0.5), (100, 150, 10, 8, 0.8):
        compare_power(select, "knockoff", MODEL_X.format(fdr=0.2), design, 60)


def measure_knockoff_errors(count=300):
    """Model-X knockoffs of columns that a tree of correlations does not describe."""
    rng = np.random.default_rng(7)
    parts, factors = rng.standard_normal((100, 100)), rng.standard_normal((100, 25))
    designs = {
        "50 sums of two": np.c_[
            parts, parts[:, :50] + parts[:, 50:] + 0.2 * rng.normal(size=(100, 50))
        ],
        "25 factors": factors @ rng.standard_normal((25, 150)) + rng.normal(0, 1.25, (100, 150)),
    }
    for name, X in designs.items():
        truths = rng.permuted(np.tile(np.arange(150) < 15, (count, 1)), axis=1)
        ys = 2 * (truths * rng.choice([-1, 1], truths.shape)) @ (X / X.std(axis=0)).T
        results = (
            lf.select_by_knockoffs(X, y + rng.standard_normal(100), fdr=0.2, seed=1000 + index)
            for index, y in enumerate(ys)
        )
        errors = describe_errors(np.array([r.table["selected"] for r in results]), truths)
        print(f"| 100 × 150, 15 effects of 20, {name}, {count} sets | {errors} | |", flush=True)


CASES = {
    "time_stability": time_stability,
    "time_knockoffs": time_knockoffs,
    "power_stability": compare_stability_power,
    "power_knockoffs": compare_knockoff_power,
    "errors_knockoffs": measure_knockoff_errors,
}

if __name__ == "__main__":
    main(CASES)
