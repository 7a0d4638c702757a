"""The unpenalized fit of some columns, for any family."""

from dataclasses import dataclass, replace

import numpy as np

from leanfit.data.design import Design
from leanfit.inference.linearization import Linearization, linearize, linearize_least_squares
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.glm import solve_glm
from leanfit.solvers.least_squares import solve_least_squares
lazy from leanfit.inference.outputs import linearize_outputs
lazy from leanfit.inference.survival import linearize_cox

_MAX_FULL_MODEL_OPERATIONS = 2e10


@dataclass(frozen=True, eq=False)
class SubmodelFit:
    linearization: Linearization
    is_separated: Array  # ([outputs,] columns): whether its likelihood has no maximum

    @property
    def coefs(self) -> Coefficients:
        return self.linearization.whitener.coefs

    @property
    def columns(self) -> Array:
        """Those that are linearly independent of earlier ones."""
        return self.coefs.support


def can_fit_full_model(design: Design, max_columns_per_row: float) -> bool:
    sample = design.sample
    is_affordable = sample.is_tall or sample.n * sample.p**2 <= _MAX_FULL_MODEL_OPERATIONS
    return is_affordable and sample.p <= max_columns_per_row * design.observation_count


def fit_submodel(design: Design, columns: Array) -> SubmodelFit:
    sample, family = design.sample, design.family
    if not family.is_least_squares:
        fitted = solve_glm(sample, family, columns)
        if family.is_survival:
            return SubmodelFit(linearize_cox(design, fitted.coefs), fitted.is_diverging[1:])
        linearize_fit = linearize_outputs if sample.output_shape else linearize
        return SubmodelFit(linearize_fit(design, fitted.coefs), fitted.is_diverging[1:].T)
    if sample.is_tall:
        solution = solve_least_squares(sample, columns)
    else:
        solution = solve_least_squares(sample.select_columns(columns))
        kept = columns[solution.kept]
        solution = replace(solution, kept=kept, coefs=replace(solution.coefs, support=kept))
    if sample.output_shape:
        return SubmodelFit(linearize_outputs(design, solution.coefs), np.zeros(solution.rank, bool))
    return SubmodelFit(linearize_least_squares(design, solution), np.zeros(solution.rank, bool))
