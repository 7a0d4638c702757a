"""The subcommands that cross-validate whole procedures: cross-validate, compare and report."""

from typing import Any

import click

import leanfit as lf
from leanfit.cli.calls import get_value, record_call
from leanfit.cli.commands import CommandSpec
from leanfit.cli.fitting import METHODS, fit_model
from leanfit.cli.formatting import format_json, format_text
from leanfit.cli.inputs import check_output_paths, open_data, resolve_folds
from leanfit.cli.signatures import FlagValues, get_keywords, select_arguments
from leanfit.errors import InputError, check_choice

DEFAULT_REPORT_PATH = "report.html"


def run_report(values: FlagValues) -> None:
    values = {"output": DEFAULT_REPORT_PATH, **resolve_folds(values)}
    check_output_paths([values["output"]], values["file"])
    data = open_data(values["file"], values)
    keywords = select_arguments(lf.report, values)
    report = record_call("lf", lf.report, values["formula"], data, source=data.source, **keywords)
    click.echo(f"{format_text({'fit': report.value})}\n\nThe page is {values['output']}")


def run_comparison(spec: CommandSpec, values: FlagValues) -> None:
    """Cross-validate each combination of a formula and a method."""
    methods = _get_methods(values)
    is_comparison = spec.result_kind == "comparison"
    if len(methods) > 1 and not is_comparison:
        raise InputError("cross-validate takes one --method; use 'leanfit compare' for several.")
    formulas = values["formula"] if is_comparison else [values["formula"]]
    # Inner folds must respect --groups, and `.` must leave out the columns that the folds name.
    names_columns = any(isinstance(values.get(name), str) for name in ("groups", "stratify", "cv"))
    has_column_folds = names_columns and values.get("cv") != "loo"
    data, values = open_data(values["file"], values).value, resolve_folds(values)
    inner_values = dict(values)
    if not has_column_folds:
        inner_values.pop("cv", None)
    models: dict[str, Any] = {}
    for formula in formulas:
        for method in methods:
            name = f"{method.name}: {formula}" if "method" in values else formula
            models[name] = fit_model(method, formula, data, inner_values)["fit"].value
    keywords = {k: get_value(v) for k, v in select_arguments(spec.function, values).items()}
    if "test" in keywords:
        keywords["test"] = open_data(keywords["test"], values).value
    subject = models if is_comparison else next(iter(models.values()))
    results = {"fit": spec.function(subject, data, **keywords)}
    click.echo(format_json(spec.name, results) if values.get("json") else format_text(results))


def _get_methods(values: FlagValues) -> list[CommandSpec]:
    specs = {spec.name: spec for spec in METHODS}
    methods = [
        specs[check_choice("--method", name, specs)] for name in values.get("method", ["ols"])
    ]
    needs_family = values.get("family", "gaussian") != "gaussian"
    for method in methods:
        if needs_family and "family" not in get_keywords(method.function):
            raise InputError(f"--method {method.name} does not support --family.")
    if "select" in values and all(method.result_kind != "path" for method in methods):
        raise InputError("--select needs a --method with several candidates, such as lasso.")
    return methods
