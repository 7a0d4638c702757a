"""What averaging needs of a family, and the average over a list of models."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted, parallel_map
from leanfit.solvers.averaging.average import PartialAverage, merge_averages, select_best
from leanfit.solvers.averaging.chain import Chain
from leanfit.solvers.averaging.space import ModelSpace
from leanfit.solvers.subsets.problem import SubsetProblem

_BATCH_ENTRIES = 2**20
_TASK_COUNT, _MIN_TASK_SIZE = 128, 256


class ModelFits(NamedTuple):
    """Models of one size. Rows have the model's columns, then the intercept."""

    log_weights: Array  # minus half the criterion, up to a constant; -inf for no weight
    estimates: Array
    variances: Array


class ModelFitter(ABC):
    """Fits given models of a space. One instance serves several threads."""

    max_auto_work: float  # the most that is summed exactly by default
    max_work: float  # the most that is summed exactly on request
    default_step_count: int  # of all the chains together
    has_threaded_chains = True

    def __init__(self, problem: SubsetProblem, space: ModelSpace) -> None:
        self.problem, self.space = problem, space
        self.row_count = problem.columns.values.shape[1]  # of the root of the Gram matrix
        self.separated_models: list[Array] = []  # those fitted whose likelihood has no maximum
        self.thresholds = problem.compute_thresholds()
        self.thresholds[: problem.forced_size] = 0  # `prepare_problem` has tested these columns

    @cached_property
    def model_counts(self) -> Array:
        return self.space.count_models()

    @property
    def model_count(self) -> float:
        return float(self.model_counts.sum())

    def estimate_work(self) -> float:
        """The cost of `average_all`, in the units of `max_work`."""
        return self.model_count if self.model_count <= self.space.max_listed_count else np.inf

    @abstractmethod
    def create_chain(self, generator: np.random.Generator) -> Chain: ...

    @abstractmethod
    def fit_models(self, models: Array) -> ModelFits:
        """Fit models of one size, which have no padding."""

    def average_all(self, best_count: int) -> PartialAverage:
        models = self.space.list_models()
        assert models is not None
        models = models[(models >= 0).sum(axis=1).argsort(kind="stable")]  # for full batches
        task_size = max(len(models) // _TASK_COUNT, _MIN_TASK_SIZE)
        parts = parallel_map(
            lambda start: self.average_models(models[start : start + task_size], best_count),
            range(0, len(models), task_size),
            label="Averaging",
        )
        return merge_averages(parts, best_count)

    def average_models(
        self, models: Array, best_count: int, frequencies: Array | None = None
    ) -> PartialAverage:
        """Weight distinct `models` by their criterion, or else by the `frequencies` of a sample."""
        sizes, parts = (models >= 0).sum(axis=1), []
        for size in np.unique(sizes):
            indices = np.flatnonzero(sizes == size)
            batch_size = max(_BATCH_ENTRIES // (self.row_count * (size + 1)), 1)
            for start in range(0, len(indices), batch_size):
                check_interrupted()
                rows = indices[start : start + batch_size]
                fits = self.fit_models(models[rows, :size])
                log_weights = fits.log_weights if frequencies is None else np.log(frequencies[rows])
                best = select_best(models[rows], fits.log_weights, best_count)
                moments = self._compute_moments(models[rows, :size], fits, log_weights)
                parts.append(PartialAverage(*moments, *best))
        return merge_averages(parts, best_count)

    def _compute_moments(
        self, models: Array, fits: ModelFits, log_weights: Array
    ) -> tuple[float, Array, Array, Array]:
        p = self.space.starts[-1]
        if (peak := log_weights.max()) == -np.inf:
            return -np.inf, np.zeros(p + 1), np.zeros(p + 1), np.zeros(p + 1)
        indices = np.column_stack([models, np.full(len(models), p)])
        weights = np.exp(log_weights - peak)[:, None]

        def sum_by_column(values: Array) -> Array:
            return np.bincount(indices.ravel(), (weights * values).ravel(), p + 1)

        column_weights = sum_by_column(np.ones(indices.shape))
        total = column_weights[-1]
        inclusion, mean = column_weights / total, sum_by_column(fits.estimates) / total
        variance = sum_by_column(fits.variances + (fits.estimates - mean[indices]) ** 2) / total
        return peak + np.log(total), inclusion, mean, variance + (1 - inclusion) * mean**2
