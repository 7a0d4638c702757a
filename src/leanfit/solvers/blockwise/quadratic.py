"""The minimizer of a quadratic plus a block penalty: descent, then Newton if that stalls."""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.blockwise.descent import descend_blocks
from leanfit.solvers.blockwise.free_blocks import FreeBlocks
from leanfit.solvers.blockwise.hessians import BlockHessian
from leanfit.solvers.blockwise.penalty import BlockPenalty
from leanfit.solvers.blockwise.variational import VariationalSolver

MAX_NEWTON_SIZE = 4000  # rows of the matrix that Newton's method factors
MAX_SWEEPS = 20_000
# In multiplications of a sweep: Newton's method costs a constant plus a multiple of size³.
NEWTON_FIXED_COST, NEWTON_CUBIC_COST = 3e6, 3.0
MAX_CALL_COST = 1e9  # of one kernel call, which Ctrl-C cannot interrupt


def minimize_block_quadratic(
    hessian: BlockHessian,
    neg_gradient: Array,
    coefs: Array,
    penalty: BlockPenalty,
    is_free: Array,
    tolerance: float,
) -> Array:
    """The quadratic has `neg_gradient` at `coefs`, and only the blocks in `is_free` may change.

    Those must include every nonzero block. The result is within about `tolerance` of the KKT
    conditions on them, which the caller checks with a fresh gradient. The penalty is convex.
    """
    penalty, entries = penalty.select_blocks(is_free)
    columns, outputs = np.divmod(entries, hessian.output_count)
    start, neg_gradient = coefs.take(entries), neg_gradient.take(entries)
    # Newton's method keeps the structure G ⊗ I if every block consists of whole columns.
    is_kronecker = hessian.rows_per_column == 1 and len(is_free) < coefs.size
    row_length = hessian.output_count if is_kronecker else 1
    newton_size = len(entries) // row_length
    sweep_cost, sweep_count = (len(entries) + 1) * (hessian.cost_per_coefficient + 100), MAX_SWEEPS
    if newton_size <= MAX_NEWTON_SIZE:
        newton_cost = NEWTON_FIXED_COST + NEWTON_CUBIC_COST * newton_size**3
        sweep_count = min(int(newton_cost / sweep_cost) + 20, MAX_SWEEPS)

    free = FreeBlocks(entries, penalty.starts, penalty.make_table(), start, neg_gradient)
    iterate = np.zeros(len(entries) + hessian.output_count * hessian.width)
    call_sweeps, has_converged = min(int(MAX_CALL_COST / sweep_cost) + 10, sweep_count), False
    while sweep_count > 0 and not has_converged:
        check_interrupted()
        has_converged = descend_blocks(
            *hessian.operands,
            columns,
            outputs,
            hessian.output_count,
            free,
            tolerance,
            call_sweeps,
            iterate,
        )
        sweep_count -= call_sweeps
    step = iterate[: len(entries)]
    solution = start + step
    if not has_converged and newton_size <= MAX_NEWTON_SIZE:
        distinct, rows = np.unique(columns, return_inverse=True)
        gram = hessian.compute_gram(distinct)
        if hessian.rows_per_column > 1:
            rows = rows * hessian.rows_per_column + outputs
            gram = gram[np.ix_(rows, rows)]
        elif not is_kronecker:
            gram = gram[np.ix_(rows, rows)] * (outputs[:, None] == outputs)
        shape = newton_size, row_length
        neg_gradient = neg_gradient.reshape(shape) - gram @ step.reshape(shape)
        solver = VariationalSolver(gram, neg_gradient, solution.reshape(shape), penalty)
        solution = solver.solve(tolerance)
    result = coefs.copy()
    result.put(entries, solution)
    return result
