"""Coefficients along one Path, or along the Paths of several methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from leanfit.data.column_groups import ColumnGroups
from leanfit.errors import InputError, check_count
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.outputs import flatten_names
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.plot_options import AxesTarget, ChosenModel
from leanfit.plots import canvas, path_axis
from leanfit.plots.coefficients import get_coefficient_label, tabulate_slopes
from leanfit.plots.dispatch import plot_function
from leanfit.plots.labels import label_line_ends
from leanfit.plots.names import shorten_names
from leanfit.plots.path_axis import PathAxis
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients
lazy from leanfit.solvers.grouped.basis import compute_group_norms

_MAX_BACKGROUND_LINES = 1000


@dataclass(frozen=True, eq=False)
class _CoefficientCurve:
    axis: PathAxis  # restricted to this curve's models, from left to right
    slopes: pd.DataFrame  # models by the columns that are nonzero anywhere on the path
    chosen_position: float | None  # None unless the chosen model is on this curve
    chosen_slopes: pd.Series
    has_norms: bool

    def get_slopes(self, column: str) -> Array:
        if column not in self.slopes:
            return np.zeros(len(self.slopes))
        return np.asarray(self.slopes[column])


type _Curves = dict[str, _CoefficientCurve]


def plot_coefficient_paths(
    path: CandidatePath,
    *,
    x: str | None = None,
    chosen: ChosenModel = None,
    panels: bool = False,
    variables: str | Sequence[str] | None = None,
    most: int = 12,
    standardize: bool = True,
    ax: AxesTarget = None,
) -> Axes | Array:
    """Panels show every curve. A single Axes shows the chosen model's curve, or else the first."""
    fit = path_axis.resolve_chosen(path, chosen)
    curves = _build_curves(path.spec.method.name, path, fit, x, standardize)
    if not panels:
        name = min(curves, key=lambda name: curves[name].chosen_position is None)
        curves = {name: curves[name]}
    columns = _select_columns(curves, [path], variables, most)
    return (_draw_panels if panels else _draw_single_axes)(curves, columns, standardize, ax)


@plot_function
def plot_paths(
    models: Mapping[str, CandidatePath | LinearModel],
    *,
    x: str | None = None,
    chosen: ChosenModel = None,
    panels: bool = True,
    variables: str | Sequence[str] | None = None,
    most: int = 12,
    standardize: bool = True,
    ax: AxesTarget = None,
) -> Axes | Array:
    """Overlay the coefficient paths of several methods, and mark each one's chosen model.

    Parameters
    ----------
    models : mapping of str to Path or Fit
        The models, by the names that the legend shows. A Fit is marked on its Path.
    x : {"lam", "components", "size", "df", "norm", "step"}, optional
        The horizontal axis: by default the hyperparameter that the Paths share, or else "norm".
    chosen : str or False, optional
        The rule that selects the marked model of each Path; "cv" by default, if it has folds.
    panels : bool, default True
        Whether each column gets its own panel.
    variables : str or sequence of str, optional
        The terms or columns to show; by default the largest coefficients.
    most : int, default 12
        The maximum number of columns, if `variables` is not given.
    standardize : bool, default True
        Whether each coefficient is multiplied by its column's standard deviation.
    ax : Axes, sequence of Axes or Figure, optional
        Where to draw; a new pyplot figure by default.

    Returns
    -------
    ndarray of Axes, or one Axes if `panels` is False

    Examples
    --------
    >>> hitters = lf.datasets.load("hitters")
    >>> paths = {"lasso": lf.lasso("Salary ~ .", hitters), "ridge": lf.ridge("Salary ~ .", hitters)}
    >>> len(lf.plots.plot_paths(paths, x="norm", variables=["Hits", "CRBI"]))
    2
    """
    if not (isinstance(models, Mapping) and models) or not all(
        isinstance(model, CandidatePath | LinearModel) for model in models.values()
    ):
        raise InputError("plot_paths needs a mapping from names to Paths or Fits.")
    paths = [
        path_axis.get_full_path(model) if isinstance(model, LinearModel) else model
        for model in models.values()
    ]
    if x is None and len(set(map(path_axis.get_default_axis_name, paths))) > 1:
        x = "norm"
    curves: _Curves = {}
    for (name, model), path in zip(models.items(), paths, strict=True):
        fit = path_axis.resolve_chosen(path, model if isinstance(model, LinearModel) else chosen)
        curves |= _build_curves(str(name), path, fit, x, standardize)
    columns = _select_columns(curves, paths, variables, most)
    return (_draw_panels if panels else _draw_single_axes)(curves, columns, standardize, ax)


