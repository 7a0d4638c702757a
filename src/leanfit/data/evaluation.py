"""Evaluation of a formula's variables on a set of rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from leanfit.data.formulas.expressions import Expression, Scope
from leanfit.data.formulas.parser import Formula
from leanfit.data.formulas.syntax import shorten_text
from leanfit.data.values import Factor
from leanfit.data.variables import Variables
from leanfit.errors import CellError, InputError, format_list
from leanfit.runtime.arrays import Array


def evaluate_variables(
    formula: Formula,
    labels: Iterable[str],
    variables: Variables,
    state: dict[str, list[Any]],
    scope: Callable[..., Scope] = Scope,
) -> dict[str, Any]:
    """The variables' values on complete rows. Transforms that `state` lacks are added to it."""
    if not labels:
        return {}
    evaluator = scope({**variables.others, **formula.constants}, state)
    values = {}
    with variables.translate_cell_errors():
        for label in labels:
            if label not in formula.computed:
                values[label] = variables.others[label]
                continue
            values[label] = value = evaluator.evaluate(label)
            numbers = np.where(value.codes < 0, np.nan, 0) if isinstance(value, Factor) else value
            if not isinstance(numbers, np.ndarray) or numbers.shape[:1] != (len(variables),):
                raise InputError(f"{shorten_text(label)} does not give a value for each row.")
            if not np.isfinite(numbers).all():
                raise _make_undefined_error(label, formula, variables, numbers)
    return values


def evaluate_with_missing(
    formula: Formula, labels: Iterable[str], variables: Variables, state: dict[str, list[Any]]
) -> dict[str, Any]:
    """As `evaluate_variables`, on any rows. A transform is fitted where its value is observed."""
    scope = Scope({**variables.others, **formula.constants}, {})
    values: dict[str, Any] = {}
    for label in labels:
        if label not in formula.computed:
            values[label] = variables.others[label]
            continue
        with variables.translate_cell_errors():
            observed = np.flatnonzero(~scope.find_missing(label, len(variables)))
        if not len(observed) and Expression.parse(label).transforms and label not in state:
            raise InputError(f"{shorten_text(label)} is missing in every training row.")
        sources = {name: variables.others[name] for name in formula.get_source_columns([label])}
        rows = replace(variables, plain=variables.plain[:, :0], others=sources).take(observed)
        value = evaluate_variables(formula, [label], rows, state)[label]
        if isinstance(value, Factor):
            values[label] = replace(value, codes=np.full(len(variables), -1))
            values[label].codes[observed] = value.codes
        else:
            values[label] = np.full((len(variables), *value.shape[1:]), np.nan)
            values[label][observed] = value
    return values


def _make_undefined_error(
    label: str, formula: Formula, variables: Variables, numbers: Array
) -> CellError:
    row = int(np.argwhere(~np.isfinite(numbers))[0, 0])
    cells = {
        name: variables.others[name][np.array([row])]
        for name in formula.get_source_columns([label])
    }
    descriptions = [
        f"{n} is {v.labels()[0] if isinstance(v, Factor) else v[0]}" for n, v in cells.items()
    ]
    location = f"{{row}}, where {format_list(descriptions)}"
    return CellError(f"{shorten_text(label)} is infinite or undefined in {location}.", row)
