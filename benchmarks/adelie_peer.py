"""Time adelie on the arrays in a directory, through `harness.time_in_interpreter`.

Inputs: X, standardized; y; family; alpha; lams; labels (none for one path); and optionally groups,
the first column of each, and status for Cox. adelie's own cross-validation takes no fold labels, so
a fold is left out by weights of zero. The faster of one thread and all threads counts.
"""

import os
import sys
from functools import partial
from pathlib import Path

import adelie
import numpy as np
from harness import seconds

directory = Path(sys.argv[1])
inputs = dict(np.load(directory / "inputs.npz"))
X, y, labels, family = inputs["X"], inputs["y"], inputs["labels"], str(inputs["family"])


def make_loss(weights):
    weights = weights / weights.sum()
    if family == "cox":
        return adelie.glm.cox(np.zeros(len(y)), y, inputs["status"], weights=weights)
    return getattr(adelie.glm, family)(y, weights=weights)


def solve_path(weights, thread_count):
    return adelie.grpnet(
        X,
        make_loss(weights),
        groups=inputs.get("groups"),
        alpha=float(inputs["alpha"]),
        lmda_path=inputs["lams"],
        intercept=family != "cox",
        early_exit=False,
        progress_bar=False,
        n_threads=thread_count,
    )


def cross_validate(thread_count):
    """The path on all rows, and the least held-out squared error of the linear predictor."""
    path, squares = solve_path(np.ones(len(y)), thread_count), np.zeros(len(inputs["lams"]))
    for label in np.unique(labels):
        state, is_test = solve_path(labels != label, thread_count), labels == label
        if y.ndim == 1 and state.betas.shape[0] == len(squares):
            predictions = (state.betas @ X[is_test].T).T + state.intercepts
            squares += np.square(y[is_test, None] - predictions).sum(axis=0)
    return path, squares.min() / len(y)


runs = [seconds(partial(cross_validate, count), warm=False) for count in (1, os.cpu_count())]
time, (path, error) = min(runs, key=lambda run: run[0])
models = np.column_stack([path.intercepts, path.betas.toarray()])
np.savez(directory / "result.npz", time=time, error=error, models=models)
