"""A positive response with a constant coefficient of variation, and the log link."""

import numpy as np

from leanfit.errors import CellError
from leanfit.families.base import Family
from leanfit.families.stirling import compute_stirling_remainder
from leanfit.runtime.arrays import Array

_MIN_DISPERSION = 1e-15  # below this, the deviance is rounding error


class Gamma(Family):
    name = "gamma"
    is_self_concordant = True
    rational_gradient = (0.0, 0.0, 1.0)
    ratio_name = "mean_ratio"
    has_dispersion = True

    def apply_link(self, mean: Array) -> Array:
        return np.log(mean)

    def apply_inverse_link(self, eta: Array) -> Array:
        values = np.clip(eta, -300, 300, out=np.empty(np.shape(eta)))
        return np.exp(values, out=values)

    def compute_variance(self, mean: Array) -> Array:
        return mean**2

    def compute_unit_deviance(self, y: Array, eta: Array) -> Array:
        log_ratio: Array = np.log(y) - eta
        unit_deviance: Array = 2 * (
            np.expm1(np.minimum(log_ratio, 600)) - np.minimum(log_ratio, 600)
        )
        return unit_deviance

    def compute_negative_gradient(self, y: Array, mean: Array) -> Array:
        gradient: Array = y / mean
        gradient -= 1
        return gradient

    def compute_hessian_weights(self, y: Array, mean: Array) -> Array:
        return y / mean

    def compute_log_likelihood(
        self, deviance: Array, y: Array, weights: Array, trial_counts: Array | None = None
    ) -> Array:
        """As in R's AIC, the dispersion here is the mean deviance."""
        total = weights.sum()
        shape = 1 / np.maximum(deviance / total, _MIN_DISPERSION)
        constant = np.log(shape / (2 * np.pi)) / 2 - compute_stirling_remainder(shape) - 0.5
        return np.asarray(total * constant - weights @ np.log(y))

    def check_response(self, y: Array, name: str) -> None:
        if (y <= 0).any():
            row = int(np.argmax(y <= 0))
            raise CellError(
                f"A gamma response must be positive, but {name!r} is {y[row]:g} in {{row}}.", row
            )
