"""The types that the public calls accept. Annotations alone use them, so nothing heavy loads."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

lazy import pandas as pd
lazy from numpy.typing import ArrayLike
lazy from scipy import sparse


class FrameLike(Protocol):
    """A polars, Arrow or Dask frame."""

    @property
    def columns(self) -> Any: ...


class SplitterLike(Protocol):
    """A scikit-learn cross-validator."""

    def split(self, X: Any, y: Any, groups: Any) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


class FoldsLike(Protocol):
    """The result of `lf.folds` or `lf.holdout`."""

    def draw_repeats(self, design: Any) -> object: ...


class EstimatorLike(Protocol):
    """A scikit-learn estimator."""

    def fit(self, X: Any, y: Any) -> object: ...

    def predict(self, X: Any) -> ArrayLike: ...


type FilePath = str | os.PathLike[str]
type Table = pd.DataFrame | FrameLike | Mapping[str, Any] | FilePath
type Features = Table | ArrayLike | sparse.sparray | sparse.spmatrix
type FormulaOrX = str | Features
type DataOrY = Table | ArrayLike | None
type LabeledData = Table | tuple[Features, ArrayLike]
type RowValues = str | ArrayLike | None  # a column's name, or one value for each row
type ColumnValues = float | ArrayLike | Mapping[str, float] | None  # a mapping is by name
type ColumnLabels = ArrayLike | Mapping[str, Any] | None
type UnseenPolicy = Literal["error", "average", "nan"]
type TieMethod = Literal["efron", "breslow"]
type WeightType = Literal["relative", "frequency"]
type CovarianceType = Literal["classical", "HC0", "HC1", "HC2", "HC3", "CR1", "CR3", "HAC"]
type Grid = float | Sequence[float] | ArrayLike
type CVArgument = (
    int | str | ArrayLike | FoldsLike | SplitterLike | Iterable[tuple[ArrayLike, ArrayLike]] | None
)
