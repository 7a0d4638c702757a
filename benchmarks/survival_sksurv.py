"""Time scikit-survival's lasso on all rows and in each fold; survival.py runs this."""

import sys
import time
from pathlib import Path

import numpy as np
from sksurv.linear_model import CoxnetSurvivalAnalysis
from sksurv.util import Surv

directory = Path(sys.argv[1])
X, y, labels, lams = (
    np.load(directory / "inputs.npz")[key] for key in ("X", "y", "labels", "lams")
)
response = Surv.from_arrays(y[:, 1] > 0, y[:, 0])


def fit_path(rows):
    sd = X[rows].std(axis=0)
    model = CoxnetSurvivalAnalysis(l1_ratio=1.0, alphas=lams).fit(X[rows] / sd, response[rows])
    return model.coef_.T / sd


start = time.perf_counter()
coefs = fit_path(slice(None))
for label in np.unique(labels):  # it has no scorer for a whole path, so scoring is not timed
    fit_path(labels != label)
np.savez(directory / "result.npz", time=time.perf_counter() - start, coefs=coefs)
