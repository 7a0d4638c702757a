"""Least-squares fits of listed models, and the exact sum over the tree of all models."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.averaging import tree
from leanfit.solvers.averaging.average import PartialAverage, merge_averages, select_best
from leanfit.solvers.averaging.chain import Chain, GaussianChain
from leanfit.solvers.averaging.fitter import ModelFits, ModelFitter
from leanfit.solvers.averaging.space import ModelSpace
from leanfit.solvers.averaging.tree import GaussianScoring
from leanfit.solvers.moments import compute_r_factor
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.problem import SubsetProblem, TermStructure

# The unit of work is one model of a tree without constraints.
_MIN_TASK_WORK, _MAX_TASK_WORK, _TASK_COUNT = 2.0**18, 2.0**23, 32
_MAX_TREE_COLUMNS = 255
_MIN_ORDERED_TERMS, _MAX_ORDERED_COLUMNS = 12, 512
_MAX_SKIPPED_WEIGHT = 1e-15  # of all the pruned subtrees together, as a share of the total


class GaussianFitter(ModelFitter):
    """`rss_floor` is in the units of the response."""

    max_auto_work, max_work = 2.0**30 * 1.5, 2.0**35 * 1.5
    default_step_count = 4_000_000

    def __init__(
        self, problem: SubsetProblem, space: ModelSpace, log_priors: Array, rss_floor: float
    ) -> None:
        super().__init__(problem, space)
        sample, norms, n = problem.sample, problem.column_norms, problem.sample.observation_count
        self.scoring = GaussianScoring(
            int(n),
            max(rss_floor / norms[-1] ** 2, 1e-300),
            log_priors,
            1 / (n - sample.intercept - np.arange(len(log_priors))),
            self.thresholds,
        )
        self.scales = norms[-1] / np.append(norms[:-1], 1)
        self.centers = sample.center[problem.sample_columns] / norms[:-1]
        self.mean_variance = sample.intercept / sample.total_weight  # at unit error variance

    def fit_models(self, models: Array) -> ModelFits:
        (count, size), scoring = models.shape, self.scoring
        indices = np.column_stack([models, np.full(count, self.problem.p)])
        factors = np.linalg.qr(self.problem.columns.values[indices].mT, mode="r")
        pivots = np.abs(factors.diagonal(axis1=1, axis2=2)[:, :size])
        is_dependent = (pivots <= scoring.thresholds[models]).any(axis=1)
        factors[is_dependent] = np.eye(*factors.shape[1:])
        rss = (factors[:, size:, size] ** 2).sum(axis=1)
        log_weights = -0.5 * scoring.n * np.log(np.maximum(rss, scoring.rss_floor))
        log_weights[is_dependent] = -np.inf

        inverses = np.linalg.inv(factors[:, :size, :size])
        inverses = np.concatenate([inverses, -self.centers[models][:, None] @ inverses], axis=1)
        estimates = np.matvec(inverses, factors[:, :size, size]) * self.scales[indices]
        estimates[:, -1] += self.problem.sample.center[-1]
        variances = np.vecdot(inverses, inverses)
        variances[:, -1] += self.mean_variance
        variances *= (rss * scoring.inverse_df[size])[:, None] * self.scales[indices] ** 2
        return ModelFits(log_weights + scoring.log_priors[size], estimates, variances)

    def create_chain(self, generator: np.random.Generator) -> Chain:
        return GaussianChain(self.space, generator, self.problem.columns.values, self.scoring)

    def estimate_work(self) -> float:
        return min(self._listing_work, self._tree_work)

    def average_all(self, best_count: int) -> PartialAverage:
        if self._listing_work < self._tree_work:
            return super().average_all(best_count)
        # The first task includes the leading terms, so its weights usually prune the others.
        (first, *others), stacks = self._iterate_tasks(), tree.Stacks(self.problem.p)
        pilot = self._sum_subtree(first, best_count, -np.inf, -np.inf, stacks)
        known = pilot.best_log_weights
        peak, floor = known.max(initial=-np.inf), known[-1] if len(known) == best_count else -np.inf
        parts = parallel_map(
            lambda rules: self._sum_subtree(rules, best_count, peak, floor, stacks),
            others,
            label="Averaging",
        )
        return merge_averages([pilot, *parts], best_count)

    @cached_property
    def _listing_work(self) -> float:
        if self.model_count > self.space.max_listed_count:
            return np.inf
        lengths = np.arange(1, self.space.max_size + 2)
        return float(self.model_counts @ (30 + self.row_count * lengths * (4 + lengths) / 100))

    @cached_property
    def _tree_work(self) -> float:
        """Each model costs at least its unit; `_work_table` ignores the hierarchy."""
        starts = self.space.starts
        if not 0 < starts[-1] <= _MAX_TREE_COLUMNS or self.model_count > self.max_work:
            return np.inf
        unconstrained_count = self.space.without_hierarchy().count_models().sum()
        return float(self._work_table[0, starts[0]] * self.model_count / unconstrained_count)

    @cached_property
    def _work_table(self) -> Array:
        """An upper bound on the work below a node, by its term and the size of its model."""
        starts = self.space.starts
        work = np.full((len(starts), self.space.max_size + 1), 0.5)
        for term in reversed(range(self.space.term_count)):
            width, later_count = starts[term + 1] - starts[term], starts[-1] - starts[term]
            work[term] = work[term + 1] + width * (0.3 + later_count**2 / 30)
            work[term, -1] = 0.5 + later_count**2 / 200  # a model of `max_size` is a leaf
            work[term, :-width] += work[term + 1, width:]
        return work

    def _iterate_tasks(self) -> Iterator[Array]:
        """Rules that fix enough leading terms to bound the work of each task."""
        space, starts = self.space, self.space.starts
        budget = np.clip(
            self._work_table[0, starts[0]] / _TASK_COUNT, _MIN_TASK_WORK, _MAX_TASK_WORK
        )
        root = np.where(np.arange(starts[-1]) < starts[0], tree.INCLUDED, tree.OPTIONAL)
        stack = [(0, starts[0], root)]
        while stack:
            term, size, rules = stack.pop()
            if self._work_table[term, size] <= budget:
                yield rules
                continue
            width = starts[term + 1] - starts[term]
            branches = [(tree.EXCLUDED, size)]
            has_parents = (rules[starts[space.get_parents(term)]] == tree.INCLUDED).all()
            if has_parents and size + width <= space.max_size:
                branches.append((tree.INCLUDED, size + width))
            for rule, branch_size in branches:
                branch = rules.copy()
                branch[starts[term] : starts[term + 1]] = rule
                stack.append((term + 1, branch_size, branch))

    @cached_property
    def _square_factor(self) -> Array:
        values = self.problem.columns.values
        factor = np.zeros((len(values), len(values)))
        triangle = compute_r_factor(values.T.copy())[: len(values)]
        factor[: len(triangle)] = triangle
        return factor

    def _sum_subtree(
        self, rules: Array, best_count: int, peak: float, floor: float, stacks: tree.Stacks
    ) -> PartialAverage:
        space, p = self.space, self.problem.p
        margin = np.log(self.model_count / _MAX_SKIPPED_WEIGHT)
        log_weight, moments, members, log_weights = tree.sum_subtree(
            space, self.scoring, self._square_factor, rules, best_count, peak, margin, floor, stacks
        )
        slopes, covariance = moments[p, :p], np.triu(moments[:p, :p])
        covariance += np.triu(covariance, 1).T
        intercept_variance = self.centers @ covariance @ self.centers
        intercept_variance += self.mean_variance * moments[p + 1, p]
        mean = np.append(slopes, -self.centers @ slopes) * self.scales
        mean[-1] += self.problem.sample.center[-1]
        variance = np.append(covariance.diagonal(), intercept_variance) * self.scales**2
        members, log_weights = select_best(members, log_weights, best_count)
        columns = np.argsort(~members, axis=1, kind="stable")[:, : space.max_size]
        return PartialAverage(
            log_weight,
            np.append(moments[p + 1, :p], 1),
            mean,
            np.maximum(variance, 0),
            np.where(np.take_along_axis(members, columns, axis=1), columns, -1),
            log_weights,
        )


def order_by_strength(sample: Sample, structure: TermStructure) -> TermStructure:
    """Put wide terms first, where exclusions are rare, and then strong ones, which prune most."""
    if len(structure.order) < _MIN_ORDERED_TERMS or sample.p > _MAX_ORDERED_COLUMNS:
        return structure
    norms = np.where(sample.rms > 0, sample.rms, np.inf) * np.sqrt(sample.total_weight)
    correlations = sample.gram / norms / norms[:, None]
    inverse = np.linalg.inv(correlations[:-1, :-1] + 1e-8 * np.eye(sample.p))
    gains = (inverse @ correlations[:-1, -1]) ** 2 / inverse.diagonal()
    term_gains = np.bincount(structure.term_indices, gains, len(structure.order))
    widths = np.bincount(structure.term_indices, minlength=len(structure.order))
    optional = sorted(
        structure.order[structure.forced_count :],
        key=lambda term: (len(structure.parents.get(term, ())), -widths[term], -term_gains[term]),
    )
    return replace(structure, order=[*structure.order[: structure.forced_count], *optional])
