"""What every solver returns: the coefficients of several linear models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from leanfit.runtime.arrays import Array, Matrix
from leanfit.solvers.blocks import gather_block
from leanfit.solvers.factored_matrix import FactoredMatrix


@dataclass(frozen=True, eq=False)
class Coefficients:
    """In original units. Only the columns in `support` are stored; the rest are zero.

    A family with several linear predictors adds a last axis of outputs to `intercepts`, `slopes`
    and every array derived from them.
    """

    intercepts: Array  # (models[, outputs])
    slopes: Array  # (models, len(support)[, outputs])
    support: Array  # ascending column indices

    def __len__(self) -> int:
        return len(self.intercepts)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.intercepts.shape[1:]

    @property
    def is_nonzero(self) -> Array:
        """Whether each model uses each column of `support`, for any output."""
        nonzero: Array = self.slopes != 0
        return nonzero.any(axis=2) if self.output_shape else nonzero

    def take(self, models: Array | slice | list[int]) -> Coefficients:
        return Coefficients(self.intercepts[models], self.slopes[models], self.support)

    def drop_zero_columns(self) -> Coefficients:
        used = self.is_nonzero.any(axis=0)
        return Coefficients(self.intercepts, self.slopes[:, used], self.support[used])

    def to_dense(self, p: int) -> Array:
        """Shape (models, 1 + p[, outputs]), the intercept first."""
        matrix = np.zeros((len(self), 1 + p, *self.output_shape))
        matrix[:, 0] = self.intercepts
        matrix[:, 1 + self.support] = self.slopes
        return matrix

    def predict(self, X: Matrix, rows: Array | None = None) -> Array:
        """The linear predictor, of shape (rows, models[, outputs])."""
        uses_all_columns = len(self.support) == X.shape[1]
        slopes = self.slopes.swapaxes(0, 1).reshape(len(self.support), self.intercepts.size)
        if isinstance(X, FactoredMatrix):
            left = X.left if rows is None else X.left[rows]
            product: Array = left @ (X.right[:, self.support] @ slopes)
        elif sparse.issparse(X):
            X = X if uses_all_columns else X[:, self.support]
            product = (X if rows is None else X[rows]) @ slopes
        elif rows is None and uses_all_columns:
            product = X @ slopes
        elif rows is not None and 2 * len(rows) * len(self.support) > X.size and X.flags.forc:
            all_slopes = np.zeros((X.shape[1], slopes.shape[1]))  # cheaper than gathering
            all_slopes[self.support] = slopes
            product = (all_slopes.T @ X.T).take(rows, axis=1).T
        else:
            rows = np.arange(len(X)) if rows is None else rows
            product = np.empty((len(rows), slopes.shape[1]))
            block_height = max(2**18 // max(len(self.support), 1), 64)
            for start in range(0, len(rows), block_height):
                part = slice(start, start + block_height)
                np.matmul(gather_block(X, rows[part], self.support), slopes, out=product[part])
        product += self.intercepts.ravel()
        return product.reshape(len(product), *self.intercepts.shape)

    def predict_one(self, X: Matrix) -> Array:
        """The linear predictor of a single model, of shape (rows[, outputs])."""
        if 16 * len(self.support) < X.shape[1] or isinstance(X, FactoredMatrix):
            return self.predict(X)[:, 0]
        eta: Array = X @ self.to_dense(X.shape[1])[0, 1:] + self.intercepts[0]
        return eta


def stack_coefficients(parts: Sequence[Coefficients]) -> Coefficients:
    """The models of all the parts, in order."""
    if len(parts) == 1:
        return parts[0]
    support = np.unique(np.concatenate([part.support for part in parts]))
    slopes = np.zeros((sum(map(len, parts)), len(support), *parts[0].output_shape))
    start = 0
    for part in parts:
        slopes[start : start + len(part), support.searchsorted(part.support)] = part.slopes
        start += len(part)
    return Coefficients(np.concatenate([part.intercepts for part in parts]), slopes, support)
