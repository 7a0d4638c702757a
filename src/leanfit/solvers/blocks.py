"""Submatrices of X gathered for BLAS from either memory order, and their cross-products."""

from typing import Any

import numpy as np
lazy from llvmlite import ir
lazy from numba import types

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import intrinsic, non_allocating_kernel
from leanfit.solvers import blas
from leanfit.solvers.blas import LOWER, NO_TRANSPOSE, TRANSPOSED


def get_flat_view(X: Array, rows: Array) -> tuple[Array, Array, int]:
    """`X` as a read-only vector, the offsets of `rows` in it, and the column stride."""
    if not (X.flags.c_contiguous or X.flags.f_contiguous):
        X, rows = np.ascontiguousarray(X[rows]), np.arange(len(rows))
    flat = X.ravel(order="K").view()
    flat.flags.writeable = False  # one signature, whatever the caller's array allows
    row_stride, column_stride = (X.shape[1], 1) if X.flags.c_contiguous else (1, X.shape[0])
    return flat, (rows * row_stride).astype(np.uint64), column_stride


def gather_block(X: Array, rows: Array, columns: Array, out: Array | None = None) -> Array:
    """`X[rows][:, columns]`, in the memory order of `out`, or else in that of X."""
    flat, row_offsets, column_stride = get_flat_view(X, rows)
    column_offsets = (columns * column_stride).astype(np.uint64)
    if out is None:
        out = np.empty((len(rows), len(columns)), order="C" if column_stride == 1 else "F")
    if out.flags.c_contiguous:
        _gather_tiles(
            flat, row_offsets, column_offsets, len(columns) if column_stride == 1 else 16, out
        )
    else:
        _gather_tiles(
            flat, column_offsets, row_offsets, 16 if column_stride == 1 else len(rows), out.T
        )
    return out


@intrinsic(lambda array, index: None)
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the CPU cache."""

    def generate_call(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        int32 = ir.IntType(32)
        options = [int32(value) for value in (0, 2, 1)]  # to read, into L2, as data
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[int32] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(function, [address, *options])

    return types.void(array, index), generate_call


@non_allocating_kernel
def _gather_tiles(flat: Array, outer: Array, inner: Array, tile_size: int, out: Array) -> None:
    """`out[j, i] = flat[outer[j] + inner[i]]`. A small `tile_size` keeps a transpose in cache."""
    for start in range(0, len(inner), max(tile_size, 1)):
        offsets = inner[start : start + tile_size]
        is_contiguous = True
        for i in range(len(offsets)):
            is_contiguous &= offsets[i] == offsets[0] + np.uint64(i)
        for j in range(len(outer)):
            target, offset = out[j, start:], outer[j]
            if is_contiguous:
                source = flat[offsets[0] + offset :]
                for i in range(len(offsets)):
                    target[i] = source[i]
            else:
                for i in range(len(offsets)):
                    target[i] = flat[offsets[i] + offset]


def add_cross_products(total: Array, rows: Array, sign: float = 1.0) -> None:
    """Add sign * rows'rows to the upper triangle of `total`. `rows` is in either memory order."""
    if rows.size:
        layout = NO_TRANSPOSE if rows.flags.c_contiguous else TRANSPOSED
        _add_cross_products(
            total, rows if layout == NO_TRANSPOSE else rows.T, layout, len(rows), sign
        )


@non_allocating_kernel
def _add_cross_products(
    total: Array, stored: Array, layout: np.uint8, row_count: int, sign: float
) -> None:
    size = len(total)
    blas.syrk(LOWER, layout, size, row_count, sign, stored, stored.shape[1], 1.0, total, size)


@non_allocating_kernel
def mirror_upper_triangle(matrix: Array) -> None:
    """Copy the upper triangle to the lower."""
    for start in range(0, len(matrix), 16):
        for i in range(start, len(matrix)):
            for j in range(start, min(start + 16, i)):
                matrix[i, j] = matrix[j, i]
