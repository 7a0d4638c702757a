"""From a formula's text to its terms, by the algebra of R's `terms`."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, combinations, product

from leanfit.data.formulas.expressions import Expression, make_unknown_column_error
from leanfit.data.formulas.functions import DEFAULT_CONSTANTS
from leanfit.data.formulas.syntax import (
    COMPARISONS,
    TOKEN,
    Call,
    Literal,
    Name,
    Node,
    parse_expression,
    shorten_text,
)
from leanfit.errors import InputError

Term = tuple[str, ...]  # the labels of the variables that it multiplies
type TermSet = dict[frozenset[str], Term]  # ordered, and keyed so that a:b equals b:a

MAX_INTERACTION_COUNT = 200_000
MAX_MARGIN_COUNT = 5_000_000  # subsets of the interactions' variables, which hierarchy examines
_TERM_OPERATORS = ("+", "-", "*", "/", ":", "%in%", "^", "(")
_SEPARATOR = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[-+~()[\]{}]""")


@dataclass(frozen=True, eq=False)
class Formula:
    """A label is a column's name, unless it is among the `computed` ones."""

    text: str | None  # None for (X, y)
    response: str | None
    terms: tuple[Term, ...]
    intercept: bool = True
    offsets: tuple[str, ...] = ()
    computed: frozenset[str] = frozenset()
    implicit: frozenset[str] = frozenset()  # columns that only `.` refers to
    constants: dict[str, float] = field(default_factory=dict)
    strata: tuple[str, ...] = ()

    def get_source_columns(self, labels: Iterable[str]) -> list[str]:
        """The data's columns that these labels read."""
        names: list[str] = []
        for label in labels:
            if label in self.computed:
                names += [
                    name for name in Expression.parse(label).names if name not in self.constants
                ]
            else:
                names.append(label)
        return list(dict.fromkeys(names))

    @cached_property
    def labels(self) -> list[str]:
        """The variables on the right-hand side."""
        return get_labels(self.terms)


def get_labels(terms: Iterable[Term]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(terms)))


def parse_formula(
    text: str,
    columns: Sequence[str],
    reserved: Collection[str] = (),
    constants: dict[str, float] | None = None,
) -> Formula:
    """`.` stands for the columns that are not `reserved` or used in the response or an offset."""
    try:
        return _expand_formula(text, columns, reserved, dict(constants or {}))
    except RecursionError:
        raise InputError(f"The formula {shorten_text(text)!r} is nested too deeply.") from None


def _expand_formula(
    text: str, columns: Sequence[str], reserved: Collection[str], constants: dict[str, float]
) -> Formula:
    left, summands = _split_formula(text)
    expander = _TermExpander(text, columns, constants)
    response = expander.add_variable(expander.parse_summand(left), left)
    trees = [(sign, expander.parse_summand(summand)) for sign, summand in summands]
    offsets, strata = (expander.add_calls(trees, name) for name in ("offset", "strata"))
    partial = expander.build_formula(response, (), offsets)
    excluded = {*reserved, *partial.get_source_columns([response, *offsets, *strata])}
    expander.dot_columns = [name for name in columns if name not in excluded]

    terms = expander.expand_sum(trees, is_added=True)
    if frozenset([response]) in terms:
        raise InputError(f"{shorten_text(response)!r} is both the response and a predictor.")
    if offsets:
        terms = {key: term for key, term in terms.items() if key.isdisjoint(offsets)}
    strata = tuple(label for label in strata if any(label in key for key in terms))
    kept = sorted((term for key, term in terms.items() if not key.issubset(strata)), key=len)
    if sum(2 ** len(term) for term in kept if len(term) > 1) > MAX_MARGIN_COUNT:
        raise InputError(
            f"The interactions in {shorten_text(text)!r} have more than {MAX_MARGIN_COUNT:,} "
            "lower-order terms in total, which is the limit. Use interactions of fewer variables."
        )
    return replace(expander.build_formula(response, kept, offsets), strata=strata)


