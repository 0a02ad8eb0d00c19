"""A second reading of jumps, of integrals and of an ODE's step, for steps that have one substep each.

It shares the schemes for ODEs with the compiler, as their order conditions are proved from that very code.
"""

from __future__ import annotations

import dataclasses

from ...calculus.odes.flow import Flow
from ...calculus.odes.schemes import ODE_SCHEMES
from ...ir import Equations, Node, constant
from ...ir.operations import ADVANCE, DT, TIME, is_draw, mesh
from ...ir.operations.arrays import broadcast
from ...ir.operations.elementwise import add
from ...ir.operations.increments import INTEGRAL
from ...ir.operations.integrals import with_integrals
from ...ir.operations.timeline import replaced_at_this_step


def with_steps_taken(equations: Equations, scheme: str) -> Equations:
    if scheme not in ODE_SCHEMES and not any(x.op is ADVANCE and x.operands[2:] for x in equations.order()):
        return equations
    equations = with_integrals(equations)
    order, recurrences = equations.order(), equations.recurrences
    steady = {node: node for node in order if is_draw(node)}
    advances = {node.operands[0]: node for node in order if node.op is ADVANCE}
    changes = {x: node.operands[1] for x, node in advances.items()}
    changes |= {node: node.operands[0] for node in order if node.op is INTEGRAL}
    if scheme in ODE_SCHEMES:
        running = steady | {DT: constant(1), TIME: mesh.NOW}
        rates = {key: replaced_at_this_step(change, running) for key, change in changes.items()}
        found = ODE_SCHEMES[scheme].step(Flow(list(advances), rates)).change
        changes = {key: broadcast(found.get(key) or constant(0), key.shape) for key in changes}
    jumped = steady | {x: add(x, *node.operands[2:]) for x, node in advances.items() if node.operands[2:]}
    taken = {
        key: replaced_at_this_step(add(key, change) if key in advances else change, jumped)
        for key, change in changes.items()
    }

    def replacement(node: Node, operands: list[Node]) -> Node | None:
        return taken.get(node.operands[0] if node.op is ADVANCE else node) if node.op in (ADVANCE, INTEGRAL) else None

    while any(node.op in (ADVANCE, INTEGRAL) for node in equations.order()):
        equations = equations.rebuild(replacement)
        equations = dataclasses.replace(equations, recurrences=recurrences | equations.recurrences)
    return equations
