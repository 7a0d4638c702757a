"""Stepwise search on the deviance. A move is fitted only if its bound lets it win."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map, progress_bar
from leanfit.solvers.submodels.bounds import bound_additions, bound_deletions
from leanfit.solvers.submodels.fitter import BATCH_ENTRIES, SubmodelFitter, WarmStart
from leanfit.solvers.submodels.terms import Submodel, TermTable

_BATCHES_PER_ROUND = 4


class _Move(NamedTuple):
    term: int
    model: Array  # the independent columns after the move
    bound: float
    estimate: float  # of the deviance
    start: WarmStart


@dataclass(frozen=True, eq=False)
class StepwiseSearch:
    """A model's score is `transform(deviance) + penalties[size]`; `transform` is increasing."""

    fitter: SubmodelFitter
    direction: str
    transform: Callable[[Array], Array]
    penalties: Array
    max_size: int  # no addition may exceed it
    stop_size: int | None = None  # a forward or backward search may stop here

    @cached_property
    def table(self) -> TermTable:
        return TermTable(self.fitter)

    def run(self) -> list[Submodel]:
        """The models in the order visited."""
        path: list[Submodel] = []
        total = self.fitter.problem.p if self.direction == "backward" else self.max_size
        with progress_bar("Stepping", total) as advance:
            for model in self.iterate_models():
                change = abs(len(model.columns) - len((path[-1] if path else model).columns))
                advance(change)
                if path and not change:  # deleting an aliased term leaves the fit unchanged
                    path.pop()
                path.append(model)
        return path

    def iterate_models(self) -> Iterator[Submodel]:
        fitter, table = self.fitter, self.table
        terms = list(range(len(table.columns)) if self.direction == "backward" else table.forced)
        fits = fitter.fit_models(fitter.find_independent(table.get_columns(terms))[None], [None])
        yield (model := Submodel.from_fits(fitter, fits, 0))
        while not self._has_reached_stop_size(model) and (step := self._step(terms, model)):
            term, model = step
            terms = [other for other in terms if other != term] if term in terms else [*terms, term]
            yield model

    def _has_reached_stop_size(self, model: Submodel) -> bool:
        if self.stop_size is None or self.direction == "both":
            return False
        size = len(model.columns)
        return size >= self.stop_size if self.direction == "forward" else size <= self.stop_size

    def _step(self, terms: list[int], current: Submodel) -> tuple[int, Submodel] | None:
        """The term to add or delete and the resulting model, or None at the end."""
        size, moves = len(current.columns), []
        if self.direction != "forward":
            moves = list(self._list_deletions(terms, current))
            if aliased := [move for move in moves if len(move.model) == size]:
                return self._fit_moves(aliased[:1])[0]
        is_perfect = current.deviance <= self.fitter.get_tie_tolerance(0.0)
        if self.direction != "backward" and size < self.max_size and not is_perfect:
            moves += self._list_additions(terms, current)
        best = self._find_best_move(moves, current if self.direction == "both" else None)
        return None if best is None or best[1] is current else best

    def _list_deletions(self, terms: list[int], current: Submodel) -> Iterator[_Move]:
        """The last term comes first, since it leaves first in a tie."""
        fitter, table = self.fitter, self.table
        required = set(table.forced).union(*(table.parents[term] for term in terms))
        if not (optional := sorted(set(terms) - required, reverse=True)):
            return
        columns, deletions = table.get_columns(terms), bound_deletions(fitter, current.fit)
        owners = fitter.problem.terms.term_indices[columns]
        positions = {column: i for i, column in enumerate(current.fit.indices[0].tolist())}
        for term in optional:
            model = fitter.find_independent(columns[owners != term])
            bound = estimate = current.deviance
            start = current.fit.get_warm_start(0)
            # An aliased column may replace a deleted one, and then the bound does not hold.
            if len(model) < len(current.columns) and positions.keys() >= set(model.tolist()):
                position = next(positions[j] for j in table.columns[term] if j in positions)
                bound, start = deletions.bounds[0, position], deletions.get_warm_start(0, position)
                estimate += deletions.statistics[0, position]
            yield _Move(term, model, bound, estimate, start)

    def _list_additions(self, terms: list[int], current: Submodel) -> list[_Move]:
        """A term that adds no rank is not offered, and does not block its interactions."""
        fitter, table, size = self.fitter, self.table, len(current.columns)
        columns, present = current.fit.indices[0, :size], set(terms)
        for parent in sorted(frozenset().union(*table.parents) - present):
            extended = np.append(columns, table.get_columns([parent]))
            if table.parents[parent] <= present and len(fitter.find_independent(extended)) == size:
                present.add(parent)

        def list_group(group: list[int]) -> list[_Move]:
            additions, moves = bound_additions(fitter, current.fit, table.get_columns(group)), []
            positions = accumulate((len(table.columns[term]) for term in group), initial=0)
            for term, position in zip(group, positions, strict=False):
                model, bound = (
                    np.append(columns, table.columns[term]),
                    additions.bounds[0, position],
                )
                if bound == -np.inf:  # any other bound shows that the columns are independent
                    model = fitter.find_independent(model)
                if size < len(model) <= self.max_size:
                    estimate = current.deviance - additions.statistics[0, position]
                    start = additions.get_warm_start(0, position)
                    moves.append(_Move(term, model, max(bound, 0.0), estimate, start))
            return moves

        eligible = [
            term
            for term, parents in enumerate(table.parents)
            if term not in present and parents <= present and table.columns[term]
        ]
        is_threaded = len(fitter.y) * size > BATCH_ENTRIES // 16
        groups = parallel_map(list_group, table.split_groups(eligible, size), threaded=is_threaded)
        return [move for group in groups for move in group]

    def _find_best_move(
        self, moves: list[_Move], current: Submodel | None
    ) -> tuple[int, Submodel] | None:
        """`current` competes too, if given. Ties go to the smaller model, then the earlier move."""
        sizes = np.array([len(move.model) for move in moves], np.intp)
        floors = self._compute_scores(np.array([move.bound for move in moves]), sizes)
        estimates = self._compute_scores(np.array([move.estimate for move in moves]), sizes)
        fitted = {} if current is None else {-1: (-1, current)}
        pending, count = np.argsort(estimates, kind="stable"), 1
        while True:
            if fitted:
                models = [model for _, model in fitted.values()]
                deviances = np.array([model.deviance for model in models])
                fitted_sizes = np.array([len(model.columns) for model in models])
                tolerance = self.fitter.get_tie_tolerance(deviances.min())
                threshold = np.nanmin(self._compute_scores(deviances + tolerance, fitted_sizes))
                pending = pending[floors[pending] <= threshold]
            if not len(pending):
                break
            chosen, pending = pending[:count].tolist(), pending[count:]
            for index, step in zip(
                chosen, self._fit_moves([moves[i] for i in chosen]), strict=True
            ):
                if not np.isnan(step[1].deviance):
                    fitted[index] = step
            count = _BATCHES_PER_ROUND * self.fitter.get_batch_size(int(sizes.max()))
        if not fitted:
            return None
        is_tied = self._compute_scores(deviances, fitted_sizes) <= threshold
        tied = [
            (size, i) for size, i, tie in zip(fitted_sizes, fitted, is_tied, strict=True) if tie
        ]
        return fitted[min(tied)[1]]

    def _compute_scores(self, deviances: Array, sizes: Array) -> Array:
        return np.asarray(self.transform(deviances) + self.penalties[sizes])

    def _fit_moves(self, moves: list[_Move]) -> list[tuple[int, Submodel]]:
        fitter, models = self.fitter, [move.model for move in moves]

        def fit_batch(rows: list[int]) -> dict[int, Submodel]:
            batch = np.array([models[row] for row in rows])
            fits = fitter.fit_models(batch, [moves[row].start for row in rows])
            return {row: Submodel.from_fits(fitter, fits, i) for i, row in enumerate(rows)}

        batches = fitter.split_batches([len(model) for model in models])
        is_threaded = len(fitter.y) * sum(map(len, models)) > BATCH_ENTRIES
        results = parallel_map(fit_batch, batches, threaded=is_threaded)
        fitted = {row: model for result in results for row, model in result.items()}
        return [(move.term, fitted[row]) for row, move in enumerate(moves)]
