"""The elastic net, MCP or SCAD on the Euclidean norms of blocks of coefficients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leanfit.penalties.concave import compute_slope_decrease, compute_value_decrease
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel
from leanfit.solvers.blockwise.free_blocks import (
    CURVATURE,
    DECAY,
    KNOT,
    L1,
    L2,
    VIOLATION,
    screen_blocks,
)
from leanfit.solvers.vectors import dot_rows

NO_VALUES = np.empty(0)
# Of the target KKT violation to the lasso's. Each digit costs more here, so the margin is smaller.
TOLERANCE_FACTOR = 4
MAX_DEGREE = 4  # of the polynomial that extrapolates a path


class BlockPenalty(NamedTuple):
    """Σ l1 ‖β‖ + l2 ‖β‖² / 2 over the blocks β = coefs.ravel()[starts[b] : starts[b + 1]].

    With `decays`, the slope l1 falls to zero at that rate once the norm exceeds the knot.
    """

    starts: Array  # (blocks + 1,)
    l1: Array
    l2: Array
    knots: Array = NO_VALUES
    decays: Array = NO_VALUES

    @property
    def is_concave(self) -> bool:
        return len(self.decays) > 0

    def multiply(self, lam: float) -> BlockPenalty:
        starts, l1, l2, knots, decays = self
        return BlockPenalty(starts, lam * l1, lam * l2, lam * knots, decays)

    def scale_values(self, factor: float) -> BlockPenalty:
        """The penalty whose value is `factor` times this one's."""
        starts, l1, l2, knots, decays = self
        return BlockPenalty(starts, factor * l1, factor * l2, knots, factor * decays)

    def scale_decays(self, factors: Array | float) -> BlockPenalty:
        """The penalty whose slope at a norm is this one's at `factors` times that norm."""
        return self._replace(knots=self.knots / factors, decays=self.decays * factors)

    def select_blocks(self, mask: Array) -> tuple[BlockPenalty, Array]:
        """The penalty on the blocks in `mask`, and the indices of their coefficients."""
        return self.take_blocks(mask.nonzero()[0])

    def take_blocks(self, blocks: Array) -> tuple[BlockPenalty, Array]:
        """As `select_blocks`, for their indices."""
        starts, indices = take_ranges(self.starts, blocks)
        weights = [values[blocks] if len(values) else values for values in self[1:]]
        return BlockPenalty(starts, *weights), indices

    def sum_blocks(self, values: Array) -> Array:
        return np.add.reduceat(values.ravel(), self.starts[:-1])

    def find_nonzero_blocks(self, coefs: Array) -> Array:
        """A mask of the blocks, along the last axis of flattened `coefs`."""
        if coefs.shape[-1] == len(self.l1):
            return np.asarray(coefs != 0)
        return np.logical_or.reduceat(coefs != 0, self.starts[:-1], axis=-1)

    def expand_blocks(self, values: Array, coefs: Array) -> Array:
        """One value for each block, repeated to the shape of `coefs`."""
        return values.repeat(self.starts[1:] - self.starts[:-1]).reshape(coefs.shape)

    def compute_value(self, coefs: Array) -> float:
        squares = self.sum_blocks(coefs * coefs)
        norms = np.sqrt(squares)
        value = self.l1 @ norms + self.l2 @ squares / 2
        if self.is_concave:
            value -= compute_value_decrease(norms, self.l1, self.knots, self.decays).sum()
        return float(value)

    def compute_slopes(self, coefs: Array) -> Array:
        """The derivative of each block's l1 term in its norm."""
        if not self.is_concave:
            return self.l1
        norms = np.sqrt(self.sum_blocks(coefs * coefs))
        return np.asarray(self.l1 - compute_slope_decrease(norms, self.l1, self.knots, self.decays))

    def compute_hessian(self, coefs: Array) -> tuple[Array, Array, Array]:
        """Each block's direction, and the Hessian's eigenvalues along and across it.

        A zero block must be unpenalized or have no l1 term.
        """
        norms = np.maximum(np.sqrt(self.sum_blocks(coefs * coefs)), 1e-300)
        slopes, radial = self.compute_slopes(coefs), self.l2
        if self.is_concave:
            radial = radial - self.decays * ((slopes < self.l1) & (slopes > 0))
        return coefs / self.expand_blocks(norms, coefs), radial, self.l2 + slopes / norms

    def compute_violations(self, neg_gradient: Array, coefs: Array) -> Array:
        """Each block's distance from `neg_gradient` to the subdifferential of the penalty."""
        return self.screen_blocks(neg_gradient, coefs, 1.0)[0]

    def screen_blocks(self, neg_gradient: Array, coefs: Array, ratio: float) -> tuple[Array, Array]:
        """The violations, and a mask of the blocks that are nonzero or have a gradient's norm of
        at least `ratio` times l1.
        """
        table, is_free = self.make_table(), np.zeros(len(self.l1), bool)
        screen_blocks(neg_gradient.ravel(), coefs.ravel(), self.starts, table, is_free, ratio)
        return table[:, VIOLATION], is_free

    def make_table(self, curvatures: Array | float = 0.0) -> Array:
        """The kernels' form. A curvature bounds a block's largest eigenvalue, or is 0."""
        table = np.zeros((len(self.l1), VIOLATION + 1))
        table[:, L1], table[:, L2], table[:, CURVATURE] = self.l1, self.l2, curvatures
        if self.is_concave:
            table[:, KNOT], table[:, DECAY] = self.knots, self.decays
        return table


