"""Marks the costly values that an example's samples share, such as an encoder's, so that kernels compute them once."""

from __future__ import annotations

import sympy

from ..ir import INPUT, DType, Equations, Level, Node, Role
from ..ir.operations import product
from ..ir.operations.opaque import Opaque
from ..ir.operations.pools import differing, for_each_example, has_pools, is_pool

#: A product of so few entries costs less in each sample than another kernel does in each call.
_FEW_ENTRIES = 64


def _is_costly(node: Node) -> bool:
    sizes = (sympy.Mul(*operand.shape) for operand in node.operands)
    is_large = any(not size.is_Integer or size > _FEW_ENTRIES for size in sizes)
    return (node.op is product or isinstance(node.op, Opaque)) and node.level is not Level.CALL and is_large


def with_shared_work(equations: Equations) -> Equations:
    """Only a model that reduces over samples is marked, as it runs in several kernels in any case."""
    if not has_pools(equations):
        return equations
    noises = (x for x in equations.order() if x.op is INPUT and x.leaf.role in (Role.NOISE, Role.MASK))
    varying = differing(equations, noises)
    costly = [node for node in equations.order() if node not in varying and _is_costly(node)]
    shared = equations.dependents(costly, lambda node, _: node not in varying and not is_pool(node)) - varying
    return with_marks(equations, shared, varying)


def with_marks(equations: Equations, shared: set[Node], varying: set[Node]) -> Equations:
    """With `for_each_example` wherever a `varying` value reads a `shared` one."""

    def marked(node: Node, operands: list[Node]) -> Node | None:
        if node not in varying or shared.isdisjoint(node.operands):
            return None
        is_marked = [old in shared and old.dtype is DType.REAL for old in node.operands]
        return node.op.build(
            [for_each_example(x) if own else x for x, own in zip(operands, is_marked, strict=True)], node.attributes
        )

    return equations.rebuild(marked)
