"""What the wide layout needs for axes whose length is an example's own steps."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from ..staging.memory import counted, fewer, more
from ..staging.outlining import apart
from ..staging.values import Value, loop
from .buffers import Buffer
from .points import Point


class OneRow:
    """The points of a span that belong to one row, and so agree on all lengths.

    They lie `spacing` places apart, or as far apart as the steps of a `taper` start.
    """

    has_own_lengths = True

    def __init__(self, span: Any, row: Value) -> None:
        self.row, self.step, self.point_at = row, span.step, span.point_at
        self.count = self.steps = span.steps_of(row)
        self.origin, self.taper = span.point_at(0, row), span.taper
        self.spacing = 1 if self.taper else span.rows

    def steps_of(self, row: Value) -> Any:
        return self.steps

    def first_point(self) -> Point:
        return self.origin

    def rows_and_first_step(self) -> Iterator[tuple[Value, Any]]:
        yield self.row, self.step

    def points(self) -> Iterator[Point]:
        return (self.point_at(step, self.row) for step in counted(0, self.steps))


def each_row(span: Any) -> Iterator[tuple[OneRow, Point]]:
    """A loop over the rows of a span, each with its first point."""
    with apart():
        for number in loop(0, span.rows):
            row = OneRow(span, number)
            yield row, row.origin


def cut_to(room: Any, *shape: Any) -> Any:
    """A buffer or a contraction with the same memory, and the lengths of one point."""
    own = copy.copy(room)
    own.shape = shape
    return own


def seen_up_to(horizon: Buffer, p: Point, length: Any) -> Value:
    """How much of an axis any step of this block can see. Past that, a mask hides it from them all."""
    return fewer(more(p.last_step + horizon[p], 1), length)
