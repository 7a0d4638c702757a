"""The elastic net for survival times on a dense X."""

import copy

import numpy as np

from leanfit.families import Family
from leanfit.families.risk_sets import sort_in_reverse_time
from leanfit.penalties import Penalty
from leanfit.solvers.penalized.dense import DenseColumns
from leanfit.solvers.penalized.shared_columns import make_dense_columns
from leanfit.solvers.penalized.working_set import WorkingSetSolver
from leanfit.solvers.sample import Sample


class DenseSurvivalSolver(WorkingSetSolver):
    """Rows are taken in reverse time, so that sums over risk sets read memory sequentially."""

    def __init__(self, sample: Sample, family: Family, penalty: Penalty) -> None:
        y = sample.data.y
        order = sample.data.memoize("reverse time order", lambda: sort_in_reverse_time(y))
        counts = np.bincount(sample.rows, minlength=len(y))
        sample = copy.copy(sample)
        sample.rows = order.repeat(counts[order])
        super().__init__(sample, family, penalty)

    def _make_columns(self) -> DenseColumns:
        return make_dense_columns(self.problem)
