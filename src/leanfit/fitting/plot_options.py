"""The types and documentation of the keywords of `plot` methods, without importing matplotlib."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from leanfit.fitting.linear_model import LinearModel
from leanfit.runtime.arrays import Array
from leanfit.runtime.signatures import wrap_public_call

# Aliases are evaluated lazily, so a signature can be inspected without the `plot` extra.
type AxesTarget = Axes | Figure | Sequence[Axes] | Array | None
type SingleAxes = Axes
type PlotResult = Axes | Array
type ChosenModel = LinearModel | str | Literal[False] | None  # a string names a selection rule

# Each entry is a numpydoc type, and then its description.
_OPTION_DOCS = {
    "ax": """Axes, sequence of Axes or Figure, optional
        An Axes, which a plot with panels divides; an Axes for each panel; or an empty Figure to
        size and fill. By default a new pyplot figure.""",
    "x": """{"lam", "components", "size", "df", "norm", "step"}, optional
        The horizontal axis of a plot along a path; by default the method's hyperparameter.""",
    "chosen": """Fit, str or False, optional
        The model to mark on a path: a Fit, the name of a selection rule, or False for none.""",
    "panels": """bool, optional
        Whether each coefficient's path gets its own panel.""",
    "variables": """str or sequence of str, optional
        The terms or columns whose paths are shown; by default the largest coefficients.""",
    "most": """int, optional
        The maximum number of columns, terms or models that are named.""",
    "standardize": """bool, optional
        Whether coefficients are on a scale that is free of their columns' units, the default.""",
    "sizes": """pair of int, optional
        For a criterion or "terms", the smallest and the largest model size shown.""",
    "labels": """bool, optional
        For a criterion, whether subsets are labeled with their terms, as they are by default.""",
    "order": """str, optional
        For "terms", the criterion that sorts the models; by default they are in table order.""",
    "test": """table or (X, y), optional
        For "test", the held-out data.""",
    "data": """table or (X, y), optional
        Another name for `test`.""",
    "new": """table or array-like, optional
        The rows to predict, for survival curves or prediction variances.""",
    "residuals": """{"deviance", "martingale"}, optional
        The residuals of a Cox model; by default "deviance".""",
    "transform": """{"km", "rank", "identity", "log"}, optional
        For "schoenfeld", the scale of time; by default "km", one minus the Kaplan-Meier curve.""",
    "spans": """sequence of float, optional
        For "curve", other spans to overlay.""",
    "level": """float or None, default 0.95
        For "curve", the level of the pointwise band, or None for no band.""",
    "criterion": """{"cv", "gcv", "aicc"}, optional
        For "span", the criterion to draw; by default the one that chose the span.""",
    "against": """Bootstrap, optional
        For "variance", the bootstrap to compare with; by default that of least squares.""",
    "bin_count": """int, optional
        For "calibration", the number of bins of probability; by default 10.""",
    "threshold": """float, optional
        For "confusion" with two classes, the probability above which the second is predicted.""",
}


def plot_method[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """Document the options of `method`, and check the keywords of each call."""
    return wrap_public_call(method, _OPTION_DOCS, {})


def select_given_options(
    method: Callable[..., object], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """The keywords that `arguments` changes from `method`'s defaults. Each kind has its own."""
    defaults = inspect.unwrap(method).__kwdefaults__
    return {name: arguments[name] for name in defaults if arguments[name] is not defaults[name]}
