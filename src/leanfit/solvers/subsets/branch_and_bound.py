"""Depth-first branch and bound. A node first fixes its most important free term, then drops it."""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, non_allocating_kernel
from leanfit.solvers.subsets.bounds import prune_infeasible_sizes, prune_sizes, tighten_bounds
from leanfit.solvers.subsets.branching import (
    choose_branch_position,
    drop_infeasible_terms,
    fix_columns,
    get_term_states,
    initialize_child,
    mark_single_columns,
)
from leanfit.solvers.subsets.enumeration import ENUMERATION_DEPTH, enumerate_extensions
from leanfit.solvers.subsets.householder import QRWorkspace, ScaledColumns
from leanfit.solvers.subsets.incumbents import Incumbents
from leanfit.solvers.subsets.node import (
    FIXED_COUNT,
    HAS_BACKWARD,
    USES_RELAXATION,
    WIDTH,
    Node,
    NodeWorkspace,
    get_node,
    rebuild_backward,
)
from leanfit.solvers.subsets.problem import Terms
from leanfit.solvers.subsets.relaxation import apply_relaxation, relax_node

MAX_QR_COLUMNS = 1200  # a larger backward matrix would take seconds to build


@non_allocating_kernel
def run_branch_and_bound(
    columns: ScaledColumns, qr: QRWorkspace, terms: Terms, incumbents: Incumbents, stack: Node,
    budget: float, states: Array, is_single: Array, workspace: NodeWorkspace,
) -> int:  # fmt: skip
    """Search the subtree of the first node in `stack`, until `budget` or the stack is exhausted.

    That node holds raw cross-products, with its fixed columns after the free ones. Returns the
    number of stack levels still to be searched, and fills a row of `states` for each.
    """
    node, positions = get_node(stack, 0), workspace.integers[0]
    fixed, node.header[FIXED_COUNT] = node.header[FIXED_COUNT], 0
    for i in range(len(node.free)):
        positions[i], node.forward[-1, i] = i, node.forward[i, i]
    if not fix_columns(columns, qr, node, node.forward, positions, len(node.free) - fixed, fixed):
        return 0
    count = _search_depth_first(
        columns, qr, terms, incumbents, stack, budget, states[0], is_single, workspace
    )
    for level in range(count):
        get_term_states(terms, get_node(stack, level), states[level])
    result: int = count
    return result


@inline_subroutine
def _search_depth_first(
    columns: ScaledColumns, qr: QRWorkspace, terms: Terms, incumbents: Incumbents, stack: Node,
    budget: float, states: Array, is_single: Array, workspace: NodeWorkspace,
) -> int:  # fmt: skip
    positions, level, work, was_relaxed = workspace.integers[0], 0, 0.0, False
    while 0 <= level < len(stack.header) - 1 and (work <= budget or was_relaxed):
        node, child = get_node(stack, level), get_node(stack, level + 1)
        fixed, is_relaxed, was_relaxed = node.header[FIXED_COUNT], was_relaxed, False
        min_added, capacity = prune_sizes(incumbents, node, positions)
        if capacity >= 0:
            get_term_states(terms, node, states)
            drop_infeasible_terms(terms, node, states, capacity)
            work += _update_bounds(columns, qr, terms, node, capacity, workspace)
            min_added, capacity = prune_sizes(incumbents, node, positions)
        if capacity < 0:
            level -= 1
            continue

        # After a relaxation, the next pass drops the columns that it has excluded.
        is_large = node.header[WIDTH] >= workspace.min_relaxed_width
        is_large &= capacity > ENUMERATION_DEPTH + 1 and node.header[HAS_BACKWARD] > 0
        if is_large and node.header[USES_RELAXATION] and not is_relaxed:
            size = _choose_relaxed_size(incumbents, node, (min_added + capacity) // 2)
            work += relax_node(node, incumbents.rss, size, workspace) if size else 0.0
            if size and node.header[USES_RELAXATION]:
                apply_relaxation(node, incumbents.rss, size, workspace)
                was_relaxed = True
                continue

        # The smallest sizes are enumerated.
        depth = mark_single_columns(terms, node, states, capacity, is_single)
        if min_added <= depth:
            enumeration_budget = budget if depth == capacity == ENUMERATION_DEPTH else np.inf
            enumeration_work, is_complete = enumerate_extensions(
                columns, qr, incumbents, node, is_single, depth, enumeration_budget, workspace
            )
            work += enumeration_work
            if not is_complete:
                continue
        for size in range(fixed, fixed + depth + 1):
            node.bounds[size] = np.inf
        if depth == capacity:
            level -= 1
            continue

        # The child takes the models with the chosen term, and the node keeps those without it.
        best = choose_branch_position(
            terms, node, is_single, capacity, workspace.floats, is_relaxed
        )
        rss_without_term = (
            workspace.floats[0, best] - node.backward[0, 0] if node.header[HAS_BACKWARD] else 0.0
        )
        free_count, added_count = initialize_child(
            terms, node, child, states, best, capacity, workspace.floats[0], positions
        )
        for size in range(fixed, len(node.bounds)):
            node.bounds[size] = max(node.bounds[size], rss_without_term)
        if added_count <= capacity:
            level += fix_columns(
                columns, qr, child, node.forward, positions, free_count, added_count
            )
            work += (2 + added_count) * free_count * free_count
    return level + 1


@inline_subroutine
def _choose_relaxed_size(incumbents: Incumbents, node: Node, middle: int) -> int:
    """The open size that adds at most `middle` columns, for `relax_node`; 0 if it is unsuitable."""
    fixed = node.header[FIXED_COUNT]
    size: int = fixed + middle
    while node.bounds[size] == np.inf:
        size -= 1
    has_choice = fixed < size < fixed + node.header[WIDTH] - 1
    return size if has_choice and incumbents.rss[size, -1] < np.inf else 0


@inline_subroutine
def _update_bounds(
    columns: ScaledColumns, qr: QRWorkspace, terms: Terms, node: Node, capacity: int,
    workspace: NodeWorkspace,
) -> float:  # fmt: skip
    """Tighten `node.bounds` where that is worth its cost; return the work of this visit."""
    width, work = node.header[WIDTH], 2000.0
    count = node.header[FIXED_COUNT] + width - 1
    if terms.max_width > 1:
        prune_infeasible_sizes(terms, node, workspace.integers[0])
    can_factorize = count <= min(columns.max_rank, MAX_QR_COLUMNS)
    if capacity > ENUMERATION_DEPTH + 1 and can_factorize and not node.header[HAS_BACKWARD]:
        rebuild_backward(columns, qr, node, workspace)
        work += count**3
    if node.header[HAS_BACKWARD]:
        tighten_bounds(terms, node, workspace)
        work += 3 * width * width
    result: float = work + 50 * width
    return result
