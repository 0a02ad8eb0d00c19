"""Fits loops to the machine: which reads are transposed first, and in a graph with stacks which are written out."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...ir.guesses import typical
from ...ir.shapes import Shape, size_of
from ...ir.types import Level
from ..loops import (
    Apply,
    Assignment,
    Buffer,
    Context,
    Expression,
    Kind,
    Loop,
    Places,
    Position,
    Read,
    Routine,
    Statement,
)
from ..schedule import Stage
from .own_lengths import in_full, varies

#: The most turns of a nest's inner loops that are written out.
_MOST_UNROLLED = 16
#: So few entries are fetched sooner one by one than by a gather.
_MOST_SCALARS = 4
_TRANSPOSE = "copy_transposed"


def fitted(stages: dict[Stage, list[Statement]], stacks: Sequence[Shape], wide: bool) -> dict[Stage, list[Statement]]:
    """The code must not grow with the number of matrices in the `stacks`, wherever that axis turns up."""
    counts = {n for shape in stacks for n in shape[:-2]} - {n for shape in stacks for n in shape[-2:]}

    def fit(statement: Statement, stage: Stage) -> Iterator[Statement]:
        if not isinstance(statement, Assignment):
            yield statement
            return
        if wide:
            *copies, statement = _without_gathers(statement, stage)
            yield from copies
        if isinstance(statement, Routine) or not stacks:
            yield statement
            return
        turns, loops = 1, []
        for loop in reversed(_reordered(statement) if wide else statement.loops):
            turns *= loop.length if loop.length.is_Integer and not (wide and loop.vector) else 1
            loops.append(loop._replace(rolled=loop.rolled or loop.length in counts or turns > _MOST_UNROLLED))
        yield dataclasses.replace(statement, loops=tuple(reversed(loops)))

    fits: dict[Stage, list[Statement]] = defaultdict(list)
    for stage, own in stages.items():
        for new in (new for old in own for new in fit(old, stage)):
            is_for_row = isinstance(new, Routine) and new.name == _TRANSPOSE and new.writes[0].level is Level.ROW
            fits[Stage(stage.sweep, -1) if is_for_row else stage].append(new)
    return dict(sorted(fits.items()))


def _reordered(statement: Assignment) -> tuple[Loop, ...]:
    """A sum down the columns of one matrix, for each of a stack, takes one strip of it through the whole stack."""
    if statement.folded != 1 or len(statement.loops) != 3 or not statement.loops[1].vector:
        return statement.loops
    stack, along, down = statement.loops
    of_matrices = [read for read in statement.reads if any(_steps(read, along)) and any(_steps(read, down))]
    is_shared = bool(of_matrices) and not any(any(_steps(read, stack)) for read in of_matrices)
    return (along, stack, down) if is_shared else statement.loops


def _steps(read: Read, loop: Loop) -> list[object]:
    """How far one turn goes in each axis."""
    return [sum(step for base, step in position.terms if base == loop.variable) for position in read.index]


def _is_contiguous(read: Read, loop: Loop) -> bool:
    return _steps(read, loop) == [*[0] * (len(read.index) - 1), 1]


def _numbers_read(part: Expression) -> list[Read]:
    """The reads of real numbers."""
    if isinstance(part, Apply):
        return [read for operand in part.operands for read in _numbers_read(operand)]
    return [part] if isinstance(part, Read) and not part.buffer.is_int64 else []


def _without_gathers(statement: Assignment, stage: Stage) -> list[Statement]:
    """A gather takes many times as long as a vector's share of a transposed square."""
    along = next((loop for loop in statement.loops if loop.vector), None)
    if along is None:
        return [statement]
    strided = [
        read for read in _numbers_read(statement.value) if any(_steps(read, along)) and not _is_contiguous(read, along)
    ]
    if strided and isinstance(statement.value, Read) and typical(along.length) <= _MOST_SCALARS:
        return [dataclasses.replace(statement, loops=tuple(loop._replace(vector=False) for loop in statement.loops))]
    copies = {read: copy for read in strided if (copy := _transposed(read, statement, along, stage))}
    if isinstance(statement.value, Read) and statement.value in copies:
        routine, read = copies[statement.value]
        if _is_plain_copy(statement, read):
            arguments = [statement.target.buffer if x is read.buffer else x for x in routine.arguments]
            return [dataclasses.replace(routine, arguments=arguments, writes=statement.writes)]

    def replaced(part: Expression) -> Expression:
        if isinstance(part, Apply):
            return dataclasses.replace(part, operands=tuple(map(replaced, part.operands)))
        return copies[part][1] if isinstance(part, Read) and part in copies else part

    value = replaced(statement.value)
    return [*(routine for routine, _ in copies.values()), dataclasses.replace(statement, value=value)]


def _is_plain_copy(statement: Assignment, read: Read) -> bool:
    """Whether its target would be the same as the buffer of `read`, if that were its value."""
    target, source = statement.target.buffer, read.buffer
    is_alike = (target.shape, target.level, statement.target.index) == (source.shape, source.level, read.index)
    is_plain = target.kind is Kind.BUFFER and not any(target.options.values())
    return is_alike and is_plain and not (statement.adding or statement.folded)


def _transposed(read: Read, statement: Assignment, along: Loop, stage: Stage) -> tuple[Routine, Read] | None:
    """A routine that copies the entries which are read, in the order of the loops, and the read of that copy."""
    source, others = read.buffer, [loop for loop in statement.loops if not loop.vector and any(_steps(read, loop))]
    across = max((loop for loop in others if _is_contiguous(read, loop)), key=lambda x: typical(x.length), default=None)
    is_picked = any(not isinstance(base, str) for position in read.index for base, _ in position.terms)
    if not across or is_picked or source.kind not in (Kind.ARGUMENT, Kind.STATE, Kind.BUFFER):
        return None
    loops = [*(loop for loop in others if loop is not across), across, along]
    shape = tuple(loop.length for loop in loops)
    if typical(size_of(shape)) > typical(size_of(source.shape)):
        # A copy of overlapping windows would multiply the memory.
        return None
    # A stack is transposed once for all of its row's steps.
    level = Level.ROW if source.level is Level.ROW and varies(*shape) else stage.level
    shape = tuple(map(in_full, shape)) if level is Level.ROW else shape
    copy = Buffer(Kind.BUFFER, source.hint and f"{source.hint}_T", shape, level)
    entry = Places(tuple(loop.variable for loop in loops), (read.index,))
    routine = Routine(_TRANSPOSE, (Context.POINT, copy, source, entry), [copy], statement.guard)
    return routine, Read(copy, tuple(Position.of(loop.variable) for loop in loops))
