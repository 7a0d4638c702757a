"""Results as text or as one JSON object. `results` has "fit", and may have other steps."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

import leanfit as lf
from leanfit.cli.inputs import get_translator
from leanfit.fitting.display import Summary
lazy from leanfit.storage.document import to_json_types

# The attributes that --json prints of a result that is not a Fit, if it has them.
_RESULT_ATTRIBUTES = ("n", "n_dropped", "selected", "best", "error", "adjusted", "se", "r2")


def format_text(results: Mapping[str, Any]) -> str:
    summaries: dict[str, Summary] = {name: result.describe() for name, result in results.items()}
    if "path" in summaries:  # omit what the Path's summary has already printed
        path, fit = summaries["path"], summaries["fit"]
        title, *facts = (fact for fact in fit.facts if fact not in path.facts)
        notes = [note for note in fit.notes if note not in path.notes]
        if "inference" in results:
            notes = [note for note in notes if "infer()" not in note]
        summaries["fit"] = replace(fit, title=title, facts=facts, notes=notes)
    return "\n\n".join(str(_translate_summary(summary)) for summary in summaries.values())


def _translate_summary(summary: Summary) -> Summary:
    translate = get_translator().translate
    facts, notes = list(map(translate, summary.facts)), list(map(translate, summary.notes))
    return replace(summary, facts=facts, notes=notes)


def format_json(command_name: str, results: Mapping[str, Any]) -> str:
    fit = results["fit"]
    fields: dict[str, Any] = {"method": command_name}
    if hasattr(fit, "design"):
        notes = [*fit.design.source.notes, *(results["path"].notes if "path" in results else ())]
        if hasattr(fit, "aliased"):  # the notes of an unpenalized fit, such as overdispersion
            notes += fit.describe().notes
        fields["formula"] = fit.design.encoding.formula.text
    else:
        notes = list(fit.describe().notes)
    fields["notes"] = list(map(get_translator().translate, notes))
    fields |= {name: getattr(fit, name) for name in _RESULT_ATTRIBUTES if hasattr(fit, name)}
    if isinstance(fit, lf.Fit):
        fields |= _serialize_fit(fit, results.get("path"))
    elif hasattr(fit, "span"):
        fields |= {"coef": {}, "span": fit.span, "df": fit.df, "path": fit.table.to_dict("records")}
    elif hasattr(fit, "table"):
        fields["table"] = _serialize_table(fit.table)
    if getattr(fit, "class_predictions", None) is not None:
        fields["confusion_table"] = _serialize_table(fit.compute_confusion_table())
    if (inference := results.get("inference")) is not None:
        names = ("method", "target", "covariance", "reason", "level")
        details = {name: getattr(inference, name) for name in names}
        fields["inference"] = details | {"table": _serialize_table(inference.table)}
    if "bootstrap" in results:
        fields["bootstrap"] = {"table": _serialize_table(results["bootstrap"].describe().table)}
    return json.dumps(to_json_types(fields))


def _serialize_fit(fit: Any, path: Any) -> dict[str, Any]:
    fields = {"coef": fit.coef.to_dict(), "criteria": fit.criteria, **fit.settings}
    if fit.encoding.output_names:
        fields["outputs"] = fit.encoding.output_names
    elif fit.encoding.classes:
        fields["event"] = fit.encoding.classes[1]
    if path is None:
        fields |= {"table": _serialize_table(fit.table), "aliased": fit.aliased}
        if hasattr(fit, "models"):
            fields |= {"se": fit.se.to_dict(), "is_exact": fit.is_exact}
            return fields | {"models": _serialize_table(fit.models)}
        return fields | {"separated": fit.separated}
    fields |= {"rule": str(fit.spec.rule), "path": path.table.to_dict("records")}
    if "optimal" in path.candidates.details:
        fields["optimal"] = path.optimal
    return fields


def _serialize_table(table: pd.DataFrame) -> Any:
    """An object by row label, or a list if the rows have no labels."""
    return table.to_dict("records" if isinstance(table.index, pd.RangeIndex) else "index")
