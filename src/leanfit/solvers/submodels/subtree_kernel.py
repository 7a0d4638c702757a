"""Branch and bound below one node in a kernel, for terms that are single columns.

It branches as `BranchAndBound` does, but only prunes: the models that may beat an incumbent and
the nodes that are hard to fit go back to the caller. Sets of columns are bit sets.
"""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, kernel, subroutine
from leanfit.solvers import blas
from leanfit.solvers.penalized.thin_products import combine_rows, correlate_rows
from leanfit.solvers.submodels.dual_bounds import (
    HESSIAN_WEIGHT,
    MIN_PIVOT,
    Expansion,
    RationalModel,
    expand_loss,
    measure_change,
)

MAX_ITERATIONS = 12
MAX_RATIO = 0.99  # in `measure_change`
# A fit stops at the first of these if its own model is pruned, and otherwise at the second.
MAX_BRANCHING_GAP, MAX_FINAL_GAP = 0.5, 1e-4


class NodeList(NamedTuple):
    masks: Array  # (nodes, 2): the fixed and the free columns
    bounds: Array  # on the loss
    starts: Array  # (nodes, p + 1): coefficients
    length: Array  # one entry


def allocate_nodes(capacity: int, column_count: int) -> NodeList:
    starts = np.zeros((capacity, column_count))
    return NodeList(
        np.zeros((capacity, 2), np.int64), np.zeros(capacity), starts, np.zeros(1, np.intp)
    )


def allocate_expansion(column_count: int, row_count: int) -> Expansion:
    vectors, changes = np.empty((2, column_count + 1, row_count))
    products, covariance = np.empty((2, column_count, column_count + 1))
    return Expansion(np.empty((2, row_count)), vectors, products, covariance, changes)


@kernel
def search_subtree(
    model: RationalModel,
    intercept_count: int,
    thresholds: Array,
    max_nodes: int,
    stack: NodeList,
    returned: NodeList,
    expansion: Expansion,
) -> None:
    """Pop up to `max_nodes` from `stack`, and add at most one node to `returned` for each.

    A model of size k can enter only if its loss is at most `thresholds[k]`.
    """
    p = len(model.columns) - 1
    indices, coefs, step = np.empty(p + 1, np.intp), np.empty((p + 1, 1)), np.zeros((p + 1, 1))
    steps, statistics, bounds = np.empty((p + 1, p)), np.empty(p), np.empty(p)
    free_columns, regression = np.empty(p, np.intp), np.empty(p + 1)
    empty = first = int(np.intp(0))  # a literal would compile the subroutines again
    for _ in range(max_nodes):
        if not stack.length[0]:
            return
        stack.length[0] = top = stack.length[0] - 1
        fixed, free, bound = stack.masks[top, 0], stack.masks[top, 1], stack.bounds[top]
        smallest, free_count = _list_bits(fixed, indices), _list_bits(free, free_columns)
        max_open = _find_max_open_size(thresholds, bound, smallest, smallest + free_count)
        if max_open < smallest:
            continue
        if max_open == smallest:
            free, free_count = 0, 0
        is_largest = max_open > smallest + 1
        members = fixed | free if is_largest else fixed
        size = _list_bits(members, indices)
        indices[size] = p
        model_indices = indices[: size + intercept_count]
        for j in range(p + 1):
            coefs[j, 0] = step[j, 0] = 0.0
        for j in model_indices:
            coefs[j, 0] = stack.starts[top, j]
        loss, own_bound = _fit_model(model, model_indices, thresholds[size], coefs, step, expansion)
        if np.isnan(loss):
            for j in range(p + 1):
                coefs[j, 0], step[j, 0] = stack.starts[top, j], 0.0
            _push_node(returned, fixed, free, bound, coefs, step, first)
            continue
        if own_bound <= thresholds[size]:
            _push_node(returned, members, empty, own_bound, coefs, step, first)
        if is_largest:
            bound = max(bound, own_bound)
            if _find_max_open_size(thresholds, bound, smallest, size - 1) < smallest:
                continue
        moves = free_columns[:free_count]
        for j in range(p + 1):
            for move in range(free_count):
                steps[j, move] = step[j, 0]
        _compute_moves(
            model,
            model_indices,
            moves,
            is_largest,
            coefs,
            expansion,
            steps,
            statistics,
            bounds,
            regression,
        )
        for rank in range(free_count):
            move = first
            for other in range(free_count):
                move = other if statistics[other] > statistics[move] else move
            bit, statistics[move] = 1 << moves[move], -np.inf
            child_bound, free = max(bound, loss + bounds[move]), free & ~bit
            if is_largest:
                low = smallest + rank
                if _find_max_open_size(thresholds, child_bound, low, size - 1) >= low:
                    _push_node(stack, fixed, free, child_bound, coefs, steps, move)
                fixed |= bit
            elif child_bound <= thresholds[size + 1]:
                _push_node(stack, fixed | bit, empty, child_bound, coefs, steps, move)


