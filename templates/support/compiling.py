"""Turns a kernel's equations into machine code through Numba, which also keeps it on disk."""

from __future__ import annotations

import contextlib
import types as python_types
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from .staging import INT64, Target, Value, staging
from .variants import Variant

#: Each owns the machine code of one kernel.
DISPATCHERS: list[Any] = []


def enter_kernel(settings, workspace, first, count, arrays):  # type: ignore[no-untyped-def]
    return staged_equations(settings, workspace, first, count, arrays)  # type: ignore[name-defined]  # noqa: F821


def compile_kernel(
    equations: Callable[[Any], None],
    layout: Any,
    variant: Variant,
    dtype: Any,
    size_count: int,
    arrays: Sequence[tuple[str, bool]],
    fingerprint: str,
) -> Callable[..., int]:
    """`arrays` are the keys of the flat arrays that the kernel takes, each with whether it holds integers.

    The result checks no types. It returns 0, or the bytes of workspace that it needs if it was given too few.
    """
    real, int64 = numba.from_dtype(np.dtype(dtype)), numba.types.int64
    flat = numba.types.Tuple([(int64 if is_index else real)[::1] for _, is_index in arrays])
    signature = int64(int64[::1], numba.types.uint8[::1], int64, int64, flat)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, given: list[ir.Value]) -> ir.Value:
        def unpacked(kind: Any, array: ir.Value) -> Any:
            return context.make_array(kind)(context, builder, array)

        settings, workspace = (unpacked(signature.args[k], given[k]) for k in (0, 1))
        pointers = [unpacked(kind, builder.extract_value(given[4], k)).data for k, kind in enumerate(flat)]
        values = [settings.data, workspace.data, workspace.nitems, *given[2:4], *pointers]
        # A function of its own can return early, and is optimised once and not again in each of Numba's wrappers.
        function = ir.Function(builder.module, ir.FunctionType(INT64, [v.type for v in values]), "staged.kernel")
        function.linkage = "internal"
        function.attributes.add("noinline")
        inner = ir.IRBuilder(function.append_basic_block("entry"))
        own = [Value(argument) for argument in function.args]
        named = {key: pointer for (key, _), pointer in zip(arrays, own[5:], strict=True)}
        with staging(inner, Target.of(context)):
            equations(layout(variant, context.get_value_type(real), size_count, named, own[0], own[1:3], own[3:5]))
        inner.ret(INT64(0))
        return builder.call(function, values)

    @intrinsic
    def staged_equations(typing_context, settings, workspace, first, count, arrays):  # type: ignore[no-untyped-def]
        return signature, generate

    # Numba's cache goes by names. This one is unique to the text, the variant and the processor, and it claims a
    # module that every process has, so that it does not matter under which name this file is imported.
    details = zlib.crc32(repr((variant, cpu_target.target_context.codegen().magic_tuple())).encode())
    entry = python_types.FunctionType(
        enter_kernel.__code__, {"__name__": "builtins", "staged_equations": staged_equations}
    )
    entry.__qualname__ = f"{equations.__name__}_{fingerprint}_{details:08x}"
    dispatcher = numba.njit(
        entry, nogil=True, error_model="numpy", fastmath={"contract"}, no_cfunc_wrapper=True, _nrt=False
    )
    # Where no folder is writable, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    DISPATCHERS.append(dispatcher)
    return dispatcher.compile(signature)
