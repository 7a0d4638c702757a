"""The decorators of compiled code, and its compile options.

Importing and initializing Numba takes longer than a small fit. So a decorator only records its
function, and `load_numba` applies Numba's decorators when the first dispatcher is needed.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

lazy import numba
lazy from llvmlite import binding
lazy from numba import extending

from leanfit.runtime.cache_keys import hash_module, register_origin, remove_stale_files
from leanfit.runtime.hooks import call_handler
from leanfit.runtime.interpreter import InterpretedFunction, register_equivalent

# Sums may be reassociated, so that loops vectorize; infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}

# The addresses of the C functions that kernels call. Cached code may hold a symbol's name, but not
# its address, which changes with each process.
external_symbols: dict[str, int] = {}

_lock = threading.RLock()
_pending_definitions: list[Callable[[], object]] = []
_numba_objects: dict[int, Any] = {}  # by the identity of the function that each replaces
_module_names: set[str] = set()  # of the modules with compiled code


class Kernel:
    """A function that Numba compiles on demand. `hooks.call_handler` may intercept its calls."""

    def __init__(self, function: Any, may_allocate: bool) -> None:
        self.py_func, self.may_allocate = function, may_allocate
        self.digest = _register(self, function.__module__)
        if self.digest:  # Numba names the cache files after `__qualname__`
            function.__qualname__ = f"{function.__name__}_{self.digest}"

    def __call__(self, *arguments: Any) -> Any:
        if handle_call := call_handler.get():
            return handle_call(self, arguments)
        return self.dispatcher(*arguments)

    @cached_property
    def dispatcher(self) -> Any:
        with _lock:
            if "dispatcher" not in vars(self):  # or else another thread has just created it
                load_numba()
                vars(self)["dispatcher"] = self._create_dispatcher()
            return vars(self)["dispatcher"]

    @cached_property
    def interpreted(self) -> InterpretedFunction:
        return InterpretedFunction(self.py_func)

    @property
    def cache_prefix(self) -> Path | None:
        """The start of the paths of this kernel's files in Numba's cache."""
        directory = self.dispatcher.stats.cache_path
        module = Path(self.py_func.__code__.co_filename).stem
        return directory and Path(directory, f"{module}.{self.py_func.__qualname__}")

    @property
    def is_compiled(self) -> bool:
        return bool(self._is_cached or self.dispatcher.signatures)

    @cached_property
    def _is_cached(self) -> bool:
        prefix = self.cache_prefix
        return bool(prefix and any(prefix.parent.glob(f"{prefix.name}-*.nbi")))

    def _create_dispatcher(self) -> Any:
        # `_nrt` is the option that `numba.extending.register_jitable` documents.
        options = {**_OPTIONS, "nogil": True, **({} if self.may_allocate else {"_nrt": False})}
        function, digest = self.py_func, self.digest
        try:
            dispatcher: Any = numba.njit(cache=bool(digest), **options)(function)
        except OSError, RuntimeError:  # no writable cache directory
            return numba.njit(**options)(function)
        if digest and dispatcher is not function:  # NUMBA_DISABLE_JIT returns the function itself
            remove_stale_files(dispatcher.stats.cache_path, function.__code__.co_filename, digest)
        return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, release the GIL in it, and cache it on disk."""
    return Kernel(function, may_allocate=True)


def non_allocating_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` without reference counting. Neither it nor its subroutines can allocate arrays.

    Reference counting dominates the run time where small functions receive many arrays. Without
    it, the command can also run the kernel without Numba; see `object_files`.
    """
    return Kernel(function, may_allocate=False)


def subroutine[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Make `function` callable from kernels. Calls from Python remain interpreted."""
    _register(function, function.__module__)
    options = {**_OPTIONS, "no_rewrites": True, **options}
    run_before_compilation(lambda: extending.register_jitable(**options)(function))
    return function


def small_subroutine[F: Callable[..., Any]](function: F) -> F:
    """A `subroutine` that LLVM always inlines, as passing its arrays costs more than its body."""
    return subroutine(function, forceinline=True)


def inline_subroutine(function: Callable[..., Any]) -> Any:
    """A `subroutine` that is expanded at its call site, for functions with one caller.

    Numba optimizes each subroutine together with all its callees, so removing a level from a deep
    call tree saves compiling those callees once more.
    """
    return _replace_later(function, lambda: numba.njit(inline="always", **_OPTIONS)(function))


def intrinsic(equivalent: Callable[..., Any]) -> Callable[[Any], Any]:
    """Define a Numba intrinsic, and the Python `equivalent` that interpreted kernels call."""

    def create_intrinsic(definition: Any) -> Any:
        result = extending.intrinsic(definition)
        register_equivalent(result, equivalent)
        return result

    register_equivalent(equivalent, equivalent)
    return lambda definition: _replace_later(equivalent, partial(create_intrinsic, definition))


def run_before_compilation(define: Callable[[], object]) -> None:
    """Call `define`, which extends Numba, before the next dispatcher is created."""
    _pending_definitions.append(define)


def load_numba() -> None:
    """Apply the pending definitions, and bind the Numba objects in the modules that use them."""
    with _lock:
        while _pending_definitions:
            _pending_definitions[0]()
            del _pending_definitions[0]  # only now, so that Ctrl-C during an import loses none
        for symbol, address in list(external_symbols.items()):
            binding.add_symbol(symbol, address)
        for module_name in sys.modules.keys() & _module_names:
            namespace = vars(sys.modules[module_name])
            for name, value in list(namespace.items()):
                if id(value) in _numba_objects:
                    namespace[name] = _numba_objects[id(value)]


def _register(value: object, module_name: str) -> str | None:
    """The digest of the module that defines `value`, or None if it has no source file."""
    _module_names.add(module_name)
    register_origin(value, module_name)
    with suppress(OSError):
        return hash_module(module_name)  # at import, while the file matches the loaded code
    return None


def _replace_later(function: Callable[..., Any], create: Callable[[], Any]) -> Any:
    """`function`, which `load_numba` replaces with the result of `create` in module globals."""

    def define() -> None:
        _numba_objects[id(function)] = replacement = create()
        register_origin(replacement, function.__module__)

    _register(function, function.__module__)
    run_before_compilation(define)
    return function


def _register_kernel_type() -> None:
    """Let kernels call kernels."""
    extending.typeof_impl.register(
        Kernel, lambda value, context: extending.typeof_impl(value.dispatcher, context)
    )


run_before_compilation(_register_kernel_type)
