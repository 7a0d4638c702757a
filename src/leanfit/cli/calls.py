"""Library calls that record their Python source, so that a report can show how to repeat them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RecordedValue:
    value: Any
    source: str


def record_call(
    receiver: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> RecordedValue:
    """Call `function`, an attribute of `receiver`. An argument may be a RecordedValue."""
    value = function(
        *map(get_value, arguments), **{name: get_value(item) for name, item in keywords.items()}
    )
    sources = list(map(_get_source, arguments))
    sources += [f"{name}={_get_source(item)}" for name, item in keywords.items()]
    return RecordedValue(value, f"{receiver}.{function.__name__}({', '.join(sources)})")


def get_value(argument: Any) -> Any:
    return argument.value if isinstance(argument, RecordedValue) else argument


def _get_source(argument: Any) -> str:
    return argument.source if isinstance(argument, RecordedValue) else repr(argument)
