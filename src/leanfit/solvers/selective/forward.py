"""The truncation set of forward stepwise selection.

At each step every term's score is a quadratic in the position, so the entering term changes only
where another score crosses its own. From there the search is repeated, but only until its active
set equals that of the previous path.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, subroutine
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.selective.pivots import HomotopyEvent
from leanfit.solvers.selective.qr_state import (
    QRState,
    add_columns,
    build_qr_state,
    compute_rss_decrease,
)
from leanfit.solvers.selective.quadratics import find_lowest
from leanfit.solvers.subsets.problem import SubsetProblem, Terms

_WORK_PER_CALL = 5e6  # terms to score before returning to Python


class ForwardSearchSpec(NamedTuple):
    """A model of k columns scores RSS·scale[k] + penalty[k], in units of σ²; lower is better."""

    scale: Array
    penalty: Array
    forced: int  # this many terms enter first
    max_size: int  # a term that would make the model larger is not a candidate
    stop_size: int  # the search stops before the first entering term that would exceed this
    keep_signs: bool  # whether to stop at any change in the order or signs of entry


class _ForwardPath(NamedTuple):
    """The search at one position, by step. Its last step is the one that stopped it."""

    entering: Array  # the term that enters
    sizes: Array  # the model's size before the step
    breakpoints: Array  # the position at which another term enters instead


class ForwardEvent(HomotopyEvent):
    """`y` and each of `lines` are in the coordinates of `problem.columns`, in units of σ."""

    def __init__(
        self,
        problem: SubsetProblem,
        is_selected: Array,
        y: Array,
        lines: Array,
        search: ForwardSearchSpec,
    ) -> None:
        self.state, basis = build_qr_state(problem, is_selected, y)
        self.terms, self.search, self.lines = problem.terms, search, lines @ basis
        self.threaded = self.state.vectors.size > 2000
        self.is_cheap_in_full = search.keep_signs

    def trace_intervals(self, line: int, direction: float, max_distance: float) -> Array:
        state, u, batches = self.state.with_line(direction * self.lines[line]), 0.0, []
        while u < max_distance:
            check_interrupted()
            intervals = np.empty((1000, 2))
            count, u = _trace_breakpoints(
                state, self.terms, self.search, u, max_distance, intervals
            )
            batches.append(intervals[:count])
        return np.concatenate(batches)


@kernel
def _trace_breakpoints(
    state: QRState,
    terms: Terms,
    search: ForwardSearchSpec,
    u: float,
    max_distance: float,
    intervals: Array,
) -> tuple[int, float]:
    """Fill `intervals` with parts of the truncation set; return their count and the next `u`."""
    count, max_steps = len(terms.starts) - 1, state.rank + 1
    path = _ForwardPath(
        np.zeros(max_steps, np.intp), np.zeros(max_steps, np.intp), np.zeros(max_steps)
    )
    scratch = np.empty(count, np.bool_), np.empty((count, 3)), np.empty((count, 2), np.intp)
    previous_step = np.full(count, max_steps)  # at which each term entered on the previous path
    steps, interval_count, work, is_same_model = 1, 0, 0, False
    step: Any  # a NumPy integer, or Numba would compile the callees again for a literal 0
    while u < max_distance and interval_count < len(intervals) and work < _WORK_PER_CALL:
        step = merge_step = 0
        while True:
            if step == merge_step:  # same active set as the previous path: skip valid steps
                while step < steps and path.breakpoints[step] > u:
                    step += 1
                if step >= steps:
                    break
                merge_step = step
            size, work = path.sizes[step], work + count
            term, width, path.breakpoints[step] = _select_next_term(
                state, terms, search, path, step, u, scratch
            )
            is_within_size = 0 < width <= search.stop_size - size
            if not (
                is_within_size
                and add_columns(state, terms.starts[term], terms.starts[term + 1], size)
            ):
                steps, is_same_model = step + 1, not is_within_size and size == state.rank
                break
            path.entering[step], path.sizes[step + 1] = term, size + width
            step, merge_step = step + 1, max(merge_step, previous_step[term] + 1)
        stop = path.breakpoints[steps - 1]
        previous_step.fill(max_steps)
        for step in range(steps - 1):
            stop, previous_step[path.entering[step]] = min(stop, path.breakpoints[step]), step
        if is_same_model:
            intervals[interval_count, 0], intervals[interval_count, 1] = u, stop
            interval_count += 1
        u = math.inf if search.keep_signs else stop
    return interval_count, u


@subroutine
def _select_next_term(
    state: QRState, terms: Terms, search: ForwardSearchSpec, path: _ForwardPath, step: int,
    u: float, scratch: tuple[Array, Array, Array],
) -> tuple[int, int, float]:  # fmt: skip
    """The term that enters just past `u`, its width (0 if none), and the next breakpoint."""
    (is_excluded, quadratics, candidates), size, sums = scratch, path.sizes[step], state.sums
    if size == search.stop_size:
        return 0, 0, math.inf
    is_excluded.fill(False)  # terms that are active or linearly dependent
    for earlier in range(step):
        is_excluded[path.entering[earlier]] = True
    candidate_count = 0
    for term in range(len(is_excluded)):
        is_eligible = not is_excluded[term]
        for link in range(terms.parent_starts[term], terms.parent_starts[term + 1]):
            is_eligible = is_eligible and is_excluded[terms.parents[link]]
        if not is_eligible:
            continue
        first, stop = terms.starts[term], terms.starts[term + 1]
        if stop == first + 1:
            square, value, slope = sums[size, 0, first], sums[size, 1, first], sums[size, 2, first]
            a = slope**2
            b = 2 * slope * value
            c = value**2
            width = int(square > state.tolerances[first])
        else:
            square, (a, b, c, width) = 1.0, compute_rss_decrease(state, first, stop, size)
        is_excluded[term] = not width
        if width and size + width <= search.max_size:
            # The part common to all terms is omitted, so columns compare by RSS decrease.
            scale = search.scale[size + width]
            extra, gain_factor = scale - search.scale[size + 1], scale / square
            quadratics[candidate_count, 0] = extra * sums[size, 2, -1] - gain_factor * a
            quadratics[candidate_count, 1] = extra * 2 * sums[size, 2, -2] - gain_factor * b
            quadratics[candidate_count, 2] = (
                extra * sums[size, 1, -2] - gain_factor * c + search.penalty[size + width]
            )
            candidates[candidate_count, 0], candidates[candidate_count, 1] = term, width
            candidate_count += 1
            if term < search.forced:
                return term, width, math.inf
    if not candidate_count:
        return 0, 0, math.inf
    best, next_breakpoint = find_lowest(quadratics, candidate_count, u)
    term, width = candidates[best, 0], candidates[best, 1]
    first = terms.starts[term]
    if search.keep_signs and terms.starts[term + 1] == first + 1:
        sign_change = -sums[size, 1, first] / sums[size, 2, first]
        if u < sign_change < next_breakpoint:
            next_breakpoint = sign_change
    return term, width, next_breakpoint
