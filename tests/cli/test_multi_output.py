import io
import json

import numpy as np
import pandas as pd

import leanfit as lf


def test_multinomial_json_and_predictions_equal_the_library(run_command, prestige):
    formula, flags = "type ~ education + women", "--lam 0.05 --no-group-outputs --save model.json"
    output = run_command(f"lasso @prestige '{formula}' --family multinomial {flags} --json")
    fit = lf.lasso(formula, prestige, family="multinomial", lam=0.05, group_outputs=False).select()
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(output)["coef"]), fit.coef)
    table = pd.read_csv(io.StringIO(run_command("predict model.json @prestige")))
    assert table.columns.tolist() == ["probability_bc", "probability_prof", "probability_wc"]
    np.testing.assert_allclose(table, fit.predict(prestige))


def test_predict_writes_a_column_for_each_response(run_command, prestige):
    run_command("ols @prestige 'cbind(prestige, income) ~ education' --save model.json")
    table = pd.read_csv(io.StringIO(run_command("predict model.json @prestige")))
    expected = lf.ols("income ~ education", prestige).predict(prestige)
    np.testing.assert_allclose(table["prediction_income"], expected)
