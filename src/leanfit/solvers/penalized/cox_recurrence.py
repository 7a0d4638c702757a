"""A square root of Cox's Hessian, by Welford's recurrence for the covariances of nested risk sets.

With the rows in reverse time, row i of the root is s (x - m), where m is the risk-weighted mean of
the stratum's earlier rows. This is exact for Breslow's method. For Efron's it is an approximation,
in which tied events join their risk set one at a time.
"""

from typing import NamedTuple

import numpy as np

from leanfit.families.partial_likelihood import CoxModel
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel, subroutine


class CoxRecurrence(NamedTuple):
    model: CoxModel
    is_first: Array  # whether each row begins a stratum
    factors: Array  # (4, rows): m's and x's coefficients in the next m, and then in the root
    means: Array  # each column's m, between tiles


@non_allocating_kernel
def update_factors(recurrence: CoxRecurrence, residuals: Array, row_scales: Array) -> None:
    """For the `residuals` that the model last computed. x is a stored value times `row_scales`."""
    model, is_first, factors = recurrence[:3]
    total = 0.0
    for i in range(len(residuals)):
        expected = abs(model.event_weights[i] - residuals[i] / model.scales[i])
        risk = 1e-300 + (model.risks[0, i] * model.weights[i] if expected else 0.0)
        previous = 0.0 if is_first[i] else total
        total = previous + risk
        factors[0, i], factors[1, i] = previous / total, risk / total * row_scales[i]
        factors[2, i] = np.sqrt(expected * factors[0, i])
        factors[3, i] = factors[2, i] * row_scales[i]


@non_allocating_kernel
def fill_root_tile(
    recurrence: CoxRecurrence, matrix: Array, columns: Array, start: int, offset: int, out: Array
) -> None:
    """Write the root's rows from `start` on, transposed. In `matrix` they begin at `offset`."""
    height = min(out.shape[1], matrix.shape[1] - offset)
    factors, means = recurrence.factors, recurrence.means
    decay, gain = factors[0, start:], factors[1, start:]
    mean_scale, scale = factors[2, start:], factors[3, start:]
    for j in range(0, len(columns), 2):  # two columns hide the latency of the recurrence
        k = min(j + 1, len(columns) - 1)
        left, right = matrix[columns[j], offset:], matrix[columns[k], offset:]
        left_mean, right_mean = (means[j], means[k]) if start else (0.0, 0.0)
        for i in range(height):
            x, y = left[i], right[i]
            out[j, i] = scale[i] * x - mean_scale[i] * left_mean
            out[k, i] = scale[i] * y - mean_scale[i] * right_mean
            left_mean = decay[i] * left_mean + gain[i] * x
            right_mean = decay[i] * right_mean + gain[i] * y
        means[j], means[k] = left_mean, right_mean


@subroutine
def multiply_hessian(recurrence: CoxRecurrence, vector: Array, out: Array) -> None:
    """Apply the root and then its transpose."""
    factors, mean, adjoint = recurrence.factors, 0.0, 0.0
    for i in range(len(vector)):
        out[i] = factors[3, i] * vector[i] - factors[2, i] * mean
        mean = factors[0, i] * mean + factors[1, i] * vector[i]
    for i in range(len(vector) - 1, -1, -1):
        deviation = out[i]
        out[i] = factors[3, i] * deviation + factors[1, i] * adjoint
        adjoint = factors[0, i] * adjoint - factors[2, i] * deviation
