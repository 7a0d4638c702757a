"""The best subsets of each size, by branch and bound in parallel tasks.

Each task has its own copy of the incumbents. Copies are merged in a fixed order after a fixed
number of tasks, so the result is independent of the thread count.
"""

import math
import time

import numpy as np

from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.threads import check_interrupted, parallel_map, progress_bar
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.dropping_tree import search_dropping_tree
from leanfit.solvers.subsets.householder import QRWorkspace, ScaledColumns, fit_models
from leanfit.solvers.subsets.incumbents import Incumbents, merge_incumbents
from leanfit.solvers.subsets.preparation import prepare_problem
from leanfit.solvers.subsets.problem import SubsetModels, SubsetProblem, TermStructure
from leanfit.solvers.subsets.stepwise import run_stepwise
from leanfit.solvers.subsets.subtrees import Subtree, create_root_subtrees, search_subtree

_FIRST_TASK_WORK, _TASK_WORK = 2e7, 5e7
_TASKS_PER_ROUND = 32
_REORDER_MIN_SIZE = 150


def search_best_subsets(
    sample: Sample,
    structure: TermStructure,
    nbest: int,
    min_size: int,
    max_size: int,
    time_limit: float | None = None,
) -> SubsetModels:
    """The `nbest` models of each size from `min_size` to max(`max_size`, the forced size).

    They are sorted by size, then by RSS. A size with no full-rank model is omitted.
    """
    deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
    problem, rank = prepare_problem(sample, structure, nbest == 1)
    forced, free = problem.forced_size, problem.p - problem.forced_size
    max_size = max(min(max_size, rank), forced)
    nbest = min(nbest, math.comb(free, min(max_size - forced, free // 2)))
    check_memory("The best models", 3 * (max_size + 1), nbest, max_size)
    if models := search_dropping_tree(problem, nbest, min_size, max_size):
        return models
    incumbents = Incumbents.create_empty(max_size, nbest)
    *pending, first = create_root_subtrees(problem, min_size, max_size)
    pending += search_subtree(problem, first, incumbents, _FIRST_TASK_WORK)
    if pending:
        _add_stepwise_incumbents(problem, incumbents, min_size)
        pending = _search_in_rounds(problem, incumbents, pending, deadline)
    return _build_results(problem, incumbents, pending)


def _add_stepwise_incumbents(problem: SubsetProblem, incumbents: Incumbents, min_size: int) -> None:
    """Add stepwise models, which improve pruning and are the fallback after a timeout."""
    max_size = len(incumbents.rss) - 1
    run_backward = problem.p < min(problem.columns.max_rank, 4 * max_size)
    directions = ["forward", "backward"] if run_backward else ["forward"]
    for direction in directions:
        model_columns, _, rss = run_stepwise(problem, direction, "aic", max_size)
        sizes = (model_columns >= 0).sum(axis=1)
        is_in_range = (min_size <= sizes) & (sizes <= max_size)
        rows = np.flatnonzero(is_in_range & problem.is_feasible(model_columns))
        members = _sort_members(model_columns[rows])[:, :max_size]
        candidates = Incumbents.create_empty(max_size, 1)
        candidates.rss[sizes[rows], 0] = rss[rows]
        candidates.members[sizes[rows], 0, : members.shape[1]] = members
        merge_incumbents(incumbents, candidates)


def _search_in_rounds(
    problem: SubsetProblem, incumbents: Incumbents, pending: list[Subtree], deadline: float
) -> list[Subtree]:
    """Search until `deadline`; return the subtrees still pending."""

    def run_task(subtree: Subtree) -> tuple[Incumbents | None, list[Subtree]]:
        if time.monotonic() > deadline:
            return None, [subtree]
        local_incumbents = incumbents.copy()
        remaining = search_subtree(problem, subtree, local_incumbents, _TASK_WORK)
        is_unchanged = all(map(np.array_equal, local_incumbents, incumbents, strict=True))
        return (None if is_unchanged else local_incumbents), remaining

    reported, start = 0.0, time.monotonic()
    with progress_bar("Searching subsets", 1.0) as advance:
        while pending and time.monotonic() <= deadline:
            check_interrupted()
            pending, tasks = pending[:-_TASKS_PER_ROUND], pending[-_TASKS_PER_ROUND:]
            for improved, remaining in parallel_map(run_task, tasks):
                if improved:
                    merge_incumbents(incumbents, improved)
                pending += remaining
            searched = 1 - sum(subtree.work_fraction for subtree in pending)
            elapsed = (time.monotonic() - start) / (deadline - start)
            done = min(max(searched, elapsed, reported), 1.0)
            advance(done - reported)
            reported = done
    return pending


def _sort_members(model_columns: Array) -> Array:
    """Sort each row, keeping the -1 padding at the end."""
    return np.sort(model_columns.view(np.uintp)).view(np.intp)


def _fit_in_batches(columns: ScaledColumns, model_columns: Array) -> tuple[Array, Array, Array]:
    """Return `model_columns`, possibly permuted within rows, with the slopes and RSS."""
    p = len(columns.values) - 1
    order = np.arange(p + 1)
    if model_columns.shape[1] > _REORDER_MIN_SIZE:  # most frequent columns first
        counts = np.bincount(model_columns[model_columns >= 0], minlength=p)
        order[:p] = np.argsort(-counts, kind="stable")
        columns = columns.to_triangular(order)
        model_columns = _sort_members(np.append(order[:p].argsort(), -1)[model_columns])
    slopes, rss = np.empty(model_columns.shape), np.empty(len(model_columns))
    batch_size = int(2e8 / (columns.values.shape[1] * (model_columns.shape[1] + 1) ** 2)) + 1

    def fit_batch(start: int) -> None:
        rows, qr = slice(start, start + batch_size), QRWorkspace.create_empty(columns)
        fit_models(columns, qr, model_columns[rows], slopes[rows], rss[rows])

    parallel_map(fit_batch, range(0, len(model_columns), batch_size))
    return np.append(order[:p], -1)[model_columns], slopes, rss


def _build_results(
    problem: SubsetProblem, incumbents: Incumbents, pending: list[Subtree]
) -> SubsetModels:
    """Refit the incumbents by QR, with lower bounds if subtrees are `pending`."""
    sizes, ranks = np.nonzero(incumbents.rss < np.inf)
    model_columns, slopes, rss = _fit_in_batches(problem.columns, incumbents.members[sizes, ranks])
    table, kept = np.zeros_like(incumbents.rss), rss < np.inf
    table[sizes, ranks] = np.where(kept, rss, 0)
    table = np.maximum.accumulate(table, axis=1)  # keeps tied models sorted despite rounding
    bounds = None
    if pending:
        lower_bounds = np.min([table[:, 0], *(subtree.bounds for subtree in pending)], axis=0)
        bounds = lower_bounds[sizes[kept]]
    rss = table[sizes, ranks]
    return problem.build_models(model_columns[kept], slopes[kept], rss[kept], bounds)
