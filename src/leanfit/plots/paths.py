"""The kinds of plot of a Path."""

from functools import partial
from typing import Any

import numpy as np

from leanfit.fitting.path import CandidatePath
from leanfit.fitting.plot_options import PlotResult
from leanfit.plots.coefficient_paths import plot_coefficient_paths
from leanfit.plots.coefficients import plot_coefficients_by_curve
from leanfit.plots.criteria import CRITERION_LABELS, plot_criterion
from leanfit.plots.dispatch import PlotFunctions, dispatch_plot
from leanfit.plots.prediction_error import plot_cv, plot_test_error
from leanfit.plots.terms import plot_terms


def plot_path(path: CandidatePath, kind: str | None = None, **options: Any) -> PlotResult:
    """Draw "cv", "coef", "dots", "terms", "test", or a criterion such as "cp"."""
    return dispatch_plot(get_path_plots(path), kind or _get_default_kind(path), path, options)


def get_path_plots(path: CandidatePath) -> PlotFunctions:
    """Any float column that a method adds to its table is drawn as a criterion."""
    method_columns = [
        name
        for name, values in path.candidates.columns.items()
        if isinstance(values[0], float) and name not in path.spec.method.hyperparameters
    ]
    return {
        "cv": plot_cv,
        "coef": plot_coefficient_paths,
        "dots": plot_coefficients_by_curve,
        "terms": plot_terms,
        "test": plot_test_error,
        **{name: partial(plot_criterion, name) for name in (*CRITERION_LABELS, *method_columns)},
    }


def _get_default_kind(path: CandidatePath) -> str:
    if path.cv:
        return "cv"
    if "terms" not in path.candidates.columns:
        return "coef"
    if not path.design.family.is_least_squares:
        return "aic"
    return "rss" if np.isnan(path.variance) else "cp"
