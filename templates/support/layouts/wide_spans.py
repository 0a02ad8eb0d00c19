"""The loops of the wide layout: over the rows of a group, the points of a block, and the steps of a scan."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..staging.memory import Ramp, advanced, counted, fewer, lanes_below, load, parts_of, vectors_over
from ..staging.outlining import apart
from ..staging.values import INT64, Value, Variable, loop, repeat, staged, where
from .buffers import Buffer
from .kernel import Clock
from .points import BLOCK, POINT, ROW, TAPE, Point
from .ragged_blocks import Taper, list_points

#: Along a longer axis, going from point to point would skip through memory.
MOST_VECTORS_OUTSIDE = 2


class WideClock(Clock):
    """Its `row_table` has the longest rows first. That of a group has the same columns."""

    block_points: Any
    row_table: dict[str, Buffer]
    block_table: list[Buffer]
    #: The arrays that are kept for a point lie together in this, each from its start, so a step needs one run.
    #: Between the phases of a pullback, it has those that outlast the forward phase.
    tape: Buffer | None = None
    taper: Taper | None = None
    #: Where each step starts in its block. A scan reads this for equal rows too, so its code serves both variants.
    step_starts: Buffer | None = None

    def __init__(self, name: str, steps: Value) -> None:
        super().__init__(name, steps)
        #: The columns that hold a row's steps, and its place in this clock's order.
        self.steps_column, self.slot = f"steps:{name}", f"{ROW}:{name}"
        self.starts_on_tape: dict[Buffer, tuple[Buffer, Any]] = {}


class WideSpan:
    """`steps` steps of the first `rows` rows in its clock's order, or with no clock all the rows of a group.

    `start` is the place of its first point in the block. With a `taper`, its later steps may have fewer rows.
    """

    has_own_lengths = False
    taper: Taper | None = None

    def __init__(
        self, kernel: Any, clock: Any, rows: Any, steps: Any = 1, step: Any = 0, tape: Any = 0, start: Any = 0
    ) -> None:
        rows = 1 if kernel.variant.one_row else rows
        self.kernel, self.rows, self.steps, self.step, self.tape, self.start = kernel, rows, steps, step, tape, start
        self.clock, self.count, self.backward = clock, rows * steps, False
        self.position: Any = 0
        self.ahead: Any = None
        self.last_step, self.spacing = step + steps - 1, 1
        #: Where the next step's tape starts, and the same until a product of all the rows has fetched it.
        self.tape_ahead: Any = None
        self.next_tape: Value | None = None
        self.is_step = isinstance(steps, int)

    def start_of(self, step: Any) -> Any:
        is_first = isinstance(step, int) and step == 0
        return load(self.taper.starts.pointer, step) if self.taper and not is_first else step * self.rows

    def steps_of(self, row: Any) -> Any:
        return fewer(self.point_at(0, row).steps - self.step, self.steps) if self.taper else self.steps

    def point_at(self, step: Any, row: Any, number: Any = None) -> Point:
        place = self.start + (self.start_of(step) + row if number is None else number)
        own = {name: load(column.pointer, row) for name, column in (self.clock or self.kernel).row_table.items()}
        steps_on = {name: own[clock.steps_column] for name, clock in self.kernel.clocks.items()}
        slots, steps = {POINT: 0, ROW: row, BLOCK: place, TAPE: place}, self.clock and steps_on[self.clock.name]
        if self.kernel.variant.unsorted:
            slots |= {name: own[name] for name in own if name.startswith(ROW)}
            slots[self.clock.slot if self.clock else ROW] = row
        if self.kernel.has_plain_rows and not self.clock:
            own |= {"example": self.position + row, "sample": staged(0, INT64)}
            steps_on = {name: clock.steps for name, clock in self.kernel.clocks.items()}
        where_it_is = own["example"], own["sample"], self.step + step, steps, self.tape
        point = Point(slots, *where_it_is, ahead=self.ahead, last_step=self.last_step, steps_on=steps_on)
        return point._replace(tape_ahead=self._halves_of_tape(row)) if self.tape_ahead is not None else point

    def _halves_of_tape(self, row: Any) -> Iterator[tuple[Value, Any]]:
        stride = self.clock.tape.point_stride
        for half in range(2):
            yield advanced(self.tape_ahead, row * stride + half * (stride // 2)), stride // 2

    def first_point(self) -> Point:
        return self.point_at(0, 0)

    def rows_and_first_step(self) -> Iterator[tuple[Value, Any]]:
        with apart():
            yield from ((row, self.step) for row in loop(0, self.rows))

    def points(self) -> Iterator[Point]:
        with apart():
            yield from map(self._point, counted(0, self.count))

    def again(self) -> Iterator[Point]:
        """A loop over the rows of a group whose data are in the cache, which fetches those of the next."""
        return (self.point_at(0, row)._replace(group_rows=self.kernel.rows) for row in loop(0, self.count))

    def abreast(self) -> Iterator[Point]:
        """A loop over the points, with one in each lane. Only the points of a group know their examples."""
        kernel = self.kernel
        with apart():
            for run in vectors_over(self.count, kernel.lanes):
                slots = {ROW: run, BLOCK: run + self.start, TAPE: run + self.start}
                point = Point(slots, tape=self.tape, lanes=run.lanes, mask=run.mask)
                if kernel.has_plain_rows or self.clock:
                    yield point._replace(first_example=self.position + run.start)
                else:
                    example, sample = (load(kernel.row_table[name].pointer, run) for name in ("example", "sample"))
                    yield point._replace(example=example, sample=sample)

    def _point(self, number: Value) -> Point:
        if self.is_step or self.kernel.variant.one_row:
            return self.point_at(0, number) if self.is_step else self.point_at(number, 0)
        if self.taper:
            return self.point_at(load(self.taper.steps.pointer, number), load(self.taper.rows.pointer, number), number)
        # A multiplication that divides exactly, for numbers as small as these.
        step = number * parts_of(1 << 32, self.rows) >> 32
        return self.point_at(step, number - step * self.rows, number)

    def entries(self, length: Any) -> Iterator[tuple[Point, Ramp]]:
        """A loop over the points and along an axis. If the axis is short, the points run inside."""
        with apart():
            yield from self._entries(length)

    def _entries(self, length: Any) -> Iterator[tuple[Point, Ramp]]:
        lanes = self.kernel.lanes
        if isinstance(self.count, int):
            yield from ((self.first_point(), run) for run in vectors_over(length, lanes))
            return
        vectors = staged(parts_of(length, lanes), INT64)
        is_short = (vectors < self.count) & (vectors <= MOST_VECTORS_OUTSIDE)
        across, along = is_short.to(INT64), (~is_short).to(INT64)
        for outer in loop(0, where(is_short, vectors, self.count)):
            for inner in loop(0, where(is_short, self.count, vectors)):
                start = (outer * across + inner * along) * lanes
                is_whole = isinstance(length, int) and length % lanes == 0
                mask = None if is_whole else lanes_below(length - start, lanes)
                yield self._point(outer * along + inner * across), Ramp(start, lanes, mask)

    def each_step(self) -> Iterator[WideSpan]:
        with apart():
            yield from self._each_step(loop(0, self.steps))

    def steps_until(self, halted: Buffer) -> Iterator[WideSpan]:
        """A block of equally long rows ends early, once this state is set in all of them."""
        turn = Variable(staged(0, INT64))

        def goes_on() -> Value:
            running = Variable(staged(0, INT64))
            for row in loop(0, self.rows):
                running.value += (halted[self.point_at(0, row)] == 0).to(INT64)
            return (turn.value < self.steps) & (running.value > 0)

        with apart():
            for step in self._each_step(turn.value for _ in repeat(goes_on)):
                yield step
                turn.value += 1
        self.steps, self.count = turn.value, turn.value * self.rows

    def _each_step(self, turns: Iterator[Value]) -> Iterator[WideSpan]:
        for turn in turns:
            step = self.steps - 1 - turn if self.backward else turn
            start, rows = step * self.rows, self.rows
            if starts := self.clock.step_starts:
                start = load(starts.pointer, step)
                rows = load(starts.pointer, step + 1) - start
            span = WideSpan(self.kernel, self.clock, rows, 1, self.step + step, self.tape, start)
            span.ahead, span.last_step, tape = self.ahead, self.last_step, self.clock.tape
            if tape:
                place = self.tape + start + (-rows if self.backward else rows)
                span.tape_ahead = advanced(tape.pointer, place * tape.point_stride)
                span.next_tape = None if self.kernel.variant.one_row else span.tape_ahead
            yield span

    def block(self, clock: WideClock, number: Value, backward: bool) -> WideSpan:
        if self.kernel.variant.ragged:
            block = WideSpan(self.kernel, clock, *(load(column.pointer, number) for column in clock.block_table))
            if clock.taper:
                block.taper, block.count = clock.taper, list_points(clock, block)
        else:
            most = clock.block_points // self.rows
            step = number * most
            block = WideSpan(self.kernel, clock, self.rows, fewer(most, clock.steps - step), step, step * self.rows)
        block.backward, block.ahead = backward, -block.steps if backward else block.steps
        return block
