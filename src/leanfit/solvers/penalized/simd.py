"""A SIMD vector type for kernels: 16 lanes, or the lanes of a cache line.

A product with a large matrix is bound by memory bandwidth, so 16 right-hand sides cost little more
than one. BLAS packs the matrix before such a thin product, and Numba does not vectorize such short
loops. Arithmetic, `min` and `max` take a SimdVector on the left, and one or a scalar on the right.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
lazy from llvmlite import ir
lazy from numba import extending, types

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import intrinsic, non_allocating_kernel, run_before_compilation
from leanfit.solvers.blocks import prefetch

LANE_COUNT = 16
LINE_SIZE = 64  # of a cache line, in bytes


def allocate_vectors(*shape: int, dtype: type = np.float32) -> Array:
    """A zeroed array of shape (*shape, LANE_COUNT), aligned to a cache line."""
    size = math.prod(shape) * LANE_COUNT
    memory: Array = np.zeros(size + LANE_COUNT, dtype)
    start = -memory.ctypes.data % LINE_SIZE // memory.itemsize
    return memory[start : start + size].reshape(*shape, LANE_COUNT)


@cache
def _get_vector_class() -> Any:
    """Defined on demand, because its base class needs Numba."""

    class SimdVector(types.Type):
        def __init__(self, dtype: Any, lane_count: int = LANE_COUNT) -> None:
            self.dtype, self.lane_count = dtype, lane_count
            super().__init__(name=f"SimdVector({dtype}, {lane_count})")

    @extending.register_model(SimdVector)
    class SimdVectorModel(extending.models.PrimitiveModel):
        def __init__(self, manager: Any, vector_type: SimdVector) -> None:
            element = manager.lookup(vector_type.dtype).get_value_type()
            llvm_type = ir.VectorType(element, vector_type.lane_count)
            super().__init__(manager, vector_type, llvm_type)  # type: ignore[no-untyped-call]

    return SimdVector


def _define_accessors(count_lanes: Callable[[int], int]) -> tuple[Any, Any, Any]:
    """Intrinsics that load, store and zero a row of an array viewed as (-1, lanes)."""

    def get_row(array: Array, row: int) -> Array:
        count = count_lanes(array.itemsize)
        return array.reshape(-1)[row * count : (row + 1) * count]

    def get_type(array: Any) -> Any:
        return _get_vector_class()(array.dtype, count_lanes(array.dtype.bitwidth // 8))

    def get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, row = signature.args[:2]
        data = context.make_array(array)(context, builder, arguments[0]).data
        rows = builder.bitcast(data, context.get_value_type(get_type(array)).as_pointer())
        return builder.gep(rows, [context.cast(builder, arguments[1], row, types.intp)])

    @intrinsic(lambda array, row: get_row(array, row).copy())
    def load(typing_context: Any, array: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(get_pointer(context, builder, signature, arguments), align=4)

        return get_type(array)(array, row), generate

    @intrinsic(lambda array, row, value: np.copyto(get_row(array, row), value))
    def store(typing_context: Any, array: Any, row: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            pointer = get_pointer(context, builder, signature, arguments)
            builder.store(arguments[2], pointer, align=4)

        return types.void(array, row, get_type(array)), generate

    @intrinsic(lambda array: np.zeros(count_lanes(array.itemsize), array.dtype))
    def make_zeros(typing_context: Any, array: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return ir.Constant(context.get_value_type(signature.return_type), None)

        return get_type(array)(array), generate

    return load, store, make_zeros


load_vector, store_vector, zero_like = _define_accessors(lambda itemsize: LANE_COUNT)
load_line, store_line, zero_line = _define_accessors(lambda itemsize: LINE_SIZE // itemsize)


@intrinsic(lambda index: index + 1)
def increment_opaquely(typing_context: Any, index: Any) -> Any:
    """`index + 1`, hidden from LLVM. Unrolling a loop that fills the registers would spill them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.add(arguments[0], arguments[0].type(1))
        return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)

    return index(index), generate


def _define_operator(function: Any, emit: Any) -> None:
    vector_class = _get_vector_class()

    @extending.type_callable(function)
    def infer(typing_context: Any) -> Any:
        return lambda left, right: left if isinstance(left, vector_class) else None

    @extending.lower_builtin(function, vector_class, vector_class)
    @extending.lower_builtin(function, vector_class, types.Float)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector_type, other), (left, right) = signature.args, arguments
        if other != vector_type:
            number = context.cast(builder, right, other, vector_type.dtype)
            right = builder.insert_element(left, number, ir.IntType(32)(0))
            right = builder.shuffle_vector(
                right, left, ir.VectorType(ir.IntType(32), vector_type.lane_count)(None)
            )
        return emit(builder, left, right)


def _select_by_comparison(comparison: str, builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


@run_before_compilation
def _define_operators() -> None:
    _define_operator(operator.add, lambda builder, a, b: builder.fadd(a, b))
    _define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b))
    _define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b))
    _define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
    _define_operator(min, partial(_select_by_comparison, "<"))
    _define_operator(max, partial(_select_by_comparison, ">"))


@non_allocating_kernel
def add_products(matrix: Array, rows: Array, start: int, vectors: Array, totals: Array) -> None:
    """totals += matrix[rows, start : start + len(vectors)] @ vectors, in lines."""
    last = len(rows) - 1
    for k in range(0, len(rows), 6):  # six accumulators hide the multiply-add latency
        a, b, c = rows[k], rows[min(k + 1, last)], rows[min(k + 2, last)]
        d, e, f = rows[min(k + 3, last)], rows[min(k + 4, last)], rows[min(k + 5, last)]
        sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = zero_line(totals)
        for i in range(len(vectors)):
            upcoming = rows[np.uint64(min(k + 6 + (i & 7), last))]
            prefetch(matrix, upcoming * matrix.shape[1] + start + i)
            vector, j = load_line(vectors, i), np.uint64(start + i)
            sum_a, sum_b = sum_a + vector * matrix[a, j], sum_b + vector * matrix[b, j]
            sum_c, sum_d = sum_c + vector * matrix[c, j], sum_d + vector * matrix[d, j]
            sum_e, sum_f = sum_e + vector * matrix[e, j], sum_f + vector * matrix[f, j]
        sums = sum_a, sum_b, sum_c, sum_d, sum_e, sum_f
        for i in range(min(6, len(rows) - k)):
            store_line(totals, k + i, load_line(totals, k + i) + sums[i])
