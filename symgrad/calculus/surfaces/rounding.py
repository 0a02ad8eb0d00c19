"""How far rounding can move a value, so that a test of it needs no units."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

from ...ir import DType, Node, between, topological_order
from ...ir.operations import product
from ...ir.operations.elementwise import Elementwise, absolute, add
from ..derivatives.forward import propagate


def magnitude(root: Node, x: Node, of_x: Node) -> Node:
    """A running bound on the error of `root`, in units of rounding, where `of_x` is that of `x`.

    Each operation passes on its operands' errors without their signs, and adds its own.
    """
    errors, moving = {x: of_x}, between(x, root)
    for node in topological_order([root]):
        if node not in moving or node.dtype is not DType.REAL:
            continue
        if node.op.linear:
            sizes = (errors.get(y) or absolute(y) for y in node.operands)
            parts = [size if node.op.passes_derivative(k) else node.operands[k] for k, size in enumerate(sizes)]
            errors[node] = node.op.build(parts, node.attributes)
        else:
            errors[node] = functools.reduce(add, _shares(node, errors), absolute(node))
    return errors.get(root) or absolute(root)


def _shares(node: Node, errors: Mapping[Node, Node]) -> Iterator[Node]:
    if node.op is product:
        for k in (k for k, factor in enumerate(node.operands) if factor in errors):
            factors = [errors[y] if place == k else absolute(y) for place, y in enumerate(node.operands)]
            yield product.build(factors, node.attributes)
        return
    for operand in filter(errors.__contains__, dict.fromkeys(node.operands)):
        # The errors of a matrix's entries may cancel in one direction, but seldom along the matrix itself too.
        for direction in [errors[operand]] if isinstance(node.op, Elementwise) else [errors[operand], operand]:
            if share := propagate([node], {operand: direction}).get(node):
                yield absolute(share)
