"""Best subsets and stepwise search."""

from collections.abc import Iterable
from typing import Any, Literal

from leanfit.api.common import as_names, check_positive, fit_path, get_shared_arguments
from leanfit.api.keywords import public_function
from leanfit.data.types import (
    CovarianceType,
    CVArgument,
    DataOrY,
    FormulaOrX,
    RowValues,
    TieMethod,
    WeightType,
)
from leanfit.errors import InputError, check_choice, check_count
lazy from leanfit.families import get_family
lazy from leanfit.methods.subsets import BestSubsets, Stepwise
lazy from leanfit.results.path import Path
lazy from leanfit.solvers.subsets.stepwise import CRITERIA


@public_function
def best_subsets(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    nbest: int = 1,
    min_size: int | None = None,
    max_size: int | None = None,
    force_in: str | int | Iterable[str | int] | None = (),
    by: Literal["term", "column"] = "term",
    time_limit: float | None = None,
    family: str = "gaussian",
    ties: TieMethod = "efron",
    weights: RowValues = None,
    offset: RowValues = None,
    intercept: bool = True,
    impute: bool = False,
    min_level_count: int = 1,
    cluster: RowValues = None,
    time_order: RowValues | bool = None,
    weight_type: WeightType = "relative",
    covariance: CovarianceType | None = None,
    cv: CVArgument = None,
    loss: str | None = None,
    sigma: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Path:
    """Find the models of each size with the least RSS or deviance, exactly, by branch and bound.

    With `by="term"`, an interaction is admitted only with its main effects.

    Parameters
    ----------
    nbest : int, default 1
        The number of models kept of each size.
    min_size : int, optional
        The smallest number of columns in a model.
    time_limit : float, optional
        Seconds for each search. If they run out, `.optimal` is False and the table has a `bound`.

    Returns
    -------
    Path

    Examples
    --------
    >>> lf.best_subsets("Salary ~ .", lf.datasets.load("hitters")).select("bic").selected
    ['AtBat', 'Hits', 'Walks', 'CRBI', 'Division', 'PutOuts']
    """
    shared = get_shared_arguments(locals())
    method = BestSubsets(
        nbest=check_count("nbest", nbest, 1),
        min_size=0 if min_size is None else check_count("min_size", min_size),
        time_limit=check_positive("time_limit", time_limit),
        family=get_family(family, ties),
        **check_search_arguments(max_size, force_in, by),
    )
    if method.max_size is not None and method.min_size > method.max_size:
        raise InputError(f"`min_size={min_size}` is above `max_size={max_size}`.")
    return fit_path(method, **shared)


@public_function
def stepwise(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    direction: Literal["forward", "backward", "both"] = "forward",
    criterion: str = "aic",
    max_size: int | None = None,
    force_in: str | int | Iterable[str | int] | None = (),
    by: Literal["term", "column"] = "term",
    family: str = "gaussian",
    ties: TieMethod = "efron",
    weights: RowValues = None,
    offset: RowValues = None,
    intercept: bool = True,
    impute: bool = False,
    min_level_count: int = 1,
    cluster: RowValues = None,
    time_order: RowValues | bool = None,
    weight_type: WeightType = "relative",
    covariance: CovarianceType | None = None,
    cv: CVArgument = None,
    loss: str | None = None,
    sigma: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Path:
    """Add or drop the best term at each step.

    Parameters
    ----------
    direction : {"forward", "backward", "both"}, default "forward"
        "both" starts empty and makes the move that most improves `criterion`, until none does.
    criterion : {"aic", "aicc", "bic", "ebic", "cp", "adj_r2", "gcv"}, default "aic"
        In every direction, it compares terms that have different numbers of columns. The last
        three are for the Gaussian family only.

    Returns
    -------
    Path

    Examples
    --------
    >>> lf.stepwise("Salary ~ .", lf.datasets.load("hitters")).select(size=2).selected
    ['Hits', 'CRBI']
    """
    shared = get_shared_arguments(locals())
    method = Stepwise(
        direction=check_choice("direction", direction, ("forward", "backward", "both")),
        criterion=check_choice("criterion", criterion, CRITERIA),
        sigma=check_positive("sigma", sigma),
        family=get_family(family, ties),
        **check_search_arguments(max_size, force_in, by),
    )
    return fit_path(method, **shared)


def check_search_arguments(
    max_size: int | None, force_in: str | int | Iterable[str | int] | None, by: str
) -> dict[str, Any]:
    return {
        "max_size": None if max_size is None else check_count("max_size", max_size),
        "force_in": as_names(force_in),
        "by": check_choice("by", by, ("term", "column")),
    }
