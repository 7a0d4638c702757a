"""The plots of every result; see docs/plots.md."""

from leanfit.errors import import_optional
lazy from leanfit.plots.coefficient_paths import plot_paths

import_optional("matplotlib", "plot")

__all__ = ["plot_paths"]
