"""Samples whose folds each get an encoding of their own, from moments that they all share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

from leanfit.data.column_map import ColumnMap, ColumnMapper
from leanfit.data.encoding import Encoding
from leanfit.data.refitting import (
    VariableTotals,
    apply_totals,
    compute_totals,
    merge_totals,
    refit_encoding,
)
from leanfit.data.variables import Variables
from leanfit.runtime.arrays import Array
from leanfit.solvers.moments import MomentForm, Moments
from leanfit.solvers.sample import DataArrays, PairFactory, Partition, Sample, TrainTestPair

type Part = tuple[Partition, int]


class EncodedRows(Protocol):
    """What the folds read of a Design."""

    @property
    def encoding(self) -> Encoding: ...
    @property
    def rows(self) -> DataArrays: ...
    @property
    def sample(self) -> Sample: ...
    def restore_variables(self) -> Variables: ...
    def drop_matrix(self) -> Self: ...
    def take(self, rows: Array, encoding: Encoding | None = None) -> Self: ...
    def with_encoding(self, encoding: Encoding) -> Self: ...
    def encode_for_prediction(self, encoding: Encoding) -> Self: ...


@dataclass(frozen=True, eq=False)
class FoldEncoder:
    design: EncodedRows

    @cached_property
    def _unencoded(self) -> EncodedRows:
        return self.design.drop_matrix()

    @property
    def variables(self) -> Variables:
        return self._unencoded.restore_variables()

    @cached_property
    def mapper(self) -> ColumnMapper | None:
        """None if each fold must take its moments from its own rows."""
        design = self.design
        if design.rows.output_shape:
            return None
        if not (design.encoding.family.is_least_squares and Sample.from_data(design.rows).is_tall):
            return None
        mapper = ColumnMapper(design.encoding, self.variables)
        return mapper if mapper.is_applicable else None

    @cached_property
    def shared_data(self) -> DataArrays:
        """The rows whose moments the folds share."""
        data = self.design.rows
        X = self.mapper.append_auxiliary_columns(data.X) if self.mapper else data.X
        return data if X is data.X else replace(data, X=X)

    def fit_encoding(self, train: Sample, totals: dict[Part, VariableTotals]) -> Encoding:
        """`totals` holds those of the parts that the folds share, and is filled in here."""
        encoding = self.design.encoding
        if encoding.adaptive:
            return refit_encoding(encoding, self.variables.take(train.rows))
        parts = []
        for partition, group in train.parts:
            if (part := totals.get((partition, group))) is None:
                part = compute_totals(encoding, self.variables.take(partition.groups[group]))
                if len(partition.groups) > 1:  # otherwise it was made for one fold only
                    totals[partition, group] = part
            parts.append(part)
        return apply_totals(encoding, merge_totals(parts))

    def make_test_sample(self, rows: Array, encoding: Encoding) -> Sample:
        test = self._unencoded.take(rows, self.design.encoding).encode_for_prediction(encoding)
        return Sample.from_data(test.rows, intercept=encoding.formula.intercept)


class FoldSample(Sample):
    """The rows of `base` under `encoding`. They are encoded only if a solver reads them."""

    def __init__(
        self,
        base: Sample,
        encoder: FoldEncoder,
        encoding: Encoding,
        totals: dict[Part, VariableTotals] | None = None,
    ) -> None:
        super().__init__(base.parts, base.intercept)
        self.base, self.encoder, self.encoding = base, encoder, encoding
        self.totals = {} if totals is None else totals
        self.p = len(encoding.layout.columns)
        self.is_tall = Sample.from_data(encoder.design.rows).is_tall
        self.observation_count, self.mean_weight = base.observation_count, base.mean_weight

    @cached_property
    def data(self) -> DataArrays:
        """Only rows outside this sample have unseen levels; they get zeros, which stay sparse."""
        design, encoding = self.encoder.design, self.encoding
        if encoding is not design.encoding:
            levels = {
                label: fit.clear_proportions() for label, fit in encoding.fitted_levels.items()
            }
            encoding = replace(encoding, fitted_levels=levels)
        return design.with_encoding(encoding).rows

    @cached_property
    def _column_map(self) -> ColumnMap | None:
        mapper = self.encoder.mapper
        return mapper.build_map(self.encoding) if mapper else None

    @cached_property
    def _mapped_moments(self) -> Moments | None:
        if self._column_map is None:
            return None
        original = self.base._merge_moments("gram")
        moments = self._column_map.transform_moments(original)
        return moments if self._column_map.is_accurate(original, moments) else None

    def _merge_moments(self, form: MomentForm) -> Moments:
        if self.encoding is self.encoder.design.encoding and self.base.p == self.p:
            return self.base._merge_moments(form)
        if self._column_map is None or self._mapped_moments is None:
            return Sample.from_data(self.data, self.rows)._merge_moments(form)
        if form == "root":
            return self._column_map.transform_moments(self.base._merge_moments(form))
        return self._mapped_moments

    @cached_property
    def joint_moments(self) -> Moments:
        if self.response_count == 1:
            return self.moments
        is_shared = self.encoding is self.encoder.design.encoding
        return (self.base if is_shared else Sample.from_data(self.data, self.rows)).joint_moments

    def make_pair(self, train_rows: Array, test_rows: Array) -> TrainTestPair:
        training = self.encoder.design.take(train_rows)
        return training.sample, self.encoder.make_test_sample(test_rows, training.encoding)

    def split_groups(self, groups: Sequence[Array]) -> tuple[Sample, PairFactory]:
        base = Sample.from_data(self.encoder.shared_data, self.rows, self.intercept)
        whole, make_pairs = base.split_groups(groups)
        sample = FoldSample(whole, self.encoder, self.encoding)
        return sample, lambda: map(sample._encode_pair, make_pairs())

    def iterate_part_pairs(self) -> Iterator[TrainTestPair]:
        return map(self._encode_pair, self.base.iterate_part_pairs())

    def _encode_pair(self, pair: TrainTestPair) -> TrainTestPair:
        train, test = pair
        encoding = self.encoder.fit_encoding(train, self.totals)
        test = self.encoder.make_test_sample(test.rows, encoding)
        return FoldSample(train, self.encoder, encoding, self.totals), test
