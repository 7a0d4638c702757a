"""A model with several classes or responses as a whitened least-squares problem.

Each observation has one whitened row for each output. Coefficients are in the order of
`flatten_names`, and a multinomial model's are log odds against its first class.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leanfit.data.design import Design
from leanfit.families.multinomial import add_reference_output
from leanfit.inference.linearization import (
    Linearization,
    LinearizedModel,
    Whitener,
)
from leanfit.inference.units import Units
from leanfit.runtime.arrays import EPS, Array, check_memory
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.glm import invert_information_factor
from leanfit.solvers.sample import DataArrays


@dataclass(frozen=True, eq=False)
class OutputWhitener(Whitener):
    """`inverse_factor` has a row for each slope of each output."""

    single: Whitener  # of one least-squares response, which orthonormalizes the columns
    mixing: Array  # (single.rank, outputs, rank): from the basis to coordinates in `single`'s
    residual_factor: Array | None  # whitens the residuals of several responses

    @property
    def rank(self) -> int:
        return int(self.mixing.shape[2])

    @cached_property
    def coefficient_map(self) -> Array:
        return _map_coefficients(self.single, self.mixing).reshape(self.rank, self.rank)

    @property
    def slope_map(self) -> Array:
        return self.inverse_factor

    def whiten(self, data: DataArrays, rows: Array, contrasts: Array | None) -> Units:
        output_count, sqrt_weights = self.mixing.shape[1], np.sqrt(data.weights[rows])[:, None]
        check_memory("The whitened rows", 3 * len(rows), output_count + 1, self.rank)
        columns = self.single.orthonormalize(data, rows) * sqrt_weights
        eta = self.coefs.predict(data.X, rows)[:, 0]
        if self.residual_factor is None:
            mean = self.family.apply_inverse_link(add_reference_output(eta))
            roots = np.sqrt(np.maximum(mean, 1e-200))
            residuals = (data.y[rows] - mean) / roots
            # diag(√p) (I - 1 p') is a square root of the softmax's Jacobian.
            basis = add_reference_output(np.tensordot(columns, self.mixing, 1).mT).mT
            basis = roots[..., None] * (basis - mean[:, None] @ basis)
        else:
            residuals = (data.y[rows] - eta) @ self.residual_factor
            basis = np.kron(columns, np.eye(output_count)).reshape(len(rows), output_count, -1)
        influence = basis if contrasts is None else basis @ contrasts
        return Units(basis, residuals * sqrt_weights, influence, self.get_counts(data, rows))


@dataclass(frozen=True, eq=False)
class OutputLinearization(Linearization):
    whitener: OutputWhitener

    def make_model(self, contrasts: Array | None = None) -> LinearizedModel:
        """Residual degrees of freedom are those of one output."""
        return replace(super().make_model(contrasts), rank=self.whitener.single.rank)


def linearize_outputs(design: Design, coefs: Coefficients) -> OutputLinearization:
    """At one model whose support is linearly independent."""
    sample, family, output_count = design.sample, design.family, coefs.output_shape[0]
    columns = coefs.support
    single = Whitener(
        family,
        coefs,
        sample.center[columns],
        invert_information_factor(sample, columns),
        sample.total_weight**-0.5 if sample.intercept else None,
        design.source.sampling.has_frequency_weights,
    )
    data, rank = design.rows, single.rank * output_count
    check_memory("The covariance", 4 * rank, rank)
    eta, residual_factor = coefs.predict(data.X)[:, 0], None
    if family.is_least_squares:
        dispersion, df = 1.0, float(design.observation_count - single.rank)
        residuals = (data.y - eta) * np.sqrt(data.weights / max(df, 1))[:, None]
        root, residual_factor = _factor_error_covariance(residuals)
        mixing = np.kron(np.eye(single.rank), root)
    else:
        dispersion, df = sample.mean_weight, math.inf
        basis = single.orthonormalize(data, np.arange(design.n))
        information = family.make_likelihood(data.y, data.weights).compute_information(basis, eta)
        values, vectors = np.linalg.eigh(information)
        mixing = vectors / np.sqrt(np.maximum(values, EPS))
    mixing = mixing.reshape(single.rank, output_count, rank)
    slope_map = _map_coefficients(single, mixing)[:, int(sample.intercept) :]
    whitener = OutputWhitener(
        family,
        coefs,
        single.center,
        slope_map.reshape(len(columns) * output_count, rank),
        single.intercept_scale,
        single.has_counts,
        single,
        mixing,
        residual_factor,
    )
    return OutputLinearization(design, whitener, dispersion, df)


def _map_coefficients(single: Whitener, mixing: Array) -> Array:
    """From the basis to each output's coefficients, of shape (outputs, coefficients, rank)."""
    return np.asarray(single.coefficient_map @ mixing.swapaxes(0, 1))


def _factor_error_covariance(residuals: Array) -> tuple[Array, Array]:
    """L with L L' the cross-products, and the transpose of a generalized inverse of L."""
    sds = np.linalg.norm(residuals, axis=0)
    divisors = np.where(sds > 0, sds, np.inf)
    values, vectors = np.linalg.eigh((residuals / divisors).T @ (residuals / divisors))
    roots = np.sqrt(np.where(values > 1e-13, values, 0))
    return sds[:, None] * vectors * roots, vectors / divisors[:, None] / np.where(
        roots, roots, np.inf
    )
