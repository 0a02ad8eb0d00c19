"""Replaces each operation that has no kernel of its own by the form in which it is computed."""

from __future__ import annotations

import functools

from ..ir import Equations, Node


def expand(equations: Equations) -> Equations:
    @functools.cache
    def expanded(node: Node) -> Node:
        form = node.op.expansion(node)
        if form is None:
            return node
        new: dict[Node, Node] = {operand: operand for operand in node.operands}

        def rebuilt(part: Node) -> Node:
            if part not in new:
                new[part] = expanded(part.op.build([rebuilt(operand) for operand in part.operands], part.attributes))
            return new[part]

        return rebuilt(form)

    return equations.rewrite(expanded)
