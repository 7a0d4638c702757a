"""The regressors, one for each method."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from leanfit.api.components import pcr, pls
from leanfit.api.penalized import adaptive_lasso, elastic_net, lasso, ridge
from leanfit.api.subsets import best_subsets, stepwise
from leanfit.estimators.base import ColumnSelector, LinearEstimator, PenalizedEstimator
from leanfit.runtime.arrays import Array

_MAX_SUBSET_COUNT = 10**6


class LinearRegressor(RegressorMixin, LinearEstimator):
    def predict(self, X: Any) -> Array:
        return self._predict_kind(X, "response")


@dataclass(kw_only=True, eq=False, repr=False)
class SubsetRegressor(ColumnSelector, LinearRegressor):
    max_size: int | None = None
    force_in: Any = None
    by: str = "term"
    family: str = "gaussian"


@dataclass(kw_only=True, eq=False, repr=False)
class BestSubsetsRegressor(SubsetRegressor):
    """`leanfit.best_subsets`; also a feature selector."""

    _fit_path = staticmethod(best_subsets)

    nbest: int = 1
    min_size: int | None = None
    time_limit: float | None = None

    def _get_data_dependent_options(self, X: Any, weights: Array | None) -> dict[str, Any]:
        """With no more distinct rows than columns nothing can be pruned, so sizes stay small."""
        if self.max_size is not None or self.time_limit is not None:
            return {}
        n, p = X.shape
        rows = np.arange(n)
        if weights is not None and np.shape(weights) == (n,):
            rows = np.flatnonzero(weights)
        if len(rows) > 10 * p:
            return {}
        table = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
        if len(table.iloc[rows].drop_duplicates()) > p:
            return {}
        size = next((k for k in range(1, p) if math.comb(p, k + 1) > _MAX_SUBSET_COUNT), None)
        return {"max_size": None if size is None else size + np.size(self.force_in or ())}


@dataclass(kw_only=True, eq=False, repr=False)
class StepwiseRegressor(SubsetRegressor):
    """`leanfit.stepwise`; also a feature selector."""

    _fit_path = staticmethod(stepwise)

    direction: str = "forward"
    criterion: str = "aic"


@dataclass(kw_only=True, eq=False, repr=False)
class PenalizedRegressor(LinearRegressor, PenalizedEstimator):
    """With several columns in y, it predicts each, and `coef_` has a row for each."""

    family: str = "gaussian"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class RidgeRegressor(PenalizedRegressor):
    """`leanfit.ridge`."""

    _fit_path = staticmethod(ridge)


@dataclass(kw_only=True, eq=False, repr=False)
class LassoRegressor(ColumnSelector, PenalizedRegressor):
    """`leanfit.lasso`; also a feature selector."""

    _fit_path = staticmethod(lasso)

    penalty: str = "elastic_net"
    concavity: float | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNetRegressor(LassoRegressor):
    """`leanfit.elastic_net`; also a feature selector. `alpha` is the mix, and `lam` the size."""

    _fit_path = staticmethod(elastic_net)

    alpha: Any = 0.5


@dataclass(kw_only=True, eq=False, repr=False)
class AdaptiveLassoRegressor(LassoRegressor):
    """`leanfit.adaptive_lasso`; also a feature selector."""

    _fit_path = staticmethod(adaptive_lasso)

    init: str = "ridge"
    gamma: Any = 1


@dataclass(kw_only=True, eq=False, repr=False)
class PCRRegressor(LinearRegressor):
    """`leanfit.pcr`."""

    _fit_path = staticmethod(pcr)

    max_components: int | None = None
    standardize: bool = True


class PLSRegressor(PCRRegressor):
    """`leanfit.pls`."""

    _fit_path = staticmethod(pls)
