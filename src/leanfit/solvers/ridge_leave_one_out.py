"""Ridge's leave-one-out residuals, equal to a refit without each row, rescaling included.

Without row i, the system on the principal axes is diagonal minus rank one, which Sherman-Morrison
inverts. If the columns are standardized, removing the row also changes each column's variance, and
so its penalty; a Neumann series corrects for that
in tall data, and `ridge_wide_leave_one_out` serves wide data.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr, solve_triangular

from leanfit.runtime.arrays import EPS, Array
from leanfit.runtime.kernels import kernel
from leanfit.runtime.threads import check_interrupted
from leanfit.solvers.ridge import compute_ridge_spectrum
from leanfit.solvers.ridge_wide_leave_one_out import make_wide_loo_function
from leanfit.solvers.sample import Sample

_SERIES_TOLERANCE = 1e-9  # relative to the mean absolute residual at the best lam
_MAX_TERMS = 60
_MIN_DENOMINATOR = 1e-5  # of 1 − leverage


def make_ridge_loo_function(
    sample: Sample, columns: Array, l2: Array, lams: Array, lam_factors: Array, standardized: bool
) -> Callable[[Array], Array] | None:
    """A function from row indices to residuals (rows × lams); NaN where a refit is needed.

    Without row i, lam is multiplied by `lam_factors[i]`. None if every row needs a refit.
    """
    if standardized and not sample.is_tall:
        return make_wide_loo_function(sample, columns, l2, lams, lam_factors)
    spectrum = compute_ridge_spectrum(sample, columns, l2, lams)
    values, projected_xty = spectrum.values, spectrum.projected_xty
    scores = spectrum.compute_scores() if spectrum.compute_scores and not standardized else None
    basis = spectrum.from_eigenbasis(np.eye(len(values))) if scores is None else np.empty(0)
    scale, total_weight = np.sqrt(sample.total_weight * l2), sample.total_weight
    weights, y = sample.data.weights[sample.rows], sample.data.y[sample.rows] - sample.center[-1]
    # Leaving a row out multiplies its deviation from the mean by this factor.
    inflation = total_weight / (total_weight - weights)
    deviation_factors = inflation if sample.intercept else np.ones(sample.n)
    rounding = EPS * np.abs(y).mean()

    def solve_rows(rows: Array, lams: Array) -> tuple[Array, Array]:
        """The residuals, and whether each row's leverage and penalty change are below 0.5."""
        if scores is None:
            centered = np.ascontiguousarray(sample.get_centered_block(columns, rows))
            X = centered / scale
        Z = X @ basis.T if scores is None else scores[rows]
        row_weights = weights[rows] * deviation_factors[rows]
        factors = np.ones(len(Z)) if standardized else lam_factors[rows]
        out, denominators = np.full((2, len(lams), len(Z)), np.nan)
        _apply_sherman_morrison(
            Z, y[rows], row_weights, factors, values, projected_xty, np.array(lams, float), out,
            denominators,
        )  # fmt: skip
        penalty_drop = 1 - lam_factors[rows, None]
        if standardized:
            centered -= sample.mean[columns] - sample.center[columns]
            z_scores = centered / sample.sd[columns]
            fractions = (weights[rows] * inflation[rows])[:, None] * z_scores**2
            penalty_drop = penalty_drop + lam_factors[rows, None] * fractions / total_weight
            mean_residual = np.abs(np.nan_to_num(out[lams > 0])).mean(axis=1).min(initial=np.inf)
            tolerance = max(_SERIES_TOLERANCE * mean_residual, rounding)
            for j in np.flatnonzero(lams > 0):
                check_interrupted()
                shifted = values + lams[j]
                inverse, slopes = basis.T / shifted @ basis, projected_xty / shifted @ basis
                threshold = tolerance * shifted.min(initial=np.inf)
                _add_neumann_series(
                    out[j], denominators[j], X, row_weights, penalty_drop, lams[j], inverse, slopes,
                    threshold,
                )  # fmt: skip
        is_regular = (denominators > 0.5).all(axis=0) & (np.abs(penalty_drop) < 0.5).all(axis=1)
        return (out * deviation_factors[rows]).T, is_regular

    if not (len(values) and lams.all() and len(lams) > 8 and sample.n > 4 * len(values)):
        return lambda rows: solve_rows(rows, lams)[0]
    # These bound the eigenvalues of the system without a regular row.
    node_indices, interpolation = _compute_interpolation(
        lams, (values[-1] + lams.min()) / 6, 2 * values[0] + lams.min()
    )

    def compute_residuals(rows: Array) -> Array:
        node_residuals, is_regular = solve_rows(rows, lams[node_indices])
        out = node_residuals @ interpolation
        if not is_regular.all():
            out[~is_regular] = solve_rows(rows[~is_regular], lams)[0]
        return out

    return compute_residuals


