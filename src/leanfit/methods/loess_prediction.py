"""Prediction from a loess surface, shared by a smoother and by one that was loaded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.types import Features, UnseenPolicy
from leanfit.errors import InputError
from leanfit.fitting.calibration import NormalCalibration
from leanfit.fitting.predictor import PredictionKind, Predictor
from leanfit.methods.loess import LoessModels, extract_predictors
from leanfit.runtime.arrays import Array, Matrix
from leanfit.runtime.threads import execution_context


@dataclass(frozen=True, eq=False)
class LoessCalibration(NormalCalibration):
    model: LoessModels

    def compute_fit_variance(self, X: Matrix) -> Array:
        return _compute_fit_variance(self.model, X)


def _compute_fit_variance(model: LoessModels, X: Matrix) -> Array:
    estimates = model.surface.evaluate_at(extract_predictors(X, model.columns), model.spans, True)
    return np.asarray(estimates.variance[0])


class LoessPredictor(Predictor):
    selected_model: LoessModels
    sigma: float

    def compute_linear_predictor(self, X: Matrix) -> Array:
        return self.selected_model.predict(X)[:, 0]

    def predict(  # type: ignore[override]
        self,
        new: Features,
        se: bool = False,
        *,
        kind: PredictionKind = "response",
        unseen: UnseenPolicy | None = None,
    ) -> Any:
        """Evaluate the fit at each row of `new`.

        Parameters
        ----------
        new : table, matrix or path
            The rows to predict.
        se : bool, default False
            Whether to add standard errors.
        kind : str, default "response"
            As in `Fit.predict`.
        unseen : str, optional
            As in `Fit.predict`; a smoother has no factors for it to affect.

        Returns
        -------
        ndarray, or with `se` a DataFrame of `fit` and `se`

        Examples
        --------
        >>> smoother = lf.loess("prestige ~ income", lf.datasets.load("prestige"))
        >>> smoother.predict({"income": [5000, 15000]}, se=True).columns.tolist()
        ['fit', 'se']
        """
        fit = super().predict(new, kind=kind, unseen=unseen)
        if not se:
            return fit
        if kind == "original" and self.inverse_transforms:
            raise InputError(
                "`se=` is on the modeled scale; for the original, use predict_interval."
            )
        if np.isnan(self.sigma):
            raise InputError("The fit passes through every row; `se=` needs a wider `span=`.")
        with execution_context():
            variables, row_count, X = self.encode_rows(new)
            variances = _compute_fit_variance(self.selected_model, X)
        errors = np.full(row_count, np.nan)
        errors[variables.positions] = self.sigma * np.sqrt(variances)
        index = new.index if isinstance(new, pd.DataFrame) else None
        return pd.DataFrame({"fit": fit, "se": errors}, index)
