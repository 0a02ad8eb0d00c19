"""Decides which values NumPy computes straight into an array that already exists."""

from __future__ import annotations

from typing import NamedTuple

from ..language.arrays import concat
from ..language.elementwise import Elementwise, add, is_condition, multiply, subtract
from ..language.graph import STATE, Level, Node
from ..language.products import product
from .preparation import is_outer
from .schedule import Program, Stage

Uses = dict[Node, list[tuple[Node | str, Stage]]]


class ScanPlaces(NamedTuple):
    """Where the values of a scan lie. Those not named here are temporaries of one step."""

    #: The values that a later stage reads.
    kept: set[Node]
    #: For a state, the value that is computed into the next place on its path. Other states get a copy.
    leaving: dict[Node, Node]
    #: The values with a history, each with the concatenation whose history it is a part of, if any.
    histories: dict[Node, Node | None]


def scan_places(program: Program, uses: Uses, nodes: list[Node]) -> ScanPlaces:
    stage = program.stage_of[nodes[0]]
    places = ScanPlaces({node for node in nodes if any(used_in != stage for _, used_in in uses[node])}, {}, {})
    unplaced = {node for node in nodes if node.op is not STATE}
    for state in (node for node in nodes if node.op is STATE):
        value = program.equations.recurrences[state].next
        if value in unplaced and value.shape == state.shape and not is_condition(value):
            places.leaving[state] = value
            unplaced.remove(value)
    for node in reversed(nodes):
        if node in unplaced and node in places.kept:
            places.histories[node] = None
            unplaced.remove(node)
        parts = node.operands
        if node.op is concat and node in places.histories and len(unplaced.intersection(parts)) == len(parts):
            places.histories.update(dict.fromkeys(parts, node))
            unplaced.difference_update(parts)
    return places


def spent_operand(program: Program, uses: Uses, node: Node) -> Node | None:
    """An array over all steps that only `node` reads, in its scan, and that can therefore become its history."""
    for x in node.operands if isinstance(node.op, Elementwise) and not is_condition(node) else ():
        is_fresh = isinstance(x.op, Elementwise) and x.level is Level.STEP and not program.stage_of[x].is_scan
        if is_fresh and len(uses[x]) == 1 and x.shape == node.shape and not is_condition(x):
            return x
    return None


def overwritten(program: Program, uses: Uses) -> dict[Node, Node]:
    """Products over all steps that nothing else reads, each with the operation that may update it in place."""
    found: dict[Node, Node] = {}
    updates: set[Node] = set()
    for node in program.order:
        if node.op in (add, subtract, multiply) and node.level is Level.STEP and not program.stage_of[node].is_scan:
            x = node.operands[0]
            is_fresh = x in updates or (x.op is product and not is_outer(x))
            is_private = len(uses[x]) == 1 and x not in program.equations.names
            if is_fresh and is_private and x.shape == node.shape and program.stage_of[x] == program.stage_of[node]:
                found[x] = node
                updates.add(node)
    return found
