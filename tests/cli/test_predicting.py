import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import close

import leanfit as lf
from leanfit.cli import main


@pytest.fixture
def predict_file(run_command):
    """Fit `y ~ x` to one text and predict another."""

    def fit_and_predict(training_text, fit_flags, new_text, predict_flags=""):
        Path("train.csv").write_text(training_text)
        Path("new.csv").write_text(new_text)
        run_command(f"ols train.csv 'y ~ x' {fit_flags} --save model.json")
        output = run_command(f"predict model.json new.csv {predict_flags}")
        return np.array(output.split()[1:], float)

    return fit_and_predict


def test_csv_and_json_equal_the_library_predictions(run_command, prestige):
    run_command("ols @prestige 'prestige ~ ns(income, 3) + type' --save model.json")
    expected = lf.ols("prestige ~ ns(income, 3) + type", prestige).predict(prestige)
    run_command("predict model.json @prestige -o out.csv")
    close(pd.read_csv("out.csv")["prediction"], expected)
    close(json.loads(run_command("predict model.json @prestige --json"))["predictions"], expected)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("x,y\nNA,1\nNA,3\nEU,5\nEU,7\n", "--missing ?", [2, 2, 6, 6]),
        ("x,y\n1,2\n2,4\n?,5\n4,8\n", "--missing ?", [2, 4, np.nan, 8]),
        ("x,y\n1,2\n2,4\n-99,5\n4,8\n", "--missing -99", [2, 4, np.nan, 8]),
        ("x,y\n1,2\n2,4\n8,5\n4,8\n", "--missing x=8 --missing y=1", [2, 4, np.nan, 8]),
        ("x;y\n1,000;2\n2,000;4\n4,000;8\n", "--thousands ,", [2, 4, 8]),
    ],
)
def test_saved_read_options_apply(text, flags, expected, is_streamed, predict_file, monkeypatch):
    monkeypatch.setattr("leanfit.data.sources.LARGEST_IN_MEMORY", 0 if is_streamed else 2**28)
    close(predict_file(text, flags, text), expected)


@pytest.mark.parametrize(
    ("fit_flags", "predict_flags", "expected"),
    [
        ("--missing -99", "--missing 3", [-198, np.nan]),
        ("--missing -99", "--missing z=3", [np.nan, 6]),
        ("--missing x=-99,y=0", "", [np.nan, 6]),
        ("--missing -99 --thousands ,", "--decimal ,", [np.nan, 6]),
    ],
)
def test_flags_override_saved_read_options(fit_flags, predict_flags, expected, predict_file):
    training_text, new_text = "x,y\n1,2\n2,4\n-99,5\n4,8\n", "x;z\n-99;1\n3;3\n"
    close(predict_file(training_text, fit_flags, new_text, predict_flags), expected)


def test_kind_class_writes_quoted_labels_that_stay_text(run_command):
    frame = pd.DataFrame({"x": [1, 2, 8, 9, None], "y": ["=A1", "=A1", "a,b", "a,b", "a,b"]})
    lf.ridge("y ~ x", frame, family="binomial", lam=0.1).select().save("model.json")
    frame.to_csv("new.csv", index=False)
    lines = run_command("predict model.json new.csv --kind class").split()
    assert lines == ["prediction", "'=A1", "'=A1", '"a,b"', '"a,b"', "NaN"]


def test_offset_flag_supplies_an_array_offset(run_command, get_error, prestige):
    fit = lf.ols("prestige ~ income", prestige, offset=prestige["women"].to_numpy())
    fit.save("model.json")
    assert "--offset" in get_error("predict model.json @prestige")
    output = run_command("predict model.json @prestige --offset women --json")
    close(json.loads(output)["predictions"], fit.predict(prestige, prestige["women"]))


