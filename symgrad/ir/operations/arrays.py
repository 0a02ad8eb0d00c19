"""The operations that only move and add entries. All are linear, and the adjoint of each is another of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from ...errors import ModelError
from ..graph import INPUT, Node, Operation, constant
from ..shapes import ONE, Shape, broadcast_shapes, show

# mypy: disable-error-code="override"


class _Linear(Operation):
    linear = True


class View(_Linear):
    """Each entry of the result is one entry of the first operand."""


class _Reshape(View):
    """Adds or drops axes of length 1."""

    def __call__(self, x: Node, shape: Shape) -> Node:
        return self.build([x], (shape,))

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        (x,) = operands
        x = x.operands[0] if x.op is self else x
        return x if x.shape == attributes[0] else super().build([x], attributes)

    def shape(self, x: Node, shape: Shape) -> Shape:
        return shape

    def meaning(self, x: Any, shape: tuple[int, ...]) -> Any:
        return np.reshape(x, shape)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return reshape(cotangent, node.operands[0].shape)


class _Transpose(View):
    def __call__(self, x: Node) -> Node:
        return x if x.rank < 2 else x.operands[0] if x.op is self else self.build([x])

    def shape(self, x: Node) -> Shape:
        return x.shape[::-1]

    def meaning(self, x: Any) -> Any:
        return x.T

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return transpose(cotangent)


class _Broadcast(View):
    def __call__(self, x: Node, shape: Shape) -> Node:
        return self.build([x], (shape,))

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        (x,) = operands
        return x if x.shape == attributes[0] else super().build([unstretched(x)], attributes)

    def shape(self, x: Node, shape: Shape) -> Shape:
        if broadcast_shapes(x.shape, shape) != shape:
            raise ModelError(f"the shape {show(x.shape)} does not fit in {show(shape)}", "make the two shapes equal")
        return shape

    def meaning(self, x: Any, shape: tuple[int, ...]) -> Any:
        return np.broadcast_to(x, shape)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return sum_to_shape(cotangent, node.operands[0].shape)


class _Slice(View):
    def __call__(self, x: Node, axis: int, start: Any, length: Any) -> Node:
        return self.build([x], (axis, sympy.expand(start), sympy.expand(length)))

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        (x,), (axis, start, length) = operands, attributes
        return x if start == 0 and length == x.shape[axis] else super().build(operands, attributes)

    def shape(self, x: Node, axis: int, start: sympy.Expr, length: sympy.Expr) -> Shape:
        if any(bound.is_negative or bound.is_integer is False for bound in self.bounds(x, axis, start, length)):
            raise ModelError(
                f"{start if length == 1 else f'{start}:{start + length}'} does not lie in an axis of length "
                f"{x.shape[axis]}",
                "keep indices inside the axis, and split it only into parts of equal, whole length",
            )
        return _with_axis(x.shape, axis, length)

    @staticmethod
    def bounds(x: Node, axis: int, start: sympy.Expr, length: sympy.Expr) -> list[sympy.Expr]:
        """What must be whole and not negative for the slice to lie inside its operand."""
        return [start, length - 1, x.shape[axis] - start - length]

    def meaning(self, x: Any, axis: int, start: int, length: int) -> Any:
        return np.take(x, range(start, start + length), axis)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        axis, start, _ = node.attributes
        return assemble(node.operands[0].shape, axis, [(start, cotangent)])


class _Concat(_Linear):
    def __call__(self, parts: Sequence[Node], axis: int = 0) -> Node:
        return parts[0] if len(parts) == 1 else self.build(parts, (axis,))

    def shape(self, *arguments: Any) -> Shape:
        *parts, axis = arguments
        if len({_with_axis(part.shape, axis, ONE) for part in parts}) > 1:
            raise ModelError(
                f"the shapes {', '.join(show(part.shape) for part in parts)} cannot be joined along axis {axis}",
                "make their other axis equal",
            )
        return _with_axis(parts[0].shape, axis, sympy.Add(*(part.shape[axis] for part in parts)))

    def meaning(self, *arguments: Any) -> Any:
        return np.concatenate(arguments[:-1], arguments[-1])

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
    linear = True

    def meaning(self, x: Any, axes: tuple[int, ...]) -> Any:
        return np.sum(x, axes)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return spread(cotangent, node.operands[0].shape, node.attributes[0])


class _Indexed(_Linear):
    def passes_derivative(self, position: int) -> bool:
        return position == 0


class _Take(_Indexed, View):
    """`x[index]`, for an integer input."""

    def __call__(self, x: Node, index: Node) -> Node:
        return self.build([x, index])

    def shape(self, x: Node, index: Node) -> Shape:
        bound = index_bound(index)
        if bound is None:
            raise ModelError(
                "an index must be an int, or an input declared with `index=`",
                "declare it as `sg.series(index=K)` or `sg.data(index=K)`, or choose with `sg.where`",
            )
        if not (x.shape[0] - bound).is_nonnegative:
            raise ModelError(
                f"an index in range({bound}) can fall outside an axis of length {x.shape[0]}",
                f"declare the index with `index={x.shape[0]}`",
            )
        return index.shape + x.shape[1:]

    def meaning(self, x: Any, index: Any) -> Any:
        return x[np.asarray(index).astype(int)]

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        x, index = node.operands
        return scatter(cotangent, index, x.shape[0])


class _Scatter(_Indexed):
    """Zeros, with `x` added at `index`."""

    def __call__(self, x: Node, index: Node, length: sympy.Expr) -> Node:
        return self.build([x, index], (length,))

    def shape(self, x: Node, index: Node, length: sympy.Expr) -> Shape:
        return (length, *x.shape[index.rank :])

    def meaning(self, x: Any, index: Any, length: int) -> Any:
        result = np.zeros((length, *np.shape(x)[np.ndim(index) :]), np.asarray(x).dtype)
        np.add.at(result, np.asarray(index).astype(int), x)
        return result

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return take(cotangent, node.operands[1])


class _Arange(Operation):
    def __call__(self, length: sympy.Expr) -> Node:
        return self.build([], (length,))

    def shape(self, length: sympy.Expr) -> Shape:
        return (length,)

    def meaning(self, length: int) -> Any:
        return np.arange(length).astype(object)


reshape, transpose, broadcast = _Reshape("reshape"), _Transpose("transpose"), _Broadcast("broadcast")
slice_of, concat, sum_of = _Slice("slice"), _Concat("concat"), _Sum("sum")
take, scatter, arange = _Take("take"), _Scatter("scatter"), _Arange("arange")


def _with_axis(shape: Shape, axis: int, length: sympy.Expr) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def zeros(shape: Shape) -> Node:
    return broadcast(constant(0), shape)


def unstretched(x: Node) -> Node:
    return x.operands[0] if x.op is broadcast else x


def entry(x: Node, axis: int, position: Any) -> Node:
    """`x` at one position along an axis, which goes."""
    return reshape(slice_of(x, axis, position, 1), x.shape[:axis] + x.shape[axis + 1 :])


def stack(parts: Sequence[Node]) -> Node:
    """Equal shapes, joined along a new first axis."""
    return concat([reshape(part, (ONE, *part.shape)) for part in parts])


def spread(x: Node, shape: Shape, axes: Sequence[int]) -> Node:
    """The result of a reduction over `axes`, repeated along them."""
    if x.rank and tuple(axes) != (0,):
        x = reshape(x, tuple(ONE if axis in axes else length for axis, length in enumerate(shape)))
    return broadcast(x, shape)


def sum_to_shape(x: Node, shape: Shape) -> Node:
    """Undo broadcasting: sum `x` over the axes that `shape` lacks or has at length 1."""
    padded = (ONE,) * (x.rank - len(shape)) + shape
    return reshape(sum_of(x, [axis for axis in range(x.rank) if padded[axis] != x.shape[axis]]), shape)


def assemble(shape: Shape, axis: int, pieces: Sequence[tuple[sympy.Expr, Node]]) -> Node:
    """Pieces that follow one another along an axis, each at its start, with zeros between them."""
    parts, end = [], sympy.S.Zero
    for start, piece in [*pieces, (shape[axis], None)]:
        if start != end:
            parts.append(zeros(_with_axis(shape, axis, start - end)))
        if piece is not None:
            parts.append(piece)
            end = start + piece.shape[axis]
    return concat(parts, axis)


def index_bound(node: Node) -> sympy.Expr | None:
    """K, if the entries of `node` are those of an input declared with `index=K`."""
    while isinstance(node.op, View):
        node = node.operands[0]
    return node.leaf.index if node.op is INPUT else None
