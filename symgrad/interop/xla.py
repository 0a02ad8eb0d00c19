"""Scripts as custom calls of XLA's, through its foreign function interface.

One handler serves them all, and finds a call's script by a key that is the same in every process. If the script
stops at a fault, Python makes the call instead, and so words the error or deals with the unusual values.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from llvmlite import binding, ir

from ..templates.support.staging.memory import load, store
from ..templates.support.staging.small_functions import small_function
from ..templates.support.staging.values import INT64, Value, Variable, emitter, loop, repeat, staged, when
from ..templates.support.threads.scripts import (
    FROM_BUFFERS,
    Script,
    call_at,
    new_spares,
    numbers_at,
    on_stack,
    run_script,
)

TARGET = "symgrad"
#: The structures below are those of xla/ffi/api/c_api.h in this major version, up to this minor one.
API_MAJOR, NEWEST_API_MINOR = 0, 6
EXTENSION_METADATA, INVALID_ARGUMENT = 1, 3
BUCKETS = 1024


class Versioned(Structure):
    """A later version may add fields at the end, and `struct_size` says how many there are."""

    _fields_: ClassVar[Any] = (("struct_size", c_size_t), ("extension_start", c_void_p))


class ApiVersion(Versioned):
    _fields_ = (("major_version", c_int), ("minor_version", c_int))


class Metadata(Structure):
    _fields_ = (("struct_size", c_size_t), ("api_version", ApiVersion), ("traits", c_uint32))


class MetadataExtension(Structure):
    _fields_ = (("struct_size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", POINTER(Metadata)))


class ErrorCreateArgs(Versioned):
    _fields_ = (("message", c_char_p), ("errc", c_int))


class Api(Versioned):
    _fields_ = (
        ("api_version", ApiVersion),
        ("internal_api", c_void_p),
        ("create_error", ctypes.CFUNCTYPE(c_void_p, POINTER(ErrorCreateArgs))),
    )


class Buffer(Versioned):
    _fields_ = (("dtype", c_int), ("data", c_void_p))


class Buffers(Versioned):
    _fields_ = (("size", c_int64), ("types", c_void_p), ("buffers", POINTER(POINTER(Buffer))))


class Scalar(Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_int64)))


class Attrs(Versioned):
    _fields_ = (("size", c_int64), ("types", c_void_p), ("names", c_void_p), ("attrs", POINTER(POINTER(Scalar))))


class CallFrame(Versioned):
    _fields_ = (
        ("api", POINTER(Api)),
        ("ctx", c_void_p),
        ("stage", c_int),
        ("args", Buffers),
        ("rets", Buffers),
        ("attrs", Attrs),
    )


HANDLER = ctypes.CFUNCTYPE(c_void_p, POINTER(CallFrame))


class Table(Structure):
    """What the handler knows. Each bucket starts a chain of `Entry`."""

    _fields_ = (("in_python", HANDLER), ("buckets", c_void_p * BUCKETS))


class Entry(Structure):
    _fields_ = (("key", c_int64), ("script", c_void_p), ("next", c_void_p))


class CustomCall(NamedTuple):
    entry: Entry
    script: Script
    #: From the operands to the results.
    in_python: Callable[[list[np.ndarray]], Sequence[np.ndarray]]
    operands: Sequence[Any]
    results: Sequence[Any]


TABLE, CALLS, SPARES, LOCK = Table(), dict[int, CustomCall](), new_spares(), threading.Lock()


def _read(address: Value, *fields: Any) -> Value:
    """A word, in structures that lie one within another."""
    return load(numbers_at(address + sum(field.offset for field in fields)))


def _end_of(field: Any) -> int:
    return field.offset + field.size


def _handler(frame: Value) -> None:
    table = Value(emitter().ptrtoint(ir.GlobalVariable(emitter().module, INT64, "symgrad_xla_table"), INT64))

    def leave_to_python_if(condition: Value) -> None:
        with when(condition, likely=False):
            emitter().ret(call_at(_read(table, Table.in_python), frame).llvm)

    leave_to_python_if(_read(frame, CallFrame.struct_size) < _end_of(CallFrame.attrs))
    with when((extension := _read(frame, CallFrame.extension_start)) != 0):
        leave_to_python_if(load(numbers_at(extension + MetadataExtension.type.offset, "int32")) == EXTENSION_METADATA)
    leave_to_python_if(_read(frame, CallFrame.attrs, Attrs.size) != 1)
    key = _read(_read(_read(_read(frame, CallFrame.attrs, Attrs.attrs)), Scalar.value))
    entry = Variable(_read(table + 8 * (key % BUCKETS), Table.buckets))
    leave_to_python_if(entry.value == 0)
    for _ in repeat(lambda: _read(entry.value, Entry.key) != key):
        entry.value = _read(entry.value, Entry.next)
        leave_to_python_if(entry.value == 0)
    counts = [_read(frame, side, Buffers.size) for side in (CallFrame.args, CallFrame.rets)]
    bases, first = on_stack(FROM_BUFFERS + counts[0] + counts[1]), staged(FROM_BUFFERS, INT64)
    for side, count in zip((CallFrame.args, CallFrame.rets), counts, strict=True):
        for k in loop(0, count):
            store(bases, first + k, _read(_read(_read(frame, side, Buffers.buffers) + 8 * k), Buffer.data))
        first = first + count
    leave_to_python_if(run_script(numbers_at(_read(entry.value, Entry.script)), bases) != 0)
    emitter().ret(INT64(0))


def _views(buffers: Buffers, types: Sequence[Any]) -> list[np.ndarray]:
    def view(address: int, kind: Any) -> np.ndarray:
        memory = (ctypes.c_char * (kind.size * kind.dtype.itemsize)).from_address(address or 0)
        return np.frombuffer(memory if kind.size else bytearray(), kind.dtype).reshape(kind.shape)

    return [view(buffers.buffers[k].contents.data, kind) for k, kind in enumerate(types)]


def _having(structure: Any, field: Any) -> Any:
    if structure.struct_size < _end_of(field):
        raise RuntimeError(f"this JAX's {type(structure).__name__} is older than symgrad's adapter allows")
    return structure


def _answer(frame: CallFrame) -> None:
    extension = _having(frame, CallFrame.attrs).extension_start
    if extension and (asked := MetadataExtension.from_address(extension)).type == EXTENSION_METADATA:
        metadata = _having(_having(asked, MetadataExtension.metadata).metadata[0], Metadata.traits)
        minor = min(frame.api[0].api_version.minor_version, NEWEST_API_MINOR)
        metadata.api_version, metadata.traits = ApiVersion(ctypes.sizeof(ApiVersion), None, API_MAJOR, minor), 0
    elif frame.attrs.size == 1 and (call := CALLS.get(frame.attrs.attrs[0][0].value[0])):
        results = call.in_python(_views(frame.args, call.operands))
        for view, result in zip(_views(frame.rets, call.results), results, strict=True):
            view[...] = result
    else:
        raise RuntimeError("this program calls a symgrad module, and was compiled in another process: trace it again")


def _in_python(frame: Any) -> int | None:
    try:
        _answer(frame[0])
    except BaseException as error:
        message, api = f"{type(error).__name__}: {error}".encode(errors="replace"), frame[0].api[0]
        return api.create_error(ErrorCreateArgs(_end_of(ErrorCreateArgs.errc), None, message, INVALID_ARGUMENT))
    return None


@functools.cache
def register_handler() -> None:
    TABLE.in_python = HANDLER(_in_python)
    # XLA's threads may still be running a script when Python clears its modules.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((TABLE, CALLS, SPARES)))
    binding.add_symbol("symgrad_xla_table", ctypes.addressof(TABLE))
    handler = HANDLER(small_function(_handler, ir.FunctionType(INT64, [INT64])))
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform="cpu")


def custom_call(
    name: str,
    write: Callable[[], Script],
    in_python: Callable[[list[np.ndarray]], Sequence[np.ndarray]],
    operands: Sequence[Any],
    results: Sequence[Any],
) -> Any:
    """Calls the script that `write` gives, whose buffers are the operands and then the results, of these types.

    `name` and the types must settle all that it does.
    """
    kinds = [jax.ShapeDtypeStruct(own.shape, own.dtype) for own in operands]
    text = repr((name, [(own.shape, str(own.dtype)) for own in (*kinds, *results)]))
    key = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1
    if key not in CALLS:
        script = write()
        with LOCK:
            register_handler()
            entry = Entry(key, script.sealed(SPARES), TABLE.buckets[key % BUCKETS])
            if CALLS.setdefault(key, CustomCall(entry, script, in_python, kinds, results)).entry is entry:
                TABLE.buckets[key % BUCKETS] = ctypes.addressof(entry)
    return jax.ffi.ffi_call(TARGET, results)(*operands, key=np.int64(key))
