"""Complementary-pairs stability selection (Shah and Samworth, 2013), by term."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from leanfit.data.design import Design
from leanfit.data.folds import ShuffledFolds
from leanfit.data.layout import Layout
from leanfit.errors import InputError
from leanfit.fitting import display
from leanfit.fitting.plot_options import AxesTarget, SingleAxes, plot_method
from leanfit.methods.penalized.method import PenalizedRegression
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.selection.result import TermSelection
from leanfit.solvers.homotopy import find_entry_orders
from leanfit.solvers.sample import Sample
lazy from leanfit.plots.selection import plot_stability_paths
lazy from leanfit.solvers.grouped.basis import compute_group_norms

LAM_STEP = 0.93  # the ratio of consecutive λ values
MAX_LAM_COUNT = 128  # which reaches 1e-4 of λmax
# Up to these sizes, following all the paths together costs less than a solver call for each.
MAX_HOMOTOPY_Q, MAX_HOMOTOPY_ROWS = 80, 2000


@dataclass(frozen=True, eq=False, repr=False)
class StabilitySelection(TermSelection):
    """`table` has each term's selection `frequency`, and `selected`."""

    paths: pd.DataFrame  # by j and term: the share of subsamples with it among the first j terms
    q: int
    threshold: float
    bound: float  # on the expected number of false selections
    pair_count: int

    @plot_method
    def plot(self, *, most: int = 12, ax: AxesTarget = None) -> SingleAxes:
        """Draw the stability paths, and name the most stable terms.

        Returns
        -------
        Axes

        Examples
        --------
        >>> credit = lf.datasets.load("credit")
        >>> ax = lf.select_stable_terms("Balance ~ .", credit, n_pairs=20).plot()
        """
        return plot_stability_paths(self.paths, self.threshold, most=most, ax=ax)

    def describe(self) -> display.Summary:
        sampling = self.design.source.sampling
        units = "rows" if sampling.time_order is None else "blocks of time"
        units = units if sampling.cluster is None else "clusters"
        facts = [
            f"The lasso picked at most q = {self.q} of {len(self.table):,} terms on each of "
            f"{2 * self.pair_count} halves of the {units}. {len(self.selected):,} were picked on "
            f"at least {self.threshold:.0%} of them.",
            f"At most {self.bound:.3g} false terms are expected among those. The bound assumes "
            "that the noise terms are exchangeable, with unimodal selection frequencies.",
        ]
        notes = []
        if len(self.selected) >= 0.8 * self.q and self.q < len(self.table):
            notes.append("About q terms are stable, so there may be more; raise `max_false=`.")
        return self.build_summary("stability selection", "frequency", facts, notes)


def compute_false_selection_bound(
    term_count: int, q: Array | int, threshold: Array | float, pair_count: int
) -> Array:
    """The bound on the expected number of false terms: the unimodal one wherever it applies."""
    theta, step = np.divide(q, term_count), 1 / (2 * pair_count)
    threshold = np.asarray(threshold)
    with np.errstate(divide="ignore"):
        unimodal = np.where(
            threshold <= 0.75,
            1 / (2 * (2 * threshold - 1 - step)),
            4 * (1 - threshold + step) / (1 + 2 * step),
        )
    min_threshold = 0.5 + np.maximum(np.minimum(theta**2, step + 0.75 * theta**2), 1.5 * step)
    applies = (theta <= 3**-0.5) & (threshold > min_threshold)
    factor = np.where(applies, unimodal, 1 / (2 * threshold - 1))
    return np.asarray(np.minimum(factor * theta * q, term_count))


def choose_q_and_threshold(
    term_count: int, q: int | None, threshold: float | None, max_false: float, pair_count: int
) -> tuple[int, float]:
    """Fill in whichever is not given, so that the bound is at most `max_false`."""

    def find_max_q(threshold: float) -> int:
        sizes = np.arange(1, term_count + 1)
        bounds = compute_false_selection_bound(term_count, sizes, threshold, pair_count)
        return int(sizes[bounds <= max_false].max(initial=1))

    if q is None:
        # Few terms take a higher threshold, or q would leave no room for the true ones.
        default = min(max(find_max_q(0.75), 10), find_max_q(0.9))
        q = default if threshold is None else find_max_q(threshold)
    q = min(q, term_count)
    if threshold is not None:
        return q, threshold
    thresholds = np.arange(pair_count + 1, 2 * pair_count + 1) / (2 * pair_count)
    allowed = compute_false_selection_bound(term_count, q, thresholds, pair_count) <= max_false
    if not allowed.any():
        raise InputError(
            f"No threshold keeps the expected number of false terms within {max_false:g} when "
            f"{q} of {term_count} terms are picked. Lower `q=`, or raise `max_false=`."
        )
    return q, float(thresholds[allowed].min())


