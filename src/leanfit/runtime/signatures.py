"""Docstrings and keyword checks for public calls, made from their signatures."""

import re
from collections.abc import Callable, Mapping
from functools import wraps

from leanfit.errors import InputError, format_suggestion

_PARAMETER_ENTRY = re.compile(r"^(\w+) : (.+(?:\n .+)*)", re.MULTILINE)


def wrap_public_call[**P, R](
    function: Callable[P, R], keyword_docs: Mapping[str, str], hints: Mapping[str, str]
) -> Callable[P, R]:
    """Complete the docstring, and report an unknown keyword as an InputError, with its hint.

    The Parameters section is put in the order of the signature, and gets from `keyword_docs` the
    entries that it lacks.
    """
    code, docstring = function.__code__, function.__doc__ or ""
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    names = tuple(name for name in names if name != "self")
    own_entries = dict(_PARAMETER_ENTRY.findall(docstring))
    if docstring:  # `python -OO` drops docstrings
        entries = "".join(
            f"{name} : {own_entries.get(name) or keyword_docs[name].replace(' ' * 8, ' ' * 4)}\n"
            for name in names
        )
        summary = docstring.partition("Parameters\n")[0].partition("Returns\n")[0]
        rest = "".join(docstring.partition("Returns\n")[1:])
        function.__doc__ = f"{summary}Parameters\n----------\n{entries}\n{rest}"

    @wraps(function)
    def call_checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        for name in keywords:
            if name not in names:
                hint = hints.get(name) or format_suggestion(name, names)
                raise InputError(f"{function.__name__} has no argument {name!r}.{hint}")
        return function(*arguments, **keywords)

    return call_checked
