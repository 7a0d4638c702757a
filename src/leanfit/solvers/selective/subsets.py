"""The truncation set of best subset selection, at a fixed size or by a criterion.

Along a line every subset's RSS is a quadratic. One enumeration of the subsets builds the lower
envelope for each line and size; the selected subset is compared with those envelopes only.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from leanfit.errors import ConvergenceError
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, subroutine
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.selective.pivots import SelectionEvent, TruncationSet
from leanfit.solvers.selective.projection import project_out_column
from leanfit.solvers.selective.quadratics import (
    find_lowest,
    find_nonnegative_intervals,
    is_negative_somewhere,
    is_negligible,
)
from leanfit.solvers.subsets.problem import SubsetProblem, Terms

_MAX_WORK = 2**20 * 21**2  # every subset of 20 columns
_LINES_PER_TASK = 5  # in one task
_MAX_PIECES = 256
_MAX_POSITION = 1e7


@dataclass(frozen=True, eq=False)
class CriterionWeights:
    """A subset of size k scores scale[k]·RSS + penalty[k], in units of σ²; lower is better."""

    sizes: Array  # the candidate sizes; the other arrays match
    scale: Array
    penalty: Array
    drift: Array  # the score's derivative in the full model's RSS; 0 if that is constant


def can_enumerate(problem: SubsetProblem, max_size: int) -> bool:
    """Whether there are few enough subsets of up to `max_size` columns to enumerate."""
    widths = np.sort(np.diff(problem.terms.starts)[problem.structure.forced_count :])
    widths = widths[widths > 0]
    max_terms = np.searchsorted(widths.cumsum(), max_size - problem.forced_size, side="right")
    subsets = special.binom(len(widths), np.arange(max_terms + 1)).clip(max=_MAX_WORK).sum()
    return bool(subsets * max(problem.p + 1 - problem.forced_size, 21) ** 2 <= _MAX_WORK)


class SubsetEvent(SelectionEvent):
    """`y` and each of `lines` are in the coordinates of `problem.columns`, in units of σ."""

    is_cheap_in_full = True

    def __init__(
        self,
        problem: SubsetProblem,
        y: Array,
        lines: Array,
        size: int,
        rss: float,
        scores: CriterionWeights,
    ) -> None:
        columns, tolerances = problem.columns.values[:-1], problem.columns.noise[0] ** 2
        max_size = int(scores.sizes.max())
        is_candidate_size = np.isin(np.arange(max_size + 1), scores.sizes)

        def build_envelopes(part: Array) -> list[tuple[Array, Array]]:
            levels = np.empty((max_size + 1, problem.p + 1 + len(part), len(y)))
            levels[0] = np.vstack([columns, y, part])
            pieces = np.empty((len(part), max_size + 1, _MAX_PIECES + 1, 4))
            counts = np.zeros((len(part), max_size + 1), np.intp)
            _enumerate_subsets(
                levels,
                tolerances,
                problem.terms,
                problem.structure.forced_count,
                is_candidate_size,
                pieces,
                counts,
            )
            if counts.max() == _MAX_PIECES:
                raise ConvergenceError(
                    "The lower envelope of the subsets' RSS has too many pieces."
                )
            return list(zip(pieces[:, scores.sizes], counts[:, scores.sizes], strict=True))

        parts = np.array_split(lines, math.ceil(len(lines) / _LINES_PER_TASK))
        results = parallel_map(
            build_envelopes, parts, threaded=problem.p > 12, label="Rival subsets"
        )
        self.envelopes = [envelope for part in results for envelope in part]
        self.scores = scores
        self.size_index = int(np.searchsorted(scores.sizes, size))
        self.rss = rss

    def compute_truncation_set(self, line: int, low: float, high: float) -> TruncationSet:
        (pieces, counts), scores, size_index = self.envelopes[line], self.scores, self.size_index
        size_indices, piece = np.nonzero(np.arange(_MAX_PIECES) < counts[:, None])
        differences = pieces[size_indices, piece, :3] * scores.scale[size_indices, None]
        differences[:, 2] += (
            scores.penalty[size_indices]
            - scores.penalty[size_index]
            - scores.scale[size_index] * self.rss
        )
        is_distinct = np.array(
            [not is_negligible(*difference, 1 + self.rss) for difference in differences]
        )
        differences = differences[is_distinct]
        drift = (scores.drift[size_indices[is_distinct]] - scores.drift[size_index])[:, None]
        return lambda distance: find_nonnegative_intervals(
            differences - drift * [1.0, 2 * distance, 0.0]
        )


@kernel
def _enumerate_subsets(
    levels: Array,
    tolerances: Array,
    terms: Terms,
    forced: int,
    is_candidate_size: Array,
    pieces: Array,
    counts: Array,
) -> None:
    """Depth first. Level k holds the residuals of the columns, y and the lines on k columns."""
    starts, count, y = terms.starts, len(terms.starts) - 1, terms.starts[-1]
    coefs, squared_norms = np.empty(levels.shape[1]), np.empty(levels.shape[1])
    path, is_active = np.empty(count + 1, np.intp), np.zeros(count, np.bool_)
    scratch = np.empty((_MAX_PIECES + 1, 3))
    for vector in range(y, len(squared_norms)):
        squared_norms[vector] = 0.0
        for i in range(levels.shape[2]):
            squared_norms[vector] += levels[0, vector, i] ** 2
    depth = size = term = 0
    entered = True
    while True:
        if entered and size >= starts[forced] and is_candidate_size[size]:
            for line in range(len(pieces)):
                cross = 0.0
                for i in range(levels.shape[2]):
                    cross += levels[size, y, i] * levels[size, y + 1 + line, i]
                a, b, c = squared_norms[y + 1 + line], 2 * cross, squared_norms[y]
                if _is_below_envelope(a, b, c, pieces, line, size, counts[line, size]):
                    counts[line, size] = _insert_into_envelope(
                        a, b, c, pieces[line, size], counts[line, size], scratch
                    )
        entered = False
        if term == count or size + 1 == len(levels):
            if not depth or path[depth - 1] < forced:
                return
            depth -= 1
            term = path[depth]
            is_active[term] = False
            size -= starts[term + 1] - starts[term]
        elif size + starts[term + 1] - starts[term] < len(levels) and _may_enter(
            terms, is_active, term
        ):
            level, entered = size, True
            for column in range(starts[term], starts[term + 1]):
                entered = entered and project_out_column(
                    levels[level],
                    levels[level + 1],
                    column,
                    column + 1,
                    tolerances,
                    coefs,
                    squared_norms,
                )
                level += 1
            if entered:
                path[depth], is_active[term], size = term, True, level
                depth += 1
        term += 1


@subroutine
def _may_enter(terms: Terms, is_active: Array, term: int) -> bool:
    """Whether `term` has columns, and each of its parents that has columns is active."""
    for link in range(terms.parent_starts[term], terms.parent_starts[term + 1]):
        parent = terms.parents[link]
        if not is_active[parent] and terms.starts[parent + 1] > terms.starts[parent]:
            return False
    result: bool = terms.starts[term + 1] > terms.starts[term]
    return result


@subroutine
def _is_below_envelope(
    a: float, b: float, c: float, pieces: Array, line: int, size: int, count: int
) -> bool:
    """Whether a quadratic is anywhere below an envelope, whose rows are (a, b, c, end)."""
    start = -_MAX_POSITION
    for i in range(count):
        da, db = a - pieces[line, size, i, 0], b - pieces[line, size, i, 1]
        dc, stop = c - pieces[line, size, i, 2], pieces[line, size, i, 3]
        if is_negative_somewhere(da, db, dc, start, stop) and not is_negligible(da, db, dc, 1 + c):
            return True
        start = stop
    return count == 0


@subroutine
def _insert_into_envelope(
    a: float, b: float, c: float, pieces: Array, count: int, quadratics: Array
) -> int:
    """Rebuild an envelope with one more quadratic; return how many pieces it has."""
    if count == _MAX_PIECES:
        return count
    pieces[count, 0], pieces[count, 1], pieces[count, 2] = a, b, c
    for i in range(count + 1):
        for power in range(3):
            quadratics[i, power] = pieces[i, power]
    u, piece_count, last = -_MAX_POSITION, 0, -1
    while u < _MAX_POSITION and piece_count < _MAX_PIECES:
        best, u = find_lowest(quadratics, count + 1, u)
        if best != last:
            piece_count += 1
        for power in range(3):
            pieces[piece_count - 1, power] = quadratics[best, power]
        pieces[piece_count - 1, 3], last = min(u, _MAX_POSITION), best
    return piece_count
