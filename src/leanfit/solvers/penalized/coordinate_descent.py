"""Accelerated coordinate descent on sparse columns, for active sets too large to factorize.

Each SIMD lane holds one λ, with its own momentum and adaptive restart. Sweeps compute a float32
correction to the coefficients; the gradient is recomputed in float64 between rounds, as in
iterative refinement.
"""

import numpy as np

from leanfit.penalties.base import L1, L2, LOWER_BOUND, UPPER_BOUND
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.penalized import simd
from leanfit.solvers.penalized.problem import compute_max_violations
from leanfit.solvers.penalized.simd import LANE_COUNT, load_vector, store_vector, zero_like
from leanfit.solvers.penalized.sparse import SparseBlock, estimate_sweep_cost

WORK_PER_CALL = 1e8  # entries read between returns to Python, where interrupts are handled
# Fields of each column: the current and previous correction; the penalized negative gradient for a
# positive and a negative coefficient; the correction to zero; the step size; the correction bounds.
(
    _DELTA,
    _OLD_DELTA,
    _POSITIVE_GRADIENT,
    _NEGATIVE_GRADIENT,
    _ZERO_DELTA,
    _STEP,
    _MIN_DELTA,
    _MAX_DELTA,
) = range(8)
# Fields of `state`: the momentum, the sweeps since its restart, and the restart and stop criteria.
_MOMENTUM, _AGE, _ALIGNMENT, _DECREASE, _OLD_DECREASE, _MAX_UPDATE = range(6)


class CoordinateDescent:
    def __init__(self, block: SparseBlock, penalty_table: Array) -> None:
        values, centers, sqrt_weights = block.values, block.centers, block.sqrt_weights
        self.block, self.penalty_table = block, penalty_table
        self.has_bounds = bool(np.isfinite(penalty_table[LOWER_BOUND:]).any())
        sums, total = values @ sqrt_weights, sqrt_weights @ sqrt_weights
        squares = np.add.reduceat(np.append(values.data**2, 0), values.indptr[:-1])
        self.diagonal = np.maximum(squares - centers * (2 * sums - centers * total), 1e-20)
        constants = [centers, sums, sums - centers * total, self.diagonal]
        self.constants = np.column_stack(constants).astype(np.float32)
        self.entries = values.data.astype(np.float32)
        self.cost = estimate_sweep_cost(len(sqrt_weights), len(centers), int(values.nnz))

    def solve(
        self, linear: Array, lams: Array, tolerances: Array, coefs: Array, sweeps: int
    ) -> Array:
        """Solve at most LANE_COUNT rows of `coefs` within `sweeps`; return their KKT violations."""
        reduction = 1e-2  # of the violation per round; modest while columns may be missing
        while True:
            neg_gradients = linear - self.block.rmatvec(self.block.matvec(coefs))
            max_violation = compute_max_violations(neg_gradients, coefs, lams, self.penalty_table)
            if (max_violation <= tolerances).all() or sweeps <= 0 or np.isinf(max_violation).any():
                return np.asarray(max_violation)
            targets = np.maximum(tolerances / 2, max_violation * reduction)
            sweeps -= 3 + self.refine_coefs(neg_gradients, lams, targets, coefs, min(sweeps, 1000))
            reduction = 1e-4

    def refine_coefs(
        self, neg_gradients: Array, lams: Array, tolerances: Array, coefs: Array, sweeps: int
    ) -> int:
        """Run one round on the nonzero and nearly active columns. Returns the sweep count."""
        penalty_table, n = self.penalty_table, len(self.block.sqrt_weights)
        candidates = _select_candidates(neg_gradients, coefs, lams, penalty_table)
        fields = simd.allocate_vectors(
            _MAX_DELTA + 1 if self.has_bounds else _MIN_DELTA, len(candidates)
        )
        _pack_fields(
            neg_gradients, coefs, lams, tolerances, penalty_table, self.diagonal, candidates, fields
        )
        state, fitted = simd.allocate_vectors(6), simd.allocate_vectors(2, n + 2)
        state[_MAX_UPDATE] = state[_OLD_DECREASE] = np.inf
        sweep_count = 0
        while sweep_count < sweeps and (state[_MAX_UPDATE] > 1).any():
            check_interrupted()
            max_sweeps = int(min(sweeps - sweep_count, 1 + WORK_PER_CALL / self.cost))
            sweep_count += _run_sweeps(
                *self.block.index_arrays, self.entries, self.constants, candidates, fields,
                fitted, state, max_sweeps,
            )  # fmt: skip
        _unpack_fields(coefs, tolerances, penalty_table, candidates, fields)
        return sweep_count


@kernel
def _select_candidates(
    neg_gradients: Array, coefs: Array, lams: Array, penalty_table: Array
) -> Array:
    is_candidate = np.zeros(penalty_table.shape[1], dtype=np.bool_)
    for lane in range(len(lams)):
        cutoff = 0.95 * lams[lane]
        for j in range(len(is_candidate)):
            is_candidate[j] |= (coefs[lane, j] != 0) | (
                abs(neg_gradients[lane, j]) > cutoff * penalty_table[L1, j]
            )
    return np.nonzero(is_candidate)[0]


