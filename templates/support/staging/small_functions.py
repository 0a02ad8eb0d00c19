"""Small functions of machine code that belong to no model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from llvmlite import ir

from ..threads.pool import once_in_process
from .compiling import in_background, new_compiler_lock, shared_objects
from .instructions import Target
from .kernel_cache import code_folders
from .machine_code import chosen_processor, linked_addresses
from .values import Value, staging


def small_function(stage: Callable[..., None], signature: ir.FunctionType) -> int:
    return small_functions({"enter": stage}, signature)[0]


def small_functions(stages: Mapping[str, Callable[..., None]], signature: ir.FunctionType) -> list[int]:
    """The addresses of the functions that these make from their arguments. Each is known on disk by its text."""
    texts, source = [], Path(os.path.abspath(small_function.__code__.co_filename))
    for name, stage in stages.items():
        function = ir.Function(module := ir.Module(), signature, name)
        with staging(ir.IRBuilder(function.append_basic_block("entry")), Target.of(*chosen_processor())):
            stage(*map(Value, function.args))
        texts.append(str(module))

    def link() -> list[int]:
        with once_in_process("compiler lock", new_compiler_lock):
            return linked_addresses(shared_objects(texts, code_folders(source) if source.exists() else []), stages)

    return in_background(link).result()
