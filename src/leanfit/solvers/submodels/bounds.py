"""Lower bounds on the deviance after one term leaves or enters a fitted model, by convex duality.

A convex loss f lies above each of its tangents, so a gradient that is orthogonal to a model's
columns proves a lower bound for that model. Let d be the change of the linear predictor in the
Newton step to the model, which is Wald's step for a deletion and the score step for an addition.
With the Hessian H, the linearized gradient g + Hd is orthogonal to the model's columns. After a
deletion from an optimum so is g + tHd, for any t.

If the loss is self-concordant (|f'''| <= f''), the bound differs from the quadratic approximation
by at most a cubic term, provided that t |d| <= 1. With Q = d'Hd, C = Σ H |d|³ and m = max |d|:

    deletion:  deviance + (2t - t²) Q - 2 t³ C c(tm)
    addition:  deviance - Q - 2 C c(m)

Here c(s) = 1/6 + s/12 + s²/4, which bounds ((1 - s) log(1 - s) + s - s²/2) / s³. For a loss made
of log-sum-exp terms, m is the range of d and C = mQ.
"""

from typing import NamedTuple

import numpy as np

from leanfit.families.base import RowLikelihood
from leanfit.runtime.arrays import Array
from leanfit.solvers.submodels.batch_newton import add_ridge, bound_remainder, compute_etas
from leanfit.solvers.submodels.fitter import (
    BATCH_ENTRIES,
    SubmodelFits,
    SubmodelFitter,
    WarmStart,
)

# For the information, which precedes the last Newton step, and for separated models' remainders.
_RELATIVE_SLACK, _ABSOLUTE_SLACK = 1e-3, 1e4  # the second in units of the fitter's tolerance
_MAX_VARIANCE = 1e4  # of a standardized coefficient; above it, the likelihood is nearly flat
_MAX_CONDITION = 1e9
_MAX_INFLATION = 1e6  # of an added coefficient's variance by the other columns
_STEP_FRACTIONS = np.array([0.999, 0.85, 0.7, 0.55, 0.4])[:, None, None]


class MoveBounds(NamedTuple):
    """Arrays of shape (models, columns, ...). Each column has the values of its whole term."""

    bounds: Array  # on the deviance after the move; -inf if there is none
    statistics: Array  # Wald's for a deletion, and the score statistic for an addition
    indices: Array  # (models, coefficients)
    coefs: Array  # of `indices`, after the Newton step

    def get_warm_start(self, row: int, position: int) -> WarmStart:
        return WarmStart(self.indices[row], self.coefs[row, position])


def bound_deletions(fitter: SubmodelFitter, fits: SubmodelFits) -> MoveBounds:
    """The positions are those of `fits.indices`. No bound is below the model's own deviance."""
    stride, identity = fitter.output_count, np.eye(fits.coefs.shape[1])
    informations = np.where(fits.is_regular[:, None, None], fits.informations, identity)
    covariances, is_same = np.linalg.inv(informations), _compare_terms(fitter, fits.indices)
    multipliers = np.linalg.solve(covariances * is_same, fits.coefs[..., None])[..., 0]
    is_member = is_same[:, ::stride]
    steps = -(is_member * multipliers[:, None]) @ covariances.mT
    statistics = np.maximum(np.matvec(is_member, multipliers * fits.coefs), 0)
    increases = np.zeros(statistics.shape)
    if fitter.family.is_self_concordant:
        columns = fitter.gather_columns(fits.indices)
        peaks, cubes = _measure_steps(fitter, columns, fits.coefs, steps, statistics)
        t = _STEP_FRACTIONS / np.maximum(peaks, 1)
        increases = ((2 - t) * t * statistics - t**3 * bound_remainder(cubes, t * peaks)).max(0)
        is_flat = _find_flat(covariances.diagonal(axis1=1, axis2=2), informations)
        increases[np.matvec(is_member, is_flat) | ~fits.is_regular[:, None]] = 0
        increases -= _RELATIVE_SLACK * increases + _ABSOLUTE_SLACK * fitter.tolerance
    # Wald's statistic vanishes as a coefficient diverges, so its size is added to rank it.
    statistics += np.matvec(is_member, fits.coefs**2)
    bounds = fits.deviances[:, None] + np.maximum(increases, 0)
    return MoveBounds(bounds, statistics, fits.indices, fits.coefs[:, None] + steps)


