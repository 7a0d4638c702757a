"""The path of a group or concave penalty, on working sets that are verified against all blocks.

A concave penalty has several local minima. So that the one at a λ does not depend on the other
requested values, the path always follows the default grid, and each requested λ branches from it.
"""

import copy
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.solvers.blockwise.penalty import TOLERANCE_FACTOR
from leanfit.solvers.grouped.basis import GroupBasis
from leanfit.solvers.grouped.subproblem import RowSubproblem, Subproblem
from leanfit.solvers.grouped.working_sets import BlockProblem
from leanfit.solvers.penalized.base import DEFAULT_LAM_COUNT
from leanfit.solvers.penalized.losses import HISTORY_LENGTH
from leanfit.solvers.penalized.problem import KKT_TOLERANCE, insert_warm_start_lams
from leanfit.solvers.penalized.simd import LANE_COUNT

MIN_BATCH_LAM_RATIO = 0.45  # the smallest ratio of the last λ of a batch to its first
ENTRY_THRESHOLD = 0.96  # include a block whose predicted gradient exceeds this fraction of λ l1
CONCAVE_ENTRY_THRESHOLD = 0.7
STEP_TOLERANCE = 3e-3  # of a concave path's steps, relative to λ l1; requested λ values are exact
MAX_SMALL_ENTRIES = 2**15  # rows times blocks, below which an unscreened path is one batch
MAX_EXACT_SIZE = 64
MAX_STEP_COUNT = 1000  # of the default grid's continuation
LAM_ROUNDING = 1e-12  # λ values with a smaller relative difference are equal

type Segment = tuple[GroupBasis, Array]  # a working set, and its solutions at consecutive λ values


class StepBatch(NamedTuple):
    """Consecutive steps of a path. The first is the last of the previous batch."""

    subproblem: Subproblem
    indices: Array  # of its coordinates in the whole basis
    lams: Array
    coefs: Array


class Branch(NamedTuple):
    """A solution that is verified only on its working set."""

    lam: float
    coefs: Array  # in the whole basis
    residuals: Array


