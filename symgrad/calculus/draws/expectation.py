"""Takes an expectation through all that is linear, down to the parts that need a closed form or a rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ...errors import ModelError
from ...ir import Equations, Node, Specification, substituted, topological_order
from ...ir.operations import Fold, elementwise, product, surrogate
from ...ir.operations.arrays import zeros
from ...ir.operations.elementwise import add
from ...ir.operations.linalg import solve
from .covariances import Covariances, Unstructured
from .gaussians import gaussian_of


class Intractable(Exception):
    """The expectation of `node` is out of reach, for this `reason`."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(node, reason)
        self.node, self.reason = node, reason


class Expectation:
    """Over some draws, which feed no draw and no state, given all else. A subclass takes the parts that bend.

    Results are written in terms of the draws, which there stand for their means.
    """

    estimator: str
    #: What the loss must be.
    need: str

    def __init__(self, draws: Sequence[Node]) -> None:
        self.draws, self.covariances = draws, [Covariances(draw) for draw in draws]
        self._read: dict[Node, frozenset[Node]] = {draw: frozenset([draw]) for draw in draws}
        self._affine = set(draws)
        self._means: dict[Node, Node] = {}

    def of_bend(self, node: Node) -> Node:
        raise NotImplementedError

    def draws_in(self, root: Node) -> frozenset[Node]:
        for node in () if root in self._read else topological_order([root]):
            if node not in self._read:
                self._read[node] = frozenset().union(*(self._read[operand] for operand in node.operands))
                random = [operand for operand in node.operands if self._read[operand]]
                is_joint = len(random) == 1 or node.op not in (elementwise.multiply, product)
                if is_joint and not isinstance(node.op, Fold) and self._affine.issuperset(random):
                    self._affine |= {node} if random and self.is_linear(node) else set()
        return self._read[root]

    def is_affine(self, node: Node) -> bool:
        """Whether it depends on the draws, and is affine in all of them together."""
        return bool(self.draws_in(node)) and node in self._affine

    def is_linear(self, node: Node) -> bool:
        """Whether the expectation of `node` is the same operation on the expectations of its operands."""
        op, read = node.op, [self._read[operand] for operand in node.operands]
        if op in (elementwise.multiply, elementwise.scale, product):
            return not read[0] & read[1] and not (op is elementwise.scale and read[0] and read[1])
        if op in (elementwise.divide, elementwise.where, solve):
            return not read[op is elementwise.divide]
        if any(own and not op.passes_derivative(k) for k, own in enumerate(read)):
            return False
        return op.linear or op in (elementwise.add, elementwise.subtract, elementwise.negative)

    def of(self, root: Node) -> Node:
        """That of a surrogate has the mean of its value, with the slopes of the mean of `like`. It is no polynomial."""
        pending = [root]
        while pending:
            node = pending.pop()
            if node in self._means:
                continue
            if not self.draws_in(node) or self.is_affine(node):
                self._means[node] = node
            elif not self.is_linear(node) and node.op is not surrogate:
                self._means[node] = self.of_bend(node)
            elif missing := [operand for operand in node.operands if operand not in self._means]:
                pending += [node, *missing]
            else:
                self._means[node] = self.joined(node, [self._means[operand] for operand in node.operands])
        return self._means[root]

    def joined(self, node: Node, means: list[Node]) -> Node:
        return node.op.build(means, node.attributes)

    def covariance(self, a: Node, b: Node) -> Node:
        """Of two affine values, entry by entry."""
        try:
            parts = [part for covariances in self.covariances if (part := covariances.between(a, b))]
        except Unstructured:
            raise Intractable(a, "mixes the entries of a draw in a way whose covariance is not known") from None
        return functools.reduce(add, parts) if parts else zeros(())

    def applied(self, model: Specification) -> Equations:
        """The model's equations, with the draws integrated out of its loss."""
        equations = model.equations
        try:
            mean = self.of(equations.results["loss"])
        except Intractable as fault:
            names = " and ".join(f"`{draw.leaf.name}`" for draw in self.draws if draw in self.draws_in(fault.node))
            raise ModelError(
                f'"{self.estimator}" needs the loss, as a function of {names}, to be {self.need}, and the '
                f"`{fault.node.op.name}` here {fault.reason}",
                'use the estimator "auto"' + (' or "quadrature"' if self.estimator == "exact" else ""),
                equations.source_of(fault.node, model.declared_at["loss"]),
            ) from None
        return equations.with_result("loss", substituted(mean, {draw: gaussian_of(draw).mean for draw in self.draws}))
