"""Replaces each `sg.grad` by the equations that reverse mode gives for it."""

from __future__ import annotations

from collections.abc import Container

from ...errors import ModelError
from ...ir import INPUT, Equations, Node, Role, substituted, topological_order
from ...ir.operations import ADVANCE, GRADIENT, Fold, arrays, is_draw
from ..draws.aside import with_draws_aside
from ..stable import stabilise
from .reverse import within_a_step


def _is_random(node: Node) -> bool:
    return is_draw(node) or node.op is ADVANCE


def without_gradients(equations: Equations, among: Container[Node] | None = None) -> Equations:
    """All are checked, and those `among` some nodes replaced."""
    found = [node for node in equations.order() if node.op is GRADIENT]
    for node in found:
        _check_path(equations, node)
    chosen = {node for node in found if among is None or node in among}
    return equations.rebuild(lambda node, operands: gradient(*operands) if node in chosen else None)


def gradient(scalar: Node, x: Node) -> Node:
    """The gradient at one step. It is taken of the stable form, which must not absorb `x`."""
    variable = INPUT(Role.VARIABLE, "x", x.shape, x.level)
    stable = with_draws_aside(Equations({"scalar": substituted(scalar, {x: variable})}), lambda e: stabilise(e)[0])
    slope = within_a_step(stable.results["scalar"], variable).get(variable) or arrays.zeros(x.shape)
    return substituted(slope, {variable: x})


def _check_path(equations: Equations, node: Node) -> None:
    scalar, x = node.operands
    between = topological_order([substituted(scalar, {x: INPUT(Role.VARIABLE, "x", x.shape, x.level)})])
    obstacles = [part for part in between if isinstance(part.op, Fold) or _is_random(part)]
    moved = equations.dependents([x]) if obstacles else set()
    for part in obstacles:
        reads_x = any(leaf.op is INPUT and leaf.leaf.role is Role.VARIABLE for leaf in topological_order([part]))
        if reads_x or (part in moved and not _is_random(part)):
            obstacle = "a draw" if is_draw(part) else "the step of an SDE"
            raise ModelError(
                "`sg.grad` differentiates within one step, and here the scalar depends on the variable through "
                + (obstacle if _is_random(part) else "`.final` or a reduction over time"),
                "differentiate for that value itself, or let `gradient` derive this",
                equations.source_of(node),
            )
