"""The Smoother: a loess fit, with its standard errors and plots."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from leanfit.fitting.plot_options import AxesTarget, PlotResult, plot_method, select_given_options
from leanfit.methods.loess_model import LoessModel
from leanfit.methods.loess_prediction import LoessCalibration
from leanfit.results.calibrated import CalibratedModel
lazy from leanfit.plots.smoothers import plot_smoother


class Smoother(LoessModel, CalibratedModel):
    """A loess fit, which remembers how its span was chosen."""

    def calibrate_normal(self, default_weight: float) -> LoessCalibration:
        residual_df = self.design.observation_count - self.df
        sigma = np.array([self.sigma])
        return LoessCalibration(sigma, residual_df, default_weight, self.selected_model)

    @plot_method
    def plot(
        self,
        kind: str = "curve",
        *,
        spans: Sequence[float] | None = None,
        level: float | None = 0.95,
        criterion: Literal["cv", "gcv", "aicc"] | None = None,
        ax: AxesTarget = None,
    ) -> PlotResult:
        """Draw the smoother.

        Parameters
        ----------
        kind : {"curve", "span", "residuals", "qq"}, default "curve"
            What to draw.

        Returns
        -------
        Axes, or an array of them for a plot with panels

        Examples
        --------
        >>> ax = lf.loess("prestige ~ income", lf.datasets.load("prestige")).plot(spans=[0.3])
        """
        return plot_smoother(self, kind, **select_given_options(Smoother.plot, locals()))
