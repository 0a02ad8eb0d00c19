"""A second reading of surfaces, with the projection as a matrix, and every derivative left to differences."""

from __future__ import annotations

import functools

import sympy

from ...ir import Equations, Node
from ...ir.operations import ADVANCE, DT, GRADIENT, WIENER, arrays, linalg, matmul, matrices
from ...ir.operations.elementwise import add, divide, multiply, sqrt, subtract
from ...ir.operations.increments import TANGENT_PART
from ...ir.operations.surfaces import Constraints, constraints_of, held_states
from ...ir.operations.timeline import replaced_at_this_step
from ...ir.shapes import size_of


def with_surfaces_written_out(equations: Equations) -> Equations:
    """A held state moves by the tangent part of its increment, and then returns."""
    if not any(map(constraints_of, equations.order())):
        return equations
    held, has_noise = held_states(equations), any(node.op is WIENER for node in equations.order())

    def holding(node: Node) -> Node | None:
        if node.op is not ADVANCE or not (own := held.get(node.operands[0])):
            return None
        increment = TANGENT_PART.build([node.operands[1], *own])
        stepped = ADVANCE.build([own.state, increment, *node.operands[2:]], node.attributes)
        if has_noise:
            # A scheme's corrections are projected too.
            start = functools.reduce(add, node.operands[2:], own.state)
            there = replaced_at_this_step(own.values, {own.state: start})
            stepped = add(start, TANGENT_PART.build([subtract(stepped, start), start, there]))
        return _returned(own, stepped)

    def written_out(node: Node) -> Node | None:
        if not (own := constraints_of(node)):
            return None
        tangent = arrays.reshape(matmul(_projection(own), _flat(node.operands[0])), node.shape)
        if node.op is TANGENT_PART:
            return tangent
        scale = node.operands[-1]
        return multiply(scale, add(tangent, multiply(multiply(scale, _drift(own)), DT)))

    return equations.rewrite(holding).rewrite(written_out)


def _flat(x: Node) -> Node:
    return arrays.reshape(x, (size_of(x.shape),))


def _jacobian(own: Constraints) -> Node:
    return arrays.reshape(
        GRADIENT.build([own.values, own.state]), (size_of(own.values.shape), size_of(own.state.shape))
    )


def _projection(own: Constraints) -> Node:
    J = _jacobian(own)
    onto_normals = matmul(arrays.transpose(J), linalg.solve(matmul(J, arrays.transpose(J)), J))
    return subtract(matrices.eye(J.shape[1]), onto_normals)


def _drift(own: Constraints) -> Node:
    """Itô's drift of P ∘ dW: Pⱼₖ ∂ₖ Pᵢⱼ / 2."""
    P = _projection(own)
    slopes = arrays.reshape(GRADIENT.build([P, own.state]), (*P.shape, P.shape[0]))
    return arrays.reshape(multiply(sympy.S.Half, arrays.sum_of(multiply(slopes, P), [1, 2])), own.state.shape)


def _returned(own: Constraints, start: Node) -> Node:
    def at(value: Node, point: Node) -> Node:
        return replaced_at_this_step(value, {own.state: point})

    J = _jacobian(own)
    across, point = arrays.transpose(at(J, start)), start
    if own.is_quadric:
        # Along the unit normal it is the parabola through three of its values.
        unit = arrays.reshape(divide(across, sqrt(arrays.sum_of(multiply(across, across)))), start.shape)
        behind, here, ahead = (at(own.values, add(start, multiply(k, unit))) for k in (-1, 0, 1))
        slope, bend = divide(subtract(ahead, behind), 2), subtract(add(ahead, behind), multiply(2, here))
        root = sqrt(subtract(multiply(slope, slope), multiply(2, multiply(bend, here))))
        return subtract(start, multiply(divide(multiply(2, here), add(slope, root)), unit))
    for _ in range(own.newton_steps):
        weights = linalg.solve(matmul(at(J, point), across), _flat(at(own.values, point)))
        point = subtract(point, arrays.reshape(matmul(across, weights), start.shape))
    return point
