"""One neighborhood's weighted polynomial fit, by normal equations or, as a fallback, by QR.

With z the polynomial terms, K the tricube and M = Σ w K z z', the fit at z0 is Σ l y for
l = w K z'M⁻¹z0. Results are stacked as the fit, z0'M⁻¹z0 and, if requested, Σ l²/w.
"""

from functools import cache
from itertools import combinations_with_replacement
from math import comb, sqrt
from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import check_interrupted

_RANK_TOLERANCE = 1e-20  # on a term's squared norm after projection, relative to before
_RADIUS_FRACTION = 1 - 1e-12  # distances this near the radius equal it up to rounding


class LocalFits(NamedTuple):
    fit: Array
    leverage: Array  # of a row at the target, for each unit of its weight
    variance: Array  # of the fit, relative to the error variance at weight 1; may be empty


class Monomials(NamedTuple):
    """Products of predictors up to twice the degree, by ascending degree."""

    parents: Array  # each is an earlier one, ...
    factors: Array  # ... times this predictor
    products: Array  # (terms, terms): which monomial is the product of two terms


def count_terms(predictors: int, degree: int) -> int:
    return comb(predictors + degree, degree)


@cache
def build_monomials(predictors: int, degree: int) -> Monomials:
    powers = range(2 * degree + 1)
    monomials = [m for k in powers for m in combinations_with_replacement(range(predictors), k)]
    terms = monomials[: count_terms(predictors, degree)]
    return Monomials(
        np.array([monomials.index(m[:-1]) for m in monomials]),
        np.array([m[-1] if m else 0 for m in monomials]),
        np.array([[monomials.index(tuple(sorted(a + b))) for b in terms] for a in terms]),
    )


@kernel
def solve_normal_equations(
    sums: Array, response_sums: Array, squares: Array, products: Array, z0: Array, min_pivots: Array
) -> Array:
    """Fits from Σ w K m, Σ w K z y and Σ w K² m (which may be empty), a column for each target.

    The fit is NaN where a pivot of M is not above its entry in `min_pivots`.
    """
    terms, count = z0.shape
    results = np.zeros((3 if len(squares) else 2, count))
    width = 64  # targets in the vectorized inner loops
    work = np.empty((terms, terms + 2, width))  # the upper triangle of [M z0 crosses]
    ratio = np.empty(width)
    for start in range(0, count, width):
        size = min(width, count - start)
        for j in range(terms):
            for k in range(j, terms):
                monomial = products[j, k]
                for b in range(size):
                    work[j, k, b] = sums[monomial, np.uintp(start + b)]
            for b in range(size):
                work[j, terms, b] = z0[j, start + b]
                work[j, terms + 1, b] = response_sums[j, start + b]
        for j in range(terms):
            for b in range(size):
                is_stable = work[j, j, b] > min_pivots[j, start + b]
                work[j, j, b] = 1 / work[j, j, b] if is_stable else np.nan
                coefficient = work[j, terms, b] * work[j, j, b]
                results[0, start + b] += coefficient * work[j, terms + 1, b]
                results[1, start + b] += coefficient * work[j, terms, b]
            for i in range(j + 1, terms):
                for b in range(size):
                    ratio[b] = work[j, i, b] * work[j, j, b]
                for k in range(i, terms + 2):
                    for b in range(size):
                        work[i, k, b] -= ratio[b] * work[j, k, b]
        if not len(squares):
            continue
        for j in range(terms - 1, -1, -1):  # z0 becomes M⁻¹z0
            for b in range(size):
                cross_term = 0.0
                for k in range(j + 1, terms):
                    work[j, terms, b] -= work[j, k, b] * work[k, terms, b]
                    cross_term += squares[products[j, k], start + b] * work[k, terms, b]
                solution = work[j, terms, b] = work[j, terms, b] * work[j, j, b]
                results[2, start + b] += solution * (
                    solution * squares[products[j, j], start + b] + 2 * cross_term
                )
    return results


