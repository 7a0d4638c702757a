"""An elastic-net path by active-set quasi-Newton steps, with the whole loop in one kernel.

Each λ starts from a polynomial through the previous solutions. A step is one iteration of the
active-set method, with the exact gradient and the Cholesky factor of an earlier Hessian; Anderson
acceleration compensates for its error. The factor is recomputed once the extra steps have cost as
much as that does. There is no line search, so the kernel returns at a λ that does not converge.
"""

from typing import Any

import numpy as np

from leanfit.families.negative_binomial import CountTable, refit_gradient
from leanfit.families.partial_likelihood import convert_to_gradients
from leanfit.families.rational import RationalGradient, compute_derivatives
from leanfit.penalties.base import L1, L2, LOWER_BOUND, UPPER_BOUND
from leanfit.runtime.arrays import Array
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.runtime.kernels import inline_subroutine, non_allocating_kernel, subroutine
from leanfit.solvers import blas
from leanfit.solvers.blas import LOWER, NO_TRANSPOSE, TRANSPOSED
from leanfit.solvers.mixing import compute_mixing_weights
from leanfit.solvers.penalized.active_set_steps import (
    EXTRA_CG_STEPS,
    minimize_on_active_set,
    update_active_set,
)
from leanfit.solvers.penalized.anderson import HISTORY_SIZE
from leanfit.solvers.penalized.cholesky import DEPENDENCE_TOLERANCE, MIN_PIVOT
from leanfit.solvers.penalized.cox_recurrence import (
    CoxRecurrence,
    fill_root_tile,
    multiply_hessian,
    update_factors,
)
from leanfit.solvers.penalized.losses import Batch, BatchSolution
from leanfit.solvers.penalized.problem import compute_kkt_violations

MAX_STEPS = 40
MAX_AMPLIFICATION = 100  # of the errors in the previous solutions, by extrapolation
TILE_ROWS = 512
to_int: Any = np.intp  # a literal argument would compile a subroutine a second time


def solve_sequentially(
    form: RationalGradient,
    row_table: Array,
    batch: Batch,
    capacity: int,
    out: BatchSolution,
    cox: CoxRecurrence | None,
    count_table: CountTable | None,
) -> int:
    """Return the number of leading λ values that converged with at most `capacity` nonzeros."""
    (size, n), known_count = batch.block.values.shape, len(batch.previous_lams)
    lams = np.concatenate([batch.previous_lams, batch.lams])
    coefs = np.empty((len(lams), size))
    coefs[:known_count] = batch.previous_coefs
    count: int = run_interruptibly(lambda values: _solve_lams(
        cox, count_table, form, row_table, values, batch.penalty_table, lams, batch.tolerances,
        coefs, out.coefs, out.violations, np.empty((capacity, capacity | 1)),
        np.empty((capacity, min(n, TILE_ROWS))), np.empty((3, n)),
        np.zeros((10 + 2 * HISTORY_SIZE, size)), np.zeros((3, size + 4), np.intp),
        np.zeros((HISTORY_SIZE + 1, HISTORY_SIZE + 1)),
    ), batch.block.values)  # fmt: skip
    return count


