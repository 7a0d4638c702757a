"""A plot of one response, drawn in a panel for each class or response of a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import numpy as np

from leanfit.data.design import Design
from leanfit.families.binomial import Binomial
from leanfit.fitting.model import Model
from leanfit.fitting.plot_options import AxesTarget
from leanfit.plots import canvas
from leanfit.plots.names import shorten_names
from leanfit.runtime.arrays import Array

MAX_PANEL_COUNT = 12


@dataclass(frozen=True, eq=False)
class _OutputModel:
    """What the plots of residuals read of a Model."""

    design: Design
    eta: Array

    def predict_design(self, design: Design) -> Array:
        return self.eta


def plot_each_output(function: Callable[..., Any]) -> Callable[..., Any]:
    """With several outputs, the result is an array of Axes. Each class is set against the rest."""

    @wraps(function)
    def plot_panels(model: Model, *, ax: AxesTarget = None) -> Any:
        names = model.design.encoding.output_names
        if not names:
            return function(model, ax=ax)
        model.design.check_unchanged()
        eta, count = model.predict_design(model.design), min(len(names), MAX_PANEL_COUNT)
        column_count = 2 if count in (2, 4) else 3
        size = 3.6 * column_count, 0.6 + 2.9 * np.ceil(count / column_count)
        panels = canvas.make_panels(ax, count, column_count, size)
        for index, (panel, name) in enumerate(zip(panels, shorten_names(names, 22), strict=False)):
            function(_select_output(model.design, eta, index), ax=panel)
            if index < count - 1 and (legend := panel.get_legend()):
                legend.remove()
            suffix = f" ({count} of {len(names)} shown)" if count < len(names) and not index else ""
            canvas.set_panel_title(panel, name + suffix)
        return panels

    return plot_panels


def _select_output(design: Design, eta: Array, index: int) -> _OutputModel:
    encoding, values = design.encoding, eta[:, index]
    if design.family.is_categorical:
        values = values - np.logaddexp.reduce(np.delete(eta, index, axis=1), axis=1)
        encoding = replace(encoding, family=Binomial())
    name = "probability" if design.family.is_categorical else design.encoding.output_names[index]
    formula = replace(encoding.formula, response=name)
    encoding = replace(encoding, formula=formula, classes=(), response_names=())
    return _OutputModel(replace(design, encoding=encoding, y=design.y[:, index]), values)
