"""ROC curves, calibration curves and confusion tables, for any number of classes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from leanfit.errors import InputError, check_count, check_number
from leanfit.runtime.arrays import Array

MAX_BIN_COUNT = 10_000


@dataclass(frozen=True, eq=False)
class ClassPredictions:
    """Predictions of several repeats. They are pooled, since averaging would make an ensemble."""

    classes: tuple[str, ...]
    y: Array  # (rows,): the proportion of events; or (rows, classes), that of each class
    means: Array  # (repeats, rows): the event's probability; or (repeats, rows, classes)
    weights: Array  # (repeats, rows), in observations; 0 where a row was not tested
    frequencies: Array  # (rows,): how many independent trials each row stands for

    def _pool_repeats(self) -> tuple[Array, Array, Array]:
        """Each prediction's row, its probabilities, and its weight in each observed class."""
        repeats, rows = np.nonzero(self.weights)
        probabilities, proportions = self.means[repeats, rows], self.y[rows]
        if probabilities.ndim == 1:
            probabilities = np.column_stack([1 - probabilities, probabilities])
            proportions = np.column_stack([1 - proportions, proportions])
        weights = self.weights[repeats, rows] / np.bincount(rows)[rows]
        return rows, probabilities, proportions * weights[:, None]

    def _iterate_events(self) -> Iterator[tuple[str, Array, Array, Array, Array]]:
        """Each class against the rest: rows, probabilities, and the weights inside and outside."""
        rows, probabilities, weights = self._pool_repeats()
        for code in range(1 if len(self.classes) == 2 else 0, len(self.classes)):
            others = np.delete(weights, code, axis=1).sum(axis=1)
            yield self.classes[code], rows, probabilities[:, code], weights[:, code], others

    def compute_roc_curve(self) -> pd.DataFrame:
        curves = []
        for label, _, probabilities, events, others in self._iterate_events():
            negated, ranks = np.unique(-probabilities, return_inverse=True)
            columns = {"class": label, "threshold": np.append(np.inf, -negated)}
            for name, weights in ("false_positive_rate", others), ("true_positive_rate", events):
                totals = np.append(0, np.bincount(ranks, weights).cumsum())
                columns[name] = totals / (totals[-1] or np.nan)
            curves.append(pd.DataFrame(columns))
        return pd.concat(curves, ignore_index=True)

    def compute_calibration_curve(self, bin_count: int = 10) -> pd.DataFrame:
        bin_count = check_count("bin_count", bin_count, 1, MAX_BIN_COUNT)
        curves = []
        for label, rows, probabilities, events, others in self._iterate_events():
            weights, levels = events + others, np.arange(1, bin_count) / bin_count
            edges = np.quantile(probabilities, levels, method="inverted_cdf", weights=weights)
            bins = np.unique(edges.searchsorted(probabilities), return_inverse=True)[1]
            totals = np.bincount(bins, weights)
            observed = np.bincount(bins, events) / totals
            # Kish's effective size, in which a row counts once however often it was tested.
            trial_weights = np.bincount(rows, weights)[rows] / self.frequencies[rows]
            sizes = totals**2 / np.bincount(bins, weights * trial_weights)
            lower, upper = compute_wilson_interval(observed, sizes, special.ndtri(0.975))
            predicted = np.bincount(bins, weights * probabilities) / totals
            columns = {"predicted": predicted, "observed": observed, "lower": lower, "upper": upper}
            curves.append(pd.DataFrame({"class": label, **columns, "n": totals}))
        return pd.concat(curves, ignore_index=True)

    def compute_confusion_table(self, threshold: float | None = None) -> pd.DataFrame:
        _, probabilities, weights = self._pool_repeats()
        class_count = len(self.classes)
        if threshold is None:
            predicted = probabilities.argmax(axis=1)
        elif class_count == 2:
            is_event = probabilities[:, 1] >= check_number("threshold", threshold, 0, 1)
            predicted = is_event.astype(np.intp)
        else:
            raise InputError(f"`threshold=` needs two classes, but there are {class_count:,}.")
        counts = [np.bincount(predicted, column, class_count) for column in weights.T]
        return pd.DataFrame(
            counts,
            pd.Index(self.classes, name="observed"),
            pd.Index(self.classes, name="predicted"),
        )


def compute_wilson_interval(proportions: Array, sizes: Array, z: float) -> tuple[Array, Array]:
    """Unlike Wald's interval, it keeps a width at a proportion of 0 or 1."""
    ratio = z**2 / sizes
    center = (proportions + ratio / 2) / (1 + ratio)
    margin = np.sqrt(ratio * (np.abs(proportions * (1 - proportions)) + ratio / 4)) / (1 + ratio)
    return np.clip(center - margin, 0, proportions), np.clip(center + margin, proportions, 1)
