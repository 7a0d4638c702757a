"""Cross-validating a formula and bootstrapping a fit, beside R's boot and scikit-learn."""

import numpy as np
from harness import fold_labels, main, r_seconds, row, seconds, synthetic
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leanfit as lf


def repeated(formula):
    data = lf.datasets.load("prestige").dropna()
    ours, result = seconds(lambda: lf.cross_validate(formula, data, cv=lf.folds(10, repeats=200)))
    peer = r_seconds(
        ["boot", "splines"],
        "replicate(200, cv.glm(data, fit, K = 10)$delta[1])",
        setup=f"fit <- glm({formula}, data = data)",
        value="mean(result)",
        data=data,
    )
    note = f"error {result.error:.4g}, cv.glm's on its own folds {peer[2][0]:.4g}" if peer else ""
    row(f"200 × 10 folds, Prestige, `{formula}`", ours, {"cv.glm": peer and peer[0]}, note)


def large():
    X, y = synthetic(100_000, 100)
    labels = fold_labels(len(y))
    ours, result = seconds(lambda: lf.cross_validate(lf.ols(X, y), cv=labels))
    split = PredefinedSplit(labels)
    peer, predicted = seconds(lambda: cross_val_predict(LinearRegression(), X, y, cv=split))
    gap = np.abs(predicted - result.predictions).max()
    row("10 folds of least squares, 100,000 × 100", ours, {"scikit-learn": peer}, f"gap {gap:.0e}")


def nested():
    data = lf.datasets.load("hitters").dropna().select_dtypes("number")
    X, y = data.drop(columns="Salary").to_numpy(float), data["Salary"].to_numpy()
    ours, _ = seconds(lambda: lf.cross_validate(lf.lasso(X, y, cv=10).select("cv"), cv=10))
    model = make_pipeline(StandardScaler(), LassoCV(cv=10, eps=1e-4, max_iter=10_000))
    peers = {"LassoCV": seconds(lambda: cross_val_predict(model, X, y, cv=10), warm=False)[0]}
    call = "for (k in 1:10) cv.glmnet(X[folds != k, ], y[folds != k])"
    peer = r_seconds(["glmnet"], call, X=X, y=y, folds=fold_labels(len(y)))
    row("nested 10 × 10 folds, lasso, Hitters", ours, peers | {"cv.glmnet": peer and peer[0]})


def bootstrap(method, alpha, lam):
    X, y = synthetic(500, 5, effects=3, rho=0.9)
    fit = getattr(lf, method)(X, y, lam=lam).select(index=0)
    ours, draws = seconds(lambda: fit.bootstrap(1000))
    refit = f"glmnet(X[i, ], y[i], alpha = {alpha}, lambda = {lam})$beta[, 1]"
    call = f"boot(X, function(X, i) {refit}, R = 1000)"
    peer = r_seconds(["boot", "glmnet"], call, value="max(apply(result$t, 2, sd))", X=X, y=y)
    sd = draws.coefs.iloc[:, 1:].std().max()
    note = f"largest sd {sd:.2g}, boot's {peer[2][0]:.2g}" if peer else ""
    row(
        f"1,000 bootstrap draws, {method}, 500 × 5", ours, {"boot + glmnet": peer and peer[0]}, note
    )


CASES = {
    "repeated plain": lambda: repeated(
        "prestige ~ education + log(income) + poly(women, 2) + type"
    ),
    "repeated spline": lambda: repeated("prestige ~ education + ns(income, 4)"),
    "repeated b-spline": lambda: repeated("prestige ~ bs(education, 5) + ns(income, 4) + type"),
    "large": large,
    "nested": nested,
    "bootstrap ridge": lambda: bootstrap("ridge", 0, 0.8736),
    "bootstrap lasso": lambda: bootstrap("lasso", 1, 0.05),
}

if __name__ == "__main__":
    main(CASES)
