"""Readies equations for a second derivative at a tie, or at a distance of 0.

The slope that a kink is given there serves a gradient, but its square is not that of either side: it would give
Abs(u)**2 a Hessian of 0. Where a Hessian exists it is that of each side, so one side is taken: that of a point
close by. The same goes for a choice that steps around a singular point, as `where(x == 0, 1, sin(x) / x)` does.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import sympy

from ...ir import STATE, Equations, Node, Role, Smoothness, constant, constant_value
from ...ir.equations import reachable, topological_order
from ...ir.operations import arrays, elementwise, product
from ...ir.operations.elementwise import (
    absolute,
    add,
    divide,
    equal,
    less,
    logical_and,
    logical_not,
    logical_or,
    minimum,
    multiply,
    power,
    relu,
    sqrt,
    subtract,
    where,
)
from .singular_points import SingularPoints, carries_derivative

#: How far two other points lie, for each unit of a parameter. The near one decides ties, and float32 must tell it from
#: this one. The far one tells a distance that is always 0, but for rounding, from one that moves.
_NUDGES = {"near": sympy.Rational(1, 2**12), "far": sympy.Rational(1, 8)}
#: A sum is 0 but for rounding if it is less than about this many units in the last place of its terms.
_ROUNDINGS = 32
#: Too small to change a second derivative that is finite.
_TRACE = sympy.Rational(1, 2**120)


def one_sided(equations: Equations, parameters: Iterable[Node], inputs: Iterable[Node] = ()) -> Equations:
    """Equations with the same values, whose Hessian at such a point is right or is not finite.

    The `inputs` move too, but a comparison of those alone keeps its outcome: data that are 0 have their own branch.
    """
    parameters, order = list(parameters), equations.order()
    active = by_parameters = equations.dependents(parameters, carries_derivative)
    if inputs := list(inputs):
        active = equations.dependents(parameters := parameters + inputs, carries_derivative)
    points = SingularPoints(equations, active, [node for key, node in equations.results.items() if key == "loss"])
    kinks = [node for node in active if node.op.smoothness is Smoothness.KINK and elementwise.gap_of(node)]
    # All ties must fall to one side together, or the pieces would not add up to the function.
    guards = {guard for guard in _guards(order) if not by_parameters.isdisjoint(guard.operands)}
    is_curved = _is_curved(equations, [node for node in kinks if node.op is not relu and node not in points.clamps])
    sided = {*guards, *kinks} if guards or is_curved else set()
    under_roots = set(equations.order(x for node, x in points.edges.items() if node.op in (sqrt, power)))
    flat = {node for node in under_roots & active if node.op is power and _may_pass_2(node.operands[1])}
    if not (sided or flat or points.clamps):
        return equations
    (near_equations, near), (far_equations, far) = (at_another_point(equations, parameters, label) for label in _NUDGES)

    def replacement(node: Node, operands: list[Node]) -> Node:
        new = node.op.build(operands, node.attributes)
        if node in points.clamps:
            bound = points.clamps[node]
            k = int(node.operands[0] is bound)
            x, is_resting = operands[k], _is_rounding(subtract(far[node.operands[k]], bound))
            is_let_through = logical_and(logical_not(is_resting), _is_rounding(subtract(x, bound)))
            held = where(is_let_through, add(bound, subtract(x, elementwise.stop_gradient(x))), bound)
            return where(equal(new, bound), held, x)
        if node in flat:
            # A root brings a higher power down to the second order, where its base must be seen to move.
            base = operands[0]
            return add(new, where(equal(base, 0), multiply(_TRACE, multiply(base, base)), 0))
        if node not in sided:
            return new
        is_tied = equal(*_pair(operands))
        if node in guards or (node.op is absolute and node in points.edges.values()):
            is_tied = logical_and(is_tied, logical_not(_is_rounding(subtract(*_pair([far[x] for x in node.operands])))))
        return _on_one_side(node, operands, is_tied, [near[x] for x in node.operands])

    rebuilt = equations.rebuild(replacement)
    recurrences = near_equations.recurrences | far_equations.recurrences | rebuilt.recurrences
    return dataclasses.replace(rebuilt, recurrences=recurrences)


def _pair(operands: list[Node]) -> tuple[Node, Node]:
    """What a kink or a comparison compares."""
    return operands[0], operands[1] if operands[1:] else constant(0)


def _is_rounding(total: Node) -> Node:
    """The condition that a sum is 0, or no more than the rounding of its terms."""
    terms = set(reachable([total], lambda node: node.operands if node.op in elementwise.SUMS else ()))
    sizes = {node: absolute(node) for node in terms if node.op not in elementwise.SUMS}
    for node in topological_order([total], known=sizes):
        sizes[node] = functools.reduce(add, map(sizes.__getitem__, node.operands))
    return equal(add(sizes[total], divide(absolute(total), 2 * _ROUNDINGS)), sizes[total])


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
        is_linear = node.op.linear or node.op is STATE or node.op in elementwise.ARITHMETIC
        return not is_linear and node.op.smoothness is Smoothness.SMOOTH

    return any(map(bends, moved))


def _guards(order: list[Node]) -> list[Node]:
    """The comparisons with 0 of a value that is also under a root, a logarithm or a fraction bar."""
    under = [node.operands[node.op is divide] for node in order if getattr(node.op, "edge", None) is not None]
    watched = {*under, *(branch for node in under if node.op is where for branch in node.operands[1:])}
    comparisons = (node for node in order if node.op in elementwise.COMPARISONS and constant(0) in node.operands)
    return [node for node in comparisons if not watched.isdisjoint(set(node.operands) - {constant(0)})]


def at_another_point(equations: Equations, parameters: list[Node], label: str) -> tuple[Equations, dict[Node, Node]]:
    """The equations at another point, in a direction that favours no tie, and what became of each node there."""
    moved: dict[Node, Node] = {}
    active = equations.dependents(parameters)

    def replacement(node: Node, operands: list[Node]) -> Node:
        moved[node] = node.op.build(operands, node.attributes)
        if node in parameters:
            phase = constant(parameters.index(node) + 1)
            for axis, length in enumerate(node.shape):
                others = [other for other in range(node.rank) if other != axis]
                places = arrays.spread(arrays.arange(length), node.shape, others)
                phase = multiply(phase, add(places, sympy.sqrt(2 + axis)))
            size = multiply(_NUDGES[label], add(absolute(node), sympy.Rational(1, 16)))
            moved[node] = add(node, multiply(size, add(2, elementwise.sin(phase))))
        elif node.op is STATE and node in active:
            moved[node] = STATE(Role.TANGENT, f"{label}:{node.leaf.key}", node.shape, node.level)
        return moved[node]

    return equations.rebuild(replacement), moved


def _on_one_side(node: Node, operands: list[Node], is_tied: Node, near: list[Node]) -> Node:
    """A kink or a comparison, in which a tie is decided as it is for the `near` operands."""
    x, y = _pair(operands)

    def holds(compare: Any) -> Node:
        return logical_or(logical_and(is_tied, compare(*_pair(near))), logical_and(logical_not(is_tied), compare(x, y)))

    if node.op in elementwise.COMPARISONS:
        return holds(node.op)
    if node.op is absolute:
        return multiply(where(is_tied, where(less(*near, 0), -1, 1), elementwise.sign(x)), x)
    chosen, otherwise = (x, y) if node.op is minimum else (y, x)
    return where(logical_or(holds(less), elementwise.isnan(chosen)), chosen, otherwise)
