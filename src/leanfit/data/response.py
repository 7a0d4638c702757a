"""The response, as the numbers that its family needs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leanfit.data.formulas.expressions import Expression
from leanfit.data.formulas.parser import Formula
from leanfit.data.formulas.syntax import Call, Name
from leanfit.data.frames import as_frame, is_table
from leanfit.data.levels import restore_spellings
from leanfit.data.survival import is_survival_array
from leanfit.data.values import Factor, as_factor, as_numbers
from leanfit.data.variables import RESPONSE, Variables
from leanfit.errors import InputError, format_list
from leanfit.families import Family
from leanfit.runtime.arrays import Array

# `Variables.others` holds each column of a two-dimensional y as "<y[name]>".
_COLUMN_PREFIX, _COLUMN_SUFFIX = "<y[", "]>"
_MAX_SUGGESTED_CLASSES = 30


def split_response(y: Any) -> dict[str, Any]:
    """The y that was passed beside X, as entries for `Variables.others`."""
    if is_table(y):
        columns = dict(as_frame(y).items())
        if is_survival_array(y):
            columns = dict(reversed(columns.items()))
    elif isinstance(y, np.ndarray) and y.ndim == 2:
        columns = {f"y{j}": column for j, column in enumerate(y.T)}
    elif isinstance(y, list | tuple) and y and isinstance(y[0], list | tuple | np.ndarray):
        matrix = np.array(y, object)
        columns = {f"y{j}": column for j, column in enumerate(matrix.T) if matrix.ndim == 2}
    else:
        columns = {}
    if len(columns) < 2:
        return {RESPONSE: y}
    return {f"{_COLUMN_PREFIX}{name}{_COLUMN_SUFFIX}": column for name, column in columns.items()}


def join_response(variables: Variables) -> Array | Factor:
    """The inverse of `split_response`."""
    if columns := _get_response_columns(variables):
        with variables.translate_cell_errors():
            return np.column_stack([as_numbers(column) for column in columns.values()])
    return variables.others[RESPONSE]


def _get_response_columns(variables: Variables) -> Mapping[str, Array | Factor]:
    return {
        key.removeprefix(_COLUMN_PREFIX).removesuffix(_COLUMN_SUFFIX): values
        for key, values in variables.others.items()
        if key.startswith(_COLUMN_PREFIX)
    }


def find_response_names(
    values: Array | Factor, formula: Formula, variables: Variables
) -> tuple[str, ...]:
    """The column names of a matrix response; none for a single column."""
    if not _is_matrix(values):
        return ()
    if formula.response is None:
        return tuple(_get_response_columns(variables))
    tree, names = Expression.parse(formula.response).tree, []
    if isinstance(tree, Call):
        for node in tree.arguments:
            text = node.text if isinstance(node, Call) else ""
            names.append(node.name if isinstance(node, Name) else text)
        names += [keyword for keyword, _ in tree.keywords]
    column_count = as_numbers(values).shape[1]
    given_names = [name for name in names if name]
    if len(names) != column_count or len(set(given_names)) < len(given_names):
        names = [""] * column_count
    return tuple(name or f"y{j}" for j, name in enumerate(names))


def _is_matrix(values: Array | Factor) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 2


def find_classes(values: Array | Factor, name: str, family: Family) -> tuple[str, ...]:
    """The class labels in level order; none unless the response is one categorical column."""
    if not family.is_categorical or _is_matrix(values):
        return ()
    classes = as_factor(values).get_present_levels()
    family.check_classes(classes, name)
    return classes


def encode_response(
    values: Array | Factor,
    name: str,
    family: Family,
    classes: tuple[str, ...],
    column_names: tuple[str, ...] = (),
) -> tuple[Array, Array | None]:
    """`y`, and the numbers of trials that multiply the weights, if the response has them."""
    column_count = as_numbers(values).shape[1] if _is_matrix(values) else 1
    if column_count != max(len(column_names), 1):
        raise InputError(
            f"The response {name!r} has {column_count} column(s), but the model was fitted to "
            f"{max(len(column_names), 1)}."
        )
    if column_names:
        return family.encode_matrix_response(as_numbers(values), column_names)
    if classes:
        factor = restore_spellings(replace(as_factor(values), name=name), classes)
        return family.encode_classes(factor.with_levels(classes).codes, len(classes)), None
    if family.is_survival:
        family.check_response(np.empty(0), name)
    if (
        isinstance(values, Factor)
        and not values.is_logical
        and np.isnan(values.parse_levels()).all()
    ):
        labels = values.get_present_levels()
        if len(labels) == 2:
            raise InputError(
                f"The response {name!r} holds two labels, {format_list(labels)}. "
                "Use `family='binomial'`, in fit_glm, the lasso or another method that has it."
            )
        if 2 < len(labels) <= _MAX_SUGGESTED_CLASSES:
            raise InputError(
                f"The response {name!r} holds the labels {format_list(labels, 5)}. Use "
                "`family='multinomial'`, in fit_glm, the lasso or another method that has it."
            )
    y = as_numbers(values)
    family.check_response(y, name)
    return y, None


def check_training_response(y: Array, name: str, family: Family, classes: tuple[str, ...]) -> None:
    """Refuse a response that leaves nothing to fit."""
    for code, label in enumerate(classes):
        is_member = y[:, code] if y.ndim == 2 else y == code
        if (case_count := int(np.count_nonzero(is_member))) < family.min_class_size:
            cases = "1 case" if case_count else "0 cases"
            raise InputError(
                f"Class {label!r} of {name!r} has {cases}; each class needs at least "
                f"{family.min_class_size}."
            )
    if family.is_survival and not family.summarize_response(y).any():
        raise InputError(f"Every time in {name!r} is censored, so the model has no event to fit.")
    for bound in family.mean_bounds:
        if (y == bound).all():
            raise InputError(
                f"Every value of {name!r} is {bound:g}, so the {family.name} model has no fit."
            )
