"""Partial least squares. Each direction is the gradient of the remaining RSS.

The fit is invariant to rotating the rows or the columns, so it is computed on a reduced problem.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtrsm

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel, subroutine
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers import blas
from leanfit.solvers.blas import LOWER, NO_TRANSPOSE, TRANSPOSED
from leanfit.solvers.components import Decomposition, compute_scaling
from leanfit.solvers.least_squares import RANK_TOLERANCE, compute_rounding_noise
from leanfit.solvers.sample import GRAM_RCOND, Sample
from leanfit.solvers.spectrum import MAX_GRAM_CONDITION, compute_spectrum
from leanfit.solvers.vectors import add_scaled_row, dot_rows

_MIN_DECOMPOSED_SIZE = 2**17  # entries; passes over fewer cost less than a decomposition


@dataclass(frozen=True, eq=False)
class _ReducedProblem:
    """If `is_gram`, Z and y hold Z'Z and Z'y, and a score is stored as its column coefficients."""

    Z: Array
    y: Array
    y_norm: float  # the norm of the centered response
    noise: Array  # the norm that rounding alone could give each column
    expand: Callable[[Array], Array] = np.asarray  # to the scaled columns
    is_gram: bool = False

    @classmethod
    def from_sample(
        cls, sample: Sample, columns: Array, scale: Array, is_gram: bool = False
    ) -> _ReducedProblem:
        """Principal axes or the rows themselves if wide; else the Gram matrix or R factor."""
        norm = sample.rms[-1] * sample.total_weight**0.5
        is_wide = not sample.is_tall and 1 < sample.n < len(columns)
        if is_wide and sample.n * len(columns) > _MIN_DECOMPOSED_SIZE:
            spectrum = compute_spectrum(sample, columns, scale, lambda _: True)
            if spectrum.values[0] < MAX_GRAM_CONDITION * spectrum.values[-1]:
                norms = np.sqrt(spectrum.values)
                y, noise = spectrum.projected_xty / norms, np.zeros_like(norms)
                return cls(np.diag(norms), y, norm, noise, spectrum.from_eigenbasis)
        if is_gram:
            Z, y = sample.compute_scaled_gram(columns, 1 / scale)
        elif is_wide:  # an R factor would have as many rows
            sqrt_weights = np.sqrt(sample.data.weights[sample.rows])
            Z = np.ascontiguousarray(sample.get_centered_block(columns))
            Z *= 1 / scale
            Z *= sqrt_weights[:, None]
            y = sqrt_weights * (sample.data.y[sample.rows] - sample.center[-1])
        else:
            Z, y = sample.r_factor.take(columns, axis=1), sample.r_factor[:, -1].copy()
            Z /= scale
        return cls(Z, y, norm, compute_rounding_noise(sample)[columns] / scale, is_gram=is_gram)

    def compute_components(self, max_components: int) -> tuple[Array, Array, Array]:
        """Unit directions, their orthonormal scores, and the scores' products with Z."""
        Z, count = self.Z, 0
        directions, loadings = np.empty((2, max_components, Z.shape[1]))
        scores = np.empty((max_components, len(Z)))
        if self.is_gram:
            gradient, squared_norms = self.y, Z.diagonal()
        else:
            gradient, squared_norms = self.y @ Z, np.einsum("ij,ij->j", Z, Z)
        state = np.array([gradient, squared_norms, squared_norms, self.noise])
        problem = Z, self.is_gram, self.y[None], self.y_norm or 1.0, state
        while count < max_components:
            check_interrupted()
            stop = min(count + 1 + 2**25 // Z.size, max_components)
            count = _extract_components(*problem, directions, scores, loadings, count, stop)
            if count < stop:
                break
        return directions[:count], scores[:count], loadings[:count]


def fit_partial_least_squares(
    sample: Sample, max_components: int, standardize: bool
) -> Decomposition:
    columns, scale, total_ss = compute_scaling(sample, standardize)
    max_components = min(max_components, sample.n - sample.intercept, len(columns))
    gram_options = (True, False) if sample.is_tall else (False,)
    for is_gram in gram_options:
        reduced = _ReducedProblem.from_sample(sample, columns, scale, is_gram)
        directions, scores, loadings = reduced.compute_components(max_components)
        effects = scores @ reduced.y
        has_residual = effects @ effects < (1 - GRAM_RCOND) * reduced.y_norm**2
        if len(scores) == max_components and has_residual:
            break  # neither the scores nor the residuals lost precision in the Gram matrix
    triangular = loadings @ directions.T  # upper triangular
    # Scaled as in NIPALS, whose weight vectors have norm 1.
    norms = triangular.diagonal()[:, None]
    rotation = dtrsm(1.0, triangular / norms, directions.T, side=1, diag=1, overwrite_b=1).T
    expanded = reduced.expand(np.concatenate([rotation, loadings * (1 / norms)]))
    explained = np.vecdot(loadings, loadings) / (total_ss or 1)
    effects /= norms[:, 0]
    rotation, loadings = expanded[: len(norms)], expanded[len(norms) :]
    return Decomposition(columns, scale, rotation, loadings, effects, explained)


def compute_pls_df(sample: Sample, decomposition: Decomposition) -> Array:
    """The divergence of the fit in y, which exceeds the count since the components depend on y.

    On Z's singular vectors the fit is (1 − q) c, for the polynomial q that minimizes the residual
    q c. Differentiating its normal equations gives Σ (1 − q) + 2 Σ q h, with h the leverages of
    the scores in those coordinates.
    """
    reduced = _ReducedProblem.from_sample(sample, decomposition.columns, decomposition.scale)
    vectors, singular_values, _ = np.linalg.svd(reduced.Z, full_matrices=False)
    vectors = vectors[:, singular_values > RANK_TOLERANCE * singular_values.max(initial=0)]
    scores = reduced.compute_components(len(decomposition.effects))[1]
    c, effects, scores = reduced.y @ vectors, scores @ reduced.y, scores @ vectors
    residuals = c - np.cumsum(scores * effects[:, None], axis=0)
    is_nonzero = np.abs(c) > 1e-10 * np.linalg.norm(c)
    q = np.divide(residuals, c, out=np.ones_like(residuals), where=is_nonzero)
    df = (1 - q + 2 * q * np.cumsum(scores**2, axis=0)).sum(axis=1)
    return np.append(0, np.clip(df, np.arange(1, len(df) + 1), max(len(c), len(df))))


@non_allocating_kernel
def _extract_components(
    Z: Array, is_gram: bool, y: Array, norm: float, state: Array,
    directions: Array, scores: Array, loadings: Array, start: int, stop: int,
) -> int:  # fmt: skip
    """Compute components `start` to `stop`; return the count reached before precision is lost."""
    gradient, unexplained, squared_norms, noise = state[0], state[1], state[2], state[3]
    n, p = Z.shape
    for k in range(start, stop):
        converged = True
        for j in range(p):
            directions[k, j] = gradient[j] / norm  # or its square could overflow
            converged &= directions[k, j] ** 2 <= 1e-26 * squared_norms[j]
        if converged:  # the fit is least squares, so deflate the least explained column
            pivot = 0
            for j in range(p):
                fraction = unexplained[j] / squared_norms[j]
                if fraction > unexplained[pivot] / squared_norms[pivot] + 1e-12:
                    pivot = j
            for j in range(p):
                directions[k, j] = j == pivot
            _compute_score(Z, is_gram, directions, scores, loadings, k)
            for j in range(p):
                directions[k, j] = loadings[k, j]
        _divide_row(directions, k, dot_rows(directions, k, directions, k, 0, p) ** 0.5)
        score_norm = _compute_score(Z, is_gram, directions, scores, loadings, k)
        rounding = sum_of_terms = 0.0
        for j in range(p):
            rounding += abs(directions[k, j]) * noise[j]
        if is_gram:
            for j in range(p):
                sum_of_terms += scores[k, j] ** 2 * squared_norms[j]
        if not score_norm > rounding or GRAM_RCOND * sum_of_terms > 1:
            return k
        effect = dot_rows(scores, k, y, 0, 0, n)
        for j in range(p):
            gradient[j] -= effect * loadings[k, j]
            unexplained[j] -= loadings[k, j] ** 2
    return stop


@subroutine
def _compute_score(
    Z: Array,
    is_gram: bool,
    directions: Array,
    scores: Array,
    loadings: Array,
    k: int,
) -> float:
    """Set score and loading k from direction k. Return the score's norm after deflation."""
    (n, p), duals = Z.shape, loadings if is_gram else scores
    if is_gram:
        for i in range(n):
            scores[k, i] = directions[k, i]
    else:
        blas.gemv(TRANSPOSED, p, n, 1.0, Z, p, directions[k], 1, 0.0, scores[k], 1)
    for step in range(2 * k):  # Gram-Schmidt with reorthogonalization
        projection = dot_rows(duals, step % k, scores, k, 0, n)
        add_scaled_row(scores, k, -projection, scores, step % k, 0, n)
    if is_gram:
        blas.symv(LOWER, p, 1.0, Z, p, scores[k], 1, 0.0, loadings[k], 1)
    else:
        blas.gemv(NO_TRANSPOSE, p, n, 1.0, Z, p, scores[k], 1, 0.0, loadings[k], 1)
    score_norm = dot_rows(duals, k, scores, k, 0, n) ** 0.5
    _divide_row(scores, k, score_norm)
    _divide_row(loadings, k, score_norm)
    score: float = score_norm
    return score


@subroutine
def _divide_row(vectors: Array, k: int, norm: float) -> None:
    if norm > 0:
        for i in range(vectors.shape[1]):
            vectors[k, i] /= norm
