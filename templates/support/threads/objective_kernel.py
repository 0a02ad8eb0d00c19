"""`f.kernel` of an objective: a script on a flat vector and its gradient, and the ways into it from Python."""

from __future__ import annotations

import functools
import math
import warnings
from typing import Any

import numpy as np
from llvmlite import ir

from ..interface.planning import Plan
from ..staging.memory import advanced, load, store
from ..staging.python_calls import (
    ARRAY_DATA,
    ARRAY_DTYPE,
    ARRAY_FLAGS,
    ARRAY_RANK,
    ARRAY_SHAPE,
    ARRAY_STRIDES,
    FASTCALL_TYPE,
    IS_WRITEABLE,
    OBJECT_TYPE,
    builtin_function,
    int_field,
    python_api,
)
from ..staging.small_functions import small_function
from ..staging.values import FLOAT64, INT64, Value, call_llvm, emitter, loop, when
from .launches import Launch
from .numba_type import kernel_type
from .scripts import (
    FROM_BUFFERS,
    NO_MEMORY,
    TASK_FROM_PYTHON,
    Place,
    Rehearsal,
    Script,
    Task,
    address_of,
    call_at,
    copy_bytes,
    numbers_at,
    on_stack,
    return_if,
    run_script,
    task_addresses,
)

# The head of a kernel: its task, its script, the length of x, and the addresses of `np.ndarray` and of the dtype.
HEAD_TASK, HEAD_SCRIPT, HEAD_LENGTH, HEAD_ARRAY, HEAD_DTYPE = range(5)
#: The faults of x and grad.
WRONG_LENGTH, WRONG_STRIDE = -2, -3


def run_on_vectors(head: Value, loss: Value, *vectors: Value, dtype: str) -> Value:
    """`vectors` are the address, length and stride of x and of grad. A fault leaves no number that could be used."""
    head, bases, (x, _, _, grad, _, _) = numbers_at(head), on_stack(FROM_BUFFERS + 3), vectors
    store(numbers_at(loss, "float64"), 0, math.nan)
    for length, stride in (vectors[1:3], vectors[4:]):
        return_if(length != load(head, HEAD_LENGTH), WRONG_LENGTH)
        return_if((stride != np.dtype(dtype).itemsize) & (length > 1), WRONG_STRIDE)
    for k, address in enumerate([x, grad, address_of(own_loss := on_stack(1))], FROM_BUFFERS):
        store(bases, k, address)
    with when((fault := run_script(numbers_at(load(head, HEAD_SCRIPT)), bases)) != 0, likely=False):
        for entry in loop(0, load(head, HEAD_LENGTH)):
            store(numbers_at(grad, dtype), entry, math.nan)
        emitter().ret(fault.llvm)
    store(numbers_at(loss, "float64"), 0, load(numbers_at(address_of(own_loss), dtype)))
    return fault


def kernel_from_python(_: Value, objects: Value, count: Value) -> None:
    """A built-in function of (head, carefully, x, grad). It leaves all but plain, sound calls to `carefully`."""

    def pass_on_if(condition: Value) -> None:
        with when(condition, likely=False):
            emitter().ret(python_api("PyObject_Vectorcall", load(objects, 1), address_of(objects) + 16, count - 2, 0))

    words, head = on_stack(9), numbers_at(load(numbers_at(load(objects, 0)), ARRAY_DATA))
    pass_on_if(count != 4)
    for k in (0, 1):
        array = numbers_at(load(objects, 2 + k))
        pass_on_if(load(array, OBJECT_TYPE) != load(head, HEAD_ARRAY))
        rank, flags = int_field(array, ARRAY_RANK), int_field(array, ARRAY_FLAGS)
        is_protected = flags & IS_WRITEABLE * k != IS_WRITEABLE * k
        pass_on_if((load(array, ARRAY_DTYPE) != load(head, HEAD_DTYPE)) | (rank != 1) | is_protected)
        store(words, 2 + 3 * k, load(array, ARRAY_DATA))
        store(words, 3 + 3 * k, load(numbers_at(load(array, ARRAY_SHAPE))))
        store(words, 4 + 3 * k, load(numbers_at(load(array, ARRAY_STRIDES))))
    store(words, 0, address_of(head))
    store(words, 1, address_of(advanced(words, 8)))
    thread = Value(python_api("PyEval_SaveThread"))
    fault = call_at(load(head, HEAD_TASK), words)
    python_api("PyEval_RestoreThread", thread, returns=ir.VoidType())
    pass_on_if(fault != 0)
    emitter().ret(call_llvm("PyFloat_FromDouble", INT64, load(words, 8).viewed_as(FLOAT64).llvm))


@functools.cache
def kernel_builtin() -> Any:
    return builtin_function(small_function(kernel_from_python, FASTCALL_TYPE))


