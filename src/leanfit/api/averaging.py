"""Model averaging."""

from collections.abc import Iterable
from typing import Literal

from leanfit.api.common import fit_path, get_shared_arguments
from leanfit.api.keywords import public_function
from leanfit.api.subsets import check_search_arguments
from leanfit.data.types import (
    CovarianceType,
    CVArgument,
    DataOrY,
    FormulaOrX,
    RowValues,
    TieMethod,
    WeightType,
)
from leanfit.errors import check_choice, check_count
lazy from leanfit.families import get_family
lazy from leanfit.methods.averaging import ModelAveraging
lazy from leanfit.results.averaging import AveragedFit
lazy from leanfit.solvers.information_criteria import INFORMATION_CRITERIA

MAX_NBEST, MAX_DRAWS = 10_000, 1_000_000


@public_function
def average_models(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    criterion: Literal["bic", "aicc", "aic", "ebic"] = "bic",
    family: str = "gaussian",
    ties: TieMethod = "efron",
    max_size: int | None = None,
    force_in: str | int | Iterable[str | int] | None = (),
    by: Literal["term", "column"] = "term",
    nbest: int = 100,
    search: Literal["auto", "exact", "sample"] = "auto",
    n_draws: int | None = None,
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
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> AveragedFit:
    """Average the models of all subsets of the terms, with weights exp(-criterion / 2).

    With `by="term"`, an interaction is admitted only with its main effects. Saturated models and
    models with dependent columns get no weight.

    Parameters
    ----------
    criterion : {"bic", "aicc", "aic", "ebic"}, default "bic"
        The source of the weights. "ebic" suits data with many columns.
    nbest : int, default 100
        The number of models that `.models` lists. The average covers all models regardless.
    search : {"auto", "exact", "sample"}, default "auto"
        "auto" sums up to about 2^30 least-squares models or 2^15 others, and samples beyond that.
    n_draws : int, optional
        The number of models that the sampler records. The default falls as the terms increase.

    Returns
    -------
    AveragedFit

    Examples
    --------
    >>> average = lf.average_models("undercount ~ .", lf.datasets.load("ericksen"))
    >>> average.table["inclusion"].round(2).head(3).to_dict()
    {'minority': 1.0, 'crime': 0.71, 'poverty': 0.48}
    """
    shared = get_shared_arguments(locals())
    method = ModelAveraging(
        criterion=check_choice("criterion", criterion, INFORMATION_CRITERIA),
        family=get_family(family, ties),
        nbest=check_count("nbest", nbest, 1, MAX_NBEST),
        search=check_choice("search", search, ("auto", "exact", "sample")),
        n_draws=None if n_draws is None else check_count("n_draws", n_draws, 100, MAX_DRAWS),
        seed=check_count("seed", seed),
        **check_search_arguments(max_size, force_in, by),
    )
    path = fit_path(method, **shared)
    return AveragedFit(path, 0, path.spec)
