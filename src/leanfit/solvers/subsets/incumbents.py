"""The best models found so far. Ties go to the model with the lower column indices."""

from typing import NamedTuple

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel, small_subroutine, subroutine
from leanfit.solvers.subsets.householder import (
    QRWorkspace,
    ScaledColumns,
    compute_rss,
    get_tie_tolerance,
)

UNKNOWN_RSS = -1.0


class Incumbents(NamedTuple):
    rss: Array  # (sizes, nbest), best first; infinite where there is no model yet
    members: Array  # (sizes, nbest, largest size): ascending column indices, padded with -1

    @classmethod
    def create_empty(cls, max_size: int, nbest: int) -> Incumbents:
        shape = (max_size + 1, nbest)
        return cls(np.full(shape, np.inf), np.full((*shape, max_size), -1))

    def copy(self) -> Incumbents:
        return Incumbents(self.rss.copy(), self.members.copy())


@small_subroutine
def compare_members(model: Array, members: Array, size: int, rank: int) -> int:
    """Compare `model` lexicographically with the incumbent at `rank`; negative if it is first."""
    for i in range(size):
        if model[i] != members[size, rank, i]:
            result: int = model[i] - members[size, rank, i]
            return result
    return 0


@subroutine
def update_incumbents(
    columns: ScaledColumns, qr: QRWorkspace, incumbents: Incumbents, model_columns: Array,
    size: int, rss: float,
) -> float:  # fmt: skip
    """Insert the model `model_columns[:size]` if it is among the best of its size.

    Returns `rss`, which is computed by QR if it is `UNKNOWN_RSS`.
    """
    model, last = qr.column_indices, incumbents.rss.shape[1] - 1
    for i in range(size):
        j = i
        while j and model[j - 1] > model_columns[i]:
            model[j] = model[j - 1]
            j -= 1
        model[j] = model_columns[i]
    is_exact = incumbents.rss[size, last] == 0  # then only a tie can be won
    if is_exact and compare_members(model, incumbents.members, size, last) >= 0:
        return rss
    if rss <= columns.rss_floor:
        rss = compute_rss(columns, qr, size)
    if rss < np.inf:
        _insert_model(incumbents, model, size, rss)
    return rss


@subroutine
def _insert_model(incumbents: Incumbents, model: Array, size: int, rss: float) -> None:
    rss_table, members = incumbents.rss, incumbents.members
    rank, tolerance = rss_table.shape[1], get_tie_tolerance(rss)
    while rank and rss <= rss_table[size, rank - 1] + tolerance:
        if rss >= rss_table[size, rank - 1] - tolerance:
            order = compare_members(model, members, size, rank - 1)
            if order == 0:
                return
            if order > 0:
                break
        rank -= 1
    for index in range(rss_table.shape[1] - 1, rank - 1, -1):
        rss_table[size, index] = rss if index == rank else rss_table[size, index - 1]
        if rss_table[size, index] < np.inf:
            for i in range(size):
                members[size, index, i] = model[i] if index == rank else members[size, index - 1, i]


@non_allocating_kernel
def merge_incumbents(incumbents: Incumbents, candidates: Incumbents) -> None:
    for size in range(len(candidates.rss)):
        for rank in range(candidates.rss.shape[1]):
            rss = candidates.rss[size, rank]
            if rss < np.inf:
                _insert_model(incumbents, candidates.members[size, rank], size, rss)
