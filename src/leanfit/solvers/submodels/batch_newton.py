"""Full Newton steps for many small models at once, where one at a time the cost is Python's."""

from contextlib import suppress

import numpy as np

from leanfit.families.base import RowLikelihood
from leanfit.runtime.arrays import Array

_MAX_ITERATIONS = 50  # under separation, each step divides the remaining deviance by e
_MAX_DECREMENT_RATIO = 2.0  # of consecutive steps; above it the iteration is taken to diverge
_RIDGE = 1e-13
_MAX_FINAL_CHANGE = 1e-4  # of eta; with a self-concordant loss, the remaining error is its square
_MAX_BOUNDED_CHANGE = 0.9


def maximize_likelihoods(
    likelihood: RowLikelihood, columns: Array, offset: Array | None, coefs: Array,
    tolerance: float, cutoffs: Array,
) -> tuple[Array, Array]:  # fmt: skip
    """Overwrite the starting `coefs`. `columns` has the shape (models, coefficients, rows).

    Returns each model's deviance and regularized information. The deviance is NaN if the iteration
    failed, and may be infinite if a bound shows that it exceeds the model's value in `cutoffs`.
    """
    family, y, weights = likelihood.family, likelihood.y, likelihood.weights
    count, size = coefs.shape
    deviances, informations = np.full(count, np.nan), np.zeros((count, size, size))
    active, limits = np.arange(count), np.full(count, np.inf)
    has_cutoff = (cutoffs < np.inf) & family.is_self_concordant
    final_change = _MAX_FINAL_CHANGE if family.is_self_concordant else 0.0
    etas, total_weight = compute_etas(columns, coefs, offset), weights.sum()
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        for _ in range(_MAX_ITERATIONS):
            mean = family.apply_inverse_link(etas)
            row_weights = (weights * family.compute_hessian_weights(y, mean))[:, None]
            information = add_ridge((columns * row_weights) @ columns.mT, total_weight)
            scores = np.matvec(columns, weights * family.compute_negative_gradient(y, mean))
            steps = np.linalg.solve(information, scores[..., None])[..., 0]
            decrements, changes = np.abs(np.vecdot(steps, scores)), np.vecmat(steps, columns)
            peaks = np.abs(changes).max(axis=1)
            coefs[active] += steps
            continues = decrements < limits
            if (tested := np.flatnonzero(has_cutoff[active] & (peaks < _MAX_BOUNDED_CHANGE))).size:
                bounds = family.compute_unit_deviance(y, etas[tested]) @ weights
                bounds -= decrements[tested] * (1 + bound_remainder(peaks[tested], peaks[tested]))
                pruned = tested[bounds > cutoffs[active[tested]]]
                has_cutoff[active[tested]] = continues[pruned] = False
                deviances[active[pruned]] = np.inf
            etas += changes
            has_converged = (decrements <= tolerance) | (continues & (peaks <= final_change))
            if (done := active[has_converged]).size:
                deviances[done] = family.compute_unit_deviance(y, etas[has_converged]) @ weights
                informations[done] = information[has_converged]
                continues &= ~has_converged
            if not continues.any():
                break
            if not continues.all():
                active, columns, etas = active[continues], columns[continues], etas[continues]
            limits = _MAX_DECREMENT_RATIO * decrements[continues]
    return deviances, informations


def bound_remainder(cubes: Array, peaks: Array) -> Array:
    """2 C c(m), in the notation of the module `bounds`."""
    return np.asarray(cubes * (1 / 3 + peaks / 6 + peaks**2 / 2))


def compute_etas(columns: Array, coefs: Array, offset: Array | None) -> Array:
    """The linear predictors, of shape (models, rows)."""
    etas: Array = np.vecmat(coefs, columns)
    return etas if offset is None else np.add(etas, offset, out=etas)


def add_ridge(informations: Array, total_weight: float) -> Array:
    """In place. It keeps the information invertible when separated rows lose their weight."""
    diagonals = np.einsum("...ii->...i", informations)
    diagonals += _RIDGE * diagonals.max(axis=-1, keepdims=True, initial=1e-3 * total_weight)
    return informations
