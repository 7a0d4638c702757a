"""Several models, cross-validated on the same rows and the same folds."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components

from leanfit.data.building import build_held_out_design
from leanfit.data.folds import Folds
from leanfit.errors import InputError
from leanfit.families import GAUSSIAN
from leanfit.families.scorers import Scorer, make_scorer
from leanfit.fitting import display
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.metrics import compute_design_metrics
from leanfit.fitting.model import Model
from leanfit.fitting.plot_options import AxesTarget, PlotResult, plot_method, select_given_options
from leanfit.fitting.scoring import average_repeats
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import progress_bar
from leanfit.validation.cross_validation import CrossValidation, evaluate_model
lazy from leanfit.plots.validation import plot_comparison


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(display.Printable):
    results: dict[str, CrossValidation]
    notes: tuple[str, ...] = ()
    test_scores: pd.DataFrame | None = None  # a row for each model, from `test=`

    @property
    def models(self) -> dict[str, Model]:
        """Each model fitted to all the shared rows."""
        return {name: result.model for name, result in self.results.items()}

    @property
    def _first(self) -> CrossValidation:
        return next(iter(self.results.values()))

    @property
    def scorer(self) -> Scorer:
        return self._first.scorer

    @property
    def n_dropped(self) -> int:
        return self._first.n_dropped

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model. `difference` is its error less the best's, paired by fold."""
        columns = ["error", "adjusted", "se", "r2"]
        rows = [[getattr(result, key) for key in columns] for result in self.results.values()]
        best_index, differences = list(self.results).index(self.best), []
        for repeat in zip(*(result.fold_losses for result in self.results.values()), strict=True):
            losses = np.hstack([means for means, _ in repeat])
            differences.append((losses - losses[:, [best_index]], repeat[0][1]))
        paired = average_repeats(differences)
        table = pd.DataFrame(rows, list(self.results), columns)
        table = table.assign(difference=paired.error, difference_se=paired.se)
        return table if self.test_scores is None else table.join(self.test_scores)

    @property
    def best(self) -> str:
        """The name of the model with the least error."""
        return min(self.results, key=lambda name: self.results[name].error)

    @property
    def wins(self) -> pd.DataFrame:
        """The share of repeats in which the row's model beats the column's.

        It measures the noise of the fold assignment alone, and is not a probability that the model
        is better. For that question, see `difference_se` in `table`.
        """
        errors = np.array([result.errors for result in self.results.values()])
        shares = (errors[:, None] < errors * (1 - 1e-12)).mean(axis=2)
        return pd.DataFrame(shares, list(self.results), list(self.results))

    @property
    def coefs(self) -> pd.DataFrame:
        """A column for each linear model; NaN where its formula lacks the row's column."""
        fits = {
            name: model.flat_coef
            for name, model in self.models.items()
            if isinstance(model, LinearModel)
        }
        return pd.concat(fits, axis=1, sort=False) if fits else pd.DataFrame()

    @property
    def predictions(self) -> pd.DataFrame:
        """Held-out predictions for the shared rows, a column for each model.

        With several classes or responses, the rows are repeated for each, as the outer index level.
        """
        design = self._first.model.design
        values = np.stack([result.predictions for result in self.results.values()], axis=-1)
        frames = [
            pd.DataFrame(part, design.source.index, list(self.results)).iloc[design.positions]
            for part in values.reshape(len(values), -1, len(self.results)).swapaxes(0, 1)
        ]
        names = design.encoding.output_names
        return pd.concat(frames, keys=names) if names else frames[0]

    @property
    def correlations(self) -> pd.DataFrame:
        return self.predictions.corr()

    @plot_method
    def plot(
        self,
        kind: str = "error",
        *,
        most: int | None = None,
        standardize: bool | None = None,
        ax: AxesTarget = None,
    ) -> PlotResult:
        """Draw the models' errors, coefficients or held-out predictions.

        Parameters
        ----------
        kind : {"error", "coef", "predictions"}, default "error"
            What to draw.

        Returns
        -------
        Axes, or an array of them for a plot with panels

        Examples
        --------
        >>> hitters = lf.datasets.load("hitters")
        >>> fits = {name: lf.ols(f"Salary ~ {name}", hitters) for name in ("Hits", "Runs")}
        >>> ax = lf.compare(fits, hitters).plot()
        """
        return plot_comparison(self, kind, **select_given_options(Comparison.plot, locals()))

    def describe(self) -> display.Summary:
        first = self._first
        facts = [
            *display.describe_data(first.model.design),
            f"Error is measured by {first.scorer.label} over {first.folds}.",
            f"difference is the error less that of {self.best!r}, paired by fold.",
        ]
        table = self.table.sort_values("error", kind="stable")
        notes = (*self.notes, *first.notes)
        return display.Summary(f"Comparison of {len(table)} models", facts, table, notes)


def compare_models(models: dict[str, Model], folds: Folds, loss: str | None) -> Comparison:
    models = _refit_with_shared_sampling(_refit_on_shared_rows(models))
    first, *others = (model.design for model in models.values())
    has_same_family = all(design.family == first.family for design in others)
    if first.family.is_survival:
        if not has_same_family and loss != "concordance":
            raise InputError(
                "The models differ in `ties=`, so their deviances are not on one scale. Use one "
                "method for ties, or pass `loss='concordance'`."
            )
    elif not has_same_family:  # deviances of different families are not on one scale
        loss = make_scorer(loss, GAUSSIAN).name
    has_same_weights = all(np.array_equal(design.weights, first.weights) for design in others)
    repeats, results = first.draw_repeats(folds), {}
    with progress_bar("Comparing", len(models)) as advance:
        for name, model in models.items():
            weights = model.design.weights if has_same_weights else np.ones(model.n)
            scorer = make_scorer(loss, model.design.family)
            results[name] = evaluate_model(model, folds, repeats, scorer, weights)
            advance(1)
    note = "The models weight the rows differently, so every row counts equally in the error."
    return Comparison(results, () if has_same_weights else (note,))


