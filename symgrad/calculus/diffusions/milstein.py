"""Milstein's scheme, for noise that commutes: strong order 1 and weak order 1.

x' = x + a Δt + σ ΔW + ½ Σⱼₖ (σⱼ·∇) σₖ (ΔWⱼ ΔWₖ - δⱼₖ Δt), where a is Itô's drift and σⱼ a column of the diffusion.
The terms in δⱼₖ turn a into Stratonovich's drift.
"""

from __future__ import annotations

import sympy

from ...errors import ModelError
from ...ir import INPUT, Equations, Level, Node, Role, constant
from ...ir.operations import DT, arrays, is_stratonovich
from ...ir.operations.elementwise import subtract
from ...ir.symbolic import Reading, reduces_to_zero
from .systems import UNIT, System, VectorField, halved, scaled, summed


def step(system: System, dt: Node, dW: VectorField) -> VectorField:
    _require_commuting(system)
    corrections = [system.mean_bend(wiener) for wiener in system.wieners if not is_stratonovich(wiener)]
    drift = summed([system.moved_by({DT: UNIT}), scaled(summed(corrections), constant(-sympy.S.Half))])
    return summed([{x: x for x in system.states}, scaled(drift, dt), system.moved_by(dW), halved(system.bend(dW, dW))])


def _require_commuting(system: System) -> None:
    """Otherwise the step would also need Lévy's areas, and would be no better than Euler's without them."""
    if sum(sympy.Mul(*wiener.shape) for wiener in system.wieners) == 1:
        return
    u, v = ({w: INPUT(Role.VARIABLE, f"{k}:{w.leaf.name}", w.shape, Level.STEP) for w in system.wieners} for k in "uv")
    forth, back = system.bend(u, v), system.bend(v, u)
    for state in forth | back:
        gap = subtract(*(bend.get(state) or arrays.zeros(state.shape) for bend in (forth, back)))
        noisy = Equations({"gap": gap}).dependents([*u.values(), *v.values()])
        # The coefficients are first left closed, as they may be too long to open.
        readings = Reading(lambda node: node not in noisy), Reading()  # noqa: B023
        if not any(all(map(reduces_to_zero, reading.entries(gap).flat)) for reading in readings):
            raise ModelError(
                f"Milstein's scheme needs noise that commutes, and that is not shown for `{state.leaf.name}`: "
                "(σⱼ·∇) σₖ must equal (σₖ·∇) σⱼ for all columns of the diffusion",
                'use `scheme="euler"`',
                system.line_of(state),
            )
