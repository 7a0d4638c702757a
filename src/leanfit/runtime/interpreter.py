"""Run a kernel's own source as Python, within a time budget, for jobs too small to compile for.

The budget is half of the estimated compile time, so a job that is too large loses little.
A call works on copies of its arrays, so that one that fails can be repeated as compiled code.
"""

import builtins
import math
import threading
from collections.abc import Callable
from time import perf_counter
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from leanfit.runtime.arrays import Array

_SECONDS_PER_BYTECODE_BYTE = 3e-4  # of compilation
_MAX_COPIED_BYTES = 2**22

# Numba's integer arithmetic is 64-bit, and its unsigned indices mix with signed ones.
_python_equivalents: dict[Any, Any] = {np.uint64: int}
_lock = threading.Lock()  # interpreted calls hold the GIL, so they gain nothing by overlapping


class NotInterpretedError(Exception):
    """The call must be compiled. Its arguments are unchanged."""


def register_equivalent(intrinsic: object, equivalent: Callable[..., Any]) -> None:
    """Make interpreted kernels call `equivalent` in place of `intrinsic`."""
    _python_equivalents[intrinsic] = equivalent


class InterpretedFunction:
    """A copy of a function and of its callees, whose globals refer to no compiled code."""

    def __init__(self, function: FunctionType) -> None:
        self.copies: dict[FunctionType, FunctionType] = {}
        self.function = self._translate(function, set())
        code_size = sum(len(callee.__code__.co_code) for callee in self.copies)
        self.compile_seconds = _SECONDS_PER_BYTECODE_BYTE * code_size  # an estimate
        self.used_seconds = 0.0
        self.deadline = 0.0

    def __call__(self, *arguments: Any, budget_share: float = 1.0) -> Any:
        """This call and the earlier ones together may take `budget_share` of the budget."""
        with _lock, np.errstate(all="ignore"):
            start = perf_counter()
            self.deadline = start + budget_share * self.compile_seconds / 2 - self.used_seconds
            buffers: dict[int, tuple[Array, Array, Array]] = {}
            try:
                self._check_deadline()
                result = self.function(*_copy_arrays(arguments, buffers))
            except Exception as error:  # also Python's own, such as for a division by zero
                if not isinstance(error, TimeoutError):
                    self.used_seconds = math.inf
                raise NotInterpretedError from error
            finally:
                self.used_seconds += perf_counter() - start
        for original, before, after in buffers.values():
            np.copyto(original, after, where=before != after)  # other threads may write the rest
        return result

    def _check_deadline(self) -> None:
        if perf_counter() >= self.deadline:
            raise TimeoutError

    def _make_range(self, *bounds: int) -> range:
        self._check_deadline()
        return range(*bounds)

    def _translate(self, value: Any, names: set[str]) -> Any:
        """The Python equivalent of a global. Of a module, only the attributes `names` are kept."""
        if isinstance(value, ModuleType):
            used = [name for name in names if name in vars(value)]
            return SimpleNamespace({n: self._translate(getattr(value, n), set()) for n in used})
        if not callable(value):
            return value
        if value in _python_equivalents:
            return _python_equivalents[value]
        function = getattr(value, "py_func", value)
        if not isinstance(function, FunctionType) or function.__module__.startswith("numpy"):
            return value
        if function not in self.copies:
            namespace = {"__builtins__": builtins, "range": self._make_range}
            self.copies[function] = FunctionType(
                function.__code__, namespace, None, function.__defaults__, function.__closure__
            )
            names = _get_names(function.__code__)
            for name in names & function.__globals__.keys():
                namespace[name] = self._translate(function.__globals__[name], names)
        return self.copies[function]


def _get_names(code: CodeType) -> set[str]:
    nested = (_get_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested)


def _copy_arrays(value: Any, buffers: dict[int, tuple[Array, Array, Array]]) -> Any:
    """Copy the writable arrays in `value`. Views of one buffer remain views of one copy.

    `buffers` receives each buffer, a snapshot of it and its copy, as bytes.
    """
    if isinstance(value, tuple):
        items = [_copy_arrays(item, buffers) for item in value]
        return getattr(value, "_make", tuple)(items)
    if not (isinstance(value, np.ndarray) and value.size):
        return value
    owner = value.base if isinstance(value.base, np.ndarray) else value
    if owner.nbytes > _MAX_COPIED_BYTES or not owner.flags.forc:
        raise MemoryError
    if not owner.flags.writeable:
        return value
    if id(owner) not in buffers:
        original = owner.ravel(order="K").view(np.uint8)
        buffers[id(owner)] = original, original.copy(), original.copy()
    offset = value.ctypes.data - owner.ctypes.data
    return np.ndarray(value.shape, value.dtype, buffers[id(owner)][2], offset, value.strides)
