"""What the subset searches share: the terms to search over, and the table of their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from typing import Any

import numpy as np

from leanfit.data.layout import Layout
from leanfit.errors import InputError, format_list
from leanfit.families import GAUSSIAN, Family
from leanfit.fitting.criteria import is_saturated
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.method import Candidates, Method
from leanfit.fitting.selection_events import Perturbations
from leanfit.methods.least_squares import LeastSquares
from leanfit.runtime.arrays import Array
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.dependencies import find_dependencies
from leanfit.solvers.subsets.problem import SubsetModels, SubsetProblem, TermStructure
lazy from leanfit.methods.glm import MaximumLikelihood
lazy from leanfit.methods.subsets.likelihood import convert_bounds, describe_separation

_MAX_PERFECT_DEVIANCE = 1e-6


@dataclass(frozen=True, eq=False)
class SearchPlan:
    structure: TermStructure
    models: SubsetModels
    variance: float = 0.0  # s², where a stepwise search is by Cp


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetSearch(Method):
    max_size: int | None = None
    force_in: tuple[str | int, ...] = ()
    by: str = "term"
    family: Family = GAUSSIAN

    @property
    def supports_outputs(self) -> bool:
        return not self.family.is_least_squares

    def fix_hyperparameters(self, candidates: Candidates, index: int) -> Method:
        models = candidates.plan.models
        columns = models.coefs.support[models.members[index]]
        if self.family.is_least_squares:
            return LeastSquares(columns=columns)
        return MaximumLikelihood(self.family, columns)

    def is_trivial(self, sample: Sample) -> bool:
        """Whether every model fits exactly. A constant response may still be a rate or an event."""
        sample.precompute_moments()
        return self.family.is_least_squares and not sample.rms[-1]

    def get_max_size(self, sample: Sample) -> int:
        return sample.p if self.max_size is None else min(self.max_size, sample.p)

    def build_structure(self, layout: Layout) -> TermStructure:
        """Ties favor short names, then the alphabet, so the order of the columns never matters."""
        by_term = self.by == "term"
        names, parents = (layout.terms, layout.parents) if by_term else (layout.columns, {})
        term_indices = layout.term_indices if by_term else np.arange(len(names))
        forced = {
            int(term)
            for name in self.force_in
            for term in term_indices[layout.find_columns("force_in", name)]
        }
        forced = forced.union(*(parents.get(term, ()) for term in forced))
        order = sorted(range(len(names)), key=names.__getitem__)
        order.sort(key=list(map(len, names)).__getitem__)
        order.sort(key=forced.__contains__, reverse=True)
        return TermStructure(term_indices, parents, order, len(forced))

    def build_candidates(
        self,
        sample: Sample,
        layout: Layout,
        plan: SearchPlan,
        notes: list[str],
        *,
        is_optimal: bool,
        is_exhausted: bool,
    ) -> Candidates:
        """`is_exhausted` says that the search went on until no term could be added."""
        models, sizes = plan.models, plan.models.sizes
        if sizes.min() > self.get_max_size(sample):
            raise InputError(
                f"`force_in=` adds {sizes.min()} columns, more than `max_size={self.max_size}`."
            )
        names = layout.terms if self.by == "term" else layout.columns
        terms = _TermNames(plan, names)
        losses = {"rss": models.losses} if self.family.is_least_squares else {}
        columns = {"size": sizes, **losses, "terms": terms}
        if (bounds := models.bounds) is not None:
            columns["bound"] = (
                bounds if losses else convert_bounds(sample, self.family, models, bounds)
            )
        if models.is_separated is not None and models.is_separated.any():
            columns["separated"] = models.is_separated
            notes.append(describe_separation(self.family, [*compress(terms, models.is_separated)]))
        dependencies = find_dependencies(sample) if sizes.max() < sample.p else {}
        canceled = [j for j in models.unidentified if j not in dependencies]
        aliased = [layout.columns[j] for j in sorted([*dependencies, *canceled])]
        if is_exhausted:
            notes = self._describe_rank(sample, models, len(aliased)) + notes
        if canceled:
            notes.append(
                "These columns cancel from the partial likelihood, alone or given earlier ones: "
                f"{format_list((layout.columns[j] for j in canceled), 5)}."
            )
        if dependencies:
            notes.append(_describe_dependencies(dependencies, layout.columns))
        if self.is_trivial(sample):
            notes = ["The response is constant, so there is nothing to search for."]
        details = {"optimal": is_optimal, "aliased": aliased}
        return Candidates(models.coefs, columns, tuple(notes), details, plan)

    def _describe_rank(
        self, sample: Sample, models: SubsetModels, dependent_count: int
    ) -> list[str]:
        size, max_size = models.sizes[-1], self.get_max_size(sample)
        rank = min(sample.p - dependent_count, sample.n - sample.intercept)
        ends_early = not self.family.is_least_squares and size < min(rank, max_size)
        if ends_early and models.losses[-1] < _MAX_PERFECT_DEVIANCE * sample.mean_weight:
            return [f"The path ends at size {size:,}, where the fit is perfect."]
        if is_saturated(sample, models.losses[-1], size):
            return [f"The path ends at the rank, {size:,}, where the model would fit any response."]
        if rank <= max_size and size < max_size:
            return [f"The rank ends the path at size {size:,}."]
        return []


def find_last_within(sizes: Array, limits: Array) -> Array:
    """For each limit, the last index of ascending `sizes` that is no larger; else the first."""
    return np.asarray(np.maximum(sizes.searchsorted(limits, side="right") - 1, 0))


def project_perturbations(
    model: LinearModel, problem: SubsetProblem, lines: Perturbations
) -> tuple[Array, Array]:
    """The response and the lines, in a search's coordinates and in units of σ."""
    order = np.argsort(problem.sample_columns)
    indices = order[problem.sample_columns[order].searchsorted(model.columns)]
    values, norms = problem.columns.values, problem.column_norms / lines.sigma
    return values[-1] * norms[-1], lines.steps.T * norms[indices] @ values[indices]


@dataclass(frozen=True, eq=False)
class _TermNames(Sequence[tuple[str, ...]]):
    """The names of each model's terms, listed on first use, as that can outlast a small search."""

    plan: SearchPlan
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.plan.models.members)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    @cached_property
    def _rows(self) -> list[tuple[str, ...]]:
        models = self.plan.models
        terms, members = self.plan.structure.term_indices[models.coefs.support], models.members
        distinct, starts = np.unique(terms, return_index=True)
        if len(distinct) < len(terms):
            members = np.logical_or.reduceat(members, starts, axis=1)
        labels = np.array([self.names[term] for term in distinct.tolist()], object)
        return [tuple(labels[row].tolist()) for row in members]


def _describe_dependencies(dependencies: dict[int, Array], names: tuple[str, ...]) -> str:
    facts = [
        f"{names[column]} depends on {format_list((names[j] for j in sources), 4)}"
        if len(sources)
        else f"{names[column]} is constant"
        for column, sources in islice(dependencies.items(), 5)
    ]
    if len(dependencies) > len(facts):
        facts.append(f".aliased lists all {len(dependencies):,}")
    return f"No model holds dependent columns: {'; '.join(facts)}."
