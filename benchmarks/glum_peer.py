"""Time glum on the arrays in a directory. glm.py runs this script."""

import sys
from pathlib import Path

import numpy as np
from glum import GeneralizedLinearRegressor
from harness import seconds

directory = Path(sys.argv[1])
inputs = np.load(directory / "inputs.npz")
X, y, family = inputs["X"], inputs["y"], str(inputs["family"])


def fit_model():
    model = GeneralizedLinearRegressor(alpha=0, family=family).fit(X, y)
    model.std_errors(X, y, robust=False)
    return model


elapsed, model = seconds(fit_model)
np.savez(directory / "result.npz", time=elapsed, coefs=[model.intercept_, *model.coef_])
