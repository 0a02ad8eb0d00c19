"""LLVM's optimiser, code generator and linker, through llvmlite. No setting of theirs is shared with Numba's."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable

from llvmlite import binding


@functools.cache
def chosen_processor() -> tuple[str, str, str]:
    """The triple, the name and the features of this processor, or of the one that Numba's variables describe."""
    name = os.environ.get("NUMBA_CPU_NAME", binding.get_host_cpu_name())
    features = binding.get_host_cpu_features()
    if os.environ.get("NUMBA_ENABLE_AVX") == "0":
        features.update({feature: False for feature in features if feature.startswith("avx")})
    listed = os.environ.get("NUMBA_CPU_FEATURES", "" if name.lower() == "generic" else features.flatten())
    return binding.get_process_triple(), name, listed


def target_machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    triple, name, features = chosen_processor()
    relocation = "static" if triple.startswith("x86") else "pic" if triple.startswith("p") else "default"
    return binding.Target.from_triple(triple).create_target_machine(name, features, 3, relocation, jit=True)


def optimise(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    module.triple, module.data_layout = chosen_processor()[0], str(machine.target_data)
    module.verify()
    tuning = binding.create_pipeline_tuning_options(3)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    with binding.create_pass_builder(machine, tuning) as builder:
        passes = builder.getModulePassManager()
        passes.run(module, builder)
        # `close` would leak megabytes, because the empty `_dispose` of one base class hides the other's.
        binding.NewPassManager._dispose(passes)
        passes.detach()


def object_code(text: str) -> bytes:
    """An object file from LLVM's assembly language. Its own context takes all else with it when it is closed."""
    with contextlib.ExitStack() as stack:
        context, machine = stack.enter_context(binding.create_context()), stack.enter_context(target_machine())
        optimise(module := stack.enter_context(binding.parse_assembly(text, context)), machine)
        return machine.emit_object(module)


def linked_address(objects: Iterable[bytes], symbol: str) -> int:
    """Loads object files for good. They see each other's symbols and the process's, and those of no other kernel."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    for code in objects:
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(symbol)
    engine.detach()
    return address
