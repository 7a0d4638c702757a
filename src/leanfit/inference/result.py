"""What `infer` returns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from leanfit.data.design import Design
from leanfit.errors import format_list
from leanfit.fitting import display
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.plot_options import AxesTarget, SingleAxes, plot_method
from leanfit.inference.covariance import CLASSICAL, choose_estimator, get_estimator
from leanfit.inference.estimates import ErrorModel, Estimates, estimate_submodel
from leanfit.inference.request import InferenceRequest
from leanfit.runtime.arrays import Array
lazy from leanfit.plots.intervals import plot_inference

type Target = Literal["submodel", "full"]

_TARGET_DESCRIPTIONS = {
    "submodel": "the coefficients in the model that has only these columns",
    "full": "these columns' coefficients in the full model, adjusted for every other column",
}


@dataclass(frozen=True, eq=False, repr=False)
class Inference(display.Printable):
    """Two-sided tests and intervals for each selected column's unpenalized coefficient."""

    table: pd.DataFrame  # by column: estimate, p_value, lower, upper
    naive: pd.DataFrame  # the ordinary table of these columns, as if nothing had been selected
    method: str
    reason: str  # why this method is valid here, and why no better one was
    level: float
    sigma: float | None  # the residual sd, or as given; None for other families
    covariance: str  # the name of the estimator
    selected: list[str]  # the terms; for "split" and "carve", those that the part selected
    fit: LinearModel  # the model whose columns are tested
    n: int  # all the rows used
    title: str
    facts: tuple[str, ...]
    notes: tuple[str, ...] = ()
    target: Target = "submodel"
    is_simultaneous: bool = False  # whether the intervals hold after any choice among the columns
    condition: str | None = None
    held_out: Array | None = None  # the positions, among the rows given, that did not select
    constant: float | None = None  # the simultaneous intervals' multiplier of the standard error
    constant_error: float | None = None  # PoSI's Monte Carlo standard error; 0 for an upper bound
    scheffe: float | None = None
    bonferroni: float | None = None

    @plot_method
    def plot(
        self, *, standardize: bool = True, most: int = 30, ax: AxesTarget = None
    ) -> SingleAxes:
        """Draw the intervals beside the naive ones.

        Returns
        -------
        Axes

        Examples
        --------
        >>> fit = lf.stepwise("Salary ~ .", lf.datasets.load("hitters")).select(size=2)
        >>> ax = fit.infer().plot(standardize=False)
        """
        return plot_inference(self, standardize=standardize, most=most, ax=ax)

    def describe(self) -> display.Summary:
        method = f"{100 * self.level:g}% intervals by the {self.method!r} method. {self.reason}"
        facts = [*self.facts, f"Target: {_TARGET_DESCRIPTIONS[self.target]}.", method]
        notes = ("No column was selected.", *self.notes) if self.table.empty else self.notes
        return display.Summary(self.title, facts, self.table, notes)


def make_naive_error_model(design: Design, request: InferenceRequest) -> ErrorModel:
    """That of an ordinary regression table."""
    name = request.covariance
    estimator = choose_estimator(design) if name is None else get_estimator(name)
    sigma = request.sigma if estimator is CLASSICAL else None
    return ErrorModel(estimator, sigma, uses_conventional_df=True)


def build_inference_result(
    fit: LinearModel,
    design: Design,
    request: InferenceRequest,
    errors: ErrorModel,
    estimates: Estimates,
    table: pd.DataFrame,
    method: str,
    reason: str,
    *facts: str,
    **details: Any,
) -> Inference:
    """The result for the columns that `fit` selected, perhaps on a part of `design`."""
    naive = estimates
    if method != "naive":
        naive = estimate_submodel(design, fit.columns, make_naive_error_model(design, request))
    notes = (*estimates.notes, *design.encoding.inference_notes)
    if design.family.has_reference_output:
        reference = design.encoding.output_names[0]
        facts = (*facts, f"Estimates are log odds against the class {reference!r}.")
    if len(tied := table.index[estimates.is_determined & np.isinf(table.to_numpy()).any(axis=1)]):
        notes += (
            f"A tie in the selection leaves nothing to test {format_list(tied)} by; try 'posi'.",
        )
    return Inference(
        table=table,
        naive=naive.make_wald_table(request.level),
        method=method,
        reason=reason,
        level=request.level,
        sigma=estimates.sigma,
        covariance=errors.estimator.name,
        selected=fit.selected,
        fit=fit,
        n=design.n,
        title=display.format_title(f"inference after {fit.spec.method.name}", design),
        facts=(*display.describe_data(design), *facts, *_describe_errors(errors, estimates)),
        notes=notes,
        **details,
    )


def _describe_errors(errors: ErrorModel, estimates: Estimates) -> list[str]:
    """The covariance estimator and what it assumes."""
    if not estimates.is_determined.any():
        return []
    source = f"the residuals of {errors.source}" if errors.source else "the residuals"
    if not errors.is_classical:
        df = estimates.df[estimates.is_determined]
        extent = " to ".join(dict.fromkeys(f"{value:,.0f}" for value in (df.min(), df.max())))
        assumption = {"HC": "rows are", "CR": "clusters are", "HA": "distant periods are"}
        return [
            f"Standard errors: {estimates.description}, from {source}, on {extent} degrees of "
            f"freedom. They assume that {assumption[errors.estimator.name[:2]]} independent."
        ]
    text = "Standard errors: classical. They assume independent rows with the model's variance."
    if estimates.sigma is None:
        return [text]
    is_given = errors.sigma is not None and not errors.source
    return [text, f"sigma = {estimates.sigma:.6g}, {'as given' if is_given else f'from {source}'}."]
