"""With several clocks no one order has the longest rows first, so each clock has its own order of a group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..staging.memory import load, store
from ..staging.values import INT64, Value, Variable, loop, staged
from .buffers import Buffer
from .points import ROW


def rank_of(lengths: Buffer, row: Value, rows: Any) -> Value:
    """The place of a row if the longest come first, and equal ones keep their order."""
    own, before = load(lengths.pointer, row), Variable(staged(0, INT64))
    for other in loop(0, rows):
        length = load(lengths.pointer, other)
        before.value += ((length > own) | ((length == own) & (other < row))).to(INT64)
    return before.value


def sort_rows(table: dict[str, Buffer], clocks: Sequence[Any], rows: Any) -> None:
    """Gives each clock the group's `table` in its own order. Every table says where a row lies in all the orders."""
    for row in loop(0, rows):
        store(table[ROW].pointer, row, row)
        ranks = [rank_of(table[clock.steps_column], row, rows) for clock in clocks]
        for clock, rank in zip(clocks, ranks, strict=True):
            store(table[clock.slot].pointer, row, rank)
        for name, column in table.items():
            entry = load(column.pointer, row)
            for clock, rank in zip(clocks, ranks, strict=True):
                store(clock.row_table[name].pointer, rank, entry)
