"""What the searches share: the terms as plain sets, and the conversion of their results."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leanfit.families.multinomial import add_reference_output
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.glm import solve_glm
from leanfit.solvers.submodels.fitter import SubmodelFits, SubmodelFitter, WarmStart
from leanfit.solvers.subsets.problem import SubsetModels

_MIN_GROUP_WIDTH = 48


class TermTable:
    """The problem's terms. Those that are forced come first, and parents precede their children."""

    def __init__(self, fitter: SubmodelFitter) -> None:
        terms = fitter.problem.terms
        self.columns = [list(range(*span)) for span in pairwise(terms.starts.tolist())]
        spans = pairwise(terms.parent_starts.tolist())
        self.parents = [frozenset(terms.parents[start:stop].tolist()) for start, stop in spans]
        self.forced = tuple(range(fitter.problem.structure.forced_count))

    def get_columns(self, terms: Iterable[int]) -> Array:
        return np.array([column for term in terms for column in self.columns[term]], np.intp)

    def split_groups(self, terms: Iterable[int], width: int) -> Iterator[list[int]]:
        """Consecutive groups of at least `width` columns, for `bound_additions`."""
        group, count = [], 0
        for term in terms:
            group.append(term)
            if (count := count + len(self.columns[term])) >= max(width, _MIN_GROUP_WIDTH):
                yield group
                group, count = [], 0
        if group:
            yield group


class TermNode(NamedTuple):
    """The models that hold the `fixed` terms and any of the `free` ones."""

    fixed: tuple[int, ...]
    free: tuple[int, ...]  # parents precede their children
    sizes: int  # a bit set that includes the sizes of its models
    bound: float
    start: WarmStart | None
    share: float  # of the search, for the progress bar
    needs_fit: bool = False  # whether `SubtreeSearch` has returned it to its caller


class Submodel(NamedTuple):
    deviance: float
    columns: tuple[int, ...]  # ascending
    fit: SubmodelFits  # of this model alone

    @classmethod
    def from_fits(cls, fitter: SubmodelFitter, fits: SubmodelFits, row: int) -> Submodel:
        columns = sorted(fits.indices[row].tolist())[
            : fits.indices.shape[1] - fitter.intercept_count
        ]
        return cls(float(fits.deviances[row]), tuple(columns), fits.take([row]))


@dataclass(frozen=True, eq=False)
class SearchResult:
    fitter: SubmodelFitter
    models: Sequence[Submodel]
    bounds: Sequence[float] | None = None  # on the deviance at each model's size, after a timeout

    def build_models(self) -> SubsetModels:
        """In the sample's indices and units. A model that may be separated is `solve_glm`'s."""
        fitter, problem = self.fitter, self.fitter.problem
        sample = problem.sample
        is_member = np.zeros((len(self.models), sample.p), bool)
        is_separated, values = np.zeros(len(self.models), bool), []
        for row, (_, model, fit) in enumerate(self.models):
            columns = problem.sample_columns[list(model)]
            is_member[row, columns] = True
            if not fitter.likelihood.output_shape and not fitter.may_diverge(fit)[0]:
                indices, coefs = fit.indices[0], fit.coefs[0] * fitter.scales[fit.indices[0]]
                dense = np.zeros(sample.p + 1)
                dense[np.append(problem.sample_columns + 1, 0)[indices]] = coefs
                dense[0] -= fitter.intercept_count * coefs @ fitter.centers[indices]
            else:
                solution = solve_glm(sample, fitter.family, np.sort(columns))
                dense, is_separated[row] = (
                    solution.coefs.to_dense(sample.p)[0],
                    solution.is_diverging.any(),
                )
            values.append(dense)
        support = np.flatnonzero(is_member.any(axis=0))
        matrix = np.array(values) if values else np.zeros((0, sample.p + 1))
        if values and fitter.family.has_reference_output:
            matrix = add_reference_output(matrix)
        return SubsetModels(
            Coefficients(matrix[:, 0], matrix[:, support + 1], support),
            is_member[:, support],
            np.array([model.deviance for model in self.models]) * sample.mean_weight,
            None if self.bounds is None else np.array(self.bounds) * sample.mean_weight,
            is_separated,
            fitter.find_unidentified(),
        )
