"""What square brackets mean on a model value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy

from ..errors import ModelError
from ..ir import Level, Node
from ..ir.operations.arrays import entry, reshape, slice_of, take
from ..ir.shapes import ONE, is_size, show
from ..spellings import LAG


def indexed(x: Node, key: Any, as_node: Callable[[Any], Node]) -> Node:
    """`x[key]`, where each part of the key is a position, a slice, an index input or None."""
    parts = key if isinstance(key, tuple) else (key,)
    if sum(part is not None for part in parts) > x.rank:
        raise ModelError(
            f"too many indices for the shape {show(x.shape)}",
            "leave out the batch and time axes: a model describes one example at one step"
            + f"; {LAG}" * (x.level is Level.STEP),
        )
    axis, picked_several = 0, False
    for part in parts:
        if part is None:
            x, axis = reshape(x, (*x.shape[:axis], ONE, *x.shape[axis:])), axis + 1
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
    position = sympy.S(position)
    return position + length if position.is_negative else position


def _sliced(x: Node, axis: int, part: slice) -> Node:
    length = x.shape[axis]
    if part.step is not None or not all(end is None or is_size(end) for end in (part.start, part.stop)):
        raise ModelError(
            "a slice takes ints or sizes as its ends, and no step",
            "write `x[a:b]`, with `H / 2` and not `H // 2` for half of a size",
        )
    start = sympy.S.Zero if part.start is None else _position(part.start, length)
    stop = length if part.stop is None else _position(part.stop, length)
    return slice_of(x, axis, start, stop - start)
