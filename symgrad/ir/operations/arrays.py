"""Gather, scatter, concatenation and sum. All are linear, and the adjoint of each is another of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from ...errors import ModelError
from .. import index_maps
from ..bounds import Bounds
from ..graph import INPUT, Node, Operation, constant
from ..index_maps import IndexMap, with_axis
from ..lengths import as_length, clocks_in
from ..numbers import HIDDEN, POINTS, Numbers, alike
from ..shapes import ONE, ZERO, Shape, broadcast_shapes, show, size_of
from ..types import DType

# mypy: disable-error-code="override"


class _Mapped(Operation):
    """Its operands are an array and the picks of the index map, which is its attribute."""

    linear = True

    def __call__(self, x: Node, view: IndexMap, *picks: Node) -> Node:
        return self.build([x, *picks], (view,))

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        return operands[0].dtype

    def bounds(self, node: Node, own: Bounds, *picks: Bounds) -> Bounds:
        return own if self is gather else own.summed(self.terms(node))

    def lengths_read(self, attributes: tuple[Any, ...]) -> Sequence[sympy.Expr]:
        return [at.offset for at in attributes[0].coordinates]

    def passes_derivative(self, position: int) -> bool:
        return position == 0

    def requirements(self, node: Node) -> list[sympy.Expr]:
        return node.attributes[0].bounds()


class _Gather(_Mapped):
    """A view: each entry is the one that the index map names."""

    keeps_range = True

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        (x, *picks), view = operands, attributes[0].normal
        if x.op is self and (both := view.after(x.attributes[0])):
            x, view = x.operands[0], both
        return x if view.source == view.shape and view.is_broadcast else super().build([x, *picks], (view,))

    def shape(self, *arguments: Any) -> Shape:
        return arguments[-1].shape

    def meaning(self, numbers: Numbers, *arguments: Any) -> Any:
        (x, *picks), view = alike(*arguments[:-1]), arguments[-1]
        return x[view.places(*picks)] if view.source else np.broadcast_to(x, view.shape + x.shape)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return scatter(cotangent, *node.attributes, *node.operands[1:])


class _Scatter(_Mapped):
    """Zeros, to which each entry is added at the place that the index map names."""

    keeps_range = True

    def __call__(self, x: Node, view: IndexMap, *picks: Node) -> Node:
        if view.inverse:
            return gather(x, view.inverse)
        if view.is_broadcast:
            return sum_to_shape(x, view.source)
        if span := _steady_span(view):
            return assemble(view.source, span[0], [(span[1], x)])
        return super().__call__(x, view, *picks)

    def shape(self, *arguments: Any) -> Shape:
        return arguments[-1].source

    def meaning(self, numbers: Numbers, *arguments: Any) -> Any:
        (x, *picks), view = alike(*arguments[:-1]), arguments[-1]
        result = numbers.array(np.zeros(view.source + x.shape[POINTS:], int))
        np.add.at(result, view.places(*picks), x)
        return result

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return gather(cotangent, *node.attributes, *node.operands[1:])

    def terms(self, node: Node) -> sympy.Expr:
        (view,) = node.attributes
        overlaps = (view.lengths[k] for at in view.coordinates for k, _ in at.terms[1:])
        moving = {k for at in view.coordinates for k, _ in at.terms}
        # The picks move with some of these counters, and may name one entry every time.
        return size_of((*overlaps, *(length for k, length in enumerate(view.lengths) if k not in moving)))


class _Concat(Operation):
    linear = keeps_integers = keeps_range = True

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        return Bounds.hull(*operands)

    def __call__(self, parts: Sequence[Node], axis: int = 0) -> Node:
        return parts[0] if len(parts) == 1 else self.build(parts, (axis,))

    def shape(self, *arguments: Any) -> Shape:
        *parts, axis = arguments
        if len({with_axis(part.shape, axis, ONE) for part in parts}) > 1:
            raise ModelError(
                f"the shapes {', '.join(show(part.shape) for part in parts)} cannot be joined along axis {axis}",
                "make their other axes equal",
            )
        return with_axis(parts[0].shape, axis, sympy.Add(*(part.shape[axis] for part in parts)))

    def meaning(self, numbers: Numbers, *arguments: Any) -> Any:
        return np.concatenate(alike(*arguments[:-1]), arguments[-1])

    @staticmethod
    def start(node: Node, position: int) -> sympy.Expr:
        return sympy.Add(*(part.shape[node.attributes[0]] for part in node.operands[:position]))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        (axis,) = node.attributes
        return slice_of(cotangent, axis, self.start(node, position), node.operands[position].shape[axis])


class Reduction(Operation):
    """Folds the axes in its attribute."""

    def __call__(self, x: Node, axes: Sequence[int] | None = None) -> Node:
        axes = tuple(range(x.rank) if axes is None else axes)
        return self.build([x], (axes,)) if axes else x

    def shape(self, x: Node, axes: tuple[int, ...]) -> Shape:
        return tuple(length for axis, length in enumerate(x.shape) if axis not in axes)


class _Sum(Reduction):
    linear = keeps_integers = True

    def bounds(self, node: Node, own: Bounds) -> Bounds:
        return own.summed(self.terms(node))

    def meaning(self, numbers: Numbers, x: Any, axes: tuple[int, ...]) -> Any:
        return x.sum(axes)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return spread(cotangent, node.operands[0].shape, node.attributes[0])

    def terms(self, node: Node) -> sympy.Expr:
        return sympy.Mul(*(node.operands[0].shape[axis] for axis in node.attributes[0]))


class _Arange(Operation):
    keeps_integers = True

    def bounds(self, node: Node) -> Bounds:
        return Bounds(ZERO, node.shape[0] - 1)

    def __call__(self, length: sympy.Expr) -> Node:
        return self.build([], (length,))

    def shape(self, length: sympy.Expr) -> Shape:
        return (length,)

    def meaning(self, numbers: Numbers, length: int) -> Any:
        return numbers.array(np.expand_dims(np.arange(length), HIDDEN))


gather, scatter, concat = _Gather("gather"), _Scatter("scatter"), _Concat("concat")
sum_of, arange = _Sum("sum"), _Arange("arange")


def view_of(node: Node) -> IndexMap | None:
    return node.attributes[0] if node.op is gather else None


def viewed(view: Node, x: Node) -> Node:
    """The entries of `x` that the gather `view` takes from its own operand."""
    return gather(broadcast(x, view.operands[0].shape), *view.attributes, *view.operands[1:])


def span_of(node: Node) -> tuple[int, sympy.Expr, sympy.Expr] | None:
    return _steady_span(node.attributes[0]) if node.op is gather else None


def _steady_span(view: IndexMap) -> tuple[int, sympy.Expr, sympy.Expr] | None:
    """Of a slice that is the same in all examples. What another leaves out may be empty, and shrink as steps grow."""
    return view.span if view.span and not clocks_in(view.source[view.span[0]], *view.span[1:]) else None


def is_reshape(node: Node) -> bool:
    return node.op is gather and node.attributes[0].is_reshape


def is_broadcast(node: Node) -> bool:
    return node.op is gather and node.attributes[0].is_broadcast


def leaves_out(node: Node) -> bool:
    """Whether it is a view that may not read all of its operand."""
    return node.op is gather and not node.attributes[0].covers


def broadcast(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    if broadcast_shapes(x.shape, shape) != shape:
        raise ModelError(f"the shape {show(x.shape)} does not fit in {show(shape)}", "make the two shapes equal")
    return gather(x, index_maps.broadcasting(x.shape, shape))


def reshape(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    if view := index_maps.reshaping(x.shape, shape):
        return gather(x, view)
    if size_of(x.shape) != size_of(shape):
        raise ModelError(
            f"the shape {show(x.shape)} cannot become {show(shape)}", "give lengths with the same product, or one -1"
        )
    return reshape(reshape(x, (size_of(shape),)), shape)


def transpose(x: Node, order: Sequence[int] | None = None) -> Node:
    """By default the axes are reversed."""
    return gather(x, index_maps.transposing(x.shape, tuple(reversed(range(x.rank)) if order is None else order)))


def slice_of(x: Node, axis: int, start: Any, length: Any, step: int = 1) -> Node:
    start, length = as_length(start), as_length(length)
    if any(bound.is_negative or bound.is_integer is False for bound in _ends(x.shape[axis], start, length, step)):
        raise ModelError(
            f"{start if length == 1 else f'{start}:{start + length * step}'} does not lie in an axis of length "
            f"{x.shape[axis]}",
            "keep indices inside the axis, and split it only into parts of equal, whole length",
        )
    return gather(x, index_maps.slicing(x.shape, axis, start, length, step))


def _ends(whole: sympy.Expr, start: sympy.Expr, length: sympy.Expr, step: int) -> list[sympy.Expr]:
    return index_maps.slicing((whole,), 0, start, length, step).bounds()


def take(x: Node, *picks: Node, axis: int = 0) -> Node:
    """`x[picks]`, from `axis` on. They are integers that are sure to lie in their axes."""
    shape = broadcast_shapes(*(index.shape for index in picks))
    view = index_maps.picking(x.shape, axis, len(picks), shape)
    return gather(x, view, *(broadcast(index, shape) for index in picks))


def zeros(shape: Shape) -> Node:
    return broadcast(constant(0), shape)


def unstretched(x: Node) -> Node:
    return x.operands[0] if is_broadcast(x) else x


def entry(x: Node, axis: int, position: Any) -> Node:
    """`x` at one position along an axis, which goes."""
    return reshape(slice_of(x, axis, position, 1), x.shape[:axis] + x.shape[axis + 1 :])


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    """Equal shapes, joined along a new axis."""
    return concat([reshape(part, (*part.shape[:axis], ONE, *part.shape[axis:])) for part in parts], axis)


def pad(x: Node, widths: Sequence[tuple[Any, Any]]) -> Node:
    """With so many zeros before and after along each axis."""
    shape = tuple(as_length(length + before + after) for length, (before, after) in zip(x.shape, widths, strict=True))
    places = (index_maps.counter(axis, as_length(before)) for axis, (before, _) in enumerate(widths))
    view = IndexMap.of(shape, x.shape, places)
    # Calling `scatter` may join arrays of zeros to x, and no array can be empty.
    may_be_empty = any(width != 0 and not as_length(width).is_positive for pair in widths for width in pair)
    return scatter.build([x], (view,)) if may_be_empty else scatter(x, view)


def spread(x: Node, shape: Shape, axes: Sequence[int]) -> Node:
    """The result of a reduction over `axes`, repeated along them."""
    if x.rank and tuple(axes) != tuple(range(len(axes))):
        x = reshape(x, tuple(ONE if axis in axes else length for axis, length in enumerate(shape)))
    return broadcast(x, shape)


def sum_to_shape(x: Node, shape: Shape) -> Node:
    """Undo broadcasting: sum `x` over the axes that `shape` lacks or has at length 1."""
    padded = (ONE,) * (x.rank - len(shape)) + shape
    return reshape(sum_of(x, [axis for axis in range(x.rank) if padded[axis] != x.shape[axis]]), shape)


def assemble(shape: Shape, axis: int, pieces: Sequence[tuple[sympy.Expr, Node]]) -> Node:
    """Pieces that follow one another along an axis, each at its start, with zeros between them."""
    parts, end = [], ZERO
    for start, piece in [*pieces, (shape[axis], None)]:
        if start != end:
            parts.append(zeros(with_axis(shape, axis, start - end)))
        if piece is not None:
            parts.append(piece)
            end = start + piece.shape[axis]
    return concat(parts, axis)


def index_bound(node: Node) -> sympy.Expr | None:
    """K, if the entries of `node` are those of an input declared with `index=K`."""
    while node.op is gather:
        node = node.operands[0]
    return node.leaf.index if node.op is INPUT else None
