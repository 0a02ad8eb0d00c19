"""What square brackets mean on a model value: what they do in NumPy."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import sympy

from ..errors import ModelError
from ..ir import TABLE, Node, Shape
from ..ir.lengths import Quotient, as_length
from ..ir.operations.arrays import concat, entry, reshape, slice_of, take, transpose
from ..ir.operations.elementwise import is_condition
from ..ir.operations.integers import within
from ..ir.shapes import ONE, ZERO, as_shape, broadcast_shapes, is_size, show
from ..spellings import LAG
from .axes import is_int
from .lengths import as_lengths

AN_INTEGER = "declare the input with `index=K`, or make it of integers by `+ - * // %`, `sg.where` and `sg.argmax`"


def indexed(x: Node, key: Any, as_node: Callable[[Any], Node]) -> Node:
    """`x[key]`. Positions and slices are taken first, and then all the arrays of indices in one gather."""
    parts = [own for part in (key if isinstance(key, tuple) else (key,)) for own in _as_indices(part)]
    whole, spare = x.shape, x.rank - sum(part is not None and part is not Ellipsis for part in parts)
    if sum(part is Ellipsis for part in parts) > 1:
        raise ModelError(f"an index of the shape {show(whole)} has more than one `...`", "write `:` for each axis")
    if spare < 0:
        raise ModelError(
            f"too many indices for the shape {show(whole)}",
            "leave out the batch and time axes: a model describes one example at one step"
            + (f"; {LAG}" if x.level.clock else ""),
        )
    axis, picks = 0, dict[int, Node]()
    for part in parts:
        if part is None:
            x, axis = reshape(x, (*x.shape[:axis], ONE, *x.shape[axis:])), axis + 1
        elif part is Ellipsis:
            axis += spare
        elif isinstance(part, slice):
            x, axis = sliced(x, axis, as_lengths(part)), axis + 1
        elif is_size(part):
            _require_inside([part], x.shape[axis], whole)
            x = entry(x, axis, _position(part, x.shape[axis]))
        else:
            if isinstance(part, _Constants):
                x, picks[axis] = _table(x, axis, part, whole)
            else:
                picks[axis] = within(_computed(part, as_node), x.shape[axis])
            axis += 1
    return _picked(x, picks, parts) if picks else x


class _Constants(NamedTuple):
    """Integers that are known now. Those that a mask gave have the length of its axis."""

    positions: np.ndarray
    mask_length: int | None = None


def _as_indices(part: Any) -> list[Any]:
    """A mask of constants stands for the positions at which it is true."""
    if not isinstance(part, list | tuple | range | np.ndarray) or not _is_numbers(part):
        return [part]
    array = np.asarray(part, object)
    if array.size and array.ndim and all(isinstance(entry, bool | np.bool_) for entry in array.flat):
        return list(map(_Constants, array.nonzero(), array.shape))
    if not all(map(is_int, array.flat)):
        raise ModelError(
            "an array of indices must hold integers, in rows of one length", "convert it with `.astype(int)`"
        )
    return [_Constants(array)] if array.ndim else [array.item()]


def _is_numbers(thing: Any) -> bool:
    if isinstance(thing, np.ndarray):
        return thing.dtype != object or _is_numbers(thing.tolist())
    is_nested = isinstance(thing, list | tuple | range)
    return all(map(_is_numbers, thing)) if is_nested else isinstance(thing, numbers.Real | np.bool_)


def _computed(part: Any, as_node: Callable[[Any], Node]) -> Node:
    if isinstance(part, bool | np.bool_) or (
        isinstance(own := getattr(part, "node", None), Node) and is_condition(own)
    ):
        raise ModelError(
            "a condition cannot index, as the shape of the result would change from call to call",
            "keep the shape with `sg.where(condition, x, 0)`, or index with `sg.where(condition, 1, 0)`",
        )
    if not (index := as_node(part)).dtype.is_integer or isinstance(part, numbers.Number):
        raise ModelError("an index must be an integer, and this is a real number", AN_INTEGER)
    return index


def _require_inside(positions: Iterable[Any], length: sympy.Expr, whole: Shape) -> None:
    for given in positions:
        if (place := _position(given, length)).is_negative or (length - 1 - place).is_negative:
            raise ModelError(
                f"the index {given} does not lie in an axis of length {length}, of the shape {show(whole)}",
                "keep indices inside the axis: they count from 0, or back from -1",
            )


def _table(x: Node, axis: int, index: _Constants, whole: Shape) -> tuple[Node, Node]:
    """What to pick from, and the picks. An open axis is first cut to the ends that they reach, which it must have."""
    positions, length = index.positions.astype(object), x.shape[axis]
    if index.mask_length not in (None, length) or not positions.size:
        raise ModelError(
            f"this index takes nothing from the shape {show(whole)}, or is a mask for another length than {length}",
            "give at least one position; a mask needs an axis of its own, fixed length",
        )
    low, high = min(positions.min(), 0), max(positions.max(), -1)
    _require_inside([low, high], length, whole)
    if not length.is_Integer:
        ends = [slice_of(x, axis, start, count) for start, count in [(0, high + 1), (length + low, -low)] if count]
        x = concat(ends, axis)
    entries = tuple(float(place % int(x.shape[axis])) for place in positions.flat)
    return x, TABLE.build([], (as_shape(positions.shape), entries))


def _picked(x: Node, picks: dict[int, Node], parts: list[Any]) -> Node:
    """NumPy puts the axes of the picks first, unless they and all plain positions stand side by side in the key."""
    shapes = [pick.shape for pick in picks.values()]
    try:
        shape = broadcast_shapes(*shapes)
    except ModelError:
        raise ModelError(
            f"indices of the shapes {' and '.join(map(show, shapes))} do not broadcast",
            "make them equal to pick pairs, or write `A[rows[:, None], columns]` for all combinations",
        ) from None
    places = [k for k, part in enumerate(parts) if not (part is None or part is Ellipsis or isinstance(part, slice))]
    if _is_a_run(list(picks)) and (_is_a_run(places) or not shape):
        return take(x, *picks.values(), axis=min(picks))
    return take(transpose(x, [*picks, *(axis for axis in range(x.rank) if axis not in picks)]), *picks.values())


def _is_a_run(places: list[int]) -> bool:
    return places[-1] - places[0] == len(places) - 1


def _position(position: Any, length: sympy.Expr) -> sympy.Expr:
    """Negative positions count from the end, and so do those that only the least sizes make 0, such as `1 - K`."""
    return as_length(position) + length if is_backward(position) else as_length(position)


def is_backward(position: Any) -> bool:
    """SymPy sees the sign of `-K // 2` only as it was written, and that of `-(K // 2)` in either form."""
    return as_length(position) != 0 and any(form.is_nonpositive for form in (sympy.S(position), as_length(position)))


def sliced(x: Node, axis: int, part: slice) -> Node:
    """Ends are clipped to the axis where that is certain. Elsewhere the call's sizes must keep them inside it."""
    length, step = x.shape[axis], 1 if part.step is None else part.step
    if not (is_int(step) and step) or not all(end is None or is_size(end) for end in (part.start, part.stop)):
        raise ModelError(
            f"a slice of the shape {show(x.shape)} takes ints or sizes as its ends, and a nonzero int as its step",
            "write `x[a:b]` or `x[a:b:2]`; for a computed start, index with `start + sg.arange(length)`",
        )
    low, high = (ZERO, length) if step > 0 else (-ONE, length - 1)

    def clipped(end: Any, default: sympy.Expr) -> sympy.Expr:
        place = default if end is None else _position(end, length)
        return low if (place - low).is_negative else high if (high - place).is_negative else place

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clipped(part.start, first), clipped(part.stop, last)
    distance = as_length(stop - start if step > 0 else start - stop)
    if distance.is_nonpositive:
        written = ":".join("" if end is None else str(end) for end in (part.start, part.stop, part.step))
        raise ModelError(
            f"the slice {written.removesuffix(':')} takes nothing from axis {axis} of the shape {show(x.shape)}",
            "keep its start inside the axis and before its end: no axis can be empty",
        )
    count = distance if abs(step) == 1 else Quotient(distance + abs(step) - 1, abs(step))
    return slice_of(x, axis, start, count, int(step))
