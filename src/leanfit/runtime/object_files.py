"""Run non-allocating kernels from object files, which load without Numba.

A file holds one kernel for one signature and one CPU, behind an entry point that `exporter`
generates. The entry point takes a buffer of 8-byte slots, reads the arguments from it, and writes
the result to its start. A scalar has one slot; an array has its address, shape and strides.
It returns 1 if the kernel raises an exception, and otherwise 0.
"""

import ctypes
import hashlib
import os
import pickle
import struct
from collections.abc import Hashable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding

from leanfit.runtime.kernels import Kernel, external_symbols

FORMAT_VERSION = 1
ENTRY_POINT = "call_kernel"


class ObjectFile(NamedTuple):
    machine_code: bytes
    result_format: str  # for `struct`
    returns_tuple: bool


class LoadedKernel:
    """Callable with arguments of the signature that it was exported for. It releases the GIL."""

    def __init__(self, file: ObjectFile) -> None:
        self.file = file
        for symbol, address in list(external_symbols.items()):
            binding.add_symbol(symbol, address)
        # The engine owns the machine code. Each file has its own, as their symbols are the same.
        self.engine = binding.create_mcjit_compiler(
            binding.parse_assembly(""), create_target_machine()
        )
        self.engine.add_object_file(binding.ObjectFileRef.from_data(file.machine_code))
        self.engine.finalize_object()
        address = self.engine.get_function_address(ENTRY_POINT)
        self.entry_point = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)

    def __call__(self, *arguments: Any) -> Any:
        slots, result_format = _pack_value(arguments), self.file.result_format
        buffer = ctypes.create_string_buffer(slots, len(slots) + struct.calcsize(result_format))
        if self.entry_point(buffer):
            raise RuntimeError("A compiled kernel raised an exception.")
        results = struct.unpack_from(result_format, buffer)
        return results if self.file.returns_tuple else next(iter(results), None)


def _pack_value(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        fields = value.ctypes.data, *value.shape, *value.strides
        return struct.pack(f"{len(fields)}q", *fields)
    if isinstance(value, tuple):
        return b"".join(map(_pack_value, value))
    if value is None:
        return b""
    if isinstance(value, float | np.floating):
        return struct.pack("d", value)
    return struct.pack("Q" if isinstance(value, np.uint64) else "q", int(value))


def load_kernel(path: Path) -> LoadedKernel | None:
    """None for an empty file, which marks a kernel that needs Numba. Raises OSError if absent."""
    content = path.read_bytes()
    return LoadedKernel(pickle.loads(content)) if content else None


def get_object_path(kernel: Kernel, signature: Hashable) -> Path:
    """In NUMBA_CACHE_DIR if that is set, or else with this package's bytecode."""
    configured = os.environ.get("NUMBA_CACHE_DIR")
    directory = Path(configured) if configured else Path(__spec__.cached or __file__).parent
    key = repr((FORMAT_VERSION, signature, _describe_host()))
    name = f"{kernel.py_func.__module__}.{kernel.py_func.__name__}"
    return directory / f"{name}-{kernel.digest}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.obj"


@cache
def _describe_host() -> tuple[str, str, str]:
    """The target triple, and the CPU's name and features."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot detect them on every platform
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def create_target_machine() -> Any:
    triple, cpu, features = _describe_host()
    return binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)
