"""Write a compiled kernel to an object file; `object_files` describes the calling convention."""

import ctypes
import itertools
import os
import pickle
from collections.abc import Hashable, Iterator
from typing import Any

import numba
from llvmlite import binding, ir
from numba import extending, types

from leanfit.runtime.argument_types import make_example
from leanfit.runtime.kernels import Kernel, external_symbols
from leanfit.runtime.object_files import (
    ENTRY_POINT,
    ObjectFile,
    create_target_machine,
    get_object_path,
)

_TUPLE_TYPE: Any = types.BaseTuple
_SCALAR_TYPES = types.Boolean, types.Integer, types.Float


class _NeedsNumbaError(Exception):
    """The kernel has an unsupported argument or result, or calls Numba's runtime."""


def export_kernel(kernel: Kernel, signature: Hashable) -> None:
    """Write the object file, or an empty one if the kernel needs Numba. Delete outdated ones."""
    try:
        content = pickle.dumps(_compile_object_file(kernel, signature))
    except _NeedsNumbaError:
        content = b""
    path = get_object_path(kernel, signature)
    for other_path in path.parent.glob(f"{path.name.partition('-')[0]}-*"):
        if f"-{kernel.digest}-" not in other_path.name:
            other_path.unlink(missing_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.tmp")
    temporary_path.write_bytes(content)
    temporary_path.replace(path)


def _compile_object_file(kernel: Kernel, signature: Hashable) -> ObjectFile:
    dispatcher = kernel.dispatcher
    argument_types = tuple(map(numba.typeof, make_example(signature)))
    dispatcher.compile(argument_types)
    index = dispatcher.signatures.index(argument_types)
    result_type = dispatcher.nopython_signatures[index].return_type
    returns_tuple = isinstance(result_type, _TUPLE_TYPE)
    result_types = [] if result_type == types.none else [result_type]
    result_types = list(result_type) if returns_tuple else result_types
    returns_scalars = all(isinstance(item, _SCALAR_TYPES) for item in result_types)
    is_named = isinstance(result_type, types.BaseNamedTuple)
    if is_named or not (returns_scalars and all(map(_is_supported, argument_types))):
        raise _NeedsNumbaError

    def generate_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slots = _iterate_slots(builder, arguments[0])
        return _load_value(context, builder, signature.return_type, slots)

    def generate_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        slots, result = _iterate_slots(builder, arguments[0]), arguments[1]
        for index, item_type in enumerate(result_types):
            item = builder.extract_value(result, index) if returns_tuple else result
            item = context.cast(builder, item, item_type, _get_slot_type(item_type)[0])
            builder.store(item, builder.bitcast(next(slots), item.type.as_pointer()))

    load_arguments: Any = extending.intrinsic(
        lambda typing_context, buffer: (types.Tuple(argument_types)(buffer), generate_load)
    )
    store_result: Any = extending.intrinsic(
        lambda typing_context, buffer, result: (types.void(buffer, result_type), generate_store)
    )

    @numba.cfunc(types.int64(types.CPointer(types.int64)))
    def call_kernel(buffer: Any) -> int:
        try:
            store_result(buffer, dispatcher(*load_arguments(buffer)))
        except Exception:
            return 1
        return 0

    machine_code = _emit_machine_code(call_kernel.inspect_llvm(), call_kernel.native_name)
    result_format = "".join(_get_slot_type(item)[1] for item in result_types)
    return ObjectFile(machine_code, result_format, returns_tuple)


def _is_supported(argument_type: Any) -> bool:
    if isinstance(argument_type, _TUPLE_TYPE):
        return all(map(_is_supported, argument_type))
    return isinstance(argument_type, (types.Array, types.NoneType, *_SCALAR_TYPES))


def _get_slot_type(scalar_type: Any) -> tuple[Any, str]:
    """The Numba type that holds a scalar in its slot, and the slot's `struct` format."""
    if isinstance(scalar_type, types.Boolean):
        return types.int64, "?7x"
    if isinstance(scalar_type, types.Float):
        return types.float64, "d"
    return (types.uint64, "Q") if scalar_type == types.uint64 else (types.int64, "q")


def _iterate_slots(builder: Any, buffer: Any) -> Iterator[Any]:
    return (builder.gep(buffer, [ir.IntType(64)(index)]) for index in itertools.count())


def _load_value(context: Any, builder: Any, value_type: Any, slots: Iterator[Any]) -> Any:
    def load_slot(llvm_type: Any) -> Any:
        return builder.load(builder.bitcast(next(slots), llvm_type.as_pointer()))

    if isinstance(value_type, _TUPLE_TYPE):
        items = [_load_value(context, builder, item, slots) for item in value_type]
        return context.make_tuple(builder, value_type, items)
    if value_type == types.none:
        return context.get_dummy_value()
    if isinstance(value_type, _SCALAR_TYPES):
        slot_type = _get_slot_type(value_type)[0]
        value = load_slot(context.get_value_type(slot_type))
        return context.cast(builder, value, slot_type, value_type)
    array, element_type = context.make_array(value_type)(context, builder), value_type.dtype
    data = load_slot(array.data.type)
    shape, strides = ([load_slot(ir.IntType(64)) for _ in range(value_type.ndim)] for _ in range(2))
    item_size = context.get_abi_sizeof(context.get_data_type(element_type))
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None
    )
    return array._getvalue()


def _emit_machine_code(assembly: str, entry_name: str) -> bytes:
    """Keep only what the entry point calls."""
    module, machine = binding.parse_assembly(assembly), create_target_machine()
    for value in [*module.functions, *module.global_variables]:
        if value.name == entry_name:
            value.name = ENTRY_POINT
        elif not value.is_declaration:
            value.linkage = "internal"
    passes = binding.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    for value in [*module.functions, *module.global_variables]:
        if value.is_declaration and not _is_available_without_numba(value.name):
            raise _NeedsNumbaError(value.name)
    return bytes(machine.emit_object(module))


def _is_available_without_numba(symbol: str) -> bool:
    if symbol.startswith("llvm."):  # instructions or C library calls, except for powi
        return not symbol.startswith("llvm.powi")
    is_in_c_library = not symbol.startswith(("Py", "_")) and hasattr(ctypes.CDLL(None), symbol)
    return is_in_c_library or symbol in external_symbols
