"""Coordinates in which each group is one block, whose Euclidean norm the penalty acts on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from leanfit.penalties import ConcavePenalty
from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.kernels import kernel
from leanfit.solvers.blockwise.penalty import BlockPenalty, take_ranges
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.penalized.problem import StandardizedProblem
from leanfit.solvers.sample import Sample
from leanfit.solvers.vectors import add_scaled_row

RANK_TOLERANCE = 1e-12  # the smallest eigenvalue of a group's correlations, over the largest
# With this many groups, those whose inverse correlations have a small trace need no eigenvalues.
MIN_ELIMINATED_COUNT, MAX_ELIMINATED_TRACE = 64, 1e6
MAX_LOOPED_SIZE = 16  # larger groups have their cross-products taken by BLAS


class GroupBasis(NamedTuple):
    """The standardized coefficients of `columns` are `coordinates @ V`.

    V is kept as plain CSR arrays, because SciPy's checks would dominate small problems.
    """

    columns: Array  # ascending; p is the intercept
    indptr: Array
    indices: Array
    values: Array
    projections: Array  # like `values`, for the matrix that takes coefficients to coordinates
    penalty: BlockPenalty  # at λ = 1
    curvatures: Array  # the largest eigenvalue of each block's Gram matrix
    units: Array  # each group's norm over that of its block

    @property
    def size(self) -> int:
        return len(self.indptr) - 1

    @property
    def is_identity(self) -> bool:
        return len(self.units) == len(self.columns)  # each column is a block

    def to_sparse(self) -> sparse.csr_array:
        entries = self.values, self.indices, self.indptr
        return sparse.csr_array(entries, (self.size, len(self.columns)))

    def select_blocks(self, blocks: Array) -> tuple[GroupBasis, Array]:
        """The basis of these ascending blocks, and the indices of its coordinates."""
        if len(blocks) == len(self.units):
            return self, np.arange(self.size)
        penalty, rows = self.penalty.take_blocks(blocks)
        per_block = {"curvatures": self.curvatures[blocks], "units": self.units[blocks]}
        return self.select_coordinates(rows)._replace(penalty=penalty, **per_block), rows

    def select_coordinates(self, rows: Array) -> GroupBasis:
        """These rows of V. The fields that describe the blocks are not updated."""
        indptr, entries = take_ranges(self.indptr, rows)
        columns, indices = _compact_indices(self.indices[entries], len(self.columns))
        matrices = indptr, indices, self.values[entries], self.projections[entries]
        return GroupBasis(
            self.columns[columns], *matrices, self.penalty, self.curvatures, self.units
        )

    def transform_rows(
        self, matrix: Array, out: Array | None = None, slots: Array | None = None
    ) -> Array:
        """V @ `matrix`, which has a row for each of `columns`, optionally into `out[slots]`."""
        if out is None:
            if self.is_identity:
                return matrix
            out, slots = np.empty((self.size, matrix.shape[1])), np.arange(self.size)
        matrix = np.ascontiguousarray(matrix)
        _multiply_rows(self.indptr, self.indices, self.values, matrix, out, slots)
        return out

    def expand_coefs(self, coordinates: Array) -> Array:
        """The standardized coefficients of `columns`, for each row of `coordinates`."""
        if self.is_identity:
            return coordinates
        coefs = np.zeros((len(coordinates), len(self.columns)))
        _multiply_transposed(self.indptr, self.indices, self.values, coordinates, coefs)
        return coefs

    def compute_norms(self, values: Array, scales: Array | None = None) -> Array:
        """The norm of each block of V diag(`scales`) `values`, for each column of `values`."""
        if self.is_identity and scales is None:
            return np.asarray(np.abs(values))
        entries = self.values if scales is None else self.values * scales[self.indices]
        values, norms = (
            np.ascontiguousarray(values, float),
            np.empty((len(self.units), values.shape[1])),
        )
        _compute_norms(self.indptr, self.indices, entries, self.penalty.starts, values, norms)
        return norms

    def project_coefs(self, coefs: Array) -> Array:
        """The coordinates of p + 1 standardized coefficients."""
        products = self.projections * coefs[self.columns][self.indices]
        return np.asarray(np.add.reduceat(products, self.indptr[:-1]))


def _compact_indices(indices: Array, stop: int) -> tuple[Array, Array]:
    """As `np.unique` with the inverse, in linear time for `indices` below `stop`."""
    is_used = np.zeros(stop, bool)
    is_used[indices] = True
    return is_used.nonzero()[0], is_used.cumsum()[indices] - 1


@kernel
def _multiply_rows(
    indptr: Array, indices: Array, values: Array, matrix: Array, out: Array, slots: Array
) -> None:
    for row, slot in enumerate(slots):
        for i in range(np.uintp(out.shape[1])):
            out[slot, i] = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            add_scaled_row(out, slot, values[entry], matrix, indices[entry], 0, out.shape[1])


@kernel
def _multiply_transposed(
    indptr: Array, indices: Array, values: Array, vectors: Array, out: Array
) -> None:
    for model in range(len(out)):
        for row in range(vectors.shape[1]):
            for entry in range(indptr[row], indptr[row + 1] if vectors[model, row] else 0):
                out[model, indices[entry]] += vectors[model, row] * values[entry]


@kernel
def _compute_norms(
    indptr: Array, indices: Array, values: Array, starts: Array, matrix: Array, out: Array
) -> None:
    width = np.uintp(out.shape[1])
    sums = np.empty((2, out.shape[1]))  # of a row's products, and of a block's squares
    for block in range(len(out)):
        for i in range(width):
            sums[0, i] = sums[1, i] = 0.0
        for row in range(starts[block], starts[block + 1]):
            for entry in range(indptr[row], indptr[row + 1]):
                add_scaled_row(sums, 0, values[entry], matrix, indices[entry], 0, out.shape[1])
            for i in range(width):
                sums[0, i], sums[1, i] = 0.0, sums[1, i] + sums[0, i] * sums[0, i]
        for i in range(width):
            out[block, i] = np.sqrt(sums[1, i])


def build_basis(problem: StandardizedProblem) -> GroupBasis:
    """An unpenalized column is a block of its own. So is any intercept, which is last."""
    sample, penalty = problem.sample, problem.standardized_penalty
    columns = problem.usable_columns[problem.usable_columns < sample.p]
    labels = -1 - columns
    if penalty.groups is not None:
        is_penalized = (penalty.l1 + penalty.l2)[columns] > 0
        labels = np.where(is_penalized, penalty.groups[columns], labels)
    scales = np.where(sample.rms[:-1] > 0, penalty.scale, 1.0)
    parts = [
        _transform_groups(sample, members, scales[members], penalty.whitens_groups)
        for members in iterate_groups(columns, labels)
    ]
    if problem.fits_intercept or not parts:
        members = np.full((int(problem.fits_intercept), 1), sample.p)
        parts.append(_transform_groups(sample, members, np.ones(members.shape), True))
    values, projections, indices, lengths, firsts, sizes, ranks, units, curvatures = map(
        np.concatenate, zip(*parts, strict=True)
    )
    columns, indices = _compact_indices(indices, sample.p + 1)
    # The weights of the group's norm and of its square, which is `units` times that of the block.
    l1 = np.append(penalty.l1 / scales, 0)[firsts] * np.sqrt(ranks)
    l2 = np.append(penalty.l2 / scales**2, 0)[firsts] * np.sqrt(ranks)
    blocks = BlockPenalty(np.append(0, sizes.cumsum()), l1 * units, l2 * units**2)
    if isinstance(penalty, ConcavePenalty):
        knots, decays = penalty.knot_ratio * l1 / units, penalty.decay * units**2 * (l1 > 0)
        blocks = blocks._replace(knots=knots, decays=decays)
    matrix = np.append(0, lengths.cumsum()), indices, values, projections
    return GroupBasis(columns, *matrix, blocks, curvatures, units)


def iterate_groups(columns: Array, labels: Array) -> Iterator[Array]:
    """Yield the `columns` of all the groups of each size, with the shape (groups, size)."""
    if (labels[1:] < labels[:-1]).all() and len(labels):  # each column is a group
        yield columns[:, None]
        return
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    bounds = np.concatenate([[True], ordered[1:] != ordered[:-1], [len(labels) > 0]]).nonzero()[0]
    starts, sizes = bounds[:-1], bounds[1:] - bounds[:-1]
    for size in sorted(set(sizes.tolist())):
        members = columns[order[starts[sizes == size, None] + np.arange(size)]]
        yield members[members[:, 0].argsort()]


class _Blocks(NamedTuple):
    values: Array  # this and the next three are the rows of two CSR matrices
    projections: Array
    indices: Array
    lengths: Array
    firsts: Array  # one column of each group
    sizes: Array
    ranks: Array
    units: Array  # the group's norm over the block's
    curvatures: Array


def _transform_groups(sample: Sample, members: Array, scales: Array, whiten: bool) -> _Blocks:
    """Orthonormalize each group or, without `whiten`, give its columns one common scale."""
    (count, size), firsts = members.shape, members[:, 0]
    ones, sizes = np.ones(count), np.full(count, size)
    if size == 1:
        return _Blocks(ones, ones, firsts, sizes, firsts, sizes, sizes, scales[:, 0], ones)
    correlations = compute_group_correlations(sample, members)
    values, projections, is_kept = _whiten_correlations(correlations)
    ranks = is_kept.sum(axis=1)
    if whiten:
        indices, lengths = members.repeat(ranks, axis=0).ravel(), sizes.repeat(ranks)
        matrices = values[is_kept].ravel(), projections[is_kept].ravel(), indices, lengths
        return _Blocks(*matrices, firsts, ranks, ranks, ones, ones)
    units = np.sqrt(scales.min(axis=1) * scales.max(axis=1))
    factors = units[:, None] / scales
    curvatures = np.linalg.eigvalsh(correlations * factors[:, None] * factors[..., None])[:, -1]
    lengths = np.ones(members.size, np.intp)
    matrices = factors.ravel(), 1 / factors.ravel(), members.ravel(), lengths
    return _Blocks(*matrices, firsts, sizes, ranks, units, curvatures)


def _whiten_correlations(correlations: Array) -> tuple[Array, Array, Array]:
    """For each C, the V with V C V' = I, V C, and a mask of the rows of V within the rank of C."""
    count, size, _ = correlations.shape
    values, projections = np.empty((2, count, size, size))
    is_kept, is_left = np.ones((count, size), bool), np.ones(count, bool)
    if count >= MIN_ELIMINATED_COUNT and size <= MAX_LOOPED_SIZE:
        # Elimination turns [C, I] into [L', L⁻¹], for all the groups along the last axis.
        rows = np.zeros((size, 2 * size, count))
        rows[:, :size], rows[range(size), range(size, 2 * size)] = correlations.T, 1
        for k in range(size):
            rows[k] /= np.sqrt(np.maximum(rows[k, k], RANK_TOLERANCE))
            rows[k + 1 :] -= np.clip(rows[k, k + 1 : size, None], -1, 1) * rows[k]
        projections, values = np.split(np.moveaxis(rows, 2, 0), 2, axis=2)
        is_left = ~(np.square(rows[:, size:]).sum(axis=(0, 1)) < MAX_ELIMINATED_TRACE)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations[is_left])
    is_kept[is_left] = is_positive = eigenvalues > RANK_TOLERANCE * eigenvalues[:, -1:]
    roots = np.sqrt(np.where(is_positive, eigenvalues, 1))[..., None]
    values[is_left], projections[is_left] = eigenvectors.mT / roots, eigenvectors.mT * roots
    return values, projections, is_kept


