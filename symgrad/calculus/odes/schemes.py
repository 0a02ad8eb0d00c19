"""The table of schemes for ODEs, and one substep of a model's equations by its scheme."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...ir.operations import arrays, mesh
from ...ir.operations.elementwise import add
from ..diffusions.systems import System, VectorField
from . import dopri5, rk4, rk8, rosenbrock
from .flow import Flow, Step
from .switches import between_switches, switches_in
from .thresholds import require_no_jumps


class Scheme(NamedTuple):
    order: int
    step: Callable[[Flow], Step]
    #: An explicit substep of more times the fastest time scale is bounded by its stability, and not by its error.
    longest_accurate: int = 1


ODE_SCHEMES = {
    "dopri5": Scheme(dopri5.ORDER, dopri5.TABLEAU.step),
    "rk8": Scheme(rk8.ORDER, rk8.step, rk8.LONGEST_ACCURATE),
    "rosenbrock": Scheme(rosenbrock.ORDER, rosenbrock.COEFFICIENTS.step),
    "rk4": Scheme(rk4.ORDER, rk4.TABLEAU.step),
}


def flow_of(system: System) -> Flow:
    return Flow(system.states, system.drift | system.integrands)


def solved(system: System) -> VectorField:
    """Each state after one substep, and what that adds to each integral."""
    name, flow = system.model.options["scheme"], flow_of(system)
    if name in mesh.ADAPTIVE_SCHEMES:
        require_no_jumps(system)
        flow = between_switches(flow, switches_in(flow))
    change = ODE_SCHEMES[name].step(flow).change
    integrals = {key: arrays.broadcast(change.get(key) or arrays.zeros(()), key.shape) for key in system.integrands}
    return {x: arrays.broadcast(add(x, change[x]), x.shape) if x in change else x for x in system.states} | integrals
