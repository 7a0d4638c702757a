"""Models that keep their training rows, and so can be fitted again on others."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from leanfit.data.building import build_design
from leanfit.data.design import Design, RowCountsMixin
from leanfit.data.encoding import Encoding
from leanfit.data.folds import Folds
from leanfit.data.options import DataOptions
from leanfit.data.read_options import apply_read_options
from leanfit.data.types import Features, LabeledData, RowValues
from leanfit.errors import InputError
from leanfit.fitting.display import Printable
from leanfit.fitting.predictor import Predictor
from leanfit.fitting.smearing import QuadratureRule, summarize_residuals
from leanfit.fitting.spec import FitSpec
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import execution_context


class TrainedPredictor(RowCountsMixin, Predictor):
    """A Predictor that still has its training rows."""

    design: Design

    @property
    def encoding(self) -> Encoding:  # type: ignore[override]
        return self.design.encoding

    @property
    def needs_offset(self) -> bool:  # type: ignore[override]
        return self.design.source.offset is not None

    @property
    def read_options(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self.design.source.read_options

    @cached_property
    def smearing_rules(self) -> list[QuadratureRule]:  # type: ignore[override]
        self.design.check_unchanged()
        with execution_context():
            return summarize_residuals(self.design, self.portable_function)


class Model(TrainedPredictor, Printable):
    """One fitted model that can repeat all of its fitting on other rows."""

    @abstractmethod
    def refit_on_design(self, design: Design) -> Self:
        """The whole procedure, tuning and selection included, on this design."""

    def predict_design(self, design: Design) -> Array:
        """The linear predictor, offset included, for any rows of the data that it came from."""
        eta = self.apply_to_matrix(design.encode_for_prediction(self.encoding).X)
        return eta if design.offset is None else (eta.T + design.offset).T

    @property
    def inner_folds(self) -> Folds | None:
        """The folds that the procedure uses within its training rows."""
        return None

    def with_inner_folds(self, folds: Folds) -> Self:
        """The same model, to be refitted with other inner folds."""
        return self

    def refit(
        self,
        data: LabeledData | Features,
        y: ArrayLike | None = None,
        *,
        weights: RowValues = None,
        offset: RowValues = None,
        cluster: RowValues = None,
        time_order: RowValues | bool = None,
    ) -> Self:
        """Repeat the whole procedure, tuning and selection included, on other data.

        Parameters
        ----------
        data : table, X or (X, y)
            The new rows, in the form of the training data.
        y : array-like, optional
            The response, if `data` is X.
        weights, offset, cluster, time_order : str or array-like, optional
            Needed if the model was given arrays for them. Column names carry over.

        Returns
        -------
        Fit or smoother

        Examples
        --------
        >>> hitters = lf.datasets.load("hitters").dropna()
        >>> lf.lasso("Salary ~ .", hitters, cv=5).select("cv").refit(hitters.head(200)).n
        200
        """
        with execution_context():
            model, design = self.prepare_refit(data, y, locals())
            return model.refit_on_design(design)

    def refit_with_options(self, options: DataOptions) -> Self:
        """The procedure on the same rows, under other clusters, times and so on."""
        if options is self.design.source.options:
            return self
        return self.refit_on_design(self.design.with_options(options))

    def prepare_refit(
        self,
        data: Any,
        y: ArrayLike | None,
        arguments: Mapping[str, Any],
        outer_folds: Folds | None = None,
    ) -> tuple[Self, Design]:
        """The model that is ready to be refitted on other data, and that data's design.

        `arguments` are a public function's. What the model was given row by row carries over
        only to the same rows.
        """
        formula, source, folds = self.encoding.formula, self.design.source, self.inner_folds
        if formula.text is None and y is None:
            if not (isinstance(data, tuple | list) and len(data) == 2):
                raise InputError("The model was fitted to X and y, so it needs a pair (X, y).")
            data, y = data
        data = apply_read_options(data, source.read_options, self.encoding)
        own = {"weights": source.weights, "offset": source.offset, **source.sampling.row_arguments}
        given = {name: value for name, value in arguments.items() if value is not None}
        if isinstance(source.weights, str):
            given.setdefault("weights", source.weights)
        cleared: dict[str, Any] = dict.fromkeys(source.sampling.row_arguments)
        sampling = replace(source.sampling, **cleared)

        def build_refit_design(keywords: Mapping[str, Any]) -> Design:
            options = replace(source.options, sampling=sampling).with_arguments(keywords)
            design = build_design(
                *((data, y) if formula.text is None else (formula, data)),
                weights=keywords.get("weights"),
                offset=keywords.get("offset"),
                family=self.encoding.family,
                intercept=formula.intercept,
                options=outer_folds.add_implied_options(options) if outer_folds else options,
                label_columns=[
                    name for plan in (outer_folds, folds) if plan for name in plan.columns
                ],
            )
            read_options = design.source.read_options or source.read_options
            return replace(design, source=replace(design.source, read_options=read_options))

        design = build_refit_design(given)
        has_same_rows = self._has_same_rows(design)
        omitted = {k: v for k, v in own.items() if v is not None and k not in given}
        if not has_same_rows and design.clusters is not None:
            omitted.pop("cluster", None)  # the groups of `outer_folds` replace it
        if omitted and not has_same_rows:
            name = next(iter(omitted))
            raise InputError(
                f"The model was fitted with {name} for other rows. Pass `{name}=` for these "
                "rows, or give it as a column's name."
            )
        if omitted:
            design = build_refit_design(given | omitted)
        if folds and not has_same_rows:
            return self.with_inner_folds(folds.for_new_rows(design)), design
        return self, design

    def _has_same_rows(self, other: Design) -> bool:
        design = self.design
        return (
            other.source.input_row_count == design.source.input_row_count
            and len(design.y) > 0
            and other.y.shape[1:] == design.y.shape[1:]
            and np.allclose(
                other.expand_to_input_rows(other.y)[design.positions], design.y, 1e-12, 0
            )
        )


class MethodModel(Model):
    """A model whose procedure is a FitSpec."""

    spec: FitSpec

    @property
    def inner_folds(self) -> Folds | None:
        return self.spec.cv if self.spec.needs_folds else None

    def with_inner_folds(self, folds: Folds) -> Self:
        return replace(self, spec=replace(self.spec, cv=folds))  # type: ignore[type-var]
