"""Plots of a Cox model: survival curves, residuals, and the check of proportional hazards."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from leanfit.data.types import Features
from leanfit.errors import InputError, check_choice, check_count
from leanfit.families.survival_response import STOP, STRATUM
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.plot_options import AxesTarget
from leanfit.fitting.proportional_hazards import check_proportional_hazards
from leanfit.fitting.survival import (
    SurvivalPredictor,
    compute_risk_moments,
    estimate_baseline_hazards,
    require_cox,
)
from leanfit.plots import canvas
from leanfit.plots.dispatch import PlotFunctions
from leanfit.plots.labels import label_points
from leanfit.plots.names import truncate_name
from leanfit.runtime.arrays import Array

_MAX_CURVE_COUNT = 12
_MAX_TIME_COUNT = 2000
_RISK_QUANTILES = {"Low risk (10th": 0.1, "Median risk (50th": 0.5, "High risk (90th": 0.9}


def plot_survival(fit: LinearModel, *, new: Features | None = None, ax: AxesTarget = None) -> Axes:
    """The curves of the rows of `new`; by default, of each stratum or of three levels of risk."""
    design, eta = fit.design, _compute_training_eta(fit)
    times = np.unique(np.append(0, design.y[:, STOP]))
    times = times[np.linspace(0, len(times) - 1, min(len(times), _MAX_TIME_COUNT)).astype(int)]
    if new is None:
        curves, title = _compute_default_curves(fit, eta, times)
    else:
        assert isinstance(fit, SurvivalPredictor)
        if (row_count := len(fit.predict_survival(new, 0))) > _MAX_CURVE_COUNT:
            raise InputError(f"`new=` has {row_count:,} rows; the limit is {_MAX_CURVE_COUNT}.")
        names = new.index.tolist() if isinstance(new, pd.DataFrame) else range(row_count)
        rows = zip(
            names,
            fit.predict_survival(new, times),
            strict=True,
        )
        curves, title = [(str(name), curve) for name, curve in rows], "Predicted survival"
    ax = canvas.make_axes(ax)
    lines = {
        name: ax.step(times, curve, where="post", lw=1.4, **canvas.get_line_style(index))[0]
        for index, (name, curve) in enumerate(curves)
    }
    ax.set(xlim=(0, None), ylim=(0, 1.02))
    canvas.set_labels(ax, title, "Time", "Survival probability")
    canvas.add_legend(ax, lines)
    return ax


def _compute_training_eta(fit: LinearModel) -> Array:
    fit.design.check_unchanged()
    return fit.predict_design(fit.design)


def _compute_default_curves(
    fit: LinearModel, eta: Array, times: Array
) -> tuple[list[tuple[str, Array]], str]:
    design = fit.design
    hazards, names = (
        estimate_baseline_hazards(design, eta),
        require_cox(design.family, "This plot").strata,
    )
    if not names:
        curves = hazards[""].compute_survival(np.quantile(eta, [*_RISK_QUANTILES.values()]), times)
        labels = [f"{label} percentile)" for label in _RISK_QUANTILES]
        return list(zip(labels, curves, strict=True)), "Predicted survival"
    sizes = np.bincount(design.y[:, STRATUM].astype(int))
    shown = [names[code] for code in np.sort(canvas.find_largest(sizes, _MAX_CURVE_COUNT))]
    median = np.median(eta, keepdims=True)
    title = "Survival at the median risk, by stratum"
    title += canvas.format_shown_count(len(shown), len(hazards))
    return [(name, hazards[name].compute_survival(median, times)[0]) for name in shown], title


def plot_survival_residuals(
    fit: LinearModel, *, residuals: str = "deviance", ax: AxesTarget = None
) -> Axes:
    """Deviance or martingale residuals against the linear predictor, with the largest labeled."""
    check_choice("residuals", residuals, ("deviance", "martingale"))
    design, eta = fit.design, _compute_training_eta(fit)
    events = design.family.summarize_response(design.y)
    expected = compute_risk_moments(design, eta).expected_events / design.weights
    values = events - expected
    if residuals == "deviance":
        deviances = -2 * (values + events * np.log(np.maximum(expected, 1e-300)))
        values = np.sign(values) * np.sqrt(np.maximum(deviances, 0))
    ax, entries = canvas.make_axes(ax), {}
    for label, status, color in (("Event", 1, canvas.BLUE), ("Censored", 0, canvas.RED)):
        if (is_member := events == status).any():
            canvas.draw_scatter(ax, eta[is_member], values[is_member], color)
            entries[label] = ax.collections[-1]
    ax.axhline(0, color=canvas.GRAY, lw=0.8)
    outliers = canvas.find_largest(np.abs(values), 3)
    positions, index = design.positions[outliers], design.source.index
    names = [truncate_name(row, 16) for row in (positions if index is None else index[positions])]
    label_points(ax, names, eta[outliers], values[outliers])
    canvas.set_labels(ax, "Residuals", "Log hazard ratio", f"{residuals.capitalize()} residual")
    canvas.add_legend(ax, entries, outside=True)
    return ax


def plot_schoenfeld(
    fit: LinearModel, *, transform: str = "km", most: int = 9, ax: AxesTarget = None
) -> Array:
    """Each coefficient over time, for the `most` columns whose terms have the least p-values."""
    layout, check = (
        fit.design.layout,
        check_proportional_hazards(fit.design, fit.columns, transform),
    )
    terms = [layout.terms[term] for term in layout.term_indices[check.columns]]
    p_values = check.table["p_value"].reindex(terms).to_numpy()
    shown = np.sort(np.argsort(p_values, kind="stable")[: check_count("most", most, 1)])
    x, order = check.transformed_times, np.argsort(check.times, kind="stable")
    bins = np.array_split(order, np.clip(len(order) // 20, min(len(order), 2), 10))
    ticks = order[np.linspace(0, len(order) - 1, 4).astype(int)]
    panels = canvas.make_panels(ax, len(shown), 3)
    for panel, index in zip(panels, shown, strict=True):
        values = check.scaled_residuals[:, index]
        canvas.draw_scatter(panel, x, values, size=8)
        panel.axhline(check.coefs[index], color=canvas.GRAY, lw=1, ls="--")
        means = [
            [np.average(v[rows], weights=check.weights[rows]) for rows in bins] for v in (x, values)
        ]
        panel.plot(*means, color=canvas.RED, lw=1.4)
        if transform != "identity":
            panel.set_xticks(x[ticks], [f"{time:.4g}" for time in check.times[ticks]])
        canvas.set_labels(panel, x="Time", y="Coefficient")
        name = truncate_name(layout.columns[check.columns[index]], 18)
        canvas.set_panel_title(panel, f"{name}, p = {p_values[index]:.2g}")
    return panels


SURVIVAL_PLOTS: PlotFunctions = {
    "residuals": plot_survival_residuals,
    "survival": plot_survival,
    "schoenfeld": plot_schoenfeld,
}
