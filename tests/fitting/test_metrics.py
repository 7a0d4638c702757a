import numpy as np
import pytest
from sklearn import metrics
from support import as_table, close, read, regression

import leanfit as lf


def test_residuals_and_fitted_values_are_on_the_input_index(prestige):
    data = prestige.set_axis(prestige.index[::-1])
    for model in (
        lf.ols("prestige ~ income + type + offset(women)", data),
        lf.lasso("prestige ~ income + type", data, family="poisson").select("bic"),
        lf.loess("prestige ~ income", data),
    ):
        assert model.residuals.index.equals(data.index)
        close(model.fitted_values, model.predict(data))
        close(model.residuals, data["prestige"] - model.predict(data))


def test_weighted_metrics_equal_scikit_learns_after_load(rng, tmp_path):
    data = as_table(*regression(100)).assign(w=rng.uniform(1, 3, 100))
    fit, test = lf.ols("y ~ x0 + offset(x1)", data[:60], weights="w"), data[60:]
    fit.save(tmp_path / "model.json")
    scores = lf.load(tmp_path / "model.json").compute_metrics(test)
    assert scores == pytest.approx(fit.compute_metrics(test))
    for name, function in [
        ("r2", metrics.r2_score),
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
    ]:
        close(scores[name], function(test["y"], fit.predict(test), sample_weight=test["w"]))


def test_binomial_metrics_equal_scikit_learns():
    mroz = read("mroz")
    fit, test = lf.ridge("lfp ~ .", mroz[::2], family="binomial", lam=0.1).select(), mroz[1::2]
    scores, y, probability = fit.compute_metrics(test), test["lfp"] == "yes", fit.predict(test)
    close(scores["auc"], metrics.roc_auc_score(y, probability))
    close(scores["deviance"], 2 * metrics.log_loss(y, probability))
    close(scores["deviance_explained"], metrics.d2_log_loss_score(y, probability))
    assert np.isnan(fit.compute_metrics(test[y])["auc"])


def test_refit_validation_and_metrics_apply_the_remembered_read_options(tmp_path):
    training, other = tmp_path / "training.csv", tmp_path / "other.csv"
    training.write_text("x;y\n1,000;2\n2,000;5\n-99;1\n4,000;8\n")
    other.write_text("x;y\n1,000;3\n3,000;-99\n-99;9\n2,000;4\n5,000;9\n")
    clean = {"x": [1000, 2000, 5000], "y": [3, 4, 9]}
    path = lf.lasso("y ~ x", lf.read(training, missing=-99, thousands=","))
    fit = path.select(validation=other)
    assert fit.lam == path.select(validation=clean).lam
    assert fit.compute_metrics(other) == fit.compute_metrics(clean) | {"n_dropped": 2}
    fixed = path.select(lam=0.1)
    close(fixed.refit(other).coef, fixed.refit(clean).coef)
    assert np.isnan(fixed.refit(clean).predict({"x": [-99]})).all()


def test_cox_scores_under_frequency_weights_match_repeated_rows():
    lung = lf.datasets.load("lung").assign(count=lambda frame: 1 + frame.index % 3)
    repeated = lung.loc[lung.index.repeat(lung["count"])]
    formula, options = "Surv(time, status) ~ age + sex", {"family": "cox", "lam": [0.01]}
    path = lf.ridge(formula, lung, weights="count", weight_type="frequency", **options)
    expected = lf.ridge(formula, repeated, **options).validation_error(repeated)
    close(path.validation_error(lung), expected)
    close(path.select().compute_metrics(lung)["deviance"], expected[0])
