import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import leanfit as lf
from leanfit.fitting.classification import ClassPredictions


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200).round(1), "w": rng.uniform(1, 9, 200)})
    return frame.assign(y=rng.binomial(1, 1 / (1 + np.exp(1 - 2 * frame.x))))


def validate(data, weights=None, **options):
    fit = lf.fit_glm("y ~ x", data, family="binomial", weights=weights)
    return lf.cross_validate(fit, **{"cv": 5} | options)


@pytest.mark.parametrize("weights", [None, "w"])
def test_curves_tables_and_losses_equal_scikit_learn(data, weights):
    result = validate(data, weights)
    y, p = data.y, result.predictions.round(13)  # averaging breaks ties by rounding
    options = {"sample_weight": None if weights is None else data.w / data.w.mean()}
    expected = metrics.roc_curve(y, p, drop_intermediate=False, **options)
    names = ["false_positive_rate", "true_positive_rate", "threshold"]
    np.testing.assert_allclose(result.compute_roc_curve()[names].T, expected)
    for threshold in (None, 0.2):
        expected = metrics.confusion_matrix(y, p >= (threshold or 0.5), **options)
        np.testing.assert_allclose(result.compute_confusion_table(threshold), expected)
    for loss, function in ("brier", metrics.brier_score_loss), ("log_loss", metrics.log_loss):
        assert validate(data, weights, loss=loss).error == pytest.approx(function(y, p, **options))


def test_calibration_bins_have_wilson_intervals(data):
    result = validate(data)
    curve = result.compute_calibration_curve(4)
    ordered = data.y.to_numpy()[np.argsort(result.predictions)]
    bins = np.split(ordered, curve.n.cumsum().to_numpy(int)[:-1])
    for row, y in zip(curve.itertuples(), bins, strict=True):
        interval = stats.binomtest(y.sum(), len(y)).proportion_ci(method="wilson")
        np.testing.assert_allclose([row.observed, row.lower, row.upper], [y.mean(), *interval])
    assert curve.n @ curve.predicted == pytest.approx(result.predictions.sum())


def test_repeats_count_each_row_once(data):
    result = validate(data, cv=lf.folds(5, repeats=4))
    np.testing.assert_allclose(result.compute_confusion_table().sum(axis=1), np.bincount(data.y))
    interval = stats.binomtest(data.y.sum(), 200).proportion_ci(method="wilson")
    np.testing.assert_allclose(result.compute_calibration_curve(1)[["lower", "upper"]], [interval])


@pytest.mark.parametrize("loss", ["brier", "log_loss", "auc", "misclassification"])
def test_counts_score_as_their_binary_rows(data, loss):
    data = data.assign(fold=np.arange(200) % 3)
    counts = data.groupby(["x", "fold"]).y.agg(["sum", "size"]).reset_index()
    fit = lf.fit_glm("cbind(sum, size - sum) ~ x", counts, family="binomial")
    result = lf.cross_validate(fit, cv=counts.fold, loss=loss)
    expected = validate(data, cv=data.fold, loss=loss)
    assert result.error == pytest.approx(expected.error)
    np.testing.assert_allclose(result.compute_confusion_table(), expected.compute_confusion_table())


def test_three_classes_get_one_curve_each():
    rng = np.random.default_rng(0)
    y, p = rng.integers(3, size=60), rng.dirichlet(np.ones(3), 60)
    predictions = ClassPredictions(
        ("a", "b", "c"), np.eye(3)[y], p[None], np.ones((1, 60)), np.ones(60)
    )
    expected = metrics.confusion_matrix(y, p.argmax(axis=1))
    np.testing.assert_allclose(predictions.compute_confusion_table(), expected)
    for code, (_, curve) in enumerate(predictions.compute_roc_curve().groupby("class")):
        area = np.trapezoid(curve.true_positive_rate, curve.false_positive_rate)
        assert area == pytest.approx(metrics.roc_auc_score(y == code, p[:, code]))
    with pytest.raises(lf.InputError, match="two classes"):
        predictions.compute_confusion_table(0.5)


def test_plots_show_the_tables(data):
    result = validate(data)
    roc, curve = result.compute_roc_curve(), result.compute_calibration_curve()
    np.testing.assert_allclose(result.plot().lines[1].get_ydata(), roc.true_positive_rate)
    np.testing.assert_allclose(
        list(result.plot("calibration").lines[1].get_ydata()), curve.observed
    )
    counts = [float(text.get_text()) for text in result.plot("confusion").texts]
    np.testing.assert_allclose(counts, result.compute_confusion_table().to_numpy().ravel())


def test_numeric_response_has_no_roc_curve(data):
    with pytest.raises(lf.InputError, match="need classes"):
        lf.cross_validate("w ~ x", data).compute_roc_curve()