@pytest.mark.skipif(os.name != "posix", reason="requires FIFOs")
def test_output_to_fifo_is_delivered(predict_file):
    os.mkfifo("output")
    with open(os.open("output", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        predict_file("x,y\n1,2\n2,4\n4,8\n", "", "x\n3\n5\n", "-o output")
        close(pd.read_csv(reader)["prediction"], [6, 10])
    assert Path("output").is_fifo()


@pytest.mark.skipif(os.name != "posix", reason="requires /dev/fd")
def test_model_is_read_from_a_pipe(run_command, prestige):
    fit, (read_end, write_end) = lf.ols("prestige ~ income", prestige), os.pipe()
    fit.save(f"/dev/fd/{write_end}")
    os.close(write_end)
    run_command(f"predict /dev/fd/{read_end} @prestige -o out.csv")
    os.close(read_end)
    close(pd.read_csv("out.csv")["prediction"], fit.predict(prestige))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_id_columns_are_copied_verbatim_and_stay_text(is_streamed, run_command, monkeypatch):
    monkeypatch.setattr("leanfit.data.sources.LARGEST_IN_MEMORY", 0 if is_streamed else 2**28)
    monkeypatch.setattr("leanfit.data.sources.PARTITION_SIZE", 40)
    lf.ols("y ~ x", {"x": [1, 2, 4], "y": [2, 4, 8]}).save("model.json")
    ids = ["007", "12345678901234567891", "NA", "", "=1+1", "a;@b", "-5", "1.50"]
    table = pd.DataFrame({"=key": ids, "x": [f"{number}.50" for number in range(8)]})
    table.to_csv("new.csv", index=False)
    run_command("predict model.json new.csv --id =key --id x -o out.csv")
    output = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert output["'=key"].tolist() == [*ids[:4], "'=1+1", *ids[5:]]
    assert output["x"].tolist() == table["x"].tolist()
    assert '"a;@b"' in Path("out.csv").read_text()
    close(output["prediction"], 2 * np.arange(8) + 1)


def test_interval_flags_equal_the_library(run_command, get_error, prestige):
    run_command("ols @prestige 'log(prestige) ~ income' --save model.json")
    fit = lf.ols("log(prestige) ~ income", prestige)
    run_command("predict model.json @prestige --level 0.8 --kind original -o out.csv")
    close(pd.read_csv("out.csv"), fit.predict_interval(prestige, 0.8, kind="original"))
    output = run_command("predict model.json @prestige --interval-method normal --json")
    table = pd.DataFrame(json.loads(output)["predictions"])
    close(table, fit.predict_interval(prestige, method="normal"))
    assert "--interval-method normal" in get_error("predict model.json @prestige --level 0.999")
    run_command("ols @prestige 'prestige ~ income' --save model.json --no-intervals")
    assert "--intervals" in get_error("predict model.json @prestige --interval")


def test_probabilities_flag_adds_a_column_for_each_class(run_command, prestige):
    fit = lf.fit_glm("I(women > 20) ~ income", prestige, family="binomial")
    fit.save("model.json")
    run_command("predict model.json @prestige --kind class --probabilities -o out.csv")
    output = pd.read_csv("out.csv")
    assert output.columns.tolist() == ["prediction", "probability_0", "probability_1"]
    close(output["probability_1"], fit.predict(prestige))
    close(output["probability_0"], 1 - fit.predict(prestige))


def test_rows_with_nan_are_counted_by_cause_across_partitions(
    tmp_path, monkeypatch, capsys, prestige
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("leanfit.data.sources.LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr("leanfit.data.sources.PARTITION_SIZE", 16)
    lf.ols("prestige ~ income + type", prestige).save("model.json")
    Path("new.csv").write_text("income,type\n1,bc\nNA,wc\n3,new\n4,bc\nNA,bc\n6,wc\n")
    main(["predict", "model.json", "new.csv", "--unseen", "nan"])
    stdout, stderr = capsys.readouterr()
    assert stdout.count("NaN") == 3
    assert stderr == (
        "leanfit: 3 of 6 rows got NaN: 2 with a missing 'income', "
        "1 with an unseen level of 'type'.\n"
    )


def test_saved_smoother_predicts(run_command, prestige):
    run_command("loess @prestige 'prestige ~ income' --save model.json")
    output = run_command("predict model.json @prestige --json")
    close(
        json.loads(output)["predictions"], lf.loess("prestige ~ income", prestige).predict(prestige)
    )


def test_saved_smoother_keeps_its_tolerance(run_command):
    run_command("loess @prestige 'prestige ~ income + women' --tolerance 0 --save model.json")
    assert lf.load("model.json").tolerance == 0


def test_compare_scores_the_test_file(run_command, prestige):
    prestige[::3].to_csv("test.csv", index=False)
    output = run_command("compare @prestige 'prestige ~ income' --test test.csv --json")
    expected = lf.ols("prestige ~ income", prestige).compute_metrics(prestige[::3])["mse"]
    close(json.loads(output)["table"]["prestige ~ income"]["test_error"], expected)


@pytest.mark.parametrize(
    ("formula", "family", "header"),
    [
        ("type ~ income", "multinomial", "probability_bc,probability_prof,probability_wc"),
        ("cbind(women, prestige) ~ income", "gaussian", "prediction_women,prediction_prestige"),
    ],
)
def test_several_outputs_get_a_column_each(formula, family, header, run_command, prestige):
    fit = lf.ridge(formula, prestige, family=family, lam=0.1).select()
    fit.save("model.json")
    run_command("predict model.json @prestige -o out.csv")
    output = pd.read_csv("out.csv")
    assert ",".join(output) == header
    close(output, fit.predict(prestige))
