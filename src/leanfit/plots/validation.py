"""Plots of comparisons, tuning grids and bootstraps."""

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from leanfit.data.types import Features
from leanfit.errors import InputError, check_count
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.plot_options import AxesTarget, PlotResult
from leanfit.plots import canvas
from leanfit.plots.coefficients import plot_coefficients
from leanfit.plots.dispatch import PlotFunctions, dispatch_plot, plot_function
from leanfit.plots.names import shorten_names
from leanfit.plots.prediction_error import draw_error_bars, mark_best
from leanfit.plots.protocols import BootstrapLike, ComparisonLike
from leanfit.runtime.arrays import Array

_MAX_CURVES = 8
_MAX_PAIR_PLOT_ROWS = 2000


def plot_comparison(
    comparison: ComparisonLike, kind: str | None = None, **options: Any
) -> PlotResult:
    """Draw "error", "coef" or "predictions"."""
    functions: PlotFunctions = {
        "error": _plot_errors,
        "coef": _plot_coefficients,
        "predictions": _plot_predictions,
    }
    return dispatch_plot(functions, kind, comparison, options)


def plot_bootstrap(bootstrap: BootstrapLike, kind: str | None = None, **options: Any) -> PlotResult:
    """Draw "selection" or "variance"."""
    return dispatch_plot(
        {"selection": _plot_selection_frequency, "variance": _plot_prediction_variance},
        kind,
        bootstrap,
        options,
    )


def _plot_errors(comparison: ComparisonLike, *, ax: AxesTarget = None) -> Axes:
    table = comparison.table.sort_values("error", kind="stable")
    error, se = table["error"].to_numpy(), table["se"].to_numpy()
    ax = canvas.make_row_axes(ax, table.index, 0.28)
    band = ax.axvspan(error[0], error[0] + se[0], color=canvas.BLUE, alpha=0.12, lw=0)
    bars = ax.errorbar(
        error, range(len(table)), xerr=se, elinewidth=1.2, **canvas.get_marker_style(0)
    )
    if canvas.needs_log_scale(error, 10):
        ax.set_xscale("log")
    else:
        ax.locator_params(axis="x", nbins=6)
    loss = comparison.scorer.label
    canvas.set_labels(ax, "Cross-validated error", canvas.capitalize_first(loss))
    canvas.add_legend(ax, {"Error ± one se": bars, "Within one se of the best": band}, outside=True)
    return ax


def _plot_coefficients(
    comparison: ComparisonLike, *, standardize: bool = True, most: int = 25, ax: AxesTarget = None
) -> Axes:
    fits = {
        name: model for name, model in comparison.models.items() if isinstance(model, LinearModel)
    }
    return plot_coefficients(fits, standardize=standardize, most=most, ax=ax)


def _plot_predictions(comparison: ComparisonLike, *, most: int = 8, ax: AxesTarget = None) -> Array:
    """A scatterplot matrix of the `most` best models' held-out predictions, with correlations."""
    best = comparison.table["error"].nsmallest(check_count("most", most, 1)).index
    table = comparison.predictions.dropna().loc[:, lambda frame: frame.columns.isin(best)]
    k, correlations = table.shape[1], table.corr().to_numpy()
    values = table.to_numpy()[:: math.ceil(len(table) / _MAX_PAIR_PLOT_ROWS)].T
    axes = canvas.make_panels(ax, k * k, k, (max(k, 5) + 0.4,) * 2).reshape(k, k)
    # Each model has its own range, so that one unstable model does not compress the others.
    margins, names = 0.05 * np.ptp(values, axis=1), shorten_names(table.columns)
    margins[margins == 0] = 1
    limits = np.column_stack([values.min(axis=1) - margins, values.max(axis=1) + margins])
    for (row, column), panel in np.ndenumerate(axes):
        if row > column:
            panel.plot(limits[row], limits[row], color=canvas.GRAY, lw=0.6)
            canvas.draw_scatter(panel, values[column], values[row], size=7)
            panel.set(xlim=limits[column], ylim=limits[row])
            for axis, outer in ((panel.xaxis, row == k - 1), (panel.yaxis, column == 0)):
                axis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5]) if outer else NullLocator())
            if np.abs(limits).max() >= 1e4:  # such labels are wider than their spacing
                panel.tick_params(axis="x", labelrotation=30)
            continue
        panel.set_axis_off()
        label = textwrap.fill(names[row], 12)
        if row < column:
            r = correlations[row, column]
            label = "constant" if np.isnan(r) else f"r = {r:.3f}"
        weight = "bold" if row == column else "normal"
        panel.text(
            0.5, 0.5, label, ha="center", va="center", size=9, weight=weight, **canvas.PLAIN_TEXT
        )
    canvas.set_labels(axes[0, 0], "Held-out predictions")
    return axes


