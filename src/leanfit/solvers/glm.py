"""The unpenalized fit of a Sample in any family: aliased columns and separation."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, lapack, solve_triangular

from leanfit.errors import ConvergenceError
from leanfit.families import Family
from leanfit.families.base import RowLikelihood
from leanfit.families.likelihood import Likelihood
from leanfit.runtime.arrays import Array
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.model_matrix import (
    ModelMatrix,
    build_model_matrix,
    is_well_conditioned,
    standardize_sparse,
)
from leanfit.solvers.newton import (
    MAX_ITERATIONS,
    NewtonSolution,
    maximize_likelihood,
)
from leanfit.solvers.sample import Sample

_MIN_EIGENVALUE_RATIO = 1e-14
_STALLED_DEVIANCE = 0.1  # per unit of weight; one pair of times left unordered costs 2 log 2
_MAX_ETA_RANGE = 1e4
_MIN_PIVOT = 1e-10  # of the information, relative to its diagonal
_MIN_LOADING = 1e-6  # of a coefficient on the directions in which the likelihood is flat
_MAX_FLAT_CHANGE = 1e3  # of the deviance when eta changes by 1, relative to the tolerance


@dataclass(frozen=True, eq=False)
class GLMSolution:
    """Under separation, the coefficients that diverge stop at large and arbitrary values."""

    coefs: Coefficients  # one model, whose support is the independent columns
    deviance: float  # as `Likelihood.compute_deviance` defines it
    is_diverging: Array  # (1 + rank[, outputs]), the intercept first

    @property
    def kept(self) -> Array:
        return self.coefs.support

    @property
    def rank(self) -> int:
        """The rank without the intercept."""
        return len(self.kept)


def solve_glm(sample: Sample, family: Family, columns: Array | None = None) -> GLMSolution:
    """Fit ascending `columns` (default: all). Later dependent columns are dropped, as in R."""
    data, rows = sample.data, sample.rows
    likelihood = family.make_likelihood(data.y[rows], data.weights[rows])
    offset = None if data.offset is None else data.offset[rows]
    has_intercept = sample.intercept and family.has_intercept
    matrix = build_model_matrix(
        sample, columns, has_intercept, isinstance(likelihood, RowLikelihood)
    )
    start, information = np.zeros((len(matrix.gram), *likelihood.output_shape)), None
    if has_intercept:
        start[0] = likelihood.compute_initial_intercept(offset)
    if has_intercept and offset is None:  # eta is constant, so the information has this form
        ones = np.ones((sample.n, 1))
        unit_information = likelihood.compute_expected_information(ones, ones @ start[:1])
        information = np.kron(matrix.gram, unit_information / sample.total_weight)
    if family.is_survival:
        information = likelihood.compute_information(matrix.values, np.zeros(sample.n))
        is_identified = _find_identified_columns(information, matrix)
        if not is_identified.all():
            return solve_glm(sample, family, matrix.columns[is_identified])
    solution = maximize_likelihood(likelihood, matrix.values, offset, start, information, False)
    # A column that orders the event times diverges until rounding error stalls the iteration.
    is_unbounded = (
        family.is_survival
        and np.ptp(solution.eta - (0 if offset is None else offset)) > _MAX_ETA_RANGE
    )
    if not (solution.has_converged or is_unbounded):
        raise ConvergenceError(
            f"The {family.name} fit did not converge in {MAX_ITERATIONS} Newton steps. Check the "
            "offset and the response for extreme values, or use ridge."
        )
    coefs = matrix.transform @ solution.coefs
    is_diverging = _find_diverging_coefficients(likelihood, matrix, solution)
    if is_unbounded:
        is_saturated = solution.deviance < _STALLED_DEVIANCE * sample.total_weight / sample.n
        is_diverging[1:] |= is_saturated or not solution.has_converged
    model = Coefficients(coefs[:1], coefs[None, 1:], matrix.columns)
    return GLMSolution(model, solution.deviance, is_diverging)


def _find_identified_columns(information: Array, matrix: ModelMatrix) -> Array:
    """A mask of the columns that vary within risk sets, given the earlier columns that do."""
    floors = _MIN_PIVOT * np.maximum(information.diagonal(), 1e-4 * matrix.gram.diagonal())
    remainder, is_identified = information.copy(), np.zeros(len(information), bool)
    for j, floor in enumerate(floors):
        if remainder[j, j] > floor:
            is_identified[j], row = True, remainder[j, j + 1 :]
            remainder[j + 1 :, j + 1 :] -= np.outer(row, row / remainder[j, j])
    return is_identified


def invert_information_factor(sample: Sample, columns: Array) -> Array:
    """Upper triangular F, with F F' the inverse Gram matrix of these independent columns."""
    if len(columns) and sparse.issparse(sample.data.X):
        matrix = standardize_sparse(sample, columns, sample.intercept)
        if is_well_conditioned(matrix.gram):
            inverse = solve_triangular(cholesky(matrix.gram), np.eye(len(matrix.gram)))
            return np.asarray(matrix.transform[1:] @ inverse[:, int(sample.intercept) :])
    if not sample.is_tall and len(columns) < sample.p:
        sample, columns = sample.select_columns(columns), np.arange(len(columns))
    factor = np.linalg.qr(sample.r_factor[:, columns], "r")
    return np.asarray(solve_triangular(factor, np.eye(len(columns))))


def _is_singular(information: Array) -> bool:
    """Whether some weights have vanished, which can make a diverging iteration look stationary."""
    floor = _MIN_EIGENVALUE_RATIO * information.diagonal().max(initial=0)
    return bool(
        len(information) and lapack.dpotrf(information - floor * np.eye(len(information)))[1]
    )


def _find_diverging_coefficients(
    likelihood: Likelihood, matrix: ModelMatrix, solution: NewtonSolution
) -> Array:
    """Those that load on a direction in which eta changes while the deviance does not."""
    loadings = np.zeros((len(matrix.transform), *likelihood.output_shape))
    if solution.is_finite and not _is_singular(solution.information):
        return loadings > 0
    eigenvalues, vectors = run_interruptibly(np.linalg.eigh, solution.information)
    threshold = _MAX_FLAT_CHANGE * solution.tolerance
    for eigenvalue, vector in zip(eigenvalues, vectors.T, strict=True):
        direction = vector.reshape(solution.coefs.shape)
        if eigenvalue <= threshold * np.abs(matrix.values @ direction).max() ** 2:
            loadings = np.hypot(loadings, matrix.transform @ direction)
    floors = _MIN_LOADING * np.linalg.norm(matrix.transform, axis=1)
    return np.asarray(np.greater(loadings.T, floors).T)


def find_separating_columns(sample: Sample, family: Family, solution: GLMSolution) -> Array:
    """A few columns that alone reach the deviance of a completely separated `solution`."""
    kept = solution.kept
    sizes = np.atleast_2d(np.abs(solution.coefs.slopes[0]).T).sum(axis=0) * sample.rms[kept]
    ranked = kept[np.argsort(-sizes)]
    relative_tolerance = _STALLED_DEVIANCE if family.is_survival else 1e-6
    count, tolerance = 1, relative_tolerance * sample.total_weight / sample.n
    while count < len(kept):
        columns = np.sort(ranked[:count])
        if solve_glm(sample, family, columns).deviance <= solution.deviance + tolerance:
            return np.asarray(columns)
        count += max(count // 2, 1)
    return kept