class FlatCall:
    """A gradient on one thread. `places` says where each parameter lies in x, and the other arrays are constant."""

    def __init__(self, interface: Any, plan: Plan, arrays: dict[str, np.ndarray], places: dict[str, Any]) -> None:
        self.made_from, self.dtype, self.script = (interface, plan, arrays, places), plan.dtype, Script()
        self.length, size = sum(place.stop - place.start for place, _ in places.values()), plan.dtype.itemsize
        x, grad, loss = (Place(FROM_BUFFERS + k) for k in range(3))
        plan = Plan(plan.model, "gradient", plan.shapes, plan.wrt, plan.steps_option, plan.samples, 1)
        (rehearsal := Rehearsal(interface)).interface.run(plan, arrays)
        params = {name: x.after(place.start * size) for name, (place, _) in places.items()}
        # Examples with no steps have a run of their own, in which only these count.
        of_rows = [
            (place.start, plan.model.checks[key])
            for key, (place, _) in plan.sums.items()
            if key.startswith("check:row_index")
        ]
        for run in rehearsal.runs:
            launch = Launch(run.plan, run.order is not None, interface.engine.compiled)
            checks = plan.checks if run is rehearsal.runs[-1] else of_rows
            sums = self.script.add_run(launch, run, params, checks)["call:sums"]
        self.script.add(copy_bytes, loss, sums, size)
        # Neighbours in both vectors are copied together.
        pieces: list[list[int]] = []
        for name, (place, _) in places.items():
            start = plan.sums[f"grad:{name}"][0].start
            if not pieces or start != pieces[-1][1] + pieces[-1][2]:
                pieces.append([place.start, start, 0])
            pieces[-1][2] += place.stop - place.start
        for to, start, count in pieces:
            self.script.add(copy_bytes, grad.after(to * size), sums.after(start * size), count * size)
        (task,) = task_addresses([Task(run_on_vectors, 8, (("dtype", plan.dtype.name),))])
        self.head = np.array([task, self.script.sealed(), self.length, id(np.ndarray), id(self.dtype)], np.int64)

    def carefully(self, x: Any, grad: Any, /) -> float:
        words = [self.head.ctypes.data, (loss := np.empty(1)).ctypes.data]
        for name, vector in ("x", x), ("grad", grad):
            if not isinstance(vector, np.ndarray) or isinstance(vector, np.ma.MaskedArray):
                raise TypeError(f"{name} must be a NumPy array of {self.dtype}, and is a {type(vector).__name__}")
            if vector.dtype != self.dtype:
                raise TypeError(f"{name} must be a NumPy array of {self.dtype}, and holds {vector.dtype}")
            if vector.shape != (self.length,):
                raise ValueError(f"{name} must have the shape {(self.length,)}, and has {vector.shape}")
            words += vector.ctypes.data, self.length, vector.strides[0]
        if not grad.flags.writeable:
            raise ValueError("grad is read-only, and the kernel must fill it")
        if fault := TASK_FROM_PYTHON(self.head.item(HEAD_TASK))(np.array(words, np.int64).ctypes):
            raise (MemoryError if fault == NO_MEMORY else ValueError)(self.message(fault))
        return loss.item()

    def message(self, fault: int) -> str:
        return {
            NO_MEMORY: f"there is no room for the kernel's {self.script.scratch_bytes:,} bytes of working memory",
            WRONG_LENGTH: f"x and grad must both have the length {self.length}",
            WRONG_STRIDE: "x and grad must be contiguous: pass a .copy()",
        }.get(fault) or self.script.message(fault)


class ObjectiveKernel(functools.partial):
    """`kernel(x, grad)` fills `grad` and returns the loss, in Python or in `numba.njit` code.

    Both are contiguous vectors of the module's dtype. It runs on the calling thread, without the GIL, and any number of
    threads may call it at once.
    """

    call: FlatCall
    #: That of the head, for Numba.
    address: int

    def __new__(cls, *made_from: Any) -> ObjectiveKernel:
        call = FlatCall(*made_from)
        kernel = super().__new__(cls, kernel_builtin(), call.head, call.carefully)
        kernel.call, kernel.address = call, call.head.ctypes.data
        return kernel

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return kernel_type(self.call.dtype.name)

    def report(self, fault: int, can_raise: int) -> str:
        """The message for compiled code."""
        message = self.call.message(fault)
        if not can_raise:
            warnings.warn(f"{message}. Numba cannot raise on this thread, so the result is NaN", RuntimeWarning, 1)
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectiveKernel, self.call.made_from

    def __repr__(self) -> str:
        return f"<kernel(x, grad) of {self.call.made_from[0].model.name}: {self.call.length} {self.call.dtype}>"
