"""Regroups the sums and products in a scan, so that what does not wait for its states is done for all steps at once."""

from __future__ import annotations

import functools

from ..language.elementwise import Elementwise, add, multiply
from ..language.equations import Equations
from ..language.graph import Node
from ..language.products import product
from .schedule import Program


def regrouped(program: Program) -> Equations:
    """Only rounding that the user did not choose changes: in a backward scan, and in a sum with a matrix product."""
    uses, stage_of = program.uses(), program.stage_of
    #: For each sum or product in a scan, all its terms or factors, each as it was and as it is now.
    terms: dict[Node, list[tuple[Node, Node]]] = {}

    def dissolves(operand: Node, node: Node) -> bool:
        is_private = len(uses[operand]) == 1 and (stage_of[node].is_backward or operand not in program.equations.names)
        return is_private and operand.op is node.op and stage_of[operand] == stage_of[node]

    def replacement(node: Node, operands: list[Node]) -> Node:
        op = node.op
        if isinstance(op, Elementwise) and op in (add, multiply) and (stage := stage_of[node]).is_scan:
            terms[node] = []
            for old, new in zip(node.operands, operands, strict=True):
                terms[node] += terms[old] if dissolves(old, node) else [(old, new)]
            inside = [new for old, new in terms[node] if stage_of.get(old) == stage]
            outside = [new for old, new in terms[node] if stage_of.get(old) != stage]
            has_product = op is add and any(old.op is product for old, _ in terms[node])
            if len(outside) > 1 and (stage.is_backward or has_product):
                return op(functools.reduce(op, inside), functools.reduce(op, outside))
        return op.build(operands, node.attributes)

    return program.equations.rebuild(replacement)
