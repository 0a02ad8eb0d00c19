"""What square brackets mean on a model value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy

from ..errors import ModelError
from ..ir import Level, Node
from ..ir.lengths import Quotient, as_length
from ..ir.operations.arrays import entry, reshape, slice_of, take
from ..ir.shapes import ONE, ZERO, is_size, show
from ..spellings import LAG
from .axes import is_int


def indexed(x: Node, key: Any, as_node: Callable[[Any], Node]) -> Node:
    """`x[key]`, where each part of the key is a position, a slice, an index input or None."""
    parts = key if isinstance(key, tuple) else (key,)
    spare = x.rank - sum(part is not None and part is not Ellipsis for part in parts)
    if sum(part is Ellipsis for part in parts) > 1:
        raise ModelError(f"an index of the shape {show(x.shape)} has more than one `...`", "write `:` for each axis")
    if spare < 0:
        raise ModelError(
            f"too many indices for the shape {show(x.shape)}",
            "leave out the batch and time axes: a model describes one example at one step"
            + f"; {LAG}" * (x.level is Level.STEP),
        )
    axis, picked_several = 0, False
    for part in parts:
        if part is None:
            x, axis = reshape(x, (*x.shape[:axis], ONE, *x.shape[axis:])), axis + 1
        elif part is Ellipsis:
            axis += spare
        elif isinstance(part, slice):
            x, axis = _sliced(x, axis, part), axis + 1
        elif is_size(part):
            x = entry(x, axis, _position(part, x.shape[axis]))
        else:
            index = as_node(part)
            if picked_several and index.rank:
                raise ModelError("only one axis can be indexed by a vector", "index in two steps: `x[a][:, b]`")
            x = take(x, index, axis=axis)
            axis, picked_several = axis + index.rank, picked_several or index.rank > 0
    return x


def _position(position: Any, length: sympy.Expr) -> sympy.Expr:
    """Negative positions count from the end."""
    position = as_length(position)
    return position + length if position.is_negative else position


def _sliced(x: Node, axis: int, part: slice) -> Node:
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
