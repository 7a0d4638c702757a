"""Time glmstar, glmnet's own C++ under Python, through `harness.time_in_interpreter`.

Its early ends are turned off, and the folds of large data run on all cores.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from glmnet import FishNet, GaussNet, LogNet
from glmnet.paths.fastnet import FastNetControl
from harness import seconds

directory = Path(sys.argv[1])
inputs = dict(np.load(directory / "inputs.npz"))
X, y, labels = inputs["X"], inputs["y"], inputs["labels"]
estimator = {"gaussian": GaussNet, "binomial": LogNet, "poisson": FishNet}[str(inputs["family"])]
splits = [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]


def fit_model():
    control = FastNetControl(fdev=0, devmax=1)
    model = estimator(lambda_values=inputs["lams"], alpha=float(inputs["alpha"]), control=control)
    model.fit(X, y)
    if splits:
        model.cross_validation_path(X, y, cv=splits, n_jobs=None if X.size < 1e5 else -1)
    return model


warnings.simplefilter("ignore")
time, model = seconds(fit_model, warm=False)
models = np.column_stack([model.intercepts_, model.coefs_])
np.savez(directory / "result.npz", time=time, models=models)
