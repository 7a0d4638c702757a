"""The input of a subset search (`SubsetProblem`) and its output (`SubsetModels`)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import EPS, Array
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.least_squares import compute_rounding_noise
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.householder import TIE_ROUNDING, ScaledColumns


@dataclass(frozen=True, eq=False)
class TermStructure:
    """The grouping, hierarchy and forcing constraints that define the feasible models."""

    term_indices: Array  # each column's term; a term's columns enter together
    parents: Mapping[int, Sequence[int]]  # the terms that each term requires, transitively
    order: Sequence[int]  # forced terms, then the rest in tie-breaking order; parents come first
    forced_count: int


class Terms(NamedTuple):
    """A `TermStructure` for kernels, renumbered in its order."""

    term_indices: Array
    starts: Array  # term t has the columns from starts[t] up to starts[t + 1]
    parent_starts: Array  # the same, into `parents`
    parents: Array
    max_width: int


@dataclass(frozen=True, eq=False)
class SubsetModels:
    coefs: Coefficients
    members: Array  # booleans, models by `coefs.support`
    losses: Array  # the RSS or the deviance
    bounds: Array | None = None  # lower bounds on the loss for each size, after a timeout
    is_separated: Array | None = None  # whether each model's likelihood has no maximum
    unidentified: Sequence[int] = ()  # columns that cancel from the likelihood, given earlier ones

    @cached_property
    def sizes(self) -> Array:
        return self.members.sum(axis=1)

    def take(self, rows: Array) -> SubsetModels:
        bounds, is_separated = (
            None if values is None else values[rows] for values in (self.bounds, self.is_separated)
        )
        arrays = self.members[rows], self.losses[rows], bounds, is_separated
        return SubsetModels(self.coefs.take(rows), *arrays, self.unidentified)


class SubsetProblem:
    """Only columns that are `usable` (default: those that vary) take part."""

    def __init__(
        self, sample: Sample, structure: TermStructure, usable: Array | None = None
    ) -> None:
        r_factor, term_ranks = sample.r_factor, np.array(structure.order, np.intp).argsort()
        term_indices = term_ranks[structure.term_indices]
        usable_columns = (sample.rms[:-1] if usable is None else usable).nonzero()[0]
        self.sample, self.structure = sample, structure
        self.sample_columns = usable_columns[term_indices[usable_columns].argsort(kind="stable")]

        term_indices = term_indices[self.sample_columns]
        starts = term_indices.searchsorted(np.arange(len(term_ranks) + 1))
        parent_starts, parents = np.zeros(len(starts), np.intp), term_ranks[:0]
        if any(structure.parents.values()):
            groups = [structure.parents.get(term, ()) for term in structure.order]
            parent_starts[1:] = list(accumulate(map(len, groups)))
            parents = term_ranks[list(chain.from_iterable(groups))]
        max_width = int((starts[1:] - starts[:-1])[structure.forced_count :].max(initial=0))
        self.terms = Terms(term_indices, starts, parent_starts, parents, max_width)
        self.p, self.forced_size = len(term_indices), int(starts[structure.forced_count])

        count = self.p + 1
        values, noise = np.empty((count, len(r_factor))), np.empty((2, count))
        self.column_norms = np.empty(count)
        max_noise = _scale_columns(
            np.ascontiguousarray(r_factor), self.sample_columns, math.sqrt(sample.total_weight),
            sample.rms, sample.center, compute_rounding_noise(sample), values, noise,
            self.column_norms,
        )  # fmt: skip
        max_rank, rss_floor = sample.n - sample.intercept, (TIE_ROUNDING + noise[1, -1] / 8) ** 2
        self.columns = ScaledColumns(
            values, False, noise, float(max_noise), int(max_rank), float(rss_floor)
        )

    def compute_thresholds(self) -> Array:
        """A unit column is dependent if its residual norm is within its own rounding noise plus
        what other columns can pass on.
        """
        own_noise, propagated_noise = self.columns.noise[:, :-1]
        return np.asarray(own_noise + propagated_noise.max(initial=0))

    def is_feasible(self, model_columns: Array) -> Array:
        """Whether each row of `model_columns` consists of whole terms with all their parents."""
        terms, widths = self.terms, np.diff(self.terms.starts)
        model, position = np.nonzero(model_columns >= 0)
        counts = np.zeros((len(model_columns), len(widths)), np.intp)
        np.add.at(counts, (model, terms.term_indices[model_columns[model, position]]), 1)
        children = np.repeat(np.arange(len(widths)), np.diff(terms.parent_starts))
        is_incomplete, is_present = counts < widths, counts > 0
        lacks_parent = is_present[:, children] & is_incomplete[:, terms.parents]
        return ~((is_present & is_incomplete).any(axis=1) | lacks_parent.any(axis=1))

    def build_models(
        self, model_columns: Array, slopes: Array, rss: Array, bounds: Array | None = None
    ) -> SubsetModels:
        """Convert to the sample's indices and units. Rows of `model_columns` are padded with -1."""
        is_used = np.zeros(self.p + 1, bool)
        is_used[model_columns] = True
        support = np.sort(self.sample_columns[is_used[:-1]])
        shape = len(rss), len(support)
        dense, members = np.zeros(shape), np.zeros(shape, bool)
        positions = support.searchsorted(self.sample_columns)
        _scatter_slopes(model_columns, slopes, positions, self.column_norms, dense, members)
        y_square = float(self.column_norms[-1]) ** 2
        bounds = None if bounds is None else bounds * y_square
        coefs = self.sample.add_intercepts(dense, support)
        return SubsetModels(coefs, members, rss * y_square, bounds)


@non_allocating_kernel
def _scale_columns(
    r_factor: Array, columns: Array, root_weight: float, rms: Array, center: Array,
    rounding_noise: Array, values: Array, noise: Array, norms: Array,
) -> float:  # fmt: skip
    """Fill the last three arrays for `columns` and then y; return the columns' largest noise."""
    max_noise = 0.0
    for i in range(len(values)):
        j = columns[i] if i < len(columns) else len(rms) - 1
        norm = norms[i] = root_weight * rms[j] if rms[j] else 1.0
        noise[0, i] = rounding_noise[j] / norm
        noise[1, i] = 4 * EPS * root_weight * abs(center[j]) / norm
        if i < len(columns) and noise[0, i] > max_noise:
            max_noise = noise[0, i]
        for k in range(len(r_factor)):
            values[i, k] = r_factor[k, j] / norm
    return max_noise


@non_allocating_kernel
def _scatter_slopes(
    model_columns: Array, slopes: Array, positions: Array, norms: Array, dense: Array,
    members: Array,
) -> None:  # fmt: skip
    for model in range(len(dense)):
        for slot in range(model_columns.shape[1]):
            j = model_columns[model, slot]
            if j >= 0:
                dense[model, positions[j]] = slopes[model, slot] * (norms[-1] / norms[j])
                members[model, positions[j]] = True
