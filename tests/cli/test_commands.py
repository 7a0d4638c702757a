import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import as_table, close, read, regression

import leanfit as lf
from leanfit.cli.commands import COMMANDS

EXAMPLE_SPECS = [
    spec for spec in COMMANDS if spec.result_kind not in ("report", "prediction", "table")
]


@pytest.mark.parametrize("spec", EXAMPLE_SPECS, ids=lambda spec: spec.name)
def test_help_example_prints_text_and_json(spec, run_command):
    assert spec.example in run_command(f"{spec.name} --help")
    assert "dropped for missing values" in run_command(f"{spec.name} {spec.example}")
    assert json.loads(run_command(f"{spec.name} {spec.example} --json"))["n_dropped"] >= 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("lasso --cv 10", lambda *d: lf.lasso(*d, cv=10).select("cv")),
        ("lasso --select 1se --seed 3", lambda *d: lf.lasso(*d, cv=10, seed=3).select("1se")),
        (
            "ridge --lam 5 --no-standardize",
            lambda *d: lf.ridge(*d, lam=5, standardize=False).select(),
        ),
        (
            "lasso --select lam=9 --lower 0 --penalty-factor Hits=0",
            lambda *d: lf.lasso(*d, lower=0, penalty_factor={"Hits": 0}).select(lam=9),
        ),
        (
            "subsets --force-in League,Years",
            lambda *d: lf.best_subsets(*d, force_in=["League", "Years"]).select("bic"),
        ),
        ("pcr --cv 5 --repeats 2", lambda *d: lf.pcr(*d, cv=lf.folds(5, 2)).select("cv")),
        (
            "pls --holdout 0.25 --stratify League --no-intercept",
            lambda *d: lf.pls(*d, cv=lf.holdout(0.25, stratify="League"), intercept=False).select(),
        ),
        (
            "elastic-net --lam 9 --alpha 0.5,1",
            lambda *d: lf.elastic_net(*d, lam=9, alpha=[0.5, 1], cv=10).select("cv"),
        ),
        (
            "stepwise --direction both --criterion gcv",
            lambda *d: lf.stepwise(*d, direction="both", criterion="gcv").select("gcv"),
        ),
        (
            "average --search sample --n-draws 160 --seed 2 --force-in Runs",
            lambda *d: lf.average_models(*d, search="sample", n_draws=160, seed=2, force_in="Runs"),
        ),
        ("ols --weights Years", lambda *d: lf.ols(*d, weights="Years")),
    ],
)
def test_json_coefficients_equal_the_library_result(options, expected, run_command, hitters):
    result, fit = (
        json.loads(run_command(f"{options} @hitters 'Salary ~ .' --json")),
        expected("Salary ~ .", hitters),
    )
    assert result["n_dropped"] == 59
    assert result["coef"] == pytest.approx(fit.coef.to_dict())


def test_default_rule_on_wide_data_is_cross_validation(run_command):
    as_table(*regression(20, 30)).to_csv("wide.csv", index=False)
    assert "cross-validated" in json.loads(run_command("stepwise wide.csv 'y ~ .' --json"))["rule"]


def test_infer_equals_the_library_result(run_command):
    result = json.loads(
        run_command("subsets @ericksen 'undercount ~ .' --infer --level 0.9 --json")
    )
    expected = lf.best_subsets("undercount ~ .", read("ericksen")).select("bic").infer(level=0.9)
    close(pd.DataFrame(result["inference"]["table"]).T, expected.table)


def test_bootstrap_equals_the_library_result(run_command, prestige):
    result = json.loads(
        run_command("ols @prestige 'prestige ~ income' --bootstrap 30 --seed 2 --json")
    )
    expected = lf.ols("prestige ~ income", prestige).bootstrap(30, seed=2).coefs.std()
    close(pd.DataFrame(result["bootstrap"]["table"]).loc["sd"], expected)


def test_select_by_validation_file_equals_the_library_result(run_command, hitters):
    hitters[:200].to_csv("train.csv", index=False)
    hitters[200:].to_csv("test.csv", index=False)
    result = json.loads(
        run_command("stepwise train.csv 'Salary ~ .' --select validation=test.csv --json")
    )
    expected = lf.stepwise("Salary ~ .", hitters[:200]).select(validation=hitters[200:])
    assert result["selected"] == expected.selected


