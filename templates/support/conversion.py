"""Whatever a caller gives for an array, as an array of the right type, or an error that names it."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from .machine import require_memory

INDEX_TYPE, UNSIGNED_TYPE = np.dtype(np.int64), np.dtype(np.uint64)


def is_masked(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(is_masked(part) for part in given if type(part) not in (float, int))
    return isinstance(given, np.ma.MaskedArray)


def entry_count(given: Any) -> int:
    """A short list can stand for a huge array, if it holds the same row many times."""
    if isinstance(given, list | tuple | range):
        return len(given) and len(given) * entry_count(given[0])
    return given.size if isinstance(given, np.ndarray) else 1


def as_numbers(name: str, given: Any) -> np.ndarray:
    if isinstance(given, list | tuple | range):
        require_memory(8 * entry_count(given), f"{name} as an array")
    if type(given) is not np.ndarray and is_masked(given):
        raise TypeError(f"{name} holds a masked array, whose mask would be ignored: use .filled(...), or lengths=")
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular: pad unequal sequences and pass lengths=") from error
    if array.dtype == object and all(isinstance(entry, numbers.Real) for entry in array.flat):
        array = array.astype(float)
    if array.dtype.kind not in "fiub":
        came = type(given).__name__ if array.dtype == object and not array.ndim else f"values of type {array.dtype}"
        raise TypeError(f"{name} must hold real numbers, and got {came}")
    return array


def as_reals(name: str, given: Any, dtype: np.dtype) -> np.ndarray:
    if type(given) is float:
        return np.array(given, dtype)
    array = as_numbers(name, given)
    if array.dtype != dtype:
        require_memory(array.size * dtype.itemsize, f"a converted copy of {name}")
    return array.astype(dtype, copy=False)


def as_indices(name: str, given: np.ndarray, bound: int, read: np.ndarray | None = None) -> np.ndarray:
    """Integers in range(bound). Entries outside `read`, if there is one, are padding and may be anything."""
    if read is not None or given.dtype is not INDEX_TYPE:
        require_memory(given.size * (given.itemsize + INDEX_TYPE.itemsize), f"a converted copy of {name}")
    used = given if read is None else np.where(read, given, 0)
    # Read as unsigned, a negative number is huge.
    if used.dtype is INDEX_TYPE and (not used.size or used.item(used.view(UNSIGNED_TYPE).argmax()) in range(bound)):
        return given if given.dtype is INDEX_TYPE else used
    is_valid = (used >= 0) & (used < bound) & (used == np.floor(used))
    if not is_valid.all():
        place = tuple(map(int, np.unravel_index(np.argmin(is_valid), used.shape)))
        raise ValueError(f"{name} must hold whole numbers in range({bound}), and has {used[place]} at {place}")
    return used.astype(np.int64)


def as_count(name: str, given: Any, least: int) -> int:
    """A float is accepted if it is whole, as in `steps=1e6`."""
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or not float(given).is_integer():
        raise TypeError(f"{name} must be a whole number, and got {given!r}")
    if given < least:
        raise ValueError(f"{name} must be at least {least}, and got {given!r}")
    return int(given)  # type: ignore[call-overload]


def as_duration(given: Any) -> float:
    if not isinstance(given, numbers.Real) or isinstance(given, bool):
        raise TypeError(f"duration must be the time to simulate, a number, and got {given!r}")
    if not 0 <= float(given) < np.inf:
        raise ValueError(f"duration must be finite and not negative, and got {given!r}")
    return float(given)