def _find_calls(node: Node, function: str) -> list[Node]:
    """The variables among a summand's terms that call `function`."""
    if isinstance(node, Call) and node.function in _TERM_OPERATORS:
        return [call for operand in node.arguments for call in _find_calls(operand, function)]
    return [node] if isinstance(node, Call) and node.function == function else []


def _split_formula(text: str) -> tuple[str, list[tuple[str, str]]]:
    """The response and the signed summands, so that plain columns need no further parsing."""
    parts, sign, start, depth = [], "", 0, 0
    for match in _SEPARATOR.finditer(text):
        token = match[0]
        if token in "([{":
            depth += 1
        elif token in ")]}":
            depth -= 1
            if depth < 0:
                break
        elif depth == 0 and (token == "~" or (sign and token in "+-")):
            part = text[start : match.start()].strip()
            if token == "~" or (part and part[-1] not in "+-*/:^"):  # otherwise a unary sign
                parts.append((sign, part))
                sign, start = token, match.end()
    parts.append((sign, text[start:].strip()))
    quoted = repr(shorten_text(text))
    if depth:
        raise InputError(f"The brackets in {quoted} do not match.")
    if [sign for sign, _ in parts].count("~") != 1 or not parts[0][1]:
        raise InputError(f"A formula has the form 'y ~ x1 + x2' or 'y ~ .', not {quoted}.")
    if not parts[-1][1]:
        raise InputError(f"The formula {quoted} lacks a term after '~', '+' or '-'.")
    return parts[0][1], parts[1:]


def _format_label(text: str) -> str:
    """The expression as written, with one space after each comma."""
    parts, end = [""], 0
    for match in TOKEN.finditer(text):
        parts.append(" " if parts[-1] == "," else text[end : match.start()])
        parts.append(match[0].removeprefix("splines::"))
        end = match.end()
    return "".join(parts)


def _merge_terms(groups: Iterable[Iterable[Term]]) -> TermSet:
    """One term for each group of terms: the interaction of all their variables."""
    terms: TermSet = {}
    for group in groups:
        term = tuple(get_labels(group))
        terms.setdefault(frozenset(term), term)
    return terms


