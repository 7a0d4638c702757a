import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_squared_error, r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import close

import leanfit as lf


@pytest.fixture
def data(prestige):
    table = prestige[["prestige", "income", "education", "type"]].dropna().reset_index(drop=True)
    return table.assign(income=table["income"].mask(table.index % 5 == 0))


def make_raw_pipeline():
    steps = (SimpleImputer(strategy="median"), ["income"]), (OneHotEncoder(), ["type"])
    return make_pipeline(make_column_transformer(*steps), LinearRegression())


def make_numeric_pipeline():
    return make_pipeline(SimpleImputer(strategy="median"), LinearRegression())


def test_pipeline_gets_the_raw_columns_with_their_gaps(data):
    X, y, labels = data.drop(columns="prestige"), data["prestige"], np.arange(len(data)) % 4
    expected = cross_val_predict(make_raw_pipeline(), X, y, cv=PredefinedSplit(labels))
    close(lf.cross_validate(make_raw_pipeline(), (X, y), labels).predictions, expected)
    result = lf.cross_validate(make_raw_pipeline(), data, labels, formula="prestige ~ .")
    close(result.predictions, expected)
    close(result.model.predict(data), make_raw_pipeline().fit(X, y).predict(X))


def test_numeric_pipeline_gets_encoded_columns_with_their_gaps(data):
    y, labels = data["prestige"], np.arange(len(data)) % 4
    X = np.column_stack([np.log(data["income"]), data["type"] == "prof", data["type"] == "wc"])
    expected = cross_val_predict(make_numeric_pipeline(), X, y, cv=PredefinedSplit(labels))
    for rows, formula in ((X, y), None), (data, "prestige ~ log(income) + type"):
        result = lf.cross_validate(make_numeric_pipeline(), rows, labels, formula=formula)
        close(result.predictions, expected)


@pytest.mark.parametrize("impute", [False, True])
@pytest.mark.parametrize("formula", ["prestige ~ .", "prestige ~ income + offset(education)"])
def test_estimator_that_refuses_gaps_gets_the_rows_of_least_squares(formula, impute, data):
    result = lf.cross_validate(LinearRegression(), data, formula=formula, impute=impute)
    close(result.predictions, lf.cross_validate(formula, data, impute=impute).predictions)


def test_failing_pipeline_reports_its_error_on_the_raw_columns(data):
    with pytest.raises(lf.InputError, match=r"raw columns \(.*column"):
        lf.cross_validate(make_raw_pipeline(), data, formula="prestige ~ income + education")


def test_test_scores_use_the_rows_that_every_model_can_predict(data):
    training, test = data[::2], data[1::2]
    models = {"linear": "prestige ~ income", "pipeline": make_raw_pipeline()}
    comparison = lf.compare(models, training, 3, formula="prestige ~ .", test=test)
    training, test = training.dropna(), test.dropna()
    pipeline = make_raw_pipeline().fit(training, training["prestige"])
    for name, model in {"linear": lf.ols(models["linear"], training), "pipeline": pipeline}.items():
        expected = [
            f(test["prestige"], model.predict(test)) for f in (mean_squared_error, r2_score)
        ]
        close(comparison.table.loc[name, ["test_error", "test_r2"]], expected)
    assert f"{len(test)} of 49 test rows" in str(comparison)
