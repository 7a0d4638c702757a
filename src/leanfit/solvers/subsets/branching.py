"""Branching: choose a term, then fix or exclude it together with the terms that it implies."""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import small_subroutine, subroutine
from leanfit.solvers.subsets.enumeration import ENUMERATION_DEPTH
from leanfit.solvers.subsets.householder import QRWorkspace, ScaledColumns
from leanfit.solvers.subsets.node import (
    BRANCH_TERM,
    FIXED_COUNT,
    HAS_BACKWARD,
    USES_RELAXATION,
    WIDTH,
    Node,
    copy_submatrix,
    eliminate_pivot,
    has_lost_precision,
    rebuild_forward,
    swap_with_last,
)
from leanfit.solvers.subsets.problem import Terms

EXCLUDED, FREE, FIXED = range(3)  # a term's state in a node
_INFEASIBLE = 2**30
_FORWARD_WEIGHT = 0.3  # weight of a column's forward gain, relative to its deletion cost


@subroutine
def get_term_states(terms: Terms, node: Node, states: Array) -> None:
    """Fill `states`. The last branch term and terms with a dependent column are EXCLUDED.

    A term with no usable column is FIXED, so that it does not block its interactions.
    """
    for term in range(len(states)):
        states[term] = EXCLUDED if terms.starts[term] < terms.starts[term + 1] else FIXED
    for i in range(node.header[FIXED_COUNT]):
        states[terms.term_indices[node.fixed[i]]] = FIXED
    for i in range(1, node.header[WIDTH]):
        states[terms.term_indices[node.free[i]]] = FREE
    for i in range(1, node.header[WIDTH]):
        if not node.forward[i, i]:
            states[terms.term_indices[node.free[i]]] = EXCLUDED
    if node.header[BRANCH_TERM] >= 0:
        states[node.header[BRANCH_TERM]] = EXCLUDED


@small_subroutine
def _count_required_columns(terms: Terms, states: Array, column: int) -> int:
    """The number of columns that enter with `column`: its term's and its free parents'."""
    term = terms.term_indices[column]
    count = terms.starts[term + 1] - terms.starts[term] if states[term] == FREE else _INFEASIBLE
    for link in range(terms.parent_starts[term], terms.parent_starts[term + 1]):
        parent = terms.parents[link]
        if states[parent] == FREE:
            count += terms.starts[parent + 1] - terms.starts[parent]
        elif states[parent] == EXCLUDED:
            count += _INFEASIBLE
    return count


@subroutine
def drop_infeasible_terms(terms: Terms, node: Node, states: Array, capacity: int) -> None:
    """Remove the free terms that are excluded, lack a parent, or exceed `capacity` columns."""
    last, has_backward = node.header[WIDTH] - 1, node.header[HAS_BACKWARD] > 0
    for i in range(last, 0, -1):
        if _count_required_columns(terms, states, node.free[i]) <= capacity:
            continue
        swap_with_last(node, i, last)
        if has_backward:
            is_imprecise = has_lost_precision(node.backward, last)
            has_backward = node.backward[last, last] > 0 and not is_imprecise
        if has_backward:
            eliminate_pivot(node.backward, last)
        last -= 1
    for i in range(1, last + 1):
        has_backward = has_backward and not has_lost_precision(node.backward, i)
    node.header[WIDTH], node.header[BRANCH_TERM] = last + 1, -1
    node.header[HAS_BACKWARD] = has_backward


@subroutine
def mark_single_columns(
    terms: Terms, node: Node, states: Array, capacity: int, is_single: Array
) -> int:
    """Set `is_single` where a column can enter alone; return the depth that can be enumerated."""
    depth = min(capacity, ENUMERATION_DEPTH)
    for i in range(1, node.header[WIDTH]):
        required_count = _count_required_columns(terms, states, node.free[i])
        is_single[i] = required_count == 1
        if required_count > 1:
            depth = min(depth, required_count - 1)
    return depth if node.forward[0, 0] else 0