def solve_by_qr(
    x: Array,
    y: Array,
    weights: Array,
    degree: int,
    targets: Array,
    radii: Array,
    bounds: Array,
) -> Array:
    """Fits by Gram-Schmidt QR. Target i's neighbors are within rows `bounds[:, i]`.

    x and targets have a row for each predictor. Dependent terms are dropped, highest degree first.
    If ties leave no row strictly inside the radius, the rows at the radius get equal weights.
    """
    parents, factors, products = build_monomials(len(x), degree)
    max_window = int((bounds[1] - bounds[0]).max())
    columns, rows = np.empty((len(products) + 2, max_window + 1)), np.empty(max_window, np.intp)
    results = np.empty((len(radii), 3))
    step = max(2**23 // (max_window * len(products)), 1)
    for start in range(0, len(radii), step):
        check_interrupted()
        part = slice(start, start + step)
        block_targets, limits = targets[:, part].T.copy(), bounds[:, part].T.copy()
        _fit_by_gram_schmidt(
            x,
            y,
            weights,
            parents,
            factors,
            block_targets,
            radii[part],
            limits,
            columns,
            rows,
            results[part],
        )
    return results.T


@kernel
def _fit_by_gram_schmidt(
    x: Array,
    y: Array,
    weights: Array,
    parents: Array,
    factors: Array,
    targets: Array,
    radii: Array,
    bounds: Array,
    columns: Array,
    rows: Array,
    results: Array,
) -> None:
    terms = len(columns) - 2
    sqrt_weights, operator = columns[0], columns[terms + 1]
    for t in range(len(radii)):
        size, nearest = _gather_neighbors(x, targets[t], radii[t], bounds[t], rows, columns[terms])
        # Each column is a term times √(w K), and ends with the term's value at the target.
        for i in range(size):
            sqrt_weights[i] = sqrt(weights[rows[i]] * columns[terms, i])
            operator[i] = 0.0
        sqrt_weights[size] = 1.0
        scale = 1 / radii[t] if radii[t] > 0 else 1.0
        for j in range(1, terms):
            axis, parent, column = x[factors[j]], columns[parents[j]], columns[j]
            for i in range(size):
                column[i] = parent[i] * ((axis[rows[i]] - axis[nearest]) * scale)
            column[size] = parent[size] * ((targets[t, factors[j]] - axis[nearest]) * scale)
        fit = leverage = variance = 0.0
        for j in range(terms):
            _orthonormalize_column(columns, j, size)
            at_target = columns[j, size]
            leverage += at_target * at_target
            for i in range(size):
                operator[i] += at_target * columns[j, i]
        for i in range(size):
            coefficient = operator[i] * sqrt_weights[i] / sqrt_weights[size]
            fit += coefficient * y[rows[i]]
            variance += coefficient * coefficient / weights[rows[i]]
        results[t, 0], results[t, 1], results[t, 2] = fit, leverage, variance


@kernel
def _gather_neighbors(
    x: Array, target: Array, radius: float, bounds: Array, rows: Array, tricubes: Array
) -> tuple[int, int]:
    """Store the rows with a positive tricube weight; return their count and the nearest row."""
    size, nearest, min_distance, inside = 0, 0, np.inf, False
    for row in range(bounds[0], bounds[1]):
        square = 0.0
        for axis in range(len(target)):
            square += (x[axis, row] - target[axis]) ** 2
        distance = sqrt(square)
        if distance < min_distance:
            nearest, min_distance = row, distance
        if distance < radius * _RADIUS_FRACTION:
            if not inside:
                size, inside = 0, True
            complement = 1 - (distance / radius) ** 3
            rows[size], tricubes[size] = row, complement * complement * complement
            size += 1
        elif not inside and distance * _RADIUS_FRACTION <= radius:
            rows[size], tricubes[size] = row, 1.0
            size += 1
    return size, nearest


@kernel
def _orthonormalize_column(columns: Array, j: int, size: int) -> None:
    """Gram-Schmidt twice on the first `size` entries; entry `size` gets the same operations."""
    column = columns[j]
    initial_ss = residual_ss = 0.0
    for i in range(size):
        initial_ss += column[i] * column[i]
    for step in range(2 * j):
        earlier, projection = columns[step % j], 0.0
        for i in range(size):
            projection += earlier[i] * column[i]
        for i in range(size + 1):
            column[i] -= projection * earlier[i]
    for i in range(size):
        residual_ss += column[i] * column[i]
    factor = 1 / sqrt(residual_ss) if residual_ss > _RANK_TOLERANCE * initial_ss else 0.0
    for i in range(size + 1):
        column[i] *= factor
