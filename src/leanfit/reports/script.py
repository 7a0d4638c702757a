"""Expressions that can be evaluated and printed, so that a report's script is what was run."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

from leanfit.api.folds import folds, holdout
from leanfit.data.folds import ShuffledFolds
from leanfit.data.sources import read


@dataclass(frozen=True, eq=False)
class ScriptVariable:
    """A value that the script refers to by name."""

    name: str
    value: Any


@dataclass(frozen=True, eq=False)
class ScriptCall:
    """A call of one of leanfit's public functions."""

    function: Callable[..., object]
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)


def evaluate_expression(item: object) -> Any:
    if not isinstance(item, ScriptCall):
        return item.value if isinstance(item, ScriptVariable) else item
    options = {name: evaluate_expression(value) for name, value in item.options.items()}
    return item.function(*map(evaluate_expression, item.arguments), **options)


def format_expression(item: object) -> str:
    if not isinstance(item, ScriptCall):
        return item.name if isinstance(item, ScriptVariable) else repr(item)
    options = [f"{name}={format_expression(value)}" for name, value in item.options.items()]
    arguments = ", ".join([*map(format_expression, item.arguments), *options])
    return f"lf.{item.function.__name__}({arguments})"


class Script:
    """The lines that define variables, and the names that the reader must define."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.required_names: list[str] = []

    def define_variable(self, name: str, item: object) -> ScriptVariable:
        self.lines.append(f"{name} = {format_expression(item)}")
        return ScriptVariable(name, evaluate_expression(item))

    def add_argument(self, name: str, value: object) -> Any:
        """A user's argument as a literal if possible, and otherwise as a required variable."""
        if (
            isinstance(value, ShuffledFolds)
            and _is_literal(value.stratify)
            and _is_literal(value.groups)
        ):
            return _make_folds_call(value)
        if isinstance(value, bool):
            return value
        if _is_literal(value):
            return int(value) if isinstance(value, Integral) else value and str(value)
        self.required_names.append(name)
        return ScriptVariable(name, value)

    def define_table(self, name: str, data: object, source: str | None) -> ScriptVariable:
        """`source` is the Python expression that gave `data`, where the caller knows it."""
        if isinstance(data, str | os.PathLike):
            return self.define_variable(name, ScriptCall(read, (os.fspath(data),)))
        if source is None:
            self.required_names.append(name)
        else:
            self.lines.append(f"{name} = {source}")
        return ScriptVariable(name, data)

    def render_source(self, *body: str) -> str:
        header = ["import leanfit as lf", ""]
        if names := " and ".join(self.required_names):
            header.append(f"# First set {names} to what the report was given.")
        return "\n".join([*header, *self.lines, *body])


def _is_literal(value: object) -> bool:
    return value is None or isinstance(value, str | Integral)


def _make_folds_call(plan: ShuffledFolds) -> ScriptCall:
    changed = {
        item.name: getattr(plan, item.name)
        for item in fields(plan)
        if getattr(plan, item.name) != item.default and item.name not in ("k", "test_share")
    }
    if plan.test_share is None:
        return ScriptCall(folds, (plan.k,), changed)
    return ScriptCall(holdout, (plan.test_share,), changed)
