"""Turns staged code into a function that Python can call, by way of the machine code on disk."""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from llvmlite import ir

from ..interface.progress import showing_progress
from ..threads.collector import collecting_seldom
from ..threads.machine import allowed_processors
from ..threads.pool import once_in_process
from .instructions import Target, Unit, staging
from .kernel_cache import CodeFile, Library, code_folders, report_uncached
from .machine_code import chosen_processor, linked_address, object_codes
from .python_calls import FASTCALL_TYPE, builtin_function, called_from_python
from .values import Value

#: More threads would wait for Python, and for the longest function.
MOST_COMPILERS = 4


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
    activity = f"compiling {name.rpartition('_')[0]}"
    name = f"{name}_{hashlib.sha256(repr((dtypes, details)).encode()).hexdigest()[:12]}"
    stage = functools.partial(called_from_python, body, dtypes)
    with showing_progress(activity):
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
        if not (objects := file.read()) and (fault := file.write(objects := compiled_objects(stage, folders))):
            report_uncached(fault)
        return linked_address(objects, "enter")


@collecting_seldom()
def compiled_objects(stage: Callable[[Value], None], folders: list[Path]) -> list[bytes]:
    """Those of a kernel, and of each function that it calls."""
    unit = Unit({})
    entry = ir.Function(unit, FASTCALL_TYPE, "enter")
    with staging(ir.IRBuilder(entry.append_basic_block("entry")), Target.of(*chosen_processor())):
        stage(Value(entry.args[1]))
    texts = [str(unit)]
    # A routine may ask for others.
    while waiting := list(unit.others.values())[len(texts) - 1 :]:
        texts += [text_of() for text_of in waiting]
    return shared_objects(texts, folders)


def shared_objects(texts: list[str], folders: list[Path]) -> list[bytes]:
    """A function is known by its text, so all the models of a machine share its code. Needs the compiler's lock."""
    library = Library(folders, once_in_process("object files", dict))
    library.add(on_all_processors([text for text in texts if text not in library]))
    return library.take(texts)


def on_all_processors(texts: list[str]) -> dict[str, bytes]:
    """The longest go first, so that the threads end together."""
    waiting = iter(sorted(texts, key=len, reverse=True))
    threads = min(allowed_processors(), MOST_COMPILERS, len(texts))
    helpers = [in_background(object_codes, waiting) for _ in range(threads - 1)]
    try:
        objects = object_codes(waiting) if texts else {}
    finally:
        wait(helpers)
    for helper in helpers:
        objects |= helper.result()
    return objects