def bound_additions(fitter: SubmodelFitter, fit: SubmodelFits, added: Array) -> MoveBounds:
    """`fit` has one model. The positions are those of `added`, which consists of whole terms."""
    likelihood, stride, size = fitter.likelihood, fitter.output_count, fit.coefs.shape[1]
    indices = np.append(fit.indices[0], added)
    columns, coefs = (
        fitter.gather_columns(indices),
        np.append(fit.coefs, np.zeros(len(added) * stride)),
    )
    eta = fitter.compute_eta(columns, coefs)
    information = likelihood.compute_information(columns.T, eta)
    scores = (columns @ likelihood.compute_negative_gradient(eta)).ravel()[size:]
    cross, diagonal = information[:size, size:], information.diagonal()[size:]
    # The fit's own information precedes its last step, an error that cancellation would magnify.
    own = add_ridge(information[:size, :size].copy(), fitter.total_weight)
    regression = np.linalg.solve(own, cross) if fit.is_regular[0] else np.zeros(cross.shape)
    is_same = _compare_terms(fitter, added[None])[0]
    blocks = (information[size:, size:] - cross.T @ regression) * is_same
    inverse = np.linalg.inv(blocks + np.diag(1e-12 * diagonal + fitter.tolerance))
    variances, multipliers, is_member = inverse.diagonal(), inverse @ scores, is_same[::stride]
    is_flat = _find_flat(variances, information)
    is_unbounded = is_member @ (is_flat | (variances * diagonal > _MAX_INFLATION))
    is_unbounded |= ~fit.is_regular[0]
    steps = is_member * multipliers * ~is_unbounded[:, None]
    statistics = (steps @ scores)[None]
    steps = np.hstack([-steps @ regression.T, steps])[None]
    bounds = np.full(statistics.shape, -np.inf)
    if fitter.family.is_self_concordant:
        peaks, cubes = _measure_steps(fitter, columns[None], coefs[None], steps, statistics)
        decreases = (statistics + bound_remainder(cubes, peaks)) * (1 + _RELATIVE_SLACK)
        decreases += _ABSOLUTE_SLACK * fitter.tolerance
        bounds = np.where((peaks < 0.999) & ~is_unbounded, fit.deviances - decreases, -np.inf)
    return MoveBounds(bounds, statistics, indices[None], coefs + steps)


def _find_flat(variances: Array, informations: Array) -> Array:
    """Whether each variance is so large that separation or `add_ridge` may have determined it."""
    largest = informations.max(axis=(-2, -1))[..., None]
    is_small = (variances < _MAX_VARIANCE) & (variances * largest < _MAX_CONDITION)
    return np.asarray(~(is_small & (variances > 0)))


def _compare_terms(fitter: SubmodelFitter, indices: Array) -> Array:
    """Whether two coefficients belong to the same term, for each model."""
    terms = np.append(fitter.problem.terms.term_indices, -1)[indices]
    terms = terms.repeat(fitter.output_count, axis=1)
    return np.asarray(terms[:, :, None] == terms[:, None])


def _measure_steps(
    fitter: SubmodelFitter, columns: Array, coefs: Array, steps: Array, statistics: Array
) -> tuple[Array, Array]:
    """m and C for `steps` of shape (models, moves, coefficients), whose Q is `statistics`."""
    likelihood, (count, move_count, _) = fitter.likelihood, steps.shape
    highest, lowest, cubes = np.zeros((3, count, move_count))
    height = max(BATCH_ENTRIES // max(count * move_count * fitter.output_count, 1), 256)
    parts = [slice(start, start + height) for start in range(0, columns.shape[2], height)]
    if isinstance(likelihood, RowLikelihood):
        mean = likelihood.family.apply_inverse_link(compute_etas(columns, coefs, fitter.offset))
        weights = likelihood.weights * likelihood.family.compute_hessian_weights(likelihood.y, mean)
        for part in parts:
            changes = steps @ columns[..., part]
            np.maximum(highest, np.abs(changes, out=changes).max(axis=2), out=highest)
            cubes += np.matvec(
                np.multiply(np.square(changes), changes, out=changes), weights[:, part]
            )
        return highest, cubes
    by_output = steps.reshape(count, move_count, -1, fitter.output_count).mT
    for part in parts:
        changes = by_output.reshape(count, -1, columns.shape[1]) @ columns[..., part]
        changes = changes.reshape(count, move_count, -1)
        np.maximum(highest, changes.max(axis=2), out=highest)
        np.minimum(lowest, changes.min(axis=2), out=lowest)
    return highest - lowest, (highest - lowest) * statistics
