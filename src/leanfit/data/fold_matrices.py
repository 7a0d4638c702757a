"""The design matrices of many folds at once, each with transforms fitted to its training rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leanfit.data.assembly import assemble_matrix
from leanfit.data.design import Design
from leanfit.data.formulas.expressions import Expression, Scope, get_transform_name
from leanfit.data.formulas.functions import FUNCTIONS
from leanfit.data.formulas.syntax import Call, Node, walk_tree
from leanfit.data.formulas.transforms import TRANSFORMS, ColumnStatistics
from leanfit.data.values import Factor, as_factor, as_numbers
from leanfit.runtime.arrays import Array


@dataclass(frozen=True)
class _FoldValues:
    values: list[Any]  # one for each fold


@dataclass
class _FoldScope(Scope):
    """Evaluates on all rows, and fits each transform once for each mask in `is_training`."""

    is_training: Array

    def _evaluate_node(self, expression: Expression, node: Node) -> Any:
        """The arguments are not checked again, since the fit to all rows has evaluated `node`."""
        if not (isinstance(node, Call) and any(map(get_transform_name, walk_tree(node)))):
            return super()._evaluate_node(expression, node)
        arguments = [self._evaluate_by_fold(expression, child) for child in node.arguments]
        options = {
            key: self._evaluate_by_fold(expression, child)
            for key, child in node.keywords
            if key != "na_rm"  # no value is missing
        }
        calls = [
            ([values[fold] for values in arguments], {k: v[fold] for k, v in options.items()})
            for fold in range(len(self.is_training))
        ]
        if not get_transform_name(node):
            return _FoldValues(
                [FUNCTIONS[node.function](*args, **kwargs) for args, kwargs in calls]
            )
        fit, apply = TRANSFORMS[node.function]
        columns = [as_numbers(x) for x in arguments[0]]
        states = [
            fit(ColumnStatistics(x[mask]), *args[1:], **kwargs)
            for x, mask, (args, kwargs) in zip(columns, self.is_training, calls, strict=True)
        ]
        return _FoldValues(list(map(apply, columns, states, strict=True)))

    def _evaluate_by_fold(self, expression: Expression, node: Node) -> list[Any]:
        value = self._evaluate_node(expression, node)
        return value.values if isinstance(value, _FoldValues) else [value] * len(self.is_training)


def can_build_fold_matrices(design: Design) -> bool:
    """Whether only transforms differ between the encodings of folds that have every level."""
    encoding = design.encoding
    is_dense = isinstance(design.X, np.ndarray)
    return is_dense and encoding.imputation is None and encoding.min_level_count == 1


def build_fold_matrices(design: Design, is_training: Array) -> Array:
    """(folds, rows, columns), for the masks (folds, rows).

    A fold's matrix is not finite if a value is undefined in it, or if it has other levels.
    """
    encoding, variables = design.encoding, design.restore_variables()
    scope = _FoldScope({**variables.others, **encoding.formula.constants}, {}, is_training)
    rows = np.tile(np.arange(design.n), len(is_training))
    values = encoding.evaluate(variables)
    values |= {label: values[label][rows] for label in values.keys() - encoding.adaptive}
    has_other_levels = np.zeros(len(is_training), bool)
    for label in encoding.adaptive:
        with variables.translate_cell_errors():
            parts = scope.evaluate(label).values
        if not isinstance(factor := values[label], Factor):
            values[label] = np.concatenate([as_numbers(part) for part in parts])
            continue
        levels = encoding.levels[label]
        codes = np.array([as_factor(part).recode(levels, -1) for part in parts])
        has_other_levels |= (codes < 0).any(axis=1)
        for code in range(len(levels)):
            has_other_levels |= ~((codes == code) & is_training).any(axis=1)
        values[label] = replace(factor, codes=np.maximum(codes, 0).ravel(), levels=levels)
    blocks = [(encoding.plain_columns, variables.plain[rows])]
    values = encoding.complete_values(values, averages_unseen=False)
    X = assemble_matrix(design.X.shape[1], blocks, encoding.term_codings, values)
    matrices = np.asarray(X).reshape((*is_training.shape, design.X.shape[1]))
    matrices[has_other_levels] = np.nan
    return matrices
