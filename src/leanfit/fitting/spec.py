"""Everything that was done to get a model, so that it can be repeated on other rows."""

from dataclasses import dataclass, field, replace
from typing import Any

from leanfit.data.folds import Folds
from leanfit.families.scorers import Scorer
from leanfit.fitting.display import format_cell
from leanfit.fitting.method import Method

CV_RULES = ("cv", "1se")
TRAINING_CRITERIA = ("aic", "aicc", "bic", "ebic", "cp", "adj_r2", "gcv", "cp_mse", "bic_mse")
CRITERIA = (*CV_RULES, *TRAINING_CRITERIA)

_DESCRIPTIONS = {
    "cv": "the least cross-validated error",
    "1se": "the one-standard-error rule",
    "validation": "the least error on the validation data",
}


@dataclass(frozen=True, eq=False)
class SelectionRule:
    """One of CRITERIA; or a hyperparameter, "size", "index" or "validation", with its value."""

    name: str
    value: Any = None
    curve: dict[str, float] = field(default_factory=dict)  # restricts it, as {"alpha": 0.5} does

    def __str__(self) -> str:
        if self.name in _DESCRIPTIONS or self.value is None:
            text = _DESCRIPTIONS.get(self.name, self.name)
        else:
            text = f"{self.name} = {format_cell(self.value)}"
        return text + "".join(f" at {k} = {format_cell(v)}" for k, v in self.curve.items())


@dataclass(frozen=True, eq=False)
class FitSpec:
    method: Method[Any]
    scorer: Scorer
    cv: Folds | None = None
    sigma: float | None = None
    rule: SelectionRule = field(default_factory=lambda: SelectionRule("index", 0))

    @property
    def needs_scores(self) -> bool:
        return self.rule.name in CV_RULES

    @property
    def needs_folds(self) -> bool:
        return self.cv is not None and (self.needs_scores or self.method.has_inner_cv)

    @property
    def is_fixed_by_value(self) -> bool:
        """Whether the rule names a model size or a hyperparameter's value."""
        return self.rule.name in ("size", *self.method.hyperparameters)

    def restrict_to_rule(self) -> FitSpec:
        """The same result, without the candidates and folds that the rule does not read."""
        method = self.method
        if self.is_fixed_by_value:
            for name, value in (*self.rule.curve.items(), (self.rule.name, self.rule.value)):
                method = method.restrict_grid(name, value)
        return replace(self, method=method, cv=self.cv if self.needs_folds else None)
