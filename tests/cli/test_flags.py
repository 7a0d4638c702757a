import inspect
import json
from annotationlib import Format

import click
import pytest

import leanfit as lf
from leanfit.cli import leanfit
from leanfit.cli.commands import COMMANDS
from leanfit.cli.parsers import parse_missing_codes
from leanfit.cli.signatures import make_options
from leanfit.families import FAMILIES

# Arguments that are positional in the command, or exist only for Python objects.
EXEMPT_PARAMETERS = {"self", "formula", "data", "y", "new", "model", "models", "source"}
EXPECTED_SPELLINGS = {
    "n_jobs": "--jobs",
    "folds.k": "--cv",
    "holdout.fraction": "--holdout",
    "infer.method": "--infer-method",
    "bootstrap.n": "--bootstrap",
    "report.path": "--output",
    "read.path": "file",
    "load.path": "model",
}
# The public calls that are a step of a subcommand.
STEPS = [
    ("lasso", lf.read),
    ("lasso", lf.folds),
    ("lasso", lf.holdout),
    ("lasso", lf.Fit.infer),
    ("lasso", lf.Fit.bootstrap),
    ("predict", lf.load),
    ("predict", lf.Fit.predict),
]
CALLS = [(spec.name, spec.function) for spec in COMMANDS if spec.name != "predict"] + STEPS


def test_every_public_function_is_reachable_from_a_subcommand():
    public_functions = set(filter(inspect.isfunction, (getattr(lf, name) for name in lf.__all__)))
    assert public_functions <= {function for _, function in CALLS}


@pytest.mark.parametrize(
    ("name", "function"), CALLS, ids=lambda value: getattr(value, "__name__", value)
)
def test_every_keyword_has_a_documented_flag(name, function):
    command = leanfit.commands[name]
    parameters = command.get_params(click.Context(command))
    by_spelling = {spelling: parameter for parameter in parameters for spelling in parameter.opts}
    keywords = inspect.signature(function, annotation_format=Format.STRING).parameters
    for keyword in keywords.keys() - EXEMPT_PARAMETERS:
        spelling = EXPECTED_SPELLINGS.get(keyword, f"--{keyword.replace('_', '-')}")
        parameter = by_spelling[EXPECTED_SPELLINGS.get(f"{function.__name__}.{keyword}", spelling)]
        assert isinstance(parameter, click.Argument) or parameter.help.partition("[default")[0]


def test_keyword_without_table_entry_gets_a_flag_from_its_signature_and_docstring():
    def fit_toy(formula, data, *, shape: str = "flat", step_count: int = 3, warm: bool = True):
        """Fit a toy model.

        Parameters
        ----------
        shape : {"flat", "steep"}, default "flat"
            The penalty's shape; see `lam=`.
        """

    command = click.Command("toy", params=make_options([fit_toy]))
    context = command.make_context("toy", ["--shape", "7", "--step-count", "2", "--no-warm"])
    assert context.params == {"shape": "7", "step_count": 2, "warm": False}
    assert "--shape flat|steep The penalty's shape; see --lam. [default: flat]" in " ".join(
        command.get_help(context).split()
    )


def test_registered_family_needs_no_command_line_change(run_command, monkeypatch):
    class CountFamily(type(FAMILIES["poisson"])):
        name = "count"

    monkeypatch.setitem(FAMILIES, "count", CountFamily())
    line = "ridge @hitters 'Years ~ Hits' --lam 0.1 --json --family"
    expected = json.loads(run_command(f"{line} poisson"))["coef"]
    assert json.loads(run_command(f"{line} count"))["coef"] == pytest.approx(expected)
    assert "count" in make_options(["family"])[0].help


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-99,?", ["-99", "?"]),
        ("age=-99,-98,net income=?", {"age": ["-99", "-98"], "net income": ["?"]}),
        ("region=", {"region": [""]}),
        ("=NA()", ["=NA()"]),
    ],
)
def test_missing_codes_parse_as_list_or_by_column(text, expected):
    assert parse_missing_codes(text) == expected


@pytest.mark.parametrize("flag", ["--no-header", "--header none"])
def test_headerless_file_keeps_its_first_row(flag, run_command, tmp_path):
    (tmp_path / "data.csv").write_text("1,3\n2,5\n4,9\n")
    result = json.loads(run_command(f"ols data.csv 'column_2 ~ .' {flag} --json"))
    assert result["n"] == 3
    assert result["coef"] == pytest.approx({"Intercept": 1, "column_1": 2})
