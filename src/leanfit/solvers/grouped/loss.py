"""The losses that the kernels evaluate: a quadratic, or a likelihood with a rational gradient."""

from typing import NamedTuple

import numpy as np

from leanfit.families.rational import SQRT_WEIGHT, RationalGradient, compute_derivatives
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.solvers.blockwise.free_blocks import (
    CURVATURE,
    DECAY,
    KNOT,
)
from leanfit.solvers.grouped.hessian import SPARSE_ROWS, Hessian, multiply_row, update_state

MIN_RELATIVE_WEIGHT = 1e-14  # of a row's Hessian weight to their sum


class CompiledLoss(NamedTuple):
    """With a `row_table` it is a likelihood of the rows, and `origin` is zero."""

    origin: Array
    origin_gradient: Array  # the quadratic's negative gradient at `origin`
    form: RationalGradient = (0.0, 0.0, 0.0)
    row_table: Array = np.empty((0, 0))
    # Of each block's Gram matrix, if the Hessian weights rescale a concave penalty.
    traces: Array = np.empty(0)


@non_allocating_kernel
def evaluate_loss(
    loss: CompiledLoss,
    hessian: Hessian,
    starts: Array,
    unit_table: Array,
    lam: float,
    coefs: Array,
    neg_gradient: Array,
    table: Array,
    state: Array,
) -> None:
    """Write `neg_gradient` at `coefs`.

    A likelihood also updates the weights of `hessian`, and what depends on them there and in
    `table`.
    """
    matrix, weights, has_moved = hessian.matrix, hessian.weights, False
    for i in range(len(state)):
        state[i] = 0.0
    for i in range(len(weights)):
        weights[i] = -1.0  # so that `state` becomes the linear predictor
    for j in range(len(coefs)):
        if coefs[j] != loss.origin[j]:
            update_state(hessian, j, coefs[j] - loss.origin[j], state)
            has_moved = True
    if not len(weights):
        for j in range(len(coefs) - 1, -1, -1):  # the last rows are still in the cache
            change = multiply_row(hessian, j, state) if has_moved else 0.0
            neg_gradient[j] = loss.origin_gradient[j] + change
        return
    is_sparse, row_count = hessian.form == SPARSE_ROWS, np.uintp(len(weights))
    scales, centers = loss.row_table[SQRT_WEIGHT], hessian.centers
    for i in range(len(weights) if is_sparse else 0):
        state[i] -= state[-2] * scales[i]
    compute_derivatives(loss.form, loss.row_table, state[: len(weights)], weights)
    floor, residual_sum, weight_sum = 0.0, 0.0, 0.0
    for i in range(row_count):
        floor += MIN_RELATIVE_WEIGHT * weights[i]
        residual_sum += scales[i] * state[i]
    for i in range(row_count):
        weights[i] = weights[i] if weights[i] > floor else floor
        weight_sum += scales[i] * scales[i] * weights[i]
    for b in range(len(table) - 1, -1, -1):
        trace = 0.0
        for j in range(starts[b], starts[b + 1]):
            product = 0.0
            if is_sparse:
                total = -centers[0, j] * weight_sum / 2
                for entry in range(hessian.indptr[j], hessian.indptr[j + 1]):
                    row, value = hessian.indices[entry], matrix[0, entry]
                    product += value * state[row]
                    total += value * scales[row] * weights[row]
                    trace += value * value * weights[row]
                product -= centers[0, j] * residual_sum
                centers[1, j], trace = total, trace - 2 * centers[0, j] * total
            else:
                for i in range(row_count):
                    product += matrix[j, i] * state[i]
                    trace += matrix[j, i] * matrix[j, i] * weights[i]
            neg_gradient[j] = product
        table[b, CURVATURE] = trace if starts[b + 1] == starts[b] + 1 else 0.0
        if len(loss.traces):
            factor = max(trace / loss.traces[b], 1e-100)
            table[b, KNOT] = lam * unit_table[b, KNOT] / factor
            table[b, DECAY] = unit_table[b, DECAY] * factor
