"""The knockoff+ filter, by term, and its derandomized form."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leanfit.data.design import Design
from leanfit.data.folds import ShuffledFolds
from leanfit.errors import InputError, format_list
from leanfit.families.scorers import make_scorer
from leanfit.fitting import display
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.plot_options import AxesTarget, SingleAxes, plot_method
from leanfit.fitting.spec import FitSpec, SelectionRule
from leanfit.methods.penalized.method import PenalizedRegression
from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.threads import parallel_map
from leanfit.selection.result import TermSelection
from leanfit.solvers.knockoffs import FixedXSampler, GaussianSampler
from leanfit.solvers.least_squares import solve_least_squares
lazy from leanfit.plots.selection import plot_knockoff_statistics
lazy from leanfit.solvers.spike_and_slab import estimate_inclusion


@dataclass(frozen=True, eq=False, repr=False)
class KnockoffSelection(TermSelection):
    """`table` has each term's `statistic`, its `e_value` if derandomized, and `selected`."""

    fdr: float
    construction: str  # "fixed-X" or "model-X"
    threshold: float  # on the statistic or the e-value; infinite if nothing is selected
    draw_count: int
    aliased: list[str]

    @plot_method
    def plot(self, *, most: int = 40, ax: AxesTarget = None) -> SingleAxes:
        """Draw the largest statistics. A negative one is a term that its knockoff outscored.

        Returns
        -------
        Axes

        Examples
        --------
        >>> credit = lf.datasets.load("credit")
        >>> ax = lf.select_by_knockoffs("Balance ~ .", credit, fdr=0.25).plot()
        """
        return plot_knockoff_statistics(self.table, most=most, ax=ax)

    def describe(self) -> display.Summary:
        procedure = f"The knockoff+ filter with {self.construction} knockoffs"
        if self.draw_count > 1:
            procedure += f", combined over {self.draw_count} draws by e-values,"
        facts = [
            f"{procedure} selects {len(self.selected):,} of {len(self.table):,} terms at a false "
            f"discovery rate of {self.fdr:g}.",
            f"That rate assumes independent rows, and {self._describe_assumption()}.",
        ]
        notes = []
        if not self.selected:
            notes.append(
                f"No threshold meets the rate. The filter selects either no term or at least "
                f"1/fdr = {math.ceil(1 / self.fdr - 1e-9)}, so fewer true effects cannot be found. "
                "Raise `fdr=`, or use stability selection."
            )
        if self.draw_count == 1:
            notes.append("The selection depends on the seed; `n_draws=30` makes it steadier.")
        if self.aliased:
            names = format_list(self.aliased)
            notes.append(f"Constant, or dependent on earlier columns, so left out: {names}.")
        return self.build_summary("knockoff filter", "statistic", facts, notes)

    def _describe_assumption(self) -> str:
        if self.construction == "model-X":
            return "Gaussian predictors whose covariance is the estimated one, so it is approximate"
        if self.design.family.is_least_squares:
            return "a linear model with Gaussian errors of equal variance, or Gaussian predictors"
        return "Gaussian predictors, of any covariance"


def run_knockoff_filter(
    design: Design, fdr: float, draw_count: int, seed: int
) -> KnockoffSelection:
    if not design.source.sampling.has_independent_rows:
        raise InputError(
            "Knockoffs control the false discovery rate only for independent rows. With "
            "`cluster=` or `time_order=`, use stability selection."
        )
    rows = design.with_fixed_encoding()
    if rows.frequencies is not None:
        check_memory("The repeated rows", rows.observation_count, 4 * rows.sample.p)
        copies = np.repeat(np.arange(rows.n), rows.frequencies)
        rows = rows.with_frequencies(copies, np.ones(len(copies)))
        rows = replace(rows, copy_ids=np.arange(len(copies)))
    sample, layout = rows.sample, design.layout
    check_memory("The columns with their knockoffs", rows.n, 8 * sample.p)
    is_fixed_x = rows.n - sample.intercept >= 2 * sample.p
    columns = solve_least_squares(sample).kept if is_fixed_x else np.flatnonzero(sample.rms[:-1])
    if not len(columns):
        raise InputError("No predictor varies, so there is nothing to select.")
    sqrt_weights = np.sqrt(rows.weights / sample.total_weight)[:, None]
    centered = sample.get_centered_block(columns) * sqrt_weights
    Z, terms = _orthonormalize_terms(centered, layout.term_indices[columns])
    present, groups = np.unique(terms, return_inverse=True)
    constant = sqrt_weights[:, 0] * sample.intercept
    sampler = FixedXSampler(Z, groups, constant) if is_fixed_x else GaussianSampler(Z)
    uses_posterior = design.family.is_least_squares and not is_fixed_x and sample.rms[-1] > 0
    has_accurate_knockoffs = isinstance(sampler, GaussianSampler) and sampler.fits_tree

    def compute_statistics(rng: np.random.Generator) -> Array:
        pair = np.stack([Z.T, sampler.draw_knockoffs(rng).T])
        # A random order within each pair keeps the solver's ties from favoring the originals.
        is_swapped = rng.random(len(present)) < 0.5
        pair[:, is_swapped[groups]] = pair[::-1, is_swapped[groups]]
        differences = np.ones(len(present))
        if not (uses_posterior and has_accurate_knockoffs):
            X = pair.reshape(-1, rows.n).T / sqrt_weights
            squares = _fit_squared_coefs(rows, X, is_fixed_x, seed).reshape(2, -1)
            differences = np.subtract(*(np.sqrt(np.bincount(groups, part)) for part in squares))
        if uses_posterior and differences.any():
            pair -= (pair @ constant)[..., None] * constant
            blocks = np.stack([_orthonormalize_terms(block.T, groups)[0].T for block in pair])
            y = (rows.rows.y - sample.center[-1]) * sqrt_weights[:, 0]
            posterior = np.subtract(*estimate_inclusion(blocks, groups, y, rng))
            # The posterior alone is more powerful, but fails where the knockoffs are approximate.
            differences *= posterior if has_accurate_knockoffs else np.abs(posterior)
        differences[is_swapped] *= -1
        return np.bincount(present, differences, len(layout.terms))

    generators = np.random.default_rng(seed).spawn(draw_count)
    statistics = np.array(parallel_map(compute_statistics, generators, label="Drawing knockoffs"))
    table = pd.DataFrame({"statistic": statistics.mean(axis=0)}, list(layout.terms))
    if draw_count == 1:
        threshold = find_threshold(statistics[0], fdr)
        table["selected"] = table["statistic"] >= threshold
    else:
        table["e_value"] = np.mean([compute_e_values(row, fdr / 2) for row in statistics], axis=0)
        threshold = find_e_value_threshold(table["e_value"].to_numpy(), fdr)
        table["selected"] = table["e_value"] >= threshold
    aliased = [layout.columns[j] for j in np.setdiff1d(np.arange(sample.p), columns)]
    construction = "fixed-X" if is_fixed_x else "model-X"
    return KnockoffSelection(design, table, fdr, construction, threshold, draw_count, aliased)


