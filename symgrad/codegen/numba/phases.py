"""Gives each statement of a pullback its phases, and marks the buffers that lie on the tape between them."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Collection

from ...ir import role_of
from ...ir.operations.elementwise import ELEMENTWISE
from ..loops import Apply, Assignment, Buffer, Expression, Kind, Read, Routine, Statement
from ..phases import LATE_ROLES, Phases, divided, phases_of_result
from ..schedule import Stage
from .own_lengths import varies

#: The routines that only move numbers.
_COPIES = ("fetch_block", "copy_transposed")
_PLAIN_KINDS = (Kind.ARGUMENT, Kind.BUFFER, Kind.NOISE)


def set_phases(stages: dict[Stage, list[Statement]], values: Collection[str]) -> None:
    """`values` are the keys of the results of `forward`."""
    writers: dict[Buffer, list[tuple[Statement, Stage]]] = defaultdict(list)
    read_in: dict[Buffer, set[Stage]] = defaultdict(set)
    sources: dict[Buffer, list[Buffer]] = defaultdict(list)
    compared: set[Buffer] = set()
    for stage, statement in ((stage, statement) for stage, own in stages.items() for statement in own):
        reads = [read.buffer for read in statement.reads]
        compared.update(reads if _is_maximum(statement) else ())
        for buffer in reads:
            read_in[buffer].add(stage)
        for buffer in statement.writes:
            writers[buffer].append((statement, stage))
            sources[buffer] += reads

    def outlasts_its_sweep(buffer: Buffer) -> bool:
        return bool(buffer.level.clock) and any(stage.sweep > writers[buffer][0][1].sweep for stage in read_in[buffer])

    # The tape stays linear in the steps. The slope of a maximum finds the winner by equality, so a maximum is kept
    # only together with what it compared.
    barred: set[Buffer] = set()
    for buffer, ((first, _), *_) in writers.items():
        is_long = buffer.level.clock and varies(*buffer.shape) and not outlasts_its_sweep(buffer)
        is_passed_on = (_is_maximum(first) or _is_copy(first)) and barred.intersection(sources[buffer])
        if buffer.kind is Kind.BUFFER and (is_long or is_passed_on):
            barred.add(buffer)

    def is_worth_keeping(buffer: Buffer, is_for_values: bool) -> bool:
        if buffer.kind not in (Kind.BUFFER, Kind.NOISE) or buffer in barred:
            return False
        if buffer in compared or outlasts_its_sweep(buffer) or any(x.kind is Kind.STATE for x in sources[buffer]):
            return True
        return is_for_values and any(
            _is_costly(statement) or stage.level is not buffer.level or (stage.is_scan and read_in[buffer] - {stage})
            for statement, stage in writers[buffer]
        )

    results = [(own, phases_of_result(own.key, values)) for own in writers if own.kind in (Kind.ARGUMENT, Kind.SUMMAND)]
    # The lengths of loops read these.
    results += [(buffer, Phases.ALL) for buffer in writers if buffer.kind is Kind.HORIZON]
    late = [buffer for buffer in read_in if buffer.kind is Kind.ARGUMENT and role_of(buffer.key) in LATE_ROLES]
    phases, kept = divided(results, sources, late, is_worth_keeping)
    for buffer in kept:
        buffer.is_kept = True
    for own in stages.values():
        for statement in own:
            statement.phases = functools.reduce(operator.or_, (phases[buffer] for buffer in statement.writes))
            # The forward phase is not told which gradients will be wanted.
            statement.guard = () if Phases.FORWARD in statement.phases else statement.guard
        own[:] = [statement for statement in own if statement.phases]


def _is_maximum(statement: Statement) -> bool:
    return isinstance(statement, Assignment) and "max" in (statement.fold, statement.target.buffer.options.get("fold"))


def _is_copy(statement: Statement) -> bool:
    if isinstance(statement, Routine):
        return statement.name in _COPIES
    return isinstance(statement.value, Read) and not (statement.folded or statement.adding)


def _is_costly(statement: Statement) -> bool:
    if isinstance(statement, Routine):
        return not _is_copy(statement)
    is_fold = statement.folded or statement.adding or any(x.buffer.kind not in _PLAIN_KINDS for x in statement.reads)
    return bool(is_fold) or _has_function(statement.value)


def _has_function(part: Expression) -> bool:
    if not isinstance(part, Apply):
        return False
    return (part.op in ELEMENTWISE and not ELEMENTWISE[part.op].is_cheap) or any(map(_has_function, part.operands))