def run_stability_selection(
    design: Design,
    method: PenalizedRegression,
    q: int | None,
    threshold: float | None,
    max_false: float,
    pair_count: int,
    seed: int,
) -> StabilitySelection:
    layout = design.layout
    if not (term_count := len(layout.terms)):
        raise InputError("The model has no predictors, so there is nothing to select.")
    folds = ShuffledFolds(2, pair_count, seed=seed)
    rows = _group_periods(design.with_fixed_encoding()).expand_frequencies(folds)
    sample = Sample.from_data(rows.rows, intercept=design.sample.intercept)
    distinct_count = count_distinct_terms(Sample.from_data(rows.rows), layout)
    q, threshold = choose_q_and_threshold(distinct_count, q, threshold, max_false, pair_count)
    halves = [half for repeat in folds.draw_repeats(rows) for half in repeat.test_rows]
    counts = np.zeros((q, term_count))
    for terms in find_entry_terms(method, sample, layout, halves, q):
        counts[np.arange(len(terms)), terms] += 1
    shares = counts.cumsum(axis=0) / len(halves)
    paths = pd.DataFrame(shares, pd.RangeIndex(1, q + 1, name="terms"), list(layout.terms))
    columns = {"frequency": shares[-1], "selected": shares[-1] >= threshold - 1e-12}
    bound = float(compute_false_selection_bound(distinct_count, q, threshold, pair_count))
    table = pd.DataFrame(columns, paths.columns)
    return StabilitySelection(design, table, paths, q, threshold, bound, pair_count)


def count_distinct_terms(sample: Sample, layout: Layout) -> int:
    """The p of the bound, at least 1: constant terms and duplicates never compete for a rank.

    Columns that are equal up to shift, scale and sign have equal absolute random projections.
    """
    directions = np.random.default_rng(0).standard_normal((sample.n, 2))
    directions -= directions.mean(axis=0)
    rms = sample.rms[: sample.p]
    varying = np.flatnonzero(rms)
    projections = np.abs(sample.data.X.T @ directions)[varying] / rms[varying, None]
    signatures = defaultdict(list)
    for term, projection in zip(layout.term_indices[varying], projections.round(5), strict=True):
        signatures[term].extend(projection.tolist())
    return max(len({tuple(signature) for signature in signatures.values()}), 1)


def find_entry_terms(
    method: PenalizedRegression, sample: Sample, layout: Layout, halves: list[Array], q: int
) -> list[Array]:
    """The first `q` terms of each half, in their order of entry."""
    data = sample.data
    is_plain_lasso = method.family.is_least_squares and len(layout.terms) == sample.p
    is_small = q <= MAX_HOMOTOPY_Q and sample.n <= MAX_HOMOTOPY_ROWS and not sparse.issparse(data.X)
    if is_plain_lasso and is_small and sample.intercept:
        weights = np.zeros((len(halves), sample.n))
        for row, half in zip(weights, halves, strict=True):
            row[half] = data.weights[half] / data.weights[half].sum()
        scales = np.where(sample.rms > 0, sample.rms, np.inf)
        X = sample.get_centered_block(np.arange(sample.p))
        X /= scales[:-1]
        y = (data.y - sample.center[-1]) / scales[-1]
        return find_entry_orders(X, y, weights, q, LAM_STEP ** (MAX_LAM_COUNT - 1))

    def find_terms(half: Array, lam_count: int) -> tuple[Array, int]:
        subsample = Sample.from_data(data, half, sample.intercept)
        return _find_first_terms(method, subsample, layout, q, lam_count)

    first, lam_count = find_terms(halves[0], 16)  # which shows how long a grid the others need
    others = parallel_map(
        lambda half: find_terms(half, lam_count + lam_count // 8 + 2)[0],
        halves[1:],
        threaded=sample.n * sample.p > 50_000,
        label="Subsampling",
    )
    return [first, *others]


def _find_first_terms(
    method: PenalizedRegression, sample: Sample, layout: Layout, q: int, lam_count: int
) -> tuple[Array, int]:
    """The first `q` terms to enter the path, or as many as do, and the grid length they need.

    Terms that enter between the same two λ values are ordered by their standardized size.
    """
    while True:
        lam_count = min(lam_count, MAX_LAM_COUNT)
        grid = replace(method, n_lam=lam_count, lam_min_ratio=LAM_STEP ** (lam_count - 1))
        coefs = grid.solve(sample, layout).coefs.drop_zero_columns()
        entries = coefs.is_nonzero.argmax(axis=0)
        slopes = coefs.slopes[entries, np.arange(len(entries))]
        norms = np.linalg.norm(slopes, axis=1) if coefs.output_shape else np.abs(slopes)
        sizes = norms * sample.rms[coefs.support]
        if groups := method.get_column_groups(layout):
            group_norms, ranks = compute_group_norms(sample, groups.indices, coefs)
            labels = groups.indices[coefs.support]
            sizes = group_norms[entries, labels] / np.sqrt(ranks[labels])
        order = np.lexsort((-sizes, entries))
        terms = layout.term_indices[coefs.support[order]]
        firsts = np.sort(np.unique(terms, return_index=True)[1])[:q]
        if len(firsts) == q or len(coefs) < lam_count or lam_count == MAX_LAM_COUNT:
            return terms[firsts], int(entries[order[firsts]].max(initial=0)) + 1
        lam_count += lam_count // 2


def _group_periods(design: Design) -> Design:
    """Under a time order without clusters, blocks of √T consecutive periods act as clusters."""
    source = design.source
    if (ranks := source.time_ranks) is None:
        return design
    blocks = ranks // math.ceil(math.sqrt(np.nanmax(ranks) + 1))
    clusters = blocks if source.cluster_ranks is None else source.cluster_ranks
    return replace(design, source=replace(source, cluster_ranks=clusters, time_ranks=None))
