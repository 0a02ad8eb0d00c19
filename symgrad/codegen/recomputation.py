"""Keeps memory linear in the steps: a per-step value with an axis as long as a stack is not kept for a later sweep.

That sweep computes a twin of it, from the stacks and from what is small enough to keep.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from ..ir import Equations, Node, Recurrence, reachable
from ..ir.lengths import clocks_in
from ..ir.operations import peak
from ..ir.operations.arrays import gather
from ..ir.operations.softmax import max_of
from .schedule import SETUP, Program, Stage


def with_short_tape(program: Program) -> Program:
    """Twins are not interned, so no rewrite of the graph may follow this."""
    long = too_long(program)
    program = _reduced_early(program, long)
    again = _stages_of_twins(program, long)
    if not again:
        return program
    old, new, twins = program.equations, dict[Node, Node](), dict[tuple[Node, int], Node]()
    stage_of: dict[Node, Stage] = {}

    def read(node: Node, stage: Stage) -> Node:
        return twins.get((node, stage.sweep), new[node])

    for node in program.order:
        stage = program.folded_in.get(node) or program.stage_of.get(node)
        operands = tuple(read(x, stage) for x in node.operands) if stage else node.operands
        new[node] = node if operands == node.operands else Node(node.op, operands, node.attributes)
        for sweep, at in again.get(node, {}).items():
            twin = twins[node, sweep] = Node(node.op, tuple(read(x, at) for x in node.operands), node.attributes)
            stage_of[twin] = at
    stage_of |= {new[node]: stage for node, stage in program.stage_of.items()}
    origins = {made: node for node, made in new.items()} | {twin: node for (node, _), twin in twins.items()}
    equations = Equations(
        {key: read(node, program.written_in[key]) for key, node in old.results.items()},
        {
            state: Recurrence(new[rule.init], read(rule.next, program.stage_of[state]), rule.backward)
            for state, rule in old.recurrences.items()
            if state in new
        },
        {made: old.names[node] for made, node in origins.items() if node in old.names},
        {made: old.sources[node] for made, node in origins.items() if node in old.sources},
    )
    folded_in = {new[node]: stage for node, stage in program.folded_in.items()}
    return Program(equations, equations.order(), program.result_levels, stage_of, folded_in, program.written_in)


def too_long(program: Program) -> set[Node]:
    """The slope of a maximum finds the winner by equality, and a twin might round another way.

    So a maximum along such an axis gets a twin too, and what a maximum over time compares has none.
    """
    compared = [node.operands[0] for node in program.order if node.op is peak]
    exact = set(reachable(compared, lambda x: x.operands[:1] if x.op is gather else ()))
    found: set[Node] = set()
    for node in program.order:
        is_computed = node.level.clock and node.operands and node not in exact
        if is_computed and (clocks_in(*node.shape) or (node.op in (gather, max_of) and node.operands[0] in found)):
            found.add(node)
    return found


def _reduced_early(program: Program, long: set[Node]) -> Program:
    """What makes a short value of `long` ones does so in the sweep that has those, if it can. That spares twins."""
    stage_of = dict(program.stage_of)
    for node in (x for x in program.order if x.level.clock and x not in long and long.intersection(x.operands)):
        sweep = stage_of[node].sweep
        parts = reachable([node], lambda part: [x for x in part.operands if x in long and stage_of[x].sweep == sweep])  # noqa: B023
        sources = [x for part in parts for x in part.operands if x not in parts]
        ready = max((stage_of.get(x, SETUP) for x in sources), default=SETUP)
        if any(x in long and stage_of[x].sweep == ready.sweep for x in sources):
            stage_of |= dict.fromkeys(parts, ready._replace(slot=ready.slot + ready.is_scan))
    return dataclasses.replace(program, stage_of=stage_of)


def _stages_of_twins(program: Program, long: set[Node]) -> dict[Node, dict[int, Stage]]:
    """For each of the `long` nodes and each later sweep that needs it, the stage just before its first use there."""
    if not long:
        return {}
    wanted = defaultdict(list, {node: [stage for _, stage in uses] for node, uses in program.uses().items()})
    again: dict[Node, dict[int, Stage]] = defaultdict(dict)
    for node in filter(long.__contains__, reversed(program.order)):
        for stage in sorted(wanted[node]):
            if stage.sweep > program.stage_of[node].sweep and stage.sweep not in again[node]:
                again[node][stage.sweep] = own = stage._replace(slot=stage.slot - stage.is_scan)
                for operand in node.operands:
                    wanted[operand].append(own)
    return {node: stages for node, stages in again.items() if stages}
