"""Adaptive interpolation of loess fits, whose cost is about linear in the rows.

A k-d tree partitions the training rows. In each cell, a polyharmonic spline interpolates exact fits
at some of the rows, its nodes. Leaving each node out estimates the error around it, and nodes are
added where that exceeds the tolerance; a cell that needs too many is bisected. The tree depends on
the training rows alone, so a target's result does not depend on the other targets.
"""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import check_interrupted, parallel_map
from leanfit.solvers.loess.direct import DirectSolver, evaluate_monomials, fill_squared_distances
from leanfit.solvers.loess.local_fit import build_monomials

_MIN_NODES = 48
_MAX_NODES_FACTOR = 128  # times the squared number of predictors
_MIN_ROWS_PER_NODE = 3  # below this, exact fits at every row cost little more than new nodes
_SOLVE_COST = 0.003  # of a spline for each cubed node, relative to an exact fit for each row
_POOLED_NODES_FACTOR = 4  # times the number of predictors: the nodes behind one error estimate
_SAFETY_FACTOR = 2.5  # on leave-one-out errors, which already exceed most true errors
# Relative to the neighborhood radius, which is the scale that the fit varies on:
_MAX_WIDTH = 8.0  # a cell's width
_MAX_FILL_DISTANCE = 0.5  # the distance from a row to its nearest node
_PROBE_COUNT = 48  # rows whose residuals estimate the scale of the tolerance
_BLOCK_SIZE = 2048  # targets


class _Spline(NamedTuple):
    """-Σ c |x - node|⁵ plus a quadratic, with x measured from `origin` in cell widths."""

    origin: Array
    width: float
    nodes: Array
    coefs: Array  # for the fit, log leverage and log variance
    squared_radii: Array  # of the ball around each node in which the tolerance holds

    def evaluate_at(self, targets: Array) -> Array:
        """NaN at a target outside the ball of its nearest node."""

        def evaluate_block(start: int) -> Array:
            points = (targets[:, start : start + _BLOCK_SIZE] - self.origin) / self.width
            values: Array = self.coefs[:, self.nodes.shape[1] :] @ _evaluate_quadratic_terms(points)
            _add_radial_terms(points, self.nodes, self.coefs, self.squared_radii, values)
            return values

        return np.hstack(parallel_map(evaluate_block, range(0, targets.shape[1], _BLOCK_SIZE)))


class _Split(NamedTuple):
    axis: int
    threshold: float
    children: list[_Cell]


