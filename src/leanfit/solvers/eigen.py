"""A symmetric eigendecomposition that never forms a large matrix's eigenvectors.

They are a tridiagonal matrix's eigenvectors times Householder reflectors. Applying the reflectors
to a few linear combinations costs far less than applying them to every eigenvector. Shifted
systems need only the tridiagonal matrix.
"""

import math

import numpy as np

from leanfit.errors import ConvergenceError
from leanfit.runtime.arrays import Array
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.runtime.kernels import non_allocating_kernel, subroutine
from leanfit.solvers import blas
from leanfit.solvers.blas import LOWER, NO_TRANSPOSE, TRANSPOSED
from leanfit.solvers.penalized.simd import LANE_COUNT, allocate_vectors, load_vector, store_vector

_MAX_EXPLICIT_SIZE = 128
_RIGHT, _IDENTITY = (np.uint8(ord(letter)) for letter in "RI")


class SymmetricEigendecomposition:
    """V diag(values) V' of a positive semidefinite `matrix`, which may be overwritten."""

    def __init__(self, matrix: Array) -> None:
        size = len(matrix)
        self.reflectors: tuple[Array, Array] | None = None
        if size <= _MAX_EXPLICIT_SIZE:
            values, vectors = np.linalg.eigh(matrix)
            rows = vectors.T
        else:
            matrix, (values, off_diagonal, tau) = np.ascontiguousarray(matrix), np.empty((3, size))
            rows, work = np.empty((size, size)), np.empty(size * (size + 64))
            iwork = np.zeros(5 * size + 4, dtype=np.int32)
            run_interruptibly(
                lambda m: _decompose_tridiagonal(m, values, off_diagonal, tau, rows, work, iwork),
                matrix,
            )
            if iwork[0]:
                raise ConvergenceError("The eigendecomposition did not converge.")
            self.reflectors = matrix, tau
        self.values = np.maximum(values[::-1], 0)
        self.eigenvectors = np.ascontiguousarray(rows[::-1])

    def to_eigenbasis(self, vector: Array) -> Array:
        """V'vector."""
        return np.asarray(
            self.eigenvectors @ self._apply_reflectors(vector[None].copy(), TRANSPOSED)[0]
        )

    def from_eigenbasis(self, coordinates: Array) -> Array:
        """`coordinates` @ V', where `coordinates` may cover the leading eigenvectors only."""
        return self._apply_reflectors(
            coordinates @ self.eigenvectors[: coordinates.shape[1]], NO_TRANSPOSE
        )

    def _apply_reflectors(self, rows: Array, trans: np.uint8) -> Array:
        if self.reflectors is not None and len(rows):
            # ormtr temporarily modifies the reflectors, so each call gets a copy.
            matrix, tau = self.reflectors
            work, info = np.empty(64 * len(rows) + 8192), np.zeros(1, dtype=np.int32)
            run_interruptibly(
                lambda block: _call_ormtr(matrix.copy(), tau, trans, block, work, info), rows
            )
        return rows


def solve_shifted_systems(matrices: Array, vectors: Array, shifts: Array) -> tuple[Array, Array]:
    """(A + sI)⁻¹ b and tr((A + sI)⁻¹ A), of shapes (matrices, shifts, size) and (matrices, shifts).

    Each A of the C-ordered `matrices` is positive semidefinite and is overwritten, as is its b in
    `vectors`. Each s of `shifts`, which may have a row for each matrix, is positive.
    """
    (count, size), shift_count = vectors.shape, shifts.shape[-1]
    vector_count = math.ceil(shift_count / LANE_COUNT)
    solutions = allocate_vectors(count, size, vector_count, dtype=float).reshape(count, size, -1)
    padded_shifts, traces = np.zeros((2, count, vector_count * LANE_COUNT))
    padded_shifts[:, :shift_count], padded_shifts[:, shift_count:] = shifts, shifts[..., -1:]
    buffers = np.empty((size + 2, traces.shape[1])), np.empty((3, size))
    work, info = np.empty(64 * max(size, traces.shape[1]) + 8192), np.zeros(1, dtype=np.int32)
    run_interruptibly(
        lambda _: _solve_shifted_systems(
            matrices, vectors, padded_shifts, solutions, traces, *buffers, work, info
        ),
        matrices[0],
    )
    return solutions.mT[:, :shift_count], traces[:, :shift_count]