@non_allocating_kernel
def _solve_lams(
    cox: CoxRecurrence | None,
    count_table: CountTable | None,
    form: RationalGradient,
    row_table: Array,
    values: Array,
    table: Array,
    lams: Array,
    tolerances: Array,
    coefs: Array,
    solutions: Array,
    violations: Array,
    factor: Array,
    tile: Array,
    row_vectors: Array,
    vectors: Array,
    indices: Array,
    system: Array,
) -> int:
    """`lams` and `coefs` begin with the known solutions. From `factor` on, all is workspace."""
    neg_gradient, subgradient, signs, shifts = vectors[0], vectors[1], vectors[2], vectors[3]
    images, errors = vectors[10 : 10 + HISTORY_SIZE], vectors[10 + HISTORY_SIZE :]
    residual, hessian_weights, factor_roots = row_vectors[0], row_vectors[1], row_vectors[2]
    active, columns, state, mixing_weights = indices[0], indices[1], indices[2], system[-1]
    # `smooth_count` is the number of consecutive solutions with the same active set.
    count, smooth_count, excess_steps = to_int(0), to_int(1), np.inf
    for model in range(len(tolerances)):
        i, tolerance = len(lams) - len(tolerances) + model, tolerances[model]
        lam, beta = lams[i], coefs[i]
        smooth_count, history_count = smooth_count + 1, to_int(0)
        point_count = _compute_lagrange_weights(lams, i, smooth_count, mixing_weights)
        blas.copy(len(beta), coefs[i - 1], 1, beta, 1)
        _combine_rows(beta, coefs[i - point_count : i], mixing_weights, table)
        violation = (lams[i - 1] - lam) / 2 if model else np.inf
        for step in range(MAX_STEPS + 1):
            _compute_fitted(values, beta, columns, residual)
            if count_table is not None:  # decided at compile time, as for `cox`
                form = refit_gradient(count_table, form, row_table, residual, hessian_weights)
            if cox is None:
                compute_derivatives(form, row_table, residual, hessian_weights)
            elif not convert_to_gradients(cox.model, row_vectors[:1]):
                return model
            # A column that is far from entering gets a new gradient only to confirm a solution.
            previous_violation = violation
            for phase in range(2):
                stop = to_int(0)
                for j in range(len(beta)):
                    columns[stop] = j
                    is_far = lam * table[L1, j] - abs(neg_gradient[j]) > previous_violation
                    stop += (is_far & (beta[j] == 0)) == phase
                _compute_products(values, columns, stop, residual, neg_gradient)
                violation = compute_kkt_violations(subgradient, neg_gradient, beta, lam, table)
                if violation > tolerance:
                    break
            if violation <= tolerance:
                violations[model] = violation
                blas.copy(len(beta), beta, 1, solutions[model], 1)
                # Extrapolation of high order amplifies errors, so it gains from one more step.
                if smooth_count < 4 or not violation:
                    break
            elif step == MAX_STEPS or violation == np.inf:
                return model
            is_slow = history_count > 1 and violation > previous_violation / 2
            if is_slow or excess_steps > 6 + count / 12:
                if cox is None:
                    for k in range(len(factor_roots)):
                        factor_roots[k] = np.sqrt(hessian_weights[k])
                else:
                    update_factors(cox, residual, cox.model.scales)
                count = _factor_hessian(
                    cox, values, factor_roots, beta, lam, table, factor, active, shifts, tile, state
                )
                history_count, excess_steps = 0, 0.0
            # Most weak violators become optimal at zero once the large violations are corrected.
            old_count, min_violation = count, max(tolerance, violation / 3)
            count, forced_stop, stop = update_active_set(
                subgradient, beta, min_violation, table, factor, active, count, signs
            )
            if stop == len(factor) < len(beta):
                return model
            retained_count = count
            for slot in range(count, stop):
                j = active[count] = active[slot]
                shifts[j] = lam * table[L2, j]
                if cox is None:
                    for k in range(len(factor_roots)):
                        hessian_weights[k] = values[j, k] * factor_roots[k] * factor_roots[k]
                else:
                    multiply_hessian(cox, values[j], hessian_weights)
                _compute_products(values, active, count + 1, hessian_weights, vectors[4])
                vectors[4, j] += shifts[j]
                is_forced = slot < forced_stop
                count += _append_column(factor, active, count, vectors[4], vectors[5], is_forced)
            if not old_count == retained_count == count:
                history_count, smooth_count = 0, 1
            old_count, state[EXTRA_CG_STEPS] = count, 0
            count, cg_steps = minimize_on_active_set(
                neg_gradient, beta, lam, violation / 50, table, factor, active, count, signs,
                shifts, vectors[4:10], state,
            )  # fmt: skip
            excess_steps += (step > 0) + (cg_steps - 1) / 3
            if count < old_count:
                history_count, smooth_count = 0, 1
            else:
                slot, history_count = history_count % HISTORY_SIZE, history_count + 1
                blas.copy(len(beta), beta, 1, images[slot], 1)
                blas.copy(len(beta), subgradient, 1, errors[slot], 1)
                size = min(history_count, HISTORY_SIZE)
                compute_mixing_weights(errors, size, system)
                _combine_rows(beta, images[:size], mixing_weights, table)
            if violation <= tolerance:
                break
    return len(tolerances)


@inline_subroutine
def _compute_lagrange_weights(lams: Array, i: int, max_count: int, weights: Array) -> int:
    """The weights that extrapolate from the preceding `lams` to `lams[i]`; returns their count."""
    for count in range(min(max_count, i, len(weights)), 1, -1):
        total = 0.0
        for a in range(count):
            weights[a] = 1.0
            for b in range(count):
                gap = lams[i - count + a] - lams[i - count + b]
                if a != b:
                    weights[a] *= (lams[i] - lams[i - count + b]) / gap if gap else np.inf
            total += abs(weights[a])
        if total < MAX_AMPLIFICATION:
            return count
    weights[0] = 1.0
    return 1