class _TermExpander:
    def __init__(self, text: str, columns: Sequence[str], constants: dict[str, float]) -> None:
        self.text, self.columns, self.constants = text, dict.fromkeys(columns), constants
        self.computed: dict[str, str] = {}  # labels by syntax tree, so that spacing is ignored
        self.explicit_columns: set[str] = set()
        self.dot_columns: list[str] = []
        self.intercept = True
        self.interaction_count = 0

    def parse_summand(self, text: str) -> Node:
        if text in self.columns and text not in ("0", "1"):
            return Name(text)
        if " " in text and re.fullmatch(r"[\w. ]+", text):
            raise make_unknown_column_error(text, self.columns)
        return parse_expression(text)

    def add_variable(self, node: Node, text: str = "") -> str:
        """Validate a column or an expression, and return its label."""
        if isinstance(node, Name):
            if node.name not in self.columns:
                raise make_unknown_column_error(node.name, self.columns)
            self.explicit_columns.add(node.name)
            return node.name
        if isinstance(node, Call):
            text = text or node.text
            if node.function == "{":
                text, node = text[1:-1].strip(), node.arguments[0]
        label = self.computed.setdefault(repr(node), _format_label(text))
        for name in Expression.parse(label).names:
            if name not in self.columns and name not in self.constants:
                if name not in DEFAULT_CONSTANTS:
                    raise make_unknown_column_error(name, self.columns)
                self.constants[name] = DEFAULT_CONSTANTS[name]
        return label

    def add_calls(self, summands: Iterable[tuple[str, Node]], function: str) -> Term:
        """As in R, offset() and strata() apply wherever they are written."""
        calls = (call for _, node in summands for call in _find_calls(node, function))
        return tuple(dict.fromkeys(map(self.add_variable, calls)))

    def expand_sum(self, summands: Iterable[tuple[str, Node]], is_added: bool) -> TermSet:
        terms: TermSet = {}
        for sign, node in summands:
            operand = self.expand_node(node, is_added != (sign == "-"))
            if not terms and sign != "-":
                terms = operand
                continue
            for key, term in operand.items():
                if sign == "-":
                    terms.pop(key, None)
                else:
                    terms.setdefault(key, term)
        return terms

    def expand_node(self, node: Node, is_added: bool) -> TermSet:
        """`is_added` is false under an odd number of minus signs, where 0 and 1 swap meanings."""
        match node:
            case Name("."):
                return {frozenset([name]): (name,) for name in self.dot_columns}
            case Literal(0 | 1 as value):
                self.intercept = bool(value) == is_added
                return {}
            case Literal(float(value)) if f"{value:.0f}" in self.columns and value.is_integer():
                return self.expand_node(Name(f"{value:.0f}"), is_added)
            case Call("+", operands):
                return self.expand_sum([("+", operand) for operand in operands], is_added)
            case Call("-", (operand,)):
                return self.expand_sum([("-", operand)], is_added)
            case Call("-", (left, right)):
                return self.expand_sum([("+", left), ("-", right)], is_added)
            case Call("(", (Call(operator),)) if operator in (*COMPARISONS, "&", "!"):
                pass  # as in R, (x > 0) is a variable
            case Call("(", (operand,)):
                return self.expand_node(operand, is_added)
            case Call("^", (base, Literal(float(power)))) if power >= 1 and power.is_integer():
                return self.expand_power(self.expand_node(base, is_added), int(power))
            case Call("*" | "/" | ":" | "%in%" as operator, (left, right)):
                left_terms, right_terms = (self.expand_node(n, is_added) for n in (left, right))
                return self.expand_product(operator, left_terms, right_terms)
            case Call("|"):
                raise self.make_error("random effects are not supported. For 'or', use I(a | b)")
            case Literal() | Call(text=""):
                raise self.make_error("put arithmetic, comparisons and constants inside I()")
        label = self.add_variable(node)
        return {frozenset([label]): (label,)}

    def expand_product(self, operator: str, left: TermSet, right: TermSet) -> TermSet:
        if not (left and right):
            raise self.make_error(f"an operand of '{operator}' has no terms")
        rows, columns = list(left.values()), list(right.values())
        if operator == "/":
            rows = [tuple(get_labels(rows))]
        elif operator == "%in%":
            columns = [tuple(get_labels(columns))]
        self.count_interactions(len(rows) * len(columns))
        margins = {"*": [*left.values(), *right.values()], "/": [*left.values()]}.get(operator, [])
        return _merge_terms(chain(([term] for term in margins), product(rows, columns)))

    def expand_power(self, base: TermSet, power: int) -> TermSet:
        terms, power = list(base.values()), min(power, len(base))
        for size in range(2, power + 1):
            self.count_interactions(math.comb(len(terms), size))
        if power == 1:
            return base
        return _merge_terms(
            (first, *rest)
            for index, first in enumerate(terms)
            for size in range(power)
            for rest in combinations(terms[index + 1 :], size)
        )

    def count_interactions(self, count: int) -> None:
        self.interaction_count += count
        if self.interaction_count > MAX_INTERACTION_COUNT:
            raise InputError(
                f"{shorten_text(self.text)!r} expands to at least {self.interaction_count:,} "
                f"interactions; the limit is {MAX_INTERACTION_COUNT:,}. Cross fewer variables."
            )

    def make_error(self, reason: str) -> InputError:
        return InputError(f"Cannot read the formula {shorten_text(self.text)!r}: {reason}.")

    def build_formula(self, response: str, terms: Sequence[Term], offsets: Term) -> Formula:
        computed = frozenset(self.computed.values())
        implicit = frozenset(self.columns.keys() - self.explicit_columns)
        return Formula(
            self.text, response, tuple(terms), self.intercept, offsets, computed, implicit,
            self.constants,
        )  # fmt: skip
