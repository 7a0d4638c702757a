"""The attributes that plots read from results defined in higher layers."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from leanfit.families.scorers import Scorer
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.model import Model
from leanfit.runtime.arrays import Array


class ComparisonLike(Protocol):
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def predictions(self) -> pd.DataFrame: ...
    @property
    def models(self) -> Mapping[str, Model]: ...
    @property
    def scorer(self) -> Scorer: ...


@runtime_checkable
class BootstrapLike(Protocol):
    @property
    def fit(self) -> LinearModel: ...
    @property
    def coefs(self) -> pd.DataFrame: ...
    @property
    def selection_frequency(self) -> pd.Series: ...
    def prediction_variance(self, new: Any = None) -> Array: ...
    def resample_least_squares(self) -> BootstrapLike: ...


class InferenceLike(Protocol):
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def naive(self) -> pd.DataFrame: ...
    @property
    def method(self) -> str: ...
    @property
    def level(self) -> float: ...
