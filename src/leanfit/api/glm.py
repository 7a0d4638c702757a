"""Unpenalized generalized linear models."""

import warnings

from leanfit.api.common import fit_path, get_shared_arguments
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
lazy from leanfit.families import get_family
lazy from leanfit.methods.glm import MaximumLikelihood
lazy from leanfit.methods.least_squares import LeastSquares
lazy from leanfit.results.cox import CoxFit
lazy from leanfit.results.glm import GaussianGLMFit, GLMFit
lazy from leanfit.results.outputs import MultinomialFit, MultiResponseFit


@public_function
def fit_glm(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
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
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> GLMFit | GaussianGLMFit | MultiResponseFit:
    """Fit a generalized linear model by maximum likelihood, with standard errors and tests.

    A column that depends on earlier ones gets the coefficient 0 and is named in `.aliased`. A
    coefficient with no finite estimate is named in `.separated`, and in a warning. With `cv`,
    `.criteria` also holds `cv_error` and `cv_se`.

    Returns
    -------
    GLMFit, or for the Gaussian family the result of `ols`

    Examples
    --------
    >>> fit = lf.fit_glm("Cards ~ Age", lf.datasets.load("credit"), family="poisson")
    >>> fit.table.index.tolist()
    ['Intercept', 'Age']
    """
    arguments, distribution = get_shared_arguments(locals()), get_family(family, ties)
    if distribution.is_least_squares:
        path = fit_path(LeastSquares(), **arguments)
        fit_class = MultiResponseFit if path.encoding.output_names else GaussianGLMFit
        return fit_class(path, 0, path.spec)
    path = fit_path(MaximumLikelihood(distribution), **arguments)
    glm_class = MultinomialFit if path.encoding.output_names else GLMFit
    fit = (CoxFit if distribution.is_survival else glm_class)(path, 0, path.spec)
    for note in fit.separation_notes:
        warnings.warn(note, stacklevel=3)
    return fit
