"""Ridge's leave-one-out residuals for wide data whose columns are rescaled without each row.

Each row has its own scales, and so its own matrix K of the rows' cross-products. For the row's unit
vector a, its residual is a'(K + lam)⁻¹y / a'(K + lam)⁻¹a. One tridiagonalization of K that starts
from a gives that ratio at every lam, as a continued fraction.
"""

from collections.abc import Callable

import numpy as np

from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import check_interrupted, parallel_map
from leanfit.solvers import blas
from leanfit.solvers.blas import LOWER, TRANSPOSED
from leanfit.solvers.blocks import add_cross_products
from leanfit.solvers.ridge import compute_ridge_spectrum
from leanfit.solvers.sample import Sample
from leanfit.solvers.spectrum import MAX_GRAM_CONDITION

_MIN_VARIANCE_RATIO = 1e-3  # a smaller one, from a subtraction, would have too few correct digits
_BLOCK_SIZE = 2**16  # entries of X that are rescaled at a time


def make_wide_loo_function(
    sample: Sample, columns: Array, l2: Array, lams: Array, lam_factors: Array
) -> Callable[[Array], Array] | None:
    """As `make_ridge_loo_function`; None if there is no gain, or K is too ill-conditioned."""
    if sample.n > 2 * len(columns) or not lams.all():
        return None
    values = compute_ridge_spectrum(sample, columns, l2, lams).values
    if values[0] > MAX_GRAM_CONDITION * (values[-1] + lams.min()):
        return None
    # The reductions do not depend on lam, so they also serve a grid that is extended.
    key = f"ridge reductions {sample.intercept} {np.append(columns, l2).tobytes().hex()}"
    reductions = sample.data.memoize(key, lambda: _reduce_rows(sample, columns, l2))
    return lambda rows: _evaluate_fractions(reductions[rows], lams * lam_factors[rows, None])


def _reduce_rows(sample: Sample, columns: Array, l2: Array) -> Array:
    """For each row, the result of `_tridiagonalize`; NaN if the row needs a refit."""
    n, total_weight = sample.n, sample.total_weight
    check_memory("The scaled columns", n, len(columns))
    weights = sample.data.weights[sample.rows]
    sqrt_weights, y = np.sqrt(weights), sample.data.y[sample.rows] - sample.center[-1]

    def project(rows: Array) -> Array:
        """Weight the last axis, and reflect the intercept's direction out of it."""
        rows = rows * sqrt_weights
        if not sample.intercept:
            return rows
        unit = sqrt_weights / np.sqrt(total_weight)
        shifts = (rows @ unit + rows[..., 0]) / (1 + unit[0])
        return np.asarray(rows[..., 1:] - shifts[..., None] * unit[1:])

    width = max(_BLOCK_SIZE // n, 256)
    blocks = [slice(start, start + width) for start in range(0, len(columns), width)]
    Z = np.empty((len(columns), n - sample.intercept))
    sole_rows = np.full(len(columns), -1)
    for part in blocks:
        block = sample.get_centered_block(columns[part])
        Z[part] = project(block.T) / np.sqrt(total_weight * l2[part, None])
        if sample.intercept:
            sole_rows[part] = _find_sole_varying_rows(sample.data.X[:, columns[part]][sample.rows])
    offsets, sds = (sample.mean - sample.center)[columns], sample.sd[columns]

    def reduce_row(row: int) -> Array:
        z_scores = (sample.get_centered_block(columns, np.array([row]))[0] - offsets) / sds
        ratios = 1 - weights[row] / (total_weight - weights[row]) * z_scores**2
        ratios[sole_rows == row] = np.inf  # the column is constant without the row
        size = Z.shape[1] + 1
        if not ratios.min() > _MIN_VARIANCE_RATIO:
            return np.full((3, size), np.nan)
        factors, products = 1 / np.sqrt(ratios[:, None]), np.zeros((size - 1, size - 1))
        for part in blocks:
            check_interrupted()
            add_cross_products(products, Z[part] * factors[part])
        bordered, reduced = np.zeros((size, size)), np.zeros((3, size))
        bordered[0, 1:], bordered[1:, 1:] = project(np.eye(1, n, row)[0]), products
        reduced[2, 1:] = project(y)
        _tridiagonalize(bordered, reduced)
        return reduced

    threaded = Z.size * n > 2**21
    return np.array(parallel_map(reduce_row, range(n), threaded=threaded, label="Leaving one out"))


def _evaluate_fractions(reductions: Array, lams: Array) -> Array:
    """The residuals (rows, lams), from the results of `_tridiagonalize` for each row."""
    diagonal, off_diagonal, y = reductions.transpose(1, 2, 0)[..., None]
    pivots, ratios = diagonal[-1] + lams, np.broadcast_to(y[-1], lams.shape)
    for k in range(len(y) - 2, 0, -1):
        multipliers = off_diagonal[k] / pivots
        ratios = y[k] - multipliers * ratios
        pivots = diagonal[k] + lams - multipliers * off_diagonal[k]
    return np.asarray(ratios / off_diagonal[0])


def _find_sole_varying_rows(block: Array) -> Array:
    """For each column, the only row that differs from the others; -1 if there is none."""
    differs = block != np.where(block[0] == block[1], block[0], block[2])
    return np.where(differs.sum(axis=0) == 1, differs.argmax(axis=0), -1)


@kernel
def _tridiagonalize(bordered: Array, out: Array) -> None:
    """From the upper triangle of [0 a'; a K], fill the diagonal `out[0]` and off-diagonal `out[1]`.

    `out[2]` holds [0 y], which is rotated to the same basis.
    """
    size = len(bordered)
    tau, work, info = np.empty(size), np.empty(64 * size), np.empty(1, np.int32)
    blas.sytrd(LOWER, size, bordered, size, out[0], out[1], tau, work, len(work), info)
    blas.ormtr(
        blas.LEFT, LOWER, TRANSPOSED, size, 1, bordered, size, tau, out[2], size, work, 1, info
    )
