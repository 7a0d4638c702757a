"""A layout for figures that are drawn once. Constrained layout measures every text twice."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import LayoutEngine
from matplotlib.ticker import FixedLocator

_PADDING_INCHES = 0.05
_MIN_PANEL_SHARE = 0.2  # of the figure, which very long labels cannot take


class SinglePassLayout(LayoutEngine):
    """Fits a grid of equal panels, with their labels and legends, into the figure."""

    _adjust_compatible = _colorbar_gridspec = True

    def set(self) -> None:
        """There is no parameter to set."""

    def execute(self, fig: Figure) -> None:
        specs = {ax: spec for ax in fig.axes if (spec := ax.get_subplotspec())}
        cells = {ax: (spec.colspan.start, -1 - spec.rowspan.start) for ax, spec in specs.items()}
        row_count, column_count = next(iter(specs.values())).get_geometry()[:2]
        # For x and then y: each cell's lower and upper margin, in pixels, from the bottom left.
        margins = [np.zeros((count, 2)) for count in (column_count, row_count)]
        for ax, cell in cells.items():
            if ax.get_yscale() == "linear":  # other ticks could have wider labels
                ax.yaxis.set_major_locator(FixedLocator(list(ax.get_yticks())))
            outer = ax.get_tightbbox(for_layout_only=True) or ax.bbox
            overhangs = (outer.get_points() - ax.bbox.get_points()).T * [-1, 1]
            for margin, index, overhang in zip(margins, cell, overhangs, strict=True):
                margin[index] = np.maximum(margin[index], overhang)
        starts, sizes = [], []
        for margin, length in zip(margins, fig.bbox.size, strict=True):
            shares = (margin + _PADDING_INCHES * fig.dpi) / length
            size = max(1 - shares.sum(), _MIN_PANEL_SHARE) / len(shares)
            starts.append((shares.sum(axis=1) + size).cumsum() - shares[:, 1] - size)
            sizes.append(size)
        for ax, (column, row) in cells.items():
            ax.set_position((starts[0][column], starts[1][row], sizes[0], sizes[1]))
