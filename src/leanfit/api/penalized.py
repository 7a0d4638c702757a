"""Ridge, lasso, elastic net and adaptive lasso. docs/definitions.md has the penalty."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

lazy import numpy as np
lazy import pandas as pd

from leanfit.api.common import (
    MAX_GRID_SIZE,
    check_distinct_grid,
    check_grid,
    fit_path,
    get_shared_arguments,
)
from leanfit.api.keywords import public_function
from leanfit.data.types import (
    ColumnLabels,
    ColumnValues,
    CovarianceType,
    CVArgument,
    DataOrY,
    FormulaOrX,
    Grid,
    RowValues,
    TieMethod,
    WeightType,
)
from leanfit.errors import InputError, check_choice, check_count, check_number
lazy from leanfit.families import get_family
lazy from leanfit.methods.penalized.adaptive import AdaptiveLasso
lazy from leanfit.methods.penalized.method import PenalizedRegression
lazy from leanfit.penalties import ConcavePenalty, ElasticNetPenalty, Penalty, get_penalty
lazy from leanfit.results.path import Path


@public_function
def lasso(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    lam: Grid | None = None,
    n_lam: int = 100,
    lam_min_ratio: float | None = None,
    lam_scale: Literal["glmnet", "mean", "rss"] = "glmnet",
    standardize: bool = True,
    penalty: str = "elastic_net",
    concavity: float | None = None,
    by: Literal["column", "term"] = "column",
    column_groups: ColumnLabels = None,
    penalty_factor: ColumnValues = None,
    lower: ColumnValues = None,
    upper: ColumnValues = None,
    relax: Grid = 0,
    family: str = "gaussian",
    group_outputs: bool = True,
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
    """Fit the lasso's path.

    Returns
    -------
    Path

    Examples
    --------
    >>> fit = lf.lasso("Salary ~ .", lf.datasets.load("hitters"), cv=10).select("1se")
    >>> "Hits" in fit.selected
    True
    """
    return _fit_penalized(PenalizedRegression, "lasso", locals(), alpha=(1.0,))


@public_function
def ridge(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    lam: Grid | None = None,
    n_lam: int = 100,
    lam_min_ratio: float | None = None,
    lam_scale: Literal["glmnet", "mean", "rss"] = "glmnet",
    standardize: bool = True,
    by: Literal["column", "term"] = "column",
    column_groups: ColumnLabels = None,
    penalty_factor: ColumnValues = None,
    lower: ColumnValues = None,
    upper: ColumnValues = None,
    relax: Grid = 0,
    family: str = "gaussian",
    group_outputs: bool = True,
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
    """Fit ridge regression's path.

    Returns
    -------
    Path

    Examples
    --------
    >>> len(lf.ridge("Salary ~ .", lf.datasets.load("hitters"), cv="loo").select("cv").selected)
    19
    """
    return _fit_penalized(PenalizedRegression, "ridge", locals(), alpha=(0.0,))


@public_function
def elastic_net(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    alpha: Grid = 0.5,
    lam: Grid | None = None,
    n_lam: int = 100,
    lam_min_ratio: float | None = None,
    lam_scale: Literal["glmnet", "mean", "rss"] = "glmnet",
    standardize: bool = True,
    penalty: str = "elastic_net",
    concavity: float | None = None,
    by: Literal["column", "term"] = "column",
    column_groups: ColumnLabels = None,
    penalty_factor: ColumnValues = None,
    lower: ColumnValues = None,
    upper: ColumnValues = None,
    relax: Grid = 0,
    family: str = "gaussian",
    group_outputs: bool = True,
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
    """Fit the elastic net's path.

    Parameters
    ----------
    alpha : float or sequence of float, default 0.5
        The lasso's share of the penalty, from 0 to 1. Several are searched on the same folds.

    Returns
    -------
    Path

    Examples
    --------
    >>> len(lf.elastic_net("Salary ~ .", lf.datasets.load("hitters"), alpha=[0.2, 0.8], n_lam=10))
    20
    """
    arguments, alphas = locals(), check_distinct_grid("alpha", alpha, 0, 1)
    return _fit_penalized(PenalizedRegression, "elastic net", arguments, alpha=alphas)


@public_function
def adaptive_lasso(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    init: Literal["ridge", "ols", "lasso"] = "ridge",
    gamma: Grid = 1,
    lam: Grid | None = None,
    n_lam: int = 100,
    lam_min_ratio: float | None = None,
    lam_scale: Literal["glmnet", "mean", "rss"] = "glmnet",
    standardize: bool = True,
    penalty: str = "elastic_net",
    concavity: float | None = None,
    by: Literal["column", "term"] = "column",
    column_groups: ColumnLabels = None,
    penalty_factor: ColumnValues = None,
    lower: ColumnValues = None,
    upper: ColumnValues = None,
    relax: Grid = 0,
    family: str = "gaussian",
    group_outputs: bool = True,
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
    """Fit the lasso with penalty factors `1/|b|^gamma` from a first fit b, redone in each fold.

    Parameters
    ----------
    init : {"ridge", "ols", "lasso"}, default "ridge"
        The first fit; ridge and lasso are cross-validated. A column that it zeroes stays out.
    gamma : float or sequence of float, default 1
        The power of the penalty factors.

    Returns
    -------
    Path

    Examples
    --------
    >>> fit = lf.adaptive_lasso("Salary ~ .", lf.datasets.load("hitters"), cv=10).select("cv")
    >>> "Hits" in fit.selected
    True
    """
    return _fit_penalized(
        AdaptiveLasso,
        "adaptive lasso",
        locals(),
        alpha=(1.0,),
        init=check_choice("init", init, ("ridge", "ols", "lasso")),
        gamma=check_distinct_grid("gamma", gamma, 0, 10),
        seed=check_count("seed", seed),
    )


def _fit_penalized(
    method_class: type[PenalizedRegression],
    name: str,
    arguments: Mapping[str, Any],
    **settings: Any,
) -> Path:
    """`arguments` are the public function's, and `settings` its own, already checked."""
    lam, ratio = arguments["lam"], arguments["lam_min_ratio"]
    if ratio is not None:
        ratio = check_number("lam_min_ratio", ratio, 0, 1, strict=True)
    relax = check_distinct_grid("relax", arguments["relax"], 0, 1)
    grid_names = [key for key in ("alpha", "gamma") if key in arguments]
    if any(relax) or np.ndim(arguments["relax"]):
        grid_names.append("relax")
    by_term = check_choice("by", arguments["by"], ("column", "term")) == "term"
    is_grouped = by_term or arguments["column_groups"] is not None
    penalty_type, suffix = _configure_penalty(arguments, is_grouped)
    method = method_class(
        f"group {name}{suffix}" if is_grouped else name + suffix,
        penalty_type=penalty_type,
        by_term=by_term,
        column_groups=_copy_column_values(arguments["column_groups"]),
        lam=None if lam is None else check_grid("lam", lam, 0),
        n_lam=check_count("n_lam", arguments["n_lam"], 1, MAX_GRID_SIZE),
        lam_min_ratio=ratio,
        lam_scale=check_choice("lam_scale", arguments["lam_scale"], ("glmnet", "mean", "rss")),
        standardize=bool(arguments["standardize"]),
        penalty_factor=_copy_column_values(arguments["penalty_factor"]),
        lower=_copy_column_values(arguments["lower"]),
        upper=_copy_column_values(arguments["upper"]),
        relax=relax,
        family=get_family(arguments["family"], arguments["ties"]),
        group_outputs=bool(arguments["group_outputs"]),
        grid_names=tuple(grid_names),
        **settings,
    )
    curve_count = math.prod(len(getattr(method, key)) for key in grid_names)
    count = curve_count * (len(method.lam) if method.lam else method.n_lam)
    check_count(
        f"The size of the grid of {', '.join(method.hyperparameters)}", count, 1, MAX_GRID_SIZE
    )
    return fit_path(method, **get_shared_arguments(arguments))


