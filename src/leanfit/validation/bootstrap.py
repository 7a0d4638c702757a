"""How much a Fit varies when its procedure is repeated on resampled rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leanfit.data.building import compute_total_offset
from leanfit.data.types import Features
from leanfit.errors import check_count
from leanfit.fitting import display
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.outputs import flatten_outputs
from leanfit.fitting.plot_options import AxesTarget, PlotResult, plot_method, select_given_options
from leanfit.fitting.spec import FitSpec
from leanfit.fitting.survival import center_coefficients
from leanfit.methods.least_squares import fit_least_squares
from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.threads import execution_context, parallel_map
from leanfit.solvers.coefficients import Coefficients
from leanfit.validation.held_out import make_batch_solver, map_adaptively
from leanfit.validation.resampling import Resampler
lazy from leanfit.plots.validation import plot_bootstrap

MAX_DRAW_COUNT = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(display.Printable):
    fit: LinearModel
    coefs: pd.DataFrame  # a row for each draw
    reselect: bool
    seed: int

    @property
    def n_dropped(self) -> int:
        return self.fit.n_dropped

    @property
    def vcov(self) -> pd.DataFrame:
        names = self.coefs.columns
        check_memory("The covariance", len(names), len(names))
        return pd.DataFrame(np.atleast_2d(np.cov(self.coefs.to_numpy().T)), names, names)

    @property
    def selection_frequency(self) -> pd.Series:
        """The share of draws in which each column is in the model."""
        frequencies = self._draws.is_nonzero.mean(axis=0)
        return pd.Series(frequencies, self.fit.design.layout.columns, name="selection_frequency")

    @property
    def term_selection_frequency(self) -> pd.Series:
        """The share of draws in which any of each term's columns is in the model."""
        layout = self.fit.design.layout
        is_selected = np.zeros((len(layout.terms), len(self.coefs)), bool)
        np.logical_or.at(is_selected, layout.term_indices, self._draws.is_nonzero.T)
        return pd.Series(is_selected.mean(axis=1), layout.terms, name="selection_frequency")

    @property
    def _draws(self) -> Coefficients:
        sample = self.fit.design.sample
        values = (
            self.coefs.to_numpy().reshape(-1, *sample.output_shape, 1 + sample.p).swapaxes(1, -1)
        )
        return Coefficients(values[:, 0], values[:, 1:], np.arange(sample.p))

    def prediction_variance(
        self, new: Features | None = None, offset: ArrayLike | None = None
    ) -> Array:
        """Compute the variance of each row's prediction over the draws.

        Parameters
        ----------
        new : table or array-like, optional
            The rows to predict; by default the training rows.
        offset : array-like, optional
            The offset of `new`, if the model's was not a column.

        Returns
        -------
        ndarray
            One value for each row given, which is NaN for a dropped row.

        Examples
        --------
        >>> fit = lf.ols("Salary ~ Hits", lf.datasets.load("hitters"))
        >>> fit.bootstrap(20).prediction_variance({"Hits": [50, 150]}).shape
        (2,)
        """
        design, draws = self.fit.design, center_coefficients(self.fit.design, self._draws)
        X, total_offset = design.X, design.offset
        rows, n = design.positions, design.source.input_row_count
        if new is not None:
            variables, n, X = self.fit.encode_rows(new, offset, encoding=design.encoding)
            rows, total_offset = (
                variables.positions,
                compute_total_offset(design.encoding, variables),
            )
        variance = np.full((n, *draws.output_shape), np.nan)
        block_height = max(2**20 // draws.intercepts.size, 1)
        for start in range(0, len(rows), block_height):
            block = slice(start, start + block_height)
            eta = (
                draws.predict(X[block]).T + (0 if total_offset is None else total_offset[block])
            ).T
            variance[rows[block]] = design.family.apply_inverse_link(eta).var(axis=1, ddof=1)
        return variance

    def resample_least_squares(self) -> Bootstrap:
        """The bootstrap of least squares on all the columns, with the same draws."""
        model = fit_least_squares(self.fit.design)
        return run_bootstrap(model, len(self.coefs), True, self.seed, None, None)

    @plot_method
    def plot(
        self,
        kind: str = "selection",
        *,
        most: int | None = None,
        new: Features | None = None,
        against: Bootstrap | None = None,
        ax: AxesTarget = None,
    ) -> PlotResult:
        """Draw the selection frequencies or the prediction variances.

        Parameters
        ----------
        kind : {"selection", "variance"}, default "selection"
            What to draw.

        Returns
        -------
        Axes, or an array of them for a plot with panels

        Examples
        --------
        >>> fit = lf.stepwise("Salary ~ .", lf.datasets.load("hitters")).select("bic")
        >>> ax = fit.bootstrap(20).plot(most=10)
        """
        return plot_bootstrap(self, kind, **select_given_options(Bootstrap.plot, locals()))

    def describe(self) -> display.Summary:
        design = self.fit.design
        selection_state = "repeated" if self.reselect else "held fixed"
        facts = [
            *display.describe_data(design),
            f"{len(self.coefs):,} draws, with the selection {selection_state}.",
        ]
        columns = {
            "coef": self.fit.flat_coef,
            "sd": self.coefs.std(),
            "selected": (self.coefs != 0).mean(),
        }
        table = pd.DataFrame(columns).query("selected > 0")
        return display.Summary(
            display.format_title(f"bootstrap of {self.fit.spec.method.name}", design), facts, table
        )


def run_bootstrap(
    fit: LinearModel, n: int, reselect: bool, seed: int, n_jobs: int | None, progress: bool | None
) -> Bootstrap:
    """Spline knots and other encodings stay as fitted, so that all draws share their columns."""
    n, rng = (
        check_count("n", n, 2, MAX_DRAW_COUNT),
        np.random.default_rng(check_count("seed", seed)),
    )
    with execution_context(n_jobs, progress):
        fit.design.require_rows()
        fit.design.check_unchanged()
        design, names = fit.design.with_fixed_encoding(), fit.flat_coef.index
        check_memory("The draws", n, len(names))
        model = fit
        if not reselect:
            method = fit.spec.method.fix_hyperparameters(fit.path.candidates, fit.index)
            model = LinearModel(fit.path, fit.index, FitSpec(method, fit.spec.scorer, fit.spec.cv))

        if model.spec.needs_folds or model.spec.method.has_inner_cv:
            design = design.expand_frequencies()  # so that inner folds can divide a row's copies
        resampler = Resampler(design, rng)

        def refit_on_counts(counts: Array) -> Array:
            refit = model.refit_on_design(resampler.build_design(counts))
            return np.asarray(
                flatten_outputs(refit.coefficients.to_dense(len(design.layout.columns)))[0]
            )

        def refit_batch(get_counts: Callable[[], Array]) -> Array:
            assert solver is not None
            counts = get_counts()
            coefs = solver.solve_batch(resampler.compute_weight_multipliers(counts))
            for draw in np.flatnonzero(np.isnan(coefs[:, 0])):
                coefs[draw] = refit_on_counts(counts[draw])
            return coefs

        batch_size = max(2**17 // max(design.n, len(names) ** 2), 1)
        batches = (
            resampler.draw_deferred_counts(min(batch_size, n - start))
            for start in range(0, n, batch_size)
        )
        if solver := make_batch_solver(model, design):
            coefs = parallel_map(
                refit_batch, batches, label="Bootstrapping", total=math.ceil(n / batch_size)
            )
        else:
            draws = chain.from_iterable(get_counts() for get_counts in batches)
            coefs = map_adaptively(refit_on_counts, draws, n, "Bootstrapping")
    return Bootstrap(fit, pd.DataFrame(np.vstack(coefs), columns=names), reselect, seed)
