"""One level of the tree of least-squares models, vectorized over a batch of nodes.

A node with m undecided columns holds the R factor of those columns and y, given the earlier columns
that it includes. Including the next column leaves that factor's trailing block; excluding it takes
Givens rotations. On the way back up, the first row of R turns the children's mean and covariance of
the later coefficients into those of this one, by back substitution. Both steps cost m², and half of
all branching nodes have m = 1.

The last axis of each array is the node, and only upper triangles are stored:

    factors  (m + 1, m + 1)  R, but with the RSS of the node's largest model at [m, m]
    states   (1 + words,)    the number of columns included, or PRUNED; then their bit mask
    moments  (m + 2, m + 1)  rows :m have the covariance, row m the means and then the total weight,
                             row m + 1 the inclusion probabilities and then the mean error variance

Tables by size end with an entry for PRUNED. Node indices are unsigned, so that loops vectorize.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import subroutine

PRUNED = -1


@subroutine
def split_nodes(
    factors: Array, states: Array, m: int, start: np.uintp, count: np.uintp, masks: Array,
    size_limit: int, threshold: float, max_rss: Array, children: Array, child_states: Array,
    work: Array,
) -> None:  # fmt: skip
    """Fill the children of `count` nodes: all that exclude the column, then the others.

    The column can join a model of under `size_limit` columns that has the bits `masks[1]`, if its
    residual norm exceeds `threshold`. It must join one that has any of `masks[2]`. Its own bit is
    `masks[0]`. A child is pruned if its RSS exceeds `max_rss[size]`.
    """
    for i in range(m):  # `work` has the row being rotated away, the cosines and the sines
        for node in range(count):
            work[i, node] = factors[0, i + 1, start + node]
    for i in range(m - 1):
        for node in range(count):
            a, b = factors[i + 1, i + 1, start + node], work[i, node]
            norm = np.sqrt(a * a + b * b)
            inverse = 1 / norm if norm > 1e-150 else 0.0
            children[i, i, count + node], children[i, i, node] = a, norm
            work[m, node], work[m + 1, node] = a * inverse if inverse else 1.0, b * inverse
        for k in range(i + 1, m):
            for node in range(count):
                cosine, sine = work[m, node], work[m + 1, node]
                a, b = factors[i + 1, k + 1, start + node], work[k, node]
                children[i, k, count + node], children[i, k, node] = a, cosine * a + sine * b
                work[k, node] = cosine * b - sine * a
    for node in range(count):
        rss, size = factors[m, m, start + node], states[0, start + node]
        larger_rss = rss + work[m - 1, node] ** 2
        children[m - 1, m - 1, count + node], children[m - 1, m - 1, node] = rss, larger_rss
        can_include = (size < size_limit) & (abs(factors[0, 0, start + node]) > threshold)
        child_states[0, count + node] = size + 1 if can_include & (rss <= max_rss[size]) else PRUNED
        child_states[0, node] = size if larger_rss <= max_rss[size] else PRUNED
    for word in range(1, len(states)):
        own, required, requiring = masks[0, word], masks[1, word], masks[2, word]
        for node in range(count):
            bits = states[word, start + node]
            child_states[word, count + node], child_states[word, node] = bits | own, bits
        for node in range(count if required else np.uintp(0)):
            if states[word, start + node] & required != required:
                child_states[0, count + node] = PRUNED
            if states[word, start + node] & requiring:
                child_states[0, node] = PRUNED


@subroutine
def merge_children(
    factors: Array, m: int, start: np.uintp, count: np.uintp, children: Array, moments: Array,
    work: Array,
) -> None:  # fmt: skip
    """Fill the `moments` of `count` nodes, from those of their `children`."""
    last = m - 1  # the children's m
    # `work` has both children's shares, then the inverse pivot, and the mean and the variance of
    # the new coefficient given inclusion, both still to be scaled by that pivot.
    for node in range(count):
        a, b = children[last, last, count + node], children[last, last, node]
        inverse = 1 / (a + b) if a + b > 1e-300 else 0.0
        moments[m, m, start + node], work[0, node], work[1, node] = a + b, a * inverse, b * inverse
    for node in range(count):
        work[2, node] = 1 / factors[0, 0, start + node] if work[0, node] else 0.0
        work[3, node], work[4, node] = factors[0, m, start + node], children[m, last, count + node]
    for i in range(last):
        for node in range(count):
            work[3, node] -= factors[0, i + 1, start + node] * children[last, i, count + node]
            work[5, node] = 0.0
    for i in range(last):
        for k in range(last):
            row, column = min(i, k), max(i, k)
            for node in range(count):
                work[5, node] += (
                    factors[0, k + 1, start + node] * children[row, column, count + node]
                )
        for node in range(count):
            a, b, product = work[0, node], work[1, node], work[5, node]
            gap = children[last, i, count + node] - children[last, i, node]
            moments[0, i + 1, start + node] = (
                a * work[2, node] * (b * gap * work[3, node] - product)
            )
            work[4, node] += factors[0, i + 1, start + node] * product
            work[5, node] = 0.0
        for k in range(i, last):
            for node in range(count):
                a, b = work[0, node], work[1, node]
                gap = children[last, i, count + node] - children[last, i, node]
                product = gap * (children[last, k, count + node] - children[last, k, node])
                mixed = a * children[i, k, count + node] + b * children[i, k, node]
                moments[i + 1, k + 1, start + node] = mixed + a * b * product
    for i in range(last, m + 1):
        for k in range(m if i == m else last):
            for node in range(count):
                moments[i + 1, k + 1, start + node] = (
                    work[0, node] * children[i, k, count + node]
                    + work[1, node] * children[i, k, node]
                )
    for node in range(count):
        a, b, inverse, mean = work[0, node], work[1, node], work[2, node], work[3, node]
        moments[0, 0, start + node] = a * inverse * inverse * (work[4, node] + b * mean * mean)
        moments[m, 0, start + node], moments[m + 1, 0, start + node] = a * inverse * mean, a
