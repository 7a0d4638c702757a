"""Limits on the magnitude of the data, within which no solver overflows or underflows.

Solvers form w·x², w·y² and the squared slope (y/x)². The limits keep each inside the range of
float64, with a margin for long sums and for ill-conditioning.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from leanfit.errors import InputError
from leanfit.runtime.arrays import Array
from leanfit.solvers.sample import DataArrays

MAX_MAGNITUDE = 1e110
MAX_WEIGHT = 1e50
MAX_SLOPE = 1e130
MAX_LINK_OFFSET = 1e7  # the rounding error of a larger one exceeds the solvers' tolerance
# A sum this near 1 shows that its column is within every limit, whatever the response.
_MAX_TRUSTED_SUM = 1e18


def measure_magnitudes(data: DataArrays, column_sums: Array | None = None) -> Array:
    """The largest absolute value of each column of X, then of y, the weights and the offset.

    A column far inside the limits gets a sum as an estimate. `column_sums`, taken with irregular
    multipliers near 1, save the pass over X for that.
    """
    X = data.X
    if column_sums is not None:
        magnitudes = np.abs(column_sums)
    elif sparse.issparse(X):
        magnitudes = abs(X).sum(axis=0)
    else:
        magnitudes = np.sqrt(np.einsum("ij,ij->j", X, X))
    untrusted = _find_untrusted(magnitudes)
    step = max(2**22 // X.shape[0], 1)  # bounds the size of each copy
    for start in range(0, len(untrusted), step):
        columns = untrusted[start : start + step]
        maxima = abs(X[:, columns]).max(axis=0)
        magnitudes[columns] = maxima.toarray() if sparse.issparse(maxima) else maxima
    offset = 0 if data.offset is None else np.abs(data.offset).max()
    return np.concatenate([magnitudes, [np.abs(data.y).max(), data.weights.max(), offset]])


def _find_untrusted(magnitudes: Array) -> Array:
    is_trusted = (magnitudes > 1 / _MAX_TRUSTED_SUM) & (magnitudes < _MAX_TRUSTED_SUM)
    return (~is_trusted).nonzero()[0]


def check_magnitudes(
    magnitudes: Array, column_names: Sequence[str], response_name: str | None
) -> None:
    """Refuse a result of `measure_magnitudes` that is past the limits. All zeros are accepted."""
    response, weight, offset = magnitudes[-3:].tolist()
    _check_range(f"the response {response_name or 'y'!r} less any offset", response, MAX_MAGNITUDE)
    _check_range("`weights=`", weight, MAX_WEIGHT)
    if offset > MAX_LINK_OFFSET:
        raise InputError(
            f"The offset reaches {offset:.3g} in absolute value; the limit is {MAX_LINK_OFFSET:g}. "
            "It is added to the linear predictor, so pass an exposure as its logarithm."
        )
    predictors = magnitudes[:-3]
    if not len(_find_untrusted(predictors)):
        return
    nonzero = predictors[predictors != 0]
    for magnitude in (float(nonzero.max(initial=1)), float(nonzero.min(initial=1))):
        if 1 / _MAX_TRUSTED_SUM < magnitude < _MAX_TRUSTED_SUM:
            continue
        index = np.isclose(predictors, magnitude, rtol=0, atol=0, equal_nan=True).argmax()
        subject = f"column {column_names[int(index)]!r}"
        _check_range(subject, magnitude, MAX_MAGNITUDE)
        if response and not 1 / MAX_SLOPE <= response / magnitude <= MAX_SLOPE:
            raise InputError(
                f"The largest absolute values of {subject} ({magnitude:.3g}) and the response "
                f"({response:.3g}) differ by a factor above {MAX_SLOPE:g}, so the squared "
                "coefficient would overflow or underflow. Rescale either of them."
            )


def _check_range(subject: str, magnitude: float, limit: float) -> None:
    if magnitude == 0 or 1 / limit <= magnitude <= limit:
        return
    remedy = "Rescale the variables that it is computed from."
    if math.isfinite(magnitude):
        remedy = f"Rescale it, for example by dividing it by {magnitude:.0e}."
    raise InputError(
        f"The largest absolute value of {subject} is {magnitude:.3g}, outside the supported range "
        f"of {1 / limit:g} to {limit:g}: sums of squares could "
        f"{'underflow' if magnitude < 1 else 'overflow'}. {remedy}"
    )
