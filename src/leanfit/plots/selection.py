"""Stability paths and knockoff statistics."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from leanfit.errors import check_count
from leanfit.fitting.plot_options import AxesTarget
from leanfit.plots import canvas
from leanfit.plots.labels import label_line_ends

_MAX_UNNAMED_PATHS = 300


def plot_stability_paths(paths: pd.DataFrame, threshold: float, most: int, ax: AxesTarget) -> Axes:
    """One line for each term; those that end above the threshold are colored."""
    shares = np.vstack([np.zeros(paths.shape[1]), paths.to_numpy()])
    order = np.argsort(-shares[-1], kind="stable")[: np.count_nonzero(shares[-1])]
    named, unnamed = np.split(order, [check_count("most", most, 1)])
    ax = canvas.make_axes(ax)
    if len(unnamed):
        ax.plot(shares[:, unnamed[:_MAX_UNNAMED_PATHS]], color=canvas.GRAY, lw=0.5, alpha=0.4)
    colors = [
        canvas.get_color(rank) if shares[-1, term] >= threshold - 1e-12 else canvas.GRAY
        for rank, term in enumerate(named)
    ]
    for term, color in zip(named, colors, strict=True):
        ax.plot(shares[:, term], color=color, lw=1.4)
    line = ax.axhline(threshold, color=canvas.DARK_GRAY, lw=0.9, ls="--")
    ax.set(xlim=(0, len(paths)), ylim=(0, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ends = np.column_stack([np.full(len(named), len(paths)), shares[-1, named]])
    label_line_ends(ax, list(paths.columns[named]), ends, colors)
    canvas.set_labels(ax, "Stability paths", "Terms picked on each half", "Selection frequency")
    canvas.add_legend(ax, {f"Threshold {threshold:g}": line})
    return ax


def plot_knockoff_statistics(table: pd.DataFrame, most: int, ax: AxesTarget) -> Axes:
    order = canvas.find_largest(table["statistic"].abs().to_numpy(), check_count("most", most, 1))
    shown = table.iloc[order]
    ax, entries = canvas.make_row_axes(ax, shown.index, 0.22), {}
    is_selected = shown["selected"].to_numpy()
    groups = ("Selected", is_selected, canvas.BLUE), ("Not selected", ~is_selected, canvas.GRAY)
    for label, members, color in groups:
        if members.any():
            widths = shown["statistic"].to_numpy()[members]
            entries[label] = ax.barh(np.flatnonzero(members), widths, 0.7, color=color)
    ax.axvline(0, color=canvas.DARK_GRAY, lw=0.8)
    title = "Knockoff statistics" + canvas.format_shown_count(len(shown), len(table))
    canvas.set_labels(ax, title, "The term's importance minus its knockoff's")
    canvas.add_legend(ax, entries, outside=True)
    return ax
