"""Whatever a caller gives for an array, as an array of the right type, or an error that names it."""

from __future__ import annotations

import datetime
import math
import numbers
from typing import Any

import numpy as np

from ..threads.machine import MODEST_BYTES, require_memory
from .rounding import EXACT_UP_TO, SMALLEST_NORMAL, cast_checked, largest_size, require_exact
from .tables import column_names, column_values, columns_of, integers_of, is_column, is_from, is_missing, is_one_block

INDEX_TYPE, UNSIGNED_TYPE, WIDEST_TYPE = np.dtype(np.int64), np.dtype(np.uint64), np.dtype(np.float64)
NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
DURATION_TYPES = (datetime.timedelta, np.timedelta64)
#: A number with a size between these fits either dtype.
SMALLEST_PLAIN, LARGEST_PLAIN = SMALLEST_NORMAL[4], float(EXACT_UP_TO[4])


def is_date(entry: Any) -> bool:
    return isinstance(entry, datetime.date | np.datetime64) or is_from(entry, "pandas", "Period")


def is_number(given: Any) -> bool:
    """NumPy counts its durations among the integers."""
    return type(given) is float or (isinstance(given, numbers.Real) and not isinstance(given, bool | np.timedelta64))


def not_numbers(name: str, entry: Any) -> TypeError:
    if is_date(entry):
        came = 'dates: subtract an origin and divide by a unit, as in (t - t0) / np.timedelta64(1, "D"), or drop them'
    elif isinstance(entry, (datetime.time, *DURATION_TYPES)):
        came = 'times or durations: give them in a unit, as in d / np.timedelta64(1, "s")'
    elif isinstance(entry, str | bytes):
        came = f"text, such as {str(entry)[:40]!r}: parse numbers, and give categories as codes or as 0/1 columns"
    else:
        fixes = [
            f": use its .{method}()" for method in ("toarray", "collect", "to_dataarray") if hasattr(entry, method)
        ]
        came = type(entry).__name__ + "".join(fixes[:1])
    return TypeError(f"{name} must hold real numbers, and got {came}")


def entry_count(given: Any) -> int:
    """A short list can stand for a huge array, if it holds the same row many times."""
    if isinstance(given, list | tuple | range):
        return len(given) and len(given) * entry_count(given[0])
    return given.size if isinstance(given, np.ndarray) else 1


def as_numbers(name: str, given: Any, dtype: np.dtype = WIDEST_TYPE) -> np.ndarray:
    """A missing entry is NaN. Integers that become floats here, beside other floats, must be exact in `dtype`."""
    if type(given) is np.ndarray and given.dtype.kind in "fiub":
        return given
    if isinstance(given, list | tuple | range) or type(given) in NUMBER_TYPES:
        return list_as_numbers(name, given, dtype)
    if isinstance(given, np.ma.MaskedArray):
        raise TypeError(f"{name} holds a masked array, whose mask would be ignored: use .filled(...), or lengths=")
    if column_names(given) is not None and not is_one_block(given):
        return table_as_numbers(name, given, dtype)
    array = column_values(given)
    if array.dtype == object:
        if array.ndim or isinstance(given, numbers.Number):
            return list_as_numbers(name, array.tolist(), dtype)
        if isinstance(array.item(), numbers.Number):
            return as_numbers(name, array.item(), dtype)
    if array.dtype.kind not in "fiub":
        raise not_numbers(name, array.flat[0] if array.size else np.zeros((), array.dtype)[()])
    if array.dtype.kind == "f" and is_column(given) and largest_size(array) >= EXACT_UP_TO[dtype.itemsize]:
        require_exact_entries(name, integers_of(given), dtype)
    return array


def list_as_numbers(name: str, given: Any, dtype: np.dtype) -> np.ndarray:
    require_memory(8 * entry_count(given), f"{name} as an array")
    nested = with_plain_entries(name, given, dtype)
    try:
        array = np.asarray(nested)
    except ValueError as error:
        raise ValueError(
            f"{name} must be rectangular. Only a series may be a list of examples, which differ in their steps alone"
        ) from error
    if array.dtype == object or (array.dtype.kind == "f" and largest_size(array) >= EXACT_UP_TO[dtype.itemsize]):
        require_exact_entries(name, np.array(nested, object).flat, dtype)
    return array.astype(float) if array.dtype == object else array


