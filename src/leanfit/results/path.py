"""The Path: a method's candidate models, in a table."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.types import LabeledData
from leanfit.fitting import display
from leanfit.fitting.outputs import flatten_names, flatten_outputs
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.plot_options import (
    AxesTarget,
    ChosenModel,
    PlotResult,
    plot_method,
    select_given_options,
)
from leanfit.fitting.rules import find_selected_index, make_rule
from leanfit.fitting.spec import CV_RULES, SelectionRule
from leanfit.results.fit import Fit
from leanfit.results.least_squares import LeastSquaresFit
from leanfit.runtime.threads import execution_context
lazy from leanfit.plots.paths import plot_path

_PRINTED_ROW_COUNT = 12


class Path(CandidatePath, display.Printable):
    """A method's candidate models. `table` lists them, and `select` picks one.

    Examples
    --------
    >>> path = lf.lasso("Salary ~ .", lf.datasets.load("hitters"), lam=[100, 10, 1])
    >>> path.table["lam"].tolist()
    [100.0, 10.0, 1.0]
    """

    def __getattr__(self, name: str) -> Any:
        details = self.__dict__["candidates"].details if "candidates" in self.__dict__ else {}
        if name not in details:
            raise AttributeError(f"This Path has no attribute {name!r}. Did you select() a Fit?")
        return details[name](self.design) if callable(details[name]) else details[name]

    @cached_property
    def coefs(self) -> pd.DataFrame:
        """Each candidate's coefficients, in original units."""
        names = self.design.layout.columns
        matrix = flatten_outputs(self.candidates.coefs.to_dense(len(names)))
        columns = flatten_names(["Intercept", *names], self.encoding.output_names)
        return pd.DataFrame(matrix, columns=columns, copy=False)

    def select(
        self,
        rule: str | None = None,
        *,
        size: int | None = None,
        lam: float | None = None,
        components: int | None = None,
        index: int | None = None,
        validation: LabeledData | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
        relax: float | None = None,
    ) -> Fit:
        """Pick one candidate, by one rule. Ties go to the simpler model.

        Parameters
        ----------
        rule : {"cv", "1se", "aic", "aicc", "bic", "ebic", "cp", "adj_r2", "gcv"}, optional
            The criterion. The default is "cv" on a cross-validated Path.
        size, components, index : int, optional
            The number of columns, the number of components, or the row of `table`.
        lam : float, optional
            The penalty. One that is off the grid is solved, never interpolated.
        validation : table or (X, y), optional
            Held-out data, on which the least error wins.
        alpha, gamma, relax : float, optional
            Restrict the choice to one curve of the Path.

        Returns
        -------
        Fit

        Examples
        --------
        >>> path = lf.best_subsets("Salary ~ .", lf.datasets.load("hitters"))
        >>> path.select(size=2).selected
        ['Hits', 'CRBI']
        """
        keywords = {name: value for name, value in locals().items() if name not in ("self", "rule")}
        fit_class = Fit if self.spec.method.is_selective else LeastSquaresFit
        with execution_context():
            return fit_class.from_rule(self, make_rule(self, rule, keywords))

    @plot_method
    def plot(
        self,
        kind: str | None = None,
        *,
        x: str | None = None,
        chosen: ChosenModel = None,
        panels: bool | None = None,
        variables: str | Sequence[str] | None = None,
        most: int | None = None,
        standardize: bool | None = None,
        sizes: Sequence[int] | None = None,
        labels: bool | None = None,
        order: str | None = None,
        test: LabeledData | None = None,
        data: LabeledData | None = None,
        ax: AxesTarget = None,
    ) -> PlotResult:
        """Draw the path. Each kind takes some of the options; docs/plots.md lists them.

        Parameters
        ----------
        kind : str, optional
            "cv", "coef", "dots", "terms", "test", or a criterion such as "cp".

        Returns
        -------
        Axes, or an array of them for a plot with panels

        Examples
        --------
        >>> ax = lf.lasso("Salary ~ .", lf.datasets.load("hitters"), cv=5).plot("cv", x="df")
        """
        return plot_path(self, kind, **select_given_options(Path.plot, locals()))

    def describe(self) -> display.Summary:
        facts, chosen = display.describe_data(self.design), {}
        if self.cv:
            facts.append(f"cv_error is the {self.spec.scorer.label} over {self.spec.cv}.")
            chosen = {name: find_selected_index(self, SelectionRule(name)) for name in CV_RULES}
        rows = np.arange(len(self))
        if "lam" in self.candidates.columns and len(self) > 2 * _PRINTED_ROW_COUNT:
            spaced = np.linspace(0, len(self) - 1, _PRINTED_ROW_COUNT).round().astype(int)
            rows = np.union1d(spaced, np.array(list(chosen.values()), int))
            facts.append(f"{len(rows)} of {len(self):,} candidates are shown; .table has all.")
        columns: dict[str, Any] = {
            name: [values[row] for row in rows] for name, values in self.candidates.columns.items()
        }
        columns |= self.compute_criteria(rows)
        if self.cv:
            columns["cv_error"], columns["cv_se"] = self.cv.error[rows], self.cv.se[rows]
            columns["best"] = [" ".join(k for k in chosen if chosen[k] == row) for row in rows]
        names = [*self.spec.method.hyperparameters, "size", "rss", "bound", "deviance"]
        if not self.is_underdetermined:
            names += ["r2", "bic", "cp"] if "terms" in columns else ["r2", "bic"]
        names += ["cv_error", "cv_se", "best", "terms"]
        table = pd.DataFrame({name: columns[name] for name in names if name in columns}, rows)
        title = display.format_title(self.spec.method.name, self.design)
        return display.Summary(title, facts, table, self.notes)
