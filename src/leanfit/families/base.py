"""The interface between a response distribution and the solvers, criteria and predictions."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leanfit.errors import CellError, InputError
from leanfit.families.likelihood import Likelihood, compute_weighted_gram
from leanfit.runtime.arrays import Array, Matrix


@dataclass(frozen=True)
class Family(ABC):
    """A distribution and its link. The loss of a row is half of its unit deviance.

    Methods work elementwise, and `y` broadcasts against `eta` and `mean`. The derivatives default
    to those of the canonical link; a family with another link overrides both.
    """

    name: ClassVar[str]
    scorer_names: ClassVar[tuple[str, ...]] = ("deviance", "mse", "mae")  # the default first
    is_least_squares: ClassVar[bool] = False  # whether the moments of the rows suffice to fit it
    is_categorical: ClassVar[bool] = False  # whether the response is encoded as class codes
    is_survival: ClassVar[bool] = False  # if so, only `make_likelihood` defines the loss
    has_intercept: ClassVar[bool] = True  # false if a constant in `eta` cancels from the likelihood
    # Whether only differences between outputs matter, so that a likelihood omits the first.
    has_reference_output: ClassVar[bool] = False
    min_class_size: ClassVar[int] = 2
    ratio_name: ClassVar[str | None] = None  # of exp(coefficient), as a table's column
    # Whether |f'''| <= f'' for the loss f in `eta`, which lets searches bound a model's deviance.
    is_self_concordant: ClassVar[bool] = False
    # (a, b, c) of families/rational.py, if the loss has that form. Subclasses do not inherit it.
    rational_gradient: ClassVar[tuple[float, float, float] | None] = None
    has_dispersion: ClassVar[bool] = False  # whether standard errors estimate a scale factor
    overdispersion_remedy: ClassVar[str | None] = None  # for counts whose variance is fixed
    mean_bounds: ClassVar[tuple[float, ...]] = ()  # means reached only at an infinite `eta`
    # The constant by which group MCP and SCAD scale a norm, as in grpreg; by default, fitted.
    group_hessian_weight: ClassVar[float | None] = None
    separation_message: ClassVar[str] = "the likelihood has no maximum"

    def __init_subclass__(cls) -> None:
        cls.rational_gradient = vars(cls).get("rational_gradient")

    @abstractmethod
    def apply_link(self, mean: Array) -> Array:
        """The linear predictor at an expected response."""

    @abstractmethod
    def apply_inverse_link(self, eta: Array) -> Array:
        """The expected response at a linear predictor."""

    @abstractmethod
    def compute_variance(self, mean: Array) -> Array:
        """The variance function, at unit dispersion."""

    @abstractmethod
    def compute_unit_deviance(self, y: Array, eta: Array) -> Array:
        """The deviance of each row at weight 1."""

    def compute_negative_gradient(self, y: Array, mean: Array) -> Array:
        """Minus the derivative of each row's loss in `eta`."""
        return y - mean

    def compute_hessian_weights(self, y: Array, mean: Array) -> Array:
        """The second derivative of each row's loss in `eta`."""
        return self.compute_variance(mean)

    def compute_fisher_weights(self, mean: Array) -> Array:
        """The expectation of `compute_hessian_weights` over `y`."""
        return self.compute_hessian_weights(mean, mean)

    def make_likelihood(self, y: Array, weights: Array) -> Likelihood:
        """The likelihood of these rows, which unpenalized fits and their covariances use."""
        return RowLikelihood(self.profile_parameters(y, weights), y, weights)

    @property
    def parameters(self) -> dict[str, Array]:
        """The values of the parameters that are estimated jointly with the coefficients."""
        return {}

    def fit_parameters(self, y: Array, eta: Array, weights: Array) -> Family:
        """The family at the most likely `parameters`, for `eta` of shape ([models,] rows)."""
        return self

    def profile_parameters(self, y: Array, weights: Array) -> Family:
        """The family that solvers minimize on these rows: it refits `parameters` at each `eta`."""
        return self

    def encode_matrix_response(
        self, columns: Array, names: tuple[str, ...]
    ) -> tuple[Array, Array | None]:
        """From a response of several columns, `y` (1-D or 2-D) and any numbers of trials.

        The trials multiply the weights, and a row with none is dropped.
        Raise CellError for an invalid value.
        """
        raise InputError(
            f"The {self.name} family needs a response of one column, but it has {len(names):,}. "
            "For `cbind(successes, failures)`, pass `family='binomial'`."
        )

    def get_output_names(
        self, classes: tuple[str, ...], response_names: tuple[str, ...]
    ) -> tuple[str, ...]:
        """The labels of the last axis of `eta`; none if each row has one linear predictor."""
        return ()

    def count_free_outputs(self, output_shape: tuple[int, ...]) -> int:
        """The number of parameters that one column adds."""
        return math.prod(output_shape) - self.has_reference_output

    def encode_classes(self, codes: Array, class_count: int) -> Array:
        """`y` for a categorical response."""
        return codes.astype(float)

    def predict_class_codes(self, eta: Array) -> Array:
        """The index of the most probable class of a categorical response."""
        return (eta > 0).astype(int)

    def with_ties(self, ties: str) -> Family:
        """The family with this method for tied event times."""
        if ties != "efron":
            raise InputError(f"`ties=` applies to `family='cox'`, not to the {self.name} family.")
        return self

    def fit_response_coding(self, columns: Array) -> Family:
        """The family that encodes any rows as it does this training response of several columns."""
        return self

    def attach_frequencies(self, y: Array, frequencies: Array | None) -> Array:
        """`y`, with each row's frequency weight if the loss needs that apart from the weights."""
        return y

    def fit_to_response(self, y: Array, weights: Array, offset: Array | None) -> Family:
        """The family that scores every model of this response, if scoring needs a parameter."""
        return self

    def summarize_response(self, y: Array) -> Array:
        """One number for each row. It stratifies folds, and stands for `y` in the moments."""
        return y if y.ndim == 1 else y[:, 0]

    def compute_saturated_deviance(self, y: Array) -> Array:
        """Each row's -2 log likelihood at a perfect fit."""
        return np.zeros_like(y)

    def compute_log_likelihood(
        self, deviance: Array, y: Array, weights: Array, trial_counts: Array | None = None
    ) -> Array:
        """Of models with these total deviances. `weights` include any `trial_counts`."""
        return np.asarray(-(deviance + self.compute_saturated_deviance(y) @ weights) / 2)

    def check_classes(self, classes: tuple[str, ...], name: str) -> None:  # noqa: B027
        """Raise InputError if a categorical response cannot have these classes."""

    def check_response(self, y: Array, name: str) -> None:  # noqa: B027
        """Raise CellError for the first value of `y` outside the support."""


