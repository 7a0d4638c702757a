"""A response of several classes, with one linear predictor for each and the softmax link."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
lazy from scipy import special

from leanfit.errors import InputError, format_list
from leanfit.families.base import Family, check_counts
from leanfit.families.likelihood import Likelihood, compute_weighted_gram
from leanfit.runtime.arrays import Array, Matrix

MAX_CLASS_COUNT = 200


class Multinomial(Family):
    """`y` holds each row's class indicators or proportions. The last axis is always the classes."""

    name = "multinomial"
    scorer_names = ("deviance", "mse", "mae", "misclassification", "auc", "brier", "log_loss")
    is_categorical = True
    has_reference_output = True
    min_class_size = 1
    is_self_concordant = True
    ratio_name = "odds_ratio"
    separation_message = "the classes are separated"

    def apply_link(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, 1e-300))

    def apply_inverse_link(self, eta: Array) -> Array:
        return np.moveaxis(compute_softmax(np.moveaxis(eta, -1, 0).copy())[0], 0, -1)

    def compute_variance(self, mean: Array) -> Array:
        variance: Array = mean * (1 - mean)
        return variance

    def compute_unit_deviance(self, y: Array, eta: Array) -> Array:
        log_normalizers = compute_softmax(np.moveaxis(eta, -1, 0).copy())[1]
        loss: Array = log_normalizers - np.einsum("...k,...k->...", y, eta)
        if (y * (1 - y)).any():
            loss -= special.entr(y).sum(axis=-1)
        return 2 * loss

    def compute_saturated_deviance(self, y: Array) -> Array:
        """Counts have the likelihood of their single trials."""
        return np.asarray(2 * special.entr(y).sum(axis=1))

    def make_likelihood(self, y: Array, weights: Array) -> Likelihood:
        return MultinomialLikelihood(self, y, weights)

    def get_output_names(
        self, classes: tuple[str, ...], response_names: tuple[str, ...]
    ) -> tuple[str, ...]:
        return classes or response_names

    def encode_classes(self, codes: Array, class_count: int) -> Array:
        return np.eye(class_count)[codes]

    def predict_class_codes(self, eta: Array) -> Array:
        return np.asarray(eta.argmax(axis=-1))

    def encode_matrix_response(
        self, columns: Array, names: tuple[str, ...]
    ) -> tuple[Array, Array | None]:
        self.check_classes(names, "cbind")
        for counts, name in zip(columns.T, names, strict=True):
            check_counts(counts, f"The count {name!r}")
        trial_counts = columns.round().sum(axis=1)
        return columns.round() / np.maximum(trial_counts, 1)[:, None], trial_counts

    def fit_to_response(self, y: Array, weights: Array, offset: Array | None) -> Family:
        if offset is not None:
            raise InputError(
                "An offset adds the same value to every class's linear predictor, so it has no "
                "effect on a multinomial model. Remove it, or use its variable as a predictor."
            )
        return self

    def summarize_response(self, y: Array) -> Array:
        return self.predict_class_codes(y).astype(float)

    def check_classes(self, classes: tuple[str, ...], name: str) -> None:
        if not 2 <= len(classes) <= MAX_CLASS_COUNT:
            raise InputError(
                f"A multinomial response needs 2 to {MAX_CLASS_COUNT} classes, but {name!r} has "
                f"{len(classes):,}: {format_list(classes, 5)}. Merge classes, or use another "
                "`family=`."
            )


def compute_softmax(eta: Array) -> tuple[Array, Array]:
    """Overwrite `eta` with probabilities along its first axis; also return log Σ exp(eta)."""
    largest = eta.max(axis=0)
    eta -= largest
    totals = np.exp(eta, out=eta).sum(axis=0)
    eta /= totals
    return eta, largest + np.log(totals)


def assemble_softmax_hessian(
    compute_gram: Callable[[Array], Array],
    probabilities: Array,
    column_count: int,
    dtype: type = np.float64,
) -> Array:
    """Σ x x' ⊗ (diag(p) - p p'), of shape (columns, classes, columns, classes).

    `probabilities` has a row for each class, and `compute_gram` takes the weights of the rows x.
    """
    class_count = len(probabilities)
    hessian: Array = np.zeros((column_count, class_count) * 2, dtype)
    for k, m in combinations(range(class_count), 2):
        gram = compute_gram(probabilities[k] * probabilities[m])
        hessian[:, k, :, m] = hessian[:, m, :, k] = -gram
        hessian[:, k, :, k] += gram
        hessian[:, m, :, m] += gram
    return hessian


def add_reference_output(values: Array) -> Array:
    """Prepend the first class's zeros to the last axis."""
    return np.concatenate([np.zeros((*values.shape[:-1], 1)), values], axis=-1)


@dataclass(frozen=True, eq=False)
class MultinomialLikelihood(Likelihood):
    """Its outputs are the log odds of each class but the first, against the first."""

    family: Multinomial
    y: Array
    weights: Array

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.y.shape[1] - 1,)

    def _compute_probabilities(self, eta: Array) -> Array:
        return self.family.apply_inverse_link(add_reference_output(eta))

    def compute_deviance(self, eta: Array) -> float:
        deviances = self.family.compute_unit_deviance(self.y, add_reference_output(eta))
        return float(self.weights @ deviances)

    def compute_negative_gradient(self, eta: Array) -> Array:
        gradient: Array = (self.y - self._compute_probabilities(eta))[:, 1:] * self.weights[:, None]
        return gradient

    def compute_information(self, X: Matrix, eta: Array) -> Array:
        hessian = assemble_softmax_hessian(
            lambda row_weights: compute_weighted_gram(X, self.weights * row_weights),
            self._compute_probabilities(eta).T,
            X.shape[1],
        )
        return hessian[:, 1:, :, 1:].reshape((X.shape[1] * eta.shape[1],) * 2)

    def compute_initial_intercept(self, offset: Array | None) -> Array:
        log_shares = np.log(np.maximum(self.weights @ self.y / self.weights.sum(), 1e-6))
        return np.asarray(log_shares[1:] - log_shares[0])
