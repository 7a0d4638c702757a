"""Loess against R's. Both may interpolate, so each row also reports the approximation errors."""

import numpy as np
import pandas as pd
from harness import DATA, fold_labels, main, r_seconds, row, seconds
from sklearn.model_selection import PredefinedSplit

import leanfit as lf
from leanfit.solvers.loess import LoessSurface

FASTEST = 'loess.control(statistics = "none")'
DIRECT = 'loess.control(surface = "direct", statistics = "none")'
CELLS = [0.04, 0.01, 0.0025, 0.0006]  # fractions of a neighborhood at which R stops splitting


class RepeatedPredefinedSplit:
    """The same folds for leanfit and R: a column of labels for each repeat."""

    def __init__(self, labels):
        self.splits = [split for column in labels.T for split in PredefinedSplit(column).split()]

    def get_n_splits(self):
        return len(self.splits)

    def split(self, X, y):
        return self.splits


def simulate_surface(n, predictors, draw="uniform"):
    rng = np.random.default_rng(0)
    X = getattr(rng, draw)(size=(n, predictors))
    signal = np.sin(6 * X.argsort(axis=0).argsort(axis=0) / n).prod(axis=1)
    return X, signal + 0.5 * rng.standard_normal(n)


def time_span_search(name, X, y, repeats):
    labels = np.column_stack([fold_labels(len(y), seed=seed) for seed in range(repeats)])
    folds = RepeatedPredefinedSplit(labels)
    leanfit_seconds, fit = seconds(lambda: lf.loess(X, y, span="cv", cv=folds))
    peers, notes = {}, [f"cv_error {fit.table.cv_error.min():.4f} at span {fit.span:.3f}"]
    # R's interpolation has no fit beyond the training range, so those rows are skipped for it.
    for peer, control in {"R loess": FASTEST, "R direct": DIRECT}.items():
        setup = f"""
        d <- data.frame(X, y); model <- reformulate(setdiff(names(d), "y"), "y")
        error <- function(span) mean(unlist(apply(labels, 2, function(fold) lapply(1:10, function(k)
          (y[fold == k] - predict(loess(model, d[fold != k, ], span = span, control = {control}),
                                  d[fold == k, ]))^2))), na.rm = TRUE)"""
        call = "optimize(error, c(0.05, 1), tol = 0.0025)"
        r_result = r_seconds([], call, setup=setup, value="unlist(result)", X=X, y=y, labels=labels)
        peers[peer] = r_result and r_result[0]
        if r_result:
            notes.append(f"{peer} {r_result[2][1]:.4f} at {r_result[2][0]:.3f}")
    row(f"loess span by {repeats} × 10-fold CV, {name}", leanfit_seconds, peers, "; ".join(notes))


def time_bumps():
    data = pd.read_csv(DATA / "bumps.csv")
    time_span_search("bumps", data[["x"]].to_numpy(), data.y.to_numpy(), 5)


def time_prestige():
    data = lf.datasets.load("prestige")
    X = data[["income", "education"]].to_numpy(float)
    time_span_search("Prestige, 2 predictors", X, data.prestige.to_numpy(), 5)


def time_single_fit(n, predictors, draw="uniform", span=0.75):
    """Against R's default, and against R's fastest setting that is as accurate as leanfit.

    That is the first of `CELLS` to reach leanfit's error, or else `surface = "direct"`. Errors are
    the largest over up to 2,000 rows. A direct fit to more rows is timed on those and scaled up.
    """
    X, y = simulate_surface(n, predictors, draw)
    leanfit_seconds, fit = seconds(lambda: lf.loess(X, y, span=span))
    count = min(n, 2000)
    exact = LoessSurface(X, y, np.ones(n), 2, 0).evaluate_at(X[:count], np.array([span])).fit[0]

    def compute_error(fits):
        return np.abs(fits[:count] - exact).max() / y.std()

    def run_r(cell):
        control = f'loess.control(statistics = "none", cell = {cell})'
        call = f"loess(y ~ X, span = {span}, control = {control})"
        return r_seconds([], call, value="result$fitted", X=X, y=y)

    error, name = (
        compute_error(fit.predict(X[:count])),
        f"{n:,} × {predictors}, {draw}, span {span}",
    )
    if not (default := run_r(0.2)):
        return row(f"loess, {name}", leanfit_seconds, {})
    note = f"off by {error:.0e} sd of y, R by {compute_error(default[2]):.0e}"
    row(f"loess, {name}", leanfit_seconds, {"R's default": default[0]}, note)

    setup = f"fit <- loess(y ~ X, span = {span}, control = {FASTEST}); fit$pars$surface <- 'direct'"
    direct = r_seconds([], f"predict(fit, X[1:{min(n, 500)}, ])", setup=setup, X=X, y=y)
    peers, note = {"R direct": direct[0] * n / min(n, 500)}, f"off by {error:.0e} sd of y"
    for cell in CELLS if error > 1e-6 else []:
        cell_seconds, _, fits = run_r(cell)
        note = f"off by {error:.0e} sd of y, R by {compute_error(fits):.0e} at cell = {cell}"
        if compute_error(fits) <= error or cell_seconds > 3:
            peers[f"R cell = {cell}"] = cell_seconds  # a lower bound, if R is still less accurate
            break
    row(f"loess at equal accuracy, {name}", leanfit_seconds, peers, note)


CASES = {
    "cv-bumps": time_bumps,
    "cv-prestige": time_prestige,
    "line-large": lambda: time_single_fit(100_000, 1),
    "line-skewed": lambda: time_single_fit(100_000, 1, "lognormal", 0.1),
    "line-mid": lambda: time_single_fit(3000, 1),
    "plane-small": lambda: time_single_fit(500, 2),
    "plane-mid": lambda: time_single_fit(3000, 2),
    "three": lambda: time_single_fit(3000, 3, "normal", 0.3),
    "four": lambda: time_single_fit(3000, 4),
    "plane-large": lambda: time_single_fit(20_000, 2),
    "plane-huge": lambda: time_single_fit(200_000, 2),
    "skewed-huge": lambda: time_single_fit(200_000, 2, "lognormal", 0.3),
    "three-large": lambda: time_single_fit(50_000, 3, "normal"),
    "four-large": lambda: time_single_fit(100_000, 4, "normal"),
}

if __name__ == "__main__":
    main(CASES)
