"""Gives each value of a pullback its phases. NumPy pays much for every operation, so it keeps all that it can."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection

from ...ir import INPUT, Node, Role
from ...ir.operations.arrays import gather
from ..phases import LATE_ROLES, Phases, divided, phases_of_result
from ..recomputation import too_long
from ..schedule import Program, Stage


def phases_of(
    program: Program, values: Collection[str], is_absorbed: Callable[[Node], bool]
) -> tuple[dict[Node, Phases], set[Node]]:
    """When each node is computed, and those that are kept. `values` are the keys of the results of `forward`."""
    scans = {node: stage for node, stage in program.stage_of.items() if stage.is_scan}
    # A scan runs whole, so it is one unit, from which all its values come.
    sources: dict[Node | Stage, list[Node | Stage]] = defaultdict(list)
    for node in program.order:
        origins = program.equations.origins(node)
        if scan := scans.get(node):
            sources[node].append(scan)
            sources[scan] += [origin for origin in origins if scans.get(origin) != scan]
        else:
            sources[node] += origins
    barred = too_long(program)

    def is_worth_keeping(unit: Node | Stage, is_for_values: bool) -> bool:
        if isinstance(unit, Stage) or unit in barred or is_absorbed(unit):
            return False
        if unit.op is INPUT:
            return is_for_values and unit.leaf.role in (Role.NOISE, Role.MASK)
        return unit in scans or (is_for_values and bool(unit.operands) and unit.op is not gather)

    results = [(node, phases_of_result(key, values)) for key, node in program.equations.results.items()]
    late = [node for node in program.order if node.op is INPUT and node.leaf.role in LATE_ROLES]
    phases, kept = divided(results, sources, late, is_worth_keeping)  # type: ignore[misc]
    return {node: phases[scans.get(node, node)] for node in program.order}, {x for x in kept if isinstance(x, Node)}
