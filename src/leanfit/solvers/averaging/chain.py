"""Metropolis chains over models. A step flips one term, or swaps two; both are symmetric."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel, subroutine
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.averaging.space import ModelSpace
from leanfit.solvers.averaging.tree import GaussianScoring
from leanfit.solvers.vectors import add_scaled_row, dot_rows

NO_TERM = -1
_SWAP_PROBABILITY = 0.25


@subroutine
def propose_move(
    space: ModelSpace, order: Array, count: int, size: int, uniforms: Array
) -> tuple[int, int]:
    """The positions in `order` of a term to drop and one to add; NO_TERM for an infeasible move.

    The model's terms are `order[:count]`, and it has `size` columns.
    """
    starts, parent_starts, parents, max_size = space
    dropped = added = NO_TERM
    if uniforms[0] >= _SWAP_PROBABILITY:
        position = int(uniforms[1] * len(order))
        dropped, added = (position, NO_TERM) if position < count else (NO_TERM, position)
    elif 0 < count < len(order):
        dropped, added = int(uniforms[1] * count), count + int(uniforms[2] * (len(order) - count))
    is_feasible = True
    if dropped != NO_TERM:
        size -= starts[order[dropped] + 1] - starts[order[dropped]]
        for i in range(count if len(parents) else 0):
            for index in range(parent_starts[order[i]], parent_starts[order[i] + 1]):
                is_feasible &= parents[index] != order[dropped]
    if added != NO_TERM:
        term = order[added]
        size += starts[term + 1] - starts[term]
        for index in range(parent_starts[term], parent_starts[term + 1]):
            is_present = False
            for i in range(count):
                is_present |= order[i] == parents[index] and i != dropped
            is_feasible &= is_present
    return (dropped, added) if is_feasible and size <= max_size else (NO_TERM, NO_TERM)


@subroutine
def apply_move(order: Array, count: int, dropped: int, added: int) -> int:
    """Update `order`, and return the new number of terms."""
    if dropped == NO_TERM:
        dropped, count = count, count + 1
    elif added == NO_TERM:
        added = count = count - 1
    order[dropped], order[added] = order[added], order[dropped]
    return count


class Chain(ABC):
    """It starts from the forced terms alone."""

    def __init__(self, space: ModelSpace, generator: np.random.Generator) -> None:
        self.space, self.generator = space, generator
        self.order, self.count = np.arange(space.term_count), 0

    def draw_models(self, draw_count: int) -> Array:
        """The model after each sweep, which has one step for each term."""
        models = np.full((draw_count, self.space.max_size), -1, np.int32)
        batch_size = max(self.batch_step_count // len(self.order), 1)
        for start in range(0, draw_count, batch_size):
            check_interrupted()
            batch = models[start : start + batch_size]
            self._run_sweeps(self.generator.random((len(batch), len(self.order), 4)), batch)
        return models

    @property
    def batch_step_count(self) -> int:
        """The number of steps between checks for Ctrl-C."""
        return 2**12

    @abstractmethod
    def _run_sweeps(self, uniforms: Array, models: Array) -> None:
        """Fill `models`, from `uniforms` of shape (sweeps, steps, 4)."""


class CallbackChain(Chain):
    """`compute_log_weight` takes a model's columns."""

    def __init__(
        self, space: ModelSpace, generator: np.random.Generator,
        compute_log_weight: Callable[[Array], float],
    ) -> None:  # fmt: skip
        super().__init__(space, generator)
        self.compute_log_weight = compute_log_weight

    def _run_sweeps(self, uniforms: Array, models: Array) -> None:
        columns = self.space.get_columns(self.order[: self.count])
        log_weight = self.compute_log_weight(columns)
        for model, sweep in zip(models, uniforms, strict=True):
            for step in sweep:
                move = propose_move(self.space, self.order, self.count, len(columns), step)
                if move == (NO_TERM, NO_TERM):
                    continue
                order = self.order.copy()
                count = apply_move(order, self.count, *move)
                proposal = self.space.get_columns(order[:count])
                proposed = self.compute_log_weight(proposal)
                if math.log1p(-step[3]) < proposed - log_weight:
                    self.order, self.count, columns, log_weight = order, count, proposal, proposed
            model[: len(columns)] = columns


