"""Products of a dense matrix with a few vectors, for which BLAS spends half of its time packing.

Each loop reads four rows of the matrix for two vectors, which keeps both multiply-add units busy.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel


@non_allocating_kernel
def combine_rows(matrix: Array, rows: Array, coefs: Array, start: int, out: Array) -> None:
    """out = coefs[rows]' matrix[rows, start : start + out.shape[1]], as far as `matrix` reaches."""
    offset, width = np.uintp(start), np.uintp(min(out.shape[1], matrix.shape[1] - start))
    for k in range(len(out)):
        for i in range(width):
            out[k, i] = 0.0
    last = len(rows) - 1
    for j in range(0, len(rows), 4):
        a, b = rows[j], rows[min(j + 1, last)]
        c, d = rows[min(j + 2, last)], rows[min(j + 3, last)]
        for k in range(0, len(out), 2):
            m = min(k + 1, len(out) - 1)
            p, q = coefs[a, k], coefs[b, k] * (j + 1 <= last)
            r, s = coefs[c, k] * (j + 2 <= last), coefs[d, k] * (j + 3 <= last)
            t, u = coefs[a, m], coefs[b, m] * (j + 1 <= last)
            v, w = coefs[c, m] * (j + 2 <= last), coefs[d, m] * (j + 3 <= last)
            if m == k:
                for i in range(width):
                    total = p * matrix[a, offset + i] + q * matrix[b, offset + i]
                    out[k, i] += total + r * matrix[c, offset + i] + s * matrix[d, offset + i]
                continue
            for i in range(width):
                x_a, x_b = matrix[a, offset + i], matrix[b, offset + i]
                x_c, x_d = matrix[c, offset + i], matrix[d, offset + i]
                out[k, i] = out[k, i] + p * x_a + q * x_b + r * x_c + s * x_d
                out[m, i] = out[m, i] + t * x_a + u * x_b + v * x_c + w * x_d


@non_allocating_kernel
def correlate_rows(matrix: Array, rows: Array, vectors: Array, start: int, out: Array) -> None:
    """out[rows] += matrix[rows, start : start + vectors.shape[1]] vectors', up to its end."""
    offset, width = np.uintp(start), np.uintp(min(vectors.shape[1], matrix.shape[1] - start))
    last = len(rows) - 1
    for j in range(0, len(rows), 4):
        a, b = rows[j], rows[min(j + 1, last)]
        c, d = rows[min(j + 2, last)], rows[min(j + 3, last)]
        for k in range(0, len(vectors), 2):
            m = min(k + 1, len(vectors) - 1)
            p = q = r = s = t = u = v = w = matrix.dtype.type(0)
            for i in range(width):
                x_a, x_b = matrix[a, offset + i], matrix[b, offset + i]
                x_c, x_d = matrix[c, offset + i], matrix[d, offset + i]
                y, z = vectors[k, i], vectors[m, i]
                p, q, r, s = p + y * x_a, q + y * x_b, r + y * x_c, s + y * x_d
                t, u, v, w = t + z * x_a, u + z * x_b, v + z * x_c, w + z * x_d
            # All loads precede the stores, so that a repeated index is updated once.
            first = p + out[a, k], q + out[b, k], r + out[c, k], s + out[d, k]
            second = t + out[a, m], u + out[b, m], v + out[c, m], w + out[d, m]
            out[a, k], out[b, k], out[c, k], out[d, k] = first
            out[a, m], out[b, m], out[c, m], out[d, m] = second
