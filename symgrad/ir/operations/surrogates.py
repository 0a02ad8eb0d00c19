"""A value that has the derivatives of another."""

from __future__ import annotations

from ..graph import Node
from .arrays import broadcast
from .elementwise import Elementwise, isnan, stop_gradient, where, x, y


def _value_alone(value: Node, soft: Node) -> Node:
    """Nothing is computed from `soft`. It is read only where the value would otherwise lose a hidden axis."""
    kept = value if soft.level <= value.level else where(isnan(soft), value, value)
    return broadcast(kept, surrogate.shape(value, soft))


#: Its definition gives its value, and so all facts about that. Its slopes are not those of the definition.
surrogate: Elementwise = Elementwise("surrogate", x, (0, 1), is_cheap=True, computed_as=_value_alone)
surrogate.arguments = (x, y)


def is_hidden(node: Node, position: int) -> bool:
    """Whether the model has declared that a change in this operand, even a jump, is no part of the slope."""
    return node.op in (stop_gradient, surrogate) and position == 0
