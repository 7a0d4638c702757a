"""Criteria for spans on the training rows, and the search for the best span."""

from collections.abc import Callable

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.solvers.loess import LoessSurface

SpanTable = dict[str, Array]  # one value for each span

_MAX_BLOCK_SIZE = 2**21  # fitted values in memory at once
_SCAN_RATIO = 1.2
_MIN_DENOMINATOR = 1e-6  # below this, 1 - leverage has too few correct digits


def compute_criteria(surface: LoessSurface, spans: Array) -> SpanTable:
    """`df`, `rss`, `gcv` and `aicc`. A criterion is infinite if the residual df is too small."""
    n, weights = surface.n, surface.weights
    df, rss = np.empty((2, len(spans)))
    step = max(_MAX_BLOCK_SIZE // n, 1)
    for start in range(0, len(spans), step):
        part = slice(start, start + step)
        fit, leverage, _ = surface.evaluate_at(None, spans[part])
        df[part], rss[part] = leverage @ weights, (surface.y - fit) ** 2 @ weights
    with np.errstate(divide="ignore", invalid="ignore"):
        gcv = np.where(n - df > _MIN_DENOMINATOR * n, rss / n / (1 - df / n) ** 2, np.inf)
        aicc = np.where(n - df > 2, np.log(rss / n) + 1 + 2 * (df + 1) / (n - df - 2), np.inf)
    return {"df": df, "rss": rss, "gcv": gcv, "aicc": aicc}


def predict_leave_one_out(surface: LoessSurface, spans: Array) -> Array:
    """Each row's fit without that row, rows × spans; NaN where it must be refitted.

    This holds for one predictor only, since the scales of several change with the rows.
    """
    fit, leverage, _ = surface.evaluate_at(None, spans, left_out=1)
    denominators = 1 - leverage * surface.weights
    return np.asarray(
        (
            surface.y
            - (surface.y - fit) / np.where(denominators > _MIN_DENOMINATOR, denominators, np.nan)
        ).T
    )


def estimate_residual_sd(surface: LoessSurface, span: float) -> float:
    """From the RSS and its expectation when errors have variance 1 / weight; NaN if that is 0."""
    fit, leverage, variance = surface.evaluate_at(None, np.array([span]), variance=True)
    residual_df = surface.n + float((variance[0] - 2 * leverage[0]) @ surface.weights)
    rss = float((surface.y - fit[0]) ** 2 @ surface.weights)
    return (rss / residual_df) ** 0.5 if residual_df > _MIN_DENOMINATOR * surface.n else np.nan


def find_best_index(spans: Array, scores: Array) -> int:
    """The index of the minimum score; the largest span among those that tie up to rounding."""
    minimum = scores.min()
    tied = scores <= (minimum + 1e-10 * abs(minimum) if np.isfinite(minimum) else minimum)
    return int(np.where(tied, spans, 0).argmax())


def search_spans(
    score_spans: Callable[[Array], SpanTable], key: str, min_span: float, n: int
) -> SpanTable:
    """Scan from `min_span` to 1, then refine around the two lowest local minima of column `key`.

    Only the number of neighbors matters, so spans are multiples of 1/n.
    """
    low = np.ceil(min_span * n)
    steps = int(np.log(n / low) / np.log(_SCAN_RATIO)) + 2
    counts = np.unique(np.geomspace(low, n, steps).round())
    table = {"span": counts / n, **score_spans(counts / n)}
    for minimum_count in (2, 1):
        scores = np.pad(table[key], 1, constant_values=np.inf)
        minima = np.flatnonzero((scores[1:-1] <= scores[:-2]) & (scores[1:-1] <= scores[2:]))
        minima = minima[np.lexsort((-minima, table[key][minima]))][:minimum_count]
        ends = np.pad(counts, 1, mode="edge")
        added = np.setdiff1d(np.linspace(ends[minima], ends[minima + 2], 9).round(), counts)
        if len(added):
            added_table = {"span": added / n, **score_spans(added / n)}
            counts = np.append(counts, added)
            order = np.argsort(counts)
            table = {name: np.append(table[name], added_table[name])[order] for name in table}
            counts = counts[order]
    return table
