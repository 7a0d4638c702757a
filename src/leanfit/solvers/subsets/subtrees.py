"""One task of the exact search: a subtree, searched for a fixed amount of work."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import gammaln, softmax

from leanfit.runtime.arrays import Array, check_memory
from leanfit.solvers.subsets.branch_and_bound import run_branch_and_bound
from leanfit.solvers.subsets.branching import EXCLUDED, FIXED, FREE
from leanfit.solvers.subsets.enumeration import ENUMERATION_DEPTH
from leanfit.solvers.subsets.householder import QRWorkspace
from leanfit.solvers.subsets.incumbents import Incumbents
from leanfit.solvers.subsets.node import FIXED_COUNT, USES_RELAXATION, WIDTH, Node, NodeWorkspace
from leanfit.solvers.subsets.problem import SubsetProblem

_STACK_BYTES = 2**27
_MIN_RELAXED_WIDTH = 25
_BLOCK_SIZE, _MAX_BLOCKS = 700, 40
_MAX_TASK_WORK = 1e9  # work is counted in units of about a third of a nanosecond


@dataclass(frozen=True, eq=False)
class Subtree:
    states: Array  # of each term
    bounds: Array  # of each size
    work_fraction: float  # estimated, of the whole search


def create_root_subtrees(problem: SubsetProblem, min_size: int, max_size: int) -> list[Subtree]:
    """Subtrees that together cover every model."""
    forced, capacity = problem.structure.forced_count, max_size - problem.forced_size
    bounds = np.zeros(max_size + 1)
    bounds[: max(min_size, problem.forced_size)] = np.inf
    free = np.arange(forced, len(problem.structure.order))
    # One or two terms lie within one or two blocks, which avoids a p × p matrix.
    count = min(len(free) // _BLOCK_SIZE, _MAX_BLOCKS) if capacity <= 2 else 1
    groups = list(combinations(np.array_split(free, count), capacity)) if count > 2 else [(free,)]
    subtrees = []
    for blocks in groups:
        states = np.full(len(problem.structure.order), EXCLUDED, np.int8)
        states[:forced] = FIXED
        for block in blocks:
            states[block] = FREE
        subtrees.append(Subtree(states, bounds, 1 / len(groups)))
    return subtrees


def search_subtree(
    problem: SubsetProblem, subtree: Subtree, incumbents: Incumbents, budget: float
) -> list[Subtree]:
    """Update `incumbents` within the work `budget`; return the unsearched subtrees."""
    columns, terms = problem.columns, problem.terms
    states = subtree.states[terms.term_indices]
    free, fixed = np.flatnonzero(states == FREE), np.flatnonzero(states == FIXED)
    width, qr = 1 + len(free) + len(fixed), QRWorkspace.create_empty(columns)
    stack = _allocate_stack(
        problem.p, width, len(subtree.bounds), len(subtree.bounds) - 1 - len(fixed)
    )
    stack.free[0] = np.concatenate([[problem.p], free, fixed[::-1]])
    stack.bounds[0], stack.header[0, FIXED_COUNT] = subtree.bounds, len(fixed)
    stack.header[0, USES_RELAXATION] = True
    values = columns.values[stack.free[0]]
    np.matmul(values, values.T, out=stack.forward[0, :-1])

    # Raise the budget of a large node to amortize its setup.
    budget = max(budget, min(8.0 * width**3, _MAX_TASK_WORK), 20.0 * width**2)
    length = problem.p + 2
    workspace = NodeWorkspace(
        np.empty((width + 1, width + 1)),
        np.empty((6, length)),
        np.empty((2, length), np.intp),
        _MIN_RELAXED_WIDTH,
    )
    states = np.empty((len(stack.header), len(subtree.states)), np.int8)
    is_single = np.empty(width, np.intp)
    count = run_branch_and_bound(
        columns, qr, terms, incumbents, stack, budget, states, is_single, workspace
    )
    if not count:
        return []
    bounds = stack.bounds[:count].copy()
    fractions = subtree.work_fraction * _estimate_work_fractions(stack.header[:count], bounds)
    return list(map(Subtree, states[:count].copy(), bounds, fractions.tolist(), strict=True))


def _allocate_stack(p: int, width: int, size_count: int, capacity: int) -> Node:
    """Allocate the node stack. A level's pages are touched only when the search reaches it."""
    level_count = min(capacity + 2, max(_STACK_BYTES // (16 * width**2), 3))
    matrix_count = 2 if capacity <= ENUMERATION_DEPTH else 1 + 2 * level_count
    check_memory("The search's cross-products", matrix_count, width, width)
    return Node(
        forward=np.empty((level_count, width + 1, width)),
        backward=np.empty((level_count, width + 1, width)),
        free=np.empty((level_count, width), np.intp),
        header=np.zeros((level_count, 5), np.intp),
        bounds=np.empty((level_count, size_count)),
        shifts=np.zeros((level_count, p + 1)),
        fixed=np.empty(width + ENUMERATION_DEPTH, np.intp),
    )


def _estimate_work_fractions(header: Array, bounds: Array) -> Array:
    """Each node's fraction of the work. Pruning leaves about the cube root of its models."""
    free = header[:, WIDTH] - 1
    max_size = ((bounds < np.inf) * np.arange(bounds.shape[1])).max(axis=1)
    capacity = np.clip(max_size - header[:, FIXED_COUNT], 0, free // 2)
    return np.asarray(
        softmax((gammaln(free + 1) - gammaln(capacity + 1) - gammaln(free - capacity + 1)) / 3)
    )
