"""Several classes or responses through the public calls, against independent computations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn import metrics
from support import read

import leanfit as lf

RESPONSES = "cbind(undercount, crime) ~ minority + poverty + language"
CLASSES = "label ~ a + b + c"


@pytest.fixture(scope="module")
def classes():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.standard_normal((150, 3)), columns=list("abc"))
    eta = np.outer(frame["a"], [1, 0, -1]) + np.outer(frame["b"], [0, 1, 0])
    return frame.assign(label=np.array([7, 20, 100])[(eta + rng.gumbel(size=eta.shape)).argmax(1)])


@pytest.fixture(params=["gaussian", "multinomial"])
def problem(request, classes):
    arguments = (RESPONSES, read("ericksen")) if request.param == "gaussian" else (CLASSES, classes)
    return arguments, {"family": request.param}


def test_labels_are_in_level_order(classes):
    fit = lf.lasso(CLASSES, classes, family="multinomial", lam=0.01).select()
    assert fit.coef.columns.tolist() == ["7", "20", "100"]
    assert fit.coef.index.tolist() == ["Intercept", "a", "b", "c"]
    expected = fit.coef.columns[fit.predict(classes).argmax(axis=1)]
    assert fit.predict(classes, kind="class").tolist() == expected.tolist()
    np.testing.assert_allclose(fit.predict(classes).mean(axis=0)[2], (classes.label == 100).mean())


@pytest.mark.parametrize(("group_outputs", "ratio"), [(True, 2**0.5), (False, 1)])
def test_two_classes_equal_the_binomial_lasso(classes, group_outputs, ratio):
    pair = classes[classes.label < 100]
    options = {"family": "multinomial", "group_outputs": group_outputs}
    fit = lf.lasso(CLASSES, pair, lam=0.03 * ratio, **options).select()
    expected = lf.lasso(CLASSES, pair, lam=0.03, family="binomial").select()
    np.testing.assert_allclose(fit.coef["20"], expected.coef / 2, atol=1e-7)
    np.testing.assert_allclose(fit.coef["7"], -expected.coef / 2, atol=1e-7)


def test_ungrouped_responses_equal_separate_lassos():
    data = read("ericksen")
    fit = lf.lasso(RESPONSES, data, lam=0.7, group_outputs=False).select()
    expected = lf.lasso("crime ~ minority + poverty + language", data, lam=0.7).select()
    np.testing.assert_allclose(fit.coef["crime"], expected.coef, atol=1e-6)


def test_shifted_column_leaves_predictions_unchanged(problem):
    (formula, data), options = problem
    column = formula.split()[-1]
    shifted = data.assign(**{column: data[column] + 1e6})
    paths = [lf.lasso(formula, d, n_lam=8, relax=[0, 1], **options) for d in (data, shifted)]
    np.testing.assert_allclose(paths[1].predict(shifted), paths[0].predict(data), atol=1e-6)
    fits = [lf.fit_glm(formula, d, **options) for d in (data, shifted)]
    se = [fit.table["se"].filter(like=f": {column}") for fit in fits]
    np.testing.assert_allclose(*se, rtol=1e-6)


def test_cv_error_equals_a_loop_over_the_folds(problem):
    (formula, data), options = problem
    folds, lams = np.arange(len(data)) % 3, [0.2, 0.02]
    path = lf.elastic_net(formula, data, lam=lams, cv=folds, **options)
    expected = sum(
        lf.elastic_net(formula, data[folds != k], lam=lams, **options).validation_error(
            data[folds == k]
        )
        * np.mean(folds == k)
        for k in range(3)
    )
    np.testing.assert_allclose(path.table["cv_error"], expected, rtol=1e-7)
    result = lf.cross_validate(path.select(lam=0.02), cv=folds)
    assert result.error == pytest.approx(expected[1])
    assert result.predictions.shape == path.select(lam=0.02).predict(data).shape


def test_class_losses_equal_scikit_learn(classes):
    fit = lf.ridge(CLASSES, classes, family="multinomial", lam=0.1).select()
    scores, p, y = fit.compute_metrics(classes), fit.predict(classes), classes.label
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, p))
    assert scores["deviance"] == pytest.approx(2 * metrics.log_loss(y, p))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(y, p))
    labels = fit.predict(classes, kind="class").astype(int)
    assert scores["misclassification"] == pytest.approx(np.mean(labels != y))


def test_default_folds_are_stratified_by_class(classes):
    design = lf.ridge(CLASSES, classes, family="multinomial", lam=1).design
    (repeat,) = design.draw_repeats(lf.folds(5))
    assert np.ptp(pd.crosstab(repeat.fold_indices, classes.label).to_numpy(), axis=0).max() <= 1


@pytest.mark.parametrize("row_count", [1, 2])
def test_class_that_a_fold_lacks_gets_the_probability_of_half_a_row(classes, row_count):
    data, folds = classes.copy(), np.arange(150) % 3
    data.loc[[0, 3][:row_count], "label"] = 1
    fit = lf.lasso(CLASSES, data, family="multinomial", lam=[10, 0.02], relax=[0, 1], cv=folds)
    assert np.isfinite(fit.table["cv_error"]).all()
    held_out = lf.cross_validate(fit.select(index=0), cv=folds).predictions
    assert held_out[0, 0] == pytest.approx(0.5 / 100.5)
    held_out = lf.cross_validate(fit.select(index=1), cv=folds).predictions[folds == 0, 1:]
    expected = lf.lasso(CLASSES, data[folds > 0], family="multinomial", lam=0.02).select()
    np.testing.assert_allclose(
        held_out / held_out.sum(axis=1, keepdims=True), expected.predict(data[::3]), atol=1e-7
    )


def test_fully_relaxed_model_equals_the_unpenalized_fit(problem):
    (formula, data), options = problem
    path = lf.lasso(formula, data, n_lam=20, relax=1, **options)
    fit = path.select(size=2)
    expected = lf.fit_glm(f"{formula.split('~')[0]}~ {'+'.join(fit.selected)}", data, **options)
    np.testing.assert_allclose(fit.predict(data), expected.predict(data), atol=1e-7)
    assert expected.criteria["df"] == 4


def test_adaptive_lasso_weights_each_column_by_its_norm(problem):
    (formula, data), options = problem
    initial = lf.lasso(formula, data, lam=0, **options).select().coef.iloc[1:]
    factors = 1 / (np.linalg.norm(initial, axis=1) * data[initial.index].std().to_numpy())
    expected = lf.lasso(formula, data, lam=0.02, penalty_factor=factors, **options)
    path = lf.adaptive_lasso(formula, data, init="ols", lam=0.02, **options)
    np.testing.assert_allclose(path.coefs, expected.coefs, atol=1e-6)


def test_offset_is_subtracted_from_each_response():
    data = read("ericksen")
    X, Y, offset = data[["minority", "poverty"]], data[["undercount", "crime"]], data["language"]
    fit = lf.lasso(X, Y, offset=offset, lam=0.5).select()
    expected = lf.lasso(X, Y.sub(offset, axis=0), lam=0.5).select()
    pd.testing.assert_frame_equal(fit.coef, expected.coef)


@pytest.mark.parametrize(("covariance", "peer"), [("classical", "nonrobust"), ("HC0", "HC0")])
def test_multinomial_table_equals_statsmodels(classes, covariance, peer):
    fit = lf.fit_glm(CLASSES, classes, family="multinomial", covariance=covariance)
    X = sm.add_constant(classes[list("abc")]).to_numpy()
    expected = sm.MNLogit(classes.label.to_numpy(), X).fit(disp=0, cov_type=peer)
    assert fit.table.index[[0, -1]].tolist() == ["20: Intercept", "100: c"]
    np.testing.assert_allclose(fit.table["estimate"], expected.params.T.ravel(), atol=1e-8)
    np.testing.assert_allclose(fit.vcov, expected.cov_params(), atol=1e-8)
    assert fit.criteria["aic"] == pytest.approx(expected.aic)
    assert fit.criteria["bic"] == pytest.approx(expected.bic)


def test_class_counts_equal_their_single_rows(classes):
    data = classes.assign(a=classes.a.round())
    counts = pd.crosstab(data.a, data.label).set_axis(list("uvw"), axis=1).reset_index()
    fit = lf.fit_glm("cbind(u, v, w) ~ a", counts, family="multinomial")
    expected = lf.fit_glm("label ~ a", data, family="multinomial")
    np.testing.assert_allclose(fit.table, expected.table, atol=1e-7)


def test_separated_class_is_named_and_leaves_the_others_estimated(classes):
    data = classes.assign(c=(classes.label != 100) * (classes.c > 0) * 1)
    with pytest.warns(UserWarning, match="100: c"):
        fit = lf.fit_glm(CLASSES, data, family="multinomial")
    assert fit.separated == ["100: c"]
    assert fit.table["se"].drop("100: c").between(0.05, 1).all()
    with pytest.raises(lf.InputError, match="separated"):
        lf.lasso(CLASSES, data, family="multinomial", lam=0)


@pytest.mark.parametrize("covariance", ["classical", "HC1", "HC3", "CR1", "CR3", "HAC"])
def test_each_response_has_the_table_of_its_own_fit(covariance):
    data = read("ericksen").assign(group=np.arange(66) % 9)
    options = {"covariance": covariance, "weights": "highschool"}
    options |= {"CR": {"cluster": "group"}, "HA": {"time_order": True}}.get(covariance[:2], {})
    table = lf.ols(RESPONSES, data, **options).table
    expected = lf.ols("crime ~ minority + poverty + language", data, **options).table
    np.testing.assert_allclose(table.filter(like="crime: ", axis=0), expected, rtol=1e-7)


def test_default_inference_is_simultaneous_around_the_full_model(problem):
    (formula, data), options = problem
    fit = lf.lasso(formula, data, n_lam=20, **options).select(size=2)
    result = fit.infer()
    full = lf.fit_glm(formula, data, covariance="HC3", **options).table.loc[result.table.index]
    assert (result.method, len(result.table)) == ("full", 4)
    np.testing.assert_allclose(result.table["estimate"], full["estimate"])
    assert (result.table["upper"] > full["upper"]).all()
    split = fit.infer("split")
    terms = "+".join(split.selected)
    expected = lf.fit_glm(f"{formula.split('~')[0]}~ {terms}", data.iloc[split.held_out], **options)
    np.testing.assert_allclose(
        split.table["estimate"], expected.table["estimate"][split.table.index]
    )
    with pytest.raises(lf.InputError, match="one output only"):
        fit.infer("exact")


def test_bootstrap_sd_is_near_the_robust_standard_error(problem):
    (formula, data), options = problem
    fit = lf.fit_glm(formula, data, covariance="HC0", **options)
    bootstrap = fit.bootstrap(100)
    ratios = bootstrap.coefs.std()[fit.table.index] / fit.table["se"]
    assert ratios.between(0.7, 1.5).all()
    assert bootstrap.prediction_variance(data).shape == fit.predict(data).shape
    assert bootstrap.selection_frequency.tolist() == [1, 1, 1]


def test_sparse_columns_give_the_dense_cv_error(classes):
    X = classes[list("abc")].clip(lower=0).to_numpy()
    dense, other = (
        lf.lasso(given, classes.label, family="multinomial", n_lam=5, cv=3).table
        for given in (X, sparse.csr_array(X))
    )
    pd.testing.assert_frame_equal(dense, other, rtol=1e-6)


def test_saved_model_predicts_and_prints_the_same(problem, tmp_path):
    (formula, data), options = problem
    fit = lf.lasso(formula, data, n_lam=10, **options).select(size=2)
    fit.save(tmp_path / "model.json")
    loaded = lf.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.coef, fit.coef)
    np.testing.assert_allclose(loaded.predict(data), fit.predict(data))
    assert str(loaded) == str(fit)


def test_residual_plot_has_a_panel_for_each_output(problem):
    (formula, data), options = problem
    fit = lf.ridge(formula, data, lam=[1, 0.1], **options).select(index=1)
    titles = [panel.get_title("left") for panel in fit.plot("residuals")]
    assert titles == fit.coef.columns.tolist()
    labels = {label.get_text() for label in fit.plot("coef").get_yticklabels()}
    assert labels == {name for name in fit.flat_coef.index if "Intercept" not in name}


@pytest.mark.parametrize(
    ("function", "name"),
    [(lf.stepwise, "Stepwise"), (lf.pcr, "PCR"), (lf.loess, "Loess")],
)
def test_method_of_one_output_refuses_by_name(function, name):
    with pytest.raises(lf.InputError, match=f"{name} cannot take several outputs"):
        function("cbind(undercount, crime) ~ poverty", read("ericksen"))


@pytest.mark.parametrize(
    ("options", "message"), [({"lower": 0}, "`lower=`"), ({"offset": "c"}, "no effect")]
)
def test_option_without_meaning_for_classes_is_refused(classes, options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.lasso("label ~ a + b", classes, family="multinomial", **options)


@pytest.mark.parametrize("shape", [(40, 3), (12, 30)])
@pytest.mark.parametrize("scale", [1e-90, 1e90])
def test_coefficients_scale_with_the_responses(shape, scale):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal(shape).cumsum(axis=1), rng.standard_normal((shape[0], 2))
    Y = np.column_stack([Y, np.full(len(Y), 3.0)])  # a constant response gets no slope
    path, expected = lf.lasso(X, Y * scale, n_lam=8), lf.lasso(X, Y, n_lam=8)
    np.testing.assert_allclose(path.coefs / scale, expected.coefs, atol=1e-6)
    assert not expected.coefs.filter(like="y2: x").to_numpy().any()


def test_model_without_columns_predicts_the_mean(problem):
    (formula, data), options = problem
    formula = formula.split("~")[0] + "~ 1"
    for fit in lf.fit_glm(formula, data, **options), lf.lasso(formula, data, **options).select():
        np.testing.assert_allclose(fit.residuals.mean(), 0, atol=1e-9)
        assert "Intercept" in str(fit)


def test_refitted_encoding_gives_the_cv_error_of_a_loop():
    data, formula = read("ericksen"), "cbind(undercount, crime) ~ ns(poverty, 3) + city"
    folds = np.arange(66) % 2
    errors = [
        lf.lasso(formula, data[folds != k], lam=0.3).validation_error(data[folds == k])
        for k in range(2)
    ]
    assert lf.lasso(formula, data, lam=0.3, cv=folds).cv.error == pytest.approx(np.mean(errors))
