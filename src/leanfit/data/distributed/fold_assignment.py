"""Assigning a partition's rows to folds, independently of the order in which they arrive."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from leanfit.data.folds import ShuffledFolds
from leanfit.data.values import Factor, as_factor, is_missing
from leanfit.data.variables import Variables
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array

type FoldKey = tuple[int, str]  # the repeat's index, and the fold's label within it
type FoldRows = dict[FoldKey, Array]  # the row indices of each nonempty fold of one repeat

MAX_FOLDS = 100


def check_fold_count(count: int) -> None:
    if count > MAX_FOLDS:
        raise InputError(f"With Dask data, `cv=` may have {MAX_FOLDS} folds, not {count:,}.")


def assign_labeled_folds(labels: Array | Factor) -> FoldRows:
    if is_missing(labels).any():
        raise InputError("`cv=` has a missing fold label. Label every row, or drop those rows.")
    factor = as_factor(labels)
    codes = np.unique(factor.codes)
    check_fold_count(len(codes))
    return {(0, factor.levels[code]): np.flatnonzero(factor.codes == code) for code in codes}


def assign_balanced_folds(
    folds: ShuffledFolds, variables: Variables, response: str, partition_index: int
) -> list[FoldRows]:
    """Folds of equal size, from a random permutation of the rows sorted by their values."""
    row_count, order = len(variables), _sort_rows(variables, response)
    rng, repeats = np.random.default_rng([folds.seed, partition_index]), []
    for repeat in range(folds.repeats):
        fold_indices = np.empty(row_count, int)
        # The offset spreads the remainders of short partitions evenly over the folds.
        fold_indices[order] = (rng.permutation(row_count) + partition_index * row_count) % folds.k
        repeats.append(_group_rows(fold_indices, repeat))
    return repeats


def assign_hashed_folds(
    folds: ShuffledFolds, variables: Variables, response: str
) -> list[FoldRows]:
    """Folds from a hash of each row, for rows that may arrive in any partition."""
    hashes = np.zeros(len(variables), np.uint64)
    for column in _iterate_columns(variables, response):
        hashes = pd.util.hash_array(hashes ^ column)
    # Identical rows go to consecutive folds, as they would otherwise all share one.
    occurrences = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
    return _assign_by_hash(folds, hashes, occurrences)


def assign_cluster_folds(folds: ShuffledFolds, labels: Array | Factor) -> list[FoldRows]:
    """Folds from a hash of each row's cluster label, so that all partitions agree."""
    if is_missing(labels).any():
        raise InputError("`cluster=` has a missing label. Label every row, or drop those rows.")
    # As a factor, a label has one text whether this partition stores it as 1, 1.0 or "1".
    return _assign_by_hash(folds, _to_bits(as_factor(labels)), 0)


def _assign_by_hash(folds: ShuffledFolds, hashes: Array, shifts: Array | int) -> list[FoldRows]:
    salts = np.random.default_rng(folds.seed).integers(2**64, size=folds.repeats, dtype=np.uint64)
    return [
        _group_rows(((pd.util.hash_array(hashes ^ salt) + shifts) % folds.k).astype(int), repeat)
        for repeat, salt in enumerate(salts)
    ]


def _group_rows(fold_indices: Array, repeat: int) -> FoldRows:
    nonempty = np.flatnonzero(np.bincount(fold_indices))
    return {(repeat, str(fold)): np.flatnonzero(fold_indices == fold) for fold in nonempty}


def _sort_rows(variables: Variables, response: str) -> Array:
    """The order by response, with ties broken by a hash of as many other columns as needed.

    Models of one response thus share their folds, except among rows whose responses are tied.
    """
    columns = _iterate_columns(variables, response)
    primary = next(columns)
    order = np.argsort(primary)
    if np.diff(primary[order]).all():
        return order
    hashes = pd.util.hash_array(primary)
    tied = np.flatnonzero(pd.Index(hashes).duplicated(keep=False))
    for column in columns:
        values = column[tied]
        if (values == values[0]).all():
            continue
        hashes[tied] = pd.util.hash_array(hashes[tied] ^ values)
        tied = tied[pd.Index(hashes[tied]).duplicated(keep=False)]
        if not len(tied):
            break
    return np.lexsort((hashes, primary))


def _iterate_columns(variables: Variables, response: str) -> Iterator[Array]:
    """Each column as 64-bit patterns, starting with the one named `response`."""
    yield _to_bits(variables.others[response])
    for index in range(len(variables.plain_names)):
        if sparse.issparse(variables.plain):
            yield _to_bits(variables.plain[:, [index]].toarray()[:, 0])
        else:
            yield _to_bits(variables.plain[:, index])
    for name in sorted(variables.others.keys() - {response}):
        yield _to_bits(variables.others[name])


def _to_bits(column: Array | Factor) -> Array:
    if isinstance(column, Factor):  # by label, since the codes depend on the partition's levels
        labels = np.array([*column.levels, ""], object)  # the last is for the missing code, -1
        return np.asarray(pd.util.hash_array(labels)[column.codes])
    return column.view(np.uint64)
