"""A basis of a Cox model's columns in which the information is the identity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leanfit.data.design import Design
from leanfit.families.partial_likelihood import RiskMoments, get_dense_columns
from leanfit.fitting.survival import compute_risk_moments
from leanfit.runtime.arrays import EPS, Array, check_memory
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.model_matrix import ModelMatrix, build_model_matrix


@dataclass(frozen=True, eq=False)
class CoxBasis:
    moments: RiskMoments
    matrix: ModelMatrix
    rotation: Array  # from the columns of `matrix` to the basis

    @property
    def inverse_factor(self) -> Array:
        """F, with F F' the inverse information of the coefficients."""
        return self.matrix.transform[1:] @ self.rotation

    @cached_property
    def vectors(self) -> Array:
        """Of shape (rank, rows)."""
        check_memory("The score residuals", 4, *self.matrix.values.shape)
        return self.rotation.T @ get_dense_columns(self.matrix.values, slice(None))


def build_cox_basis(design: Design, coefs: Coefficients) -> CoxBasis:
    """At one model whose support is linearly independent."""
    sample = design.sample
    moments = compute_risk_moments(design, sample.compute_linear_predictor(coefs)[:, 0])
    matrix = build_model_matrix(sample, coefs.support, False, False)
    eigenvalues, vectors = np.linalg.eigh(moments.compute_information(matrix.values))
    # Under a monotone likelihood, the information in some direction is only rounding error.
    scales = np.sqrt(np.maximum(eigenvalues, EPS * sample.total_weight))
    return CoxBasis(moments, matrix, vectors / scales)
