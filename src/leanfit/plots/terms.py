"""A map of the terms in each model of a Path."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from leanfit.errors import check_choice, check_count
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.plot_options import AxesTarget, ChosenModel
from leanfit.plots import canvas, criteria, path_axis
from leanfit.runtime.arrays import Array

_AXIS_WIDTH_CHARACTERS = 66


def plot_terms(
    path: CandidatePath,
    *,
    order: str | None = None,
    sizes: Sequence[int] | None = None,
    chosen: ChosenModel = None,
    most: int = 40,
    ax: AxesTarget = None,
) -> Axes:
    """One column for each model, in table order or from best to worst by the criterion `order`."""
    fit, most = path_axis.resolve_chosen(path, chosen), check_count("most", most, 1)
    model_sizes = path.candidates.sizes
    if limits_size := sizes is None and order is None and "terms" in path.candidates.columns:
        # Larger models include nearly every term shown, and would compress the rest of the map.
        sizes = 0, max(model_sizes.min() + most, len(fit.columns) if fit else 0)
    rows = criteria.filter_by_size(path, sizes)
    if order is None:
        axis = path_axis.make_path_axis(path)
        values, label = axis.values, axis.display_name
    else:
        order = check_choice("order", order, criteria.CRITERION_LABELS)
        values = criteria.get_criterion_values(path, order)
        rows = criteria.sort_by_criterion(order, values, rows)
        label = f"{criteria.CRITERION_LABELS[order]}, from best to worst"
    if limits_size and len(rows) < len(path):
        low, high = model_sizes[rows].min(), model_sizes[rows].max()
        label += f"\nSizes {low} to {high} are shown, of up to {model_sizes.max()}"

    membership = _compute_membership(path)[:, rows]
    # Empty unless the chosen model is one of the columns of the map.
    chosen_column = np.flatnonzero(rows == fit.index) if fit and fit.path is path else rows[:0]
    counts, is_chosen = membership.sum(axis=1), membership[:, chosen_column].any(axis=1)
    shown = canvas.find_largest(counts + len(rows) * is_chosen, most)
    ax = canvas.make_row_axes(ax, [path.design.layout.terms[term] for term in shown], 0.2)
    ax.pcolormesh(
        np.arange(len(rows) + 1) - 0.5, np.arange(len(shown) + 1) - 0.5,
        membership[shown].astype(int), cmap=ListedColormap(["#F2F2F2", canvas.BLUE]), vmin=0,
        vmax=1, edgecolors="white" if len(rows) <= 80 else "none", linewidth=0.4,
    )  # fmt: skip
    _set_value_ticks(ax, values[rows], 3 if order is None and not axis.is_integer else 5)
    if order is None:
        _label_curves(ax, path, rows)
    if len(chosen_column):
        _mark_chosen_terms(ax, chosen_column[0], is_chosen[shown], int(is_chosen.sum()))
    title = f"{path.spec.method.name}: terms in each model"
    if len(shown) < np.count_nonzero(counts):
        title += f" ({len(shown):,} of {np.count_nonzero(counts):,} terms)"
    canvas.set_labels(ax, title, label)
    return ax


def _compute_membership(path: CandidatePath) -> Array:
    """A boolean matrix of terms by models."""
    layout, coefs = path.design.layout, path.candidates.coefs
    membership = np.zeros((len(layout.terms), len(path)), bool)
    models, columns = np.nonzero(coefs.is_nonzero)
    membership[layout.term_indices[coefs.support[columns]], models] = True
    return membership


def _set_value_ticks(ax: Axes, values: Array, digits: int) -> None:
    """One tick at the center of each run of equal values, thinned until the labels fit."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    centers = (starts + np.append(starts[1:], len(values)) - 1) / 2
    labels = [f"{value:.{digits}g}" for value in values[starts]]
    step = math.ceil(len(labels) * (max(map(len, labels)) + 1) / _AXIS_WIDTH_CHARACTERS)
    ax.set_xticks(centers[::step], labels[::step])


def _label_curves(ax: Axes, path: CandidatePath, rows: Array) -> None:
    """Separate the curves of a path that has several, and name them along the top."""
    centers = {}
    for label, members in path_axis.group_curves(path).items():
        if label and len(columns := np.flatnonzero(np.isin(rows, members))):
            centers[label] = columns.mean()
            ax.axvline(columns[0] - 0.5, color=canvas.DARK_GRAY, lw=1)
    if centers:
        fits = len(centers) * (max(map(len, centers)) + 2) <= _AXIS_WIDTH_CHARACTERS
        top = ax.secondary_xaxis("top")
        top.set_xticks(list(centers.values()), list(centers), rotation=0 if fits else 90)
        top.tick_params(labelsize=canvas.FONT_SIZE, length=0)
        top.spines["top"].set_visible(False)


def _mark_chosen_terms(ax: Axes, column: int, is_chosen: Array, total: int) -> None:
    """A dot on each of the model's terms. An outline would hide the cells of a narrow column."""
    rows = np.flatnonzero(is_chosen)
    line = ax.axvline(column, color=canvas.RED, lw=0.8, ls=":")
    (dots,) = ax.plot(np.full(len(rows), column), rows, "o", color=canvas.RED, mec="white", ms=6.5)
    count = f"{total:,}" if len(rows) == total else f"{len(rows):,} of {total:,} shown"
    canvas.add_legend(ax, {"Chosen model": line, f"Its terms ({count})": dots}, outside=True)
