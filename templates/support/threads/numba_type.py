"""How Numba holds and calls an objective's kernel. Numba is imported only when it first meets one."""

from __future__ import annotations

import functools
import pkgutil
import sys
import threading
from types import FunctionType
from typing import Any

from llvmlite import ir

from ..staging.values import FLOAT64, INT64
from .pool import once_in_process
from .scripts import NO_MEMORY

#: All modules share one type for each dtype, so a function is compiled once for them all. Numba's cache finds it by
#: this name in `sys`. The number changes whenever what compiled code knows of a kernel does.
KERNEL_TYPE_NAME = "_symgrad_kernel_1_{}"


def kernel_type(dtype: str) -> Any:
    with once_in_process("kernel type lock", threading.Lock):
        if not hasattr(sys, KERNEL_TYPE_NAME.format(dtype)):
            kind = new_kernel_type()
            vars(sys).update({KERNEL_TYPE_NAME.format(own): kind(own) for own in ("float32", "float64")})
    return getattr(sys, KERNEL_TYPE_NAME.format(dtype))


def new_kernel_type() -> type:
    import numba
    from numba.core.imputils import lower_constant

    extending, kinds = numba.extending, numba.types

    class KernelType(kinds.Callable):
        def __init__(self, dtype: str) -> None:
            self.real = dtype
            super().__init__(f"symgrad_kernel({dtype})")

        def get_call_type(self, context: Any, given: Any, keywords: Any) -> Any:
            element = getattr(kinds, self.real)
            fits = [isinstance(own, kinds.Array) and own.dtype == element and own.ndim == 1 for own in given]
            if keywords or fits != [True, True] or not given[1].mutable:
                wanted = f"two vectors of {self.real}, of which it writes the second"
                raise numba.TypingError(f"kernel(x, grad) takes {wanted}, and got {(*given, *keywords)}")
            return kinds.float64(*given).replace(recvr=self)

        def get_call_signatures(self) -> tuple[list[Any], bool]:
            return [], True

        def get_impl_key(self, signature: Any) -> type:
            return KernelType

        def __reduce__(self) -> tuple[Any, ...]:
            return pkgutil.resolve_name, ("sys:" + KERNEL_TYPE_NAME.format(self.real),)

    # Compiled code counts its references through `owner`, which keeps the kernel and its data alive.
    members = [("owner", kinds.MemInfoPointer(kinds.voidptr)), ("kernel", kinds.pyobject), ("head", kinds.int64)]
    extending.register_model(KernelType)(functools.partial(extending.models.StructModel, members=members))
    extending.unbox(KernelType)(unboxed_kernel)
    extending.box(KernelType)(boxed_kernel)
    lower_constant(KernelType)(constant_kernel)
    extending.lower_builtin(KernelType, KernelType, kinds.Array, kinds.Array)(called_from_numba)
    return KernelType


def unboxed_kernel(kind: Any, kernel: ir.Value, c: Any) -> Any:
    from numba.extending import NativeValue

    held, address = c.context.make_helper(c.builder, kind), c.pyapi.object_getattr_string(kernel, "address")
    held.kernel, held.head = kernel, c.pyapi.long_as_longlong(address)
    held.owner = c.pyapi.nrt_meminfo_new_from_pyobject(kernel, kernel)
    c.pyapi.decref(address)
    return NativeValue(held._getvalue())


def boxed_kernel(kind: Any, value: ir.Value, c: Any) -> ir.Value:
    c.pyapi.incref(kernel := c.context.make_helper(c.builder, kind, value).kernel)
    c.context.nrt.decref(c.builder, kind, value)
    return kernel


def constant_kernel(context: Any, builder: ir.IRBuilder, kind: Any, kernel: Any) -> ir.Value:
    """A global is frozen into the machine code, which Numba never unloads."""
    once_in_process("frozen kernels", dict[int, Any])[id(kernel)] = kernel
    held = context.make_helper(builder, kind)
    held.kernel = context.add_dynamic_addr(builder, id(kernel), "a kernel")
    held.head = builder.ptrtoint(context.add_dynamic_addr(builder, kernel.address, "its head"), INT64)
    return held._getvalue()


def raise_fault(message: str, lacks_memory: bool) -> None:
    if lacks_memory:
        raise MemoryError(message)
    raise ValueError(message)


def compiled_raiser() -> Any:
    """It claims a module that every process has, since Numba's cache of a caller imports that."""
    import numba

    return numba.njit(FunctionType(raise_fault.__code__, {"__name__": "builtins"}))


def called_from_numba(context: Any, builder: ir.IRBuilder, signature: Any, given: Any) -> ir.Value:
    """The first word of a kernel's head is its task, whose words are the head, the loss's place and the vectors."""
    held, *vectors = (context.make_helper(builder, *pair) for pair in zip(signature.args, given, strict=True))
    with builder.goto_entry_block():
        record, loss = builder.alloca(INT64, 8), builder.alloca(FLOAT64)
    words = [held.head, builder.ptrtoint(loss, INT64)]
    for vector in vectors:
        words += builder.ptrtoint(vector.data, INT64), vector.nitems, builder.extract_value(vector.strides, 0)
    for k, word in enumerate(words):
        builder.store(word, builder.gep(record, [INT64(k)]))
    task_type = ir.FunctionType(INT64, [record.type]).as_pointer()
    fault = builder.call(builder.load(builder.inttoptr(held.head, task_type.as_pointer())), [record])
    with builder.if_then(builder.icmp_signed("!=", fault, INT64(0)), likely=False):
        report_from_numba(context, builder, held.kernel, fault)
    return builder.load(loss)


def report_from_numba(context: Any, builder: ir.IRBuilder, kernel: ir.Value, fault: ir.Value) -> None:
    """On a thread that Python does not know, as in `prange`, Numba drops an exception and the rest of that share."""
    import numba

    api, text = context.get_python_api(builder), numba.types.unicode_type
    find = numba.core.cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(INT64, []), "PyGILState_GetThisThreadState"
    )
    thread, state = builder.call(find, []), api.gil_ensure()
    numbers = [api.long_from_longlong(fault), api.long_from_longlong(thread)]
    message = api.call_method(kernel, "report", numbers)
    for number in numbers:
        api.decref(number)
    has_message = builder.icmp_unsigned("!=", message, api.get_null_object())
    with builder.if_else(builder.and_(has_message, builder.icmp_signed("!=", thread, INT64(0)))) as (raises, goes_on):
        with raises:
            given = [api.to_native_value(text, message).value, builder.icmp_signed("==", fault, INT64(NO_MEMORY))]
            api.decref(message)
            api.gil_release(state)
            raiser = numba.typeof(once_in_process("kernel's raiser", compiled_raiser))
            signature = raiser.get_call_type(context.typing_context, (text, numba.types.boolean), {})
            context.get_function(raiser, signature)(builder, given)
        with goes_on:
            with builder.if_then(builder.not_(has_message)):
                api.err_write_unraisable(kernel)
            api.decref(message)
            api.gil_release(state)
