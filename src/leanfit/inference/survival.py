"""A Cox model in the form that the covariance estimators read."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leanfit.data.design import Design
from leanfit.fitting.cox_basis import CoxBasis, build_cox_basis
from leanfit.inference.linearization import Linearization, Whitener
from leanfit.inference.units import Units
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.sample import DataArrays

_EVENT_SCALE = 2.0**-20  # small enough that its square adds no leverage


@dataclass(frozen=True, eq=False)
class CoxWhitener(Whitener):
    """A score residual has two terms, so an observation has two whitened rows.

    The first is the compensator, which has the leverage of a Poisson row with the same expected
    events. The second is the Schoenfeld residual of an event, which has none.
    """

    cox_basis: CoxBasis

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        moments, vectors = self.cox_basis.moments, self.cox_basis.vectors
        schoenfeld, event_rows = np.zeros_like(vectors), moments.operator.sets.event_rows
        schoenfeld[:, event_rows] = moments.compute_schoenfeld_residuals(vectors)
        return moments.multiply_hessian(vectors).T, schoenfeld.T

    def whiten(self, data: DataArrays, rows: Array, contrasts: Array | None) -> Units:
        compensators, schoenfeld = (term[rows] for term in self._terms)
        roots = np.sqrt(np.maximum(self.cox_basis.moments.expected_events[rows], 1e-300))
        sqrt_weights = np.sqrt(data.weights[rows])
        event_scales = _EVENT_SCALE * sqrt_weights
        basis = np.stack([compensators / roots[:, None], schoenfeld * event_scales[:, None]], 1)
        residuals = np.column_stack([-roots, sqrt_weights / _EVENT_SCALE])
        influence = basis if contrasts is None else basis @ contrasts
        return Units(basis, residuals, influence, self.get_counts(data, rows))


def linearize_cox(design: Design, coefs: Coefficients) -> Linearization:
    """At one model whose support is linearly independent."""
    sample, basis = design.sample, build_cox_basis(design, coefs)
    center, has_counts = sample.center[coefs.support], design.source.sampling.has_frequency_weights
    whitener = CoxWhitener(
        design.family, coefs, center, basis.inverse_factor, None, has_counts, basis
    )
    return Linearization(design, whitener, sample.mean_weight, math.inf)
