"""A node of the search: the models that hold its fixed columns and some of its free ones.

A node has two symmetric matrices over y (position 0) and the free columns, given the fixed ones:

    forward   [[RSS with no free column, y'X], [X'y, X'X]]
    backward  [[-RSS with all of them, b'], [b, inverse of X'X]]

Fixing a column is a Schur complement forward and a deletion backward; dropping it is the reverse.
Schur complements lose digits to cancellation, so a matrix's last row holds the scale of the
rounding error in each diagonal entry. When too few digits are left, it is rebuilt by QR.
"""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, small_subroutine, subroutine
from leanfit.solvers.subsets.householder import QRWorkspace, ScaledColumns, factorize_columns
from leanfit.solvers.vectors import dot_rows

# Fields of `Node.header`: the number of fixed columns, the order of the matrices, whether
# `backward` is valid, the term that the child node has fixed (or -1), and whether the perspective
# relaxation has been worth its cost in the node's ancestors.
FIXED_COUNT, WIDTH, HAS_BACKWARD, BRANCH_TERM, USES_RELAXATION = range(5)
_MIN_RELATIVE_PIVOT = 1e-6


class Node(NamedTuple):
    """One node; or, with a leading axis on all fields but `fixed`, a depth-first stack."""

    forward: Array
    backward: Array
    free: Array  # the column at each position
    header: Array
    bounds: Array  # a lower bound on the RSS for each size; infinite once the size is pruned
    shifts: Array  # the relaxation's s, by column
    fixed: Array


class NodeWorkspace(NamedTuple):
    """Work arrays for one kernel call."""

    square: Array
    floats: Array  # (6, p + 2)
    integers: Array  # (2, p + 2)
    min_relaxed_width: int  # smaller nodes are searched faster without the relaxation


@small_subroutine
def get_node(stack: Node, level: int) -> Node:
    forward, backward, free, header, bounds, shifts, fixed = stack
    return Node(
        forward[level], backward[level], free[level], header[level], bounds[level], shifts[level],
        fixed,
    )  # fmt: skip


@subroutine
def copy_submatrix(source: Array, positions: Array, count: int, target: Array) -> None:
    """Copy the rows and columns at `positions[:count]`, with their error scales."""
    prefix_length = 0  # the unpermuted prefix is copied contiguously
    while prefix_length < count and positions[prefix_length] == prefix_length:
        prefix_length += 1
    for i in range(count):
        row = np.uintp(positions[i])
        target[-1, i] = source[-1, row]
        for j in range(prefix_length):
            target[i, j] = source[row, j]
        for j in range(prefix_length, count):
            target[i, j] = source[row, np.uintp(positions[j])]


@subroutine
def eliminate_pivot(matrix: Array, last: int) -> None:
    """Replace the block before position `last` with its Schur complement."""
    inverse = 1 / matrix[last, last]
    for i in range(last):
        multiplier = matrix[last, i] * inverse
        matrix[-1, i] += multiplier * multiplier * matrix[-1, last]
        for j in range(last):
            matrix[i, j] -= multiplier * matrix[last, j]


@subroutine
def swap_with_last(node: Node, position: int, last: int) -> None:
    """Swap `position` and `last` in the node's arrays."""
    if position == last:
        return
    node.free[position], node.free[last] = node.free[last], node.free[position]
    _swap_symmetric(node.forward, position, last)
    if node.header[HAS_BACKWARD]:
        _swap_symmetric(node.backward, position, last)


@subroutine
def _swap_symmetric(matrix: Array, position: int, last: int) -> None:
    for j in range(last + 1):
        matrix[position, j], matrix[last, j] = matrix[last, j], matrix[position, j]
    for j in range(last + 1):
        matrix[j, position], matrix[j, last] = matrix[j, last], matrix[j, position]
    matrix[-1, position], matrix[-1, last] = matrix[-1, last], matrix[-1, position]


@small_subroutine
def has_lost_precision(matrix: Array, position: int) -> bool:
    return not matrix[position, position] >= _MIN_RELATIVE_PIVOT * matrix[-1, position]


@subroutine
def _list_node_columns(node: Node, column_indices: Array) -> int:
    """List the fixed columns, the free ones in reverse, and y; return the index of y."""
    fixed, y = node.header[FIXED_COUNT], node.header[FIXED_COUNT] + node.header[WIDTH] - 1
    for i in range(y + 1):
        column_indices[i] = node.fixed[i] if i < fixed else node.free[y - i]
    result: int = y
    return result


@inline_subroutine
def rebuild_forward(columns: ScaledColumns, qr: QRWorkspace, node: Node, all_rows: bool) -> bool:
    """Recompute imprecise rows, or `all_rows`. Return False if the fixed columns are dependent.

    A free column or y that lies in the span of the fixed columns gets a row of zeros.
    """
    fixed, matrix, vectors = node.header[FIXED_COUNT], node.forward, qr.vectors
    y, rows = _list_node_columns(node, qr.column_indices), vectors.shape[1]
    if factorize_columns(columns, qr, y + 1, fixed) < fixed:
        return False
    for i in range(node.header[WIDTH]):
        if all_rows or has_lost_precision(matrix, i):
            threshold = columns.noise[0, node.free[i]] ** 2 if i else columns.rss_floor
            square = dot_rows(vectors, y - i, vectors, y - i, fixed, rows)
            if fixed == columns.max_rank or square <= threshold:
                for k in range(rows):
                    vectors[y - i, k] = 0.0
            for j in range(node.header[WIDTH]):
                matrix[i, j] = matrix[j, i] = dot_rows(vectors, y - i, vectors, y - j, fixed, rows)
            matrix[-1, i] = matrix[i, i]
    return True


@subroutine
def rebuild_backward(
    columns: ScaledColumns, qr: QRWorkspace, node: Node, workspace: NodeWorkspace
) -> None:
    """Recompute `node.backward` by QR. A column in a linear dependency gets a row of zeros."""
    column_indices, vectors, matrix = qr.column_indices, qr.vectors, node.backward
    duals, column_rows = workspace.square, workspace.integers[0]
    y = _list_node_columns(node, column_indices)
    rank = factorize_columns(columns, qr, y + 1, y)
    for row in range(y):
        column_rows[column_indices[row]] = row if node.header[FIXED_COUNT] <= row < rank else -1
    for row in range(node.header[FIXED_COUNT], rank):
        for k in range(row, rank):  # a row of the inverse of R
            duals[row, k] = ((k == row) - dot_rows(duals, row, vectors, k, row, k)) / vectors[k, k]
        norm = np.sqrt(dot_rows(duals, row, duals, row, row, rank))
        for other in range(rank, y):
            component = abs(dot_rows(duals, row, vectors, other, row, rank)) / norm
            if component > columns.noise[0, column_indices[other]]:
                column_rows[column_indices[row]] = -1

    rss = dot_rows(vectors, y, vectors, y, rank, vectors.shape[1])
    matrix[0, 0], matrix[-1, 0] = -rss if rss > columns.rss_floor else 0.0, 0.0
    for i in range(1, node.header[WIDTH]):
        row = column_rows[node.free[i]]
        slope = dot_rows(duals, row, vectors, y, row, rank) if row >= 0 else 0.0
        matrix[0, i] = matrix[i, 0] = slope
        for j in range(1, i + 1):
            other, product = column_rows[node.free[j]], 0.0
            if min(row, other) >= 0:
                product = dot_rows(duals, row, duals, other, max(row, other), rank)
            matrix[i, j] = matrix[j, i] = product
        matrix[-1, i] = matrix[i, i]
    node.header[HAS_BACKWARD] = True
