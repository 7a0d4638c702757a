"""Block coordinate descent with Anderson acceleration, as one kernel for every form of Hessian.

An iterate is the step followed by its `state`, of shape (outputs, width). For a Gram matrix G the
state is -G step. For rows Z it is -W Z step, where W is the identity or the softmax's Jacobian.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, kernel, non_allocating_kernel, subroutine
from leanfit.solvers.blockwise.free_blocks import (
    CURVATURE,
    CURVATURE_FRACTION,
    L1,
    L2,
    FreeBlocks,
    compute_first_order_change,
)
from leanfit.solvers.mixing import PROPOSAL_COUNT, propose_iterate
from leanfit.solvers.vectors import dot_rows

GRAM, DENSE_ROWS, SPARSE_ROWS = range(3)
HISTORY_SIZE = 8


@kernel
def descend_blocks(
    form: int,
    matrix: Array,
    indptr: Array,
    indices: Array,
    probabilities: Array,
    columns: Array,
    outputs: Array,
    output_count: int,
    free: FreeBlocks,
    tolerance: float,
    max_sweeps: int,
    iterate: Array,
) -> bool:
    """Update `iterate` until no block's update exceeds `tolerance`, in units of the gradient.

    Coefficient e belongs to `columns[e]` and `outputs[e]`. `matrix` has a row for each column, or
    one row of CSR values. `probabilities` has the shape of the state, or no rows if W is the
    identity. Returns whether the sweeps converged.
    """
    size, length = len(free.coefs), len(iterate)
    # The results of past sweeps, and in the last row the current iterate.
    images, residuals = np.empty((HISTORY_SIZE + 1, length)), np.empty((HISTORY_SIZE, size))
    products, current = np.empty((HISTORY_SIZE, HISTORY_SIZE)), images[HISTORY_SIZE]
    state = current[size:].reshape(output_count, (length - size) // output_count)
    changes, scratch = np.zeros(output_count), np.empty(state.shape[1])
    _fill_curvatures(form, matrix, indptr, indices, probabilities, columns, outputs, free)
    for e in range(length):
        current[e] = iterate[e]
    sweep, value = 0, np.inf
    while True:
        max_update = _sweep_blocks(
            form, matrix, indptr, indices, probabilities, columns, outputs, free, current, state,
            residuals[sweep % HISTORY_SIZE], changes, scratch,
        )  # fmt: skip
        sweep += 1
        if max_update <= tolerance * tolerance or sweep == max_sweeps:
            break
        previous = value
        for proposal in range(PROPOSAL_COUNT):
            propose_iterate(images, residuals, products, sweep, proposal)
            value = _compute_objective(form, probabilities, columns, outputs, free, current, state)
            if value < previous:
                break
    for e in range(length):
        iterate[e] = current[e]
    return bool(max_update <= tolerance * tolerance)


@non_allocating_kernel
def _sweep_blocks(
    form: int,
    matrix: Array,
    indptr: Array,
    indices: Array,
    probabilities: Array,
    columns: Array,
    outputs: Array,
    free: FreeBlocks,
    iterate: Array,
    state: Array,
    updates: Array,
    changes: Array,
    scratch: Array,
) -> float:
    """Update each block once, and return the square of the largest update."""
    (_, starts, table, coefs, neg_gradient), max_update, output_count = free, 0.0, len(state)
    for b in range(len(table)):
        curvature, l1, square = table[b, CURVATURE], table[b, L1], 0.0
        for e in range(starts[b], starts[b + 1]):
            product = _multiply_column(form, matrix, indptr, indices, columns[e], state, outputs[e])
            target = neg_gradient[e] + product + curvature * (coefs[e] + iterate[e])
            updates[e] = target
            square += target * target
        factor, total_curvature = 0.0, curvature + table[b, L2]
        if square > l1 * l1:
            factor = (1 - l1 / np.sqrt(square)) / total_curvature
        square, scale = 0.0, np.sqrt(total_curvature)
        for e in range(starts[b], starts[b + 1]):
            step = factor * updates[e] - coefs[e]
            change, iterate[e] = step - iterate[e], step
            changes[outputs[e]], updates[e] = change, change * scale
            square += change * change
            is_last = e + 1 == starts[b + 1] or columns[e + 1] != columns[e]
            if is_last and square:
                _update_state(
                    form, matrix, indptr, indices, probabilities, columns[e], changes, state,
                    scratch,
                )  # fmt: skip
                for k in range(output_count):
                    changes[k] = 0.0
        max_update = max(max_update, square * total_curvature * total_curvature)
    return max_update


@subroutine
def _fill_curvatures(
    form: int,
    matrix: Array,
    indptr: Array,
    indices: Array,
    probabilities: Array,
    columns: Array,
    outputs: Array,
    free: FreeBlocks,
) -> None:
    """Write the inverse of each block's step size."""
    for b in range(len(free.table)):
        first, stop, curvature = free.starts[b], free.starts[b + 1], 1e-100
        for e in range(first, stop):
            j, k, diagonal, bound = columns[e], outputs[e], 0.0, 0.0
            if form == GRAM:
                diagonal = matrix[j, j]
                for other in range(first, stop):
                    bound += abs(matrix[j, columns[other]]) * (outputs[other] == k)
            else:
                if form == SPARSE_ROWS:
                    for entry in range(indptr[j], indptr[j + 1]):
                        weight = 1.0
                        if len(probabilities):
                            p = probabilities[k, indices[entry]]
                            weight = p * (1 - p)
                        diagonal += matrix[0, entry] ** 2 * weight
                elif len(probabilities):
                    for i in range(np.uintp(matrix.shape[1])):
                        p = probabilities[k, i]
                        diagonal += matrix[j, i] * matrix[j, i] * p * (1 - p)
                else:
                    diagonal = dot_rows(matrix, j, matrix, j, 0, matrix.shape[1])
                bound = diagonal * (columns[stop - 1] - columns[first] + 1)
                if len(probabilities) and stop > first + 1:  # each row of W sums to zero
                    bound *= 2
                elif form == DENSE_ROWS and bound > diagonal:
                    bound = 0.0
                    for other in range(columns[first], columns[stop - 1] + 1):
                        bound += abs(dot_rows(matrix, j, matrix, other, 0, matrix.shape[1]))
            curvature = max(curvature, diagonal, CURVATURE_FRACTION * bound)
        free.table[b, CURVATURE] = curvature


