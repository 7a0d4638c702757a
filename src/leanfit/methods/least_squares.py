"""Ordinary least squares as a Method with one candidate."""

from dataclasses import dataclass

import numpy as np

from leanfit.data.design import Design
from leanfit.data.layout import Layout
from leanfit.families.scorers import make_scorer
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.method import Candidates, LooResidualFunction, Method
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.spec import FitSpec
from leanfit.runtime.arrays import Array
from leanfit.solvers.least_squares import compute_loo_residuals, solve_least_squares
from leanfit.solvers.sample import Sample


@dataclass(frozen=True, eq=False)
class LeastSquares(Method):
    columns: Array | None = None  # the column indices that a search selected; None for all

    name = "least squares"
    supports_outputs = True

    @property
    def is_selective(self) -> bool:
        return self.columns is not None

    def solve(self, sample: Sample, layout: Layout) -> Candidates:
        solution = solve_least_squares(sample, self.columns)
        columns = {"size": [solution.rank], "rss": [solution.rss]}
        return Candidates(solution.coefs, columns, plan=solution)

    def fix_hyperparameters(self, candidates: Candidates, index: int) -> Method:
        return self

    def make_loo_function(
        self, sample: Sample, layout: Layout, full: Candidates
    ) -> LooResidualFunction | None:
        if sample.output_shape:
            return None
        residuals = compute_loo_residuals(sample, full.plan)
        return lambda rows: residuals[rows, None]

    def get_ridge_diagonal(self, layout: Layout, weight: Array, sd: Array) -> Array:
        diagonal = np.full((len(weight), len(layout.columns)), np.inf)
        diagonal[:, slice(None) if self.columns is None else self.columns] = 0
        return diagonal


def fit_least_squares(design: Design) -> LinearModel:
    spec = FitSpec(LeastSquares(), make_scorer(None, design.family))
    return LinearModel(CandidatePath.solve(design, spec), 0, spec)
