"""The effect of a term chosen in advance, by post-double selection of the controls.

Leaving out a control biases the effect only if it predicts both the response and the treatment. So
a control is kept if a lasso finds that it predicts either (Belloni, Chernozhukov and Hansen, 2014).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from leanfit.data.design import Design, RowCountsMixin
from leanfit.data.layout import Layout
from leanfit.errors import InputError, format_list
from leanfit.families import GAUSSIAN
from leanfit.fitting import display
from leanfit.fitting.plot_options import AxesTarget, SingleAxes, plot_method
from leanfit.inference.covariance import choose_estimator
from leanfit.inference.error_models import make_error_model
from leanfit.inference.estimates import Estimates, estimate_coefficients
from leanfit.inference.pilot import fit_pilot
from leanfit.inference.request import InferenceRequest
from leanfit.inference.submodel import can_fit_full_model, fit_submodel
from leanfit.runtime.arrays import Array
lazy from leanfit.plots.intervals import plot_inference


@dataclass(frozen=True, eq=False, repr=False)
class Effect(RowCountsMixin, display.Printable):
    design: Design
    table: pd.DataFrame  # estimate, se, p_value, lower, upper, for each column of the treatment
    naive: pd.DataFrame  # the same without any control
    controls: list[str]  # the terms that were kept
    control_count: int  # of those offered
    method: str  # "double selection", or "all controls" where the rows are plentiful
    covariance: str
    level: float

    @plot_method
    def plot(
        self, *, standardize: bool = True, most: int = 30, ax: AxesTarget = None
    ) -> SingleAxes:
        """Draw the intervals beside those without controls.

        Returns
        -------
        Axes

        Examples
        --------
        >>> credit = lf.datasets.load("credit")
        >>> ax = lf.estimate_effect("Balance ~ .", credit, treatment="Student").plot()
        """
        return plot_inference(self, standardize=standardize, most=most, ax=ax)

    def describe_controls(self) -> str:
        if self.method == "all controls":
            return f"All {self.control_count:,} controls were kept, as the rows are plentiful."
        return (
            f"Double selection kept {len(self.controls):,} of {self.control_count:,} controls. It "
            "assumes that few of them matter much for the response or for the treatment."
        )

    def describe(self) -> display.Summary:
        facts = [
            *display.describe_data(self.design),
            self.describe_controls(),
            f"Standard errors: {self.covariance}. The intervals are at {100 * self.level:g}%.",
        ]
        notes = ["The effect is causal only if the controls hold every confounder and no mediator."]
        if self.controls:
            notes.insert(0, f"Controls: {format_list(self.controls, 20)}.")
        return display.Summary(
            display.format_title("effect", self.design), facts, self.table, notes
        )


def run_double_selection(
    design: Design, treatment: Iterable[str | int], force_in: Iterable[str | int], level: float
) -> Effect:
    layout, rows = design.layout, design.with_fixed_encoding()
    treatment_columns = _find_columns(layout, "treatment", treatment)
    if not len(treatment_columns):
        raise InputError("`treatment=` must name at least one term of the model.")
    controls = np.setdiff1d(np.arange(len(layout.columns)), treatment_columns)
    _check_controls_exclude_treatment(design, treatment_columns, controls)
    # With this many rows for each column, selection would narrow the interval by a few percent.
    keeps_all = can_fit_full_model(rows, 0.1 if design.family.is_least_squares else 0.02)
    kept = controls
    if not keeps_all and len(controls):
        forced = np.intersect1d(_find_columns(layout, "force_in", force_in), controls)
        kept = np.union1d(_select_controls(rows, treatment_columns, controls), forced)
    estimates = _estimate_treatment(rows, treatment_columns, kept, level)
    if not estimates.is_determined.all():
        names = format_list(np.array(estimates.names)[~estimates.is_determined])
        raise InputError(
            f"The effect of {names} is not determined: it is constant, separates the response, or "
            f"is a combination of the controls {format_list(layout.get_term_names(kept))}. Remove "
            "the controls that determine it; for a group-level treatment, pass its groups as "
            "`cluster=`."
        )
    unadjusted = _estimate_treatment(rows, treatment_columns, kept[:0], level)
    table, naive = (_make_table(each, level) for each in (estimates, unadjusted))
    return Effect(
        design,
        table,
        naive,
        list(layout.get_term_names(kept)),
        len(layout.get_term_names(controls)),
        "all controls" if keeps_all else "double selection",
        estimates.description,
        level,
    )


def _find_columns(layout: Layout, argument: str, names: Iterable[str | int]) -> Array:
    return np.unique(
        np.hstack([np.arange(0), *(layout.find_columns(argument, name) for name in names)])
    )


def _check_controls_exclude_treatment(design: Design, treatment: Array, controls: Array) -> None:
    """A control such as `d:x` or `I(d^2)` cannot be held fixed while the treatment `d` changes."""
    formula, layout = design.encoding.formula, design.layout

    def get_sources(term: int) -> set[str]:
        is_in_formula = term < len(formula.terms)  # imputation adds indicators after them
        return set(formula.get_source_columns(formula.terms[term])) if is_in_formula else set()

    treatment_terms = set(layout.term_indices[treatment].tolist())
    shared = set.intersection(*map(get_sources, treatment_terms))
    for term in sorted(set(layout.term_indices[controls].tolist()) - treatment_terms):
        if shared and shared <= get_sources(term):
            raise InputError(
                f"The control {layout.terms[term]!r} changes with the treatment. Add it to "
                "`treatment=`, or remove it from the formula."
            )


def _select_controls(design: Design, treatment: Array, controls: Array) -> Array:
    """Those that predict the response, with or without the treatment, or that predict it."""
    estimator, candidates = choose_estimator(design, "HC3"), _select_columns(design, controls)
    targets = design.X[:, treatment]
    regressions = [candidates]
    for target in (targets.toarray() if sparse.issparse(targets) else targets).T:
        encoding = replace(candidates.encoding, family=GAUSSIAN)
        regressions.append(replace(candidates, encoding=encoding, y=target.copy(), offset=None))
    supports = [controls[fit_pilot(each, estimator).whitener.coefs.support] for each in regressions]
    supports.append(np.intersect1d(fit_pilot(design, estimator).whitener.coefs.support, controls))
    selected = np.unique(np.hstack(supports))
    # Whole factors, where the rows allow it, so that their coding has little influence.
    terms = design.layout.term_indices
    whole = controls[np.isin(terms[controls], terms[selected])]
    return whole if 4 * len(whole) <= design.observation_count else selected


def _select_columns(design: Design, columns: Array) -> Design:
    return design.with_columns(design.X[:, columns], (design.layout.columns[j] for j in columns))


def _estimate_treatment(
    design: Design, treatment: Array, controls: Array, level: float
) -> Estimates:
    """The treatment comes last, so that it is undetermined if the controls span it."""
    design = _select_columns(design, np.append(controls, treatment))
    columns = np.arange(design.X.shape[1])
    errors = make_error_model(design, InferenceRequest(level), len(columns))
    submodel = fit_submodel(design, columns)
    return estimate_coefficients(submodel, columns[len(controls) :], errors, submodel.is_separated)


def _make_table(estimates: Estimates, level: float) -> pd.DataFrame:
    table = estimates.make_wald_table(level)
    table.insert(1, "se", estimates.se)
    return table
