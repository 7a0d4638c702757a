"""Ordinary least squares."""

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
lazy from leanfit.methods.least_squares import LeastSquares
lazy from leanfit.results.least_squares import LeastSquaresFit
lazy from leanfit.results.outputs import MultiResponseFit


@public_function
def ols(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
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
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> LeastSquaresFit | MultiResponseFit:
    """Fit least squares, with standard errors and tests.

    A column that depends on earlier ones gets the coefficient 0 and is named in `.aliased`. With
    `cv`, `.criteria` also holds `cv_error` and `cv_se`.

    Returns
    -------
    LeastSquaresFit, or MultiResponseFit for several responses

    Examples
    --------
    >>> lf.ols("Salary ~ Hits + Years", lf.datasets.load("hitters")).table.index.tolist()
    ['Intercept', 'Hits', 'Years']
    """
    path = fit_path(LeastSquares(), **get_shared_arguments(locals()))
    fit_class = MultiResponseFit if path.encoding.output_names else LeastSquaresFit
    return fit_class(path, 0, path.spec)
