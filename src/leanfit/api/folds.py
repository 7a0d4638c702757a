"""Plans for cross-validation, for `cv=`."""

import copy
from dataclasses import replace

from leanfit.api.keywords import public_function
from leanfit.data.types import RowValues
from leanfit.errors import check_count, check_number
lazy from leanfit.data.folds import ShuffledFolds

MAX_REPEATS = 100_000


@public_function
def folds(
    k: int = 10,
    repeats: int = 1,
    stratify: bool | RowValues = None,
    groups: RowValues = None,
    seed: int = 0,
) -> ShuffledFolds:
    """Describe shuffled k-fold cross-validation.

    Parameters
    ----------
    k : int, default 10
        The number of folds.

    Returns
    -------
    A value for `cv=`.

    Examples
    --------
    >>> print(lf.folds(5, repeats=20, stratify="League"))
    20 repeats of 5 folds
    """
    return ShuffledFolds(
        check_count("k", k, 2),
        check_count("repeats", repeats, 1, MAX_REPEATS),
        copy.copy(stratify),
        copy.copy(groups),
        check_count("seed", seed),
    )


@public_function
def holdout(
    fraction: float = 0.3,
    repeats: int = 1,
    stratify: bool | RowValues = None,
    groups: RowValues = None,
    seed: int = 0,
) -> ShuffledFolds:
    """Describe a test on a random part of the rows.

    Parameters
    ----------
    fraction : float, default 0.3
        The share of the rows that is held out.

    Returns
    -------
    A value for `cv=`.

    Examples
    --------
    >>> print(lf.holdout(0.25))
    a 25% holdout
    """
    test_share = check_number("The holdout fraction", fraction, 0, 1, strict=True)
    return replace(folds(2, repeats, stratify, groups, seed), test_share=test_share)
