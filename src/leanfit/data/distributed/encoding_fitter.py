"""Fitting an Encoding to Dask data, for all rows and for each training fold.

The transforms run on the driver, on zero rows. One that requests an unknown statistic is suspended.
One pass then computes all pending statistics, by fold, and the transforms run again.
"""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from leanfit.data import screening
from leanfit.data.building import fit_encoding
from leanfit.data.distributed.fold_assignment import FoldKey, check_fold_count
from leanfit.data.distributed.partitions import PartitionData, PartitionedDataset
from leanfit.data.distributed.summaries import HistogramSummary, QuadratureSummary, to_sortable_bits
from leanfit.data.encoding import Encoding, get_encoded_terms
from leanfit.data.evaluation import evaluate_variables
from leanfit.data.formulas.expressions import Expression, Scope
from leanfit.data.formulas.parser import Formula, get_labels
from leanfit.data.formulas.transforms import ColumnStatistics
from leanfit.data.layout import Layout
from leanfit.data.levels import FittedLevels
from leanfit.data.values import Factor, as_numbers
from leanfit.data.variables import WEIGHTS
from leanfit.errors import CellError, InputError
from leanfit.families import GAUSSIAN
from leanfit.runtime.arrays import Array
from leanfit.solvers.sample import MAX_GRAM_COLUMNS

type Summary = QuadratureSummary | HistogramSummary
# The longest list of levels, the row count of each level, and its weight in each fold.
type LevelCounts = tuple[tuple[str, ...], Counter[str], dict[FoldKey, Counter[str]]]


@dataclass(frozen=True)
class StatisticRequest:
    label: str
    state: str  # as JSON: the state of the preceding transforms in the expression
    summary: Summary | None  # None requests a factor's levels


class _Suspend(BaseException):
    """Aborts an expression at a transform. On a worker it carries the transform's argument."""


@dataclass
class _ArgumentScope(Scope):
    def make_statistics(self, expression: Expression, values: Any) -> ColumnStatistics:
        raise _Suspend(values)


@dataclass
class _RequestScope(Scope):
    fitter: EncodingFitter = field(kw_only=True)
    held_out_fold: FoldKey | None = None

    def make_statistics(self, expression: Expression, values: Any) -> ColumnStatistics:
        state = json.dumps(self.state[expression.text])
        return _DistributedStatistics(
            partial(self.fitter.get_summary, expression.text, state, self.held_out_fold)
        )


class _DistributedStatistics(ColumnStatistics):
    def __init__(self, get_summary: Callable[[Summary], Any]) -> None:
        self.get_summary = get_summary

    @property
    def values(self) -> Array:  # type: ignore[override]
        raise InputError("cr() and cc() need the rows in memory; use ns() or bs().")

    def compute_quadrature(self, degree: int) -> tuple[Array, Array]:
        _, _, nodes, weights = self.get_summary(QuadratureSummary(max(degree + 1, 2)))
        return nodes, weights

    def range(self) -> tuple[float, float]:
        minimum, maximum, _, _ = self.get_summary(QuadratureSummary(2))
        return float(minimum), float(maximum)

    def compute_quantiles(
        self, probabilities: Any, low: float = -np.inf, high: float = np.inf
    ) -> list[float]:
        shift, keys, counts = self.get_summary(HistogramSummary(low, high))
        positions = np.asarray(probabilities) * (counts.sum() - 1)
        ranks = np.concatenate([np.floor(positions), np.ceil(positions)]).astype(np.int64)
        while True:
            cumulative_counts = np.cumsum(counts)
            bin_indices = cumulative_counts.searchsorted(ranks, "right")
            if not shift:
                lower, upper = np.split(to_sortable_bits(keys[bin_indices]).view(float), 2)
                result: list[float] = (lower + (upper - lower) * (positions % 1)).tolist()
                return result
            # Refine the bins that contain the ranks, and make the ranks relative to those bins.
            bins, parent_shift = keys[bin_indices], shift
            ranks_in_bin = ranks - (cumulative_counts - counts)[bin_indices]
            parent_bins = tuple(np.unique(bins).tolist())
            shift, keys, counts = self.get_summary(HistogramSummary(low, high, shift, parent_bins))
            first_children = (keys >> (parent_shift - shift)).searchsorted(bins)
            ranks = ranks_in_bin + (np.cumsum(counts) - counts)[first_children]