class Continuation:
    def __init__(self, blocks: BlockProblem) -> None:
        self.blocks, self.basis, self.problem = blocks, blocks.basis, blocks.base.problem
        self._max_violation = KKT_TOLERANCE * self.problem.gradient_scale
        # A small Gram matrix's path is piecewise smooth, so exact steps predict what lies between.
        is_small = blocks.null_screening is None and self.basis.size <= MAX_EXACT_SIZE
        self._has_exact_steps = is_small or not self.basis.penalty.is_concave

    def iterate_segments(self, lams: Array, lam_max: float, lam_ratio: float) -> Iterator[Segment]:
        """Yield the solutions at the positive `lams`, one batch at a time.

        `lam_ratio` is that of the default grid. A model without a solution is NaN.
        """
        penalty = self.basis.penalty
        is_null = (lams >= lam_max * (1 - LAM_ROUNDING)) & ~penalty.l2[penalty.l1 == 0].any()
        if null_count := int(is_null.sum()):
            yield self.basis, self.blocks.null_coefs[None].repeat(null_count, axis=0)
        if not len(lams := lams[null_count:]):
            return
        if penalty.is_concave and lam_max:
            ratio = lam_ratio ** (1 / (DEFAULT_LAM_COUNT - 1))
            steps = lam_max * ratio ** np.arange(1, MAX_STEP_COUNT)
            steps = np.append(steps[steps > 1e-30 * lam_max], lams[-1:] / 2)
            steps = np.minimum.accumulate(steps)
        else:
            steps = insert_warm_start_lams(lam_max, lams)[0]
        start = lam_max if lams[0] < lam_max else 2 * max(lams[0], steps[0])
        pending: list[Branch] = []
        for batch in self._follow_path(start, steps, lams[-1]):
            count = int(np.count_nonzero(lams >= batch.lams[-1] * (1 - LAM_ROUNDING)))
            requested, lams = lams[:count], lams[count:]
            coefs, is_solved = self._interpolate_steps(batch, requested)
            if not is_solved:
                self._solve_exactly(batch.subproblem, requested, coefs)
            if count and not pending and (is_solved or batch.subproblem.basis is self.basis):
                yield batch.subproblem.basis, coefs
                continue
            # Models between the steps need a pass over X, which checks LANE_COUNT of them.
            if count:
                pending += self._make_branches(batch.subproblem, batch.indices, requested, coefs)
            is_short = self.blocks.can_fail and len(batch.lams) <= 2  # as it is near saturation
            while len(pending) >= (1 if is_short else LANE_COUNT):
                yield self._complete_branches(pending[:LANE_COUNT])
                del pending[:LANE_COUNT]
        if pending:
            yield self._complete_branches(pending)
        if len(lams):  # a step has failed
            yield self.basis, np.full((1, self.basis.size), np.nan)

    def _follow_path(self, start: float, lams: Array, min_lam: float) -> Iterator[StepBatch]:
        """Yield verified batches of `lams`, from the null model at `start` down to `min_lam`."""
        penalty, screening = self.basis.penalty, copy.copy(self.blocks.null_screening)
        history_lams, history = np.array([start]), self.blocks.null_coefs[None]
        max_count, blocks = LANE_COUNT, np.arange(len(penalty.l1))
        unverified: Array | None = None  # a concave path's step that failed the check
        entry_count = self.problem.sample.n * max(len(blocks), 1)
        can_be_long = entry_count < MAX_SMALL_ENTRIES and not self.blocks.can_fail
        max_unscreened = len(lams) if can_be_long else LANE_COUNT
        while history_lams[-1] > min_lam * (1 + LAM_ROUNDING):
            count = int(np.count_nonzero(lams > min_lam * (1 + LAM_ROUNDING))) + 1
            if screening:
                first = min(lams[0], screening.lam)
                screened_count = count_leading(lams[:max_count] >= MIN_BATCH_LAM_RATIO * first)
                is_active = penalty.find_nonzero_blocks(history[-1])
                if unverified is not None:
                    is_active |= penalty.find_nonzero_blocks(unverified)
                lam, threshold = lams[screened_count - 1], ENTRY_THRESHOLD
                if penalty.is_concave:  # gradients move too erratically to be extrapolated
                    verified = max(screening.lam, lam)
                    lam, threshold = verified, CONCAVE_ENTRY_THRESHOLD * lam / verified
                blocks = screening.select_working_set(is_active, lam, threshold)
                count = min(count, max_unscreened) if screening.includes_all else screened_count
            subproblem, indices = self.blocks.make_subproblem(blocks)
            known_count, batch_lams = len(history), np.append(history_lams, lams[:count])
            coefs = np.empty((len(batch_lams), len(indices)))
            coefs[:known_count] = history[:, indices]
            if unverified is not None:  # it continues with the violators, as the last known row
                coefs[known_count - 1] = unverified[indices]
            tolerances = self._compute_step_tolerances(batch_lams)
            solution = subproblem.solve_batch(batch_lams, tolerances, coefs, known_count)
            violations, unverified = solution.violations, None
            coefs[known_count - 1] = history[-1, indices]
            if self._has_exact_steps:
                self.problem.check_convergence(violations)
            elif self.blocks.can_fail:
                limits = np.maximum(tolerances[known_count:], self._max_violation)
                if not (count := count_leading(violations <= limits)):
                    return
            if screening and not screening.includes_all:
                assert isinstance(subproblem, RowSubproblem)
                if (residuals := solution.residuals) is None:
                    residuals = subproblem.compute_residuals(solution.coefs[:count])
                count = screening.count_optimal_models(
                    residuals, lams[:count], tolerances[known_count:][:count]
                )
                if count < len(residuals) and penalty.is_concave:
                    unverified = np.zeros(self.basis.size)
                    unverified[indices] = solution.coefs[count]
                max_count = min(count + (4 if count == len(residuals) else 2), LANE_COUNT)
            if not count:
                continue
            rows = slice(known_count - 1, known_count + count)
            yield StepBatch(subproblem, indices, batch_lams[rows], coefs[rows])
            latest = np.zeros((min(count, HISTORY_LENGTH), self.basis.size))
            latest[:, indices] = coefs[rows][-len(latest) :]
            history = np.vstack([history, latest])[-HISTORY_LENGTH:]
            history_lams, lams = batch_lams[: rows.stop][-HISTORY_LENGTH:], lams[count:]

    def _compute_step_tolerances(self, lams: Array) -> Array:
        tolerances = TOLERANCE_FACTOR * self.problem.compute_tolerances(lams)
        if self._has_exact_steps:
            return tolerances
        step_tolerances = STEP_TOLERANCE * self.problem.min_penalty_weight * lams
        return np.asarray(np.maximum(tolerances, step_tolerances))

    def _solve_exactly(self, subproblem: Subproblem, lams: Array, coefs: Array) -> None:
        """Solve each row of `coefs` from its own values. A row without a solution becomes NaN."""
        tolerances = TOLERANCE_FACTOR * self.problem.compute_tolerances(lams)
        violations = subproblem.solve_lams(lams, tolerances, coefs, 0)
        if self.blocks.can_fail:
            coefs[~(violations <= self._max_violation)] = np.nan
        else:
            self.problem.check_convergence(violations)

    def _interpolate_steps(self, batch: StepBatch, lams: Array) -> tuple[Array, bool]:
        """The starting values at `lams`, and whether they are already the solutions."""
        steps, origins = batch.lams, batch.coefs
        positions = np.searchsorted(-steps, -lams * (1 - LAM_ROUNDING), side="right") - 1
        coefs, is_between_steps = origins[positions], steps[positions] > lams * (1 + LAM_ROUNDING)
        if not is_between_steps.any():
            return coefs, self._has_exact_steps
        rows, before = np.flatnonzero(is_between_steps), positions[is_between_steps]
        high, low, changes = steps[before], steps[before + 1], origins[before + 1] - coefs[rows]
        is_continuous = np.abs(changes).max(axis=1) < low * self.problem.min_penalty_weight
        coefs[rows] += (is_continuous * (high - lams[rows]) / (high - low))[:, None] * changes
        return coefs, False

    def _make_branches(
        self, subproblem: Subproblem, indices: Array, lams: Array, coefs: Array
    ) -> list[Branch]:
        assert isinstance(subproblem, RowSubproblem)
        whole = np.zeros((len(lams), self.basis.size))
        whole[:, indices] = coefs
        return list(map(Branch, lams, whole, subproblem.compute_residuals(coefs), strict=True))

    def _complete_branches(self, branches: list[Branch]) -> Segment:
        """Let blocks from outside their working sets enter, until the KKT conditions hold."""
        penalty, rows = self.basis.penalty, list(range(len(branches)))
        is_included = np.zeros((len(rows), len(penalty.l1)), bool)
        while rows:
            has_failed, is_near = self._check_branches([branches[row] for row in rows])
            is_included[rows] |= is_near
            rows = list(compress(rows, has_failed))
            for row in rows:
                subproblem, indices = self.blocks.make_subproblem(np.flatnonzero(is_included[row]))
                lams, coefs = (
                    np.array([branches[row].lam]),
                    branches[row].coefs[None, indices].copy(),
                )
                self._solve_exactly(subproblem, lams, coefs)
                branches[row] = self._make_branches(subproblem, indices, lams, coefs)[0]
        coefs = np.array([branch.coefs for branch in branches])
        basis, indices = self.basis.select_blocks(
            np.flatnonzero(penalty.find_nonzero_blocks(coefs.any(axis=0)))
        )
        return basis, coefs.take(indices, axis=1)

    def _check_branches(self, branches: list[Branch]) -> tuple[Array, Array]:
        """Whether each violates the KKT conditions, and its blocks that are active or nearly so."""
        assert self.blocks.null_screening
        penalty, gradients = self.basis.penalty, self.blocks.null_screening.columns
        lams, coefs, residuals = map(np.array, zip(*branches, strict=True))
        residuals = np.nan_to_num(residuals) / lams[:, None]  # a failed model has no violators
        estimates, factors, errors = gradients.estimate_gradients(residuals)
        bounds = np.abs(estimates.T, order="C") * factors + errors
        is_zero, has_failed = ~penalty.find_nonzero_blocks(coefs), np.zeros(len(lams), bool)
        if len(blocks := np.flatnonzero(((bounds > penalty.l1) & is_zero).any(axis=0))):
            norms = np.abs(gradients.compute_exact_gradients(residuals, blocks))
            excess = norms - penalty.l1[blocks]
            limits = np.minimum(
                self._max_violation, 2 * TOLERANCE_FACTOR * self.problem.compute_tolerances(lams)
            )
            has_failed = ((excess > (limits / lams)[:, None]) & is_zero[:, blocks]).any(axis=1)
        return has_failed, ~is_zero | (bounds >= CONCAVE_ENTRY_THRESHOLD * penalty.l1)


def count_leading(mask: Array) -> int:
    """The number of true values before the first false one."""
    return len(mask) if mask.all() else int(mask.argmin())
