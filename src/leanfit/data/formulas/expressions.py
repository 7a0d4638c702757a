"""Evaluation of the expressions inside terms, such as `log(x + 1)` or `I(x^2)`.

They are interpreted from a syntax tree with a fixed table of functions, and never passed to `eval`,
so neither a saved model nor a column's name can run code.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from leanfit.data.formulas.factors import CONTRASTS
from leanfit.data.formulas.functions import FUNCTIONS
from leanfit.data.formulas.syntax import (
    Call,
    Literal,
    Name,
    Node,
    parse_expression,
    shorten_text,
    walk_tree,
)
from leanfit.data.formulas.transforms import STATISTICS, TRANSFORMS, ColumnStatistics
from leanfit.data.values import Factor, as_numbers, is_missing
from leanfit.errors import InputError, format_suggestion
from leanfit.runtime.arrays import Array

_FACTOR_FUNCTIONS = ("factor", "as.factor", "C")


def make_unknown_column_error(name: str, columns: Collection[str]) -> InputError:
    name = shorten_text(name)
    return InputError(f"There is no column {name!r} in the data.{format_suggestion(name, columns)}")


def get_transform_name(node: Node) -> str | None:
    """The key in TRANSFORMS, if `node` calls a function that is fitted to the rows."""
    if not isinstance(node, Call):
        return None
    if node.function == "cut":  # only a number of intervals makes the breaks depend on the rows
        breaks = node.arguments[1] if len(node.arguments) > 1 else dict(node.keywords).get("breaks")
        return "cut" if isinstance(breaks, Literal | Name) else None
    return node.function if node.function in TRANSFORMS else None


def _list_transforms(tree: Node) -> tuple[str, ...]:
    return tuple(name for node in walk_tree(tree) if (name := get_transform_name(node)))


def _can_omit_levels(node: Node) -> bool:
    return isinstance(node, Call) and node.function in _FACTOR_FUNCTIONS and len(node.children) > 1


def _order_arguments(node: Call, parameters: tuple[str, ...]) -> list[Node]:
    keywords, remaining = dict(node.keywords), parameters[len(node.arguments) :]
    if keywords.keys() != set(remaining) or len(node.children) != len(parameters):
        raise TypeError(f"the arguments of {node.function} are {', '.join(parameters)}")
    return [*node.arguments, *(keywords[name] for name in remaining)]


@contextmanager
def _translate_errors(label: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, OverflowError, RecursionError) as error:
        cause = re.sub(r"^\S+\(\)", "it", str(error))  # hide the implementation's name
        raise InputError(f"Cannot compute {shorten_text(label)}: {shorten_text(cause)}.") from error


@dataclass(frozen=True)
class Expression:
    text: str
    tree: Node
    names: tuple[str, ...]  # the columns and tuning constants that it reads
    transforms: tuple[str, ...]  # the outermost first
    can_create_missing: bool  # from complete columns

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> Expression:
        tree = parse_expression(text)
        names = [node.name for node in walk_tree(tree) if isinstance(node, Name)]
        variables = tuple(name for name in names if name not in CONTRASTS)
        can_create_missing = any(
            is_missing(node.value) if isinstance(node, Literal) else _can_omit_levels(node)
            for node in walk_tree(tree)
        )
        return Expression(text, tree, variables, _list_transforms(tree), can_create_missing)


@dataclass
class Scope:
    """What expressions are evaluated against. A transform with no entry in `state` is fitted."""

    values: Mapping[str, Any]
    state: dict[str, list[Any]]  # by expression, in the order in which its transforms are evaluated
    _state_index: int = field(default=0, init=False)

    def evaluate(self, label: str) -> Any:
        expression, self._state_index = Expression.parse(label), 0
        with _translate_errors(label):
            return self._evaluate_node(expression, expression.tree)

    def make_statistics(self, expression: Expression, values: Any) -> ColumnStatistics:
        """What the next transform of `expression` is fitted to."""
        return ColumnStatistics(values)

    def find_missing(self, label: str, row_count: int) -> Array:
        """The rows where `label` is NA in R's sense. This needs no fitted state.

        An undefined result, such as log(-1), is not missing: it is an error later.
        """
        expression = Expression.parse(label)
        with _translate_errors(label):
            return np.broadcast_to(self._find_missing(expression, expression.tree), row_count)

    def _find_missing(self, expression: Expression, node: Node) -> Array | np.bool:
        if isinstance(node, Literal):
            return np.asarray(is_missing(node.value))
        if isinstance(node, Name):
            return np.asarray(is_missing(self.values.get(node.name)))
        function, skips_missing = node.function, self._get_na_rm(expression, node)
        if function in ("is.na", "%in%") or (skips_missing and function in STATISTICS):
            return np.False_
        if _can_omit_levels(node):
            return self._find_omitted_levels(expression, node)
        if function in ("ifelse", "where"):
            test, yes, no = _order_arguments(node, ("test", "yes", "no"))
            is_true, is_false = (self._test_condition(expression, test, value) for value in (1, 0))
            return (
                self._find_missing(expression, test)
                | (self._find_missing(expression, yes) & ~is_false)
                | (self._find_missing(expression, no) & ~is_true)
            )
        masks = [self._find_missing(expression, child) for child in node.children]
        if skips_missing and node.arguments:
            return reduce(np.logical_and, masks[: len(node.arguments)])
        missing: Array | np.bool = reduce(np.logical_or, masks) if masks else np.False_
        if function in ("&", "|"):
            for operand in node.arguments:
                missing = missing & ~self._test_condition(expression, operand, function == "|")
        return missing

    def _find_omitted_levels(self, expression: Expression, node: Call) -> Array | np.bool:
        """A factor is missing where its argument is, and where `levels` omits the value."""
        argument = dict(node.keywords).get("x", node.children[0])
        missing = self._find_missing(expression, argument)
        if _list_transforms(node):
            return missing
        before, after = (self._evaluate_node(expression, part) for part in (argument, node))
        is_omitted: Array | np.bool = is_missing(after) & ~is_missing(before)
        return np.asarray(missing | is_omitted)

    def _test_condition(self, expression: Expression, node: Node, expected: int) -> Array | np.bool:
        """Where the truth value of `node` is known, without any state, to be `expected`."""
        if _list_transforms(node):
            return np.False_
        numbers = as_numbers(self._evaluate_node(expression, node))
        is_true = np.not_equal(numbers, 0) & ~is_missing(numbers)
        return np.asarray(is_true if expected else np.equal(numbers, 0))

    def _get_na_rm(self, expression: Expression, node: Call) -> bool:
        option = dict(node.keywords).get("na_rm")
        if option is None or node.function not in (*STATISTICS, "pmin", "pmax"):
            return False
        return bool(np.all(self._test_condition(expression, option, 1)))

    def _evaluate_node(self, expression: Expression, node: Node) -> Any:
        if isinstance(node, Literal):
            return node.value
        if isinstance(node, Name):
            return CONTRASTS[node.name] if node.name in CONTRASTS else self.values[node.name]
        name = node.function
        if name not in FUNCTIONS and name not in TRANSFORMS:
            hint = format_suggestion(name, [*FUNCTIONS, *TRANSFORMS])
            raise InputError(f"Formulas have no function {shorten_text(name)!r}.{hint}")
        arguments = [self._evaluate_node(expression, argument) for argument in node.arguments]
        options = {key: self._evaluate_node(expression, value) for key, value in node.keywords}
        if name not in ("pmin", "pmax"):
            options.pop("na_rm", None)  # statistics always skip missing values
        if not get_transform_name(node):
            return FUNCTIONS[name](*arguments, **options)
        transform, x = TRANSFORMS[name], as_numbers(arguments[0])
        if np.ndim(x) != 1 or isinstance(x, list):
            raise TypeError(f"the first argument of {name} must be a single column")
        if any(isinstance(v, Factor | np.ndarray) for v in (*arguments[1:], *options.values())):
            raise TypeError(f"only the first argument of {name} may be a column")
        states = self.state.setdefault(expression.text, [])
        if self._state_index == len(states):
            states.append(
                transform.fit(self.make_statistics(expression, x), *arguments[1:], **options)
            )
        self._state_index += 1
        return transform.apply(x, states[self._state_index - 1])
