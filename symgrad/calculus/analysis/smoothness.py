"""Finds the operations at which a loss jumps or has a kink, as a function of some of its values."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator
from typing import NamedTuple

from ...ir import STATE, Node, Smoothness, constant, constant_value, reachable, topological_order
from ...ir.operations import elementwise, final, is_draw
from ...ir.operations.arrays import broadcast, gather, sum_of
from ...ir.operations.elementwise import Elementwise, is_condition
from ...ir.operations.increments import PRODUCTS
from ...ir.operations.integers import argmax
from ...ir.operations.linalg import cholesky
from ...ir.operations.softmax import softmax
from ..derivatives.guards import guarded_value
from ..derivatives.reverse import carries_derivative
from ..stable import line_of
from .dependences import Landscape
from .pieces import pieces_meet
from .ranges import Ranges
from .signs import is_nonnegative, is_positive, is_semidefinite

_LOGIC = (elementwise.logical_and, elementwise.logical_or, elementwise.logical_not)
#: How many operations after a break may mend it, as the square does in relu(x)**2 and the factor in x sign(x).
_SMOOTHING_DEPTH = 5
_MOST_TERMS = 1000


class Break(NamedTuple):
    """`node` is not smooth, and the value of `switch` says on which side of the break a point is."""

    node: Node
    switch: Node


def jumps(landscape: Landscape, varying: Container[Node]) -> Iterator[Break]:
    """The jumps of single operations that a change in the `varying` nodes can cross."""
    for node in filter(varying.__contains__, landscape.nodes):
        if node.op is elementwise.atan2:
            above, across = map(landscape.ranges.of, node.operands)
            yield from [Break(node, node)] if above.holds(0) and (across.holds(0) or across.low < 0) else ()
        elif node.op is argmax:
            yield Break(node, node.operands[0])
        elif _is_a_step(node) or node.op is elementwise.where:
            for switch in filter(varying.__contains__, [node] if _is_a_step(node) else _switches(node)):
                if not _is_smoothed(landscape, node, switch, in_slope=False):
                    yield Break(node, node.operands[0] if switch is node else switch)
        elif node.op.smoothness is Smoothness.JUMP and not is_condition(node):
            yield Break(node, node)
        elif node.op is elementwise.power and _may_reach_zero_to_the_zero(landscape, node, varying):
            yield Break(node, node.operands[1])


def _is_a_step(node: Node) -> bool:
    return node.op.smoothness is Smoothness.JUMP and len(node.operands) == 1 and not is_condition(node)


def kinks(landscape: Landscape, varying: Container[Node]) -> Iterator[Break]:
    """Where a loss that has no jumps may have one in its slope."""
    for node in filter(varying.__contains__, landscape.nodes):
        is_kinked = node.op.smoothness is Smoothness.KINK or _floors(landscape.ranges, node, varying) is None
        for switch in [node] if is_kinked or _is_a_step(node) else _switches(node):
            if switch in varying and not _is_smoothed(landscape, node, switch, in_slope=True):
                yield Break(node, switch)


def floors(landscape: Landscape, varying: Container[Node]) -> Iterator[tuple[Node, Node]]:
    """Each root that has no kink so long as a value is positive, or a matrix positive definite, with that value."""
    for node in filter(varying.__contains__, landscape.nodes):
        yield from ((node, floor) for floor in _floors(landscape.ranges, node, varying) or ())


def _is_smoothed(landscape: Landscape, kink: Node, switch: Node, in_slope: bool) -> bool:
    @functools.cache
    def is_smooth_from(node: Node, depth: int) -> bool:
        if pieces_meet(node, kink, switch, in_slope):
            return True
        users = landscape.users_of(node)
        if node is landscape.root or not depth or not all(isinstance(user.op, Elementwise) for user, _ in users):
            return False
        if not in_slope and not all(carries_derivative(user, k or 0) for user, k in users):
            # A comparison, a step or a `%` passes the jump on, and it is this one that parameters can be seen to move.
            return False
        return all(is_smooth_from(user, depth - 1) for user, k in users if carries_derivative(user, k or 0))

    return is_smooth_from(kink, _SMOOTHING_DEPTH)


def _may_reach_zero_to_the_zero(landscape: Landscape, power: Node, varying: Container[Node]) -> bool:
    """Whether the base may be 0 while the exponent comes to rest at 0, as in 0**relu(x)."""
    if power.operands[1] not in varying:
        return False
    base, exponent = map(landscape.ranges.of, power.operands)
    is_kinked = any(
        p.op.smoothness is not Smoothness.SMOOTH and p in varying for p in topological_order([power.operands[1]])
    )
    return base.holds(0) and exponent.sign > 0 and exponent.holds(0) and is_kinked


def _switches(node: Node) -> list[Node]:
    """The simple conditions that the condition of a `where` joins."""
    # Reverse mode's guard acts only at a pole.
    if node.op is not elementwise.where or guarded_value(node):
        return []
    parts = reachable(node.operands[:1], lambda part: part.operands if part.op in _LOGIC else ())
    return [part for part in parts if part.op not in _LOGIC]


def _floors(ranges: Ranges, node: Node, varying: Container[Node]) -> list[Node] | None:
    """What keeps an operand from touching the end of a function's domain and turning back, as in sqrt(x**2).

    These values do not vary, and must be positive. None if there are no such.
    """
    if node.op is elementwise.exp:
        floors = [_floors_of_power(ranges, u, p, varying) for u, p in powers_in(node.operands[0], varying)]
        return None if None in floors else [floor for found in floors for floor in found or ()]
    ends = node.op.facts.ends if node.op.facts and node.op.facts.root is not None else []
    if not (ends or node.op in (elementwise.power, cholesky)) or node.operands[0] not in varying:
        return []
    base = node.operands[0]
    if node.op is cholesky:
        fixed, moving = _terms(base, varying)
        return [broadcast(fixed, base.shape)] if fixed and all(is_semidefinite(t, base.shape) for t in moving) else None
    if ends and node.op is not elementwise.sqrt:
        return [] if not any(map(ranges.of(base).holds, map(float, ends))) or not _may_turn(base, varying) else None
    return _floors_of_power(ranges, base, constant(1 / 2) if node.op is elementwise.sqrt else node.operands[1], varying)


def _floors_of_power(ranges: Ranges, base: Node, exponent: Node, varying: Container[Node]) -> list[Node] | None:
    n = constant_value(exponent)
    if n is not None and (n.is_nonpositive or (n - 1).is_nonnegative):
        return []
    return [] if not ranges.of(base).holds(0) or not _may_turn(base, varying) else _positive_given(base, varying)


def powers_in(exponent: Node, varying: Container[Node]) -> Iterator[tuple[Node, Node]]:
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
    is_kept = node.op is gather or node.op in (sum_of, elementwise.sqrt, elementwise.power)
    return _positive_given(node.operands[0], varying) if is_kept else None


def _may_turn(node: Node, varying: Container[Node]) -> bool:
    """Whether it is anything but a monotonic function of a value that is affine in the draw."""
    while node.op in elementwise.ARITHMETIC or (node.op.facts and node.op.facts.trend):
        moving = [operand for operand in node.operands if operand in varying]
        if len(moving) != 1:
            break
        (node,) = moving
    return not is_affine(node, varying) or any(x.op is STATE and x in varying for x in topological_order([node]))


def is_affine(node: Node, varying: Container[Node]) -> bool:
    """In the draws and states that it reads."""
    parts = (part for part in topological_order([node]) if part in varying and part.op is not STATE)
    return all(is_affine_in_operands(part, varying) for part in parts if not is_draw(part))


def is_affine_in_operands(node: Node, varying: Container[Node]) -> bool:
    moving = [operand for operand in node.operands if operand in varying]
    is_scaled = node.op in PRODUCTS or (node.op is elementwise.divide and node.operands[1] not in varying)
    return (node.op.linear and node.op is not final) or node.op in elementwise.SUMS or (is_scaled and len(moving) == 1)
