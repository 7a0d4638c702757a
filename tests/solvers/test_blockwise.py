"""The block solver against the KKT conditions, for every form of Hessian and of block."""

import numpy as np
import pytest
from scipy import sparse, special

from leanfit.solvers.blockwise.hessians import GramHessian, RowHessian
from leanfit.solvers.blockwise.penalty import BlockPenalty
from leanfit.solvers.blockwise.quadratic import minimize_block_quadratic
from leanfit.solvers.penalized.dense import DenseBlock
from leanfit.solvers.penalized.sparse import SparseBlock

ROW_COUNT, COLUMN_COUNT, OUTPUT_COUNT = 40, 12, 3
STARTS = {
    "entry": np.arange(COLUMN_COUNT * OUTPUT_COUNT + 1),
    "column": np.arange(COLUMN_COUNT + 1) * OUTPUT_COUNT,
    "group": np.array([0, 1, 4, 6, 7, 12]) * OUTPUT_COUNT,
}


def make_hessian(form, Z, rng):
    """A BlockHessian, and the same matrix written out."""
    matrix = np.kron(Z @ Z.T, np.eye(OUTPUT_COUNT))
    if form == "gram":
        return GramHessian(Z @ Z.T, OUTPUT_COUNT), matrix
    block = DenseBlock(Z)
    if "sparse" in form:
        block = SparseBlock(sparse.csr_array(Z), np.zeros(len(Z)), np.ones(ROW_COUNT))
    if "softmax" not in form:
        return RowHessian(block, OUTPUT_COUNT), matrix
    p = special.softmax(rng.standard_normal((OUTPUT_COUNT, ROW_COUNT)), axis=0)
    matrix = sum(
        np.kron(np.outer(z, z), np.diag(q) - np.outer(q, q)) for z, q in zip(Z.T, p.T, strict=True)
    )
    if "explicit" in form:
        return GramHessian(matrix), matrix
    return RowHessian(block, OUTPUT_COUNT, p), matrix


@pytest.mark.parametrize("noise", [1, 1e-3, 0])
@pytest.mark.parametrize("blocks", STARTS)
@pytest.mark.parametrize(
    "form", ["gram", "dense", "sparse", "dense softmax", "sparse softmax", "explicit softmax"]
)
def test_minimizer_meets_kkt_conditions_however_collinear(form, blocks, noise):
    rng, starts = np.random.default_rng(0), STARTS[blocks]
    Z = rng.standard_normal((COLUMN_COUNT, 4)) @ rng.standard_normal((4, ROW_COUNT))
    Z = (Z + noise * rng.standard_normal(Z.shape)) * (rng.random(ROW_COUNT) < 0.8) / 12
    hessian, matrix = make_hessian(form, Z, rng)
    linear, coefs = matrix @ rng.standard_normal(len(matrix)), np.zeros(len(matrix))
    l1 = np.append(0, rng.uniform(0.5, 1.5, len(starts) - 2))
    for lam in np.geomspace(1, 1e-5, 12):
        penalty = BlockPenalty(starts, lam * l1, lam * l1 * (np.arange(len(l1)) == 2))
        for _ in range(3):
            gradient, is_free = linear - matrix @ coefs, np.ones(len(l1), bool)
            coefs = minimize_block_quadratic(hessian, gradient, coefs, penalty, is_free, 1e-10)
        gradients = np.split(linear - matrix @ coefs, starts[1:-1])
        for gradient, beta, slope, ridge in zip(
            gradients, np.split(coefs, starts[1:-1]), penalty.l1, penalty.l2, strict=True
        ):
            if beta.any():
                expected = (slope / np.linalg.norm(beta) + ridge) * beta
                np.testing.assert_allclose(gradient, expected, rtol=0, atol=1e-9)
            else:
                assert np.linalg.norm(gradient) <= slope + 1e-9
