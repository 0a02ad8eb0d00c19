"""Sums over many points in the wide layout: the gradients of shared matrices, of biases and of embeddings."""

from __future__ import annotations

import functools
import operator
from typing import Any

from ..layouts.buffers import Accumulator, Buffer, first_row, point_and_entry
from ..layouts.points import ROW, SHARED, Point, present_lanes
from ..staging.memory import (
    Ramp,
    advanced,
    counts,
    fewer,
    interleaved,
    lanes_below,
    load,
    more,
    parts_of,
    register_lanes,
    store,
    vectors_over,
)
from ..staging.outlining import apart
from ..staging.values import FLOAT32, FLOAT64, INT64, Value, Variable, any_lane, loop, staged, when, where
from ..threads.teams import share_matrix
from .tiles import (
    TILE_ROWS,
    balanced_cuts,
    each_case,
    is_streamed,
    outlined,
    panel_product,
    panels_over,
    share_of,
    widest_panel,
)
from .weights import WORK_TO_PACK

#: The inner length that keeps one panel of a weight gradient's right factor in the first cache.
OUTER_CHUNK = 128
#: How far ahead a left factor that is too large for the cache is fetched.
COLUMNS_AHEAD = 48
#: A float32 sum of outer products moves to float64 after this many blocks.
BLOCKS_BETWEEN_SPILLS = 128
#: What it costs to transpose one entry, in halves of a multiply-add of vectors.
COST_TO_TRANSPOSE = 2


@outlined
def outer_products(
    c: Value,
    c_row: Value,
    a: Value,
    a_row: Value,
    b: Value,
    b_row: Value,
    rows: Value,
    columns: Value,
    count: Value,
    adding: Value,
    part: Value,
    parts: Value,
) -> None:
    """Some rows of C = Aᵀ B, or C += Aᵀ B: the sum of `count` outer products. B and C are used in whole vectors."""
    lanes, one = register_lanes(c.element.pointee), staged(1, INT64)
    first, stop = (fewer(tiles * TILE_ROWS, rows) for tiles in share_of(parts_of(rows, TILE_ROWS), part, parts))
    for start, chunk in balanced_cuts(count, OUTER_CHUNK):
        left, is_added = advanced(a, start * a_row + first), adding | (start > 0)
        with when(~(is_far := is_streamed(a, chunk * rows))):
            for column, vectors in panels_over(columns, lanes):
                factors = left, one, a_row, advanced(b, start * b_row + column), b_row
                panel_product(
                    advanced(c, first * c_row + column), c_row, *factors, stop - first, chunk, vectors, is_added
                )
        with when(is_far):
            # A and C pass through the cache once, and a tile fetches the columns of A that a later one will read.
            for row, height in balanced_cuts(stop - first, TILE_ROWS):
                for column, vectors in panels_over(columns, lanes):
                    factors = advanced(left, row), one, a_row, advanced(b, start * b_row + column), b_row
                    tile, ahead = advanced(c, (first + row) * c_row + column), advanced(left, row + COLUMNS_AHEAD)
                    panel_product(tile, c_row, *factors, height, chunk, vectors, is_added, ahead, a_row)


@outlined
def copy_matrix(
    result: Value,
    c: Value,
    c_row: Value,
    rows: Value,
    columns: Value,
    is_flipped: Value,
    is_set: Value,
    part: Value,
    parts: Value,
) -> None:
    """Some rows of C, or zeros if it is not set, into a dense `result` or into its transpose."""
    lanes = register_lanes(c.element.pointee)
    first, stop = (fewer(squares * lanes, rows) for squares in share_of(parts_of(rows, lanes), part, parts))
    with when(~is_flipped):
        for row in loop(first, stop):
            for run in vectors_over(columns, lanes):
                store(result, run + row * columns, where(is_set, load(c, run + row * c_row), 0), run.mask)
    with when(is_flipped):
        for row in loop(first, stop, lanes):
            for column in loop(0, columns, lanes):
                square = [load(c, Ramp(fewer(row + k, rows - 1) * c_row + column, lanes)) for k in range(lanes)]
                for k, line in enumerate(interleaved(square)):
                    mask = lanes_below(rows - row, lanes) & (column + k < columns)
                    store(result, Ramp((column + k) * rows + row, lanes), where(is_set, line, 0), mask)


