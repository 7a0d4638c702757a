"""Selection-adjusted confidence intervals beside naive ones."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from leanfit.errors import check_count
from leanfit.fitting.plot_options import AxesTarget
from leanfit.plots import canvas
from leanfit.plots.dispatch import plot_function
from leanfit.plots.protocols import InferenceLike
from leanfit.runtime.arrays import Array

_INTERVAL_COLUMNS = ["lower", "estimate", "upper"]


@plot_function
def plot_inference(
    inference: InferenceLike, *, standardize: bool = True, most: int = 30, ax: AxesTarget = None
) -> Axes:
    """Draw each column's interval above its naive one. An arrow marks a limit beyond the axis."""
    table, most = inference.table, check_count("most", most, 1)
    valid, naive = (frame[_INTERVAL_COLUMNS].to_numpy(float) for frame in (table, inference.naive))
    # The naive half-width is a scale that does not depend on the column's unit.
    scale = (naive[:, 2:] - naive[:, :1]) / 2
    scale = np.where(np.isfinite(scale) & (scale > 0), scale, np.abs(naive[:, 1:2]))
    scale = np.where(scale > 0, scale, 1)
    rows = np.arange(len(table))
    if len(table) > most:
        # P-values tie where they underflow or reach the resolution of a simulation.
        rows = np.lexsort((-np.abs(valid / scale)[:, 1], table["p_value"].to_numpy()))[:most]
    if standardize:
        valid, naive = valid / scale, naive / scale
    valid, naive = valid[rows], naive[rows]
    ax = canvas.make_row_axes(ax, table.index[rows], 0.3, striped=True)
    x_limits, entries = _compute_axis_limits(valid, naive), canvas.LegendEntries()
    ax.axvline(0, color=canvas.GRAY, lw=0.8)
    if inference.method != "naive":
        entries[f"Valid ({inference.method})"] = _draw_intervals(ax, valid, -0.16, x_limits, 0)
    entries["Naive"] = _draw_intervals(ax, naive, 0.16, x_limits, 1)
    ax.set_xlim(x_limits)
    suffix = canvas.format_shown_count(len(rows), len(table), "smallest p-values")
    label = "Coefficient, in half-widths of its naive interval" if standardize else "Coefficient"
    canvas.set_labels(ax, f"{100 * inference.level:g}% intervals{suffix}", label)
    canvas.add_legend(ax, entries, outside=True)
    return ax


def _compute_axis_limits(valid: Array, naive: Array) -> tuple[float, float]:
    """Cover the finite limits, up to twice the range of the naive intervals on each side."""
    required = np.concatenate([[0], valid[:, 1], naive.ravel()])
    required = required[np.isfinite(required)]
    low, high, extension = required.min(), required.max(), 2 * (np.ptp(required) or 1)
    limits = np.clip(valid[np.isfinite(valid)], low - extension, high + extension)
    low, high = limits.min(initial=low), limits.max(initial=high)
    margin = 0.05 * (high - low or 1)
    return low - margin, high + margin


def _draw_intervals(
    ax: Axes, intervals: Array, offset: float, x_limits: tuple[float, float], index: int
) -> Line2D:
    rows, clipped = np.arange(len(intervals)) + offset, np.clip(intervals, *x_limits)
    color = canvas.get_color(index)
    ax.hlines(rows, clipped[:, 0], clipped[:, 2], color=color, lw=1.8 - 0.7 * index)
    for end, arrow in ((0, "<"), (2, ">")):
        if (cut := clipped[:, end] != intervals[:, end]).any():
            ax.plot(clipped[cut, end], rows[cut], arrow, color=color, ms=5, clip_on=False)
    return ax.plot(clipped[:, 1], rows, ms=4.5, **canvas.get_marker_style(index))[0]
