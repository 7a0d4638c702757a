"""The Fit: one chosen model, with its inference, bootstrap, plots and saving."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from leanfit.data.types import Features, LabeledData
from leanfit.errors import InputError
from leanfit.fitting.calibration import LeastSquaresCalibration
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.plot_options import (
    AxesTarget,
    ChosenModel,
    PlotResult,
    plot_method,
    select_given_options,
)
from leanfit.methods.least_squares import LeastSquares
from leanfit.results.calibrated import CalibratedModel
from leanfit.runtime.threads import execution_context
from leanfit.solvers.least_squares import solve_least_squares
lazy from leanfit.fitting.proportional_hazards import check_proportional_hazards
lazy from leanfit.inference import Inference, InferenceRequest, run_inference
lazy from leanfit.plots.fits import plot_fit
lazy from leanfit.validation.bootstrap import Bootstrap, run_bootstrap


class Fit(LinearModel, CalibratedModel):
    """One chosen model, which remembers how it was chosen.

    Examples
    --------
    >>> fit = lf.stepwise("Salary ~ .", lf.datasets.load("hitters")).select(size=1)
    >>> fit.selected
    ['CRBI']
    """

    def infer(
        self,
        method: str | None = None,
        level: float = 0.95,
        sigma: float | None = None,
        *,
        covariance: str | None = None,
        condition: Literal["model", "signs"] | None = None,
        fraction: float | None = None,
        seed: int = 0,
        draws: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Inference:
        """Compute p-values and intervals that allow for how this model was chosen.

        Parameters
        ----------
        method : {"exact", "posi", "full", "debiased", "split", "carve", "naive"}, optional
            By default, one that is valid for this Fit; see docs/inference.md.
        level : float, default 0.95
            The confidence level.
        sigma : float, optional
            The error's standard deviation, if it is known. It implies classical standard errors.
        covariance : {"classical", "HC0", "HC1", "HC2", "HC3", "CR1", "CR3", "HAC"}, optional
            By default the Fit's own, or one that is robust to unequal variances and to the
            dependence that `cluster` or `time_order` declared.
        condition : {"model", "signs"}, optional
            What "exact" and "carve" condition on.
        fraction : float, optional
            The share of the rows that select, for "split" and "carve".
        seed : int, default 0
            The seed of the split and of the simulation.
        draws : int, optional
            The number of Monte Carlo draws for the constant of "posi" or "full".
        n_jobs, progress : optional
            The number of threads, and whether to show a progress bar.

        Returns
        -------
        Inference

        Examples
        --------
        >>> fit = lf.stepwise("Salary ~ .", lf.datasets.load("hitters")).select(size=2)
        >>> fit.infer().table.index.tolist()
        ['Hits', 'CRBI']
        """
        self.design.check_unchanged()
        request = InferenceRequest(level, sigma, covariance, condition, fraction, seed, draws)
        return run_inference(self, method, request, n_jobs, progress)

    def check_proportional_hazards(
        self, transform: Literal["km", "rank", "identity", "log"] = "km"
    ) -> pd.DataFrame:
        """Test whether each term's hazard ratio in a Cox model is constant, as R's `cox.zph` does.

        The test is of the unpenalized fit of this model's columns.

        Parameters
        ----------
        transform : {"km", "rank", "identity", "log"}, default "km"
            The function of time in which a coefficient is linear under the alternative. "km" is
            one minus the Kaplan-Meier curve.

        Returns
        -------
        DataFrame
            `chisq`, `df` and `p_value`, for each term and for all of them ("GLOBAL").

        Examples
        --------
        >>> fit = lf.fit_glm("Surv(time, status) ~ sex", lf.datasets.load("lung"), family="cox")
        >>> fit.check_proportional_hazards().index.tolist()
        ['sex', 'GLOBAL']
        """
        with execution_context():
            return check_proportional_hazards(self.design, self.columns, transform).table

    def bootstrap(
        self,
        n: int = 1000,
        *,
        reselect: bool = True,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Repeat the whole procedure on resamples of the rows.

        Parameters
        ----------
        n : int, default 1000
            The number of resamples.
        reselect : bool, default True
            False holds the chosen λ or terms fixed.
        seed : int, default 0
            The seed of the resamples.
        n_jobs, progress : optional
            The number of threads, and whether to show a progress bar.

        Returns
        -------
        Bootstrap

        Examples
        --------
        >>> lf.ols("Salary ~ Hits", lf.datasets.load("hitters")).bootstrap(50).coefs.shape
        (50, 2)
        """
        return run_bootstrap(self, n, reselect, seed, n_jobs, progress)

    @property
    def is_costly_to_refit(self) -> bool:
        has_time_limit = getattr(self.spec.method, "time_limit", None) is not None
        return has_time_limit and not self.path.candidates.details["optimal"]

    def calibrate_normal(self, default_weight: float) -> LeastSquaresCalibration:
        method = self.spec.method.fix_hyperparameters(self.path.candidates, self.index)
        if not isinstance(method, LeastSquares):
            raise InputError(
                "`method='normal'` needs least-squares coefficients, which this "
                f"{self.spec.method.name} model does not have. Use `method='conformal'`."
            )
        self.design.check_unchanged()
        sample = self.design.sample
        solution = solve_least_squares(sample, self.columns)
        residual_df = sample.observation_count - solution.rank - sample.intercept
        rss = [solution.rss]
        if sample.output_shape:
            rss = [solve_least_squares(part, self.columns).rss for part in sample.split_responses()]
        return LeastSquaresCalibration(
            sigma=np.sqrt(np.divide(rss, max(residual_df, 1))),
            residual_df=residual_df,
            default_weight=default_weight,
            columns=solution.kept,
            center=sample.center[solution.kept],
            r_factor=solution.factor,
            center_variance=sample.intercept / sample.total_weight,
        )

    @plot_method
    def plot(
        self,
        kind: str | None = None,
        *,
        x: str | None = None,
        chosen: ChosenModel = None,
        panels: bool | None = None,
        variables: str | Sequence[str] | None = None,
        most: int | None = None,
        standardize: bool | None = None,
        sizes: Sequence[int] | None = None,
        labels: bool | None = None,
        order: str | None = None,
        test: LabeledData | None = None,
        data: LabeledData | None = None,
        new: Features | None = None,
        residuals: Literal["deviance", "martingale"] | None = None,
        transform: Literal["km", "rank", "identity", "log"] | None = None,
        ax: AxesTarget = None,
    ) -> PlotResult:
        """Draw the model. Each kind takes some of the options; docs/plots.md lists them.

        Parameters
        ----------
        kind : str, optional
            "residuals" (default), "qq", "calibration" or "coef"; or "path" or another kind of
            its Path, with it marked. A Cox model has "residuals", "survival", "schoenfeld" and
            "coef". An average also has "inclusion", its default, and "models".

        Returns
        -------
        Axes, or an array of them for a plot with panels

        Examples
        --------
        >>> ax = lf.ols("Salary ~ Hits", lf.datasets.load("hitters")).plot("qq")
        """
        return self._draw_plot(kind, select_given_options(Fit.plot, locals()))

    def _draw_plot(self, kind: str | None, options: dict[str, Any]) -> PlotResult:
        return plot_fit(self, kind, **options)
