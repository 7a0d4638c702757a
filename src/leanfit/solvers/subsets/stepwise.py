"""Stepwise search: forward, backward, or bidirectional."""

import numpy as np

from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.threads import check_interrupted, progress_bar
from leanfit.solvers.information_criteria import INFORMATION_CRITERIA, compute_penalty
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.problem import SubsetModels, SubsetProblem, TermStructure
from leanfit.solvers.subsets.qr_updates import UpdatableQR
from leanfit.solvers.subsets.stepwise_moves import EXCLUDED, FORCED, INCLUDED, StepRules, take_steps

CRITERIA = (*INFORMATION_CRITERIA, "cp", "adj_r2", "gcv")
_MAX_LOG_SCALE = 300.0  # also for the sizes at which AICc is undefined
_KERNEL_CALL_WORK = 5e7  # matrix entries to process before returning to Python


def search_stepwise(
    sample: Sample,
    structure: TermStructure,
    direction: str,
    criterion: str,
    max_size: int,
    stop_size: int | None = None,
    variance: float = 0.0,
) -> SubsetModels:
    """The models in the order visited. `max_size` does not apply to a backward search.

    A forward or backward search may stop at `stop_size` columns. `variance` is that of
    "cp", or a known one for an information criterion.
    """
    check_memory("The working copies of the columns", 2, min(sample.n, sample.p), sample.p)
    problem = SubsetProblem(sample, structure)
    models = run_stepwise(problem, direction, criterion, max_size, stop_size, variance)
    return problem.build_models(*models)


def run_stepwise(
    problem: SubsetProblem,
    direction: str,
    criterion: str,
    max_size: int,
    stop_size: int | None = None,
    variance: float = 0.0,
) -> tuple[Array, Array, Array]:
    """As `search_stepwise`, returning the arguments of `SubsetProblem.build_models`."""
    columns, terms, p = problem.columns, problem.terms, problem.p
    can_add, can_drop = direction != "backward", direction != "forward"
    max_rank = columns.max_rank - 1 if direction == "both" else columns.max_rank
    max_size = min(max_size if can_add else p, p, max_rank)
    slot_count = min(max(max_size, problem.forced_size), columns.max_rank, columns.values.shape[1])
    if stop_size is None:
        stop_size = max_size if can_add else -1
    if terms.max_width > 1 or direction == "both":
        scoring = compute_criterion_weights(problem, criterion, slot_count, variance)
    else:  # all moves lead to the same size
        scoring = np.ones(slot_count + 1), np.zeros(slot_count + 1)
    rules = StepRules(*scoring, can_add, can_drop, min(max_size, slot_count), stop_size)

    qr = UpdatableQR.create_empty(columns, slot_count)
    states = np.full(len(terms.starts) - 1, EXCLUDED if can_add else INCLUDED, np.int8)
    states[: problem.structure.forced_count] = FORCED
    trial = np.empty((2 * terms.max_width + 1, columns.values.shape[1]))
    is_required = np.empty(len(states), bool)
    batch_size = int(_KERNEL_CALL_WORK / columns.values.size) + 1
    size, loaded, initial_size, parts = 0, 0, problem.forced_size if can_add else p, []
    with progress_bar("Stepping", initial_size + slot_count) as advance:
        while size >= 0:
            check_interrupted()
            first, loaded = loaded, min(loaded + batch_size, initial_size)
            step_count = min(batch_size, slot_count + 1) if loaded == initial_size else 0
            shape = (step_count, slot_count)
            outputs = np.full(shape, -1), np.empty(shape), np.empty(shape[0])
            count, size = take_steps(
                columns, terms, rules, qr, states, size, first, loaded, trial, is_required, *outputs
            )
            parts.append([array[:count] for array in outputs])
            advance(loaded - first + count)
    model_columns, slopes, rss = (
        map(np.concatenate, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
    )
    # Deleting an aliased term leaves the fit unchanged, so it is not reported as a step.
    sizes = (model_columns >= 0).sum(axis=1)
    is_step = sizes[:-1] != sizes[1:]
    kept = slice(None) if is_step.all() else np.append(is_step, True)
    return model_columns[kept], slopes[kept], rss[kept]


def compute_criterion_weights(
    problem: SubsetProblem, criterion: str, max_size: int, variance: float
) -> tuple[Array, Array]:
    """Scales and offsets such that RSS * scales[size] + offsets[size] ranks like `criterion`."""
    sample, sizes = problem.sample, np.arange(max_size + 1)
    n, ones, zeros = sample.observation_count, np.ones(len(sizes)), np.zeros(len(sizes))
    if criterion in ("adj_r2", "gcv"):
        null_df, exponent = n - sample.intercept, 2 if criterion == "gcv" else 1
        return (max(null_df, 1) / np.maximum(null_df - sizes, 0.5)) ** exponent, zeros
    counts = sizes + sample.intercept + (not variance)
    name = "aic" if criterion == "cp" else criterion
    penalty = compute_penalty(name, n, counts, sample.p, sizes)
    penalty = np.fmin(penalty - penalty[0], _MAX_LOG_SCALE * n)
    if variance:
        return ones, penalty * variance / problem.column_norms[-1] ** 2
    return np.exp(penalty / n), zeros
