"""Gaussian quadrature: a few weighted nodes that have the moments of many values."""

import numpy as np

from leanfit.data.formulas.transforms import compute_recurrence
from leanfit.runtime.arrays import Array


def compute_gauss_rule(values: Array, weights: Array, node_count: int) -> tuple[Array, Array]:
    """At most `node_count` nodes and their weights, by the Golub-Welsch algorithm."""
    center, shifts, norms = compute_recurrence(values, weights, node_count)
    size = 1 + np.count_nonzero(norms[:-1])
    nodes, vectors = np.linalg.eigh(np.diag(shifts[:size]) + np.diag(norms[: size - 1], -1))
    return center + nodes, vectors[0] ** 2 * weights.sum()
