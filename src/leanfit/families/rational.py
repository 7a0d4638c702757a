"""The derivatives of a loss whose gradient is a rational function of m = exp(eta).

Its negative gradient is (y + (a y - 1) m) / (b + c m). The binomial, Poisson, gamma and negative
binomial losses differ only in (a, b, c), so one compiled loop evaluates them all.
"""

import numpy as np

from leanfit.families.exponential import compute_scalar_exp
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel, small_subroutine, subroutine

type RationalGradient = tuple[float, float, float]

# The rows of a `row_table`, which has one column for each row of the data.
RESPONSE, OFFSET, SQRT_WEIGHT, INVERSE_SQRT_WEIGHT = range(4)
MAX_ETA = 300.0


@small_subroutine
def compute_exponentials(row_table: Array, values: Array, out: Array) -> None:
    """m, from the `values` that `compute_derivatives` takes."""
    for i in range(len(values)):
        eta = values[i] * row_table[INVERSE_SQRT_WEIGHT, i] + row_table[OFFSET, i]
        eta = MAX_ETA if eta > MAX_ETA else eta
        out[i] = compute_scalar_exp(-MAX_ETA if eta < -MAX_ETA else eta)


@subroutine
def compute_derivatives(
    form: RationalGradient, row_table: Array, values: Array, hessian_weights: Array
) -> None:
    """Overwrite `values`, the linear predictor without its offset, with the negative gradient.

    Both are multiplied by the square roots of the row weights; `hessian_weights` is not.
    """
    a, b, c = form
    compute_exponentials(row_table, values, hessian_weights)
    for i in range(len(values)):
        m, y = hessian_weights[i], row_table[RESPONSE, i]
        slope, reciprocal = a * y - 1, 1 / (b + c * m)
        values[i] = (y + slope * m) * reciprocal * row_table[SQRT_WEIGHT, i]
        hessian_weights[i] = (c * y - b * slope) * m * reciprocal * reciprocal


@non_allocating_kernel
def convert_to_residuals(
    form: RationalGradient, row_table: Array, values: Array, workspace: Array
) -> None:
    """`compute_derivatives` for each row of `values`."""
    for model in range(len(values)):
        compute_derivatives(form, row_table, values[model], workspace)


def compute_increment_terms(form: RationalGradient, y: Array, eta: Array) -> Array:
    """Each row's (h, q): adding δ to `eta` adds h E / (1 + q E) to the gradient, E = exp(δ) - 1."""
    a, b, c = form
    m = np.exp(np.clip(eta, -MAX_ETA, MAX_ETA))
    reciprocal = 1 / (b + c * m)
    return np.array([(c * y - b * (a * y - 1)) * m * reciprocal * reciprocal, c * m * reciprocal])
