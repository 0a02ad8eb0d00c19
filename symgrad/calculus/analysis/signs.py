"""What the form of an expression shows about its sign, in floating point too."""

from __future__ import annotations

import weakref

from ...ir import Equations, Node, Shape, constant
from ...ir.operations import Fold, elementwise, matrices, product
from ...ir.operations.softmax import softmax
from .ranges import ANYTHING, NONNEGATIVE, POSITIVE, Range, Ranges


class _Signs(Ranges):
    """Each range is widened to its sign, since a difference such as 1 - tanh(x) can round to 0."""

    def __init__(self) -> None:
        super().__init__(Equations({}))
        self.known = weakref.WeakKeyDictionary()

    def _range(self, node: Node, operands: list[Range]) -> Range:
        own = super()._range(node, operands)
        if node.op is constant:
            return own
        # A mask makes a softmax 0, and an example with no steps does so to a fold.
        can_vanish = own.holds(0) or node.op is softmax or isinstance(node.op, Fold)
        return ANYTHING if own.low < 0 else NONNEGATIVE if can_vanish else POSITIVE


_signs = _Signs()


def is_nonnegative(node: Node) -> bool:
    return _signs.of(node).sign > 0


def is_positive(node: Node) -> bool:
    return is_nonnegative(node) and not _signs.of(node).holds(0)


def is_semidefinite(node: Node, shape: Shape) -> bool:
    """Whether it is a Gram matrix of this shape, a diagonal with no negative entry, or such a matrix scaled.

    It may be a stack of them, or stand for each in a stack.
    """
    op, operands = node.op, node.operands
    if node.shape[-2:] != shape[-2:]:
        return False
    if op is product:
        return matrices.is_gram(node)
    if op is elementwise.where:
        chosen = operands[1]
        return node is matrices.eye(shape[-1]) or (is_nonnegative(chosen) and node is matrices.only_diagonal(chosen))
    orders = {elementwise.multiply: (operands, operands[::-1]), elementwise.divide: (operands,)}.get(op, ())  # type: ignore[call-overload]
    return any(not scale.rank and is_nonnegative(scale) and is_semidefinite(matrix, shape) for matrix, scale in orders)
