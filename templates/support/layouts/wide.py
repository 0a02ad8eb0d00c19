"""The layout for large models: the lanes of a vector are the entries of one point.

A group of rows goes through time in blocks. A block holds no point past the end of a row, and its points lie side by
side, so one matrix product serves them all.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from ..interface.description import PER_ROW
from ..matrices.contractions import Contraction
from ..matrices.sums import BlockAccumulator, OuterAccumulator, TableAccumulator
from ..matrices.terms import Terms
from ..matrices.tiles import TILE_ROWS
from ..matrices.weights import Packed
from ..staging.memory import (
    Ramp,
    advanced,
    counted,
    fewer,
    lanes_below,
    load,
    more,
    parts_of,
    register_lanes,
    store,
    vectors_over,
)
from ..staging.outlining import apart, keep_whole
from ..staging.values import FLOAT64, INT64, Value, bit_width, lanewise, loop, settled, staged, where
from .buffers import Accumulator, Argument, Buffer
from .kernel import Clock, Kernel
from .points import BLOCK, POINT, ROW, SHARED, TAPE, Point
from .ragged_blocks import Taper, cut_into_blocks, list_points
from .sorting import sort_rows
from .variants import CACHED_WEIGHT_BYTES, STEPS_OF_A_BRIDGE

#: Enough points that a product outweighs fetching its matrix, and few enough that they stay in the cache.
POINTS_IN_BLOCK = 96
#: Each block passes over the matrices that its rows sum for themselves, so those take few rows and many steps.
ROWS_WITH_OWN_SUMS = 4
#: A mask spares only what lies past a block's last step, so a short series is cut finer, while the tiles stay full.
BLOCKS_UNDER_A_MASK, FEWEST_STEPS_UNDER_A_MASK = 6, 32
#: The matrices of the points in a block should stay in a core's cache, and those of the rows in a step near it.
BYTES_OF_BLOCK, BYTES_OF_STEP = 512 * 1024, 48 * 1024
#: With no matrix to fetch, a group takes so much of the caller's data. Its float32 sums must stay short.
BYTES_OF_TABLE, MOST_ROWS_OF_TABLE = 16 * 1024, 256
#: Along a longer axis, going from point to point would skip through memory.
MOST_VECTORS_OUTSIDE = 2
#: So small a kernel compiles no sooner in parts, and would feel the calls.
MOST_BUFFERS_IN_ONE_FUNCTION = 8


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
        self, kernel: WideKernel, clock: Any, rows: Any, steps: Any = 1, step: Any = 0, tape: Any = 0, start: Any = 0
    ) -> None:
        rows = 1 if kernel.variant.one_row else rows
        self.kernel, self.rows, self.steps, self.step, self.tape, self.start = kernel, rows, steps, step, tape, start
        self.clock, self.count, self.backward = clock, rows * steps, False
        self.position: Any = 0
        self.ahead: Any = None
        self.last_step, self.spacing = step + steps - 1, 1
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
        return Point(slots, *where_it_is, ahead=self.ahead, last_step=self.last_step, steps_on=steps_on)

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
            yield from self._each_step()

    def _each_step(self) -> Iterator[WideSpan]:
        for turn in loop(0, self.steps):
            step = self.steps - 1 - turn if self.backward else turn
            start, rows = step * self.rows, self.rows
            if starts := self.clock.step_starts:
                start = load(starts.pointer, step)
                rows = load(starts.pointer, step + 1) - start
            span = WideSpan(self.kernel, self.clock, rows, 1, self.step + step, self.tape, start)
            span.ahead, span.last_step, tape = self.ahead, self.last_step, self.clock.tape
            if tape and not self.kernel.variant.one_row:
                place = self.tape + start + (-rows if self.backward else rows)
                span.next_tape = advanced(tape.pointer, place * tape.point_stride)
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


class WideKernel(Kernel):
    lanes_are_points, clock_type = False, WideClock
    apart = staticmethod(apart)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.lanes = self.row_lanes = register_lanes(self.real_type)
        self.weights: Any = 0
        #: A product inside a scan needs the rows of a tile, however large their own matrices are.
        self.fewest_rows = 1
        #: The size of each matrix that a row's steps share in a product, or sum into.
        self.row_matrices: list[Any] = []
        #: The length of each vector that is a row's own data.
        self.tables: list[Any] = []
        self.matrices: list[Packed] = []
        self.block_sums: list[BlockAccumulator] = []
        self.outer_sums: list[OuterAccumulator] = []
        self.terms = Terms()
        self.rows_have_own_sums = self.has_horizon = False

    def argument(self, key: str, per: str, *shape: Any) -> Argument:
        if per == PER_ROW and ":" not in key and len(shape) == 1:
            self.tables += shape
        return super().argument(key, per, *shape)

    def along(self, count: Any) -> Iterator[Ramp]:
        """A loop over an axis, a vector of entries at a time."""
        with apart():
            yield from vectors_over(count, self.lanes)

    def packed(self, outputs: Any, inputs: Any, terms: str = "", recurrent: bool = False) -> Packed:
        self.fewest_rows = TILE_ROWS if recurrent else self.fewest_rows
        self.matrices.append(matrix := Packed(self, outputs, inputs, self.is_long(terms)))
        return matrix

    def contraction(self, *lengths: Any, **groups: Any) -> Contraction:
        return Contraction(self, *lengths, **groups)

    def horizon(self, lifetime: str, integer: bool) -> Buffer:
        self.has_horizon = True
        return self.buffer(lifetime, integer=integer)

    def before_block(self) -> None:
        # A replay must add up each product in the order in which the first run did.
        for matrix in self.matrices:
            matrix.backward.value = 0

    def outer_accumulator(self, lifetime: str, rows: Any, columns: Any) -> OuterAccumulator:
        self.accumulators.append(accumulator := OuterAccumulator(self, lifetime, rows, columns))
        self.rows_have_own_sums |= lifetime == ROW
        self.outer_sums += [accumulator] if lifetime == SHARED else []
        self.block_sums.append(accumulator)
        return accumulator

    def stack_accumulator(self, lifetime: str, *shape: Any) -> BlockAccumulator:
        self.accumulators.append(accumulator := BlockAccumulator(self, lifetime, shape))
        self.block_sums.append(accumulator)
        return accumulator

    def table_accumulator(self, lifetime: str, rows: Any, columns: Any) -> Accumulator:
        self.accumulators.append(accumulator := TableAccumulator(self, lifetime, rows, columns))
        return accumulator

    def plan_blocks(self) -> None:
        is_cached = staged(self.weights * (bit_width(self.real_type) // 8), INT64) <= CACHED_WEIGHT_BYTES
        without_time = where(is_cached, POINTS_IN_BLOCK, 2 * POINTS_IN_BLOCK)
        most = where(self.steps == 0, without_time, where(is_cached, 2 * TILE_ROWS, 8 * TILE_ROWS))
        points: Any = POINTS_IN_BLOCK
        if self.rows_have_own_sums:
            most, points = where(self.steps == 0, most, ROWS_WITH_OWN_SUMS), 2 * POINTS_IN_BLOCK
        if self.has_plain_rows and isinstance(self.weights, int):
            most = where(self.steps == 0, self._rows_of_tables(), most)
        if self.row_matrices:
            most, points = self._blocks_for_stacks(most)
        elif any(len(buffer.shape) > 1 and buffer.lifetime in (ROW, BLOCK, TAPE) for buffer in self.buffers):
            in_block = self._fitting(BYTES_OF_BLOCK, BLOCK, TAPE)
            in_rows = where(self.steps == 0, self._fitting(BYTES_OF_BLOCK, ROW), self._fitting(BYTES_OF_STEP, ROW))
            most, points = fewer(most, more(fewer(in_rows, in_block), self.fewest_rows)), fewer(points, in_block)
        self.rows = self.group_rows = more(parts_of(self.count, more(parts_of(self.count, most), 1)), 1)
        self.has_one_span = (self.steps <= 1) & (self.count <= self.rows)
        self.row_table = self._row_table()
        for clock in self.clocks.values():
            steps = more(points // self.rows, STEPS_OF_A_BRIDGE // 2 if self.variant.bridged else 1)
            if self.variant.checkpointed:
                steps = more(steps, lanewise("sqrt", clock.steps.to(FLOAT64)).to(INT64) // 2)
            clock.block_points = self.rows * steps
            # A row that ends inside a block may cut it in two.
            clock.most_blocks = parts_of(clock.steps, steps) + (self.rows if self.variant.ragged else 0)
            clock.row_table = self._row_table() if self.variant.unsorted else self.row_table
            columns = ("rows", "steps", "step", "tape") if self.variant.ragged else ()
            clock.block_table = [self.reserve(SHARED, (clock.most_blocks,), INT64) for _ in columns]
            # A row's own sum of outer products needs its points evenly spaced.
            if not (self.variant.one_row or self.rows_have_own_sums):
                table = functools.partial(self.reserve, SHARED, (clock.block_points + 1,), INT64)
                clock.step_starts = table()
                clock.taper = Taper(clock.step_starts, table(), table()) if self.variant.ragged else None
            self._join_tapes(clock, is_kept=False)
            if self.variant.phase:
                self._join_tapes(clock, is_kept=True)
        #: The most that a block has, on any clock.
        self.block_points = functools.reduce(more, (clock.block_points for clock in self.clocks.values()))
        self.terms.reserve(self)

    def _rows_of_tables(self) -> Value:
        """A group's data are read twice, so they should stay in the first cache, or with long rows in the second."""
        row = more(staged(sum(self.tables), INT64) * (bit_width(self.real_type) // 8), 1)
        vectors = fewer(BYTES_OF_TABLE // row, MOST_ROWS_OF_TABLE) // self.lanes
        return more(where(vectors > 0, vectors * self.lanes, fewer(self.lanes, BYTES_OF_BLOCK // row)), 1)

    def _blocks_for_stacks(self, most: Value) -> tuple[Value, Value]:
        """The rows and the points of a block. A row's matrices are fetched anew for each, so it wants many steps."""
        in_block = self._fitting(BYTES_OF_BLOCK, BLOCK, TAPE, fetched=sum(self.row_matrices))
        if self.fewest_rows > 1:
            return most, fewer(more(POINTS_IN_BLOCK, most * 2 * TILE_ROWS), more(in_block, most))
        points = fewer(POINTS_IN_BLOCK, in_block)
        steps = self.steps
        if self.has_horizon:
            steps = fewer(steps, more(steps // BLOCKS_UNDER_A_MASK, FEWEST_STEPS_UNDER_A_MASK))
        return more(points // more(steps, 1), 1), points

    def _row_table(self) -> dict[str, Buffer]:
        columns = ["example", "sample", *(clock.steps_column for clock in self.clocks.values())]
        if self.variant.unsorted:
            columns += [ROW, *(clock.slot for clock in self.clocks.values())]
        return {name: self.reserve(SHARED, (self.rows,), INT64) for name in columns}

    def _fitting(self, budget: int, *lifetimes: str, fetched: Any = 0) -> Value:
        """The points whose matrices of these lifetimes fit a budget. Weights that must be fetched for them raise it."""
        matrices = [buffer for buffer in self.buffers if buffer.lifetime in lifetimes and len(buffer.shape) > 1]
        numbers = sum(math.prod(buffer.shape[:-1]) * self._pitch(buffer) for buffer in matrices)
        room = more(budget * 8 // bit_width(self.real_type), (self.weights + fetched) * budget // BYTES_OF_BLOCK)
        return more(staged(room, INT64) // more(numbers, 1), 1)

    def _join_tapes(self, clock: WideClock, is_kept: bool) -> None:
        starts: dict[Buffer, Any] = {}
        end: Any = 0
        taped = [own for own in self.buffers if own.lifetime == TAPE and self.clock(own.clock) is clock]
        for buffer in [own for own in taped if own.shape and own.element == self.real_type and own.is_kept == is_kept]:
            self.buffers.remove(buffer)
            self.lay_out(buffer)
            starts[buffer], end = end, end + buffer.point_stride
        if starts:
            clock.tape = tape = self.buffer(TAPE, end, clock=clock.name)
            tape.is_kept = is_kept
            clock.starts_on_tape |= {buffer: (tape, start) for buffer, start in starts.items()}

    def _point_into_tapes(self, is_kept: bool) -> None:
        for clock in self.clocks.values():
            for buffer, (tape, start) in clock.starts_on_tape.items():
                if tape.is_kept == is_kept:
                    buffer.pointer = settled(advanced(tape.pointer, start))
                    buffer.point_stride = buffer.block_stride = tape.point_stride

    def allocate(self) -> Point:
        if len(self.buffers) <= MOST_BUFFERS_IN_ONE_FUNCTION:
            keep_whole()
        call = super().allocate()
        self._point_into_tapes(is_kept=False)
        return call

    def _pitch(self, buffer: Buffer) -> Any:
        """The room for its last axis."""
        size: Any = 1
        if buffer.dense_to:
            size = parts_of((1, *buffer.shape)[-1], buffer.dense_to) * buffer.dense_to
        elif buffer.shape:
            vectors = parts_of(buffer.shape[-1], self.lanes)
            # Rows a multiple of eight cache lines apart would all compete for a few sets of the cache.
            is_aligned = vectors % 8 == 0
            vectors = vectors + (is_aligned.to(INT64) if isinstance(is_aligned, Value) else is_aligned)
            size = vectors * self.lanes
        return size

    def lay_out(self, buffer: Buffer) -> None:
        size, outer = self._pitch(buffer), buffer.shape[:-1]
        buffer.strides = [*(size * math.prod(outer[axis + 1 :]) for axis in range(len(outer))), 1][: len(buffer.shape)]
        size = size * math.prod(outer)
        if self.row_matrices and buffer.lifetime == BLOCK and outer:
            # A tile reads the same entry of many points, and an odd number of vectors spreads those over the cache.
            size = (size // self.lanes | 1) * self.lanes
        buffer.point_stride = buffer.block_stride = size
        buffer.is_dense = True
        clock = self.clock(buffer.clock)
        if self.variant.unsorted and buffer.clock and buffer.lifetime == ROW:
            buffer.slot = clock.slot
        points = {ROW: self.rows, BLOCK: clock.block_points, TAPE: self.rows * clock.steps}.get(buffer.lifetime, 1)
        whole_vectors = parts_of(buffer.point_stride * points, self.lanes) * self.lanes
        buffer.length = 1 if buffer.lifetime in (SHARED, POINT) and not buffer.shape else whole_vectors

    def fits_registers(self, buffer: Buffer) -> bool:
        return buffer.lifetime in (SHARED, POINT) and not buffer.shape and isinstance(buffer.length, int)

    def groups(self) -> Iterator[WideSpan]:
        for start in loop(0, self.count, self.rows):
            self.start_group(start)
            if self.variant.phase:
                self._point_into_tapes(is_kept=True)
            group = WideSpan(self, None, fewer(self.rows, self.count - start))
            group.position = self.first + start
            self._list_rows(group)
            for accumulator in self.accumulators_for(ROW):
                with apart():
                    accumulator.clear()
            yield group
        self._close(SHARED)

    def _list_rows(self, group: WideSpan) -> None:
        for row in loop(0, where(self.steps == 0, 0, group.rows) if self.has_plain_rows else group.rows):
            example, sample, steps_on = self.locate(group.position + row)
            for column, number in zip(self.row_table.values(), (example, sample, *steps_on.values()), strict=False):
                store(column.pointer, row, number)
        if self.variant.unsorted:
            sort_rows(self.row_table, list(self.clocks.values()), group.rows)
        for clock in self.clocks.values():
            if self.variant.ragged:
                clock.blocks = cut_into_blocks(self, clock, group.rows)
            else:
                clock.blocks = parts_of(clock.steps, most := clock.block_points // group.rows)
                for step in loop(0, fewer(most, clock.steps) + 1) if clock.step_starts else ():
                    store(clock.step_starts.pointer, step, step * group.rows)

    def after_sweep(self) -> None:
        self._close(ROW)

    def _close(self, lifetime: str) -> None:
        for accumulator in self.block_sums:
            if accumulator.lifetime == lifetime:
                with apart():
                    accumulator.close()
