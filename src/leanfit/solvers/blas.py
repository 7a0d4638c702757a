"""SciPy's BLAS, callable from kernels that are cached on disk.

Routines take Fortran's arguments, and so interpret a C-ordered matrix as its transpose. An array
is passed as the address of its first element. Unlike SciPy's wrappers, kernels release the GIL.
"""

import ctypes
from types import ModuleType
from typing import Any

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_blas, cython_lapack
lazy from llvmlite import ir
lazy from numba import types

from leanfit.runtime.kernels import external_symbols, intrinsic

LOWER, UPPER, NO_TRANSPOSE, TRANSPOSED = (np.uint8(ord(letter)) for letter in "LUNT")
LEFT, NON_UNIT = (np.uint8(ord(letter)) for letter in "LN")
_get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _bind_routine(name: str, library: ModuleType) -> Any:
    symbol, capsule = f"leanfit_{name}", LowLevelCallable.from_cython(library, name).function
    address = external_symbols[symbol] = _get_capsule_pointer(capsule, _get_capsule_name(capsule))
    routine = ctypes.CFUNCTYPE(None)(address)

    def call_routine(*arguments: Any) -> None:
        routine(*map(_get_pointer, arguments))

    def generate_call(context: Any, builder: Any, signature: Any, packed: Any) -> None:
        pointers, byte_pointer = [], ir.IntType(8).as_pointer()
        for index, argument_type in enumerate(signature.args[0]):
            value = builder.extract_value(packed[0], index)
            if isinstance(argument_type, types.Array):
                pointer = context.make_array(argument_type)(context, builder, value).data
            else:
                if value.type == ir.IntType(64):
                    value = builder.trunc(value, ir.IntType(32))
                with builder.goto_entry_block():  # in a loop, alloca would grow the stack
                    pointer = builder.alloca(value.type)
                builder.store(value, pointer)
            pointers.append(builder.bitcast(pointer, byte_pointer))
        function_type = ir.FunctionType(ir.VoidType(), [byte_pointer] * len(pointers))
        builder.call(builder.module.declare_intrinsic(symbol, fnty=function_type), pointers)

    def type_call(typing_context: Any, *arguments: Any) -> Any:
        return types.void(types.StarArgTuple.from_types(arguments)), generate_call

    return intrinsic(call_routine)(type_call)


def _get_pointer(value: Any) -> Any:
    """An argument of a routine that is called from Python."""
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, float):
        return ctypes.byref(ctypes.c_double(value))
    if isinstance(value, np.generic) and value.dtype in (np.float32, np.uint8):
        return ctypes.c_char_p(value.tobytes())
    return ctypes.byref(ctypes.c_int(value))


axpy, copy, gemv, symv, syrk, trsv = (
    _bind_routine(f"d{name}", cython_blas)
    for name in ("axpy", "copy", "gemv", "symv", "syrk", "trsv")
)
gejsv, ormtr, pocon, potrf, stedc, sytrd, trtri = (
    _bind_routine(f"d{name}", cython_lapack)
    for name in ("gejsv", "ormtr", "pocon", "potrf", "stedc", "sytrd", "trtri")
)
scopy, sgemm, sgemv, strsm, strsv = (
    _bind_routine(f"s{name}", cython_blas) for name in ("copy", "gemm", "gemv", "trsm", "trsv")
)
spotrf = _bind_routine("spotrf", cython_lapack)
