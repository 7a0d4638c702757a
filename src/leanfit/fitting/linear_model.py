"""One selected candidate of a path, with the specification that selected it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from leanfit.data.design import Design
from leanfit.fitting import display
from leanfit.fitting.model import MethodModel
from leanfit.fitting.outputs import flatten_names, label_coefficients
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.rules import apply_rule, needs_small_sample_correction
from leanfit.fitting.spec import FitSpec, SelectionRule
from leanfit.fitting.survival import center_coefficients
from leanfit.runtime.arrays import Array, Matrix
from leanfit.solvers.coefficients import Coefficients


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(MethodModel):
    """Row `index` of `path`."""

    path: CandidatePath
    index: int
    spec: FitSpec

    tunes_encoding: ClassVar[bool] = False  # whether the response influenced the columns

    @classmethod
    def from_rule(cls, path: CandidatePath, rule: SelectionRule) -> Self:
        return cls(*apply_rule(path, rule), replace(path.spec, rule=rule))

    @property
    def design(self) -> Design:  # type: ignore[override]
        return self.path.design

    @cached_property
    def coefficients(self) -> Coefficients:
        return self.path.candidates.coefs.take([self.index]).drop_zero_columns()

    @property
    def coef(self) -> pd.Series | pd.DataFrame:
        """The intercept and every column's coefficient, with zeros for what was left out.

        With several classes or responses, it has a column for each.
        """
        names = self.design.layout.columns
        values = self.coefficients.to_dense(len(names))[0]
        return label_coefficients(values, ["Intercept", *names], self.encoding.output_names)

    @property
    def flat_coef(self) -> pd.Series:
        """`coef` as one Series, with labels such as "setosa: Intercept" if it has outputs."""
        coef = self.coef
        names = flatten_names(coef.index.tolist(), self.encoding.output_names)
        return pd.Series(coef.to_numpy().T.ravel(), names, name="coef")

    @property
    def columns(self) -> Array:
        """The indices of the design's columns that are in the model."""
        return self.coefficients.support

    @property
    def used_columns(self) -> Array:
        return self.columns

    @property
    def selected(self) -> list[str]:
        """The names of the terms in the model."""
        if (terms := self.path.candidates.columns.get("terms")) is not None:
            return list(terms[self.index])
        return list(self.design.layout.get_term_names(self.columns))

    @property
    def settings(self) -> dict[str, Any]:
        """This candidate's hyperparameters, such as `lam` and `alpha`."""
        names = self.spec.method.hyperparameters
        return {name: self.path.get_values(name)[self.index].item() for name in names[::-1]}

    @property
    def lam(self) -> float | None:
        return self.settings.get("lam")

    @cached_property
    def criteria(self) -> dict[str, Any]:
        """This model's row of the Path's table."""
        row = self.path.compute_criteria(np.array([self.index]))
        values = self.settings | {name: column.item() for name, column in row.items()}
        if scores := self.path.cv:
            values["cv_error"] = float(scores.error[self.index])
            values["cv_se"] = float(scores.se[self.index])
        return values

    def compute_linear_predictor(self, X: Matrix) -> Array:
        return self.portable_function(X)

    @property
    def portable_function(self) -> Callable[[Matrix], Array]:
        return center_coefficients(self.design, self.coefficients).predict_one

    def refit_on_design(self, design: Design) -> Self:
        path = self.path.solve(design, self.spec.restrict_to_rule(), self.spec.needs_scores)
        path, index = apply_rule(path, self.spec.rule)
        return replace(self, path=path, index=index)

    def can_refit_on_sample(self, design: Design) -> bool:
        """Whether a training set's Sample is all that `refit_on_design` reads of it."""
        return not (
            design.refits_encoding or self.spec.needs_folds or self.spec.rule.name == "validation"
        )

    @property
    def chosen_by(self) -> str:
        rule = self.spec.rule
        found = {k: v for k, v in self.settings.items() if k != rule.name and k not in rule.curve}
        return f"{rule}: {display.format_statistics(found)}" if found else str(rule)

    def describe(self) -> display.Summary:
        names = [] if self.path.is_underdetermined else ["r2", "deviance", "aic", "bic"]
        rule = self.spec.rule
        if rule.name in ("aicc", "ebic"):
            names.append(rule.name)
        facts = [
            *display.describe_data(self.design),
            f"Chosen by {self.chosen_by}.",
            f"The model has {len(self.columns):,} of {len(self.design.layout.columns):,} columns.",
        ]
        if criteria := {name: self.criteria[name] for name in names if name in self.criteria}:
            facts.append(display.format_statistics(criteria))
        if self.path.cv:
            scores = {name: self.criteria[name] for name in ("cv_error", "cv_se")}
            label = " (optimistic: these rows chose the model; cross_validate() corrects that)"
            is_optimistic = len(self.path) > 1 or self.tunes_encoding
            facts.append(display.format_statistics(scores) + (label if is_optimistic else ""))
        notes = list(self.path.notes)
        if needs_small_sample_correction(self.path, rule):
            notes.append(
                f"{rule.name} is least near the saturated model, so its penalty was multiplied by "
                "n / (n − K − 1) for K parameters, as in AICc."
            )
        elif self.path.is_underdetermined and rule.name in ("adj_r2", "gcv"):
            notes.append(
                "With as many columns as rows, criteria of training fit favour a nearly saturated "
                "model; prefer cross-validation."
            )
        notes.append(
            "Ordinary p-values would be wrong here; infer() (or --infer) gives valid ones."
        )
        rows = self.columns + 1
        if self.encoding.has_intercept:
            rows = np.append(0, rows)
        title = display.format_title(self.spec.method.name, self.design)
        return display.Summary(title, facts, pd.DataFrame(self.coef.iloc[rows]), notes)
