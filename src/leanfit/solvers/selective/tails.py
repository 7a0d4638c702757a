"""Masses of a truncated Gaussian or t distribution, on the log scale.

The data lie at position 0, `distance` standard errors above the value under test. When σ is
estimated, the test also holds the squared length of y about that value fixed (the selective t-test
of Fithian, Sun and Taylor), so position u changes RSS/s² by -u (2·distance + u). Masses share a
factor that is left out, which keeps their digits however far the data lie in the tail.
"""

import math

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, subroutine


@kernel
def compute_log_odds(
    intervals: Array, distance: float, df: float, shifts: Array, log_weights: Array
) -> float:
    """The log odds of lying below the data, in a mixture of the `intervals` intervals' `shifts`."""
    below = above = -math.inf
    for node in range(len(shifts)):
        for i in range(len(intervals)):
            low, high = intervals[i, 0] + shifts[node], intervals[i, 1] + shifts[node]
            if low < 0:
                mass = _compute_log_mass(low, min(high, 0.0), distance, df)
                below = _logaddexp(below, log_weights[node] + mass)
            if high > 0:
                mass = _compute_log_mass(max(low, 0.0), high, distance, df)
                above = _logaddexp(above, log_weights[node] + mass)
    return 0.0 if below == above else below - above


@subroutine
def _logaddexp(first: float, second: float) -> float:
    larger = max(first, second)
    if larger == -math.inf:
        return larger
    return larger + math.log1p(math.exp(-abs(first - second)))


@subroutine
def _compute_log_mass(low: float, high: float, distance: float, df: float) -> float:
    first, second = _compute_log_tail(low, distance, df), _compute_log_tail(high, distance, df)
    if low < -distance < high:
        half = _compute_log_tail(-distance, distance, df)
        fraction = -math.expm1(first - half) - math.expm1(second - half)
        return half + math.log(max(fraction, 0.0))
    larger = max(first, second)
    if larger == -math.inf:
        return larger
    return larger + math.log(-math.expm1(-abs(first - second)))


@subroutine
def _compute_log_tail(u: float, distance: float, df: float) -> float:
    """The mass beyond `u`, away from the mode."""
    change = -u * (2 * distance + u)
    if change <= -df:
        return -math.inf
    t = abs(distance + u) / math.sqrt(1 + change / df)
    return _compute_half_log_power(change, df) + math.log(_compute_scaled_tail(t, df))


@subroutine
def _compute_half_log_power(x: float, df: float) -> float:
    return x / 2 if df == math.inf else df / 2 * math.log1p(x / df)


@subroutine
def _compute_scaled_tail(t: float, df: float) -> float:
    """P(T > t) (1 + t²/df)^(df/2), which never underflows; SciPy has only the first factor."""
    square, step = t * t, 1 / df
    if step == 0 and t < 25:
        return math.erfc(t / math.sqrt(2)) * math.exp(square / 2) / 2
    if df > 1e4:
        density_at_zero = (1 - step / 4 + step * step / 32) / math.sqrt(2 * math.pi)
    else:
        density_at_zero = math.exp(math.lgamma((df + 1) / 2) - math.lgamma(df / 2)) / math.sqrt(
            df * math.pi
        )
    if t >= 3:  # Gauss's continued fraction for 2F1(1/2, 1; df/2 + 1; -df/t²)
        fraction = 1.0
        for i in range(8 + int(300 / square), 0, -1):
            below = (1 + 2 * (i - 1) * step) * (1 + 2 * i * step) * square * fraction
            fraction = 1 + i * (1 + (i - 1) * step) / below
        return density_at_zero * math.sqrt(1 / square + step) / fraction
    base = 1 + square * step  # a half, less the power series for the mass from 0 to t
    total, term, i = 0.0, t, 1
    while term > 1e-17 * total:
        total += term
        term *= (1 + i * step) * square / (base * (i + 2))
        i += 2
    return math.exp(_compute_half_log_power(square, df)) / 2 - density_at_zero * total / math.sqrt(
        base
    )
