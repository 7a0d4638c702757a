"""Unpenalized maximum likelihood by Newton's method, for any `Likelihood`.

On a large problem the information costs several gradients, so BFGS updates replace it for as long
as they converge quickly.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from leanfit.families.likelihood import Likelihood
from leanfit.runtime.arrays import Array, Matrix
from leanfit.runtime.threads import check_interrupted

MAX_ITERATIONS, MIN_SLOW_ITERATIONS = 200, 12
DEVIANCE_TOLERANCE = 1e-12  # for the Newton decrement, relative to the deviance
ETA_TOLERANCE = 1e-8
MAX_STATIONARY_CHANGE = 1e-3  # of eta, relative to 1 + |eta|
MAX_ETA_STEP = 20.0  # of the first trial after a full step fails, unless eta is larger
MAX_UNCHECKED_CHANGE = 1e-4  # of eta; rounding error in the deviance may exceed its effect
MAX_BFGS_RATIO = 0.2  # of consecutive decrements
MIN_BFGS_COEFFICIENTS, MIN_BFGS_OPERATIONS = 16, 2**23
DAMPING_LEVELS = (0.0, 1e-14, 1e-11, 1e-8, 1e-4, 1.0)


@dataclass(frozen=True, eq=False)
class NewtonSolution:
    """If the likelihood has no maximum, `deviance` is its infimum and `is_finite` is false."""

    coefs: Array  # (columns[, outputs])
    eta: Array  # with the offset
    deviance: float
    information: Array  # observed
    is_finite: bool  # whether the last Newton step left eta unchanged
    has_converged: bool  # whether the deviance has
    tolerance: float = 0.0  # the change of the deviance that counted as none


def maximize_likelihood(
    likelihood: Likelihood,
    X: Matrix,
    offset: Array | None = None,
    start: Array | None = None,
    information: Array | None = None,
    needs_information: bool = True,
) -> NewtonSolution:
    """`X` includes any intercept column, and should be centered if it does.

    `information` is an approximation at `start` (default 0), which saves its first evaluation.
    Without `needs_information`, a finite solution may have only an approximation.
    """
    coefs = np.zeros((X.shape[1], *likelihood.output_shape)) if start is None else start
    eta = X @ coefs
    if offset is not None:
        eta = (eta.T + offset.T).T
    deviance, mean_weight = likelihood.compute_deviance(eta), float(likelihood.weights.mean())
    if not coefs.size:
        return NewtonSolution(coefs, eta, deviance, np.zeros((0, 0)), True, True)
    uses_bfgs = coefs.size >= MIN_BFGS_COEFFICIENTS
    uses_bfgs &= len(eta) * coefs.size**2 >= MIN_BFGS_OPERATIONS
    score = _compute_score(likelihood, X, eta)
    previous_decrement, previous_change, has_converged = np.inf, np.inf, False
    for iteration in range(MAX_ITERATIONS):
        check_interrupted()
        scale = min(abs(deviance), 10 * len(eta) * mean_weight) + mean_weight
        if iteration >= MIN_SLOW_ITERATIONS:
            # Stop before the weights of separated rows vanish in the rounding error of the rest.
            scale += _compute_total_information(likelihood, eta) / 10
        tolerance = DEVIANCE_TOLERANCE * scale
        is_exact = True
        if information is not None:
            step = solve_information(information, score)
            floor = 1e-7 * tolerance if needs_information else 0.0
            is_exact = not floor < step @ score < MAX_BFGS_RATIO * previous_decrement
        if information is None or is_exact:
            information = likelihood.compute_information(X, eta)
            step = solve_information(information, score)
        decrement, change = float(step @ score), X @ step.reshape(coefs.shape)
        max_change = np.abs(change).max()
        if is_exact or not needs_information:
            has_stalled = is_exact and max_change > 0.7 * previous_change
            has_converged = has_stalled and max(decrement, previous_decrement) <= tolerance
            has_converged |= max_change <= ETA_TOLERANCE + 1e-13 * np.abs(eta).max()
            if has_converged:
                break
        size, eta, deviance = _search_line(likelihood, eta, change, deviance, decrement)
        coefs = coefs + size * step.reshape(coefs.shape)
        previous_score, previous_decrement, previous_change = score, decrement, max_change
        score = _compute_score(likelihood, X, eta)
        if not size and is_exact:  # rounding error in the deviance exceeds what is left to gain
            has_converged = decrement <= 1e6 * tolerance
            break
        if uses_bfgs and size == 1:
            information = _update_bfgs(information, step, previous_score - score)
        else:
            information = None
    is_finite = bool((np.abs(change) <= MAX_STATIONARY_CHANGE * (1 + np.abs(eta))).all())
    if is_finite and has_converged:
        coefs, eta = coefs + step.reshape(coefs.shape), eta + change
    if information is None:
        information = likelihood.compute_information(X, eta)
    return NewtonSolution(
        coefs, eta, deviance, information, is_finite, bool(has_converged), tolerance
    )


def solve_information(information: Array, score: Array) -> Array:
    """information⁻¹ score, with the least Levenberg damping that a singular matrix needs."""
    for level in DAMPING_LEVELS:
        damped = information
        if level:
            damped = information + level * information.diagonal().max() * np.eye(len(score))
        factor, step, status = lapack.dposv(damped, score)
        if not status and (factor.diagonal() ** 2 > 2e-15 * information.diagonal()).all():
            return np.asarray(step)
    return score  # every Hessian weight has underflowed


def _compute_score(likelihood: Likelihood, X: Matrix, eta: Array) -> Array:
    return np.asarray((likelihood.compute_negative_gradient(eta).T @ X).T.ravel())


def _compute_total_information(likelihood: Likelihood, eta: Array) -> float:
    """Of a constant column: the sum of the Hessian weights."""
    return float(np.abs(likelihood.compute_information(np.ones((len(eta), 1)), eta)).max())


def _search_line(
    likelihood: Likelihood, eta: Array, change: Array, deviance: float, decrement: float
) -> tuple[float, Array, float]:
    """The step size, by halving until Armijo's condition holds, and the new eta and deviance."""
    size, max_change = 1.0, np.abs(change).max()
    slack = DEVIANCE_TOLERANCE * (abs(deviance) + likelihood.weights.mean())
    for _ in range(40):
        trial = eta + size * change
        with np.errstate(over="ignore", invalid="ignore"):
            trial_deviance = likelihood.compute_deviance(trial)
        is_sufficient = trial_deviance <= deviance + slack - size * decrement / 4
        if is_sufficient or max_change <= MAX_UNCHECKED_CHANGE:
            return size, trial, trial_deviance
        size = min(size / 2, max(MAX_ETA_STEP, np.abs(eta).max()) / max_change)
    return 0.0, eta, deviance


def _update_bfgs(information: Array, step: Array, score_decrease: Array) -> Array | None:
    curvature, product = step @ score_decrease, information @ step
    if not (curvature > 0 and step @ product > 0):
        return None
    added = np.outer(score_decrease, score_decrease / curvature)
    updated: Array = information + added - np.outer(product, product / (step @ product))
    return updated
