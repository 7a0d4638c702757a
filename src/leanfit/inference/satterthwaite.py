"""Bell and McCaffrey's degrees of freedom for a sandwich variance.

Under independent errors of equal variance, the variance estimate is a quadratic form with the
matrix G = diag(d) - B B'. Here a is a unit's leverage-corrected influence, d = a'a, and the unit's
row of B is its basis' a. The degrees of freedom are tr(G)² / tr(G²), and G is never formed.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from leanfit.inference.units import Statistic, Units
from leanfit.runtime.arrays import Array

# tr(G²) is at most Σ d diag(G), with equality for group means. That gives a lower bound in linear
# time, which is used where it exceeds _LARGE_DF or where the exact value needs too many operations.
_LARGE_DF = 100
_MAX_OPERATIONS = 5e10
_MAX_GRAM_ENTRIES = 2**23


def compute_satterthwaite_df(
    sum_over_units: Callable[[Statistic], list[Array]], power: float, rank: int, max_df: float
) -> Array:
    """For each estimate. `power` is that of the leverage correction: ½ for HC2 and 1 for HC3."""
    unit_count, trace, imputed, lower, upper, fourth_powers = sum_over_units(
        partial(_compute_traces, power)
    )

    def compute_df(squared_trace: Array) -> Array:
        denominator = np.maximum(squared_trace + imputed**2 / max_df, 1e-300)
        return np.asarray(np.clip((trace + imputed) ** 2 / denominator, 1, max_df))

    bound = compute_df(upper)
    pending = np.flatnonzero((bound < _LARGE_DF) & (bound < compute_df(lower)))
    gram_size, squared_trace = max(rank**2, 1), upper.copy()
    pending = pending[np.argsort(bound[pending])][: int(_MAX_OPERATIONS / unit_count / gram_size)]
    width = max(_MAX_GRAM_ENTRIES // gram_size, 1)
    for start in range(0, len(pending), width):
        estimates = pending[start : start + width]
        (grams,) = sum_over_units(partial(_compute_grams, power, estimates))
        off_diagonal = np.einsum("mij,mij->m", grams, grams) - fourth_powers[estimates]
        squared_trace[estimates] = lower[estimates] + off_diagonal
    return compute_df(np.clip(squared_trace, lower, upper))


def _compute_traces(power: float, units: Units) -> list[Array]:
    """The unit count, tr(G), the imputed variance, two bounds on tr(G²), and Σ ‖row of B‖⁴."""
    corrected = units.correct_for_leverage(units.influence, power)
    squared_norms = np.einsum("usm,usm->um", corrected, corrected)
    fitted = units.compute_fitted_squares(corrected)
    diagonal, counts = squared_norms - fitted, units.counts
    imputed = (units.project_on_unit_leverage() ** 2).sum(axis=0)
    return [
        np.array(len(units)),
        counts @ diagonal,
        imputed if power else np.zeros_like(imputed),
        counts @ diagonal**2,
        counts @ (squared_norms * diagonal),
        counts @ fitted**2,
    ]


def _compute_grams(power: float, estimates: Array, units: Units) -> list[Array]:
    """B'B for each of the `estimates`."""
    corrected = units.correct_for_leverage(units.influence[..., estimates], power)
    corrected = corrected * np.sqrt(units.counts)[:, None, None]
    rank = units.basis.shape[2]
    grams = np.empty((len(estimates), rank, rank))
    for index, gram in enumerate(grams):
        products = np.einsum("usk,us->uk", units.basis, corrected[..., index])
        np.matmul(products.T, products, out=gram)
    return [grams]
