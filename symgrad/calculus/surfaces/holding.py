"""Writes out what surfaces give, and leaves each state that is held on one with a tangent increment."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import sympy

from ...errors import ModelError
from ...ir import Equations, Node, substituted, topological_order
from ...ir.operations import ADVANCE, DT, WIENER, arrays, elementwise, is_stratonovich
from ...ir.operations.elementwise import add, divide, multiply, negative, subtract
from ...ir.operations.increments import SURFACE_BROWNIAN, TANGENT_PART
from ...ir.operations.surfaces import Constraints, constraints_of, held_states
from .normals import Normals

#: What the values of a surface rest on, and what a state that is held on one does.
GENERATOR, STEP = "surface-generator", "surface-step"


def has_surfaces(equations: Equations) -> bool:
    return any(map(constraints_of, equations.order()))


class Surface(NamedTuple):
    """One that holds a state: its constraints as they were written, and their normals at that state."""

    constraints: Constraints
    normals: Normals


def without_surfaces(equations: Equations) -> tuple[Equations, list[Surface]]:
    """The equations, and the surfaces to which states must return after each step.

    That return supplies the normal part of the drift, so a held state's increment needs no curvature.
    """
    if not has_surfaces(equations):
        return equations, []
    held, normals = held_states(equations), functools.cache(Normals.of)
    _require_true_increments(equations, held)

    def tangent(node: Node, operands: list[Node]) -> Node | None:
        if node.op is not ADVANCE or not (own := held.get(operands[0])):
            return None
        increment = TANGENT_PART.build([_unprojected(operands[1], own), *own])
        return ADVANCE.build([own.state, increment, *operands[2:]], node.attributes)

    def written_out(node: Node) -> Node | None:
        if not (constraints := constraints_of(node)):
            return None
        own, v = normals(constraints), node.operands[0]
        return own.tangent_part(v) if node.op is TANGENT_PART else brownian(own, v, node.operands[-1])

    def surface(own: Constraints) -> Surface:
        values = Equations({"values": own.values}).rewrite(written_out).results["values"]
        return Surface(own, normals(own._replace(values=values)))

    return equations.rebuild(tangent).rewrite(written_out), list(map(surface, held.values()))


def brownian(normals: Normals, dW: Node, scale: Node) -> Node:
    """s P dW + s² H dt / 2."""
    drift = multiply(multiply(sympy.S.Half, multiply(scale, scale)), normals.mean_curvature())
    return add(multiply(scale, normals.tangent_part(dW)), multiply(drift, DT))


def _summed_positions(node: Node) -> list[int]:
    """The operands of which it is a sum, with weights that are scalars."""
    if node.op in (add, subtract, negative):
        return list(range(len(node.operands)))
    if node.op is elementwise.where:
        return [] if node.operands[0].rank else [1, 2]
    if node.op in (multiply, divide) and not node.operands[1].rank:
        return [0]
    return [1] if node.op is multiply and not node.operands[0].rank else []


def _unprojected(increment: Node, constraints: Constraints) -> Node:
    """A value with the same tangent part, so that one projection serves all of its terms."""

    @functools.cache
    def bare(node: Node) -> Node:
        if constraints_of(node) == constraints:
            v, *_, scale = node.operands
            return bare(v) if node.op is TANGENT_PART else multiply(scale, v)
        if not (positions := _summed_positions(node)):
            return node
        return node.op.build([bare(x) if k in positions else x for k, x in enumerate(node.operands)])

    return bare(increment)


def _terms(node: Node, is_weighted: bool = False) -> Iterator[tuple[Node, bool]]:
    """Each with whether it has a weight other than 1."""
    for k in (positions := _summed_positions(node)):
        keeps_weight = node.op is add or (node.op, k) == (subtract, 0)
        yield from _terms(node.operands[k], is_weighted or not keeps_weight)
    if not positions and node is not arrays.zeros(node.shape):
        yield node, is_weighted


def _is_true_increment(increment: Node, constraints: Constraints) -> bool:
    """Whether the state moves by it as it is written, normal part and all."""
    terms = list(_terms(increment))
    if any(constraints_of(term) != constraints or (term.op is SURFACE_BROWNIAN and weighs) for term, weighs in terms):
        return False
    brownians = [term for term, _ in terms if term.op is SURFACE_BROWNIAN]
    rest = topological_order([substituted(increment, dict.fromkeys(brownians, arrays.zeros(increment.shape)))])
    are_independent = len({term.operands[0] for term in brownians}) == len(brownians)
    return are_independent and all(is_stratonovich(node) for node in rest if node.op is WIENER)


def _require_true_increments(equations: Equations, held: Mapping[Node, Constraints]) -> None:
    """What integrates along a held state must get the motion that takes place."""
    for state, constraints in held.items():
        increment = (own := equations.recurrences[state].next).operands[1]
        ends = [*(rule.next for rule in equations.recurrences.values()), *equations.results.values()]
        readers = (x for x in ends if increment in topological_order([x], known={own}))
        if (reader := next(readers, None)) and not _is_true_increment(increment, constraints):
            name = state.leaf.name
            raise ModelError(
                f"this reads `{name}.d`, which is not shown to hold the normal part that keeps `{name}` on its surface",
                f"write `{name}.d = M.project(v) * sg.dt + M.brownian(s * dW)`, with any factor of the noise inside",
                equations.source_of(reader),
            )
