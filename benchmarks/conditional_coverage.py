"""How often classical 90% intervals cover after selection: the tables in docs/coverage.md.

    python benchmarks/conditional_coverage.py [WORD ...]

runs the settings whose names contain any of the words, or all of them. X is fixed in a setting, and
the target is the coefficient in the projection of the true mean on the selected columns.
"""

import sys
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from harness import synthetic

import leanfit as lf

DRAWS, LEVEL = 2000, 0.9


@dataclass
class Setting:
    n: int
    p: int
    rho: float
    signal: float  # of three columns, in standard errors of a column on its own
    sigma: float | None

    @cached_property
    def X(self):
        return synthetic(self.n, self.p, effects=0, rho=self.rho)[0]

    @cached_property
    def mean(self):
        return self.X[:, [0, 3, 6]] @ [1, -1, 1] * self.signal / np.sqrt(self.n)


SETTINGS = {
    "null, σ known": Setting(100, 10, 0.3, 0, 1.0),
    "null": Setting(40, 10, 0.3, 0, None),
    "weak, σ known": Setting(100, 10, 0.3, 2, 1.0),
    "weak, correlated": Setting(100, 10, 0.8, 2, None),
    "strong": Setting(60, 10, 0.3, 5, None),
    "wide, σ known": Setting(80, 160, 0.3, 3, 1.0),
}
METHODS = {
    "split": {"method": "split", "fraction": 0.8},
    "carve": {"method": "carve", "fraction": 0.8},
    "signs": {"method": "exact", "condition": "signs"},
    "model": {"method": "exact", "condition": "model"},
    "posi": {"method": "posi", "draws": 200},
}
COLUMNS = ["naive", *METHODS]


def iterate_selections(setting, y):
    """Each selection's Fit, and the methods to try on it."""
    X, wide = setting.X, setting.p > setting.n
    lam = (2.6 if wide else 1.3) / np.sqrt(setting.n)
    methods = [method for method in METHODS if not (wide and method == "posi")]
    yield "lasso", lf.lasso(X, y, lam=lam).select(), methods
    yield "forward", lf.stepwise(X, y, max_size=3).select(size=3), methods
    yield "elastic net", lf.elastic_net(X, y, lam=2 * lam).select(), ["model"]
    if not wide:
        yield "subsets", lf.best_subsets(X, y).select("bic"), ["model"]


def run_draw(name, seed):
    """One record for each interval of one simulated response."""
    setting = SETTINGS[name]
    y = setting.mean + np.random.default_rng([1, seed]).standard_normal(setting.n)
    for selection, fit, methods in iterate_selections(setting, y):
        for method in methods:
            result = fit.infer(
                level=LEVEL,
                sigma=setting.sigma,
                covariance="classical",
                seed=seed,
                **METHODS[method],
            )
            tables = {method: result.table} | ({"naive": result.naive} if method == "model" else {})
            for label, table in tables.items():
                for outcome in evaluate_intervals(table, setting.X, setting.mean):
                    yield name, selection, label, seed, *outcome


def evaluate_intervals(table, X, mean):
    """Whether each interval covers its target, its length, and its p-value."""
    columns = X[:, [int(label[1:]) for label in table.index]]
    targets = np.linalg.lstsq(columns - columns.mean(axis=0), mean)[0]
    for target, (_, p_value, low, high) in zip(targets, table.values, strict=True):
        yield low <= target <= high, high - low, p_value


def print_report(records):
    names = ["setting", "selection", "method", "seed", "covers", "length", "p_value"]
    frame = pd.DataFrame(records, columns=names)
    print_table(frame, "Coverage in % (median length)", format_coverage)
    null = frame[frame.setting.str.startswith("null")]
    print_table(null, "Null p-values below 0.01, 0.05 and 0.5, in %", format_p_value_shares)
    print_ranges(frame)


def format_coverage(group):
    return f"{100 * group.covers.mean():.1f} ({group.length.median():.2f})"


def compute_coverage_error(group):
    """The intervals of one draw are dependent, so they count as one cluster."""
    totals = (group.covers - group.covers.mean()).groupby(group.seed).sum()
    return np.linalg.norm(totals) / len(group)


def format_p_value_shares(group):
    return ", ".join(f"{100 * (group.p_value < cut).mean():.1f}" for cut in (0.01, 0.05, 0.5))


def print_table(frame, title, cell):
    if frame.empty:
        return
    print_header(title, "Setting", "Selection", *COLUMNS)
    for name, setting in frame.groupby("setting", sort=False):
        for selection, rows in setting.groupby("selection"):
            cells = {method: cell(group) for method, group in rows.groupby("method")}
            print_row(name, selection, *(cells.get(method, "") for method in COLUMNS))


def print_ranges(frame):
    """For each method, the range over the rows of the first table."""
    headings = "Coverage, %", "Its standard error", "Errors from nominal", "All cover, %"
    print_header("From least to most", "Method", *headings, "Infinite, %")
    for method in sorted(frame.method.unique(), key=COLUMNS.index):
        figures = []
        for _, group in frame[frame.method == method].groupby(["setting", "selection"]):
            share, error = group.covers.mean(), compute_coverage_error(group)
            distance = (share - LEVEL) / error if error else np.nan
            all_cover = 1 - group.seed[~group.covers].nunique() / DRAWS
            infinite = np.isinf(group.length).mean()
            figures.append([100 * share, 100 * error, distance, 100 * all_cover, 100 * infinite])
        ranges = zip(np.nanmin(figures, axis=0), np.nanmax(figures, axis=0), strict=True)
        print_row(method, *(f"{low:.1f} to {high:.1f}" for low, high in ranges))


def print_header(title, *headings):
    print(f"\n{title}\n")
    print_row(*headings)
    print("|---" * len(headings) + "|")


def print_row(*cells):
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    selected = [name for name in SETTINGS if any(word in name for word in sys.argv[1:] or [""])]
    print_report(
        [row for name in selected for seed in range(DRAWS) for row in run_draw(name, seed)]
    )
