"""This checkout beside another one, to find what has become slower.

    python benchmarks/versions.py OTHER_CHECKOUT [WORD ...]

Each version runs in a process of its own, and the two take turns on every row.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, seconds, synthetic

import leanfit as lf

ROUND_COUNT = 3
HITTERS = lf.datasets.load("hitters").dropna()
PRESTIGE = lf.datasets.load("prestige").dropna()
GASOLINE = pd.read_csv(DATA / "gasoline.csv")
REAL_ARRAYS = {
    "Hitters": (pd.get_dummies(HITTERS.drop(columns="Salary"), drop_first=True), HITTERS["Salary"]),
    "gasoline": (GASOLINE.drop(columns="octane"), GASOLINE["octane"]),
}


def on_arrays(function, data, *, is_binary=False, **options):
    """`data` is a name in REAL_ARRAYS, or the shape to simulate."""

    def prepare_call():
        if isinstance(data, str):
            X, y = (values.to_numpy(float) for values in REAL_ARRAYS[data])
        else:
            X, y = synthetic(*data, effects=min(20, data[1] // 4 + 1))
        return partial(function, X, (y > 0).astype(float) if is_binary else y, **options)

    return prepare_call


def on_frame(function, *arguments, **options):
    return lambda: partial(function, *arguments, **options)


def prepare_bootstrap(function, n):
    return partial(function(*synthetic(500, 5, effects=2), lam=0.1).select(index=0).bootstrap, n)


def prepare_inference():
    fit = lf.stepwise(*synthetic(1000, 50), max_size=20).select(size=20)
    return partial(fit.infer, "exact", sigma=2.0)


LOGISTIC = {"is_binary": True, "family": "binomial"}
REPEATED = lf.folds(10, repeats=200)
CASES = {
    "lasso, Hitters": on_arrays(lf.lasso, "Hitters", cv=10),
    "lasso, Hitters, formula": on_frame(lf.lasso, "Salary ~ .", HITTERS, cv=10),
    "lasso, gasoline": on_arrays(lf.lasso, "gasoline", cv=10),
    "lasso, 200,000 × 200": on_arrays(lf.lasso, (200_000, 200), cv=10),
    "lasso, 10,000 × 1,000": on_arrays(lf.lasso, (10_000, 1000), cv=10),
    "lasso, 500 × 20,000": on_arrays(lf.lasso, (500, 20_000), cv=10),
    "lasso path, Hitters": on_arrays(lf.lasso, "Hitters"),
    "lasso path, gasoline": on_arrays(lf.lasso, "gasoline"),
    "elastic net, 200 × 1,000": on_arrays(lf.elastic_net, (200, 1000), cv=10),
    "adaptive lasso, 200 × 50": on_arrays(lf.adaptive_lasso, (200, 50), cv=10),
    "ridge, Hitters": on_arrays(lf.ridge, "Hitters", cv=10),
    "ridge, 10,000 × 1,000": on_arrays(lf.ridge, (10_000, 1000), cv=10),
    "ridge leave-one-out, 20,000 × 50": on_arrays(lf.ridge, (20_000, 50), cv="loo"),
    "logistic lasso, 750 × 8": on_arrays(lf.lasso, (750, 8), cv=10, **LOGISTIC),
    "logistic lasso path, 750 × 8": on_arrays(lf.lasso, (750, 8), **LOGISTIC),
    "logistic lasso, 20,000 × 200": on_arrays(lf.lasso, (20_000, 200), cv=10, **LOGISTIC),
    "logistic lasso, 300 × 10,000": on_arrays(lf.lasso, (300, 10_000), cv=10, **LOGISTIC),
    "best subsets, Hitters": on_arrays(lf.best_subsets, "Hitters"),
    "best subsets, Hitters, formula": on_frame(lf.best_subsets, "Salary ~ .", HITTERS),
    "best subsets, 1,000 × 60": on_arrays(lf.best_subsets, (1000, 60)),
    "forward, Hitters": on_arrays(lf.stepwise, "Hitters"),
    "forward, 5,000 × 500": on_arrays(lf.stepwise, (5000, 500)),
    "backward, 5,000 × 500": on_arrays(lf.stepwise, (5000, 500), direction="backward"),
    "PCR, 10,000 × 500": on_arrays(lf.pcr, (10_000, 500), max_components=50, cv=10),
    "PLS, gasoline": on_arrays(lf.pls, "gasoline", max_components=20, cv=10),
    "200 × 10 folds": on_frame(
        lf.cross_validate, "prestige ~ log(income) + poly(women, 2) + type", PRESTIGE, REPEATED
    ),
    "200 × 10 folds, spline": on_frame(
        lf.cross_validate, "prestige ~ education + ns(income, 4)", PRESTIGE, REPEATED
    ),
    "ridge bootstrap": partial(prepare_bootstrap, lf.ridge, 1000),
    "lasso bootstrap": partial(prepare_bootstrap, lf.lasso, 300),
    "loess span by CV": on_frame(
        lf.loess, "prestige ~ income + education", PRESTIGE, "cv", cv=lf.folds(10, repeats=5)
    ),
    "loess, 100,000 × 1": on_arrays(lf.loess, (100_000, 1)),
    "exact inference, 20 forward steps": prepare_inference,
}


def serve_timings():
    """Answer each case name on standard input with its best time."""
    current_name = call = None
    for line in sys.stdin:
        if (name := line.strip()) != current_name:
            current_name, call = name, CASES[name]()
        print(seconds(call, budget=0.5)[0], flush=True)


def start_worker(checkout):
    search_path = os.pathsep.join([str(Path(checkout) / "src"), os.environ.get("PYTHONPATH", "")])
    return subprocess.Popen(
        [sys.executable, __file__, "--worker"],
        env=os.environ | {"PYTHONPATH": search_path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )


def request_time(worker, name):
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def compare_checkouts(other_checkout, words):
    print("| Work | This | Other | This / other |\n|---|---|---|---|")
    with start_worker(Path(__file__).parents[1]) as this, start_worker(other_checkout) as other:
        for name in CASES:
            if not words or any(word in name for word in words):
                times = [[request_time(w, name) for w in (this, other)] for _ in range(ROUND_COUNT)]
                ours, theirs = np.min(times, axis=0)
                print(
                    f"| {name} | {ours:.3g} s | {theirs:.3g} s | {ours / theirs:.2f} |", flush=True
                )


if __name__ == "__main__":
    if sys.argv[1] == "--worker":
        serve_timings()
    else:
        compare_checkouts(sys.argv[1], sys.argv[2:])