@kernel
def _pack_fields(
    neg_gradients: Array,
    coefs: Array,
    lams: Array,
    tolerances: Array,
    penalty_table: Array,
    diagonal: Array,
    candidates: Array,
    fields: Array,
) -> None:
    """Scale each lane by its tolerance, which keeps it within the range of float32."""
    scales = np.empty(len(lams))
    for lane in range(len(lams)):
        scales[lane] = 1 / tolerances[lane]
    for slot, j in enumerate(candidates):
        for lane in range(len(lams)):
            beta, scale = coefs[lane, j], scales[lane]
            ridge, threshold = lams[lane] * penalty_table[L2, j], lams[lane] * penalty_table[L1, j]
            smooth_gradient = neg_gradients[lane, j] - ridge * beta
            fields[_POSITIVE_GRADIENT, slot, lane] = max(
                (smooth_gradient - threshold) * scale, -1e30
            )
            fields[_NEGATIVE_GRADIENT, slot, lane] = min(
                (smooth_gradient + threshold) * scale, 1e30
            )
            fields[_ZERO_DELTA, slot, lane] = -beta * scale
            fields[_STEP, slot, lane] = 1 / (diagonal[j] + ridge)
            if len(fields) > _MIN_DELTA:
                fields[_MIN_DELTA, slot, lane] = (penalty_table[LOWER_BOUND, j] - beta) * scale
                fields[_MAX_DELTA, slot, lane] = (penalty_table[UPPER_BOUND, j] - beta) * scale


@kernel
def _unpack_fields(
    coefs: Array, tolerances: Array, penalty_table: Array, candidates: Array, fields: Array
) -> None:
    for slot, j in enumerate(candidates):
        for lane in range(len(tolerances)):
            delta = fields[_DELTA, slot, lane]
            beta = (
                0.0
                if delta == fields[_ZERO_DELTA, slot, lane]
                else coefs[lane, j] + delta * tolerances[lane]
            )
            if len(fields) > _MIN_DELTA:
                if delta == fields[_MIN_DELTA, slot, lane] or beta < penalty_table[LOWER_BOUND, j]:
                    beta = penalty_table[LOWER_BOUND, j]
                if delta == fields[_MAX_DELTA, slot, lane] or beta > penalty_table[UPPER_BOUND, j]:
                    beta = penalty_table[UPPER_BOUND, j]
            coefs[lane, j] = beta


@kernel
def _run_sweeps(
    starts: Array,
    rows: Array,
    entries: Array,
    constants: Array,
    candidates: Array,
    fields: Array,
    fitted: Array,
    state: Array,
    max_sweeps: int,
) -> int:
    """Sweep until every lane's largest update is within its tolerance.

    The last two entries of `fitted` are sums of the corrections that implement implicit centering.
    """
    current, previous, n, size = fitted[0], fitted[1], fitted.shape[1] - 2, len(candidates)
    zero = zero_like(state)
    for sweep in range(max_sweeps):
        momentum = load_vector(state, _MOMENTUM)
        for i in range(n + 2):
            value = load_vector(current, i)
            store_vector(current, i, value + (value - load_vector(previous, i)) * momentum)
            store_vector(previous, i, value)
        shift = load_vector(current, n)
        center_sum = load_vector(current, n + 1)
        alignment = zero
        decrease = zero
        max_update = zero
        for slot, j in enumerate(candidates):
            last = load_vector(fields, _DELTA * size + slot)
            delta = last + (last - load_vector(fields, _OLD_DELTA * size + slot)) * momentum
            # The change in this column's gradient during the round, excluding its own term.
            gradient_change = (
                zero
                - shift * constants[j, 1]
                - center_sum * constants[j, 0]
                - delta * constants[j, 3]
            )
            for k in range(starts[j], starts[j + 1]):
                gradient_change = gradient_change + load_vector(current, rows[k]) * entries[k]
            step = load_vector(fields, _STEP * size + slot)
            up = (load_vector(fields, _POSITIVE_GRADIENT * size + slot) - gradient_change) * step
            down = (load_vector(fields, _NEGATIVE_GRADIENT * size + slot) - gradient_change) * step
            new = min(max(load_vector(fields, _ZERO_DELTA * size + slot), up), down)
            if len(fields) > _MIN_DELTA:
                new = max(new, load_vector(fields, _MIN_DELTA * size + slot))
                new = min(new, load_vector(fields, _MAX_DELTA * size + slot))
            store_vector(fields, _DELTA * size + slot, new)
            store_vector(fields, _OLD_DELTA * size + slot, last)
            change = new - delta
            for k in range(starts[j], starts[j + 1]):
                store_vector(current, rows[k], load_vector(current, rows[k]) + change * entries[k])
            shift = shift + change * constants[j, 0]
            center_sum = center_sum + change * constants[j, 2]
            scaled_change = change / max(step, 1e-30)
            alignment = alignment + scaled_change * (new - last)
            decrease = decrease + scaled_change * change
            max_update = max(max_update, max(scaled_change, zero - scaled_change))
        store_vector(current, n, shift)
        store_vector(current, n + 1, center_sum)
        store_vector(state, _ALIGNMENT, alignment)
        store_vector(state, _DECREASE, decrease)
        store_vector(state, _MAX_UPDATE, max_update)
        has_converged = True
        for lane in range(LANE_COUNT):
            age = state[_AGE, lane] + 1
            if state[_DECREASE, lane] > state[_OLD_DECREASE, lane] or state[_ALIGNMENT, lane] < 0:
                age /= 4
            state[_AGE, lane], state[_MOMENTUM, lane] = age, age / (age + 4)
            state[_OLD_DECREASE, lane] = state[_DECREASE, lane]
            has_converged &= state[_MAX_UPDATE, lane] <= 1
        if has_converged:
            return sweep + 1
    return max_sweeps
