"""Forward mode: each state gets a tangent state that runs beside it."""

from __future__ import annotations

import functools
from collections.abc import Container, Mapping, Sequence

from ..language import arrays, elementwise
from ..language.equations import Equations, Recurrence
from ..language.graph import STATE, Level, Node, constant
from .reverse import carries_derivative, steep_nodes


def forward(equations: Equations, directions: Mapping[Node, Node], label: str) -> tuple[Equations, dict[Node, Node]]:
    """The tangent of every node that moves when each key of `directions` moves along its value.

    `label` tells this direction's states and names from those of other directions in the same equations.
    """
    order, active = equations.order(), equations.dependents(directions, carries_derivative)
    states = [node for node in order if node.op is STATE and node in active]
    seeds = {state: STATE(label, state.leaf.key, state.shape, Level.STEP) for state in states}
    tangents = propagate(order, {**seeds, **directions}, equations.dependents(steep_nodes(order, active)))

    recurrences, names = dict(equations.recurrences), dict(equations.names)
    for state in states:
        init, leaving, backward = equations.recurrences[state]
        zeros = arrays.zeros(state.shape)
        recurrences[tangents[state]] = Recurrence(tangents.get(init, zeros), tangents.get(leaving, zeros), backward)
    for node, name in equations.names.items():
        if node in tangents and arrays.unstretched(tangents[node]).op is not constant:
            names.setdefault(tangents[node], f"{label}:{name}")
    return Equations(equations.results, recurrences, names, equations.sources), tangents


def propagate(order: Sequence[Node], seeds: Mapping[Node, Node], guarded: Container[Node] = ()) -> dict[Node, Node]:
    """One sweep along `order`, with states as leaves. The `guarded` nodes may get a tangent that is not finite."""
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
            options = {"guarded": True} if node in guarded and isinstance(node.op, elementwise.Elementwise) else {}
            shares = [node.op.tangent(node, tangents[node.operands[k]], k, **options) for k in moving]
            tangents[node] = functools.reduce(elementwise.add, shares)
    return tangents
