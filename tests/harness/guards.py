"""An allocator for NumPy that gives every array pages of its own, between two that may not be touched."""

import contextlib
import ctypes
import functools
import mmap

import numba
import numpy as np
from numba import types

PAGE = mmap.PAGESIZE
READ_WRITE, PRIVATE = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
#: The place of `PyDataMem_SetHandler` in NumPy's table of C functions, and the name that its argument must have.
SET_HANDLER, CAPSULE_NAME = 304, b"mem_handler"


def of_words(name, count):
    return types.ExternalFunction(name, types.intp(*[types.intp] * count))


c_mmap, c_munmap, c_mprotect = of_words("mmap", 6), of_words("munmap", 2), of_words("mprotect", 3)
c_memset, c_memcpy = of_words("memset", 3), of_words("memcpy", 3)


@numba.extending.intrinsic
def word_at(typing_context, address):
    def generate(context, builder, signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.intp)(types.intp), generate


def allocate(at_end, count, size):
    """A page that holds the size, a guard, the array's pages and a guard."""
    room = -(-count * size // PAGE) * PAGE
    start = c_mmap(0, room + 3 * PAGE, READ_WRITE, PRIVATE, -1, 0)
    word_at(start)[0] = count * size
    c_mprotect(start + PAGE, PAGE, 0)
    c_mprotect(start + 2 * PAGE + room, PAGE, 0)
    return start + 2 * PAGE + at_end * (room - count * size)


def release(_, address, size):
    if address:
        start = address // PAGE * PAGE - 2 * PAGE
        c_munmap(start, word_at(start)[0] + 3 * PAGE)
    return 0


calloc, free = (numba.cfunc("intp(intp, intp, intp)")(function) for function in (allocate, release))


@numba.cfunc("intp(intp, intp)")
def malloc(at_end, size):
    """Memory that has not been written reads as NaN."""
    return c_memset(calloc(at_end, 1, size), 255, size)


@numba.cfunc("intp(intp, intp, intp)")
def realloc(at_end, address, size):
    moved = malloc(at_end, size)
    if address:
        c_memcpy(moved, address, min(size, word_at(address // PAGE * PAGE - 2 * PAGE)[0]))
    free(at_end, address, 0)
    return moved


class Handler(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("context_and_calls", ctypes.c_size_t * 5)]


def python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@functools.cache
def capsule(at_end):
    handler = Handler(b"guarded", 1, (at_end, *(call.address for call in (malloc, calloc, realloc, free))))
    # Arrays are freed until the very end of the process.
    python_function("Py_IncRef", None, ctypes.py_object)((handler, malloc, calloc, realloc, free, CAPSULE_NAME))
    new = python_function("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return new(ctypes.addressof(handler), CAPSULE_NAME, None)


@contextlib.contextmanager
def guarded(at_end):
    """Each array made inside ends just before a guard, or else starts just after one."""
    open_capsule = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = ctypes.cast(open_capsule(np._core._multiarray_umath._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p))
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[SET_HANDLER])
    earlier = set_handler(capsule(at_end))
    try:
        yield
    finally:
        set_handler(earlier)
