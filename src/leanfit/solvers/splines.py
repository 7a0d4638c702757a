"""Spline bases. SciPy's cost more to call than to compute on the rows of a small fold."""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel


@kernel
def fill_b_splines(x: Array, knots: Array, degree: int, derivative: int, basis: Array) -> None:
    """Fill zeros of shape (rows, B-splines) by de Boor's recurrence.

    `knots` holds each boundary knot once. Beyond them, the nearest interval's polynomials continue.
    """
    last = len(knots) - 1
    for i in range(len(x)):
        interval, high = 0, last
        while high - interval > 1:
            middle = (interval + high) // 2
            interval, high = (middle, high) if knots[middle] <= x[i] else (interval, middle)
        basis[i, interval] = 1.0 if x[i] == x[i] else np.nan
        for order in range(1, degree + 1):
            carry, is_differentiated = 0.0, order > degree - derivative
            for j in range(interval, interval + order):
                left, right = knots[max(j + 1 - order, 0)], knots[min(j + 1, last)]
                ratio = basis[i, j] / (right - left) if right > left else 0.0
                basis[i, j] = carry + ratio * (-order if is_differentiated else right - x[i])
                carry = ratio * (order if is_differentiated else x[i] - left)
            basis[i, interval + order] = carry
