"""Tuning the named constants of a formula."""

import math
from collections.abc import Mapping

from leanfit.api.common import MAX_GRID_SIZE, check_distinct_grid
from leanfit.api.keywords import public_function
from leanfit.data.types import CovarianceType, CVArgument, Grid, RowValues, Table, WeightType
from leanfit.errors import InputError, check_count
lazy from leanfit.data.building import build_design
lazy from leanfit.data.folds import as_folds
lazy from leanfit.data.formulas.expressions import Expression
lazy from leanfit.data.formulas.parser import Formula
lazy from leanfit.data.frames import as_frame
lazy from leanfit.data.options import DEFAULT_OPTIONS
lazy from leanfit.families import GAUSSIAN
lazy from leanfit.families.scorers import make_scorer
lazy from leanfit.results.tuning import Tuning
lazy from leanfit.runtime.threads import execution_context
lazy from leanfit.validation.tuning import ConstantSearch


@public_function
def tune(
    formula: str,
    data: Table,
    grid: Mapping[str, Grid] | None = None,
    cv: CVArgument = 10,
    *,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    weights: RowValues = None,
    impute: bool = False,
    min_level_count: int = 1,
    cluster: RowValues = None,
    time_order: RowValues | bool = None,
    weight_type: WeightType = "relative",
    covariance: CovarianceType | None = None,
    loss: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Tuning:
    """Choose constants such as `power` in "y ~ yeojohnson(x, power)" by cross-validation.

    Parameters
    ----------
    formula : str
        A least-squares model. Any name in it that is not a column can be tuned.
    data : table or path
        The table that the formula reads.
    grid : mapping from str to sequence of float, optional
        The values to try for each constant.
    bounds : mapping from str to (low, high), optional
        For other constants, a range that is scanned and then refined.

    Returns
    -------
    Tuning

    Examples
    --------
    >>> prestige = lf.datasets.load("prestige")
    >>> lf.tune("prestige ~ yeojohnson(income, power)", prestige, {"power": [0, 2]}).best
    {'power': 0.0}
    """
    options = DEFAULT_OPTIONS.with_arguments(locals())
    search = ConstantSearch(
        {name: check_distinct_grid(name, values) for name, values in (grid or {}).items()},
        {name: _check_bounds(name, limits) for name, limits in (bounds or {}).items()},
        as_folds(cv, seed),
        make_scorer(loss, GAUSSIAN),
    )
    if not search.names or len(set(search.names)) < len(search.names):
        raise InputError(
            "Name each constant once, in `grid={name: values}` or `bounds={name: (low, high)}`."
        )
    check_count("The number of points to try", math.prod(map(len, search.axes)), 1, MAX_GRID_SIZE)
    frame = as_frame(data)
    for name in search.names:
        if name in frame.columns:
            raise InputError(f"{name!r} is a column of the data; give the constant another name.")
    start = {name: float(axis[0]) for name, axis in zip(search.names, search.axes, strict=True)}
    with execution_context(n_jobs, progress):
        design = build_design(
            formula,
            frame,
            weights=weights,
            options=search.folds.add_implied_options(options),
            label_columns=search.folds.columns,
            constants=start,
        )
        _check_constants_are_used(design.encoding.formula, search.names)
        return Tuning.from_search(search, design)


def _check_bounds(name: str, limits: tuple[float, float]) -> tuple[float, float]:
    values = check_distinct_grid(name, limits)
    if len(values) != 2 or values[0] > values[1]:
        raise InputError(f"The bounds of {name!r} must be (low, high), not {limits!r}.")
    return values[0], values[1]


def _check_constants_are_used(formula: Formula, names: list[str]) -> None:
    for name in names:
        labels = {label for label in formula.computed if name in Expression.parse(label).names}
        if not labels:
            raise InputError(f"The formula does not use the constant {name!r}.")
        if formula.response in labels:
            raise InputError(
                f"{name!r} changes the response, so the errors would not be on one scale. Tune "
                "constants of the predictors only."
            )