@inline_subroutine
def _fit_model(
    model: RationalModel,
    indices: Array,
    threshold: float,
    coefs: Array,
    step: Array,
    expansion: Expansion,
) -> tuple[float, float]:
    """Returns the loss at `coefs`, NaN on failure, and a lower bound. `step` is the next step."""
    for _ in range(MAX_ITERATIONS):
        loss = expand_loss(model, indices, coefs, expansion)
        if np.isnan(loss):
            break
        for k in range(len(indices)):
            total = 0.0
            for other in range(len(indices)):
                total += expansion.covariance[k, other] * expansion.products[indices[other], 0]
            step[indices[k], 0] = total
        combine_rows(model.columns, indices, step, np.intp(0), expansion.changes[:1])
        gap, ratio = measure_change(expansion.rows, expansion.changes[0])
        max_gap = MAX_BRANCHING_GAP if loss - gap > threshold else MAX_FINAL_GAP
        if ratio < MAX_RATIO / 2 and gap < max_gap:
            return loss, loss - gap
        for j in indices:
            coefs[j, 0] += step[j, 0] / max(ratio / 2, 1.0)
    return np.nan, np.nan


@inline_subroutine
def _compute_moves(
    model: RationalModel,
    indices: Array,
    moves: Array,
    is_deletion: bool,
    coefs: Array,
    expansion: Expansion,
    steps: Array,
    statistics: Array,
    bounds: Array,
    regression: Array,
) -> None:
    """Extend the model's own step, in each column of `steps`, to delete or add one of `moves`.

    Writes a lower bound on the change in the loss, and for a deletion Wald's statistic.
    """
    rows, vectors, products, covariance, changes = expansion
    size, own_change = len(indices), changes[len(changes) - 1]
    blas.copy(len(own_change), changes[0], 1, own_change, 1)
    if not is_deletion:
        correlate_rows(model.columns, moves, vectors[: size + 1], np.intp(0), products)
    for move in range(len(moves)):
        j = moves[move]
        if is_deletion:
            position, target = 0, coefs[j, 0] + steps[j, move]
            while indices[position] != j:
                position += 1
            multiplier = target / covariance[position, position]
            for k in range(size):
                steps[indices[k], move] -= multiplier * covariance[position, k]
            statistics[move], bounds[move] = multiplier * target, multiplier * coefs[j, 0]
            continue
        norm, score = 0.0, products[j, 0]
        for i in range(len(own_change)):
            norm += rows[HESSIAN_WEIGHT, i] * model.columns[j, i] ** 2
        remainder = norm
        for k in range(size):
            total = 0.0
            for other in range(size):
                total += covariance[k, other] * products[j, other + 1]
            regression[k], remainder = total, remainder - total * products[j, k + 1]
            score -= products[j, k + 1] * steps[indices[k], move]
        is_regular = remainder > MIN_PIVOT * norm
        steps[j, move] = multiplier = score / remainder if is_regular else 0.0
        for k in range(size):
            steps[indices[k], move] -= multiplier * regression[k]
        statistics[move], bounds[move] = 0.0, 0.0 if is_regular else -np.inf
    combine_rows(model.columns, indices, steps, np.intp(0), changes[: len(moves)])
    for move in range(len(moves)):
        j, change = moves[move], changes[move]
        if not is_deletion:
            blas.axpy(len(change), steps[j, move], model.columns[j], 1, change, 1)
        gap, ratio = measure_change(rows, change)
        if is_deletion and ratio > MAX_RATIO:  # a part of the step is also orthogonal
            fraction = MAX_RATIO / 2 / (ratio - MAX_RATIO / 2)
            for i in range(len(change)):
                change[i] = own_change[i] + fraction * (change[i] - own_change[i])
            bounds[move] *= fraction
            gap, ratio = measure_change(rows, change)
        bounds[move] = bounds[move] - gap if ratio < 1 else -np.inf


@subroutine
def _list_bits(mask: int, out: Array) -> int:
    count = 0
    for j in range(len(out)):
        if mask >> j & 1:
            out[count], count = j, count + 1
    return count


@subroutine
def _find_max_open_size(thresholds: Array, bound: float, low: int, high: int) -> int:
    """The largest size up to `high` at which `bound` could enter; below `low` if there is none."""
    while high >= low and not bound <= thresholds[high]:
        high -= 1
    return high


@subroutine
def _push_node(
    nodes: NodeList, fixed: int, free: int, bound: float, coefs: Array, steps: Array, move: int
) -> None:
    top = nodes.length[0]
    nodes.masks[top, 0], nodes.masks[top, 1], nodes.bounds[top] = fixed, free, bound
    for j in range(len(coefs)):
        nodes.starts[top, j] = coefs[j, 0] + steps[j, move]
    nodes.length[0] = top + 1
