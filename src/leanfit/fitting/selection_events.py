"""How a method states the event that selected a model, for inference to condition on."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from leanfit.fitting.linear_model import LinearModel
from leanfit.runtime.arrays import Array
lazy from leanfit.solvers.selective.pivots import SelectionEvent


@dataclass(frozen=True, eq=False)
class Perturbations:
    """One line through the data for each estimate, and what is held fixed along it."""

    steps: Array  # column j moves estimate j by one standard error, and the others with it
    sigma: float
    keep_signs: bool
    varies_rss: bool  # whether the full model's RSS absorbs the move, as in a t-test


@runtime_checkable
class SupportsConditioning(Protocol):
    """A Method after which exact conditional inference may be possible."""

    def get_unsupported_reason(self, model: LinearModel) -> str | None:
        """Why this model's selection cannot be conditioned on, or None if it can."""

    def build_selection_event(self, model: LinearModel, lines: Perturbations) -> SelectionEvent: ...


def describe_data_dependence(model: LinearModel, setting: str) -> str:
    return f"{setting} was not fixed in advance, but chosen by {model.spec.rule}"
