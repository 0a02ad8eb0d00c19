"""Turns staged code into machine code through Numba, which also keeps it on disk."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import types as python_types
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import numba
from llvmlite import ir
from llvmlite.binding import ffi, newpassmanagers
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.extending import intrinsic

from ..threads.pool import once_in_process
from .kernel_cache import KernelCache, report_uncached
from .memory import pointer_to
from .values import Target, Value, staging

#: Each owns the machine code of one function.
DISPATCHERS: list[Any] = []


def enter_staged(arrays, first, second):  # type: ignore[no-untyped-def]
    return staged_body(arrays, first, second)  # type: ignore[name-defined]  # noqa: F821


def finish_compiling() -> None:
    """An exit tears LLVM down under a thread that is using it, unless an uncaught Ctrl-C ends the process."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        with global_compiler_lock:
            pass


def wait_for_compiler_at_exit_and_fork() -> None:
    atexit.register(finish_compiling)
    if hasattr(os, "register_at_fork"):
        # A child would inherit the lock, without the thread that could release it.
        release = global_compiler_lock.release
        os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=release, after_in_child=release)


def interruptibly(compute: Callable[[], Any]) -> Any:
    """Computes on another thread, which Ctrl-C leaves to finish. LLVM would delay the interrupt, or swallow it."""
    outcome: Future[Any] = Future()

    def settle() -> None:
        try:
            outcome.set_result(compute())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=settle, name="symgrad compiler", daemon=True).start()
    return outcome.result()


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
            elements = [context.get_data_type(kind.dtype) for kind in flat]
            pointers = [pointer_to(array.data, element) for array, element in zip(arrays, elements, strict=True)]
            lengths = [Value(array.nitems) for array in arrays]
            return body(pointers, lengths, *map(Value, given[1:])).llvm

    @intrinsic
    def staged_body(typing_context, arrays, first, second):  # type: ignore[no-untyped-def]
        return signature, generate

    # Numba's cache goes by names. This one is unique to the code, the processor and the optimiser's settings. It claims
    # a module that every process has, so that it does not matter under which name this file is imported.
    entry = python_types.FunctionType(enter_staged.__code__, {"__name__": "builtins", "staged_body": staged_body})
    processor = cpu_target.target_context.codegen().magic_tuple()
    optimiser = numba.config.OPT, numba.config.LOOP_VECTORIZE, numba.config.SLP_VECTORIZE  # type: ignore[attr-defined]
    entry.__qualname__ = f"{name}_{zlib.crc32(repr((details, processor, optimiser)).encode()):08x}"
    once_in_process("compiler hooks", wait_for_compiler_at_exit_and_fork)
    return interruptibly(functools.partial(machine_code, entry, signature))


@global_compiler_lock
def machine_code(entry: Callable[..., int], signature: Any) -> Callable[..., int]:
    # Without Numba's reference counts, passing an array costs a third as much.
    options = {"nopython": True, "nogil": True, "no_cfunc_wrapper": True, "_nrt": False}
    # Staged code has no Python to step through or run. So NUMBA_DEBUGINFO is overruled, and `njit`, which would
    # obey NUMBA_DISABLE_JIT, is passed by.
    dispatcher: Any = CPUDispatcher(
        entry, targetoptions=options | {"error_model": "numpy", "fastmath": {"contract"}, "debug": False}
    )
    DISPATCHERS.append(dispatcher)
    try:
        dispatcher._cache = KernelCache(entry)
    except (RuntimeError, OSError):
        report_uncached(f"for {entry.__code__.co_filename}")
    with freeing_pass_managers():
        entry_point = dispatcher.compile(signature)
    drop_llvm_modules(dispatcher.overloads[signature.args].library)
    return entry_point


@contextlib.contextmanager
def freeing_pass_managers() -> Iterator[None]:
    """llvmlite leaks megabytes for each kernel, because the empty `_dispose` of one base class hides the other's."""
    kinds = newpassmanagers.ModulePassManager, newpassmanagers.FunctionPassManager
    leaking = [kind for kind in kinds if kind._dispose is ffi.ObjectRef._dispose]
    for kind in leaking:
        kind._dispose = newpassmanagers.NewPassManager._dispose
    try:
        yield
    finally:
        for kind in leaking:
            del kind._dispose


def drop_llvm_modules(library: Any) -> None:
    """Numba keeps two for good, to inline and inspect. They take megabytes, and the machine code needs neither."""
    library.codegen._engine._ee.remove_module(library._final_module)
    library._final_module = library._shared_module = None
