"""The Euclidean norm. It is analysed and differentiated as the root of a sum of squares, and computed with a scale."""

from __future__ import annotations

from collections.abc import Sequence

import sympy

from ..graph import Node
from .arrays import spread, sum_of
from .elementwise import Elementwise, absolute, divide, greater, less, logical_and, multiply, sqrt, where, x
from .softmax import max_of

#: A square of its own tells a norm from a root that the model spells out, which pays for no scale.
square = Elementwise("norm_term", x**2, computed_as=lambda a: multiply(a, a))


def norm(entries: Node, axes: Sequence[int]) -> Node:
    return sqrt(sum_of(square(entries), axes)) if axes else absolute(entries)


def norm_of(node: Node) -> tuple[Node, tuple[int, ...]] | None:
    """The entries and the axes, if `node` is a norm."""
    if node.op is sqrt and (total := node.operands[0]).op is sum_of and total.operands[0].op is square:
        return total.operands[0].operands[0], total.attributes[0]
    return None


def scaled_by(scale: Node, entries: Node, axes: Sequence[int]) -> Node:
    """The norm, for any positive `scale`."""
    shares = divide(entries, spread(scale, entries.shape, axes))
    return multiply(scale, sqrt(sum_of(multiply(shares, shares), axes)))


def without_overflow(node: Node) -> Node | None:
    """A norm in units of its largest entry. The slope, x / ‖x‖, holds no square, so it needs no more than that."""
    if not (found := norm_of(node)):
        return None
    largest = max_of(absolute(found[0]), found[1])
    return scaled_by(where(logical_and(greater(largest, 0), less(largest, sympy.oo)), largest, 1), *found)