def _orthonormalize_terms(X: Array, terms: Array) -> tuple[Array, Array]:
    """An orthonormal basis of each term's columns, and the term of each basis vector."""
    X = X / np.linalg.norm(X, axis=0)
    is_kept = np.ones(len(terms), bool)
    for term in np.flatnonzero(np.bincount(terms) > 1):
        block = np.flatnonzero(terms == term)
        basis, singular_values, _ = np.linalg.svd(X[:, block], full_matrices=False)
        rank = np.count_nonzero(singular_values > 1e-8)
        X[:, block[:rank]], is_kept[block[rank:]] = basis[:, :rank], False
    return X[:, is_kept], terms[is_kept]


def _fit_squared_coefs(design: Design, X: Array, is_fixed_x: bool, seed: int) -> Array:
    """The lasso's squared coefficients on the columns `X`, summed over any outputs.

    For fixed X, the choice of λ may read only the cross-products, as GCV does and folds do not.
    """
    design = design.with_columns(X, map(str, range(X.shape[1])))
    uses_gcv = is_fixed_x and design.family.is_least_squares
    method = PenalizedRegression(
        "lasso",
        alpha=(1.0,),
        family=design.family,
        n_lam=40,
        lam_min_ratio=1e-3 if uses_gcv else 1e-2,
    )
    folds = None if uses_gcv else ShuffledFolds(min(5, design.n), seed=seed)
    path = CandidatePath.solve(design, FitSpec(method, make_scorer(None, design.family), folds))
    coefs = LinearModel.from_rule(path, SelectionRule("gcv" if uses_gcv else "cv")).coefficients
    slopes = coefs.to_dense(X.shape[1])[0, 1:].reshape(X.shape[1], -1)
    return np.asarray((slopes**2).sum(axis=1))


def _count_beyond(statistics: Array) -> tuple[Array, Array, Array]:
    """Each candidate threshold t, ascending, and the numbers of statistics ≥ t and ≤ −t."""
    thresholds, ordered = np.unique(np.abs(statistics[statistics != 0])), np.sort(statistics)
    positive_counts = len(ordered) - ordered.searchsorted(thresholds)
    return thresholds, positive_counts, ordered.searchsorted(-thresholds, side="right")


def find_threshold(statistics: Array, fdr: float) -> float:
    """The least t at which (1 + #{W ≤ −t}) / #{W ≥ t} is at most `fdr`."""
    thresholds, positive_counts, negative_counts = _count_beyond(statistics)
    is_allowed = 1 + negative_counts <= fdr * positive_counts + 1e-9
    return float(thresholds[is_allowed].min(initial=np.inf))


def compute_e_values(statistics: Array, level: float) -> Array:
    """Ren and Barber's e-values, with the stop once too few terms remain to reach `level`."""
    thresholds, positive_counts, _ = _count_beyond(statistics)
    early_stop = thresholds[positive_counts < 1 / level].min(initial=np.inf)
    threshold = min(find_threshold(statistics, level), early_stop)
    negative_count = np.count_nonzero(statistics <= -threshold)
    return np.where(statistics >= threshold, len(statistics) / (1 + negative_count), 0.0)


def find_e_value_threshold(e_values: Array, fdr: float) -> float:
    """The e-BH procedure: the k largest are selected if the k-th is at least p / (fdr k)."""
    ordered = -np.sort(-e_values)
    is_allowed = ordered * fdr * np.arange(1, len(ordered) + 1) >= len(ordered) * (1 - 1e-9)
    return float(ordered[is_allowed].min(initial=np.inf))
