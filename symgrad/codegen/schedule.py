"""Decides when each equation runs. Both back ends print the program that results.

A call is: setup; then for each group of rows a row stage, a sweep over time, a row stage, a sweep, …; then the finish.
Even sweeps run forward and odd ones backward, and the clocks take turns. A sweep is a run of stages. In a scan the
steps go one by one, and it holds only what a recurrence needs. In the stages between scans, many steps go at once.
"""

from __future__ import annotations

import dataclasses
import sys
from collections import defaultdict
from typing import NamedTuple

from ..ir import STATE, Equations, Level, Node
from ..ir.equations import components, gathered_bits
from ..ir.operations import Fold, final


class Stage(NamedTuple):
    """Stages run in the order of these tuples. Slot -1 is the row stage before a sweep, and odd slots are scans."""

    sweep: int
    slot: int
    clock: str = ""

    @property
    def level(self) -> Level:
        return Level.CALL if self in (SETUP, FINISH) else Level.ROW if self.slot < 0 else Level.on(self.clock)

    @property
    def is_scan(self) -> bool:
        return self.slot > 0 and self.slot % 2 == 1

    @property
    def is_backward(self) -> bool:
        return self.sweep % 2 == 1


SETUP, FINISH = Stage(-1, -1), Stage(sys.maxsize, -1)


@dataclasses.dataclass(frozen=True)
class Program:
    """`stage_of` has where each value is computed (inputs have none), and `folded_in` where each fold takes terms.

    A result has a level of its own, which can be finer than that of its value.
    """

    equations: Equations
    order: list[Node]
    result_levels: dict[str, Level]
    stage_of: dict[Node, Stage]
    folded_in: dict[Node, Stage]
    written_in: dict[str, Stage]

    def uses(self) -> dict[Node, list[tuple[Node | str, Stage]]]:
        """For each node, the nodes and results that read it, each with the stage in which it does."""
        uses: dict[Node, list[tuple[Node | str, Stage]]] = defaultdict(list)
        for node in self.order:
            if node.op is STATE:
                stage, rule = self.stage_of[node], self.equations.recurrences[node]
                uses[rule.init].append((node, Stage(stage.sweep, -1)))
                uses[rule.next].append((node, stage))
            elif node.op is not final:
                for operand in node.operands:
                    uses[operand].append((node, self.folded_in.get(node) or self.stage_of[node]))
        for key, node in self.equations.results.items():
            uses[node].append((key, self.written_in[key]))
        return uses


def schedule(equations: Equations, result_levels: dict[str, Level], one_scan: bool) -> Program:
    """With `one_scan`, all the recurrences of a sweep share a loop, in which the processor can overlap them."""
    program = (first := _Scheduler(equations, result_levels)).program(one_scan)
    if one_scan and (later := _later_sweeps(program, first.groups)):
        return _Scheduler(equations, result_levels, later).program(one_scan)
    return program


def _later_sweeps(program: Program, groups: list[list[Node]]) -> dict[Node, Stage]:
    """The states that only a later sweep in their own direction reads. If they run in that, they need no tape."""
    scans = {stage for stage in program.stage_of.values() if stage.is_scan}
    if len({(scan.clock, scan.is_backward) for scan in scans}) == len(scans):
        return {}
    uses, later = program.uses(), dict[Node, Stage]()
    for group in groups:
        if (own := program.stage_of.get(group[0])) and own.is_scan and any(node.op is STATE for node in group):
            members = set(group)
            reads = (stage for node in group for user, stage in uses[node] if user not in members)
            first = min(reads, default=own)._replace(slot=1)
            has_final = any(node.op is final and node.operands[0] in members for node in program.order)
            if first > own and (first.clock, first.is_backward) == (own.clock, own.is_backward) and not has_final:
                later |= dict.fromkeys(group, first._replace(slot=0))
    return later


