"""Alternatives to loading Numba and compiling each kernel in turn.

No numerical library is imported until a kernel is called.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from leanfit.runtime.hooks import call_handler
lazy from leanfit.runtime.argument_types import Overload, describe_type
lazy from leanfit.runtime.interpreter import NotInterpretedError
lazy from leanfit.runtime.object_files import get_object_path, load_kernel
lazy from leanfit.runtime.precompiler import CompilerPool, compile_in_background

_MIN_POSTPONED_SECONDS = 0.4  # of compilation
# A call into an object file has the larger overhead, so a busy kernel is worth loading Numba for.
_MAX_OBJECT_FILE_CALLS = 5000


class _Postponed(BaseException):
    """Unwinds a job that needs a kernel which is slow to compile. Its argument is the Overload."""


class _DeferringHandler:
    """Runs a kernel from its object file, from Numba's cache or interpreted, in that order."""

    def __init__(self) -> None:
        self.loaded: dict[Overload, Callable[..., Any] | None] = {}
        self.call_counts: Counter[Any] = Counter()
        self.to_compile: set[Overload] = set()
        self.to_export: set[Overload] = set()

    def __call__(self, kernel: Any, arguments: tuple[Any, ...]) -> Any:
        if function := self.find_compiled(kernel, arguments):
            return function(*arguments)
        try:
            return self.interpret_call(kernel, arguments)
        except NotInterpretedError:
            return kernel.dispatcher(*arguments)

    def find_compiled(self, kernel: Any, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
        self.call_counts[kernel] += 1
        is_exportable = not kernel.may_allocate and kernel.digest and sys.platform == "linux"
        if is_exportable and self.call_counts[kernel] <= _MAX_OBJECT_FILE_CALLS:
            function = self._load_object_file((kernel, describe_type(arguments)))
            if function is not None:
                return function
        return kernel.dispatcher if kernel.is_compiled else None

    def interpret_call(self, kernel: Any, arguments: tuple[Any, ...], share: float = 1.0) -> Any:
        result = kernel.interpreted(*arguments, budget_share=share)
        self.to_compile.add((kernel, describe_type(arguments)))
        return result

    def _load_object_file(self, overload: Overload) -> Callable[..., Any] | None:
        if overload not in self.loaded:
            path, function = get_object_path(*overload), None
            try:
                function = load_kernel(path)
            except OSError:
                self.to_export.add(overload)
            self.loaded.setdefault(overload, function)
        return self.loaded[overload]


@contextmanager
def defer_compilation() -> Iterator[None]:
    """Interpret small calls of uncached kernels, and compile them in the background afterwards."""
    handler = _DeferringHandler()
    try:
        with call_handler.set(handler):
            yield
    finally:
        if handler.to_compile or handler.to_export:
            compile_in_background(handler.to_compile, handler.to_export)


def run_with_parallel_compilation[R](
    jobs: Sequence[Callable[[], R]], repeat_count: int = 1
) -> Iterator[tuple[int, R]]:
    """Yield each job's index and result, compiling the kernels of different jobs at once.

    A job that reaches an uncached kernel is abandoned, and repeated once that kernel is compiled,
    so it must have no side effects. Under `defer_compilation` the kernel is interpreted instead,
    if its budget allows for `repeat_count` times the job's work.
    """
    handler = call_handler.get()
    outer = handler if isinstance(handler, _DeferringHandler) else None

    def postpone_call(kernel: Any, arguments: tuple[Any, ...]) -> Any:
        if outer and (function := outer.find_compiled(kernel, arguments)):
            return function(*arguments)
        if kernel.is_compiled or kernel.interpreted.compile_seconds < _MIN_POSTPONED_SECONDS:
            return kernel.dispatcher(*arguments)
        if outer:
            with suppress(NotInterpretedError):
                return outer.interpret_call(kernel, arguments, 1 / repeat_count)
        raise _Postponed((kernel, describe_type(arguments)))

    ready, waiting = list(range(len(jobs))), dict[Overload, list[int]]()
    with closing(CompilerPool()) as pool:
        while ready:
            results = {}
            for index in ready:  # all before any result is used, so that the pool starts early
                try:
                    with call_handler.set(postpone_call):
                        results[index] = jobs[index]()
                except _Postponed as postponed:
                    if (overload := postponed.args[0]) not in waiting:
                        pool.submit(overload)
                    waiting.setdefault(overload, []).append(index)
            yield from results.items()
            ready = waiting.pop(pool.get_compiled()) if waiting else []
