"""The PoSI constant of Berk et al.: a quantile of the largest |t| of any column in any submodel.

The noise is a norm times a direction. Only directions are simulated; the norm over the estimate
of σ has an F distribution, and is integrated exactly.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
lazy from scipy.optimize import brentq

from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import check_interrupted, parallel_map
from leanfit.solvers.selective.projection import project_out_column

_MAX_WORK = 3e7  # every submodel of 21 columns
_BLOCK_SIZE = 256  # draws in one traversal of the submodels
_WORK_PER_CALL = 100_000_000  # operations between returns to Python


@dataclass(frozen=True, eq=False)
class PosiDistribution:
    """The distribution of the largest of `contrasts` |t| statistics in `rank` dimensions."""

    rank: int
    df: float
    contrasts: float
    cosines: Array  # for each direction, its largest |cosine| with any contrast
    simulated: bool  # or else the cosines are bounds

    def compute_p_value(self, t: float) -> float:
        marginal_p = 2 * float(special.stdtr(self.df, -abs(t)))
        bonferroni = marginal_p * self.contrasts if marginal_p else 0.0
        return max(marginal_p, min(float(self._compute_tails(t).mean()), bonferroni))

    def compute_constant(self, level: float) -> float:
        return float(
            brentq(
                lambda t: self.compute_p_value(t) - (1 - level),
                0,
                2 * self.compute_scheffe_constant(level),
            )
        )

    def compute_constant_error(self, constant: float) -> float:
        """The constant's Monte Carlo standard error, by the delta method."""
        if not self.simulated:
            return 0.0
        tails = self._compute_tails(constant)
        slope = (tails.mean() - self._compute_tails(constant * 1.0001).mean()) / (constant * 0.0001)
        return float(tails.std(ddof=1) / math.sqrt(len(tails)) / slope)

    def compute_scheffe_constant(self, level: float) -> float:
        if self.df == math.inf:
            return math.sqrt(special.chdtri(self.rank, 1 - level))
        return math.sqrt(self.rank * special.fdtri(self.rank, self.df, level))

    def compute_bonferroni_constant(self, level: float) -> float:
        return abs(float(special.stdtrit(self.df, (1 - level) / 2 / self.contrasts)))

    def _compute_tails(self, t: float) -> Array:
        squared_norms = (t / self.cosines) ** 2
        if self.df == math.inf:
            return np.asarray(special.chdtrc(self.rank, squared_norms))
        return np.asarray(special.fdtrc(self.rank, self.df, squared_norms / self.rank))


def _count_contrasts(p: int, max_size: int) -> float:
    """The number of coefficients in all submodels up to `max_size`, capped at 1e250."""
    return min(p * float(special.binom(p - 1, np.arange(max_size)).clip(max=1e250).sum()), 1e250)


def _estimate_work(p: int, rank: int, max_size: int) -> float:
    """Operations for one draw: one for each contrast, plus the amortized cost of computing it."""
    return _count_contrasts(p, min(max_size, rank)) * (1 + rank / 100)


def can_enumerate_submodels(p: int, rank: int, max_size: int) -> bool:
    return _estimate_work(p, rank, max_size) <= _MAX_WORK


def bound_distribution(p: int, rank: int, max_size: int, df: float) -> PosiDistribution:
    """A union bound over the contrasts' spherical caps, which is valid for any design."""
    contrasts, probabilities = _count_contrasts(p, min(max_size, rank)), np.arange(2000) / 2000
    if rank == 1 or contrasts >= 1e250:
        return PosiDistribution(rank, df, math.inf if rank > 1 else contrasts, np.ones(1), False)
    cosines = np.sqrt(special.betainccinv(0.5, (rank - 1) / 2, probabilities / contrasts))
    return PosiDistribution(rank, df, contrasts, cosines, False)


def simulate_distribution(
    columns: Array, noise: Array, max_size: int, df: float, draws: int | None, seed: int
) -> PosiDistribution:
    """`columns` is rank × p; a residual whose norm is below its `noise` counts as zero."""
    rank, p = columns.shape
    max_size = min(max_size, rank)
    contrasts = _count_contrasts(p, max_size)
    if draws is None:
        draws = int(np.clip(1e9 / _estimate_work(p, rank, max_size), 1000, 10_000))
    check_memory("The draws", draws, rank + 2)
    directions = np.random.default_rng(seed).standard_normal((draws, rank))
    directions /= np.linalg.norm(directions, axis=1)[:, None]

    def compute_max_cosines(block: Array) -> Array:
        residuals, scores = np.empty((max_size, p, rank)), np.empty((max_size, p, len(block)))
        residuals[0], scores[0] = columns.T, columns.T @ block.T
        max_cosines = np.abs(scores[0] / np.linalg.norm(columns, axis=0)[:, None]).max(axis=0)
        path = np.full(max_size, -1)
        depth = 0 if max_size > 1 else -1
        while depth >= 0:
            check_interrupted()
            depth = _traverse_submodels(residuals, scores, noise**2, path, depth, max_cosines)
        return np.asarray(max_cosines)

    blocks = np.array_split(directions, math.ceil(draws / _BLOCK_SIZE))
    cosines = parallel_map(compute_max_cosines, blocks, threaded=contrasts > 5000, label="PoSI")
    return PosiDistribution(rank, df, contrasts, np.concatenate(cosines), True)


@kernel
def _traverse_submodels(
    residuals: Array, scores: Array, tolerances: Array, path: Array, depth: int, max_cosines: Array
) -> int:
    """Continue the depth-first traversal of submodels; return the depth to resume at, or -1.

    Level d holds each column's residual on the columns `path[:d]`, and its product with each draw.
    Adding a column costs one multiplication for each contrast and draw.
    """
    levels, p, draws = scores.shape
    coefs, squared_norms, work = np.empty(p), np.empty(p), 0
    while depth >= 0 and work < _WORK_PER_CALL:
        path[depth] += 1
        pivot = path[depth]
        if pivot == p:
            depth -= 1
            continue
        if not project_out_column(
            residuals[depth], residuals[depth + 1], pivot, 0, tolerances, coefs, squared_norms
        ):
            continue
        for column in range(p):
            if squared_norms[column] > tolerances[column]:
                coefficient, scale = coefs[column], 1 / math.sqrt(squared_norms[column])
                for i in range(draws):
                    score = scores[depth, column, i] - coefficient * scores[depth, pivot, i]
                    scores[depth + 1, column, i] = score
                    max_cosines[i] = max(max_cosines[i], abs(score) * scale)
        work += p * (draws + residuals.shape[2])
        if depth + 2 < levels:
            depth += 1
            path[depth] = pivot
    return depth
