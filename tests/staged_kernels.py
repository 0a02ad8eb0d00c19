"""Run staged functions over arrays, here or as compiled for another processor."""

from __future__ import annotations

import ctypes
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding, ir
from symgrad.templates.support.staging.instructions import Target
from symgrad.templates.support.staging.machine_code import chosen_processor, linked_address, object_codes
from symgrad.templates.support.staging.values import FLOAT32, FLOAT64, INT64, Value, loop, staging, vector_of

ELEMENTS = {"float32": FLOAT32, "float64": FLOAT64, "int64": INT64}
PROCESSORS = ("host", "haswell", "generic")


def register_lanes(dtype: str) -> int:
    return Target.of(*chosen_processor()).vector_bits // (8 * np.dtype(dtype).itemsize)


class Kernel:
    """A loop that applies a staged function, compiled as a model's kernel is.

    `inputs` lists the dtype and the lanes of each argument. One with fewer lanes than the widest takes the leading
    elements of each group.
    """

    def __init__(self, function: Callable[..., Any], inputs: Sequence[tuple[str, int]]) -> None:
        module = ir.Module()
        self.lanes = max(lanes for _, lanes in inputs)
        self.dtypes = [dtype for dtype, _ in inputs]
        entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [INT64] * (len(inputs) + 2)), "kernel")
        size, output, *addresses = map(Value, entry.args)
        builder = ir.IRBuilder(entry.append_basic_block())

        def pointer(address: Value, index: Value, element: ir.Type, lanes: int) -> ir.Value:
            offset = index * (4 if element == FLOAT32 else 8)
            return builder.inttoptr((address + offset).llvm, vector_of(element, lanes).as_pointer())

        with staging(builder, Target.of(*chosen_processor())):
            for i in loop(0, size, self.lanes):
                places = [pointer(at, i, ELEMENTS[d], lanes) for at, (d, lanes) in zip(addresses, inputs, strict=True)]
                results = function(*(Value(builder.load(place, align=4)) for place in places))
                results = results if isinstance(results, list) else [results]
                for row, result in enumerate(results):
                    builder.store(result.llvm, pointer(output, row * size + i, result.element, self.lanes), align=4)
        builder.ret_void()
        self.rows = len(results)
        self.dtype = next(dtype for dtype, element in ELEMENTS.items() if element == results[0].element)
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(entry.args))
        self.run = signature(linked_address(object_codes([str(module)]).values(), "kernel"))

    def __call__(self, *arguments: Any) -> np.ndarray:
        """One row for each result, or a flat array for a single one."""
        columns = np.broadcast_arrays(*(np.array(x, d, ndmin=1) for x, d in zip(arguments, self.dtypes, strict=True)))
        size = columns[0].size
        padded = [np.pad(column, (0, -size % self.lanes)) for column in columns]
        output = np.empty((self.rows, padded[0].size), self.dtype)
        self.run(padded[0].size, output.ctypes.data, *(column.ctypes.data for column in padded))
        return output[0, :size] if self.rows == 1 else output[:, :size]


def on_processor(processor: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a top-level function of a test file in a process that compiles for `processor`."""
    if processor == "host":
        return function(*arguments)
    program = (
        "import pickle, runpy, sys; path, name, arguments = pickle.load(sys.stdin.buffer); "
        "pickle.dump(runpy.run_path(path)[name](*arguments), sys.stdout.buffer)"
    )
    search_path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": "", "PYTHONPATH": search_path}
    request = pickle.dumps((function.__code__.co_filename, function.__name__, arguments))
    done = subprocess.run([sys.executable, "-c", program], input=request, env=environment, stdout=subprocess.PIPE)
    done.check_returncode()
    return pickle.loads(done.stdout)


def can_run(processor: str) -> bool:
    return processor != "haswell" or binding.get_host_cpu_features().get("avx2", False)
