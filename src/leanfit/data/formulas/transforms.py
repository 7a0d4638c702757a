"""The stateful transforms of a formula, which are fitted to the training rows.

A state holds only numbers and lists, so that it can be saved as JSON.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
lazy from formulaic.transforms.cubic_spline import cubic_spline

from leanfit.data.formulas.factors import cut_at_breaks
from leanfit.data.values import Factor
from leanfit.errors import InputError, check_choice, check_count, check_number
from leanfit.runtime.arrays import Array, check_memory
lazy from leanfit.solvers.splines import fill_b_splines

State = dict[str, Any]

MAX_DEGREE = 50
MAX_KNOT_COUNT = 1000
_UNIT_INTERVAL = np.array([0.0, 1.0])


class ColumnStatistics:
    """The statistics that transforms are fitted from. The Dask backend overrides them."""

    def __init__(self, values: Array) -> None:
        missing = np.isnan(values)
        self.values = values[~missing] if 0 < np.count_nonzero(missing) < len(values) else values

    def compute_quadrature(self, degree: int) -> tuple[Array, Array]:
        """Quadrature nodes and weights that are exact for products of polynomials to `degree`."""
        return self.values, np.ones(len(self.values))

    def compute_quantiles(
        self, probabilities: Any, low: float = -np.inf, high: float = np.inf
    ) -> list[float]:
        """R's default quantiles of the values from `low` to `high`."""
        ordered = np.sort(self.values)
        start, stop = int(ordered.searchsorted(low)), int(ordered.searchsorted(high, "right"))
        if start == stop:
            raise ValueError(f"no value is from {low:g} to {high:g}")
        quantiles = []
        for probability in probabilities:
            if not 0 <= probability <= 1:
                raise ValueError(f"a probability must be from 0 to 1, not {probability:g}")
            index, fraction = divmod(probability * (stop - start - 1), 1)
            below = ordered.item(start + int(index))
            above = ordered.item(start + int(index) + 1) if fraction else below
            quantiles.append(float(below + fraction * (above - below)))
        return quantiles

    def range(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())

    def mean(self) -> float:
        x, weights = self.compute_quadrature(1)
        return float(x[0] + (x - x[0]) @ weights / weights.sum())

    def sd(self, center: float | None = None) -> float:
        (x, weights), center = self.compute_quadrature(1), self.mean() if center is None else center
        return _compute_norm(np.sqrt(weights / max(weights.sum() - 1, 1)) * (x - center))


def _compute_norm(vector: Array) -> float:
    """By BLAS's nrm2, which unlike NumPy's norm neither overflows nor underflows."""
    return float(linalg.blas.dnrm2(vector))


class Transform(NamedTuple):
    fit: Callable[..., Any]
    apply: Callable[[Array, Any], Any]


def _fit_scale(x: ColumnStatistics, center: Any = True, scale: Any = True) -> State:
    location = x.mean() if center is True else float(center)
    return {"centre": location, "unit": (x.sd(location) if scale is True else float(scale)) or 1.0}


def _apply_scale(x: Array, state: State) -> Array:
    return np.asarray((x - state["centre"]) / state["unit"])


def compute_recurrence(x: Array, weights: Array, degree: int) -> tuple[float, Array, Array]:
    """The centre, shifts and norms in the three-term recurrence of the orthonormal polynomials.

    With too few distinct points the higher degrees are degenerate, and their norms are 0.
    """
    center = float(x[0] + (x - x[0]) @ weights / weights.sum())
    x, shifts, norms = x - center, np.zeros(degree), np.zeros(degree)
    check_memory("The basis of poly()", len(x), degree + 1)
    basis = np.empty((degree + 1, len(x)))
    basis[0] = np.sqrt(weights / weights.sum())
    for k in range(degree):
        vector = x * basis[k]
        shifts[k], length = vector @ basis[k], _compute_norm(vector)
        for _ in range(2):
            vector -= (basis[: k + 1] @ vector) @ basis[: k + 1]
        if (norm := _compute_norm(vector)) <= 1e-10 * length + 1e-14 * abs(center):
            break
        norms[k], basis[k + 1] = norm, vector / norm
    return center, shifts, norms


def _check_degree(function: str, degree: Any, minimum: int) -> int:
    count = check_count(f"The degree of {function}()", degree, minimum)
    if count > MAX_DEGREE:
        raise InputError(f"The degree of {function}() is {count:,}; the limit is {MAX_DEGREE}.")
    return count


