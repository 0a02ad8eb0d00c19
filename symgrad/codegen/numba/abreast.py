"""Takes scalar work out of the wide layout's loops over points. It goes abreast, with a point in each lane."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator

from ...ir.operations.elementwise import ELEMENTWISE
from ...ir.types import Level
from ..loops import (
    Apply,
    Assignment,
    Buffer,
    Expression,
    Kind,
    Number,
    Read,
    Statement,
    Way,
    reads_in,
)
from ..schedule import Stage
from .data import with_data_in_place

#: What is neither cheap to repeat, nor more than a few instructions.
_SHORT = ("divide", "scale", "stop_gradient", "relu", "sign", "heaviside", "floor", "ceil")
#: An idle lane holds any number, and a search from there might not end.
_SEARCHES = ("poisson_quantile",)
#: So many short statements, or one function, repay a loop of their own.
_FEWEST_STATEMENTS = 4


def regrouped(stages: dict[Stage, list[Statement]], is_sampled: bool) -> dict[Stage, list[Statement]]:
    has_time = any(stage.clock for stage in stages)

    def of_stage(stage: Stage, statements: list[Statement]) -> Iterator[Statement]:
        if stage.level is Level.ROW and not has_time:
            statements = with_data_in_place(statements, is_sampled)
        for run in _runs(statements):
            yield from _in_turns(run, stage)

    # A scan waits for each step, and would wait longer for what passes through memory.
    return {
        stage: own if stage.is_scan or stage.level is Level.CALL else list(of_stage(stage, own))
        for stage, own in stages.items()
    }


def _runs(statements: list[Statement]) -> Iterator[list[Statement]]:
    """Those between the routines that take all the points."""
    return (list(run) for _, run in itertools.groupby(statements, lambda own: getattr(own, "batched", False)))


def _has_function(part: Expression) -> bool:
    if not isinstance(part, Apply):
        return False
    is_long = part.op in ELEMENTWISE and not ELEMENTWISE[part.op].is_cheap and part.op not in _SHORT
    return is_long or any(map(_has_function, part.operands))


def _fills_lanes(part: Expression, stage: Stage) -> bool:
    """Whether its values at neighbouring points lie side by side, or are made from such."""
    if isinstance(part, Apply):
        return part.op not in _SEARCHES and all(_fills_lanes(operand, stage) for operand in part.operands)
    if not isinstance(part, Read) or part.index or part.buffer.is_int64:
        return isinstance(part, Number)
    buffer = part.buffer
    if buffer.kind is Kind.ARGUMENT:
        return buffer.level is Level.CALL or stage.level is Level.ROW
    return buffer.kind is Kind.BUFFER and buffer.level in (Level.CALL, stage.level)


def _is_scalar(statement: Statement, stage: Stage) -> bool:
    """Whether its target can take a vector of points."""
    if not isinstance(statement, Assignment) or statement.loops or statement.target.index:
        return False
    target = statement.target.buffer
    if statement.adding:
        return target.kind is Kind.ACCUMULATOR and target.level is Level.CALL and not target.options.get("fold")
    return target.kind is Kind.BUFFER and target.level is stage.level and not target.is_int64


def _with_operands_fetched(statement: Statement, stage: Stage, held: dict[object, Read]) -> Iterator[Statement]:
    """What a function would have to gather is computed point by point before it."""
    if not (isinstance(statement, Assignment) and _is_scalar(statement, stage)):
        yield statement
        return
    value = statement.value
    is_function = isinstance(value, Apply) and _has_function(dataclasses.replace(value, operands=()))
    if not (isinstance(value, Apply) and is_function) or value.op in _SEARCHES:
        yield statement
        return
    before: list[Statement] = []
    operands = [x if _fills_lanes(x, stage) else _hold(x, statement, stage, held, before) for x in value.operands]
    yield from before
    yield dataclasses.replace(statement, value=dataclasses.replace(value, operands=tuple(operands)))


def _hold(part: Expression, user: Assignment, stage: Stage, held: dict[object, Read], before: list[Statement]) -> Read:
    """The read of a number that a statement of its own computes, which joins those `before` unless it is `held`."""
    if (key := (part, user.guard)) not in held:
        held[key] = Read(Buffer(Kind.BUFFER, "", (), stage.level), ())
        before.append(Assignment(held[key], part, (), user.guard))
    return held[key]


def _is_lookup(part: Expression) -> bool:
    is_shared = isinstance(part, Read) and part.buffer.level is Level.CALL and not part.buffer.is_int64
    return is_shared and bool(reads_in(*part.index))  # type: ignore[union-attr]


def _with_lookups_apart(statement: Statement, stage: Stage, held: dict[object, Read]) -> list[Statement]:
    """Lookups, and additions to a table, get statements with no arithmetic, so that all of that can go abreast."""
    if not isinstance(statement, Assignment) or statement.loops or statement.guard:
        return [statement]
    before: list[Statement] = []
    known, is_scalar = dict(held), _is_scalar(statement, stage)

    def fetched(part: Expression) -> Expression:
        if isinstance(part, Apply):
            return dataclasses.replace(part, operands=tuple(map(fetched, part.operands)))
        return _hold(part, statement, stage, known, before) if _is_lookup(part) else part

    is_spread = statement.adding and _is_lookup(statement.target)
    if not ((is_scalar or is_spread) and isinstance(statement.value, Apply)):
        return [statement]
    if not _fills_lanes(value := fetched(statement.value), stage):
        return [statement]
    value = value if is_scalar else _hold(value, statement, stage, known, before)
    held |= known
    return [*before, dataclasses.replace(statement, value=value)]


def _in_turns(run: list[Statement], stage: Stage) -> list[Statement]:
    """In loops that take their points one by one and abreast in turn, unless an array would have to outlive one."""
    held: dict[object, Read] = {}
    statements = [new for old in run for new in _with_lookups_apart(old, stage, held)]
    statements = [new for old in statements for new in _with_operands_fetched(old, stage, held)]
    scalars = {
        own: _has_function(own.value)
        for own in statements
        if isinstance(own, Assignment) and _is_scalar(own, stage) and _fills_lanes(own.value, stage)
    }
    early = _before_arrays(statements)
    for chosen in (scalars, {own: is_long for own, is_long in scalars.items() if own not in early}):
        always = [is_long for own, is_long in chosen.items() if not own.guard]
        turns = _turns(statements, chosen)
        if (any(always) or len(always) >= _FEWEST_STATEMENTS) and not _carries_arrays(turns):
            return [
                dataclasses.replace(own, way=Way.ABREAST) if isinstance(own, Assignment) and own in chosen else own
                for own in sorted(statements, key=turns.__getitem__)
            ]
    return run


def _turns(statements: list[Statement], abreast: Collection[Statement]) -> dict[Statement, int]:
    """The first loop that can take each. Those with an odd number go abreast."""
    turns: dict[Statement, int] = {}
    written, read = defaultdict[Buffer, int](int), defaultdict[Buffer, int](int)
    for own in statements:
        sources = [each.buffer for each in own.reads]
        first = max([written[buffer] for buffer in sources + own.writes] + [read[buffer] for buffer in own.writes])
        turns[own] = turn = first + (first % 2 != (own in abreast))
        read |= {buffer: max(read[buffer], turn) for buffer in sources}
        written |= dict.fromkeys(own.writes, turn)
    return turns


def _own_arrays(statement: Statement) -> list[Buffer]:
    buffers = [*(read.buffer for read in statement.reads), *statement.writes]
    return [own for own in buffers if own.shape and own.kind is Kind.BUFFER and own.level is not Level.CALL]


def _carries_arrays(turns: dict[Statement, int]) -> bool:
    """Whether a later loop reads an array that an earlier one wrote, for which every point would need memory."""
    written = {buffer: turn for own, turn in reversed(turns.items()) for buffer in own.writes}
    return any(written.get(buffer, turn) != turn for own, turn in turns.items() for buffer in _own_arrays(own))


def _before_arrays(statements: list[Statement]) -> set[Statement]:
    """Those that some statement on a point's own arrays waits for."""
    needed, found = set[Buffer](), set[Statement]()
    for own in reversed(statements):
        if _own_arrays(own) or needed.intersection(own.writes):
            found.add(own)
            needed.update(read.buffer for read in own.reads)
    return found