@subroutine
def _combine_rows(beta: Array, rows: Array, weights: Array, table: Array) -> None:
    """Set the active coefficients to `weights @ rows`, keeping their signs and bounds."""
    for j in range(len(beta)):
        low, high = table[LOWER_BOUND, j], table[UPPER_BOUND, j]
        if beta[j] != 0 and low < beta[j] < high:
            total = 0.0
            for a in range(len(rows)):
                total += weights[a] * rows[a, j]
            if table[L1, j] > 0 and total * beta[j] < 0:
                total = 0.0
            beta[j] = low if total < low else high if total > high else total


@inline_subroutine
def _compute_fitted(values: Array, beta: Array, columns: Array, out: Array) -> None:
    """out = beta @ values, from four nonzero coefficients at a time."""
    count = 0
    for j in range(len(beta)):
        columns[count] = j
        count += beta[j] != 0
    for i in range(len(out)):
        out[i] = 0.0
    for k in range(0, count - 3, 4):
        a, b, c, d = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
        beta_a, beta_b, beta_c, beta_d = beta[a], beta[b], beta[c], beta[d]
        for i in range(len(out)):
            pair = beta_a * values[a, i] + beta_b * values[b, i]
            out[i] += pair + beta_c * values[c, i] + beta_d * values[d, i]
    for k in range(count - count % 4, count):
        blas.axpy(len(out), beta[columns[k]], values[columns[k]], 1, out, 1)


@subroutine
def _compute_products(values: Array, columns: Array, count: int, vector: Array, out: Array) -> None:
    """out[j] = values[j] @ vector for each j in `columns[:count]`, four at a time."""
    last = count - 1
    for k in range(0, count, 4):
        a, b = columns[k], columns[min(k + 1, last)]
        c, d = columns[min(k + 2, last)], columns[min(k + 3, last)]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for i in range(len(vector)):
            sum_a, sum_b = sum_a + values[a, i] * vector[i], sum_b + values[b, i] * vector[i]
            sum_c, sum_d = sum_c + values[c, i] * vector[i], sum_d + values[d, i] * vector[i]
        out[a], out[b], out[c], out[d] = sum_a, sum_b, sum_c, sum_d


@non_allocating_kernel  # in a subroutine, Numba would not prune the branch on `cox`
def _factor_hessian(
    cox: CoxRecurrence | None,
    values: Array,
    roots: Array,
    beta: Array,
    lam: float,
    table: Array,
    factor: Array,
    active: Array,
    shifts: Array,
    tile: Array,
    info: Array,
) -> int:
    """Factor the Hessian of the active coefficients. Returns their count, or 0 if it fails."""
    count, stride, height = 0, factor.shape[1], tile.shape[1]
    for j in range(len(beta)):
        if beta[j] != 0 and table[LOWER_BOUND, j] < beta[j] < table[UPPER_BOUND, j]:
            active[count], shifts[j] = j, lam * table[L2, j]
            count += 1
    if not count:
        return 0
    for start in range(0, len(roots), height):
        part = roots[start : start + height]
        if cox is None:
            for slot in range(count):
                source = values[active[slot], start:]
                for i in range(len(part)):
                    tile[slot, i] = source[i] * part[i]
        else:
            fill_root_tile(cox, values, active[:count], start, start, tile)
        carry = 1.0 if start else 0.0
        blas.syrk(LOWER, TRANSPOSED, count, len(part), 1.0, tile, height, carry, factor, stride)
    for slot in range(count):
        factor[slot, slot] += shifts[active[slot]]
    info[0] = 0
    blas.potrf(LOWER, count, factor, stride, info)
    return 0 if info[0] else count


@inline_subroutine
def _append_column(
    factor: Array, active: Array, count: int, products: Array, column: Array, is_forced: bool
) -> bool:
    """Extend the factor by `active[count]`, whose row of the Hessian is `products`.

    As in `cholesky.append_columns`, a dependent column is skipped unless `is_forced`.
    """
    for slot in range(count):
        column[slot] = products[active[slot]]
    blas.trsv(LOWER, NO_TRANSPOSE, NO_TRANSPOSE, count, factor, factor.shape[1], column, 1)
    schur_complement = norm = products[active[count]]
    for slot in range(count):
        factor[slot, count] = column[slot]
        schur_complement -= column[slot] * column[slot]
    factor[count, count] = np.sqrt(max(abs(schur_complement), MIN_PIVOT * norm + 1e-300))
    return is_forced or schur_complement > DEPENDENCE_TOLERANCE * norm