def _build_curves(
    name: str, path: CandidatePath, fit: LinearModel | None, x: str | None, standardize: bool
) -> _Curves:
    axis, default_axis = path_axis.make_path_axis(path, x), path_axis.make_path_axis(path)
    coefs, curves = path.candidates.coefs, {}
    for label, rows in path_axis.group_curves(path).items():
        rows = default_axis.sort_rows(path_axis.filter_best_per_size(path, rows))
        settings = path_axis.get_curve_settings(path, rows[0])
        position, chosen_slopes = None, pd.Series(dtype=float)
        if fit and all(fit.settings.get(key, value) == value for key, value in settings.items()):
            position = path_axis.get_position(fit, axis.name)
            chosen_slopes = _tabulate_lines(path, fit.coefficients, standardize).iloc[0]
        curves[f"{name}, {label}" if label else name] = _CoefficientCurve(
            replace(axis, values=axis.values[rows]),
            _tabulate_lines(path, coefs.take(rows), standardize),
            position,
            chosen_slopes,
            has_norms=_get_groups(path) is not None,
        )
    return curves


def _tabulate_lines(path: CandidatePath, coefs: Coefficients, standardize: bool) -> pd.DataFrame:
    """Models by lines. A group of several columns is one line: the norm of its coefficients."""
    design = path.design
    table, groups = tabulate_slopes(design, coefs, standardize), _get_groups(path)
    if groups is None:
        return table
    labels, firsts = np.unique(groups.indices[coefs.support], return_index=True)
    if standardize:
        norms = compute_group_norms(design.sample, groups.indices, coefs)[0][:, labels]
    else:
        norms = np.sqrt((table**2).T.groupby(groups.indices[coefs.support]).sum().to_numpy().T)
    values = np.where(np.bincount(groups.indices)[labels] > 1, norms, table.to_numpy()[:, firsts])
    return pd.DataFrame(values, columns=[groups.names[label] for label in labels])


def _get_groups(path: CandidatePath) -> ColumnGroups | None:
    return path.spec.method.get_column_groups(path.design.layout)


def _find_lines(path: CandidatePath, name: str) -> list[str]:
    """The lines that show a term, a column or a group."""
    layout, groups = path.design.layout, _get_groups(path)
    if groups and name in groups.names:
        return [name]
    columns = layout.find_columns("variables", name)
    if groups:
        return [groups.names[label] for label in groups.indices[columns]]
    return flatten_names([layout.columns[j] for j in columns], path.encoding.output_names)


def _get_y_label(curves: _Curves, standardize: bool) -> str:
    if any(curve.has_norms for curve in curves.values()):
        return f"{'Standardised coefficient' if standardize else 'Coefficient'} or group norm"
    return get_coefficient_label(standardize)


def _select_columns(
    curves: _Curves, paths: list[CandidatePath], variables: str | Sequence[str] | None, most: int
) -> list[str]:
    """The columns of `variables`, or else the largest: at the chosen model, then along the path."""
    if variables is not None:
        widest = max(paths, key=lambda path: len(path.design.layout.columns))
        sources = [path for path in paths if path.design.layout.terms == widest.design.layout.terms]
        names = [variables] if isinstance(variables, str) else variables
        lines = (line for name in names for path in sources for line in _find_lines(path, name))
        return list(dict.fromkeys(lines))
    magnitudes = [curve.slopes.abs().mean() for curve in curves.values()]
    magnitudes += [100 * curve.chosen_slopes.abs() for curve in curves.values()]
    total = pd.concat(magnitudes, axis=1).sum(axis=1)
    return list(total.index[canvas.find_largest(total.to_numpy(), check_count("most", most, 1))])


def _merge_axes(curves: _Curves) -> PathAxis:
    axes = [curve.axis for curve in curves.values()]
    return replace(axes[0], values=np.concatenate([axis.values for axis in axes]))


