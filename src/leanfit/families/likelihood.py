"""A family's likelihood on one set of rows, as a function of the linear predictor."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np
from scipy import sparse

from leanfit.runtime.arrays import Array, Matrix
from leanfit.runtime.threads import parallel_map

_BLOCK_SIZE = 2**16  # entries of a block of rows that stays in the CPU cache
_CHUNK_SIZE, _MAX_CHUNK_COUNT = 2**20, 16


class Likelihood(ABC):
    """The loss is half of the deviance, summed with the row weights and not divided by n.

    `eta` has the shape (rows, *output_shape) and includes any offset. `X` is dense or sparse and
    includes any intercept column. Coefficients have the shape (columns, *output_shape), and
    derivatives in them are flattened in C order.
    """

    weights: Array

    @property
    def output_shape(self) -> tuple[int, ...]:
        return ()

    @abstractmethod
    def compute_deviance(self, eta: Array) -> float:
        """-2 log likelihood, less a constant that depends on the response alone."""

    @abstractmethod
    def compute_negative_gradient(self, eta: Array) -> Array:
        """Minus the derivative of the loss in `eta`, weights included, in the shape of `eta`."""

    @abstractmethod
    def compute_information(self, X: Matrix, eta: Array) -> Array:
        """The observed information: the Hessian of the loss in the coefficients."""

    def compute_expected_information(self, X: Matrix, eta: Array) -> Array:
        """The information that standard errors use. It differs for a noncanonical link."""
        return self.compute_information(X, eta)

    def compute_initial_intercept(self, offset: Array | None) -> Array:
        """A starting value for the intercept when every slope is 0, of shape `output_shape`."""
        return np.zeros(self.output_shape)


def compute_weighted_gram(X: Matrix, row_weights: Array) -> Array:
    """X' diag(row_weights) X for nonnegative weights, without a copy of a dense X."""
    scales = np.sqrt(row_weights)[:, None]
    if sparse.issparse(X):
        scaled = X.multiply(scales)
        return np.asarray((scaled.T @ scaled).toarray())
    block_height = max(_BLOCK_SIZE // max(X.shape[1], 1), 512)

    def sum_blocks(rows: slice) -> Array:
        gram = np.zeros((X.shape[1], X.shape[1]))
        for start in range(rows.start, rows.stop, block_height):
            part = slice(start, min(start + block_height, rows.stop))
            block = X[part] * scales[part]
            gram += block.T @ block
        return gram

    chunks = split_rows(X.shape)
    if len(chunks) == 1:
        return sum_blocks(chunks[0])
    return np.asarray(np.sum(parallel_map(sum_blocks, chunks), axis=0))


def split_rows(shape: tuple[int, ...]) -> list[slice]:
    """Chunks of rows for threads. They depend on the shape alone, so that sums are reproducible."""
    row_count, column_count = shape
    limit = min(row_count * column_count // _CHUNK_SIZE, row_count // (4 * column_count + 1))
    chunk_count = 2 ** int(math.log2(min(max(limit, 1), _MAX_CHUNK_COUNT)))
    bounds = [row_count * index // chunk_count for index in range(chunk_count + 1)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]
