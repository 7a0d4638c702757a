"""What the report decides from raw data: the family, imputation, and columns to exclude."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from leanfit.data.building import (
    build_design,
    evaluate_response,
    gather_variables,
    resolve_formula,
)
from leanfit.data.design import Design
from leanfit.data.formulas.parser import Formula
from leanfit.data.frames import as_frame, as_matrix, is_table
from leanfit.data.options import DataOptions
from leanfit.data.screening import UnusableColumnError
from leanfit.data.survival import is_survival_response
from leanfit.data.types import RowValues
from leanfit.data.values import Factor, quote_name
from leanfit.data.variables import Variables
from leanfit.families import GAUSSIAN, get_family

MAX_DROPPED_SHARE = 0.05
_MIN_IDENTIFIER_ROWS = 100
_MAX_SMALLEST_COUNT = 1  # a response of integers that starts above it is rarely a count


@dataclass(frozen=True, eq=False)
class ReportRequest:
    """The arguments of `report`. None leaves a choice to the report."""

    weights: RowValues
    offset: RowValues
    intercept: bool
    impute: bool | None
    family: str | None
    ties: str
    loss: str | None
    init: str | None
    gamma: Any
    seed: int


@dataclass(frozen=True, eq=False)
class PreparedData:
    design: Design
    missing_counts: dict[str, int]  # by column
    incomplete_count: int  # the rows that lack only predictors
    family_note: str | None  # None if `family=` was given
    exclusions: dict[str, str]  # the reason, by column

    @property
    def possible_identifiers(self) -> list[str]:
        """The columns that only `.` selects and that hold distinct integers."""
        design, formula = self.design, self.design.encoding.formula
        if formula.text is None or design.n < _MIN_IDENTIFIER_ROWS or sparse.issparse(design.X):
            return []
        return [
            name
            for name, values in zip(design.layout.columns, design.X.T, strict=True)
            if name in formula.implicit
            and (values % 1 == 0).all()
            and len(np.unique(values)) == design.n
        ]


def prepare_data(
    x: Any, data: Any, request: ReportRequest, options: DataOptions, label_columns: Collection[str]
) -> PreparedData:
    """A column that only `.` selects and that cannot be a predictor is removed from formula `x`."""
    exclusions: dict[str, str] = {}
    while True:
        try:
            prepared = _prepare_design(x, data, request, options, label_columns)
        except UnusableColumnError as error:
            if not isinstance(x, str) or not error.is_implicit or error.column in exclusions:
                raise
            exclusions[error.column] = error.reason
            x = f"{x} - {quote_name(error.column)}"
        else:
            return replace(prepared, exclusions=exclusions)


def _prepare_design(
    x: Any, data: Any, request: ReportRequest, options: DataOptions, label_columns: Collection[str]
) -> PreparedData:
    if isinstance(x, str):
        table, y = data, None
    else:
        table, y = as_frame(x) if is_table(x) else as_matrix(x), data
    weights, offset = request.weights, request.offset
    reserved = (weights, offset, *label_columns, *options.sampling.columns)
    formula = resolve_formula(x, table, reserved, request.intercept, offset)
    offset_values = None if isinstance(offset, str) else offset
    given = gather_variables(formula, table, y, weights, offset_values).drop_zero_weights()
    missing_rows = given.find_missing_rows()
    complete = given.drop_rows(missing_rows.values())
    imputable = given.drop_rows(given.find_missing_rows(True).values())
    incomplete_count, imputes = len(imputable) - len(complete), request.impute
    if imputes is None:
        imputes = incomplete_count > MAX_DROPPED_SHARE * len(imputable)
    family_name, family_note = request.family, None
    if family_name is None:
        family_name, family_note = _detect_family(formula, imputable if imputes else complete, y)
    design = build_design(
        x,
        data,
        weights=weights,
        offset=offset,
        family=get_family(family_name, request.ties),
        intercept=request.intercept,
        options=replace(options, impute=imputes),
        label_columns=label_columns,
    )
    counts = {column.strip("<>"): len(rows) for column, rows in missing_rows.items()}
    return PreparedData(design, counts, incomplete_count, family_note, {})


def _detect_family(formula: Formula, variables: Variables, y: Any) -> tuple[str, str]:
    """The family's name, and a note that gives the reason for it."""
    name, reason, hint = GAUSSIAN.name, "is numeric", ""
    values = evaluate_response(formula, variables, {}) if len(variables) else np.zeros(0)
    if is_survival_response(formula, y):
        name, reason = "cox", "is a survival time"
    elif isinstance(values, Factor):
        class_count = len(values.get_present_levels())
        # Numbers with a few stray labels are not classes; the Gaussian family names the bad cell.
        has_labels = values.declared or np.isnan(values.parse_levels()).mean() >= 0.5
        if class_count == 2:
            name, reason = "binomial", "is binary"
        elif has_labels:
            name, reason = "multinomial", f"has {class_count:,} classes"
    elif values.ndim == 1 and len(np.unique(values)) == 2:
        name, reason = "binomial", "is binary"
    elif values.size and (values % 1 == 0).all() and 0 <= values.min() <= _MAX_SMALLEST_COUNT:
        hint = (
            " If it holds counts, pass `family='poisson'`; if classes, `family='multinomial'`."
            if values.ndim == 1
            else " If it holds successes and failures, pass `family='binomial'`."
        )
    return name, f"The response {reason}, so the report uses the {name} family.{hint}"
