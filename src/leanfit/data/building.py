"""From what the user passed, (formula, data) or (X, y), to a Design."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from leanfit.data import screening
from leanfit.data.coding import build_layout, find_levels
from leanfit.data.design import Design
from leanfit.data.encoding import Encoding, get_encoded_terms
from leanfit.data.evaluation import evaluate_variables, evaluate_with_missing
from leanfit.data.formulas.parser import Formula, get_labels, parse_formula
from leanfit.data.frames import as_frame, as_matrix, is_table
from leanfit.data.imputation import Imputation, find_missing_values
from leanfit.data.layout import Layout
from leanfit.data.magnitudes import check_magnitudes, measure_magnitudes
from leanfit.data.options import DEFAULT_OPTIONS, DataOptions
from leanfit.data.read_options import apply_read_options, get_read_options
from leanfit.data.refitting import apply_totals, compute_totals
from leanfit.data.response import (
    check_training_response,
    encode_response,
    find_classes,
    find_response_names,
    join_response,
    split_response,
)
from leanfit.data.sampling import convert_frequencies
from leanfit.data.source_info import SourceInfo
from leanfit.data.survival import attach_strata, check_survival_family, evaluate_strata, fit_strata
from leanfit.data.values import Factor, as_numbers, convert_column
from leanfit.data.variables import (
    OFFSET,
    WEIGHTS,
    Variables,
    convert_row_argument,
    extract_from_frame,
)
from leanfit.errors import CellError, InputError, format_suggestion
from leanfit.families import GAUSSIAN, Family
from leanfit.runtime.arrays import Array, Matrix

_MAX_COPY_SIZE = 2**22
_ROW_NAME_COLUMNS = ("rownames", "row.names")  # as R exports them; never part of `.`


def build_design(
    x: Any,
    data: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    family: Family = GAUSSIAN,
    intercept: bool = True,
    options: DataOptions = DEFAULT_OPTIONS,
    label_columns: Collection[str] = (),
    constants: dict[str, float] | None = None,
    defers_copy: bool = False,
) -> Design:
    """`x` is a formula, or X with y as `data`. `label_columns` are those that the folds name.

    With `defers_copy`, the caller applies `copy_small_matrix` before it returns the design.
    """
    if data is None:
        raise InputError("Pass a formula and its data, or X and y.")
    if isinstance(x, str | Formula):
        table, y = as_frame(data), None
    elif isinstance(data, str):
        raise InputError("The formula comes first, and then its data: (formula, data).")
    else:
        x = x.to_frame() if isinstance(x, pd.Series) and isinstance(x.name, str) else x
        table, y = as_frame(x) if is_table(x) else as_matrix(x), data
    named = (weights, offset, *label_columns, *options.sampling.columns)
    formula = resolve_formula(x, table, named, intercept, offset, constants)
    check_survival_family(formula, y, family)
    if not family.has_intercept:  # a constant cancels, so factors still lose a level
        formula = replace(formula, intercept=True)
    given = gather_variables(
        formula, table, y, weights, None if isinstance(offset, str) else offset
    )
    weighted = given.drop_zero_weights()
    if len(given) and not len(weighted):
        raise InputError("Every weight is zero.")
    missing_rows = weighted.find_missing_rows(options.impute)
    variables = weighted.drop_rows(missing_rows.values())
    missing_counts = {name: len(rows) for name, rows in missing_rows.items()}
    notes = screening.check_dropped_rows(formula, missing_counts, len(weighted), len(variables))
    encoding = fit_encoding(formula, variables, family, options=options)
    source = SourceInfo(
        input_row_count=len(given),
        n_dropped=len(weighted) - len(variables),
        notes=notes,
        weights=weights if isinstance(weights, str) else given.others.get(WEIGHTS),
        offset=as_numbers(given.others.get(OFFSET)),
        labels={name: convert_column(table[name], name) for name in label_columns},
        index=given.index,
        read_options=get_read_options(table, encoding),
    )
    design = assemble_design(encoding, variables, source).with_options(options, table)
    check_training_response(design.y, formula.response or "y", family, design.encoding.classes)
    if (fitted := family.fit_to_response(design.y, design.weights, design.offset)) is not family:
        design = replace(design, encoding=replace(design.encoding, family=fitted))
    column_sums = None
    if design.X is given.plain:  # which may be the caller's memory
        column_sums = given.checksum
        if _is_small(design.X) and not defers_copy:
            design = replace(design, X=design.X.copy())
        else:
            design = replace(design, source=replace(design.source, checksum=column_sums))
    magnitudes = measure_magnitudes(design.rows, column_sums)
    check_magnitudes(magnitudes, design.layout.columns, formula.response)
    return design


def copy_small_matrix(design: Design) -> Design:
    """Replace a borrowed X by a copy, unless it is large."""
    if design.source.checksum is None or not _is_small(design.X):
        return design
    return design.with_matrix(design.X.copy(), design.encoding)


def _is_small(X: Matrix) -> bool:
    return bool((X.data if sparse.issparse(X) else X).nbytes <= _MAX_COPY_SIZE)


def resolve_formula(
    x: Any, table: Any, named: Collection[Any], intercept: bool, offset: Any, constants: Any = None
) -> Formula:
    """The formula that `x` is or implies. Strings in `named` are columns that `.` omits."""
    is_frame = isinstance(table, pd.DataFrame)
    columns = table.columns.tolist() if is_frame else _make_matrix_formula(table.shape[1]).labels
    reserved = [name for name in named if isinstance(name, str)]
    for name in reserved:
        if not is_frame or name not in columns:
            raise InputError(
                f"{name!r} is not a column of the data, so it cannot give weights, an offset, "
                f"clusters, times or folds.{format_suggestion(name, [*columns, 'loo'])}"
            )
    if isinstance(x, str):
        formula = parse_formula(x, columns, [*reserved, *_ROW_NAME_COLUMNS], constants)
    elif isinstance(x, Formula):
        formula = x
    elif is_frame:
        formula = _make_implicit_formula([name for name in columns if name not in reserved])
    else:
        formula = _make_matrix_formula(table.shape[1])
    if isinstance(offset, str):
        formula = replace(formula, offsets=(*formula.offsets, offset))
    return formula if intercept else replace(formula, intercept=False)


def _make_implicit_formula(names: list[str]) -> Formula:
    return Formula(None, None, tuple((name,) for name in names), implicit=frozenset(names))


@lru_cache(maxsize=1)
def _make_matrix_formula(column_count: int) -> Formula:
    return _make_implicit_formula([f"x{j}" for j in range(column_count)])


def gather_variables(
    formula: Formula, table: Any, y: Any, weights: Any, offset: Any, plain: tuple[str, ...] = ()
) -> Variables:
    """Every column that the model reads, on all the rows given."""
    if isinstance(table, pd.DataFrame):
        kinds = dict(zip(table.columns.tolist(), table.dtypes.tolist(), strict=True))
        # Without an intercept, a formula's first boolean gets a column for each level.
        plain_kinds = "fiub" if formula.intercept or formula.text is None else "fiu"
        plain = plain or tuple(
            term[0]
            for term in formula.terms
            if len(term) == 1 and term[0] in kinds and kinds[term[0]].kind in plain_kinds
        )
        labels = [*get_labels(get_encoded_terms(formula, plain)), *formula.offsets, *formula.strata]
        if formula.response is not None:
            labels.append(formula.response)
        variables = extract_from_frame(table, plain, labels, formula)
        weights = table[weights] if isinstance(weights, str) else weights
    else:
        variables = Variables(tuple(formula.labels), table, {}, np.arange(table.shape[0]))
    return attach_row_arguments(variables, y, weights, offset)


def attach_row_arguments(variables: Variables, y: Any, weights: Any, offset: Any) -> Variables:
    if y is None and weights is None and offset is None:
        return variables
    others = dict(variables.others)
    with variables.translate_cell_errors():
        for key, given in (*split_response(y).items(), (WEIGHTS, weights), (OFFSET, offset)):
            if given is not None:
                values = convert_row_argument(
                    key.strip("<>"), given, len(variables), variables.index
                )
                others[key] = as_numbers(values) if key in (WEIGHTS, OFFSET) else values
        if WEIGHTS in others and (is_negative := as_numbers(others[WEIGHTS]) < 0).any():
            row = int(is_negative.argmax())
            raise CellError("weights cannot be negative, but one is, in {row}.", row)
    return replace(variables, others=others)


def fit_encoding(
    formula: Formula,
    variables: Variables,
    family: Family,
    template: Encoding | None = None,
    state: dict[str, Any] | None = None,
    options: DataOptions = DEFAULT_OPTIONS,
) -> Encoding:
    """The levels, transforms, fill values and column names that these rows imply.

    Factors that `template` knows keep its levels, and transforms in `state` their state.
    """
    plain, state = tuple(variables.plain_names), state or {}
    evaluate = evaluate_with_missing if options.impute else evaluate_variables
    values = evaluate(formula, get_labels(get_encoded_terms(formula, plain)), variables, state)
    levels = find_levels(formula, values, template.levels if template else {})
    if template is None:
        with variables.translate_cell_errors():
            for label, value in values.items():
                if (
                    isinstance(value, Factor)
                    and not value.is_logical
                    and label not in formula.computed
                ):
                    screening.check_factor(
                        value, label in formula.implicit, pools=options.min_level_count > 1
                    )
        screening.check_identifiers(formula, variables)
    evaluate_variables(formula, formula.offsets, variables, state)
    response = evaluate_response(formula, variables, state)
    if isinstance(response, np.ndarray) and response.ndim == 2:
        family = fit_strata(family.fit_response_coding(response), formula, variables, state)
    classes = find_classes(response, formula.response or "y", family)
    encoding = Encoding(
        formula,
        plain,
        Layout.from_columns(plain),
        levels,
        state,
        classes,
        family,
        find_response_names(response, formula, variables),
        fitted_levels=template.fitted_levels if template else {},
        min_level_count=options.min_level_count,
        has_frequency_weights=options.sampling.has_frequency_weights,
        imputation=_plan_imputation(formula, variables, values) if options.impute else None,
    )
    if len(variables) and (levels or options.impute):
        encoding = apply_totals(encoding, compute_totals(encoding, variables, values))
        if template is None:
            levels = {label: fitted.names for label, fitted in encoding.fitted_levels.items()}
    layout = encoding.layout
    if values or "Intercept" in plain:
        layout = build_layout(formula, values, levels)
    if encoding.imputation:
        layout = layout.with_columns(encoding.imputation.indicators)
    return (
        encoding if layout is encoding.layout else replace(encoding, layout=layout, levels=levels)
    )


def _plan_imputation(formula: Formula, variables: Variables, values: dict[str, Any]) -> Imputation:
    """Incomplete numbers and booleans get an indicator; other factors have MISSING_LEVEL."""
    plain_indices = np.flatnonzero(np.isnan(variables.checksum)).tolist()
    labels = [variables.plain_names[index] for index in plain_indices] + [
        label
        for label, value in values.items()
        if (not isinstance(value, Factor) or value.is_logical) and find_missing_values(value).any()
    ]
    return Imputation.from_labels(formula, list(dict.fromkeys(labels)))


def evaluate_response(formula: Formula, variables: Variables, state: Any) -> Array | Factor:
    if formula.response is None:
        return join_response(variables)
    label = formula.response
    value = evaluate_variables(formula, [label], variables, state)[label]
    is_condition = label in formula.computed and isinstance(value, Factor) and value.is_logical
    # The classes of a condition are 0 and 1.
    response: Array | Factor = as_numbers(value) if is_condition else value
    return response


def assemble_design(
    encoding: Encoding, variables: Variables, source: SourceInfo, unseen: str | None = None
) -> Design:
    variables = variables.drop_zero_weights()
    weights: Any = (
        variables.others[WEIGHTS] if WEIGHTS in variables.others else np.ones(len(variables))
    )
    formula, name = encoding.formula, encoding.formula.response or "y"
    with variables.translate_cell_errors():
        values = evaluate_response(formula, variables, encoding.state)
        y, trial_counts = encode_response(
            values, name, encoding.family, encoding.classes, encoding.response_names
        )
    if formula.strata:
        attach_strata(y, encoding.family, evaluate_strata(formula, variables, encoding.state))
    if trial_counts is not None:
        if not trial_counts.any():
            raise InputError(f"Every count in {name!r} is 0.")
        if not trial_counts.all():
            variables = variables.take(np.flatnonzero(trial_counts))
            return assemble_design(encoding, variables, source, unseen)
        weights = weights * trial_counts
    X, offset = encoding.build_matrix(variables, unseen), compute_total_offset(encoding, variables)
    kept = None
    if encoding.depends_on_rows or encoding.levels or formula.constants:
        # A copy, since the block may be the caller's memory. If complete, X holds it already.
        has_missing = encoding.imputation is not None and encoding.imputation.incomplete_labels
        kept = replace(
            variables, plain=(variables.plain if has_missing else variables.plain[:, :0]).copy()
        )
    return Design(encoding, source, X, y, weights, offset, variables.positions, kept, trial_counts)


def compute_total_offset(encoding: Encoding, variables: Variables) -> Array | None:
    given: Array | None = as_numbers(variables.others.get(OFFSET))
    computed = encoding.compute_offset(variables) if encoding.formula.offsets else None
    if given is None or computed is None:
        return computed if given is None else given
    return np.add(computed, given)


def build_held_out_design(design: Design, data: Any) -> Design:
    """Other rows with their response, a table or (X, y), under `design`'s encoding."""
    source = design.source
    return encode_held_out_data(
        data,
        design.encoding,
        source.read_options,
        source.weights_column,
        source.sampling.has_frequency_weights,
        source.offset is not None,
    )


