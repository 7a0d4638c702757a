"""One step of Gram-Schmidt, for the searches that enumerate every submodel."""

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import subroutine


@subroutine
def project_out_column(
    source: Array,
    target: Array,
    pivot: int,
    first: int,
    tolerances: Array,
    coefs: Array,
    squared_norms: Array,
) -> bool:
    """Write to `target` the rows of `source` from `first` on, orthogonalized against row `pivot`.

    `coefs` gets each row's coefficient on the pivot, and `squared_norms` its residual's squared
    norm. Returns False, and writes nothing, if the pivot's squared norm is within `tolerances`.
    """
    count, dimension = source.shape
    pivot_ss = 0.0
    for i in range(dimension):
        pivot_ss += source[pivot, i] ** 2
    if pivot_ss <= tolerances[pivot]:
        return False
    for vector in range(first, count):
        product = residual_ss = 0.0
        for i in range(dimension):
            product += source[vector, i] * source[pivot, i]
        coefficient = product / pivot_ss
        for i in range(dimension):
            value = source[vector, i] - coefficient * source[pivot, i]
            target[vector, i] = value
            residual_ss += value * value
        coefs[vector], squared_norms[vector] = coefficient, residual_ss
    return True