@dataclass
class EncodingFitter:
    dataset: PartitionedDataset
    results: dict[StatisticRequest, Any] = field(default_factory=dict)
    pending: set[StatisticRequest] = field(default_factory=set)

    def get_summary(
        self, label: str, state: str, held_out_fold: FoldKey | None, summary: Summary
    ) -> Any:
        request = StatisticRequest(label, state, summary)
        if request not in self.results:
            self.pending.add(request)
            raise _Suspend
        repeat = 0 if held_out_fold is None else held_out_fold[0]
        by_fold = self.results[request]
        summaries = [by_fold[f] for f in sorted(by_fold) if f[0] == repeat and f != held_out_fold]
        if not summaries:
            raise InputError("The data has no complete rows with a positive weight.")
        return summary.merge(summaries)

    def _evaluate_labels(
        self, jobs: list[tuple[str, dict[str, Any], FoldKey | None]]
    ) -> dict[str, Any]:
        """Evaluate each label, adding to its state, with as many passes as that takes."""
        formula, empty_variables = self.dataset.formula, self.dataset.empty_variables
        while True:
            values = {}
            for label, state, held_out_fold in jobs:
                scope = partial(_RequestScope, fitter=self, held_out_fold=held_out_fold)
                with contextlib.suppress(_Suspend):
                    values[label] = value = evaluate_variables(
                        formula, [label], empty_variables, state, scope
                    )[label]
                    levels = StatisticRequest(label, json.dumps(state.get(label, [])), None)
                    if isinstance(value, Factor) and not value.is_logical and held_out_fold is None:
                        self.pending |= {levels} - self.results.keys()
                        values[label] = value, self.results.get(levels)
            if not self.pending:
                return values
            requests, self.pending = list(self.pending), set()
            summarize_partition = partial(_summarize_partition, formula, requests)
            self.results |= self.dataset.reduce_partitions(
                summarize_partition, _merge_results, "Fitting the encoding"
            )

    def fit_encodings(self, per_fold: bool) -> tuple[Encoding, dict[FoldKey, Encoding]]:
        formula, empty_variables = self.dataset.formula, self.dataset.empty_variables
        plain = tuple(empty_variables.plain_names)
        state: dict[str, Any] = {}
        labels = get_labels(get_encoded_terms(formula, plain))
        other_labels = [
            label for label in (*formula.offsets, formula.response) if label in formula.computed
        ]
        values = self._evaluate_labels([(label, state, None) for label in labels + other_labels])
        levels = {
            label: self._order_levels(label, *values[label])
            for label in labels
            if isinstance(values[label], tuple)
        }
        weights = {label: values[label][1][2] for label in levels}
        fitted = {label: _fit_levels(levels[label], weights[label], None) for label in levels}
        template = Encoding(
            formula, plain, Layout.from_columns(()), levels, state, fitted_levels=fitted
        )
        encoding = fit_encoding(formula, empty_variables, GAUSSIAN, template=template, state=state)
        if not per_fold:
            return encoding, {}
        fold_levels = {
            fold: {label: _fit_levels(levels[label], weights[label], fold) for label in levels}
            for fold in next(iter(weights.values()), ())
        }
        folds = {
            fold
            for fold, found in fold_levels.items()
            if any(found[label].names != levels[label] for label in levels)
        }
        if encoding.adaptive:
            folds |= {
                fold for key, result in self.results.items() if key.summary for fold in result
            }
        states = {fold: encoding.get_shared_state() for fold in sorted(folds)}
        self._evaluate_labels(
            [
                (label, fold_state, fold)
                for fold, fold_state in states.items()
                for label in encoding.adaptive
            ]
        )
        return encoding, {
            fold: replace(encoding, state=fold_state, fitted_levels=fold_levels.get(fold, fitted))
            for fold, fold_state in states.items()
        }

    def _order_levels(
        self, label: str, empty_factor: Factor, result: LevelCounts
    ) -> tuple[str, ...]:
        """In the order of a partition that lists them all, or else sorted."""
        (order, counts, _), formula = result, self.dataset.formula
        factor = replace(empty_factor, codes=np.arange(len(counts)), levels=tuple(counts))
        sources = [
            self.dataset.empty_variables.others[name]
            for name in formula.get_source_columns([label])
        ]
        is_text = any(isinstance(source, Factor) and not source.declared for source in sources)
        if label not in formula.computed:
            try:
                screening.check_factor(
                    factor, label in formula.implicit, np.array(list(counts.values()))
                )
            except CellError as error:
                raise InputError(str(error).replace("{row}", "a row")) from None
        if not counts:
            raise InputError("The data has no complete rows with a positive weight.")
        if counts.keys() <= set(order):
            return tuple(level for level in order if level in counts)
        is_numeric = not (is_text or np.isnan(factor.parse_levels()).any())
        return tuple(sorted(counts, key=float if is_numeric else str))


