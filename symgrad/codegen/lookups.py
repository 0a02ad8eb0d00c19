"""The tables of which a gradient reads and moves only a few rows, as it does an embedding's."""

from __future__ import annotations

from ..ir import INPUT, Equations, Node, Role
from ..ir.index_maps import Coordinate
from ..ir.operations.arrays import gather
from .storage import lookups_in


def looked_up_tables(gradient: Equations) -> dict[str, tuple[str, ...]]:
    """For the key of each one's gradient, the inputs whose values are all the rows that are read, if some are."""
    order = gradient.order()
    tables = {node.leaf.name: node for node in order if node.op is INPUT and node.leaf.role is Role.PARAM}
    found = {}
    for name, slope in gradient.results_of(Role.GRAD).items():
        if name in tables and lookups_in(slope):
            inputs = [_picking_input(node, tables[name]) for node in order if tables[name] in gradient.origins(node)]
            found[Role.GRAD.of(name)] = tuple(dict.fromkeys(inputs)) if all(inputs) else ()
    return found


def _picking_input(reader: Node, table: Node) -> str:
    """The key of the input whose entries are the rows of the table that `reader` reads, or nothing."""
    if reader.op is not gather or reader.operands[0] is not table:
        return ""
    if reader.attributes[0].coordinates[0] != Coordinate(pick=1):
        return ""
    index = reader.operands[1]
    while index.op is gather:
        index = index.operands[0]
    is_of_a_row = index.op is INPUT and index.level and index.leaf.role in (Role.DATA, Role.SERIES)
    return index.leaf.key if is_of_a_row else ""
