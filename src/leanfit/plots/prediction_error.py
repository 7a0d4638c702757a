"""Prediction error along a Path."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from leanfit.data.types import LabeledData
from leanfit.errors import InputError
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.plot_options import AxesTarget, ChosenModel
from leanfit.fitting.rules import find_selected_index
from leanfit.fitting.scoring import score_sample
from leanfit.fitting.spec import SelectionRule
from leanfit.plots import canvas, path_axis
from leanfit.plots.path_axis import PathAxis
from leanfit.runtime.arrays import Array

_MAX_TOP_TICKS = 12


def plot_cv(
    path: CandidatePath, *, x: str | None = None, chosen: ChosenModel = False, ax: AxesTarget = None
) -> Axes:
    """The cross-validated error, with bars of one standard error."""
    if not path.cv:
        raise InputError("This plot needs cross-validation; make the path with `cv=10`.")
    axis, fit = path_axis.make_path_axis(path, x), path_axis.resolve_chosen(path, chosen)
    error, se, curves = path.cv.error, path.cv.se, path_axis.group_curves(path)
    best, simplest = (find_selected_index(path, SelectionRule(name)) for name in ("cv", "1se"))
    ax = canvas.make_axes(ax, (8.5 if len(curves) > 1 else 7, 4.2))
    entries = canvas.LegendEntries()
    axis.configure_axis(ax)
    for index, (curve, rows) in enumerate(curves.items()):
        rows = axis.sort_rows(rows)
        if best in rows:
            draw_error_bars(ax, axis.values[rows], error[rows], se[rows], index)
            _add_complexity_axis(ax, path, axis, rows, curve)
        rows = axis.sort_rows(path_axis.filter_best_per_size(path, rows))
        (line,) = ax.plot(axis.values[rows], error[rows], lw=1.2, **canvas.get_line_style(index))
        if curve:
            entries[curve] = line
    markers = ("Least error", best, "--"), ("Simplest within one se", simplest, ":")
    for label, row, linestyle in markers:
        label += "".join(f" ({curve})" for curve, rows in curves.items() if curve and row in rows)
        entries[label] = ax.axvline(axis.values[row], color=canvas.DARK_GRAY, lw=1, ls=linestyle)
    entries["Least error + one se"] = ax.axhline(error[best] + se[best], color=canvas.GRAY, lw=0.6)
    if fit:
        entries["Chosen"] = mark_chosen(ax, path_axis.get_position(fit, axis.name))
    if canvas.needs_log_scale(error, 30):
        ax.set_yscale("log")
    title = f"{path.spec.method.name}: cross-validation"
    canvas.set_labels(ax, title, axis.label, canvas.capitalize_first(path.spec.scorer.label))
    canvas.add_legend(ax, entries, outside=len(curves) > 1)
    return ax


def draw_error_bars(ax: Axes, x: Array, error: Array, se: Array, index: int = 0) -> None:
    ax.errorbar(
        x, error, se, ms=2.5 if len(x) > 40 else 4, ecolor=canvas.LIGHT_GRAY, elinewidth=1,
        zorder=1.5, **canvas.get_marker_style(index),
    )  # fmt: skip


def _add_complexity_axis(
    ax: Axes, path: CandidatePath, axis: PathAxis, rows: Array, curve: str
) -> None:
    """Model sizes along the top, or degrees of freedom if the method selects no columns."""
    sizes = path.candidates.sizes
    is_dense = len(set(sizes[rows]) - {0}) == 1 and len(rows) > 1
    if axis.name == "size" or (is_dense and not axis.is_log):
        return
    # Evenly spaced in display coordinates, whatever the scale.
    positions = ax.xaxis.get_transform().transform(axis.values[rows].astype(float))
    targets = np.linspace(positions.min(), positions.max(), _MAX_TOP_TICKS)
    rows = rows[np.unique(np.abs(positions - targets[:, None]).argmin(axis=1))]
    label, values = "Model size", sizes[rows]
    if is_dense:
        label, values = "Degrees of freedom", path.compute_criteria(rows)["df"].round(1)
    top = ax.secondary_xaxis("top")
    top.set_xticks(axis.values[rows], [f"{value:g}" for value in values])
    top.xaxis.set_minor_locator(NullLocator())
    top.set_xlabel(f"{label} at {curve}" if curve else label, fontsize=canvas.FONT_SIZE)
    top.tick_params(labelsize=canvas.FONT_SIZE, color=canvas.GRAY)
    top.spines["top"].set_visible(False)


def plot_test_error(
    path: CandidatePath,
    *,
    test: LabeledData | None = None,
    data: LabeledData | None = None,
    x: str | None = None,
    ax: AxesTarget = None,
) -> Axes:
    """The training error, the error on `test` (or `data`), and the cross-validated error."""
    test = data if test is None else test
    held_out = {} if test is None else {"Test": path.validation_error(test)}
    if path.cv:
        held_out["Cross-validated"] = path.cv.error
    if not held_out:
        raise InputError("Pass held-out data as `test=`, or make the path with `cv=10`.")
    axis, scorer = path_axis.make_path_axis(path, x), path.spec.scorer
    training = score_sample(path.design.sample, path.candidates.coefs, scorer)[0][0]
    ax, entries = canvas.make_axes(ax), canvas.LegendEntries()
    axis.configure_axis(ax)
    for index, (name, error) in enumerate(({"Training": training} | held_out).items()):
        for rows in path_axis.group_curves(path).values():
            rows = axis.sort_rows(path_axis.filter_best_per_size(path, rows))
            style, marker = canvas.get_line_style(index), "." if len(rows) < 60 else ""
            (entries[name],) = ax.plot(axis.values[rows], error[rows], marker=marker, **style)
    for error in held_out.values():
        best = np.nanargmin(error)
        entries["Least held-out error"] = mark_best(ax, axis.values[best], error[best])
    errors = np.concatenate(list(held_out.values()))
    if canvas.needs_log_scale(errors, 30):
        ax.set_yscale("log")
        finite = errors[np.isfinite(errors)]
        ax.set_ylim(max(training.min() / 2, finite.min() / 1e3), 2 * finite.max())
    title = f"{path.spec.method.name}: training and held-out error"
    canvas.set_labels(ax, title, axis.label, canvas.capitalize_first(scorer.label))
    canvas.add_legend(ax, entries)
    return ax


def mark_chosen(ax: Axes, x: float) -> Line2D:
    return ax.axvline(x, color=canvas.RED, alpha=0.3, lw=5, zorder=1)


def mark_best(ax: Axes, x: float, y: float) -> Line2D:
    return ax.plot(x, y, "o", ms=10, mfc="none", mec=canvas.DARK_GRAY, mew=1.2, zorder=4)[0]
