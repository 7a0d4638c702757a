"""Exact fits on several predictors: the sums for a block of targets are one matrix product."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, subroutine
from leanfit.runtime.threads import check_interrupted, parallel_map
from leanfit.solvers.loess.local_fit import build_monomials, solve_by_qr, solve_normal_equations

_BLOCK_SIZE = 128  # targets
_CACHE_SIZE = 2**15  # distances in one block, which fits the CPU cache
_MIN_PIVOT = 1e-6  # relative to its diagonal entry


@dataclass(frozen=True, eq=False)
class DirectSolver:
    """Scaled training rows that include every target's neighborhood, and the spans to fit."""

    x: Array  # (predictors, rows)
    y: Array
    weights: Array
    degree: int
    counts: Array  # of neighbors, for each span
    radius_factors: Array

    def fit_targets(self, targets: Array, variance: bool) -> Array:
        """The stacked results of `local_fit` and then the radius, each spans × targets."""
        target_count = targets.shape[1]
        results = np.empty((4 if variance else 3, len(self.counts), target_count))

        def run_task(task: tuple[DirectSolver, Array]) -> None:
            solver, block = task
            # Powers of an outlier may overflow; the resulting NaN selects the QR fallback.
            with np.errstate(over="ignore", invalid="ignore"):
                results[:, :, block] = solver._solve_block(targets.take(block, 1), variance)

        # With many rows, even a few targets are worth two tasks.
        block_size = min(_BLOCK_SIZE, max(target_count // 2 + 1, 2**17 // len(self.y)))
        tasks = self._split_targets(targets, np.arange(target_count), block_size)
        parallel_map(run_task, tasks, threaded=len(self.y) * len(self.counts) > 500, label="Loess")
        return results

    def restrict_rows(self, targets: Array) -> DirectSolver:
        """A solver for just these targets, if it needs at most half of the rows."""
        if 2 * self.counts.max() > len(self.y):
            return self
        center = targets.min(axis=1, keepdims=True) / 2 + targets.max(axis=1, keepdims=True) / 2
        rows = np.flatnonzero(self._classify_rows(center, targets)[0])
        if 2 * len(rows) > len(self.y):
            return self
        return replace(self, x=self.x.take(rows, 1), y=self.y[rows], weights=self.weights[rows])

    def _split_targets(
        self, targets: Array, indices: Array, block_size: int
    ) -> Iterator[tuple[DirectSolver, Array]]:
        """Bisect `indices` along the predictor of largest sd, down to `block_size` targets."""
        if len(indices) <= block_size:
            yield self, indices
            return
        block = targets.take(indices, 1)
        solver = self.restrict_rows(block) if len(indices) > 4 * _BLOCK_SIZE else self
        order = np.argsort(block[block.std(axis=1).argmax()])
        for half in np.array_split(indices[order], 2):
            yield from solver._split_targets(targets, half, block_size)

    def _classify_rows(self, center: Array, targets: Array) -> tuple[Array, Array]:
        """Masks of the rows that may be in a target's neighborhood, and that are in all of them.

        They follow from the distances to `center` by the triangle inequality.
        """
        squares = _compute_squared_distances(center, self.x)[0]
        margin = 2 * sqrt(_compute_squared_distances(center, targets).max())
        radii = _select_radii(squares.copy(), self.counts)
        outer, inner = radii.max() + margin, max(radii.min() - margin, 0)
        return squares <= outer**2 * (1 + 1e-9), squares < inner**2 * (1 - 1e-9)

    def _find_neighbors(self, center: Array, targets: Array) -> tuple[Array, Array]:
        """The candidate neighbors of `targets`, and the radius for each span and target."""
        if len(self.y) <= _BLOCK_SIZE:  # too few rows to be worth excluding any
            is_candidate, is_inside = np.ones(len(self.y), bool), np.zeros(len(self.y), bool)
        else:
            is_candidate, is_inside = self._classify_rows(center, targets)
        undecided = self.x.compress(is_candidate & ~is_inside, 1)
        ranks = self.counts - np.count_nonzero(is_inside)
        step = max(_CACHE_SIZE // undecided.shape[1], 1)
        parts = (targets[:, i : i + step].copy() for i in range(0, targets.shape[1], step))
        radii = np.vstack(
            [_select_radii(_compute_squared_distances(part, undecided), ranks) for part in parts]
        )
        return np.flatnonzero(is_candidate), radii.T.copy() * self.radius_factors[:, None]

    def _solve_block(self, targets: Array, variance: bool) -> Array:
        center = np.sort(targets).take([targets.shape[1] // 2], 1)
        candidates, radii = self._find_neighbors(center, targets)
        x, y, weights = self.x.take(candidates, 1), self.y[candidates], self.weights[candidates]

        parents, factors, products = build_monomials(len(x), self.degree)
        size, terms = len(parents), len(products)
        sums = np.zeros((size + terms, radii.size))
        squares = np.zeros((size if variance else 0, radii.size))
        step = max(_CACHE_SIZE // max(radii.size, size), 128)
        for start in range(0, len(candidates), step):
            check_interrupted()
            part = slice(start, start + step)
            x_block = x[:, part].copy()
            values = evaluate_monomials(
                x_block - center, weights[part], y[part], parents, factors, terms
            )
            tricubes = _compute_tricubes(targets, x_block, radii)
            sums += values @ tricubes.T
            if variance:
                squares += values[:size] @ np.square(tricubes, out=tricubes).T

        targets, radii = np.tile(targets, len(self.counts)), radii.ravel()
        ones = np.ones(len(radii))
        z0 = evaluate_monomials(targets - center, ones, ones, parents[:terms], factors[:terms], 0)
        min_pivots = _MIN_PIVOT * sums[products.diagonal()]
        min_pivots[0] = 1e-20  # with less weight than this, the rows may all lie on the radius
        results = solve_normal_equations(sums, sums[size:], squares, products, z0, min_pivots)
        failed = np.flatnonzero(np.isnan(results[0]))
        if len(failed):
            bounds = np.repeat([[0], [len(candidates)]], len(failed), axis=1)
            rows = x, y, weights, self.degree
            fallback = solve_by_qr(*rows, targets[:, failed], radii[failed], bounds)
            results[:, failed] = fallback[: len(results)]
        return np.vstack([results, radii]).reshape(len(results) + 1, len(self.counts), -1)


def _select_radii(squares: Array, ranks: Array) -> Array:
    """The distances at 1-based `ranks` along the last axis of `squares`, which is reordered."""
    if len(ranks) > 1:
        squares.sort()  # faster than partitioning at several indices
    else:
        squares.partition(ranks[0] - 1)
    return np.asarray(np.sqrt(squares[..., ranks - 1]))


@subroutine
def fill_squared_distances(points: Array, targets: Array, index: int, out: Array) -> None:
    """From each column of `points`, which has several rows, to column `index` of `targets`."""
    first, second = targets[0, index], targets[1, index]
    for i in range(points.shape[1]):
        out[i] = (points[0, i] - first) ** 2 + (points[1, i] - second) ** 2
    for axis in range(2, len(points)):
        value = targets[axis, index]
        for i in range(points.shape[1]):
            out[i] += (points[axis, i] - value) ** 2


@kernel
def _compute_squared_distances(targets: Array, x: Array) -> Array:
    squares = np.empty((targets.shape[1], x.shape[1]))
    for t in range(len(squares)):
        fill_squared_distances(x, targets, t, squares[t])
    return squares


@kernel
def _compute_tricubes(targets: Array, x: Array, radii: Array) -> Array:
    """The rows' weights, for each span and target."""
    target_count, size = targets.shape[1], x.shape[1]
    tricubes, distances = np.empty((radii.size, size)), np.empty(size)
    for t in range(target_count):
        fill_squared_distances(x, targets, t, distances)
        for i in range(size):
            distances[i] = sqrt(distances[i])
        for span in range(len(radii)):
            inverse = 1 / radii[span, t]
            for i in range(size):
                u = distances[i] * inverse
                complement = 1 - u * u * u
                tricubes[span * target_count + t, i] = (
                    complement * complement * complement if u < 1 - 1e-12 else 0.0
                )
    return tricubes


@kernel
def evaluate_monomials(
    x: Array, weights: Array, y: Array, parents: Array, factors: Array, terms: int
) -> Array:
    """The weighted monomials of x, and then the first `terms` of them times y."""
    size = len(parents)
    values = np.empty((size + terms, len(y)))
    for i in range(len(y)):
        values[0, i] = weights[i]
    for j in range(1, size + terms):
        parent = values[parents[j] if j < size else j - size]
        factor, out = x[factors[j]] if j < size else y, values[j]
        for i in range(len(y)):
            out[i] = parent[i] * factor[i]
    return values
