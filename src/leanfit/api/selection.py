"""Selection with error control: stable terms, knockoffs, and the controls of one effect."""

from collections.abc import Iterable, Mapping
from typing import Any

from leanfit.api.common import as_names, check_positive
from leanfit.api.keywords import public_function
from leanfit.data.types import CovarianceType, DataOrY, FormulaOrX, RowValues, TieMethod, WeightType
from leanfit.errors import check_count, check_number
lazy from leanfit.data.building import build_design
lazy from leanfit.data.design import Design
lazy from leanfit.data.options import DEFAULT_OPTIONS
lazy from leanfit.families import get_family
lazy from leanfit.fitting.outputs import check_single_output
lazy from leanfit.methods.penalized.method import PenalizedRegression
lazy from leanfit.runtime.threads import execution_context
lazy from leanfit.selection.effects import Effect, run_double_selection
lazy from leanfit.selection.knockoffs import KnockoffSelection, run_knockoff_filter
lazy from leanfit.selection.stability import StabilitySelection, run_stability_selection

MAX_PAIRS, MAX_DRAWS = 10_000, 1000


@public_function
def select_stable_terms(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    max_false: float = 1.0,
    q: int | None = None,
    threshold: float | None = None,
    n_pairs: int = 50,
    family: str = "gaussian",
    ties: TieMethod = "efron",
    weights: RowValues = None,
    offset: RowValues = None,
    intercept: bool = True,
    cluster: RowValues = None,
    time_order: RowValues | bool = None,
    weight_type: WeightType = "relative",
    impute: bool = False,
    min_level_count: int = 1,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> StabilitySelection:
    """Select the terms that the lasso picks on most halves of the data.

    If a term has several columns, it is the group lasso, so a factor's coding does not matter.

    Parameters
    ----------
    max_false : float, default 1
        The bound on the expected number of false terms. It sets `q` and `threshold`, unless both
        are given.
    q : int, optional
        The largest number of terms picked on each half.
    threshold : float, optional
        The share of halves on which a selected term is picked, above 0.5.
    n_pairs : int, default 50
        The number of random splits into two halves.

    Returns
    -------
    StabilitySelection
        With `.selected`, `.table`, `.bound`, `.paths` and `.plot()`.

    Examples
    --------
    >>> lf.select_stable_terms("Balance ~ . - Limit", lf.datasets.load("credit")).selected
    ['Income', 'Rating', 'Student']
    """
    arguments = locals()
    check_positive("max_false", max_false)
    if threshold is not None and threshold != 1:
        check_number("threshold", threshold, 0.5, 1, strict=True)
    with execution_context(n_jobs, progress):
        design = _build_design(arguments, "stability selection")
        return run_stability_selection(
            design,
            PenalizedRegression("lasso", alpha=(1.0,), family=design.family, by_term=True),
            None if q is None else check_count("q", q, 1),
            threshold,
            max_false,
            check_count("n_pairs", n_pairs, 2, MAX_PAIRS),
            check_count("seed", seed),
        )


@public_function
def select_by_knockoffs(
    formula: FormulaOrX,
    data: DataOrY = None,
    *,
    fdr: float = 0.1,
    n_draws: int = 1,
    family: str = "gaussian",
    ties: TieMethod = "efron",
    weights: RowValues = None,
    offset: RowValues = None,
    intercept: bool = True,
    cluster: RowValues = None,
    time_order: RowValues | bool = None,
    weight_type: WeightType = "relative",
    impute: bool = False,
    min_level_count: int = 1,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> KnockoffSelection:
    """Select terms with the knockoff+ filter, which controls the false discovery rate.

    Knockoffs are fixed-X with at least twice as many rows as columns, and Gaussian model-X
    otherwise. The rows must be independent.

    Parameters
    ----------
    fdr : float, default 0.1
        The false discovery rate. The filter selects no term, or at least 1 / `fdr`.
    n_draws : int, default 1
        The number of knockoff draws. Several are combined by e-values, which derandomizes the
        selection at the same false discovery rate.

    Returns
    -------
    KnockoffSelection
        With `.selected`, `.table`, `.construction`, `.threshold` and `.plot()`.

    Examples
    --------
    >>> result = lf.select_by_knockoffs("Balance ~ .", lf.datasets.load("credit"), fdr=0.25)
    >>> "Student" in result.selected
    True
    """
    arguments = locals()
    fdr = check_number("fdr", fdr, 0, 1, strict=True)
    n_draws, seed = check_count("n_draws", n_draws, 1, MAX_DRAWS), check_count("seed", seed)
    with execution_context(n_jobs, progress):
        return run_knockoff_filter(
            _build_design(arguments, "the knockoff filter"), fdr, n_draws, seed
        )


@public_function
def estimate_effect(
    formula: FormulaOrX,
    data: DataOrY = None,
    treatment: str | int | Iterable[str | int] = (),
    *,
    force_in: str | int | Iterable[str | int] = (),
    level: float = 0.95,
    family: str = "gaussian",
    ties: TieMethod = "efron",
    weights: RowValues = None,
    offset: RowValues = None,
    intercept: bool = True,
    cluster: RowValues = None,
    time_order: RowValues | bool = None,
    weight_type: WeightType = "relative",
    covariance: CovarianceType | None = None,
    impute: bool = False,
    min_level_count: int = 1,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Effect:
    """Estimate the effect of a term chosen in advance, with controls selected from the rest.

    There may be more controls than rows. The standard errors are robust by default.

    Parameters
    ----------
    treatment : str or sequence of str
        The term, or terms, whose effect is estimated. For a matrix X, a column's index.
    force_in : str or sequence of str, optional
        The controls that are always kept.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Effect
        With `.table`, `.controls`, `.naive` and `.plot()`.

    Examples
    --------
    >>> effect = lf.estimate_effect("Balance ~ .", lf.datasets.load("credit"), treatment="Student")
    >>> effect.table.index.tolist()
    ['Student[T.Yes]']
    """
    arguments = locals()
    level = check_number("level", level, 0, 1, strict=True)
    with execution_context(n_jobs, progress):
        design = _build_design(arguments, "the estimation of an effect")
        return run_double_selection(design, as_names(treatment), as_names(force_in), level)


def _build_design(arguments: Mapping[str, Any], method_name: str) -> Design:
    design = build_design(
        arguments["formula"],
        arguments["data"],
        family=get_family(arguments["family"], arguments["ties"]),
        options=DEFAULT_OPTIONS.with_arguments(arguments),
        **{name: arguments[name] for name in ("weights", "offset", "intercept")},
    )
    check_single_output(design, method_name)
    return design
