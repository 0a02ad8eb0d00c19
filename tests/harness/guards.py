"""An allocator for NumPy that gives every array pages of its own, and puts it against one that may not be touched."""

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
#: Memory that has not been written, or has been freed, reads as NaN.
NAN_BYTE = 255
#: The words of a header.
SIZE, BLOCK, SHELF, NEXT_SPARE = range(4)
#: The first free block for each size and end, in memory that is never freed. NumPy holds the GIL when it allocates.
SPARES_ADDRESS = ctypes.CFUNCTYPE(*[ctypes.c_size_t] * 3)(("calloc", ctypes.pythonapi))(2 * 64, 8)


def of_words(name, count):
    return types.ExternalFunction(name, types.intp(*[types.intp] * count))


c_mmap, c_mprotect = of_words("mmap", 6), of_words("mprotect", 3)
c_memset, c_memcpy = of_words("memset", 3), of_words("memcpy", 3)


@numba.extending.intrinsic
def word_at(typing_context, address):
    def generate(context, builder, signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.intp)(types.intp), generate


@numba.njit
def header_of(address):
    return word_at(address // PAGE * PAGE - 2 * PAGE)


@numba.njit
def allocate(at_end, size, byte):
    """A block is two pages, room for the array, and a guard. The second page is a guard too, unless `at_end`.

    To map one for each array would take half of a sweep's time, so the room is a power of two and serves again.
    """
    order = 0
    while PAGE << order < size:
        order += 1
    room, shelf, spares = PAGE << order, 2 * order + at_end, word_at(SPARES_ADDRESS)
    block = spares[shelf]
    if block:
        spares[shelf] = word_at(block)[NEXT_SPARE]
    else:
        block = c_mmap(0, room + 3 * PAGE, READ_WRITE, PRIVATE, -1, 0)
        c_mprotect(block + PAGE, PAGE, at_end * READ_WRITE)
        c_mprotect(block + 2 * PAGE + room, PAGE, 0)
    address = block + 2 * PAGE + at_end * (room - size)
    header = header_of(address)
    header[SIZE], header[BLOCK], header[SHELF] = size, block, shelf
    return c_memset(address, byte, size)


@numba.cfunc("intp(intp, intp, intp)")
def free(_, address, size):
    if address:
        header, spares = header_of(address), word_at(SPARES_ADDRESS)
        c_memset(address, NAN_BYTE, header[SIZE])
        word_at(header[BLOCK])[NEXT_SPARE], spares[header[SHELF]] = spares[header[SHELF]], header[BLOCK]
    return 0


@numba.cfunc("intp(intp, intp, intp)")
def calloc(at_end, count, size):
    return allocate(at_end, count * size, 0)


@numba.cfunc("intp(intp, intp)")
def malloc(at_end, size):
    return allocate(at_end, size, NAN_BYTE)


@numba.cfunc("intp(intp, intp, intp)")
def realloc(at_end, address, size):
    moved = malloc(at_end, size)
    if address:
        c_memcpy(moved, address, min(size, header_of(address)[SIZE]))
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
