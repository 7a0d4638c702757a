"""The fitted mapping from variables to a design matrix, which also encodes new rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.assembly import ColumnBlock, TermCoding, assemble_matrix
from leanfit.data.coding import find_reduced_factors
from leanfit.data.evaluation import evaluate_variables, evaluate_with_missing
from leanfit.data.formulas.expressions import Expression, get_transform_name
from leanfit.data.formulas.parser import Formula, Term, get_labels
from leanfit.data.formulas.transforms import AFFINE_TRANSFORMS, FOLD_SHARED_TRANSFORMS
from leanfit.data.frames import as_frame, as_matrix, is_table
from leanfit.data.imputation import (
    INFERENCE_ASSUMPTION,
    PLAIN_BLOCK,
    Imputation,
    fill_missing,
    find_missing_entries,
    find_missing_values,
)
from leanfit.data.layout import Layout
from leanfit.data.levels import (
    MISSING_LEVEL,
    UNSEEN_CODE,
    UNSEEN_POLICIES,
    FittedLevels,
    restore_spellings,
)
from leanfit.data.values import LOGICAL_LEVELS, Factor, as_factor, as_logical, as_numbers
from leanfit.data.variables import Variables, extract_from_frame
from leanfit.errors import InputError, check_choice, format_list
from leanfit.families import GAUSSIAN, Family
from leanfit.runtime.arrays import Array, Matrix
from leanfit.solvers.factored_matrix import FactoredMatrix, expand_matrix


@dataclass(frozen=True, eq=False)
class Encoding:
    formula: Formula
    plain: tuple[str, ...]  # the terms that are an untransformed numeric column
    layout: Layout
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of each factor
    state: dict[str, list[Any]] = field(default_factory=dict)  # fitted parameters of the transforms
    classes: tuple[str, ...] = ()  # in level order; of two, the second is the event
    family: Family = GAUSSIAN
    response_names: tuple[str, ...] = ()  # of the columns of a matrix response
    # In a fold, these may be fewer than `levels`, which name the columns.
    fitted_levels: dict[str, FittedLevels] = field(default_factory=dict)
    min_level_count: int = 1
    has_frequency_weights: bool = False  # if so, `min_level_count` applies to a level's weight
    imputation: Imputation | None = None
    required_terms: frozenset[int] | None = None  # indices in `layout.terms`; None for all

    @property
    def has_intercept(self) -> bool:
        """Whether an intercept is estimated. `formula.intercept` decides coding and centering."""
        return self.formula.intercept and self.family.has_intercept

    @property
    def class_labels(self) -> tuple[str, ...]:
        """What `kind="class"` predicts: the levels, or the names of several columns of counts."""
        return self.classes or (self.output_names if self.family.is_categorical else ())

    @property
    def output_names(self) -> tuple[str, ...]:
        """The classes or responses, if each has a linear predictor of its own."""
        return self.family.get_output_names(self.classes, self.response_names)

    @cached_property
    def other_terms(self) -> list[Term]:
        return get_encoded_terms(self.formula, self.plain)

    @cached_property
    def adaptive(self) -> list[str]:
        """The variables whose encoding depends on the rows, and so is refitted in each fold."""
        if not self.state:
            return []
        return [
            label
            for label in self.formula.labels
            if label in self.state
            and _list_refitted_transforms(label)
            and not all(map(_is_raw_polynomial, self.state[label]))
        ]

    @property
    def inference_notes(self) -> tuple[str, ...]:
        """What a table of tests and intervals must say about this encoding."""
        has_missing = self.imputation and (
            self.imputation.incomplete_labels
            or any(MISSING_LEVEL in levels.unpooled_names for levels in self.fitted_levels.values())
        )
        return (INFERENCE_ASSUMPTION,) if has_missing else ()

    @property
    def depends_on_rows(self) -> bool:
        """Whether a subset of the rows is encoded differently, even if it has every level."""
        has_missing = self.imputation is not None and bool(self.imputation.incomplete_labels)
        return (
            bool(self.adaptive) or has_missing or (self.min_level_count > 1 and bool(self.levels))
        )

    @cached_property
    def span_is_fixed(self) -> bool:
        """Whether least squares predicts the same whichever rows the encoding is fitted to."""
        if self.imputation or self.min_level_count > 1:
            return False
        terms = {frozenset(term) for term in self.formula.terms}
        terms |= {frozenset()} if self.formula.intercept else set()
        return all(
            len(_list_refitted_transforms(label)) == 1
            and get_transform_name(Expression.parse(label).tree) in AFFINE_TRANSFORMS
            and all(term - {label} in terms for term in terms)
            for label in self.adaptive
        )

    def get_shared_state(self) -> dict[str, list[Any]]:
        """The part of the state that folds do not refit."""
        return {label: states for label, states in self.state.items() if label not in self.adaptive}

    def get_fitted_levels(self, label: str) -> FittedLevels:
        return self.fitted_levels.get(label) or FittedLevels(self.levels[label])

    def restrict_to_columns(self, columns: Array) -> Encoding:
        """An encoding that reads only what these columns need; other columns may become zero."""
        terms = frozenset(self.layout.term_indices[columns].tolist())
        return self if len(terms) == len(self.layout.terms) else replace(self, required_terms=terms)

    @cached_property
    def term_starts(self) -> dict[Term, int]:
        """The first column of each term of the formula."""
        starts = self.layout.term_indices.searchsorted(np.arange(len(self.formula.terms)))
        return dict(zip(self.formula.terms, starts.tolist(), strict=True))

    @cached_property
    def plain_columns(self) -> Array:
        if not self.other_terms:
            return np.arange(len(self.plain))
        return np.array([self.term_starts[name,] for name in self.plain], np.intp)

    @cached_property
    def plain_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.plain)}

    def _is_required(self, column: int) -> bool:
        terms = self.required_terms
        return terms is None or int(self.layout.term_indices[column]) in terms

    @cached_property
    def term_codings(self) -> dict[Term, TermCoding]:
        """The required terms that are not plain."""
        codings = find_reduced_factors(self.formula, self.other_terms, self.levels)
        starts = {term: self.term_starts[term] for term in codings}
        return {t: (start, codings[t]) for t, start in starts.items() if self._is_required(start)}

    @cached_property
    def _indicator_columns(self) -> dict[str, int]:
        """The column of each required indicator, by its variable's label."""
        labels = list(self.imputation.indicators.values()) if self.imputation else []
        columns = enumerate(labels, len(self.layout.columns) - len(labels))
        return {label: column for column, label in columns if self._is_required(column)}

    @cached_property
    def _required_labels(self) -> list[str]:
        """The required variables, except those that are read from the plain block."""
        indicated = [(x,) for x in self._indicator_columns if x not in self.plain_indices]
        return get_labels([*self.term_codings, *indicated])

    @cached_property
    def _required_plain_indices(self) -> Array:
        if self.required_terms is None:
            return np.arange(len(self.plain))
        terms = self.layout.term_indices[self.plain_columns]
        is_required = np.isin(terms, list(self.required_terms))
        for label in self._indicator_columns:
            if label in self.plain_indices:
                is_required[self.plain_indices[label]] = True
        return np.flatnonzero(is_required)

    @property
    def required_columns(self) -> list[str]:
        """The columns that new data must have."""
        plain = [self.plain[index] for index in self._required_plain_indices.tolist()]
        labels = [*plain, *self._required_labels, *self.formula.offsets]
        return self.formula.get_source_columns(labels)

    def evaluate(self, variables: Variables, labels: list[str] | None = None) -> dict[str, Any]:
        """The required variables that are not plain, in their training types and not imputed."""
        evaluate = evaluate_with_missing if self.imputation else evaluate_variables
        labels = self._required_labels if labels is None else labels
        values = evaluate(self.formula, labels, variables, self.state)
        with variables.translate_cell_errors():
            for label, value in values.items():
                if label not in self.levels:
                    values[label] = as_numbers(value)
                    continue
                if self.levels[label] == LOGICAL_LEVELS and not isinstance(value, Factor):
                    is_logical = (np.isin(value, (0, 1)) | np.isnan(value)).all()
                    value = as_logical(value) if is_logical else value
                known = self.levels[label] + self.get_fitted_levels(label).pooled
                values[label] = restore_spellings(as_factor(value), known)
        return values

    def list_level_codes(self, variables: Variables) -> list[Array]:
        """The training rows' codes for each factor that can lose a level, so not for booleans."""
        labels = [label for label, names in self.levels.items() if names != LOGICAL_LEVELS]
        values = self.evaluate(variables, labels)
        return [self.get_fitted_levels(label).get_codes(values[label]) for label in labels]

    def complete_values(self, values: dict[str, Any], averages_unseen: bool) -> dict[str, Any]:
        """The result of `evaluate` after imputation, and factors in their training levels."""
        completed = dict(values)
        for label, value in values.items():
            if label in self.levels:
                completed[label] = self.get_fitted_levels(label).encode_factor(
                    value, label, self.levels[label], averages_unseen
                )
            elif self.imputation:
                completed[label] = fill_missing(value, self.imputation.fill_values[label])
        return completed

    def build_matrix(self, variables: Variables, unseen: str | None = None) -> Matrix:
        """A level that training lacked is an error, unless `unseen` resolves to "average"."""
        return expand_matrix(self.build_prediction_matrix(variables, unseen))

    def build_prediction_matrix(
        self, variables: Variables, unseen: str | None
    ) -> Matrix | FactoredMatrix:
        """As `build_matrix`, but perhaps in a form that only `Coefficients.predict` reads."""
        plain = variables.plain
        if self.imputation and not np.isfinite(variables.checksum).all():
            plain = fill_missing(plain, self.imputation.fill_values[PLAIN_BLOCK])
        if not self.other_terms and len(self.plain) == len(self.layout.columns):
            return plain
        values = self.evaluate(variables)
        blocks = [(self.plain_columns, plain), *self._build_indicators(variables, values)]
        with variables.translate_cell_errors():
            values = self.complete_values(values, self.resolve_unseen(unseen) == "average")
        return assemble_matrix(len(self.layout.columns), blocks, self.term_codings, values)

    def _build_indicators(self, variables: Variables, values: dict[str, Any]) -> list[ColumnBlock]:
        blocks, plain = [], {}
        for label, column in self._indicator_columns.items():
            if label in self.plain_indices:
                plain[column] = self.plain_indices[label]
            else:
                blocks.append((np.array([column]), find_missing_values(values[label])[:, None]))
        if plain:
            indicators = find_missing_entries(variables.plain[:, list(plain.values())])
            blocks.append((np.array(list(plain)), indicators))
        return blocks

    def resolve_unseen(self, unseen: str | None) -> str:
        if unseen is None:
            return "average" if self.imputation else "error"
        return check_choice("unseen", unseen, UNSEEN_POLICIES)

    def find_missing_rows(self, variables: Variables) -> dict[str, Array]:
        """The rows that a missing value keeps from being encoded, by column."""
        return variables.find_missing_rows(imputes=self.imputation is not None)

    def find_unseen_rows(self, variables: Variables) -> dict[str, Array]:
        """The rows with a level that training lacked, by factor."""
        labels = [label for label in self._required_labels if label in self.levels]
        values = replace(self, imputation=Imputation()).evaluate(variables, labels)  # allows NaN
        rows = {
            label: np.flatnonzero(self.get_fitted_levels(label).get_codes(value) == UNSEEN_CODE)
            for label, value in values.items()
        }
        return {label: indices for label, indices in rows.items() if len(indices)}

    def drop_unusable_rows(self, variables: Variables, unseen: str | None = None) -> Variables:
        variables = variables.drop_rows(self.find_missing_rows(variables).values())
        if self.resolve_unseen(unseen) == "nan":
            return variables.drop_rows(self.find_unseen_rows(variables).values())
        return variables

    def compute_offset(self, variables: Variables) -> Array | None:
        offsets = evaluate_variables(self.formula, self.formula.offsets, variables, self.state)
        with variables.translate_cell_errors():
            columns = [as_numbers(value) for value in offsets.values()]
        if any(column.ndim != 1 for column in columns):
            raise InputError("An offset must be a single column.")
        return np.sum(columns, axis=0) if columns else None

    def extract_variables(self, new: Any, extra_labels: tuple[str, ...] = ()) -> Variables:
        """Extract the variables of new data: by name from a table, by position from a matrix."""
        labels = [*self._required_labels, *self.formula.offsets, *extra_labels]
        required = self._required_plain_indices
        if isinstance(new, pd.Series) and (len(self.plain) != 1 or self.other_terms or labels):
            new = new.to_dict()
        if is_table(new):
            frame = as_frame(new)
            is_from_matrix = self.formula.text is None and self.plain[:1] == ("x0",)
            if not is_from_matrix or frame.columns.isin(self.plain).any():
                names = [self.plain[index] for index in required.tolist()]
                variables = extract_from_frame(frame, names, labels, self.formula)
                return variables.expand_plain(self.plain, required)
            new = extract_from_frame(frame, frame.columns.tolist(), []).plain
        if self.other_terms or labels:
            names = self.formula.get_source_columns([*self.required_columns, *extra_labels])
            raise InputError(f"The new data must be a table with the columns {format_list(names)}.")
        X = as_matrix(new)
        X = X.T if np.ndim(new) == 1 and len(self.plain) > 1 else X
        if X.shape[1] != len(self.plain):
            raise InputError(
                f"The model has {len(self.plain)} columns; the new X has {X.shape[1]}."
            )
        variables = Variables(self.plain, X, {}, np.arange(X.shape[0]))
        if len(required) == len(self.plain) or np.isfinite(variables.checksum).all():
            return variables
        return replace(variables, plain=X[:, required]).expand_plain(self.plain, required)


def get_encoded_terms(formula: Formula, plain: tuple[str, ...]) -> list[Term]:
    if len(plain) == len(formula.terms):  # fast path for wide data
        return []
    names = set(plain)
    return [term for term in formula.terms if len(term) > 1 or term[0] not in names]


def _is_raw_polynomial(state: Any) -> bool:
    return isinstance(state, dict) and state.keys() == {"degree"}


def _list_refitted_transforms(label: str) -> list[str]:
    return [
        name for name in Expression.parse(label).transforms if name not in FOLD_SHARED_TRANSFORMS
    ]