@dataclass(frozen=True, eq=False)
class _Cell:
    solver: DirectSolver
    points: Array  # (predictors, rows)
    node_indices: Array  # the points that are nodes of its ancestors
    values: Array  # at those nodes: the fit, log leverage, log variance and radius
    max_errors: Array  # of the first three

    @cached_property
    def solution(self) -> _Spline | _Split | None:
        """None if the cell has too few rows for interpolation to save time."""
        points, nodes, values = self.points, self.node_indices, self.values
        low, high = points.min(axis=1), points.max(axis=1)
        axis = int((high - low).argmax())
        width, threshold = float(high[axis] - low[axis]), float(low[axis] / 2 + high[axis] / 2)
        if points.shape[1] < _MIN_NODES * _MIN_ROWS_PER_NODE or threshold == high[axis]:
            return None
        solver, scaled = self.solver.restrict_rows(points), (points - low[:, None]) / width
        squares, nearest = np.full(points.shape[1], np.inf), np.zeros(points.shape[1], np.intp)
        is_pending, known_count = np.ones(points.shape[1], bool), 0
        size = max(len(nodes), _MIN_NODES)
        while size <= _MAX_NODES_FACTOR * len(points) ** 2:
            check_interrupted()
            if width > _MAX_WIDTH * values[3].min(initial=np.inf):
                break
            nodes = np.pad(nodes, (0, size - len(nodes)), constant_values=-1)
            _select_nodes(scaled, is_pending, nodes, known_count, squares, nearest)
            if len(added := nodes[values.shape[1] :]):
                exact = solver.fit_targets(points.take(added, 1), variance=True)[:, 0]
                exact[1:3] = np.log(exact[1:3])
                values = np.hstack([values, exact])
            node_points, fill_squares = scaled.take(nodes, 1), np.zeros(size)
            coefs, errors, gap_squares = _fit_spline(node_points, values[:3], self.max_errors)
            np.maximum.at(fill_squares, nearest, squares)
            max_squares = (_MAX_FILL_DISTANCE * values[3] / width) ** 2
            is_valid = (_SAFETY_FACTOR * errors <= 1) & (fill_squares <= max_squares)
            is_pending = ~is_valid[nearest] & (squares > 0)
            added_count = max(int((~is_valid).sum()), _MIN_NODES // 2)
            solve_cost = _SOLVE_COST * size**3 / len(solver.y)  # in exact fits
            if is_pending.sum() <= _MIN_ROWS_PER_NODE * added_count + solve_cost:
                radii = np.maximum(fill_squares, np.minimum(gap_squares / 2, max_squares))
                return _Spline(low[:, None], width, node_points, coefs, 1.001 * radii * is_valid)
            known_count, size = size, size + added_count
        children = []
        for mask in (points[axis] <= threshold, points[axis] > threshold):
            indices, node_values = mask.cumsum()[nodes[mask[nodes]]] - 1, values[:, mask[nodes]]
            children.append(
                _Cell(solver, points.compress(mask, 1), indices, node_values, self.max_errors)
            )
        return _Split(axis, threshold, children)


class InterpolationTree:
    """The fits of `solver`, which has a single span, over the distinct rows `points`.

    The error of a fit is within `tolerance` times the residual sd, and the relative error of
    its standard error is about `tolerance`. Cells are solved on demand.
    """

    def __init__(self, solver: DirectSolver, points: Array, tolerance: float) -> None:
        probes = np.random.default_rng(0).integers(len(solver.y), size=_PROBE_COUNT)
        fits = solver.fit_targets(solver.x.take(probes, 1), variance=False)[0, 0]
        # A trimmed mean absolute residual is below the residual sd, even if a probe is an outlier.
        trimmed, sd = np.sort(np.abs(solver.y[probes] - fits))[:-2], solver.y.std() or 1.0
        scale = np.clip(trimmed.mean(), 1e-6 * sd, sd)
        max_errors = tolerance * np.array([scale, 2, 2])
        self.root = _Cell(solver, points, np.empty(0, np.intp), np.empty((4, 0)), max_errors)

    def evaluate_at(self, targets: Array) -> Array:
        """The fit, leverage and variance; NaN at the targets that need an exact fit."""
        results = np.full((3, targets.shape[1]), np.nan)

        def visit_cell(task: tuple[_Cell, Array]) -> list[tuple[_Cell, Array]]:
            cell, indices = task
            if isinstance(solution := cell.solution, _Split):
                is_lower = targets[solution.axis, indices] <= solution.threshold
                parts = indices[is_lower], indices[~is_lower]
                return list(zip(solution.children, parts, strict=True))
            if solution is not None:
                results[:, indices] = solution.evaluate_at(targets.take(indices, 1))
            return []

        level = [(self.root, np.arange(targets.shape[1]))]
        while level := [task for task in level if len(task[1])]:
            visited = parallel_map(visit_cell, level, label="Loess")
            level = [task for tasks in visited for task in tasks]
        results[1:] = np.exp(results[1:])
        return results


def _fit_spline(nodes: Array, values: Array, max_errors: Array) -> tuple[Array, Array, Array]:
    """The coefficients, and each node's error estimate and squared distance to the nearest other.

    The estimate is the largest leave-one-out error among the nodes near it, over `max_errors`.
    """
    monomials = _evaluate_quadratic_terms(nodes)
    size, term_count = nodes.shape[1], len(monomials)
    system = np.zeros((size + term_count, size + term_count))
    _fill_radial_basis(nodes, system)
    system[size:, :size], system[:size, size:] = monomials, monomials.T
    # Regularize for nodes that nearly coincide, or that do not determine every monomial.
    np.fill_diagonal(system, np.repeat([1e-12, -1e-10], [size, term_count]))
    # The identity's columns give the inverse, whose diagonal leaving one out needs (Rippa, 1999).
    right_sides = np.eye(size + term_count, size + len(values))
    right_sides[:, size:] = np.pad(values.T, ((0, term_count), (0, 0)))
    solution = np.linalg.solve(system, right_sides)
    coefs = solution[:, size:].T.copy()
    errors = np.abs(coefs[:, :size] / solution.diagonal()[:size] / max_errors[:, None]).max(axis=0)
    distances, neighbors = KDTree(nodes.T).query(nodes.T, _POOLED_NODES_FACTOR * len(nodes) + 1)
    return coefs, errors[neighbors].max(axis=1), distances[:, 1] ** 2


def _evaluate_quadratic_terms(points: Array) -> Array:
    (parents, factors, _), ones = build_monomials(len(points), 1), np.ones(points.shape[1])
    return np.asarray(evaluate_monomials(points, ones, ones, parents, factors, 0))


@kernel
def _fill_radial_basis(nodes: Array, out: Array) -> None:
    for j in range(nodes.shape[1]):
        row = out[j]
        fill_squared_distances(nodes, nodes, j, row)
        for i in range(nodes.shape[1]):
            row[i] *= -row[i] * sqrt(row[i])


@kernel
def _add_radial_terms(
    targets: Array, nodes: Array, coefs: Array, squared_radii: Array, out: Array
) -> None:
    """Add to `out`, and set the fit to NaN outside the ball of the target's nearest node."""
    size = targets.shape[1]
    squares, min_squares, limits = np.empty(size), np.empty(size), np.empty(size)
    for t in range(size):
        min_squares[t], limits[t] = np.inf, 0.0
    for node in range(nodes.shape[1]):
        fill_squared_distances(targets, nodes, node, squares)
        limit = squared_radii[node]
        for t in range(size):
            square = squares[t]
            limits[t] = limit if square < min_squares[t] else limits[t]
            min_squares[t] = min(square, min_squares[t])
            squares[t] = square * square * sqrt(square)
        for k in range(len(out)):
            coef = coefs[k, node]
            for t in range(size):
                out[k, t] -= coef * squares[t]
    for t in range(size):
        if min_squares[t] > limits[t]:
            out[0, t] = np.nan


@kernel
def _select_nodes(
    points: Array, is_pending: Array, nodes: Array, start: int, squares: Array, nearest: Array
) -> None:
    """Update each point's `nearest` node and squared distance for `nodes[start:]`.

    A negative entry of `nodes` is first set to the pending point that is farthest from all nodes.
    """
    node_squares = np.empty(len(squares))
    for node in range(start, len(nodes)):
        if nodes[node] < 0:
            maximum = -1.0
            for i in range(len(squares)):
                if squares[i] > maximum and is_pending[i]:
                    nodes[node], maximum = i, squares[i]
        fill_squared_distances(points, points, nodes[node], node_squares)
        for i in range(len(squares)):
            nearest[i] = node if node_squares[i] < squares[i] else nearest[i]
            squares[i] = min(node_squares[i], squares[i])
