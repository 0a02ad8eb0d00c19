"""Replaces each operation that has no kernel of its own by the form in which it is computed."""

from __future__ import annotations

import functools

from ..ir import Equations, Node, topological_order
from ..ir.operations.norms import without_overflow
from .factoring import factored


def expand(equations: Equations) -> Equations:
    @functools.cache
    def expanded(node: Node) -> Node:
        form = node.op.expansion(node)
        if form is None:
            return node
        new = {operand: operand for operand in node.operands}
        for part in topological_order([form], known=node.operands):
            new[part] = expanded(part.op.build([new[operand] for operand in part.operands], part.attributes))
        return new[form]

    return factored(equations.rewrite(without_overflow).rewrite(expanded))
