"""Knockoff columns: copies of Z with its correlations, which carry no information on y.

Z has centered columns, orthonormal within each group. With Σ the covariance of Z, the knockoffs are
Z (I − Σ⁻¹S) + U C, where C'C = 2S − SΣ⁻¹S and U is noise. The diagonal S aims at the
maximum entropy of [Z, knockoffs]: unlike the usual semidefinite program, that keeps the pair from
being singular, which would hide the effects from a regression.
"""

import numpy as np
from scipy import linalg, sparse

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.sparse_whitening import fit_whitener

MAX_NEWTON_STEPS = 50
MIN_TREE_SHRINKAGE, MAX_EXTRA_SHARE = 0.9, 0.4


class FixedXSampler:
    """Knockoffs with exactly the Gram matrix of Z, which needs 2p rows besides the intercept's.

    U is a uniformly random orthonormal basis that is orthogonal to Z and to `constant`.
    """

    def __init__(self, Z: Array, groups: Array, constant: Array) -> None:
        self.Z, self.constant, gram = Z, constant, Z.T @ Z
        self.precision = linalg.inv(gram, assume_a="pos")
        s = maximize_entropy(gram, self.precision, groups)
        self.mean = Z - Z @ (self.precision * s)
        values, vectors = np.linalg.eigh(np.diag(2 * s) - s[:, None] * self.precision * s)
        self.noise_factor = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T

    def draw_knockoffs(self, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(self.Z.shape)
        noise -= np.outer(self.constant, self.constant @ noise)
        noise -= self.Z @ (self.precision @ (self.Z.T @ noise))
        r_factor = linalg.cholesky(noise.T @ noise)
        return np.asarray(self.mean + noise @ linalg.solve_triangular(r_factor, self.noise_factor))


class GaussianSampler:
    """Model-X knockoffs for Gaussian rows, whose covariance is shrunk toward a sparse model.

    Shrinking toward the identity would weaken the strongest correlations, and a null column would
    then beat its knockoff whenever a neighbor has an effect. With A the sparse map that whitens
    that model, Σ⁻¹ = AA' / δ − B'B, where B has at most n rows, so no p × p matrix is formed.
    """

    def __init__(self, Z: Array) -> None:
        whitener, extra_share = fit_whitener(Z)
        whitened = Z @ whitener
        row_gram = whitened @ whitened.T
        shrinkage = _estimate_shrinkage(row_gram)
        # Whether a tree, in which a column has at most one parent, explains the correlations.
        self.fits_tree = shrinkage > MIN_TREE_SHRINKAGE and extra_share < MAX_EXTRA_SHARE
        # Each row's noise is as large as its residuals, which suits heavy-tailed rows too.
        self.row_scales = np.sqrt(row_gram.diagonal() / row_gram.trace())[:, None]
        row_gram[np.diag_indices(len(Z))] += shrinkage / max(1 - shrinkage, 1e-12)
        factor = linalg.cholesky(shrinkage * row_gram, lower=True)  # by Woodbury's identity
        low_rank = linalg.solve_triangular(factor, whitened @ whitener.T, lower=True)
        sparse_precision = whitener @ whitener.T / shrinkage
        sparse_factor, s = _factor_sparse_noise(sparse_precision)
        self.mean = Z - (Z @ sparse_precision - Z @ low_rank.T @ low_rank) * s
        self.noise_factors = sparse_factor * s, low_rank * s  # together, a factor of 2S − SΣ⁻¹S

    def draw_knockoffs(self, rng: np.random.Generator) -> Array:
        row_count = len(self.mean)
        parts = (rng.standard_normal((row_count, f.shape[0])) @ f for f in self.noise_factors)
        return np.asarray(self.mean + self.row_scales * sum(parts))


def _estimate_shrinkage(row_gram: Array) -> float:
    """The weight on the identity: the correlations' sampling variance over their sum of squares.

    That is Ledoit and Wolf's rule, with the variance of Gaussian rows.
    """
    squared_norm, trace = np.vdot(row_gram, row_gram), row_gram.trace()
    variance = (trace**2 + squared_norm) / len(row_gram)
    return float(np.clip(variance / max(squared_norm - trace, 1e-12), 1e-3, 1))


def _factor_sparse_noise(precision: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
    """A sparse F and the diagonal s of S, such that F'F = 2S⁻¹ − `precision`.

    That s makes the difference diagonally dominant, so F has a row for each column and each edge.
    It has the maximum entropy both for an isolated column and for a nearly equal pair.
    """
    scales, edges = np.sqrt(precision.diagonal()), sparse.triu(precision, 1, "coo")
    roots = np.sqrt(np.abs(edges.data) / scales[edges.row] / scales[edges.col])
    values = np.concatenate([roots, -np.sign(edges.data) * roots])
    indices = np.tile(np.arange(edges.nnz), 2), np.concatenate(edges.coords)
    incidence = sparse.csr_array((values, indices), (edges.nnz, len(scales)))
    s = 2 / scales**2 / (2 + (incidence**2).sum(axis=0))
    return sparse.csr_array(sparse.vstack([sparse.eye_array(len(s)), incidence]) * scales), s


def maximize_entropy(gram: Array, precision: Array, groups: Array) -> Array:
    """The diagonal of S that maximizes log det S + log det (2Σ − S), by Newton's method.

    `groups` is ascending, without gaps.
    """
    starts, sizes = np.unique(groups, return_index=True, return_counts=True)[1:]

    def compute_entropy(s: Array) -> tuple[float, Array]:
        factor, failed = linalg.lapack.dpotrf(2 * gram - np.diag(s[groups]))
        if failed or s.min() <= 0:
            return -np.inf, factor
        return sizes @ np.log(s) + 2 * np.log(factor.diagonal()).sum(), factor

    s = sizes / np.add.reduceat(precision.diagonal(), starts)
    while (current := compute_entropy(s))[0] == -np.inf:
        s /= 2
    for _ in range(MAX_NEWTON_STEPS):
        check_interrupted()
        # In units of s, which differs between the groups by orders of magnitude.
        inverse = linalg.cho_solve((current[1], False), np.diag(s[groups]))
        gradient = sizes - np.add.reduceat(inverse.diagonal(), starts)
        hessian = np.add.reduceat(np.add.reduceat(inverse * inverse.T, starts), starts, axis=1)
        step = np.linalg.solve(hessian + np.diag(sizes), gradient)
        if gradient @ step < 1e-6 * len(groups):
            break
        while (trial := compute_entropy(s * (1 + step)))[0] < current[0]:
            step /= 2
        s, current = s * (1 + step), trial
    return np.asarray(s[groups])
