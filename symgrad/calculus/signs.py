"""What the form of an expression shows about its sign."""

from __future__ import annotations

from collections.abc import Callable

from ..language import arrays, elementwise
from ..language.equations import topological_order
from ..language.graph import Node, constant_value

UNKNOWN, NONNEGATIVE, POSITIVE = range(3)
_ALWAYS = {
    **dict.fromkeys([elementwise.exp, elementwise.softplus, elementwise.sigmoid, elementwise.cosh], POSITIVE),
    **dict.fromkeys([elementwise.absolute, elementwise.relu, elementwise.sqrt], NONNEGATIVE),
}


def sign_of(root: Node, is_generic: Callable[[Node], bool] = lambda node: False) -> int:
    """A value that `is_generic` is taken not to be exactly 0."""
    signs: dict[Node, int] = {}
    for node in topological_order([root]):
        sign = _sign(node, [signs[operand] for operand in node.operands])
        signs[node] = POSITIVE if sign and is_generic(node) else sign
    return signs[root]


def _sign(node: Node, operands: list[int]) -> int:
    op, value = node.op, constant_value(node)
    if value is not None:
        return POSITIVE if value.is_positive else NONNEGATIVE if value.is_nonnegative else UNKNOWN
    if op in _ALWAYS:
        return max(_ALWAYS[op], *operands)  # type: ignore[index]
    if op is elementwise.add:
        return max(operands) if all(operands) else UNKNOWN
    if op in (elementwise.multiply, elementwise.divide):
        return max(min(operands), int(node.operands[0] is node.operands[1]))
    if op is elementwise.power:
        exponent = constant_value(node.operands[1])
        return max(operands[0], int(exponent is not None and exponent.is_even is True))
    if op is elementwise.maximum:
        return max(operands)
    return operands[0] if isinstance(op, arrays.View) or op is arrays.sum_of else UNKNOWN


def is_nonnegative(node: Node) -> bool:
    return sign_of(node) >= NONNEGATIVE


def is_positive(node: Node) -> bool:
    return sign_of(node) == POSITIVE
