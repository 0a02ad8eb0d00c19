"""The functions that join, cut and shift arrays. Each is a few gathers and concatenations, so it needs no rules."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import sympy

from ..errors import ModelError, checks_arguments
from ..ir import Node, constant_value
from ..ir.index_maps import with_axis
from ..ir.lengths import Quotient, as_length
from ..ir.operations import arrays
from ..ir.operations.elementwise import less, where
from ..ir.operations.matrices import with_axes
from ..ir.shapes import ONE, is_size, show, size_of
from .axes import axis_of, is_int
from .columns import like_a_column
from .conversion import as_matrix, as_node
from .indexing import is_backward, sliced
from .lengths import as_lengths
from .pending import waits
from .values import Value, with_columns_placed


def _shapes(nodes: list[Node]) -> str:
    return ", ".join(dict.fromkeys(show(node.shape) for node in nodes)) or "none"


@checks_arguments
@waits
def concat(*parts: Any, axis: int = 0) -> Value:
    """Arrays of one rank joined along an axis. A scalar counts as a vector of one entry."""
    if len(parts) == 1 and isinstance(parts[0], list | tuple):
        parts = tuple(parts[0])
    elif len(parts) == 2 and axis == 0 and is_int(parts[1]) and _lists_arrays(parts[0]):
        # NumPy's `concat([a, b], 1)`. A list of scalars is a vector, which the number is joined to.
        parts, axis = tuple(parts[0]), parts[1]
    parts, columns = with_columns_placed(parts)
    if axis != 0 and len(columns) == len(parts):
        # Columns side by side make a matrix.
        parts = tuple(Value(as_matrix(column)) for column in columns)
    given = list(map(as_node, parts))
    nodes = [node if node.rank else arrays.reshape(node, (ONE,)) for node in given]
    if len({node.rank for node in nodes}) != 1:
        raise ModelError(
            f"`sg.concat` joins scalars and vectors, or arrays of one rank, and the shapes are {_shapes(given)}",
            "give a value an axis with `v[None]`, and name the axis to join along with `axis=`",
        )
    return like_a_column(Value(arrays.concat(nodes, axis_of(nodes[0], axis))), *columns)


def _lists_arrays(thing: Any) -> bool:
    return isinstance(thing, list | tuple) and any(as_node(part).rank for part in thing)


@checks_arguments
@waits
def stack(parts: Any, axis: int = 0) -> Value:
    """Values of one shape, joined along a new axis."""
    if isinstance(axis, Value) or not isinstance(parts, list | tuple):
        raise ModelError("`sg.stack` takes a list of values", "write `sg.stack([x, y], axis=0)`")
    nodes = list(map(as_node, parts))
    if len({node.shape for node in nodes}) != 1:
        raise ModelError(
            f"`sg.stack` needs values of one shape, and the shapes are {_shapes(nodes)}",
            "make them equal, or join them along an axis that they have with `sg.concat`",
        )
    return Value(arrays.stack(nodes, axis_of(nodes[0], axis, new=1)))


@checks_arguments
def split(x: Any, parts: Any, axis: int = 0) -> tuple[Value, ...]:
    """`x` cut into so many equal parts, or at each position in a list."""
    node = as_node(x)
    axis, parts = axis_of(node, axis), as_lengths(parts)
    if isinstance(parts, list | tuple) and all(map(is_size, parts)):
        pieces = [sliced(node, axis, slice(*ends)) for ends in itertools.pairwise([None, *parts, None])]
    elif not is_int(parts) or parts < 1:
        raise ModelError(
            f"`sg.split` takes a number of parts or a list of positions, not {parts!r}",
            "give an int, or slice with `x[a:b]`",
        )
    elif (length := node.shape[axis] / int(parts)).is_integer is False:
        raise ModelError(
            f"axis {axis} of the shape {show(node.shape)} does not split into {parts} parts of equal, whole length",
            "give a number that divides it, or a list of the positions at which to cut",
        )
    else:
        pieces = [arrays.slice_of(node, axis, k * length, length) for k in range(parts)]
    return tuple(like_a_column(Value(piece), x) for piece in pieces)


@checks_arguments
@waits
def roll(x: Any, shift: Any, axis: Any = None) -> Value:
    """Entries move `shift` places on, and those that leave at the end come back at the start."""
    whole = as_node(x)
    node = arrays.reshape(whole, (size_of(whole.shape),)) if axis is None else whole
    shifts, axes = (list(own) if isinstance(own, tuple | list) else [own] for own in (shift, axis or 0))
    if not all(map(is_size, shifts)) or (len(shifts) != len(axes) and 1 not in (len(shifts), len(axes))):
        raise ModelError(
            f"`sg.roll` cannot take the shift {shift!r} with the axis {axis!r} for the shape {show(whole.shape)}",
            "give an int or a size for each axis; for a computed shift, write `x[(sg.arange(N) - shift) % N]`",
        )
    for places, own in np.broadcast(np.array(shifts, object), np.array(axes, object)):
        node = _rolled(node, axis_of(node, own), sympy.S(places))
    return like_a_column(Value(arrays.reshape(node, whole.shape)), x)


def _rolled(x: Node, axis: int, shift: sympy.Expr) -> Node:
    goes_back = is_backward(shift)
    length, places = x.shape[axis], as_length(-shift if goes_back else shift)
    if not (goes_back or places.is_nonnegative):
        # The sizes decide its sign, so it is a shift on and then one back.
        on = sympy.Add(*(term for term in sympy.Add.make_args(places) if term.is_nonnegative))
        return _rolled(_rolled(x, axis, on), axis, places - on)
    if not (length - places).is_nonnegative:
        places -= length * Quotient(places, length)
    start = as_length(places if goes_back else length - places)
    if start in (0, length):
        return x
    if start.is_positive and (length - start).is_positive:
        return arrays.concat([sliced(x, axis, slice(start, None)), sliced(x, axis, slice(start))], axis)
    # At some sizes one of those two slices would be empty.
    return arrays.slice_of(arrays.concat([x, x], axis), axis, start, length)


@checks_arguments
@waits
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    """`x` with so many entries (before, after) each axis."""
    node = as_node(x)
    if mode != "constant":
        raise ModelError(
            f"`sg.pad` fills with constants, and has no mode {mode!r}",
            "join slices with `sg.concat`: `x[:1]` is the edge, `x[k:0:-1]` a reflection and `x[-k:]` a wrap",
        )
    widths = _for_each_end(node, "pad_width", as_lengths(pad_width))
    fills = _for_each_end(node, "constant_values", constant_values)
    if not all(is_size(width) and not sympy.S(width).is_negative for pair in widths for width in pair):
        raise ModelError(
            f"`sg.pad` cannot take the widths {pad_width!r} for the shape {show(node.shape)}",
            "give ints from 0 up, or sizes; to crop, slice",
        )
    if all(constant_value(as_node(fill)) == 0 for pair in fills for fill in pair):
        return like_a_column(Value(arrays.pad(node, widths)), x)
    for axis, ends in enumerate(map(zip, widths, fills)):
        node = _filled(node, axis, *((as_length(width), _scalar(fill)) for width, fill in ends))
    return like_a_column(Value(node), x)


def _filled(x: Node, axis: int, before: tuple[sympy.Expr, Node], after: tuple[sympy.Expr, Node]) -> Node:
    """`x` between two margins along one axis, each a width and its fill."""
    if all(width == 0 or width.is_positive for width, _ in (before, after)):
        first, last = (
            [arrays.broadcast(fill, with_axis(x.shape, axis, width))] if width != 0 else []
            for width, fill in (before, after)
        )
        return arrays.concat([*first, x, *last], axis)
    # At some sizes a margin is empty, so it cannot be an array.
    padded = arrays.pad(x, [(before[0], after[0]) if own == axis else (0, 0) for own in range(x.rank)])
    place = with_axes(arrays.arange(padded.shape[axis]), x.rank - 1 - axis)
    start, stop = (as_node(end) for end in (before[0], before[0] + x.shape[axis]))
    return where(less(place, start), before[1], where(less(place, stop), padded, after[1]))


def _scalar(fill: Any) -> Node:
    if (node := as_node(fill)).rank:
        raise ModelError(f"`sg.pad` fills with scalars, and one has the shape {show(node.shape)}", "use `sg.concat`")
    return node


def _for_each_end(x: Node, keyword: str, given: Any) -> list[tuple[Any, Any]]:
    """A pair for each axis, from what NumPy would broadcast to that."""

    def listed(thing: Any, count: int) -> list[Any]:
        own = list(thing) if isinstance(thing, tuple | list) else [thing]
        if len(own) not in (1, count):
            raise ModelError(
                f"`sg.pad` cannot take {keyword}={given!r} for the shape {show(x.shape)}",
                "give one number, one pair (before, after), or a pair for each axis",
            )
        return own * (count // len(own))

    rows = given.tolist() if isinstance(given, np.ndarray) else given
    is_nested = isinstance(rows, tuple | list) and any(isinstance(row, tuple | list) for row in rows)
    return [
        (before, after) for before, after in (listed(row, 2) for row in listed(rows if is_nested else [rows], x.rank))
    ]
