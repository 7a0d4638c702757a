"""Refit a model in every fold, by the fastest algorithm that matches a plain loop."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from leanfit.data.design import Design
from leanfit.data.fold_matrices import build_fold_matrices, can_build_fold_matrices
from leanfit.data.folds import CVRepeat
from leanfit.families.scorers import PartialDeviance, Scorer, SurvivalScorer
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.model import Model
from leanfit.fitting.scoring import MIN_THREADED_SECONDS, make_splits
from leanfit.methods.least_squares import LeastSquares
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.least_squares import compute_loo_residuals
from leanfit.solvers.reweighted import BatchRidgeSolver, can_batch

_BATCH_ENTRY_COUNT = 2**19
_MIN_THREADED_ROWS = 5000  # transforms of fewer rows spend their time holding the GIL


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    eta: Array  # (repeats, rows[, outputs]): while held out; NaN if a row never was
    full_losses: Array  # the loss on all rows of each fold's fit, repeat after repeat
    # For survival times, which are scored with the training rows. Each fold has its loss and
    # weight, and the held-out deviance of its fit and of the null model.
    split_scores: Array


def predict_held_out(
    model: Model, design: Design, repeats: list[CVRepeat], scorer: Scorer, weights: Array
) -> HeldOutPredictions:
    """`design` has the model's rows as `repeats` divides them. `weights` are for scoring only."""
    lacks_levels = np.concatenate([design.find_folds_lacking_levels(r) for r in repeats])
    is_invariant = design.refits_encoding and _is_invariant_to_encoding(model)
    fixed = design.with_fixed_encoding() if is_invariant else design
    starts = np.cumsum([0] + [repeat.k for repeat in repeats])
    result = HeldOutPredictions(
        np.full((len(repeats), design.n, *design.sample.output_shape), np.nan),
        np.full(starts[-1], np.nan),
        np.empty((starts[-1], 4)),
    )
    score_all_rows = partial(scorer.score_fold, design.y, weights=weights)
    if len(repeats) > 1 or not repeats[0].leaves_one_out or fixed.refits_encoding:
        _fill_in_batches(model, fixed, repeats, result, score_all_rows)
    elif scorer.uses_moments and weights is design.weights and design.y.ndim == 1:
        _fill_in_closed_form(model, fixed, repeats[0], result)
    result.full_losses[lacks_levels] = np.nan
    design = design if lacks_levels.any() else fixed

    pending = np.flatnonzero(np.isnan(result.full_losses))
    repeat_indices = starts.searchsorted(pending, "right") - 1

    def fill_fold(task: tuple[np.intp, np.intp, Callable[[], Design]]) -> None:
        index, repeat_index, make_training_design = task
        eta = model.refit_on_design(make_training_design()).predict_design(design)
        test_rows = repeats[repeat_index].test_rows[index - starts[repeat_index]]
        result.eta[repeat_index, test_rows] = eta[test_rows]
        result.full_losses[index] = score_all_rows(eta[:, None])[0]
        if isinstance(scorer, SurvivalScorer):
            train_rows = repeats[repeat_index].get_train_rows(index - starts[repeat_index])
            rows = np.append(train_rows, test_rows)
            result.split_scores[index] = _score_split(
                scorer, design.y[rows], eta[rows], weights[rows], len(train_rows)
            )

    shares_moments = design.variables is None or not design.encoding.adaptive
    if len(pending) == starts[-1] and shares_moments and _can_refit_on_sample(model, design):
        splits = make_splits(design, repeats, design.family.is_least_squares)[1]
        factories = (partial(design.with_sample, train) for train, _ in splits.make_pairs())
    else:
        factories = (
            partial(design.take, repeats[repeat_index].get_train_rows(index - starts[repeat_index]))
            for index, repeat_index in zip(pending, repeat_indices, strict=True)
        )
    tasks = zip(pending, repeat_indices, factories, strict=False)
    map_adaptively(fill_fold, tasks, len(pending), "Cross-validating")
    return result


def _score_split(
    scorer: SurvivalScorer, y: Array, eta: Array, weights: Array, train_count: int
) -> list[float]:
    losses, weight = scorer.score_split(y, eta[:, None], weights, train_count)
    etas = np.column_stack([eta, np.zeros(len(eta))])
    deviances, total = PartialDeviance(scorer.family).score_split(y, etas, weights, train_count)
    return [losses[0], weight, *(deviances * total)]


def map_adaptively[T, R](
    function: Callable[[T], R], tasks: Iterator[T], count: int, label: str
) -> list[R]:
    """Map over similar tasks; the first, run alone, shows whether threads are worth their cost."""
    if not count:
        return []
    start = time.perf_counter()
    first = function(next(tasks))
    threaded = time.perf_counter() - start > MIN_THREADED_SECONDS
    return [first, *parallel_map(function, tasks, threaded=threaded, label=label, total=count - 1)]


