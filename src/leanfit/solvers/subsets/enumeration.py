"""Enumerate the models that add up to three free columns to a node, from its forward matrix.

With y and the columns scaled to unit norm, a model's RSS is the fraction det[X y] / det[X] of the
node's RSS. The tests compare determinants without dividing, so a nearly singular or nearly exact
model always passes them, and is then evaluated by QR.

Columns are sorted by their correlation z with y. A model's columns are a > b > c in that order.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import subroutine
from leanfit.solvers.subsets.bounds import get_sort_rank
from leanfit.solvers.subsets.householder import QRWorkspace, ScaledColumns, get_tie_tolerance
from leanfit.solvers.subsets.incumbents import UNKNOWN_RSS, Incumbents, update_incumbents
from leanfit.solvers.subsets.node import FIXED_COUNT, WIDTH, Node, NodeWorkspace

ENUMERATION_DEPTH = 3
_PAIR, _TRIPLE = 1, 2
_DET_TOLERANCE = 1e-8  # covers the rounding error in a determinant
_MIN_RELIABLE_DET = 1e-4  # a determinant this far above its error scale gives an RSS to 11 digits


@subroutine
def _compute_correlations(
    node: Node, is_single: Array, workspace: NodeWorkspace
) -> tuple[int, float]:
    """Sort the `is_single` positions; return their count and the smallest reliable determinant.

    Stores their correlations in the lower triangle of `workspace.square`, z in `floats[1]`, and
    each row's largest absolute correlation in `floats[2]`.
    """
    matrix, width = node.forward, node.header[WIDTH]
    corr, order = workspace.square, workspace.integers[0]
    z, gains, scales = workspace.floats[1], workspace.floats[2], workspace.floats[3]
    count, error_scale = 0, matrix[-1, 0] / matrix[0, 0]
    for i in range(1, width):
        gains[i] = matrix[0, i] ** 2 / matrix[i, i] if is_single[i] else np.inf
        count += is_single[i]
    for i in range(1, width):
        order[get_sort_rank(gains, i, width) - 1] = i
    for i in range(count):
        row, max_corr = np.uintp(order[i]), 0.0
        scale = scales[i] = 1 / np.sqrt(matrix[row, row])
        z[i] = matrix[0, row] * scale / np.sqrt(matrix[0, 0])
        error_scale = max(error_scale, matrix[-1, row] * scale * scale)
        for j in range(i):
            correlation = corr[i, j] = matrix[row, np.uintp(order[j])] * scale * scales[j]
            max_corr = max(max_corr, abs(correlation))
        gains[i] = max_corr
    return count, _MIN_RELIABLE_DET * error_scale


@subroutine
def _get_rss_threshold(incumbents: Incumbents, node: Node, added_count: int, depth: int) -> float:
    """The RSS to beat with `added_count` more columns, relative to the node's; -1 if pruned."""
    size = node.header[FIXED_COUNT] + added_count
    if added_count > depth or node.bounds[size] == np.inf:
        return -1.0
    target = incumbents.rss[size, -1]
    return min((target + get_tie_tolerance(target)) / node.forward[0, 0], 2.0)


@subroutine
def _screen_pairs(workspace: NodeWorkspace, a: int, threshold2: float, threshold3: float) -> int:
    """Flag each b where the _PAIR (a, b), or some _TRIPLE (a, b, c), may meet its threshold.

    The bound uses |z[c]| <= |z[b]|, and the largest correlations of a and b with earlier columns.
    """
    z, max_corr, flags = workspace.floats[1], workspace.floats[2], workspace.integers[1]
    za, max_corr_a, any_flag = z[a], max_corr[a], 0
    for b in range(a):
        rho = workspace.square[a, b]
        pair_det, projection = 1 - rho * rho, z[b] - rho * za
        pair = pair_det * (1 - za * za) - projection * projection
        partial_cov = max_corr[b] + abs(rho) * max_corr_a
        max_z = abs(z[b]) + max_corr_a * abs(za)
        max_projection = max_z * pair_det + partial_cov * abs(projection)
        min_det = pair_det * (1 - max_corr_a * max_corr_a) - partial_cov * partial_cov
        min_excess = (pair - threshold3 * pair_det) * min_det - max_projection * max_projection
        # Bitwise operators keep the loop free of branches, so that it vectorizes.
        check_triples = (threshold3 >= 0) & ~((min_det > 0) & (min_excess > _DET_TOLERANCE))
        check_pair = pair <= threshold2 * pair_det + _DET_TOLERANCE
        flag = flags[b] = _PAIR * check_pair + _TRIPLE * check_triples
        any_flag |= flag
    return any_flag


