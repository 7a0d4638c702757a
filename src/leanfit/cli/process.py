"""Settings of the command's own process that shorten its start and its exit."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import LazyLoader, find_spec, module_from_spec

# SciPy imports every subpackage of NumPy, and these two take half as long as SciPy itself.
_UNUSED_NUMPY_SUBPACKAGES = "f2py", "testing"


@contextmanager
def configure_process() -> Iterator[None]:
    """Collect garbage rarely and, if the block succeeds, exit without finalizing the modules."""
    has_succeeded = False

    @atexit.register  # before the libraries' handlers, so that it runs after them
    def exit_immediately() -> None:
        if has_succeeded:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(0)

    gc.set_threshold(400_000)  # more objects than the imports create
    try:
        yield
        has_succeeded = True
    finally:
        gc.freeze()


def postpone_unused_imports() -> None:
    """Make the unused subpackages of NumPy load on their first attribute access."""
    for name in _UNUSED_NUMPY_SUBPACKAGES:
        if f"numpy.{name}" not in sys.modules and (spec := find_spec(f"numpy.{name}")):
            assert spec.loader is not None
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(import_module("numpy"), name, module)
