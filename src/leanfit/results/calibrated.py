"""What a Fit and a smoother compute from their training rows: residuals and intervals."""

import warnings
from abc import abstractmethod
from functools import cached_property

import numpy as np
import pandas as pd

from leanfit.data.types import FilePath
from leanfit.errors import InputError
from leanfit.fitting.calibration import (
    Calibration,
    ConformalCalibration,
    NormalCalibration,
    check_family_has_intervals,
)
from leanfit.fitting.intervals import IntervalMethod, IntervalPredictor
from leanfit.fitting.model import Model
from leanfit.fitting.survival import (
    BaselineHazard,
    SurvivalPredictor,
    compute_risk_moments,
    estimate_baseline_hazards,
)
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import execution_context
lazy from leanfit.storage.calibration import serialize_calibrations
lazy from leanfit.storage.saved_model import save_model
lazy from leanfit.validation.conformal import calibrate_conformal


class CalibratedModel(Model, IntervalPredictor, SurvivalPredictor):
    """Computes each calibration on first use, and keeps it."""

    @property
    def weights_column(self) -> str | None:  # type: ignore[override]
        return self.design.source.weights_column

    @property
    def has_frequency_weights(self) -> bool:  # type: ignore[override]
        return self.design.source.sampling.has_frequency_weights

    @property
    def fitted_values(self) -> pd.Series | pd.DataFrame:
        """The training rows' predictions, on the input's index; NaN for a row that was not used."""
        return self._label_rows(self._compute_fitted_values(), "fitted_values")

    @property
    def residuals(self) -> pd.Series | pd.DataFrame:
        """The response minus `fitted_values`; in a Cox model, the martingale residuals."""
        if (design := self.design).family.is_survival:
            design.check_unchanged()
            expected = compute_risk_moments(design, self.predict_design(design)).expected_events
            events = design.family.summarize_response(design.y)
            return self._label_rows(events - expected / design.weights, "residuals")
        fitted_values = self._compute_fitted_values()
        return self._label_rows(self.design.y - fitted_values, "residuals")

    def _compute_fitted_values(self) -> Array:
        self.design.require_rows()
        self.design.check_unchanged()
        with execution_context():
            return self.convert_linear_predictor(self.predict_design(self.design), "response")

    def _label_rows(self, values: Array, name: str) -> pd.Series | pd.DataFrame:
        values, index = self.design.expand_to_input_rows(values), self.design.source.index
        if values.ndim == 1:
            return pd.Series(values, index, name=name)
        return pd.DataFrame(values, index, self.encoding.response_names or self.encoding.classes)

    @cached_property
    def baseline_hazards(self) -> dict[str, BaselineHazard]:
        """Of a Cox model, by stratum."""
        self.design.check_unchanged()
        with execution_context():
            return estimate_baseline_hazards(self.design, self.predict_design(self.design))

    def get_calibration(self, method: IntervalMethod) -> Calibration:
        check_family_has_intervals(self.encoding.family)
        with execution_context():
            return (
                self._conformal_calibration if method == "conformal" else self._normal_calibration
            )

    @cached_property
    def _conformal_calibration(self) -> ConformalCalibration:
        # The fit has already reported what its refits would repeat.
        with warnings.catch_warnings(action="ignore"):
            return calibrate_conformal(self)

    @cached_property
    def _normal_calibration(self) -> NormalCalibration:
        # The mean weight makes the interval independent of the scale of relative weights.
        mean_weight = self.design.sample.total_weight / self.n
        calibration = self.calibrate_normal(1.0 if self.has_frequency_weights else mean_weight)
        if calibration.residual_df <= 0 or np.isnan(calibration.sigma).any():
            raise InputError(
                "The fit is saturated, so `method='normal'` has no estimate of the error variance. "
                "Use a smaller model, or `method='conformal'`."
            )
        return calibration

    @abstractmethod
    def calibrate_normal(self, default_weight: float) -> NormalCalibration:
        """Raise InputError if the model has no t interval."""

    @property
    def is_costly_to_refit(self) -> bool:
        """Whether `save` omits conformal intervals by default, since they need refits."""
        return False

    def save(self, path: FilePath, *, intervals: bool | None = None) -> None:
        """Write a JSON file that `leanfit.load` opens. Only a smoother's holds training rows.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        intervals : bool, optional
            Whether to store conformal intervals, which take up to 10 refits. By default they are
            stored where possible, except for a search that reached its time limit.

        Examples
        --------
        >>> lf.ols("Salary ~ Hits", lf.datasets.load("hitters")).save("model.json")
        """
        if intervals:
            self.get_calibration("conformal")
        elif intervals is None:
            intervals = "_conformal_calibration" in self.__dict__ or not self.is_costly_to_refit
        with execution_context():
            save_model(self, path, serialize_calibrations(self, intervals))
