"""A sparse triangular map that decorrelates columns, by regressing each on a few earlier ones."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
lazy from scipy.sparse import csgraph

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted

MIN_RESIDUAL_VARIANCE = 1e-8  # of a column that its parents determine
MAX_PARENT_COUNT = 4
# Of the residual variance to that given the first parent. Selected parents overfit rare indicators,
# and a column without residual variance equals its knockoff, so it could never be selected.
MIN_VARIANCE_RATIO = 0.2
NEIGHBOR_COUNT, BLOCK_SIZE = 10, 256
SEARCH_RADIUS = 10_000  # in columns, which keeps the search linear in p


def fit_whitener(Z: Array) -> tuple[sparse.csr_array, float]:
    """The A for which Z A has each column's residual on its parents, scaled to a norm of at most 1.

    The first parents are those of Chow and Liu's maximum spanning forest of the correlations.
    Forward selection adds others, which a column that is a sum of several needs. Also returns
    the largest share of a column's residual variance that those others explain.
    """
    (row_count, p), columns = Z.shape, np.ascontiguousarray(Z.T)
    rounded = columns.astype(np.float32)
    min_square = -np.expm1(-np.log(row_count * p**2) / row_count)  # of a correlation, by EBIC
    forest = csgraph.minimum_spanning_tree(_find_neighbors(rounded, min_square))
    roots = np.unique(csgraph.connected_components(forest, directed=False)[1], return_index=True)[1]
    depths, predecessors, _ = csgraph.dijkstra(
        forest, directed=False, indices=roots, return_predecessors=True, min_only=True
    )
    ranks, children = depths.argsort(kind="stable").argsort(), np.flatnonzero(predecessors >= 0)
    parents, slopes = np.zeros((p, MAX_PARENT_COUNT), np.intp), np.zeros((p, MAX_PARENT_COUNT))
    parents[children, 0], variances = predecessors[children], np.ones(p)
    for count in range(1, MAX_PARENT_COUNT + 1):
        regressors = columns[parents[children, :count]]
        products = np.matvec(regressors, columns[children])
        coefs = np.linalg.solve(regressors @ regressors.mT, products[..., None])[..., 0]
        residuals = columns[children] - np.vecmat(coefs, regressors)
        slopes[children, :count], variances[children] = coefs, np.vecdot(residuals, residuals)
        if count == 1:
            tree_variances = np.maximum(variances, MIN_RESIDUAL_VARIANCE)
        if count == MAX_PARENT_COUNT:
            break
        is_added = variances[children] > MIN_RESIDUAL_VARIANCE
        for rows, first, squares in _iterate_squares(
            residuals.astype(np.float32), children, rounded
        ):
            squares *= ranks[first : first + squares.shape[1]] < ranks[children[rows], None]
            parents[children[rows], count] = first + squares.argmax(axis=1)
            is_added[rows] &= squares.max(axis=1) > min_square * variances[children[rows]]
        children = children[is_added]
    children, slots = slopes.nonzero()
    entries = slopes[children, slots], (parents[children, slots], children)
    ratios = np.maximum(
        np.maximum(variances, MIN_RESIDUAL_VARIANCE) / tree_variances, MIN_VARIANCE_RATIO
    )
    regression, norms = sparse.csr_array(entries, (p, p)), np.sqrt(ratios * tree_variances)
    return sparse.csr_array((sparse.eye_array(p) - regression) / norms), float(1 - ratios.min())


def _iterate_squares(
    vectors: Array, indices: Array, columns: Array
) -> Iterator[tuple[slice, int, Array]]:
    """Yield a slice of `vectors`, a first column, and their squared products from that column on.

    A vector meets at least the `columns` within SEARCH_RADIUS of its entry in ascending `indices`.
    """
    for start in range(0, len(columns), BLOCK_SIZE):
        check_interrupted()
        rows = slice(*indices.searchsorted([start, start + BLOCK_SIZE]))
        first, stop = max(start - SEARCH_RADIUS, 0), start + BLOCK_SIZE + SEARCH_RADIUS
        yield rows, first, (vectors[rows] @ columns[first:stop].T) ** 2


def _find_neighbors(columns: Array, min_square: float) -> sparse.csr_array:
    """Distances, 2 − r², from each column to its nearest ones with r² above `min_square`."""
    p, blocks = len(columns), []
    count = min(NEIGHBOR_COUNT, p)
    for _, first, squares in _iterate_squares(columns, np.arange(p), columns):
        nearest = np.argpartition(squares, -count)[:, -count:]
        values = np.take_along_axis(squares, nearest, axis=1)
        rows, ranks = np.nonzero(values > min_square)
        entries = 2.0 - values[rows, ranks], (rows, first + nearest[rows, ranks])
        blocks.append(sparse.csr_array(entries, (len(squares), p)))
    return sparse.vstack(blocks)
