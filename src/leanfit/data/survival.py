"""The parts of a survival response that come from the formula: Surv() and strata()."""

from dataclasses import replace
from typing import Any

import numpy as np

from leanfit.data.evaluation import evaluate_with_missing
from leanfit.data.formulas.expressions import Expression
from leanfit.data.formulas.factors import combine_strata
from leanfit.data.formulas.parser import Formula
from leanfit.data.formulas.syntax import Call
from leanfit.data.values import Factor
from leanfit.data.variables import Variables
from leanfit.errors import InputError
from leanfit.families import Family
from leanfit.families.cox import Cox
from leanfit.families.survival_response import STRATUM
from leanfit.runtime.arrays import Array


def check_survival_family(formula: Formula, y: Any, family: Family) -> None:
    """Refuse to read survival data as several responses, or to ignore strata."""
    if family.is_survival:
        return
    is_survival = is_survival_response(formula, y)
    if is_survival or formula.strata:
        subject = "A survival response" if is_survival else "strata()"
        raise InputError(
            f"{subject} needs `family='cox'`, in fit_glm, the lasso or another method that has it."
        )


def is_survival_response(formula: Formula, y: object) -> bool:
    if formula.response is None or formula.response not in formula.computed:
        return is_survival_array(y)
    tree = Expression.parse(formula.response).tree
    return isinstance(tree, Call) and tree.function == "Surv"


def is_survival_array(y: object) -> bool:
    """Whether `y` is scikit-survival's structured array: a boolean event, and then a time."""
    return isinstance(y, np.ndarray) and len(y.dtype.names or ()) == 2 and y.dtype[0].kind == "b"


def evaluate_strata(formula: Formula, variables: Variables, state: dict[str, Any]) -> Factor:
    return combine_strata(
        *evaluate_with_missing(formula, formula.strata, variables, state).values()
    )


def fit_strata(
    family: Family, formula: Formula, variables: Variables, state: dict[str, Any]
) -> Family:
    """The family with the names of these rows' strata."""
    if not (isinstance(family, Cox) and formula.strata):
        return family
    return replace(family, strata=evaluate_strata(formula, variables, state).get_present_levels())


def attach_strata(y: Array, family: Family, strata: Factor) -> None:
    """Fill in the codes. In held-out rows, each stratum that training lacked gets a new one."""
    assert isinstance(family, Cox)
    y[:, STRATUM] = strata.recode(tuple(dict.fromkeys(family.strata + strata.levels)), -1)
