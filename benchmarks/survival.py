"""The cross-validated Cox lasso against glmnet, adelie and scikit-survival, on the same grid.

Set ADELIE_PYTHON and SKSURV_PYTHON to interpreters that have them. On wide data glmnet takes
minutes, so it runs only if "glmnet" is an argument. Set SIZE_SCALE below 1 for a quick run.
"""

import os
import sys
from functools import partial

import numpy as np
from harness import (
    fold_labels,
    main,
    peak_megabytes,
    r_seconds,
    row,
    seconds,
    synthetic,
    time_in_interpreter,
)

import leanfit as lf

SIZE_SCALE = float(os.environ.get("SIZE_SCALE", "1"))


def simulate_times(row_count, column_count):
    """Exponential times without ties, about a third of them censored."""
    X, signal = synthetic(row_count, column_count, snr=np.inf)
    rng = np.random.default_rng(1)
    times, limits = rng.exponential(np.exp(-signal / signal.std())), rng.exponential(2.5, row_count)
    return X, np.column_stack([np.minimum(times, limits), times <= limits])


def compare_simulated(row_count, column_count):
    X, y = simulate_times(
        max(int(SIZE_SCALE * row_count), 60), max(int(SIZE_SCALE * column_count), 30)
    )
    compare_cox_lasso("Cox lasso", X, y)


def compare_lung():
    lung = lf.datasets.load("lung").select_dtypes("number").dropna()
    y = np.column_stack([lung.pop("time"), lung["status"] == lung.pop("status").max()])
    compare_cox_lasso("Cox lasso, lung", lung.to_numpy(float), y.astype(float))


def compare_cox_lasso(name, X, y):
    """The peers get leanfit's grid and folds, and may stop before the grid's end."""
    labels = fold_labels(len(y))
    fit_path = partial(lf.lasso, X, y, family="cox", cv=labels)
    elapsed, path = seconds(fit_path)
    lams = path.table["lam"].to_numpy()
    notes = [
        f"{peak_megabytes(fit_path):.0f} MB for an X of {X.nbytes / 1e6:.0f} MB",
        f"best λ {lams[path.table['cv_error'].argmin()]:.4g}",
    ]
    call = 'cv.glmnet(X, Surv(y[, 1], y[, 2]), family = "cox", foldid = labels, lambda = lams)'
    inputs = {"X": X, "y": y, "labels": labels, "lams": lams}
    peers = {}
    if len(X) > X.shape[1] or "glmnet" in sys.argv:
        glmnet = r_seconds(["glmnet", "survival"], call, value="result$lambda.min", **inputs)
        if glmnet:
            peers["glmnet"] = glmnet[0]
            notes.append(f"glmnet's {glmnet[2][0]:.4g}")
    if result := time_in_interpreter("SKSURV_PYTHON", "survival_sksurv.py", **inputs):
        peers["scikit-survival"], coefs = float(result["time"]), result["coefs"]
        difference = np.abs(coefs - path.coefs.to_numpy()[: len(coefs), 1:]).max()
        notes.append(f"scikit-survival solves {len(coefs)} λs, and differs by {difference:.0e}")
    standardized = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0))
    inputs |= {"X": standardized, "y": y[:, 0], "status": y[:, 1], "family": "cox", "alpha": 1}
    if result := time_in_interpreter("ADELIE_PYTHON", "adelie_peer.py", **inputs):
        peers["adelie"] = float(result["time"])
    row(f"{name}: {X.shape[0]:,} × {X.shape[1]:,}", elapsed, peers, "; ".join(notes))


CASES = {
    "Cox lasso tall": partial(compare_simulated, 10_000, 100),
    "Cox lasso wide": partial(compare_simulated, 300, 5_000),
    "Cox lasso small": compare_lung,
}

if __name__ == "__main__":
    main(CASES)
