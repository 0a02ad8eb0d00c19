"""Cuts a group of unequally long rows, the longest first, into blocks of steps.

A block holds the points of its first step, then those of the next, and so on. It tapers as rows end, so that its
products have as many points as those of equal rows do.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..staging.memory import load, more, store
from ..staging.outlining import apart
from ..staging.values import INT64, Value, Variable, loop, repeat, staged
from .buffers import Buffer


class Taper(NamedTuple):
    """For the block in flight: where each step starts and the last one ends, and the step and the row of each point."""

    starts: Buffer
    steps: Buffer
    rows: Buffer


def drop_ended(clock: Any, alive: Variable, step: Value) -> None:
    lengths = clock.row_table[clock.steps_column].pointer
    for _ in repeat(lambda: (alive.value > 0) & (load(lengths, more(alive.value - 1, 0)) <= step)):
        alive.value -= 1


def cut_into_blocks(kernel: Any, clock: Any, rows: Any) -> Value:
    """Fills the clock's table of blocks, and gives their number. With no taper, a block ends where any row does."""
    alive, step, tape, blocks = (Variable(staged(number, INT64)) for number in (rows, 0, 0, 0))

    def has_room(fewest_rows: Any, end: Value) -> Value:
        return (alive.value >= fewest_rows) & (tape.value + alive.value <= end)

    drop_ended(clock, alive, step.value)
    for _ in repeat(lambda: alive.value > 0):
        kernel.stop_if_asked()
        first_rows, first_step, start = alive.value, step.value, tape.value
        fewest = 1 if clock.taper else first_rows
        for _ in repeat(functools.partial(has_room, fewest, start + clock.block_points)):
            tape.value += alive.value
            step.value += 1
            drop_ended(clock, alive, step.value)
        numbers = first_rows, step.value - first_step, first_step, start
        for column, number in zip(clock.block_table, numbers, strict=True):
            store(column.pointer, blocks.value, number)
        blocks.value += 1
    return blocks.value


def list_points(clock: Any, block: Any) -> Value:
    """Fills the clock's taper for this block, and gives the number of its points."""
    taper, alive, start = clock.taper, Variable(block.rows), Variable(staged(0, INT64))
    with apart():
        store(taper.starts.pointer, 0, 0)
        for step in loop(0, block.steps):
            drop_ended(clock, alive, block.step + step)
            for row in loop(0, alive.value):
                store(taper.steps.pointer, start.value + row, step)
                store(taper.rows.pointer, start.value + row, row)
            start.value += alive.value
            store(taper.starts.pointer, step + 1, start.value)
    return start.value
