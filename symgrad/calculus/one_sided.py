"""Readies equations for a second derivative at a tie, or at a distance of 0.

The slope that a kink is given there serves a gradient, but its square is not that of either side: it would give
Abs(u)**2 a Hessian of 0. Where a Hessian exists it is that of each side, so one side is taken.
"""

from __future__ import annotations

from collections.abc import Iterable

import sympy

from ..language import elementwise
from ..language.elementwise import absolute, equal, less, maximum, minimum, multiply, negative, power, relu, sqrt, where
from ..language.equations import Equations
from ..language.graph import STATE, Node, Smoothness, constant, constant_value
from ..language.products import product
from .singular_points import SingularPoints, carries_derivative
from .stable import line_of

#: Too small to change a second derivative that is finite.
_TRACE = sympy.Rational(1, 2**120)


def one_sided(equations: Equations, parameters: Iterable[Node]) -> Equations:
    """Equations with the same values, whose Hessian at such a point is right or is not finite."""
    active = equations.dependents(parameters, carries_derivative)
    points = SingularPoints(equations, active, [equations.results["loss"]])
    kinks = [node for node in active if node.op in (absolute, maximum, minimum, relu)]
    sided = set(kinks) if _is_curved(equations, [node for node in kinks if node.op is not relu]) else set()
    under_roots = equations.order(x for node, x in points.edges.items() if node.op in (sqrt, power))
    flat = {node for node in under_roots if node in active and node.op is power and _may_pass_2(node.operands[1])}

    def replacement(node: Node, operands: list[Node]) -> Node:
        new = node.op.build(operands, node.attributes)
        if node in points.clamps and new.op is node.op:
            return _let_through(new, points.clamps[node])
        if node in active and (root := _unguarded_root(new)):
            return root
        if node in flat:
            # A root brings a higher power down to the second order, where its base must be seen to move.
            base = operands[0]
            return elementwise.add(new, where(equal(base, 0), multiply(_TRACE, multiply(base, base)), 0))
        return _on_one_side(new) if node in sided and new.op is node.op else new

    return equations.rebuild(replacement)


def _may_pass_2(exponent: Node) -> bool:
    value = constant_value(exponent)
    return value is None or not (2 - value).is_nonnegative


def _is_curved(equations: Equations, kinks: list[Node]) -> bool:
    """Whether anything is not linear in these kinks."""
    moved = equations.dependents(kinks, carries_derivative)

    def bends(node: Node) -> bool:
        if node.op in (multiply, elementwise.scale, product):
            return moved.issuperset(node.operands)
        if node.op is elementwise.divide:
            return node.operands[1] in moved
        is_linear = (
            node.op.linear
            or node.op is STATE
            or node.op in elementwise.ARITHMETIC
            or node.op.smoothness is not Smoothness.SMOOTH
        )
        return not is_linear

    return any(map(bends, moved))


def _on_one_side(kink: Node) -> Node:
    """The side on which the operand falls, so that kinks in u and in -u take the same one."""
    first, last = kink.operands[0], kink.operands[-1]
    x, other = (last, first) if constant_value(first) is not None else (first, last)
    if kink.op in (absolute, relu):
        other, edge = negative(x) if kink.op is absolute else constant(0), constant(0)
    else:
        edge = other
    is_below = (elementwise.less_equal if line_of(x)[1] > 0 else less)(x, edge)
    return where(is_below, x, other) if kink.op is minimum else where(is_below, other, x)


def _let_through(clamp: Node, bound: Node) -> Node:
    """At a tie the operand wins."""
    x = next(operand for operand in clamp.operands if operand is not bound)
    return where(less(bound, x) if clamp.op is minimum else less(x, bound), bound, x)


def _unguarded_root(node: Node) -> Node | None:
    """For a choice between sqrt(x) and 0 by comparing x with 0: the same, with the root taken at x = 0."""
    zero = constant(0)
    if node.op is not where or zero not in node.operands[1:]:
        return None
    condition, *branches = node.operands
    root = branches[branches[0] is zero]
    if root.op is not sqrt or condition.op not in elementwise.COMPARISONS or zero not in condition.operands:
        return None
    x, under = condition.operands[condition.operands[0] is zero], root.operands[0]
    is_its_root = under is x or (under.op is where and x in under.operands[1:])
    return where(equal(x, 0), sqrt(x), node) if is_its_root else None
