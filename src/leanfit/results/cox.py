"""The result of `fit_glm` in the cox family."""

import math
from dataclasses import replace
from functools import cached_property

from leanfit.families.scorers import Concordance
from leanfit.fitting import display
from leanfit.inference.linearization import Linearization
from leanfit.inference.survival import linearize_cox
from leanfit.results.glm import GLMFit


class CoxFit(GLMFit):
    """A Cox model with Wald tests and hazard ratios.

    Examples
    --------
    >>> fit = lf.fit_glm("Surv(time, status) ~ sex", lf.datasets.load("lung"), family="cox")
    >>> fit.ratios["hazard_ratio"].round(2).tolist()
    [0.59]
    """

    def _linearize(self) -> Linearization:
        self.design.check_unchanged()
        return linearize_cox(self.design, self._solution.coefs)

    @cached_property
    def dispersion(self) -> float:
        """NaN, because a partial likelihood has none."""
        return math.nan

    @cached_property
    def concordance(self) -> float:
        """Harrell's C on the training rows."""
        design, eta = self.design, self.predict_design(self.design)[:, None]
        return float(1 - Concordance(design.family).score_fold(design.y, eta, design.weights)[0])

    def describe(self) -> display.Summary:
        summary = super().describe()
        facts = [*summary.facts, display.format_statistics({"concordance": self.concordance})]
        title = display.format_title("proportional hazards model", self.design)
        return replace(summary, title=title, facts=list(filter(None, facts)))
