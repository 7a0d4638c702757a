"""What every public method does once it has checked its own arguments."""

import math
import os
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from typing import Any

lazy import numpy as np

from leanfit.data.types import CVArgument, DataOrY, FormulaOrX, RowValues
from leanfit.errors import InputError, check_count, check_number
lazy from leanfit.data.building import build_design, copy_small_matrix
lazy from leanfit.data.distributed import summarize_partitions
lazy from leanfit.data.folds import as_folds
lazy from leanfit.data.options import DEFAULT_OPTIONS, DataOptions
lazy from leanfit.data.sources import is_dask, open_files, should_stream
lazy from leanfit.data.streaming import can_stream_fit
lazy from leanfit.families.scorers import make_scorer
lazy from leanfit.fitting.method import Method
lazy from leanfit.fitting.spec import FitSpec
lazy from leanfit.results.path import Path
lazy from leanfit.runtime.threads import execution_context

MAX_GRID_SIZE = 100_000


def fit_path(
    method: Method,
    formula: FormulaOrX,
    data: DataOrY,
    *,
    weights: RowValues = None,
    offset: RowValues = None,
    intercept: bool = True,
    options: DataOptions | None = None,
    cv: CVArgument = None,
    loss: str | None = None,
    sigma: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Path:
    """Build the design from (formula, data) or (X, y), solve, and cross-validate if asked."""
    folds = None if cv is None else as_folds(cv, seed)
    spec = FitSpec(method, make_scorer(loss, method.family), folds, check_positive("sigma", sigma))
    options = options or DEFAULT_OPTIONS
    options = folds.add_implied_options(options) if folds else options
    with execution_context(n_jobs, progress):
        if (
            isinstance(formula, str)
            and isinstance(data, str | os.PathLike)
            and can_stream_fit(formula, spec.scorer, options, folds)
            and should_stream(data)
        ):
            data = open_files(data)
        # A copy of X would add to the peak of the folds. Squared error keeps its moments instead.
        defers_copy = folds is not None and not method.family.is_least_squares
        if not is_dask(data if isinstance(formula, str) else formula):
            design = build_design(
                formula,
                data,
                weights=weights,
                offset=offset,
                family=method.family,
                intercept=intercept,
                options=options,
                label_columns=folds.columns if folds else (),
                defers_copy=defers_copy,
            )
        elif spec.scorer.uses_moments:
            inner_folds = as_folds(10, seed) if method.has_inner_cv else None
            design = summarize_partitions(
                formula, data, weights, offset, intercept, folds, inner_folds, options
            )
        else:
            raise InputError(
                "Data out of memory is fitted from its moments, which serve squared error only: "
                f"not `family={method.family.name!r}` with `loss={spec.scorer.name!r}`."
            )
        path = Path.solve(design, spec)
        return replace(path, design=copy_small_matrix(path.design)) if defers_copy else path


def get_shared_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a public function's `locals()` that `fit_path` takes."""
    names = ("formula", "data", *(fit_path.__kwdefaults__ or ()))
    shared = {name: arguments[name] for name in names if name in arguments}
    return shared | {"options": DEFAULT_OPTIONS.with_arguments(arguments)}


def check_positive(argument: str, value: float | None) -> float | None:
    return None if value is None else check_number(argument, value, 0, strict=True)


def check_grid(
    argument: str, given: Any, low: float = -math.inf, high: float = math.inf
) -> tuple[float, ...]:
    """One number or several, each from `low` to `high`."""
    # The length is checked before a range is expanded.
    if isinstance(given, Sized) and getattr(given, "shape", None) != ():
        check_count(f"The length of {argument}", len(given), high=MAX_GRID_SIZE)
    values = tuple(check_number(argument, v, low, high) for v in np.atleast_1d(given).tolist())
    if not values:
        raise InputError(f"{argument} is empty; give at least one value.")
    return values


def check_distinct_grid(
    argument: str, given: Any, low: float = -math.inf, high: float = math.inf
) -> tuple[float, ...]:
    return tuple(dict.fromkeys(check_grid(argument, given, low, high)))


def as_names(given: str | int | Iterable[str | int] | None) -> tuple[str | int, ...]:
    """One name or index, several, or none."""
    if given is None:
        return ()
    return (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
