"""The solvers' view of a set of rows: the rows themselves, or only their moments.

A Sample is a union of groups of rows. The folds of a cross-validation are the groups of one
Partition, so one pass over the data serves the full fit and every training set.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from leanfit.errors import InputError
from leanfit.runtime.arrays import EPS, Array, Matrix, check_memory
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.solvers.blocks import gather_block
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.moments import (
    GRAM_RCOND,
    MomentForm,
    Moments,
    compute_cholesky,
    compute_gram_rss,
    compute_moments,
    compute_r_factor,
    compute_sd,
    merge_moments,
)

MAX_GRAM_COLUMNS = 4000
_MAX_GROUPS = 24


@dataclass(frozen=True, eq=False)
class DataArrays:
    """Finite data in memory, shared by all its Samples. Nothing may write to it."""

    X: Matrix  # (n, p), without an intercept column
    y: Array  # (n[, columns])
    weights: Array  # positive, as the user gave them, times any `trial_counts`
    offset: Array | None = None
    trial_counts: Array | None = None
    y_summary: Array | None = None  # (n,), which stands for a two-dimensional y in the moments
    units: Array | None = None  # rows with the same value are dependent, and share a fold
    times: Array | None = None
    frequencies: Array | None = None  # the number of observations in each row, if not 1
    output_shape: tuple[int, ...] = ()  # of one row's linear predictor
    _memo: dict[str, Any] = field(default_factory=dict, repr=False, init=False)

    @property
    def response_count(self) -> int:
        """The number of columns of y that the moments hold."""
        return self.y.shape[1] if self.y.ndim == 2 and self.y_summary is None else 1

    def memoize[T](self, key: str, compute: Callable[[], T]) -> T:
        """Cache a computation on all of X, which every fold can share."""
        if key not in self._memo:
            with self._memo.setdefault(f"{key} lock", threading.Lock()):
                if key not in self._memo:  # or else another thread has just computed it
                    self._memo[key] = compute()
        result: T = self._memo[key]
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_memo": {}}


class ResponseStatistics(NamedTuple):
    centers: Array
    rms: Array


class Partition:
    """Disjoint groups of rows. Without `data`, only their moments are available."""

    def __init__(
        self,
        data: DataArrays | None,
        groups: Sequence[Array] = (),
        known: dict[MomentForm, list[Moments]] | None = None,
        has_frequency_weights: bool = False,  # read only without `data`
    ) -> None:
        self.data, self.groups, self.known = data, groups, known or {}
        self.has_frequency_weights = has_frequency_weights

    @cached_property
    def weights(self) -> list[float]:
        """Each group's total weight, for rows in memory."""
        return [self.data.weights[rows].sum() for rows in self.groups] if self.data else []

    @cached_property
    def joint_moments(self) -> list[Moments]:
        """Gram moments with every response. The other moments have only the first."""
        data = self.data
        if data is None or data.response_count == 1:
            return self.get_moments("gram")
        width = data.X.shape[1] + data.response_count
        check_memory("The cross-products", 2 * len(self.groups) + 2, width, width)
        return compute_moments(data.X, data.y, data.weights, self.groups, "gram")

    def get_moments(self, form: MomentForm) -> list[Moments]:
        if form not in self.known:
            if self.data is None:
                self.known[form] = [_factor_gram_moments(moments) for moments in self.known["gram"]]
            elif form == "gram" and self.data.response_count > 1:
                p = self.data.X.shape[1]
                self.known[form] = [joint.select_response(p, 0) for joint in self.joint_moments]
            elif form == "diagonal" and "gram" in self.known:
                self.known[form] = [moments.to_diagonal() for moments in self.known["gram"]]
            else:
                X, weights = self.data.X, self.data.weights
                y = self.data.y if self.data.y_summary is None else self.data.y_summary
                y = y if y.ndim == 1 else y[:, 0]
                if form != "diagonal":
                    block_rows = min(len(y), X.shape[1]) if form == "root" else X.shape[1]
                    check_memory("The cross-products", len(self.groups) + 2, block_rows, X.shape[1])
                self.known[form] = compute_moments(X, y, weights, self.groups, form, may_pack=True)
        return self.known[form]


def _factor_gram_moments(moments: Moments) -> Moments:
    """An R factor from the Gram matrix alone; eigenvalues at rounding level are set to 0."""
    norms = np.sqrt(np.diag(moments.square))
    divisors = np.where(norms > 0, norms, 1)
    values, vectors = run_interruptibly(
        np.linalg.eigh, moments.square / np.outer(divisors, divisors)
    )
    values[values < 16 * EPS * len(values)] = 0
    factor = compute_r_factor(np.sqrt(values)[:, None] * vectors.T * norms)
    return Moments(moments.n, moments.total_weight, moments.mean, factor, "root")


