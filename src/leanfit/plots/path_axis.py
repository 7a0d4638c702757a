"""A Path's horizontal axis, its curves and its chosen model.

All three follow from `Method.hyperparameters`, so a new method needs no change here.
"""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from leanfit.errors import InputError, check_choice
from leanfit.fitting.display import format_cell
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.plot_options import ChosenModel
from leanfit.fitting.rules import make_rule
from leanfit.plots.canvas import needs_log_scale
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.sample import Sample

# A name that is not listed is shown as it is.
_DISPLAY_NAMES = {
    "alpha": "α",
    "gamma": "γ",
    "lam": "λ",
    "components": "Components",
    "size": "Model size (columns)",
    "df": "Degrees of freedom",
    "step": "Step",
}
_ALIASES = {"lambda": "lam", "log_lam": "lam", "log_lambda": "lam", "l2": "norm", "ratio": "norm"}


@dataclass(frozen=True, eq=False)
class PathAxis:
    """Each candidate's x coordinate. Model complexity always increases to the right."""

    name: str
    display_name: str
    values: Array
    is_inverted: bool = False
    is_log: bool = False

    @property
    def label(self) -> str:
        return f"{self.display_name} (log scale)" if self.is_log else self.display_name

    @property
    def is_integer(self) -> bool:
        return self.values.dtype.kind in "iu"

    @property
    def sort_keys(self) -> Array:
        """Values that increase from left to right."""
        return -self.values if self.is_inverted else self.values

    def sort_rows(self, rows: Array) -> Array:
        return rows[np.argsort(self.sort_keys[rows], kind="stable")]

    def configure_axis(self, ax: Axes) -> None:
        positive = self.values[self.values > 0]
        if not self.is_log:
            locator = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=self.is_integer)
            ax.xaxis.set_major_locator(locator)
        elif len(positive) < len(self.values):
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min(initial=1))))
        else:
            ax.set_xscale("log")
            ax.xaxis.set_minor_locator(NullLocator())
            if not np.ptp(positive):
                ax.set_xlim(positive[0] / 10, positive[0] * 10)
            elif not needs_log_scale(positive, 300):  # too few powers of ten to label
                ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                ax.xaxis.set_major_formatter("{x:g}")
            else:
                ax.xaxis.set_major_formatter(_format_power)
        if self.is_inverted:
            ax.xaxis.set_inverted(True)


def _format_power(value: float, position: float) -> str:
    """Plain text, because the default's mathtext is slow to load and to parse."""
    return f"{value:g}" if 1e-4 < value < 1e5 else f"1e{round(np.log10(value))}"


def get_default_axis_name(path: CandidatePath) -> str:
    return ("size", *path.spec.method.hyperparameters)[-1]


def make_path_axis(path: CandidatePath, x: str | None = None) -> PathAxis:
    method, default = path.spec.method, get_default_axis_name(path)
    choices = dict.fromkeys([default, "size", "df", "norm", "step"])
    name = check_choice("x", _ALIASES.get(str(x), x or default), choices)
    display_name = _DISPLAY_NAMES.get(name, name)
    if name == "norm":
        return _make_norm_axis(path)
    if name == "df":
        return PathAxis(name, display_name, path.criteria["df"])
    values = path.get_values("index" if name == "step" else name)
    if name not in method.hyperparameters:
        return PathAxis(name, display_name, values)
    if name == "lam":  # also when the grid is too short to show its direction and spacing
        return PathAxis(name, display_name, values, is_inverted=True, is_log=True)
    complexity = method.rank_complexity(path.candidates)
    is_inverted = bool(complexity[values.argmin()] > complexity[values.argmax()])
    is_log = values.dtype.kind == "f" and needs_log_scale(values, 100)
    return PathAxis(name, display_name, values, is_inverted, is_log)


def _make_norm_axis(path: CandidatePath) -> PathAxis:
    """The norm is that of the standardized coefficients, so it does not depend on units."""
    sample, coefs = path.design.sample, path.candidates.coefs
    norms = _compute_norms(coefs, sample)
    if path.design.family.is_least_squares and not path.is_underdetermined:
        full = solve_least_squares(sample).coefs
        full_norm = _compute_norms(full, sample)[0]
        return PathAxis("norm", "L2 norm ÷ least squares'", norms / (full_norm or 1))
    return PathAxis("norm", "L2 norm", norms)


def _compute_norms(coefs: Coefficients, sample: Sample) -> Array:
    standardized = coefs.slopes.swapaxes(1, -1) * sample.rms[coefs.support]
    return np.asarray(np.linalg.norm(standardized.reshape(len(coefs), -1), axis=1))


def get_curve_settings(path: CandidatePath, row: int) -> dict[str, float]:
    """The hyperparameters that are constant along the curve of candidate `row`."""
    names = path.spec.method.hyperparameters[:-1]
    return {name: path.candidates.columns[name][row] for name in names}


def group_curves(path: CandidatePath) -> dict[str, Array]:
    """The rows of each curve, by a label such as "α = 0.5". A single curve's label is empty."""
    columns = path.candidates.columns
    varying = [name for name in get_curve_settings(path, 0) if len(set(columns[name])) > 1]
    groups: dict[str, list[int]] = {}
    for row in range(len(path)):
        settings = (
            f"{_DISPLAY_NAMES.get(name, name)} = {format_cell(columns[name][row])}"
            for name in varying
        )
        groups.setdefault(", ".join(settings), []).append(row)
    return {label: np.array(rows) for label, rows in groups.items()}


def filter_best_per_size(path: CandidatePath, rows: Array) -> Array:
    """The `rows` that a line connects: on a path by size, the best subset of each size."""
    if path.spec.method.hyperparameters:
        return rows
    ranked = rows[np.argsort(path.training_loss[rows], kind="stable")]
    return ranked[np.unique(path.candidates.sizes[ranked], return_index=True)[1]]


def resolve_chosen(path: CandidatePath, chosen: ChosenModel, **curve: float) -> LinearModel | None:
    """The model that `chosen` names. None means the cross-validated choice, if there is one."""
    if isinstance(chosen, LinearModel):
        return chosen
    if chosen is False or (chosen is None and not path.cv):
        return None
    if not isinstance(chosen, str | None):
        raise InputError(f"chosen must be a Fit, a rule's name or False, not {chosen!r}.")
    return LinearModel.from_rule(path, make_rule(path, chosen, curve))


def get_full_path(fit: LinearModel) -> CandidatePath:
    """A Fit at a value off the grid stores only its own candidate, so its Path is solved again."""
    if fit.path.spec.method is fit.spec.method:
        return fit.path
    fit.design.check_unchanged()
    return fit.path.solve(fit.design, fit.spec)


def get_position(fit: LinearModel, x: str) -> float:
    return float(make_path_axis(fit.path, x).values[fit.index])
