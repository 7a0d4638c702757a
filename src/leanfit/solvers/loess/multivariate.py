"""Several predictors: their scaling, and the choice between exact and interpolated fits."""

from math import ceil

import numpy as np
lazy from scipy.spatial import KDTree

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.loess.direct import DirectSolver
lazy from leanfit.solvers.loess.interpolation import InterpolationTree

# By the number of predictors. Interpolation saves no time on neighborhoods of fewer rows.
MAX_EXACT_NEIGHBORS = {2: 5000, 3: 10_000, 4: 25_000}
_NEIGHBORS_PER_PREDICTOR = 6  # in the test of whether a target lies among the rows
_MAX_MAHALANOBIS = 2.5
_BLOCK_SIZE = 4096  # targets
_MIN_MERGED_TARGETS = 64


class MultivariateLoess:
    def __init__(self, X: Array, y: Array, weights: Array, degree: int, tolerance: float) -> None:
        self.origin, self.scale = _compute_location_and_scale(X)
        self.x, self.y, self.weights, self.degree = self._scale_predictors(X), y, weights, degree
        self.tolerance = tolerance
        # Only the last span's tree is kept, since each holds copies of the predictors.
        self.cached_trees: dict[tuple[int, float], InterpolationTree] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "cached_trees": {}}

    def _scale_predictors(self, X: Array) -> Array:
        return np.ascontiguousarray(((X - self.origin) / self.scale).T)

    def find_interpolated_spans(self, counts: Array) -> Array:
        """A mask over the neighbor `counts`."""
        return (counts > MAX_EXACT_NEIGHBORS[len(self.x)]) & (self.tolerance > 0)

    def fit_targets(
        self, targets: Array | None, counts: Array, radius_factors: Array, variance: bool
    ) -> Array:
        """The stacked results of `local_fit`, each spans × targets."""
        points = self.x if targets is None else self._scale_predictors(targets)
        points, unique_index = _drop_duplicates(points)
        results = np.full((3 if variance else 2, len(counts), points.shape[1]), np.nan)

        def make_solver(spans: Array | list[int]) -> DirectSolver:
            rows = self.x, self.y, self.weights, self.degree
            return DirectSolver(*rows, counts[spans], radius_factors[spans])

        is_interpolated = self.find_interpolated_spans(counts)
        if not is_interpolated.all():
            exact = make_solver(~is_interpolated).fit_targets(points, variance)
            results[:, ~is_interpolated] = exact[:-1]
        if is_interpolated.any():
            rows = points if targets is None else _drop_duplicates(self.x)[0]
            interior = (
                np.arange(points.shape[1]) if targets is None else _find_interior(rows, points)
            )
            for span in np.flatnonzero(is_interpolated).tolist():
                solver, values = make_solver([span]), results[:, span]
                tree = self._get_tree(solver, rows)
                values[:, interior] = tree.evaluate_at(points.take(interior, 1))[: len(values)]
                if len(pending := np.flatnonzero(np.isnan(values[0]))):
                    exact = solver.fit_targets(points.take(pending, 1), variance)
                    values[:, pending] = exact[:-1, 0]
        return results.take(unique_index, axis=2)

    def _get_tree(self, solver: DirectSolver, rows: Array) -> InterpolationTree:
        key = int(solver.counts[0]), float(solver.radius_factors[0])
        tree = self.cached_trees.get(key) or InterpolationTree(solver, rows, self.tolerance)
        self.cached_trees = {key: tree}
        return tree


def _compute_location_and_scale(X: Array) -> tuple[Array, Array]:
    """Each column's upper median, and its 10% trimmed sd (the untrimmed sd if that is 0)."""
    trim_count = min(ceil(0.1 * len(X)), (len(X) - 1) // 2)
    ordered = np.sort(X, axis=0)
    trimmed = ordered[trim_count : len(X) - trim_count]
    scale = trimmed.std(axis=0)
    for j in np.flatnonzero(trimmed[0] == trimmed[-1]):
        scale[j] = ordered[:, j].std() if ordered[0, j] < ordered[-1, j] else 1.0
    return ordered[len(X) // 2].copy(), scale


def _drop_duplicates(points: Array) -> tuple[Array, Array]:
    """The distinct columns, and each column's index among them."""
    if points.shape[1] < _MIN_MERGED_TARGETS or np.diff(np.sort(points[0])).all():
        return points, np.arange(points.shape[1])
    order = np.lexsort(points)
    is_first = np.append(True, np.diff(points.take(order, 1)).any(axis=0))
    unique_index = np.empty_like(order)
    unique_index[order] = is_first.cumsum() - 1
    return points.take(order[is_first], 1), unique_index


def _find_interior(rows: Array, targets: Array) -> Array:
    """The indices of the targets that equal a row, or that their nearest rows surround.

    Interpolation is validated at rows only. That says nothing about a target beyond their boundary
    or off a subspace that holds them, such as one between the values of a discrete predictor.
    """
    tree = KDTree(rows.T, balanced_tree=False)
    neighbor_count = min(_NEIGHBORS_PER_PREDICTOR * len(rows), rows.shape[1])

    def test_block(start: int) -> Array:
        block = targets[:, start : start + _BLOCK_SIZE].T
        is_interior = np.isfinite(tree.query(block, distance_upper_bound=1e-12)[0])
        others = block[~is_interior]
        distances, neighbors = tree.query(others, [*range(1, neighbor_count + 1)])
        offsets = (tree.data[neighbors] - others[:, None]) / distances[:, -1:, None]
        mean = offsets.mean(axis=1, keepdims=True)
        offsets -= mean
        covariance = offsets.mT @ offsets / neighbor_count + 1e-12 * np.eye(len(rows))
        squares = mean @ np.linalg.solve(covariance, mean.mT)
        is_interior[~is_interior] = squares[:, 0, 0] <= _MAX_MAHALANOBIS**2
        return np.asarray(is_interior)

    masks = parallel_map(test_block, range(0, targets.shape[1], _BLOCK_SIZE))
    return np.flatnonzero(np.concatenate(masks))
