"""Which selections can be conditioned on. Each method states its own event."""

from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.selection_events import Perturbations, SupportsConditioning
from leanfit.fitting.spec import TRAINING_CRITERIA
from leanfit.solvers.selective.pivots import SelectionEvent, UnconditionalEvent


def get_unsupported_reason(model: LinearModel) -> str | None:
    """Why this model's selection cannot be conditioned on, or None if it can."""
    method = model.spec.method
    if outputs := model.encoding.output_names:
        return f"it is for one output only, and this model has {len(outputs):,}"
    if not model.design.family.is_least_squares:
        return f"it is for squared error only, and this model is {model.family}"
    if not method.selects_columns:
        return None
    if not isinstance(method, SupportsConditioning):
        return f"it does not cover selection by {method.name}"
    if reason := method.get_unsupported_reason(model):
        return reason
    if model.spec.cv is not None and model.spec.rule.name not in TRAINING_CRITERIA:
        return (
            "the Path has cross-validated scores, so a choice on it is not fixed in advance (if it "
            "was, fit without `cv=`)"
        )
    return None


def build_selection_event(model: LinearModel, lines: Perturbations) -> SelectionEvent:
    """For a model that has no unsupported reason."""
    method = model.spec.method
    if method.selects_columns and isinstance(method, SupportsConditioning):
        return method.build_selection_event(model, lines)
    return UnconditionalEvent()
