"""Plots of a loess fit: its curve, and the criterion against the span."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from leanfit.errors import InputError, check_choice, check_number
from leanfit.fitting.plot_options import AxesTarget, PlotResult
from leanfit.methods.loess import extract_predictors
from leanfit.methods.loess_model import LoessModel
from leanfit.plots import canvas
from leanfit.plots.dispatch import PlotFunctions, dispatch_plot
from leanfit.plots.fits import plot_qq, plot_residuals
from leanfit.plots.names import truncate_name
from leanfit.plots.prediction_error import draw_error_bars, mark_best
from leanfit.runtime.arrays import Array

_CRITERION_LABELS = {"cv": "Cross-validated mean squared error", "gcv": "GCV", "aicc": "AICc"}
_GRID_SIZE = 200
_MAX_OVERLAID_SPANS = 6


def plot_smoother(smoother: LoessModel, kind: str | None = None, **options: Any) -> PlotResult:
    """Draw "curve", "span", "residuals" or "qq"."""
    functions: PlotFunctions = {
        "curve": _plot_curves, "span": _plot_spans, "residuals": plot_residuals, "qq": plot_qq,
    }  # fmt: skip
    return dispatch_plot(functions, kind, smoother, options)


def _plot_curves(
    smoother: LoessModel,
    *,
    spans: Sequence[float] | None = None,
    level: float | None = 0.95,
    ax: AxesTarget = None,
) -> Axes | Array:
    """One panel for each predictor, with the others held at their medians."""
    if spans is None:
        listed = smoother.method.spans
        spans = listed if len(listed) <= _MAX_OVERLAID_SPANS else ()
    given = [check_number("spans", span, 0, strict=True) for span in np.ravel(spans).tolist()]
    all_spans = np.array(list(dict.fromkeys([smoother.span, *given])))
    level = None if level is None else check_number("level", level, 0, 1, strict=True)
    design, layout = smoother.design, smoother.design.layout
    kept = smoother.selected_model.columns
    X = extract_predictors(design.X, kept)
    response = truncate_name(design.encoding.formula.response or "y")
    size, residuals = None, None
    if len(kept) > 1:
        size = 8, 3.4 * math.ceil(len(kept) / 2)
        residuals = design.rows.y - smoother.compute_linear_predictor(design.X)
        response += ", adjusted for the others"
    axes = canvas.make_panels(ax, len(kept), 2, size)
    for j, panel in enumerate(axes):
        entries = _draw_slice(panel, smoother, X, j, all_spans, level, residuals)
        predictor = truncate_name(layout.columns[kept[j]], 44)
        canvas.set_labels(panel, "" if j else "Loess", predictor, response)
        canvas.add_legend(panel, {} if j else entries)
    return axes if len(axes) > 1 else axes[0]


def _draw_slice(
    ax: Axes,
    smoother: LoessModel,
    X: Array,
    j: int,
    spans: Array,
    level: float | None,
    residuals: Array | None,
) -> canvas.LegendEntries:
    """The surface along predictor `j`, over the data or, given `residuals`, partial residuals."""
    x = np.linspace(X[:, j].min(), X[:, j].max(), _GRID_SIZE)
    targets = np.tile(np.median(X, axis=0), (_GRID_SIZE, 1))
    targets[:, j] = x
    evaluation = smoother.selected_model.surface.evaluate_at(targets, spans, True)
    fit, entries = evaluation.fit[0], canvas.LegendEntries()
    y = smoother.design.rows.y if residuals is None else np.interp(X[:, j], x, fit) + residuals
    canvas.draw_scatter(ax, X[:, j], y, canvas.GRAY)
    for index, span in enumerate(spans):
        style = canvas.get_line_style(index) | ({"lw": 1.3} if index else {"lw": 2, "zorder": 3})
        (entries[f"Span {span:.3g}"],) = ax.plot(x, evaluation.fit[index], **style)
    if level and np.isfinite(smoother.sigma):
        quantile = special.stdtrit(max(smoother.n - smoother.df, 1), (1 + level) / 2)
        margin = quantile * smoother.sigma * np.sqrt(evaluation.variance[0])
        band = ax.fill_between(x, fit - margin, fit + margin, color=canvas.BLUE, alpha=0.18, lw=0)
        entries[f"{100 * level:g}% pointwise band"] = band
    return entries


def _plot_spans(
    smoother: LoessModel, *, criterion: str | None = None, ax: AxesTarget = None
) -> Axes:
    table = smoother.table.sort_values("span")
    if len(table) < 2:
        raise InputError('Only one span was fitted. Pass several as `span=`, or `span="cv"`.')
    available = [name for name in _CRITERION_LABELS if name != "cv" or "cv_error" in table]
    name = check_choice("criterion", criterion or smoother.spec.rule.name, available)
    values, spans = table["cv_error" if name == "cv" else name], table["span"].to_numpy()
    ax = canvas.make_axes(ax)
    if name == "cv":
        draw_error_bars(ax, spans, values.to_numpy(), table["cv_se"].to_numpy())
    ax.plot(spans, values.to_numpy(), marker=".", lw=1.2, **canvas.get_line_style(0))
    chosen = mark_best(ax, smoother.span, values[smoother.index])
    if canvas.needs_log_scale(values, 30) and name != "aicc":
        ax.set_yscale("log")
    canvas.set_labels(ax, "Loess: span selection", "Span", _CRITERION_LABELS[name])
    canvas.add_legend(ax, {f"Chosen: {smoother.span:.3g}": chosen})
    return ax
