"""The remainder of Stirling's formula, which keeps differences of log Γ free of cancellation."""

import math

import numpy as np
lazy from scipy import special

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import subroutine

_MIN_SERIES_ARGUMENT = 12.0
# Of 1/x, 1/x³ and so on.
_COEFFICIENTS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def compute_stirling_remainder(x: Array) -> Array:
    """log Γ(x) − (x − ½) log x + x − ½ log 2π."""
    small, inverse = np.minimum(x, _MIN_SERIES_ARGUMENT), 1 / np.maximum(x, _MIN_SERIES_ARGUMENT)
    direct = special.gammaln(small) - (small - 0.5) * np.log(small) + small - np.log(2 * np.pi) / 2
    series = inverse * np.polyval(_COEFFICIENTS[::-1], inverse**2)
    return np.where(x < _MIN_SERIES_ARGUMENT, direct, series)


@subroutine
def differentiate_stirling_remainder(x: float) -> tuple[float, float]:
    """The first two derivatives. A small `x` is shifted up by the recurrence of Γ."""
    first, second, shifted = 0.0, 0.0, x
    while shifted < _MIN_SERIES_ARGUMENT:
        first, second, shifted = first - 1 / shifted, second + 1 / shifted**2, shifted + 1
    if shifted > x:
        first += math.log(shifted / x) + 0.5 / x - 0.5 / shifted
        second += 1 / shifted - 1 / x + 0.5 / shifted**2 - 0.5 / x**2
    inverse = 1 / shifted
    power, exponent = 1.0, -1
    for coefficient in _COEFFICIENTS:
        power, exponent = power * inverse**2, exponent + 2
        first -= exponent * coefficient * power
        second += exponent * (exponent + 1) * coefficient * power * inverse
    return first, second
