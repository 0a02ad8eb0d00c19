"""Dropout. It is no operation: a value times a factor that plain operations make from an input of uniform noise.

Nothing is averaged over a mask, so to every pass it is data.
"""

from __future__ import annotations

from collections.abc import Iterable

import sympy

from ..graph import INPUT, Leaf, Node, constant_value
from ..shapes import Shape
from ..types import Level, Role
from .elementwise import add, divide, less, maximum, multiply, subtract, where

#: 1 while training and else 0. It scales each rate, so one kernel serves both.
TRAINING = INPUT(Role.OPTION, "training", (), Level.CALL)
#: Less than any share other than 0 that a float can keep.
_LEAST_KEPT = sympy.Rational(1, 2**60)


def mask_noise(name: str, shape: Shape, level: Level) -> Node:
    return INPUT.build((), (Leaf(Role.MASK, name, shape, level, is_uniform=True),))


def is_mask(node: Node) -> bool:
    return node.op is INPUT and node.leaf.role is Role.MASK


def dropped_out(x: Node, p: Node, noise: Node) -> Node:
    """Neither scale divides by what can be 0, or derivatives would guard all that follows against infinities."""
    rate, known = multiply(TRAINING, p), constant_value(p)
    if known is not None and known.is_number:
        scale = add(1, multiply(TRAINING, known / (1 - known) if known < 1 else 0))
    else:
        scale = divide(1, maximum(subtract(1, rate), _LEAST_KEPT))
    return multiply(x, where(less(noise, rate), 0, scale))


def rates_among(nodes: Iterable[Node]) -> dict[Node, Node]:
    """For each mask, the p that it was given. That of 1 has left no factor, and is left out."""
    tests = (node.operands for node in nodes if node.op is less and is_mask(node.operands[0]))
    return {noise: rate.operands[1] for noise, rate in tests if rate is not TRAINING}
