"""Lets an attempt start from the rates that the last one ended with, where a scheme's last stage is its result."""

from __future__ import annotations

from ...ir import STATE, Level, Node, Recurrence, Role
from ...ir.operations import arrays, product
from ...ir.operations.elementwise import where
from ..diffusions.systems import System, VectorField, is_steady, moved, within_the_step
from .flow import Flow, Step


def carried_values(system: System, flow: Flow, step: Step) -> VectorField:
    """A state for each rate, and each product in one, that reads only the moving states, and so has no jump."""
    if system.jumped or system.surfaces or not step.ends or step.ends[-1][0] != step.change:
        return {}
    carried: VectorField = {}
    steady, rates = set(flow.states), set(flow.rates.values())
    for node in (x for x in within_the_step(flow.rates.values()) if x.level.clock and x not in flow.states):
        moving = [x for x in node.operands if x.level.clock]
        if moving and steady.issuperset(moving) and not is_steady(node):
            steady.add(node)
            if node in rates or node.op is product:
                carried[node] = STATE(Role.HELD, f"carried:{len(carried)}", node.shape, Level.STEP)
    return carried


def rules_of(system: System, flow: Flow, step: Step, accepted: Node) -> dict[Node, Recurrence]:
    """Of the states that the flow knows."""
    written, values = system.model.equations.recurrences, {x: x for x in flow.known}
    first = moved(values, {x: arrays.broadcast(written[x].init, x.shape) for x in flow.states})
    last = flow.at(step.change, 1, values)
    return {state: Recurrence(first[x], where(accepted, last[x], state)) for x, state in flow.known.items()}
