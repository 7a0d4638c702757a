"""The best subsets of each size, and the event that selects one."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leanfit.data.layout import Layout
from leanfit.errors import InputError
from leanfit.fitting.criteria import is_nearly_underdetermined
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.method import Candidates
from leanfit.fitting.selection_events import Perturbations, describe_data_dependence
from leanfit.methods.subsets.base import (
    SearchPlan,
    SubsetSearch,
    find_last_within,
    project_perturbations,
)
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.information_criteria import INFORMATION_CRITERIA
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.limits import DEVIANCE_LIMITS, RSS_LIMITS, check_search_size
from leanfit.solvers.subsets.preparation import prepare_problem
from leanfit.solvers.subsets.problem import SubsetModels, SubsetProblem, TermStructure
from leanfit.solvers.subsets.search import search_best_subsets
lazy from leanfit.methods.subsets.likelihood import search_best_subsets_by_deviance
lazy from leanfit.solvers.selective.subsets import CriterionWeights, SubsetEvent, can_enumerate
lazy from leanfit.solvers.subsets.stepwise import CRITERIA, compute_criterion_weights

_CP_SCALE_CRITERIA = ("cp", "cp_mse", "bic_mse")


@dataclass(frozen=True, eq=False)
class BestSubsets(SubsetSearch):
    nbest: int = 1
    min_size: int = 0
    time_limit: float | None = None

    name = "best subsets"

    def solve(self, sample: Sample, layout: Layout) -> Candidates:
        structure, min_size = self.build_structure(layout), self.min_size
        if min_size > sample.p:
            raise InputError(f"`min_size={min_size}` exceeds the {sample.p} columns.")
        if self.time_limit is None and not self.is_trivial(sample):
            limits = RSS_LIMITS if self.family.is_least_squares else DEVIANCE_LIMITS
            check_search_size(sample, structure, min_size, self.get_max_size(sample), limits)
        models = self._search_sizes(sample, structure, min_size, self.get_max_size(sample))
        notes, last_size, is_optimal = [], models.sizes[-1], models.bounds is None
        if last_size < min_size:
            notes.append(f"No model has {min_size} independent columns; these are the nearest.")
            models = models.take(np.flatnonzero(models.sizes == last_size))
        if not is_optimal:
            loss = "an RSS" if self.family.is_least_squares else "a deviance"
            claim = f"No model of a size has {loss} below its bound."
            if self.family.parameters:
                claim = "No model of a size lowers the best aic by more than deviance − bound."
            notes.append(
                f"The time limit of {self.time_limit:g} s ended the search, so these models are "
                f"not proven optimal. {claim}"
            )
        plan = SearchPlan(structure, models)
        return self.build_candidates(
            sample, layout, plan, notes, is_optimal=is_optimal, is_exhausted=is_optimal
        )

    def _search_sizes(
        self, sample: Sample, structure: TermStructure, min_size: int, max_size: int
    ) -> SubsetModels:
        """If no model is as large as `min_size`, the smaller sizes are searched as well."""
        if self.is_trivial(sample):
            max_size = 0
        arguments = structure, self.nbest, min_size, max_size, self.time_limit
        if self.family.is_least_squares:
            models = search_best_subsets(sample, *arguments)
        else:
            models = search_best_subsets_by_deviance(sample, self.family, *arguments)
        if len(models.losses) or not min_size:
            return models
        return self._search_sizes(sample, structure, 0, max_size)

    def solve_fold(self, sample: Sample, layout: Layout, full: Candidates) -> Coefficients:
        full_sizes, structure = full.sizes, full.plan.structure
        models = self._search_sizes(sample, structure, full_sizes[0], full_sizes[-1])
        if models.sizes[0] > full_sizes[0] > 0:
            models = self._search_sizes(sample, structure, 0, full_sizes[-1])
        sizes = models.sizes
        last = find_last_within(sizes, full_sizes)
        ranks = np.arange(len(full_sizes)) - full_sizes.searchsorted(full_sizes)  # within a size
        return models.coefs.take(np.minimum(sizes.searchsorted(sizes[last]) + ranks, last))

    def restrict_grid(self, setting: str, value: Any) -> Self:
        return replace(self, nbest=1, min_size=value, max_size=value)

    def get_unsupported_reason(self, model: LinearModel) -> str | None:
        rule, candidates = model.spec.rule.name, model.path.candidates
        if rule not in ("size", "index", *CRITERIA, *_CP_SCALE_CRITERIA):
            return describe_data_dependence(model, "the size")
        if rule in INFORMATION_CRITERIA and is_nearly_underdetermined(model.design.sample):
            return f"it does not cover {rule} with nearly as many columns as rows"
        if rule == "index" and self.nbest > 1:
            return "with nbest above 1 an index is no fixed size"
        if not candidates.details["optimal"]:
            return "the time limit ended the search"
        max_size = len(model.columns) if rule in ("size", "index") else candidates.sizes.max()
        problem = SubsetProblem(model.design.sample, candidates.plan.structure)
        if not can_enumerate(problem, max_size):
            return "the competing subsets outnumber those of 20 columns, too many to enumerate"
        return None

    def build_selection_event(self, model: LinearModel, lines: Perturbations) -> SubsetEvent:
        sample, path, rule = model.design.sample, model.path, model.spec.rule.name
        problem = prepare_problem(sample, path.candidates.plan.structure, best_only=False)[0]
        size, variance = len(model.columns), lines.sigma**2
        sizes, scale, penalty = np.array([size]), np.ones(1), np.zeros(1)
        if rule not in ("size", "index"):
            sizes = np.unique(path.candidates.sizes[~np.isnan(path.criteria[rule])])
            if rule in _CP_SCALE_CRITERIA:
                per_column = np.log(sample.observation_count) if rule == "bic_mse" else 2
                scale, penalty = np.ones(len(sizes)), per_column * sizes * path.variance / variance
            else:
                weights = compute_criterion_weights(problem, rule, sizes[-1], 0.0)
                scale, penalty = (values[sizes] for values in weights)
        drift = np.zeros(len(sizes))
        if lines.varies_rss:  # Cp's variance then comes from that same residual
            df_residual = (
                sample.observation_count - sample.intercept - solve_least_squares(sample).rank
            )
            drift = scale + penalty / df_residual
        return SubsetEvent(
            problem,
            *project_perturbations(model, problem, lines),
            size,
            path.training_loss[model.index] / variance,
            CriterionWeights(sizes, scale, penalty, drift),
        )
