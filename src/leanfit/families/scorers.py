"""How held-out predictions are scored. Every score is a loss: smaller is better."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leanfit.errors import InputError, check_choice, format_list
from leanfit.families.base import Family
from leanfit.families.cox import Cox
from leanfit.runtime.arrays import Array
lazy from leanfit.families.concordance import count_concordant_pairs

type SplitScorer = Callable[[Array], tuple[Array, float]]


@dataclass(frozen=True)
class Scorer(ABC):
    family: Family

    name: ClassVar[str]  # the value of `loss=`
    label: ClassVar[str]

    @abstractmethod
    def score_fold(self, y: Array, eta: Array, weights: Array) -> Array:
        """Each model's loss on one fold, from linear predictors (rows, models[, outputs])."""

    @property
    def uses_moments(self) -> bool:
        """Whether the loss is RSS / total weight, which the moments of a fold determine."""
        return False


class RowScorer(Scorer):
    """A weighted mean of one loss for each row."""

    @abstractmethod
    def score_rows(self, y: Array, eta: Array) -> Array:
        """The losses, of shape (rows, models)."""

    def score_fold(self, y: Array, eta: Array, weights: Array) -> Array:
        result: Array = weights @ self.score_rows(y, eta) / weights.sum()
        return result


def sum_outputs(losses: Array) -> Array:
    """From (rows, models[, outputs]) to (rows, models)."""
    return np.asarray(losses.sum(axis=2)) if losses.ndim == 3 else losses


class Deviance(RowScorer):
    name, label = "deviance", "deviance"

    def score_rows(self, y: Array, eta: Array) -> Array:
        return sum_outputs(self.family.compute_unit_deviance(y[:, None], eta))


class MeanSquaredError(RowScorer):
    name, label = "mse", "mean squared error"

    def score_rows(self, y: Array, eta: Array) -> Array:
        return sum_outputs((y[:, None] - self.family.apply_inverse_link(eta)) ** 2)

    @property
    def uses_moments(self) -> bool:
        return self.family.is_least_squares


class MeanAbsoluteError(RowScorer):
    name, label = "mae", "mean absolute error"

    def score_rows(self, y: Array, eta: Array) -> Array:
        return sum_outputs(np.abs(y[:, None] - self.family.apply_inverse_link(eta)))


class Misclassification(RowScorer):
    name, label = "misclassification", "misclassification rate"

    def score_rows(self, y: Array, eta: Array) -> Array:
        shares = y if y.ndim == 2 else np.column_stack([1 - y, y])
        result: Array = 1 - np.take_along_axis(shares, self.family.predict_class_codes(eta), axis=1)
        return result


class BrierScore(RowScorer):
    """The squared error of each trial, so that counts score as their binary rows would."""

    name, label = "brier", "Brier score"

    def score_rows(self, y: Array, eta: Array) -> Array:
        errors = y[:, None] - self.family.apply_inverse_link(eta)
        return sum_outputs(errors**2 + (y * (1 - y))[:, None])


class LogLoss(RowScorer):
    """Minus the log probability of each trial's outcome."""

    name, label = "log_loss", "log loss"

    def score_rows(self, y: Array, eta: Array) -> Array:
        log_normalizers = np.logaddexp.reduce(eta, axis=2) if y.ndim == 2 else np.logaddexp(0, eta)
        return log_normalizers - sum_outputs(y[:, None] * eta)


class AreaUnderCurve(Scorer):
    name, label = "auc", "1 − AUC"

    def score_fold(self, y: Array, eta: Array, weights: Array) -> Array:
        areas = [
            [_compute_auc(events, scores, weights) for scores in models.T]
            for events, models in self.split_classes(y, eta)
        ]
        return 1 - np.array(areas).mean(axis=0)

    def split_classes(self, y: Array, eta: Array) -> list[tuple[Array, Array]]:
        """The binary problems to average: with several outputs, each class against the rest."""
        problems = [(y, eta)]
        if y.ndim == 2:
            probabilities = np.moveaxis(self.family.apply_inverse_link(eta), 2, 0)
            problems = list(zip(y.T, probabilities, strict=True))
        problems = [
            problem for problem in problems if problem[0].max() > 0 and problem[0].min() < 1
        ]
        if not problems:
            raise InputError(
                "AUC needs both classes in every test fold; use fewer, stratified folds."
            )
        return problems


