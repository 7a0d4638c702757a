"""One predictor: every target's sums in a single sweep, at a cost independent of the span.

On each side of the target the tricube is a polynomial, 1 - 3|u|³ + 3u⁶ - |u|⁹. So a window's
weighted sums follow from its power sums of x, which change by only a few rows from one target to
the next. Powers are taken of t = (x - center) / scale, and the center is reset periodically, since
powers about a distant center would cancel catastrophically.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.loess.local_fit import build_monomials, solve_by_qr, solve_normal_equations

_TRICUBE = np.array([1.0, -3.0, 3.0, -1.0])  # by powers of |u|³
_TRICUBE_SQUARED = np.convolve(_TRICUBE, _TRICUBE)
_MIN_TASK_SIZE = 2**13  # targets
_BATCH_SIZE = 64  # targets in the vectorized inner loops
_MAX_STRICT_ROWS = 2000


class UnivariateLoess:
    def __init__(self, X: Array, y: Array, weights: Array, degree: int) -> None:
        self.order, self.degree = np.argsort(X[:, 0]), degree
        self.rows = np.empty((3, len(y)))  # x, y and the weights, by ascending x
        for values, out in zip((X[:, 0], y, weights), self.rows, strict=True):
            values.take(self.order, out=out, mode="clip")

    def fit_targets(
        self, targets: Array | None, counts: Array, radius_factors: Array, variance: bool
    ) -> Array:
        """The stacked results of `local_fit`, each spans × targets."""
        x = self.rows[0]
        order = self.order if targets is None else np.argsort(targets[:, 0])
        sorted_targets = x if targets is None else targets[order, 0]
        total = len(counts) * len(sorted_targets)
        step = max(_MIN_TASK_SIZE, len(x) // 8 + 1)  # a task begins by summing a whole window
        results = np.empty((3 if variance else 2, total))

        def run_task(start: int) -> None:
            stop = min(start + step, total)
            windows, edges, output_indices = _find_windows(
                x, sorted_targets, order, counts, radius_factors, start, stop
            )
            for out, values in zip(
                results, self._solve_windows(windows, edges, variance), strict=True
            ):
                out[output_indices] = values

        parallel_map(run_task, range(0, total, step), label="Loess")
        return results.reshape(len(results), len(counts), -1)

    def _solve_windows(self, windows: Array, edges: Array, variance: bool) -> Array:
        terms = self.degree + 1
        sums, z0, magnitudes = _compute_moving_sums(self.rows, windows, edges, _TRICUBE, terms)
        squares = sums[0, :0]
        if variance:
            squares = _compute_moving_sums(self.rows, windows, edges, _TRICUBE_SQUARED, terms)[0][0]
        # Rounding error is proportional to the unweighted sums, not to the tricube-weighted ones.
        # The QR fallback takes a pass over the window, so large data has a lower threshold.
        min_pivot = 1e-3 if variance else 1e-5  # the squared tricube cancels more
        magnitudes *= min_pivot if len(self.order) <= _MAX_STRICT_ROWS else 1e-9
        results = solve_normal_equations(
            *sums, squares, build_monomials(1, self.degree).products, z0, magnitudes
        )
        failed = np.flatnonzero(np.isnan(results[0]))
        if len(failed):
            fallback = self._solve_by_qr(windows[:2, failed], edges[:, failed])
            results[:, failed] = fallback[: len(results)]
        return np.asarray(results)

    def _solve_by_qr(self, windows: Array, edges: Array) -> Array:
        x, y, weights = self.rows
        is_distinct = np.append(True, np.diff(windows).any(axis=0))  # tied targets are solved once
        (targets, radii), (first, _, end) = windows[:, is_distinct], edges[:, is_distinct]
        # Include the rows at exactly the radius, which are adjacent to the window.
        below, above = x[np.maximum(first - 1, 0)], x[np.minimum(end, len(x) - 1)]
        bounds = np.array([x.searchsorted(below), x.searchsorted(above, "right")])
        results = solve_by_qr(x[None], y, weights, self.degree, targets[None], radii, bounds)
        return results[:, np.cumsum(is_distinct) - 1]


@kernel
def _find_windows(
    x: Array,
    sorted_targets: Array,
    order: Array,
    counts: Array,
    radius_factors: Array,
    start: int,
    stop: int,
) -> tuple[Array, Array, Array]:
    """Three arrays with a column for each (span, target) pair from `start` to `stop`.

    They hold the target, the radius and a distance that covers most neighbors; the row indices of
    the window's start, the target and the window's end; and the index of the result.
    """
    windows, edges = np.empty((3, stop - start)), np.empty((3, stop - start), np.intp)
    output_indices = np.empty(stop - start, np.intp)
    span, target_index, n = start // len(sorted_targets), start % len(sorted_targets), len(x)
    first = low = middle = high = 0
    for i in range(stop - start):
        if target_index == len(sorted_targets):
            span, target_index, first, low, middle, high = span + 1, 0, 0, 0, 0, 0
        target, count = sorted_targets[target_index], counts[span]
        while first + count < n and x[first + count] - target < target - x[first]:
            first += 1
        radius = max(target - x[first], x[first + count - 1] - target) * radius_factors[span]
        while low < n and x[low] < target and target - x[low] >= radius:
            low += 1
        while middle < n and x[middle] < target:
            middle += 1
        while high < n and x[high] - target < radius:
            high += 1
        trim = (high - low) // 3
        core_radius = (
            4 * max(target - x[low + trim], x[high - 1 - trim] - target) if trim > 0 else radius
        )
        windows[0, i], windows[1, i], windows[2, i] = target, radius, min(core_radius, radius)
        edges[0, i], edges[1, i], edges[2, i] = low, middle, high
        output_indices[i] = span * len(sorted_targets) + order[target_index]
        target_index += 1
    return windows, edges, output_indices


@kernel
def _compute_moving_sums(
    rows: Array, windows: Array, edges: Array, kernel_coefs: Array, terms: int
) -> tuple[Array, Array, Array]:
    """Σ w K tᵏ and Σ w K y tᵏ for K a polynomial in |u|³; tᵏ at the target; and Σ w t²ᵏ."""
    count, powers = windows.shape[1], 3 * len(kernel_coefs) + 2 * terms - 4
    sums = np.zeros((2, 2 * terms - 1, count))
    z0, magnitudes = np.ones((terms, count)), np.empty((terms, count))
    running = np.zeros((3, 2, powers))  # the sums of w tᵏ and w y tᵏ up to each edge, ...
    edge_rows = np.zeros(3, np.intp)  # ... which is at this row
    sides = np.empty((2, 2, powers, _BATCH_SIZE))  # right + left, and right - left
    shifts, ratios, scratch = np.empty(_BATCH_SIZE), np.empty(_BATCH_SIZE), np.empty((3, 256))
    center = scale = 0.0
    for start in range(0, count, _BATCH_SIZE):
        size = min(_BATCH_SIZE, count - start)
        for b in range(size):
            i = start + b
            target, radius, core_radius = windows[0, i], windows[1, i], windows[2, i]
            needs_reset = not (
                abs(target - center) <= 0.25 * core_radius and 0.8 < radius / scale < 2
            )
            for edge in range(3):
                needs_reset |= edges[edge, i] < edge_rows[edge]
            if needs_reset:
                center, scale = target + 0.2 * core_radius, radius
            inverse = 1 / scale
            for edge in range(3):
                if needs_reset:
                    edge_rows[edge] = edge_rows[edge - 1] if edge else edges[0, i]
                    for k in range(powers):
                        for c in range(2):
                            running[edge, c, k] = running[edge - 1, c, k] if edge else 0.0
                low, high = edge_rows[edge], edges[edge, i]
                edge_rows[edge] = high
                if high - low > 16:
                    _add_powers(rows, low, high, center, inverse, running, edge, scratch)
                    continue
                for row in range(low, high):
                    t, y, term = (rows[0, row] - center) * inverse, rows[1, row], rows[2, row]
                    for k in range(powers):
                        running[edge, 0, k] += term
                        running[edge, 1, k] += term * y
                        term *= t
            for c in range(2):
                for k in range(powers):
                    sides[0, c, k, b] = running[2, c, k] - running[0, c, k]
                    sides[1, c, k, b] = running[2, c, k] - 2 * running[1, c, k] + running[0, c, k]
            shifts[b], ratios[b] = (target - center) * inverse, scale / radius
            for k in range(terms):
                magnitudes[k, i] = running[2, 0, 2 * k]
                z0[k, i] = z0[k - 1, i] * shifts[b] if k else 1.0
        _apply_kernel_weights(sides, shifts, ratios, kernel_coefs, terms, sums, start, size)
    return sums, z0, magnitudes


@kernel
def _add_powers(
    rows: Array,
    low: int,
    high: int,
    center: float,
    inverse: float,
    running: Array,
    edge: int,
    scratch: Array,
) -> None:
    """Add rows `low` to `high` to the running sums, with rows in the inner loop to vectorize it."""
    for start in range(low, high, scratch.shape[1]):
        size = min(scratch.shape[1], high - start)
        for i in range(size):
            row = np.uintp(start + i)
            scratch[0, i] = (rows[0, row] - center) * inverse
            scratch[1, i], scratch[2, i] = rows[1, row], rows[2, row]
        for k in range(running.shape[2]):
            weight_sum = response_sum = 0.0
            for i in range(size):
                weight_sum += scratch[2, i]
                response_sum += scratch[2, i] * scratch[1, i]
                scratch[2, i] *= scratch[0, i]
            running[edge, 0, k] += weight_sum
            running[edge, 1, k] += response_sum


@kernel
def _apply_kernel_weights(
    sides: Array,
    shifts: Array,
    ratios: Array,
    kernel_coefs: Array,
    terms: int,
    sums: Array,
    start: int,
    size: int,
) -> None:
    """Expand the kernel's even and odd parts as polynomials in t, and apply them to the sums."""
    for parity in range(2):
        max_power = 3 * (len(kernel_coefs) - 1 - (len(kernel_coefs) - 1 - parity) % 2)
        coefs = np.zeros((max_power + 1, _BATCH_SIZE))
        for b in range(size):
            cube = ratios[b] * ratios[b] * ratios[b]
            factor = cube if parity else 1.0
            for j in range(parity, len(kernel_coefs), 2):
                coefs[3 * j, b] = kernel_coefs[j] * factor
                factor *= cube * cube
        for min_power in range(max_power):  # from powers of t - shift, by Horner's rule
            for j in range(max_power - 1, min_power - 1, -1):
                for b in range(size):
                    coefs[j, b] -= shifts[b] * coefs[j + 1, b]
        for c in range(2):
            for k in range(terms if c else 2 * terms - 1):
                for j in range(max_power + 1):
                    for b in range(size):
                        sums[c, k, np.uintp(start + b)] += coefs[j, b] * sides[parity, c, j + k, b]