def _compute_interpolation(lams: Array, low: float, high: float) -> tuple[Array, Array]:
    """Indices of a few lams, and the matrix that interpolates all residuals from theirs.

    A residual is a constant plus multiples of 1 / (eigenvalue + lam). If eigenvalue + min(lams) is
    between `low` and `high`, an interpolative decomposition of rank 10 to 25 is exact to rounding.
    """
    poles = np.geomspace(low, high, 200)[:, None]
    curves = np.vstack([np.ones(len(lams)), poles / (poles + (lams - lams.min()))])
    R, order = qr(curves, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(R.diagonal()) > 1e-14 * abs(R[0, 0]))
    return order[:rank], solve_triangular(R[:rank, :rank], R[:rank])[:, order.argsort()]


@kernel
def _apply_sherman_morrison(
    Z: Array, y: Array, row_weights: Array, lam_factors: Array, values: Array, projected_xty: Array,
    lams: Array, out: Array, denominators: Array,
) -> None:  # fmt: skip
    inverse = np.empty(len(values))
    for j in range(len(lams)):
        if lams[j] == 0:
            continue
        for i in range(len(Z)):
            if i == 0 or lam_factors[i] != lam_factors[i - 1]:
                for k in range(len(values)):
                    inverse[k] = 1 / (values[k] + lams[j] * lam_factors[i])
            leverage = fitted = 0.0
            for k in range(len(values)):
                leverage += Z[i, k] * inverse[k] * Z[i, k]
                fitted += Z[i, k] * inverse[k] * projected_xty[k]
            if 1 - row_weights[i] * leverage > _MIN_DENOMINATOR:
                denominators[j, i] = 1 - row_weights[i] * leverage
                out[j, i] = (y[i] - fitted) / denominators[j, i]


def _add_neumann_series(
    out: Array, denominators: Array, X: Array, row_weights: Array, penalty_drop: Array, lam: float,
    inverse: Array, slopes: Array, threshold: float,
) -> None:  # fmt: skip
    """Correct `out` for `penalty_drop`, the fraction of each column's penalty lost with each row.

    Each term is the change in the slopes that `penalty_drop` induces from the previous term.
    """
    influence, right_sides = X @ inverse, np.empty_like(X)
    rows, terms, multipliers = np.arange(len(X)), slopes[None], -row_weights * out
    for _ in range(_MAX_TERMS):
        count = _add_series_term(
            out, denominators, influence, row_weights, penalty_drop, lam, threshold, rows, terms,
            multipliers, right_sides,
        )  # fmt: skip
        rows, terms = rows[:count], right_sides[:count] @ inverse
        if not count:
            break
    out[rows] = np.nan


@kernel
def _add_series_term(
    out: Array, denominators: Array, influence: Array, row_weights: Array, penalty_drop: Array,
    lam: float, threshold: float, rows: Array, terms: Array, multipliers: Array, right_sides: Array,
) -> int:  # fmt: skip
    """Add one term for each of `rows`, and move the unconverged rows to the front; count them.

    A row's previous term is its entry of `terms` plus `multipliers` times `influence`.
    """
    active_count, inverse_lam = 0, 1 / lam  # keeps the squares in range, as lam may scale with y
    for k in range(len(rows)):
        i, term, right_side = rows[k], terms[min(k, len(terms) - 1)], right_sides[active_count]
        row_influence, fractions, multiplier = influence[i], penalty_drop[i], multipliers[i]
        change = term_ss = influence_ss = 0.0
        for c in range(len(term)):
            right_side[c] = lam * fractions[c] * (term[c] + multiplier * row_influence[c])
        for c in range(len(term)):
            change += row_influence[c] * right_side[c]
            term_ss += (right_side[c] * inverse_lam) ** 2
            influence_ss += (fractions[c] * row_influence[c]) ** 2
        out[i] -= change / denominators[i]
        multipliers[i] = row_weights[i] * change / denominators[i]
        if lam * term_ss**0.5 * influence_ss**0.5 > threshold * inverse_lam * denominators[i] ** 2:
            rows[active_count] = i
            active_count += 1
    return active_count
