"""A block penalty as the kernels read it, and the blocks that one step may change."""

from typing import NamedTuple

import numpy as np

from leanfit.penalties.concave import compute_slope_decrease, compute_value_decrease
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, non_allocating_kernel

# The columns of a table with a row for each block.
L1, L2, KNOT, DECAY, CURVATURE, VIOLATION = range(6)
# A block's curvature, as a fraction of Gershgorin's bound on its largest eigenvalue. Any value
# above 1/2 decreases the objective.
CURVATURE_FRACTION = 0.625


@non_allocating_kernel
def screen_blocks(
    neg_gradient: Array,
    coefs: Array,
    starts: Array,
    table: Array,
    is_free: Array,
    near_ratio: float,
) -> tuple[float, int]:
    """Update `is_free` and the VIOLATION column. Returns its maximum, and how many became free."""
    max_violation, added_count = 0.0, 0
    for b in range(len(table)):
        first, stop = np.uintp(starts[b]), np.uintp(starts[b + 1])
        square, distance, slope, shrinkage = 0.0, 0.0, table[b, L1], 0.0
        for e in range(first, stop):
            square += coefs[e] * coefs[e]
        if square:
            norm = np.sqrt(square)
            slope -= compute_slope_decrease(norm, slope, table[b, KNOT], table[b, DECAY])
            shrinkage, slope = table[b, L2] + slope / norm, 0.0
        for e in range(first, stop):
            distance += (neg_gradient[e] - shrinkage * coefs[e]) ** 2
        distance, was_free = np.sqrt(distance), is_free[b]
        is_free[b] = distance >= near_ratio * slope
        table[b, VIOLATION] = 0.0 if distance < slope else distance - slope
        added_count += is_free[b] and not was_free
        max_violation = max(max_violation, distance - slope if distance == distance else np.inf)
    return max_violation, added_count


class FreeBlocks(NamedTuple):
    """A quadratic plus a penalty, on the blocks that a step may change."""

    rows: Array  # of the Hessian, for each coordinate
    starts: Array
    table: Array
    coefs: Array
    neg_gradient: Array


@inline_subroutine
def gather_free_blocks(
    neg_gradient: Array, coefs: Array, starts: Array, table: Array, is_free: Array
) -> FreeBlocks:
    rows, free_starts = np.empty(len(coefs), np.intp), np.zeros(len(starts), np.intp)
    values, free_table, size, count = np.empty((2, len(coefs))), np.empty(table.shape), 0, 0
    for b in range(len(table)):
        if is_free[b] and starts[b] < starts[b + 1]:
            for e in range(starts[b], starts[b + 1]):
                rows[size], values[0, size], values[1, size] = e, coefs[e], neg_gradient[e]
                size += 1
            for column in range(CURVATURE + 1):
                free_table[count, column] = table[b, column]
            count += 1
            free_starts[count] = size
    return FreeBlocks(
        rows[:size],
        free_starts[: count + 1],
        free_table[:count],
        values[0, :size],
        values[1, :size],
    )


@non_allocating_kernel
def compute_first_order_change(free: FreeBlocks, step: Array) -> float:
    """The change in the penalty plus the linear term, accurate even below their rounding."""
    _, starts, table, coefs, neg_gradient = free
    total = 0.0
    for b in range(len(table)):
        before, after, growth = 0.0, 0.0, 0.0
        for e in range(np.uintp(starts[b]), np.uintp(starts[b + 1])):
            before += coefs[e] * coefs[e]
            after += (coefs[e] + step[e]) ** 2
            growth += (2 * coefs[e] + step[e]) * step[e]
            total -= neg_gradient[e] * step[e]
        if growth:
            before, after, slope = np.sqrt(before), np.sqrt(after), table[b, L1]
            if table[b, DECAY]:
                shape = slope, table[b, KNOT], table[b, DECAY]
                first = compute_slope_decrease(before, *shape)
                last = compute_slope_decrease(after, *shape)
                if (first > 0) == (last > 0) and (first < slope) == (last < slope):
                    slope -= (first + last) / 2  # the slope is linear between the two norms
                else:
                    total += compute_value_decrease(before, *shape)
                    total -= compute_value_decrease(after, *shape)
            total += growth * (slope / (before + after) + table[b, L2] / 2)
    return total
