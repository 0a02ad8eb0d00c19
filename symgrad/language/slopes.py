"""`sg.grad`: a gradient inside a model."""

from __future__ import annotations

from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir.operations.gradients import gradient_node
from ..ir.shapes import show
from .values import Value, as_node


@checks_arguments
def grad(scalar: Any, x: Any) -> Value:
    """The gradient of `scalar` for `x`, at one step: the states, and all that `x` is made from, are held fixed."""
    node = as_node(scalar)
    if node.shape:
        raise ModelError(
            f"`sg.grad` differentiates a scalar, and the shape is {show(node.shape)}", "reduce it with `sg.sum`"
        )
    return Value(gradient_node(node, as_node(x)))