def _fit_levels(
    names: tuple[str, ...], weights: dict[FoldKey, Counter[str]], held_out_fold: FoldKey | None
) -> FittedLevels:
    repeat = 0 if held_out_fold is None else held_out_fold[0]
    folds = [fold for fold in sorted(weights) if fold[0] == repeat and fold != held_out_fold]
    totals = np.array([sum(weights[fold][name] for fold in folds) for name in names], float)
    return FittedLevels(names).refit(totals, totals, 0)


def _count_levels(factor: Factor, rows: Array | slice, weights: Array | None) -> Counter[str]:
    totals = np.bincount(
        factor.codes[rows], None if weights is None else weights[rows], len(factor.levels)
    )
    return +Counter(dict(zip(factor.levels, totals.tolist(), strict=True)))


def _summarize_partition(
    formula: Formula, requests: list[StatisticRequest], partition: PartitionData
) -> dict[StatisticRequest, Any]:
    groups = {fold: rows for repeat in partition.folds for fold, rows in repeat.items()}
    results: dict[StatisticRequest, Any] = {}
    for request in requests:
        label, state, summary = request.label, request.state, request.summary
        states = {label: json.loads(state)}
        try:
            value = evaluate_variables(
                formula, [label], partition.variables, states, _ArgumentScope
            )[label]
        except _Suspend as suspension:
            value = suspension.args[0]
        if summary:
            is_present = ~np.isnan(value)
            results[request] = {
                fold: summary.summarize(value[present_rows])
                for fold, rows in groups.items()
                if len(present_rows := rows[is_present[rows]])
            }
        elif len(partition.variables):
            weights = as_numbers(partition.variables.others.get(WEIGHTS))
            by_fold = {
                f: _count_levels(value, rows, weights) for f, rows in groups.items() if len(rows)
            }
            results[request] = value.levels, _count_levels(value, slice(None), None), by_fold
        else:
            results[request] = (), Counter(), {}
    return _merge_results([results])


def _merge_results(
    partition_results: Sequence[dict[StatisticRequest, Any]],
) -> dict[StatisticRequest, Any]:
    merged: dict[StatisticRequest, Any] = {}
    for request in partition_results[0]:
        results = [result[request] for result in partition_results]
        if request.summary:
            folds = sorted({fold for result in results for fold in result})
            check_fold_count(sum(fold[0] == 0 for fold in folds))
            merged[request] = {
                fold: request.summary.merge([result[fold] for result in results if fold in result])
                for fold in folds
            }
            continue
        counts: Counter[str] = sum((result[1] for result in results), Counter())
        if len(counts) > MAX_GRAM_COLUMNS:
            raise InputError(
                f"{request.label} has over {MAX_GRAM_COLUMNS:,} distinct levels, like names or "
                f"identifiers. Leave it out with '- {request.label}' in the formula."
            )
        weights: dict[FoldKey, Counter[str]] = {}
        for result in results:
            for fold, fold_weights in result[2].items():
                weights.setdefault(fold, Counter()).update(fold_weights)
        check_fold_count(sum(fold[0] == 0 for fold in weights))
        merged[request] = max((result[0] for result in results), key=len), counts, weights
    return merged
