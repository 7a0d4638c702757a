"""Ridge regression by one matrix decomposition, behind the interface of the path solvers."""

import numpy as np

from leanfit.runtime.arrays import EPS, Array
from leanfit.solvers.eigen import solve_shifted_systems
from leanfit.solvers.penalized.base import PathSolution, PathSolver
from leanfit.solvers.penalized.dense import DenseColumns
from leanfit.solvers.penalized.losses import SquaredErrorLoss
from leanfit.solvers.ridge import solve_ridge_path
from leanfit.solvers.spectrum import MAX_GRAM_CONDITION


class ClosedFormRidgeSolver(PathSolver):
    def compute_null_gradient(self) -> Array:
        sample, problem = self.sample, self.problem
        if sample.is_tall:
            products = sample.gram[:-1, -1] * problem.inverse_scales[:-1] / sample.total_weight
        else:
            residuals = SquaredErrorLoss(problem).y[None]
            columns = np.arange(sample.p)
            products = DenseColumns(problem).compute_exact_gradients(residuals, columns)[0]
        return np.asarray(products)

    def solve_path(self, lams: Array, may_stop: bool = False) -> PathSolution:
        """The closed form includes λ = 0."""
        return self.solve_lams(np.asarray(lams, dtype=float), may_stop)

    def solve_lams(self, lams: Array, may_stop: bool) -> PathSolution:
        sample, columns = self.sample, self.included_columns
        l2 = self.penalty.l2[columns]
        if sample.is_tall and len(columns) and lams.all():
            factors = 1 / np.sqrt(sample.total_weight * l2)
            gram, products = sample.compute_scaled_gram(columns, factors)
            if solved := solve_ridge_systems(gram[None], products[None], lams):
                slopes = np.multiply(solved[0][0], factors, order="C")
                return PathSolution(sample.add_intercepts(slopes, columns), df=solved[1][0])
        coefs, df = solve_ridge_path(sample, columns, l2, lams)
        return PathSolution(coefs, df=df)


def solve_ridge_systems(grams: Array, products: Array, lams: Array) -> tuple[Array, Array] | None:
    """`solve_shifted_systems`, or None if a G + λI is too ill-conditioned for its Gram matrix G."""
    diagonals = grams.diagonal(axis1=1, axis2=2)
    traces, sizes = diagonals.sum(1, keepdims=True), (diagonals > 0).sum(1, keepdims=True)
    solutions, df = solve_shifted_systems(grams, products, lams)
    # For the least eigenvalue e of G, λ / (e + λ) is at most size - df, and at most 1.
    ratios = np.minimum(np.abs(sizes - df) + 4 * EPS * sizes, 1)
    return (solutions, df) if (traces * ratios < MAX_GRAM_CONDITION * lams).all() else None
