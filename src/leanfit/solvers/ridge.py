"""Ridge regression in closed form: it minimizes RSS / weight + lam Σ l2 b², for l2 > 0."""

import numpy as np
from scipy import sparse

from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.sample import Sample
from leanfit.solvers.spectrum import MAX_GRAM_CONDITION, Spectrum, compute_spectrum


def has_closed_form(sample: Sample) -> bool:
    """False for wide sparse data, where an iterative solver is faster."""
    return sample.is_tall or not sparse.issparse(sample.data.X)


def compute_ridge_spectrum(sample: Sample, columns: Array, l2: Array, lams: Array) -> Spectrum:
    """The spectrum of the columns, scaled so that the penalty matrix is lam times the identity."""
    min_lam = lams[lams > 0].min(initial=np.inf)
    scale = np.sqrt(sample.total_weight * l2)

    def is_accurate(values: Array) -> bool:
        return not len(values) or values[0] < MAX_GRAM_CONDITION * (values[-1] + min_lam)

    key = np.append(columns, scale)
    if (
        (cached := sample.cached_spectrum)
        and np.array_equal(cached[0], key)
        and is_accurate(cached[1].values)
    ):
        ridge_spectrum: Spectrum = cached[1]
        return ridge_spectrum
    spectrum = compute_spectrum(sample, columns, scale, is_accurate)
    sample.cached_spectrum = key, spectrum
    return spectrum


def solve_ridge_path(
    sample: Sample, columns: Array, l2: Array, lams: Array
) -> tuple[Coefficients, Array]:
    """The coefficients of `columns` at each lam, and the effective degrees of freedom."""
    spectrum = compute_ridge_spectrum(sample, columns, l2, lams)
    denominators = spectrum.values + np.where(lams > 0, lams, np.inf)[:, None]
    slopes = spectrum.from_eigenbasis(spectrum.projected_xty / denominators)
    slopes *= 1 / np.sqrt(sample.total_weight * l2)
    df = (spectrum.values / denominators).sum(axis=1)
    if (lams == 0).any():
        unpenalized = solve_least_squares(sample, columns)
        slopes[lams == 0] = unpenalized.coefs.to_dense(sample.p)[:, 1 + columns]
        df[lams == 0] = unpenalized.rank
    return sample.add_intercepts(slopes, columns), df
