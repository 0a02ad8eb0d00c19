"""Forward mode: each state gets a tangent state that runs beside it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import sympy

from ...ir import STATE, Equations, Node, Recurrence, Role, constant, constant_value
from ...ir.operations import arrays, elementwise
from ...ir.operations.elementwise import Elementwise, divide, equal, multiply, scale, where
from .singular_points import SingularPoints, carries_derivative, clamped


def forward(
    equations: Equations,
    directions: Mapping[Node, Node],
    label: str,
    is_of_slopes: bool = False,
    starts: Mapping[Node, Node] = {},
    finite: Sequence[Node] | None = None,
    has_slopes: bool = False,
) -> tuple[Equations, dict[Node, Node]]:
    """The tangent of every node that moves when each key of `directions` moves along its value.

    `label` tells this direction's states and names from those of other directions in the same equations.
    Where it `is_of_slopes`, the quotients are those of a gradient, whose divisors may be too large or small to square.
    The states in `starts` begin further along their values. The results, or else the nodes given, are `finite`.
    If it `has_slopes`, a tangent of 0 keeps its own slope, for a derivative that is yet to be taken.
    """
    order, active = equations.order(), equations.dependents([*directions, *starts], carries_derivative)
    states = [node for node in order if node.op is STATE and node in active]
    seeds = {state: STATE(Role.TANGENT, f"{label}:{state.leaf.key}", state.shape, state.level) for state in states}
    points = SingularPoints(equations, active, equations.results.values() if finite is None else finite)
    points.keeps_slopes_of_zeros = has_slopes
    tangents = propagate(order, {**seeds, **directions}, points, is_of_slopes)

    recurrences, names = dict(equations.recurrences), dict(equations.names)
    for state in states:
        init, leaving, backward = equations.recurrences[state]
        zeros = arrays.zeros(state.shape)
        start = (
            elementwise.add(tangents.get(init, zeros), starts[state]) if state in starts else tangents.get(init, zeros)
        )
        recurrences[tangents[state]] = Recurrence(start, tangents.get(leaving, zeros), backward)
    # An infinite value was taken to stand still, but a loss that is not finite has no slope.
    stilled = equations.dependents([*points.infinite, *(node for node in order if node.op.sums_exponentials)])
    if (loss := equations.results.get("loss")) in stilled and loss in tangents:
        tangents[loss] = where(elementwise.is_not_finite(loss), sympy.nan, tangents[loss])
    for node, name in equations.names.items():
        if node in tangents and arrays.unstretched(tangents[node]).op is not constant:
            names.setdefault(tangents[node], f"{label}:{name}")
    return Equations(equations.results, recurrences, names, equations.sources), tangents


def propagate(
    order: Sequence[Node], seeds: Mapping[Node, Node], points: SingularPoints | None = None, is_of_slopes: bool = False
) -> dict[Node, Node]:
    """One sweep along `order`, with states as leaves."""
    tangents = dict(seeds)
    for node in order:
        moving = [k for k, operand in enumerate(node.operands) if operand in tangents and carries_derivative(node, k)]
        if not moving or node in seeds:
            continue
        if node.op.linear:
            operands = [
                tangents.get(operand) or arrays.zeros(operand.shape) if carries_derivative(node, k) else operand
                for k, operand in enumerate(node.operands)
            ]
            tangents[node] = node.op.build(operands, node.attributes)
        elif node.op is elementwise.where:
            condition, *branches = node.operands
            chosen = elementwise.where(condition, *(tangents.get(branch, 0) for branch in branches))
            tangents[node] = arrays.broadcast(chosen, node.shape)
        else:
            shares = [_share(node, tangents[node.operands[k]], k, points, is_of_slopes) for k in moving]
            tangents[node] = functools.reduce(elementwise.add, shares)
    return tangents


def _share(node: Node, tangent: Node, position: int, points: SingularPoints | None, is_of_slopes: bool) -> Node:
    """The tangent rule, with what `singular_points` says of 0 times an infinite slope."""
    op = node.op
    if points and node in points.clamps:
        return clamped(node, points.clamps[node], tangent)
    is_masked = points and isinstance(op, Elementwise) and (node in points.infinite or node in points.after_edges)
    times = functools.partial(_times, node, position, points) if points and is_masked else None
    if is_of_slopes and (exponent := _negative_power(node, position)):
        step = times or multiply
        return step(step(tangent, divide(1, node.operands[position])), multiply(exponent, node))
    return op.tangent(node, tangent, position, times) if times else op.tangent(node, tangent, position)  # type: ignore[call-arg]


def _negative_power(node: Node, position: int) -> sympy.Expr | None:
    """n, if `node` goes as a negative power n of this operand."""
    if node.op is divide:
        return sympy.S.NegativeOne if position == 1 else None
    exponent = constant_value(node.operands[1]) if node.op is elementwise.power else None
    return exponent if exponent is not None and exponent.is_negative else None


def _times(node: Node, position: int, points: SingularPoints, tangent: Node, slope: Node) -> Node:
    """A tangent times a slope, where either may be infinite."""
    op, is_after = node.op, node in points.after_edges
    assert isinstance(op, Elementwise)
    zeros = [tangent] if op.masks(node) or (is_after and op.edge is not None) else []
    if op is scale or (points.stays_zero(slope) and not constant_value(slope) if is_after else op.masks(node)):
        zeros.append(slope)
    if node in points.infinite and constant_value(slope) is None:
        is_still = equal(elementwise.absolute(node), sympy.oo)
        if points.edges.get(node) is node.operands[position]:
            is_still = elementwise.logical_and(is_still, elementwise.logical_not(op.at_edge(node)))
        slope = where(is_still, 0, slope)
    if zeros == [tangent, slope]:
        return scale(tangent, slope)
    share, zeros = multiply(tangent, slope), [x for x in zeros if not constant_value(arrays.unstretched(x))]
    if not zeros:
        return share
    is_zero = functools.reduce(elementwise.logical_or, [equal(x, 0) for x in zeros])
    if points.keeps_slopes_of_zeros:
        is_zero = elementwise.logical_and(is_zero, elementwise.is_not_finite(share))
    return where(is_zero, 0, share)
