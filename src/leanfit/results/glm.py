"""The results of `fit_glm`: ratios, separation and overdispersion beside the coefficient table."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import special

from leanfit.errors import InputError, format_list
from leanfit.fitting import display
from leanfit.fitting.outputs import flatten_names, get_estimated_outputs
from leanfit.inference.linearization import Linearization, compute_working_rows, linearize
from leanfit.results.least_squares import LeastSquaresFit
from leanfit.results.unpenalized import UnpenalizedFit
from leanfit.runtime.threads import execution_context
from leanfit.solvers.glm import GLMSolution, find_separating_columns

MIN_OVERDISPERSION, MAX_OVERDISPERSION_P_VALUE = 1.25, 0.01


class GaussianGLMFit(LeastSquaresFit):
    """Least squares, with the RSS under the name that the other families use."""

    @cached_property
    def criteria(self) -> dict[str, Any]:
        values = super().criteria
        return values | {"deviance": values["rss"]}


class GLMFit(UnpenalizedFit):
    """A maximum-likelihood fit. The column `t` of its table is z if the dispersion is known.

    Examples
    --------
    >>> fit = lf.fit_glm("Student ~ Balance", lf.datasets.load("credit"), family="binomial")
    >>> fit.ratios.columns.tolist()
    ['odds_ratio', 'lower', 'upper']
    """

    @property
    def _solution(self) -> GLMSolution:
        solution: GLMSolution = self.path.candidates.plan
        return solution

    def _linearize(self) -> Linearization:
        self.design.check_unchanged()
        return linearize(self.design, self._solution.coefs)

    @property
    def _has_covariance(self) -> bool:
        is_estimated = self.design.family.has_dispersion or self.covariance != "classical"
        return self.df_residual > 0 or not is_estimated

    @property
    def separated(self) -> list[str]:
        indices = np.append(0, self.columns + 1)[self._solution.is_diverging]
        names = ("Intercept", *self.design.layout.columns)
        return [names[index] for index in indices]

    @cached_property
    def dispersion(self) -> float:
        """Pearson's χ² over `df_residual`. Only the gamma family's standard errors use it."""
        if self.df_residual <= 0:
            return math.nan
        design, whitener = self.design, self._linearization.whitener
        with execution_context():
            residuals = compute_working_rows(whitener.family, design.rows, whitener.coefs)[1]
        return float(residuals @ residuals / design.sample.mean_weight / self.df_residual)

    @property
    def ratios(self) -> pd.DataFrame:
        """exp(coefficient) with its 95% interval: the odds, rate or mean ratio of each slope."""
        if (name := self.design.family.ratio_name) is None:
            raise InputError(f"The coefficients of the {self.family} family are not log ratios.")
        table = self.table.loc[
            flatten_names(self.design.layout.columns, get_estimated_outputs(self.design))
        ]
        table = table[["estimate", "lower", "upper"]].where(table["se"].notna())
        with np.errstate(over="ignore"):
            return table.apply(np.exp).rename(columns={"estimate": name})

    @cached_property
    def separation_notes(self) -> tuple[str, ...]:
        """A sentence that names the columns, if the likelihood has no maximum."""
        if not (separated := self.separated):
            return ()
        design, cause = self.design, self.design.family.separation_message
        output_count = design.family.count_free_outputs(design.sample.output_shape)
        if len(separated) < len(self._estimated) - len(self.aliased) * output_count:
            effect = (
                f"so there is no finite estimate for {format_list(separated, 20)}. The other "
                "coefficients and their tests are valid"
            )
        else:
            with execution_context():
                columns = find_separating_columns(design.sample, design.family, self._solution)
            names = [design.layout.columns[j] for j in columns] or separated
            cause += f" by {format_list(names, 20)}"
            effect = "so no coefficient has a finite estimate"
        return (f"Separation: {cause}, {effect}. Pool rare levels, drop columns, or use ridge.",)

    def _describe_overdispersion(self) -> list[str]:
        remedy, df = self.design.family.overdispersion_remedy, self.df_residual
        is_binary = self.encoding.classes or self.encoding.response_names
        trial_counts = self.design.trial_counts
        if remedy is None or (is_binary and (trial_counts is None or trial_counts.max() < 2)):
            return []
        if not self.dispersion > MIN_OVERDISPERSION:
            return []
        if special.chdtrc(df, df * self.dispersion) > MAX_OVERDISPERSION_P_VALUE:
            return []
        finding = f"Overdispersion: Pearson's χ² is {self.dispersion:.3g} times its {df:,} df"
        if self.covariance != "classical":
            return [f"{finding}. The standard errors allow for that, but aic and bic do not."]
        return [f"{finding}, so the standard errors are too small. {remedy}"]

    def _format_table(self) -> pd.DataFrame:
        table = self.table.rename(columns={"t": "z"} if math.isinf(self._test_df) else {})
        if self.design.family.ratio_name is not None:
            table = table.drop(columns=["lower", "upper"]).join(self.ratios)
        return table.dropna(axis=1, how="all")

    def describe(self) -> display.Summary:
        family, facts = self.design.family, display.describe_data(self.design)
        names = ("deviance", "aic", "bic", *family.parameters, "cv_error", "cv_se")
        shown = {name: self.criteria[name] for name in names if name in self.criteria}
        if family.has_dispersion:
            shown["dispersion"] = self.dispersion
        facts.append(display.format_statistics(shown | {"df_residual": self.df_residual}))
        notes = [
            *self.separation_notes,
            *self._describe_overdispersion(),
            *self.encoding.inference_notes,
        ]
        if self._has_covariance:
            facts.append(f"Standard errors: {self._basis_covariance.description}.")
        else:
            notes.append("The fit is saturated, so it has no standard errors or p-values.")
        notes += [
            f"The likelihood is greatest at an infinite {name}, so this is the limiting fit."
            for name in family.parameters
            if math.isinf(self.criteria[name])
        ]
        title = display.format_title("generalized linear model", self.design)
        return display.Summary(title, facts, self._format_table(), notes + self._describe_aliased())
