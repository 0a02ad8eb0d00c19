"""Finds where a value is 0 and a parameter gives it a slope, which a square root of that value would lose."""

from __future__ import annotations

import functools

from ..language import arrays, elementwise
from ..language.elementwise import equal, multiply, not_equal, where
from ..language.equations import topological_order
from ..language.graph import INPUT, Level, Node
from .reverse import carries_derivative
from .signs import is_nonnegative

_SUMS = (elementwise.add, arrays.sum_of)


def crosses_zero(root: Node) -> Node | None:
    """The condition, or None if it never holds. A zero that comes from an input, or from a square, has no slope."""
    trained: set[Node] = set()
    for node in topological_order([root]):
        is_moved = any(x in trained and carries_derivative(node, k) for k, x in enumerate(node.operands))
        if is_moved or (node.op is INPUT and node.leaf.role == "param"):
            trained.add(node)

    @functools.cache
    def marks(node: Node) -> Node | None:
        """Positive at each such entry, and 0 elsewhere."""
        if node not in trained or is_nonnegative(node):
            return None
        if isinstance(node.op, arrays.View):
            found = marks(node.operands[0])
            return found and node.op.build([found, *node.operands[1:]], node.attributes)
        if node.op is elementwise.divide:
            found = marks(node.operands[0])
            return found and arrays.broadcast(found, node.shape)
        if node.op is multiply:
            pairs = (node.operands, node.operands[::-1])
            parts = [where(not_equal(other, 0), found, 0) for x, other in pairs if (found := marks(x))]
            return functools.reduce(elementwise.add, parts) if parts else None
        if node.op is arrays.concat or (node.op in _SUMS and node.level is not Level.CALL):
            if not any(map(marks, node.operands)):
                return None
            found = node.op.build([marks(x) or arrays.zeros(x.shape) for x in node.operands], node.attributes)
            return where(equal(node, 0), found, 0)
        return where(equal(node, 0), 1, 0) if node.level is Level.CALL else None

    found = marks(root)
    return found and not_equal(found, 0)
