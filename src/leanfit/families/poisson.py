"""Counts with the log link."""

from typing import ClassVar

import numpy as np
lazy from scipy import special

from leanfit.errors import CellError
from leanfit.families.base import Family
from leanfit.runtime.arrays import Array


class Poisson(Family):
    name = "poisson"
    is_self_concordant: ClassVar[bool] = True
    rational_gradient = (0.0, 1.0, 0.0)
    ratio_name = "rate_ratio"
    overdispersion_remedy: ClassVar[str | None] = (
        "Pass `family='negative_binomial'`, or `covariance='HC3'`."
    )
    mean_bounds = (0.0,)
    separation_message = "zero counts are separated"

    def apply_link(self, mean: Array) -> Array:
        return np.log(mean)

    def apply_inverse_link(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, 300))

    def compute_variance(self, mean: Array) -> Array:
        return mean

    def compute_unit_deviance(self, y: Array, eta: Array) -> Array:
        unit_deviance: Array = 2 * (
            y * (np.log(np.where(y > 0, y, 1)) - eta) - y + self.apply_inverse_link(eta)
        )
        return unit_deviance

    def compute_saturated_deviance(self, y: Array) -> Array:
        saturated_deviance: Array = 2 * (y - special.xlogy(y, y) + special.gammaln(y + 1))
        return saturated_deviance

    def check_response(self, y: Array, name: str) -> None:
        if (y < 0).any():
            row = int(np.argmax(y < 0))
            raise CellError(
                f"Counts cannot be negative, but {name!r} is {y[row]:g} in {{row}}.", row
            )
