"""The subcommands that call one function on FILE and FORMULA."""

from typing import Any

import click

import leanfit as lf
from leanfit.cli.calls import RecordedValue, get_value, record_call
from leanfit.cli.commands import COMMANDS, CommandSpec
from leanfit.cli.formatting import format_json, format_text
from leanfit.cli.inputs import (
    check_output_paths,
    connect_to_scheduler,
    get_read_options,
    open_data,
    resolve_folds,
)
from leanfit.cli.signatures import FlagValues, get_keywords, select_arguments
from leanfit.data.folds import as_folds
from leanfit.data.options import DEFAULT_OPTIONS
from leanfit.data.streaming import can_stream_fit
from leanfit.families import get_family
from leanfit.families.scorers import make_scorer
lazy from leanfit.reports import report_for

DEFAULT_FOLD_COUNT = 10
# The subcommands whose result is a model.
METHODS = [spec for spec in COMMANDS if spec.result_kind in ("path", "fit", "smoother")]


def run_method(spec: CommandSpec, values: FlagValues) -> None:
    input_paths = [values["file"]]
    if "validation" in values.get("select", ()):
        input_paths.append(str(values["select"]["validation"]))
    check_output_paths([values.get("save"), values.get("report")], *input_paths)
    values = resolve_folds(values)
    with connect_to_scheduler(values.get("scheduler")):
        data = open_data(values["file"], values, _can_stream(spec, values))
        steps = fit_model(spec, values["formula"], data.value, values)
    fit = steps["fit"].value
    if spec.result_kind in ("path", "fit"):
        for name, method in ("inference", fit.infer), ("bootstrap", fit.bootstrap):
            if _is_requested(method.__func__, spec, values):
                keywords = select_arguments(method.__func__, values)
                steps[name] = record_call("fit", method, **keywords)
    results = {name: step.value for name, step in steps.items()}
    if "save" in values:
        model = fit.fit if spec.result_kind == "tuning" else fit
        model.save(values["save"], **select_arguments(lf.Fit.save, values))
    if "report" in values:
        script = _format_script(data, steps)
        report_for(fit, values["report"], inference=results.get("inference"), code=script)
    click.echo(format_json(spec.name, results) if values.get("json") else format_text(results))


def fit_model(
    spec: CommandSpec, formula: str, data: Any, values: FlagValues
) -> dict[str, RecordedValue]:
    """The result as "fit", after the "path" that it was selected from, if there is one."""
    keywords = select_arguments(spec.function, values)

    def call_function(**defaults: Any) -> RecordedValue:
        arguments = formula, RecordedValue(data, "data")
        return record_call("lf", spec.function, *arguments, **defaults | keywords)

    if spec.result_kind != "path":
        return {"fit": call_function()}
    selection = dict(values.get("select") or _get_default_selection(spec, keywords))
    uses_cv = selection.get("rule") in ("cv", "1se")
    path = call_function(cv=DEFAULT_FOLD_COUNT) if uses_cv else call_function()
    if "select" not in values and not uses_cv:
        # One λ may leave several candidates, and training criteria mislead when p >= n.
        needs_cv = len(path.value) > 1 if "lam" in selection else path.value.is_underdetermined
        if needs_cv:
            path, selection = call_function(cv=DEFAULT_FOLD_COUNT), {"rule": "cv"}
    if "validation" in selection:
        validation_path = str(selection["validation"])
        read_options = get_read_options(values)
        selection["validation"] = record_call("lf", lf.read, validation_path, **read_options)
    rule = [selection.pop("rule")] if "rule" in selection else []
    return {"path": path, "fit": record_call("path", path.value.select, *rule, **selection)}


def _get_default_selection(spec: CommandSpec, keywords: FlagValues) -> dict[str, Any]:
    if "cv" in keywords:
        return {"rule": "cv"}
    if isinstance(keywords.get("lam"), float):
        return {"lam": keywords["lam"]}
    if keywords.get("direction") == "both":
        return {"rule": keywords.get("criterion", get_keywords(spec.function)["criterion"].default)}
    return {"rule": spec.default_rule}


def _can_stream(spec: CommandSpec, values: FlagValues) -> bool:
    """Whether the moments of the rows suffice for all that the flags request."""
    if spec.result_kind not in ("path", "fit") or "bootstrap" in values:
        return False
    scorer = make_scorer(values.get("loss"), get_family(values.get("family", "gaussian")))
    folds = as_folds(get_value(values["cv"])) if "cv" in values else None
    return can_stream_fit(values["formula"], scorer, DEFAULT_OPTIONS.with_arguments(values), folds)


def _is_requested(method: Any, spec: CommandSpec, values: FlagValues) -> bool:
    """Whether a flag that only this method of Fit has was given, such as --infer or --level."""
    own_flags = {method.__name__, *get_keywords(method)} - get_keywords(spec.function).keys()
    return not own_flags.isdisjoint(values)


def _format_script(data: RecordedValue, steps: dict[str, RecordedValue]) -> str:
    lines = ["import leanfit as lf", "", f"data = {data.source}"]
    for name, step in steps.items():
        lines.append(f"{name} = {step.source}")
        if name != "path":
            lines.append(f"print({name})")
    return "\n".join(lines)
