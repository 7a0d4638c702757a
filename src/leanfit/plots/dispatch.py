"""Dispatch from a plot's `kind` and options to the function that draws it."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from leanfit.errors import InputError, check_choice, format_list, format_suggestion
from leanfit.fitting.plot_options import PlotResult
from leanfit.runtime.threads import execution_context

type PlotFunctions = dict[str, Callable[..., PlotResult]]

_ALIASES = {
    "coef": ("coefs", "coefficient", "coefficients", "path", "paths", "trace"),
    "cv": ("cv_error",),
    "terms": ("map", "subsets"),
    "test": ("train_test", "validation", "overfitting"),
    "adj_r2": ("adjr2",),
    "residuals": ("residual", "resid"),
    "error": ("errors", "cv"),
    "predictions": ("prediction", "pairs"),
    "selection": ("frequency", "selection_frequency"),
    "variance": ("prediction_variance",),
    "curve": ("fit",),
    "span": ("spans", "cv", "tuning"),
}


def dispatch_plot(
    functions: PlotFunctions, kind: str | None, result: object, options: Mapping[str, Any]
) -> PlotResult:
    """Call the function for `kind`, which defaults to the first."""
    names = {alias: name for name in functions for alias in _ALIASES.get(name, ())}
    names |= {name: name for name in functions}
    key = next(iter(functions)) if kind is None else str(kind).lower()
    function = functions[check_choice("The kind of plot", names.get(key, kind), functions)]
    return plot_function(function)(result, **options)


def get_option_names(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def plot_function[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` in the execution context, and report an unknown option as an InputError."""

    @wraps(function)
    def call_checked(*arguments: P.args, **options: P.kwargs) -> R:
        for name in options:
            if name not in inspect.signature(function).parameters:
                known = get_option_names(function)
                raise InputError(
                    f"This plot has no option {name!r}; it takes {format_list(known, 20)}."
                    + format_suggestion(name, known)
                )
        with execution_context():
            return function(*arguments, **options)

    return call_checked
