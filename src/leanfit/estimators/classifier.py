"""Penalized logistic regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import type_of_target

from leanfit.api.penalized import elastic_net
from leanfit.errors import InputError
from leanfit.estimators.base import ColumnSelector, PenalizedEstimator
from leanfit.runtime.arrays import Array


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticClassifier(ColumnSelector, ClassifierMixin, PenalizedEstimator):
    """`leanfit.elastic_net` for classes, by default the lasso; also a feature selector."""

    _fit_path = staticmethod(elastic_net)

    alpha: Any = 1.0
    penalty: str = "elastic_net"
    concavity: float | None = None

    def _encode_target(self, y: Array) -> tuple[Array, dict[str, Any]]:
        kind = type_of_target(y, input_name="y", raise_unknown=True)
        if kind == "continuous":
            raise InputError("Unknown label type: y is continuous, and a classifier needs classes.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes, {"family": "multinomial" if len(self.classes_) > 2 else "binomial"}

    def decision_function(self, X: Any) -> Array:
        """The log odds of the second class or, with more classes, a column for each."""
        return self._predict_kind(X, "link")

    def _compute_class_scores(self, X: Any) -> Array:
        eta = self.decision_function(X)
        return np.column_stack([np.zeros_like(eta), eta]) if eta.ndim == 1 else eta

    def predict_proba(self, X: Any) -> Array:
        return np.asarray(special.softmax(self._compute_class_scores(X), axis=1))

    def predict(self, X: Any) -> Array:
        codes = self._compute_class_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[codes])
