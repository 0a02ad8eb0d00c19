"""The record of a metric that its values carry through a model."""

from __future__ import annotations

from typing import NamedTuple

from ..graph import Node
from . import arrays
from .increments import GEOMETRIC

#: The claim that an increment of `Metric.brownian` rests on, besides the drift's.
BROWNIAN = "metric-brownian"


class Manifold(NamedTuple):
    """A metric in a model. It is positive definite where its `pivots` are positive. No path may cross its `walls`."""

    name: str
    coordinates: tuple[Node, ...]
    matrix: Node
    pivots: tuple[Node, ...]
    walls: tuple[Node, ...]

    def marked(self, value: Node, *claims: str) -> Node:
        operands = [value, self.matrix, *self.coordinates, *self.pivots, *self.walls]
        return GEOMETRIC.build(operands, (self.name, claims))

    @classmethod
    def of(cls, name: str, matrix: Node, *scalars: Node) -> Manifold:
        """From what `marked` keeps."""
        n = int(matrix.shape[0])
        return cls(name, scalars[:n], matrix, scalars[n : 2 * n], scalars[2 * n :])


def whole_of(node: Node) -> Node:
    """The array that `node` is cut from."""
    while arrays.is_reshape(node) or arrays.span_of(node):
        node = node.operands[0]
    return node
