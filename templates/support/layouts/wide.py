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
from ..matrices.data_products import DataProduct
from ..matrices.sums import BlockAccumulator, OuterAccumulator, TableAccumulator
from ..matrices.terms import Terms
from ..matrices.tiles import TILE_ROWS, share_of
from ..matrices.weights import Packed
from ..staging.memory import Ramp, advanced, fewer, lanes_below, more, parts_of, register_lanes, store, vectors_over
from ..staging.outlining import apart, keep_whole
from ..staging.values import FLOAT64, INT64, Value, lanewise, loop, settled, where
from ..threads.teams import in_team
from .block_sizes import rows_and_points
from .buffers import Accumulator, Argument, Buffer, OnlyTerm
from .kernel import Kernel
from .points import BLOCK, POINT, ROW, SHARED, TAPE, Point
from .ragged_blocks import Taper, cut_into_blocks
from .sorting import sort_rows
from .variants import STEPS_OF_A_BRIDGE, WORK_OF_AN_ENTRY
from .wide_spans import WideClock, WideSpan

#: So small a kernel compiles no sooner in parts, and would feel the calls.
MOST_BUFFERS_IN_ONE_FUNCTION = 8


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

    def shared_out(self, count: Any, entries: Any, along: bool = False) -> Iterator[Any]:
        """`each` or `along`, for turns that work on so many entries apiece, and that a team may take side by side."""
        if not self.variant.team:
            yield from (self.along if along else self.each)(count)
            return
        lanes = self.lanes if along else 1
        with in_team(self, count * entries, WORK_OF_AN_ENTRY) as which:
            for turn in loop(*share_of(parts_of(count, lanes), *which)):
                yield Ramp(turn * lanes, lanes, lanes_below(count - turn * lanes, lanes)) if along else turn

    def packed(self, outputs: Any, inputs: Any, terms: str = "", recurrent: bool = False) -> Packed:
        self.fewest_rows = TILE_ROWS if recurrent else self.fewest_rows
        self.matrices.append(matrix := Packed(self, outputs, inputs, self.is_long(terms)))
        return matrix

    def contraction(self, *lengths: Any, **groups: Any) -> Contraction:
        return Contraction(self, *lengths, **groups)

    def data_product(self, rows: Any, columns: Any, transposed: bool) -> DataProduct:
        return DataProduct(self, rows, columns, transposed)

    def horizon(self, lifetime: str, integer: bool) -> Buffer:
        self.has_horizon = True
        return self.buffer(lifetime, integer=integer)

    def before_block(self) -> None:
        # A replay must add up each product in the order in which the first run did.
        for matrix in self.matrices:
            matrix.backward.value = 0

    def accumulator(self, lifetime: str, *shape: Any, once_a_row: bool = False, **options: Any) -> Any:  # type: ignore[override]
        """With one row, a sum that gets one term from each is just that term."""
        if once_a_row and self.variant.one_row:
            self.buffers.append(term := OnlyTerm(lifetime, shape, self.real_type))
            return term
        return super().accumulator(lifetime, *shape, **options)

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
        most, points = rows_and_points(self)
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

    def _row_table(self) -> dict[str, Buffer]:
        columns = ["example", "sample", *(clock.steps_column for clock in self.clocks.values())]
        if self.variant.unsorted:
            columns += [ROW, *(clock.slot for clock in self.clocks.values())]
        return {name: self.reserve(SHARED, (self.rows,), INT64) for name in columns}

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

    def pitch(self, buffer: Buffer) -> Any:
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
        size, outer = self.pitch(buffer), buffer.shape[:-1]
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
