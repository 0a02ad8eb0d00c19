"""Readies equations for a second derivative at a tie, or at a distance of 0.

The slope that a kink is given there serves a gradient, but its square is not that of either side: it would give
Abs(u)**2 a Hessian of 0. Where a Hessian exists it is that of each side, so one side is taken: that of a point
close by. The same goes for a choice that steps around a singular point, as `where(x == 0, 1, sin(x) / x)` does.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import sympy

from ..language import arrays, elementwise
from ..language.elementwise import (
    absolute,
    add,
    divide,
    equal,
    less,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    power,
    relu,
    sqrt,
    where,
)
from ..language.equations import Equations
from ..language.graph import STATE, Node, Smoothness, constant, constant_value
from ..language.products import product
from .singular_points import SingularPoints, carries_derivative

#: How far the point that decides ties lies, for each unit of a parameter. float32 must tell it from this one.
_NUDGE = sympy.Rational(1, 2**12)
#: Too small to change a second derivative that is finite.
_TRACE = sympy.Rational(1, 2**120)


def one_sided(equations: Equations, parameters: Iterable[Node]) -> Equations:
    """Equations with the same values, whose Hessian at such a point is right or is not finite."""
    parameters, order = list(parameters), equations.order()
    active = equations.dependents(parameters, carries_derivative)
    points = SingularPoints(equations, active, [equations.results["loss"]])
    kinks = [node for node in active if node.op in (absolute, maximum, minimum, relu)]
    # All ties must fall to one side together, or the pieces would not add up to the function.
    sided = {guard for guard in _guards(order) if not active.isdisjoint(guard.operands)}
    if sided or _is_curved(equations, [node for node in kinks if node.op is not relu and node not in points.clamps]):
        sided.update(kinks)
    nearby, moved = _nearby(equations, parameters, equations.dependents(parameters)) if sided else (equations, {})
    under_roots = equations.order(x for node, x in points.edges.items() if node.op in (sqrt, power))
    flat = {node for node in under_roots if node in active and node.op is power and _may_pass_2(node.operands[1])}

    def replacement(node: Node, operands: list[Node]) -> Node:
        new = node.op.build(operands, node.attributes)
        if node in points.clamps and new.op is node.op:
            return _let_through(new, points.clamps[node])
        if node in flat:
            # A root brings a higher power down to the second order, where its base must be seen to move.
            base = operands[0]
            return add(new, where(equal(base, 0), multiply(_TRACE, multiply(base, base)), 0))
        return _on_one_side(node, operands, [moved[x] for x in node.operands]) if node in sided else new

    rebuilt = equations.rebuild(replacement)
    return dataclasses.replace(rebuilt, recurrences=nearby.recurrences | rebuilt.recurrences)


def _may_pass_2(exponent: Node) -> bool:
    value = constant_value(exponent)
    return value is None or not (2 - value).is_nonnegative


def _is_curved(equations: Equations, kinks: list[Node]) -> bool:
    """Whether anything is not linear in these kinks."""
    moved = equations.dependents(kinks, carries_derivative)

    def bends(node: Node) -> bool:
        if node.op in (multiply, elementwise.scale, product):
            return moved.issuperset(node.operands)
        if node.op is divide:
            return node.operands[1] in moved
        is_linear = (
            node.op.linear
            or node.op is STATE
            or node.op in elementwise.ARITHMETIC
            or node.op.smoothness is not Smoothness.SMOOTH
        )
        return not is_linear

    return any(map(bends, moved))


def _guards(order: list[Node]) -> list[Node]:
    """The comparisons with 0 of a value that is also under a root, a logarithm or a fraction bar."""
    under = [node.operands[node.op is divide] for node in order if getattr(node.op, "edge", None) is not None]
    watched = {*under, *(branch for node in under if node.op is where for branch in node.operands[1:])}
    comparisons = (node for node in order if node.op in elementwise.COMPARISONS and constant(0) in node.operands)
    return [node for node in comparisons if not watched.isdisjoint(set(node.operands) - {constant(0)})]


def _nearby(equations: Equations, parameters: list[Node], active: set[Node]) -> tuple[Equations, dict[Node, Node]]:
    """The equations at a point close by, in a direction that favours no tie, and what became of each node there."""
    moved: dict[Node, Node] = {}

    def replacement(node: Node, operands: list[Node]) -> Node:
        moved[node] = node.op.build(operands, node.attributes)
        if node in parameters:
            phase = constant(parameters.index(node) + 1)
            for axis, length in enumerate(node.shape):
                places = arrays.spread(arrays.arange(length), node.shape, [1 - axis] if node.rank == 2 else [0])
                phase = multiply(phase, add(places, sympy.sqrt(2 + axis)))
            size = multiply(_NUDGE, add(absolute(node), sympy.Rational(1, 16)))
            moved[node] = add(node, multiply(size, add(2, elementwise.sin(phase))))
        elif node.op is STATE and node in active:
            moved[node] = STATE("nearby", node.leaf.key, node.shape, node.level)
        return moved[node]

    return equations.rebuild(replacement), moved


def _on_one_side(node: Node, operands: list[Node], nearby: list[Node]) -> Node:
    """A kink or a comparison, in which a tie is decided as it is for the `nearby` operands."""
    (x, y), (near_x, near_y) = ((*pair, constant(0))[:2] for pair in (operands, nearby))
    is_tied = equal(x, y)
    compare = node.op if node.op in elementwise.COMPARISONS else less
    holds = logical_or(logical_and(is_tied, compare(near_x, near_y)), logical_and(logical_not(is_tied), compare(x, y)))
    if node.op is absolute:
        return multiply(where(holds, -1, 1), x)
    if node.op is compare:
        return holds
    chosen, otherwise = (x, y) if node.op is minimum else (y, x)
    return where(logical_or(holds, elementwise.isnan(chosen)), chosen, otherwise)


def _let_through(clamp: Node, bound: Node) -> Node:
    """At a tie the operand wins."""
    x = next(operand for operand in clamp.operands if operand is not bound)
    return where(less(bound, x) if clamp.op is minimum else less(x, bound), bound, x)