def test_cross_validate_equals_the_library_result(run_command, hitters):
    line = "cross-validate @hitters 'Salary ~ .' --method stepwise --select size=3 --cv 4 --json"
    expected = lf.cross_validate(lf.stepwise("Salary ~ .", hitters).select(size=3), cv=4)
    assert json.loads(run_command(line))["error"] == pytest.approx(expected.error)


def test_compare_with_groups_equals_the_library_result(run_command, hitters):
    formulas = ["Salary ~ Hits", "Salary ~ Hits + CRBI"]
    line = f"compare @hitters '{formulas[0]}' '{formulas[1]}' --cv 3 --groups Years --json"
    expected = lf.compare({name: name for name in formulas}, hitters, lf.folds(3, groups="Years"))
    close(pd.DataFrame(json.loads(run_command(line))["table"]).T, expected.table)


def test_tune_saves_the_best_fit(run_command, prestige):
    run_command("tune @prestige 'prestige ~ poly(income, k)' --grid k=1,2,3 --save model.json")
    expected = lf.tune("prestige ~ poly(income, k)", prestige, {"k": [1, 2, 3]}).fit
    close(lf.load("model.json").predict(prestige), expected.predict(prestige))


def test_report_flags_write_html(run_command, tmp_path):
    run_command("lasso @ericksen 'undercount ~ .' --cv 5 --infer --report one.html")
    assert "lf.lasso(" in (tmp_path / "one.html").read_text(encoding="utf-8")
    run_command("report @prestige 'prestige ~ education + income' --cv 3 -o all.html")
    assert "education" in (tmp_path / "all.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("lasso absent.csv 'y ~ .'", "no such file"),
        ("lasso @hiters 'y ~ .'", "Did you mean 'hitters'"),
        ("lasso @hitters 'salary ~ .'", "Did you mean 'Salary'"),
        ("lasso @hitters 'Salary ~ .' --select 1sd", "Did you mean '1se'"),
        ("lasso @hitters 'Salary ~ .' --lam ten", "--lam"),
        ("lasso @hitters 'Salary ~ .' --cv 2.5", "whole number"),
        ("lasso @hitters", "FORMULA"),
        ("laso", "No such command"),
        ("lasso @mroz 'lfp ~ .'", "binomial"),
        ("ols data.csv 'y ~ .' --save data.csv", "already used"),
        ("ols @hitters 'Salary ~ .' --save nowhere/model.json", "does not exist"),
        ("ridge @hitters 'y ~ .' --select validation=data.csv --save data.csv", "already used"),
        ("ols . 'y ~ .' --save data.csv", "already used"),
        ("ols data.csv 'y ~ .' --save .", "is a directory"),
        ("ols data.csv 'y ~ .' --cv 3 --holdout 0.2", "cannot be combined"),
        ("ols data.csv 'y ~ .' --header 1 --no-header", "cannot be combined"),
        ("ols data.csv 'y ~ .' --missing 9 --missing x=1", "not both"),
        ("ridge data.csv 'y ~ .' --select aic,bic", "one rule"),
        ("ridge data.csv 'y ~ .' --family binomal", "Did you mean 'binomial'"),
        ("compare data.csv 'y ~ .' --method laso", "Did you mean 'lasso'"),
        ("predict absent.json @hitters", "Cannot read"),
    ],
)
def test_invalid_input_gives_one_line_and_status_2(line, expected, get_error):
    Path("data.csv").write_text("x,y\n1,2\n2,3\n3,5\n")
    assert expected in get_error(line)


def list_imported_modules(*arguments):
    script = "import sys; from leanfit.cli import main; main(); print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, check=True
    )
    return set(process.stdout.decode(errors="replace").split())


def test_help_and_lasso_import_only_required_libraries():
    assert not {"numpy", "pandas", "numba"} & list_imported_modules("--help")
    optional_modules = {"matplotlib", "sklearn", "dask", "formulaic", "scipy.stats"}
    assert not optional_modules & list_imported_modules(
        "lasso", "@hitters", "Salary ~ .", "--cv", "10"
    )
