"""Prediction intervals and held-out scores, shared by Fits, smoothers and saved models."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leanfit.data.building import encode_held_out_data
from leanfit.data.frames import as_frame, is_table
from leanfit.data.read_options import apply_read_options
from leanfit.data.sources import is_dask
from leanfit.data.types import Features, LabeledData, RowValues, UnseenPolicy
from leanfit.data.values import as_numbers
from leanfit.data.variables import convert_row_argument
from leanfit.errors import InputError, check_choice, check_number
from leanfit.fitting.calibration import (
    Calibration,
    LeastSquaresCalibration,
    check_family_has_intervals,
    find_response_bounds,
)
from leanfit.fitting.metrics import compute_design_metrics
from leanfit.fitting.predictor import Predictor
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import execution_context
lazy from leanfit.data.distributed import predict_partitions

type IntervalMethod = Literal["conformal", "normal"]

_COLUMNS = ["prediction", "lower", "upper"]


class IntervalPredictor(Predictor):
    """One model, as opposed to a Path of them."""

    weights_column: str | None  # that gave the training weights
    has_frequency_weights: bool

    @abstractmethod
    def get_calibration(self, method: IntervalMethod) -> Calibration:
        """Raise InputError, with the cause, if the model has no such interval."""

    def predict_interval(
        self,
        new: Features,
        level: float = 0.95,
        method: IntervalMethod = "conformal",
        *,
        kind: Literal["response", "original"] = "response",
        offset: ArrayLike | None = None,
        weights: RowValues = None,
        unseen: UnseenPolicy | None = None,
    ) -> Any:
        """Predict each row of `new`, with an interval for its response.

        Parameters
        ----------
        new : table, matrix or path
            The rows to predict, in the form of the training data.
        level : float, default 0.95
            The share of new responses that the intervals should cover.
        method : {"conformal", "normal"}, default "conformal"
            "conformal" uses the held-out residuals of the whole procedure, selection included.
            "normal" is the t interval of least squares or loess, as R's predict.lm.
        kind : {"response", "original"}, default "response"
            "original" undoes a transformed response, such as log(price).
        offset : array-like, optional
            One value for each row, if the model was fitted with an array as its offset.
        weights : str or array-like, optional
            The new rows' relative weights; a greater weight narrows the interval. By default,
            the column that gave the training weights, if the new rows have it.
        unseen : {"error", "average", "nan"}, optional
            As in `predict`.

        Returns
        -------
        DataFrame, or a Dask collection for Dask input
            `prediction`, `lower` and `upper`, on the index of `new`. With several responses, each
            of the three has a column for each response.

        Examples
        --------
        >>> hitters = lf.datasets.load("hitters")
        >>> fit = lf.ols("log(Salary) ~ Hits + Years", hitters)
        >>> fit.predict_interval(hitters.head(2), level=0.9, kind="original").columns.tolist()
        ['prediction', 'lower', 'upper']
        """
        level = check_number("level", level, 0, 1, strict=True)
        check_choice("method", method, ["conformal", "normal"])
        check_family_has_intervals(self.encoding.family)
        check_choice("kind", kind, ["response", "original"])
        if weights is not None and self.has_frequency_weights:
            raise InputError(
                "With `weight_type=frequency` an interval is for one case; omit `weights=`."
            )
        calibration = self.get_calibration(method)
        predictor: Any = self.make_portable_predictor(kind)
        if isinstance(calibration, LeastSquaresCalibration):  # a coefficient of 0 has a variance
            predictor = replace(
                predictor, encoding=self.encoding.restrict_to_columns(calibration.columns)
            )
        request = _IntervalRequest(
            predictor,
            calibration,
            level,
            kind,
            unseen,
            weights,
            None if self.has_frequency_weights else self.weights_column,
        )
        names = self.encoding.response_names
        columns = pd.MultiIndex.from_product([_COLUMNS, names]) if names else _COLUMNS
        if is_dask(new):
            if offset is not None or not isinstance(weights, str | None):
                raise InputError("With Dask data, `offset=` and `weights=` cannot be arrays.")
            result = predict_partitions(request.compute_table, new)
            if hasattr(result, "columns"):
                result.columns = columns
            return result
        new = apply_read_options(new, self.read_options, self.encoding)
        new = as_frame(new) if is_table(new) else new
        table = request.compute_table(new, offset)
        has_index = isinstance(new, pd.DataFrame | pd.Series) and len(new) == len(table)
        return pd.DataFrame(table, new.index if has_index else None, columns)

    def compute_metrics(self, data: LabeledData) -> dict[str, float]:
        """Score the model on held-out rows, by each loss that its family has.

        Parameters
        ----------
        data : table, path or (X, y)
            Rows with their response. Incomplete rows are left out.

        Returns
        -------
        dict
            `n`, `n_dropped`, the losses such as `mse` and `mae`, and `r2`.

        Examples
        --------
        >>> credit = lf.datasets.load("credit")
        >>> round(lf.ols("Balance ~ .", credit[:300]).compute_metrics(credit[300:])["r2"], 2)
        0.95
        """
        with execution_context():
            design = encode_held_out_data(
                data,
                self.prediction_encoding,
                self.read_options,
                self.weights_column,
                self.has_frequency_weights,
                self.needs_offset,
            )
            return compute_design_metrics(design, self.compute_linear_predictor(design.X))


@dataclass(frozen=True, eq=False)
class _IntervalRequest:
    """The checked arguments of `predict_interval`, in a form that Dask can send to workers."""

    predictor: Predictor
    calibration: Calibration
    level: float
    kind: Literal["response", "original"]
    unseen: UnseenPolicy | None
    weights: RowValues
    default_weights_column: str | None

    def compute_table(self, new: Any, offset: ArrayLike | None = None) -> Array:
        """The predictions, lower bounds and upper bounds, side by side."""
        predictor = self.predictor
        rows = predictor.predict_rows(new, offset, self.unseen)
        eta = rows.eta[:, None] if rows.eta.ndim == 1 else rows.eta
        weights = self._get_weights(new, rows.input_row_count)
        with execution_context():
            margins = self.calibration.compute_margins(
                self.level, rows.prediction_matrix, weights[rows.variables.positions]
            )
        bounds = find_response_bounds(predictor.encoding.family, eta, margins)
        if self.kind == "original" and (inverses := predictor.inverse_transforms):
            ends = [[f.apply(bound[:, j]) for j, f in enumerate(inverses)] for bound in bounds]
            lower, upper = np.sort(ends, axis=0)  # an inverse may be decreasing
            bounds = lower.T, upper.T
        values = predictor.convert_linear_predictor(rows.eta, self.kind)
        return rows.expand_to_input_rows(np.column_stack([values, *bounds]))

    def _get_weights(self, new: Any, row_count: int) -> Array:
        """NaN where a row's weight is not known."""
        columns, index = (new.columns, new.index) if isinstance(new, pd.DataFrame) else ((), None)
        given = self.weights
        if given is None and self.default_weights_column in columns:
            given = self.default_weights_column
        if given is None:
            return np.full(row_count, np.nan)
        if isinstance(given, str):
            if given not in columns:
                raise InputError(f"`weights=` names {given!r}, which is no column of the new rows.")
            given = new[given]
        weights = as_numbers(convert_row_argument("weights", given, row_count, index))
        if (is_invalid := (weights < 0) | np.isinf(weights)).any():
            row = int(is_invalid.argmax())
            raise InputError(
                f"weights must be finite and nonnegative, but row {row} has {weights[row]:g}."
            )
        return np.where(weights > 0, weights, np.nan)
