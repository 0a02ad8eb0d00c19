"""Decides which values NumPy computes straight into an array that already exists."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...ir import STATE, Level, Node
from ...ir.operations import product
from ...ir.operations.arrays import concat, view_of
from ...ir.operations.elementwise import Elementwise, is_condition
from ..schedule import Program, Stage
from ..storage import is_shared_product
from .expressions import is_in_floats, is_subscript, takes_out

Uses = dict[Node, list[tuple[Node | str, Stage]]]


class ScanPlaces(NamedTuple):
    """Where the values of a scan lie. Those not named here are temporaries of one step."""

    #: The values that a later stage reads.
    kept: set[Node]
    #: For a state, the value that is computed into the next place on its path. Other states get a copy.
    leaving: dict[Node, Node]
    #: The values with a history, each with the concatenation whose history it is a part of, if any.
    histories: dict[Node, Node | None]
    #: The temporaries that every step computes into one array, and the views of those, which are then made only once.
    reused: list[Node]


def is_plain_view(node: Node) -> bool:
    """Whether NumPy is sure to give it without a copy."""
    return (view := view_of(node)) is not None and (is_subscript(view) or view.permutation == (1, 0))


def scan_places(program: Program, uses: Uses, nodes: list[Node]) -> ScanPlaces:
    stage = program.stage_of[nodes[0]]
    places = ScanPlaces({node for node in nodes if any(used_in != stage for _, used_in in uses[node])}, {}, {}, [])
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
    for node in (node for node in nodes if node in unplaced):
        is_viewed = any(isinstance(user, Node) and is_plain_view(user) for user, _ in uses[node])
        is_direct = (takes_out(node) and is_in_floats(node)) or is_shared_product(node)
        if (is_direct and is_viewed) or (is_plain_view(node) and node.operands[0] in places.reused):
            places.reused.append(node)
    return places


def spent_operand(program: Program, uses: Uses, node: Node) -> Node | None:
    """An array over all steps that only `node` reads, in its scan, and that can therefore become its history."""
    for x in node.operands if isinstance(node.op, Elementwise) and not is_condition(node) else ():
        is_fresh = isinstance(x.op, Elementwise) and bool(x.level.clock) and not program.stage_of[x].is_scan
        # The tape of an earlier sweep may be read again.
        is_spare = is_fresh and len(uses[x]) == 1 and program.stage_of[x].sweep == program.stage_of[node].sweep
        if is_spare and x.shape == node.shape and not is_condition(x):
            return x
    return None


def overwritten(program: Program, uses: Uses, is_absorbed: Callable[[Node], bool]) -> dict[Node, Node]:
    """Fresh arrays outside the scans that one operation alone reads, each with that, which may write over it."""
    found: dict[Node, Node] = {}
    for node, stage in program.stage_of.items():
        if node.level is Level.CALL or stage.is_scan or not takes_out(node) or is_condition(node) or is_absorbed(node):
            continue
        for x in node.operands:
            is_fresh = x.op is product or (isinstance(x.op, Elementwise) and not is_condition(x))
            is_private = len(uses[x]) == 1 and x not in program.equations.names
            if is_fresh and is_private and x.shape == node.shape and program.stage_of[x] == stage:
                found[x] = node
                break
    return found
