"""The axes and lengths that a model names, checked against a value's shape. They mean what they do in NumPy."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy

from ..errors import ModelError
from ..ir import ONE, Node, Shape
from ..ir.lengths import Quotient, as_length, is_length
from ..ir.operations.arrays import reshape, slice_of, transpose
from ..ir.shapes import as_shape, checked_rank, is_size, show, size_of, with_lengths
from .lengths import as_lengths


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
    is_packed = len(arguments) == 1 and isinstance(arguments[0], tuple | list | range | np.ndarray)
    return list(arguments[0] if is_packed else arguments)


def reshaped(x: Node, lengths: Sequence[Any]) -> Node:
    given = as_lengths(_listed(lengths))
    left_open = [axis for axis, length in enumerate(given) if is_int(length) and length == -1]
    if not all(map(is_size, given)):
        as_shape([length for axis, length in enumerate(given) if axis not in left_open])
    written = checked_rank(tuple(map(as_length, given)))
    is_valid = len(left_open) < 2 and all(not length.is_nonpositive or length == -1 for length in written)
    for source, wanted in _readings(x.shape, written) if is_valid else ():
        rest = sympy.expand(sympy.cancel(size_of(source) / -size_of(wanted))) if left_open else ONE
        shape = tuple(rest if length == -1 else length for length in wanted)
        if rest.is_integer is not False and all(map(is_length, shape)) and size_of(shape) == size_of(source):
            for axis, length in enumerate(source):
                x = x if length == x.shape[axis] else slice_of(x, axis, 0, length)
            return reshape(x, shape)
    raise ModelError(
        f"the shape {show(x.shape)} cannot become {show(written)}",
        "give positive lengths with the same product, of which one may be -1",
    )


def _readings(source: Shape, shape: Shape) -> Iterator[tuple[Shape, Shape]]:
    """The two shapes as they are, and then with exact divisions, which each call checks.

    As in `x.reshape(H, D // H)`, the numbers of entries can be equal only where nothing is rounded.
    """
    yield source, shape
    divisors = [length for length in shape if length.is_positive and length != 1]
    shares = {as_length(Quotient(whole, n)): sympy.expand(whole / n) for whole in source for n in divisors}
    yield source, tuple(shares.get(n, n) if n.has(Quotient) and n not in source else n for n in shape)
    rounded = sympy.Tuple(*shape).atoms(Quotient) ^ sympy.Tuple(*source).atoms(Quotient)
    exact = {part: part.args[0] / part.args[1] for part in rounded}
    yield with_lengths((source, shape), lambda length: as_length(length.xreplace(exact)))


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
