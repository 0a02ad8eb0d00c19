"""The covariance of two values, entry by entry, when both are taken to first order in one draw.

A Jacobian is kept as a sum of gains times bases. Elementwise operations change only the gains, so a sum of local
terms never meets a matrix, and the covariance of two bases is often a function of the parameters alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...ir import Node, constant, substituted, topological_order
from ...ir.operations import Fold, arrays, elementwise, linalg
from ...ir.operations.arrays import broadcast, gather, sum_of
from ...ir.operations.elementwise import Elementwise, add, equal, multiply, where
from ...ir.operations.products import aligned, matmul, product, summed_indices
from ...ir.shapes import size_of
from ..derivatives.forward import propagate
from ..derivatives.reverse import carries_derivative, within_a_step
from .gaussians import column, gaussian_of


class Unstructured(Exception):
    """The Jacobian of this node has no form that is known here."""


class Basis(NamedTuple):
    """A linear function of the draw.

    "picked": `node` has the positions of the entries that it picks. "rows": `node` is its gradient, or for a vector
    the gradient of each entry. "product": `node` is a product of a matrix draw with something else.
    """

    kind: str
    node: Node
    is_scalar: bool


Jacobian = dict[Basis, Node]


class Covariances:
    """`hold` is applied to all that comes from a Jacobian, so that only the law may keep its derivative."""

    def __init__(self, draw: Node, hold: Callable[[Node], Node] = lambda node: node) -> None:
        self.draw, self.law, self.hold = draw, gaussian_of(draw), hold
        self.whole = Basis("picked", _positions(draw), not draw.rank)
        #: For each picked basis, what makes its entries from any value that is shaped like the draw.
        self._pick: dict[Basis, Callable[[Node], Node]] = {self.whole: lambda x: x}
        self._jacobians: dict[Node, Jacobian | None] = {draw: {self.whole: constant(1)}}
        self._timed: set[Node] = set()

    def between(self, a: Node, b: Node) -> Node | None:
        """None if they are independent."""
        terms = [multiply(gain, covariance) for gain, covariance in self.terms(a, b)]
        return functools.reduce(add, terms) if terms else None

    def terms(self, a: Node, b: Node) -> Iterator[tuple[Node, Node]]:
        """Gains and covariances of bases, whose products add up to the covariance of `a` and `b`."""
        for first, gain in self._jacobian(a).items():
            for second, other in self._jacobian(b).items():
                yield multiply(gain, other), self._of_bases(first, second)

    def _jacobian(self, root: Node) -> Jacobian:
        for node in () if root in self._jacobians else topological_order([root]):
            if node not in self._jacobians:
                try:
                    self._jacobians[node] = self._derived(node)
                except Unstructured:
                    self._jacobians[node] = None
        if (jacobian := self._jacobians[root]) is None:
            raise Unstructured
        return jacobian

    def _derived(self, node: Node) -> Jacobian:
        operands = {x: self._jacobians[x] for k, x in enumerate(node.operands) if carries_derivative(node, k)}
        moving = {x: jacobian for x, jacobian in operands.items() if jacobian != {}}
        if moving and (isinstance(node.op, Fold) or self._timed.intersection(moving)):
            self._timed.add(node)
            raise Unstructured
        try:
            found: Jacobian = {}
            for operand in moving:
                for basis, gain in self._jacobian(operand).items():
                    for new, share in self._through(node, operand, basis, gain):
                        found[new] = add(found[new], share) if new in found else share
            return found
        except Unstructured:
            if node.rank:
                raise
        return {Basis("rows", within_a_step(node, self.draw)[self.draw], True): constant(1)}

    def _through(self, node: Node, operand: Node, basis: Basis, gain: Node) -> Iterator[tuple[Basis, Node]]:
        """What one term of an operand's Jacobian adds to that of `node`."""
        op, gain = node.op, broadcast(gain, operand.shape)
        if isinstance(op, Elementwise) or basis.is_scalar:
            yield basis, arrays.unstretched(propagate([node], {operand: gain})[node])
            return
        for position in (k for k, x in enumerate(node.operands) if x is operand):
            if basis.kind == "picked" and (op is gather or op is arrays.concat):
                yield self._moved(node, position, basis), _placed(node, position, gain)
            elif op is product and operand is self.draw and self.draw.rank == 2 and summed_indices(node):
                if self._jacobians[node.operands[1 - position]] != {} or not self.law.is_diagonal:
                    raise Unstructured
                yield Basis("product", node, False), constant(1)
            elif node.rank == operand.rank == self.draw.rank == 1:
                yield Basis("rows", self._rows_through(node, position, basis, gain), False), constant(1)
            else:
                raise Unstructured

    def _moved(self, node: Node, position: int, basis: Basis) -> Basis:
        pick, shape = self._pick[basis], node.operands[position].shape

        def moved(x: Node) -> Node:
            return _placed(node, position, broadcast(pick(x), shape))

        new = Basis("picked", moved(self.whole.node), not node.rank)
        self._pick.setdefault(new, moved)
        return new

    def _rows_through(self, node: Node, position: int, basis: Basis, gain: Node) -> Node:
        op, width = node.op, self.draw.shape
        if op is product:
            matrix = node.operands[1 - position]
            matrix = matrix if node.attributes[1 - position][-1] == "k" else arrays.transpose(matrix)
            if basis == self.whole and gain.shape == width:
                return multiply(matrix, gain)
            return matmul(multiply(matrix, gain), broadcast(self._rows(basis), gain.shape + width))
        rows = broadcast(multiply(column(gain), self._rows(basis)), gain.shape + width)
        if op is arrays.concat:
            return arrays.assemble(node.shape + width, 0, [(arrays.concat.start(node, position), rows)])
        if op is linalg.solve:
            return linalg.solve(node.operands[0], rows)
        if op is not gather:
            raise Unstructured
        return gather(rows, node.attributes[0].with_last_axis(*width), *node.operands[1:])

    def _rows(self, basis: Basis) -> Node:
        if basis.kind == "rows":
            return basis.node
        if basis.kind == "product" or basis.node.rank > (1 if self.draw.rank == 1 else 0):
            raise Unstructured
        return where(equal(column(basis.node), self.whole.node), 1, 0)

    def _of_bases(self, a: Basis, b: Basis) -> Node:
        law, hold = self.law, self.hold
        if a.kind == b.kind == "picked" and (a == b or law.is_diagonal):
            variances = self._pick[a](law.variances())
            return variances if a == b else where(equal(a.node, b.node), variances, 0)
        if a.kind == b.kind == "product":
            return self._of_products(a.node, b.node)
        for first, second in ((a, b), (b, a)):
            if first.kind == "rows" and first.is_scalar and second.kind == "picked":
                return self._pick[second](broadcast(law.times(hold(first.node)), self.draw.shape))
            if first.kind == second.kind == "picked" and first.node.shape[1:] == (1,) and second.node.rank == 1:
                # A column meets a vector, as in an outer product.
                rows = self._rows(first._replace(node=arrays.reshape(first.node, first.node.shape[:1])))
                return matmul(law.times(rows), arrays.transpose(hold(self._rows(second))))
        terms = multiply(hold(self._rows(a)), law.times(hold(self._rows(b))))
        return sum_of(terms, range(terms.rank - self.draw.rank, terms.rank))

    def _of_products(self, a: Node, b: Node) -> Node:
        """The entries of a matrix draw are independent, so only equal ones meet."""
        position = a.operands.index(self.draw)
        if (a.attributes, a.shape, position) != (b.attributes, b.shape, b.operands.index(self.draw)):
            raise Unstructured
        factors = [self.hold(multiply(a.operands[1 - position], b.operands[1 - position]))]
        factors.insert(position, self.law.variances())
        return product.build(factors, a.attributes)


def _positions(draw: Node) -> Node:
    """A different number for each entry."""
    return arrays.reshape(arrays.arange(size_of(draw.shape)), draw.shape) if draw.rank else constant(0)


def _placed(node: Node, position: int, x: Node) -> Node:
    """`x` where a view or a join puts one of its operands, and 0 elsewhere."""
    if node.op is arrays.concat:
        return arrays.assemble(node.shape, node.attributes[0], [(arrays.concat.start(node, position), x)])
    return node.op.build([x, *node.operands[1:]], node.attributes)


def with_plain_entries(node: Node) -> Node | None:
    """A form of `node` whose second derivatives are all those of elementwise operations."""
    if node.op is product and not summed_indices(node):
        return multiply(
            *(aligned(x, own, node.attributes[2]) for x, own in zip(node.operands, node.attributes, strict=False))
        )
    if isinstance(node.op, Elementwise) or not (form := node.op.expansion(node)):
        return None
    # The maximum in the softmax family cancels, so it needs no derivative.
    shifts = [x for x in topological_order([form]) if x.op.name == "max" and x.operands == node.operands]
    return substituted(form, {shift: elementwise.stop_gradient(shift) for shift in shifts})
