"""The Euler-Maruyama scheme: strong order 1/2, or 1 for additive noise, and weak order 1.

x' = x + a Δt + σ ΔW, where a is Itô's drift.
"""

from __future__ import annotations

from ...ir.graph import Node
from .systems import System, VectorField, scaled, summed


def mean(system: System, dt: Node) -> VectorField:
    return summed([{x: x for x in system.states}, scaled(system.drift, dt)])


def step(system: System, dt: Node, dW: VectorField) -> VectorField:
    return summed([mean(system, dt), system.moved_by(dW)])
