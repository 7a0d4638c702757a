"""The stepwise kernel: evaluate each term's addition or deletion, and apply the best move."""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, non_allocating_kernel, subroutine
from leanfit.solvers.subsets.householder import (
    ScaledColumns,
    copy_row,
    get_tie_tolerance,
    subtract_projection,
)
from leanfit.solvers.subsets.problem import Terms
from leanfit.solvers.subsets.qr_updates import (
    PRODUCT,
    SQUARE,
    UpdatableQR,
    add_column,
    refine_solution,
    remove_column,
)
from leanfit.solvers.vectors import dot_rows

# Term states. A redundant term adds no rank, and does not block its interactions.
EXCLUDED, REDUNDANT, INCLUDED, FORCED = range(4)
_CANCELLATION_RATIO = 1e-4  # below this ratio of new to old RSS, avoid the subtraction


class StepRules(NamedTuple):
    """A model's score is RSS * scales[size] + offsets[size]. Ties go to the smaller model."""

    scales: Array
    offsets: Array
    can_add: bool
    can_drop: bool
    max_size: int  # no addition may exceed this size
    stop_size: int  # a forward or backward search stops at this size


@subroutine
def _orthonormalize_row(
    trial: Array, i: int, first: int, start: int, stop: int, threshold: float
) -> bool:
    """Gram-Schmidt, twice, of row `i` on rows `first:i`. False if its norm <= `threshold`."""
    for _ in range(2):
        for j in range(first, i):
            subtract_projection(trial, i, trial, j, start, stop)
    norm = np.sqrt(dot_rows(trial, i, trial, i, start, stop))
    if norm <= threshold:
        return False
    for k in range(start, stop):
        trial[i, k] /= norm
    return True


@inline_subroutine
def _evaluate_addition(
    columns: ScaledColumns, qr: UpdatableQR, first: int, stop: int, size: int, rss: float,
    trial: Array,
) -> tuple[float, int]:  # fmt: skip
    """The RSS and model size after adding columns `first:stop`."""
    vectors, rows, count = qr.vectors, qr.vectors.shape[1], 0
    if stop == first + 1:
        square, product = qr.residuals[SQUARE, first], qr.residuals[PRODUCT, first]
        if square <= columns.noise[0, first] ** 2:
            return rss, size
        if not rss or rss - product**2 / square > _CANCELLATION_RATIO * rss:
            return max(rss - product**2 / square, 0.0), size + 1
    for column in range(first, stop):
        copy_row(trial, count, vectors, column, size, rows)
        if size + count < columns.max_rank:
            count += _orthonormalize_row(trial, count, 0, size, rows, columns.noise[0, column])
    copy_row(trial, count, vectors, len(vectors) - 1, size, rows)
    for j in range(count):
        subtract_projection(trial, count, trial, j, size, rows)
    return dot_rows(trial, count, trial, count, size, rows), size + count


@inline_subroutine
def _evaluate_deletion(
    columns: ScaledColumns, terms: Terms, qr: UpdatableQR, states: Array, term: int, size: int,
    aliased: bool, trial: Array,
) -> tuple[float, int]:  # fmt: skip
    """The increase in RSS, and the model size, after deleting `term`.

    The model loses the span of the term's dual vectors, except what `aliased` columns restore.
    """
    vectors, y, count = qr.vectors, len(qr.vectors) - 1, 0
    first, stop = terms.starts[term], terms.starts[term + 1]
    if stop == first + 1 and not aliased:
        slot = qr.column_slots[first]
        return qr.slopes[PRODUCT, slot] ** 2 / qr.slopes[SQUARE, slot], size - 1
    for column in range(first, stop):
        if qr.column_slots[column] >= 0:
            copy_row(trial, count, qr.duals, qr.column_slots[column], 0, size)
            count += _orthonormalize_row(trial, count, 0, 0, size, 0.0)
    if count == 0:
        return 0.0, size
    # From here on, vectors are in the coordinates of that span.
    end = count
    for column in range(y + 1):
        if column < y:
            other = terms.term_indices[column]
            is_aliased = qr.column_slots[column] < 0 and states[other] >= INCLUDED
            if not is_aliased or other == term or end == 2 * count:
                continue
        for j in range(count):
            trial[end, j] = dot_rows(trial, j, vectors, column, 0, size)
        if column < y:
            noise = columns.noise[0, column] + columns.max_noise
            end += _orthonormalize_row(trial, end, count, 0, count, noise)
    for j in range(count, end):
        subtract_projection(trial, end, trial, j, 0, count)
    return dot_rows(trial, end, trial, end, 0, count), size - count + (end - count)


@subroutine
def _compute_score(columns: ScaledColumns, rules: StepRules, rss: float, size: int) -> float:
    rss = max(rss, columns.rss_floor) if size < columns.max_rank else columns.rss_floor
    score: float = rss * rules.scales[size] + rules.offsets[size]
    return score


