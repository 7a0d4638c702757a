"""The subsets with the least deviance at each size, by branch and bound.

A node stands for the models that hold its fixed terms and any of its free ones. Usually its
largest model is fitted; the children then each delete one free term and fix the more important
ones. If only its smallest sizes are open, its smallest model is fitted, and the children each add
one term. Rounds of a fixed number of nodes are fitted in batches, against the incumbents of the
previous round, so the result is independent of the thread count.
"""

import math
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map, progress_bar
from leanfit.solvers.submodels.bounds import MoveBounds, bound_additions, bound_deletions
from leanfit.solvers.submodels.fitter import (
    BATCH_ENTRIES,
    SubmodelFits,
    SubmodelFitter,
)
from leanfit.solvers.submodels.incumbents import DevianceIncumbents
from leanfit.solvers.submodels.stepwise import StepwiseSearch
from leanfit.solvers.submodels.subtrees import SubtreeSearch
from leanfit.solvers.submodels.terms import SearchResult, Submodel, TermNode, TermTable

_MAX_ROUND_SIZE, _ROUND_WORK = 256, 2**28  # nodes, and their rows times columns squared
_MAX_INTERPRETED_FITS = 1000  # a smaller search is not worth compiling `SubtreeSearch` for
_MAX_UNSEEDED_TERMS, _MIN_SEEDING_SECONDS = 16, 2.0
_MAX_SIZE_RATIO = 16  # of a node's largest model to its largest open size, if it is to be fitted


class _Task(NamedTuple):
    node: TermNode
    model: Array  # the columns to fit
    is_largest: bool  # whether that is the node's largest model, and not its smallest
    is_complete: bool  # false if dependent columns were left out of `model`


