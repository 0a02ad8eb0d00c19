"""A surface in a model: the set where constraints on one state are 0, and the states that are held on one."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...errors import ModelError
from ..equations import Equations, between, topological_order
from ..graph import Node, constant_value
from . import elementwise
from .increments import ADVANCE, PRODUCTS, SURFACE_BROWNIAN, TANGENT_PART
from .timeline import read_at_this_step

#: Newton's method returns to a circle, to rounding in float64, from as far as its radius.
_NEWTON_STEPS = 5


class Constraints(NamedTuple):
    """`values` is a scalar or a vector, which varies in time only through the `state`."""

    state: Node
    values: Node

    @property
    def degree(self) -> float:
        """As a polynomial in the state, as far as its form shows. Infinite for anything else."""
        degrees, moving = {self.state: 1.0}, between(self.state, self.values)
        for node in filter(moving.__contains__, topological_order([self.values])):
            degrees[node] = _degree(node, [degrees.get(x, 0.0) for x in node.operands])
        return degrees[self.values]

    @property
    def is_quadric(self) -> bool:
        """Whether a line meets it at the root of one quadratic."""
        return not self.values.rank and self.degree == 2

    @property
    def newton_steps(self) -> int:
        """That return to it, unless it is a quadric."""
        return 1 if self.degree <= 1 else _NEWTON_STEPS


def _degree(node: Node, own: list[float]) -> float:
    op = node.op
    if op in PRODUCTS:
        return sum(own)
    if op is elementwise.power:
        n = constant_value(node.operands[1])
        return own[0] * int(n) if n is not None and n.is_Integer and n > 0 else math.inf
    if op is elementwise.divide:
        return math.inf if own[1] else own[0]
    is_sum = op.linear or op in (elementwise.add, elementwise.subtract, elementwise.negative)
    return max(own) if is_sum else math.inf


def constraints_of(node: Node) -> Constraints | None:
    """Those of the surface that gave this value."""
    return Constraints(*node.operands[1:3]) if node.op in (TANGENT_PART, SURFACE_BROWNIAN) else None


def held_states(equations: Equations) -> dict[Node, Constraints]:
    """The states whose `.d` reads a value of their own surface."""
    held: dict[Node, Constraints] = {}
    for state, rule in equations.recurrences.items() if any(map(constraints_of, equations.order())) else ():
        read = dict.fromkeys(filter(None, map(constraints_of, read_at_this_step(rule.next))))
        if not (own := [found for found in read if found.state is state]):
            continue
        name, source = state.leaf.name, equations.source_of(rule.next)
        if rule.next.op is not ADVANCE or rule.next.operands[0] is not state:
            raise ModelError(
                f"only a `.d` keeps a state on its surface, and `{name}` has a `.next`",
                f"write `{name}.d = M.project(v) * sg.dt`",
                source,
            )
        if len(own) > 1:
            raise ModelError(
                f"`{name}` is moved by {len(own)} surfaces, and can be held on only one",
                "for their intersection, give one `sg.Surface` a list of all the constraints",
                source,
            )
        held[state] = own[0]
    return held
