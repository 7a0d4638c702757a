"""Fitting an encoding's levels and fill values, from totals that add over groups of rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leanfit.data.encoding import Encoding
from leanfit.data.folds import CVRepeat
from leanfit.data.formulas.expressions import Scope
from leanfit.data.imputation import PLAIN_BLOCK, compute_numeric_totals, merge_numeric_totals
from leanfit.data.levels import UNSEEN_CODE
from leanfit.data.values import as_numbers
from leanfit.data.variables import WEIGHTS, Variables
from leanfit.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class VariableTotals:
    levels: dict[str, Array]  # `FittedLevels.count_levels` of each factor
    numbers: dict[str, Array]  # `compute_numeric_totals` of each variable that may be filled


def compute_totals(
    encoding: Encoding, variables: Variables, values: Mapping[str, Any] | None = None
) -> VariableTotals:
    """`values` saves evaluating the variables that are not plain."""
    values = encoding.evaluate(variables) if values is None else values
    weights = as_numbers(variables.others.get(WEIGHTS))
    levels = {
        label: encoding.get_fitted_levels(label).count_levels(values[label], weights)
        for label in encoding.levels
    }
    if encoding.imputation is None:
        return VariableTotals(levels, {})
    numbers = {label: as_numbers(value) for label, value in values.items() if label not in levels}
    numbers[PLAIN_BLOCK] = variables.plain
    return VariableTotals(
        levels, {label: compute_numeric_totals(X, weights) for label, X in numbers.items()}
    )


def merge_totals(parts: Sequence[VariableTotals]) -> VariableTotals:
    first = parts[0]
    return VariableTotals(
        {label: np.sum([part.levels[label] for part in parts], axis=0) for label in first.levels},
        {
            label: merge_numeric_totals([part.numbers[label] for part in parts])
            for label in first.numbers
        },
    )


def apply_totals(encoding: Encoding, totals: VariableTotals) -> Encoding:
    """The same columns, with the levels and fill values of the rows behind `totals`."""
    fitted_levels = {
        label: encoding.get_fitted_levels(label).refit(
            weights if encoding.has_frequency_weights else counts, weights, encoding.min_level_count
        )
        for label, (counts, weights) in totals.levels.items()
    }
    imputation = encoding.imputation and encoding.imputation.with_totals(totals.numbers)
    return replace(encoding, fitted_levels=fitted_levels, imputation=imputation)


def refit_encoding(encoding: Encoding, variables: Variables) -> Encoding:
    """The same columns, with all that depends on the rows fitted to a subset of them."""
    state = encoding.get_shared_state()
    if encoding.imputation:
        unobserved = _list_unobserved_labels(encoding, variables)
        state |= {label: encoding.state[label] for label in unobserved}
    encoding = replace(encoding, state=state)
    return apply_totals(encoding, compute_totals(encoding, variables))  # which fills in the state


def _list_unobserved_labels(encoding: Encoding, variables: Variables) -> Collection[str]:
    """The transforms with no value to be fitted to. Their columns are constant in any state."""
    scope = Scope({**variables.others, **encoding.formula.constants}, {})
    return [label for label in encoding.adaptive if scope.find_missing(label, len(variables)).all()]


def lacks_level(codes: Array, rows: Array) -> bool:
    """Whether `rows` omit one of the codes, which may be as low as UNSEEN_CODE."""
    counts, subset_counts = (np.bincount(part - UNSEEN_CODE) for part in (codes, codes[rows]))
    return bool(np.count_nonzero(subset_counts) < np.count_nonzero(counts))


def find_folds_lacking_levels(level_codes: list[Array], repeat: CVRepeat) -> Array:
    """A mask of the folds whose training rows omit one of a factor's codes."""
    if repeat.train_rows is not None:
        return np.array(
            [any(lacks_level(codes, rows) for codes in level_codes) for rows in repeat.train_rows]
        )
    mask, folds = np.zeros(repeat.k, bool), repeat.fold_indices
    for codes in level_codes:
        bins = codes - UNSEEN_CODE
        level_folds = np.full(bins.max() + 1, -1)
        level_folds[bins] = folds  # the fold of any one row of each level
        level_folds[bins[level_folds[bins] != folds]] = -1
        mask[level_folds[level_folds >= 0]] = True
    return mask
