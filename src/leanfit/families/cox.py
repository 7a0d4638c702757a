"""Survival times under proportional hazards. The "mean" is the hazard ratio exp(eta)."""

from dataclasses import dataclass, field, replace

import numpy as np

from leanfit.errors import InputError, check_choice
from leanfit.families.base import Family
from leanfit.families.survival_response import COUNT, EVENT, encode_survival_response
from leanfit.runtime.arrays import Array
lazy from leanfit.families.partial_likelihood import PartialLikelihood


@dataclass(frozen=True)
class Cox(Family):
    ties: str = "efron"
    event_code: int = field(default=1, compare=False)  # 2 if the status is coded as 1/2
    strata: tuple[str, ...] = field(default=(), compare=False)  # their names, by code

    name = "cox"
    scorer_names = ("deviance", "concordance")
    is_survival = True
    has_intercept = False
    is_self_concordant = True
    group_hessian_weight = 1.0
    ratio_name = "hazard_ratio"
    separation_message = "the partial likelihood is monotone"

    def with_ties(self, ties: str) -> Cox:
        return replace(self, ties=check_choice("ties", ties, ("efron", "breslow")))

    def apply_link(self, mean: Array) -> Array:
        return np.log(mean)

    def apply_inverse_link(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, 700))

    def compute_variance(self, mean: Array) -> Array:
        raise InputError("This needs a variance for each row, which the cox family does not have.")

    def compute_unit_deviance(self, y: Array, eta: Array) -> Array:
        raise InputError("This needs a loss for each row, which the cox family does not have.")

    def make_likelihood(self, y: Array, weights: Array) -> PartialLikelihood:
        return PartialLikelihood(y, weights, self.ties == "efron")

    def fit_response_coding(self, columns: Array) -> Cox:
        """A status of only 1s could be in either coding, so it keeps the current one."""
        if (statuses := columns[:, -1]).size and (statuses != 1).any():
            return replace(self, event_code=2 if (statuses == 2).any() else 1)
        return self

    def encode_matrix_response(
        self, columns: Array, names: tuple[str, ...]
    ) -> tuple[Array, Array | None]:
        return encode_survival_response(columns, self.event_code), None

    def attach_frequencies(self, y: Array, frequencies: Array | None) -> Array:
        """Efron's method counts every copy of a row as a tied event."""
        y = y.copy()
        y[:, COUNT] = 1 if frequencies is None else frequencies
        return y

    def summarize_response(self, y: Array) -> Array:
        return np.ascontiguousarray(y[:, EVENT])

    def count_events(self, y: Array) -> int:
        return int(y[:, EVENT] @ y[:, COUNT])

    def describe_events(self, y: Array) -> str:
        strata = f" in {len(self.strata):,} strata" if len(self.strata) > 1 else ""
        count, method = self.count_events(y), self.ties.capitalize()
        return f"Events: {count:,}{strata}, with {method}'s method for ties."

    def compute_log_likelihood(
        self, deviance: Array, y: Array, weights: Array, trial_counts: Array | None = None
    ) -> Array:
        """The weights' scale is removed inside the logarithms, so the result is linear in it."""
        mean_weight = weights.sum() / y[:, COUNT].sum()
        saturated_loss = self.make_likelihood(y, weights / mean_weight).saturated_loss
        return np.asarray(-deviance / 2 - mean_weight * saturated_loss)

    def check_response(self, y: Array, name: str) -> None:
        raise InputError(
            f"The cox family needs a time and an event status, but {name!r} is one column. Write "
            "Surv(time, event) in a formula, or pass y with the columns (time, event)."
        )
