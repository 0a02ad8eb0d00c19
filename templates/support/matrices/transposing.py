"""Copies a view whose last axis does not run along memory, a square at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..layouts.buffers import Buffer
from ..layouts.points import Point
from ..staging.memory import Ramp, advanced, counts, fewer, interleaved, lanes_below, load, register_lanes, store
from ..staging.values import Value, loop, when
from .contractions import each_index
from .tiles import outlined


def copy_transposed(p: Point, copy: Buffer, source: Any, entry: Callable[..., Any]) -> None:
    """`entry` gives the source's entry for one of the copy's. The last axis but one runs along the source's memory."""
    *stack, rows, columns = copy.shape
    for index in each_index(stack):
        first, second = (source.offset(p, *entry(*index, 0, column)) for column in (0, 1))
        to = advanced(copy.pointer, copy.offset(p, (*index, 0, 0)))
        transpose_squares(to, advanced(source.pointer, first), *counts(copy.strides[-2], second - first, rows, columns))


@outlined
def transpose_squares(to: Value, source: Value, row: Value, source_row: Value, rows: Value, columns: Value) -> None:
    """The copy is written in whole vectors."""
    lanes = register_lanes(to.element.pointee)
    for first in loop(0, rows, lanes):
        mask = lanes_below(rows - first, lanes)
        for column in loop(0, columns, lanes):
            starts = (fewer(column + k, columns - 1) * source_row + first for k in range(lanes))
            lines = interleaved([load(source, Ramp(start, lanes), mask).to(to.element.pointee) for start in starts])
            for k, line in enumerate(lines):
                with when(first + k < rows):
                    store(to, Ramp((first + k) * row + column, lanes), line)