@subroutine
def _is_better(score: float, size: int, other_score: float, other_size: int) -> bool:
    tolerance = get_tie_tolerance(score)
    is_tied = score <= other_score + tolerance
    return score < other_score - tolerance or (is_tied and size < other_size)


@inline_subroutine
def _find_best_move(
    columns: ScaledColumns, terms: Terms, rules: StepRules, qr: UpdatableQR, states: Array,
    size: int, rss: float, trial: Array, is_required: Array,
) -> int:  # fmt: skip
    """The term to add or delete, or -1. In a tie the first is added, or the last deleted."""
    best, best_size, best_score = -1, size, np.inf
    if rules.can_add and rules.can_drop:
        best_score = _compute_score(columns, rules, rss, size)
    if rules.can_drop:
        count = 0
        for term in range(len(states)):
            is_required[term] = False
            if states[term] >= INCLUDED:
                count += terms.starts[term + 1] - terms.starts[term]
                for link in range(terms.parent_starts[term], terms.parent_starts[term + 1]):
                    is_required[terms.parents[link]] = True
        for term in range(len(states) - 1, -1, -1):
            if states[term] == INCLUDED and not is_required[term]:
                cost, new_size = _evaluate_deletion(
                    columns, terms, qr, states, term, size, count > size, trial
                )
                if new_size == size:
                    return term
                score = _compute_score(columns, rules, rss + cost, new_size)
                if _is_better(score, new_size, best_score, best_size):
                    best, best_score, best_size = term, score, new_size
    if not rules.can_add or size >= rules.max_size:
        return best
    for term in range(len(states)):
        is_eligible = states[term] == EXCLUDED
        for link in range(terms.parent_starts[term], terms.parent_starts[term + 1]):
            is_eligible = is_eligible and states[terms.parents[link]] != EXCLUDED
        if is_eligible:
            first, stop = terms.starts[term], terms.starts[term + 1]
            new_rss, new_size = _evaluate_addition(columns, qr, first, stop, size, rss, trial)
            if new_size == size:
                states[term] = REDUNDANT
            elif new_size <= rules.max_size:
                score = _compute_score(columns, rules, new_rss, new_size)
                if _is_better(score, new_size, best_score, best_size):
                    best, best_score, best_size = term, score, new_size
    return best


@subroutine
def _add_columns(
    columns: ScaledColumns, terms: Terms, qr: UpdatableQR, states: Array, size: int, first: int,
    stop: int,
) -> int:  # fmt: skip
    """Add the independent columns in `first:stop` of included terms; return the new size."""
    for column in range(first, stop):
        if qr.column_slots[column] < 0 and states[terms.term_indices[column]] >= INCLUDED:
            size += add_column(columns, qr, size, column)
    return size


@non_allocating_kernel
def take_steps(
    columns: ScaledColumns, terms: Terms, rules: StepRules, qr: UpdatableQR, states: Array,
    size: int, first: int, stop: int, trial: Array, is_required: Array, model_columns: Array,
    slopes: Array, rss: Array,
) -> tuple[int, int]:  # fmt: skip
    """Add the initial columns `first:stop`, then step until the output arrays are full.

    Each model fills one row of `model_columns`, `slopes` and `rss`. Returns the number of rows
    filled, and the size to resume from, or -1 if the search has ended.
    """
    size = _add_columns(columns, terms, qr, states, size, first, stop)
    for row in range(len(rss)):
        rss[row] = refine_solution(columns, qr, size)
        for slot in range(size):
            model_columns[row, slot] = qr.slot_columns[slot]
            slopes[row, slot] = qr.slopes[PRODUCT, slot]
        is_at_stop_size = size >= rules.stop_size if rules.can_add else size <= rules.stop_size
        if rules.can_add != rules.can_drop and is_at_stop_size:
            return row + 1, -1
        term = _find_best_move(
            columns, terms, rules, qr, states, size, rss[row], trial, is_required
        )
        if term < 0:
            return row + 1, -1
        first, stop, old_size = terms.starts[term], terms.starts[term + 1], size
        if states[term] == EXCLUDED:
            states[term] = INCLUDED
            size = _add_columns(columns, terms, qr, states, size, first, stop)
            states[term] = INCLUDED if size > old_size else REDUNDANT
        else:
            for column in range(first, stop):
                if qr.column_slots[column] >= 0:
                    remove_column(qr, size, column)
                    size -= 1
            for other in range(len(states)):
                if other == term or states[other] == REDUNDANT:
                    states[other] = EXCLUDED
            size = _add_columns(columns, terms, qr, states, size, 0, len(qr.column_slots))
        if rules.can_add and rules.can_drop and size != old_size:  # rounding can cause cycles
            score = _compute_score(columns, rules, refine_solution(columns, qr, size), size)
            old_score = _compute_score(columns, rules, rss[row], old_size)
            if not _is_better(score, size, old_score, old_size):
                return row + 1, -1
    return len(rss), size
