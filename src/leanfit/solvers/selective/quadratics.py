"""Quadratics in the position on a line: their signs and their lower envelope.

A quadratic is a row (a, b, c), meaning a u² + b u + c.
"""

import math

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, subroutine

# Intervals shorter than this, in standard errors, are treated as ties.
TIE_TOLERANCE = 1e-8
_ROUNDING_TOLERANCE = 1e-10
_MAX_BREAKPOINT = 1e30


@subroutine
def find_sign_changes(a: float, b: float, c: float) -> tuple[float, float]:
    """The quadratic is negative between these two points, or outside them if a < 0."""
    if a == 0:
        if b == 0:
            return (-math.inf if c < 0 else math.inf), math.inf
        return (-math.inf, -c / b) if b > 0 else (-c / b, math.inf)
    discriminant = b * b - 4 * a * c
    if discriminant <= 0:
        return math.inf, math.inf
    half = -(b + math.copysign(math.sqrt(discriminant), b)) / 2
    return min(half / a, c / half), max(half / a, c / half)


@kernel
def is_negligible(a: float, b: float, c: float, size: float) -> bool:
    """Whether (a, b, c) is rounding error in the difference of two sums of squares near `size`."""
    return (
        abs(a) <= _ROUNDING_TOLERANCE
        and abs(b) <= _ROUNDING_TOLERANCE * math.sqrt(size)
        and abs(c) <= _ROUNDING_TOLERANCE * size
    )


@subroutine
def is_negative_somewhere(a: float, b: float, c: float, start: float, stop: float) -> bool:
    """Whether the quadratic is negative anywhere in a finite interval; avoids finding its roots."""
    at_ends = min((a * start + b) * start, (a * stop + b) * stop) + c < 0
    return at_ends | ((2 * a * start < -b) & (-b < 2 * a * stop) & (b * b > 4 * a * c))


@subroutine
def find_lowest(quadratics: Array, count: int, start: float) -> tuple[int, float]:
    """The index of the lowest of `count` quadratics just past `start`, and the next breakpoint.

    Of quadratics that coincide, as those of aliased columns do, the first is returned.
    """
    u, best, next_breakpoint = start + TIE_TOLERANCE * (1 + abs(start)), 0, _MAX_BREAKPOINT
    best_a, best_b, best_c = quadratics[0, 0], quadratics[0, 1], quadratics[0, 2]
    for i in range(1, count):
        a, b, c = quadratics[i, 0] - best_a, quadratics[i, 1] - best_b, quadratics[i, 2] - best_c
        if (a * u + b) * u + c < 0 and not is_negligible(a, b, c, 1 + abs(best_c)):
            best, best_a, best_b, best_c = i, quadratics[i, 0], quadratics[i, 1], quadratics[i, 2]
    for i in range(count):
        a, b, c = quadratics[i, 0] - best_a, quadratics[i, 1] - best_b, quadratics[i, 2] - best_c
        if is_negative_somewhere(a, b, c, u, next_breakpoint) and not is_negligible(
            a, b, c, 1 + abs(best_c)
        ):
            low, high = find_sign_changes(a, b, c)
            crossing = low if a >= 0 else high if u >= low else u
            next_breakpoint = max(min(next_breakpoint, crossing), u)
    return best, next_breakpoint


@kernel
def find_nonnegative_intervals(quadratics: Array) -> Array:
    """The ascending intervals on which none of the quadratics is negative."""
    intervals = np.empty((len(quadratics) + 1, 2))
    u, count = -math.inf, 0
    while u < math.inf:
        resume, next_breakpoint = u, math.inf
        for i in range(len(quadratics)):
            low, high = find_sign_changes(quadratics[i, 0], quadratics[i, 1], quadratics[i, 2])
            if quadratics[i, 0] < 0:
                resume = max(resume, low if u < high else math.inf)
                next_breakpoint = min(next_breakpoint, high)
            elif u < low:
                next_breakpoint = min(next_breakpoint, low)
            else:
                resume = max(resume, high)
        if resume == u:
            intervals[count, 0], intervals[count, 1] = u, next_breakpoint
            count += 1
            resume = np.nextafter(next_breakpoint, math.inf)
        u = resume
    return intervals[:count]
