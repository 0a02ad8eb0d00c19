"""What the form of an expression shows about its sign and its range."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..language import arrays, elementwise
from ..language.equations import topological_order
from ..language.graph import Node, Operation, constant_value

UNKNOWN, NONNEGATIVE, POSITIVE = range(3)
_ALWAYS = {
    **dict.fromkeys([elementwise.exp, elementwise.softplus, elementwise.sigmoid, elementwise.cosh], POSITIVE),
    **dict.fromkeys([elementwise.absolute, elementwise.relu, elementwise.sqrt], NONNEGATIVE),
}
#: An end that a function never reaches is moved in by a little.
_NEAR = 2.0**-40
_RANGES: dict[Operation, tuple[float, float]] = {
    **dict.fromkeys([elementwise.sin, elementwise.cos], (-1, 1)),
    **dict.fromkeys([elementwise.tanh, elementwise.erf], (_NEAR - 1, 1 - _NEAR)),
    elementwise.sigmoid: (_NEAR, 1 - _NEAR),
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


def bounds_of(root: Node) -> tuple[float, float]:
    """An interval that holds every entry."""
    bounds: dict[Node, tuple[float, float]] = {}
    for node in topological_order([root]):
        bounds[node] = _bounds(node, [bounds[operand] for operand in node.operands])
    return bounds[root]


def _bounds(node: Node, operands: list[tuple[float, float]]) -> tuple[float, float]:
    op, value = node.op, constant_value(node)
    if value is not None and value.is_number and value.is_finite:
        return float(value), float(value)
    if isinstance(op, arrays.View):
        return operands[0]
    if op in _RANGES:
        return _RANGES[op]
    if op in elementwise.ARITHMETIC or (op is elementwise.power and constant_value(node.operands[1]) == 2):
        (a, b), (c, d) = operands[0], operands[-1]
        if op is elementwise.negative:
            return -b, -a
        if op in (elementwise.add, elementwise.subtract):
            return (a + c, b + d) if op is elementwise.add else (a - d, b - c)
        if op is elementwise.power:
            return 0, max(a * a, b * b)
        if op is elementwise.multiply and math.isfinite(a + b + c + d):
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
    return -math.inf, math.inf
