"""Other tools' cross-validated paths on one task, and the optimality violation of any path.

Each peer returns (seconds, megabytes or None, its models on all the rows or None), or None if it
is not installed or cannot do the task. adelie, scikit-learn, celer and skglm do not standardise.
They are handed standardised columns in the memory order that suits them, which is not timed.
"""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from harness import r_seconds, seconds, time_in_interpreter
from scipy import sparse, special

INVERSE_LINKS = {"gaussian": lambda eta: eta, "binomial": special.expit, "poisson": np.exp}


@dataclass
class Task:
    X: object
    y: np.ndarray
    family: str
    alpha: float
    lams: np.ndarray
    labels: np.ndarray | None  # folds from 1; None for a single path

    def __post_init__(self):
        self.center = np.asarray(self.X.mean(axis=0))
        squares = self.X.power(2).mean(axis=0) if sparse.issparse(self.X) else None
        self.sd = self.X.std(axis=0) if squares is None else np.sqrt(squares - self.center**2)
        self.sd[self.sd == 0] = 1
        self.response_scale = self.y.std() if self.family == "gaussian" else 1

    def standardize_columns(self, order):
        if sparse.issparse(self.X):
            X = sparse.csc_matrix(self.X / self.sd)
            X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
            return X
        return np.asarray((self.X - self.center) / self.sd, order=order)

    def make_splits(self):
        if self.labels is None:
            return []
        masks = (self.labels == label for label in np.unique(self.labels))
        return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]

    def compute_violation(self, models, lams=None):
        """The worst over rows of (intercept, slopes), on standardised columns, in sds of y."""
        lams = (self.lams if lams is None else lams)[: len(models), None]
        eta = (self.X @ models[:, 1:].T).T + models[:, :1]
        residuals = (self.y - INVERSE_LINKS[self.family](eta)) / len(self.y)
        neg_gradient = (residuals @ self.X - np.outer(residuals.sum(axis=1), self.center)) / self.sd
        b = models[:, 1:] * self.sd
        neg_gradient -= lams * (1 - self.alpha) * b / self.response_scale
        excess = np.abs(neg_gradient - lams * self.alpha * np.sign(b)) - lams * self.alpha * (
            b == 0
        )
        return excess.max() / self.y.std()

    def unstandardize_slopes(self, standardized_slopes):
        slopes = np.atleast_2d(standardized_slopes) * self.response_scale / self.sd
        return np.column_stack([self.y.mean() - slopes @ self.center, slopes])


