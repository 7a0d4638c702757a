"""A Design of moments alone, from passes over data that is never collected."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from leanfit.data import screening
from leanfit.data.building import assemble_design, resolve_formula
from leanfit.data.design import Design
from leanfit.data.distributed.alignment import is_dask_frame
from leanfit.data.distributed.encoding_fitter import EncodingFitter
from leanfit.data.distributed.fold_assignment import FoldKey, check_fold_count
from leanfit.data.distributed.partitions import PartitionData, PartitionedDataset, make_empty_table
from leanfit.data.encoding import Encoding
from leanfit.data.folds import CVRepeat, Folds, ShuffledFolds
from leanfit.data.magnitudes import check_magnitudes, measure_magnitudes
from leanfit.data.options import DataOptions
from leanfit.data.read_options import get_read_options
from leanfit.data.sampling import convert_frequencies
from leanfit.data.source_info import SourceInfo
from leanfit.data.streaming import get_unsupported_reason
from leanfit.data.values import Factor
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array, Matrix, check_memory
from leanfit.runtime.threads import worker_context
from leanfit.solvers.moments import MomentForm, Moments, compute_moments, merge_moments
from leanfit.solvers.sample import (
    MAX_GRAM_COLUMNS,
    DataArrays,
    PairFactory,
    Partition,
    Sample,
    TrainTestPair,
)

# The fold that the encoding was fitted without (None for no fold), and the fold of the rows.
type MomentKey = tuple[FoldKey | None, FoldKey]
type SamplePart = tuple[Partition, int]
type FoldParts = list[tuple[list[SamplePart], list[SamplePart]]]  # training and test, by fold
type RowFunction[T] = Callable[[Matrix, Array, Array, dict[str, Array | Factor]], T]

_MIN_ROWS_FOR_IDENTIFIER_CHECK = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class SummarizedDesign(Design):
    """The moments of Dask data. `X`, `y` and `weights` have no rows."""

    full_sample: Sample
    folds: Folds | None
    repeats: dict[CVRepeat, FoldParts]
    dataset: PartitionedDataset | None  # None after unpickling

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "dataset": None}

    @property
    def sample(self) -> Sample:
        return self.full_sample

    @property
    def n(self) -> int:
        return self.full_sample.n

    def with_sample(self, sample: Sample) -> Design:
        return self

    def draw_repeats(self, folds: Folds) -> list[CVRepeat]:
        if folds is not self.folds:
            self.require_rows()
        return list(self.repeats)

    def split(self, repeat: CVRepeat) -> tuple[Sample, PairFactory]:
        return self.sample, partial(_iterate_pairs, self.repeats[repeat], self.sample.intercept)

    def take(self, rows: Array, encoding: Encoding | None = None) -> Design:
        self.require_rows()

    def require_rows(self) -> NoReturn:
        raise InputError(
            "This needs the rows in memory, but a model fitted to Dask data keeps only their "
            "moments. Fit it to a frame in memory, or to a sample of the rows."
        )

    def reduce_rows[T](
        self,
        function: RowFunction[T],
        merge: Callable[[Sequence[T]], T],
        label_columns: Sequence[str] = (),
    ) -> T:
        """Make one more pass over the rows that were fitted, in no defined order.

        `function(X, y, weights, labels)` runs on each nonempty partition. X has the design's
        columns without the intercept, y has the offset subtracted, and `labels` holds the
        `label_columns` by name, missing values included. A Factor's codes differ between
        partitions; its levels are comparable. `merge` combines a list of results, its own too.
        """
        if self.dataset is None:
            raise InputError(
                "This needs another pass over the data, which a pickled or copied model does not "
                "keep. Fit the model again."
            )
        dataset = replace(self.dataset, folds=None, label_columns=tuple(label_columns))
        row_count, results = dataset.reduce_partitions(
            partial(_apply_row_function, function, self.encoding),
            partial(_merge_row_results, merge),
            "Reading",
        )
        _check_same_row_count(row_count, self.n)
        result: T = results[0]
        return result


def _iterate_pairs(parts: FoldParts, intercept: bool) -> Iterator[TrainTestPair]:
    return ((Sample(train, intercept), Sample(test, intercept)) for train, test in parts)


def _encode_rows(encoding: Encoding, partition: PartitionData, unseen: str = "error") -> DataArrays:
    return assemble_design(encoding, partition.variables, SourceInfo(0, 0), unseen).rows


def _apply_row_function[T](
    function: RowFunction[T], encoding: Encoding, partition: PartitionData
) -> tuple[int, list[T]]:
    """The row count, and a list of one result, or of none for an empty partition."""
    if not len(partition.variables):
        return 0, []
    rows = _encode_rows(encoding, partition)
    return len(rows.y), [function(rows.X, rows.y, rows.weights, partition.labels)]


def _merge_row_results[T](
    merge: Callable[[Sequence[T]], T], inputs: Sequence[tuple[int, list[T]]]
) -> tuple[int, list[T]]:
    results = [result for _, results in inputs for result in results]
    with worker_context():
        return sum(count for count, _ in inputs), [merge(results)] if results else []


def _check_same_row_count(actual: int, expected: int) -> None:
    if actual != expected:
        raise InputError(
            f"The data changed between passes, from {expected:,} to {actual:,} usable rows. Call "
            ".persist() on it, or write it to Parquet, and fit again."
        )


@dataclass(frozen=True, eq=False)
class _ScanResult:
    input_row_count: int
    weighted_row_count: int
    used_row_count: int
    missing_counts: Counter[str]
    moments: dict[MomentKey, Moments]
    magnitudes: Array  # see `measure_magnitudes`


def summarize_partitions(
    x: Any,
    data: Any,
    weights: Any,
    offset: Any,
    intercept: bool,
    folds: Folds | None,
    inner_folds: Folds | None,
    options: DataOptions,
) -> Design:
    """Without `folds`, `inner_folds` splits the rows, for a method with an inner CV."""
    if reason := get_unsupported_reason(options, folds):
        raise InputError(reason)
    sampling = options.sampling
    table, y = (data, None) if isinstance(x, str) else (x, data)
    if not isinstance(x, str) and (y is None or isinstance(y, str)):
        raise InputError("Pass a formula and then its data, or X and y.")
    if is_dask_frame(table) and table.ndim == 1:
        table = table.to_frame(name=table.name if isinstance(table.name, str) else "x0")
    row_arguments = (weights, offset, *(folds.columns if folds else ()), *sampling.columns)
    formula = resolve_formula(x, make_empty_table(table), row_arguments, intercept, offset)
    _check_column_count(len(formula.terms))
    fold_spec, group_count = folds or inner_folds, 1
    if isinstance(fold_spec, ShuffledFolds):
        check_fold_count(fold_spec.k)
        if fold_spec.groups is None:
            fold_spec = replace(fold_spec, groups=sampling.cluster)
        group_count = fold_spec.k * fold_spec.repeats
    offset = None if isinstance(offset, str) else offset  # a named offset is in the formula
    arguments = {"y": y, "weights": weights, "offset": offset}
    dataset = PartitionedDataset(formula, table, arguments, fold_spec)
    encoding, fold_encodings = EncodingFitter(dataset).fit_encodings(per_fold=folds is not None)
    if encoding.response_names:
        raise InputError("Dask data takes one response. Fit several to a frame in memory.")
    p = len(encoding.layout.columns)
    _check_column_count(p)
    check_memory("The partitions' moments", 16 * group_count, p, p)

    has_frequencies = sampling.has_frequency_weights

    def scan_dataset(form: MomentForm) -> _ScanResult:
        scan_partition = partial(_scan_partition, encoding, fold_encodings, form, has_frequencies)
        return dataset.reduce_partitions(scan_partition, _merge_scan_results, "Reading")

    result = scan_dataset("gram")
    if result.input_row_count and not result.weighted_row_count:
        raise InputError("Every weight is zero.")
    notes = screening.check_dropped_rows(
        formula,
        result.missing_counts,
        result.weighted_row_count,
        result.used_row_count,
        "For data in memory, `impute=True` keeps the rows with missing predictors.",
    )
    check_magnitudes(result.magnitudes, encoding.layout.columns, formula.response)
    keys = sorted(result.moments, key=str)
    groups = Partition(None, (), {"gram": [result.moments[key] for key in keys]}, has_frequencies)
    parts = {key: (groups, index) for index, key in enumerate(keys)}
    first_repeat = [parts[None, fold] for held_out, fold in keys if not held_out and fold[0] == 0]
    full_sample = Sample(first_repeat, formula.intercept)
    repeats = _build_repeats(parts, fold_spec) if folds and fold_spec else {}
    training_samples = (
        Sample(train, formula.intercept) for repeat in repeats.values() for train, _ in repeat
    )
    if not (
        full_sample.is_well_conditioned and all(s.is_well_conditioned for s in training_samples)
    ):
        qr_result = scan_dataset("root")
        _check_same_row_count(qr_result.used_row_count, result.used_row_count)
        groups.known["root"] = [qr_result.moments[key] for key in keys]
    empty = np.zeros(0)
    source = SourceInfo(
        result.input_row_count,
        result.weighted_row_count - result.used_row_count,
        notes,
        weights if weights is None or isinstance(weights, str) else empty,
        None if offset is None else empty,
        read_options=get_read_options(getattr(table, "_meta", None), encoding),
        options=options,
    )
    return SummarizedDesign(
        encoding,
        source,
        X=np.zeros((0, p)),
        y=empty,
        weights=empty,
        offset=None,
        positions=np.zeros(0, int),
        full_sample=full_sample,
        folds=folds,
        repeats=repeats,
        dataset=replace(dataset),  # without the cached task graph
    )


def _check_column_count(count: int) -> None:
    if count > MAX_GRAM_COLUMNS:
        raise InputError(
            f"Dask data needs a p × p matrix, so it may have {MAX_GRAM_COLUMNS:,} columns, not "
            f"{count:,}. Load it into memory, or use fewer columns."
        )


def _build_repeats(parts: dict[MomentKey, SamplePart], folds: Folds) -> dict[CVRepeat, FoldParts]:
    repeats = {}
    for repeat in sorted({fold[0] for _, fold in parts}):
        keys = sorted({fold for _, fold in parts if fold[0] == repeat})
        # The hashes of a few clusters may leave folds empty.
        if len(keys) < (folds.k if isinstance(folds, ShuffledFolds) and not folds.groups else 2):
            raise InputError(f"`cv=` specifies {folds}, but the rows fill only {len(keys)}.")
        fold_parts = []
        for test in keys:
            held_out = test if (test, test) in parts else None
            train = [parts[held_out, fold] for fold in keys if fold != test]
            fold_parts.append((train, [parts[held_out, test]]))
        repeats[CVRepeat(np.zeros(0, int), len(keys))] = fold_parts
    return repeats


@np.errstate(over="ignore", invalid="ignore")  # `check_magnitudes` reports it afterwards
def _scan_partition(
    encoding: Encoding,
    fold_encodings: dict[FoldKey, Encoding],
    form: MomentForm,
    has_frequencies: bool,
    partition: PartitionData,
) -> _ScanResult:
    row_count = len(partition.variables)
    if partition.index == 0 and row_count >= _MIN_ROWS_FOR_IDENTIFIER_CHECK:
        screening.check_identifiers(encoding.formula, partition.variables)
    moments: dict[MomentKey, Moments] = {}
    magnitudes = np.zeros(len(encoding.layout.columns) + 3)

    def add_moments(rows: DataArrays, held_out: FoldKey | None, repeat: int) -> None:
        folds = partition.folds[repeat]
        results = compute_moments(rows.X, rows.y, rows.weights, list(folds.values()), form)
        moments.update(zip([(held_out, fold) for fold in folds], results, strict=True))

    if row_count:
        rows = _encode_rows(encoding, partition)
        magnitudes = measure_magnitudes(rows)
        if has_frequencies:
            convert_frequencies(rows.weights)
        for repeat in range(len(partition.folds)):
            add_moments(rows, None, repeat)
        for held_out, fold_encoding in fold_encodings.items():
            add_moments(_encode_rows(fold_encoding, partition, "average"), held_out, held_out[0])
    return _ScanResult(
        partition.input_row_count,
        partition.weighted_row_count,
        row_count,
        Counter(partition.missing_counts),
        moments,
        magnitudes,
    )


@np.errstate(over="ignore", invalid="ignore")
def _merge_scan_results(results: Sequence[_ScanResult]) -> _ScanResult:
    keys = {key for result in results for key in result.moments}
    check_fold_count(len({fold for _, fold in keys if fold[0] == 0}))
    with worker_context():
        moments = {
            key: merge_moments([result.moments[key] for result in results if key in result.moments])
            for key in keys
        }
    return _ScanResult(
        sum(result.input_row_count for result in results),
        sum(result.weighted_row_count for result in results),
        sum(result.used_row_count for result in results),
        sum((result.missing_counts for result in results), Counter()),
        moments,
        np.max([result.magnitudes for result in results], axis=0),
    )