def require_exact_entries(name: str, entries: Any, dtype: np.dtype) -> None:
    require_exact(name, np.array([int(e) for e in entries if isinstance(e, int | np.integer)], object), dtype)


def with_plain_entries(name: str, given: Any, dtype: np.dtype) -> Any:
    """Nested lists that hold nothing but numbers and arrays of numbers."""
    if isinstance(given, list | tuple):
        if NUMBER_TYPES.issuperset(map(type, given)):
            return given
        return [with_plain_entries(name, part, dtype) for part in given]
    if type(given) in NUMBER_TYPES or isinstance(given, range):
        return given
    if is_missing(given):
        return math.nan
    if isinstance(given, numbers.Number) and not isinstance(given, complex | np.generic):
        # A decimal or a fraction.
        exact: Any = given
        return int(exact) if math.isfinite(exact) and exact == int(exact) else float(exact)
    return as_numbers(name, given, dtype)


def table_as_numbers(name: str, table: Any, dtype: np.dtype) -> np.ndarray:
    """Column by column: asked for a whole table, libraries give dates and missing values as numbers."""
    names = [f"the column {label!r} of {name}" for label in column_names(table)]
    require_memory(16 * len(table) * len(names), f"{name} as an array")
    columns = [as_numbers(own, column, dtype) for own, column in zip(names, columns_of(table), strict=True)]
    for own, column in zip(names, columns, strict=True):
        if column.ndim != 1:
            raise TypeError(f"{own} must hold one number in each row, and holds arrays: pass that column alone")
    array = np.stack(columns, axis=1) if columns else np.zeros((len(table), 0))
    for own, column in zip(names, columns, strict=True):
        if array.dtype.kind == "f" and column.dtype.kind in "iu":
            require_exact(own, column, dtype)
    return array


def plain_array(given: Any, dtype: np.dtype) -> np.ndarray | None:
    """None for all but numbers, arrays and flat lists that `dtype` holds exactly, and one number of ordinary size."""
    kind = type(given)
    if (
        kind is float and (dtype is WIDEST_TYPE or SMALLEST_PLAIN <= abs(given) <= LARGEST_PLAIN)
    ) or kind is dtype.type:
        return np.array(given, dtype)
    if kind is list and (kinds := set(map(type, given))) <= NUMBER_TYPES:
        given, kind = np.array(given), np.ndarray
        if kinds - {float} and given.dtype.kind == "f" and largest_size(given) >= LARGEST_PLAIN:
            return None
    if kind is np.ndarray and given.dtype.kind in "fiub":
        if given.dtype == dtype:
            return given
        if given.ndim:
            is_exact = given.itemsize < dtype.itemsize or (
                given.dtype.kind != "f" and largest_size(given) <= LARGEST_PLAIN
            )
            return given.astype(dtype) if is_exact and given.nbytes < MODEST_BYTES // 8 else None
        given = given.item()
    if type(given) in NUMBER_TYPES and (SMALLEST_PLAIN <= abs(given) <= LARGEST_PLAIN or not given):
        return np.array(given, dtype)
    return None


def as_reals(name: str, given: Any, dtype: np.dtype) -> np.ndarray:
    array = plain_array(given, dtype)
    return cast_checked(name, as_numbers(name, given, dtype), dtype) if array is None else array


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
    if not is_number(given) or not float(given).is_integer():
        raise TypeError(f"{name} must be a whole number, and got {given!r}")
    if given < least:
        raise ValueError(f"{name} must be at least {least}, and got {given!r}")
    return int(given)


def as_training(model: str, given: Any) -> bool:
    if not isinstance(given, bool | np.bool_):
        came = "" if given is None else f", and got {given!r}"
        raise TypeError(f"{model} has dropout, so it needs training=True or training=False{came}")
    return bool(given)


def as_duration(given: Any) -> float:
    if not is_number(given):
        raise TypeError(f"duration must be the time to simulate, a number, and got {given!r}")
    if not 0 <= float(given) < np.inf:
        raise ValueError(f"duration must be finite and not negative, and got {given!r}")
    return float(given)


def inside_unit_interval(uniforms: np.ndarray) -> np.ndarray:
    """Uniform noise is never 0 or 1, though a generator may give the first, and rounding the second."""
    return np.clip(uniforms, 2.0**-64, 1 - np.finfo(uniforms.dtype).epsneg, out=np.empty_like(uniforms))