def time_peer(call):
    """Slow peers have nothing to warm up, and `seconds` repeats the quick ones."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return seconds(call, warm=False)


def run_glmnet(task):
    inputs, setup = {"X": task.X}, ""
    if sparse.issparse(task.X):
        entries = task.X.tocoo()
        inputs = {"i": entries.row, "j": entries.col, "v": entries.data}
        setup = f"X <- Matrix::sparseMatrix(i + 1, j + 1, x = v, dims = c{task.X.shape}); "
    setup += "invisible(coef(glmnet(matrix(rnorm(60), 20), rnorm(20))))"
    arguments = f'X, y, family = "{task.family}", alpha = {task.alpha}, lambda = lams'
    call, fit = f"glmnet({arguments})", "result"
    if task.labels is not None:
        call, fit = f"cv.glmnet({arguments}, foldid = labels)", "result$glmnet.fit"
        inputs["labels"] = task.labels
    value = f"as.matrix(coef({fit}))"
    result = r_seconds(
        ["glmnet"], call, setup=setup, value=value, y=task.y, lams=task.lams, **inputs
    )
    return result and (result[0], result[1], result[2].reshape(-1, 1 + task.X.shape[1]))


def run_scikit_learn(task):
    if not find_spec("sklearn") or task.family != "gaussian":
        return None
    from sklearn.linear_model import ElasticNetCV, Ridge, enet_path

    y, lams = (task.y - task.y.mean()) / task.response_scale, task.lams / task.response_scale
    tall = task.X.shape[0] > task.X.shape[1] and not sparse.issparse(task.X)
    X = task.standardize_columns("C" if tall else "F")
    if task.alpha == 0:
        if sparse.issparse(X):
            return None
        # One copy of y for each lam lets a single decomposition serve them all, as RidgeCV's
        # own folds do not.
        model, copies = Ridge(lams * len(y), solver="svd"), np.tile(y[:, None], len(lams))
        trains = [slice(None)] + [train for train, _ in task.make_splits()]
        return (
            time_peer(lambda: [model.fit(X[rows], copies[rows]) for rows in trains])[0],
            None,
            None,
        )
    if task.labels is None:
        time, path = time_peer(lambda: enet_path(X, y, l1_ratio=task.alpha, alphas=lams))
        return time, None, task.unstandardize_slopes(path[1].T)
    models = [
        ElasticNetCV(l1_ratio=task.alpha, alphas=lams, cv=task.make_splits(), n_jobs=jobs)
        for jobs in ((None, -1) if task.X.size < 1e6 else (-1,))
    ]
    return min(time_peer(lambda model=model: model.fit(X, y))[0] for model in models), None, None


def run_celer(task):
    if not find_spec("celer") or task.family != "gaussian" or task.alpha == 0:
        return None
    if task.X.shape[0] > task.X.shape[1]:  # it has no Gram mode, and takes minutes
        return None
    import celer

    X, y = task.standardize_columns("F"), (task.y - task.y.mean()) / task.response_scale
    options = {"alphas": task.lams / task.response_scale, "l1_ratio": task.alpha, "tol": 1e-4}
    if task.labels is None:
        time, path = time_peer(lambda: celer.celer_path(X, y, "lasso", **options))
        return time, None, task.unstandardize_slopes(path[1].T)

    def fit_fold(rows):  # its own CV class does not run on current scikit-learn
        return celer.celer_path(
            X[rows] if sparse.issparse(X) else X.T[:, rows].T, y[rows], "lasso", **options
        )[1]

    def fit_folds():
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(fit_fold, [train for train, _ in task.make_splits()]))

    return time_peer(fit_folds)[0], None, None


def run_skglm(task):
    """It has paths but no cross-validation that reuses them."""
    wide = task.X.shape[0] < task.X.shape[1]
    if not find_spec("skglm") or task.family != "gaussian" or task.labels is not None:
        return None
    if task.alpha == 0 or not wide:
        return None
    from skglm import ElasticNet

    X, y = task.standardize_columns("F"), (task.y - task.y.mean()) / task.response_scale
    model, lams = (
        ElasticNet(l1_ratio=task.alpha, fit_intercept=False),
        task.lams / task.response_scale,
    )
    model.path(X, y, lams[:2])  # compiles
    time, path = time_peer(lambda: model.path(X, y, lams))
    return time, None, task.unstandardize_slopes(path[1].T)


def run_glmstar(task):
    if sparse.issparse(task.X):
        return None
    result = time_in_interpreter(
        "GLMSTAR_PYTHON",
        "glmstar_peer.py",
        X=np.asfortranarray(task.X),
        y=task.y,
        family=task.family,
        alpha=task.alpha,
        lams=task.lams,
        labels=[] if task.labels is None else task.labels,
    )
    return result and (float(result["time"]), None, result["models"])


def run_adelie(task):
    if sparse.issparse(task.X):
        return None
    result = time_in_interpreter(
        "ADELIE_PYTHON",
        "adelie_peer.py",
        X=task.standardize_columns("F"),
        y=task.y / task.response_scale,
        family=task.family,
        alpha=task.alpha,
        lams=task.lams / task.response_scale,
        labels=[] if task.labels is None else task.labels,
    )
    if result is None:
        return None
    models = result["models"] * task.response_scale / np.append(1, task.sd)
    models[:, 0] -= models[:, 1:] @ task.center
    return float(result["time"]), None, models


PEERS = {
    "glmnet": run_glmnet,
    "adelie": run_adelie,
    "glmstar": run_glmstar,
    "scikit-learn": run_scikit_learn,
    "celer": run_celer,
    "skglm": run_skglm,
}
