"""Tasks that read and make Python's objects, and the built-in function that runs scripts of them.

Such a script starts with the GIL. Its buffers are slots, in pairs: an object that it owns, and then the address of that
object's numbers. A task is given the address of the pair that it fills, and gives 1 if the call is not the script's.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np
from llvmlite import ir

from ..staging.memory import advanced, load, store
from ..staging.python_calls import (
    ARRAY_DATA,
    ARRAY_DTYPE,
    ARRAY_FLAGS,
    ARRAY_RANK,
    ARRAY_SHAPE,
    FASTCALL_TYPE,
    IS_WRITEABLE,
    OBJECT_TYPE,
    builtin_function,
    int_field,
    python_api,
)
from ..staging.small_functions import small_function
from ..staging.values import FLOAT64, INT32, INT64, Value, call_llvm, emitter, loop, staged, when
from .mailboxes import MAIL_KERNEL, MAIL_POSTED, TAKE_OVER, watch_mailbox
from .scripts import FROM_BUFFERS, address_of, call_at, numbers_at, on_stack, return_if, run_script

#: The slots start with their own address, the thread's state while it lacks the GIL, and the call's arguments.
MOST_ARGUMENTS = 6
SLOT_OF_SLOTS, SLOT_OF_THREAD, FIRST_ARGUMENT = range(FROM_BUFFERS, FROM_BUFFERS + 3)
FIRST_PAIR = FIRST_ARGUMENT + MOST_ARGUMENTS
#: NumPy keeps the layout of its arrays and the table of its C functions for as long as it keeps this version.
NUMPY_ABI = 0x02000000
#: The places in that table of PyArray_GetNDArrayCVersion, PyArray_NewFromDescr and PyArray_SetBaseObject.
ABI_VERSION, NEW_FROM_DESCR, SET_BASE_OBJECT = 0, 94, 282
PY_EQ = 2


@functools.cache
def numpy_function(place: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    umath: Any = np._core._multiarray_umath  # type: ignore[attr-defined]
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(umath._ARRAY_API, None)
    return ctypes.c_size_t.from_address(table + 8 * place).value


def can_handle_objects() -> bool:
    """Objects have a longer head in a Python with no GIL, where another thread could change one as it is read."""
    return object.__basicsize__ == 16 and ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_function(ABI_VERSION))() == NUMPY_ABI


def new_reference(thing: Value) -> Value:
    python_api("Py_IncRef", thing, returns=ir.VoidType())
    return thing


def fill_slot(pair: Value, made: Value) -> None:
    store(numbers_at(pair), 0, made)
    return_if(made == 0, 1)


def require_same_type(thing: Value, like: Value) -> None:
    return_if(load(numbers_at(thing), OBJECT_TYPE) != load(numbers_at(like), OBJECT_TYPE), 1)


def match_constant(thing: Value, like: Value) -> None:
    with when(thing != like):
        require_same_type(thing, like)
        return_if(Value(python_api("PyObject_RichCompareBool", thing, like, PY_EQ, returns=INT32)) != 1, 1)


def match_dict(thing: Value, like: Value, size: Value) -> None:
    require_same_type(thing, like)
    return_if(Value(python_api("PyDict_Size", thing)) != size, 1)


def take_object(pair: Value, thing: Value) -> None:
    fill_slot(pair, new_reference(thing))


def take_member(pair: Value, container: Value, key: Value, kind: Value) -> None:
    """It must have that exact type, unless `kind` is 0. A float's number follows its head, and so does NumPy's."""
    member = Value(python_api("PyDict_GetItemWithError", container, key))
    fill_slot(pair, new_reference(member))
    return_if((kind != 0) & (load(numbers_at(member), OBJECT_TYPE) != kind), 1)
    store(numbers_at(pair), 1, member + object.__basicsize__)


def locate_numbers(pair: Value) -> None:
    store(numbers_at(pair), 1, load(numbers_at(load(numbers_at(pair))), ARRAY_DATA))


def locate_items(pairs: Value, arrays: Value, count: Value) -> None:
    for k in loop(0, count):
        array = numbers_at(Value(python_api("PyTuple_GetItem", arrays, k)))
        store(numbers_at(pairs), 2 * k + 1, load(array, ARRAY_DATA))


def match_array(pair: Value, kind: Value, dtype: Value, flags: Value, rank: Value, shape: Value) -> None:
    array = numbers_at(load(numbers_at(pair)))
    return_if(load(array, OBJECT_TYPE) != kind, 1)
    has_flags = int_field(array, ARRAY_FLAGS) & flags == flags
    return_if((load(array, ARRAY_DTYPE) != dtype) | (int_field(array, ARRAY_RANK) != rank) | ~has_flags, 1)
    for k in loop(0, rank):
        return_if(load(numbers_at(load(array, ARRAY_SHAPE)), k) != load(numbers_at(shape), k), 1)
    locate_numbers(pair)


def call_python(words: Value) -> None:
    """The words are the pair, the function, the number of its arguments, and those."""
    made = python_api("PyObject_Vectorcall", load(words, 1), address_of(advanced(words, 3)), load(words, 2), 0)
    fill_slot(load(words, 0), Value(made))


def make_array(
    pair: Value, new: Value, set_base: Value, kind: Value, dtype: Value, rank: Value, shape: Value, *view: Value
) -> None:
    """`view` has the array that owns its numbers and their address, or zeros. NumPy takes over both references."""
    (base, data), null = view, staged(0, INT64)
    flags = (base != 0).to(INT32) * IS_WRITEABLE
    fill_slot(pair, array := call_at(new, kind, new_reference(dtype), rank.to(INT32), shape, null, data, flags, null))
    locate_numbers(pair)
    with when(base != 0):
        return_if(call_at(set_base, array, new_reference(base)).to(INT32) != 0, 1)


def make_float(pair: Value, place: Value, dtype: str) -> None:
    fill_slot(pair, Value(call_llvm("PyFloat_FromDouble", INT64, load(numbers_at(place, dtype)).to(FLOAT64).llvm)))


def set_members(setter: str, made: Value, words: Value) -> None:
    for k in loop(0, load(words, 2)):
        failed = python_api(setter, made, load(words, 2 * k + 3), load(words, 2 * k + 4), returns=INT32)
        return_if(Value(failed) != 0, 1)


def make_dict(words: Value) -> None:
    """The words are the pair, a dict with the same keys, their number, and then each key and its value."""
    fill_slot(load(words, 0), made := Value(python_api("PyDict_Copy", load(words, 1))))
    set_members("PyDict_SetItem", made, words)


def make_instance(words: Value) -> None:
    """The same for a class and its attributes, with no call of `__init__`."""
    fill_slot(load(words, 0), made := Value(python_api("PyType_GenericAlloc", load(words, 1), 0)))
    set_members("PyObject_SetAttr", made, words)


def release_gil(slot: Value) -> None:
    store(numbers_at(slot), 0, Value(python_api("PyEval_SaveThread")))


def regain_gil(thread: Value) -> None:
    python_api("PyEval_RestoreThread", thread, returns=ir.VoidType())


def post_share(words: Value) -> None:
    """The words are a mailbox, the number of those that follow, and a kernel with its own."""
    mailbox = numbers_at(load(words, 0))
    for k in loop(0, load(words, 1)):
        store(mailbox, MAIL_KERNEL + k, load(words, 2 + k))
    emitter().store_atomic(INT64(MAIL_POSTED), mailbox.llvm, "seq_cst", 8)


def join_share(mailbox: Value) -> None:
    watch_mailbox([numbers_at(mailbox)], None, staged(2**62, INT64), staged(TAKE_OVER, INT64))


def first_that_fits(_: Value, objects: Value, count: Value) -> None:
    """A built-in function of (table, held, slowly, *arguments). It gives the last object of the first script to end.

    The table has the most slots that a script needs, and then each script with its own number. If all stop, `slowly`
    makes the call.
    """
    array, arguments, count = numbers_at(load(objects, 0)), advanced(objects, 3), count - 3
    table = numbers_at(load(array, ARRAY_DATA))
    slots = on_stack(load(table))
    store(slots, SLOT_OF_SLOTS, address_of(slots))
    with when(count <= MOST_ARGUMENTS):
        for k in loop(0, MOST_ARGUMENTS):
            # One that is missing stands as the table, which matches nothing.
            store(slots, FIRST_ARGUMENT + k, address_of(array))
            with when(k < count):
                store(slots, FIRST_ARGUMENT + k, load(arguments, k))
        for row in loop(1, load(numbers_at(load(array, ARRAY_SHAPE))), 2):
            end = load(table, row + 1)
            for k in loop(FIRST_PAIR, end, 2):
                store(slots, k, 0)
            fault = run_script(numbers_at(load(table, row)), slots)
            for k in loop(FIRST_PAIR, end - 2 * (fault == 0).to(INT64), 2):
                python_api("Py_DecRef", load(slots, k), returns=ir.VoidType())
            return_if(fault == 0, load(slots, end - 2))
            return_if(Value(python_api("PyErr_Occurred")) != 0, 0)
    emitter().ret(python_api("PyObject_Vectorcall", load(objects, 2), address_of(arguments), count, 0))


@functools.cache
def script_chooser() -> Any:
    return builtin_function(small_function(first_that_fits, FASTCALL_TYPE))