def _configure_penalty(
    arguments: Mapping[str, Any], is_grouped: bool
) -> tuple[Callable[..., Penalty], str]:
    """The constructor of the Penalty, and what it adds to the method's name."""
    penalty_type = get_penalty(arguments.get("penalty", ElasticNetPenalty.name))
    name, concavity = penalty_type.name, arguments.get("concavity")
    has_bounds = arguments["lower"] is not None or arguments["upper"] is not None
    if has_bounds and (is_grouped or issubclass(penalty_type, ConcavePenalty)):
        cause = "`by='term'` or `column_groups=`" if is_grouped else f"`penalty={name!r}`"
        raise InputError(f"`lower=` and `upper=` cannot be used with {cause}. Remove the bounds.")
    if issubclass(penalty_type, ConcavePenalty):
        concavity = penalty_type.default_concavity if concavity is None else concavity
        concavity = check_number("concavity", concavity, 1 + penalty_type.knot_ratio, strict=True)
        suffix = f" ({name.upper()} penalty, concavity {concavity:g})"
        return partial(penalty_type, concavity=concavity), suffix
    if concavity is not None:
        raise InputError(f"`concavity=` needs `penalty='mcp'` or `penalty='scad'`, not {name!r}.")
    if penalty_type is ElasticNetPenalty:
        return penalty_type, ""
    if is_grouped:
        raise InputError(f"`penalty={name!r}` is not defined for groups. Use `by='column'`.")
    return penalty_type, f" ({name} penalty)"


def _copy_column_values(given: ColumnValues | ColumnLabels) -> ColumnValues | ColumnLabels:
    """A copy, so that the Fit outlives changes to the caller's. A named Series is a mapping."""
    if isinstance(given, pd.Series) and given.index.dtype.kind not in "iu":
        return dict(given.to_dict())
    return copy.copy(given)
