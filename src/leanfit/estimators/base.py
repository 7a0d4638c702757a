"""What the estimators share: their input, their call of a public function, and their tags."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from leanfit.data.frames import as_frame, is_table
from leanfit.data.types import UnseenPolicy
from leanfit.errors import InputError
from leanfit.fitting.predictor import PredictionKind
from leanfit.fitting.spec import CV_RULES
from leanfit.results.path import Path
from leanfit.runtime.arrays import Array

_DEFAULT_FOLD_COUNT = 10
_CURVE_PARAMETERS = ("alpha", "gamma", "relax")


@dataclass(kw_only=True, eq=False, repr=False)
class LinearEstimator(BaseEstimator):
    _fit_path: ClassVar[Callable[..., Path]]  # the public function, as a staticmethod

    select: str | dict[str, Any] = "cv"  # a rule, or select()'s keywords such as {"size": 3}
    impute: bool = True
    min_level_count: int = 1
    unseen: UnseenPolicy | None = None
    intercept: bool = True
    offset: str | None = None  # like the next two, a column of X
    cluster: str | None = None
    time_order: str | bool | None = None
    weight_type: str = "relative"
    covariance: str | None = None
    cv: Any = None
    loss: str | None = None
    sigma: float | None = None
    seed: int = 0
    n_jobs: int | None = None

    # As for a group splitter, `groups` is requested by default, or the inner folds would leak.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def _encode_target(self, y: Array) -> tuple[Array, dict[str, Any]]:
        """The response as numbers, and the keywords that it implies."""
        return y.astype(float), {}

    def _get_data_dependent_options(self, X: Any, weights: Array | None) -> dict[str, Any]:
        return {}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the path and select a model. Folds keep the rows of each of `groups` together."""
        X, y = self._validate_training_data(X, y)
        y, target_options = self._encode_target(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        options = self.get_params(deep=False) | target_options | {"weights": weights}
        options |= self._get_data_dependent_options(X, weights)
        del options["unseen"]
        if groups is not None:
            if self.cluster is not None:
                raise InputError("`groups` and `cluster=` both give the clusters; pass one.")
            options["cluster"] = np.asarray(groups)
        select = options.pop("select")
        rule = dict(select) if isinstance(select, dict) else {"rule": select}
        has_several_curves = any(np.ndim(options.get(name)) for name in _CURVE_PARAMETERS)
        if np.isscalar(options.get("lam")) and not has_several_curves:
            rule = {"lam": options["lam"]}
        if self.cv is None and rule.get("rule") in CV_RULES:
            options["cv"] = _choose_fold_count(X, options)
        self.fit_ = type(self)._fit_path(X, y, **options).select(**rule)
        coef = self.fit_.coefficients.to_dense(len(self.fit_.design.layout.columns))[0]
        self.intercept_, self.coef_ = coef[0], coef[1:].T
        return self

    def _validate_training_data(self, X: Any, y: Any) -> tuple[Any, Array]:
        """X as a frame if it has names or is not numeric, and otherwise as a float matrix."""
        checks = {"multi_output": get_tags(self).target_tags.multi_output}
        if not is_table(X) or _is_numeric(frame := as_frame(X)):
            X, y = validate_data(
                self, X, y, ensure_min_samples=2, **checks, **self._get_array_checks()
            )
            if hasattr(self, "feature_names_in_") and not sparse.issparse(X):
                X = pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
            return X, y
        y = validate_data(self, y=y, **checks)
        validate_data(self, X, skip_check_array=True)
        check_consistent_length(frame, y)
        return self._check_missing(frame.set_axis(self._get_input_names(), axis=1)), y

    def _validate_new_data(self, X: Any) -> Any:
        check_is_fitted(self)
        if len(self.fit_.encoding.plain) == self.n_features_in_:
            return validate_data(self, X, reset=False, **self._get_array_checks())
        validate_data(self, X, reset=False, skip_check_array=True)
        frame = as_frame(X) if is_table(X) else pd.DataFrame(X).infer_objects()
        return self._check_missing(frame.set_axis(self._get_input_names(), axis=1))

    def _get_array_checks(self) -> dict[str, Any]:
        finiteness = "allow-nan" if self.impute else True
        return {"accept_sparse": ("csc", "csr"), "dtype": float, "ensure_all_finite": finiteness}

    def _check_missing(self, frame: pd.DataFrame) -> pd.DataFrame:
        if not self.impute and (has_missing := frame.isna().any()).any():
            raise InputError(
                f"Input X contains NaN in {has_missing.idxmax()!r}; pass `impute=True`."
            )
        return frame

    def _get_input_names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return [f"x{index}" for index in range(self.n_features_in_)]

    def _predict_kind(self, X: Any, kind: PredictionKind) -> Array:
        X = self._validate_new_data(X)
        return np.asarray(self.fit_.predict(X, kind=kind, unseen=self.unseen))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The name of each entry of `coef_`. A selector gives its selected columns instead."""
        check_is_fitted(self)
        layout, names = self.fit_.design.layout, self._get_input_names()
        given = names if input_features is None else list(input_features)
        if len(given) != len(names):
            raise InputError(
                f"input_features should have length equal to number of features ({len(names)}), "
                f"got {len(given)}."
            )
        if given != names and hasattr(self, "feature_names_in_"):
            raise InputError("input_features is not equal to feature_names_in_.")
        renames = dict(zip(names, given, strict=True))
        return np.array([renames.get(name, name) for name in layout.columns], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.impute
        return tags


class ColumnSelector(SelectorMixin):
    """Selects the input columns that the model reads, whatever their encoding."""

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        encoding = self.fit_.encoding.restrict_to_columns(self.fit_.coefficients.support)
        selected = set(encoding.required_columns)
        return np.array([name in selected for name in self._get_input_names()])


@dataclass(kw_only=True, eq=False, repr=False)
class PenalizedEstimator(LinearEstimator):
    lam: Any = None
    n_lam: int = 100
    lam_min_ratio: float | None = None
    lam_scale: str = "glmnet"
    standardize: bool = True
    penalty_factor: Any = None
    lower: Any = None
    upper: Any = None
    relax: Any = 0
    by: str = "column"
    column_groups: Any = None
    group_outputs: bool = True

    @property
    def lam_(self) -> float | None:
        return self.fit_.lam


def _is_numeric(frame: pd.DataFrame) -> bool:
    return all(dtype.kind in "fiubc" for dtype in set(frame.dtypes))


def _choose_fold_count(X: Any, options: dict[str, Any]) -> int:
    """Ten, unless there are fewer rows, clusters, or periods after the first."""
    weights = options["weights"]
    unit_count = X.shape[0] if weights is None else np.count_nonzero(weights)
    if options["time_order"]:
        unit_count -= 1
    for name, untested_count in ("cluster", 0), ("time_order", 1):
        labels = options[name]
        if isinstance(labels, str):
            labels = X.get(labels) if isinstance(X, pd.DataFrame) else None
        if np.ndim(labels) == 1:
            unit_count = min(unit_count, pd.Series(labels).nunique() - untested_count)
    return int(np.clip(unit_count, 2, _DEFAULT_FOLD_COUNT))
