"""The searches for a family other than least squares, and their notes."""

import math
import time
from functools import partial

import numpy as np

from leanfit.errors import format_list
from leanfit.families import Family
from leanfit.fitting import criteria
from leanfit.runtime.arrays import Array
from leanfit.solvers.sample import Sample
from leanfit.solvers.submodels.branch_and_bound import BranchAndBound
from leanfit.solvers.submodels.fitter import SubmodelFitter
from leanfit.solvers.submodels.stepwise import StepwiseSearch
from leanfit.solvers.submodels.terms import SearchResult
from leanfit.solvers.subsets.limits import PERFECT_FIT_LIMITS, check_search_size
from leanfit.solvers.subsets.preparation import prepare_problem
from leanfit.solvers.subsets.problem import SubsetModels, SubsetProblem, TermStructure

_UNDEFINED_PENALTY = 1e6  # added for the sizes at which a criterion is undefined


def search_best_subsets_by_deviance(
    sample: Sample, family: Family, structure: TermStructure, nbest: int, min_size: int,
    max_size: int, time_limit: float | None,
) -> SubsetModels:  # fmt: skip
    """As `search_best_subsets`."""
    deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
    problem = prepare_problem(sample, structure, nbest == 1)[0]
    search = BranchAndBound(SubmodelFitter(problem, family), nbest, min_size, max_size)
    search.add_stepwise_incumbents(deadline)
    if time_limit is None and (size := search.incumbents.find_perfect_size()):
        check_search_size(sample, structure, min_size, size - 1, PERFECT_FIT_LIMITS)
    return search.run(deadline).build_models()


def search_stepwise_by_deviance(
    sample: Sample, family: Family, structure: TermStructure, direction: str, criterion: str,
    max_size: int, stop_size: int | None,
) -> SubsetModels:  # fmt: skip
    """As `search_stepwise`."""
    fitter = SubmodelFitter(SubsetProblem(sample, structure), family)
    sizes = np.arange(fitter.problem.p + 1)
    values = criteria.compute_deviance_criteria(
        sample, family, np.ones(len(sizes)), sizes * fitter.output_count, sizes, True
    )[criterion]
    penalties = np.nan_to_num(values - values[0], nan=_UNDEFINED_PENALTY)
    transform = partial(_compute_twice_loss, fitter) if family.has_dispersion else np.asarray
    search = StepwiseSearch(fitter, direction, transform, penalties, max_size, stop_size)
    return SearchResult(fitter, search.run()).build_models()


def _compute_twice_loss(fitter: SubmodelFitter, deviances: Array) -> Array:
    return -2 * fitter.family.compute_log_likelihood(deviances, fitter.y, fitter.weights)


def convert_bounds(sample: Sample, family: Family, models: SubsetModels, bounds: Array) -> Array:
    """The table's deviance is at each model's own parameters, so its bound keeps the same gap."""
    if not family.parameters:
        return bounds
    deviances = criteria.fit_family_parameters(sample, family, models.coefs)[1]
    return np.asarray(deviances - (models.losses - bounds))


def describe_separation(family: Family, separated_terms: list[tuple[str, ...]]) -> str:
    smallest, count = min(separated_terms, key=len), len(separated_terms)
    return (
        f"Separation: {family.separation_message} in {count:,} of these models, such as that of "
        f"{format_list(smallest) or 'the intercept'}; the table's column `separated` marks them. "
        "Their deviances are valid, but the coefficients that diverge are arbitrary. Pool rare "
        "levels, or drop terms."
    )