@dataclass(frozen=True, eq=False)
class RowLikelihood(Likelihood):
    """A sum over independent rows, each with one linear predictor."""

    family: Family
    y: Array
    weights: Array

    def compute_deviance(self, eta: Array) -> float:
        return float(self.weights @ self.family.compute_unit_deviance(self.y, eta))

    def compute_negative_gradient(self, eta: Array) -> Array:
        mean = self.family.apply_inverse_link(eta)
        gradient: Array = self.weights * self.family.compute_negative_gradient(self.y, mean)
        return gradient

    def compute_information(self, X: Matrix, eta: Array) -> Array:
        mean = self.family.apply_inverse_link(eta)
        row_weights = self.weights * self.family.compute_hessian_weights(self.y, mean)
        return compute_weighted_gram(X, row_weights)

    def compute_expected_information(self, X: Matrix, eta: Array) -> Array:
        mean = self.family.apply_inverse_link(eta)
        return compute_weighted_gram(X, self.weights * self.family.compute_fisher_weights(mean))

    def compute_initial_intercept(self, offset: Array | None) -> Array:
        family, fractions = self.family, self.weights / self.weights.sum()
        mean = fractions @ self.y
        if any(abs(mean - bound) < 1e-13 for bound in family.mean_bounds):
            mean += (family.apply_inverse_link(np.zeros(1))[0] - mean) * 1e-6
        return np.asarray(family.apply_link(mean) - (0 if offset is None else fractions @ offset))


def check_counts(values: Array, subject: str) -> None:
    """Raise CellError for the first value that is not a nonnegative integer, up to rounding."""
    is_invalid = (values.round() < 0) | (np.abs(values - values.round()) > 1e-7 * (1 + values))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise CellError(
            f"{subject} must be a nonnegative integer, but is {values[row]:g} in {{row}}.", row
        )
