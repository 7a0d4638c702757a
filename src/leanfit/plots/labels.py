"""Non-overlapping labels for points and line ends."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from leanfit.plots.canvas import FONT_SIZE, PLAIN_TEXT
from leanfit.plots.names import shorten_names
from leanfit.runtime.arrays import Array

# For each side of a point: the axis that the text runs along, its direction, and its style.
_SIDES: dict[str, tuple[int, int, dict[str, Any]]] = {
    "right": (0, 1, {"xytext": (7, 0), "va": "center"}),
    "above": (1, 1, {"xytext": (0, 8), "va": "bottom", "ha": "center", "rotation": 90}),
    "below": (1, -1, {"xytext": (0, -8), "va": "top", "ha": "center", "rotation": 90}),
}
_BACKGROUND = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5}
_MAX_LABEL_FRACTION = 0.6  # of the length of the Axes


class _NonOverlappingLabel(Annotation):
    """Drawn only if it overlaps no previous label, so zooming in reveals more labels."""

    previous_labels: Sequence[_NonOverlappingLabel] = ()
    drawn_bbox: Bbox | None = None

    def draw(self, renderer: RendererBase) -> None:
        box = self.get_window_extent(renderer)
        overlaps = any(
            other.drawn_bbox and other.drawn_bbox.overlaps(box) for other in self.previous_labels
        )
        self.drawn_bbox = None if overlaps else box
        if not overlaps:
            super().draw(renderer)


def label_points(
    ax: Axes, texts: Sequence[str], x: Array, y: Array, side: str = "right", offset: bool = False
) -> None:
    """Label points in order of importance, and widen the limits until the labels fit inside.

    `offset` shifts vertical labels to the right, so that they do not cover other points.
    """
    axis, direction, style = _SIDES[side]
    if offset and axis:
        style = style | {"xytext": (7, 2 * direction)}
    start, end = (ax.get_xlim(), ax.get_ylim())[axis][::direction]
    axes_length = 0.9 * ax.bbox.size[axis]  # the layout engine may still shrink the Axes
    labels: list[_NonOverlappingLabel] = []
    for text, *point in zip(texts, x, y, strict=True):
        label = _NonOverlappingLabel(
            text, tuple(point), textcoords="offset points", **style, **PLAIN_TEXT
        )
        label.previous_labels = labels.copy()
        label.set(fontsize=FONT_SIZE - 1, bbox=_BACKGROUND, zorder=2.1, in_layout=False)
        labels.append(label)
        ax.add_artist(label)
        fraction = min(
            (label.get_window_extent().size[axis] + ax.figure.dpi / 9) / axes_length,
            _MAX_LABEL_FRACTION,
        )
        required_end = start + (point[axis] - start) / (1 - fraction)
        end = max(end, required_end, key=lambda limit: abs(limit - start))
    ax.set(**{("xlim", "ylim")[axis]: (start, end)[::direction]})


def label_line_ends(ax: Axes, names: Sequence[str], ends: Array, colors: Sequence[str]) -> None:
    """Label in the right margin the lines whose last (x, y) points are `ends`."""
    low, high = ax.get_ylim()
    order = np.argsort(ends[:, 1], kind="stable")
    gap = min(1.5 * FONT_SIZE / (72 * ax.bbox.height / ax.figure.dpi), 1 / max(len(names), 1))
    heights = _separate_positions((ends[order, 1] - low) / (high - low), gap)
    names = shorten_names(names, 24)
    for line, height in zip(order, heights, strict=True):
        # Shrinking or clipping a connector takes a slow search for each crossing.
        connector = {"arrowstyle": "-", "color": colors[line], "linewidth": 0.6, "relpos": (0, 0.5)}
        ax.annotate(
            names[line], ends[line], (1.04, height), textcoords="axes fraction",
            va="center", color=colors[line], fontsize=FONT_SIZE,
            arrowprops=connector | {"shrinkA": 0, "shrinkB": 0, "patchA": None}, **PLAIN_TEXT,
        )  # fmt: skip


def _separate_positions(targets: Array, gap: float) -> Array:
    """Positions in [0, 1] near the ascending `targets`, at least `gap` apart."""
    steps = gap * np.arange(len(targets))
    base = targets - steps
    monotone = (np.maximum.accumulate(base) + np.minimum.accumulate(base[::-1])[::-1]) / 2
    return np.asarray(np.clip(monotone, 0, 1 - steps.max(initial=0)) + steps)
