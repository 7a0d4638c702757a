"""Selection of the working set, and the KKT check of the columns outside it."""

from typing import Protocol

import numpy as np

from leanfit.penalties.base import L1, LOWER_BOUND, UPPER_BOUND, compute_entry_lams
from leanfit.runtime.arrays import Array
from leanfit.solvers.penalized.dense import DenseColumns

# Up to this many columns, or entries of a dense X, screening costs more than it saves.
MIN_SCREENED_COLUMNS, MIN_SCREENED_ENTRIES = 48, 2**16


class GradientSource(Protocol):
    """The columns' negative gradients, as `DenseColumns` gives them."""

    def compute_exact_gradients(self, residuals: Array, columns: Array) -> Array: ...

    def estimate_gradients(self, residuals: Array) -> tuple[Array, Array, Array]: ...


class Screening:
    def __init__(
        self,
        columns: GradientSource,
        penalty_table: Array,
        residuals: Array,
        min_count: int = MIN_SCREENED_COLUMNS,
    ) -> None:
        """`residuals` are those of the null model, which has no penalized column."""
        self.columns = columns
        self.penalty_table = penalty_table
        self.usable = penalty_table[LOWER_BOUND] < penalty_table[UPPER_BOUND]
        self.is_included = self.is_always_included = self.usable & (penalty_table[L1] == 0)
        if isinstance(columns, DenseColumns):
            min_count = max(min_count, MIN_SCREENED_ENTRIES // residuals.size)
        self.includes_all = bool(self.usable.sum() <= min_count or not penalty_table[L1].any())
        self.inverse_l1 = 1 / np.where(penalty_table[L1], penalty_table[L1], np.inf)
        self.growth_limit = max(min(len(self.usable) // 16, 2 * residuals.size), 256)
        # The negative gradient of the last verified model, its λ, and its derivative in λ.
        self.neg_gradients = self._compute_null_gradient(residuals)
        self.lam = compute_entry_lams(self.neg_gradients, penalty_table).max()
        self.gradient_slope = np.zeros_like(self.neg_gradients)
        # From models that failed the check: the probable and the confirmed violators.
        self.entry_scores = np.zeros_like(self.neg_gradients)
        self.is_violator = np.zeros_like(self.usable)

    def _compute_null_gradient(self, residuals: Array) -> Array:
        """The negative gradient, exact for each column that may be the first to enter."""
        if self.includes_all:
            neg_gradients = np.zeros(len(self.usable))
            uncertain = np.flatnonzero(self.penalty_table[L1])
            if isinstance(self.columns, DenseColumns):  # the path reuses this block
                block = self.columns.load_block(np.flatnonzero(self.usable))
                neg_gradients[self.usable] = block.rmatvec(residuals)[0]
                return neg_gradients
        else:
            estimates, factors, errors = self.columns.estimate_gradients(residuals)
            neg_gradients, entry_errors = estimates[:, 0] * factors, errors * self.inverse_l1
            entries = compute_entry_lams(neg_gradients, self.penalty_table)
            uncertain = np.flatnonzero(
                (entries + entry_errors >= (entries - entry_errors).max()) & (entry_errors > 0)
            )
        neg_gradients[uncertain] = self.columns.compute_exact_gradients(residuals, uncertain)[0]
        return neg_gradients

    def select_working_set(self, is_active: Array, lam: float, threshold: float) -> Array:
        """The working set for a batch that starts with these nonzero columns and ends at `lam`."""
        if not self.includes_all:
            predicted = self.neg_gradients + self.gradient_slope * min(lam - self.lam, 0)
            scores = np.maximum(
                compute_entry_lams(predicted, self.penalty_table) / lam, self.entry_scores
            )
            scores = np.maximum(
                scores,
                compute_entry_lams(self.neg_gradients, self.penalty_table) / max(self.lam, lam),
            )
            self.is_included = self.is_always_included | is_active | self.is_violator
            candidates = np.flatnonzero((scores > threshold) & ~self.is_included)
            capacity = 3 * np.count_nonzero(is_active) // 2 + self.growth_limit
            if len(candidates) > capacity:
                candidates = candidates[np.argpartition(-scores[candidates], capacity)[:capacity]]
            self.is_included[candidates] = True
            self.includes_all = bool(self.is_included.sum() > 0.7 * self.usable.sum())
        return np.flatnonzero(self.usable if self.includes_all else self.is_included)

    def count_optimal_models(self, residuals: Array, lams: Array, tolerances: Array) -> int:
        """The number of leading models that satisfy the KKT conditions on all columns."""
        if self.includes_all:
            return len(lams)
        penalty_table = self.penalty_table
        estimates, factors, errors = self.columns.estimate_gradients(residuals / lams[:, None])
        estimates = np.ascontiguousarray(estimates.T)
        upward = estimates.max(axis=0) * (penalty_table[UPPER_BOUND] > 0)
        downward = -estimates.min(axis=0) * (penalty_table[LOWER_BOUND] < 0)
        max_gradient = np.maximum(upward, downward) * factors
        uncertain = np.flatnonzero(
            (max_gradient + errors > penalty_table[L1]) & self.usable & ~self.is_included
        )
        optimal_count = len(lams)
        self.entry_scores = np.zeros_like(max_gradient)
        self.is_violator = np.zeros_like(self.usable)
        if len(uncertain):
            entries = compute_entry_lams(
                self.columns.compute_exact_gradients(residuals, uncertain),
                penalty_table[:, uncertain],
            )
            excess = (entries - lams[:, None]) * penalty_table[L1, uncertain]
            failed = (excess > tolerances[:, None]).any(axis=1)
            if failed.any():
                optimal_count = int(failed.argmax())
                self.entry_scores = max_gradient * self.inverse_l1
                # If no model passed, the working set only grows, which guarantees termination.
                self.is_violator = self.is_included & (optimal_count == 0)
                violators = np.argsort(-excess[optimal_count])[
                    : self.growth_limit + self.is_included.sum()
                ]
                self.is_violator[uncertain[violators]] = True
        if optimal_count:
            for model in sorted({max(optimal_count - 5, 0), optimal_count - 1}):
                self._record_gradients(lams[model], estimates[model] * factors * lams[model])
        return optimal_count

    def _record_gradients(self, lam: float, neg_gradients: Array) -> None:
        if lam < self.lam:
            self.gradient_slope = (self.neg_gradients - neg_gradients) / (self.lam - lam)
            self.lam, self.neg_gradients = lam, neg_gradients
