"""Finds the terms of a sum over steps that are a rate times `dt`. A scheme integrates those along the path."""

from __future__ import annotations

from collections.abc import Container

from ..equations import Equations, reachable, topological_order
from ..graph import Node
from ..types import Level
from . import elementwise
from .arrays import concat, gather, scatter, sum_of, zeros
from .draws import is_draw
from .increments import ADVANCE, INTEGRAL, Order, orders_in
from .running import cumsum
from .timeline import DT, TIME, total


def addends(node: Node) -> list[Node]:
    """The operands that a per-step value is a weighted sum of."""
    per_step = [operand for operand in node.operands if operand.level.clock]
    if not node.level.clock:
        return []
    if node.op in (elementwise.add, elementwise.subtract, elementwise.negative, sum_of, cumsum, concat):
        return list(node.operands)
    if node.op is elementwise.where:
        return [branch for branch in node.operands[1:] if branch in per_step]
    if node.op is gather and node.operands[0] not in per_step:
        return []  # Each step picks its own entries, as a `where` does.
    if node.op in (gather, scatter) or (node.op is elementwise.divide and per_step == [node.operands[0]]):
        return [node.operands[0]]
    return per_step if node.op is elementwise.multiply and len(per_step) == 1 else []


def rest_and_integral(term: Node, flowing: Container[Node]) -> tuple[Node | None, Node | None]:
    """Two parts that add up to `term`, of which the second is a rate times `dt`. None stands for 0.

    A rate is among the `flowing`, which change within a step. What reads the `.next` of a state with a `.d` belongs to
    the step's end, and is none.
    """
    orders = orders_in(term)
    ending = {node for node in orders if node.op is ADVANCE}
    for node in orders:
        if node.level.clock and not ending.isdisjoint(node.operands):
            ending.add(node)
    rates = {node for node, order in orders.items() if order is Order.LINEAR and node in flowing} - ending
    terms = set(reachable([term], lambda node: () if node in rates else _weighted(node, ending)))
    parts: dict[Node, tuple[Node | None, Node | None]] = {}
    for node in filter(terms.__contains__, topological_order([term])):
        summed = [] if node in rates else _weighted(node, ending)
        if not any(parts[x][1] for x in summed):
            parts[node] = (None, node) if node in rates else (node, None)
            continue
        rest, integral = (_part_of(node, {x: parts[x][side] for x in summed}) for side in (0, 1))
        parts[node] = rest, integral
    return parts[term]


def _weighted(node: Node, ending: set[Node]) -> list[Node]:
    """Its addends, unless the step's end chooses among them."""
    summed = list(node.operands[1:]) if node.op is elementwise.where and node.level.clock else addends(node)
    return [] if any(x in ending for x in node.operands if x not in summed) else summed


def _part_of(node: Node, parts: dict[Node, Node | None]) -> Node | None:
    if not any(parts.values()):
        return None
    operands = [parts[x] or zeros(x.shape) if x in parts else x for x in node.operands]
    return node.op.build(operands, node.attributes)


def _flowing(term: Node, sources: set[Node]) -> set[Node]:
    found = set(sources)
    for node in topological_order([term]):
        if node.level.clock and not is_draw(node) and not found.isdisjoint(node.operands):
            found.add(node)
    return found


def with_integrals(equations: Equations) -> Equations:
    """Each term of the loss and of a sum over time is its rest, plus an `INTEGRAL`."""
    sources = {TIME, *(node.operands[0] for node in equations.order() if node.op is ADVANCE)}

    def marked(term: Node) -> Node:
        rest, integral = rest_and_integral(term, _flowing(term, sources)) if term.level is Level.STEP else (term, None)
        if not integral:
            return term
        return elementwise.add(rest, INTEGRAL.build([integral])) if rest else INTEGRAL.build([integral])

    def summing(node: Node) -> Node | None:
        return total.build([marked(node.operands[0])], node.attributes) if node.op is total else None

    if DT not in equations.order():
        return equations
    equations = equations.rewrite(summing)
    return equations.with_result("loss", marked(loss)) if (loss := equations.results.get("loss")) else equations


def has_flow(equations: Equations) -> bool:
    """Whether something moves within a step."""
    return any(node.op in (ADVANCE, INTEGRAL) for node in with_integrals(equations).order())