@subroutine
def choose_branch_position(
    terms: Terms, node: Node, is_single: Array, capacity: int, floats: Array, is_relaxed: bool
) -> int:
    """The position to branch on: the highest priority first, then the largest effect on RSS.

    Bounds ignore the hierarchy, so parent terms have priority. At small `capacity`, so do terms
    that prevent `enumerate_extensions`. `floats[0]` holds the costs from `tighten_bounds`, and if
    the node `is_relaxed`, `floats[5]` holds the gains from `apply_relaxation`.
    """
    costs, scores, child_scores = floats[0], floats[1], floats[2]
    for i in range(1, node.header[WIDTH]):
        child_scores[node.free[i]] = 0.0
    for i in range(1, node.header[WIDTH]):
        scores[i] = node.forward[0, i] ** 2 / node.forward[i, i]
        if is_relaxed:
            scores[i] = floats[5, node.free[i]]
            costs[i] = np.inf if scores[i] == np.inf else costs[i]
        elif node.header[HAS_BACKWARD] and capacity > ENUMERATION_DEPTH:
            scores[i] = costs[i] + _FORWARD_WEIGHT * scores[i]
        term = terms.term_indices[node.free[i]]
        for link in range(terms.parent_starts[term], terms.parent_starts[term + 1]):
            parent = terms.parents[link]
            if terms.starts[parent] < terms.starts[parent + 1]:
                child_scores[terms.starts[parent]] += scores[i]
    best, best_priority, best_score = 0, -1, 0.0
    for i in range(1, node.header[WIDTH]):
        child_score = child_scores[node.free[i]]
        blocks_enumeration = capacity <= 2 * ENUMERATION_DEPTH and not is_single[i]
        priority, score = 2 * (child_score > 0) + blocks_enumeration, scores[i] + child_score
        if not node.forward[0, 0]:  # every model fits exactly, so only tie-breaking remains
            priority, score = 0, -node.free[i]
        if priority > best_priority or (priority == best_priority and score > best_score):
            best, best_priority, best_score = i, priority, score
    return best


@subroutine
def initialize_child(
    terms: Terms, node: Node, child: Node, states: Array, position: int, capacity: int,
    costs: Array, positions: Array,
) -> tuple[int, int]:  # fmt: skip
    """Set up the child that fixes the term at `position` and its parents, for `fix_columns`.

    The child also fixes the terms whose deletion `costs` are infinite.
    Fills `positions` with those that stay free, y included, followed by those that are added.
    Returns both counts.
    """
    fixed, width, added_count = node.header[FIXED_COUNT], node.header[WIDTH], 0
    for i in range(1, width):
        term = terms.term_indices[node.free[i]]
        is_required = node.header[HAS_BACKWARD] and costs[i] == np.inf
        if (i == position or is_required) and states[term] == FREE:
            added_count += _count_required_columns(terms, states, node.free[i])
            for link in range(terms.parent_starts[term], terms.parent_starts[term + 1]):
                states[terms.parents[link]] = FIXED
            states[term] = FIXED
    node.header[BRANCH_TERM] = terms.term_indices[node.free[position]]
    swap_with_last(node, position, width - 1)
    positions[0], free_count = 0, 1
    for i in range(1, width):
        positions[free_count] = i
        free_count += _count_required_columns(terms, states, node.free[i]) <= capacity - added_count
    count = free_count
    for i in range(1, width):
        positions[count] = i
        count += states[terms.term_indices[node.free[i]]] == FIXED

    for i in range(count):
        column = child.free[i] = node.free[positions[i]]
        child.shifts[column] = node.shifts[column]
    for size in range(len(node.bounds)):
        child.bounds[size] = node.bounds[size] if size >= fixed + added_count else np.inf
    child.header[FIXED_COUNT], child.header[USES_RELAXATION] = fixed, node.header[USES_RELAXATION]
    child.header[HAS_BACKWARD] = (
        node.header[HAS_BACKWARD] and capacity - added_count >= ENUMERATION_DEPTH
    )
    if child.header[HAS_BACKWARD]:
        copy_submatrix(node.backward, positions, free_count, child.backward)
    return free_count, added_count


@subroutine
def fix_columns(
    columns: ScaledColumns, qr: QRWorkspace, node: Node, source: Array, positions: Array,
    free_count: int, added_count: int,
) -> bool:  # fmt: skip
    """Compute `node.forward` from `source`. Return False if the fixed columns are dependent."""
    copy_submatrix(source, positions, free_count + added_count, node.forward)
    is_pivot_imprecise = is_row_imprecise = False
    for last in range(free_count + added_count - 1, free_count - 1, -1):
        node.fixed[node.header[FIXED_COUNT]] = node.free[last]
        node.header[FIXED_COUNT] += 1
        is_pivot_imprecise |= has_lost_precision(node.forward, last)
        eliminate_pivot(node.forward, last)
    node.header[WIDTH], node.header[BRANCH_TERM] = free_count, -1
    for i in range(free_count):
        is_row_imprecise |= has_lost_precision(node.forward, i)
    if is_pivot_imprecise or is_row_imprecise:
        result: bool = rebuild_forward(columns, qr, node, is_pivot_imprecise)
        return result
    return True