def compute_group_correlations(sample: Sample, members: Array) -> Array:
    """The Gram matrix of each group's standardized columns, of shape (groups, size, size)."""
    count, size = members.shape
    check_memory("The groups' cross-products", 4 * count, size, size)
    if sample.is_tall and (not sample.in_memory or "gram" in sample.parts[0][0].known):
        grams = sample.gram[members[:, :, None], members[:, None]]
    elif sparse.issparse(sample.data.X):
        grams = _compute_sparse_grams(sample, members)
    elif size <= MAX_LOOPED_SIZE:
        products, data = np.zeros((size, size, count)), sample.data
        centers = sample.center[members.T].copy()
        _add_products(data.X, sample.rows, data.weights, members.T.copy(), centers, products)
        grams = np.tril(products.transpose(2, 0, 1))
        grams += np.tril(grams, -1).mT
    else:
        sqrt_weights = np.sqrt(sample.data.weights[sample.rows])[:, None]
        blocks = (sample.get_centered_block(columns) * sqrt_weights for columns in members)
        grams = np.array([block.T @ block for block in blocks])
    norms = sample.rms[members] * np.sqrt(sample.total_weight)
    return np.asarray(grams / norms[:, None] / norms[..., None])


def _compute_sparse_grams(sample: Sample, members: Array) -> Array:
    (count, size), columns = members.shape, members.ravel()
    X, centers = sparse.csc_array(sample.data.X[:, columns][sample.rows]), sample.center[columns]
    # A column with a large mean is nearly dense, and implicit centering would cancel.
    shifts = centers * (np.abs(centers) > 4 * sample.rms[columns])
    X = (X - sparse.csc_array(np.ones((sample.n, 1))) @ sparse.csc_array(shifts[None])).tocoo()
    # With separate rows for each group, the product has only the diagonal blocks.
    keys = X.col.astype(np.int64) // size * sample.n + X.row
    rows, weights = np.unique(keys, return_inverse=True)[1], sample.data.weights[sample.rows]
    entries = X.data * np.sqrt(weights)[X.row], (rows, X.col)
    separated = sparse.csr_array(entries, (len(rows), len(columns)))
    products, grams = (separated.T @ separated).tocoo(), np.zeros((len(columns), size))
    grams[products.row, products.col % size] = products.data
    means = (centers - shifts).reshape(count, size, 1)
    return np.asarray(grams.reshape(count, size, size) - sample.total_weight * means * means.mT)


