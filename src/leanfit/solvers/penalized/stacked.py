"""Elastic-net least squares on every training set of a FoldStack."""

import numpy as np

from leanfit.penalties import Penalty
from leanfit.penalties.base import L1, L2
from leanfit.runtime.arrays import Array
from leanfit.solvers.fold_stack import FoldStack
from leanfit.solvers.penalized.active_set import ActiveSetSolver
from leanfit.solvers.penalized.closed_form import solve_ridge_systems
from leanfit.solvers.penalized.problem import check_relative_violation, compute_tolerances


def solve_stacked_paths(stack: FoldStack, penalty: Penalty, lams: Array) -> Array | None:
    """The slopes (folds, lams, p) at positive `lams`, for a `penalty` with a leading axis of folds.

    None for a ridge problem that needs more than the Gram matrix.
    """
    is_usable = penalty.lower < penalty.upper
    has_bounds = np.isfinite(penalty.lower) | np.isfinite(penalty.upper)
    if penalty.l1.any() or (is_usable & (has_bounds | (penalty.l2 == 0))).any():
        return _solve_by_active_sets(stack, penalty, lams, is_usable)
    return solve_stacked_ridge(stack, penalty, lams)


def solve_stacked_ridge(stack: FoldStack, penalty: Penalty, lams: Array) -> Array | None:
    """As `solve_stacked_paths` without l1 terms or bounds. `lams` may have a row for each fold."""
    l2 = np.where(penalty.lower < penalty.upper, penalty.l2, np.inf)
    factors = 1 / np.sqrt(stack.total_weight * l2)
    if not (solved := solve_ridge_systems(*stack.compute_scaled_gram(factors), lams)):
        return None
    return np.multiply(solved[0], factors[:, None], out=solved[0])


def _solve_by_active_sets(
    stack: FoldStack, penalty: Penalty, lams: Array, is_usable: Array
) -> Array:
    """In the units of StandardizedProblem."""
    scales = np.where(is_usable, stack.rms[:, :-1], 1.0)
    inverse_scales, root_weights = is_usable / scales, np.sqrt(stack.total_weight)
    grams, products = stack.compute_scaled_gram(inverse_scales / root_weights)
    products /= root_weights
    tables = penalty.rescale(scales).to_table().swapaxes(0, 1).copy()
    penalty_weights = tables[:, L1] + tables[:, L2]
    min_weights = penalty_weights.min(1, where=penalty_weights > 0, initial=1e100, keepdims=True)
    gradient_scales = stack.rms[:, -1:]
    if not gradient_scales.all():  # the response is constant
        gradient_scales = np.where(gradient_scales, gradient_scales, np.abs(stack.center[:, -1:]))
        gradient_scales[gradient_scales == 0] = 1
    tolerances = compute_tolerances(lams, min_weights, gradient_scales)
    coefs, violations = np.zeros((len(grams), len(lams), grams.shape[1])), np.empty_like(tolerances)
    solver = ActiveSetSolver(grams[0])
    for fold, gram in enumerate(grams):
        solver.set_matrix(gram)
        linear = products[fold : fold + 1]
        violations[fold] = solver.solve(tables[fold], linear, lams, tolerances[fold], coefs[fold])
    check_relative_violation((violations / gradient_scales).max())
    coefs *= inverse_scales[:, None]
    return coefs
