"""Least squares on a sample's R factor, with linearly dependent columns dropped."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from leanfit.runtime.arrays import EPS, Array
from leanfit.solvers.coefficients import Coefficients, stack_coefficients
from leanfit.solvers.moments import compute_r_factor
from leanfit.solvers.sample import Sample

# A column is dependent if less than this fraction of its norm is orthogonal to the others.
RANK_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class LeastSquaresSolution:
    kept: Array  # the independent columns, ascending
    factor: Array  # their R factor
    coefs: Coefficients  # one model
    rss: float

    @property
    def rank(self) -> int:
        """The rank without the intercept."""
        return len(self.kept)

    def invert_r_factor(self) -> Array:
        """F with F F' the inverse of the kept columns' Gram matrix."""
        return np.asarray(solve_triangular(self.factor, np.eye(self.rank), check_finite=False))


def compute_rounding_noise(sample: Sample) -> Array:
    """For each column of `sample.r_factor`, the residual norm that rounding alone could produce."""
    return np.asarray(
        np.sqrt(sample.total_weight)
        * (RANK_TOLERANCE * sample.rms + 4 * EPS * np.abs(sample.center))
    )


def solve_least_squares(sample: Sample, columns: Array | None = None) -> LeastSquaresSolution:
    """Fit ascending `columns` (default: all). Later dependent columns are dropped, as in R."""
    if sample.response_count > 1:
        return _join_responses(
            [solve_least_squares(part, columns) for part in sample.split_responses()]
        )
    r_factor = sample.r_factor
    kept = np.arange(sample.p) if columns is None else np.asarray(columns, dtype=np.intp)
    kept = kept[sample.rms[kept] > 0]
    noise, max_rank = compute_rounding_noise(sample), sample.n - sample.intercept
    if len(kept) == sample.p and len(r_factor) > sample.p:
        factor = r_factor
    else:
        factor = _compute_square_r_factor(r_factor[:, np.append(kept[:max_rank], sample.p)])
    if len(kept) > max_rank or _may_have_dependent_columns(factor, noise[kept]):
        kept = _find_independent_columns(r_factor, kept, noise, sample, max_rank)
        factor = _compute_square_r_factor(r_factor[:, np.append(kept, sample.p)])
    slopes = solve_triangular(factor[:-1, :-1], factor[:-1, -1], check_finite=False)
    rss = 0.0 if len(kept) == max_rank else float(factor[-1, -1] ** 2)
    return LeastSquaresSolution(
        kept, factor[:-1, :-1], sample.add_intercepts(slopes[None], kept), rss
    )


def _join_responses(parts: list[LeastSquaresSolution]) -> LeastSquaresSolution:
    """One model with an output for each part, and their total RSS."""
    stacked = stack_coefficients([part.coefs for part in parts])
    coefs = Coefficients(stacked.intercepts[None], stacked.slopes.T[None], stacked.support)
    return replace(parts[0], coefs=coefs, rss=sum(part.rss for part in parts))


def compute_loo_residuals(sample: Sample, fit: LeastSquaresSolution) -> Array:
    """Each row's leave-one-out residual; NaN where its leverage is within 1e-4 of 1."""
    inverse, data = fit.invert_r_factor(), sample.data
    leverage = np.full(sample.n, sample.intercept / sample.total_weight)
    for start in range(0, sample.n, 4096):
        block = sample.get_centered_block(fit.kept, slice(start, start + 4096)) @ inverse
        leverage[start : start + 4096] += np.einsum("ij,ij->i", block, block)
    one_minus_leverage = 1 - data.weights[sample.rows] * leverage
    residuals = data.y[sample.rows] - sample.compute_linear_predictor(fit.coefs)[:, 0]
    return np.asarray(residuals / np.where(one_minus_leverage > 1e-4, one_minus_leverage, np.nan))


def _compute_square_r_factor(columns: Array) -> Array:
    factor = np.zeros((columns.shape[1],) * 2)
    factor[: len(columns)] = compute_r_factor(columns)
    return factor


def _may_have_dependent_columns(factor: Array, noise: Array) -> bool:
    """A conservative test: any column may inherit the largest relative rounding error."""
    if not len(noise):
        return False
    norms = np.linalg.norm(factor[:, :-1], axis=0)
    return bool((np.abs(factor.diagonal()[:-1]) <= norms * (noise / norms).max()).any())


def _find_independent_columns(
    r_factor: Array, columns: Array, noise: Array, sample: Sample, max_rank: int
) -> Array:
    """Gram-Schmidt with reorthogonalization, in the given order, skipping dependent columns."""
    max_rank = min(max_rank, len(columns), len(r_factor))
    basis, factor = np.empty((max_rank, len(r_factor))), np.zeros((max_rank, max_rank))
    offset_noise = 4 * EPS * np.sqrt(sample.total_weight) * np.abs(sample.center)
    max_noise_ratio = (noise[columns] / sample.rms[columns]).max()
    kept: list[int] = []
    for column in columns:
        rank = len(kept)
        if rank == max_rank:
            break
        projections = basis[:rank] @ r_factor[:, column]
        residual = r_factor[:, column] - projections @ basis[:rank]
        residual -= (basis[:rank] @ residual) @ basis[:rank]
        norm = np.linalg.norm(residual)
        if norm <= noise[column]:
            continue
        if norm <= max_noise_ratio * sample.rms[column]:
            coefs = solve_triangular(factor[:rank, :rank], projections, check_finite=False)
            if norm <= np.abs(coefs) @ offset_noise[kept]:
                continue
        basis[rank], factor[:rank, rank], factor[rank, rank] = residual / norm, projections, norm
        kept.append(column)
    return np.array(kept, dtype=np.intp)
