"""The Fit whose coefficients are an average over models."""

from functools import cached_property, wraps
from typing import Any

import numpy as np
import pandas as pd

from leanfit.errors import format_list
from leanfit.fitting import display
from leanfit.fitting.plot_options import PlotResult
from leanfit.inference.covariance import CLASSICAL, choose_estimator
from leanfit.inference.submodel import fit_submodel
from leanfit.methods.averaging import ModelAverage, ModelAveraging
from leanfit.results.fit import Fit
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import execution_context
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.subsets.dependencies import find_dependencies
lazy from leanfit.inference import Inference
lazy from leanfit.plots.averaging import plot_average

_PRINTED_MODEL_COUNT = 5
_MAX_UNSORTED_ROWS = 40
_MIN_LOG_WEIGHT = -200.0  # keeps weight × variance above the underflow threshold


class _MedianModelFit(Fit):
    """An average as inference sees it: a procedure that selects the terms in `selected`."""

    @cached_property
    def columns(self) -> Array:
        return solve_least_squares(self.design.sample, self.path.candidates.plan.median_model).kept


class AveragedFit(Fit):
    """A weighted average of models. `selected` has the terms whose inclusion is above one half.

    Examples
    --------
    >>> average = lf.average_models("undercount ~ .", lf.datasets.load("ericksen"))
    >>> average.selected
    ['minority', 'crime', 'language', 'conventional']
    """

    @property
    def _average(self) -> ModelAverage:
        average: ModelAverage = self.path.candidates.plan
        return average

    @property
    def _criterion(self) -> str:
        assert isinstance(self.spec.method, ModelAveraging)
        return self.spec.method.criterion

    @property
    def is_exact(self) -> bool:
        """Whether all models were summed. If not, the tables have a Monte Carlo error, `mc_se`."""
        return self._average.error is None

    @property
    def covariance(self) -> str:
        """The name of the estimator behind the variances within the models."""
        return choose_estimator(self.design).name

    @cached_property
    def aliased(self) -> list[str]:
        """The columns that are constant or depend on earlier ones."""
        with execution_context():
            return [self.design.layout.columns[j] for j in find_dependencies(self.design.sample)]

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each term's `inclusion`; and its `estimate` and `se` if it has one column."""
        average = self._average
        table = pd.DataFrame({"inclusion": average.inclusion}, index=list(average.names))
        if average.error:
            table["mc_se"] = average.expand_to_terms(average.error.inclusion_se)
        term_indices = average.problem.structure.term_indices
        is_single = np.bincount(term_indices)[term_indices] == 1
        for name, values in ("estimate", self.coef), ("se", self.se):
            by_term = np.full(len(table), np.nan)
            by_term[term_indices[is_single]] = values.to_numpy()[1:][is_single]
            table[name] = by_term
        return table

    @cached_property
    def se(self) -> pd.Series:
        """Each coefficient's standard error, from its variance within and between the models."""
        variance = self._average.expand_to_columns(self._average.moments.variance)
        if choose_estimator(self.design) is not CLASSICAL:
            self.design.check_unchanged()
            with execution_context():
                variance = self._replace_classical_variance(variance)
        return pd.Series(np.sqrt(variance), self.coef.index, name="se")

    @cached_property
    def coef_table(self) -> pd.DataFrame:
        """Each coefficient's `estimate`, `se` and `inclusion`."""
        average = self._average
        columns = {
            "estimate": self.coef,
            "se": self.se,
            "inclusion": np.minimum(average.expand_to_columns(average.moments.inclusion), 1),
        }
        if average.error:
            columns["mc_se"] = average.expand_to_columns(average.error.mean_se)
        return pd.DataFrame(columns).iloc[int(not self.encoding.has_intercept) :]

    @cached_property
    def models(self) -> pd.DataFrame:
        """The best models: `weight`, the criterion's excess `delta`, `size` and `terms`."""
        average = self._average
        log_weights = average.moments.best_log_weights
        return pd.DataFrame(
            {
                "weight": average.best_weights,
                "delta": 2 * (log_weights[0] - log_weights),
                "size": [len(model) for model in average.best_models],
                "terms": [average.get_term_names(model) for model in average.best_models],
            }
        )

    def _replace_classical_variance(self, variance: Array) -> Array:
        """Exchange the variances within the best models, which stand for the others too.

        A column that none of them has is added to the best one.
        """
        average = self._average
        inclusion = average.expand_to_columns(average.moments.inclusion)
        models, log_weights = list(average.best_models), average.moments.best_log_weights
        weights = list(np.exp(np.maximum(log_weights - log_weights[0], _MIN_LOG_WEIGHT)))
        term_indices = average.problem.structure.term_indices
        absent = np.setdiff1d(np.flatnonzero(inclusion[1:]), np.concatenate(models))
        for term in np.unique(term_indices[absent]):
            models.append(np.union1d(models[0], absent[term_indices[absent] == term]))
            weights.append(np.exp(_MIN_LOG_WEIGHT))
        totals = np.zeros((3, len(variance)))
        for model, weight in zip(models, weights, strict=True):
            indices, classical, robust = self._compute_variances(model)
            totals[:, indices] += weight * np.array([np.ones(len(indices)), classical, robust])
        classical, robust = inclusion * totals[1:] / np.where(totals[0], totals[0], 1)
        return np.asarray(np.maximum(variance - classical, 0) + robust)

    def _compute_variances(self, columns: Array) -> tuple[Array, Array, Array]:
        """One model's indices into `coef`, and their classical and robust variances."""
        linearization = fit_submodel(self.design, columns).linearization
        model, transform = linearization.make_model(), linearization.whitener.coefficient_map
        indices = np.append(0, linearization.whitener.coefs.support + 1)
        indices = indices[int(not self.encoding.has_intercept) :]
        if not len(indices) or model.df_residual <= 0:
            return indices[:0], np.empty(0), np.empty(0)
        classical, robust = (
            np.vecdot(transform @ estimator.estimate(model).matrix, transform)
            for estimator in (CLASSICAL, choose_estimator(self.design))
        )
        return indices, classical, robust

    @wraps(Fit.infer)
    def infer(self, *arguments: Any, **keywords: Any) -> Inference:
        return _MedianModelFit(self.path, self.index, self.spec).infer(*arguments, **keywords)

    def _draw_plot(self, kind: str | None, options: dict[str, Any]) -> PlotResult:
        return plot_average(self, kind, options)

    @property
    def chosen_by(self) -> str:
        return f"{self._criterion} weights"

    def describe(self) -> display.Summary:
        error, facts = self._average.error, display.describe_data(self.design)
        source = f"{error.draw_count:,} sampled models" if error else "all subsets"
        facts.append(
            f"Averaged over {source} with {self.chosen_by}; the mean size is "
            f"{self.criteria['df']:.3g} columns."
        )
        scores = {k: v for k, v in self.criteria.items() if k in ("cv_error", "cv_se")}
        if scores:
            facts.append(display.format_statistics(scores))
        notes = ["Best models by weight:"]
        for weight, _, _, terms in self.models.head(_PRINTED_MODEL_COUNT).to_numpy():
            notes.append(f"  {weight:.3g}: {format_list(terms, 12) or 'no terms'}")
        notes.append(
            f"se adds the variance between the models to the {self.covariance} one within them."
        )
        if self.aliased:
            notes.append(
                "Models with dependent columns get no weight. Constant, or dependent on earlier "
                f"columns: {format_list(self.aliased, 20)}."
            )
        if error:
            notes.append("mc_se is the Monte Carlo standard error of the inclusion probability.")
        if not self.design.source.sampling.has_independent_rows:
            notes.append("The weights treat the rows as independent, so they favour large models.")
        table = self.coef_table.drop(columns="mc_se", errors="ignore")
        if error:
            errors = self._average.expand_to_columns(error.inclusion_se)
            table["mc_se"] = pd.Series(errors, self.coef.index)
        if len(table) > _MAX_UNSORTED_ROWS:
            table = table.sort_values("inclusion", ascending=False, kind="stable")
        title = display.format_title(self.spec.method.name, self.design)
        return display.Summary(title, facts, table, [*notes, *self.path.notes])
