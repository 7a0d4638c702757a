"""Cross-validation of a method's candidates, and the arithmetic of all cross-validation."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np

from leanfit.data.design import Design
from leanfit.data.folds import CVRepeat
from leanfit.data.layout import Layout
from leanfit.errors import InputError
from leanfit.families.scorers import AreaUnderCurve, RowScorer, Scorer, SurvivalScorer
from leanfit.fitting.method import Candidates, Method, ModelSet
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map, progress_bar
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.fold_stack import FoldStack, can_stack_folds
from leanfit.solvers.sample import DataArrays, PairFactory, Sample, TrainTestPair

type FoldLosses = tuple[Array, Array]  # mean losses (folds, models) and total weights (folds,)

MIN_BLOCK_ENTRIES, MAX_BLOCK_ENTRIES = 2**15, 2**18  # linear predictors that are scored at a time
_MIN_BLOCK_MODEL_COUNT = 8
_JACKKNIFE_GROUP_COUNT = 20
MIN_THREADED_SECONDS = 1.2e-3  # shorter tasks spend their time waiting for the GIL


@dataclass(frozen=True, eq=False)
class CVScores:
    error: Array  # (models,)
    se: Array


@dataclass(frozen=True, eq=False)
class CVSplits:
    """The (training, test) pairs of a cross-validation, made as they are needed."""

    fold_counts: Sequence[int]  # of each repeat
    make_pairs: PairFactory
    # For each repeat, the sample whose parts are its test sets, if every repeat has one.
    make_samples: Callable[[], Iterator[Sample]] | None = None
    make_row_pair: Callable[[int], TrainTestPair] | None = None  # for leave-one-out
    refit_rows: Array | None = None  # a mask of the rows where its closed form does not hold

    @classmethod
    def from_parts(cls, sample: Sample) -> CVSplits:
        return cls([len(sample.parts)], sample.iterate_part_pairs, lambda: iter([sample]))


def make_splits(
    design: Design, repeats: list[CVRepeat], needs_moments: bool
) -> tuple[Sample, CVSplits]:
    """The sample of all rows, which shares its moments with the first repeat, and the splits."""

    def split_repeat(repeat: CVRepeat) -> tuple[Sample, PairFactory]:
        whole, make_pairs = design.split(repeat)
        if needs_moments:
            whole.precompute_moments()  # one pass for all folds, before threads race to make it
        return whole, make_pairs

    first = repeats[0]
    whole, make_first_pairs = split_repeat(first)

    def make_pairs() -> Iterator[TrainTestPair]:
        yield from make_first_pairs()
        for repeat in repeats[1:]:
            yield from split_repeat(repeat)[1]()

    def make_samples() -> Iterator[Sample]:
        yield whole
        for repeat in repeats[1:]:
            yield split_repeat(repeat)[0]

    def make_row_pair(row: int) -> TrainTestPair:
        return design.make_pair(first, int(first.fold_indices[row]))

    is_loo = len(repeats) == 1 and first.leaves_one_out and not design.refits_encoding
    fold_counts = [repeat.k for repeat in repeats]
    if not is_loo:
        has_parts = all(r.train_rows is None and r.k == len(whole.parts) for r in repeats)
        return whole, CVSplits(fold_counts, make_pairs, make_samples if has_parts else None)
    refit_rows = design.find_folds_lacking_levels(first)[first.fold_indices]
    return whole, CVSplits(fold_counts, make_pairs, None, make_row_pair, refit_rows)


def solve_and_score(
    method: Method, whole: Sample, layout: Layout, splits: CVSplits, scorer: Scorer
) -> tuple[Candidates, CVScores]:
    """Solve on all rows and in every fold, extending the grid while its end is still the best."""
    while True:
        start = time.perf_counter()
        full = method.solve(whole, layout)
        threaded = time.perf_counter() - start > MIN_THREADED_SECONDS
        scores = score_candidates(method, full, whole, layout, splits, scorer, threaded)
        if (extended := method.extend_grid(full, scores.error)) is None:
            notes = full.notes + method.describe_cv_optimum(full, scores.error)
            return replace(full, notes=notes), scores
        method = extended


def score_candidates[Models: ModelSet](
    method: Method[Models],
    full: Candidates[Models],
    whole: Sample,
    layout: Layout,
    splits: CVSplits,
    scorer: Scorer,
    threaded: bool,
) -> CVScores:
    def score_pair(pair: TrainTestPair, by_row: bool = False) -> FoldLosses:
        train, test = pair
        models = method.solve_fold(train, layout, full)
        if isinstance(scorer, SurvivalScorer):
            return _score_survival_pair(pair, models, scorer, by_row)
        return score_sample(test, models, scorer, by_row)

    make_row_pair = splits.make_row_pair
    if make_row_pair and (compute_residuals := method.make_loo_function(whole, layout, full)):

        def compute_losses(rows: Array) -> Array:
            residuals = compute_residuals(rows)
            losses: Array = residuals**2 if scorer.uses_moments else np.abs(residuals)
            needs_refit = np.isnan(losses).any(axis=1)
            if splits.refit_rows is not None:
                needs_refit |= splits.refit_rows[rows]
            refits = parallel_map(
                lambda row: score_pair(make_row_pair(row))[0][0],
                rows[needs_refit].tolist(),
                threaded=threaded,
            )
            losses[needs_refit] = np.reshape(refits, (len(refits), losses.shape[1]))
            return losses

        return _average_rows(compute_losses, whole.data.weights, max(1024, 8 * whole.p))

    def can_stack(sample: Sample) -> bool:
        return isinstance(full.coefs, Coefficients) and can_stack_folds(sample, len(full.coefs))

    def score_parts(sample: Sample) -> FoldLosses:
        stack = FoldStack(sample) if can_stack(sample) else None
        if stack and (slopes := method.solve_stack(stack, layout, full)) is not None:
            rss = stack.compute_test_rss(slopes, np.arange(len(slopes)))
            folds = rss / stack.part_weights[:, None], stack.part_weights
        else:
            pairs = sample.iterate_part_pairs()
            folds = _join_folds(parallel_map(score_pair, pairs, threaded=threaded))
        advance(1)
        return folds

    if (
        splits.make_samples
        and scorer.uses_moments
        and method.can_solve_stack(layout, full)
        and can_stack(whole)
    ):
        samples, count = splits.make_samples(), len(splits.fold_counts)
        with progress_bar("Cross-validating", count) as advance:
            repeats = parallel_map(score_parts, samples, threaded=threaded, total=count)
        return average_repeats(repeats)

    # The standard error of a repeat with a single fold comes from its rows.
    by_row = [count == 1 for count in splits.fold_counts for _ in range(count)]
    folds = iter(
        parallel_map(
            lambda task: score_pair(*task),
            zip(splits.make_pairs(), by_row, strict=True),
            threaded=threaded,
            label="Cross-validating",
            total=len(by_row),
        )
    )
    return average_repeats([_join_folds(islice(folds, count)) for count in splits.fold_counts])


def _join_folds(folds: Iterable[FoldLosses]) -> FoldLosses:
    losses, weights = zip(*folds, strict=True)
    return np.concatenate(losses), np.concatenate(weights)


def score_sample(
    test: Sample, models: ModelSet, scorer: Scorer, by_row: bool = False
) -> FoldLosses:
    """The losses of `test` as one fold or, with `by_row`, as `score_holdout` divides it."""
    total_weight = np.array([test.total_weight])
    if scorer.uses_moments and isinstance(models, Coefficients) and not (by_row and test.in_memory):
        return test.compute_rss(models)[None] / total_weight, total_weight
    data, rows = test.data, test.rows
    if isinstance(scorer, RowScorer) and isinstance(models, Coefficients) and not by_row:
        block_count = math.ceil(len(rows) * models.intercepts.size / _get_block_size(data))
        if 2 < block_count <= len(rows):
            blocks = [Sample.from_data(data, part) for part in np.array_split(rows, block_count)]
            losses, weights = zip(*(score_sample(b, models, scorer) for b in blocks), strict=True)
            return (np.hstack(weights) @ np.vstack(losses) / total_weight)[None], total_weight
    if by_row:
        return score_holdout(test.data, test.rows, scorer, *_predict_sample(test, models))
    return scorer.score_fold(*_predict_sample(test, models))[None], total_weight


def _get_block_size(data: DataArrays) -> int:
    """Small relative to X, as a scorer makes several temporary arrays of this size."""
    return min(max(math.prod(data.X.shape) // 16, MIN_BLOCK_ENTRIES), MAX_BLOCK_ENTRIES)


def _predict_sample(sample: Sample, models: ModelSet) -> tuple[Array, Array, Array]:
    """The response, the linear predictors with any offset, and the weights."""
    return (
        sample.data.y[sample.rows],
        _predict_eta(sample, models),
        sample.data.weights[sample.rows],
    )


def _predict_eta(sample: Sample, models: ModelSet) -> Array:
    data, rows = sample.data, sample.rows
    eta = models.predict(data.X, rows)
    if data.offset is not None:
        np.add(eta.T, data.offset[rows], out=eta.T)
    return eta


def _score_survival_pair(
    pair: TrainTestPair, models: ModelSet, scorer: SurvivalScorer, by_row: bool
) -> FoldLosses:
    train, test = pair
    y = np.concatenate([sample.data.y[sample.rows] for sample in pair])
    weights = np.concatenate([sample.data.weights[sample.rows] for sample in pair])
    rows = np.concatenate([train.rows, test.rows])
    score_models, parts = scorer.bind_split(y, weights, train.n), [models]
    if isinstance(models, Coefficients):
        count = max(2 * MIN_BLOCK_ENTRIES // len(y), min(train.p // 6, 32), _MIN_BLOCK_MODEL_COUNT)
        parts = [models.take(slice(start, start + count)) for start in range(0, len(models), count)]

    def score_part(part: ModelSet) -> tuple[Array, float]:
        if train.data is test.data:  # one product with X serves both
            return score_models(_predict_eta(Sample.from_data(train.data, rows), part))
        etas = np.hstack([np.ascontiguousarray(_predict_eta(sample, part).T) for sample in pair])
        return score_models(etas.T)

    losses, fold_weights = zip(*map(score_part, parts), strict=True)
    fold = np.hstack(losses)[None], np.array(fold_weights[:1])
    if not by_row:
        return fold
    eta = _predict_eta(test, models)
    return jackknife_holdout(fold, test.data, test.rows, scorer, eta, weights[train.n :])


def jackknife_holdout(
    fold: FoldLosses, data: DataArrays, rows: Array, scorer: Scorer, eta: Array, weights: Array
) -> FoldLosses:
    """Pseudovalues that count as folds, for a single test set whose loss is not a sum over rows."""
    units = np.unique(rows if data.units is None else data.units[rows], return_inverse=True)[1]
    count, y = min(int(units.max()) + 1, _JACKKNIFE_GROUP_COUNT), data.y[rows]
    if count < 2:
        return fold
    masks = (units % count != group for group in range(count))
    losses = np.array([scorer.score_fold(y[mask], eta[mask], weights[mask]) for mask in masks])
    if np.isnan(losses).any():
        return fold
    return fold[0] + (count - 1) * (losses.mean(axis=0) - losses), fold[1].repeat(count) / count


def score_folds(
    repeat: CVRepeat, data: DataArrays, scorer: Scorer, y: Array, eta: Array, weights: Array
) -> FoldLosses:
    """Score held-out linear predictors of shape (rows, models). `data` says how rows relate."""
    if repeat.k == 1:
        rows = repeat.test_rows[0]
        return score_holdout(data, rows, scorer, y[rows], eta[rows], weights[rows])
    losses = [scorer.score_fold(y[rows], eta[rows], weights[rows]) for rows in repeat.test_rows]
    return np.array(losses), np.array([weights[rows].sum() for rows in repeat.test_rows])


def score_holdout(
    data: DataArrays, rows: Array, scorer: Scorer, y: Array, eta: Array, weights: Array
) -> FoldLosses:
    """Divide a single test set, `rows` of `data`, into independent parts that count as folds.

    The parts are clusters, √T blocks of the T periods, or else rows.
    """
    losses = _compute_row_contributions(scorer, y, eta, weights)
    if losses is None:
        return scorer.score_fold(y, eta, weights)[None], weights.sum(keepdims=True)
    parts = np.unique(rows if data.units is None else data.units[rows], return_inverse=True)[1]
    has_single_rows = parts.max() + 1 == len(rows)
    if data.times is not None and has_single_rows:
        periods = np.unique(data.times[rows], return_inverse=True)[1]
        period_count = periods.max() + 1
        if period_count > 1:
            parts = periods * math.ceil(math.sqrt(period_count)) // period_count
    elif has_single_rows:
        if data.frequencies is not None and len(rows) > 1:
            # Shrink the deviations, so that the standard error counts observations and not rows.
            mean = weights @ losses / weights.sum()
            ratio = (len(rows) - 1) / (data.frequencies[rows].sum() - 1)
            losses = mean + (losses - mean) * math.sqrt(ratio)
        return losses, weights
    totals = np.bincount(parts, weights)
    sums = np.column_stack([np.bincount(parts, weights * column) for column in losses.T])
    return sums / totals[:, None], totals


def _compute_row_contributions(
    scorer: Scorer, y: Array, eta: Array, weights: Array
) -> Array | None:
    """Values (rows, models) whose weighted mean is the loss, and whose spread gives its error.

    For the AUC they come from DeLong's placement values.
    """
    if isinstance(scorer, RowScorer):
        return scorer.score_rows(y, eta)
    if not isinstance(scorer, AreaUnderCurve):
        return None
    parts = [
        _compute_placements(scorer, *problem, weights) for problem in scorer.split_classes(y, eta)
    ]
    return np.asarray(np.mean(parts, axis=0))


def _compute_placements(scorer: AreaUnderCurve, y: Array, eta: Array, weights: Array) -> Array:
    losses, contributions = scorer.score_fold(y, eta, weights), np.empty(eta.shape)
    event_share = weights @ y / weights.sum()
    for model, (loss, scores) in enumerate(zip(losses, eta.T, strict=True)):
        ranks = np.unique(scores, return_inverse=True)[1]
        events_below, others_below = (
            ((totals.cumsum() - totals / 2) / totals.sum())[ranks]
            for totals in (np.bincount(ranks, weights * y), np.bincount(ranks, weights * (1 - y)))
        )
        contributions[:, model] = (
            loss
            + y * (1 - others_below - loss) / event_share
            + (1 - y) * (events_below - loss) / (1 - event_share)
        )
    return contributions


def average_repeats(repeats: Sequence[FoldLosses]) -> CVScores:
    """Repeats reuse the same rows, so their standard errors are averaged and do not shrink."""
    if not all(weights.any() for _, weights in repeats):
        raise InputError(
            "No test fold has an event and another row at risk at its time, so the concordance is "
            "undefined. Use fewer folds in `cv=`, or `loss='deviance'`."
        )
    if len(repeats) == 1:
        return _average_folds(*repeats[0])
    batches = [
        [np.array(part) for part in zip(*batch, strict=True)]
        for _, batch in groupby(repeats, lambda repeat: len(repeat[1]))
    ]
    scores = [_average_folds(losses, weights) for losses, weights in batches]
    totals = np.concatenate([weights.sum(axis=1) for _, weights in batches])
    errors, ses = np.vstack([s.error for s in scores]), np.vstack([s.se for s in scores])
    return CVScores(totals @ errors / totals.sum(), totals @ ses / totals.sum())


def _average_folds(losses: Array, weights: Array) -> CVScores:
    """`cv_error` and `cv_se` from losses (..., folds, models) and weights (..., folds)."""
    error, sd = _compute_mean_and_sd(losses, weights)
    return CVScores(error, sd / np.sqrt(weights.shape[-1] - 1 or np.nan))


def _compute_mean_and_sd(losses: Array, weights: Array) -> tuple[Array, Array]:
    """Weighted, over axis -2. Deviations are scaled first, because y⁴ may overflow or underflow."""
    fractions = (weights / weights.sum(axis=-1, keepdims=True))[..., None, :]
    mean = fractions @ losses
    scale = np.abs(losses).max(axis=-2, keepdims=True) + 1e-300
    deviations = losses - mean
    deviations /= scale
    sd = scale * np.sqrt(fractions @ np.square(deviations, out=deviations))
    return mean[..., 0, :], sd[..., 0, :]


def _average_rows(
    compute_losses: Callable[[Array], Array], weights: Array, block_height: int
) -> CVScores:
    """`_average_folds` with one fold for each row, holding one block of losses at a time."""

    def summarize_block(rows: Array) -> tuple[float, Array, Array]:
        return weights[rows].sum(), *_compute_mean_and_sd(compute_losses(rows), weights[rows])

    blocks = np.array_split(np.arange(len(weights)), math.ceil(len(weights) / block_height))
    summaries = parallel_map(summarize_block, blocks, label="Leaving one out")
    totals, means, sds = map(np.array, zip(*summaries, strict=True))
    error, between_sd = _compute_mean_and_sd(means, totals)
    within_sd = np.hypot.reduce(np.sqrt(totals / totals.sum())[:, None] * sds)
    return CVScores(error, np.hypot(between_sd, within_sd) / np.sqrt(len(weights) - 1))
