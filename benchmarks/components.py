"""Cross-validated PCR and PLS, compared with R's pls, scikit-learn and ikpls."""

import contextlib
import io
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from harness import DATA, fold_labels, main, r_seconds, row, seconds, synthetic
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import leanfit as lf


def cross_validate_sklearn(method, X, y, labels, count):
    """One decomposition a fold gives every number of components."""
    squares = np.zeros(count)
    for fold in np.unique(labels):
        train, test = labels != fold, labels == fold
        scaler = StandardScaler().fit(X[train])
        Z, y_mean = scaler.transform(X[train]), y[train].mean()
        model = PLSRegression(count, scale=False) if method == "pls" else PCA(count)
        scores = model.fit(Z, y[train]).transform(Z)
        effects = (y[train] - y_mean) @ scores / (scores**2).sum(axis=0)
        predicted = y_mean + (model.transform(scaler.transform(X[test])) * effects).cumsum(axis=1)
        squares += ((predicted - y[test, None]) ** 2).sum(axis=0)
    return squares / len(y)


def cross_validate_ikpls(X, y, labels, count):
    from ikpls.fast_cross_validation.numpy import PLS

    def sum_squared_errors(y, predicted):
        return ((predicted - y) ** 2).sum(axis=(1, 2))

    model = PLS(algorithm=2 if len(y) > X.shape[1] else 1)
    with contextlib.redirect_stdout(io.StringIO()):
        folds = model.cross_validate(X, y, count, labels, sum_squared_errors, n_jobs=1, verbose=0)
    return sum(folds.values()) / len(y)


def run_case(method, label, load, count):
    X, y = load()
    labels = fold_labels(len(y))
    leanfit_seconds, path = seconds(
        lambda: getattr(lf, method)(X, y, max_components=count, cv=labels)
    )
    peers = {
        "scikit-learn": seconds(
            lambda: cross_validate_sklearn(method, X, y, labels, count), warm=False
        )
    }
    if method == "pls" and find_spec("ikpls"):
        peers["ikpls"] = seconds(lambda: cross_validate_ikpls(X, y, labels, count))
    call = (
        f"{'plsr' if method == 'pls' else 'pcr'}(y ~ X, ncomp = {count}, scale = TRUE, "
        "validation = 'CV', segments = split(seq_along(y), labels))"
    )
    value = "result$validation$PRESS / length(y)"
    if peer := r_seconds(["pls"], call, value=value, X=X, y=y, labels=labels):
        peers["R pls"] = peer[0], peer[2]
    max_difference = min(
        np.abs(errors / path.table["cv_error"][1:] - 1).max() for _, errors in peers.values()
    )
    description = f"{method.upper()}, {label}, {count} components, 10 folds"
    row(
        description,
        leanfit_seconds,
        {name: time for name, (time, _) in peers.items()},
        f"cv_error within {max_difference:.0e}",
    )


def load_gasoline():
    data = pd.read_csv(DATA / "gasoline.csv")
    return data.drop(columns="octane").to_numpy(), data["octane"].to_numpy()


SHAPES = {
    "10,000 × 500": (lambda: synthetic(10_000, 500), 50),
    "200 × 10,000": (lambda: synthetic(200, 10_000), 20),
    "gasoline": (load_gasoline, 20),
}
CASES = {
    f"{method} {label}": partial(run_case, method, label, *shape)
    for label, shape in SHAPES.items()
    for method in ("pcr", "pls")
}

if __name__ == "__main__":
    main(CASES)
