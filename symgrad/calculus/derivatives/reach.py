"""Tells a cotangent that is 0 beside an edge too from one that only passes through 0 there.

The first kind comes from a choice, an index or a weight of 0, and makes an infinite slope harmless. The reach of a
cotangent counts the paths to the loss that nothing of that kind cuts.
"""

from __future__ import annotations

from collections.abc import Mapping

from ...ir import INPUT, STATE, DType, Node, Recurrence, Role, constant, constant_value, topological_order
from ...ir.operations import STEP_LENGTH, arrays, elementwise, linalg, product
from ...ir.operations.elementwise import add, equal, multiply, where
from .singular_points import SingularPoints, carries_derivative


class Reach:
    """A reach of None stands for one that is positive everywhere. Without `through_time`, an adjoint state has that."""

    def __init__(self, points: SingularPoints, through_time: bool) -> None:
        self._points, self._through_time = points, through_time
        self._known: dict[Node, Node | None] = {}
        self._carries: list[Node] = []

    def of(self, cotangent: Node) -> Node | None:
        if cotangent not in self._known:
            self._points.varies(cotangent)
            for node in topological_order([cotangent], known=self._known):
                self._known[node] = self._of_steady(node) if self._points.stays_zero(node) else self._of_varying(node)
        return self._known[cotangent]

    def recurrences(self, adjoints: Mapping[Node, Recurrence]) -> dict[Node, Recurrence]:
        """A state for the reach of each adjoint state that was met."""
        found = {}
        for carry in self._carries:
            init, leaving, backward = adjoints[carry]
            ends = (elementwise.sign(self._full(node)) for node in (init, leaving))
            found[_state_for(carry)] = Recurrence(next(ends), next(ends), backward)
        return found

    def _of_steady(self, node: Node) -> Node | None:
        if (value := constant_value(arrays.unstretched(node))) is not None:
            return node if value == 0 else None
        # These inputs are never 0, or only by a chance of 0.
        if node.dtype is DType.CONDITION or node is STEP_LENGTH or (node.op is INPUT and node.leaf.role is Role.NOISE):
            return None
        is_scaled = node.op in (multiply, elementwise.sqrt) or node.op is arrays.gather
        return None if is_scaled and not any(map(self._known.get, node.operands)) else where(equal(node, 0), 0, 1)

    def _of_varying(self, node: Node) -> Node | None:
        op, parts = node.op, [self._known[x] for x in node.operands]
        if node in self._points.after_edges:
            return None
        if op is STATE and self._through_time:
            self._carries.append(node)
            return _state_for(node)
        if op is where:
            is_cut = any(part is not None for part in parts[1:])
            return where(node.operands[0], *map(self._full, node.operands[1:])) if is_cut else None
        if op in (elementwise.negative, elementwise.divide):
            return parts[0] and arrays.broadcast(parts[0], node.shape)
        if op in (add, elementwise.subtract):
            return parts[0] and parts[1] and add(*parts)
        if op in (multiply, elementwise.scale):
            return arrays.broadcast(multiply(parts[0] or 1, parts[1] or 1), node.shape) if any(parts) else None
        if isinstance(op, linalg.Solve):
            own = range(len(op.stack(node)), node.rank)
            return parts[1] and arrays.spread(arrays.sum_of(self._full(node.operands[1]), own), node.shape, own)
        moved = [k for k in range(len(parts)) if carries_derivative(node, k)]
        if (op.linear or op is product) and any(parts[k] for k in moved):
            return op.build([self._full(x) if k in moved else x for k, x in enumerate(node.operands)], node.attributes)
        return None

    def _full(self, node: Node) -> Node:
        return self.of(node) or arrays.broadcast(constant(1), node.shape)


def _state_for(carry: Node) -> Node:
    return STATE(Role.REACH, carry.leaf.name, carry.shape, carry.level)
