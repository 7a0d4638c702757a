"""Prediction on new data, shared by Paths, Fits, smoothers and saved models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from leanfit.data.building import attach_row_arguments, compute_total_offset
from leanfit.data.encoding import Encoding
from leanfit.data.formulas.inverses import InverseTransform, build_inverse_transforms
from leanfit.data.read_options import apply_read_options
from leanfit.data.sources import is_dask
from leanfit.data.types import Features, UnseenPolicy
from leanfit.data.variables import OFFSET, Variables
from leanfit.errors import InputError, check_choice
from leanfit.fitting.smearing import QuadratureRule, apply_smearing
from leanfit.runtime.arrays import Array, Matrix
from leanfit.runtime.threads import execution_context
from leanfit.solvers.factored_matrix import FactoredMatrix, expand_matrix
lazy from leanfit.data.distributed import predict_partitions

type PredictionKind = Literal["response", "link", "class", "original"]


@dataclass(frozen=True, eq=False)
class PredictedRows:
    """The rows of new data that can be predicted."""

    variables: Variables
    input_row_count: int
    prediction_matrix: Matrix | FactoredMatrix
    eta: Array  # the offset included

    @property
    def X(self) -> Matrix:
        return expand_matrix(self.prediction_matrix)

    def expand_to_input_rows(self, values: Array) -> Array:
        """One value for each row given: NaN, or None among labels, for the other rows."""
        if len(self.variables) == self.input_row_count:
            return values
        fill_value = None if values.dtype == object else np.nan
        expanded = np.full((self.input_row_count, *values.shape[1:]), fill_value, values.dtype)
        expanded[self.variables.positions] = values
        return expanded


class Predictor(ABC):
    """Anything that turns new data into predictions."""

    encoding: Encoding
    read_options: Mapping[str, Any]  # those that the training file was read with
    needs_offset: bool  # whether it was fitted with an offset that is no column of the data
    smearing_rules: list[QuadratureRule]  # the distribution of the residuals, for each output

    @property
    def family(self) -> str:
        """The name of the response family."""
        return self.encoding.family.name

    @abstractmethod
    def compute_linear_predictor(self, X: Matrix) -> Array:
        """On encoded rows, without any offset."""

    @property
    def portable_function(self) -> Callable[[Matrix], Array]:
        """`compute_linear_predictor` without the training data, to be sent to Dask workers."""
        return self.compute_linear_predictor

    @cached_property
    def inverse_transforms(self) -> list[InverseTransform]:
        """What `kind="original"` applies to each response; none if there is no transform."""
        inverses = build_inverse_transforms(self.encoding.formula, self.encoding.state)
        if inverses and not self.encoding.family.is_least_squares:
            raise InputError(
                f"`kind='original'` undoes the response's transform in a least-squares model, not "
                f"in the {self.family} family."
            )
        return inverses

    def make_portable_predictor(self, kind: PredictionKind) -> Predictor:
        """The same predictions of this `kind`, without the training data."""
        rules = self.smearing_rules if kind == "original" and self.inverse_transforms else []
        return _PortablePredictor(
            self.prediction_encoding,
            self.read_options,
            self.needs_offset,
            rules,
            self.portable_function,
        )

    @property
    def used_columns(self) -> Array | None:
        """The indices of the design's columns that affect a prediction; None for all."""
        return None

    @cached_property
    def prediction_encoding(self) -> Encoding:
        """The encoding that reads only the variables behind `used_columns`."""
        columns = self.used_columns
        return self.encoding if columns is None else self.encoding.restrict_to_columns(columns)

    def apply_to_matrix(self, X: Matrix | FactoredMatrix) -> Array:
        """`compute_linear_predictor`. Only a linear model, with `used_columns`, reads factors."""
        return self.compute_linear_predictor(expand_matrix(X) if self.used_columns is None else X)

    def encode_rows(
        self,
        new: Features,
        offset: ArrayLike | None = None,
        unseen: UnseenPolicy | None = None,
        encoding: Encoding | None = None,
    ) -> tuple[Variables, int, Matrix]:
        """The usable rows of new data, the number of rows given, and their design matrix."""
        encoding = encoding or self.prediction_encoding
        variables, row_count = self._extract_rows(new, offset, unseen, encoding)
        return variables, row_count, encoding.build_matrix(variables, unseen)

    def _extract_rows(
        self, new: Features, offset: ArrayLike | None, unseen: str | None, encoding: Encoding
    ) -> tuple[Variables, int]:
        new = apply_read_options(new, self.read_options, self.encoding)
        given = attach_row_arguments(encoding.extract_variables(new), None, None, offset)
        return encoding.drop_unusable_rows(given, unseen), len(given)

    def predict_rows(
        self, new: Features, offset: ArrayLike | None = None, unseen: UnseenPolicy | None = None
    ) -> PredictedRows:
        with execution_context():
            encoding = self.prediction_encoding
            variables, row_count = self._extract_rows(new, offset, unseen, encoding)
            X = encoding.build_prediction_matrix(variables, unseen)
            if self.needs_offset and OFFSET not in variables.others:
                raise InputError("The model has an offset, so predict needs `offset=` too.")
            eta = self.apply_to_matrix(X)
        if (total_offset := compute_total_offset(self.encoding, variables)) is not None:
            eta = (eta.T + total_offset).T
        return PredictedRows(variables, row_count, X, eta)

    def convert_linear_predictor(self, eta: Array, kind: PredictionKind) -> Array:
        if kind == "class":
            return np.array(self.encoding.class_labels, object)[
                self.encoding.family.predict_class_codes(eta)
            ]
        if kind == "original" and self.inverse_transforms:
            return apply_smearing(eta, self.inverse_transforms, self.smearing_rules)
        return eta if kind == "link" else self.encoding.family.apply_inverse_link(eta)

    def predict(
        self,
        new: Features,
        offset: ArrayLike | None = None,
        *,
        kind: PredictionKind = "response",
        unseen: UnseenPolicy | None = None,
    ) -> Any:
        """Predict each row of `new`.

        Parameters
        ----------
        new : table, matrix or path
            The rows to predict, in the form of the training data. A table needs only the columns
            of the selected terms.
        offset : array-like, optional
            One value for each row, if the model was fitted with an array as its offset.
        kind : {"response", "link", "class", "original"}, default "response"
            The expected response (for a binary one, the event's probability), the linear
            predictor, the most probable label, or the expected response with its transform, such
            as log(price), undone.
        unseen : {"error", "average", "nan"}, optional
            What a level that was not in training gives: an error, the training mean of the
            factor's columns, or NaN. The default is "error", or "average" after `impute=True`.

        Returns
        -------
        ndarray, or a Dask collection for Dask input
            NaN for a row with a missing value that is not imputed. A Path gives one column for
            each candidate.

        Examples
        --------
        >>> hitters = lf.datasets.load("hitters")
        >>> lf.ols("Salary ~ Hits + Years", hitters).predict(hitters.head(3)).shape
        (3,)
        """
        kinds = ["response", "link", "class" if self.encoding.class_labels else "original"]
        check_choice("kind", kind, kinds)
        if is_dask(new):
            if offset is not None:
                raise InputError("With Dask data, `offset=` must be a column's name when fitting.")
            portable = self.make_portable_predictor(kind)
            return predict_partitions(partial(portable.predict, kind=kind, unseen=unseen), new)
        rows = self.predict_rows(new, offset, unseen)
        return rows.expand_to_input_rows(self.convert_linear_predictor(rows.eta, kind))


@dataclass(frozen=True, eq=False)
class _PortablePredictor(Predictor):
    encoding: Encoding
    read_options: Mapping[str, Any]
    needs_offset: bool
    smearing_rules: list[QuadratureRule]
    function: Callable[[Matrix], Array]

    def compute_linear_predictor(self, X: Matrix) -> Array:
        return self.function(X)
