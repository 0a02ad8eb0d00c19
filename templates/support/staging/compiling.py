"""Turns staged code into a function that Python can call, by way of the machine code on disk."""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from llvmlite import ir

from ..threads.pool import once_in_process
from .kernel_cache import CodeFile, code_folders
from .machine_code import chosen_processor, linked_address, object_code
from .python_calls import FASTCALL_TYPE, builtin_function, called_from_python
from .values import Target, Unit, Value, staging


def new_compiler_lock() -> Any:
    lock = threading.RLock()

    @atexit.register
    def finish_compiling() -> None:
        """An exit tears LLVM down under a thread that is using it, unless an uncaught Ctrl-C ends the process."""
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            with lock:
                pass

    if hasattr(os, "register_at_fork"):
        # A child would inherit the lock, without the thread that could release it.
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def in_background(compute: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Computes on another thread, which Ctrl-C leaves to finish. LLVM would delay the interrupt, or swallow it."""
    outcome: Future[Any] = Future()

    def settle() -> None:
        try:
            outcome.set_result(compute(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=settle, name="symgrad compiler", daemon=True).start()
    return outcome


def compile_staged(body: Callable[..., Value], dtypes: list[str], name: str, details: Any) -> Callable[..., int]:
    """A function of a tuple of flat, contiguous arrays and two integers. It checks no types, and releases the GIL.

    `body` is staged on the arrays' pointers, their lengths and the integers. `name` and `details` must settle its code.
    """
    name = f"{name}_{hashlib.sha256(repr((dtypes, details)).encode()).hexdigest()[:12]}"
    stage = functools.partial(called_from_python, body, dtypes)
    return builtin_function(in_background(loaded_address, stage, name).result())


def loaded_address(stage: Callable[[Value], None], name: str) -> int:
    """A kernel's file has all its machine code. Its name leaves out the name under which this module is imported."""
    source = Path(os.path.abspath(loaded_address.__code__.co_filename))
    try:
        folders, text = code_folders(source), source.read_bytes()
    except OSError:
        folders, text = [], b""
    with once_in_process("compiler lock", new_compiler_lock):
        file = CodeFile(folders, f"{source.stem}.{name}", text)
        if not (objects := file.read()):
            file.write(objects := compiled_objects(stage, folders))
        return linked_address(objects, "enter")


def compiled_objects(stage: Callable[[Value], None], folders: list[Path]) -> list[bytes]:
    """Those of a kernel, and of each routine that it calls. The routines are staged while LLVM has the kernel."""
    unit, processor = Unit({}), Target.of(*chosen_processor())
    entry = ir.Function(unit, FASTCALL_TYPE, "enter")
    with staging(ir.IRBuilder(entry.append_basic_block("entry")), processor):
        stage(Value(entry.args[1]))
    kernel, routines = in_background(object_code, str(unit)), []
    try:
        # A routine may ask for others.
        while len(routines) < len(unit.routines):
            list(unit.routines.values())[len(routines)](own := Unit(unit.routines))
            routines.append(shared_object(str(own), folders))
    finally:
        own_code = kernel.result()
    return [own_code, *routines]


def shared_object(text: str, folders: list[Path]) -> bytes:
    """A routine is known by its text, so all the models of a process or a folder share its machine code."""
    known, digest = once_in_process("routines", dict), hashlib.sha256(text.encode()).digest()
    file = CodeFile(folders, f"routine_{digest.hex()[:16]}", digest)
    if not (objects := file.read()):
        file.write(objects := known.get(file.identity) or [object_code(text)])
    return known.setdefault(file.identity, objects)[0]
