"""Weighted moments of [X y], computed in one pass and merged without cancellation.

Every block of rows is centered before it is multiplied, and moments are added but never
subtracted, so neither a large mean nor an outlier loses precision.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy import sparse

from leanfit.runtime.arrays import EPS, Array, Matrix
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.runtime.threads import check_interrupted, parallel_map
from leanfit.solvers import blas
from leanfit.solvers.blas import LOWER
from leanfit.solvers.blocks import (
    add_cross_products,
    get_flat_view,
    mirror_upper_triangle,
    prefetch,
)

# The storage of the centered cross-products S: S's diagonal, S itself, or R with R'R = S.
# R keeps the precision that S loses, and is upper triangular when it is square.
MomentForm = Literal["diagonal", "gram", "root"]

GRAM_RCOND = 1e-6  # above this reciprocal condition number, a Gram matrix keeps ten digits
MIN_PACKED_COLUMNS = 512
_MAX_SPARSE_GRAM_DENSITY = 0.02  # above this, dense BLAS is faster


@dataclass(frozen=True, eq=False)
class Moments:
    n: int
    total_weight: float
    mean: Array  # (p + responses,), y last
    square: Array  # in the given form
    form: MomentForm

    @property
    def is_packed(self) -> bool:
        """Whether `square` has only the rows of S's upper triangle. `merge_moments` unpacks it."""
        return self.form == "gram" and self.square.ndim == 1

    def pack(self) -> Moments:
        size = len(self.mean)
        packed = np.zeros(size * (size + 1) // 2)
        _add_triangle(self.square, packed, True)
        return replace(self, square=packed)

    def to_diagonal(self) -> Moments:
        """From Gram moments."""
        indices = np.arange(len(self.mean))
        row_length = len(indices) - (indices - 1) / 2 if self.is_packed else len(indices) + 1
        square = self.square.ravel()[(indices * row_length).astype(int)]
        return replace(self, square=square, form="diagonal")

    def compute_gram(self, is_centered: bool) -> Array:
        """The cross-products about the mean, or else about zero."""
        if is_centered:
            return self.square
        return np.asarray(self.square + self.total_weight * np.outer(self.mean, self.mean))

    def select_response(self, p: int, index: int) -> Moments:
        """From Gram moments of p columns and several responses, those with one response."""
        kept = np.append(np.arange(p), p + index)
        return replace(self, mean=self.mean[kept], square=self.square[np.ix_(kept, kept)])


def merge_moments(parts: Sequence[Moments]) -> Moments:
    """The moments of the union of disjoint sets of rows."""
    parts = [part for part in parts if part.n] or parts[:1]
    first = parts[0]
    if len(parts) == 1 and not first.is_packed:
        return first
    total_weight, mean, between = merge_means(
        np.array([part.total_weight for part in parts]), np.array([part.mean for part in parts])
    )
    square = _accumulate_cross_products(first.form, [part.square for part in parts], between)
    return Moments(sum(part.n for part in parts), total_weight.item(), mean, square, first.form)


def merge_means(weights: Array, means: Array) -> tuple[Array, Array, Array]:
    """The total weight (..., 1) and mean of groups with `weights` (..., groups), and the rows
    whose cross-products are those between the groups.
    """
    total_weight = weights.sum(axis=-1, keepdims=True)
    between = means - means[..., :1, :]
    shift = np.vecmat(weights, between) / total_weight
    between -= shift[..., None, :]
    between *= np.sqrt(weights)[..., None]
    return total_weight, means[..., 0, :] + shift, between


def compute_sd(squares: Array, total_weight: Array | float, mean: Array) -> Array:
    """From centered sums of `squares`; exactly 0 for a column that varies only by rounding."""
    sd: Array = np.sqrt(squares / total_weight)
    sd[sd <= 4 * EPS * np.abs(mean)] = 0
    return sd


def compute_gram_rss(gram: Array, contrasts: Array, mean_terms: Array) -> tuple[Array, Array]:
    """c'Gc plus its mean term for each row c of `contrasts`, and whether none of them has lost
    its accuracy to cancellation. The arguments may have a leading axis of samples.
    """
    products = np.matmul(contrasts, gram, out=np.empty_like(contrasts))
    rss = np.einsum("...j,...j->...", products, contrasts) + mean_terms
    squares = np.square(contrasts, out=products)
    magnitudes = squares @ gram.diagonal(axis1=-2, axis2=-1)[..., None].copy()
    return rss, (rss >= GRAM_RCOND * magnitudes[..., 0]).all(axis=-1)


def compute_moments(
    X: Matrix,
    y: Array,
    weights: Array,
    groups: Sequence[Array],
    form: MomentForm,
    may_pack: bool = False,
) -> list[Moments]:
    """The moments of each group, in one pass. Each group is an array of ascending row indices."""
    if sparse.issparse(X):
        X = X.tocsr()
        if form == "diagonal":
            return [
                _compute_sparse_diagonal_moments(X[rows], y[rows], weights[rows]) for rows in groups
            ]
        is_very_sparse = X.nnz < _MAX_SPARSE_GRAM_DENSITY * X.shape[0] * X.shape[1]
        if form == "gram" and is_very_sparse and y.ndim == 1:
            return parallel_map(
                lambda rows: _compute_sparse_gram_moments(X[rows], y[rows], weights[rows]), groups
            )
    n, p = sum(map(len, groups)), X.shape[1]
    if n * p * (16 if form == "diagonal" else p + 16) < 2e7:
        return _scan_chunk(X, y, weights, groups, form)

    # The chunks' moments take at most 1/8 of X's memory. Few chunks are also split by group.
    chunk_count = 2 ** int(np.log2(np.clip(n // (8 * len(groups) * max(p, 256)), 1, 64)))
    chunk_count = max(
        chunk_count, 2 if len(groups) == 1 and (n > 2 * p or form == "diagonal") else 1
    )
    if may_pack and form == "gram" and chunk_count == 1 < len(groups) and p >= MIN_PACKED_COLUMNS:
        return parallel_map(lambda rows: _scan_chunk(X, y, weights, [rows], form)[0].pack(), groups)
    bounds = np.linspace(0, len(y), chunk_count + 1).astype(int)
    chunks = [_restrict_groups(groups, start, stop) for start, stop in pairwise(bounds)]
    tasks = chunks if chunk_count >= 4 else [[rows] for piece in chunks for rows in piece]
    results = parallel_map(lambda task: _scan_chunk(X, y, weights, task, form), tasks)
    flat = [moments for task in results for moments in task]
    return [merge_moments(flat[group :: len(groups)]) for group in range(len(groups))]


def _restrict_groups(groups: Sequence[Array], start: int, stop: int) -> list[Array]:
    return [rows[rows.searchsorted(start) : rows.searchsorted(stop)] for rows in groups]


def _scan_chunk(
    X: Matrix, y: Array, weights: Array, groups: Sequence[Array], form: MomentForm
) -> list[Moments]:
    """Groups are interleaved block by block, so that they share the cached rows of X."""
    y = y.reshape(len(y), -1)
    width = X.shape[1] + y.shape[1]
    block_rows = {
        "diagonal": max(2**17 // width, 16),
        "gram": max(2**16 // width, 256),
        "root": max(2**16 // width, 6 * width),
    }[form]
    max_group_size, is_sparse = max(map(len, groups)), sparse.issparse(X)
    workspace = np.empty((min(block_rows, max_group_size) + 1, width))
    vectors = np.empty(width), np.empty(width)
    shape = {"diagonal": (width,), "gram": (width, width), "root": (0, width)}[form]
    squares = [np.zeros(shape) for _ in groups]
    means, totals = np.zeros((len(groups), width)), [0.0] * len(groups)
    for start in range(0, max_group_size, block_rows):
        check_interrupted()
        for group, group_rows in enumerate(groups):
            rows = group_rows[start : start + block_rows]
            if not len(rows):
                continue
            if is_sparse:
                view = get_flat_view(X[rows].toarray(), np.arange(len(rows)))
            else:
                view = get_flat_view(X, rows)
            block = workspace[: len(rows) + 1 if start else len(rows)]
            totals[group] = _center_block(
                *view,
                y.take(rows, axis=0),
                weights[rows],
                totals[group],
                means[group],
                block,
                *vectors,
            )
            if form == "gram":
                add_cross_products(squares[group], block)
            else:
                squares[group] = _accumulate_cross_products(form, [squares[group]], block)
    if form == "gram":
        for square in squares:
            mirror_upper_triangle(square)
    return [
        Moments(len(rows), total, mean, square, form)
        for rows, total, mean, square in zip(groups, totals, means, squares, strict=True)
    ]


def _accumulate_cross_products(form: MomentForm, squares: list[Array], rows: Array) -> Array:
    """The sum of `squares` and of the cross-products of `rows`."""
    if form == "root":
        stack = np.vstack([*squares, rows])
        return compute_r_factor(stack) if len(stack) >= stack.shape[1] else stack
    total: Array = rows.T @ rows if form == "gram" else np.einsum("ij,ij->j", rows, rows)
    for square in squares:
        if square.ndim == total.ndim:
            total += square
        else:
            _add_triangle(total, square, False)
    if min(square.ndim for square in squares) < total.ndim:
        mirror_upper_triangle(total)
    return total


@non_allocating_kernel
def _add_triangle(matrix: Array, packed: Array, is_packing: bool) -> None:
    """Add the upper triangle of `matrix` to its `packed` rows, or the reverse."""
    start = 0
    for i in range(len(matrix)):
        row, packed_row = matrix[i, i:], packed[start:]
        source, target = (row, packed_row) if is_packing else (packed_row, row)
        blas.axpy(len(row), 1.0, source, 1, target, 1)
        start += len(row)


def compute_r_factor(rows: Array) -> Array:
    """The R of a QR factorization."""
    return run_interruptibly(lambda matrix: np.linalg.qr(matrix, mode="r"), rows)


def compute_cholesky(gram: Array, norms: Array) -> tuple[Array, float]:
    """R with R'R = `gram`, and an estimate of the least eigenvalue with columns scaled to norm 1.

    That eigenvalue bounds R's error, and is 0 if the factorization fails. A zero column stays 0.
    """
    inverse = 1 / np.where(norms, norms, np.inf)
    factor, work = np.empty(gram.shape), np.zeros(4 * len(gram))
    _factor_scaled_gram(gram, norms, inverse, factor, work, np.zeros(len(gram) + 1, np.int32))
    return factor, work[0]


@non_allocating_kernel
def _factor_scaled_gram(
    gram: Array, norms: Array, inverse: Array, factor: Array, work: Array, iwork: Array
) -> None:
    size = len(gram)
    for i in range(size):
        for j in range(size):
            factor[i, j] = 1.0 if i == j else (j > i) * gram[i, j] * inverse[i] * inverse[j]
    blas.potrf(LOWER, size, factor, size, iwork)
    if not iwork[0]:
        blas.pocon(LOWER, size, factor, size, 1.0, work, work[1:], iwork[1:], iwork)
    for i in range(size):
        for j in range(size):
            factor[i, j] *= norms[j]


def _compute_sparse_diagonal_moments(X: Matrix, y: Array, weights: Array) -> Moments:
    X = sparse.hstack([X, sparse.csr_array(y[:, None])], format="csr")
    w, weight = np.repeat(weights, np.diff(X.indptr)), float(weights.sum())

    def sum_columns(values: Array | None) -> Array:
        return np.bincount(X.indices, values, X.shape[1])

    mean = sum_columns(w * X.data) / weight
    has_no_zeros = sum_columns(None) == len(y)
    mean += (
        has_no_zeros * sum_columns(w * (X.data - mean[X.indices])) / weight
    )  # exact for a constant
    zero_weight = np.where(has_no_zeros, 0, np.maximum(weight - sum_columns(w), 0))
    square = sum_columns(w * (X.data - mean[X.indices]) ** 2) + zero_weight * mean**2
    return Moments(len(y), weight, mean, square, "diagonal")


def _compute_sparse_gram_moments(X: Matrix, y: Array, weights: Array) -> Moments:
    """Only columns whose mean exceeds their sd are centered first; the rest lose at most a bit."""
    if not len(y):
        return Moments(0, 0.0, np.zeros(X.shape[1] + 1), np.zeros((X.shape[1] + 1,) * 2), "gram")
    marginal = _compute_sparse_diagonal_moments(X, y, weights)
    mean, weight = marginal.mean, marginal.total_weight
    shift = np.where(weight * mean**2 > marginal.square, mean, 0)
    shifted = sparse.hstack([X, sparse.csr_array(y[:, None])], format="csr")
    shifted -= sparse.csr_array(np.ones((len(y), 1))) @ sparse.csr_array(shift[None])
    scaled = sparse.diags_array(np.sqrt(weights)) @ shifted
    square, remainder = (scaled.T @ scaled).toarray(order="C"), weights @ shifted / np.sqrt(weight)
    square -= np.outer(remainder, remainder)
    return Moments(len(y), weight, mean, square, "gram")


@non_allocating_kernel
def _center_block(
    flat: Array,
    starts: Array,
    column_stride: int,
    y: Array,
    weights: Array,
    prior_weight: float,
    mean: Array,
    block: Array,
    first: Array,
    shift: Array,
) -> float:
    """Fill `block` with centered, weighted rows of [X y]; a constant column becomes exactly zero.

    Updates `mean`, which so far has `prior_weight`, with these rows. Returns the new total weight.
    `first` and `shift` are workspace.
    """
    (n, response_count), width = y.shape, len(mean)
    p, weight = width - response_count, 0.0
    # Eight columns of a column-major X at a time fill whole cache lines of the block.
    for start in range(0, p if column_stride > 1 else 0, 8):
        for i in range(n):
            for j in range(np.uint64(start), np.uint64(min(start + 8, p))):
                block[i, j] = flat[starts[i] + j * np.uint64(column_stride)]
    for i in range(n):
        row, row_weight = block[i], weights[i]
        if column_stride == 1:
            prefetch_start = starts[min(i + 2, n - 1)]
            for j in range(0, p, 8):  # a fold's rows are not contiguous
                prefetch(flat, prefetch_start + np.uint64(j))
            source = flat[starts[i] :]
            for j in range(p):
                row[j] = source[j]
        for k in range(response_count):
            row[p + k] = y[i, k]
        if i == 0:
            blas.copy(width, row, 1, first, 1)
        for j in range(width):
            row[j] = difference = row[j] - first[j]
            shift[j] = row_weight * difference + (shift[j] if i else 0.0)
        weight += row_weight
    fraction = weight / (weight + prior_weight)
    for j in range(width):
        shift[j] = offset = shift[j] / weight
        first[j] += offset
    for i in range(n):
        row, sqrt_weight = block[i], np.sqrt(weights[i])
        for j in range(width):
            row[j] = (row[j] - shift[j]) * sqrt_weight
    # An extra row holds the difference between this block's mean and the running mean.
    for j in range(width):
        difference = first[j] - mean[j]
        mean[j] += fraction * difference
        if prior_weight:
            block[n, j] = difference * np.sqrt(fraction * prior_weight)
    return prior_weight + weight
