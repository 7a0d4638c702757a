"""Level-1 BLAS operations on row slices, for kernels.

Unsigned loop indices avoid the wraparound check, so the loops vectorize.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import small_subroutine


@small_subroutine
def dot_rows(left: Array, i: int, right: Array, j: int, start: int, stop: int) -> float:
    total = 0.0
    for k in range(np.uintp(start), np.uintp(stop)):
        total += left[i, k] * right[j, k]
    return total


@small_subroutine
def add_scaled_row(
    left: Array, i: int, alpha: float, right: Array, j: int, start: int, stop: int
) -> None:
    for k in range(np.uintp(start), np.uintp(stop)):
        left[i, k] += alpha * right[j, k]