class Sample:
    """Weights are as given, not rescaled. In vectors and matrices of length p + 1, y is last."""

    def __init__(self, parts: Sequence[tuple[Partition, int]], intercept: bool = True) -> None:
        self.parts, self.intercept = parts, intercept
        self.in_memory = parts[0][0].data is not None
        self.cached_spectrum: Any = None  # the last ridge spectrum and its key, for reuse

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "cached_spectrum": None}

    @classmethod
    def from_data(
        cls, data: DataArrays, rows: Array | None = None, intercept: bool = True
    ) -> Sample:
        rows = np.arange(len(data.y)) if rows is None else rows
        return cls([(Partition(data, [rows]), 0)], intercept)

    @property
    def data(self) -> DataArrays:
        """All the rows, of which this sample has `rows`."""
        data = self.parts[0][0].data
        if data is None:
            raise InputError("This needs the rows in memory, and only their moments were kept.")
        return data

    @cached_property
    def rows(self) -> Array:
        """Ascending row indices in `data`."""
        groups = [partition.groups[group] for partition, group in self.parts]
        return groups[0] if len(groups) == 1 else np.sort(np.concatenate(groups), kind="stable")

    @cached_property
    def n(self) -> int:
        if not self.in_memory:
            return self.moments.n
        return sum(len(partition.groups[group]) for partition, group in self.parts)

    @cached_property
    def observation_count(self) -> int:
        """The n of statistical formulas: the rows, each counted by any frequency weight."""
        if not self.in_memory:
            return round(self.total_weight) if self.parts[0][0].has_frequency_weights else self.n
        frequencies = self.data.frequencies
        return self.n if frequencies is None else int(frequencies[self.rows].sum())

    @cached_property
    def mean_weight(self) -> float:
        """The mean weight of an observation, trials aside. Likelihoods are divided by it."""
        total = self.total_weight
        if self.in_memory and (trial_counts := self.data.trial_counts) is not None:
            total = float((self.data.weights / trial_counts)[self.rows].sum())
        return total / self.observation_count

    @cached_property
    def p(self) -> int:
        return self.data.X.shape[1] if self.in_memory else len(self.moments.mean) - 1

    @cached_property
    def total_weight(self) -> float:
        if not self.in_memory:
            return self.moments.total_weight
        return float(sum(partition.weights[group] for partition, group in self.parts))

    @cached_property
    def is_tall(self) -> bool:
        """Whether solving from the Gram matrix is cheaper than from the rows."""
        if not self.in_memory:
            return True
        X = self.data.X
        return self.p < min(X.shape[0], 256 if sparse.issparse(X) else MAX_GRAM_COLUMNS + 1)

    def _merge_moments(self, form: MomentForm) -> Moments:
        return merge_moments(
            [partition.get_moments(form)[group] for partition, group in self.parts]
        )

    @cached_property
    def moments(self) -> Moments:
        return self._merge_moments("gram")

    @property
    def output_shape(self) -> tuple[int, ...]:
        data = self.parts[0][0].data
        return () if data is None else data.output_shape

    @property
    def response_count(self) -> int:
        data = self.parts[0][0].data
        return 1 if data is None else data.response_count

    @cached_property
    def joint_moments(self) -> Moments:
        """As `moments`, with every response after the columns."""
        if self.response_count == 1:
            return self.moments
        return merge_moments([partition.joint_moments[group] for partition, group in self.parts])

    @cached_property
    def responses(self) -> ResponseStatistics:
        """Each output's `center` and `rms`."""
        if not self.output_shape:
            return ResponseStatistics(self.center[-1:], self.rms[-1:])
        data = DataArrays(self.data.y, np.zeros(len(self.data.y)), self.data.weights)
        responses = Sample.from_data(data, self.rows, self.intercept)
        return ResponseStatistics(responses.center[:-1], responses.rms[:-1])

    def split_responses(self) -> Iterator[Sample]:
        """A sample for each response, which reuses the moments if the data is tall."""
        for index, y in enumerate(self.data.y.T):
            partition = Partition(replace(self.data, y=y, output_shape=()), [self.rows])
            if self.is_tall:
                partition.known["gram"] = [self.joint_moments.select_response(self.p, index)]
            yield Sample([(partition, 0)], self.intercept)

    def precompute_moments(self) -> None:
        """Call before reading `mean` or `rms` if `gram` will be needed: one pass gives all."""
        if self.is_tall and not self._has_packed_parts:
            self.moments  # noqa: B018

    @property
    def _has_packed_parts(self) -> bool:
        """If so, a merged Gram matrix is too large to keep without need."""
        moments = self.parts[0][0].known.get("gram")
        return moments is not None and moments[0].is_packed

    @cached_property
    def _marginal_moments(self) -> Moments:
        has_gram = "gram" in self.parts[0][0].known and not self._has_packed_parts
        if has_gram or (self.is_tall and self.p < 64):
            return self.moments
        return self._merge_moments("diagonal")

    @property
    def mean(self) -> Array:
        """Weighted means."""
        return self._marginal_moments.mean

    @cached_property
    def center(self) -> Array:
        """What is subtracted from each column: its mean, or zero without an intercept."""
        return self.mean if self.intercept else np.zeros(self.p + 1)

    @cached_property
    def sd(self) -> Array:
        """Weighted sd about the mean; exactly 0 for a column that varies only by rounding."""
        moments = self._marginal_moments
        squares = moments.square if moments.square.ndim == 1 else moments.square.diagonal()
        return compute_sd(squares, moments.total_weight, moments.mean)

    @cached_property
    def rms(self) -> Array:
        """Root mean square about `center`. A column where this is 0 has no effect on the fit."""
        return self.sd if self.intercept else np.hypot(self.sd, self.mean)

    @cached_property
    def gram(self) -> Array:
        """Weighted cross-products of [X y] about `center`."""
        return self.moments.compute_gram(self.intercept)

    def compute_scaled_gram(self, columns: Array, factors: Array) -> tuple[Array, Array]:
        """Z'Z and Z'y, where Z is these ascending columns times their factors."""
        if self._has_packed_parts and "moments" not in self.__dict__:
            gram = self._merge_moments("gram").compute_gram(self.intercept)
        else:
            gram = self.gram
        block = gram[:-1, :-1] if len(columns) == self.p else gram[np.ix_(columns, columns)]
        block = np.multiply(block, factors, order="C")
        block *= factors[:, None]
        return block, gram[columns, -1] * factors

    @cached_property
    def r_factor(self) -> Array:
        """R with R'R = `gram`, as accurate as the R of a QR factorization of the rows.

        It has at most p + 1 rows, and is upper triangular if it has that many. Columns whose `rms`
        is 0 are exactly zero.
        """
        may_use_gram = self.is_tall or self.p <= MAX_GRAM_COLUMNS  # the latter for sparse data
        if may_use_gram and self.n > self.p + 1 and (factor := self._try_cholesky()) is not None:
            return factor
        moments = self._merge_moments("root")
        factor = moments.square * (self.sd > 0)
        if not self.intercept:
            factor = np.vstack([factor, np.sqrt(moments.total_weight) * moments.mean])
        is_triangular = len(factor) == self.p + 1 and linalg.bandwidth(factor)[0] == 0
        return factor if is_triangular or len(factor) <= self.p else compute_r_factor(factor)

    @property
    def is_well_conditioned(self) -> bool:
        """Whether `r_factor` can come from the Gram matrix, with no second pass over the rows."""
        return self.n > self.p + 1 and self._try_cholesky() is not None

    def _try_cholesky(self) -> Array | None:
        """The Gram matrix's Cholesky factor, or None if it is too ill-conditioned."""
        gram = self.gram  # first, so that the same pass gives `rms`
        factor, min_eigenvalue = compute_cholesky(gram, self.rms * math.sqrt(self.total_weight))
        return factor if min_eigenvalue > GRAM_RCOND else None

    def get_centered_block(self, columns: Array, part: slice | Array = slice(None)) -> Array:
        """A dense copy of `columns` of X minus `center`, for the rows `part` of this sample."""
        X, rows = self.data.X, self.rows[part]
        if sparse.issparse(X):
            return np.asarray(X[:, columns][rows].toarray() - self.center[columns])
        block = gather_block(X, rows, columns)
        block -= self.center[columns]
        return block

    def select_columns(self, columns: Array) -> Sample:
        """The same rows, with a copy of only these columns."""
        subset = replace(self.data, X=self.data.X[:, columns])
        return Sample.from_data(subset, self.rows, self.intercept)

    def make_pair(self, train_rows: Array, test_rows: Array) -> TrainTestPair:
        """The rows are indices in `data`."""
        data, intercept = self.data, self.intercept
        return Sample.from_data(data, train_rows, intercept), Sample.from_data(
            data, test_rows, intercept
        )

    def split_groups(self, groups: Sequence[Array]) -> tuple[Sample, PairFactory]:
        """`make_group_pairs` for groups that divide this sample's rows."""
        return make_group_pairs(Partition(self.data, groups), len(groups), self.intercept)

    def iterate_part_pairs(self) -> Iterator[TrainTestPair]:
        for left_out, part in enumerate(self.parts):
            rest = [*self.parts[:left_out], *self.parts[left_out + 1 :]]
            yield Sample(rest, self.intercept), Sample([part], self.intercept)

    def add_intercepts(self, slopes: Array, support: Array) -> Coefficients:
        """Least-squares intercepts for slopes in original units."""
        return Coefficients(self.center[-1] - slopes @ self.center[support], slopes, support)

    def compute_linear_predictor(self, coefs: Coefficients) -> Array:
        eta = coefs.predict(self.data.X, self.rows)
        if self.data.offset is not None:
            np.add(eta.T, self.data.offset[self.rows], out=eta.T)
        return eta

    def compute_rss(self, coefs: Coefficients) -> Array:
        """Each model's weighted sum of squared residuals on these rows; never negative."""
        has_gram = all("gram" in partition.known for partition, _ in self.parts)
        if not self.in_memory or (has_gram and self.n > len(coefs.support)):
            # If most columns are used, zero padding costs less than copying a submatrix.
            moments, count = self.joint_moments, self.response_count
            gram, mean, support = moments.square, moments.mean, coefs.support
            columns: Array | slice = slice(None)
            if 2 * len(support) <= self.p:
                columns = np.concatenate([support, self.p + np.arange(count)])
                gram, mean = gram[columns[:, None], columns], mean[columns]
            contrasts = np.zeros((*coefs.intercepts.shape, len(mean)))
            positions = slice(len(support)) if len(support) + count == len(mean) else support
            contrasts[..., positions] = coefs.slopes.swapaxes(1, -1)
            contrasts[..., -count:] = -np.eye(count)
            contrasts = contrasts.reshape(-1, len(mean))
            mean_term = moments.total_weight * (contrasts @ mean + coefs.intercepts.ravel()) ** 2
            rss, is_accurate = compute_gram_rss(gram, contrasts, mean_term)
            if is_accurate:
                return np.asarray(rss.reshape(len(coefs), count).sum(axis=1))
            if not self.in_memory:
                factor = self._merge_moments("root").square[:, columns]
                return ((factor @ contrasts.T) ** 2).sum(axis=0) + mean_term
        rss = np.zeros(coefs.intercepts.size)
        block_rows = max(2**20 // len(rss), 1024)
        for start in range(0, self.n, block_rows):
            rows = self.rows[start : start + block_rows]
            residuals = coefs.predict(self.data.X, rows)
            residuals -= self.data.y[rows, None]
            rss += self.data.weights[rows] @ np.square(residuals, out=residuals).reshape(
                len(rows), -1
            )
        return rss.reshape(len(coefs), -1).sum(axis=1)


TrainTestPair = tuple[Sample, Sample]  # training and test
PairFactory = Callable[[], Iterator[TrainTestPair]]


def make_group_pairs(
    partition: Partition, count: int, intercept: bool
) -> tuple[Sample, PairFactory]:
    """The sample of all `count` groups, and a (training, test) pair for each group left out."""
    if count > _MAX_GROUPS and partition.data is not None:
        return _make_batched_pairs(partition.data, partition.groups, intercept)
    parts = [(partition, group) for group in range(count)]
    full_sample = Sample(parts, intercept)
    return full_sample, full_sample.iterate_part_pairs


def _make_batched_pairs(
    data: DataArrays, groups: Sequence[Array], intercept: bool
) -> tuple[Sample, PairFactory]:
    """Store moments for a few batches of groups, and rescan only the test group's batch."""
    batches = [part.tolist() for part in np.array_split(np.arange(len(groups)), _MAX_GROUPS // 2)]
    coarse = Partition(data, [np.sort(np.concatenate([groups[g] for g in b])) for b in batches])
    parts = [(coarse, index) for index in range(len(batches))]

    def iterate_pairs() -> Iterator[TrainTestPair]:
        for index, batch in enumerate(batches):
            for group in batch:
                rest = np.setdiff1d(coarse.groups[index], groups[group], assume_unique=True)
                train = [*parts[:index], *parts[index + 1 :], (Partition(data, [rest]), 0)]
                yield Sample(train, intercept), Sample.from_data(data, groups[group], intercept)

    return Sample(parts, intercept), iterate_pairs
