"""Squared error."""

import numpy as np

from leanfit.families.base import Family
from leanfit.runtime.arrays import Array


class Gaussian(Family):
    name = "gaussian"
    scorer_names = ("mse", "mae")
    is_least_squares = True

    def apply_link(self, mean: Array) -> Array:
        return mean

    def apply_inverse_link(self, eta: Array) -> Array:
        return eta

    def compute_variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def compute_unit_deviance(self, y: Array, eta: Array) -> Array:
        unit_deviance: Array = (y - eta) ** 2
        return unit_deviance

    def encode_matrix_response(
        self, columns: Array, names: tuple[str, ...]
    ) -> tuple[Array, Array | None]:
        return np.ascontiguousarray(columns), None

    def get_output_names(
        self, classes: tuple[str, ...], response_names: tuple[str, ...]
    ) -> tuple[str, ...]:
        return response_names
