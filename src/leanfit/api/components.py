"""Principal components regression and partial least squares."""

from leanfit.api.common import fit_path, get_shared_arguments
from leanfit.api.keywords import public_function
from leanfit.data.types import (
    CovarianceType,
    CVArgument,
    DataOrY,
    FormulaOrX,
    RowValues,
    WeightType,
)
from leanfit.errors import check_count
lazy from leanfit.methods.components import PCR, PLS
lazy from leanfit.results.path import Path


@public_function
def pcr(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    max_components: int | None = None,
    standardize: bool = True,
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
    """Fit principal components regression with 0 to `max_components` components.

    Returns
    -------
    Path
        It also has `.loadings`, `.scores` and `.variance_explained`.

    Examples
    --------
    >>> path = lf.pcr("Salary ~ .", lf.datasets.load("hitters"), max_components=3)
    >>> path.table["components"].tolist()
    [0, 1, 2, 3]
    """
    shared = get_shared_arguments(locals())
    return fit_path(PCR(_check_components(max_components), bool(standardize)), **shared)


@public_function
def pls(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    max_components: int | None = None,
    standardize: bool = True,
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
    """Fit partial least squares with 0 to `max_components` components.

    Returns
    -------
    Path
        It also has `.loadings`, `.scores` and `.variance_explained`.

    Examples
    --------
    >>> path = lf.pls("Salary ~ .", lf.datasets.load("hitters"), max_components=3)
    >>> path.table["components"].tolist()
    [0, 1, 2, 3]
    """
    shared = get_shared_arguments(locals())
    return fit_path(PLS(_check_components(max_components), bool(standardize)), **shared)


def _check_components(max_components: int | None) -> int | None:
    return None if max_components is None else check_count("max_components", max_components)
