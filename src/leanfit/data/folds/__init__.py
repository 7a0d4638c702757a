"""Every way to say which rows are held out, behind one class."""

import copy
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from leanfit.data.folds.base import CVRepeat, Folds
from leanfit.data.folds.explicit import ExplicitSplits, LabeledFolds, LeaveOneOut, SklearnSplitter
from leanfit.data.folds.shuffled import ShuffledFolds
from leanfit.errors import InputError, check_count

__all__ = ["CVRepeat", "Folds", "LabeledFolds", "ShuffledFolds", "SklearnSplitter", "as_folds"]


def as_folds(cv: Any, seed: int = 0) -> Folds:
    """The plan that `cv=` describes. Arrays are copied, so that it outlives changes to them."""
    seed = check_count("seed", seed)
    if isinstance(cv, Folds):
        return cv
    if isinstance(cv, str):
        return LeaveOneOut() if cv == "loo" else LabeledFolds(cv, seed)
    if isinstance(cv, Real):
        return ShuffledFolds(check_count("cv", cv, 2), seed=seed)
    if hasattr(cv, "test_fold"):  # a PredefinedSplit refers to the input rows
        return ExplicitSplits(list(cv.split()), len(cv.test_fold))
    if hasattr(cv, "get_n_splits"):
        return SklearnSplitter(cv)
    cv = list(cv) if isinstance(cv, Iterator) else cv
    if isinstance(cv, list | tuple) and cv and all(map(_is_pair, cv)):
        return ExplicitSplits([tuple(map(np.array, pair)) for pair in cv])
    if not hasattr(cv, "__len__"):
        raise InputError(
            "`cv=` must be a number of folds, 'loo', fold labels, a scikit-learn splitter, "
            f"lf.folds() or lf.holdout(), not {cv!r}."
        )
    return LabeledFolds(copy.copy(cv), seed)


def _is_pair(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2
