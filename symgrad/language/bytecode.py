"""What a frame's bytecode tells of the expression that it is evaluating."""

from __future__ import annotations

import bisect
import dis
import functools
import itertools
from types import CodeType, FrameType
from typing import Any

_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")


@functools.lru_cache(maxsize=32)
def instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (part or 0 for part in step.positions or dis.Positions())
    return (line, column), (end_line, end_column)


def running(frame: FrameType) -> list[dis.Instruction]:
    """The instructions of the innermost expression that is being evaluated. The last one is running."""
    steps = instructions(frame.f_code)
    count = bisect.bisect(steps, frame.f_lasti, key=lambda step: step.offset)
    start, end = _span(steps[count - 1])
    earlier = (steps[position] for position in reversed(range(count)))
    return list(itertools.takewhile(lambda step: start <= _span(step)[0] and _span(step)[1] <= end, earlier))[::-1]


def name_being_assigned(frame: FrameType) -> str:
    """The target of the current statement, which Python does not tell until the value is ready."""
    steps = instructions(frame.f_code)
    for position in range(bisect.bisect_left(steps, frame.f_lasti, key=lambda step: step.offset), len(steps)):
        step, previous = steps[position], steps[position - 1]
        if step.opname == "STORE_NAME":
            return step.argval
        if step.opname == "STORE_ATTR":
            return f"{previous.argval if previous.opname.startswith('LOAD') else ''}.{step.argval}"
    return ""


def variables_read(frame: FrameType) -> list[Any]:
    """The values of the variables in that expression, from left to right."""
    loads = (step.argval for step in running(frame) if step.opname.startswith(_LOADS))
    names = [name for load in loads for name in (load if isinstance(load, tuple) else [load])]
    return [frame.f_locals.get(name, frame.f_globals.get(name)) for name in names]


def is_in_a_loop(frame: FrameType) -> bool:
    jumps = (step for step in instructions(frame.f_code) if "BACKWARD" in step.opname)
    return any(jump.argval <= frame.f_lasti <= jump.offset for jump in jumps)


def has_failed(frame: FrameType) -> bool:
    """Whether a frame that is ending does so by an exception."""
    return not running(frame)[-1].opname.startswith("RETURN")
