"""Array types, and a memory check before large allocations."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import psutil

from leanfit.errors import InputError

Array = NDArray[Any]
Matrix = Any  # a float64 array in any memory order, or a scipy CSC array

EPS = float(np.finfo(float).eps)


def check_memory(description: str, *shape: int) -> None:
    """Raise InputError if a float64 array of `shape` would exceed the available memory."""
    byte_count = 8 * math.prod(map(float, shape))
    if byte_count < 2**28:
        return
    available = psutil.virtual_memory().available
    if byte_count > available:
        raise InputError(
            f"{description} would be {' × '.join(f'{length:,}' for length in shape)} and take "
            f"{byte_count / 1e9:,.1f} GB, but only {available / 1e9:.1f} GB of memory is free."
        )
