"""Lets an attempt start from the rates that the last one ended with, where a scheme's last stage is its result."""

from __future__ import annotations

from ...ir import STATE, Level, Node, Recurrence, Role
from ...ir.operations import arrays
from ...ir.operations.elementwise import where
from ..diffusions.systems import System, VectorField, moved, within_the_step
from .flow import Flow, Step


def carried_rates(system: System, flow: Flow, step: Step) -> VectorField:
    """A state for each rate that is the same on both sides of a substep's end, as it reads only the moving states."""
    if system.jumped or system.surfaces or not step.ends or step.ends[-1][0] != step.change:
        return {}
    carried, states = {}, set(flow.states)
    for k, (key, rate) in enumerate(flow.rates.items()):
        varying = {x for x in within_the_step([rate]) if x.level.clock}
        sources = {x for x in varying if varying.isdisjoint(x.operands)}
        if sources and sources <= states:
            carried[key] = STATE(Role.HELD, f"rate:{k}", rate.shape, Level.STEP)
    return carried


def rules_of(carried: VectorField, system: System, flow: Flow, step: Step, accepted: Node) -> dict[Node, Recurrence]:
    written = system.model.equations.recurrences
    starts = {x: arrays.broadcast(written[x].init, x.shape) for x in flow.states}
    first = moved({key: flow.rates[key] for key in carried}, starts)
    return {x: Recurrence(first[key], where(accepted, step.ends[-1][1][key], x)) for key, x in carried.items()}
