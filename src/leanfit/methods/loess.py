"""Loess as a Method whose candidates are spans."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import sparse

from leanfit.data.layout import Layout
from leanfit.errors import InputError, check_count
from leanfit.fitting.method import Candidates, LooResidualFunction, Method
from leanfit.runtime.arrays import Array, Matrix
from leanfit.solvers.loess import LoessSurface, spans
from leanfit.solvers.sample import Sample

MAX_PREDICTORS = 4
MAX_COPIES = 10_000_000
_MAX_EXACT_TEST_ROWS = 1000  # exact fits at this many rows cost less than an interpolant


@dataclass(frozen=True, eq=False)
class LoessModels:
    surface: LoessSurface
    spans: Array
    columns: list[int]  # of the design, which the surface takes as its predictors

    def predict(self, X: Matrix, rows: Array | None = None) -> Array:
        targets = extract_predictors(X, self.columns, rows)
        return np.asarray(self.surface.evaluate_at(targets, self.spans).fit.T)


@dataclass(frozen=True, eq=False)
class Loess(Method[LoessModels]):
    degree: int
    spans: tuple[float, ...]  # none: the span is searched for
    tolerance: float

    name = "loess"
    hyperparameters = ("span",)
    uses_moments = False

    def solve(self, sample: Sample, layout: Layout) -> Candidates[LoessModels]:
        data, rows, columns = sample.data, sample.rows, _find_predictor_columns(layout)
        weights = data.weights[rows]
        if data.frequencies is not None:  # a neighborhood is a count of observations
            check_count("The sum of loess's frequency `weights=`", weights.sum(), high=MAX_COPIES)
            rows = np.repeat(rows, data.frequencies[rows])
            weights = np.ones(len(rows))
        X = extract_predictors(data.X, columns, rows)
        # A constant predictor, such as an indicator with no gap in this fold, has no effect.
        if len(columns) > 1 and 0 < (is_varying := np.ptp(X, axis=0) > 0).sum() < len(columns):
            X, columns = X[:, is_varying], list(compress(columns, is_varying))
        surface = LoessSurface(X, data.y[rows], weights, self.degree, self.tolerance)
        return Candidates(LoessModels(surface, np.array(self.spans), columns), {"span": self.spans})

    def solve_fold(
        self, sample: Sample, layout: Layout, full: Candidates[LoessModels]
    ) -> LoessModels:
        is_small = len(sample.data.y) - sample.n <= _MAX_EXACT_TEST_ROWS
        return (replace(self, tolerance=0.0) if is_small else self).solve(sample, layout).coefs

    def fix_hyperparameters(self, candidates: Candidates[LoessModels], index: int) -> Loess:
        return replace(self, spans=(self.spans[index],))

    def make_loo_function(
        self, sample: Sample, layout: Layout, full: Candidates[LoessModels]
    ) -> LooResidualFunction | None:
        if len(full.coefs.columns) > 1:  # the scales of several predictors change with the rows
            return None
        surface = full.coefs.surface
        if surface.n != sample.n:
            return None
        residuals = surface.y[:, None] - spans.predict_leave_one_out(surface, np.array(self.spans))
        return lambda rows: residuals[rows]


def extract_predictors(X: Matrix, columns: list[int], rows: Array | None = None) -> Array:
    X = X[:, columns] if rows is None else X[rows][:, columns]
    return np.asarray(X.toarray() if sparse.issparse(X) else X)


def _find_predictor_columns(layout: Layout) -> list[int]:
    """A local fit has interactions anyway, so `a * b` means `a + b`."""
    terms = layout.term_indices.tolist()
    columns = [j for j, term in enumerate(terms) if len(layout.parents.get(term, ())) < 2]
    if not 1 <= len(columns) <= MAX_PREDICTORS:
        raise InputError(f"Loess takes 1 to {MAX_PREDICTORS} predictors, not {len(columns):,}.")
    return columns
