"""Axes, text and colors. The style is set on each artist, so rcParams is never modified."""

import math
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from numpy.typing import ArrayLike
lazy import matplotlib.pyplot as plt

from leanfit.errors import InputError
from leanfit.fitting.plot_options import AxesTarget
from leanfit.plots.names import shorten_names
from leanfit.runtime.arrays import Array

# The Okabe-Ito palette without its yellow, which has too little contrast on white.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
BLUE, RED = COLORS[:2]
DARK_GRAY, GRAY, LIGHT_GRAY = "#333333", "#8C8C8C", "#D4D4D4"
MARKERS = "os^DvPX<>"
LINE_STYLES = ("-", "--", ":", "-.")
FONT_SIZE = 8

# Column names must not be parsed as mathtext or TeX.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

LegendEntries = dict[str, Artist | Container]

_FIGURE_SIZE = (7.0, 4.2)
_MAX_SCATTER_POINTS = 20_000


class _InlineExponentFormatter(ScalarFormatter):
    """Writes "2.5e11" at each tick. A shared multiplier would overlap the title or the top axis."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        text, exponent = super().__call__(x, pos), super().get_offset().removeprefix("1")
        return text + exponent if text.strip("0.") else text

    def get_offset(self) -> str:
        return ""


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def get_line_style(index: int) -> dict[str, Any]:
    return {"color": get_color(index), "linestyle": LINE_STYLES[index % len(LINE_STYLES)]}


def get_marker_style(index: int) -> dict[str, Any]:
    return {"color": get_color(index), "marker": MARKERS[index % len(MARKERS)], "linestyle": ""}


def make_axes(ax: AxesTarget, size: tuple[float, float] = _FIGURE_SIZE) -> Axes:
    axes: Axes = make_panels(ax, 1, size=size)[0]
    return axes


def make_row_axes(
    ax: AxesTarget, names: Iterable[object], row_height: float, striped: bool = False
) -> Axes:
    """Axes with one row of `row_height` inches for each name. Row 0 is at the top."""
    labels = shorten_names(names)
    width = 6.2 + 0.08 * max(map(len, labels), default=0)
    ax = make_axes(ax, (width, 1.5 + row_height * max(len(labels), 3)))
    ax.set_yticks(range(len(labels)), labels, **PLAIN_TEXT)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    if striped:
        for row in range(0, len(labels), 2):
            ax.axhspan(row - 0.5, row + 0.5, color=GRAY, alpha=0.08, linewidth=0, zorder=0)
    if not labels:
        ax.text(0.5, 0.5, "No column was selected.", ha="center", transform=ax.transAxes)
    return ax


def make_panels(
    ax: AxesTarget, count: int, column_count: int = 4, size: tuple[float, float] | None = None
) -> Array:
    """`count` styled Axes, in row-major order."""
    column_count = min(column_count, count)
    row_count = math.ceil(count / column_count)
    if ax is None:
        ax = plt.figure()
    if isinstance(ax, Figure):
        height = 0.9 + 2 * row_count if count > 1 else _FIGURE_SIZE[1]
        ax.set_size_inches(size or (max(2.1 * column_count + 1.7, _FIGURE_SIZE[0]), height))
        if ax.get_layout_engine() is None:
            ax.set_layout_engine("constrained")
        grid = ax.add_gridspec(row_count, column_count)
        panels = [ax.add_subplot(grid[index]) for index in range(count)]
    elif isinstance(ax, Axes) and count > 1 and (parent := ax.get_subplotspec()):
        ax.set_axis_off()
        subgrid = parent.subgridspec(row_count, column_count)
        panels = [ax.figure.add_subplot(subgrid[index]) for index in range(count)]
    else:
        panels = list(np.array(ax, object).flat[:count])
    if len(panels) < count or not all(isinstance(panel, Axes) for panel in panels):
        alternative = f", or {count} of them" if count > 1 else ""
        raise InputError(f"ax must be a matplotlib Figure or Axes{alternative}.")
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(GRAY)
        panel.tick_params(which="both", color=GRAY, labelsize=FONT_SIZE + (count == 1))
        for axis in (panel.xaxis, panel.yaxis):
            if isinstance(axis.get_major_formatter(), ScalarFormatter):
                formatter = _InlineExponentFormatter(False, useMathText=False, usetex=False)
                axis.set_major_formatter(formatter)
    return np.array(panels, object)


def set_labels(ax: Axes, title: str = "", x: str = "", y: str = "") -> None:
    title = textwrap.fill(capitalize_first(title), 70)
    # A fixed y saves measuring the ticks again, and only a top axis needs it to move.
    height = None if ax.child_axes else 1
    ax.set_title(title, loc="left", y=height, fontsize=10, fontweight="bold", **PLAIN_TEXT)
    ax.set_xlabel(x, fontsize=FONT_SIZE + 1, **PLAIN_TEXT)
    ax.set_ylabel(y, fontsize=FONT_SIZE + 1, **PLAIN_TEXT)


def set_panel_title(ax: Axes, title: str) -> None:
    ax.set_title(title, loc="left", y=1, fontsize=FONT_SIZE + 1, fontweight="bold", **PLAIN_TEXT)


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def add_legend(ax: Axes, entries: Mapping[str, Artist | Container], outside: bool = False) -> None:
    """Inside the Axes the legend has a frame, so that its markers are not read as data."""
    if not entries:
        return
    location: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    if not outside:
        location = {"loc": "best"}
    legend = ax.legend(list(entries.values()), ["-"] * len(entries), fontsize=FONT_SIZE, **location)
    legend.get_frame().set(linewidth=0 if outside else 0.6, edgecolor=GRAY, alpha=0.9)
    # Set afterwards, because matplotlib drops a label that starts with an underscore.
    for text, name in zip(legend.get_texts(), shorten_names(entries, 44), strict=True):
        text.set(text=name, **PLAIN_TEXT)


def draw_scatter(ax: Axes, x: Array, y: Array, color: str = BLUE, size: float = 14) -> None:
    """Size and opacity fall with the point count. A subsample keeps the extremes of `y`."""
    if len(x) > _MAX_SCATTER_POINTS:
        sample = np.random.default_rng(0).choice(len(x), _MAX_SCATTER_POINTS, replace=False)
        rows = np.union1d(sample, np.argsort(y)[np.r_[:100, -100:0]])
        x, y = x[rows], y[rows]
    density = max(len(x) / 300, 1) ** 0.3
    ax.scatter(x, y, size / density, color, alpha=0.55 / density, lw=0, rasterized=density > 2)


def needs_log_scale(values: ArrayLike, min_ratio: float) -> bool:
    """Whether the finite `values` are positive, with max / min above `min_ratio`."""
    numbers = np.asarray(values, float)
    numbers = numbers[np.isfinite(numbers)]
    return len(numbers) > 0 and bool(0 < min_ratio * numbers.min() < numbers.max())


def find_largest(values: Array, count: int) -> Array:
    """The indices of the `count` largest positive values, in descending order."""
    order = np.argsort(-values, kind="stable")[:count]
    return order[values[order] > 0]


def format_shown_count(shown: int, total: int | np.integer, ranking: str = "largest") -> str:
    return f" (the {shown:,} {ranking} of {total:,})" if shown < total else ""
