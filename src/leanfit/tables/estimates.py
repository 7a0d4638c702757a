"""What a table shows of one Fit, loaded model or Inference, in one common form."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leanfit.data.encoding import Encoding
from leanfit.fitting.display import Summary
from leanfit.fitting.linear_model import LinearModel
from leanfit.inference import Inference
from leanfit.selection.effects import Effect
from leanfit.storage.saved_model import SavedModel

type TableSource = LinearModel | SavedModel | Inference | Effect

STATISTICS = ["estimate", "se", "p_value", "lower", "upper"]
_MEASURE_LABELS = {
    "r2": "R²", "adj_r2": "Adjusted R²", "deviance": "Deviance", "aic": "AIC", "bic": "BIC",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class ModelEstimates:
    table: pd.DataFrame  # STATISTICS by coefficient; NaN where one is not valid
    encoding: Encoding
    n: int
    measures: dict[str, float]  # by label
    note: str  # on the selection and the covariance
    level: float = 0.95
    is_adjusted: bool = False  # whether the p-values and intervals allow for a selection


def extract_estimates(name: str, model: TableSource) -> dict[str, ModelEstimates]:
    """The table's columns for `model`, by heading: one, or one for each of several outputs."""
    if isinstance(model, Effect):
        note = f"{model.describe_controls()} Standard errors: {model.covariance}."
        encoding = model.design.encoding
        return {name: ModelEstimates(model.table, encoding, model.n, {}, note, model.level)}
    estimates = _from_inference(model) if isinstance(model, Inference) else _from_fit(model)
    table = estimates.table
    if table.index.nlevels == 1:
        return {name: estimates}
    return {
        f"{name}: {output}": replace(estimates, table=part.droplevel(0))
        for output, part in table.groupby(level=0, sort=False)
    }


def _from_fit(model: LinearModel | SavedModel) -> ModelEstimates:
    # A saved model keeps its tests in its summary, so a Fit is read from its own summary too.
    summary, encoding = model.describe(), model.encoding
    has_tests = summary.table is not None and "estimate" in summary.table
    if has_tests and not _is_averaged(summary):
        assert summary.table is not None
        table = _convert_tests(summary.table, summary)
        covariance = [_describe_covariance(summary, "classical")] if "se" in summary.table else []
        note = " ".join([*covariance, *summary.notes])
    else:
        coef = model.coef.unstack() if isinstance(model.coef, pd.DataFrame) else model.coef
        table = coef[coef != 0].to_frame("estimate")
        note = (
            f"{_describe_selection(summary)} Ordinary standard errors and p-values do not apply, "
            "so none are shown."
        )
    # With as many columns as rows, measures of training fit say nothing about a chosen model.
    is_informative = has_tests or len(encoding.layout.columns) + 1 < model.n
    measures = {
        label: value
        for key, label in _MEASURE_LABELS.items()
        if is_informative and np.isfinite(value := model.criteria.get(key, np.nan))
    }
    if encoding.family.is_least_squares:
        measures.pop("Deviance", None)
    return ModelEstimates(table.reindex(columns=STATISTICS), encoding, model.n, measures, note)


def _is_averaged(summary: Summary) -> bool:
    return summary.table is not None and "inclusion" in summary.table


def _convert_tests(printed: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    """The printed coefficient table, with its intervals on the scale of the coefficients."""
    table = printed.reindex(columns=STATISTICS)
    if any(name.endswith("ratio") for name in printed):
        # Ratios' limits are printed, and for slopes only; every row has the same critical value.
        with np.errstate(all="ignore"):
            critical = (np.log(table["upper"]) - table["estimate"]) / table["se"]
        margin = critical[np.isfinite(critical)].median() * table["se"]
        table["lower"], table["upper"] = table["estimate"] - margin, table["estimate"] + margin
    is_separated = any(note.startswith("Separation") for note in summary.notes)
    if is_separated or table["se"].notna().any():
        # The stored value of an aliased or separated coefficient is arbitrary.
        table["estimate"] = table["estimate"].where(table["se"].notna())
    return table


def _from_inference(inference: Inference) -> ModelEstimates:
    fit, summary = inference.fit, inference.describe()
    table = inference.table.reindex(columns=STATISTICS)
    is_selected = fit.spec.method.is_selective or fit.tunes_encoding
    sentences = [_describe_covariance(summary, inference.covariance), *inference.notes]
    is_adjusted = is_selected and inference.method != "naive"
    if is_adjusted:
        target = "full model" if inference.target == "full" else "model with only these columns"
        sentences.insert(
            0,
            f"Unpenalized coefficients in the {target}; intervals and p-values allow for the "
            f"selection, by the {inference.method} method.",
        )
    elif is_selected:
        table["p_value"] = np.nan
        sentences.insert(0, "The intervals ignore the selection, so they are too narrow.")
    else:
        sentences.insert(0, f"Intervals and p-values are by the {inference.method} method.")
    if is_selected:
        method = fit.spec.method.name
        sentences.insert(0, f"{method[0].upper()}{method[1:]}, chosen by {fit.chosen_by}.")
    note = " ".join(sentences)
    return ModelEstimates(table, fit.encoding, inference.n, {}, note, inference.level, is_adjusted)


def _describe_selection(summary: Summary) -> str:
    method = summary.title.partition(": ")[0]
    if rule := _find_fact(summary, "Chosen by "):
        return f"{method}, chosen by {rule}"
    return f"{method}."


def _describe_covariance(summary: Summary, default: str) -> str:
    description = _find_fact(summary, "Standard errors: ") or default
    return f"Standard errors: {description.partition('. ')[0].removesuffix('.')}."


def _find_fact(summary: Summary, prefix: str) -> str:
    """The rest of the fact that starts with `prefix`, or an empty string."""
    return next((fact[len(prefix) :] for fact in summary.facts if fact.startswith(prefix)), "")