@outlined
def sum_rows(total: Value, a: Value, a_row: Value, rows: Value, columns: Value) -> None:
    """Adds the rows of A, in whole vectors, to a float64 `total`."""
    element = a.element.pointee
    lanes = register_lanes(element)
    for first, count in balanced_cuts(rows, OUTER_CHUNK):
        for column, vectors in panels_over(columns, lanes):
            for width in each_case(vectors, range(1, widest_panel() + 1)):
                sums = {Ramp(column + n * lanes, lanes): Variable(staged(0, element, lanes)) for n in range(width)}
                for row in loop(first, first + count):
                    for place, so_far in sums.items():
                        so_far.value += load(a, place + row * a_row)
                for place, so_far in sums.items():
                    store(total, place, load(total, place) + so_far.value.to(FLOAT64))


def add_rows(span: Any, accumulator: Accumulator, vector: Buffer) -> None:
    """Adds the vectors of all the points of `span` to a sum over the call."""
    if not accumulator.kernel.replaying:
        sum_rows(
            accumulator.long.pointer, first_row(vector, span), *counts(vector.point_stride, span.count, *vector.shape)
        )


def cost_of_row(columns: Value, lanes: int) -> Value:
    """Of one term, in halves of a multiply-add. A tile that is one vector wide waits for its loads."""
    return more(2 * parts_of(columns, lanes), 3)


class BlockAccumulator:
    """A sum to which the tiles add a block of points at a time. In float32 it moves to float64 now and then."""

    def __init__(self, kernel: Any, lifetime: str, shape: tuple[Any, ...]) -> None:
        self.kernel, self.lifetime = kernel, lifetime
        self.short = kernel.reserve(lifetime, shape, kernel.real_type)
        self.long = kernel.reserve(lifetime, shape, FLOAT64) if kernel.real_type == FLOAT32 else None
        self.added, self.spills = Variable(staged(0, INT64)), Variable(staged(0, INT64))

    def clear(self) -> None:
        """The equations clear the entries, of which a row may have few."""
        self.added.value = self.spills.value = 0

    def count_block(self, points: Any) -> None:
        # Between checkpoints a block grows with the series, and then counts as several.
        self.added.value += parts_of(points, OUTER_CHUNK) if self.kernel.variant.checkpointed else 1
        if self.long is not None:
            with when(self.added.value >= BLOCKS_BETWEEN_SPILLS, likely=False):
                self._spill(self.long)

    def _spill(self, long: Buffer) -> None:
        for run in self.short.runs(self.kernel.lanes):
            earlier = where(self.spills.value > 0, load(long.pointer, run), 0)
            store(long.pointer, run, earlier + load(self.short.pointer, run).to(FLOAT64))
            store(self.short.pointer, run, 0)
        self.added.value, self.spills.value = 0, self.spills.value + 1

    def close(self) -> None:
        """Bring the whole sum into the short buffer."""
        if self.long is not None:
            with when(self.spills.value > 0):
                for run in self.short.runs(self.kernel.lanes):
                    total = load(self.long.pointer, run) + load(self.short.pointer, run).to(FLOAT64)
                    store(self.short.pointer, run, total)
                self.spills.value, self.added.value = 0, 1

    def __getitem__(self, key: Any) -> Value:
        return self.short[key]

    def __setitem__(self, key: Any, number: Any) -> None:
        self.short[key] = number


