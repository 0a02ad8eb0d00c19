"""LLVM's optimiser, code generator and linker, through llvmlite. No setting of theirs is shared with Numba's."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite
from llvmlite import binding

#: The releases of llvmlite whose undocumented names are known to serve as they are used here. A module outlives them,
#: so with any other it keeps to the documented calls, which give the same code from one thread at a time.
KNOWN_RELEASES = ("0.50.",)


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


def is_known_release() -> bool:
    return llvmlite.__version__.startswith(KNOWN_RELEASES)


def unlocked(name: str) -> Callable[..., Any]:
    """llvmlite lets one thread at a time into LLVM. Threads that each have their own context need no such lock."""
    return getattr(binding.ffi.lib, name)._cfn


def optimise(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    module.triple, module.data_layout = chosen_processor()[0], str(machine.target_data)
    module.verify()
    tuning = binding.create_pipeline_tuning_options(3)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    with binding.create_pass_builder(machine, tuning) as builder, builder.getModulePassManager() as passes:
        if not is_known_release():
            passes.run(module, builder)
            return
        unlocked("LLVMPY_RunNewModulePassManager")(passes, module, builder)
        # `close` would leak megabytes, because the empty `_dispose` of one base class hides the other's.
        binding.NewPassManager._dispose(passes)
        passes.detach()


def emitted(module: binding.ModuleRef, machine: binding.TargetMachine) -> bytes:
    """`machine.emit_object`, which leaves LLVM open to other threads."""
    if not is_known_release():
        return machine.emit_object(module)
    ffi = binding.ffi
    with ffi.OutputString() as fault:
        if not (code := unlocked("LLVMPY_TargetMachineEmitToMemory")(machine, module, 1, fault)):
            raise RuntimeError(str(fault))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(code), ffi.lib.LLVMPY_GetBufferSize(code))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(code)


def object_codes(texts: Iterable[str]) -> dict[str, bytes]:
    """An object file for each text in LLVM's assembly language. A text's context takes all else with it."""
    objects = {}
    with target_machine() as machine:
        for text in texts:
            with binding.create_context() as context, binding.parse_assembly(text, context) as module:
                optimise(module, machine)
                objects[text] = emitted(module, machine)
    return objects


def linked_address(objects: Iterable[bytes], symbol: str) -> int:
    return linked_addresses(objects, [symbol])[0]


def linked_addresses(objects: Iterable[bytes], symbols: Iterable[str]) -> list[int]:
    """Loads object files for good. They see each other's symbols and the process's, and those of no other kernel."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    for code in objects:
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    addresses = list(map(engine.get_function_address, symbols))
    engine.detach()
    return addresses
