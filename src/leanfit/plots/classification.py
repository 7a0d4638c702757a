"""Plots of held-out class probabilities."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from leanfit.fitting.classification import ClassPredictions
from leanfit.fitting.plot_options import AxesTarget, PlotResult
from leanfit.plots import canvas
from leanfit.plots.dispatch import PlotFunctions, dispatch_plot
from leanfit.plots.names import shorten_names

_SIZE = (7.0, 4.8)
_MAX_ANNOTATED_CLASSES = 12


def plot_class_predictions(
    predictions: ClassPredictions, kind: str | None = None, **options: Any
) -> PlotResult:
    """Draw "roc", "calibration" or "confusion"."""
    functions: PlotFunctions = {
        "roc": _plot_roc,
        "calibration": _plot_calibration,
        "confusion": _plot_confusion,
    }
    return dispatch_plot(functions, kind, predictions, options)


def _make_unit_square(ax: AxesTarget, diagonal_label: str) -> tuple[Axes, canvas.LegendEntries]:
    ax = canvas.make_axes(ax, _SIZE)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    (diagonal,) = ax.plot([0, 1], [0, 1], color=canvas.GRAY, lw=0.8)
    return ax, {diagonal_label: diagonal}


def _plot_roc(predictions: ClassPredictions, *, ax: AxesTarget = None) -> Axes:
    ax, entries = _make_unit_square(ax, "Chance")
    curves = predictions.compute_roc_curve().groupby("class", sort=False)
    for index, (label, curve) in enumerate(curves):
        x, y = curve["false_positive_rate"], curve["true_positive_rate"]
        (line,) = ax.plot(x, y, lw=1.4, **canvas.get_line_style(index))
        entries[f"{label}: AUC {np.trapezoid(y, x):.3f}"] = line
    canvas.set_labels(ax, "ROC curve of the held-out rows", "1 − specificity", "Sensitivity")
    canvas.add_legend(ax, entries, outside=True)
    return ax


def _plot_calibration(
    predictions: ClassPredictions, *, bin_count: int = 10, ax: AxesTarget = None
) -> Axes:
    table = predictions.compute_calibration_curve(bin_count)
    ax, entries = _make_unit_square(ax, "Perfect calibration")
    for index, (label, curve) in enumerate(table.groupby("class", sort=False)):
        x, y = curve["predicted"], curve["observed"]
        margins = [y - curve["lower"], curve["upper"] - y]
        entries[f"{label}, with 95% interval"] = ax.errorbar(
            x, y, margins, elinewidth=1, ms=4, **canvas.get_marker_style(index)
        )
    limit = table[["predicted", "upper"]].to_numpy().max()  # a rare event needs a smaller range
    ax.set(xlim=(-0.02 * limit, 1.02 * limit), ylim=(-0.02 * limit, 1.02 * limit))
    canvas.set_labels(
        ax, "Calibration on the held-out rows", "Mean predicted probability", "Observed proportion"
    )
    canvas.add_legend(ax, entries, outside=True)
    return ax


def _plot_confusion(
    predictions: ClassPredictions, *, threshold: float | None = None, ax: AxesTarget = None
) -> Axes:
    """The color is the proportion of the observed class."""
    counts = predictions.compute_confusion_table(threshold).to_numpy()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    ax, names = canvas.make_axes(ax, (5.6, 5)), shorten_names(predictions.classes)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ax.set_xticks(range(len(names)), names, rotation=30, ha="right", **canvas.PLAIN_TEXT)
    ax.set_yticks(range(len(names)), names, **canvas.PLAIN_TEXT)
    if len(names) <= _MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if shares[row, column] > 0.55 else "black"
            ax.text(column, row, f"{round(count, 1):,.10g}", ha="center", va="center", color=color)
    canvas.set_labels(ax, "Classes of the held-out rows", "Predicted", "Observed")
    return ax
