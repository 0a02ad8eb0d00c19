"""Brings a chain of Gaussian draws to rest by its last step, in place of holding each one.

To hold every step puts the whole change of the start into the score of the first, whose variance grows as the number
of steps. Here a step with n left moves its noise so as to take up 1/n of the change in its mean. The last holds all.
"""

from __future__ import annotations

from ...ir import Node
from ...ir.operations import step_count, step_number
from ...ir.operations.arrays import sum_of
from ...ir.operations.elementwise import add, divide, equal, multiply, subtract, where
from ..draws.gaussians import Gaussian


def _steps_left(law: Gaussian) -> Node:
    return subtract(step_count(clock := law.node.level.clock), step_number(clock))


def motion(law: Gaussian, deviation: Node) -> Node:
    """What the draw moves as. Its `deviation` is R ε at fixed ε."""
    left = _steps_left(law)
    return where(equal(left, 1), 0, add(multiply(subtract(1, divide(1, left)), law.mean), deviation))


def score(law: Gaussian, whole: Node, pull: Node) -> Node:
    """What goes with that motion. `whole` is the score of a draw that stands still, and `pull` is C⁻¹ R ε, held."""
    left = _steps_left(law)
    return where(equal(left, 1), whole, divide(sum_of(multiply(pull, law.mean)), left))
