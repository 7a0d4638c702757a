"""Inclusion probabilities, and a map of the best models of an average."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from leanfit.errors import check_count
from leanfit.fitting.plot_options import AxesTarget, PlotResult
from leanfit.plots import canvas
from leanfit.plots.dispatch import PlotFunctions, dispatch_plot
from leanfit.plots.fits import FIT_PLOTS


class AverageLike(Protocol):
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def models(self) -> pd.DataFrame: ...


def plot_inclusion(average: AverageLike, *, most: int = 40, ax: AxesTarget = None) -> Axes:
    """One bar for each term; for a sample, with two Monte Carlo standard errors."""
    table = _select_terms(average, most)
    ax = canvas.make_row_axes(ax, table.index, 0.22)
    colors = np.where(table["inclusion"] > 0.5, canvas.BLUE, canvas.GRAY).tolist()
    errors = 2 * table["mc_se"].to_numpy() if "mc_se" in table else None
    ax.barh(np.arange(len(table)), table["inclusion"], 0.7, color=colors, xerr=errors)
    ax.axvline(0.5, color=canvas.DARK_GRAY, lw=0.8, ls=":")
    ax.set_xlim(0, 1)
    title = "Terms by weight" + canvas.format_shown_count(len(table), len(average.table))
    canvas.set_labels(ax, title, "Inclusion probability")
    return ax


def plot_best_models(average: AverageLike, *, most: int = 40, ax: AxesTarget = None) -> Axes:
    """One column for each of the best models, as wide as its weight relative to the best one's."""
    names, models = _select_terms(average, most).index, average.models
    ax = canvas.make_row_axes(ax, names, 0.22)
    widths = models["weight"].to_numpy()
    label = "Cumulative weight, from the best model"
    if not widths[0] > 0:
        widths, label = np.ones(len(models)), "Rank among the sampled models"
    membership = np.array([names.isin(terms) for terms in models["terms"]], int)
    edges = np.append(0, widths.cumsum())
    colors = ListedColormap(["#F2F2F2", canvas.BLUE])
    ax.pcolormesh(edges, np.arange(len(names) + 1) - 0.5, membership.T, cmap=colors, vmin=0, vmax=1)
    ax.vlines(edges[1:][widths > edges[-1] / 200], -0.5, len(names) - 0.5, color="white", lw=0.5)
    ax.hlines(np.arange(1, len(names)) - 0.5, 0, edges[-1], color="white", lw=0.5)
    canvas.set_labels(ax, f"Terms of the {len(models):,} best models", label)
    return ax


def _select_terms(average: AverageLike, most: int) -> pd.DataFrame:
    table = average.table.sort_values("inclusion", ascending=False, kind="stable")
    return table.head(check_count("most", most, 1))


def plot_average(average: AverageLike, kind: str | None, options: Mapping[str, Any]) -> PlotResult:
    plots: PlotFunctions = {"inclusion": plot_inclusion, "models": plot_best_models}
    return dispatch_plot(plots | FIT_PLOTS, kind, average, options)
