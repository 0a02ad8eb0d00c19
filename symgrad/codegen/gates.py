"""Finds the work that a point needs only if a condition holds, so that kernels can skip it.

It lies between two choices by one condition of the point: `where(c, f(where(c, x, 0)), y)`.
"""

from __future__ import annotations

from collections import defaultdict

from ..ir import Equations, Level, Node, constant
from ..ir.operations import Fold
from ..ir.operations.elementwise import where


def condition_of(node: Node) -> Node | None:
    """That of a choice between arrays, which is the same for all their entries."""
    is_choice = node.op is where and node.rank > 0 and node.operands[0].level is node.level is not Level.CALL
    return node.operands[0] if is_choice and not node.operands[0].shape else None


def gates_of(equations: Equations) -> dict[Node, Node]:
    """Each array that is needed only under a condition, with that condition."""
    order, after = equations.order(), dict[Node, Node]()
    for node in order:
        own, inherited = condition_of(node), [after[x] for x in node.operands if x in after]
        if inherited and own not in inherited and not isinstance(node.op, Fold):
            after[node] = inherited[0]
        elif own and not inherited and node.operands[2] is constant(0):
            after[node] = own
    if not after:
        return {}
    users = defaultdict[Node, list[Node | None]](list)
    for node in order:
        for origin in equations.origins(node):
            users[origin].append(node)
    for node in equations.results.values():
        users[node].append(None)
    gates: dict[Node, Node] = {}
    for node, condition in reversed(after.items()):
        ends = [
            user for user in users[node] if user and condition_of(user) is condition and user.operands[2] is not node
        ]
        if node.rank and all(user in ends or (user and gates.get(user) is condition) for user in users[node]):
            gates[node] = condition
    # A branch costs more than it saves, unless it skips work on a matrix.
    worthwhile = {condition for node, condition in gates.items() if node.rank > 1}
    return {node: condition for node, condition in gates.items() if condition in worthwhile}
