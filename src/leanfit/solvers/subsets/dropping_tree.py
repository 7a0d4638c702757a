"""Best subsets of a few independent columns, by one small kernel that compiles quickly.

A node holds the R factor of the columns from `start` on and y, given the earlier columns that it
keeps. That factor has the RSS of every leading submodel. Each child drops one more column, by
Givens rotations, and is skipped if its largest model cannot beat the incumbent of any of its sizes.
The rotations are Gentleman's, which need no square roots: each row of R is divided by its diagonal
entry, which is then replaced by its square.

A model is a bit mask in which the first column has the highest bit, so the larger mask wins a tie.
"""

import numpy as np
from scipy.linalg import lapack

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.solvers.subsets.householder import get_tie_tolerance
from leanfit.solvers.subsets.problem import SubsetModels, SubsetProblem

_MAX_COLUMNS = 32
_MAX_NODES = 2**14  # a few milliseconds; the general search is faster on harder problems
_MIN_RSS = 1e-20  # of the full model, relative to y's; exact fits need the general search


def search_dropping_tree(
    problem: SubsetProblem, nbest: int, min_size: int, max_size: int
) -> SubsetModels | None:
    """As `search_best_subsets`, or None if the problem is too large or rank-deficient."""
    columns, p, forced = problem.columns, problem.p, problem.forced_size
    values = columns.values
    if not 0 < p <= _MAX_COLUMNS or p >= columns.max_rank or not columns.is_triangular:
        return None
    inverse, zero_pivot = lapack.dtrtri(values[:p, :p].T)
    # A row's norm in `inverse` is the reciprocal of that column's residual norm on all the others.
    is_independent = not zero_pivot and np.abs(inverse).max() < 1 / (p**0.5 * columns.max_noise)
    if not is_independent or values[p, p] ** 2 <= max(_MIN_RSS, columns.rss_floor):
        return None

    # The largest subtrees drop the first columns, so those that cost most to drop go first.
    keys = -((inverse @ values[p, :p]) ** 2) / np.vecdot(inverse, inverse)
    keys[:forced] = -np.inf
    order = np.arange(p + 1)
    order[:p] = keys.argsort(kind="stable")
    factors = np.empty((p + 1, p + 1, p + 1))
    factors[0] = lapack.dgeqrf(values[order].T)[0][: p + 1]
    dependents, feasible_sizes = _encode_constraints(problem)
    cutoffs = [
        np.inf if size >= min_size and feasible_sizes >> size & 1 else -1.0
        for size in range(max_size + 1)
    ]
    shape = (max_size + 1, nbest)
    rss, model_columns = np.full(shape, np.inf), np.full((*shape, max_size), -1)
    slopes, integers = np.empty(model_columns.shape), np.zeros((3, p + 1), np.intp)
    if not _search_tree(
        factors, order, dependents[order], forced, np.array([cutoffs, cutoffs]), integers,
        np.zeros(shape, np.intp), rss, model_columns, slopes,
    ):  # fmt: skip
        return None
    is_found = rss < np.inf
    rss = np.maximum.accumulate(rss, axis=1)  # keeps tied models sorted despite rounding
    return problem.build_models(model_columns[is_found], slopes[is_found], rss[is_found])


def _encode_constraints(problem: SubsetProblem) -> tuple[Array, int]:
    """For each column, the mask of those that require it; and the sums of term widths, as bits."""
    terms, p = problem.terms, problem.p
    if terms.max_width <= 1 and not len(terms.parents):
        return np.zeros(p + 1, np.intp), -1 << problem.forced_size
    starts, sizes = terms.starts.tolist(), 1 << problem.forced_size
    dependents = np.zeros(p + 1, np.intp)
    for term in range(problem.structure.forced_count, len(starts) - 1):
        sizes |= sizes << starts[term + 1] - starts[term]
        mask = (1 << p - starts[term]) - (1 << p - starts[term + 1])
        for required in term, *terms.parents[slice(*terms.parent_starts[term : term + 2])]:
            dependents[starts[required] : starts[required + 1]] |= mask
    return dependents, sizes


