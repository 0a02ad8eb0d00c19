"""Memory that outlasts its call. New pages cost as much as a light kernel, so dropped ones wait for the next call."""

from __future__ import annotations

import weakref
from collections import deque

import numpy as np

from .pool import Pool, once_in_process

#: The allocator itself reuses the pages of anything smaller.
RECYCLED_BYTES = 2**17
RECYCLED_ALIGNMENT = 64


def recycled(size: int) -> np.ndarray:
    """So many bytes, which go back to the pool once no view of them is left. Large ones start a cache line."""
    if size < RECYCLED_BYTES:
        return np.empty(size, np.uint8)
    # With four lengths to an octave, like sizes find each other, and sizes that keep growing leave little behind.
    grain = 1 << size.bit_length() - 3
    length = (size // grain + 1) * grain + RECYCLED_ALIGNMENT
    pool = once_in_process("recycled", Pool)
    shelf = once_in_process(f"recycled {length}", lambda: new_shelf(pool))
    try:
        memory = shelf.pop()[1]
    except IndexError:
        memory = np.empty(length, np.uint8)
    # NumPy makes this the base of all its views, as it does not look behind a memoryview.
    own = np.frombuffer(memory.data, np.uint8, size, -memory.ctypes.data % RECYCLED_ALIGNMENT)
    weakref.finalize(own, pool.leave, shelf, memory).atexit = False
    return own


def new_shelf(pool: Pool) -> deque[tuple[float, np.ndarray]]:
    pool.shelves.append(shelf := deque[tuple[float, np.ndarray]]())
    return shelf


def lasting_copy(array: np.ndarray) -> np.ndarray:
    if array.nbytes < RECYCLED_BYTES:
        return array.copy()
    copy = recycled(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
