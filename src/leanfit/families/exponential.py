"""Exponentials that vectorize with AVX2, where NumPy's float64 ones are scalar loops."""

import math

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel, small_subroutine

_LOG_2 = math.log(2)
# Pairs of consecutive coefficients of a power series, from the highest order down.
_EXP_SERIES = tuple((1 / math.factorial(k), 1 / math.factorial(k + 1)) for k in range(12, -1, -2))
_ATANH_SERIES = tuple((1 / (2 * k + 1), 1 / (2 * k + 3)) for k in range(14, -1, -2))


def compute_softplus(x: Array) -> Array:
    """log(1 + exp(x)), for any x."""
    out = np.array(x, float, order="C")
    _apply_softplus(out.ravel(), np.empty(256))
    return out


@small_subroutine
def compute_scalar_exp(x: float) -> float:
    """exp(x) = 2^k exp(x - k log 2), where 2^k is written as the bits of a float64."""
    exponent = np.rint(x * (1 / _LOG_2))
    power = np.int64((np.int64(np.int32(exponent)) + 1023) << 52).view(np.float64)
    return float(power * _sum_series(_EXP_SERIES, x - exponent * _LOG_2))


@small_subroutine
def _sum_series(pairs: tuple[tuple[float, float], ...], x: float) -> float:
    """Horner's rule in x², which halves the chain of dependent operations."""
    square, even_sum, odd_sum = x * x, 0.0, 0.0
    for even, odd in pairs:
        even_sum, odd_sum = even_sum * square + even, odd_sum * square + odd
    return even_sum + x * odd_sum


@non_allocating_kernel
def _apply_softplus(x: Array, ratios: Array) -> None:
    """With t = exp(-|x|), log(1 + t) = 2 atanh(t / (2 + t)). Short loops pipeline better."""
    for start in range(0, len(x), len(ratios)):
        part = x[start : start + len(ratios)]
        for i in range(len(part)):
            t = compute_scalar_exp(-abs(part[i]) if abs(part[i]) < 300 else -300.0)
            ratios[i] = t / (2 + t)
        for i in range(len(part)):
            total = _sum_series(_ATANH_SERIES, ratios[i] * ratios[i])
            part[i] = (0.0 if part[i] < 0 else part[i]) + 2 * ratios[i] * total
