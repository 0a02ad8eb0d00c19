"""The Euler-Maruyama scheme: strong order 1/2, or 1 for additive noise, and weak order 1.

x' = x + a Δt + σ ΔW, where a is Itô's drift.
"""

from __future__ import annotations

from ..language.graph import Node
from .diffusions import Field, System, scaled, summed


def mean(system: System, dt: Node) -> Field:
    return summed([{x: x for x in system.states}, scaled(system.drift, dt)])


def step(system: System, dt: Node, dW: Field) -> Field:
    return summed([mean(system, dt), system.moved_by(dW)])
