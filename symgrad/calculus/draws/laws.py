"""The law of each kind of draw."""

from __future__ import annotations

from collections.abc import Iterator

import sympy

from ...ir import Node
from ...ir.operations.elementwise import add, greater_equal, less, logical_and, logical_not, multiply, subtract
from .discrete import Bernoulli, Categorical, Poisson
from .gaussians import GAUSSIANS
from .law import Fault, Law


class Uniform(Law):
    """It has no score: its ends move the set on which it has a density."""

    def width(self) -> Node:
        low, high = self.arguments
        return subtract(high, low)

    def sample(self) -> Node:
        return add(self.arguments[0], multiply(self.width(), self.noise))

    def faults(self) -> Iterator[Fault]:
        is_valid = logical_and(greater_equal(self.width(), 0), less(self.width(), sympy.oo))
        yield logical_not(is_valid), "has a `high` below its `low`, or an end that is not finite"

    def usual_span(self) -> tuple[Node, Node]:
        low, high = self.arguments
        return low, high


#: By the form that a draw has as an attribute.
LAWS: dict[str, type[Law]] = {
    **GAUSSIANS,
    "uniform": Uniform,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "poisson": Poisson,
}


def law_of(node: Node) -> Law:
    return LAWS[node.attributes[1]](node)
