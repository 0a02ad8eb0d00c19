"""The axes and lengths that a model names, checked against a value's shape. They mean what they do in NumPy."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import sympy

from ..errors import ModelError
from ..ir import Node
from ..ir.lengths import as_length, is_length
from ..ir.operations.arrays import reshape, transpose
from ..ir.shapes import as_shape, checked_rank, is_size, show, size_of


def is_int(thing: Any) -> bool:
    return isinstance(thing, numbers.Integral) and not isinstance(thing, bool)


def axis_of(x: Node, axis: Any, new: int = 0) -> int:
    """Counted from the front, in a result that has so many `new` axes."""
    rank = x.rank + new
    if not is_int(axis) or not -rank <= axis < rank:
        raise ModelError(
            f"the shape {show(x.shape)} has no {'place for a new ' if new else ''}axis {axis!r}",
            "give one of the value's own axes, or none for all; use `sg.sum_over_time` and its kin for time, and "
            "`sg.Max` to compare two values",
        )
    return int(axis) % rank


def axes_of(x: Node, axes: Any) -> tuple[int, ...]:
    """From an int, a tuple, or None for all. They keep their order."""
    if axes is None:
        return tuple(range(x.rank))
    found = tuple(axis_of(x, axis) for axis in (axes if isinstance(axes, tuple | list) else [axes]))
    if len(set(found)) < len(found):
        raise ModelError(f"the axes {axes!r} name an axis of the shape {show(x.shape)} twice", "give each axis once")
    return found


def _listed(arguments: Sequence[Any]) -> list[Any]:
    """`f(a, b)` and `f((a, b))` are the same."""
    is_packed = len(arguments) == 1 and isinstance(arguments[0], tuple | list | range)
    return list(arguments[0] if is_packed else arguments)


def reshaped(x: Node, lengths: Sequence[Any]) -> Node:
    given = _listed(lengths)
    left_open = [axis for axis, length in enumerate(given) if is_int(length) and length == -1]
    if not all(map(is_size, given)):
        as_shape([length for axis, length in enumerate(given) if axis not in left_open])
    shape = list(checked_rank(tuple(map(as_length, given))))
    refusal = ModelError(
        f"the shape {show(x.shape)} cannot become {show(tuple(shape))}",
        "give positive lengths with the same product, of which one may be -1",
    )
    known = [length for axis, length in enumerate(shape) if axis not in left_open]
    if len(left_open) > 1 or any(length.is_nonpositive for length in known):
        raise refusal
    for axis in left_open:
        shape[axis] = rest = sympy.expand(sympy.cancel(size_of(x.shape) / size_of(known)))
        if rest.is_integer is False or not is_length(rest):
            raise refusal
    if size_of(shape) != size_of(x.shape):
        raise refusal
    return reshape(x, tuple(shape))


def transposed(x: Node, axes: Sequence[Any]) -> Node:
    given = _listed(axes)
    if not axes or (len(axes) == 1 and axes[0] is None):
        return transpose(x)
    if len(given) != x.rank:
        raise ModelError(
            f"the shape {show(x.shape)} has {x.rank} axes, and `transpose` is given {tuple(given)}",
            "list all of the axes in their new order, or exchange two with `.swapaxes(a, b)`",
        )
    return transpose(x, axes_of(x, given))


def swapped(x: Node, first: Any, second: Any) -> Node:
    a, b = axis_of(x, first), axis_of(x, second)
    return transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.rank)])


def squeezed(x: Node, axes: Any) -> Node:
    """An open size stays, as the rank cannot depend on the call."""
    gone = [axis for axis in axes_of(x, axes) if axes is not None or x.shape[axis] == 1]
    if any(x.shape[axis] != 1 for axis in gone):
        raise ModelError(f"axis {axes!r} of the shape {show(x.shape)} is not of length 1", "index it, or reduce it")
    return reshape(x, tuple(length for axis, length in enumerate(x.shape) if axis not in gone))
