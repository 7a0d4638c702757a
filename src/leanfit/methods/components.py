"""Regression on a few components: PCR and PLS."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from leanfit.data.design import Design
from leanfit.data.layout import Layout
from leanfit.fitting.method import Candidates, Method
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.components import Decomposition, fit_principal_components
from leanfit.solvers.partial_least_squares import compute_pls_df, fit_partial_least_squares
from leanfit.solvers.sample import Sample


@dataclass(frozen=True, eq=False)
class ComponentRegression(Method):
    max_components: int | None = None
    standardize: bool = True
    last_only: bool = False

    hyperparameters = ("components",)
    selects_columns = False

    @abstractmethod
    def decompose_sample(self, sample: Sample, max_count: int) -> Decomposition: ...

    def solve(self, sample: Sample, layout: Layout) -> Candidates:
        max_count = sample.p if self.max_components is None else self.max_components
        decomposition = self.decompose_sample(sample, max_count)
        count = len(decomposition.effects)
        rows = slice(count if self.last_only else 0, None)
        columns = {
            "components": np.arange(count + 1)[rows],
            "x_variance": np.append(0, decomposition.explained.cumsum())[rows],
        }
        note = f"The path ends at {count} components, the rank: more would add nothing to the fit."
        details = {
            "variance_explained": partial(_get_variance_explained, decomposition),
            "loadings": partial(_get_loadings, decomposition),
            "scores": partial(_compute_scores, decomposition),
        }
        coefs = decomposition.compute_path_coefficients(sample, count).take(rows)
        notes = (note,) if count < max_count else ()
        return Candidates(coefs, columns, notes, details, decomposition)

    def solve_fold(self, sample: Sample, layout: Layout, full: Candidates) -> Coefficients:
        counts = full.columns["components"]
        decomposition = self.decompose_sample(sample, counts[-1])
        return decomposition.compute_path_coefficients(sample, counts[-1]).take(
            slice(counts[0], None)
        )

    def fix_hyperparameters(self, candidates: Candidates, index: int) -> Method:
        return self.restrict_grid("components", int(candidates.columns["components"][index]))

    def restrict_grid(self, setting: str, value: Any) -> Self:
        if setting != "components":
            return self
        return replace(self, max_components=value, last_only=True)

    def rank_complexity(self, candidates: Candidates) -> Array:
        return np.asarray(candidates.columns["components"])


class PCR(ComponentRegression):
    name = "PCR"

    def decompose_sample(self, sample: Sample, max_count: int) -> Decomposition:
        return fit_principal_components(sample, max_count, self.standardize)

    def compute_df(
        self, sample: Sample, layout: Layout, candidates: Candidates, rows: Array
    ) -> Array:
        return np.asarray(candidates.columns["components"][rows], float)


class PLS(ComponentRegression):
    name = "PLS"

    def decompose_sample(self, sample: Sample, max_count: int) -> Decomposition:
        return fit_partial_least_squares(sample, max_count, self.standardize)

    def compute_df(
        self, sample: Sample, layout: Layout, candidates: Candidates, rows: Array
    ) -> Array:
        counts: Array = candidates.columns["components"][rows]
        return compute_pls_df(sample, candidates.plan)[counts]


def _make_index(decomposition: Decomposition) -> pd.Index:
    return pd.RangeIndex(1, len(decomposition.effects) + 1, name="component")


def _get_variance_explained(decomposition: Decomposition, design: Design) -> pd.Series:
    return pd.Series(decomposition.explained, _make_index(decomposition))


def _get_loadings(decomposition: Decomposition, design: Design) -> pd.DataFrame:
    matrix = np.zeros((len(design.layout.columns), len(decomposition.effects)))
    matrix[decomposition.columns] = decomposition.loadings.T
    return pd.DataFrame(matrix, list(design.layout.columns), _make_index(decomposition))


def _compute_scores(decomposition: Decomposition, design: Design) -> pd.DataFrame:
    design.require_rows()
    design.check_unchanged()
    slopes, columns = decomposition.rotation / decomposition.scale, decomposition.columns
    projection = Coefficients(-slopes @ design.sample.center[columns], slopes, columns)
    return pd.DataFrame(projection.predict(design.X), design.positions, _make_index(decomposition))
