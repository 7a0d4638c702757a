"""Many small least-squares or ridge fits that differ in their row weights, as one batch.

For folds and bootstrap draws of a small model, call overhead exceeds the arithmetic. One matrix
product gives all their moments, and one vectorized Gaussian elimination all their solutions.
"""

from collections.abc import Callable

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.solvers.sample import Sample

_MIN_PIVOT = 1e-5


def can_batch(sample: Sample) -> bool:
    width = sample.p + 2
    return sample.intercept and width <= 40 and sample.n * width**2 <= 2e7


class BatchRidgeSolver:
    """`penalty` maps total weights and sds to the d in RSS + Σ d b²; infinity drops a column."""

    def __init__(self, sample: Sample, penalty: Callable[[Array, Array], Array | None]) -> None:
        self.sample, self.penalty = sample, penalty
        y = sample.data.y[sample.rows] - sample.center[-1]
        self.columns = columns = np.vstack(
            [np.ones(sample.n), sample.get_centered_block(np.arange(sample.p)).T, y]
        )
        self.upper_indices = np.triu_indices(len(columns))
        weighted = columns * sample.data.weights[sample.rows]
        self.products = weighted[self.upper_indices[0]] * columns[self.upper_indices[1]]

    def _compute_moments(self, multipliers: Array, matrices: Array | None) -> Array:
        """(columns, columns, fits) for the columns [1 X y]. Only the upper triangle is needed."""
        sample, width = self.sample, self.sample.p + 2
        if matrices is None:
            moments = np.zeros((width, width, len(multipliers)))
            moments[self.upper_indices] = self.products @ multipliers.T
            return moments
        columns = np.empty((len(multipliers), width, sample.n))
        columns[:] = self.columns
        np.subtract(matrices.mT, sample.center[:-1, None], out=columns[:, 1:-1])
        columns *= np.sqrt(multipliers * sample.data.weights[sample.rows])[:, None]
        return np.ascontiguousarray((columns @ columns.mT).T)

    def solve_batch(self, multipliers: Array, matrices: Array | None = None) -> Array:
        """Intercept and slopes for each row of `multipliers`; NaN if it is ill-conditioned.

        `matrices` (fits, rows, columns) gives each fit its own X in place of the sample's.
        """
        sample, width = self.sample, self.sample.p + 2
        system = self._compute_moments(multipliers, matrices)
        squares, total_weight = system.diagonal().T.copy(), system[0, 0].copy()
        centered_ss = np.maximum(squares[1:] - system[0, 1:] * (system[0, 1:] / total_weight), 0)
        is_nonconstant = sample.sd > 0
        is_ill_conditioned = (
            centered_ss[is_nonconstant] <= _MIN_PIVOT * squares[1:][is_nonconstant]
        ).any(axis=0)
        slope_indices = np.arange(1, width - 1)
        with np.errstate(all="ignore"):
            system[slope_indices, slope_indices] += np.asarray(
                self.penalty(total_weight, np.sqrt(centered_ss / total_weight).T)
            ).T
            system[slope_indices[~is_nonconstant[:-1]], slope_indices[~is_nonconstant[:-1]]] = (
                np.inf
            )
            for j in range(width - 1):
                is_ill_conditioned |= ~(system[j, j] > _MIN_PIVOT * squares[j])
                ratios = system[j, j + 1 :] / system[j, j]
                system[j + 1 :, j + 1 :] -= system[j, j + 1 :, None] * ratios
                system[j, j + 1 :] = ratios
            solution = system[:-1, -1]
            for j in range(width - 2, 0, -1):
                solution[:j] -= system[:j, j] * solution[j]
            solution[0] += sample.center[-1] - sample.center[:-1] @ solution[1:]
        solution[:, is_ill_conditioned] = np.nan
        return solution.T
