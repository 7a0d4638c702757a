"""Model averaging as a Method with one candidate: the averaged coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leanfit.data.layout import Layout
from leanfit.errors import InputError, format_list
from leanfit.fitting import criteria
from leanfit.fitting.method import Candidates, Method
from leanfit.methods.subsets.base import SubsetSearch
from leanfit.runtime.arrays import Array
from leanfit.solvers.averaging.average import PartialAverage
from leanfit.solvers.averaging.fitter import ModelFitter
from leanfit.solvers.averaging.gaussian import GaussianFitter, order_by_strength
from leanfit.solvers.averaging.sampler import MonteCarloError, sample_models
from leanfit.solvers.averaging.space import ModelSpace
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.preparation import prepare_problem
from leanfit.solvers.subsets.problem import SubsetProblem, TermStructure
lazy from leanfit.solvers.averaging.likelihood import LikelihoodFitter

_MAX_UNCAPPED_TERMS = 30  # with more, and p >= n, models add about n / log p columns at most
_MAX_MONTE_CARLO_SE = 0.05


@dataclass(frozen=True, eq=False)
class ModelAverage:
    """The solver's result, in the indices of the design's columns."""

    problem: SubsetProblem
    names: tuple[str, ...]  # of the terms, or of the columns if `by="column"`
    moments: PartialAverage
    error: MonteCarloError | None  # None for an exact sum

    def expand_to_columns(self, values: Array) -> Array:
        """From the solver's vector to the intercept and all the design's columns."""
        expanded = np.zeros(self.problem.sample.p + 1)
        expanded[np.append(self.problem.sample_columns + 1, 0)] = values
        return expanded

    def expand_to_terms(self, values: Array) -> Array:
        """From the solver's vector, in which the columns of a term are equal, to the terms."""
        structure, expanded = self.problem.structure, np.zeros(len(self.names))
        expanded[structure.term_indices[self.problem.sample_columns]] = values[:-1]
        expanded[list(structure.order[: structure.forced_count])] = values[-1]
        return expanded

    def get_term_names(self, columns: Array) -> tuple[str, ...]:
        terms = np.unique(self.problem.structure.term_indices[columns])
        return tuple(self.names[term] for term in terms)

    @cached_property
    def inclusion(self) -> Array:
        return np.minimum(self.expand_to_terms(self.moments.inclusion), 1)

    @cached_property
    def median_model(self) -> Array:
        """The columns whose inclusion probability is above one half."""
        return np.flatnonzero(self.expand_to_columns(self.moments.inclusion)[1:] > 0.5)

    @cached_property
    def best_models(self) -> list[Array]:
        columns = self.problem.sample_columns
        return [np.sort(columns[model[model >= 0]]) for model in self.moments.best_models]

    @property
    def best_weights(self) -> Array:
        """NaN where a sample is too diffuse to estimate the total weight."""
        log_total = self.moments.log_weight if self.moments.log_weight < np.inf else np.nan
        return np.asarray(np.exp(self.moments.best_log_weights - log_total))


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelAveraging(SubsetSearch):
    criterion: str = "bic"
    search: str = "auto"
    nbest: int = 100
    n_draws: int | None = None
    seed: int = 0

    name = "model averaging"
    supports_outputs = False

    def solve(self, sample: Sample, layout: Layout) -> Candidates:
        sample.precompute_moments()
        structure = self.build_structure(layout)
        fitter, notes = self._make_fitter(sample, structure)
        if self._should_sample(fitter):
            moments, error = sample_models(fitter, self.nbest, self.n_draws, self.seed)
            if (worst := error.inclusion_se.max()) > _MAX_MONTE_CARLO_SE:
                notes.append(
                    f"The chains disagree: an inclusion probability has a Monte Carlo standard "
                    f"error of {worst:.2g}. Raise `n_draws=`, or lower `max_size=`."
                )
        else:
            moments, error = fitter.average_all(self.nbest), None
        names = layout.terms if self.by == "term" else layout.columns
        average = ModelAverage(fitter.problem, names, moments, error)
        if fitter.separated_models:
            notes.append(self._describe_separation(average, fitter.separated_models))
        values = average.expand_to_columns(moments.mean)
        support = np.flatnonzero(values[1:])
        coefs = Coefficients(values[:1], values[None, support + 1], support)
        columns = {"terms": [average.get_term_names(average.median_model)]}
        return Candidates(coefs, columns, tuple(notes), plan=average)

    def fix_hyperparameters(self, candidates: Candidates, index: int) -> Method:
        return self

    def compute_df(
        self, sample: Sample, layout: Layout, candidates: Candidates, rows: Array
    ) -> Array:
        """The weighted mean of the models' sizes."""
        return np.full(len(rows), candidates.plan.moments.inclusion[:-1].sum())

    def _make_fitter(
        self, sample: Sample, structure: TermStructure
    ) -> tuple[ModelFitter, list[str]]:
        problem, rank = prepare_problem(sample, order_by_strength(sample, structure))
        if problem.forced_size > self.get_max_size(sample):
            raise InputError(
                f"`force_in=` adds {problem.forced_size} columns, more than "
                f"`max_size={self.max_size}`."
            )
        max_size, n, notes = min(self.get_max_size(sample), rank), sample.observation_count, []
        if self.max_size is None and criteria.is_nearly_underdetermined(sample):
            if sample.p + sample.intercept >= n and len(structure.order) > _MAX_UNCAPPED_TERMS:
                max_size = min(max_size, problem.forced_size + int(n / np.log(sample.p)) + 1)
                notes.append(f"With p >= n, models have at most {max_size:,} columns.")
            if self.criterion != "ebic":
                notes.append(
                    f"With {sample.p:,} columns for {n:,} rows, {self.criterion} favours models "
                    "that are too large. Pass `criterion='ebic'` or a small `max_size=`."
                )
        log_priors = self._compute_log_priors(sample, max_size)
        if len(log_priors) <= problem.forced_size:
            raise InputError(
                f"With n = {n:,}, {self.criterion} is undefined even for the smallest model, of "
                f"size {problem.forced_size:,}. Use more rows, or fewer terms in `force_in=`."
            )
        space = ModelSpace.from_problem(problem, len(log_priors) - 1)
        if self.family.is_least_squares:
            return GaussianFitter(
                problem, space, log_priors, criteria.compute_rss_floor(sample)
            ), notes
        return LikelihoodFitter(problem, space, log_priors, self.family), notes

    def _describe_separation(self, average: ModelAverage, models: list[Array]) -> str:
        smallest = min(models, key=lambda model: (len(model), model.tolist()))
        names = average.get_term_names(average.problem.sample_columns[smallest])
        return (
            f"Separation: {self.family.separation_message} in some models, such as that of "
            f"{format_list(names) or 'the intercept'}. Their weights are valid, but the estimates "
            "that diverge are arbitrary. Pool rare levels, or drop terms."
        )

    def _compute_log_priors(self, sample: Sample, max_size: int) -> Array:
        """Minus half the criterion by size, at equal fit, up to the last size that has one."""
        sizes, ones = np.arange(max_size + 1), np.ones(max_size + 1)
        if self.family.is_least_squares:
            full_rss = (sample.r_factor[sample.p :, -1] ** 2).sum()  # 0 if a model may be saturated
            table = criteria.compute_rss_criteria(sample, full_rss * ones, sizes, sizes, 1.0, None)
        else:
            table = criteria.compute_deviance_criteria(
                sample, self.family, ones, sizes, sizes, True
            )
        values = table[self.criterion]
        return np.asarray((values[0] - values[~np.isnan(values)]) / 2)

    def _should_sample(self, fitter: ModelFitter) -> bool:
        if fitter.space.max_size == fitter.space.starts[0]:  # there is only one model
            return False
        if self.search != "exact":
            return self.search == "sample" or fitter.estimate_work() > fitter.max_auto_work
        if fitter.estimate_work() > fitter.max_work:
            raise InputError(
                f"`search='exact'` cannot finish: {fitter.space.term_count:,} terms give too many "
                "models. Lower `max_size=`, or pass `search='sample'`."
            )
        return False
