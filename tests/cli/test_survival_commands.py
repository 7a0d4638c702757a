import pandas as pd
from support import close, read

import leanfit as lf

FORMULA = "Surv(time, status) ~ age + ph.ecog + strata(sex)"


def test_predict_times_equals_predict_survival(run_command):
    output = run_command(f"glm @lung '{FORMULA}' --family cox --ties breslow --save model.json")
    assert "hazard_ratio" in output and "Breslow" in output
    run_command("predict model.json @lung --times 90,365.5 -o out.csv")
    table, lung = pd.read_csv("out.csv"), read("lung")
    fit = lf.fit_glm(FORMULA, lung, family="cox", ties="breslow")
    assert table.columns.tolist() == ["survival_90", "survival_365.5"]
    close(table, fit.predict_survival(lung, [90, 365.5]))


def test_survival_response_without_the_family_names_the_flag(get_error):
    assert "--family cox" in get_error(f"lasso @lung '{FORMULA}'")
