"""The table of schemes for ODEs, and one substep of a model's equations by its scheme."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...errors import ModelError
from ...ir import Equations, Node
from ...ir.operations import Fold, arrays, is_draw, mesh
from ...ir.operations.elementwise import add
from ..analysis.dependences import Landscape
from ..analysis.smoothness import jumps
from ..diffusions.systems import System, VectorField
from . import dopri5, rk4, rosenbrock
from .flow import Flow, Step
from .switches import between_switches, switches_in


class Scheme(NamedTuple):
    order: int
    step: Callable[[Flow], Step]


ODE_SCHEMES = {
    "dopri5": Scheme(dopri5.ORDER, dopri5.TABLEAU.step),
    "rosenbrock": Scheme(rosenbrock.ORDER, rosenbrock.COEFFICIENTS.step),
    "rk4": Scheme(rk4.ORDER, rk4.TABLEAU.step),
}
FIXED_STEPS = 'take fixed steps, with `class …(sg.Model, scheme="rk4")` and `substeps=`'


def flow_of(system: System) -> Flow:
    return Flow(system.states, system.drift | system.integrands)


def solved(system: System) -> VectorField:
    """Each state after one substep, and what that adds to each integral."""
    name, flow = system.model.options["scheme"], flow_of(system)
    if name in mesh.ADAPTIVE_SCHEMES:
        _require_no_jumps_in_states(system, flow)
        flow = between_switches(flow, switches_in(flow))
    change = ODE_SCHEMES[name].step(flow).change
    integrals = {key: arrays.broadcast(change.get(key) or arrays.zeros(()), key.shape) for key in system.integrands}
    return {x: arrays.broadcast(add(x, change[x]), x.shape) if x in change else x for x in system.states} | integrals


def _require_no_jumps_in_states(system: System, flow: Flow) -> None:
    """The time of such a jump moves with the parameters, and a gradient along the path would miss that."""
    equations, scheme = system.model.equations, system.model.options["scheme"]
    for key, rate in flow.rates.items():
        varying: set[Node] = Equations({"rate": rate}).dependents(
            flow.states, lambda node, _: not (isinstance(node.op, Fold) or is_draw(node))
        )
        for fault in jumps(Landscape(equations, rate), varying):
            source = system.line_of(key) if key in flow.states else system.model.declared_at[""]
            raise ModelError(
                f'this rate jumps where the states cross a threshold, which "{scheme}" does not '
                "locate, so the gradient would miss how the crossing moves",
                f"smooth it, as with `sg.sigmoid`; for a switch at a known time compare `sg.time`; or {FIXED_STEPS}, "
                "for the gradient with the crossing held still",
                source if key in flow.states else equations.source_of(fault.node, source),
            )
