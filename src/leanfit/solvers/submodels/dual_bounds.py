"""The lower bounds of `bounds`, for kernels and for losses with a rational gradient.

For the weights h and a change d of eta, the gradient g + h d proves the bound
loss - (g + h d)'(eta - offset) - R(d) for every model to whose columns it is orthogonal. With
p = c m / (b + c m) in the notation of `families.rational`, and q = 1 - p,

    R(d) = Σ h d² (1/2 - (q - p) d / 6 + (p³ + q³) d² / 3),  provided that -q d <= 1 and p d <= 1.

This follows from (1 + s) log(1 + s) - s <= s²/2 - s³/6 + s⁴/3. It holds at any eta, so a fit need
not converge.
"""

from typing import NamedTuple

import numpy as np

from leanfit.families.exponential import compute_scalar_exp
from leanfit.families.logarithm import compute_scalar_log
from leanfit.families.rational import RationalGradient
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.solvers.penalized.thin_products import combine_rows, correlate_rows
from leanfit.solvers.vectors import add_scaled_row

MAX_ETA = 50.0
MIN_PIVOT = 1e-6  # of the information, relative to its diagonal
HESSIAN_WEIGHT, SHARE = range(2)  # the rows of `Expansion.rows`: h and p


class RationalModel(NamedTuple):
    form: RationalGradient
    columns: Array  # standardized, with the constant last
    y: Array
    weights: Array
    offset: Array


class Expansion(NamedTuple):
    """The loss around one model's coefficients, as `expand_loss` writes it."""

    rows: Array  # (2, n)
    vectors: Array  # the negative gradient in eta, and then h times each of the model's columns
    products: Array  # of each column of the problem with `vectors`
    covariance: Array  # by position in the model
    changes: Array  # of eta, one row for each step


@non_allocating_kernel
def expand_loss(model: RationalModel, indices: Array, coefs: Array, out: Expansion) -> float:
    """Return the loss, up to a constant, or NaN if eta is extreme or the information singular.

    `coefs` has one row for each column of the problem, and one column.
    """
    (a, b, c), columns, y, weights, offset = model
    rows, vectors, products, covariance, changes = out
    size, loss, extreme_count = len(indices), 0.0, 0
    combine_rows(columns, indices, coefs, np.intp(0), changes[:1])
    for i in range(len(y)):
        eta = changes[0, i] = changes[0, i] + offset[i]
        rows[SHARE, i] = compute_scalar_exp(eta)
        extreme_count += not abs(eta) < MAX_ETA
    for i in range(len(y) if b and c else 0):
        loss += weights[i] * compute_scalar_log(1 + rows[SHARE, i])
    for i in range(len(y)):
        m, slope = rows[SHARE, i], a * y[i] - 1
        reciprocal = 1 / (b + c * m)
        curvature = (c * y[i] - b * slope) * m * reciprocal * reciprocal
        loss += weights[i] * ((1 - a) * curvature + (1 - b - b * y[i]) * changes[0, i])
        vectors[0, i] = weights[i] * (y[i] + slope * m) * reciprocal
        rows[HESSIAN_WEIGHT, i], rows[SHARE, i] = weights[i] * curvature, c * m * reciprocal
    for k in range(size):
        column = columns[indices[k]]
        for i in range(len(y)):
            vectors[k + 1, i] = column[i] * rows[HESSIAN_WEIGHT, i]
    for j in range(len(products)):
        for k in range(size + 1):
            products[j, k] = 0.0
    for start in range(0, size, 4):  # the lower triangle
        stop = min(start + 4, size)
        correlate_rows(columns, indices[start:stop], vectors[: stop + 1], np.intp(0), products)
    for k in range(size):
        for other in range(k + 1):
            covariance[k, other] = covariance[other, k] = products[indices[k], other + 1]
    for k in range(size):  # Gauss-Jordan inversion
        pivot, covariance[k, k] = covariance[k, k], 1.0
        if not pivot > MIN_PIVOT * products[indices[k], k + 1]:
            return np.nan
        for other in range(size):
            covariance[k, other] /= pivot
        for other in range(size):
            if other != k:
                factor, covariance[other, k] = covariance[other, k], 0.0
                add_scaled_row(covariance, other, -factor, covariance, k, 0, size)
    return np.nan if extreme_count else loss


@non_allocating_kernel
def measure_change(rows: Array, change: Array) -> tuple[float, float]:
    """R(d), and a value that is at least every -q d and p d."""
    total, power = 0.0, 0.0
    for i in range(len(change)):
        d, p = change[i], rows[SHARE, i]
        q = 1 - p
        higher_terms = d * ((p - q) / 6 + (1 / 3 - p * q) * d)
        total += rows[HESSIAN_WEIGHT, i] * d * d * (0.5 + higher_terms)
        ratio = (p * d if d > 0 else q * d) ** 4
        power += ratio**8  # a maximum would not vectorize
    return total, power ** (1 / 32)
