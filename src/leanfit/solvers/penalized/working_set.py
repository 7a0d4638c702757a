"""An elastic-net path solved on working sets and verified against all columns.

A pass over X dominates the cost, and one pass can check many models. So a batch of λ values is
solved on the columns predicted to be active, then checked in one product. Models before the first
KKT violation are accepted; the violators are added to the next working set.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from leanfit.families import Family
from leanfit.penalties import ElasticNetPenalty
from leanfit.penalties.base import L1, L2, LOWER_BOUND, Penalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import stack_coefficients
from leanfit.solvers.penalized.base import PathSolution, PathSolver
from leanfit.solvers.penalized.dense import DenseColumns, find_indices
from leanfit.solvers.penalized.losses import (
    HISTORY_LENGTH,
    Batch,
    BatchSolution,
    Loss,
    SquaredErrorLoss,
)
from leanfit.solvers.penalized.newton import NewtonLoss
from leanfit.solvers.penalized.problem import insert_warm_start_lams, restrict_to_unpenalized
from leanfit.solvers.penalized.quadratic import Block
from leanfit.solvers.penalized.screening import Screening
from leanfit.solvers.penalized.shared_columns import make_dense_columns
from leanfit.solvers.penalized.simd import LANE_COUNT
from leanfit.solvers.penalized.sparse import SparseColumns
from leanfit.solvers.sample import Sample
lazy from leanfit.solvers.penalized.cox import CoxLoss

MAX_DEVIANCE_RATIO = 0.999
MIN_MODEL_COUNT = 5

# Solves a batch as `Loss.solve_batch` does, or returns None if it does not converge.
type BatchSolver = Callable[[Loss, Batch], BatchSolution | None]


class PathSegment(NamedTuple):
    """The solutions at consecutive λ values, on a working set."""

    working_set: Array
    coefs: Array
    block: Block | None = None  # of the working set, if it is loaded already
    stopped: str | None = None  # why the path ends after these


class NullModel(NamedTuple):
    """The solution at λ = ∞."""

    coefs: Array  # all p + 1
    residuals: Array
    deviance: float
    is_finite: bool


class WorkingSetSolver(PathSolver):
    """`batch_solver` is tried before the loss's own solver."""

    def __init__(
        self,
        sample: Sample,
        family: Family,
        penalty: Penalty,
        batch_solver: BatchSolver | None = None,
    ) -> None:
        super().__init__(sample, family, penalty)
        problem, self.batch_solver = self.problem, batch_solver
        self.penalty_table = problem.penalty_table
        self.columns = self._make_columns()

    def _make_columns(self) -> DenseColumns | SparseColumns:
        if sparse.issparse(self.sample.data.X):
            return SparseColumns(self.problem)
        family, penalty = self.family, self.penalty
        is_glm = not (family.is_least_squares or family.is_survival or self.problem.output_shape)
        if is_glm and isinstance(penalty, ElasticNetPenalty) and not penalty.acts_on_norms:
            return make_dense_columns(self.problem)
        return DenseColumns(self.problem)

    @cached_property
    def loss(self) -> Loss:
        if self.family.is_survival:
            return CoxLoss(self.problem)
        return (SquaredErrorLoss if self.family.is_least_squares else NewtonLoss)(self.problem)

    @cached_property
    def null_model(self) -> NullModel:
        working_set = np.flatnonzero(restrict_to_unpenalized(self.penalty_table).any(axis=0))
        coefs = np.zeros((self.sample.p + 1, *self.problem.output_shape))
        coefs[-1] = self.loss.initial_intercept
        is_intercept_only = list(working_set[:1]) == [self.sample.p]
        if not len(working_set) or (is_intercept_only and self.loss.is_initial_intercept_exact):
            block, is_finite = self.columns.load_block(working_set), True
        else:
            block, solution, is_finite = self._solve_unpenalized(working_set, coefs)
            coefs[working_set] = solution.coefs[0]
        residuals = self.loss.compute_residuals(block, coefs[None, working_set])
        deviance = self.loss.compute_deviances(block, coefs[None, working_set])[0]
        return NullModel(coefs, residuals, deviance, is_finite)

    @cached_property
    def _null_screening(self) -> Screening:
        residuals, min_count = self.null_model.residuals, self.loss.min_screened_columns
        return Screening(self.columns, self.penalty_table, residuals, min_count)

    @cached_property
    def _is_response_at_bounds(self) -> bool:
        """Whether every response is at a bound of the mean, so that saturation is separation."""
        return bool(np.isin(self.sample.data.y, self.family.mean_bounds).all())

    def compute_null_gradient(self) -> Array:
        """Approximate for the columns that cannot be the first to enter."""
        if self.penalty_table[L1].any():
            return self._null_screening.neg_gradients[:-1]
        # Ridge uses every column, so the path reuses this block.
        residuals, columns = self.null_model.residuals, self.problem.usable_columns
        neg_gradient = np.zeros(self.sample.p + 1)
        neg_gradient[columns] = self.columns.load_block(columns).rmatvec(residuals)[0]
        return neg_gradient[:-1]

    def refit_support(self, columns: Array, start: Array) -> Array | None:
        working_set = np.append(columns, self.sample.p) if self.problem.fits_intercept else columns
        _, solution, is_finite = self._solve_unpenalized(working_set, start)
        coefs = np.zeros_like(start)
        coefs[working_set] = solution.coefs[0]
        return coefs if is_finite else None

    def solve_lams(self, lams: Array, may_stop: bool) -> PathSolution:
        return self.collect_path(self._iterate_segments(lams[lams > 0]), len(lams), may_stop)

    def collect_path(
        self, segments: Iterable[PathSegment], lam_count: int, may_stop: bool
    ) -> PathSolution:
        """Join the solutions at the positive λ values, and solve the remaining ones at λ = 0."""
        separated, notes = self.family.separation_message, self._describe_null_model()
        parts, last, model_count = [], self.null_model.coefs, 0
        for segment in segments:
            working_set, coefs, _, reason = segment
            if end := self._find_saturation(segment, model_count) if may_stop else None:
                reason = separated if self._is_response_at_bounds else "the fit is saturated"
            parts.append(self.problem.unstandardize_coefs(coefs[:end], working_set))
            model_count += len(parts[-1])
            if reason and model_count < lam_count:
                return PathSolution(stack_coefficients(parts), reason, notes)
            last = np.zeros_like(last)
            last[working_set] = coefs[-1]
            del segment, coefs  # before the next ones are allocated
        is_finite = True
        if model_count < lam_count:
            working_set = self.problem.usable_columns
            _, solution, is_finite = self._solve_unpenalized(working_set, last)
            coefs = solution.coefs.repeat(lam_count - model_count if is_finite else 0, axis=0)
            parts.append(self.problem.unstandardize_coefs(coefs, working_set))
        return PathSolution(stack_coefficients(parts), None if is_finite else separated, notes)

    def _describe_null_model(self) -> tuple[str, ...]:
        if self.null_model.is_finite or not self.null_model.coefs[:-1].any():
            return ()
        return (
            f"Some unpenalized coefficients have no finite estimate, because "
            f"{self.family.separation_message}; their values are arbitrary. Give their columns a "
            "positive `penalty_factor=`.",
        )

    def _solve_unpenalized(
        self, working_set: Array, start: Array
    ) -> tuple[Block, BatchSolution, bool]:
        block = self.columns.load_block(working_set)
        bounds_table = self.penalty_table.take(working_set, axis=1)
        bounds_table[:LOWER_BOUND] = 0
        lams = np.zeros(1)
        tolerances = self.problem.compute_tolerances(lams)
        batch = Batch(block, bounds_table, lams, tolerances, lams, start[None, working_set])
        solution, is_finite = self.loss.solve_unpenalized(batch)
        if is_finite:
            self.problem.check_convergence(solution.violations)
        return block, solution, is_finite

    def _iterate_segments(self, lams: Array) -> Iterator[PathSegment]:
        """Yield the solutions at the positive `lams`, one batch at a time."""
        if not len(lams):
            return
        problem, start = self.problem, self.null_model.coefs
        screening = copy.copy(self._null_screening)
        null_count = int(np.count_nonzero(lams >= screening.lam * (1 - 1e-13)))
        if null_count and not self.penalty_table[L2, screening.is_always_included].any():
            # Iterating could give the first column to enter a coefficient of rounding size.
            working_set = np.flatnonzero(screening.is_always_included)
            yield PathSegment(working_set, start[None, working_set].repeat(null_count, axis=0))
            if not len(lams := lams[null_count:]):
                return
        lams, is_requested = insert_warm_start_lams(screening.lam, lams)
        tolerances = problem.compute_tolerances(lams) * np.where(is_requested, 1, 1000)
        history_lams, previous_set = np.array([max(screening.lam, lams[0])]), np.arange(len(start))
        history = start[None]  # the last few solutions, on `previous_set`
        while len(lams):
            min_lam = self.loss.min_batch_lam_ratio * min(lams[0], screening.lam)
            count = int(np.count_nonzero(lams[:LANE_COUNT] >= min_lam))
            is_active = np.zeros(len(start), bool)
            is_active[previous_set] = _find_nonzero_columns(history[-1:])[0]
            working_set = screening.select_working_set(
                is_active, lams[count - 1], self.loss.entry_threshold
            )
            if screening.includes_all:
                count = LANE_COUNT * max(
                    self.loss.max_batch_entries // self.null_model.residuals.size, 1
                )
            block = self.columns.load_block(working_set)
            table = self.penalty_table.take(working_set, axis=1)
            history = _select_columns(history, previous_set, working_set)
            batch = Batch(block, table, lams[:count], tolerances[:count], history_lams, history)
            solution = self.batch_solver(self.loss, batch) if self.batch_solver else None
            solution = solution or self.loss.solve_batch(batch)

            count = len(batch.lams)
            if not screening.includes_all:
                count = self._count_optimal_models(screening, batch, solution)
            coefs, kept = solution.coefs[:count], np.flatnonzero(is_requested[:count])
            problem.check_convergence(solution.violations[kept])
            if len(kept):
                yield PathSegment(working_set, coefs[kept] if len(kept) < count else coefs, block)
            history_lams = np.append(history_lams, lams[:count])[-HISTORY_LENGTH:]
            history = np.vstack([history, coefs[-HISTORY_LENGTH:]])[-HISTORY_LENGTH:]
            previous_set = working_set
            del batch, block, solution, coefs  # before the next ones are allocated
            lams, tolerances, is_requested = lams[count:], tolerances[count:], is_requested[count:]

    def _count_optimal_models(
        self, screening: Screening, batch: Batch, solution: BatchSolution
    ) -> int:
        if (residuals := solution.residuals) is None:
            residuals = self.loss.compute_residuals(batch.block, solution.coefs)
        return screening.count_optimal_models(residuals, batch.lams, batch.tolerances)

    def _find_saturation(self, segment: PathSegment, model_offset: int) -> int | None:
        """The number of models to keep if one of them is saturated, else None."""
        working_set, coefs, block, _ = segment
        # A small model with a small deviance may still omit a weaker effect.
        is_large = 2 * _find_nonzero_columns(coefs).sum(axis=1) >= self.sample.n
        is_eligible = is_large | self._is_response_at_bounds
        is_eligible &= model_offset + np.arange(1, len(coefs) + 1) >= MIN_MODEL_COUNT
        floor = (1 - MAX_DEVIANCE_RATIO) * self.null_model.deviance
        if not is_eligible.any():
            return None
        block = block or self.columns.load_block(working_set)
        if self.loss.compute_deviances(block, coefs[-1:])[0] >= floor:
            return None
        is_saturated = is_eligible & (self.loss.compute_deviances(block, coefs) < floor)
        return int(is_saturated.argmax()) + 1 if is_saturated.any() else None


def _select_columns(coefs: Array, columns: Array, selected: Array) -> Array:
    """From the ascending `columns` to the `selected` ones, with zeros in those that are new."""
    result = np.zeros((len(coefs), len(selected), *coefs.shape[2:]))
    indices = find_indices(columns, selected)
    result[:, indices >= 0] = coefs[:, indices[indices >= 0]]
    return result


def _find_nonzero_columns(coefs: Array) -> Array:
    """Whether each model uses each column, for any output."""
    return np.asarray(coefs.any(axis=tuple(range(2, coefs.ndim))))
