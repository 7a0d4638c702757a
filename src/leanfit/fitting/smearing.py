"""Duan's smearing estimate: the mean of the back-transformed prediction plus each residual.

A Gaussian quadrature rule stands for the residuals. With k nodes it matches their first 2k − 1
moments, so a prediction costs k evaluations and a saved model needs no residual.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from leanfit.data.design import Design
from leanfit.data.formulas.inverses import InverseTransform
from leanfit.data.quadrature import compute_gauss_rule
from leanfit.runtime.arrays import Array, Matrix
lazy from leanfit.data.distributed.design import SummarizedDesign

MAX_NODE_COUNT = 16
_MIN_ROWS_PER_NODE = 3  # with a node for each row, the nodes would be the residuals
_BLOCK_HEIGHT = 2**16


@dataclass(frozen=True, eq=False)
class QuadratureRule:
    nodes: Array
    weights: Array

    def compress(self, node_count: int) -> QuadratureRule:
        return QuadratureRule(*compute_gauss_rule(self.nodes, self.weights, node_count))

    def compute_mean(self, inverse: InverseTransform, eta: Array) -> Array:
        """The mean of `inverse(eta + residual)`, over the residuals that keep it finite."""
        total, total_weight = np.zeros(len(eta)), np.zeros(len(eta))
        for node, weight in zip(self.nodes, self.weights, strict=True):
            values = inverse.apply(eta + node, clips=False)
            is_finite = np.isfinite(values)
            total += weight * np.where(is_finite, values, 0)
            total_weight += weight * is_finite
        return np.asarray(
            np.divide(total, total_weight, inverse.apply(eta), where=total_weight > 0)
        )


def summarize_residuals(design: Design, predict: Callable[[Matrix], Array]) -> list[QuadratureRule]:
    """The distribution of the training residuals of each column that `predict` returns."""
    summarize_block = partial(_summarize_block, predict)
    if design.sample.in_memory:
        rows = design.rows
        blocks = [slice(i, i + _BLOCK_HEIGHT) for i in range(0, design.n, _BLOCK_HEIGHT)]
        rules = _merge_rules(
            [summarize_block(rows.X[b], rows.y[b], rows.weights[b]) for b in blocks]
        )
    else:
        rules = cast("SummarizedDesign", design).reduce_rows(summarize_block, _merge_rules)
    node_count = min(max(design.n // _MIN_ROWS_PER_NODE, 2), MAX_NODE_COUNT)
    compressed = [rule.compress(node_count) for rule in rules]
    return [QuadratureRule(rule.nodes, rule.weights / rule.weights.sum()) for rule in compressed]


def _summarize_block(
    predict: Callable[[Matrix], Array], X: Matrix, y: Array, weights: Array, *_: object
) -> list[QuadratureRule]:
    residuals = y.reshape(len(y), -1) - predict(X).reshape(len(y), -1)
    return [QuadratureRule(column, weights).compress(MAX_NODE_COUNT) for column in residuals.T]


def _merge_rules(blocks: Sequence[list[QuadratureRule]]) -> list[QuadratureRule]:
    return [
        QuadratureRule(
            np.concatenate([rule.nodes for rule in rules]),
            np.concatenate([rule.weights for rule in rules]),
        )
        for rules in zip(*blocks, strict=True)
    ]


def apply_smearing(
    eta: Array, inverses: Sequence[InverseTransform], rules: Sequence[QuadratureRule]
) -> Array:
    """Expected responses on the original scale. The columns of a Path share one inverse."""
    columns = eta.reshape(len(eta), len(rules)).T
    means = [
        rule.compute_mean(inverses[index % len(inverses)], column)
        for index, (rule, column) in enumerate(zip(rules, columns, strict=True))
    ]
    return np.column_stack(means).reshape(eta.shape)