@subroutine
def _compute_triple_products(corr: Array, z: Array, a: int, b: int, c: int) -> tuple[float, float]:
    """det[X] for three columns, and c's product with y given a and b, times their det[X]."""
    pair_det = 1 - corr[a, b] ** 2
    partial_cov = corr[b, c] - corr[a, b] * corr[a, c]
    projection = (z[c] - corr[a, c] * z[a]) * pair_det - partial_cov * (z[b] - corr[a, b] * z[a])
    return pair_det * (1 - corr[a, c] ** 2) - partial_cov**2, projection


@subroutine
def enumerate_extensions(
    columns: ScaledColumns, qr: QRWorkspace, incumbents: Incumbents, node: Node, is_single: Array,
    depth: int, budget: float, workspace: NodeWorkspace,
) -> tuple[float, bool]:  # fmt: skip
    """Update `incumbents` with the models that add up to `depth` of the `is_single` columns.

    Returns the work done, and whether the enumeration completed within `budget`. If it did not, the
    columns already processed get a zero on the diagonal of `node.forward`.
    """
    model, fixed, rss = node.fixed, node.header[FIXED_COUNT], node.forward[0, 0]
    if node.bounds[fixed] < np.inf:
        update_incumbents(columns, qr, incumbents, model, fixed, UNKNOWN_RSS)
    if depth == 0:
        return 0.0, True
    count, reliable_det = _compute_correlations(node, is_single, workspace)
    corr, z = workspace.square, workspace.floats[1]
    order, flags = workspace.integers[0], workspace.integers[1]
    work, qr_work = 2.0 * count * count, 100.0 + (fixed + depth) ** 2 * qr.vectors.shape[1]
    threshold1 = _get_rss_threshold(incumbents, node, 1, depth)
    threshold2 = _get_rss_threshold(incumbents, node, 2, depth)
    threshold3 = _get_rss_threshold(incumbents, node, 3, depth)
    for a in range(count - 1, -1, -1):
        if work > budget:
            for done in range(a + 1, count):
                node.forward[order[done], order[done]] = 0.0
            return work, False
        model[fixed], single = node.free[order[a]], 1 - z[a] ** 2
        if single <= threshold1 + _DET_TOLERANCE:
            model_rss = single * rss if single > reliable_det else UNKNOWN_RSS
            update_incumbents(columns, qr, incumbents, model, fixed + 1, model_rss)
            threshold1 = _get_rss_threshold(incumbents, node, 1, depth)
        if depth == 1 or not _screen_pairs(workspace, a, threshold2, threshold3):
            continue
        for b in range(a - 1, -1, -1):
            if not flags[b]:
                continue
            model[fixed + 1], pair_det = node.free[order[b]], 1 - corr[a, b] ** 2
            pair = pair_det * single - (z[b] - corr[a, b] * z[a]) ** 2
            if pair <= threshold2 * pair_det + _DET_TOLERANCE:
                model_rss = pair / pair_det * rss if pair > reliable_det else UNKNOWN_RSS
                work += qr_work if model_rss == UNKNOWN_RSS else 100.0
                model_rss = update_incumbents(columns, qr, incumbents, model, fixed + 2, model_rss)
                if model_rss == np.inf:
                    continue
                threshold2 = _get_rss_threshold(incumbents, node, 2, depth)
            if flags[b] == _PAIR:
                continue
            work += b
            tolerance, hit_count = _DET_TOLERANCE * (abs(pair_det) + _DET_TOLERANCE), 0
            for c in range(b):  # a vectorized pass, which usually finds nothing
                det, projection = _compute_triple_products(corr, z, a, b, c)
                hit_count += (pair - threshold3 * pair_det) * det - projection**2 <= tolerance
            if hit_count == 0:
                continue
            for c in range(b - 1, -1, -1):
                det, projection = _compute_triple_products(corr, z, a, b, c)
                if (pair - threshold3 * pair_det) * det - projection**2 <= tolerance:
                    triple = (pair * det - projection**2) / pair_det
                    is_reliable = min(triple, pair) > reliable_det
                    model_rss = triple / det * rss if is_reliable else UNKNOWN_RSS
                    model[fixed + 2] = node.free[order[c]]
                    work += qr_work if model_rss == UNKNOWN_RSS else 100.0
                    update_incumbents(columns, qr, incumbents, model, fixed + 3, model_rss)
                    threshold3 = _get_rss_threshold(incumbents, node, 3, depth)
    return work, True
