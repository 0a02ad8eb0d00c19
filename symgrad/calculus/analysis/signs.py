"""What the form of an expression shows about its sign."""

from __future__ import annotations

from ...ir.equations import topological_order
from ...ir.graph import Node, constant_value
from ...ir.operations import arrays, elementwise, linalg
from ...ir.operations.products import product
from ...ir.shapes import Shape

UNKNOWN, NONNEGATIVE, POSITIVE = range(3)
_ALWAYS = {
    **dict.fromkeys([elementwise.exp, elementwise.softplus, elementwise.sigmoid, elementwise.cosh], POSITIVE),
    **dict.fromkeys([elementwise.absolute, elementwise.relu, elementwise.sqrt], NONNEGATIVE),
}


def signs_under(root: Node) -> dict[Node, int]:
    """For all that `root` reads, operands first."""
    signs: dict[Node, int] = {}
    for node in topological_order([root]):
        signs[node] = _sign(node, [signs[operand] for operand in node.operands])
    return signs


def sign_of(root: Node) -> int:
    return signs_under(root)[root]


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
    return operands[0] if op is arrays.gather or op is arrays.sum_of else UNKNOWN


def is_nonnegative(node: Node) -> bool:
    return sign_of(node) >= NONNEGATIVE


def is_positive(node: Node) -> bool:
    return sign_of(node) == POSITIVE


def is_semidefinite(node: Node, shape: Shape) -> bool:
    """Whether it is a Gram matrix of this shape, a diagonal with no negative entry, or such a matrix scaled."""
    op, operands = node.op, node.operands
    if node.shape != shape:
        return False
    if op is product:
        of_a, of_b, of_result = node.attributes
        return operands[0] is operands[1] and of_result == "ij" and "j" not in of_a and of_a.replace("i", "j") == of_b
    if op is elementwise.where:
        return node is linalg.eye(shape[0]) or (is_nonnegative(operands[1]) and node is linalg.diag(operands[1]))
    orders = {elementwise.multiply: (operands, operands[::-1]), elementwise.divide: (operands,)}.get(op, ())  # type: ignore[call-overload]
    return any(not scale.rank and is_nonnegative(scale) and is_semidefinite(matrix, shape) for matrix, scale in orders)
