"""Linear dependencies among the columns."""

import numpy as np
from scipy.linalg import solve_triangular

from leanfit.runtime.arrays import Array
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.moments import compute_r_factor
from leanfit.solvers.sample import Sample


def find_dependencies(sample: Sample) -> dict[int, Array]:
    """Map each column that least squares drops to the earlier columns that it depends on.

    With more columns than rows nearly all are dependent, so only constant columns are reported.
    """
    rms = sample.rms[:-1]
    sources = dict.fromkeys(np.flatnonzero(rms == 0).tolist(), np.empty(0, np.intp))
    if sample.p + sample.intercept > sample.n:
        return sources
    kept = solve_least_squares(sample).kept
    if len(kept) + len(sources) == sample.p:
        return sources
    dependent = np.setdiff1d(np.flatnonzero(rms), kept)
    columns, rank = np.append(kept, dependent), len(kept)
    r_factor = compute_r_factor(sample.r_factor[:, columns] / rms[columns])
    weight_matrix = np.abs(solve_triangular(r_factor[:rank, :rank], r_factor[:rank, rank:]))
    for column, weights in zip(dependent.tolist(), weight_matrix.T, strict=True):
        sources[column] = kept[(weights > 1e-6 * weights.max(initial=0)) & (kept < column)]
    return dict(sorted(sources.items()))
