import warnings
from pathlib import Path

import pytest

import leanfit as lf
from leanfit.cli import main
from leanfit.cli.messages import MessageTranslator


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass `missing=`.", "Pass --missing."),
        ("The model's `family='binomial'` isn't set", "The model's --family binomial isn't set"),
        ("`n_jobs=2` or `header=False`", "--jobs 2 or --no-header"),
        ("`missing={'net pay': [-99, -98]}`", "--missing 'net pay=-99,-98'"),
        ("`missing='?'` or `sep=';'`", "--missing '?' or --sep ';'"),
        ("`size=3`, `method='split'`, `infer()`", "--select size=3, --infer-method split, --infer"),
        ("n_jobs must be a whole number", "--jobs must be a whole number"),
        ("`ax=` has no flag", "`ax=` has no flag"),
        ("bs(x, lower=2) has the level '`cv=3`'", "bs(x, lower=2) has the level '`cv=3`'"),
    ],
)
def test_translate_spells_keywords_as_flags(message, expected):
    assert MessageTranslator().translate(message) == expected


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("x,y\n1,2\n2,3\n?,9\n4,8\n", "--missing"),
        ("x,y\n1,2\n2,3\n3,?\n4,8\n", "--missing"),
        ("x,y\n1,no\n2,yes\n3,no\n4,yes\n", "--family binomial"),
    ],
    ids=["text_in_predictor", "text_in_response", "binary_response"],
)
def test_error_names_the_flag_that_resolves_it(text, flag, get_error):
    Path("data.csv").write_text(text)
    assert flag in get_error("lasso data.csv 'y ~ x' --cv 2")


def test_column_name_that_resembles_an_option_is_unchanged(get_error, run_command):
    rows = "".join(f"{name},{index}\n" for index, name in enumerate("abcdef"))
    Path("data.csv").write_text(f"family=single,y\n{rows}")
    assert "factor(`family=single`)" in get_error("ols data.csv 'y ~ .'")
    assert "y ~ factor(`family=single`)" in run_command(
        "ols data.csv 'y ~ factor(`family=single`)'"
    )


@pytest.mark.filterwarnings("always")
def test_warning_is_translated(monkeypatch, capsys, prestige):
    def load(name):
        warnings.warn("Try `n_jobs=1`.", stacklevel=1)
        return prestige

    monkeypatch.setattr(lf.datasets, "load", load)
    main(["ols", "@prestige", "prestige ~ income"])
    assert capsys.readouterr().err == "leanfit: Try --jobs 1.\n"


def test_printed_note_is_translated(run_command):
    output = run_command("stepwise @prestige 'prestige ~ income + women'")
    assert "--infer" in output
    assert "`" not in output