class BranchAndBound:
    def __init__(self, fitter: SubmodelFitter, nbest: int, min_size: int, max_size: int) -> None:
        self.fitter, self.table = fitter, TermTable(fitter)
        if not fitter.is_regular:
            self._drop_dependent_columns()
        table = self.table
        self.widths = [len(columns) for columns in table.columns]
        free = tuple(t for t in range(len(table.forced), len(self.widths)) if self.widths[t])
        table.parents = [parents.intersection(free) for parents in table.parents]
        self.has_hierarchy = any(table.parents)
        forced_size = sum(self.widths[: len(table.forced)])
        self.max_size = int(max(min(max_size, fitter.max_rank), forced_size))
        self.incumbents = DevianceIncumbents(fitter, nbest, range(min_size, self.max_size + 1))
        sizes = self._list_suffix_sizes(free)[0] << forced_size
        self.root = TermNode(table.forced, free, sizes, 0.0, None, 1.0)

    def run(self, deadline: float) -> SearchResult:
        """The models by size and then by deviance. Two rounds and one model precede `deadline`."""
        self.incumbents.update_open_sizes()
        pending, round_count, start, reported = [self.root], 0, time.monotonic(), 0.0
        fit_count, subtrees = 0, None
        with progress_bar("Searching subsets", 1.0) as advance:
            while pending and (
                round_count < 2
                or time.monotonic() <= deadline
                or not any(self.incumbents.models.values())
            ):
                if subtrees:
                    subtrees.run_round(pending, self.incumbents.thresholds)
                tasks = self._pop_tasks(pending, subtrees is not None)
                pending += self._run_round(tasks)
                if fit_count <= _MAX_INTERPRETED_FITS < fit_count + len(tasks):
                    subtrees = self._make_subtree_search()
                fit_count += len(tasks)
                round_count += 1
                searched = 1 - sum(node.share for node in pending)
                elapsed = (time.monotonic() - start) / max(deadline - start, 1e-9)
                done = min(max(searched, elapsed, reported), 1.0)
                advance(done - reported)
                reported = done
        best = self.incumbents.models
        models = [model for ranked in best.values() for model in ranked]
        if not (pending := [node for node in pending if self._get_open_sizes(node)]):
            return SearchResult(self.fitter, models)
        bounds = {
            size: min([ranked[0].deviance, *(n.bound for n in pending if n.sizes >> size & 1)])
            for size, ranked in best.items()
            if ranked
        }
        return SearchResult(self.fitter, models, [bounds[len(model.columns)] for model in models])

    def _make_subtree_search(self) -> SubtreeSearch | None:
        fitter, form = self.fitter, self.fitter.family.rational_gradient
        is_plain = not self.has_hierarchy and all(self.widths[term] == 1 for term in self.root.free)
        if not (form and is_plain and SubtreeSearch.accepts(fitter)) or self.incumbents.floor:
            return None
        search = SubtreeSearch(fitter, self.table, form)
        return None if math.isnan(search.constant) else search

    def _drop_dependent_columns(self) -> None:
        """Drop a term's columns that depend on its own, its parents' and the forced columns."""
        table = self.table
        for term, columns in enumerate(table.columns):
            earlier = sorted(table.parents[term].union(table.forced[:term]))
            kept = self.fitter.find_independent(table.get_columns([*earlier, term])).tolist()
            table.columns[term] = [column for column in columns if column in kept]

    def add_stepwise_incumbents(self, deadline: float) -> None:
        """They improve pruning, and are the fallback after a timeout."""
        if len(self.root.free) <= _MAX_UNSEEDED_TERMS:
            return
        fitter, p = self.fitter, self.fitter.problem.p
        deadline = max(deadline, time.monotonic() + _MIN_SEEDING_SECONDS)
        runs_backward = p < min(fitter.max_rank, 4 * self.max_size)
        for direction in ["forward", "backward"] if runs_backward else ["forward"]:
            penalties = 2.0 * np.arange(p + 1)
            search = StepwiseSearch(fitter, direction, np.asarray, penalties, self.max_size)
            for model in search.iterate_models():
                if self._is_feasible(model.columns):
                    self.incumbents.insert(model)
                if time.monotonic() > deadline and any(self.incumbents.models.values()):
                    return
            if self.incumbents.find_perfect_size():  # backward steps would all tie
                return

    def _is_feasible(self, columns: tuple[int, ...]) -> bool:
        """Whether they are whole terms with all their parents."""
        terms = set(self.fitter.problem.terms.term_indices[list(columns)].tolist())
        terms = terms.union(self.table.forced, *(self.table.parents[term] for term in terms))
        return tuple(self.table.get_columns(sorted(terms)).tolist()) == columns

    def _get_open_sizes(self, node: TermNode) -> int:
        return node.sizes & self.incumbents.get_open_sizes(node.bound)

    def _pop_tasks(self, pending: list[TermNode], has_kernel: bool) -> list[_Task]:
        fitter, tasks, work = self.fitter, list[_Task](), 0
        while pending and len(tasks) < _MAX_ROUND_SIZE and (work < _ROUND_WORK or len(tasks) < 4):
            if has_kernel and not pending[-1].needs_fit:
                break
            node = pending.pop()
            if not (open_sizes := self._get_open_sizes(node)):
                continue
            smallest = sum(self.widths[term] for term in node.fixed)
            largest = smallest + sum(self.widths[term] for term in node.free)
            max_open = open_sizes.bit_length() - 1
            if max_open == smallest:
                node = node._replace(free=(), start=None if node.free else node.start)
            # A saturated model bounds nothing, and one far above the open sizes bounds little.
            is_largest = largest < min(fitter.max_rank, _MAX_SIZE_RATIO * max_open + 1)
            min_width = min((self.widths[term] for term in node.free), default=0)
            is_largest &= bool(node.free) and max_open >= smallest + 2 * min_width
            model = self.table.get_columns(sorted(node.fixed + node.free * is_largest))
            kept = fitter.find_independent(model) if is_largest else model
            tasks.append(_Task(node, kept, is_largest, len(kept) == len(model)))
            work += len(fitter.y) * (len(kept) + 8) ** 2
        return tasks

    def _run_round(self, tasks: list[_Task]) -> list[TermNode]:
        """Update the incumbents, and return the children."""
        fitter, incumbents = self.fitter, self.incumbents

        def run_batch(rows: list[int]) -> tuple[list[Submodel], list[TermNode]]:
            batch, models, children = [tasks[row] for row in rows], [], list[TermNode]()
            starts = [task.node.start for task in batch]
            threshold = incumbents.thresholds.get(len(batch[0].model), -math.inf)
            cutoffs = np.array([math.inf if task.node.free else threshold for task in batch])
            fits = fitter.fit_models(np.array([task.model for task in batch]), starts, cutoffs)
            largest_rows = [row for row, task in enumerate(batch) if task.is_largest]
            if largest_rows:
                deletions = bound_deletions(fitter, fits.take(largest_rows))
                for index, row in enumerate(largest_rows):
                    children += self._branch_by_deletion(batch[row], fits, row, deletions, index)
            for row, (task, deviance) in enumerate(
                zip(batch, fits.deviances.tolist(), strict=True)
            ):
                if task.is_complete and deviance <= threshold:
                    models.append(Submodel.from_fits(fitter, fits, row))
                if task.node.free and not task.is_largest and not math.isnan(deviance):
                    children += self._branch_by_addition(task, fits.take([row]))
                # Under separation many models reach the full model's infimum, and any one will do.
                if task.node is self.root and task.is_largest and fitter.may_diverge(fits)[row]:
                    incumbents.floor = deviance if task.is_complete else 0.0
            return models, children

        sizes = [len(task.model) for task in tasks]
        is_threaded = len(fitter.y) * sum(sizes) > 4 * BATCH_ENTRIES
        results = parallel_map(run_batch, fitter.split_batches(sizes), threaded=is_threaded)
        for models, _ in results:
            for model in models:
                incumbents.insert(model)
        incumbents.update_open_sizes()
        return [child for _, children in results for child in children]

    def _branch_by_deletion(
        self, task: _Task, fits: SubmodelFits, row: int, deletions: MoveBounds, index: int
    ) -> Iterator[TermNode]:
        node, table, deviance = task.node, self.table, float(fits.deviances[row])
        owners = self.fitter.problem.terms.term_indices[task.model].tolist()
        positions = {term: position for position, term in enumerate(owners)}
        bounds, statistics = deletions.bounds[index].tolist(), deletions.statistics[index].tolist()
        ranks = {
            term: statistics[positions[term]] if term in positions else 0 for term in node.free
        }
        order = self._sort_by_importance(ranks)
        suffix_sizes = self._list_suffix_sizes(order)
        size = sum(self.widths[term] for term in node.fixed)
        for rank, term in enumerate(order):
            fixed, sizes = node.fixed + order[:rank], suffix_sizes[rank + 1] << size
            # A dependent column may replace a deleted one, and then the bound does not hold.
            bound = max(bounds[positions[term]] if task.is_complete else deviance, node.bound)
            if sizes & self.incumbents.get_open_sizes(bound):
                start = (
                    deletions.get_warm_start(index, positions[term]) if task.is_complete else None
                )
                free = self._drop_orphans(fixed, order[rank + 1 :])
                yield TermNode(fixed, free, sizes, bound, start, node.share / 2 ** (rank + 1))
            size += self.widths[term]
        if node is self.root:  # the nested models are the first incumbents
            for rank in range(len(order)):
                fixed = node.fixed + order[:rank]
                yield TermNode(fixed, (), 1 << len(table.get_columns(fixed)), deviance, None, 0.0)

    def _branch_by_addition(self, task: _Task, fit: SubmodelFits) -> Iterator[TermNode]:
        node, table, size = task.node, self.table, len(task.model)
        bounds, starts, statistics = {}, {}, {}
        for group in table.split_groups(node.free, size):
            additions = bound_additions(self.fitter, fit, table.get_columns(group))
            position = 0
            for term in group:
                bounds[term] = max(additions.bounds[0, position], node.bound)
                statistics[term] = additions.statistics[0, position]
                starts[term] = additions.get_warm_start(0, position)
                position += self.widths[term]
        order, present = self._sort_by_importance(statistics), set(node.fixed)
        suffix_sizes, share = self._list_suffix_sizes(order), node.share / len(order)
        open_sizes = self.incumbents.get_open_sizes(node.bound)
        for rank, term in reversed(list(enumerate(order))):
            fixed, new_size = (*node.fixed, term), size + self.widths[term]
            sizes = suffix_sizes[rank + 1] << new_size
            if not table.parents[term] <= present:
                continue
            if (sizes & open_sizes) >> new_size > 1:
                free = self._drop_orphans(fixed, order[rank + 1 :])
                yield TermNode(fixed, free, sizes, node.bound, starts[term], share)
            elif self.incumbents.get_open_sizes(bounds[term]) >> new_size & 1:
                yield TermNode(fixed, (), 1 << new_size, bounds[term], starts[term], share)

    def _sort_by_importance(self, statistics: dict[int, float]) -> tuple[int, ...]:
        """A parent is as important as its most important child, and precedes it."""
        if self.has_hierarchy:
            for term in list(statistics):
                for parent in self.table.parents[term] & statistics.keys():
                    statistics[parent] = max(statistics[parent], statistics[term])
        return tuple(sorted(statistics, key=lambda term: (-statistics[term], term)))

    def _drop_orphans(self, fixed: Iterable[int], free: tuple[int, ...]) -> tuple[int, ...]:
        if not self.has_hierarchy:
            return free
        available = {*fixed, *free}
        return tuple(term for term in free if self.table.parents[term] <= available)

    def _list_suffix_sizes(self, terms: tuple[int, ...]) -> list[int]:
        """For each i, the bit set of the numbers of columns that subsets of `terms[i:]` have."""
        mask, sizes = (2 << self.max_size) - 1, [1]
        for term in reversed(terms):
            sizes.append((sizes[-1] | sizes[-1] << self.widths[term]) & mask)
        return sizes[::-1]
