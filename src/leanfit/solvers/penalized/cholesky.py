"""Column updates and downdates of a Cholesky factor.

The leading `count` rows and columns of `factor` are an upper-triangular R, with
R'R = G[active, active] + diag(shifts[active]). Each row of `factor` ends with APPEND_WIDTH entries
of padding.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import subroutine
from leanfit.solvers.penalized.simd import LINE_SIZE, load_line, store_line

# Relative to a column's squared norm. A forced dependent column gets MIN_PIVOT: the next step then
# follows the null direction until another coefficient reaches zero and is removed.
DEPENDENCE_TOLERANCE = 1e-9
MIN_PIVOT = 1e-14
APPEND_WIDTH = LINE_SIZE // 8  # the lanes of float64 in a cache line


@subroutine
def append_columns(
    factor: Array,
    active: Array,
    count: int,
    stop: int,
    forced_stop: int,
    shifts: Array,
    columns: Array,
) -> int:
    """Extend R to `active[:stop]`, by at most APPEND_WIDTH columns, and return the new count.

    Dependent columns from index `forced_stop` on are skipped. `columns` has the new columns of
    G[active, active] in its lanes, and is overwritten.
    """
    for lane in range(stop - count):
        squared_norm = columns[count + lane, lane] + shifts[active[count + lane]]
        columns[count + lane, lane] = columns[stop, lane] = squared_norm
    # Forward substitution, in blocks of four rows of R to reduce memory traffic.
    for i in range(stop):
        pivot = factor[i, i]
        if i >= count:
            schur_complement, norm = columns[i, i - count], columns[stop, i - count]
            pivot = np.sqrt(max(abs(schur_complement), MIN_PIVOT * norm + 1e-300))
            if i >= forced_stop and schur_complement <= DEPENDENCE_TOLERANCE * norm:
                pivot = 0.0
        row, is_in_block = factor[i], i | 3 < count
        d = load_line(columns, i) * (1 / pivot if pivot else 0.0)
        store_line(columns, i, d)
        store_line(row[count:], 0, d)
        row[i] = pivot
        for k in range(np.uint64(i + 1), np.uint64((i | 3) + 1 if is_in_block else stop)):
            store_line(columns, k, load_line(columns, k) - d * row[k])
        if is_in_block and i & 3 == 3:
            a, b = load_line(columns, i - 3), load_line(columns, i - 2)
            c = load_line(columns, i - 1)
            for k in range(np.uint64(i + 1), np.uint64(stop)):
                remainder = load_line(columns, k) - a * factor[i - 3, k] - b * factor[i - 2, k]
                store_line(columns, k, remainder - c * factor[i - 1, k] - d * row[k])
    for slot in range(stop - 1, count - 1, -1):
        if factor[slot, slot] == 0:
            remove_column(factor, active, stop, slot)
            stop -= 1
    return stop


@subroutine
def remove_column(factor: Array, active: Array, count: int, slot: int) -> None:
    """Delete column `slot`, and restore the triangular form of R by Givens rotations."""
    last = count - 1
    for i in range(count):
        for j in range(np.uint64(max(slot, i - 1)), np.uint64(last)):
            factor[i, j] = factor[i, j + np.uint64(1)]
    for i in range(slot, last):
        active[i] = active[i + 1]
        upper, lower = factor[i, i:], factor[i + 1, i:]
        a, b = upper[0], lower[0]
        norm = np.sqrt(a * a + b * b)
        cosine, sine = a / norm, b / norm
        for j in range(np.uint64(last - i)):
            a, b = upper[j], lower[j]
            upper[j], lower[j] = cosine * a + sine * b, cosine * b - sine * a
