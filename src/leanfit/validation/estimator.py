"""A scikit-learn estimator as a `Model`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
lazy from sklearn.base import clone, is_classifier
lazy from sklearn.utils.validation import has_fit_parameter

from leanfit.data.building import build_design, compute_total_offset, resolve_formula
from leanfit.data.design import Design
from leanfit.data.folds import Folds
from leanfit.data.formulas.expressions import make_unknown_column_error
from leanfit.data.formulas.parser import Formula
from leanfit.data.frames import as_frame, is_table
from leanfit.data.options import DataOptions
from leanfit.data.types import Features, UnseenPolicy
from leanfit.errors import InputError
from leanfit.families import GAUSSIAN, get_family
from leanfit.fitting import display
from leanfit.fitting.model import Model
from leanfit.fitting.outputs import check_single_output
from leanfit.fitting.predictor import PredictedRows
from leanfit.runtime.arrays import Array, Matrix


def fit_estimator(
    estimator: Any, data: Any, formula: str | None, **keywords: Any
) -> EstimatorModel:
    """Fit to the least processed input that it accepts. `keywords` are those of `build_design`.

    Tags do not say whether a pipeline takes text or NaN, so only a fit can tell.
    """
    if not isinstance(data, tuple | list) and formula is None:
        raise InputError("An estimator needs the data as a pair (X, y), or a table and formula=.")
    x, rest = data if isinstance(data, tuple | list) else (formula, data)
    family = get_family("binomial") if is_classifier(estimator) else GAUSSIAN
    errors: list[Exception] = []
    try:
        for model in _iterate_unfitted_models(estimator, x, rest, family=family, **keywords):
            check_single_output(model.design, "the evaluation of an estimator")
            try:
                return model.refit_on_design(model.design)
            except (ValueError, TypeError) as error:
                errors.append(error)
    except InputError as error:
        errors.append(error)
    if str(errors[0]) == str(errors[-1]):
        raise errors[0]
    raise InputError(
        f"{type(estimator).__name__} failed on the raw columns ({errors[0]}) and on the encoded, "
        f"complete rows ({errors[-1]})."
    ) from errors[0]


def _iterate_unfitted_models(
    estimator: Any, x: Any, rest: Any, *, options: DataOptions, **keywords: Any
) -> Iterator[EstimatorModel]:
    """Raw and then encoded columns, first with NaN and then under the caller's options."""
    has_formula, raw_columns = isinstance(x, str), None
    if has_formula or is_table(x):
        frame = as_frame(rest if has_formula else x)
        named = (keywords["weights"], *keywords["label_columns"], *options.sampling.columns)
        formula = resolve_formula(x, frame, named, intercept=True, offset=None)
        x, rest = (x, frame) if has_formula else (frame, rest)
        if all(len(term) == 1 and term[0] not in formula.computed for term in formula.terms):
            raw_columns = frame[formula.labels].copy()
            # This design holds the response and the row arguments, and no predictor.
            predictors = _drop_terms(formula) if has_formula else frame.drop(columns=formula.labels)
            design = build_design(predictors, rest, options=options, **keywords)
            yield RawEstimatorModel(design, estimator, table=raw_columns)
    if not options.impute:
        design = build_design(x, rest, options=replace(options, impute=True), **keywords)
        if (imputation := design.encoding.imputation) and imputation.indicators:
            yield EstimatorModel(design, estimator, keeps_missing=True)
    design = build_design(x, rest, options=options, **keywords)
    if raw_columns is not None and design.n_dropped:
        yield RawEstimatorModel(design, estimator, table=raw_columns)
    yield EstimatorModel(design, estimator)


def _drop_terms(formula: Formula) -> Formula:
    return replace(formula, terms=(), intercept=True)


@dataclass(frozen=True, eq=False, repr=False)
class EstimatorModel(Model):
    """An estimator that sees the design matrix."""

    design: Design
    estimator: Any
    keeps_missing: bool = False  # whether imputed cells are set back to NaN

    def _get_input(self, design: Design) -> Any:
        return self._restore_missing(design.X)

    def _restore_missing(self, X: Matrix) -> Matrix:
        if not self.keeps_missing or (imputation := self.encoding.imputation) is None:
            return X
        formula, layout = self.encoding.formula, self.encoding.layout
        column_count = X.shape[1] - len(imputation.indicators)
        restored = X[:, :column_count].tolil() if sparse.issparse(X) else X[:, :column_count].copy()
        sources = [set(formula.get_source_columns(term)) for term in formula.terms]
        for column, label in enumerate(imputation.indicators.values(), column_count):
            names = formula.get_source_columns([label])
            terms = [index for index, source in enumerate(sources) if source.issuperset(names)]
            columns = np.flatnonzero(np.isin(layout.term_indices[:column_count], terms))
            restored[np.ix_(X[:, [column]].nonzero()[0], columns)] = np.nan
        return restored.tocsc() if sparse.issparse(X) else restored

    def refit_on_design(self, design: Design) -> Self:
        model = replace(self, design=design, estimator=clone(self.estimator))
        estimator, options = model.estimator, {}
        step_name, final_step = getattr(estimator, "steps", [(None, estimator)])[-1]
        prefix = "" if step_name is None else f"{step_name}__"
        if design.source.weights is not None:
            options[f"{prefix}sample_weight"] = design.weights
        if design.clusters is not None and has_fit_parameter(final_step, "groups"):
            options[f"{prefix}groups"] = design.clusters
        estimator.fit(model._get_input(design), design.rows.y, **options)
        return model

    def compute_linear_predictor(self, X: Matrix) -> Array:
        return self._call_estimator(self._restore_missing(X))

    def _call_estimator(self, X: Any) -> Array:
        if self.design.family.is_least_squares:
            return np.ravel(self.estimator.predict(X))
        if hasattr(self.estimator, "predict_proba"):
            probability = self.estimator.predict_proba(X)[:, -1]
        else:
            probability = self.estimator.predict(X)
        return self.design.family.apply_link(np.clip(probability, 1e-15, 1 - 1e-15))

    def describe(self) -> display.Summary:
        name = type(self.estimator).__name__
        return display.Summary(
            display.format_title(name, self.design), display.describe_data(self.design)
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RawEstimatorModel(EstimatorModel):
    """An estimator that sees a table's own columns."""

    table: pd.DataFrame  # with every input row

    def _get_input(self, design: Design) -> pd.DataFrame:
        return self.table.iloc[design.positions]

    def predict_design(self, design: Design) -> Array:
        eta = self._call_estimator(self._get_input(design))
        return eta if design.offset is None else eta + design.offset

    def predict_rows(
        self, new: Features, offset: ArrayLike | None = None, unseen: UnseenPolicy | None = None
    ) -> PredictedRows:
        frame = as_frame(new) if is_table(new) else pd.DataFrame(new, columns=self.table.columns)
        if absent := self.table.columns.difference(frame.columns).tolist():
            raise make_unknown_column_error(absent[0], frame.columns)
        variables, row_count, X = self.encode_rows(frame, offset, "average")
        eta = self._call_estimator(frame[self.table.columns].iloc[variables.positions])
        total_offset = compute_total_offset(self.encoding, variables)
        return PredictedRows(
            variables, row_count, X, eta if total_offset is None else eta + total_offset
        )

    def prepare_refit(
        self,
        data: Any,
        y: ArrayLike | None,
        arguments: Mapping[str, Any],
        outer_folds: Folds | None = None,
    ) -> tuple[Self, Design]:
        raise InputError("To use other data, pass the estimator itself, not its fitted model.")
