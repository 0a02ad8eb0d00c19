"""Small functions of machine code that belong to no model."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from llvmlite import ir

from ..threads.pool import once_in_process
from .compiling import in_background, new_compiler_lock, shared_objects
from .instructions import Target
from .kernel_cache import code_folders
from .machine_code import chosen_processor, linked_address
from .values import Value, staging


def small_function(stage: Callable[..., None], signature: ir.FunctionType) -> int:
    """The address of a function that `stage` makes from its arguments. Its text names its machine code on disk."""
    function = ir.Function(module := ir.Module(), signature, "enter")
    with staging(ir.IRBuilder(function.append_basic_block("entry")), Target.of(*chosen_processor())):
        stage(*map(Value, function.args))
    source = Path(os.path.abspath(small_function.__code__.co_filename))

    def link() -> int:
        with once_in_process("compiler lock", new_compiler_lock):
            return linked_address(
                shared_objects([str(module)], code_folders(source) if source.exists() else []), "enter"
            )

    return in_background(link).result()
