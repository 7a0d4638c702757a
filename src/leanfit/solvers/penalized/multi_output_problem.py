"""The standardized problem of a response with several outputs."""

from functools import cached_property

import numpy as np

from leanfit.families import Family
from leanfit.penalties.base import L1, L2, LOWER_BOUND, Penalty
from leanfit.runtime.arrays import EPS, Array
from leanfit.solvers.blockwise.penalty import BlockPenalty
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.penalized.problem import StandardizedProblem
from leanfit.solvers.sample import Sample

ABSENT_CLASS_ROWS = 0.5  # a class that the sample lacks is as probable as this many rows
MAX_SMALL_ENTRY_COUNT = 2**12
MIN_LARGE_ENTRY_COUNT = 2**17


class MultiOutputProblem(StandardizedProblem):
    """Coefficients have a last axis of outputs, without the classes that the sample lacks."""

    def __init__(self, sample: Sample, family: Family, penalty: Penalty) -> None:
        super().__init__(sample, family, penalty)
        self.fits_intercept = sample.intercept  # sparse descent needs it even for squared error
        if sample.intercept:
            self.penalty_table[LOWER_BOUND:, -1] = -np.inf, np.inf
        self.is_present = np.ones(sample.output_shape, bool)
        if family.has_reference_output and sample.intercept:
            self.is_present = sample.responses.centers > 0
        self.output_count = int(np.count_nonzero(self.is_present))
        self.output_shape = (self.output_count,)
        self.centers = sample.responses.centers * family.is_least_squares
        scale = np.hypot.reduce(sample.responses.rms) / np.sqrt(len(self.centers))
        self.gradient_scale = float(scale or np.abs(self.centers).max() or 1.0)

    @cached_property
    def y(self) -> Array:
        """Of shape (outputs, rows), less `centers`."""
        sample = self.sample
        y = (sample.data.y[sample.rows] - self.centers).T
        if self.family.is_least_squares:
            y[sample.responses.rms == 0] = 0
        return np.ascontiguousarray(y[self.is_present])

    def compute_tolerances(self, lams: Array) -> Array:
        """Near separation, a small KKT violation leaves a much larger error in eta. A small
        problem is solved further, which costs little. A large and tall one stops nearer to
        KKT_TOLERANCE, as its steps are costly.
        """
        n, p = self.sample.n, self.sample.p
        is_small_and_wide = n <= 2 * p and n * p <= MAX_SMALL_ENTRY_COUNT
        factor = 0.01 if self.family.is_categorical and is_small_and_wide else 1
        if n >= 8 * p and n * p > MIN_LARGE_ENTRY_COUNT:
            factor = 4
        return factor * super().compute_tolerances(lams)

    def make_block_penalty(self, penalty_table: Array) -> BlockPenalty:
        """The penalty at λ = 1 on the columns of `penalty_table`."""
        block_size = self.output_count if self.penalty.group_outputs else 1
        starts = np.arange(0, penalty_table.shape[1] * self.output_count + 1, block_size)
        return BlockPenalty(
            starts, *penalty_table[[L1, L2]].repeat(self.output_count // block_size, 1)
        )

    def reduce_gradients(self, neg_gradients: Array, axis: int) -> Array:
        """The norm over the outputs that decides whether a column enters."""
        order = 2 if self.penalty.group_outputs else np.inf
        return np.asarray(np.linalg.norm(neg_gradients, order, axis))

    def standardize_coefs(self, model: Coefficients) -> Array:
        coefs = super().standardize_coefs(model)
        coefs[-1] -= self.centers
        return coefs[:, self.is_present]

    def unstandardize_coefs(self, coefs: Array, columns: Array) -> Coefficients:
        sample, is_slope = self.sample, columns < self.sample.p
        intercepts = coefs[:, ~is_slope].sum(axis=1)
        is_used = coefs.any(axis=(0, 2)) & is_slope
        coefs, columns = coefs[:, is_used], columns[is_used]
        if self.family.has_reference_output:
            self._remove_common_shifts(coefs, columns)
        slopes = np.zeros((*coefs.shape[:2], len(self.centers)))
        slopes[..., self.is_present] = coefs * self.inverse_scales[columns, None]
        levels = np.tile(self.centers, (len(coefs), 1))
        levels[:, self.is_present] += intercepts
        if not self.is_present.all():
            log_total = np.logaddexp.reduce(intercepts, axis=1, keepdims=True)
            levels[:, ~self.is_present] = log_total + np.log(ABSENT_CLASS_ROWS / sample.n)
        levels -= sample.center[columns] @ slopes
        if self.family.has_reference_output:
            levels -= levels.mean(axis=1, keepdims=True)
        return Coefficients(levels, slopes, columns)

    def _remove_common_shifts(self, coefs: Array, columns: Array) -> None:
        """Adding one number to a column's coefficients leaves the probabilities unchanged.

        Where the penalty does not determine that number, center them: at the median under an
        ungrouped l1 term, which preserves the penalty, and otherwise at the mean.
        """
        l1, l2 = self.penalty_table[[L1, L2]][:, columns]
        is_unpenalized = (l1 == 0) & (l2 == 0)
        coefs[:, is_unpenalized] -= coefs[:, is_unpenalized].mean(axis=2, keepdims=True)
        if not self.penalty.group_outputs and not self.output_count % 2:
            is_lasso = (l1 > 0) & (l2 == 0)
            medians = np.median(coefs[:, is_lasso], axis=2, keepdims=True)
            coefs[:, is_lasso] -= medians * (np.abs(medians) > EPS)
