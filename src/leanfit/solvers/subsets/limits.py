"""Size limits for exact searches that have no time limit."""

import math
from typing import NamedTuple

import numpy as np

from leanfit.errors import InputError
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.branch_and_bound import MAX_QR_COLUMNS
from leanfit.solvers.subsets.problem import TermStructure


class SearchLimits(NamedTuple):
    """Limits on the number of models of any one size."""

    with_bounds: float
    without_bounds: float
    max_unchecked_terms: int  # applies only with bounds


RSS_LIMITS, DEVIANCE_LIMITS = SearchLimits(1e30, 1e15, 130), SearchLimits(1e12, 1e9, 64)
# For the sizes below that of a perfect fit, since every model that contains it has the bound 0.
PERFECT_FIT_LIMITS = SearchLimits(1e11, 1e11, 0)


def check_search_size(
    sample: Sample, structure: TermStructure, min_size: int, max_size: int, limits: SearchLimits
) -> None:
    term_count = len(structure.order) - structure.forced_count
    # Bounds come from the fit of all remaining columns, and are 0 while that fit is saturated.
    has_bounds = sample.p < min(sample.n + 10, MAX_QR_COLUMNS)
    if not term_count or (has_bounds and term_count <= limits.max_unchecked_terms):
        return
    forced_size = int(
        np.isin(structure.term_indices, structure.order[: structure.forced_count]).sum()
    )
    max_size = min(max_size, sample.n - 1)
    terms_per_column = term_count / max(sample.p - forced_size, term_count)
    min_terms, max_terms = (
        int(max(size - forced_size, 0) * terms_per_column) for size in (min_size, max_size)
    )
    model_count = math.comb(term_count, min(max(term_count // 2, min_terms), max_terms))
    max_models = limits.with_bounds if has_bounds else limits.without_bounds
    if model_count > max_models:
        raise InputError(
            f"An exact search of {term_count:,} terms up to size {max_size:,} is too large to "
            f"finish: one size alone has about 1e{math.log10(model_count):.0f} models. Pass a "
            "small `max_size=`, such as 3, or `time_limit=` in seconds, or use stepwise or lasso."
        )
