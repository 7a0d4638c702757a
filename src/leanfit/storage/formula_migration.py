"""Rewrites the formula of a format 1 model so that it keeps its original meaning.

CHANGELOG.md lists the spellings whose meaning has changed. Each one is replaced by a current
expression with the old values, and with the same transforms in the same order.
"""

import math
import re
from collections.abc import Collection
from typing import Any

from leanfit.data.formulas.expressions import Expression
from leanfit.data.formulas.syntax import COMPARISONS, Call, Literal, Name, Node, walk_tree

_FORMAT_1_TOKEN = re.compile(
    r"""\bQ\(["'].*?["']\)|`[^`]*`|(?P<ignored>"[^"]*"|'[^']*'|%in%|(?:and|or|not)(?![\w.]))"""
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?P<suffix>[\w.]+)?|[\w.]+"
)
_ARITHMETIC = ("+", "-", "*", "/", "^", "%%", "%/%", "%", "//")


def migrate_formula(document: dict[str, Any]) -> dict[str, Any]:
    """The format 1 document, with its expressions in the current spelling."""
    formula, encoding = document["formula"], document["encoding"]
    labels: dict[str, str] = {}
    for old in formula["computed"]:
        new = _migrate_label(old, formula["constants"])
        while new in labels.values():  # two spellings of one expression stay two variables
            new = f"I({new})"
        labels[old] = new

    def rename_labels(old_labels: Collection[str]) -> list[str]:
        return [labels.get(label, label) for label in old_labels]

    # Without an intercept, only a main effect kept all its levels; now any first factor does.
    factors = {label for label, levels in encoding["levels"].items() if len(levels) > 1}
    has_factor_main_effect = any([label] in formula["terms"] for label in factors)
    return document | {
        "formula": formula
        | {
            "response": labels.get(formula["response"], formula["response"]),
            "terms": [rename_labels(term) for term in formula["terms"]],
            "intercept": formula["intercept"] or (bool(factors) and not has_factor_main_effect),
            "offsets": rename_labels(formula["offsets"]),
            "computed": rename_labels(formula["computed"]),
        },
        "encoding": encoding
        | {
            key: dict(zip(rename_labels(encoding[key]), encoding[key].values(), strict=True))
            for key in ("levels", "state")
        },
    }


def _migrate_label(label: str, constants: Collection[str]) -> str:
    expression = Expression.parse(text := _migrate_numbers(label))
    columns = [name for name in dict.fromkeys(expression.names) if name not in constants]
    rewriter = _Rewriter(" | ".join(f"is.na(`{name}`)" for name in columns))
    rewritten = rewriter.format_node(expression.tree)
    return rewritten if rewriter.has_changes else text


def _migrate_numbers(label: str) -> str:
    """A suffix was read as more digits, the count of the names before it: I(x > 5L) was x > 52."""
    name_count = 0

    def migrate_token(match: re.Match[str]) -> str:
        nonlocal name_count
        token = f"{match['number']}{name_count}" if match["suffix"] else match[0]
        if match["suffix"] or not (match["ignored"] or match["number"]):
            name_count += 1
        return "`NA`" if token == "NA" else token

    return _FORMAT_1_TOKEN.sub(migrate_token, label)


class _Rewriter:
    def __init__(self, missing_test: str) -> None:
        self.missing_test = missing_test  # true where any column of the expression is missing
        self.has_changes = False

    def format_node(self, node: Node) -> str:
        if isinstance(node, Name):
            return f"`{node.name}`"
        if isinstance(node, Literal):
            return "Inf" if node.value == math.inf else repr(node.value)
        arguments = [self.format_node(argument) for argument in node.arguments]
        keywords = {name: self.format_node(value) for name, value in node.keywords}
        if (rewritten := self.rewrite_call(node, arguments, keywords)) is not None:
            self.has_changes = True
            return rewritten
        if node.function in _ARITHMETIC and len(arguments) == 1:
            return f"({node.function}{arguments[0]})"
        if node.function in _ARITHMETIC:
            return f"({f' {node.function} '.join(arguments)})"
        return _format_call(
            "I" if node.function in ("(", "{") else node.function, arguments, keywords
        )

    def rewrite_call(
        self, node: Call, arguments: list[str], keywords: dict[str, str]
    ) -> str | None:
        """The old meaning of one call in the current spelling, or None if it is the same."""
        name, had_na_rm = node.function, keywords.pop("na_rm", None) is not None
        values = [*arguments, *keywords.values()]
        if name in ("==", "!=", "%in%"):
            matches = _format_match(node, *arguments)
            return self.format_indicator(f"!({matches})" if name == "!=" else matches)
        if name in COMPARISONS:
            return self.format_indicator(f"(+{arguments[0]} {name} +{arguments[1]}) %in% TRUE")
        if name in ("&", "|"):
            return self.format_indicator(f" {name} ".join(map(_format_truth, arguments)))
        if name == "!":
            return self.format_indicator(f"!{_format_truth(arguments[0])}")
        if name in ("ifelse", "where"):
            given = dict(zip(("test", "yes", "no"), arguments, strict=False)) | keywords
            test = self.format_indicator(_format_truth(given.pop("test", "NA")))
            # Text and factors were parsed as numbers, unless both results were string literals.
            results = {
                key: text if text.startswith(("'", '"', "True", "False")) else f"+{text}"
                for key, text in given.items()
            }
            return _format_call("ifelse", [test], results)
        if name in ("as.numeric", "as.integer"):
            number = _format_call("+", values, {})
            return f"({number})" if name == "as.numeric" else f"trunc({number})"
        if name == "round":
            return _format_call("np.round", arguments, keywords)
        if name == "relevel":
            given = dict(zip(("x", "ref"), arguments, strict=False)) | keywords
            return f"C({given.get('x')}, Treatment({given.get('ref')}))"
        if name == "contr.treatment":
            return _format_call("Treatment", arguments, keywords)
        if name.startswith("contr."):
            return name
        if name == "as.character" or (name in ("factor", "as.factor", "C") and len(values) > 1):
            given = dict(zip(("x", "contrasts", "levels"), arguments, strict=False)) | keywords
            return _format_call("C", [], given)
        return _format_call(name, arguments, keywords) if had_na_rm else None

    def format_indicator(self, condition: str) -> str:
        """A condition was 0 or 1, and was missing wherever any column of the expression was."""
        indicator = f"(+({condition}))"
        return f"ifelse({self.missing_test}, NA, {indicator})" if self.missing_test else indicator


def _format_call(name: str, arguments: list[str], keywords: dict[str, str]) -> str:
    return f"{name}({', '.join([*arguments, *map('='.join, keywords.items())])})"


def _format_truth(value: str) -> str:
    """An undefined number counted as true."""
    return f"(!(+{value} %in% 0))"


def _format_match(node: Call, left: str, right: str) -> str:
    """Equality was false for an undefined number, and "TRUE" matched no boolean."""
    other = node.arguments[1]
    is_list = node.function == "%in%" or (isinstance(other, Call) and other.function == "c")
    condition = f"{left} %in% {right}" if is_list else f"({left} == {right}) %in% TRUE"
    strings = {part.value for part in walk_tree(node) if isinstance(part, Literal)}
    operand = right if isinstance(node.arguments[0], Literal) else left
    if not Expression.parse(operand).transforms:
        for label in ("True", "False"):
            if label.upper() in strings and label not in strings:
                condition += f" & !({operand} %in% {label!r})"
    return condition