@non_allocating_kernel
def _search_tree(
    factors: Array, order: Array, dependents: Array, forced: int, cutoffs: Array, integers: Array,
    masks: Array, rss_table: Array, model_columns: Array, slopes: Array,
) -> bool:  # fmt: skip
    """Fill the last four arrays, by size and rank. Returns False after `_MAX_NODES` nodes.

    `factors[level]` is the node that has dropped `level` columns; the root arrives as a plain R.
    `cutoffs[0]` has each size's RSS to beat, and `cutoffs[1]` the largest from that size on.
    """
    p, max_size, last = len(order) - 1, len(rss_table) - 1, rss_table.shape[1] - 1
    starts, next_drops, node_masks, row = integers[0], integers[1], integers[2], factors[p, 0]
    for i in range(p + 1):
        for k in range(i + 1, p + 1):
            factors[0, i, k] /= factors[0, i, i]
        factors[0, i, i] *= factors[0, i, i]
    level, starts[0], node_masks[0] = 0, forced, (1 << p) - 1
    for size in range(max_size - 1, -1, -1):
        cutoffs[1, size] = max(cutoffs[0, size], cutoffs[1, size + 1])
    for _ in range(_MAX_NODES):
        rss, mask = factors[level, p, p], node_masks[level]
        for stop in range(p, starts[level] if level else forced - 1, -1):
            if stop < p:
                rss += factors[level, stop, stop] * factors[level, stop, p] ** 2
                mask ^= 1 << (p - 1 - order[stop])
            size = stop - level
            if size > max_size or rss > cutoffs[0, size]:
                continue
            violations = 0
            for i in range(p):
                violations |= 0 if mask >> (p - 1 - order[i]) & 1 else dependents[i] & mask
            rank, tolerance = last + 1, get_tie_tolerance(rss)
            while rank and not violations and rss <= rss_table[size, rank - 1] + tolerance:
                if rss >= rss_table[size, rank - 1] - tolerance and mask < masks[size, rank - 1]:
                    break
                rank -= 1
                if rank < last and rss_table[size, rank] < np.inf:
                    rss_table[size, rank + 1] = rss_table[size, rank]
                    masks[size, rank + 1] = masks[size, rank]
                    for i in range(size):
                        model_columns[size, rank + 1, i] = model_columns[size, rank, i]
                        slopes[size, rank + 1, i] = slopes[size, rank, i]
            if rank > last:
                continue
            rss_table[size, rank], masks[size, rank] = rss, mask
            # Back substitution. A column's row is in the last ancestor that rotated it.
            owner, slot = level, size
            for i in range(stop - 1, -1, -1):
                if owner and i == starts[owner] - 1:
                    owner -= 1
                    row[i] = 0.0
                    continue
                slope, slot = factors[owner, i, p], slot - 1
                for k in range(i + 1, stop):
                    slope -= factors[owner, i, k] * row[k]
                slopes[size, rank, slot] = row[i] = slope
                model_columns[size, rank, slot] = order[i]
            cutoffs[0, size] = rss_table[size, last] + get_tie_tolerance(rss_table[size, last])
            cutoff = -1.0
            for other in range(max_size, -1, -1):
                cutoff = cutoffs[1, other] = max(cutoff, cutoffs[0, other])

        next_drops[level] = min(p - 2, max_size + level - 1)
        while True:  # find the next node, and go to the parent when the children are exhausted
            j, child = next_drops[level], level + 1
            if j < starts[level]:
                level -= 1
                if level < 0:
                    return True
                continue
            next_drops[level] -= 1
            cutoff, rss = cutoffs[1, j - level + 1], factors[level, p, p]
            if rss > cutoff:
                continue
            violations = 0
            for i in range(j if dependents[j] else 0):
                violations |= dependents[j] & node_masks[level] & (1 << (p - 1 - order[i]))
            if violations:
                continue
            source, target, end = factors[level], factors[child], np.uintp(p + 1)
            for k in range(np.uintp(j + 1), end):  # row j is rotated into the later rows
                row[k] = source[j, k]
            variance = 1 / source[j, j]  # the inverse of the weight of `row`
            for i in range(np.uintp(j + 1), end):
                pivot, weight = row[i], source[i, i]
                square = weight * variance + pivot * pivot
                target[i, i], inverse = square / variance, 1 / square
                cosine, sine = weight * variance * inverse, pivot * inverse
                variance += pivot * pivot / weight
                for k in range(i + np.uintp(1), end):
                    target[i, k] = cosine * source[i, k] + sine * row[k]
                    row[k] -= pivot * source[i, k]
            if target[p, p] <= cutoff:
                starts[child] = j + 1
                node_masks[child] = node_masks[level] ^ (1 << (p - 1 - order[j]))
                level = child
                break
    return False
