"""The result of `tune`: every point tried, and the Fit at the best one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from leanfit.data.design import Design
from leanfit.data.folds import Folds
from leanfit.fitting import display
from leanfit.fitting.plot_options import AxesTarget, SingleAxes, plot_method
from leanfit.fitting.spec import FitSpec
from leanfit.methods.least_squares import LeastSquares
from leanfit.results.fit import Fit
from leanfit.results.path import Path
from leanfit.validation.tuning import ConstantSearch
lazy from leanfit.plots.validation import plot_tuning


@dataclass(frozen=True, eq=False, repr=False)
class TunedFit(Fit):
    """Least squares at the tuned constants. A refit tunes them again."""

    search: ConstantSearch

    tunes_encoding = True

    @classmethod
    def from_design(cls, design: Design, search: ConstantSearch) -> Self:
        spec = FitSpec(LeastSquares(np.arange(len(design.layout.columns))), search.scorer)
        return cls(Path.solve(design, spec), 0, spec, search)

    @property
    def constants(self) -> dict[str, float]:
        return {name: self.encoding.formula.constants[name] for name in self.search.names}

    @property
    def chosen_by(self) -> str:
        return f"cross-validation: {display.format_statistics(self.constants)}"

    def refit_on_design(self, design: Design) -> Self:
        if not self.can_refit_on_sample(design):
            design = self.search.find_best_design(design)[0]
        return self.from_design(design, self.search)

    def can_refit_on_sample(self, design: Design) -> bool:
        return design.variables is None  # the encoding is fixed, as in the bootstrap

    @property
    def inner_folds(self) -> Folds:
        return self.search.folds

    def with_inner_folds(self, folds: Folds) -> Self:
        return replace(self, search=replace(self.search, folds=folds))


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(display.Printable):
    table: pd.DataFrame  # every point tried
    fit: TunedFit

    @classmethod
    def from_search(cls, search: ConstantSearch, design: Design) -> Self:
        design, table = search.find_best_design(design)
        return cls(table, TunedFit.from_design(design, search))

    @property
    def best(self) -> dict[str, float]:
        return self.fit.constants

    @property
    def n_dropped(self) -> int:
        return self.fit.n_dropped

    @property
    def at_edge(self) -> list[str]:
        """The constants whose best value is at an end of those tried."""
        ranges = {name: (self.table[name].min(), self.table[name].max()) for name in self.best}
        return [
            name
            for name, (low, high) in ranges.items()
            if min(self.best[name] - low, high - self.best[name]) < 1e-4 * (high - low)
        ]

    @plot_method
    def plot(self, *, ax: AxesTarget = None) -> SingleAxes:
        """Draw the cross-validated error against the constants.

        Returns
        -------
        Axes

        Examples
        --------
        >>> prestige = lf.datasets.load("prestige")
        >>> ax = lf.tune("prestige ~ poly(income, k)", prestige, {"k": [1, 2, 3]}).plot()
        """
        return plot_tuning(self.table, self.best, self.fit.search.scorer.label, ax=ax)

    def describe(self) -> display.Summary:
        design, search = self.fit.design, self.fit.search
        facts = [
            *display.describe_data(design),
            f"cv_error is the {search.scorer.label} over {search.folds}.",
            f"Best of {len(self.table):,} points: {display.format_statistics(self.best)}.",
        ]
        notes = [
            f"The best {name} is at the edge of its range; try a wider one."
            for name in self.at_edge
        ]
        table = self.table.nsmallest(10, "cv_error")
        return display.Summary(display.format_title("tuning", design), facts, table, notes)
