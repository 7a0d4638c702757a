"""A logarithm that vectorizes with AVX2, where NumPy's float64 one is a scalar loop."""

import math

import numpy as np

from leanfit.runtime.kernels import small_subroutine

_LOG_2 = math.log(2)
_SQRT_2_OFFSET = int(np.float64(1).view(np.int64) - np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))


@small_subroutine
def compute_scalar_log(x: float) -> float:
    """For a positive normal x = 2^k m with m in [1/√2, √2): log m = 2 atanh((m - 1) / (m + 1))."""
    bits = np.float64(x).view(np.int64)
    exponent = ((bits + _SQRT_2_OFFSET) >> 52) - 1023
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio, total = (mantissa - 1) / (mantissa + 1), 0.0
    for coefficient in _ATANH_SERIES:
        total = total * (ratio * ratio) + coefficient
    return float(np.int32(exponent) * _LOG_2 + ratio * total)
