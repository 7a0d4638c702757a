"""Lower bounds from the semidefinite perspective relaxation, for nodes with many free columns.

Let G and c be the free columns' cross-products, and s a vector for which G - diag(s²) is positive
definite, with inverse H. For any t, a nonzero slope β_j has s_j² β_j² >= 2 t s_j β_j - t². Summing
over a model's k columns and minimizing over all slopes shows that it lowers the node's RSS by at
most (c - t s)' H (c - t s) + k t². The best `threshold` t gives the bound

    RSS >= (node's RSS - c'Hc) + (c'Hs)² / (s'Hs + k).

The three terms border H in one matrix, which at s = 0 is the backward matrix with a zero row for s
appended. Only its lower triangle is stored. Changing one s_j is a rank-one update, so s is improved
by coordinate ascent, with a barrier that keeps H well conditioned. A node's s is feasible for all
its descendants, which start from it.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import small_subroutine, subroutine
from leanfit.solvers.subsets.bounds import get_sort_rank
from leanfit.solvers.subsets.householder import get_tie_tolerance
from leanfit.solvers.subsets.node import FIXED_COUNT, USES_RELAXATION, WIDTH, Node, NodeWorkspace

_BARRIER_WEIGHT = 0.02  # relative to t²
_MIN_STEP = 0.03  # of s_j, relative to its largest feasible value
_MAX_SWEEPS = 8
_MIN_PROGRESS = 0.1  # of a sweep, relative to the gap between the bound and the incumbent
_MAX_GAP_RATIO = 0.7  # to the gap of `tighten_bounds`; above it, descendants are not relaxed
_MIN_PIVOT = 1e-5  # of G - diag(s²), relative to that of G
_RELATIVE_ERROR = 1e-6  # bounds are lowered by this fraction of their terms


@subroutine
def _set_shift(matrix: Array, row: Array, width: int, j: int, old: float, new: float) -> bool:
    """Change s_j from `old` to `new`, unless that is infeasible. `row` is a work array."""
    step, increase = new - old, new * new - old * old
    pivot = 1 - increase * matrix[j, j]
    if not pivot > _MIN_PIVOT:
        return False
    for i in range(width):
        row[i] = matrix[max(i, j), min(i, j)]
    row[width] = matrix[width, j] + step * row[j]
    matrix[width, width] += step * (matrix[width, j] + row[width])
    for i in range(width):
        matrix[width, i] += step * row[i]
    for i in range(np.uintp(width + 1)):
        multiplier = row[i] * (increase / pivot)
        for k in range(np.uintp(i + 1)):
            matrix[i, k] += multiplier * row[k]
    return True


@small_subroutine
def _compute_bound(yy: float, ys: float, ss: float, added_count: int) -> float:
    """From the corners of the bordered matrix."""
    gain = ys * ys / (ss + added_count) if added_count else 0.0
    return gain - yy - _RELATIVE_ERROR * (gain + abs(yy))


@subroutine
def relax_node(node: Node, rss_table: Array, size: int, workspace: NodeWorkspace) -> float:
    """Leave in `workspace.square` the matrix for an s that suits `size`. Returns the work done.

    `workspace.floats[1]` must hold the bounds of `tighten_bounds`. Clears USES_RELAXATION if the
    new bound is unreliable or hardly better.
    """
    matrix, backward, shifts = workspace.square, node.backward, node.shifts
    row, effects, width = workspace.floats[1], workspace.floats[2], node.header[WIDTH]
    added_count, target = size - node.header[FIXED_COUNT], rss_table[size, -1]
    max_gap, update_count = _MAX_GAP_RATIO * (target - row[added_count]), 0
    matrix[width, width] = 0.0
    for i in range(width):
        matrix[width, i] = 0.0
        for j in range(i + 1):
            matrix[i, j] = backward[i, j]
    for j in range(1, width):
        shift = shifts[node.free[j]] if backward[j, j] else 0.0
        is_feasible = shift != 0 and _set_shift(matrix, row, width, j, 0.0, shift)
        shifts[node.free[j]] = shift if is_feasible else 0.0
        update_count += is_feasible

    bound = _compute_bound(matrix[0, 0], matrix[width, 0], matrix[width, width], added_count)
    for _ in range(_MAX_SWEEPS):
        # The new t separates the `added_count` largest effects, as is best for a diagonal H.
        threshold = matrix[width, 0] / (matrix[width, width] + added_count)
        for j in range(1, width):
            shift, h = shifts[node.free[j]], matrix[j, j]
            product = matrix[j, 0] + threshold * (shift * h - matrix[width, j])
            effects[j] = abs(product) / np.sqrt(h * (1 + shift * shift * h)) if h else 0.0
        threshold = 1.0
        for j in range(1, width):
            if 0 <= width - added_count - get_sort_rank(effects, j, width) <= 1:
                threshold *= np.sqrt(effects[j])
        for j in range(1, width):
            old, h = shifts[node.free[j]], matrix[j, j]
            limit = np.sqrt(old * old + 1 / h)
            ratio = (old + (matrix[j, 0] / threshold - matrix[width, j]) / h) / limit
            # Without the barrier, the best s_j / `limit` is the smaller of `ratio` and 1 / `ratio`.
            total = 1 + ratio * ratio + _BARRIER_WEIGHT
            new = 2 * ratio * limit / (total + np.sqrt(total * total - 4 * ratio * ratio))
            if abs(new - old) > _MIN_STEP * limit and _set_shift(matrix, row, width, j, old, new):
                shifts[node.free[j]] = new
                update_count += 1
        previous = bound
        bound = _compute_bound(matrix[0, 0], matrix[width, 0], matrix[width, width], added_count)
        if bound > target or abs(bound - previous) < _MIN_PROGRESS * (target - bound):
            break

    is_useful = target - bound < max_gap
    for j in range(1, width):
        is_useful &= _MIN_PIVOT * matrix[j, j] <= backward[j, j]
    node.header[USES_RELAXATION] = is_useful
    return float((update_count + 20) * width * (width + 40) / 4)


@subroutine
def apply_relaxation(node: Node, rss_table: Array, size: int, workspace: NodeWorkspace) -> None:
    """Raise `node.bounds` after `relax_node`, and test each column's inclusion and exclusion.

    `workspace.floats[5]` receives, by column, the increase in the bound for `size` if the column is
    dropped; infinity if that prunes every size. A column whose inclusion prunes every size gets a
    zero on the diagonal of `node.forward`.
    """
    matrix, width, fixed = workspace.square, node.header[WIDTH], node.header[FIXED_COUNT]
    cutoffs, gains, counts = workspace.floats[1], workspace.floats[5], workspace.integers[1]
    yy, ys, ss, open_count = matrix[0, 0], matrix[width, 0], matrix[width, width], 0
    for other in range(fixed, len(node.bounds)):
        bound = max(node.bounds[other], _compute_bound(yy, ys, ss, other - fixed))
        cutoff = rss_table[other, -1] + get_tie_tolerance(rss_table[other, -1])
        node.bounds[other], cutoffs[open_count], counts[open_count] = bound, cutoff, other - fixed
        open_count += bound < np.inf and bound <= cutoff
    bound = _compute_bound(yy, ys, ss, size - fixed)
    for j in range(1, width):
        shift, h, yj, sj = node.shifts[node.free[j]], matrix[j, j], matrix[j, 0], matrix[width, j]
        gains[node.free[j]] = 0.0
        if not h:
            continue
        # Dropping the column is a Schur complement. Keeping it sets s_j to 0 and lowers k by 1.
        dropped_yy, dropped_ys, dropped_ss = yy - yj * yj / h, ys - yj * sj / h, ss - sj * sj / h
        factor, new_sj = shift * shift / (1 + shift * shift * h), sj - shift * h
        kept_yy, kept_ys = yy - factor * yj * yj, ys - yj * (shift + factor * new_sj)
        kept_ss = ss - shift * (sj + new_sj) - factor * new_sj * new_sj
        is_required = is_excluded = True
        for i in range(open_count):
            count = counts[i]
            is_required &= _compute_bound(dropped_yy, dropped_ys, dropped_ss, count) > cutoffs[i]
            if count:
                is_excluded &= _compute_bound(kept_yy, kept_ys, kept_ss, count - 1) > cutoffs[i]
        gain = _compute_bound(dropped_yy, dropped_ys, dropped_ss, size - fixed) - bound
        gains[node.free[j]] = np.inf if is_required else gain
        if is_excluded:
            node.forward[j, j] = 0.0
