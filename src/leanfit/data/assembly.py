"""The design matrix from the encoded variables: dense, or sparse for factors with many levels."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from leanfit.data.coding import (
    EncodedValues,
    build_sparse_term,
    build_term_columns,
    count_row_nonzeros,
)
from leanfit.data.formulas.parser import Term
from leanfit.runtime.arrays import Array, Matrix, check_memory
from leanfit.solvers.factored_matrix import FactoredMatrix

MIN_SPARSE_COLUMN_COUNT = 512
MAX_SPARSE_DENSITY = 1 / 8

type ColumnBlock = tuple[Array, Matrix]  # column indices, and those columns
type TermCoding = tuple[int, set[str]]  # a term's first column, and its factors with contrasts


def assemble_matrix(
    column_count: int,
    blocks: list[ColumnBlock],
    terms: Mapping[Term, TermCoding],
    values: EncodedValues,
) -> Matrix | FactoredMatrix:
    """Columns in neither `blocks` nor `terms` are zero. The first block sets the row count."""
    row_count = blocks[0][1].shape[0]
    if sparse.issparse(blocks[0][1]):
        return _assemble_sparse(column_count, blocks, terms, values)
    if column_count >= MIN_SPARSE_COLUMN_COUNT:
        nonzero_count = sum(len(columns) for columns, _ in blocks) + sum(
            count_row_nonzeros(term, values, reduced) for term, (_, reduced) in terms.items()
        )
        if nonzero_count <= MAX_SPARSE_DENSITY * column_count:
            check_memory("The sparse design", row_count, 2 * nonzero_count)
            return _assemble_sparse(column_count, blocks, terms, values)
    check_memory("The design", row_count, column_count)
    X = np.zeros((row_count, column_count), order="F")
    for columns, block in blocks:
        X[:, columns] = block
    for term, (start, reduced) in terms.items():
        block = build_term_columns(term, values, reduced)
        X[:, start : start + len(block)] = block.T
    return X


def _assemble_sparse(
    column_count: int,
    blocks: list[ColumnBlock],
    terms: Mapping[Term, TermCoding],
    values: EncodedValues,
) -> Matrix | FactoredMatrix:
    lefts = [sparse.csc_array(block, dtype=float) for _, block in blocks]
    rights = [sparse.eye_array(block.shape[1]) for block in lefts]
    columns = [indices for indices, _ in blocks]
    for term, (start, reduced) in terms.items():
        left, right = build_sparse_term(term, values, reduced)
        lefts.append(left.tocsc())
        rights.append(right)
        columns.append(start + np.arange(right.shape[1]))
    left, indices = sparse.hstack(lefts, format="csc"), np.concatenate(columns)
    if left.shape[1] == len(indices):
        return _scatter_columns(left, indices, column_count)
    return FactoredMatrix(
        left, _scatter_columns(sparse.block_diag(rights, "csc"), indices, column_count)
    )


def _scatter_columns(block: Matrix, indices: Array, column_count: int) -> Matrix:
    sources = np.full(column_count, len(indices))
    sources[indices] = np.arange(len(indices))
    zero_column = sparse.csc_array((block.shape[0], 1))
    return sparse.hstack([block, zero_column], format="csc")[:, sources]
