"""The law of each kind of draw."""

from __future__ import annotations

from collections.abc import Iterator

import sympy

from ...ir import Node
from ...ir.operations import UNIFORM
from ...ir.operations.arrays import sum_of
from ...ir.operations.elementwise import (
    add,
    equal,
    greater_equal,
    isnan,
    less,
    logical_and,
    logical_not,
    logical_or,
    multiply,
    negative,
    subtract,
    where,
)
from ..analysis.signs import is_positive
from .discrete import Bernoulli, Categorical, Poisson
from .gaussians import GAUSSIANS
from .law import Fault, Law, logarithm


class Uniform(Law):
    """It has no score: its ends move the set on which it has a density."""

    def width(self) -> Node:
        low, high = self.arguments
        return subtract(high, low)

    def sample(self) -> Node:
        return add(self.arguments[0], multiply(self.width(), self.noise))

    def log_density(self, at: Node) -> Node:
        (low, high), level = self.arguments, negative(logarithm(self.width()))
        if at.op is UNIFORM and at.operands == self.arguments:
            return sum_of(level)
        # Its own samples can round to an end, so both ends belong to it.
        is_outside = logical_or(less(at, low), less(high, at))
        return sum_of(where(is_outside, -sympy.oo, where(isnan(at), at, level)))

    def degeneracies(self) -> Iterator[Node]:
        if not is_positive(self.width()):
            yield equal(self.width(), 0)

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
