"""What a prediction interval needs of the training rows: a few quantiles, or a covariance."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse
lazy from scipy import linalg, special

from leanfit.errors import InputError
from leanfit.families import Family
from leanfit.runtime.arrays import Array, Matrix
from leanfit.solvers.factored_matrix import FactoredMatrix, expand_matrix

# Conformal quantiles are tabulated at these levels, and interpolated between them.
LEVELS = np.r_[50:800:50, 800:971:10, 975, 980, 990, 995, 998, 999, 999.5, 999.9] / 1000
_BISECTION_STEP_COUNT = 60
_MAX_LOG_RATIO = 1500.0  # between two positive doubles


class Calibration(ABC):
    @abstractmethod
    def compute_margins(self, level: float, X: Matrix | FactoredMatrix, weights: Array) -> Array:
        """The largest absolute deviance residual inside an interval, as (rows, outputs).

        `weights` are the new rows' relative weights; NaN where unknown.
        """


@dataclass(frozen=True, eq=False)
class ConformalCalibration(Calibration):
    """Quantiles of the held-out absolute deviance residuals, as (levels, outputs)."""

    levels: Array  # those of LEVELS that the number of residuals supports
    quantiles: Array
    scaled_quantiles: Array | None  # of residual × √weight, if the weights are relative

    def compute_margins(self, level: float, X: Matrix | FactoredMatrix, weights: Array) -> Array:
        if level > self.levels[-1] + 1e-12:
            needed_count = math.ceil(level / (1 - level) - 1e-9)
            cause = (
                f"needs {needed_count:,} held-out rows" if level <= LEVELS[-1] else "is too high"
            )
            raise InputError(
                f"`level={level:g}` {cause}; this model's conformal intervals reach "
                f"{self.levels[-1]:g}. Lower the level, or pass `method='normal'`."
            )
        margins = np.tile(self._interpolate_quantiles(level, self.quantiles), (len(weights), 1))
        if self.scaled_quantiles is None:
            return margins
        scaled = self._interpolate_quantiles(level, self.scaled_quantiles)
        return np.where(np.isnan(weights)[:, None], margins, scaled / np.sqrt(weights)[:, None])

    def _interpolate_quantiles(self, level: float, table: Array) -> Array:
        levels = np.append(0, self.levels)
        return np.array([[np.interp(level, levels, np.append(0, column)) for column in table.T]])


@dataclass(frozen=True, eq=False)
class NormalCalibration(Calibration):
    """Student's t interval, for independent normal errors of variance sigma² / weight."""

    sigma: Array  # (outputs,)
    residual_df: float
    default_weight: float  # of a new row whose weight is not given

    @abstractmethod
    def compute_fit_variance(self, X: Matrix) -> Array:
        """The variance of each row's prediction, at sigma = 1."""

    def compute_margins(self, level: float, X: Matrix | FactoredMatrix, weights: Array) -> Array:
        noise_variance = 1 / np.where(np.isnan(weights), self.default_weight, weights)
        sd = np.outer(
            np.sqrt(noise_variance + self.compute_fit_variance(expand_matrix(X))), self.sigma
        )
        return np.asarray(-special.stdtrit(self.residual_df, (1 - level) / 2) * sd)


@dataclass(frozen=True, eq=False)
class LeastSquaresCalibration(NormalCalibration):
    columns: Array  # of the design
    center: Array
    r_factor: Array  # of the centered, weighted columns
    center_variance: float  # of the prediction at `center`

    def compute_fit_variance(self, X: Matrix) -> Array:
        block = X[:, self.columns]
        centered = (block.toarray() if sparse.issparse(block) else block) - self.center
        scores = linalg.solve_triangular(self.r_factor, centered.T, "T", check_finite=False)
        return np.asarray(self.center_variance + np.einsum("ij,ij->j", scores, scores))


def check_family_has_intervals(family: Family) -> None:
    """Classes have no order, and a likelihood without an intercept fixes no response's level."""
    if family.is_categorical or not family.has_intercept:
        raise InputError(
            f"The {family.name} family has no prediction interval, because it does not predict "
            "the value of a numeric response. Use predict instead."
        )


def compute_residual_magnitudes(family: Family, y: Array, eta: Array) -> Array:
    """The absolute deviance residuals, which are the conformal scores."""
    if family.is_least_squares:
        return np.asarray(np.abs(y - eta))
    return np.asarray(np.sqrt(np.maximum(family.compute_unit_deviance(y, eta), 0)))


def find_response_bounds(family: Family, eta: Array, margins: Array) -> tuple[Array, Array]:
    """The least and greatest responses whose deviance residual at `eta` is within `margins`."""
    if family.is_least_squares:
        return eta - margins, eta + margins
    log_mean = np.log(np.maximum(family.apply_inverse_link(eta), np.finfo(float).tiny))

    def bisect_bound(step: float) -> Array:
        log_bound = log_mean  # the response is nonnegative, so its logarithm is searched
        for _ in range(_BISECTION_STEP_COUNT):
            trial = log_bound + step
            is_inside = compute_residual_magnitudes(family, np.exp(trial), eta) <= margins
            log_bound, step = np.where(is_inside, trial, log_bound), step / 2
        return np.asarray(np.exp(log_bound))

    with np.errstate(all="ignore"):
        return bisect_bound(-_MAX_LOG_RATIO), bisect_bound(_MAX_LOG_RATIO)
