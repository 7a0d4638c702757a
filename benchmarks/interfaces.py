"""Every public call through every interface, at three sizes, beside a floor: one X'X.

This looks for what grows faster than its job. Tall data has 50 columns; wide data has 100 rows.
"""

import sys
import tempfile
from functools import cache, cached_property
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
from harness import seconds, synthetic
from scipy import sparse

import leanfit as lf
from leanfit import estimators
from leanfit.cli import main as command

matplotlib.use("agg")
SHAPES = {
    "tall": [(200, 50), (20_000, 50), (200_000, 50)],
    "wide": [(100, 200), (100, 2_000), (100, 20_000)],
}
_scratch = tempfile.TemporaryDirectory()


class Inputs:
    def __init__(self, n, p):
        self.X, self.y = synthetic(n, p, effects=10, kind="factors")
        self.frame = pd.DataFrame(self.X).add_prefix("x").assign(y=self.y)
        self.polars = pl.from_pandas(self.frame)
        self.dummies = self.frame.assign(kind=np.resize(list("abcdefghijklmnopqrst"), n))
        rng = np.random.default_rng(0)
        self.clusters, self.times = rng.integers(n // 10, size=n), rng.permutation(n)
        self.weights = rng.integers(1, 4, n)
        self.path = lf.lasso("y ~ .", self.frame, cv=10)
        self.fit = self.path.select("1se")
        self.fixed = lf.lasso("y ~ .", self.frame, lam=self.fit.lam).select(lam=self.fit.lam)

    @cached_property
    def file(self):
        file = str(Path(_scratch.name) / f"{self.X.shape}.csv")
        self.frame.to_csv(file, index=False, float_format="%.6g")
        return file

    @cached_property
    def saved_model(self):
        self.fit.save(f"{self.file}.json")
        return f"{self.file}.json"

    @cached_property
    def incomplete(self):
        """A twentieth of the values are missing in a fifth of the columns, and in the factor."""
        columns = [*self.frame.columns[:-1:5], "kind"]
        is_missing = np.random.default_rng(1).random((len(self.y), len(columns))) < 0.05
        return self.dummies.assign(**self.dummies[columns].mask(is_missing))

    @cached_property
    def sparse(self):
        return sparse.csr_array(np.where(self.X > 2, self.X, 0))

    def fit_lasso(self, **options):
        return lf.lasso(self.X, self.y, cv=10, **options).select("cv")


def copy_without_caches(path):
    return lf.Path(path.design, path.spec, path.candidates, path.cv)


def run_command(*arguments):
    with open(Path(_scratch.name) / "out", "w") as sys.stdout:
        command(list(arguments))
    sys.stdout = sys.__stdout__


def draw_plot(path):
    from matplotlib import pyplot

    path.plot("coef")
    pyplot.gcf().canvas.draw()
    pyplot.close("all")


CALLS = {
    "floor: X'X, or XX' when wide": lambda d: d.X.T @ d.X if len(d.X) > 100 else d.X @ d.X.T,
    "lasso, arrays": lambda d: lf.lasso(d.X, d.y, cv=10),
    "lasso, pandas formula": lambda d: lf.lasso("y ~ .", d.frame, cv=10),
    "lasso, polars formula": lambda d: lf.lasso("y ~ .", d.polars, cv=10),
    "lasso, formula with a factor": lambda d: lf.lasso("y ~ .", d.dummies, cv=10),
    "lasso, estimator": lambda d: estimators.LassoRegressor().fit(d.X, d.y),
    "lasso, command on a CSV file": lambda d: run_command("lasso", d.file, "y ~ ."),
    "floor: pandas.read_csv": lambda d: pd.read_csv(d.file),
    "lasso, sparse": lambda d: lf.lasso(d.sparse, d.y, cv=10),
    "lasso, imputed": lambda d: lf.lasso("y ~ .", d.incomplete, cv=10, impute=True),
    "lasso, imputed, estimator": lambda d: estimators.LassoRegressor(impute=True).fit(
        d.incomplete.drop(columns="y"), d.y
    ),
    "lasso, with clusters": lambda d: d.fit_lasso(cluster=d.clusters),
    "lasso, in time order": lambda d: d.fit_lasso(time_order=d.times),
    "lasso, frequency weights": lambda d: d.fit_lasso(weights=d.weights, weight_type="frequency"),
    "lasso, relaxed": lambda d: d.fit_lasso(relax=0),
    "ols with its table": lambda d: lf.ols(d.X, d.y).table,
    "ols, CR3": lambda d: lf.ols(d.X[:, :50], d.y, cluster=d.clusters).table,
    "ols, HAC": lambda d: lf.ols(d.X[:, :50], d.y, time_order=d.times).table,
    "ridge": lambda d: lf.ridge(d.X, d.y, cv=10),
    "ridge, leave-one-out": lambda d: lf.ridge(d.X, d.y, cv="loo"),
    "elastic net": lambda d: lf.elastic_net(d.X, d.y, cv=10),
    "adaptive lasso": lambda d: lf.adaptive_lasso(d.X, d.y, cv=10),
    "best subsets to size 2": lambda d: lf.best_subsets(d.X[:, :2000], d.y, max_size=2),
    "stepwise to size 20": lambda d: lf.stepwise(d.X, d.y, max_size=20, cv=10),
    "PCR": lambda d: lf.pcr(d.X, d.y, cv=10),
    "PLS": lambda d: lf.pls(d.X, d.y, cv=10),
    "ridge's .table": lambda d: lf.ridge(d.X, d.y).table,
    "PLS's .table": lambda d: lf.pls(d.X, d.y).table,
    "lasso's .table": lambda d: copy_without_caches(d.path).table,
    ".coefs": lambda d: copy_without_caches(d.path).coefs,
    "printing": lambda d: str(copy_without_caches(d.path)),
    "select(lam=)": lambda d: d.path.select(lam=1.01 * d.fit.lam),
    "fit.predict": lambda d: d.fit.predict(d.frame),
    "path.predict": lambda d: d.path.predict(d.frame),
    "save and load": lambda d: (d.fit.save(d.file + ".json"), lf.load(d.file + ".json")),
    "infer, exact": lambda d: d.fixed.infer("exact"),
    "infer, after cv": lambda d: d.fit.infer(),
    "infer, with clusters": lambda d: d.fit_lasso(cluster=d.clusters).infer(),
    "infer, in time order": lambda d: d.fit_lasso(time_order=d.times).infer(),
    "infer, debiased": lambda d: d.fit.infer("debiased"),
    "estimate_effect": lambda d: lf.estimate_effect("y ~ .", d.frame, treatment="x0"),
    "conformal intervals": lambda d: d.fit_lasso().predict_interval(d.X),
    "compute_metrics": lambda d: d.fit.compute_metrics(d.frame),
    "make_table": lambda d: lf.make_table({"lasso": d.fit}).to_latex(),
    "command, predict": lambda d: run_command("predict", d.saved_model, d.file),
    "bootstrap, 50 draws at one λ": lambda d: d.fixed.bootstrap(50),
    "nested compare": lambda d: lf.compare({"1se": d.fit, "fixed": d.fixed}, cv=5),
    "coefficient plot": lambda d: draw_plot(d.path),
}

if __name__ == "__main__":
    kinds = [kind for kind in SHAPES if kind in sys.argv] or SHAPES
    words = [word for word in sys.argv[1:] if word not in SHAPES] or [""]
    shapes, inputs = [shape for kind in kinds for shape in SHAPES[kind]], cache(Inputs)
    print("| Milliseconds |", *(f"{n:,} × {p:,} |" for n, p in shapes))
    print("|---" * (len(shapes) + 1) + "|")
    for name, call in CALLS.items():
        if any(word in name for word in words):
            times = [seconds(lambda c=call, s=s: c(inputs(*s)), budget=0.3)[0] for s in shapes]
            cells = (f"{1000 * time:,.{int(time < 0.01)}f} |" for time in times)
            print(f"| {name} |", *cells, flush=True)
