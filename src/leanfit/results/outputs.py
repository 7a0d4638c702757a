"""The results of `ols` and `fit_glm` for several responses or classes."""

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from leanfit.fitting import display
from leanfit.fitting.outputs import flatten_names, get_estimated_outputs
from leanfit.inference.linearization import Linearization
from leanfit.inference.outputs import linearize_outputs
from leanfit.results.glm import GLMFit
from leanfit.results.unpenalized import UnpenalizedFit


class MultiResponseFit(UnpenalizedFit):
    """Least squares on each response. `table` has rows such as "crime: Intercept"."""

    def _linearize(self) -> Linearization:
        self.design.check_unchanged()
        return linearize_outputs(self.design, self.path.candidates.plan.coefs)

    @property
    def _has_covariance(self) -> bool:
        return not np.isnan(self.criteria["aic"])

    @cached_property
    def criteria(self) -> dict[str, Any]:
        values = super().criteria
        return values | {"deviance": values["rss"]}

    @cached_property
    def sigma(self) -> pd.Series:
        """Each response's residual standard deviation; NaN for a saturated fit."""
        design = self.design
        rss = design.weights @ (design.y - self.predict_design(design)) ** 2
        variances = rss / (self.df_residual if self._has_covariance else np.nan)
        return pd.Series(np.sqrt(variances), design.encoding.output_names, name="sigma")

    def describe(self) -> display.Summary:
        facts, notes = display.describe_data(self.design), self._describe_aliased()
        if self._has_covariance:
            names = [
                name for name in ("r2", "aic", "bic", "cv_error", "cv_se") if name in self.criteria
            ]
            shown = {name: self.criteria[name] for name in names}
            facts += [
                display.format_statistics(shown | {"df_residual": self.df_residual}),
                f"Residual standard deviations: {display.format_statistics(self.sigma.to_dict())}.",
                f"Standard errors: {self._basis_covariance.description}.",
            ]
        else:
            notes.append("The fit is saturated, so it has no standard errors or p-values.")
        title = display.format_title(self.spec.method.name, self.design)
        return display.Summary(title, facts, self.table.dropna(axis=1, how="all"), notes)


class MultinomialFit(GLMFit):
    """Log odds of each class against the first. `table` has rows such as "Head: Intercept"."""

    def _linearize(self) -> Linearization:
        self.design.check_unchanged()
        return linearize_outputs(self.design, self._solution.coefs)

    @property
    def separated(self) -> list[str]:
        names = ["Intercept", *(self.design.layout.columns[j] for j in self.columns)]
        labels = flatten_names(names, get_estimated_outputs(self.design))
        return list(compress(labels, self._solution.is_diverging.T.flat))

    @cached_property
    def dispersion(self) -> float:
        """Pearson's χ² over its degrees of freedom."""
        design = self.design
        mean = design.family.apply_inverse_link(self.predict_design(design))
        pearson = design.weights @ ((design.y - mean) ** 2 / np.maximum(mean, 1e-200)).sum(axis=1)
        df = self.df_residual * (mean.shape[1] - 1)
        return float(pearson / design.sample.mean_weight / df) if df > 0 else np.nan

    def describe(self) -> display.Summary:
        summary, reference = super().describe(), self.encoding.output_names[0]
        fact = f"Coefficients are log odds against the class {reference!r}."
        return replace(summary, facts=[*summary.facts, fact])
