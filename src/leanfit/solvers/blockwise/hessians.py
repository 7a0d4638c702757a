"""The forms in which a Hessian is given to the block solver."""

from abc import ABC, abstractmethod

import numpy as np

from leanfit.families.multinomial import assemble_softmax_hessian
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel
from leanfit.solvers.blockwise.descent import DENSE_ROWS, GRAM, SPARSE_ROWS
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.penalized.quadratic import Block
from leanfit.solvers.penalized.sparse import SparseBlock

NO_PROBABILITIES = np.empty((0, 0))
_NO_INDICES = np.empty(0, np.uint64), np.empty(0, np.uint32)


class BlockHessian(ABC):
    output_count: int
    width: int  # of the kernel's state
    operands: tuple[int, Array, Array, Array, Array]  # the kernel's first arguments
    cost_per_coefficient: float  # the multiplications of one coefficient's update

    @abstractmethod
    def compute_gram(self, columns: Array) -> Array:
        """The Hessian in these columns: G, for G ⊗ I if it has one row for each of them."""

    @property
    def rows_per_column(self) -> int:
        """In the result of `compute_gram`."""
        return 1


class GramHessian(BlockHessian):
    """`gram` ⊗ I, with an identity of size `output_count`."""

    def __init__(self, gram: Array, output_count: int = 1) -> None:
        self.gram, self.output_count = gram, output_count
        self.width = self.cost_per_coefficient = len(gram)
        self.operands = GRAM, gram, *_NO_INDICES, NO_PROBABILITIES

    def compute_gram(self, columns: Array) -> Array:
        return np.asarray(self.gram[np.ix_(columns, columns)], float)

    def apply_bfgs_update(self, step: Array, gradient_change: Array) -> None:
        """Make an explicit `gram` agree with the change that `step` made to the gradient."""
        dtype = self.gram.dtype
        size = np.abs(step).max() + 1e-300  # keeps the vectors in the range of float32
        step, gradient_change = (step / size).astype(dtype), (gradient_change / size).astype(dtype)
        product = self.gram @ step
        predicted, observed = step @ product, step @ gradient_change
        if predicted / 4 < observed < 4 * predicted:  # otherwise rounding error may dominate
            _add_outer_products(self.gram, gradient_change, 1 / observed, product, -1 / predicted)


class RowHessian(BlockHessian):
    """Σ z z' ⊗ W over the rows z of `block`, whose centers are ignored if it is sparse.

    W is the identity, or diag(p) - p p' for `probabilities` p of shape (outputs, rows).
    """

    def __init__(
        self, block: Block, output_count: int, probabilities: Array = NO_PROBABILITIES
    ) -> None:
        self.output_count, self.probabilities = output_count, probabilities
        self.block, self.width = block, block.values.shape[1]
        self.cost_per_coefficient = 3 * block.values.size / max(block.values.shape[0], 1)
        if isinstance(block, SparseBlock):
            self.operands = SPARSE_ROWS, block.values.data[None], *block.index_arrays, probabilities
        else:
            self.operands = DENSE_ROWS, block.values, *_NO_INDICES, probabilities

    @property
    def rows_per_column(self) -> int:
        return max(len(self.probabilities), 1)

    def compute_gram(self, columns: Array) -> Array:
        block = self.block
        if isinstance(block, SparseBlock):
            block = SparseBlock(block.values[columns], np.zeros(len(columns)), block.sqrt_weights)
        else:
            block = DenseBlock(block.values[columns])
        if len(self.probabilities):
            return compute_softmax_gram(block, self.probabilities, len(columns))
        return block.compute_gram(np.ones(self.width))


@kernel
def _add_outer_products(
    matrix: Array, u: Array, u_factor: float, v: Array, v_factor: float
) -> None:
    for i in range(len(u)):
        row, u_scale, v_scale = matrix[i], u_factor * u[i], v_factor * v[i]
        for j in range(len(u)):
            row[j] += u_scale * u[j] + v_scale * v[j]


def compute_softmax_gram(
    block: Block, probabilities: Array, column_count: int, dtype: type = np.float64
) -> Array:
    """The matrix that `RowHessian` represents, with any centers of `block` subtracted."""
    hessian = assemble_softmax_hessian(
        lambda row_weights: block.compute_gram(np.sqrt(row_weights)),
        probabilities,
        column_count,
        dtype,
    )
    return hessian.reshape((column_count * len(probabilities),) * 2)
