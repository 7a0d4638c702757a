"""Grambsch and Therneau's score test of proportional hazards, and the residuals behind it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from leanfit.data.design import Design
from leanfit.errors import InputError, check_choice
from leanfit.families.survival_response import COUNT, EVENT, START, STOP
from leanfit.fitting.cox_basis import build_cox_basis
from leanfit.fitting.survival import require_cox
from leanfit.runtime.arrays import Array
from leanfit.solvers.glm import solve_glm

TIME_TRANSFORMS = ("km", "rank", "identity", "log")


@dataclass(frozen=True, eq=False)
class ProportionalHazardsCheck:
    table: pd.DataFrame  # chisq, df and p_value for each term, and for "GLOBAL"
    columns: Array
    coefs: Array
    times: Array  # of the events
    transformed_times: Array
    weights: Array
    scaled_residuals: Array  # (events, columns); their mean near a time estimates β at that time


def check_proportional_hazards(
    design: Design, columns: Array, transform: str = "km"
) -> ProportionalHazardsCheck:
    """Tests each term's interaction with the transformed time, in the unpenalized fit."""
    family = require_cox(design.family, "The check of proportional hazards")
    transformed = _transform_times(design.y, check_choice("transform", transform, TIME_TRANSFORMS))
    design.check_unchanged()
    solution = solve_glm(design.sample, family, columns)
    if solution.is_diverging.any():  # the residuals of a diverging column vanish
        solution = solve_glm(design.sample, family, solution.kept[~solution.is_diverging[1:]])
    if not solution.rank:
        raise InputError("The model has no finite coefficient whose hazard ratio could be checked.")
    cox_basis = build_cox_basis(design, solution.coefs)
    moments, factor, basis = cox_basis.moments, cox_basis.inverse_factor, cox_basis.vectors
    sets = moments.operator.sets
    residuals, weights = (
        moments.compute_schoenfeld_residuals(basis),
        design.weights[sets.event_rows],
    )
    values = transformed - np.average(transformed[sets.event_rows], weights=weights)
    step_values = values[sets.group_rows][sets.step_groups]
    cross, squares = (
        replace(moments, step_weights=moments.step_weights * multipliers).compute_information(
            basis.T
        )
        for multipliers in (step_values, step_values**2)
    )
    score, information = residuals @ (weights * values[sets.event_rows]), squares - cross @ cross
    tolerance = (
        1e-10 * np.abs(squares).max() + 1e-20 * np.abs(transformed[sets.event_rows]).max() ** 2
    )

    # In the basis, the interactions of a term span its columns of the inverse factor.
    directions, terms = np.linalg.inv(factor), design.layout.term_indices[solution.kept]
    members = {design.layout.terms[term]: terms == term for term in dict.fromkeys(terms)}
    rows = {}
    for name, is_member in (members | {"GLOBAL": terms >= 0}).items():
        span = np.linalg.qr(directions[:, is_member]).Q
        variances, vectors = np.linalg.eigh(span.T @ information @ span)
        is_kept = variances > tolerance
        statistic = ((score @ span @ vectors)[is_kept] ** 2 / variances[is_kept]).sum()
        rows[name] = statistic / design.sample.mean_weight, np.count_nonzero(is_kept)
    table = pd.DataFrame.from_dict(rows, "index", columns=["chisq", "df"])
    table["p_value"] = np.where(table["df"], special.chdtrc(table["df"], table["chisq"]), np.nan)
    coefs = solution.coefs.slopes[0]
    return ProportionalHazardsCheck(
        table,
        solution.kept,
        coefs,
        design.y[sets.event_rows, STOP],
        transformed[sets.event_rows],
        weights,
        coefs + weights.sum() * (factor @ residuals).T,
    )


def _transform_times(y: Array, transform: str) -> Array:
    """The "km" transform is one minus the Kaplan-Meier curve of all rows, before each time."""
    if transform == "identity":
        return y[:, STOP]
    if transform == "log":
        if not y[y[:, EVENT] > 0, STOP].all():
            raise InputError("`transform='log'` is undefined for an event at time 0.")
        return np.asarray(np.log(np.where(y[:, STOP], y[:, STOP], 1)))
    times, ranks = np.unique(y[:, STOP], return_inverse=True)
    exits = np.bincount(ranks, y[:, COUNT])
    if transform == "rank":
        return np.asarray((exits.cumsum() - (exits - 1) / 2)[ranks])
    entries = np.bincount(times.searchsorted(y[:, START], "right"), y[:, COUNT], len(times))
    at_risk = entries.cumsum() - (exits.cumsum() - exits)
    survival = np.cumprod(1 - np.bincount(ranks, y[:, EVENT] * y[:, COUNT]) / at_risk)
    return np.asarray(1 - np.append(1, survival)[ranks])
