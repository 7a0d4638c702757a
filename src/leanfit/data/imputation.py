"""Mean imputation of numeric variables, with an indicator for each incomplete one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from leanfit.data.formulas.expressions import Expression
from leanfit.data.formulas.parser import Formula
from leanfit.data.values import Factor, is_missing, quote_name
from leanfit.runtime.arrays import Array, Matrix

# The key of the whole block `Variables.plain`, among the labels of the other numeric variables.
PLAIN_BLOCK = "<plain>"
INFERENCE_ASSUMPTION = (
    "Missing predictors were imputed. The coefficients are those of the filled columns and their "
    "indicators, and the fill values count as fixed. They match those of the complete data only "
    "if values are missing completely at random, in predictors uncorrelated with the others."
)
_BLOCK_ENTRY_COUNT = 2**16


@dataclass(frozen=True, eq=False)
class Imputation:
    incomplete_labels: tuple[str, ...] = ()  # the numeric variables that are incomplete in training
    indicators: Mapping[str, str] = field(default_factory=dict)  # each added column's label
    fill_values: Mapping[str, Array] = field(default_factory=dict)  # by label, for each column

    @classmethod
    def from_labels(cls, formula: Formula, incomplete_labels: Sequence[str]) -> Imputation:
        """Variables of one column share its indicator, which the formula may have already."""
        terms = set(formula.terms)
        indicators: dict[str, str] = {}
        for label in incomplete_labels:
            name = format_indicator_name(formula, label)
            if (name,) not in terms:
                indicators.setdefault(name, label)
        return cls(tuple(incomplete_labels), indicators)

    def with_totals(self, totals: Mapping[str, Array]) -> Imputation:
        fill_values = {label: _compute_means(*rows) for label, rows in totals.items()}
        return replace(self, fill_values=fill_values)


def format_indicator_name(formula: Formula, label: str) -> str:
    if label not in formula.computed:
        return f"is.na({quote_name(label)})"
    sources = formula.get_source_columns([label])
    has_same_missing_rows = len(sources) == 1 and not Expression.parse(label).can_create_missing
    return f"is.na({quote_name(sources[0]) if has_same_missing_rows else label})"


def compute_numeric_totals(X: Matrix, weights: Array | None) -> Array:
    """The weight, weighted sum, minimum and maximum of each column's observed values."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    if sparse.issparse(X):
        indicators = find_missing_entries(X)
        observed = fill_missing(X, np.zeros(X.shape[1]))
        is_observed = indicators.sum(axis=0) < X.shape[0]
        observed_weights = np.where(is_observed, weights.sum() - weights @ indicators, 0)
        extremes = [extreme(axis=0).toarray() for extreme in (X.nanmin, X.nanmax)]
        return np.array([observed_weights, weights @ observed, *extremes])
    X = X[:, None] if X.ndim == 1 else X
    height, parts = max(_BLOCK_ENTRY_COUNT // max(X.shape[1], 1), 256), []
    for start in range(0, len(X), height):
        block, block_weights = X[start : start + height], weights[start : start + height]
        is_observed = ~np.isnan(block)
        sums = block_weights @ is_observed, block_weights @ np.where(is_observed, block, 0)
        parts.append(np.array([*sums, np.fmin.reduce(block), np.fmax.reduce(block)]))
    return merge_numeric_totals(parts)


def merge_numeric_totals(parts: Sequence[Array]) -> Array:
    stack = np.array(parts)
    sums = stack[:, :2].sum(axis=0)
    return np.array([*sums, np.fmin.reduce(stack[:, 2]), np.fmax.reduce(stack[:, 3])])


def _compute_means(weights: Array, sums: Array, minima: Array, maxima: Array) -> Array:
    """0 where nothing was observed. Clipping keeps a constant column exactly constant."""
    is_observed = weights > 0
    means = np.clip(sums / np.where(is_observed, weights, 1), minima, maxima)
    return np.where(is_observed, means, 0)


def find_missing_entries(X: Matrix) -> Matrix:
    """1 where X is NaN, in X's own format."""
    if not sparse.issparse(X):
        return np.isnan(X)
    indicators = sparse.csc_array(
        (np.isnan(X.data), X.indices, X.indptr), X.shape, float, copy=True
    )
    indicators.eliminate_zeros()
    return indicators


def find_missing_values(value: Array | Factor) -> Array:
    """A mask of the rows. A variable of several columns is missing in all of them or none."""
    mask: Array = is_missing(value)
    return mask[:, 0] if mask.ndim == 2 else mask


def fill_missing(X: Matrix, fill_values: Array) -> Matrix:
    """A copy of X with each column's fill value for NaN."""
    if not sparse.issparse(X):
        return np.where(np.isnan(X), fill_values, X)
    entries = np.where(np.isnan(X.data), fill_values.repeat(np.diff(X.indptr)), X.data)
    return sparse.csc_array((entries, X.indices, X.indptr), X.shape)
