"""A criterion along a Path, with subsets labeled by their terms."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from leanfit.errors import InputError, check_number
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.plot_options import AxesTarget, ChosenModel
from leanfit.fitting.rules import find_selected_index
from leanfit.fitting.spec import TRAINING_CRITERIA, SelectionRule
from leanfit.plots import canvas, path_axis
from leanfit.plots.model_labels import label_models
from leanfit.plots.prediction_error import mark_best, mark_chosen
from leanfit.runtime.arrays import Array

CRITERION_LABELS = {name: name.upper() for name in TRAINING_CRITERIA} | {
    "cp": "Cp",
    "cp_minus_k": "Cp − k",
    "aicc": "AICc",
    "adj_r2": "Adjusted R²",
    "r2": "R²",
    "rss": "RSS",
    "deviance": "Deviance",
    "cp_mse": "Cp, as a mean squared error",
    "bic_mse": "BIC, as a mean squared error",
    "df": "Effective degrees of freedom",
    "size": "Model size",
}
_HIGHER_IS_BETTER = ("r2", "adj_r2")
_MAX_LABELED_SIZES = 45


def get_criterion_values(path: CandidatePath, name: str) -> Array:
    if name not in path.table:
        raise InputError(f"{name} is not defined for the {path.family} family.")
    values: Array = path.table[name].to_numpy(float)
    if np.isnan(values).all():
        raise InputError(
            f"{name} is undefined here: there are no residual degrees of freedom. "
            "For Cp, pass `sigma=`."
        )
    return values


def sort_by_criterion(name: str, values: Array, rows: Array) -> Array:
    """`rows` from best to worst."""
    keys = -values[rows] if name in _HIGHER_IS_BETTER else values[rows]
    return rows[np.argsort(keys, kind="stable")]


def filter_by_size(path: CandidatePath, sizes: Sequence[int] | None) -> Array:
    """The rows whose size is between the smallest and the largest of `sizes`."""
    if sizes is None:
        return np.arange(len(path))
    bounds = [check_number("sizes", size, 0) for size in np.ravel(sizes).tolist()]
    low, high, actual = min(bounds, default=np.inf), max(bounds, default=0), path.candidates.sizes
    rows = np.flatnonzero((low <= actual) & (actual <= high))
    if not len(rows):
        raise InputError(
            f"No candidate is within `sizes={sizes}`; they are {actual.min()} to {actual.max()}."
        )
    return rows


def _find_best_index(path: CandidatePath, name: str) -> int | None:
    """None if `name` is no selection rule, or if `select` refuses it for this path."""
    try:
        return find_selected_index(path, SelectionRule(name)) if name in TRAINING_CRITERIA else None
    except InputError:
        return None


def plot_criterion(
    name: str,
    path: CandidatePath,
    *,
    sizes: Sequence[int] | None = None,
    labels: bool = True,
    x: str | None = None,
    chosen: ChosenModel = False,
    ax: AxesTarget = None,
) -> Axes:
    """The best model is circled. Subsets start at size 1, unless the empty model is the best."""
    axis, values = path_axis.make_path_axis(path, x), get_criterion_values(path, name)
    best = _find_best_index(path, name)
    has_terms, max_size = "terms" in path.candidates.columns, path.candidates.sizes.max()
    if sizes is None and has_terms and len(path) > 3 and best != 0:
        sizes = (1, max_size)
    shown = np.intersect1d(filter_by_size(path, sizes), np.flatnonzero(np.isfinite(values)))
    if not len(shown):
        raise InputError(f"{name} is undefined at these sizes, where the models are saturated.")
    is_labeled = has_terms and labels and len(set(axis.values[shown])) <= _MAX_LABELED_SIZES
    ax, entries = canvas.make_axes(ax, (8.5, 5) if is_labeled else (7, 4.2)), canvas.LegendEntries()
    axis.configure_axis(ax)
    for index, (curve, rows) in enumerate(path_axis.group_curves(path).items()):
        rows = np.intersect1d(rows, shown)
        if axis.is_integer or len(rows) < 30:
            style = canvas.get_marker_style(index)
            ax.plot(axis.values[rows], values[rows], ms=4, zorder=3, **style)
        rows = axis.sort_rows(path_axis.filter_best_per_size(path, rows))
        (line,) = ax.plot(axis.values[rows], values[rows], lw=1, **canvas.get_line_style(index))
        if curve:
            entries[curve] = line
    if name in ("cp", "cp_minus_k") and axis.name in ("size", "df"):
        ends = np.sort(axis.values[shown])[[0, -1]]
        expected = ends + path.design.sample.intercept if name == "cp" else np.zeros(2)
        (entries["Cp = k"],) = ax.plot(ends, expected, "--", color=canvas.RED, lw=1)
    label = CRITERION_LABELS.get(name, name)
    title = f"{path.spec.method.name}: {label}"
    if best is None and name in TRAINING_CRITERIA:
        title += ", which cannot select a model on this data"
    elif best is not None:
        if best in shown:
            entries[f"Best by {label}"] = mark_best(ax, axis.values[best], values[best])
        if path.is_underdetermined and 2 * path.criteria["df"][best] > path.design.n:
            title += ", which favors a nearly saturated model here"
        elif path.is_underdetermined and has_terms and path.candidates.sizes[best] == max_size:
            title += ", which favors the largest model searched"
    if fit := path_axis.resolve_chosen(path, chosen):
        position, (low, high) = path_axis.get_position(fit, axis.name), sorted(ax.get_xlim())
        if low <= position <= high:
            entries["Chosen"] = mark_chosen(ax, position)
    if is_labeled:
        ranked = sort_by_criterion(name, values, shown)
        vertical_side = "below" if name in _HIGHER_IS_BETTER else "above"
        entries |= label_models(ax, path, ranked, axis.values, values, vertical_side)
    canvas.set_labels(ax, title, axis.label, label)
    canvas.add_legend(ax, entries, outside=is_labeled)
    return ax
