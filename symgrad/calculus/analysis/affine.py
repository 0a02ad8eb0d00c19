"""Whether one step of some states is an affine function of those states."""

from __future__ import annotations

import functools
from collections.abc import Collection

import sympy

from ...ir import DType, Node
from ...ir.operations import product
from ...ir.operations.elementwise import Elementwise

#: Its matrix is the same at every step, or it is not.
CONSTANT, VARYING = "constant", "varying"


def affine_step(states: Collection[Node], order: list[Node]) -> str | None:
    """CONSTANT, VARYING, or None if it is not shown to be affine. `order` has the nodes that the step computes."""
    moving, kind = set(states), CONSTANT
    for node in order:
        if not (places := tuple(k for k, operand in enumerate(node.operands) if operand in moving)):
            continue
        if node.dtype is not DType.REAL or (factors := _factors_of(node, places)) is None:
            return None
        moving.add(node)
        kind = VARYING if any(node.operands[k].level.clock for k in factors) else kind
    return kind


def _factors_of(node: Node, moving: tuple[int, ...]) -> tuple[int, ...] | None:
    """The operands that its slopes in the `moving` ones depend on, or None if a moving one is among them."""
    if isinstance(node.op, Elementwise):
        return _elementwise_factors(node.op, moving)
    if node.op is product:
        return (1 - moving[0],) if len(moving) == 1 else None
    return tuple(k for k, x in enumerate(node.operands) if x.dtype is not DType.REAL) if node.op.linear else None


@functools.cache
def _elementwise_factors(op: Elementwise, moving: tuple[int, ...]) -> tuple[int, ...] | None:
    """From its definition, since a surrogate's slopes are not those of its value."""
    if len(op.arguments) <= max(moving) or not isinstance(op.definition, sympy.Expr):
        return None
    variables = [op.arguments[k] for k in moving]
    slopes = [sympy.diff(op.definition, variable) for variable in variables]
    # A jump has slopes of 0, and shows in what they leave over.
    rest = sympy.piecewise_fold(op.definition - sum(slope * x for slope, x in zip(slopes, variables, strict=True)))
    if any(part.has(*variables) for part in (*slopes, rest)):
        return None
    return tuple(k for k, symbol in enumerate(op.arguments) if any(slope.has(symbol) for slope in slopes))
