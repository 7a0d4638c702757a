"""The inverse of a transformed response, such as `log(price + 1)`, from its syntax tree."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leanfit.data.formulas.expressions import Expression, get_transform_name
from leanfit.data.formulas.functions import FUNCTIONS
from leanfit.data.formulas.parser import Formula
from leanfit.data.formulas.syntax import Call, Name, Node, shorten_text, walk_tree
from leanfit.data.formulas.transforms import State
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array

type Step = Callable[[Array], Array]

_LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True, eq=False)
class InverseTransform:
    """A monotone map from the modeled scale to that of the data's column."""

    steps: tuple[Step, ...]

    def apply(self, values: Array, clips: bool = True) -> Array:
        """`clips` maps a negative square root to 0, which keeps the map monotone."""
        with np.errstate(all="ignore"):
            for step in self.steps:
                values = step(np.maximum(values, 0) if clips and step is np.square else values)
        return values


def build_inverse_transforms(
    formula: Formula, state: dict[str, list[Any]]
) -> list[InverseTransform]:
    """One for each column of the response; none if the response is not transformed."""
    label = formula.response
    if label is None or label not in formula.computed:
        return []
    tree = Expression.parse(label).tree
    nodes = tree.children if isinstance(tree, Call) and tree.function == "cbind" else (tree,)
    # States are in the order of evaluation, so a descent from the last column pops them.
    states = list(state.get(label, ()))
    inverses = [_invert_tree(node, formula, states) for node in reversed(nodes)][::-1]
    return inverses if any(inverse.steps for inverse in inverses) else []


def _invert_tree(node: Node, formula: Formula, states: list[State]) -> InverseTransform:
    def reads_column(root: Node) -> bool:
        names = (part.name for part in walk_tree(root) if isinstance(part, Name))
        return any(name not in formula.constants for name in names)

    def evaluate_constant(root: Node) -> Any:
        if not isinstance(root, Call):
            return formula.constants[root.name] if isinstance(root, Name) else root.value
        keywords = {name: evaluate_constant(value) for name, value in root.keywords}
        return FUNCTIONS[root.function](*map(evaluate_constant, root.arguments), **keywords)

    steps: list[Step] = []
    while isinstance(node, Call):
        operands = [child for child in node.children if reads_column(child)]
        call, new_steps = node, None
        if len(operands) == 1 and get_transform_name(call):
            new_steps = _invert_fitted_transform(call.function, states.pop())
        elif len(operands) == 1:
            constants = [evaluate_constant(c) for c in call.children if c is not operands[0]]
            new_steps = _invert_call(call.function, constants, call.children[0] is operands[0])
        if new_steps is None:
            raise InputError(
                f"`kind='original'` cannot undo {shorten_text(str(formula.response))}. It undoes "
                "log, log2, log10, log1p, sqrt, yeojohnson and scale of one column, and "
                "arithmetic with constants."
            )
        steps += new_steps
        node = operands[0]
    return InverseTransform(tuple(steps))


def _invert_call(function: str, constants: list[float], is_first: bool) -> list[Step] | None:
    """`is_first` is whether the operand that reads the column precedes the `constants`."""
    match function, constants:
        case "I" | "(" | "{", []:
            return []
        case "log" | "log2" | "log10", [] | [_] if is_first:
            base = constants[0] if constants else _LOG_BASES[function]
            return [partial(np.multiply, np.log(base)), np.exp]
        case "log1p", []:
            return [np.expm1]
        case ("sqrt", []) | ("^", [0.5]) if is_first:
            return [np.square]
        case "+", _:
            return [partial(np.add, -sum(constants))]
        case "-", [constant] if is_first:
            return [partial(np.add, constant)]
        case "-", _:
            return [partial(np.subtract, sum(constants))]
        case "*", [constant] if constant:
            return [partial(np.multiply, 1 / constant)]
        case "/", [constant] if is_first:
            return [partial(np.multiply, constant)]
    return None


def _invert_fitted_transform(function: str, state: State) -> list[Step] | None:
    if function in ("scale", "standardize", "center"):
        return [partial(np.multiply, state["unit"]), partial(np.add, state["centre"])]
    return [partial(_invert_yeojohnson, state)] if function == "yeojohnson" else None


def _invert_yeojohnson(state: State, values: Array) -> Array:
    """A value beyond the asymptote of a power outside [0, 2] maps to infinity."""
    power = state["power"]
    asymptote_sign, asymptote_power = (1, power) if power < 0 else (-1, 2 - power)
    unshifted = values - asymptote_sign / asymptote_power if state["shifted"] else values
    exponent, magnitude = np.where(unshifted >= 0, power, 2 - power), np.abs(unshifted)
    logs = np.log1p(np.maximum(exponent * magnitude, -1))
    if state["shifted"]:  # near the asymptote, only `values` has the significant digits
        exact_logs = np.log(np.maximum(asymptote_sign * asymptote_power * values, 0))
        logs = np.where(asymptote_sign * unshifted > 0, exact_logs, logs)
    return np.asarray(
        np.sign(unshifted) * np.expm1(np.where(exponent == 0, magnitude, logs / exponent))
    )