class GaussianChain(Chain):
    """`values` has the rows of a square root of the Gram matrix of [X y]."""

    def __init__(
        self, space: ModelSpace, generator: np.random.Generator, values: Array,
        scoring: GaussianScoring,
    ) -> None:  # fmt: skip
        super().__init__(space, generator)
        self.values, self.scoring = values, scoring
        self.basis = np.empty((space.max_size + 1, values.shape[1]))
        self.factor = np.empty((space.max_size + 1, space.max_size + 1))
        self.columns = np.empty(space.max_size + 1, np.intp)

    @property
    def batch_step_count(self) -> int:
        return min(2**28 // self.basis.size, 2**16)

    def _run_sweeps(self, uniforms: Array, models: Array) -> None:
        workspace = self.basis, self.factor, self.columns
        self.count = _run_gaussian_sweeps(
            self.space, self.scoring, self.values, *workspace, self.order, self.count, uniforms,
            models,
        )  # fmt: skip
        models.view(np.uint32).sort(axis=1)  # as unsigned, so that the padding stays last


# The QR factorization of a model: row i of `basis` is an orthonormal vector, and row i of `factor`
# has the coordinates of `columns[i]`. The last rows hold the residual and the coordinates of y.


@subroutine
def _append_columns(
    values: Array, basis: Array, factor: Array, columns: Array, size: int, start: int, stop: int
) -> int:
    """Gram-Schmidt, repeated where it cancels digits. Returns the new size."""
    last, rows = len(basis) - 1, basis.shape[1]
    for column in range(start, stop):
        for k in range(rows):
            basis[size, k] = values[column, k]
        for i in range(size):
            factor[size, i] = 0.0
        square = 1.0
        for _ in range(2):
            for i in range(size):
                projection = dot_rows(basis, size, basis, i, 0, rows)
                factor[size, i] += projection
                add_scaled_row(basis, size, -projection, basis, i, 0, rows)
            square = dot_rows(basis, size, basis, size, 0, rows)
            if square > 0.25:
                break
        factor[size, size], columns[size] = np.sqrt(square), column
        scale = 1 / np.sqrt(square) if square > 1e-60 else 0.0
        for k in range(rows):
            basis[size, k] *= scale
        factor[last, size] = dot_rows(basis, last, basis, size, 0, rows)
        add_scaled_row(basis, last, -factor[last, size], basis, size, 0, rows)
        size += 1
    return size


@subroutine
def _remove_columns(
    basis: Array, factor: Array, columns: Array, size: int, start: int, stop: int
) -> int:
    """Restore the triangle by Givens rotations. Returns the new size."""
    last, rows = len(basis) - 1, basis.shape[1]
    for position in range(size - 1, -1, -1):
        if not start <= columns[position] < stop:
            continue
        size -= 1
        for i in range(position, size):
            a, b = factor[i + 1, i], factor[i + 1, i + 1]
            norm = np.sqrt(a * a + b * b)
            cosine, sine = a / norm, b / norm
            for row in range(i + 1, size + 2):
                k = row if row <= size else last
                a, b = factor[k, i], factor[k, i + 1]
                factor[k, i], factor[k, i + 1] = cosine * a + sine * b, cosine * b - sine * a
            for k in range(rows):
                a, b = basis[i, k], basis[i + 1, k]
                basis[i, k], basis[i + 1, k] = cosine * a + sine * b, cosine * b - sine * a
            for k in range(i + 1):
                factor[i, k] = factor[i + 1, k]
            columns[i] = columns[i + 1]
        add_scaled_row(basis, last, factor[last, size], basis, size, 0, rows)
    return size


@non_allocating_kernel
def _run_gaussian_sweeps(
    space: ModelSpace, scoring: GaussianScoring, values: Array, basis: Array, factor: Array,
    columns: Array, order: Array, count: int, uniforms: Array, models: Array,
) -> int:  # fmt: skip
    """A rejected move is undone by the inverse update. Returns the new number of terms."""
    starts, last, rows = space.starts, len(basis) - 1, basis.shape[1]
    zero = int(np.intp(0))  # a literal would compile each subroutine a second time
    for sweep in range(len(models)):
        for k in range(rows):  # each sweep factorizes anew, so rounding errors do not accumulate
            basis[last, k] = values[-1, k]
        size = _append_columns(values, basis, factor, columns, zero, zero, starts[0])
        for term in order[:count]:
            size = _append_columns(
                values, basis, factor, columns, size, starts[term], starts[term + 1]
            )
        rss = max(dot_rows(basis, last, basis, last, 0, rows), scoring.rss_floor)
        for step in uniforms[sweep]:
            dropped, added = propose_move(space, order, count, size, step)
            if dropped == NO_TERM and added == NO_TERM:
                continue
            drop_start = drop_stop = add_start = add_stop = zero
            if dropped != NO_TERM:
                drop_start, drop_stop = starts[order[dropped]], starts[order[dropped] + 1]
            if added != NO_TERM:
                add_start, add_stop = starts[order[added]], starts[order[added] + 1]
            kept = _remove_columns(basis, factor, columns, size, drop_start, drop_stop)
            new_size = _append_columns(values, basis, factor, columns, kept, add_start, add_stop)
            new_rss = max(dot_rows(basis, last, basis, last, 0, rows), scoring.rss_floor)
            log_ratio = scoring.log_priors[new_size] - scoring.log_priors[size]
            is_accepted = np.log1p(-step[3]) < log_ratio - 0.5 * scoring.n * np.log(new_rss / rss)
            for i in range(kept, new_size):
                is_accepted &= factor[i, i] > scoring.thresholds[columns[i]]
            if is_accepted:
                count, size, rss = apply_move(order, count, dropped, added), new_size, new_rss
            else:
                _remove_columns(basis, factor, columns, new_size, add_start, add_stop)
                _append_columns(values, basis, factor, columns, kept, drop_start, drop_stop)
        for i in range(size):
            models[sweep, i] = columns[i]
    return count
