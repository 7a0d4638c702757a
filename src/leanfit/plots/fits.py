"""Plots of one Fit: its residuals, calibration and coefficients, and its position on its Path."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from leanfit.errors import InputError
from leanfit.fitting.classification import compute_wilson_interval
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.model import Model
from leanfit.fitting.plot_options import AxesTarget, PlotResult
from leanfit.plots import canvas
from leanfit.plots.coefficients import plot_coefficients
from leanfit.plots.dispatch import PlotFunctions, dispatch_plot, get_option_names
from leanfit.plots.labels import label_points
from leanfit.plots.names import truncate_name
from leanfit.plots.outputs import plot_each_output
from leanfit.plots.path_axis import get_full_path
from leanfit.plots.paths import get_path_plots
from leanfit.runtime.arrays import Array
lazy from leanfit.plots.survival import SURVIVAL_PLOTS

_LABELED_ROW_COUNT = 3


def plot_fit(fit: LinearModel, kind: str | None = None, **options: Any) -> PlotResult:
    """Draw "residuals", "qq", "calibration" or "coef"; or mark the Fit on a plot of its Path."""
    path_plots = {name: _adapt_path_plot(plot) for name, plot in get_path_plots(fit.path).items()}
    path_plots["path"] = path_plots.pop("coef")
    if fit.design.family.is_survival:
        return dispatch_plot(
            SURVIVAL_PLOTS | {"coef": _plot_coefficients} | path_plots, kind, fit, options
        )
    return dispatch_plot(FIT_PLOTS | path_plots, kind, fit, options)


def _adapt_path_plot(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def plot_on_path(fit: LinearModel, **options: Any) -> Any:
        if "chosen" in get_option_names(function):
            options.setdefault("chosen", fit)
        return function(get_full_path(fit), **options)

    return plot_on_path


def _plot_coefficients(
    fit: LinearModel, *, standardize: bool = True, most: int = 25, ax: AxesTarget = None
) -> Axes:
    return plot_coefficients({fit.spec.method.name: fit}, standardize=standardize, most=most, ax=ax)


def _compute_residuals(model: Model) -> tuple[Array, Array, str]:
    """The fitted values, the weighted deviance residuals, and the residuals' axis label."""
    design, family = model.design, model.design.family
    if not design.sample.in_memory:
        raise InputError("Residuals need the rows in memory, but only their moments were kept.")
    design.check_unchanged()
    eta = model.predict_design(design)
    family = family.fit_parameters(design.y, eta, design.weights)
    fitted = family.apply_inverse_link(eta)
    deviances = np.maximum(design.weights * family.compute_unit_deviance(design.y, eta), 0)
    label = "residual" if family.is_least_squares else "deviance residual"
    if design.source.weights is not None:
        label = f"weighted {label}"
    return fitted, np.sign(design.y - fitted) * np.sqrt(deviances), canvas.capitalize_first(label)


def plot_residuals(model: Model, *, ax: AxesTarget = None) -> Axes:
    """Residuals against fitted values, with binned means and the largest labeled by row."""
    (fitted, residuals, label), design = _compute_residuals(model), model.design
    ax = canvas.make_axes(ax)
    canvas.draw_scatter(ax, fitted, residuals)
    ax.axhline(0, color=canvas.GRAY, lw=0.8)
    # Deviance residuals do not have mean zero, so their binned means would suggest a bias.
    if design.family.is_least_squares and len(fitted) >= 40 and np.ptp(fitted):
        bins = _bin_by_quantile(fitted)
        means = [[values[rows].mean() for rows in bins] for values in (fitted, residuals)]
        canvas.add_legend(ax, {"Local mean": ax.plot(*means, color=canvas.RED, lw=1.4)[0]})
    outliers = canvas.find_largest(np.abs(residuals), _LABELED_ROW_COUNT)
    positions, index = design.positions[outliers], design.source.index
    names = [truncate_name(row, 16) for row in (positions if index is None else index[positions])]
    label_points(ax, names, fitted[outliers], residuals[outliers])
    canvas.set_labels(ax, "Residuals", f"Fitted {_get_response_label(model)}", label)
    return ax


def _plot_calibration(fit: LinearModel, *, ax: AxesTarget = None) -> Axes:
    """The mean response against the mean fitted value, in quantile bins of the latter."""
    fitted, design, points = _compute_residuals(fit)[0], fit.design, []
    for rows in _bin_by_quantile(fitted):
        weights, y = design.weights[rows] / design.weights[rows].sum(), design.y[rows]
        mean = weights @ y
        if design.family.is_categorical:
            trial_counts = 1 if design.trial_counts is None else design.trial_counts[rows]
            lower, upper = compute_wilson_interval(mean, 1 / (weights / trial_counts @ weights), 1)
        else:
            lower, upper = mean + np.array([-1, 1]) * np.linalg.norm(weights * (y - mean))
        points.append((weights @ fitted[rows], mean, mean - lower, upper - mean))
    ax, (x, means, *margins) = canvas.make_axes(ax, (7, 4.8)), np.transpose(points)
    bars = ax.errorbar(x, means, np.abs(margins), elinewidth=1, ms=4, **canvas.get_marker_style(0))
    line = ax.axline((x[0], x[0]), slope=1, color=canvas.RED, lw=1)
    limits = [*ax.get_xlim(), *ax.get_ylim()]
    ax.set(xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits)))
    canvas.set_labels(
        ax,
        "Calibration on the training rows",
        f"Mean fitted {_get_response_label(fit)}",
        f"Observed {_get_response_label(fit, 'proportion')}",
    )
    entries: canvas.LegendEntries = {"Bin of rows, ± one se": bars, "Perfect calibration": line}
    canvas.add_legend(ax, entries, outside=True)
    return ax


def _bin_by_quantile(values: Array) -> list[Array]:
    """The row indices of up to 12 bins, in ascending order. Tied values share a bin."""
    bin_count = np.clip(len(values) // 20 + 1, 3, 12)
    bins = np.quantile(values, np.arange(1, bin_count) / bin_count).searchsorted(values)
    return [np.flatnonzero(bins == index) for index in np.unique(bins)]


def _get_response_label(model: Model, class_measure: str = "probability") -> str:
    encoding = model.design.encoding
    name = truncate_name(encoding.formula.response or "y")
    if encoding.classes:
        return f"{class_measure} of {name} = {truncate_name(encoding.classes[-1], 16)}"
    return name


def plot_qq(model: Model, *, ax: AxesTarget = None) -> Axes:
    """The residuals against normal quantiles, with the line through their quartiles."""
    _, residuals, label = _compute_residuals(model)
    ax, n, title = canvas.make_axes(ax), len(residuals), "Normal Q–Q plot"
    canvas.draw_scatter(ax, special.ndtri((np.arange(n) + 0.5) / n), np.sort(residuals))
    if model.design.family.is_categorical:
        title += ": residuals of classes are not normal, even in a correct model"
    else:
        quartiles = np.array([0.25, 0.75])
        low, high = zip(special.ndtri(quartiles), np.quantile(residuals, quartiles), strict=True)
        ax.axline(low, high, color=canvas.RED, lw=1)
    canvas.set_labels(ax, title, "Normal quantile", label)
    return ax


FIT_PLOTS: PlotFunctions = {
    "residuals": plot_each_output(plot_residuals),
    "qq": plot_each_output(plot_qq),
    "calibration": plot_each_output(_plot_calibration),
    "coef": _plot_coefficients,
}
