"""Stepwise search, and the event that a forward search selects a model."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leanfit.data.layout import Layout
from leanfit.errors import InputError
from leanfit.fitting.criteria import estimate_full_model_variance, get_known_variance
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
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.problem import SubsetModels, SubsetProblem, TermStructure
from leanfit.solvers.subsets.stepwise import compute_criterion_weights, search_stepwise
lazy from leanfit.methods.subsets.likelihood import search_stepwise_by_deviance
lazy from leanfit.solvers.selective.forward import ForwardEvent, ForwardSearchSpec


@dataclass(frozen=True, eq=False)
class Stepwise(SubsetSearch):
    direction: str = "forward"
    criterion: str = "aic"
    sigma: float | None = None
    stop_size: int | None = None  # the search need not go past this size

    name = "stepwise"

    def __post_init__(self) -> None:
        if not self.family.is_least_squares and self.criterion not in INFORMATION_CRITERIA:
            raise InputError(
                f"`criterion={self.criterion!r}` is for squared error only. With "
                f"`family={self.family.name!r}`, use {', '.join(INFORMATION_CRITERIA)}."
            )

    def solve(self, sample: Sample, layout: Layout) -> Candidates:
        if self.direction == "backward" and sample.p >= (n := sample.observation_count):
            raise InputError(
                f"Backward search starts from the full model, which needs more rows than columns, "
                f"but there are {n:,} rows and {sample.p:,} columns. "
                'Use `direction="forward"` or `direction="both"`.'
            )
        variance = 0.0
        if self.criterion == "cp":
            variance = estimate_full_model_variance(sample) if self.sigma is None else self.sigma**2
        elif self.criterion in INFORMATION_CRITERIA:
            variance = get_known_variance(sample, self.sigma) or 0.0
        if math.isnan(variance):
            raise InputError(
                '`criterion="cp"` needs the error variance, but the full model leaves no residual '
                "degrees of freedom. Give `sigma=`, or another criterion."
            )
        structure = self.build_structure(layout)
        plan = SearchPlan(structure, self._run_search(sample, structure, variance), variance)
        is_exhausted = self.direction != "both" and self.stop_size is None
        return self.build_candidates(
            sample, layout, plan, [], is_optimal=False, is_exhausted=is_exhausted
        )

    def _run_search(
        self, sample: Sample, structure: TermStructure, variance: float
    ) -> SubsetModels:
        direction, max_size = self.direction, self.get_max_size(sample)
        if self.is_trivial(sample):
            direction, max_size = "forward", 0
        arguments = structure, direction, self.criterion, max_size, self.stop_size
        if self.family.is_least_squares:
            models = search_stepwise(sample, *arguments, variance)
        else:
            models = search_stepwise_by_deviance(sample, self.family, *arguments)
        if direction != "backward":
            return models
        return models.take(np.flatnonzero(models.sizes <= max(max_size, models.sizes[-1]))[::-1])

    def solve_fold(self, sample: Sample, layout: Layout, full: Candidates) -> Coefficients:
        variance = full.plan.variance
        if self.criterion == "cp" and self.sigma is None:
            variance = np.nan_to_num(estimate_full_model_variance(sample), nan=variance)
        models = self._run_search(sample, full.plan.structure, variance)
        if self.direction == "both":
            return models.coefs.take(np.minimum(np.arange(len(full.coefs)), len(models.losses) - 1))
        return models.coefs.take(find_last_within(models.sizes, full.sizes))

    def restrict_grid(self, setting: str, value: Any) -> Self:
        return replace(self, stop_size=value)

    def get_unsupported_reason(self, model: LinearModel) -> str | None:
        if self.direction != "forward":
            return "of the stepwise searches it covers only the forward one"
        if model.spec.rule.name not in ("size", "index"):
            return describe_data_dependence(model, "the size")
        return None

    def build_selection_event(self, model: LinearModel, lines: Perturbations) -> ForwardEvent:
        plan, rule, size = model.path.candidates.plan, model.spec.rule, len(model.columns)
        problem = SubsetProblem(model.design.sample, plan.structure)
        scale, penalty = compute_criterion_weights(
            problem, self.criterion, problem.p, plan.variance
        )
        search = ForwardSearchSpec(
            scale,
            penalty * (problem.column_norms[-1] / lines.sigma) ** 2,
            plan.structure.forced_count,
            problem.p if self.max_size is None else min(self.max_size, problem.p),
            max(rule.value, size) if rule.name == "size" else size,
            lines.keep_signs,
        )
        is_selected = np.isin(problem.sample_columns, model.columns)
        response, directions = project_perturbations(model, problem, lines)
        return ForwardEvent(problem, is_selected, response, directions, search)
