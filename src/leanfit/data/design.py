"""The Design: a model's complete rows as numbers, and how they came from the user's data."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from leanfit.data.encoding import Encoding
from leanfit.data.fold_samples import FoldEncoder, FoldSample
from leanfit.data.folds import CVRepeat, Folds
from leanfit.data.folds.base import select_labels
from leanfit.data.layout import Layout
from leanfit.data.options import DataOptions
from leanfit.data.refitting import find_folds_lacking_levels, lacks_level, refit_encoding
from leanfit.data.sampling import convert_frequencies, split_frequencies
from leanfit.data.source_info import SourceInfo
from leanfit.data.variables import WEIGHTS, Variables, has_changed
from leanfit.errors import InputError
from leanfit.families import Family
from leanfit.runtime.arrays import Array, Matrix
from leanfit.solvers.factored_matrix import expand_matrix
from leanfit.solvers.sample import DataArrays, PairFactory, Sample, TrainTestPair

MAX_EXPANDED_ENTRIES = 2**22


@dataclass(frozen=True, eq=False)
class Design:
    """The rows that are complete and have a positive weight."""

    encoding: Encoding
    source: SourceInfo
    X: Matrix
    y: Array  # (n,), or (n, columns) if the family keeps a matrix response
    weights: Array  # times any `trial_counts`
    offset: Array | None
    positions: Array  # of these rows among those given
    variables: Variables | None = None  # if the encoding may change; see `restore_variables`
    trial_counts: Array | None = None  # of a response such as cbind(successes, failures)
    copy_ids: Array | None = None  # replace `positions` as identities once frequencies are expanded
    is_resampled: bool = False  # whether these rows are a training set or a bootstrap draw

    @property
    def family(self) -> Family:
        return self.encoding.family

    @property
    def layout(self) -> Layout:
        return self.encoding.layout

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def n_dropped(self) -> int:
        return self.source.n_dropped

    @cached_property
    def clusters(self) -> Array | None:
        """Each row's cluster, numbered consecutively from 0."""
        return self._renumber_ranks("cluster", self.source.cluster_ranks)

    @cached_property
    def times(self) -> Array | None:
        """Each row's period, numbered consecutively from 0 in time order. Rows may be unsorted."""
        return self._renumber_ranks("time_order", self.source.time_ranks)

    def _renumber_ranks(self, argument: str, ranks: Array | None) -> Array | None:
        if ranks is None:
            return None
        return np.unique(select_labels(argument, ranks, self.positions), return_inverse=True)[1]

    def with_options(self, options: DataOptions, table: object = None) -> Design:
        """The same rows, under other clusters, times and so on. `table` has the named columns."""
        encoded_with = bool(self.encoding.imputation), self.encoding.min_level_count
        if (options.impute, options.min_level_count) != encoded_with:
            raise InputError(
                "`impute=` or `min_level_count=` differs from the model's own, which changes its "
                "rows or columns. Pass the data too."
            )
        if options is self.source.options and not options.sampling.has_frequency_weights:
            return self
        design = replace(self, source=self.source.with_options(options, table))
        _ = design.clusters, design.times, design.frequencies  # so that bad values raise now
        y = self.family.attach_frequencies(self.y, design.frequencies)
        return design if y is self.y else replace(design, y=y)

    @property
    def units(self) -> Array:
        """Each row's cluster, or else its identity, which its copies in a bootstrap draw share."""
        if self.clusters is not None:
            return self.clusters
        return self.positions if self.copy_ids is None else self.copy_ids

    @cached_property
    def frequencies(self) -> Array | None:
        """The weights as integers, if they are frequencies."""
        if not self.source.sampling.has_frequency_weights or not len(self.weights):
            return None
        trial_counts = 1 if self.trial_counts is None else self.trial_counts
        return convert_frequencies(self.weights / trial_counts)

    @property
    def observation_count(self) -> int:
        """The number of rows, each counted by any frequency weight."""
        return self.sample.observation_count

    def with_frequencies(self, rows: Array, frequencies: Array) -> Design:
        """These rows under the same encoding, with other frequency weights."""
        part = self.take(rows, self.encoding)
        trial_counts = 1.0 if part.trial_counts is None else part.trial_counts
        if variables := part.variables:
            variables = replace(variables, others=variables.others | {WEIGHTS: frequencies * 1.0})
        y = self.family.attach_frequencies(part.y, frequencies)
        return replace(part, y=y, weights=frequencies * trial_counts, variables=variables)

    def expand_frequencies(self, folds: Folds | None = None) -> Design:
        """The rows that `folds` divides: repeated by their frequencies, if they are independent.

        Past MAX_EXPANDED_ENTRIES, a row of the result stands for several copies.
        """
        is_divisible = self.source.sampling.has_independent_rows and self.copy_ids is None
        if self.frequencies is None or not is_divisible or (folds and not folds.splits_frequencies):
            return self
        return self._expanded

    @cached_property
    def _expanded(self) -> Design:
        assert self.frequencies is not None
        max_row_count = max(MAX_EXPANDED_ENTRIES // max(self.X.shape[1], 32), 4 * self.n)
        rows, frequencies = split_frequencies(self.frequencies, max_row_count)
        design = self.with_frequencies(rows, frequencies)
        return replace(design, copy_ids=np.arange(len(rows)), is_resampled=self.is_resampled)

    @cached_property
    def rows(self) -> DataArrays:
        y, offset = self.y, self.offset
        if self.family.is_least_squares and offset is not None:
            y, offset = (y.T - offset).T, None
        needs_summary = y.ndim > 1 and not self.family.is_least_squares
        summary = self.family.summarize_response(y) if needs_summary else None
        return DataArrays(
            self.X,
            y,
            self.weights,
            offset,
            self.trial_counts,
            summary,
            self.units,
            self.times,
            self.frequencies,
            output_shape=y.shape[1:] if self.encoding.output_names else (),
        )

    @cached_property
    def sample(self) -> Sample:
        return self._make_sample()

    def _make_sample(self, lacks_levels: bool = False) -> Sample:
        """`lacks_levels` says that it will be split into training sets of which one does."""
        sample = Sample.from_data(self.rows, intercept=self.encoding.formula.intercept)
        if not (lacks_levels or self.refits_encoding):
            return sample
        design = replace(self)  # without the cached sample, which would make a reference cycle
        design.__dict__.update(rows=self.rows)
        return FoldSample(sample, FoldEncoder(design), self.encoding)

    @property
    def refits_encoding(self) -> bool:
        """Whether each training set needs an encoding of its own."""
        return self.variables is not None and self.encoding.depends_on_rows

    def restore_variables(self) -> Variables:
        """`variables`, whose plain block is stored only in X unless it has missing values."""
        variables, encoding = self.variables, self.encoding
        assert variables is not None
        if variables.plain.shape[1] == len(encoding.plain):
            return variables
        plain = self.X[:, encoding.plain_columns]
        return replace(variables, plain=plain.toarray() if sparse.issparse(plain) else plain)

    @cached_property
    def _level_codes(self) -> list[Array]:
        if self.variables is None or not self.encoding.levels:
            return []
        return self.encoding.list_level_codes(self.variables)

    def find_folds_lacking_levels(self, repeat: CVRepeat) -> Array:
        """A mask of the folds whose training rows lack a level, and so need their own encoding."""
        is_partition = repeat.train_rows is None
        if is_partition and self._min_level_size > np.bincount(repeat.fold_indices).max():
            return np.zeros(repeat.k, bool)
        return find_folds_lacking_levels(self._level_codes, repeat)

    @cached_property
    def _min_level_size(self) -> int:
        sizes = (np.unique_counts(codes).counts.min() for codes in self._level_codes)
        return int(min(sizes, default=self.n))

    def _lacks_level(self, rows: Array) -> bool:
        return any(lacks_level(codes, rows) for codes in self._level_codes)

    def take(self, rows: Array, encoding: Encoding | None = None) -> Design:
        """These rows, repeats allowed, under the given encoding or one learnt from them alone."""
        part = Design(
            self.encoding,
            replace(self.source, checksum=None),
            self.X[rows],
            self.y[rows],
            self.weights[rows],
            None if self.offset is None else self.offset[rows],
            self.positions[rows],
            None if self.variables is None else self.variables.take(rows),
            None if self.trial_counts is None else self.trial_counts[rows],
            None if self.copy_ids is None else self.copy_ids[rows],
            is_resampled=True,
        )
        if encoding is None and (self.refits_encoding or self._lacks_level(rows)):
            encoding = refit_encoding(self.encoding, part.restore_variables())
        return part.with_encoding(encoding or self.encoding)

    def with_encoding(self, encoding: Encoding) -> Design:
        """The same rows under an encoding that was fitted to other rows."""
        design = self.encode_for_prediction(encoding)
        return self if design is self else replace(design, X=expand_matrix(design.X))

    def encode_for_prediction(self, encoding: Encoding) -> Design:
        """As `with_encoding`, but only `Coefficients.predict` may read the result's X."""
        if encoding is self.encoding or self.variables is None:
            return self
        X = encoding.build_prediction_matrix(self.restore_variables(), unseen="average")
        return self.with_matrix(X, encoding)

    def with_matrix(self, X: Matrix, encoding: Encoding) -> Design:
        """The same rows with another X, to which the checksum of a borrowed X does not apply."""
        return replace(self, encoding=encoding, source=replace(self.source, checksum=None), X=X)

    def with_columns(self, X: Matrix, names: Iterable[str]) -> Design:
        """The same rows and response, with the columns of `X` as the terms."""
        encoding = replace(self.encoding, layout=Layout.from_columns(names))
        return replace(self.with_matrix(X, encoding), variables=None)

    def drop_matrix(self) -> Design:
        """For rows that will be taken and encoded again, which saves gathering them from X."""
        return replace(self, X=self.X[:, :0], variables=self.restore_variables())

    def with_sample(self, sample: Sample) -> Design:
        """The same design, reusing the moments that `sample`, of all its rows, has taken."""
        encoding = sample.encoding if isinstance(sample, FoldSample) else self.encoding
        design = replace(self, encoding=encoding)
        design.__dict__.update(sample=sample, rows=self.rows)
        return design

    def with_fixed_encoding(self) -> Design:
        return replace(self, variables=None)

    def draw_repeats(self, folds: Folds) -> list[CVRepeat]:
        """The folds of the rows of `expand_frequencies(folds)`."""
        return folds.draw_repeats(self.expand_frequencies(folds))

    def split(self, repeat: CVRepeat) -> tuple[Sample, PairFactory]:
        """The whole sample and each fold's pair, all from one pass where that is possible."""
        if repeat.train_rows is not None:
            return self.sample, lambda: (self.make_pair(repeat, fold) for fold in range(repeat.k))
        lacks_levels = bool(self.find_folds_lacking_levels(repeat).any())
        return self._make_sample(lacks_levels).split_groups(repeat.test_rows)

    def make_pair(self, repeat: CVRepeat, fold: int) -> TrainTestPair:
        train, test = repeat.get_train_rows(fold), repeat.test_rows[fold]
        return self._make_sample(self._lacks_level(train)).make_pair(train, test)

    def require_rows(self) -> None:
        """Call before reading rows; a design of moments alone raises InputError."""

    def expand_to_input_rows(self, values: Array) -> Array:
        """One value for each row given: these rows' values, and NaN for the rest."""
        full = np.full((self.source.input_row_count, *values.shape[1:]), np.nan)
        full[self.positions] = values
        return full

    def check_unchanged(self) -> None:
        """A large X is borrowed, not copied, so later work must find it as it was."""
        before = self.source.checksum
        if before is not None and has_changed(self.X, before):
            raise InputError(
                "The data was changed in place after this model was fitted; fit again."
            )


class RowCountsMixin:
    """For a result that holds the Design it was computed from."""

    design: Design

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.design.n

    @property
    def n_dropped(self) -> int:
        """The number of rows left out for a missing value."""
        return self.design.n_dropped