@non_allocating_kernel
def _solve_shifted_systems(
    matrices: Array,
    vectors: Array,
    shifts: Array,
    solutions: Array,
    traces: Array,
    ratios: Array,
    bands: Array,
    work: Array,
    info: Array,
) -> None:
    """With A = QTQ', the solutions are Q (T + sI)⁻¹ Q'b."""
    count, n, shift_count = solutions.shape
    diagonal, off_diagonal, tau = bands[0], bands[1], bands[2]
    for index in range(count):
        matrix, vector, out = matrices[index], vectors[index], solutions[index]
        blas.sytrd(LOWER, n, matrix, n, diagonal, off_diagonal, tau, work, len(work), info)
        blas.ormtr(blas.LEFT, LOWER, TRANSPOSED, n, 1, matrix, n, tau, vector, n, work, 1, info)
        off_diagonal[n - 1] = 0.0
        _solve_tridiagonal(bands, vector, shifts[index], out, traces[index], ratios, work)
        if n <= _MAX_EXPLICIT_SIZE:
            _reflect_columns(matrix, tau, out)
        else:
            blas.ormtr(
                _RIGHT, LOWER, TRANSPOSED, shift_count, n, matrix, n, tau, out, shift_count, work,
                len(work), info,
            )  # fmt: skip


@subroutine
def _solve_tridiagonal(
    bands: Array,
    vector: Array,
    shifts: Array,
    solutions: Array,
    traces: Array,
    ratios: Array,
    work: Array,
) -> None:
    """Factor T + sI = LDL' for all shifts at once; the inner loops run over them."""
    n, count = solutions.shape
    # What the previous row subtracts from the pivot and the right-hand side, and adds to dD/ds.
    pivot_terms, vector_terms, derivative_terms = work, ratios[n], ratios[n + 1]
    for k in range(count):
        pivot_terms[k] = vector_terms[k] = derivative_terms[k] = 0.0
    for i in range(n):
        row, ratio_row = solutions[i], ratios[i]
        entry, coupling, value = bands[0, i], bands[1, i], vector[i]
        for k in range(count):
            inverse_pivot = 1 / (entry - pivot_terms[k] + shifts[k])
            # tr((T + sI)⁻¹ T) = Σ (D - s dD/ds) / D
            traces[k] += (entry - pivot_terms[k] - shifts[k] * derivative_terms[k]) * inverse_pivot
            ratio = ratio_row[k] = coupling * inverse_pivot
            row[k] = (value - vector_terms[k]) * inverse_pivot
            pivot_terms[k], vector_terms[k] = coupling * ratio, coupling * row[k]
            derivative_terms[k] = ratio * ratio * (1 + derivative_terms[k])
    for i in range(n - 2, -1, -1):
        for k in range(count):
            solutions[i, k] -= ratios[i, k] * solutions[i + 1, k]


@subroutine
def _reflect_columns(reflectors: Array, tau: Array, columns: Array) -> None:
    """Multiply by sytrd's Q. On a small matrix, ormtr's blocking costs more than it saves."""
    n, width = columns.shape
    stride = width // LANE_COUNT
    for j in range(n - 2, -1, -1):
        for start in range(stride):
            first = product = load_vector(columns, (j + 1) * stride + start)
            for i in range(j + 2, n):
                product = product + load_vector(columns, i * stride + start) * reflectors[j, i]
            product = product * tau[j]
            store_vector(columns, (j + 1) * stride + start, first - product)
            for i in range(j + 2, n):
                row = i * stride + start
                store_vector(columns, row, load_vector(columns, row) - product * reflectors[j, i])


@non_allocating_kernel
def _decompose_tridiagonal(
    matrix: Array,
    values: Array,
    off_diagonal: Array,
    tau: Array,
    rows: Array,
    work: Array,
    iwork: Array,
) -> None:
    """`iwork[0]` receives LAPACK's info."""
    n, iwork_tail = len(matrix), iwork[1:]
    blas.sytrd(LOWER, n, matrix, n, values, off_diagonal, tau, work, len(work), iwork)
    blas.stedc(
        _IDENTITY,
        n,
        values,
        off_diagonal,
        rows,
        n,
        work,
        len(work),
        iwork_tail,
        len(iwork_tail),
        iwork,
    )


@non_allocating_kernel
def _call_ormtr(
    matrix: Array, tau: Array, trans: np.uint8, rows: Array, work: Array, info: Array
) -> None:
    count, n = rows.shape
    blas.ormtr(blas.LEFT, LOWER, trans, n, count, matrix, n, tau, rows, n, work, len(work), info)
