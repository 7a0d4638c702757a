"""The hook through which `deferral` intercepts kernel calls, apart so that it needs no NumPy."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# If set, it receives each call of a kernel: the Kernel, and its arguments.
call_handler: ContextVar[Callable[[Any, tuple[Any, ...]], Any] | None] = ContextVar(
    "call_handler", default=None
)