def _compute_auc(y: Array, scores: Array, weights: Array) -> float:
    """The probability that an event outscores a non-event, with ties counting half."""
    rank = np.unique(scores, return_inverse=True)[1]
    events, others = np.bincount(rank, weights * y), np.bincount(rank, weights * (1 - y))
    return float(events @ (np.cumsum(others) - others / 2) / (events.sum() * others.sum()))


class SurvivalScorer(Scorer):
    family: Cox

    @abstractmethod
    def bind_split(self, y: Array, weights: Array, train_count: int) -> SplitScorer:
        """`score_split` as a function of `eta`, so that models can be scored a few at a time."""

    def score_split(
        self, y: Array, eta: Array, weights: Array, train_count: int
    ) -> tuple[Array, float]:
        """Each model's loss on the rows after the first `train_count`, and the fold's weight."""
        return self.bind_split(y, weights, train_count)(eta)

    def score_fold(self, y: Array, eta: Array, weights: Array) -> Array:
        losses, weight = self.score_split(y, eta, weights, 0)
        return np.where(weight, losses, np.nan)


class PartialDeviance(SurvivalScorer):
    """The deviance of all the rows less that of the training rows, which needs no test event."""

    name, label = "deviance", "partial likelihood deviance"

    def bind_split(self, y: Array, weights: Array, train_count: int) -> SplitScorer:
        whole, total = self.family.make_likelihood(y, weights), float(weights[train_count:].sum())
        if not train_count:
            return lambda eta: (whole.compute_deviances(eta.T) / total, total)
        train = self.family.make_likelihood(y[:train_count], weights[:train_count])

        def score_models(eta: Array) -> tuple[Array, float]:
            increases = whole.compute_deviances(eta.T) - train.compute_deviances(
                eta[:train_count].T
            )
            return increases / total, total

        return score_models


class Concordance(SurvivalScorer):
    """A fold's weight is that of its comparable pairs, so it may be 0."""

    name, label = "concordance", "1 − concordance"

    def bind_split(self, y: Array, weights: Array, train_count: int) -> SplitScorer:
        test, relative_weights = slice(train_count, None), weights / weights.mean()

        def score_models(eta: Array) -> tuple[Array, float]:
            concordant, total = count_concordant_pairs(y[test], eta[test], relative_weights[test])
            return 1 - concordant / (total or 1), total

        return score_models


SCORERS: dict[str, type[Scorer]] = {
    "deviance": Deviance,
    "mse": MeanSquaredError,
    "mae": MeanAbsoluteError,
    "misclassification": Misclassification,
    "auc": AreaUnderCurve,
    "brier": BrierScore,
    "log_loss": LogLoss,
    "concordance": Concordance,
}
_ALIASES = {"squared": "mse", "absolute": "mae", "class": "misclassification"}


def make_scorer(loss: str | None, family: Family) -> Scorer:
    """The scorer that `loss=` names. None and "deviance" mean the family's own loss."""
    if loss is None or loss == "deviance":
        loss = family.scorer_names[0]
    name = check_choice("loss", _ALIASES.get(str(loss), loss), SCORERS)
    if name not in family.scorer_names:
        raise InputError(
            f"`loss={name!r}` is not defined for the {family.name} family, which has "
            f"{format_list(map(repr, family.scorer_names))}. Pass one of those, or another family, "
            "such as `family='binomial'`."
        )
    is_partial = family.is_survival and name == PartialDeviance.name
    return PartialDeviance(family) if is_partial else SCORERS[name](family)