@plot_function
def plot_tuning(
    table: pd.DataFrame, best: dict[str, float], loss: str, *, ax: AxesTarget = None
) -> Axes:
    """Draw the error along the constant with the most values: as curves, or as a color map."""
    first, *rest = sorted(best, key=lambda name: -table[name].nunique())
    groups = list(table.sort_values(first).groupby(rest or np.zeros(len(table))))
    ax, entries = canvas.make_axes(ax), canvas.LegendEntries()
    label = f"Cross-validated {loss}"
    if len(groups) > _MAX_CURVES:
        points = table.sort_values("cv_error", ascending=False)  # the least error is drawn last
        dots = ax.scatter(points[first], points[rest[0]], 60, points["cv_error"], cmap="viridis_r")
        ax.figure.colorbar(dots, ax=ax).set_label(label, fontsize=canvas.FONT_SIZE + 1)
        ax.margins(y=0.15)  # space for the legend
        best_y, label = best[rest[0]], rest[0]
    else:
        best_y = table["cv_error"].min()
        for index, (_, part) in enumerate(groups):
            x, error, se = part[[first, "cv_error", "cv_se"]].to_numpy().T
            if error.min() == best_y:
                draw_error_bars(ax, x, error, se, index)
            (line,) = ax.plot(x, error, marker=".", lw=1.2, **canvas.get_line_style(index))
            if rest:
                entries[_format_constants(part[rest].iloc[0].to_dict())] = line
    entries[f"Best: {_format_constants(best)}"] = mark_best(ax, best[first], best_y)
    if canvas.needs_log_scale(table[first], 300):
        ax.set_xscale("log")
    canvas.set_labels(ax, "Tuning", first, label)
    canvas.add_legend(ax, entries)
    return ax


def _format_constants(values: dict[Any, float]) -> str:
    return ", ".join(f"{name} = {value:.3g}" for name, value in values.items())


def _plot_selection_frequency(
    bootstrap: BootstrapLike, *, most: int = 30, ax: AxesTarget = None
) -> Axes:
    frequencies = bootstrap.selection_frequency
    shown = canvas.find_largest(frequencies.to_numpy(), check_count("most", most, 1))
    ax, entries = canvas.make_row_axes(ax, frequencies.index[shown], 0.22), {}
    is_selected = np.isin(shown, bootstrap.fit.columns)
    for name, members, color in (
        ("In", is_selected, canvas.BLUE),
        ("Not in", ~is_selected, canvas.LIGHT_GRAY),
    ):
        if members.any():
            lengths = frequencies.to_numpy()[shown[members]]
            entries[f"{name} the model"] = ax.barh(
                np.flatnonzero(members), lengths, 0.7, color=color
            )
    ax.set_xlim(0, 1)
    count_suffix = canvas.format_shown_count(
        len(shown), np.count_nonzero(frequencies), "most frequent"
    )
    title = f"{bootstrap.fit.spec.method.name}: selection frequency{count_suffix}"
    canvas.set_labels(ax, title, f"Proportion of {len(bootstrap.coefs):,} bootstrap draws")
    canvas.add_legend(ax, entries, outside=True)
    return ax


def _plot_prediction_variance(
    bootstrap: BootstrapLike,
    *,
    new: Features | None = None,
    against: BootstrapLike | None = None,
    ax: AxesTarget = None,
) -> Axes:
    """Each row's prediction variance against that of least squares, on the same draws."""
    fit = bootstrap.fit
    if against is None and fit.design.family.is_least_squares:
        against = bootstrap.resample_least_squares()
    if not isinstance(against, BootstrapLike):
        raise InputError(
            "Pass another Fit's bootstrap as `against=`. The default, least squares, applies "
            "only to squared error."
        )
    x, y = against.prediction_variance(new), bootstrap.prediction_variance(new)
    if x.shape != y.shape:
        raise InputError("The two models were fitted to different rows; pass rows as `new=`.")
    x, y = x[np.isfinite(x + y)], y[np.isfinite(x + y)]
    ax = canvas.make_axes(ax, (5.6, 5))
    canvas.draw_scatter(ax, x, y)
    ends = min(x.min(), y.min()), max(x.max(), y.max())
    (line,) = ax.plot(ends, ends, color=canvas.RED, lw=1)
    if canvas.needs_log_scale(ends, 30):
        ax.set(xscale="log", yscale="log")
    names = [canvas.capitalize_first(item.fit.spec.method.name) for item in (against, bootstrap)]
    canvas.set_labels(
        ax, f"Prediction variance: lower for {np.mean(y < x):.0%} of the rows", *names
    )
    canvas.add_legend(ax, {"Equal variance": line})
    return ax
