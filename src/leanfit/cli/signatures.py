"""Click options built from the signatures and numpydoc docstrings of library functions."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from types import FunctionType
from typing import Any, NamedTuple

import click

from leanfit.cli.flags import FLAGS, KEYWORD_ALIASES, NON_FLAG_PARAMETERS, Flag, get_spellings
from leanfit.cli.messages import MessageTranslator
from leanfit.cli.parsers import parse_value
from leanfit.families import FAMILIES
from leanfit.fitting.spec import CRITERIA

type FlagValues = Mapping[str, Any]  # the parsed values of the flags that were given

_PARAMETER_ENTRY = re.compile(r"^(\w+(?:, \w+)*)(?: :(.*))?\n((?: {4}.*(?:\n|$))+)", re.MULTILINE)
_FLAGS_BY_ANNOTATION = {
    "bool": Flag(bool),
    "int": Flag(int, "N"),
    "float": Flag(float, "NUMBER"),
    "str": Flag(str),
    "RowValues": Flag(str, "COLUMN"),
}


class ParameterDoc(NamedTuple):
    description: str = ""
    choices: tuple[str, ...] = ()


@cache
def get_keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters of `function` that flags set, by the flag's name."""
    signature = inspect.signature(_copy_without_globals(function), annotation_format=Format.STRING)
    keywords = {}
    for parameter in signature.parameters.values():
        name = KEYWORD_ALIASES.get((function.__name__, parameter.name), parameter.name)
        if name not in NON_FLAG_PARAMETERS and parameter.kind is not parameter.VAR_KEYWORD:
            keywords[name] = parameter
    return keywords


def _copy_without_globals(function: Callable[..., Any]) -> FunctionType:
    """Reading annotations, even as strings, would otherwise resolve the lazy imports they name."""
    original = inspect.unwrap(function)
    copy = FunctionType(
        original.__code__, {}, None, original.__defaults__, original.__closure__,
        original.__kwdefaults__,
    )  # fmt: skip
    if annotate := getattr(original, "__annotate__", None):
        copy.__annotate__ = FunctionType(annotate.__code__, {}, closure=annotate.__closure__)
    return copy


def select_arguments(function: Callable[..., Any], values: FlagValues) -> dict[str, Any]:
    """The keyword arguments of `function` among `values`."""
    keywords = get_keywords(function)
    return {keywords[name].name: value for name, value in values.items() if name in keywords}


def make_options(sources: Iterable[Callable[..., Any] | str]) -> list[click.Option]:
    """One option for each keyword of a function in `sources`, and for each key of FLAGS in it."""
    options: dict[str, click.Option] = {}
    for source in sources:
        if isinstance(source, str):
            options.setdefault(source, _make_option(source, FLAGS[source], ParameterDoc(), None))
            continue
        docs = _parse_parameter_docs(source)
        for name, parameter in get_keywords(source).items():
            if name not in options:
                flag = FLAGS.get(name) or _infer_flag(parameter)
                doc = docs.get(parameter.name, ParameterDoc())
                default = None if name in ("bootstrap", "holdout") else parameter.default
                options[name] = _make_option(name, flag, doc, default)
    return list(options.values())


def _infer_flag(parameter: inspect.Parameter) -> Flag:
    annotation = str(parameter.annotation).removesuffix(" | None")
    return _FLAGS_BY_ANNOTATION.get(annotation, Flag(parse_value))


def _parse_parameter_docs(function: Callable[..., Any]) -> dict[str, ParameterDoc]:
    docs: dict[str, ParameterDoc] = {}
    for names, type_text, description in _PARAMETER_ENTRY.findall(inspect.getdoc(function) or ""):
        choices = re.findall(r'"([^"]+)"', type_text.partition("}")[0]) if "{" in type_text else []
        for name in names.split(", "):
            docs.setdefault(name, ParameterDoc(" ".join(description.split()), tuple(choices)))
    return docs


def _make_option(name: str, flag: Flag, doc: ParameterDoc, default: Any) -> click.Option:
    """The option's value is None unless it is given, so that the library applies its default."""
    spellings = get_spellings(name)
    if flag.help is None:
        help_text = MessageTranslator().translate(doc.description)
    else:
        help_text = flag.help.format_map(_list_registered_names())
    if flag.parse is bool:
        is_automatic = name == "impute" and default is None
        if default is True or is_automatic or name in ("progress", "intervals"):
            spellings = [f"{spellings[-1]}/--no-{spellings[-1].removeprefix('--')}"]
        return click.Option([*spellings, name], is_flag=True, default=None, help=help_text)
    if isinstance(default, int | float | str):
        help_text += f" [default: {default}]"
    return click.Option(
        [*spellings, name],
        metavar=flag.metavar or "|".join(doc.choices) or "VALUE",
        multiple=True,
        required=default is inspect.Parameter.empty,
        callback=partial(_parse_texts, flag),
        help=help_text,
    )


def _parse_texts(flag: Flag, _: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    if not texts:
        return None
    try:
        return flag.parse(",".join(texts) if flag.is_repeatable else texts[-1])
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def _list_registered_names() -> dict[str, str]:
    losses = dict.fromkeys(name for family in FAMILIES.values() for name in family.scorer_names)
    lists: dict[str, Iterable[str]] = {"families": FAMILIES, "losses": losses, "criteria": CRITERIA}
    return {key: ", ".join(names) for key, names in lists.items()}