def _draw_single_axes(
    curves: _Curves, columns: list[str], standardize: bool, ax: AxesTarget
) -> Axes:
    """One color for each labeled column, and one line style for each curve."""
    ax, axis = canvas.make_axes(ax, (7.5, 4.4)), _merge_axes(curves)
    axis.configure_axis(ax)
    colors, entries = list(map(canvas.get_color, range(len(columns)))), canvas.LegendEntries()
    ax.axhline(0, color=canvas.GRAY, lw=0.8)
    for index, (name, curve) in enumerate(curves.items()):
        x, linestyle = curve.axis.values, canvas.get_line_style(index)["linestyle"]
        marker = "." if len(x) < 12 else ""
        for column, color in zip(columns, colors, strict=True):
            ax.plot(x, curve.get_slopes(column), color=color, ls=linestyle, lw=1.4, marker=marker)
        if len(curves) == 1:
            _draw_background_lines(ax, x, curve.slopes.drop(columns=columns, errors="ignore"))
        else:
            entries[name] = Line2D([], [], color=canvas.DARK_GRAY, ls=linestyle)
        if curve.chosen_position is not None:
            line = ax.axvline(curve.chosen_position, color=canvas.GRAY, lw=0.9, ls=linestyle)
            entries["Chosen" if len(curves) == 1 else f"{name}, chosen"] = line
    ax.margins(x=0.01)
    rightmost = max(curves.values(), key=lambda curve: curve.axis.sort_keys[-1])
    ends = [(rightmost.axis.values[-1], rightmost.get_slopes(column)[-1]) for column in columns]
    label_line_ends(ax, columns, np.reshape(ends, (-1, 2)), colors)
    title = "Coefficient paths" if len(curves) > 1 else f"{next(iter(curves))}: coefficients"
    canvas.set_labels(ax, title, axis.label, _get_y_label(curves, standardize))
    canvas.add_legend(ax, entries)
    return ax


def _draw_background_lines(ax: Axes, x: Array, slopes: pd.DataFrame) -> None:
    values = slopes.to_numpy().T
    largest = values[canvas.find_largest(np.abs(values).max(axis=1), _MAX_BACKGROUND_LINES)]
    lines = list(np.stack(np.broadcast_arrays(x, largest), axis=-1))
    ax.add_collection(LineCollection(lines, colors=canvas.LIGHT_GRAY, linewidths=0.7, zorder=1))


def _draw_panels(curves: _Curves, columns: list[str], standardize: bool, ax: AxesTarget) -> Array:
    """One panel for each column, and one color for each curve. A dot marks the chosen model."""
    if not columns:
        return np.array([_draw_single_axes(curves, columns, standardize, ax)], object)
    grid_width = 3 if len(columns) in (5, 6, 9) else 4
    panels, axis = canvas.make_panels(ax, len(columns), grid_width), _merge_axes(curves)
    titles, entries = shorten_names(columns, 22), canvas.LegendEntries()
    y_label = _get_y_label(curves, standardize).removesuffix(" of its column")
    for panel_index, (panel, column) in enumerate(zip(panels, columns, strict=True)):
        axis.configure_axis(panel)
        panel.minorticks_off()
        panel.axhline(0, color=canvas.LIGHT_GRAY, lw=0.8)
        for index, (name, curve) in enumerate(curves.items()):
            style = canvas.get_line_style(index)
            entries[name] = panel.plot(curve.axis.values, curve.get_slopes(column), **style)[0]
            if curve.chosen_position is not None:
                slope = curve.chosen_slopes.get(column, 0)
                panel.plot(curve.chosen_position, slope, "o", color=style["color"], ms=5)
        is_bottom, is_left = panel_index + grid_width >= len(columns), panel_index % grid_width == 0
        canvas.set_labels(panel, x=axis.label if is_bottom else "", y=y_label if is_left else "")
        canvas.set_panel_title(panel, titles[panel_index])
    if any(curve.chosen_position is not None for curve in curves.values()):
        entries["Chosen"] = Line2D([], [], color=canvas.DARK_GRAY, marker="o", ms=5, ls="")
    canvas.add_legend(panels[:grid_width][-1], entries, outside=True)
    return panels
