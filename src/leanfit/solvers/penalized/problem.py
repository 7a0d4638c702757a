"""The standardized problem and its convergence tolerances.

In this package every column is centered and has unit variance, and the row weights sum to 1.
"""

from functools import cached_property

import numpy as np

from leanfit.errors import ConvergenceError
from leanfit.families import Family
from leanfit.penalties.base import L1, L2, LOWER_BOUND, UPPER_BOUND, Penalty
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel, subroutine
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.sample import Sample

KKT_TOLERANCE = 1e-8  # the largest accepted KKT violation, relative to `gradient_scale`
MIN_LAM_RATIO = 0.75  # warm-start values are inserted between λ values with a smaller ratio


class StandardizedProblem:
    """A sample and a penalty in standardized units. Coefficient p is the intercept.

    For squared error, centering fits the intercept, so coefficient p is fixed at zero.
    """

    output_shape: tuple[int, ...] = ()

    def __init__(self, sample: Sample, family: Family, penalty: Penalty) -> None:
        self.sample, self.family, self.penalty = sample, family, penalty
        self.fits_intercept = (
            sample.intercept and family.has_intercept and not family.is_least_squares
        )
        usable = (sample.rms[:-1] > 0) & (penalty.lower < penalty.upper)
        self.scales = np.where(usable, sample.rms[:-1], 1.0)
        self.inverse_scales = np.concatenate([usable / self.scales, [1.0]])
        self.standardized_penalty = penalty.rescale(self.scales)
        self.penalty_table = table = np.zeros((4, sample.p + 1))
        np.copyto(table[:, :-1], self.standardized_penalty.to_table(), where=usable)
        self.has_bounds = bool(np.count_nonzero(np.isfinite(table[LOWER_BOUND:, :-1]) & usable))
        if self.fits_intercept:
            table[LOWER_BOUND:, -1] = -np.inf, np.inf
        penalty_weights = table[L1] + table[L2]
        self.min_penalty_weight = penalty_weights.min(where=penalty_weights > 0, initial=1e100)
        self.response_scale = float(sample.rms[-1] or abs(sample.center[-1]) or 1.0)
        self.gradient_scale = self.response_scale
        if not family.is_least_squares:
            # The gradient of a typical residual. It differs from that under a non-canonical link.
            mean = sample.mean[-1:]
            gradient = family.compute_negative_gradient(mean + self.response_scale, mean)
            self.gradient_scale = abs(float(gradient[0]))

    @cached_property
    def usable_columns(self) -> Array:
        """The coefficients that are not fixed at zero."""
        return np.flatnonzero(self.penalty_table[LOWER_BOUND] < self.penalty_table[UPPER_BOUND])

    @cached_property
    def sqrt_weights(self) -> Array:
        """The square roots of the normalized row weights."""
        return np.sqrt(self.sample.data.weights[self.sample.rows] / self.sample.total_weight)

    def compute_tolerances(self, lams: Array) -> Array:
        return compute_tolerances(lams, self.min_penalty_weight, self.gradient_scale)

    def check_convergence(self, violations: Array) -> None:
        check_relative_violation(violations.max(initial=0.0) / self.gradient_scale)

    def standardize_coefs(self, model: Coefficients) -> Array:
        """The p + 1 standardized coefficients of one model."""
        sample, slopes, support = self.sample, model.slopes[0], model.support
        coefs = np.zeros((sample.p + 1, *model.output_shape))
        coefs[support] = (slopes.T * sample.rms[support]).T
        coefs[-1] = model.intercepts[0] + sample.center[support] @ slopes
        return coefs

    def unstandardize_coefs(self, coefs: Array, columns: Array) -> Coefficients:
        """Convert standardized coefficients of ascending `columns` to original units."""
        sample, penalty = self.sample, self.penalty
        has_intercept = len(columns) and columns[-1] == sample.p
        intercept = coefs[:, -1] if has_intercept else sample.center[-1]
        used = coefs.any(axis=0) & (columns < sample.p)
        if not used.all():
            coefs, columns = coefs[:, used], columns[used]
        slopes = coefs * self.inverse_scales[columns]
        if self.has_bounds:  # return the bounds exactly, without the rounding error of scaling
            slopes = np.where(
                coefs <= self.penalty_table[LOWER_BOUND, columns], penalty.lower[columns], slopes
            )
            slopes = np.where(
                coefs >= self.penalty_table[UPPER_BOUND, columns], penalty.upper[columns], slopes
            )
        if not self.family.has_intercept:
            return Coefficients(np.zeros(len(slopes)), slopes, columns)
        return Coefficients(intercept - slopes @ sample.center[columns], slopes, columns)


