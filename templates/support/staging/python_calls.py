"""Makes staged code a built-in function of Python's, which reads its arguments straight from NumPy's arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .memory import advanced, load, pointer_to, store
from .values import FLOAT32, FLOAT64, INT32, INT64, PointerTo, Value, call_llvm, emitter, loop, routine, staged

ELEMENT_OF_DTYPE = {"float32": FLOAT32, "float64": FLOAT64, "int64": INT64, "int32": INT32, "uint8": ir.IntType(8)}
#: A function of the kind METH_FASTCALL takes itself, an array of objects and their number, and gives an object.
METH_FASTCALL, FASTCALL_TYPE = 0x80, ir.FunctionType(INT64, [INT64, PointerTo(INT64), INT64])
#: The words of NumPy's `PyArrayObject` that point to its numbers and to its shape.
ARRAY_DATA, ARRAY_SHAPE = object.__basicsize__ // 8, object.__basicsize__ // 8 + 2
#: More of its words, of which the first is the type of any object, and some of its flags.
OBJECT_TYPE, ARRAY_RANK, ARRAY_STRIDES, ARRAY_DTYPE, ARRAY_FLAGS = (ARRAY_DATA + k for k in (-1, 1, 3, 5, 6))
IS_C_CONTIGUOUS, IS_WRITEABLE = 0x1, 0x400


class MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def python_api(name: str, *words: Any, returns: ir.Type = INT64) -> ir.Value:
    return call_llvm(name, returns, *(staged(word, INT64).llvm for word in words))


def pointing_to(address: ir.Value, element: ir.Type = INT64) -> Value:
    return Value(emitter().inttoptr(address, PointerTo(element)))


def int_field(record: Value, word: int) -> Value:
    """A C `int` that starts at this word."""
    return load(pointer_to(advanced(record, word).llvm, INT32)).to(INT64)


def unpack_arrays(words: Value, arrays: Value, count: Value) -> None:
    """The address and the length of each array in a tuple."""
    for k in loop(0, count):
        array, pair = pointing_to(python_api("PyTuple_GetItem", arrays, k)), advanced(words, 2 * k)
        store(pair, 0, load(array, ARRAY_DATA))
        store(pair, 1, load(pointing_to(load(array, ARRAY_SHAPE).llvm)))


def called_from_python(body: Callable[..., Value], dtypes: list[str], arguments: Value) -> None:
    """Stages a function of FASTCALL_TYPE, whose arguments are a tuple of arrays and two integers."""
    words = pointer_to(emitter().alloca(INT64, 2 * len(dtypes)), INT64)
    routine(unpack_arrays, "noinline")(words, load(arguments, 0), staged(len(dtypes), INT64))
    integers = [Value(python_api("PyLong_AsLongLong", load(arguments, k))) for k in (1, 2)]
    thread = Value(python_api("PyEval_SaveThread"))
    pointers = [pointing_to(load(words, 2 * k).llvm, ELEMENT_OF_DTYPE[dtype]) for k, dtype in enumerate(dtypes)]
    result = body(pointers, [load(words, 2 * k + 1) for k in range(len(dtypes))], *integers)
    python_api("PyEval_RestoreThread", thread, returns=ir.VoidType())
    emitter().ret(python_api("PyLong_FromLongLong", result))


def builtin_function(address: int) -> Callable[..., int]:
    """It has its definition for its `self`, which keeps that alive."""
    definition = MethodDefinition(b"kernel", address, METH_FASTCALL, None)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), definition, None)
