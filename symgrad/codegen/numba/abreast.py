"""Takes work out of the wide layout's loops over points, where many points at once do it better.

Scalar statements go abreast, with a point in each lane. A sum over rows of data stays in registers. A product with data
becomes a routine that reads the caller's array in place.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator

import sympy

from ...ir.operations.elementwise import ELEMENTWISE
from ...ir.types import Level
from ..loops import (
    Apply,
    Assignment,
    Buffer,
    Context,
    Expression,
    Kind,
    Number,
    Position,
    Read,
    Routine,
    Statement,
    Way,
)
from ..schedule import Stage
from .own_lengths import varies

#: What is neither cheap to repeat, nor more than a few instructions.
_SHORT = ("divide", "scale", "stop_gradient", "relu", "sign", "heaviside", "floor", "ceil")
#: An idle lane holds any number, and a search from there might not end.
_SEARCHES = ("poisson_quantile",)
#: So many short statements, or one function, repay a loop of their own.
_FEWEST_STATEMENTS = 4
#: The most columns that a panel of tiles has, and the rows that packing may add to one.
_PANEL, _SPARE_ROWS = sympy.Integer(64), 16


def regrouped(stages: dict[Stage, list[Statement]], is_sampled: bool) -> dict[Stage, list[Statement]]:
    has_time = any(stage.clock for stage in stages)

    def of_stage(stage: Stage, statements: list[Statement]) -> Iterator[Statement]:
        if stage.level is Level.ROW and not has_time:
            statements = [_with_data(own, is_sampled) if isinstance(own, Assignment) else own for own in statements]
        for run in _runs(statements):
            yield from _in_turns(run, stage)

    # A scan waits for each step, and would wait longer for what passes through memory.
    return {
        stage: own if stage.is_scan or stage.level is Level.CALL else list(of_stage(stage, own))
        for stage, own in stages.items()
    }


def _is_data(part: Expression, *variables: str) -> bool:
    """Whether it reads a row's own array from the caller, with these variables as its index."""
    if not (isinstance(part, Read) and part.index == tuple(map(Position.of, variables))):
        return False
    return part.buffer.kind is Kind.ARGUMENT and part.buffer.level is Level.ROW and not part.buffer.is_int64


def _with_data(statement: Assignment, is_sampled: bool) -> Statement:
    loops, value, target = statement.loops, statement.value, statement.target
    if not loops or varies(*(loop.length for loop in loops)):
        return statement
    *outer, inner = (loop.variable for loop in loops)
    if statement.adding:
        arrays = [read for read in statement.reads if read.index and read.buffer.level is not Level.CALL]
        is_total = target.buffer.kind is Kind.ACCUMULATOR and target.buffer.level is Level.CALL
        is_of_data = bool(arrays) and all(_is_data(read, inner) for read in arrays) and not is_sampled
        is_plain = loops[0].vector and not (outer or statement.folded) and target.index == (Position.of(inner),)
        return dataclasses.replace(statement, way=Way.SUMMED) if is_total and is_of_data and is_plain else statement
    if (statement.fold, statement.folded) != ("sum", 1) or not (isinstance(value, Apply) and value.op == "multiply"):
        return statement
    if target.index != tuple(map(Position.of, outer)) or target.buffer.is_int64 or any(target.buffer.options.values()):
        return statement
    for data, vector in itertools.permutations(value.operands):
        if not (isinstance(data, Read) and isinstance(vector, Read)) or vector.index != (Position.of(inner),):
            continue
        own, lengths = vector.buffer, tuple(loop.length for loop in loops)
        if own.shape != lengths[-1:] or own.is_int64 or target.buffer.shape != lengths[:-1]:
            continue
        arguments = Context.SPAN, target.buffer, data.buffer, own
        options = {"terms": statement.terms}
        is_shared = own.level is Level.CALL and own.kind in (Kind.ARGUMENT, Kind.BUFFER)
        if not (outer or is_sampled) and is_shared and _is_data(data, inner) and data.buffer.shape == lengths:
            return Routine("multiply_table", arguments, [target.buffer], statement.guard, options)
        if len(outer) == 1 and is_sampled and own.level is Level.ROW and own.kind is Kind.BUFFER:
            for transposed, order in ((False, 1), (True, -1)):
                if _is_data(data, *(*outer, inner)[::order]) and data.buffer.shape == lengths[::order]:
                    panel = Buffer(Kind.BUFFER, "panel", (lengths[1] + _SPARE_ROWS, _PANEL), Level.CALL)
                    how = options | {"transposed": transposed}
                    return Routine(
                        "multiply_samples", (*arguments, panel), [target.buffer, panel], statement.guard, how
                    )
    return statement


def _runs(statements: list[Statement]) -> Iterator[list[Statement]]:
    """Those between the routines that take all the points. A product with data moves to the front if it can."""
    tables: list[Statement] = [own for own in statements if isinstance(own, Routine) and own.name == "multiply_table"]
    others = [own for own in statements if own not in tables]
    yield tables
    yield from (list(run) for _, run in itertools.groupby(others, lambda own: getattr(own, "batched", False)))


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


def _with_operands_fetched(statement: Statement, stage: Stage) -> Iterator[Statement]:
    """What a function would have to gather is computed point by point before it."""
    if not (isinstance(statement, Assignment) and _is_scalar(statement, stage)):
        yield statement
        return
    value = statement.value
    is_function = isinstance(value, Apply) and _has_function(dataclasses.replace(value, operands=()))
    if not (isinstance(value, Apply) and is_function) or value.op in _SEARCHES:
        yield statement
        return
    operands = list(value.operands)
    for k, operand in enumerate(operands):
        if not _fills_lanes(operand, stage):
            operands[k] = fetched = Read(Buffer(Kind.BUFFER, "", (), stage.level), ())
            yield Assignment(fetched, operand, (), statement.guard)
    yield dataclasses.replace(statement, value=dataclasses.replace(value, operands=tuple(operands)))


def _in_turns(run: list[Statement], stage: Stage) -> list[Statement]:
    """In loops that take their points one by one and abreast in turn, unless an array would have to outlive one."""
    statements = [new for old in run for new in _with_operands_fetched(old, stage)]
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
