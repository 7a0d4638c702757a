"""Gradients of tall data near a base point, in float32, with both products on one cached tile.

Only the change from the base point is computed, so the rounding error is proportional to it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, non_allocating_kernel, small_subroutine
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.penalized.anderson import FixedPointIteration
from leanfit.solvers.penalized.problem import KKT_TOLERANCE, compute_max_violations
from leanfit.solvers.penalized.shared_columns import SharedBlock
from leanfit.solvers.penalized.simd import LANE_COUNT, load_line, store_line, zero_line
from leanfit.solvers.penalized.strided import (
    SUM_HEIGHT,
    TILE_HEIGHT,
    StridedMatrix,
    allocate_lines,
    compute_weighted_gram,
    correlate_tile,
    multiply_tile,
    pack_coefs,
    unpack_sums,
)

FLOAT32_ERROR = 2.0**-22  # of a change in the gradient, relative to its largest entry
CHECKED_COUNT = 8  # the lanes of one product in float64
MAX_STEP = 12.0  # of a row's eta
MIN_FLOAT32_EIGENVALUE = 1e-4  # of a Hessian with a unit diagonal
MIN_THREADED_ENTRIES = 2**21
MAX_TASK_COUNT = 8


class GradientIncrements:
    """The base point is `coefs`. `row_terms` are those of `compute_increment_terms` there.

    The sample's rows must be ascending.
    """

    def __init__(
        self, block: SharedBlock, coefs: Array, neg_gradient: Array, row_terms: Array
    ) -> None:
        self.matrix, self.coefs = block.make_float32_matrix(), coefs
        self.neg_gradient = neg_gradient
        # The weights may be out of the range of float32.
        weights = row_terms[0] * block.sqrt_weights**2
        self.weight_unit = weights.mean() + 1e-300
        self.row_terms = np.array([weights / self.weight_unit, row_terms[1]], np.float32)
        roots = np.sqrt(weights / self.weight_unit)
        self.hessian = self._sum_tasks(partial(compute_weighted_gram, self.matrix, roots))

    def iterate(
        self,
        iteration: FixedPointIteration,
        tolerances: Array,
        compute_exact_gradients: Callable[[Array], Array],
    ) -> bool:
        """Run `iteration`, and return whether its solutions need no steps in float64.

        Those farthest from the base point have the largest rounding errors. They are checked in
        float64, against half of the tolerance.
        """
        sizes = np.abs((iteration.coefs - self.coefs) @ self.hessian).max(axis=1)
        iteration.interpolate_step(self.compute_gradients, LANE_COUNT)
        iteration.run(self.compute_gradients, np.maximum(tolerances, FLOAT32_ERROR * sizes))
        limit = KKT_TOLERANCE * iteration.gradient_scale / 2
        if not iteration.count or FLOAT32_ERROR * sizes.max() > limit:
            return False
        order = sizes[: iteration.count].argsort()
        farthest = np.union1d(order[2 - CHECKED_COUNT :], [0, iteration.count - 1])
        coefs, table = iteration.coefs[farthest], iteration.quadratic.penalty_table
        neg_gradients = compute_exact_gradients(coefs)
        violations = compute_max_violations(neg_gradients, coefs, iteration.lams[farthest], table)
        return bool(violations.max() <= limit)

    @np.errstate(over="ignore", invalid="ignore")  # a divergent step gets an infinite violation
    def compute_gradients(self, coefs: Array) -> Array:
        """The negative gradient at each row of `coefs`."""
        matrix, changes, scales = self.matrix, coefs - self.coefs, self.matrix.scales
        # The kernel's rounding of the coefficients is undone through the Hessian.
        rounded = changes.copy()
        slopes = rounded[:, : len(scales)]
        np.divide((slopes * scales).astype(np.float32), scales, out=slopes, where=scales > 0)
        increments = self._sum_tasks(
            lambda rows: _sum_increments(matrix, self.row_terms, rounded, rows.start, rows.stop)
        )
        return np.asarray(self.neg_gradient - increments + (rounded - changes) @ self.hessian)

    @np.errstate(over="ignore", invalid="ignore")
    def _sum_tasks(self, sum_rows: Callable[[range], Array]) -> Array:
        rows = range(len(self.matrix.rows))
        task_count = min(2 * (self.matrix.size * len(rows) // MIN_THREADED_ENTRIES), MAX_TASK_COUNT)
        if task_count < 2:
            return np.asarray(sum_rows(rows) * self.weight_unit)
        height = SUM_HEIGHT * math.ceil(len(rows) / task_count / SUM_HEIGHT)
        sums = parallel_map(sum_rows, [rows[start : start + height] for start in rows[::height]])
        return np.asarray(sum(sums) * self.weight_unit)


def is_float32_accurate(hessian: Array) -> bool:
    if not np.isfinite(hessian).all():
        return False
    shifted = hessian - MIN_FLOAT32_EIGENVALUE * np.diag(hessian.diagonal())
    return not lapack.dpotrf(shifted)[1]


@kernel
def _sum_increments(
    matrix: StridedMatrix, row_terms: Array, changes: Array, start: int, stop: int
) -> Array:
    """The products of the columns with the changes in these rows' gradients."""
    used, factors, shifts = pack_coefs(matrix, changes)
    tile = allocate_lines(matrix, len(changes), TILE_HEIGHT)
    partial_sums = allocate_lines(matrix, len(changes), matrix.size)
    sums, totals, lane_count = np.zeros(partial_sums.shape), np.zeros(len(changes)), tile.shape[2]
    for first in range(start, stop, TILE_HEIGHT):
        multiply_tile(matrix, used, first, factors, tile)
        for k in range(len(changes)):
            tile[k // lane_count, TILE_HEIGHT, k % lane_count] = shifts[k]
        _convert_steps(row_terms, first, min(TILE_HEIGHT, stop - first), tile)
        for k in range(len(changes)):
            totals[k] += tile[k // lane_count, TILE_HEIGHT + 1, k % lane_count]
        correlate_tile(matrix, first, tile, partial_sums)
        if (first + TILE_HEIGHT) % SUM_HEIGHT == 0 or first + TILE_HEIGHT >= stop:
            source, target = partial_sums.reshape(-1), sums.reshape(-1)
            for i in range(len(source)):
                target[i], source[i] = target[i] + source[i], 0.0
    return unpack_sums(matrix, sums, totals)


@non_allocating_kernel
def _convert_steps(row_terms: Array, start: int, height: int, tile: Array) -> None:
    """From changes in eta to those in the gradient. After the tile come its shift and its total."""
    weights, shares = row_terms[0, start:], row_terms[1, start:]
    for group in range(len(tile)):
        lines = tile[group]
        shift, total = load_line(lines, TILE_HEIGHT), zero_line(lines)
        for i in range(height):
            growth = _compute_expm1(min(max(load_line(lines, i) + shift, -MAX_STEP), MAX_STEP))
            change = growth * weights[i] / (growth * shares[i] + 1.0)
            store_line(lines, i, change)
            total = total + change
        store_line(lines, TILE_HEIGHT + 1, total)


@small_subroutine
def _compute_expm1(x: Any) -> Any:
    """A series at x / 16, and four doublings. It has float32's precision up to |x| = 2."""
    x = x * (1 / 16)
    y = ((((x * (1 / 120) + 1 / 24) * x + 1 / 6) * x + 1 / 2) * x) * x + x
    for _ in range(4):
        y = y * y + (y + y)
    return y
