"""Unpenalized maximum likelihood as a Method with one candidate."""

from dataclasses import dataclass, replace

from leanfit.data.layout import Layout
from leanfit.families import Family
from leanfit.families.multinomial import add_reference_output
from leanfit.fitting.method import Candidates, Method
from leanfit.runtime.arrays import Array
from leanfit.solvers.glm import solve_glm
from leanfit.solvers.sample import Sample


@dataclass(frozen=True, eq=False)
class MaximumLikelihood(Method):
    family: Family
    columns: Array | None = None  # the column indices that a search selected; None for all

    name = "maximum likelihood"
    supports_outputs = True

    @property
    def is_selective(self) -> bool:
        return self.columns is not None

    def solve(self, sample: Sample, layout: Layout) -> Candidates:
        solution = solve_glm(sample, self.family, self.columns)
        coefs = solution.coefs
        if self.family.has_reference_output:
            intercepts, slopes = map(add_reference_output, (coefs.intercepts, coefs.slopes))
            coefs = replace(coefs, intercepts=intercepts, slopes=slopes)
        return Candidates(coefs, {"size": [solution.rank]}, plan=solution)

    def fix_hyperparameters(self, candidates: Candidates, index: int) -> Method:
        return self