def _fit_polynomial(x: ColumnStatistics, degree: Any = 1, raw: bool = False) -> State:
    degree = _check_degree("poly", degree, 1)
    if raw:
        return {"degree": degree}
    points, weights = x.compute_quadrature(degree)
    center, shifts, norms = compute_recurrence(points, weights, degree)
    height = float(weights.sum() ** -0.5)
    return {"centre": center, "height": height, "shifts": shifts.tolist(), "norms": norms.tolist()}


def _apply_polynomial(x: Array, state: State) -> Array:
    if "degree" in state:
        return x[:, None] ** np.arange(1, state["degree"] + 1)
    x = x - state["centre"]
    columns, previous_norm = [np.zeros(len(x)), np.full(len(x), state["height"])], 0.0
    for shift, norm in zip(state["shifts"], state["norms"], strict=True):
        columns.append(((x - shift) * columns[-1] - previous_norm * columns[-2]) / (norm or np.inf))
        previous_norm = norm
    return np.column_stack(columns[2:])


def _check_knot_count(count: int) -> None:
    if count > MAX_KNOT_COUNT:
        raise InputError(
            f"{count:,} knots or breaks were requested; the limit is {MAX_KNOT_COUNT:,}."
        )


def _compute_knots(
    x: ColumnStatistics, name: str, df: Any, min_df: int, knots: Any, boundary: Any
) -> list[float]:
    """The boundary knots around the given interior knots, or around quantiles set by `df`."""
    low, high = map(float, boundary or x.range())
    high = high if high > low else low + 1
    if knots is not None:
        interior_knots = np.sort(np.atleast_1d(knots))
        _check_knot_count(len(interior_knots))
        return [min([low, *interior_knots]), *interior_knots.tolist(), max([high, *interior_knots])]
    count = 0 if df is None else check_count(f"The df of {name}()", df, min_df) - min_df
    _check_knot_count(count)
    probabilities = [(index + 1) / (count + 1) for index in range(count)]
    quantiles = x.compute_quantiles(probabilities, low, high) if count else []
    # Ties can put a quantile on the boundary, where the spline would have no slope to continue.
    inside = [knot for knot in quantiles if low < knot < high]
    floor = low + (min(inside, default=high) - low) / 8
    ceiling = high - (high - max(inside, default=low)) / 8
    return [low, *(min(max(knot, floor), ceiling) for knot in quantiles), high]


def _fit_b_spline(
    x: ColumnStatistics,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
) -> State:
    check_choice("The extrapolation of bs()", extrapolation, ["extend"])
    degree, include_first = _check_degree("bs", degree, 0), bool(intercept or include_intercept)
    if (lower_bound, upper_bound) != (None, None):
        bounds = zip((lower_bound, upper_bound), x.range(), strict=True)
        boundary_knots = [observed if given is None else given for given, observed in bounds]
    knots = _compute_knots(x, "bs", df, degree + include_first, knots, boundary_knots)
    return {"knots": knots, "degree": degree, "intercept": include_first}


