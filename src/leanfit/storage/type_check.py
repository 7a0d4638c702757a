"""Checking parsed JSON against a type annotation."""

import reprlib
import sys
from collections.abc import Iterable
from functools import cache
from itertools import repeat
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints, is_typeddict

_TYPE_NAMES = {
    bool: "true or false",
    dict: "an object",
    float: "a finite number",
    int: "an integer",
    list: "a list",
    str: "a string",
    type(None): "null",
}


class EntryError(ValueError):
    """An invalid entry of a document, at the path `keys`."""

    def __init__(self, problem: str, *keys: str | int) -> None:
        super().__init__(problem)
        self.keys = keys

    def __str__(self) -> str:
        path = "".join(f"[{key!r}]" for key in self.keys[1:])
        return f"{self.keys[0]}{path} {self.args[0]}" if self.keys else str(self.args[0])


def check_type(value: Any, annotation: Any) -> None:
    """Raise EntryError for the first entry of `value` that does not match `annotation`.

    Supports scalars, `Any`, unions, `list`, `dict`, fixed-length `tuple` and TypedDict.
    """
    json_type, arguments = _parse_annotation(annotation)
    if json_type is Any:
        return
    if json_type is Union:
        _check_union(value, arguments)
        return
    expected_type = list if json_type is tuple else json_type
    if not _has_json_type(value, expected_type):
        raise EntryError(f"must be {_TYPE_NAMES[expected_type]}, not {reprlib.repr(value)}")
    if json_type is list:
        _check_entries(zip(range(len(value)), value, repeat(arguments[0])))
    elif json_type is tuple:
        if len(value) != len(arguments):
            raise EntryError(f"must have {len(arguments)} entries, not {len(value)}")
        _check_entries(zip(range(len(value)), value, arguments, strict=True))
    elif isinstance(arguments, dict):
        if missing_keys := arguments.keys() - value.keys():
            raise EntryError("is missing", min(missing_keys))
        if unknown_keys := value.keys() - arguments.keys():
            raise EntryError("is not part of the format", min(unknown_keys))
        _check_entries((key, item, arguments[key]) for key, item in value.items())
    elif json_type is dict:
        _check_entries((key, item, arguments[1]) for key, item in value.items())


@cache
def _parse_annotation(annotation: Any) -> tuple[Any, Any]:
    """The outer type and its arguments; for a TypedDict, `dict` and the type of each key."""
    if isinstance(annotation, TypeAliasType):
        return _parse_annotation(annotation.__value__)
    if is_typeddict(annotation):
        return dict, get_type_hints(annotation)
    return get_origin(annotation) or annotation, get_args(annotation)


def _has_json_type(value: Any, json_type: type) -> bool:
    if json_type is float:
        return type(value) in (int, float) and abs(value) <= sys.float_info.max
    if json_type is int:
        return type(value) is int and abs(value) <= sys.maxsize
    return type(value) is json_type


def _check_entries(entries: Iterable[tuple[str | int, Any, Any]]) -> None:
    for key, value, annotation in entries:
        try:
            check_type(value, annotation)
        except EntryError as error:
            error.keys = (key, *error.keys)
            raise


def _check_union(value: Any, alternatives: tuple[Any, ...]) -> None:
    errors = []
    for annotation in alternatives:
        try:
            return check_type(value, annotation)
        except EntryError as error:
            errors.append(error)

    def count_shared_keys(index: int) -> int:
        fields = _parse_annotation(alternatives[index])[1]
        if isinstance(value, dict) and isinstance(fields, dict):
            return len(value.keys() & fields.keys())
        return 0

    # Report the alternative that came closest to matching.
    raise errors[max(range(len(errors)), key=lambda i: (count_shared_keys(i), len(errors[i].keys)))]
