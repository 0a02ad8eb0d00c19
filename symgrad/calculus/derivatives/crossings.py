"""Finds where a value is 0 and a parameter gives it a slope, which a square root of that value would lose."""

from __future__ import annotations

import functools

from ...ir import INPUT, Level, Node, Role, topological_order
from ...ir.operations import arrays, elementwise
from ...ir.operations.elementwise import add, equal, not_equal, where
from ..analysis.signs import is_nonnegative
from .reverse import carries_derivative


def crosses_zero(root: Node) -> Node | None:
    """The condition, or None if it never holds. A zero that comes from an input, or from a square, has no slope."""
    marks: dict[Node, Node | None] = {}
    for node in topological_order([root]):
        is_moved = any(x in marks and carries_derivative(node, k) for k, x in enumerate(node.operands))
        if is_moved or (node.op is INPUT and node.leaf.role is Role.PARAM):
            marks[node] = None if is_nonnegative(node) else _marks(node, [marks.get(x) for x in node.operands])
    found = marks.get(root)
    return found and not_equal(found, 0)


def _marks(node: Node, found: list[Node | None]) -> Node | None:
    """Positive at each such entry and 0 elsewhere, from the same for the operands."""
    op, operands = node.op, node.operands
    if op is arrays.gather:
        return found[0] and arrays.viewed(node, found[0])
    if op is elementwise.divide:
        return found[0] and arrays.broadcast(found[0], node.shape)
    if op is elementwise.multiply:
        parts = [where(not_equal(other, 0), own, 0) for own, other in zip(found, operands[::-1], strict=True) if own]
        return functools.reduce(add, parts) if parts else None
    if op is arrays.concat or (op in (add, arrays.sum_of) and node.level is not Level.CALL):
        parts = [own or arrays.zeros(x.shape) for own, x in zip(found, operands, strict=True)]
        return where(equal(node, 0), op.build(parts, node.attributes), 0) if any(found) else None
    return where(equal(node, 0), 1, 0) if node.level is Level.CALL else None
