"""The parameters and the callback of a subcommand, by the kind of its result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

import leanfit as lf
from leanfit.cli.commands import CommandSpec
from leanfit.cli.fitting import run_method
from leanfit.cli.inputs import get_translator
from leanfit.cli.signatures import FlagValues, get_keywords, make_options
lazy from leanfit.cli.comparing import run_comparison, run_report
lazy from leanfit.cli.predicting import run_prediction
lazy from leanfit.cli.tables import run_table
lazy from leanfit.storage.saved_model import SavedModel

type FlagSource = Callable[..., Any] | str


def list_flag_sources(spec: CommandSpec) -> list[FlagSource]:
    """The functions whose keywords a subcommand offers, and its other flags, in help order."""
    read_flags: list[FlagSource] = [lf.read, "no_header"]
    if spec.result_kind == "table":
        return ["headings", "output", "format", spec.function]
    if spec.result_kind == "prediction":
        column_flags: list[FlagSource] = ["id", "probabilities", SavedModel.predict, "interval"]
        return ["output", "json", *column_flags, SavedModel.predict_interval, "times", *read_flags]
    own_flags: list[FlagSource] = [spec.function]
    if "cv" in get_keywords(spec.function):
        own_flags += [lf.folds, lf.holdout]
    save_flags: list[FlagSource] = ["save", lf.Fit.save]
    fit_flags: list[FlagSource] = ["infer", lf.Fit.infer, lf.Fit.bootstrap, *save_flags]
    match spec.result_kind:
        case "path":
            own_flags = ["select", *own_flags, *fit_flags, "report", "scheduler"]
        case "fit":
            own_flags += [*fit_flags, "report", "scheduler"]
        case "tuning":
            own_flags += save_flags
        case "smoother":
            own_flags += [*save_flags, "report"]
        case "validation" | "comparison":
            own_flags = ["method", "select", "family", *own_flags]
        case "report":
            return [*own_flags, *read_flags]
    return [*own_flags, "json", *read_flags]


def make_runner(spec: CommandSpec) -> tuple[list[click.Parameter], Callable[..., None]]:
    """The click parameters of `spec`, and the callback that receives their values."""
    run: Callable[[FlagValues], None]
    arguments = [click.Argument(["file"]), click.Argument(["formula"])]
    match spec.result_kind:
        case "prediction":
            run, arguments = run_prediction, [click.Argument(["model"]), click.Argument(["file"])]
        case "table":
            run, arguments = run_table, [click.Argument(["models"], nargs=-1, required=True)]
        case "report":
            run = run_report
        case "validation" | "comparison":
            run = partial(run_comparison, spec)
            formula_count = -1 if spec.result_kind == "comparison" else 1
            arguments[1] = click.Argument(["formula"], nargs=formula_count, required=True)
        case _:
            run = partial(run_method, spec)
    options = make_options(list_flag_sources(spec))

    def invoke_runner(**values: Any) -> None:
        get_translator().flag_names.update(option.name for option in options if option.name)
        run({name: value for name, value in values.items() if value is not None})

    return [*arguments, *options], invoke_runner