class OuterAccumulator(BlockAccumulator):
    """The sum of `outer(left, right)` over points, for each row or for the whole call.

    It is kept transposed if that fills the vectors much better.
    """

    def __init__(self, kernel: Any, lifetime: str, rows: Any, columns: Any) -> None:
        rows, columns = counts(rows, columns)
        saved = rows * cost_of_row(columns, kernel.lanes) - columns * cost_of_row(rows, kernel.lanes)
        points = kernel.steps + (kernel.steps == 0).to(INT64)
        self.is_flipped = (
            saved * points * (kernel.count if lifetime == SHARED else 1) > COST_TO_TRANSPOSE * rows * columns
        )
        self.shape = (where(self.is_flipped, columns, rows), where(self.is_flipped, rows, columns))
        super().__init__(kernel, lifetime, self.shape)
        self.share = functools.partial(share_matrix, kernel, rows * columns)
        kernel.weights = kernel.weights + rows * columns

    def clear(self) -> None:
        super().clear()
        for run in self.short.runs(self.kernel.lanes) if self.lifetime == ROW else ():
            store(self.short.pointer, run, 0)

    @apart()
    def add(self, span: Any, left: Buffer, right: Buffer) -> None:
        if self.kernel.replaying:
            return
        sides = [(first_row(side, span), staged(side.point_stride, INT64)) for side in (left, right)]
        (a, a_row), (b, b_row) = (
            [where(self.is_flipped, y, x) for x, y in zip(*pair, strict=True)] for pair in (sides, sides[::-1])
        )
        c, c_row, terms = self.short.pointer, self.short.strides[0], self.kernel.terms
        rows, columns = self.shape
        if self.lifetime == SHARED:
            # The first block overwrites, which saves clearing a matrix that may be far larger than the cache.
            factors, depth = (
                terms.columns([(a, a_row, rows), (b, b_row, columns)], span.count),
                terms.numbers(span.count),
            )
            self.share(depth, outer_products, c, c_row, *factors, rows, columns, depth, self.added.value > 0)
        else:
            for row in loop(0, span.rows):
                own = advanced(c, self.short.offset(span.point_at(0, row), (0, 0))), c_row
                factors = advanced(a, row * a_row), a_row * span.rows, advanced(b, row * b_row), b_row * span.rows
                outer_products(*own, *factors, *self.shape, *counts(span.steps), row >= 0, *counts(0, 1))
        self.count_block(span.count)

    def copy_to(self, result: Any) -> None:
        options = self.is_flipped, self.added.value > 0
        self.share(
            WORK_TO_PACK, copy_matrix, result.pointer, self.short.pointer, self.short.strides[0], *self.shape, *options
        )

    def __getitem__(self, key: Any) -> Value:
        point, (row, column) = point_and_entry(key)
        lanes = max(getattr(index, "lanes", 1) for index in (row, column))
        entry = Variable(staged(0, self.kernel.real_type, lanes))
        with when(self.is_flipped):
            entry.value = self.short[point, column, row]
        with when(~self.is_flipped):
            entry.value = self.short[point, row, column]
        return where(self.added.value > 0, entry.value, 0)


class TableAccumulator(Accumulator):
    """A sum to which each point adds one row, as an embedding's gradient is. Most rows stay untouched.

    The others lie together, in the order in which they were first touched, so the rest of the memory is never used.
    """

    def __init__(self, kernel: Any, lifetime: str, rows: Any, columns: Any) -> None:
        super().__init__(kernel, lifetime, (rows + 1, columns), "sum")
        self.rows, self.columns = rows, columns
        #: Where each row lies, from 1, or 0 if it is untouched. After them comes the number of those that are touched.
        self.slots = kernel.reserve(lifetime, (rows + 1,), INT64)

    def clear(self) -> None:
        for run in self.slots.runs(self.kernel.lanes):
            store(self.slots.pointer, run, 0)

    def add(self, number: Any, point: Point, *entry: Any) -> None:
        row, column = entry
        with when(self.slots[point, row] == 0):
            self.slots[point, row] = self.slots[point, self.rows] = slot = self.slots[point, self.rows] + 1
            for run in self.kernel.along(self.columns):
                self.long[point, slot, run] = 0
        super().add(number, point, self.slots[point, row], column)

    def __getitem__(self, key: Any) -> Value:
        point, (row, column) = point_and_entry(key)
        slot = self.slots[point, row]
        slot = slot if (mask := present_lanes(row)) is None else where(mask, slot, 0)
        return where(slot != 0, super().__getitem__((point, slot, column)), 0)


@apart()
def copy_tables(kernel: Any, result: Any, *tables: TableAccumulator) -> None:
    """Their sum. Where the result has marks, the rows that none of them has touched are only marked with a 0."""
    call, rows = kernel.call, tables[0].rows

    def is_touched(row: Any) -> Value:
        return functools.reduce(operator.add, (table.slots[call, row] for table in tables)) != 0

    for some in vectors_over(rows, kernel.lanes):
        marks = is_touched(some)
        with when(result.marks != 0):
            store(kernel.arrays["call:sums"], some + result.marks, marks, some.mask)
        with when(any_lane(marks) | (result.marks == 0)):
            for row in loop(some.start, fewer(some.start + kernel.lanes, rows)):
                with when(is_touched(row) | (result.marks == 0)):
                    for run in kernel.along(tables[0].columns):
                        parts = (table[call, row, run] for table in tables)
                        result[call, row, run] = functools.reduce(operator.add, parts)
