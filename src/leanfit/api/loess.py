"""Loess: local polynomial regression."""

from leanfit.api.common import check_grid
from leanfit.api.keywords import public_function
from leanfit.data.types import (
    CovarianceType,
    CVArgument,
    DataOrY,
    FormulaOrX,
    Grid,
    RowValues,
    WeightType,
)
from leanfit.errors import InputError, check_choice, check_count, check_number
lazy from leanfit.data.building import build_design
lazy from leanfit.data.folds import as_folds
lazy from leanfit.data.options import DEFAULT_OPTIONS
lazy from leanfit.families.scorers import make_scorer
lazy from leanfit.fitting.outputs import check_single_output
lazy from leanfit.fitting.spec import FitSpec, SelectionRule
lazy from leanfit.methods.loess import Loess
lazy from leanfit.methods.loess_model import SPAN_RULES
lazy from leanfit.results.smoother import Smoother
lazy from leanfit.runtime.threads import execution_context


@public_function
def loess(
    formula: FormulaOrX,
    data: DataOrY = None,
    span: Grid | str = 0.75,
    *,
    degree: int = 2,
    tolerance: float = 0.01,
    weights: RowValues = None,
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
) -> Smoother:
    """Smooth over one to four numeric predictors.

    Parameters
    ----------
    span : float, sequence of float, "cv", "gcv" or "aicc", default 0.75
        The share of the rows in each local fit, or the criterion of a search for it. Among
        several spans, cross-validation chooses if `cv` is given, and GCV if not.
    degree : {0, 1, 2}, default 2
        The degree of the local fits.
    tolerance : float, default 0.01
        The largest error of an interpolated fit, in residual sds; 0 makes every fit exact. Only
        fits on several predictors, with over 5,000 rows in each local fit, can be interpolated.

    Returns
    -------
    Smoother

    Examples
    --------
    >>> lf.loess("prestige ~ income", lf.datasets.load("prestige"), span=[0.3, 0.9]).span
    0.9
    """
    options = DEFAULT_OPTIONS.with_arguments(locals())
    if check_count("degree", degree) > 2:
        raise InputError(f"degree must be 0, 1 or 2, not {degree!r}.")
    if isinstance(span, str):
        spans, rule = [], check_choice("span", span, SPAN_RULES)
        cv = 10 if cv is None and rule == "cv" else cv
    else:
        spans = [check_number("span", value, 0, strict=True) for value in check_grid("span", span)]
        rule = "index" if len(spans) == 1 else "gcv" if cv is None else "cv"
    folds = None if cv is None else as_folds(cv, seed)
    method = Loess(int(degree), tuple(spans), check_number("tolerance", tolerance, 0))
    spec = FitSpec(method, make_scorer(None, method.family), folds, rule=SelectionRule(rule))
    with execution_context(n_jobs, progress):
        design = build_design(
            formula,
            data,
            weights=weights,
            options=folds.add_implied_options(options) if folds else options,
            label_columns=folds.columns if folds else (),
        )
        check_single_output(design, method.name)
        smoother = Smoother.solve(design, spec)
        _ = smoother.table  # now, so that n_jobs and progress apply and errors come at once
    return smoother