def compute_tolerances(
    lams: Array, min_penalty_weight: Array | float, gradient_scale: Array | float
) -> Array:
    """The target KKT violations: well below KKT_TOLERANCE, and small relative to λ."""
    tolerances = np.maximum(1e-5 * min_penalty_weight * lams, 1e-12 * gradient_scale)
    return np.asarray(np.minimum(tolerances, 1e-9 * gradient_scale))


def check_relative_violation(max_violation: float) -> None:
    if not max_violation <= KKT_TOLERANCE:
        raise ConvergenceError(
            f"The penalized fit violates its optimality conditions by {max_violation:.1e} "
            f"sd of y; the tolerance is {KKT_TOLERANCE:.0e}. Pass a larger `lam=`, or remove "
            "nearly collinear columns."
        )


def restrict_to_unpenalized(penalty_table: Array) -> Array:
    """The penalty table at λ = ∞, where every penalized coefficient is fixed at zero."""
    return np.where(penalty_table[L1] + penalty_table[L2] > 0, 0.0, penalty_table)


def insert_warm_start_lams(lam_max: float, lams: Array) -> tuple[Array, Array]:
    """Positive `lams` with intermediate values in large gaps, and a mask of the requested ones."""
    previous = np.minimum(np.concatenate([[lam_max], lams])[:-1], lam_max)
    if (is_near := lams > MIN_LAM_RATIO * previous).all():
        return lams, is_near
    gaps = np.log(np.maximum(previous / lams, 1)) / -np.log(MIN_LAM_RATIO)
    counts = np.clip(np.ceil(gaps), 1, 80).astype(int)
    remaining = np.cumsum(counts).repeat(counts) - 1 - np.arange(counts.sum())
    inserted = previous.repeat(counts) * MIN_LAM_RATIO ** (counts.repeat(counts) - remaining)
    return np.where(remaining, inserted, lams.repeat(counts)), remaining == 0


def extrapolate_coefs(lams: Array, coefs: Array, next_lams: Array, penalty_table: Array) -> Array:
    """Extrapolate the last two solutions to `next_lams`, keeping their signs and bounds."""
    last = coefs[-1]
    if len(lams) < 2 or not lams[-2] > lams[-1]:
        return np.array([last]).repeat(len(next_lams), axis=0)
    ratios = np.minimum((lams[-1] - next_lams) / (lams[-2] - lams[-1]), 20)
    guesses = np.multiply.outer(ratios, last - coefs[-2])
    guesses += last
    low = np.where(last < 0, penalty_table[LOWER_BOUND], 0)
    high = np.where(last > 0, penalty_table[UPPER_BOUND], 0)
    return np.asarray(np.minimum(np.maximum(guesses, low, out=guesses), high, out=guesses))


@kernel
def compute_max_violations(
    neg_gradients: Array, coefs: Array, lams: Array, penalty_table: Array
) -> Array:
    """The largest KKT violation of each model; infinite if any input is NaN."""
    max_violation, subgradient = np.empty(len(lams)), np.empty(penalty_table.shape[1])
    for i in range(len(lams)):
        max_violation[i] = compute_kkt_violations(
            subgradient, neg_gradients[i], coefs[i], lams[i], penalty_table
        )
    return max_violation


@subroutine
def compute_kkt_violations(
    subgradient: Array, neg_gradient: Array, beta: Array, lam: float, penalty_table: Array
) -> float:
    """Write minus the minimum-norm subgradient to `subgradient`; return its largest magnitude."""
    total, largest = 0.0, 0.0
    for j in range(len(beta)):
        smooth_gradient = neg_gradient[j] - lam * penalty_table[L2, j] * beta[j]
        threshold = lam * penalty_table[L1, j]
        up = smooth_gradient - (threshold if beta[j] >= 0 else -threshold)
        down = smooth_gradient + (threshold if beta[j] <= 0 else -threshold)
        up = 0.0 if (up <= 0) | (beta[j] >= penalty_table[UPPER_BOUND, j]) else up
        down = 0.0 if (down >= 0) | (beta[j] <= penalty_table[LOWER_BOUND, j]) else down
        subgradient[j] = up + down
        total += up - down
    for j in range(len(beta)):
        if abs(subgradient[j]) > largest:
            largest = abs(subgradient[j])
    return largest if total == total else np.inf
