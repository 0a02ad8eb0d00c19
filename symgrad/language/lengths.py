"""`sg.steps` and `clock.steps` are values. Where a length is wanted, they and their arithmetic stand for one."""

from __future__ import annotations

from typing import Any

import sympy

from ..errors import ModelError
from ..ir import Node, Shape, constant_value, topological_order
from ..ir.lengths import own_steps
from ..ir.operations.elementwise import Elementwise
from ..ir.operations.integers import nonzero
from ..ir.operations.timeline import step_count
from ..ir.shapes import as_shape, is_size
from ..spellings import CAUSAL


def as_lengths(thing: Any) -> Any:
    """An argument, or a list or slice of them, with each value that is a formula in steps written as a length."""
    if isinstance(thing, slice):
        return slice(as_lengths(thing.start), as_lengths(thing.stop), thing.step)
    if type(thing) in (list, tuple):
        return type(thing)(map(as_lengths, thing))
    if not isinstance(node := getattr(thing, "node", None), Node):
        return thing
    if node.level.clock and node.dtype.is_integer and not node.rank:
        raise ModelError(
            "this length varies in time, and a value has one shape at all steps",
            f"{CAUSAL}; for a window of fixed length, index with `start + sg.arange(length)`",
        )
    length = _formula(node)
    return length if is_size(length) else thing


def shape_given(dimensions: Any) -> Shape:
    return as_shape(as_lengths(dimensions))


def _formula(root: Node) -> sympy.Expr | None:
    found: dict[Node, sympy.Expr] = {}
    for node in topological_order([root]):
        operands = [found[operand] for operand in node.operands]
        if node.op is step_count:
            found[node] = own_steps(*node.attributes)
        elif (value := constant_value(node)) is not None:
            found[node] = value
        elif node.op is nonzero:
            (found[node],) = operands
        elif isinstance(node.op, Elementwise) and not node.op.conditions:
            found[node] = node.op.definition.xreplace(dict(zip(node.op.arguments, operands, strict=True)))
        else:
            return None
    return found[root]
