"""Turns staged code into machine code through Numba, which also keeps it on disk."""

from __future__ import annotations

import contextlib
import pickle
import types as python_types
import zlib
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from .staging import Target, Value, staging

#: Each owns the machine code of one function.
DISPATCHERS: list[Any] = []


def enter_staged(arrays, first, second):  # type: ignore[no-untyped-def]
    return staged_body(arrays, first, second)  # type: ignore[name-defined]  # noqa: F821


def compile_staged(body: Callable[..., Value], dtypes: list[str], name: str, details: Any) -> Callable[..., int]:
    """A function of a tuple of flat, contiguous arrays and two integers. It checks no types, and releases the GIL.

    `body` is staged on the arrays' pointers, their lengths and the integers. `name` and `details` must settle its code.
    """
    int64 = numba.types.int64
    flat = numba.types.Tuple([getattr(numba.types, dtype)[::1] for dtype in dtypes])
    signature = int64(flat, int64, int64)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, given: list[ir.Value]) -> ir.Value:
        parts = (builder.extract_value(given[0], k) for k in range(len(dtypes)))
        arrays = [context.make_array(kind)(context, builder, part) for kind, part in zip(flat, parts, strict=True)]
        with staging(builder, Target.of(context)):
            pointers, lengths = [Value(array.data) for array in arrays], [Value(array.nitems) for array in arrays]
            return body(pointers, lengths, *map(Value, given[1:])).llvm

    @intrinsic
    def staged_body(typing_context, arrays, first, second):  # type: ignore[no-untyped-def]
        return signature, generate

    # Numba's cache goes by names. This one is unique to the code and the processor, and it claims a module that every
    # process has, so that it does not matter under which name this file is imported.
    entry = python_types.FunctionType(enter_staged.__code__, {"__name__": "builtins", "staged_body": staged_body})
    processor = cpu_target.target_context.codegen().magic_tuple()
    entry.__qualname__ = f"{name}_{zlib.crc32(repr((details, processor)).encode()):08x}"
    # Without Numba's reference counts, passing an array costs a third as much.
    options: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": False}
    dispatcher = numba.njit(entry, error_model="numpy", fastmath={"contract"}, **options)
    # Where no folder is writable, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    DISPATCHERS.append(dispatcher)
    try:
        return dispatcher.compile(signature)
    except (pickle.UnpicklingError, EOFError):
        # A file in the cache was cut short. This empties its index.
        dispatcher.recompile()
        return dispatcher.compile(signature)
