"""A design matrix as a product of two sparse matrices, for prediction only."""

from dataclasses import dataclass

import numpy as np

from leanfit.runtime.arrays import Matrix, check_memory


@dataclass(frozen=True, eq=False)
class FactoredMatrix:
    """X = left @ right, both CSC. Rows with the means of a factor's many columns stay sparse."""

    left: Matrix
    right: Matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[0], self.right.shape[1]


def expand_matrix(X: Matrix | FactoredMatrix) -> Matrix:
    if not isinstance(X, FactoredMatrix):
        return X
    entry_count = np.diff(X.left.indptr) @ X.right.count_nonzero(axis=1).astype(float)
    check_memory("The rows with an unseen level", int(entry_count), 2)
    return (X.left @ X.right).sorted_indices()
