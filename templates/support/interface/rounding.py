"""Numbers in a module's dtype, or an error where rounding them would lose more than their last digits."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..threads.machine import require_memory

#: Every whole number up to this is exact, by the dtype's size in bytes.
EXACT_UP_TO = {4: 2**24, 8: 2**53}
#: The share of a column's range, and of the usual gap between time stamps, that rounding may take.
SHARE_OF_RANGE, SHARE_OF_GAP = 1e-3, 1e-2
#: Below this size, values that lie close together are mostly a signal at rest. Only their collapse is refused.
LARGE_OFFSET, SHARE_IN_A_COLLAPSE = 2**10, 2**-4
#: Values whose range is below this share of their size would gain from another origin.
NARROW_RANGE = 2**-4
#: Differences below this share of the values are float64's own rounding.
FLOAT64_NOISE = 2**-46
#: So few points show for most columns that their range is wide.
POINTS_TO_SCREEN = 8
#: To look through so few numbers takes less time than to trap an overflow.
FEW_NUMBERS = 256
SMALLEST_NORMAL = {4: 2.0**-126, 8: 2.0**-1022}


def rounding_error(name: str, loss: str, dtype: np.dtype, fix: str) -> ValueError:
    wider = ', generate the module with dtype="float64"' if dtype.itemsize < 8 else ""
    return ValueError(f"{name} {loss}: {fix}{wider}, or accept the loss with .astype(np.{dtype})")


def range_of(array: np.ndarray) -> tuple[Any, Any]:
    """The least and the greatest entry, leaving NaN out."""
    if not array.size:
        return 0, 0
    # For a small array this takes a fifth of the time of a reduction.
    if array.flags.c_contiguous and not math.isnan(high := array.item(array.argmax())):
        return array.item(array.argmin()), high
    return np.fmin.reduce(array, None).item(), np.fmax.reduce(array, None).item()


def largest_size(array: np.ndarray) -> Any:
    low, high = range_of(array)
    return max(high, -low)


def require_exact(name: str, integers: np.ndarray, dtype: np.dtype) -> None:
    """An integer may be an id or a time stamp, whose last digit counts as much as its first."""
    limit = EXACT_UP_TO[dtype.itemsize]
    if integers.dtype != object and largest_size(integers) <= limit:
        return
    large = integers[(integers > limit) | (integers < -limit)]
    odd_factors = abs(large // (large & -large))
    for value in large[(odd_factors > limit) | (abs(large) > sys.float_info.max)][:1]:
        loss = f"has the integer {value}, which {dtype} cannot hold"
        raise rounding_error(name, loss, dtype, "subtract an origin from time stamps and number ids from 0")


def cast_checked(name: str, array: np.ndarray, dtype: np.dtype, read: np.ndarray | None = None) -> np.ndarray:
    """Entries outside `read`, a mask of the leading axes, are padding and may be anything."""
    if array.dtype == dtype:
        return array
    require_memory(array.size * dtype.itemsize, f"a converted copy of {name}")
    if array.dtype.kind in "iu" and array.itemsize >= dtype.itemsize:
        require_exact(name, array if read is None else array[read], dtype)
    if array.dtype.kind != "f" or array.itemsize <= dtype.itemsize:
        return array.astype(dtype)
    if array.size <= FEW_NUMBERS and largest_size(array) <= EXACT_UP_TO[dtype.itemsize]:
        return array.astype(dtype)
    try:
        with np.errstate(all="ignore", over="raise"):
            return array.astype(dtype)
    except FloatingPointError:
        with np.errstate(all="ignore"):
            narrow = array.astype(dtype)
    overflows = np.isinf(narrow) & np.isfinite(array)
    for value in (array[overflows] if read is None else array[read][overflows[read]])[:1]:
        raise rounding_error(name, f"has {value!s}, which is infinite in {dtype}", dtype, "change its unit")
    return narrow


class InputColumns(NamedTuple):
    """An input's floats, with a column for each quantity. `name_of` names a column, or for None the input.

    If they are the steps of series, `series` gives the number of the one that each belongs to.
    """

    values: np.ndarray
    name_of: Callable[[int | None], str]
    series: Callable[[], np.ndarray] | None


def require_differences(given: InputColumns, dtype: np.dtype, large: list[InputColumns]) -> None:
    """Refuses a column whose values `dtype` cannot tell apart. An input far from 0 is added to `large`."""
    points, name_of, series = given
    least, greatest = range_of(points)
    top, limit = max(greatest, -least), EXACT_UP_TO[dtype.itemsize]
    if 0 < top < SMALLEST_NORMAL[dtype.itemsize]:
        loss = f"has no value larger than {top:.3g}, which is too small for {dtype}"
        raise rounding_error(name_of(None), loss, dtype, "change its unit")
    if top >= LARGE_OFFSET and len(points) > 2:
        large.append(given)
    narrow = NARROW_RANGE if series else 2 / limit / SHARE_OF_RANGE
    is_wide = greatest - least >= narrow * top and top <= limit
    if not top or (points.shape[1] == 1 and is_wide) or (points.size == 1 and top <= limit):
        return
    with np.errstate(all="ignore"):
        few = points[:: max(1, len(points) // POINTS_TO_SCREEN)]
        low, high = np.minimum.reduce(few), np.maximum.reduce(few)
        is_clear = high - low >= narrow * np.maximum(high, -low)
        if top > limit:
            is_clear &= np.fmax.reduce(np.abs(points)) <= limit
        for column in (~is_clear).nonzero()[0].tolist():
            if lost := lost_in_rounding(points[:, column], dtype, series):
                raise rounding_error(name_of(column), lost, dtype, "subtract an origin, such as its first value")


def require_columns_apart(large: list[InputColumns], dtype: np.dtype) -> None:
    """Refuses two columns whose difference `dtype` would lose, such as the starts and the ends of events."""
    for count in {len(own.values) for own in large}:
        inputs = [own for own in large if len(own.values) == count]
        names = [(own.name_of, column) for own in inputs for column in range(own.values.shape[1])]
        if len(names) < 2:
            continue
        few = np.concatenate([own.values[:: max(1, count // POINTS_TO_SCREEN)] for own in inputs], axis=1)
        with np.errstate(all="ignore"):
            order = np.argsort(np.sort(few, axis=0)[len(few) // 2])
            few = few[:, order]
            gaps = np.sort(np.abs(np.diff(few)), axis=0)[len(few) // 2]
            sizes, errors = np.fmin.reduce(np.abs(few))[1:], np.fmax.reduce(np.abs(few.astype(dtype) - few))
            errors = np.maximum(errors[1:], errors[:-1])
            is_lost = (sizes >= LARGE_OFFSET) & (gaps > FLOAT64_NOISE * sizes) & (errors > SHARE_OF_GAP * gaps)
        for k in np.flatnonzero(is_lost)[:1]:
            one, other = (name_of(column) for name_of, column in (names[order[k]], names[order[k + 1]]))
            loss = f"and {other} differ by about {gaps[k]:.3g}, and {dtype} would move them by {errors[k]:.3g}"
            raise rounding_error(one, loss, dtype, "pass their difference")


def lost_in_rounding(values: np.ndarray, dtype: np.dtype, series: Callable[[], np.ndarray] | None) -> str | None:
    is_finite = np.isfinite(values)
    values = values[is_finite]
    errors = np.abs(values.astype(dtype) - values)
    if not (error := errors.max(initial=0)):
        return None
    low, high, worst = values.min(), values.max(), values[errors.argmax()]
    size, limit = max(high, -low), EXACT_UP_TO[dtype.itemsize]
    moves = f"and {dtype} would move {worst!s} by {error:.3g}"
    if size < SMALLEST_NORMAL[dtype.itemsize]:
        return None
    if high - low > FLOAT64_NOISE * size:
        is_collapse = len(values) > 2 and error > SHARE_IN_A_COLLAPSE * (high - low)
        if is_collapse or (size >= LARGE_OFFSET and error > SHARE_OF_RANGE * (high - low)):
            return f"has values within {high - low:.3g} of each other, {moves}"
    if series and size >= LARGE_OFFSET and (size > limit or high - low < NARROW_RANGE * size):
        gaps = np.diff(values)[np.diff(series()[is_finite]) == 0]
        gaps = gaps[np.abs(gaps) > FLOAT64_NOISE * size]
        is_clock = len(gaps) and ((gaps > 0).all() or (gaps < 0).all())
        if is_clock and error > SHARE_OF_GAP * (gap := np.median(np.abs(gaps))):
            return f"moves in steps of about {gap:.3g}, {moves}"
    # Ids and time stamps become floats once a value is missing. A number as round as 1e12 is neither.
    if limit < size < EXACT_UP_TO[8] and (values == np.rint(values)).all() and float(f"{worst:.6g}") != worst:
        distinct = np.unique(values[values != 0])
        is_one_era = distinct[-1] - distinct[0] < size / 2
        if is_one_era or not np.diff(distinct.astype(dtype)).all():
            return f"has whole numbers like ids or time stamps, {moves}"
    return None
