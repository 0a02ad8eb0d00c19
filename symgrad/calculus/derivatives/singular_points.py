"""What 0 times an infinite slope is, for reverse and forward mode alike.

A slope is infinite at an edge, such as 0 for a root or a logarithm, and on a value that is infinite already.

- A value that is infinite already, like (∞ - μ) / σ, stays so when anything moves. Its slopes count as 0.
- A slope of 0 before an edge gives 0: the operand rests there, as a sum of squares does.
- A slope of 0 after an edge gives 0 only if it would be 0 beside the edge too. Otherwise the product has a limit that
  these two numbers do not tell, as in cos(sqrt(a)) or exp(log(a)) at 0, and it is NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import sympy

from ...ir import STATE, Equations, Node, Role, constant, constant_value, reachable, topological_order
from ...ir.operations import arrays, elementwise, product
from ...ir.operations.elementwise import Elementwise, divide, maximum, minimum, multiply, power
from ...ir.operations.logarithms import weighted_exp
from ..analysis.signs import is_positive
from .infinities import Infinities

_SUMS = (*elementwise.SUMS, elementwise.where)


def carries_derivative(node: Node, position: int) -> bool:
    return node.op.passes_derivative(position)


class SingularPoints:
    """For the `active` nodes of some equations, given that the `losses` are finite."""

    #: Whether forward mode masks a product only where it is not finite, so that it can be differentiated again.
    keeps_slopes_of_zeros = False

    def __init__(self, equations: Equations, active: set[Node], losses: Iterable[Node]) -> None:
        self._equations, self._infinities = equations, Infinities(equations, losses)
        self._varies: dict[Node, bool] = {}
        candidates = [node for node in equations.order() if node in active and isinstance(node.op, Elementwise)]
        #: The values that can be infinite without harm, and whose slopes can then be infinite too.
        self.infinite = {node for node in candidates if node in self._infinities.absorbed and node.op not in _SUMS}
        #: Each node that can be at an edge, with the operand that is then at rest or not.
        self.edges = {node: x for node in candidates if (x := self._edge_operand(node)) in active and x}
        #: The maxima and minima that hold an operand at its edge, like `Max(s, 0)` under a root, each with its
        #: bound. At a tie the bound wins: half of an infinite slope would spoil a distance of 0.
        self.clamps = dict(pair for node, x in self.edges.items() for pair in _clamps(node, x))

    @functools.cached_property
    def before_edges(self) -> set[Node]:
        """The nodes whose cotangent may not be finite."""
        masked = [node for node in self._equations.order() if node.op is elementwise.scale]
        # The factor of 0 in 0 log 0 has an infinite cotangent.
        factors = [x for node in masked if any(map(self._is_unbounded, node.operands)) for x in node.operands]
        return set(self._equations.order([*self.edges.values(), *factors]))

    @functools.cached_property
    def masked(self) -> set[Node]:
        """The factors of masked products."""
        return {x for node in self._equations.order() if node.op is elementwise.scale for x in node.operands}

    @functools.cached_property
    def before_indices(self) -> set[Node]:
        """The nodes of which some entries may not be read."""
        picks = filter(arrays.leaves_out, self._equations.order())
        return set(self._equations.order(node.operands[0] for node in picks))

    @functools.cached_property
    def after_edges(self) -> set[Node]:
        """The nodes whose tangent may not be finite."""
        return self._equations.dependents(filter(self.is_open, self.edges), carries_derivative)

    @functools.cached_property
    def vanishing_products(self) -> set[Node]:
        """The matrix products that can put an operand at its edge by being 0."""
        operands = [self.edges[node] for node in self.edges if self.is_open(node)]
        found = reachable(operands, lambda x: x.operands if x.op.linear or x.op in elementwise.ARITHMETIC else ())
        return {node for node in found if node.op is product}

    def is_open(self, node: Node) -> bool:
        """Whether it can be at an edge while its operand moves."""
        return node in self.edges and (self.edges[node] not in self.clamps or len(_bounds(node)) > 1)

    def stays_zero(self, slope: Node) -> bool:
        """Whether a slope that is 0 at an edge is 0 beside it too, or vanishes faster than a root does."""
        return slope in self._only_under_roots or not self.varies(slope)

    @functools.cached_property
    def _only_under_roots(self) -> set[Node]:
        return set(self.edges.values()) - {x for node, x in self.edges.items() if node.op is not elementwise.sqrt}

    @functools.cached_property
    def _after_infinities(self) -> set[Node]:
        return self._equations.readers(self._infinities.absorbed)

    def varies(self, root: Node) -> bool:
        """Whether it changes with a node at an edge. An adjoint state may."""
        for node in topological_order([root], known=self._varies):
            carried = (x for k, x in enumerate(node.operands) if carries_derivative(node, k))
            is_carry = node.op is STATE and node.leaf.role is Role.CARRY
            self._varies[node] = is_carry or node in self.after_edges or any(map(self._varies.get, carried))
        return self._varies[root]

    def _is_unbounded(self, factor: Node) -> bool:
        return factor.op is not weighted_exp and self._infinities.has_source(factor)

    def _edge_operand(self, node: Node) -> Node | None:
        op = node.op
        assert isinstance(op, Elementwise)
        if op.edge is None or not (op.can_be_singular(node) or node in self.infinite):
            return None
        x = node.operands[op is divide]
        if op is power and (exponent := constant_value(node.operands[1])) is not None and (exponent - 1).is_positive:
            return None
        if op in (elementwise.sqrt, power, divide):
            # An exponential is positive only until its operand is infinite.
            is_above = is_positive(x) and x not in self._after_infinities
            if is_above or x in self._infinities.nonzero:
                return None
        return x


def _bounds(node: Node) -> list[sympy.Expr]:
    """The operands at which it has a root."""
    facts = node.op.facts
    return facts.ends if facts and facts.root is not None else [0] if node.op is power else []


def _clamps(node: Node, x: Node) -> Iterable[tuple[Node, Node]]:
    """The clamps that `x` is made of, by views and by factors."""
    bounds = _bounds(node)
    opened = (maximum, minimum, arrays.gather, *((multiply, divide) if 0 in bounds else ()))
    for part in reachable([x], lambda part: part.operands if part.op in opened else ()):
        if part.op in (maximum, minimum):
            yield from ((part, bound) for bound in part.operands if constant_value(bound) in bounds)
        if part.op is elementwise.relu and 0 in bounds:
            yield part, constant(0)


def clamped(node: Node, bound: Node, incoming: Node) -> Node:
    """`incoming`, where the clamp `node` lets its other operand through."""
    is_held = elementwise.equal(node, bound)
    return arrays.broadcast(elementwise.where(is_held, 0, incoming), node.shape)
