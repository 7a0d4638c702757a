"""The errors that leanfit raises, and the argument checks that every layer shares."""

import difflib
import math
from collections.abc import Collection, Iterable
from importlib import import_module
from numbers import Real
from typing import Any


class InputError(ValueError):
    """Invalid data or an invalid argument, which the message names."""


class CellError(InputError):
    """Bad input in one row. The caller that knows the row's label fills in `{row}`."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class ConvergenceError(ArithmeticError):
    """A solver could not reach its stated accuracy."""


def format_suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence that suggests the closest match to `word` in `known`, or an empty string."""
    by_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]!r}?" if close else ""


def format_list(names: Iterable[object], max_count: int = 8) -> str:
    """The first `max_count` names joined by commas, and a count of the others."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - max_count:,} more" if len(words) > max_count else ""
    return ", ".join(words[:max_count]) + rest


def check_choice(argument: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    allowed = ", ".join(map(repr, choices))
    raise InputError(
        f"{argument} must be one of {allowed}, not {value!r}.{format_suggestion(value, choices)}"
    )


def check_number(
    argument: str, value: Any, low: float = -math.inf, high: float = math.inf, strict: bool = False
) -> float:
    """A finite number from `low` to `high`; `strict` excludes both bounds."""
    if isinstance(value, (float, Real)) and not isinstance(value, bool):  # Real alone is slow
        number = float(value)
        if math.isfinite(number) and (low < number < high if strict else low <= number <= high):
            return number
    limits = [
        f" {words} {limit:g}"
        for words, limit in zip(
            ("above", "below") if strict else ("at least", "at most"), (low, high), strict=True
        )
        if math.isfinite(limit)
    ]
    raise InputError(f"{argument} must be a number{' and'.join(limits)}, not {value!r}.")


def check_count(argument: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if number > high:
            raise InputError(f"{argument} is {number:,.0f}; the limit is {high:,}.")
        if number.is_integer() and number >= low:
            return int(number)
    raise InputError(f"{argument} must be a whole number of at least {low}, not {value!r}.")


def import_optional(module: str, extra: str) -> Any:
    """Import an optional dependency, or raise an ImportError that names its `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which comes with leanfit's '{extra}' extra: "
            f'run pip install ".[{extra}]" in the leanfit directory.'
        ) from error
