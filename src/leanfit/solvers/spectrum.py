"""The principal axes of a sample's scaled columns, which give every ridge and PCR fit at once."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np

from leanfit.errors import ConvergenceError
from leanfit.runtime.arrays import EPS, Array, check_memory
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import check_interrupted, parallel_map
from leanfit.solvers import blas
from leanfit.solvers.blocks import add_cross_products, mirror_upper_triangle
from leanfit.solvers.eigen import SymmetricEigendecomposition
from leanfit.solvers.sample import Sample

# An eigenvalue of a Gram matrix this far below the largest has lost half its digits.
MAX_GRAM_CONDITION = 1e8
# gejsv's options: pivot rows and columns, compute U and V, and avoid denormal numbers.
_JACOBI_JOB = tuple(np.frombuffer(b"FUVRNP", np.uint8))


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Z'Z = V diag(values) V', where Z is the centered, weighted columns divided by their scale."""

    values: Array  # descending
    projected_xty: Array  # V'Z'y
    from_eigenbasis: Callable[[Array], Array]  # multiplies a (models, axes) matrix by V'
    compute_scores: Callable[[], Array] | None = None  # unweighted ZV, if it is cheap


def compute_spectrum(
    sample: Sample, columns: Array, scale: Array, is_accurate: Callable[[Array], bool]
) -> Spectrum:
    """From Z'Z or ZZ' if `is_accurate` accepts its eigenvalues, else from a Jacobi SVD of Z."""
    if not len(columns):
        return Spectrum(np.zeros(0), np.zeros(0), lambda coordinates: coordinates)
    by_columns = sample.is_tall or len(columns) < sample.n
    spectrum = (_decompose_gram if by_columns else _decompose_row_gram)(sample, columns, scale)
    return spectrum if is_accurate(spectrum.values) else _decompose_r_factor(sample, columns, scale)


def _decompose_gram(sample: Sample, columns: Array, scale: Array) -> Spectrum:
    gram, xty = sample.compute_scaled_gram(columns, 1 / scale)
    eigen = SymmetricEigendecomposition(gram)
    return Spectrum(eigen.values, eigen.to_eigenbasis(xty), eigen.from_eigenbasis)


def _decompose_row_gram(sample: Sample, columns: Array, scale: Array) -> Spectrum:
    """From ZZ', accumulated by blocks of columns, so that neither Z nor V is stored."""
    check_memory("The rows' cross-products", 4, sample.n, sample.n)
    sqrt_weights = np.sqrt(sample.data.weights[sample.rows])
    block_count = math.ceil(len(columns) / max(2**17 // sample.n, 256))
    width = math.ceil(len(columns) / block_count)
    blocks = [slice(start, start + width) for start in range(0, len(columns), width)]

    def sum_cross_products(task: list[slice]) -> Array:
        total = np.zeros((sample.n, sample.n))
        for part in task:
            check_interrupted()
            block = sample.get_centered_block(columns[part])
            block *= 1 / scale[part]
            add_cross_products(total, block.T)
        return total

    task_count = int(np.clip(len(columns) // (8 * sample.n), 1, min(4, len(blocks))))
    tasks = [blocks[index::task_count] for index in range(task_count)]
    row_gram = sum(parallel_map(sum_cross_products, tasks))
    mirror_upper_triangle(row_gram)
    eigen = SymmetricEigendecomposition(row_gram * sqrt_weights * sqrt_weights[:, None])
    values = eigen.values
    is_nonzero = values > sample.n * EPS * values[0]
    values[~is_nonzero] = 0
    singular_values = np.sqrt(values)
    y = sqrt_weights * (sample.data.y[sample.rows] - sample.center[-1])
    xty = singular_values * eigen.to_eigenbasis(y)

    sample = copy(sample)  # avoids a reference cycle when the sample caches this spectrum

    def from_eigenbasis(coordinates: Array) -> Array:
        divisors = np.where(is_nonzero, singular_values, np.inf)[: coordinates.shape[1]]
        dual = eigen.from_eigenbasis(coordinates / divisors) * sqrt_weights
        product = np.empty((len(coordinates), len(columns)))

        def fill_block(part: slice) -> None:
            block = sample.get_centered_block(columns[part])
            block *= 1 / scale[part]
            np.matmul(dual, block, out=product[:, part])

        parallel_map(fill_block, blocks)
        return product

    rank = sample.n - sample.intercept

    def compute_scores() -> Array:
        return eigen.from_eigenbasis(np.diag(singular_values[:rank])).T / sqrt_weights[:, None]

    return Spectrum(values[:rank], xty[:rank], from_eigenbasis, compute_scores)


def _decompose_r_factor(sample: Sample, columns: Array, scale: Array) -> Spectrum:
    """The Jacobi SVD, which stays accurate when the column norms differ by orders of magnitude."""
    Z = sample.r_factor[:, columns] / scale
    is_wide = Z.shape[0] < Z.shape[1]
    stored = np.ascontiguousarray(Z if is_wide else Z.T)  # LAPACK sees a matrix that is not wide
    short, long = stored.shape
    singular_values = np.empty(short)
    long_vectors = np.empty((short, long))
    short_vectors = np.empty((short, short))
    work, iwork = np.empty(2 * (long + short * (short + 3)) + 7), np.zeros(4 * long + 4, "i4")
    outputs = singular_values, long_vectors, short_vectors, work, iwork
    run_interruptibly(lambda matrix: _call_gejsv(matrix, *outputs), stored)
    if iwork[0]:
        raise ConvergenceError("The singular value decomposition did not converge.")
    left, right = (short_vectors, long_vectors) if is_wide else (long_vectors, short_vectors)
    singular_values *= work[0] / work[1]
    xty = singular_values * (left @ sample.r_factor[:, -1])
    return Spectrum(
        singular_values**2, xty, lambda coordinates: coordinates @ right[: coordinates.shape[1]]
    )


@kernel
def _call_gejsv(
    matrix: Array,
    singular_values: Array,
    long_vectors: Array,
    short_vectors: Array,
    work: Array,
    iwork: Array,
) -> None:
    """Singular vectors are stored as rows. `iwork[0]` receives LAPACK's info."""
    (n, m), job = matrix.shape, _JACOBI_JOB
    blas.gejsv(
        job[0], job[1], job[2], job[3], job[4], job[5], m, n, matrix, m, singular_values,
        long_vectors, m, short_vectors, n, work, len(work), iwork[1:], iwork,
    )  # fmt: skip
