"""A binary response, or counts of successes and failures, with the logit link."""

import numpy as np
lazy from scipy import special

from leanfit.errors import InputError, format_list
from leanfit.families.base import Family, check_counts
from leanfit.families.exponential import compute_softplus
from leanfit.runtime.arrays import Array


class Binomial(Family):
    name = "binomial"
    scorer_names = ("deviance", "mse", "mae", "misclassification", "auc", "brier", "log_loss")
    is_categorical = True
    is_self_concordant = True
    rational_gradient = (1.0, 1.0, 1.0)
    ratio_name = "odds_ratio"
    overdispersion_remedy = "Pass `covariance='HC3'`."
    group_hessian_weight = 0.25
    mean_bounds = (0.0, 1.0)
    separation_message = "the classes are separated"

    def apply_link(self, mean: Array) -> Array:
        eta: Array = np.log(mean / (1 - mean))
        return eta

    def apply_inverse_link(self, eta: Array) -> Array:
        values = np.negative(eta, out=np.empty(np.shape(eta)))
        np.exp(np.minimum(values, 700, out=values), out=values)
        return np.reciprocal(np.add(values, 1, out=values), out=values)

    def compute_variance(self, mean: Array) -> Array:
        variance: Array = mean * (1 - mean)
        return variance

    def compute_unit_deviance(self, y: Array, eta: Array) -> Array:
        if not (y * (1 - y)).any():
            loss = compute_softplus((1 - 2 * y) * eta)
        else:
            loss = compute_softplus(eta) - y * eta - special.entr(y) - special.entr(1 - y)
        loss *= 2
        return loss

    def compute_log_likelihood(
        self, deviance: Array, y: Array, weights: Array, trial_counts: Array | None = None
    ) -> Array:
        if trial_counts is None:
            return -deviance / 2
        log_combinations = -np.log1p(trial_counts) - special.betaln(
            trial_counts * y + 1, trial_counts * (1 - y) + 1
        )
        saturated = log_combinations / trial_counts - special.entr(y) - special.entr(1 - y)
        return np.asarray(weights @ saturated - deviance / 2)

    def encode_matrix_response(
        self, columns: Array, names: tuple[str, ...]
    ) -> tuple[Array, Array | None]:
        if len(names) != 2:
            raise InputError(
                "A binomial response of counts has two columns, cbind(successes, failures), but "
                f"this has {len(names):,}."
            )
        check_counts(columns[:, 0], "The number of successes")
        check_counts(columns[:, 1], "The number of failures")
        counts = columns.round()
        trial_counts = counts.sum(axis=1)
        return counts[:, 0] / np.maximum(trial_counts, 1), trial_counts

    def check_classes(self, classes: tuple[str, ...], name: str) -> None:
        if len(classes) != 2:
            raise InputError(
                f"A binomial response needs two classes, but {name!r} has {len(classes):,}: "
                f"{format_list(classes, 5)}. For counts or proportions, write the response as "
                "cbind(successes, failures). For more classes, use `family='multinomial'`."
            )
