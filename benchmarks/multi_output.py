"""Cross-validated lassos with several classes or responses, against glmnet.

Both get the same folds and the same grid. Setting LEANFIT_SMOKE_TEST shrinks the data.
"""

import os
from functools import partial

import numpy as np
from harness import fold_labels, main, peak_megabytes, r_seconds, row, seconds, synthetic

import leanfit as lf

EFFECT_COUNT = 10


def make_data(family, n, p, output_count):
    rng, X = np.random.default_rng(1), synthetic(n, p, effects=0)[0]
    columns = rng.choice(p, EFFECT_COUNT, replace=False)
    eta = X[:, columns] @ rng.normal(0, 0.7, (EFFECT_COUNT, output_count))
    if family == "multinomial":
        return X, (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    return X, eta + rng.normal(0, 2, eta.shape)


def time_lasso(family, n, p, output_count, group_outputs=True):
    if "LEANFIT_SMOKE_TEST" in os.environ:
        n, p = max(n // 50, 100), max(p // 50, 12)
    compare_lasso("lasso", family, *make_data(family, n, p, output_count), group_outputs)


def time_glass():
    glass = lf.datasets.load("glass")
    y = glass.pop("type").factorize()[0]
    compare_lasso("lasso, glass", "multinomial", glass.to_numpy(float), y, True)


def compare_lasso(name, family, X, y, group_outputs):
    (n, p), output_count = X.shape, y.shape[1] if y.ndim == 2 else y.max() + 1
    folds, options = fold_labels(n), {"family": family, "group_outputs": group_outputs}
    lams = lf.lasso(X, y, **options).get_values("lam")

    def select_model():
        return lf.lasso(X, y, lam=lams, cv=folds, **options).select("cv")

    elapsed, fit = seconds(select_model)
    note = f"{len(lams)} λ; {peak_megabytes(select_model):.0f} MB, X {X.nbytes / 1e6:.0f} MB"
    arguments, noun = 'y, family = "mgaussian"', "responses"
    if family == "multinomial":
        grouping = "grouped" if group_outputs else "ungrouped"
        arguments = f'factor(y), family = "multinomial", type.multinomial = "{grouping}"'
        noun = f"classes, {grouping}"
    call = f"cv.glmnet(X, {arguments}, lambda = lams, foldid = folds)"
    peer = r_seconds(["glmnet"], call, value="min(result$cvm)", X=X, y=y, lams=lams, folds=folds)
    if peer:
        note += f"; least cv_error {fit.path.cv.error.min():.5g}, glmnet's {peer[2][0]:.5g}"
    work = f"{name}, {n:,} × {p:,}, {output_count} {noun}, 10 folds"
    row(work, elapsed, {"glmnet": peer and peer[0]}, note)


CASES = {
    "tall classes": partial(time_lasso, "multinomial", 5000, 100, 5),
    "wide classes": partial(time_lasso, "multinomial", 200, 5000, 4),
    "tall ungrouped": partial(time_lasso, "multinomial", 5000, 100, 5, False),
    "wide ungrouped": partial(time_lasso, "multinomial", 200, 5000, 4, False),
    "responses": partial(time_lasso, "gaussian", 10_000, 300, 5),
    "wide responses": partial(time_lasso, "gaussian", 200, 5000, 4),
    "small classes": time_glass,
}

if __name__ == "__main__":
    main(CASES)
