"""Regression on components, and principal component analysis."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.least_squares import compute_rounding_noise
from leanfit.solvers.sample import Sample
from leanfit.solvers.spectrum import MAX_GRAM_CONDITION, compute_spectrum

_PIVOT_TIE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Decomposition:
    """Components of the nonconstant `columns`, each centered and divided by its `scale`."""

    columns: Array
    scale: Array
    rotation: Array  # (components, columns): from scaled columns to scores
    loadings: Array  # (components, columns): from scores back to scaled columns
    effects: Array  # the coefficient of y on each score
    explained: Array  # each component's fraction of the scaled columns' variance

    def compute_path_coefficients(self, sample: Sample, count: int) -> Coefficients:
        """The fits with 0 to `count` components. Past the rank, the last fit is repeated."""
        slopes = np.zeros((count + 1, len(self.columns)))
        _accumulate_slopes(
            np.ascontiguousarray(self.rotation), self.effects, 1 / self.scale, slopes
        )
        return sample.add_intercepts(slopes, self.columns)


@non_allocating_kernel
def _accumulate_slopes(rotation: Array, effects: Array, factors: Array, slopes: Array) -> None:
    for k in range(len(slopes) - 1):
        for j in range(len(factors)):
            step = effects[k] * rotation[k, j] * factors[j] if k < len(effects) else 0.0
            slopes[k + 1, j] = slopes[k, j] + step


def compute_scaling(sample: Sample, standardize: bool) -> tuple[Array, Array, float]:
    """The nonconstant columns, their divisors, and their total sum of squares after scaling."""
    sample.precompute_moments()
    columns = sample.rms[:-1].nonzero()[0]
    rms = sample.rms[columns]
    if standardize:
        return columns, rms, sample.total_weight * len(columns)
    return columns, np.ones(len(columns)), sample.total_weight * float(rms @ rms)


def fit_principal_components(
    sample: Sample, max_components: int, standardize: bool
) -> Decomposition:
    columns, scale, total_ss = compute_scaling(sample, standardize)
    count = min(max_components, sample.n - sample.intercept, len(columns))
    spectrum = compute_spectrum(
        sample, columns, scale, lambda v: v[0] < MAX_GRAM_CONDITION * v[: max(count, 1)][-1]
    )
    values = spectrum.values
    # An eigenspace that `count` cuts is needed in full, to find its canonical basis.
    bounds = _find_eigenspace_bounds(values)
    stop = bounds[bounds.searchsorted(count)]
    rotation = spectrum.from_eigenbasis(np.eye(stop))
    noise = np.abs(rotation) @ (compute_rounding_noise(sample)[columns] / scale)
    rank = int(np.logical_and.accumulate(np.sqrt(values[:stop]) > noise).sum())
    count, rotation = min(count, rank), rotation[:rank]
    effects = spectrum.projected_xty[:rank] / values[:rank]
    if rank:
        signs = np.sign(rotation[np.arange(rank), _find_pivot(np.abs(rotation))])
        rotation *= signs[:, None]
        effects *= signs
    for start, end in pairwise(np.minimum(bounds[bounds <= stop], rank).tolist()):
        if end - start > 1:
            change = _compute_canonical_basis(rotation[start:end], min(end, count) - start)
            used = slice(start, start + len(change))
            rotation[used] = change @ rotation[start:end]
            effects[used] = change @ effects[start:end]
    rotation, explained = rotation[:count], values[:count] / total_ss
    return Decomposition(columns, scale, rotation, rotation, effects[:count], explained)


def _find_eigenspace_bounds(values: Array) -> Array:
    """The index at which each run of tied descending eigenvalues starts, then `len(values)`.

    An eigenvalue's rounding error grows with the largest one, and so does the tolerance.
    """
    larger = values[:-1]
    tolerance = np.clip(1e-14 * values[:1], 1e-9 * larger, 1e-6 * larger)
    is_bound = np.ones(len(values) + 1, bool)
    is_bound[1:-1] = larger - values[1:] >= tolerance
    return np.flatnonzero(is_bound)


def _find_pivot(magnitudes: Array) -> Array:
    """The index of the maximum along the last axis; the first of those that tie up to rounding."""
    threshold = (1 - _PIVOT_TIE_TOLERANCE) * magnitudes.max(axis=-1, keepdims=True)
    return (magnitudes >= threshold).argmax(axis=-1)


def _compute_canonical_basis(vectors: Array, count: int) -> Array:
    """Q such that the `count` rows of Q @ `vectors` depend only on the span of `vectors`.

    This is QR with column pivoting: each row is the unit vector of the remaining subspace that has
    the largest possible entry. LAPACK's geqp3 would let rounding break ties between pivots.
    """
    basis = np.empty((count, len(vectors)))
    squared_norms = np.einsum("ij,ij->j", vectors, vectors)
    for k in range(count):
        check_interrupted()
        column = vectors[:, _find_pivot(squared_norms)]
        residual = column - (basis[:k] @ column) @ basis[:k]
        basis[k] = residual / np.linalg.norm(residual)
        squared_norms -= (basis[k] @ vectors) ** 2
    return basis