def make_batch_solver(model: Model, design: Design) -> BatchRidgeSolver | None:
    """The solver that refits this model many times at once, if it is a small ridge or OLS fit."""
    if not (isinstance(model, LinearModel) and model.can_refit_on_sample(design)):
        return None
    if design.y.ndim > 1 or not (design.family.is_least_squares and can_batch(design.sample)):
        return None
    get_diagonal = partial(model.spec.restrict_to_rule().method.get_ridge_diagonal, design.layout)
    if get_diagonal(np.ones(1), design.sample.sd[None]) is None:
        return None
    return BatchRidgeSolver(design.sample, get_diagonal)


def _can_refit_on_sample(model: Model, design: Design) -> bool:
    """A training Sample has its own encoding, but its parts would become any inner folds."""
    if not isinstance(model, LinearModel) or model.spec.method.has_inner_cv:
        return False
    return model.can_refit_on_sample(
        design if model.tunes_encoding else design.with_fixed_encoding()
    )


def _is_invariant_to_encoding(model: Model) -> bool:
    """Full-rank least squares depends only on the span of its columns."""
    return (
        isinstance(model, LinearModel)
        and isinstance(model.spec.method, LeastSquares)
        and not model.spec.method.is_selective
        and model.encoding.span_is_fixed
        and len(model.columns) == len(model.design.layout.columns)
    )


def _fill_in_closed_form(
    model: Model, design: Design, repeat: CVRepeat, result: HeldOutPredictions
) -> None:
    """Least squares without row i has the RSS of all rows plus w r (r − e), where r is the row's
    leave-one-out residual and e its ordinary one.
    """
    if not (isinstance(model, LinearModel) and isinstance(model.spec.method, LeastSquares)):
        return
    if not model.can_refit_on_sample(design):
        return
    loo_residuals = compute_loo_residuals(design.sample, model.path.candidates.plan)
    residuals = design.y - model.predict_design(design)
    rss = design.weights @ residuals**2 + design.weights * loo_residuals * (
        loo_residuals - residuals
    )
    result.eta[0] = design.y - loo_residuals
    result.full_losses[repeat.fold_indices] = rss / design.sample.total_weight


def _fill_in_batches(
    model: Model,
    design: Design,
    repeats: list[CVRepeat],
    result: HeldOutPredictions,
    score_all_rows: Callable[[Array], Array],
) -> None:
    k, p, is_stacked = repeats[0].k, design.X.shape[1], design.refits_encoding
    fold_size = design.n * (p + 2) if is_stacked else design.n
    is_uniform = all(repeat.k == k and repeat.train_rows is None for repeat in repeats)
    if (
        not is_uniform
        or k * fold_size > 2**23
        or (is_stacked and not can_build_fold_matrices(design))
    ):
        return
    is_tuned = isinstance(model, LinearModel) and model.tunes_encoding
    fixed = design.with_fixed_encoding() if is_stacked and not is_tuned else design
    solver = make_batch_solver(model, fixed)
    # The solver drops the constant columns, which may vary under another fold's transforms.
    if solver is None or (is_stacked and not solver.sample.sd[:-1].all()):
        return
    batch_size = max(_BATCH_ENTRY_COUNT // (k * max(fold_size, (p + 2) ** 2)), 1)

    def fill_batch(start: int) -> None:
        fold_indices = np.array([r.fold_indices for r in repeats[start : start + batch_size]])
        is_training = (fold_indices[:, None] != np.arange(k)[:, None]).reshape(-1, design.n)
        if is_stacked:
            with np.errstate(all="ignore"):  # a fold that is not finite is refitted, and says why
                matrices = build_fold_matrices(design, is_training)
                coefs = solver.solve_batch(is_training.astype(float), matrices)
                eta = coefs[:, 0] + np.einsum("fij,fj->if", matrices, coefs[:, 1:])
        else:
            coefs = solver.solve_batch(is_training.astype(float))
            eta = Coefficients(coefs[:, 0], coefs[:, 1:], np.arange(p)).predict(design.X)
        if design.offset is not None:
            eta += design.offset[:, None]
        result.full_losses[start * k : start * k + len(coefs)] = score_all_rows(eta)
        model_indices = fold_indices + k * np.arange(len(fold_indices))[:, None]
        result.eta[start : start + batch_size] = eta[np.arange(design.n), model_indices]

    threaded = not is_stacked or design.n > _MIN_THREADED_ROWS
    starts = range(0, len(repeats), batch_size)
    parallel_map(fill_batch, starts, threaded=threaded, label="Cross-validating")