@kernel
def _add_products(
    X: Array, rows: Array, weights: Array, members: Array, centers: Array, out: Array
) -> None:
    """Add to the lower triangles of `out`. The groups are the last axis of the last three."""
    size, count = members.shape
    values = np.empty((size, min(count, 128)))
    for start in range(0, count, 128):
        width = np.uintp(min(count - start, 128))
        for i in rows:
            scale = np.sqrt(weights[i])
            for a in range(size):
                for g in range(width):
                    group = np.uintp(start) + g
                    values[a, g] = (X[i, np.uintp(members[a, group])] - centers[a, group]) * scale
                for b in range(a + 1):
                    for g in range(width):
                        out[a, b, np.uintp(start) + g] += values[a, g] * values[b, g]


def compute_group_norms(sample: Sample, groups: Array, models: Coefficients) -> tuple[Array, Array]:
    """‖X_g b_g‖ / √n, of shape (models, groups), and the rank of each group in the support."""
    group_count = groups.max(initial=-1) + 1
    norms, ranks = np.zeros((len(models), group_count)), np.zeros(group_count, int)
    support = models.support
    indices = np.flatnonzero(sample.rms[support] > 0)
    for members in iterate_groups(indices, groups[support[indices]]):
        columns = support[members]
        correlations = compute_group_correlations(sample, columns)
        values = (models.slopes[:, members] * sample.rms[columns]).swapaxes(0, 1)
        squares = np.vecdot(values @ correlations, values)
        norms[:, groups[columns[:, 0]]] = np.sqrt(np.maximum(squares, 0)).T
        ranks[groups[columns[:, 0]]] = np.linalg.matrix_rank(
            correlations, hermitian=True, rtol=RANK_TOLERANCE
        )
    return norms, ranks
