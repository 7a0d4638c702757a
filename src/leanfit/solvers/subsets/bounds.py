"""Lower bounds on the RSS of a node's models, size by size.

In the terms of the backward matrix, dropping a set D from the model with every free column costs
b' inverse(V) b over D, which is the maximum over u of 2 u'b - u'V u. Dropping column j alone costs
t_j = b_j² / V_jj, at u_j = b_j / V_jj. Let s_j add up the positive terms u_j V_ji u_i of row j.
Scale each u_j by some c_j >= 0. As 2 c_i c_j <= c_i² + c_j², the cost is at least the sum over D of
2 c_j t_j - c_j² s_j, and so of the shares t_j² / s_j. To drop d columns costs at least the d
smallest shares. This grows with every column dropped, unlike the classic bound, the largest t_j.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, small_subroutine, subroutine
from leanfit.solvers.subsets.householder import get_tie_tolerance
from leanfit.solvers.subsets.incumbents import Incumbents, compare_members
from leanfit.solvers.subsets.node import FIXED_COUNT, WIDTH, Node, NodeWorkspace
from leanfit.solvers.subsets.problem import Terms


@small_subroutine
def get_sort_rank(keys: Array, i: int, width: int) -> int:
    """The 1-based rank of `keys[i]` in `keys[1:width]`. Counting beats sorting at these sizes."""
    rank, key = 1, keys[i]
    for j in range(1, width):
        rank += (keys[j] < key) | ((keys[j] == key) & (j < i))
    return rank


@subroutine
def tighten_bounds(terms: Terms, node: Node, workspace: NodeWorkspace) -> None:
    """Raise `node.bounds`, and store each column's deletion cost in `workspace.floats[0]`.

    `workspace.floats[1]` receives these bounds alone, by the number of columns added.
    """
    matrix, width = node.backward, node.header[WIDTH]
    costs, shares, multipliers = workspace.floats[0], workspace.floats[1], workspace.floats[2]
    multipliers[0] = 0.0
    for i in range(1, width):
        multipliers[i] = matrix[0, i] / matrix[i, i] if matrix[i, i] else 0.0
        costs[i] = matrix[0, i] * multipliers[i]
    for i in range(1, width):
        total, multiplier = 0.0, multipliers[i]
        for j in range(width):
            product = matrix[i, j] * multipliers[j] * multiplier
            total += product if product > 0 else 0.0
        shares[i] = costs[i] ** 2 / total if total else 0.0
    if terms.max_width > 1:
        _pool_term_costs(terms, node, workspace.floats)

    sorted_shares = multipliers
    for i in range(1, width):
        sorted_shares[get_sort_rank(shares, i, width)] = shares[i]
    bound = -matrix[0, 0]
    for dropped in range(width):
        bound += sorted_shares[dropped]
        shares[width - 1 - dropped] = bound
        size = node.header[FIXED_COUNT] + width - 1 - dropped
        if size < len(node.bounds):
            node.bounds[size] = max(node.bounds[size], bound)


@inline_subroutine
def _pool_term_costs(terms: Terms, node: Node, floats: Array) -> None:
    """Give each column its whole term's deletion cost, and an equal part of the term's share."""
    costs, shares, max_costs, totals = floats[0], floats[1], floats[3], floats[4]
    for i in range(1, node.header[WIDTH]):
        first = terms.starts[terms.term_indices[node.free[i]]]
        max_costs[first] = totals[first] = 0.0
    for i in range(1, node.header[WIDTH]):
        first = terms.starts[terms.term_indices[node.free[i]]]
        max_costs[first] = max(max_costs[first], costs[i])
        totals[first] += shares[i]
    for i in range(1, node.header[WIDTH]):
        term = terms.term_indices[node.free[i]]
        first = terms.starts[term]
        costs[i] = max(max_costs[first], totals[first])
        shares[i] = totals[first] / (terms.starts[term + 1] - first)


@subroutine
def prune_infeasible_sizes(terms: Terms, node: Node, is_feasible: Array) -> None:
    """Prune the sizes that are not a sum of the widths of free terms."""
    capacity = min(len(node.bounds) - node.header[FIXED_COUNT], node.header[WIDTH])
    for added_count in range(capacity):
        is_feasible[added_count] = added_count == 0
    for i in range(1, node.header[WIDTH]):
        term = terms.term_indices[node.free[i]]
        if node.free[i] == terms.starts[term]:
            term_width = terms.starts[term + 1] - terms.starts[term]
            for added_count in range(capacity - 1, term_width - 1, -1):
                is_feasible[added_count] |= is_feasible[added_count - term_width]
    for added_count in range(capacity):
        if not is_feasible[added_count]:
            node.bounds[node.header[FIXED_COUNT] + added_count] = np.inf


@subroutine
def prune_sizes(incumbents: Incumbents, node: Node, marks: Array) -> tuple[int, int]:
    """Prune sizes that cannot beat the incumbents; return the range of columns left to add."""
    fixed, min_added, max_added = node.header[FIXED_COUNT], len(node.bounds), -1
    for size in range(fixed, len(node.bounds)):
        bound, target = node.bounds[size], incumbents.rss[size, -1]
        if bound == np.inf:
            continue
        tolerance = get_tie_tolerance(target)
        if (
            size >= fixed + node.header[WIDTH]
            or bound > target + tolerance
            or (bound >= target - tolerance and not _may_win_tie(incumbents, node, size, marks))
        ):
            node.bounds[size] = np.inf
        else:
            min_added, max_added = min(min_added, size - fixed), size - fixed
    return min_added, max_added


@inline_subroutine
def _may_win_tie(incumbents: Incumbents, node: Node, size: int, marks: Array) -> bool:
    """Whether the node's lowest column indices would win a tie with the worst incumbent."""
    for column in range(len(marks)):
        marks[column] = 0
    for i in range(node.header[FIXED_COUNT]):
        marks[node.fixed[i]] = 2
    for i in range(1, node.header[WIDTH]):
        marks[node.free[i]] = 1
    count, remaining_count = 0, size - node.header[FIXED_COUNT]
    for column in range(len(marks)):
        if marks[column] == 2 or (marks[column] and remaining_count > 0):
            remaining_count -= marks[column] == 1
            marks[count] = column
            count += 1
    return compare_members(marks, incumbents.members, size, incumbents.rss.shape[1] - 1) < 0
