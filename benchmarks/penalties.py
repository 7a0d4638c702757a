"""The group lasso and MCP against grpreg, ncvreg, skglm and adelie.

Every tool gets the same folds and λ values, at its default tolerance. adelie needs Python 3.12
without pyarrow, so set ADELIE_PYTHON to such an interpreter. SIZE_SCALE below 1 is a quick run.
"""

import os
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from harness import fold_labels, main, r_seconds, row, seconds, synthetic, time_in_interpreter
lazy from skglm import MCPRegression

import leanfit as lf

SIZE_SCALE = float(os.environ.get("SIZE_SCALE", "1"))
GROUP_SIZE = 5


def make_synthetic_task(row_count, column_count, kind="chain"):
    group_count = max(int(SIZE_SCALE * column_count) // GROUP_SIZE, 5)
    X, y = synthetic(max(int(SIZE_SCALE * row_count), 40), group_count * GROUP_SIZE, kind=kind)
    return X, y, y > np.median(y), np.arange(X.shape[1]) // GROUP_SIZE


def load_hitters():
    data = lf.datasets.load("hitters").dropna()
    X = pd.get_dummies(data.drop(columns="Salary"), drop_first=True).to_numpy(float)
    y = data["Salary"].to_numpy(float)
    return X, y, y > np.median(y), np.arange(X.shape[1]) // 3


def load_birthwt():
    """With cubic terms for age and weight."""
    data = lf.datasets.load("birthwt")
    data["ptl"] = data["ptl"].clip(upper=2)
    powers = [np.vander(data[name], 4, increasing=True) for name in ("age", "lwt")]
    terms = [np.linalg.qr(matrix).Q[:, 1:] for matrix in powers] + [
        pd.get_dummies(data[name], drop_first=True).to_numpy(float)
        for name in ("race", "smoke", "ptl", "ht", "ui", "visits")
    ]
    groups = np.arange(len(terms)).repeat([term.shape[1] for term in terms])
    return np.hstack(terms), data["bwt"].to_numpy() / 1000, data["low"].to_numpy(), groups


def time_r(package, arguments, family, labels, **inputs):
    call = f'{package}(X, y, {arguments}, family = "{family}", lambda = lams'
    if labels is None:
        result = r_seconds([package], f"{call})", **inputs)
        return result and (result[0], None)
    call = f"cv.{call}, fold = labels)"
    result = r_seconds([package], call, value="min(result$cve)", labels=labels, **inputs)
    return result and (result[0], result[2][0])


def time_adelie(X, groups, labels, family, **inputs):
    """It does not orthonormalize groups, so that is done beforehand, on all the rows."""
    firsts = np.unique(groups, return_index=True)[1]
    blocks = np.split(X - X.mean(axis=0), firsts[1:], axis=1)
    X = np.asfortranarray(np.hstack([np.linalg.qr(block).Q for block in blocks]) * len(X) ** 0.5)
    inputs |= {"X": X, "groups": firsts, "labels": [] if labels is None else labels, "alpha": 1}
    result = time_in_interpreter("ADELIE_PYTHON", "adelie_peer.py", family=family, **inputs)
    has_error = family == "gaussian" and labels is not None
    return result and (float(result["time"]), float(result["error"]) if has_error else None)


def time_skglm(X, y, labels, lams):
    """It has no cross-validation of a path, so this loops over the folds, and scales X once."""
    if not find_spec("skglm"):
        return None
    X, y = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0)), y - y.mean()

    def solve_path(X, y):
        return MCPRegression(gamma=3).path(X, y, lams)[1]

    def cross_validate():
        solve_path(X, y)
        squares = np.zeros(len(lams))
        for label in np.unique(labels):
            is_test = labels == label
            coefs = solve_path(np.asfortranarray(X[~is_test]), y[~is_test])
            residuals = y[is_test, None] - X[is_test] @ coefs[:-1] - coefs[-1]
            squares += np.square(residuals).sum(axis=0)
        return squares.min() / len(y)

    solve_path(np.asfortranarray(X[:30, :10]), y[:30])  # compiles it
    return seconds(cross_validate, warm=False)


def compare_tools(penalty, make_task, family="gaussian", has_folds=True):
    X, y, classes, groups = make_task()
    y, labels = 1.0 * classes if family == "binomial" else y, None
    settings = {"penalty": "mcp"} if penalty == "MCP" else {"column_groups": groups}
    if has_folds:
        settings["cv"] = labels = fold_labels(len(y))
    elapsed, path = seconds(partial(lf.lasso, X, y, family=family, **settings))
    inputs = {"X": X, "y": y, "labels": labels, "lams": path.get_values("lam")}
    if penalty == "MCP":
        peers = {"ncvreg": time_r("ncvreg", 'penalty = "MCP", convex = FALSE', family, **inputs)}
        if family == "gaussian" and has_folds:
            peers["skglm"] = time_skglm(**inputs)
    else:
        peers = {
            "grpreg": time_r("grpreg", "group = groups + 1", family, groups=groups, **inputs),
            "adelie": time_adelie(groups=groups, family=family, **inputs),
        }
    notes = [f"least CV error {path.cv.error.min():.5g}"] if has_folds else []
    notes += [f"{name} {result[1]:.5g}" for name, result in peers.items() if result and result[1]]
    times = {name: result and result[0] for name, result in peers.items()}
    work = f"{penalty}, {family}, {'10 folds' if has_folds else 'one path'}"
    row(f"{work}: {len(X):,} × {X.shape[1]:,}", elapsed, times, "; ".join(notes))


def list_cases():
    tall, wide = (partial(make_synthetic_task, *shape) for shape in ((20_000, 500), (500, 10_000)))
    factors = partial(make_synthetic_task, 400, 8_000, "factors")
    for penalty in ("group lasso", "MCP"):
        compare = partial(compare_tools, penalty)
        yield f"{penalty} tall gaussian", partial(compare, tall)
        yield f"{penalty} latent factors", partial(compare, factors)
        for family in ("gaussian", "binomial"):
            yield f"{penalty} wide {family}", partial(compare, wide, family)
            for name, load in (("hitters", load_hitters), ("birthwt", load_birthwt)):
                yield f"{penalty} small {name} {family} folds", partial(compare, load, family)
                yield f"{penalty} small {name} {family} path", partial(compare, load, family, False)


CASES = dict(list_cases())

if __name__ == "__main__":
    main(CASES)