@inline_subroutine
def _multiply_column(
    form: int, matrix: Array, indptr: Array, indices: Array, j: int, state: Array, k: int
) -> float:
    """The change that the step has made to the negative gradient of column j and output k."""
    total = 0.0
    if form == GRAM:
        total = state[k, j]
    elif form == DENSE_ROWS:
        for i in range(np.uintp(state.shape[1])):
            total += matrix[j, i] * state[k, i]
    else:
        for entry in range(indptr[j], indptr[j + 1]):
            total += matrix[0, entry] * state[k, indices[entry]]
    return total


@inline_subroutine
def _update_state(
    form: int,
    matrix: Array,
    indptr: Array,
    indices: Array,
    probabilities: Array,
    j: int,
    changes: Array,
    state: Array,
    scratch: Array,
) -> None:
    """Account for `changes` to the coefficients of column j."""
    output_count, width = len(state), np.uintp(state.shape[1])
    if form == SPARSE_ROWS:
        for entry in range(indptr[j], indptr[j + 1]):
            row, mean = indices[entry], 0.0
            for k in range(len(probabilities)):
                mean += probabilities[k, row] * changes[k]
            for k in range(output_count):
                change = matrix[0, entry] * (changes[k] - mean)
                if len(probabilities):
                    change *= probabilities[k, row]
                state[k, row] -= change
    elif len(probabilities):
        for i in range(width):
            scratch[i] = 0.0
        for k in range(output_count):
            change = changes[k]
            if change:
                for i in range(width):
                    scratch[i] += change * probabilities[k, i]
        for k in range(output_count):
            change = changes[k]
            for i in range(width):
                state[k, i] -= matrix[j, i] * probabilities[k, i] * (change - scratch[i])
    else:
        for k in range(output_count):
            change = changes[k]
            if change:
                for i in range(width):
                    state[k, i] -= change * matrix[j, i]


@subroutine
def _compute_objective(
    form: int,
    probabilities: Array,
    columns: Array,
    outputs: Array,
    free: FreeBlocks,
    iterate: Array,
    state: Array,
) -> float:
    """The change that an iterate's step makes."""
    total = 0.0
    if form == GRAM:
        for e in range(len(columns)):
            total -= state[outputs[e], columns[e]] * iterate[e]
    elif len(probabilities):
        for k in range(len(state)):
            for i in range(state.shape[1]):
                total += state[k, i] * state[k, i] / (probabilities[k, i] + 1e-300)
    else:
        for k in range(len(state)):
            total += dot_rows(state, k, state, k, 0, state.shape[1])
    return float(total / 2 + compute_first_order_change(free, iterate))
