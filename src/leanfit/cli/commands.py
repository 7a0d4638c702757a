"""The subcommands. A new public function is one more entry in COMMANDS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import leanfit as lf

# What the function returns. "other" is any printable result of a call on (formula, data).
type ResultKind = Literal[
    "path", "fit", "smoother", "other", "tuning", "validation", "comparison", "report",
    "prediction", "table",
]  # fmt: skip


@dataclass(frozen=True)
class CommandSpec:
    name: str
    help: str
    example: str
    result_kind: ResultKind = "path"
    function_name: str | None = None  # by default, `name` with underscores
    default_rule: str = "cv"  # selects from a Path when neither --select nor --cv is given

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(
            lf, self.function_name or self.name.replace("-", "_")
        )
        return function


_HITTERS = '@hitters "Salary ~ ."'
_PRESTIGE = '@prestige "prestige ~ log(income) + type"'

COMMANDS = [
    CommandSpec("ols", "Least squares.", _PRESTIGE, "fit"),
    CommandSpec(
        "glm",
        "A generalized linear model, such as logistic regression.",
        '@credit "Student ~ Balance + Limit" --family binomial',
        "fit",
        "fit_glm",
    ),
    CommandSpec(
        "subsets",
        "The best subset of each size.",
        '@ericksen "undercount ~ ." --nbest 3',
        function_name="best_subsets",
        default_rule="bic",
    ),
    CommandSpec(
        "stepwise", "Stepwise search.", f"{_HITTERS} --select size=4 --infer", default_rule="bic"
    ),
    CommandSpec(
        "average",
        "Average the models of all subsets.",
        '@ericksen "undercount ~ ." --criterion aicc',
        "fit",
        "average_models",
    ),
    CommandSpec(
        "stability", "Stability selection.", '@credit "Balance ~ ."', "other", "select_stable_terms"
    ),
    CommandSpec(
        "knockoffs",
        "Select terms at a false discovery rate.",
        '@credit "Balance ~ ." --fdr 0.25',
        "other",
        "select_by_knockoffs",
    ),
    CommandSpec(
        "effect",
        "The effect of one term, with controls selected from the rest.",
        f"{_HITTERS} --treatment Division",
        "other",
        "estimate_effect",
    ),
    CommandSpec("ridge", "Ridge regression.", f"{_HITTERS} --cv loo"),
    CommandSpec("lasso", "The lasso.", f"{_HITTERS} --cv 10 --select 1se"),
    CommandSpec("elastic-net", "The elastic net.", f"{_HITTERS} --alpha 0.2,0.5,1"),
    CommandSpec("adaptive-lasso", "The adaptive lasso.", f"{_HITTERS} --gamma 0.5,1,2"),
    CommandSpec("pcr", "Principal components regression.", f"{_HITTERS} --cv 10"),
    CommandSpec("pls", "Partial least squares.", f"{_HITTERS} --select components=2"),
    CommandSpec(
        "loess", "Local regression.", '@prestige "prestige ~ income" --span aicc', "smoother"
    ),
    CommandSpec(
        "cross-validate",
        "Cross-validate a method, selection included.",
        f"{_HITTERS} --method stepwise --cv 5",
        "validation",
    ),
    CommandSpec(
        "compare",
        "Cross-validate formulas and methods on the same folds.",
        f'{_PRESTIGE} "prestige ~ income + type" --method ols,stepwise',
        "comparison",
    ),
    CommandSpec(
        "tune",
        "Choose a formula's constants by cross-validation.",
        '@prestige "prestige ~ poly(income, k)" --grid k=1,2,3,4',
        "tuning",
    ),
    CommandSpec(
        "report", "Compare every method, on one page.", f"{_HITTERS} -o hitters.html", "report"
    ),
    CommandSpec(
        "predict",
        "Predict each row of FILE with a saved MODEL.",
        "model.json new.csv -o predictions.csv",
        "prediction",
    ),
    CommandSpec(
        "table",
        "Put saved MODELS side by side in a table.",
        "small.json large.json -o table.tex",
        "table",
        "make_table",
    ),
]
