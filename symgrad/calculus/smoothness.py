"""Finds where a loss jumps or has a kink as a function of some of its values, through named lines and states.

Poles are not examined, nor is what `stop_gradient` hides.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from ..language import elementwise
from ..language.arrays import View, broadcast, sum_of
from ..language.draws import NORMAL
from ..language.elementwise import Elementwise, is_condition
from ..language.equations import Equations, topological_order
from ..language.graph import STATE, Level, Node, Smoothness, constant, constant_value
from ..language.increments import PRODUCTS
from ..language.linalg import cholesky
from ..language.softmax import softmax
from ..language.timeline import final
from .pieces import pieces_meet
from .reverse import carries_derivative
from .signs import NONNEGATIVE, bounds_of, is_nonnegative, is_positive, is_semidefinite, sign_of
from .stable import line_of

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
_MOST_TERMS = 1000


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
            if node.op is elementwise.divide and (signed := self._signed(node)) in varying:
                yield Break(node, signed)  # type: ignore[arg-type]
            if node.op is elementwise.power and _may_reach_zero_to_the_zero(node, varying):
                yield Break(node, node.operands[1])
            for switch in _switches(node):
                if switch in varying and not pieces_meet(node, node, switch, False):
                    yield Break(node, switch)

    def _signed(self, quotient: Node) -> Node | None:
        """u, if the quotient may hold its sign, as u / |u| and relu(u) / u do."""
        above, below = quotient.operands
        if inner := _size_of(below):
            return inner if inner in topological_order([above]) else None
        sizes = {user for later in (False, True) for (user, _), _ in self.users.get((below, later), ())}
        sizes = {user for user in sizes if user.op in (elementwise.absolute, elementwise.relu)}
        return below if sizes and sizes.intersection(topological_order([above])) else None

    def kinks(self, varying: Container[Node]) -> Iterator[Break]:
        """Where a loss that has no jumps may have one in its slope."""
        for node in filter(varying.__contains__, self.nodes):
            is_kinked = node.op.smoothness is Smoothness.KINK or _floors(node, varying) is None
            for switch in [node] if is_kinked else _switches(node):
                if switch in varying and not self._is_smoothed(node, switch):
                    yield Break(node, switch)

    def floors(self, varying: Container[Node]) -> Iterator[tuple[Node, Node]]:
        """Each root that has no kink so long as a value is positive, or a matrix positive definite, with that value."""
        for node in filter(varying.__contains__, self.nodes):
            yield from ((node, floor) for floor in _floors(node, varying) or ())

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


def _may_reach_zero_to_the_zero(power: Node, varying: Container[Node]) -> bool:
    """Whether the base may be 0 while the exponent comes to rest at 0, as in 0**relu(x)."""
    base, exponent = power.operands
    if exponent not in varying or is_positive(base) or sign_of(exponent) != NONNEGATIVE:
        return False
    clamps = (elementwise.relu, elementwise.maximum)
    return any(part.op in clamps and part in varying for part in topological_order([exponent]))


def _size_of(node: Node) -> Node | None:
    """u, if `node` is |u| or the root of its square."""
    if node.op is elementwise.absolute:
        return node.operands[0]
    square = node.operands[0] if node.op is elementwise.sqrt else node
    if square is node or square.op not in (elementwise.power, elementwise.multiply):
        return None
    u, other = square.operands
    return u if (other is u if square.op is elementwise.multiply else constant_value(other) == 2) else None


def _switches(node: Node) -> list[Node]:
    """The simple conditions that the condition of a `where` joins."""
    # Reverse mode's guard acts only at a pole.
    if node.op is not elementwise.where or elementwise.guarded_value(node):
        return []
    parts = [node.operands[0]]
    for part in parts:
        parts += [operand for operand in part.operands if part.op in _LOGIC and operand not in parts]
    return [part for part in parts if part.op not in _LOGIC]


def _floors(node: Node, varying: Container[Node]) -> list[Node] | None:
    """What keeps an operand from touching the end of a function's domain and turning back, as in sqrt(x**2).

    These values do not vary, and must be positive. None if there are no such.
    """
    if node.op is elementwise.exp:
        floors = [_floors_of_power(u, p, varying) for u, p in _powers_in(node.operands[0], varying)]
        return None if None in floors else [floor for found in floors for floor in found or ()]
    if node.op not in (*_ARCS, elementwise.sqrt, elementwise.power, cholesky) or node.operands[0] not in varying:
        return []
    base = node.operands[0]
    if node.op is cholesky:
        fixed, moving = _terms(base, varying)
        return [broadcast(fixed, base.shape)] if fixed and all(is_semidefinite(t, base.shape) for t in moving) else None
    if node.op in _ARCS:
        low, high = bounds_of(base)
        return [] if (low > -1 and high < 1) or not _may_turn(base, varying) else None
    return _floors_of_power(base, constant(1 / 2) if node.op is elementwise.sqrt else node.operands[1], varying)


def _floors_of_power(base: Node, exponent: Node, varying: Container[Node]) -> list[Node] | None:
    n = constant_value(exponent)
    if n is not None and (n.is_nonpositive or (n - 1).is_nonnegative):
        return []
    return [] if bounds_of(base)[0] > 0 or not _may_turn(base, varying) else _positive_given(base, varying)


def _powers_in(exponent: Node, varying: Container[Node]) -> Iterator[tuple[Node, Node]]:
    """u and p, for each term p log(u) of an exponent."""
    terms = [(exponent, constant(1))]
    for term, factor in terms:
        _, slope, inner = line_of(term)
        factor = elementwise.multiply(factor, slope)
        if inner not in varying or len(terms) > _MOST_TERMS:
            continue
        if inner.op is elementwise.log:
            yield inner.operands[0], factor
        elif inner.op in (elementwise.add, elementwise.subtract):
            terms += [(inner.operands[0], factor), (inner.operands[1], inner.op(0, factor))]
        elif inner.op is elementwise.multiply:
            terms += [(x, inner.op(factor, other)) for x, other in (inner.operands, inner.operands[::-1])]
        elif inner.op is elementwise.divide:
            terms.append((inner.operands[0], inner.op(factor, inner.operands[1])))


def _terms(root: Node, varying: Container[Node]) -> tuple[Node | None, list[Node]]:
    """Of the terms of a sum: the total of those that do not vary, and the others."""
    fixed, moving, pending = None, [], [root]
    for node in pending:
        if node not in varying:
            fixed = elementwise.add(fixed, node) if fixed else node
        elif node.op is elementwise.add and len(pending) < _MOST_TERMS:
            pending += node.operands
        else:
            moving.append(node)
    return fixed, moving


def _positive_given(node: Node, varying: Container[Node]) -> list[Node] | None:
    """Values that do not vary, and that make `node` positive if they are."""
    if node.op is softmax or is_positive(node):
        return []
    if node not in varying:
        return [node]
    if node.op is elementwise.add:
        fixed, moving = _terms(node, varying)
        choices = (_positive_given(term, varying) for term in ([fixed] if fixed else moving))
        return next((c for c in choices if c is not None), None) if all(map(is_nonnegative, moving)) else None
    if node.op in (elementwise.multiply, elementwise.divide):
        first, second = (_positive_given(operand, varying) for operand in node.operands)
        return None if first is None or second is None else first + second
    if node.op is elementwise.maximum:
        return next(([operand] for operand in node.operands if operand not in varying), None)
    is_kept = isinstance(node.op, View) or node.op in (sum_of, elementwise.sqrt, elementwise.power)
    return _positive_given(node.operands[0], varying) if is_kept else None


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