def encode_held_out_data(
    data: Any,
    encoding: Encoding,
    read_options: Mapping[str, Any],
    weights_column: str | None,
    has_frequency_weights: bool,
    needs_offset: bool,
) -> Design:
    response = encoding.formula.response
    if response is None and not (isinstance(data, tuple | list) and len(data) == 2):
        raise InputError("The model was fitted to (X, y), so held-out data must be a pair (X, y).")
    if needs_offset:
        raise InputError("To score held-out data, give the offset as a column's name.")
    table, y = data if response is None else (data, None)
    table = apply_read_options(table, read_options, encoding)
    table = as_frame(table) if response is not None or is_table(table) else table
    variables = encoding.extract_variables(
        table, () if response is None else (response, *encoding.formula.strata)
    )
    weights = table.get(weights_column) if isinstance(table, pd.DataFrame) else None
    given = attach_row_arguments(variables, y, weights, None)
    weighted = given.drop_zero_weights()
    variables = encoding.drop_unusable_rows(weighted)
    if not len(variables):
        raise InputError("The held-out data has no complete row.")
    source = SourceInfo(len(given), len(weighted) - len(variables))
    design = assemble_design(encoding, variables, source)
    frequencies = convert_frequencies(design.weights) if has_frequency_weights else None
    return replace(design, y=encoding.family.attach_frequencies(design.y, frequencies))
