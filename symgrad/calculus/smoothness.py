"""Finds where a loss jumps or has a kink as a function of some of its values, through named lines and states.

Poles are not examined, nor is what `stop_gradient` hides.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from ..language import elementwise
from ..language.draws import NORMAL
from ..language.elementwise import Elementwise, is_condition
from ..language.equations import Equations, topological_order
from ..language.graph import INPUT, STATE, Level, Node, Smoothness, constant_value
from ..language.increments import PRODUCTS
from ..language.linalg import cholesky
from ..language.timeline import final
from .pieces import pieces_meet
from .reverse import carries_derivative
from .signs import POSITIVE, bounds_of, is_nonnegative, sign_of

#: A node, and whether this is after the first step. A state starts as one thing and goes on as another.
Place = tuple[Node, bool]
_LOGIC = (elementwise.logical_and, elementwise.logical_or, elementwise.logical_not)
_ARCS = (elementwise.asin, elementwise.acos)
_SUMS = (elementwise.add, elementwise.subtract, elementwise.negative)
_MONOTONIC = {
    *elementwise.ARITHMETIC,
    *(elementwise.exp, elementwise.log, elementwise.sqrt, elementwise.sinh, elementwise.tanh, elementwise.atan),
    *(elementwise.erf, elementwise.erfc, elementwise.sigmoid, elementwise.softplus),
}
#: How many operations after a kink may smooth it, as the square does in relu(x)**2.
_SMOOTHING_DEPTH = 5


class Break(NamedTuple):
    """`node` is not smooth, and the value of `switch` says on which side of the break a point is."""

    node: Node
    switch: Node


def _place(node: Node, later: bool) -> Place:
    return node, later and node.level is Level.STEP


def nodes_of(places: Iterable[Place]) -> set[Node]:
    return {node for node, _ in places}


class Landscape:
    """All that `root` reads, at this step or an earlier one."""

    def __init__(self, equations: Equations, root: Node) -> None:
        self.root, self.nodes = root, [root]
        #: What reads each place, and as which operand. A state or its final value reads as no operand.
        self.users: dict[Place, list[tuple[Place, int | None]]] = defaultdict(list)
        seen = {root}
        for node in self.nodes:
            for origin, user, position in dict.fromkeys(self._edges(equations, node)):
                self.users[origin].append((user, position))
                if origin[0] not in seen:
                    seen.add(origin[0])
                    self.nodes.append(origin[0])

    @staticmethod
    def _edges(equations: Equations, node: Node) -> Iterator[tuple[Place, Place, int | None]]:
        for later in (False, True):
            if node.op is STATE:
                rule = equations.recurrences[node]
                yield (rule.init, False), (node, False), None
                yield _place(rule.next, later), (node, True), None
            elif node.op is final:
                # An example with no steps adds nothing to the loss, so this is never the start.
                yield _place(equations.recurrences[node.operands[0]].next, later), (node, False), None
            elif node.op is not elementwise.stop_gradient:
                for position, operand in enumerate(node.operands):
                    yield _place(operand, later), _place(node, later), position

    def reached(self, origins: Iterable[Node], through: Callable[[Node, int], bool] | None = None) -> set[Place]:
        """The places that depend on `origins`, by the operands that `through` allows."""
        pending = [_place(origin, later) for origin in origins for later in (False, True)]
        found = set(pending)
        for place in pending:
            for user, position in self.users.get(place, ()):
                if user not in found and (position is None or through is None or through(user[0], position)):
                    found.add(user)
                    pending.append(user)
        return found

    def moved(self, origins: Iterable[Node], cuts: Container[Node]) -> set[Place]:
        """The values that have a slope in `origins`, and the conditions on them, other than through the `cuts`."""
        return self.reached(origins, lambda n, k: n not in cuts and (carries_derivative(n, k) or is_condition(n)))

    def jumps(self, varying: Container[Node]) -> Iterator[Break]:
        """The jumps that a change in the `varying` nodes can cross."""
        for node in self.nodes:
            if node.op in (elementwise.sign, elementwise.heaviside, elementwise.atan2) and node in varying:
                yield Break(node, node if node.op is elementwise.atan2 else node.operands[0])
            for switch in _switches(node):
                if switch in varying and not pieces_meet(node, node, switch, False):
                    yield Break(node, switch)

    def kinks(self, varying: Container[Node]) -> Iterator[Break]:
        """Where a loss that has no jumps may have one in its slope."""
        for node in filter(varying.__contains__, self.nodes):
            is_kinked = node.op.smoothness is Smoothness.KINK or _has_cusp(node, varying)
            for switch in [node] if is_kinked else _switches(node):
                if switch in varying and not self._is_smoothed(node, switch):
                    yield Break(node, switch)

    def _is_smoothed(self, kink: Node, switch: Node) -> bool:
        @functools.cache
        def is_smooth_from(node: Node, depth: int) -> bool:
            if pieces_meet(node, kink, switch, True):
                return True
            users = [(user, k) for later in (False, True) for (user, _), k in self.users.get((node, later), ())]
            if node is self.root or not depth or not all(isinstance(user.op, Elementwise) for user, _ in users):
                return False
            return all(is_smooth_from(user, depth - 1) for user, k in users if carries_derivative(user, k or 0))

        return is_smooth_from(kink, _SMOOTHING_DEPTH)


def _switches(node: Node) -> list[Node]:
    """The simple conditions that the condition of a `where` joins."""
    if node.op is not elementwise.where:
        return []
    condition, _, kept = node.operands
    # Reverse mode's guard acts only at a pole.
    at_a_pole = elementwise.isnan(elementwise.subtract(kept, kept))
    if condition.op is elementwise.logical_and and condition.operands[1] is at_a_pole:
        return []
    parts = [condition]
    for part in parts:
        parts += [operand for operand in part.operands if part.op in _LOGIC and operand not in parts]
    return [part for part in parts if part.op not in _LOGIC]


def _has_cusp(node: Node, varying: Container[Node]) -> bool:
    """Whether the operand may touch the end of a function's domain and turn back, as in sqrt(x**2)."""
    if node.op is cholesky:
        # As with a + x**2 below, a term that does not vary is taken to keep the matrix from being singular.
        (matrix,) = node.operands
        has_floor = matrix.op is elementwise.add and not all(part in varying for part in matrix.operands)
        return matrix in varying and not has_floor
    if node.op not in (*_ARCS, elementwise.sqrt, elementwise.power) or node.operands[0] not in varying:
        return False
    base, exponent = node.operands[0], constant_value(node.operands[-1])
    if exponent is not None and (exponent.is_nonpositive or (exponent - 1).is_nonnegative):
        return False
    low, high = bounds_of(base)
    if node.op in _ARCS:
        return (low <= -1 or high >= 1) and _may_turn(base, varying)
    if low > 0 or sign_of(base, lambda part: part not in varying) == POSITIVE:
        return False
    # The least value of a + x**2 is a, which is taken not to be exactly 0.
    for floor, rest in (base.operands, base.operands[::-1]) if base.op is elementwise.add else ():
        if floor.op is INPUT and is_nonnegative(rest):
            return False
    return _may_turn(base, varying)


def _may_turn(node: Node, varying: Container[Node]) -> bool:
    """Whether it is anything but a monotonic function of a value that is affine in the draw."""

    def moving(part: Node) -> list[Node]:
        return [operand for operand in part.operands if operand in varying]

    while node.op in _MONOTONIC and len(moving(node)) == 1:
        (node,) = moving(node)
    for part in (part for part in topological_order([node]) if part in varying and part.op is not NORMAL):
        is_scaled = part.op in PRODUCTS or (part.op is elementwise.divide and part.operands[1] not in varying)
        if not (
            (part.op.linear and part.op is not final) or part.op in _SUMS or (is_scaled and len(moving(part)) == 1)
        ):
            return True
    return False
