"""A Householder QR of the columns, y and a line, which forward search can reorder cheaply.

Reflections are applied in place as columns enter. After `size` have entered, the coordinates from
`size` on are residuals, which later reflections preserve, so backtracking costs nothing. Swapping
two steps changes only the coordinates between them.
"""

import math
from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, subroutine
from leanfit.solvers.moments import compute_r_factor
from leanfit.solvers.subsets.problem import SubsetProblem
from leanfit.solvers.vectors import add_scaled_row, dot_rows


class QRState(NamedTuple):
    """The first `rank` coordinates span the selected columns.

    The next rows hold the orthogonal complement, in a separate basis for each term. The last row
    holds each vector's product with the part of y in that complement.
    """

    vectors: Array  # coordinates by (the columns, y, the line)
    sums: Array  # [size]: each vector's residual product with itself, with y and with the line
    tolerances: Array  # each column's squared norm at rounding level
    is_selected: Array  # a boolean mask of the columns
    rank: int

    def with_line(self, line: Array) -> QRState:
        """A mutable copy, with `line` given in the basis of the selected columns."""
        state = self._replace(vectors=self.vectors.copy(), sums=self.sums.copy())
        state.vectors[: self.rank, -1] = line
        _update_sums(state, 0, self.rank)
        return state


def build_qr_state(problem: SubsetProblem, is_selected: Array, y: Array) -> tuple[QRState, Array]:
    """The state with a zero line, and an orthonormal basis of the selected columns."""
    columns, starts = problem.columns.values[:-1].T, problem.terms.starts
    basis = np.linalg.qr(columns[:, is_selected])[0]
    rank, widths = basis.shape[1], np.diff(starts)
    residuals = np.column_stack([columns, y, np.zeros_like(y)])
    vectors = np.zeros((rank + widths.max() + 1, problem.p + 2))
    vectors[:rank] = basis.T @ residuals
    residuals -= basis @ vectors[:rank]
    residuals[:, np.flatnonzero(is_selected)] = 0
    sums = np.zeros((rank + 1, 3, problem.p + 2))
    sums[rank, 0] = np.einsum("ij,ij->j", residuals, residuals)
    sums[rank, 1] = vectors[-1] = residuals[:, -2] @ residuals
    for term in np.flatnonzero(widths > 1):
        term_columns = slice(starts[term], starts[term + 1])
        factor = compute_r_factor(residuals[:, term_columns])
        vectors[rank : rank + len(factor), term_columns] = factor
    return QRState(vectors, sums, problem.columns.noise[0] ** 2, is_selected, rank), basis


@subroutine
def add_columns(state: QRState, first: int, stop: int, size: int) -> bool:
    """Reflect columns `first` to `stop` onto the next axes; False if one is new but unselected."""
    vectors, products = state.vectors, np.empty(state.vectors.shape[1])
    for column in range(first, stop):
        if state.sums[size, 0, column] <= state.tolerances[column]:
            continue
        if not state.is_selected[column]:
            return False
        end = state.rank
        while vectors[end - 1, column] == 0:
            end -= 1
        if end > size + 1:
            diagonal = -math.copysign(math.sqrt(state.sums[size, 0, column]), vectors[size, column])
            vectors[size, column] -= diagonal
            scale = 1 / (diagonal * vectors[size, column])
            products.fill(0)
            for i in range(size, end):
                reflector_entry = vectors[i, column] * scale
                for j in range(len(products)):
                    products[j] += reflector_entry * vectors[i, j]
            for i in range(size, end):
                reflector_entry = vectors[i, column]
                for j in range(len(products)):
                    vectors[i, j] += reflector_entry * products[j]
                vectors[i, column] = diagonal if i == size else 0.0
            _update_sums(state, size, end)
        size += 1
    return True


@kernel
def _update_sums(state: QRState, start: int, end: int) -> None:
    """Recompute the suffix sums from `start` to `end`, by addition only, to avoid cancellation."""
    vectors, sums = state.vectors, state.sums
    for i in range(end - 1, start - 1, -1):
        row, y, line = vectors[i], vectors[i, -2], vectors[i, -1]
        for kind in range(3):
            next_sums = sums[i + 1, kind]
            current_sums = sums[i, kind]
            other = y if kind == 1 else line
            for j in range(len(row)):
                current_sums[j] = next_sums[j] + row[j] * (other if kind else row[j])


@subroutine
def compute_rss_decrease(
    state: QRState, first: int, stop: int, size: int
) -> tuple[float, float, float, int]:
    """The RSS decrease, as a quadratic, if columns `first` to `stop` entered, and their rank."""
    vectors = state.vectors
    row_count = min(state.rank + stop - first, len(vectors) - 1)
    basis = np.empty((stop - first, row_count + 1))  # orthonormal; last entry as in `QRState`
    a = b = c = 0.0
    width = 0
    for column in range(first, stop):
        for i in range(size, row_count):
            basis[width, i] = vectors[i, column]
        basis[width, row_count] = vectors[-1, column]
        for earlier in range(width):
            projection = dot_rows(basis, width, basis, earlier, size, row_count)
            add_scaled_row(basis, width, -projection, basis, earlier, size, row_count + 1)
        square = dot_rows(basis, width, basis, width, size, row_count)
        value, slope = basis[width, row_count], 0.0
        for i in range(size, row_count):
            value += basis[width, i] * vectors[i, -2]
            slope += basis[width, i] * vectors[i, -1]
        if square > state.tolerances[column]:
            a, b, c = a + slope**2 / square, b + 2 * slope * value / square, c + value**2 / square
            for i in range(size, row_count + 1):
                basis[width, i] /= math.sqrt(square)
            width += 1
    return a, b, c, width
