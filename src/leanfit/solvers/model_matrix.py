"""A sample's independent columns as a well-conditioned matrix, for the Newton solver."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from leanfit.families.likelihood import compute_weighted_gram, split_rows
from leanfit.runtime.arrays import Array, Matrix, check_memory
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.blocks import gather_block
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.moments import compute_cholesky
from leanfit.solvers.sample import GRAM_RCOND, Sample

_BLOCK_SIZE = 2**16
_MIN_VIEW_SIZE = 2**20  # entries of X; a smaller one is cheaper to copy
_MAX_VIEW_SHIFT = 100.0  # |mean| / sd; centering after a product loses this factor in precision


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    """A well-conditioned basis of a sample's independent columns, with any intercept first."""

    values: Matrix
    columns: Array
    transform: Array  # from coefficients of `values` to the intercept and slopes of `columns`
    gram: Array  # of `values`, with the row weights


@dataclass(frozen=True, eq=False)
class StandardizedView:
    """[1, (X - center) * scales] without a copy of X. It has vector products and row slices."""

    X: Array
    center: Array
    scales: Array

    __array_ufunc__ = None  # so that `vector @ view` reaches `__rmatmul__`

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.X), 1 + len(self.scales)

    def __getitem__(self, rows: slice) -> Array:
        part = self.X[rows]
        block = np.empty((len(part), self.shape[1]), order="F" if np.isfortran(self.X) else "C")
        block[:, 0] = 1
        np.subtract(part, self.center, out=block[:, 1:])
        block *= np.append(1, self.scales)
        return block

    def __matmul__(self, coefs: Array) -> Array:
        slopes = coefs[1:] * self.scales
        parts = parallel_map(lambda rows: self.X[rows] @ slopes, split_rows(self.X.shape))
        return np.asarray(np.concatenate(parts) + (coefs[0] - self.center @ slopes))

    def __rmatmul__(self, vector: Array) -> Array:
        parts = parallel_map(lambda rows: vector[rows] @ self.X[rows], split_rows(self.X.shape))
        total = vector.sum()
        return np.append(total, (np.sum(parts, axis=0) - total * self.center) * self.scales)


def build_model_matrix(
    sample: Sample, columns: Array | None, has_intercept: bool, allows_view: bool = False
) -> ModelMatrix:
    """Standardize the columns, or orthogonalize them if they are nearly collinear."""
    sample.precompute_moments()
    columns = np.arange(sample.p) if columns is None else np.asarray(columns, np.intp)
    columns = columns[sample.rms[columns] > 0]
    check_memory("The information", 4, min(len(columns), sample.n), min(len(columns), sample.n))
    if len(columns) < sample.n and sparse.issparse(sample.data.X):
        matrix = standardize_sparse(sample, columns, has_intercept)
        if is_well_conditioned(matrix.gram):
            return matrix
    if not sample.is_tall and len(columns) < sample.p:
        solution = solve_least_squares(sample.select_columns(columns))
        kept = columns[solution.kept]
    else:
        solution = solve_least_squares(sample, columns)
        kept = solution.kept
    scales, first = 1 / sample.rms[kept], int(has_intercept)
    gram = np.eye(first + len(kept)) * sample.total_weight
    gram[first:, first:] = (solution.factor * scales).T @ (solution.factor * scales)
    is_diagonal = is_well_conditioned(gram)
    if is_diagonal and sparse.issparse(sample.data.X):
        return standardize_sparse(sample, kept, has_intercept)
    scaling = np.diag(scales)
    if not is_diagonal:
        scaling = solution.invert_r_factor() * np.sqrt(sample.total_weight)
        gram = np.eye(len(gram)) * sample.total_weight
    X, center = sample.data.X, sample.center[kept]
    transform = _make_transform(center, scaling, first)
    if allows_view and has_intercept and is_diagonal and _can_use_view(sample, kept):
        return ModelMatrix(StandardizedView(X, center, scales), kept, transform, gram)
    check_memory("The model matrix", sample.n, len(gram))
    values = np.empty((sample.n, len(gram)), order="F")
    values[:, :first] = 1
    slopes = values[:, first:]
    if is_diagonal:
        gather_block(X, sample.rows, kept, slopes)
        slopes -= center
        slopes *= scales
    else:
        height = max(_BLOCK_SIZE // len(kept), 256)
        for start in range(0, sample.n, height):
            part = slice(start, start + height)
            slopes[part] = sample.get_centered_block(kept, part) @ scaling
    return ModelMatrix(values, kept, transform, gram)


def _can_use_view(sample: Sample, columns: Array) -> bool:
    X = sample.data.X
    if X.shape != (sample.n, len(columns)) or X.size < _MIN_VIEW_SIZE or not X.flags.forc:
        return False
    return bool((np.abs(sample.center[columns]) <= _MAX_VIEW_SHIFT * sample.rms[columns]).all())


def standardize_sparse(sample: Sample, columns: Array, has_intercept: bool) -> ModelMatrix:
    """Only columns that are mostly nonzero are centered, since only their means exceed the sd."""
    scales = 1 / sample.rms[columns]
    center = np.where(np.abs(sample.center[columns]) * scales > 1, sample.center[columns], 0)
    ones = sparse.csc_array(np.ones((sample.n, 1)))
    block = sample.data.X[:, columns][sample.rows] - ones @ sparse.csc_array(center[None])
    block = block @ sparse.diags_array(scales)
    values = sparse.hstack([ones, block], format="csr") if has_intercept else block.tocsr()
    gram = compute_weighted_gram(values, sample.data.weights[sample.rows])
    if sample.intercept and not has_intercept:  # a constant combination of columns is aliased too
        means = (sample.center[columns] - center) * scales
        gram -= sample.total_weight * np.outer(means, means)
    return ModelMatrix(
        values, columns, _make_transform(center, np.diag(scales), has_intercept), gram
    )


def _make_transform(center: Array, scaling: Array, intercept_count: int) -> Array:
    transform = np.zeros((1 + len(center), intercept_count + len(center)))
    transform[1:, intercept_count:] = scaling
    if intercept_count:
        transform[0] = np.append(1, -center @ scaling)
    return transform


def is_well_conditioned(gram: Array) -> bool:
    return len(gram) < 2 or compute_cholesky(gram, np.sqrt(gram.diagonal()))[1] > GRAM_RCOND