class _Scheduler:
    def __init__(
        self, equations: Equations, result_levels: dict[str, Level], not_before: dict[Node, Stage] | None = None
    ) -> None:
        self.not_before = not_before or {}
        self.equations, self.order, self.result_levels = equations, equations.order(), result_levels
        self.states = [node for node in self.order if node.op is STATE]
        levels = [*result_levels.values(), *(node.level for node in self.order)]
        levels += [node.op.level_folded(node) for node in self.order if isinstance(node.op, Fold)]
        self.clocks = sorted({level.clock for level in levels} - {""})
        self.groups = components(equations)
        self.reads, self.feeds = self._state_masks()
        # The nodes on a cycle share a scan, which is known by the first of its states.
        self.cycle = {node: both & -both for node in self.order if (both := self.reads[node] & self.feeds[node])}
        self.stage_of: dict[Node, Stage] = {}
        self.folded_in: dict[Node, Stage] = {}

    def _at_least(self, stage: Stage, level: Level, backward: bool | None = None) -> Stage:
        """The first stage of `level` that is not a scan and does not come before `stage`, in a direction if given."""
        if level is Level.CALL:
            return stage
        sweep = max(stage.sweep, 0)
        if level is Level.ROW:
            return Stage(sweep, -1)
        while self.clocks[sweep // 2 % len(self.clocks)] != level.clock or backward not in (None, sweep % 2):
            sweep += 1
        return Stage(sweep, max(stage.slot, 0) + stage.is_scan if sweep == stage.sweep else 0, level.clock)

    def _state_masks(self) -> tuple[dict[Node, int], dict[Node, int]]:
        """For each node, as bits, the states that it depends on and that depend on it, through per-step values."""
        bits = {state: 1 << k for k, state in enumerate(self.states)}
        origins, users = defaultdict(list), defaultdict(list)
        for node in self.order:
            for origin in self.equations.origins(node):
                if node.level.clock and origin.level.clock:
                    origins[node].append(origin)
                    users[origin].append(node)
        return gathered_bits(self.groups, bits, origins), gathered_bits(reversed(self.groups), bits, users)

    def _ready(self, nodes: tuple[Node, ...]) -> Stage:
        return max((self.stage_of.get(node, SETUP) for node in nodes), default=SETUP)

    def _place_early(self, node: Node) -> None:
        ready = self._ready(node.operands)
        if isinstance(node.op, Fold):
            self.folded_in[node] = ready = self._at_least(ready, node.op.level_folded(node))
            self.stage_of[node] = FINISH if node.level is Level.CALL else Stage(ready.sweep + 1, -1)
        elif node.operands:
            self.stage_of[node] = self._at_least(ready, node.level)

    def _earliest(self) -> None:
        for group in self.groups:
            if not (states := [node for node in group if node.op is STATE]):
                self._place_early(*group)
                continue
            assert all(node.level.clock for node in group), "a state depends on its own final value"
            # The group's own nodes have no stage yet.
            ready = self._ready(tuple(x for node in group for x in self.equations.origins(node)))
            ready = max(ready, self.not_before.get(states[0], SETUP))
            ready = self._at_least(ready, states[0].level, self.equations.recurrences[states[0]].backward)
            self.stage_of |= dict.fromkeys(group, ready._replace(slot=ready.slot + 1))
        self.stage_of, self.folded_in = (
            {node: stages[node] for node in self.order if node in stages} for stages in (self.stage_of, self.folded_in)
        )

    def _delay(self, anchors: dict[Node, Stage]) -> set[Node]:
        """Move each per-step value that the anchored nodes need to just before its first use. Gives those moved."""
        needed_by = dict(anchors)
        for node in reversed(self.order):
            is_free = bool(node.level.clock) and node not in self.cycle and bool(node.operands)
            if is_free and node in needed_by:
                stage = needed_by[node]
                self.stage_of[node] = stage._replace(slot=stage.slot - stage.is_scan)
            if node in self.cycle or (is_free and node in needed_by):
                for operand in node.operands:
                    needed_by[operand] = min(needed_by.get(operand, FINISH), self.stage_of[node])
        return set(needed_by)

    def _anchors(self, sinks: list[tuple[Node, Stage]]) -> dict[Node, Stage]:
        anchors: dict[Node, Stage] = {}
        leaving = [(self.equations.recurrences[state].next, self.stage_of[state]) for state in self.states]
        for node, stage in leaving + sinks:
            anchors[node] = min(anchors.get(node, FINISH), stage)
        return anchors

    def _written_in(self) -> dict[str, Stage]:
        results = self.equations.results
        return {
            key: FINISH if level is Level.CALL else self._at_least(self._ready((results[key],)), level)
            for key, level in self.result_levels.items()
        }

    def _merge_scans(self) -> None:
        """One scan in each sweep, of all that both reads and feeds one of its states."""
        in_sweep: dict[int, int] = defaultdict(int)
        for k, state in enumerate(self.states):
            in_sweep[self.stage_of[state].sweep] |= 1 << k
        for node, stage in self.stage_of.items():
            if stage.clock:
                reads, feeds = (mask[node] & in_sweep[stage.sweep] for mask in (self.reads, self.feeds))
                self.stage_of[node] = stage._replace(slot=0 if not reads else 1 if feeds else 2)
        for node, stage in self.folded_in.items():
            if stage.clock:
                self.folded_in[node] = self._at_least(
                    max(stage._replace(slot=0), self._ready(node.operands)), stage.level
                )

    def program(self, one_scan: bool) -> Program:
        self._earliest()
        # What the recurrences need goes as late as it can, so that the read-out of a network is computed in the
        # backward sweep and never stored. The loss and the gradients then follow their operands.
        folds = [node for node in self.folded_in if node.op is not final]
        early = [(node.operands[0], self.folded_in[node]) for node in folds if node.level is Level.ROW]
        placed = self._delay(self._anchors(early))
        for node in self.order:
            is_free = node.level is Level.CALL or (node.level.clock and node not in placed)
            if is_free and node not in self.cycle:
                self._place_early(node)
        sinks = [(node.operands[0], self.folded_in[node]) for node in folds]
        sinks += [(self.equations.results[key], stage) for key, stage in self._written_in().items()]
        self._delay(self._anchors(sinks))
        if one_scan:
            self._merge_scans()
        folded_in = {node: self.folded_in[node] for node in folds}
        return Program(self.equations, self.order, self.result_levels, self.stage_of, folded_in, self._written_in())