def take_ranges(starts: Array, selected: Array) -> tuple[Array, Array]:
    """Concatenate the `selected` ranges between consecutive `starts`: new starts, and indices."""
    firsts, new_starts = starts[selected], np.zeros(len(selected) + 1, np.intp)
    sizes = starts[selected + 1] - firsts
    sizes.cumsum(out=new_starts[1:])
    return new_starts, (firsts - new_starts[:-1]).repeat(sizes) + np.arange(new_starts[-1])


def extrapolate_path(
    history: Sequence[tuple[float, Array]], lam: float, penalty: BlockPenalty
) -> Array:
    """`extrapolate_rows` for pairs of a λ and its solution."""
    lams, coefs = map(np.array, zip(*history, strict=True))
    guess, rows = coefs[-1].copy(), coefs.reshape(len(coefs), -1)
    extrapolate_rows(np.append(lams, lam), rows, len(rows), *penalty[:2], guess.ravel())
    return np.asarray(guess)


@kernel
def extrapolate_rows(
    lams: Array, coefs: Array, row: int, starts: Array, l1: Array, guess: Array
) -> None:
    """Move `guess` from the solution before `row` to the polynomial through the last few.

    The degree rises while the terms shrink. A block that would reverse its direction becomes zero.
    """
    count, size, last = min(row, MAX_DEGREE + 1), len(guess), row - 1
    differences, factor, previous_square = np.empty((count, size)), 1.0, np.inf
    for i in range(count):
        for e in range(size):
            differences[i, e] = coefs[last - i, e]
    for degree in range(1, count):
        for i in range(count - degree):
            inverse_gap = lams[last] / (lams[last - i] - lams[last - i - degree])
            for e in range(size):
                differences[i, e] = (differences[i, e] - differences[i + 1, e]) * inverse_gap
        factor *= (lams[row] - lams[row - degree]) / lams[last]
        square = factor * factor * dot_rows(differences, 0, differences, 0, 0, size)
        if not square < previous_square / 8:  # as it is not if two λ values are equal
            break
        for e in range(size):
            guess[e] += factor * differences[0, e]
        previous_square = square
    for b in range(len(l1)):
        alignment = 0.0
        for e in range(starts[b], starts[b + 1]):
            alignment += guess[e] * coefs[last, e]
        if l1[b] and not alignment > 0:
            for e in range(starts[b], starts[b + 1]):
                guess[e] = 0.0
