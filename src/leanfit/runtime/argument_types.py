"""The types of a kernel's arguments, in a form that is hashable and needs no Numba."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

type Overload = tuple[Any, Hashable]  # a Kernel, and the type of its tuple of arguments


class ArrayType(NamedTuple):
    dtype: str
    ndim: int
    layout: str  # "C", "F", or "A" for any strides
    is_writable: bool


class TupleType(NamedTuple):
    tuple_class: type
    item_types: tuple[Hashable, ...]


def describe_type(value: Any) -> Any:
    """An ArrayType, a TupleType, or the class of a scalar."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return ArrayType(value.dtype.str, value.ndim, layout, flags.writeable)
    if isinstance(value, tuple):
        return TupleType(type(value), tuple(map(describe_type, value)))
    return type(value)


def make_example(value_type: Any) -> Any:
    """A small value that `describe_type` maps to `value_type`."""
    match value_type:
        case ArrayType(dtype, ndim, layout, is_writable):
            array = np.empty((4,) * ndim, dtype, "F" if layout == "F" else "C")
            array = array[::2] if layout == "A" else array
            array.flags.writeable = is_writable
            return array
        case TupleType(tuple_class, item_types):
            return getattr(tuple_class, "_make", tuple)(map(make_example, item_types))
    return np.random.default_rng(0) if value_type is np.random.Generator else value_type()