def _fit_natural_spline(
    x: ColumnStatistics,
    df: Any = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> State:
    knots = _compute_knots(x, "ns", df, 1 + bool(intercept), knots, boundary_knots)
    return {"knots": knots, "degree": 3, "intercept": bool(intercept)}


def _evaluate_spline_basis(x: Array, knots: Array, state: State, derivative: int = 0) -> Array:
    basis = np.zeros((len(x), len(knots) + state["degree"] - 1))
    fill_b_splines(x, knots, state["degree"], derivative, basis)
    return basis if state["intercept"] else basis[:, 1:]


def _apply_b_spline(x: Array, state: State) -> Array:
    check_memory("The basis of a spline", len(x), len(state["knots"]) + state["degree"])
    return _evaluate_spline_basis(np.array(x, float), np.array(state["knots"], float), state)


def _apply_natural_spline(x: Array, state: State) -> Array:
    """The combinations of cubic B-splines with no curvature at the boundary, and none beyond it."""
    check_memory("The basis of a spline", len(x), 3 * len(state["knots"]) + 6)
    knots = np.array(state["knots"], float)
    low, high = state["knots"][0], state["knots"][-1]
    clipped = np.minimum(np.maximum(x, low), high, dtype=float)
    values = _evaluate_spline_basis(clipped, knots, state)
    if np.count_nonzero(excess := x - clipped):
        values += excess[:, None] * _evaluate_spline_basis(clipped, knots, state, 1)
    # On the unit interval, since second derivatives scale with 1 / range² and could overflow.
    curvatures = _evaluate_spline_basis(_UNIT_INTERVAL, (knots - low) / (high - low), state, 2)
    reflectors, tau, _, _ = linalg.lapack.dgeqrf(curvatures.T)
    return np.asarray(
        linalg.lapack.dormqr("L", "T", reflectors, tau, values.T, len(x) + 1)[0][2:].T
    )


def _fit_cubic_spline(
    x: ColumnStatistics, df: Any = None, *, cyclic: bool, **options: Any
) -> State:
    """formulaic's own cubic regression splines."""
    check_choice("The extrapolation of cr()", options.pop("extrapolation", "extend"), ["extend"])
    df = None if df is None else check_count("The df of a spline", df, 1)
    _check_knot_count(df or 0)
    state: State = {}
    cubic_spline(x.values, df, cyclic=cyclic, _state=state, **options)
    return {name: np.asarray(value).tolist() for name, value in state.items()}


def _apply_cubic_spline(x: Array, state: State) -> Array:
    arrays = {name: np.array(value) for name, value in state.items() if isinstance(value, list)}
    return np.column_stack(list(cubic_spline(x, _state=state | arrays).values()))


def _fit_yeojohnson(x: ColumnStatistics, power: Any) -> State:
    """Far from 0, a negative power is a constant plus digits that rounding would lose."""
    power = check_number("The power of yeojohnson()", power)
    low, high = x.range()
    loses_precision = (low > 0 and (1 + low) ** min(power, 0) < 1e-6) or (
        high < 0 and (1 - high) ** min(2 - power, 0) < 1e-6
    )
    return {"power": power, "shifted": bool(loses_precision)}


def _apply_yeojohnson(x: Array, state: State) -> Array:
    power = state["power"]
    exponent, logs = np.where(x >= 0, power, 2 - power), np.log1p(np.abs(x))
    increment = np.expm1(exponent * logs)
    if not state["shifted"]:
        return np.sign(x) * np.where(exponent == 0, logs, increment / exponent)
    # Subtract the asymptote, which only changes the intercept.
    asymptote_sign, asymptote_power = (1, power) if power < 0 else (-1, 2 - power)
    return np.asarray(
        np.where(
            asymptote_sign * x > 0,
            asymptote_sign * np.exp(asymptote_power * logs) / asymptote_power,
            np.sign(x) * increment / exponent + asymptote_sign / asymptote_power,
        )
    )


def _fit_cut(
    x: ColumnStatistics,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
) -> State:
    """Intervals of equal width. They are numbered, since each fold has breaks of its own."""
    count = check_count("The breaks of cut()", breaks, 2)
    _check_knot_count(count)
    low, high = x.range()
    interior_knots = np.linspace(low, high if high > low else low + 1, count + 1)[1:-1].tolist()
    labels = list(range(1, count + 1)) if labels is None else labels
    return {"breaks": interior_knots, "labels": labels, "right": bool(right)}


def _apply_cut(x: Array, state: State) -> Array | Factor:
    breaks = [-np.inf, *state["breaks"], np.inf]
    return cut_at_breaks(x, breaks, state["labels"], right=state["right"])


STATISTICS: dict[str, Callable[..., Any]] = {
    "mean": lambda x: x.mean(),
    "sd": lambda x: x.sd(),
    "var": lambda x: x.sd() ** 2,
    "min": lambda x: x.range()[0],
    "max": lambda x: x.range()[1],
    "median": lambda x: x.compute_quantiles([0.5])[0],
    "quantile": lambda x, probs: (
        x.compute_quantiles(probs) if np.ndim(probs) else x.compute_quantiles([probs])[0]
    ),
}
TRANSFORMS = {
    "scale": Transform(_fit_scale, _apply_scale),
    "standardize": Transform(_fit_scale, _apply_scale),
    "center": Transform(partial(_fit_scale, scale=False), _apply_scale),
    "poly": Transform(_fit_polynomial, _apply_polynomial),
    "bs": Transform(_fit_b_spline, _apply_b_spline),
    "ns": Transform(_fit_natural_spline, _apply_natural_spline),
    "cr": Transform(partial(_fit_cubic_spline, cyclic=False), _apply_cubic_spline),
    "cs": Transform(partial(_fit_cubic_spline, cyclic=False), _apply_cubic_spline),
    "cc": Transform(partial(_fit_cubic_spline, cyclic=True), _apply_cubic_spline),
    "cut": Transform(_fit_cut, _apply_cut),
    "yeojohnson": Transform(_fit_yeojohnson, _apply_yeojohnson),
    **{name: Transform(fit, lambda _, value: value) for name, fit in STATISTICS.items()},
}

# Their state changes a term's basis but, beside an intercept, not the space that it spans.
AFFINE_TRANSFORMS = {"scale", "standardize", "center", "poly"}
# Its state only guards against rounding error, so every fold may share it.
FOLD_SHARED_TRANSFORMS = {"yeojohnson"}
