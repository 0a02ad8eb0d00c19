"""Running sums along an axis. The adjoint of one is the one that runs the other way."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..bounds import Bounds
from ..graph import Node, Operation
from ..numbers import Numbers
from ..shapes import Shape

# mypy: disable-error-code="override"


class _Cumsum(Operation):
    """Its attributes are the axis, and whether it runs from the last entry to the first."""

    linear = keeps_integers = True

    def bounds(self, node: Node, own: Bounds) -> Bounds:
        return own.summed(node.shape[node.attributes[0]])

    def __call__(self, x: Node, axis: int, backward: bool = False) -> Node:
        return x if x.shape[axis] == 1 else self.build([x], (axis, backward))

    def shape(self, x: Node, axis: int, backward: bool) -> Shape:
        return x.shape

    def meaning(self, numbers: Numbers, x: Any, axis: int, backward: bool) -> Any:
        return np.flip(np.flip(x, axis).cumsum(axis), axis) if backward else x.cumsum(axis)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        axis, backward = node.attributes
        return self(cotangent, axis, not backward)


cumsum = _Cumsum("cumsum")
