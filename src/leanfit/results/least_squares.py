"""The result of `ols`: σ, R² and the F test beside the coefficient table."""

from functools import cached_property

import numpy as np
lazy from scipy import special

from leanfit.fitting import display
from leanfit.inference.linearization import Linearization, linearize_least_squares
from leanfit.results.unpenalized import UnpenalizedFit
from leanfit.runtime.threads import execution_context
from leanfit.solvers.least_squares import LeastSquaresSolution


class LeastSquaresFit(UnpenalizedFit):
    @property
    def _solution(self) -> LeastSquaresSolution:
        result: LeastSquaresSolution = self.path.candidates.plan
        return result

    @cached_property
    def sigma(self) -> float:
        """The residual standard deviation; NaN for a saturated fit."""
        undefined = np.isnan(self.criteria["aic"])
        return np.nan if undefined else float(np.sqrt(self._solution.rss / self.df_residual))

    def _linearize(self) -> Linearization:
        return linearize_least_squares(self.design, self._solution)

    @property
    def _has_covariance(self) -> bool:
        return not np.isnan(self.sigma)

    @cached_property
    def _f_test(self) -> tuple[float, float]:
        """Wald's statistic and its denominator degrees of freedom."""
        solution, intercept = self._solution, int(self.encoding.formula.intercept)
        effects = np.append(np.zeros(intercept), solution.factor @ solution.coefs.slopes[0])
        with execution_context():
            return self._basis_covariance.compute_f_statistic(
                effects, np.arange(intercept, len(effects))
            )

    @property
    def f_statistic(self) -> float:
        """For the hypothesis that every slope is zero, under the table's covariance."""
        return self._f_test[0]

    @property
    def f_p_value(self) -> float:
        statistic, df = self._f_test
        return float(special.fdtrc(self._solution.rank, df, statistic))

    def describe(self) -> display.Summary:
        facts, notes = display.describe_data(self.design), list(self.encoding.inference_notes)
        if np.isnan(self.sigma):
            notes.append(
                f"The fit is saturated: at rank {self._solution.rank} it would match any response, "
                "so it has no R², standard errors or p-values."
            )
        else:
            shown = {name: self.criteria[name] for name in ("adj_r2", "aic", "bic")}
            facts.append(
                display.format_statistics({"R²": self.criteria["r2"], "sigma": self.sigma} | shown)
            )
            facts.append(f"Standard errors: {self._basis_covariance.description}.")
            if np.isnan(self.f_statistic) and self._solution.rank:
                notes.append("There is no F test, because the slopes' covariance is singular.")
        if not np.isnan(self.f_statistic):
            facts.append(
                f"F = {self.f_statistic:.5g} on {self._solution.rank} and {self._f_test[1]:,.12g} "
                f"degrees of freedom, p = {self.f_p_value:.3g}"
            )
        notes += self._describe_aliased()
        table = self.table.dropna(axis=1, how="all")
        return display.Summary(
            display.format_title("least squares", self.design), facts, table, notes
        )
