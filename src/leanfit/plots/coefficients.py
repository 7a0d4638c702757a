"""Dot plots of the coefficients of chosen models."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from leanfit.data.design import Design
from leanfit.errors import InputError, check_count
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.outputs import flatten_names
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.plot_options import AxesTarget, ChosenModel
from leanfit.plots import canvas
from leanfit.plots.path_axis import get_curve_settings, group_curves, resolve_chosen
from leanfit.solvers.coefficients import Coefficients


def get_coefficient_label(standardize: bool) -> str:
    return "Coefficient × sd of its column" if standardize else "Coefficient"


def get_slopes(fit: LinearModel, standardize: bool) -> pd.Series:
    """The nonzero coefficients, by column name."""
    slopes = tabulate_slopes(fit.design, fit.coefficients, standardize).iloc[0]
    return slopes[slopes != 0]


def tabulate_slopes(design: Design, coefs: Coefficients, standardize: bool) -> pd.DataFrame:
    """Models by the columns of the support, which are repeated for each class or response."""
    scale = design.sample.rms[coefs.support] if standardize else 1
    names = [design.layout.columns[j] for j in coefs.support]
    values = (coefs.slopes.swapaxes(1, -1) * scale).reshape(len(coefs), -1)
    return pd.DataFrame(values, columns=flatten_names(names, design.encoding.output_names))


def plot_coefficients(
    fits: Mapping[str, LinearModel],
    *,
    standardize: bool = True,
    most: int = 25,
    ax: AxesTarget = None,
) -> Axes:
    """One row for each column, with a marker for each Fit that includes it."""
    if not fits:
        raise InputError("None of these models has coefficients.")
    table = pd.DataFrame({name: get_slopes(fit, standardize) for name, fit in fits.items()})
    # Ranked mainly by the median, so that one unstable model does not decide what is shown.
    magnitudes = table.fillna(0).abs()
    magnitudes = (magnitudes / magnitudes.max()).dropna(axis=1)
    scores = (magnitudes.median(axis=1) + magnitudes.mean(axis=1) / 10).to_numpy(float)
    shown = table.iloc[canvas.find_largest(scores, check_count("most", most, 1))]
    ax = canvas.make_row_axes(ax, shown.index, 0.2 + 0.02 * len(fits), striped=True)
    offsets, entries = np.linspace(-0.42, 0.42, len(fits) + 2)[1:-1], canvas.LegendEntries()
    ax.axvline(0, color=canvas.GRAY, lw=0.8)
    for index, (name, values) in enumerate(shown.items()):
        rows, style = np.arange(len(shown)) + offsets[index], canvas.get_marker_style(index)
        (entries[str(name)],) = ax.plot(values.to_numpy(), rows, ms=4.5, **style)
    title = "Coefficients" if len(fits) > 1 else f"{next(iter(fits))}: coefficients"
    title += canvas.format_shown_count(len(shown), len(table))
    canvas.set_labels(ax, title, get_coefficient_label(standardize))
    if len(fits) > 1:
        canvas.add_legend(ax, entries, outside=True)
    return ax


def plot_coefficients_by_curve(
    path: CandidatePath,
    *,
    chosen: ChosenModel = "cv",
    standardize: bool = True,
    most: int = 25,
    ax: AxesTarget = None,
) -> Axes:
    """The model that the rule `chosen` selects on each curve of the path."""
    fits = {
        label or path.spec.method.name: fit
        for label, rows in group_curves(path).items()
        if (fit := resolve_chosen(path, chosen, **get_curve_settings(path, rows[0])))
    }
    return plot_coefficients(fits, standardize=standardize, most=most, ax=ax)
