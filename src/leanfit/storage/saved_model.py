"""Saving a Fit without its training rows, and loading it as a SavedModel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from leanfit.data.encoding import Encoding
from leanfit.data.formulas.parser import Formula
from leanfit.data.layout import Layout
from leanfit.data.types import FilePath
from leanfit.errors import InputError
from leanfit.families import get_family
from leanfit.fitting.calibration import Calibration
from leanfit.fitting.display import Printable, Summary
from leanfit.fitting.intervals import IntervalMethod, IntervalPredictor
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.model import Model
from leanfit.fitting.outputs import label_coefficients
from leanfit.fitting.smearing import QuadratureRule
from leanfit.fitting.survival import BaselineHazard, SurvivalPredictor
from leanfit.methods.loess import LoessModels
from leanfit.methods.loess_model import LoessModel
from leanfit.methods.loess_prediction import LoessCalibration, LoessPredictor
from leanfit.runtime.arrays import Array, Matrix
from leanfit.solvers.coefficients import Coefficients
from leanfit.storage.calibration import (
    deserialize_conformal,
    deserialize_least_squares,
    deserialize_smearing,
    get_available_entry,
)
from leanfit.storage.document import read_document, to_json_types, verify_document, write_document
from leanfit.storage.imputation import (
    deserialize_imputation,
    deserialize_levels,
    serialize_completion,
)
from leanfit.storage.schema import FORMAT_NAME, FORMAT_VERSION, LoessSection, ModelDocument
from leanfit.storage.survival import (
    deserialize_hazards,
    restore_survival_encoding,
    serialize_survival,
)
from leanfit.version import __version__
lazy from leanfit.solvers.loess import LoessSurface
lazy from leanfit.storage.format_1 import check_layout, migrate_document


@dataclass(frozen=True, eq=False, repr=False)
class SavedModel(IntervalPredictor, SurvivalPredictor, Printable):
    """A Fit loaded from a file. It predicts, but has no method that needs the training rows."""

    document: ModelDocument
    encoding: Encoding
    needs_offset: bool
    read_options: Mapping[str, Any]
    coef: pd.Series | pd.DataFrame
    selected: list[str]
    criteria: dict[str, float]
    n: int
    n_dropped: int
    saved_summary: Summary

    @property
    def lam(self) -> float | None:
        return self.criteria.get("lam")

    @property
    def used_columns(self) -> Array:
        return np.unique(np.nonzero(self.coef.to_numpy()[1:])[0])

    def compute_linear_predictor(self, X: Matrix) -> Array:
        values, support = self.coef.to_numpy(), self.used_columns
        survival = self.document["survival"]
        intercepts = values[:1] + (survival["eta_at_origin"] if survival else 0)
        return Coefficients(intercepts, values[None, 1 + support], support).predict_one(X)

    @cached_property
    def baseline_hazards(self) -> dict[str, BaselineHazard]:
        return deserialize_hazards(self.document["survival"])

    @property
    def weights_column(self) -> str | None:  # type: ignore[override]
        return self.document["prediction"]["weights_column"]

    @property
    def has_frequency_weights(self) -> bool:  # type: ignore[override]
        return self.document["prediction"]["has_frequency_weights"]

    @cached_property
    def smearing_rules(self) -> list[QuadratureRule]:  # type: ignore[override]
        return deserialize_smearing(self.document["prediction"]["smearing"])

    def get_calibration(self, method: IntervalMethod) -> Calibration:
        if method == "conformal":
            return deserialize_conformal(self.document["prediction"]["conformal"])
        return deserialize_least_squares(self.document["prediction"]["normal"])

    def describe(self) -> Summary:
        return self.saved_summary

    def save(self, path: FilePath) -> None:
        """Write the model to `path` in the current format.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> lf.ols("Salary ~ Hits", lf.datasets.load("hitters")).save("model.json")
        >>> lf.load("model.json").save("copy.json")
        """
        write_document(self.document, path)


class SavedSmoother(LoessPredictor, SavedModel):
    """A loess smoother loaded from a file, which holds the rows that it smooths."""

    @property
    def _section(self) -> LoessSection:
        return cast(LoessSection, self.document["loess"])

    @property
    def span(self) -> float:
        return self._section["span"]

    @property
    def degree(self) -> int:
        return self._section["degree"]

    @property
    def tolerance(self) -> float:
        return self._section["tolerance"]

    @property
    def sigma(self) -> float:  # type: ignore[override]
        return np.nan if (sigma := self._section["sigma"]) is None else sigma

    @cached_property
    def selected_model(self) -> LoessModels:  # type: ignore[override]
        section = self._section
        X, y = np.column_stack(section["X"]).astype(float), np.array(section["y"], float)
        weights = np.array(section["weights"], float)
        surface = LoessSurface(X, y, weights, self.degree, self.tolerance)
        return LoessModels(surface, np.array([self.span], float), section["columns"])

    def get_calibration(self, method: IntervalMethod) -> Calibration:
        if method == "conformal":
            return super().get_calibration(method)
        entries = get_available_entry(self.document["prediction"]["normal"])
        sigma, model = np.array(entries["sigma"]), self.selected_model
        return LoessCalibration(sigma, entries["residual_df"], entries["default_weight"], model)


def load(path: FilePath) -> SavedModel:
    """Load and validate a model that `Fit.save` wrote. No code in the file is executed.

    Parameters
    ----------
    path : str or path-like
        A JSON file in any format version up to the current one.

    Returns
    -------
    SavedModel
        Has `predict`, `predict_interval`, `compute_metrics`, `coef`, `selected`, `lam`,
        `criteria`, `summary` and `save`.

    Raises
    ------
    InputError
        If the file is unreadable or damaged. The message names the damaged entry.

    Examples
    --------
    >>> import leanfit as lf
    >>> prestige = lf.datasets.load("prestige")
    >>> lf.ols("prestige ~ education", prestige).save("model.json")
    >>> lf.load("model.json").selected
    ['education']
    """
    content = read_document(path)
    try:
        if content["format_version"] == FORMAT_VERSION:
            return deserialize_model(verify_document(content))
        model = deserialize_model(migrate_document(content))
        check_layout(model.encoding, content["formula"]["terms"])
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged: {str(error).rstrip('.')}. Restore it or save the model again."
        ) from error
    return model


def save_model(fit: Model, path: FilePath, prediction: dict[str, Any]) -> None:
    assert isinstance(fit, LinearModel | LoessModel)
    encoding, formula, summary = fit.encoding, fit.encoding.formula, fit.describe()
    sections = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "leanfit_version": __version__,
        "method": fit.spec.method.name,
        "family": fit.family,
        "n": fit.n,
        "n_dropped": fit.n_dropped,
        **(_serialize_linear_model(fit) if isinstance(fit, LinearModel) else _serialize_loess(fit)),
        "needs_offset": fit.needs_offset,
        "formula": {
            "text": formula.text,
            "response": formula.response,
            "terms": formula.terms,
            "intercept": formula.intercept,
            "offsets": formula.offsets,
            "computed": sorted(formula.computed),
            "constants": formula.constants,
        },
        "encoding": {
            "plain": encoding.plain,
            "term_of": encoding.layout.term_indices,
            "levels": encoding.levels,
            "state": encoding.state,
            "classes": encoding.classes,
            "response_names": encoding.response_names,
        },
        "completion": serialize_completion(encoding),
        "summary": {
            "title": summary.title,
            "facts": summary.facts,
            "table": None if summary.table is None else summary.table.rename(str).to_dict("split"),
            "notes": summary.notes,
        },
        "read_options": dict(fit.read_options),
        "prediction": prediction,
        "survival": serialize_survival(fit),
    }
    write_document(to_json_types(sections), path)


def _serialize_linear_model(fit: LinearModel) -> dict[str, Any]:
    coef = list(zip(fit.coef.index, fit.coef.to_numpy(), strict=True))
    return {"coef": coef, "selected": fit.selected, "criteria": fit.criteria, "loess": None}


def _serialize_loess(smoother: LoessModel) -> dict[str, Any]:
    """`coef` only names the columns; its values are null."""
    model, layout = smoother.selected_model, smoother.encoding.layout
    return {
        "coef": [(name, None) for name in ("Intercept", *layout.columns)],
        "selected": layout.terms,
        "criteria": smoother.table.iloc[smoother.index].to_dict(),
        "loess": {
            "span": smoother.span,
            "degree": smoother.degree,
            "tolerance": smoother.tolerance,
            "sigma": smoother.sigma,
            "columns": model.columns,
            "X": model.surface.X.T,
            "y": model.surface.y,
            "weights": model.surface.weights,
        },
    }


def deserialize_model(document: ModelDocument) -> SavedModel:
    names, values = zip(*document["coef"], strict=True)
    summary, criteria = document["summary"], document["criteria"]
    table = None if summary["table"] is None else pd.DataFrame(**summary["table"], dtype=float)
    model_class = SavedModel if document["loess"] is None else SavedSmoother
    encoding = _deserialize_encoding(document, names[1:])
    return model_class(
        document=document,
        encoding=restore_survival_encoding(encoding, document["survival"]),
        needs_offset=document["needs_offset"],
        read_options=document["read_options"],
        coef=label_coefficients(np.array(values, float), names, encoding.output_names),
        selected=list(document["selected"]),
        criteria={name: np.nan if value is None else value for name, value in criteria.items()},
        n=document["n"],
        n_dropped=document["n_dropped"],
        saved_summary=Summary(summary["title"], summary["facts"], table, summary["notes"]),
    )


def _deserialize_encoding(document: ModelDocument, column_names: tuple[str, ...]) -> Encoding:
    formula_section, section = document["formula"], document["encoding"]
    formula = Formula(
        text=formula_section["text"],
        response=formula_section["response"],
        terms=tuple(map(tuple, formula_section["terms"])),
        intercept=formula_section["intercept"],
        offsets=tuple(formula_section["offsets"]),
        computed=frozenset(formula_section["computed"]),
        constants=dict(formula_section["constants"]),
    )
    imputation = deserialize_imputation(document["completion"])
    term_names = (*map(":".join, formula.terms), *(imputation.indicators if imputation else ()))
    family_parameters = {
        name: np.array(values, float)
        for name, values in document["prediction"]["family_parameters"].items()
    }
    return Encoding(
        formula=formula,
        plain=tuple(section["plain"]),
        layout=Layout(column_names, term_names, np.array(section["term_of"], np.intp), {}),
        levels={label: tuple(levels) for label, levels in section["levels"].items()},
        state=dict(section["state"]),
        classes=tuple(section["classes"]),
        family=replace(get_family(document["family"]), **family_parameters),
        response_names=tuple(section["response_names"]),
        fitted_levels=deserialize_levels(document["completion"]),
        imputation=imputation,
    )
