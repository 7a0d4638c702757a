"""The columns of a dense X in the coordinates of a group basis."""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.solvers.grouped.basis import GroupBasis
from leanfit.solvers.grouped.hessian import allocate_rounded_rows
from leanfit.solvers.penalized.dense import TILE_SIZE, DenseColumns
from leanfit.solvers.penalized.problem import StandardizedProblem


class BasisColumns(DenseColumns):
    """A column is a coordinate of `basis`, so consecutive working sets transform it only once."""

    def __init__(self, problem: StandardizedProblem, basis: GroupBasis) -> None:
        super().__init__(problem)
        self.basis, self._rounded = basis, allocate_rounded_rows(0, self.sample.n)

    def fill_rows(self, values: Array, slots: Array, columns: Array) -> None:
        if self.basis.is_identity:
            super().fill_rows(values, slots, self.basis.columns[columns])
            return
        step = max(TILE_SIZE // self.sample.n, 16)
        for start in range(0, len(slots), step):
            part = slots[start : start + step]
            basis = self.basis.select_coordinates(columns[part])
            originals = np.empty((len(basis.columns), self.sample.n))
            super().fill_rows(originals, np.arange(len(originals)), basis.columns)
            basis.transform_rows(originals, values, part)

    def round_rows(self, values: Array) -> Array:
        """As `allocate_rounded_rows`, with these `values`. This invalidates the previous result."""
        if len(values) > len(self._rounded):
            self._rounded = allocate_rounded_rows(len(values) * 3 // 2, self.sample.n)
        self._rounded[: len(values), : self.sample.n] = values
        return self._rounded[: len(values)]