def add_test_scores(comparison: Comparison, test: Any) -> Comparison:
    """Score the models, as fitted to the shared rows, on the test rows that they all can use."""
    designs, predictions = {}, {}
    for name, model in comparison.models.items():
        designs[name] = build_held_out_design(
            replace(model.design, encoding=model.prediction_encoding), test
        )
        features = test[0] if model.encoding.formula.response is None else test
        predictions[name] = model.predict(features, kind="link")
    shared = reduce(np.intersect1d, (design.positions for design in designs.values()))
    if not len(shared):
        raise InputError("No row of `test=` is complete for all the models.")
    first, *others = parts = [
        d.take(d.positions.searchsorted(shared), d.encoding) for d in designs.values()
    ]
    has_same_weights = all(np.array_equal(part.weights, first.weights) for part in others)
    weights, rows = first.weights if has_same_weights else np.ones(first.n), []
    for (name, result), part in zip(comparison.results.items(), parts, strict=True):
        eta = predictions[name][shared]
        metrics = compute_design_metrics(replace(part, weights=weights, offset=None), eta)
        error = result.scorer.score_fold(part.y, eta[:, None], weights)[0]
        rows.append([error, metrics.get("r2", np.nan)])
    scores = pd.DataFrame(rows, list(designs), ["test_error", "test_r2"])
    note = f"The test scores use {first.n:,} of {first.source.input_row_count:,} test rows."
    return replace(comparison, notes=(*comparison.notes, note), test_scores=scores)


def _refit_on_shared_rows(models: dict[str, Model]) -> dict[str, Model]:
    sources = [model.design.source for model in models.values()]
    if len({source.input_row_count for source in sources}) > 1:
        raise InputError("The models were fitted to different rows; pass the data to compare on.")
    shared = reduce(np.intersect1d, (model.design.positions for model in models.values()))
    if len(shared) < 2:
        raise InputError(f"Only {len(shared)} rows are complete for all the models.")
    result: dict[str, Model] = {}
    for name, model in models.items():
        if model.n > len(shared):
            design = model.design.take(model.design.positions.searchsorted(shared))
            source = replace(design.source, n_dropped=design.n_dropped + model.n - len(shared))
            model = model.refit_on_design(replace(design, source=source, is_resampled=False))
        result[name] = model
        other, first = next(iter(result.items()))
        y, first_y = model.design.y, first.design.y
        if y.shape != first_y.shape or not np.allclose(y, first_y, 1e-12, 0):
            responses = [m.encoding.formula.response or "y" for m in (first, model)]
            if first.encoding.formula.strata != model.encoding.formula.strata:
                raise InputError(
                    f"{other!r} and {name!r} have different strata, so their risk sets differ and "
                    "their errors cannot be ranked. Give them the same strata()."
                )
            raise InputError(
                f"{other!r} and {name!r} have different responses ({' and '.join(responses)}), so "
                "their errors are not on one scale and cannot be ranked."
            )
    return result


def _refit_with_shared_sampling(models: dict[str, Model]) -> dict[str, Model]:
    """What one model declares about the rows holds for all, in their inner folds too."""
    designs = [model.design for model in models.values()]
    first = designs[0]
    if not all(_are_equal(design.frequencies, first.frequencies) for design in designs):
        raise InputError(
            "The models have different frequency weights, so they describe different data. Pass "
            "the data with `weights=` and `weight_type=`, which then hold for all."
        )
    times = [design.times for design in designs if design.times is not None]
    if not all(np.array_equal(values, times[0]) for values in times):
        raise InputError("The models have different time orders. Pass one as `time_order=`.")
    clusterings = [design.clusters for design in designs if design.clusters is not None]
    clusters = reduce(_merge_clusters, clusterings) if clusterings else None
    result = {}
    for name, model in models.items():
        design, arguments = model.design, {}
        if times and design.times is None:
            arguments["time_order"] = design.expand_to_input_rows(times[0])
        if clusters is not None and (
            design.clusters is None or design.clusters.max() > clusters.max()
        ):
            arguments["cluster"] = design.expand_to_input_rows(clusters)
        result[name] = model.refit_with_options(design.source.options.with_arguments(arguments))
    return result


def _are_equal(first: Array | None, second: Array | None) -> bool:
    return first is second if first is None or second is None else np.array_equal(first, second)


def _merge_clusters(first: Array, second: Array) -> Array:
    """The smallest clusters that keep both kinds whole."""
    node_count = first.max() + second.max() + 2
    edges = (first, second + first.max() + 1)
    graph = sparse.coo_array((np.ones(len(first)), edges), (node_count, node_count))
    count, labels = connected_components(graph, directed=False)
    if count < 2:
        raise InputError(
            "The models have crossed clusters, so no folds keep them all whole. Pass one as "
            "`cluster=`."
        )
    return np.asarray(labels[first])
