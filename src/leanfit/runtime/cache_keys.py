"""The cache key of a kernel: a digest of everything that its machine code depends on.

Numba invalidates its cache only when a kernel's own file changes, although the machine code also
contains the kernel's callees and constants.
"""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

# The defining module of each kernel, subroutine and intrinsic, by object identity.
_origins: dict[int, tuple[object, str]] = {}


def register_origin(value: object, module_name: str) -> None:
    """Include module `module_name` in the key of each module that imports `value`."""
    _origins[id(value)] = value, module_name


@cache
def hash_module(name: str) -> str:
    """Digest a module's source, the compile options, and the globals that kernels can use.

    The globals are those defined at the module's first decorator, which include all its imports.
    """
    module, options_module = sys.modules.get(name), sys.modules[f"{__package__}.kernels"]
    parts = [np.__version__, _hash_source(options_module), _hash_source(module)]
    for key, value in list(vars(module).items()):
        if not key.startswith("__") and (description := _describe_global(value, name)):
            parts.append(f"{key}={description}")
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


@cache
def _hash_source(module: Any) -> str:
    if not getattr(module, "__file__", None):
        raise FileNotFoundError(f"{module} has no source file.")
    return hashlib.sha256(module.__loader__.get_data(module.__file__)).hexdigest()


def _describe_global(value: Any, importer: str) -> str:
    """What compiled code in module `importer` can take from `value`; empty if nothing."""
    if isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | None):
        return repr(value)
    if isinstance(value, np.ndarray):
        return repr((value.dtype, value.shape, value.tobytes()))
    if isinstance(value, tuple):
        return repr([_describe_global(item, importer) for item in value])
    if isinstance(value, type):  # a scalar type, or a named tuple and its layout
        is_scalar = issubclass(value, np.generic)
        return value.__name__ if is_scalar else " ".join(getattr(value, "_fields", ()))
    if id(value) in _origins:
        origin = _origins[id(value)][1]
    elif isinstance(value, ModuleType) and not hasattr(value, "__path__"):
        origin = value.__name__
    else:
        return ""
    is_local = origin.partition(".")[0] in (importer.partition(".")[0], "leanfit")
    return hash_module(origin) if is_local and origin != importer else ""


@cache
def remove_stale_files(cache_directory: str, source_path: str, digest: str) -> None:
    """Delete the module's cache files with another `digest`, and those of deleted modules."""
    source = Path(source_path)
    with suppress(OSError):  # another process may be deleting them too
        modules = {name.partition(".")[0] for name in os.listdir(source.parent)}
        for name in os.listdir(cache_directory):
            module = name.partition(".")[0]
            is_stale = digest not in name if module == source.stem else module not in modules
            if is_stale and name.endswith((".nbi", ".nbc", ".pending")):
                os.remove(os.path.join(cache_directory, name))
