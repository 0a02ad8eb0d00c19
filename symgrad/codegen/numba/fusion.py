"""Fuses the statements of a stage into as few loops as their dependences allow, and gives each buffer its lifetime."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from ...ir.types import Level, Role
from ..loops import (
    ZERO,
    Apply,
    Assignment,
    Buffer,
    Expression,
    Kind,
    Loop,
    Number,
    Position,
    Read,
    Routine,
    Statement,
    Way,
)
from ..phases import Phases
from ..schedule import Stage
from .own_lengths import varies


@dataclasses.dataclass(eq=False)
class Nest:
    """Assignments that share their loops. One reads what another wrote only at the same entry, from a register."""

    loops: tuple[Loop, ...]
    guard: tuple[str, ...]
    assignments: list[Assignment] = dataclasses.field(default_factory=list)
    written: dict[Buffer, list[Assignment]] = dataclasses.field(default_factory=dict)
    read: dict[Buffer, list[Read]] = dataclasses.field(default_factory=dict)
    phases: Phases = Phases.ALL
    way: Way = Way.IN_TURN
    gate: Expression | None = None

    def accepts(self, statement: Assignment) -> bool:
        if (statement.loops, statement.guard, statement.phases) != (self.loops, self.guard, self.phases):
            return False
        if statement.way is not self.way or statement.gate != self.gate:
            return False
        for read in statement.reads:
            if read.buffer in self.written and not self.forwards(read):
                return False
        return all(read == statement.target for read in self.read.get(statement.target.buffer, ()))

    @property
    def is_entrywise(self) -> bool:
        """Whether its points and the entries of its one axis can come in any order."""
        is_one_axis = len(self.loops) == 1 and self.loops[0].vector and not varies(self.loops[0].length)
        # A plain copy of the caller's data is so short that finding its point at each vector would double it.
        copied = (None if each.adding else each.value for each in self.assignments)
        is_fetch = all(isinstance(value, Read) and value.buffer.kind is Kind.ARGUMENT for value in copied)
        return is_one_axis and not is_fetch and not self.gate and not any(each.folded for each in self.assignments)

    def has_separate_turns(self, shared: Loop, lifetimes: Mapping[Buffer, str]) -> bool:
        """Whether each turn of one of its loops writes whole rows or strips that no other turn touches."""
        plain = {Position(), *(Position.of(loop.variable) for loop in self.loops)}
        return self.way is Way.IN_TURN and all(
            buffer.kind in (Kind.BUFFER, Kind.ACCUMULATOR, Kind.SUMMAND, Kind.ARGUMENT)
            and own.target == writers[0].target
            and plain.issuperset(own.target.index)
            and Position.of(shared.variable) in own.target.index
            for buffer, writers in self.written.items()
            for own in writers
            if own.folded or lifetimes.get(buffer) != "local"
        )

    def forwards(self, read: Read) -> bool:
        writers = self.written.get(read.buffer, ())
        return any(writer.target == read and not writer.adding and not writer.folded for writer in writers)

    def append(self, statement: Assignment) -> None:
        self.assignments.append(statement)
        self.written.setdefault(statement.target.buffer, []).append(statement)
        for read in statement.reads:
            self.read.setdefault(read.buffer, []).append(read)


Unit: TypeAlias = Nest | Routine
#: A batched routine, or the units inside one loop over points.
Part: TypeAlias = Routine | list[Unit]


def way_of(unit: Unit) -> Way | None:
    """None for a routine that takes all the points itself."""
    return unit.way if isinstance(unit, Nest) else None if unit.batched else Way.IN_TURN


def fuse(statements: list[Statement], wide: bool) -> list[Part]:
    parts: list[Part] = []
    for way, run in itertools.groupby(_nested(statements), way_of):
        units = list(run)
        if way is None:
            parts += [unit for unit in units if isinstance(unit, Routine)]
        elif way is Way.ABREAST:
            parts.append(units)
        elif wide and all(isinstance(unit, Nest) and unit.is_entrywise for unit in units):
            parts += [[unit] for unit in units]
        else:
            parts += _cut_after_gathered_sums(units) if wide else [units]
    return parts


def _cut_after_gathered_sums(units: list[Unit]) -> list[Part]:
    """A vector that is written entry by entry, as one sum for each of a stack, cannot be read until that is done.

    So all the points write theirs first. What they then do with vectors alone is a short chain, and gets a loop of its
    own, in which the processor can overlap several points.
    """
    light = list(itertools.takewhile(lambda x: isinstance(x, Nest) and all(len(b.shape) < 2 for b in x.written), units))
    for k, unit in enumerate(light[:-1], 1):
        assert isinstance(unit, Nest)
        if len(unit.loops) == 2 and unit.loops[0].rolled and any(own.folded == 1 for own in unit.assignments):
            return [part for part in (units[:k], light[k:], units[len(light) :]) if part]
    return [units]


def _nested(statements: list[Statement]) -> list[Unit]:
    units: list[Unit] = []
    last_write: dict[Buffer, int] = {}
    last_read: dict[Buffer, int] = {}
    for statement in statements:
        reads = [read.buffer for read in statement.reads]
        hazards = [last_write.get(buffer, 0) for buffer in reads + statement.writes]
        earliest = max(hazards + [last_read.get(buffer, 0) for buffer in statement.writes])
        place = _place(statement, units, earliest)
        for accesses, buffers in ((last_read, reads), (last_write, statement.writes)):
            accesses.update({buffer: max(place, accesses.get(buffer, 0)) for buffer in buffers})
    return units


def _place(statement: Statement, units: list[Unit], earliest: int) -> int:
    """Adds `statement` to the first nest that can take it, or at the end."""
    if isinstance(statement, Routine):
        units.append(statement)
        return len(units) - 1
    for place in range(earliest, len(units)):
        if isinstance(unit := units[place], Nest) and unit.accepts(statement):
            unit.append(statement)
            return place
    units.append(
        nest := Nest(statement.loops, statement.guard, phases=statement.phases, way=statement.way, gate=statement.gate)
    )
    nest.append(statement)
    return len(units) - 1


def lifetimes(stages: dict[Stage, list[Part]]) -> dict[Buffer, str]:
    """How long each working buffer keeps a value. "local" is a variable, for a value that is never in memory."""
    touched: dict[Buffer, list[tuple[Stage, int, Unit, bool]]] = defaultdict(list)
    for stage, parts in stages.items():
        for number, part in enumerate(parts):
            for unit in part if isinstance(part, list) else [part]:
                if isinstance(unit, Routine):
                    accesses = [(buffer, True) for buffer in unit.writes + unit.operands]
                else:
                    accesses = [(buffer, False) for buffer in unit.written]
                    accesses += [(b, not all(map(unit.forwards, reads))) for b, reads in unit.read.items()]
                for buffer, needs_memory in accesses:
                    touched[buffer].append((stage, number, unit, needs_memory))
    return {buffer: _lifetime(buffer, places) for buffer, places in touched.items() if buffer.kind is Kind.BUFFER}


def _lifetime(buffer: Buffer, places: list[tuple[Stage, int, Unit, bool]]) -> str:
    stages, units = {stage for stage, *_ in places}, [unit for _, _, unit, _ in places]
    is_batched = any(isinstance(unit, Routine) and unit.batched for unit in units)
    if len({(stage, number) for stage, number, *_ in places}) == 1 and not is_batched:
        in_nests = all(isinstance(unit, Nest) for unit in units)
        is_plain_scalar = in_nests and not buffer.shape and not units[0].guard
        if not buffer.is_kept and (is_plain_scalar or not any(needs_memory for *_, needs_memory in places)):
            return "local"
        if way_of(units[0]) is not Way.ABREAST:
            return "SHARED" if buffer.level is Level.CALL else "POINT"
    if not buffer.level.clock:
        return "SHARED" if buffer.level is Level.CALL else "ROW"
    if len(stages) == 1 and min(stages).is_scan:
        return "ROW"
    return "BLOCK" if len({stage.sweep for stage in stages}) == 1 else "TAPE"


def gate_of(nest: Nest, lifetimes: Mapping[Buffer, str]) -> Expression | None:
    """Its own, or a condition without which it adds only zeros, as most substeps do to a mean over samples."""
    if nest.gate:
        return nest.gate
    gates = set[Expression | None]()
    for own in (own for own in nest.assignments if own.folded or lifetimes.get(own.target.buffer) != "local"):
        value, is_sum = own.value, own.adding and own.target.buffer.key.startswith(Role.POOL.of(""))
        is_gated = is_sum and isinstance(value, Apply) and value.op == "where" and value.operands[2] == ZERO
        gates.add(value.operands[0] if is_gated else None)  # type: ignore[union-attr]
    gate = gates.pop() if len(gates) == 1 and nest.loops else None
    return gate if gate and _is_of_the_point(gate, nest) else None


def _is_of_the_point(expression: Expression, nest: Nest) -> bool:
    if isinstance(expression, Apply):
        return all(_is_of_the_point(operand, nest) for operand in expression.operands)
    is_scalar = isinstance(expression, Read) and not expression.index and expression.buffer not in nest.written
    return is_scalar or isinstance(expression, Number)
