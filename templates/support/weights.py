"""Matrix products in the wide layout, and the sums of outer products that are a shared matrix's gradient."""

from __future__ import annotations

import functools
from typing import Any

from .buffers import Buffer, Tally, point_and_entry
from .memory import advanced, load, parts_of, register_lanes, store
from .points import ROW, SHARED, Point
from .staging import BOOL, FLOAT32, FLOAT64, INT32, INT64, Value, Variable, loop, staged, when, where
from .tiles import (
    dot_products,
    each_case,
    multiply_tile,
    outer_products,
    pack_panel,
    packed_height,
    packed_product,
    panel_product,
    panels_over,
    sum_rows,
    widest_panel,
)

#: A float32 sum of outer products moves to float64 after this many blocks.
BLOCKS_BETWEEN_SPILLS = 128
#: What it costs to read one entry of a transposed matrix, in multiply-adds of a vector.
COST_OF_GATHER = 8


def counts(*numbers: Any) -> list[Value]:
    return [staged(number, INT64) for number in numbers]


def first_row(buffer: Buffer, span: Any) -> Value:
    return advanced(buffer.pointer, buffer.offset(span.first_point(), (0,)))


class Packed:
    """The matrix of a product `result = matrix @ vector`, laid out for the tiles.

    If one product serves all the rows, each panel is packed just before its use, and never leaves the cache.
    """

    def __init__(self, kernel: Any, outputs: Any, inputs: Any) -> None:
        self.kernel, (self.outputs, self.inputs) = kernel, counts(outputs, inputs)
        self.height = packed_height(self.inputs, kernel.lanes)
        numbers = parts_of(outputs, kernel.lanes) * kernel.lanes * self.height
        self.panels = kernel.reserve(SHARED, (numbers,), kernel.real_type)
        self.backward = Variable(staged(0, BOOL))
        kernel.weights = kernel.weights + numbers

    def pack(self, matrix: Any, transposed: bool = False) -> None:
        self.matrix, self.transposed = matrix, transposed
        with when(~self.kernel.has_one_span):
            for column, vectors in panels_over(self.outputs, self.kernel.lanes):
                self._pack_panel(advanced(self.panels.pointer, column * self.height), column, vectors)

    def _pack_panel(self, panel: Value, column: Value, vectors: Value) -> None:
        sizes = counts(self.matrix.strides[0], column, vectors * self.kernel.lanes, self.outputs, self.inputs)
        pack_panel(panel, self.matrix.pointer, *sizes, transposing=not self.transposed)

    def multiply(self, span: Any, result: Buffer, vector: Buffer) -> None:
        """For all the points of `span`."""
        c, a = first_row(result, span), first_row(vector, span)
        c_row, a_row, rows = counts(result.point_stride, vector.point_stride, span.count)
        if self.kernel.variant.one_row and not self.transposed:
            multiply_once = functools.partial(self._multiply_unpacked, c, a)
        else:
            multiply_once = functools.partial(self._pack_and_multiply, c, c_row, a, a_row, rows)
        with when(self.kernel.has_one_span, likely=False):
            multiply_once()
        with when(~self.kernel.has_one_span):
            vectors, is_done = parts_of(self.outputs, self.kernel.lanes), staged(0, BOOL)
            if self.kernel.variant.one_row and span.is_step:
                # The recurrence waits for this product, and a call would take as long as a small one does.
                is_done = vectors <= widest_panel()
                for width in each_case(vectors, range(1, widest_panel() + 1)):
                    right = self.panels.pointer, width * self.kernel.lanes
                    multiply_tile(c, 0, a, 0, 1, *right, self.inputs, staged(0, BOOL), 1, width)
            with when(~is_done):
                # Every other product starts from the end, which is still in the cache.
                packed_product(
                    c, c_row, a, a_row, self.panels.pointer, rows, self.outputs, self.inputs, self.backward.value
                )
                self.backward.value = ~self.backward.value

    def _multiply_unpacked(self, c: Value, a: Value) -> None:
        dot_products(c, a, self.matrix.pointer, *counts(self.matrix.strides[0]), self.outputs, self.inputs)

    def _pack_and_multiply(self, c: Value, c_row: Value, a: Value, a_row: Value, rows: Value) -> None:
        panel = self.panels.pointer
        for column, vectors in panels_over(self.outputs, self.kernel.lanes):
            self._pack_panel(panel, column, vectors)
            width = vectors * self.kernel.lanes
            packed_product(advanced(c, column), c_row, a, a_row, panel, rows, width, self.inputs, staged(0, BOOL))


def multiply_matrices(p: Point, result: Buffer, left: Any, right: Buffer, transposed: bool) -> None:
    """`left @ right`, or `left.T @ right`, at one point."""
    c, a, b = (advanced(matrix.pointer, matrix.offset(p, (0, 0))) for matrix in (result, left, right))
    c_row, a_row, a_inner, b_row = counts(
        result.strides[0], *left.strides[:: -1 if transposed else 1], right.strides[0]
    )
    rows, columns, inner = counts(*result.shape, right.shape[0])
    for column, vectors in panels_over(columns, register_lanes(result.element)):
        factors = a, a_row, a_inner, advanced(b, column), b_row
        panel_product(advanced(c, column), c_row, *factors, rows, inner, vectors, staged(0, BOOL))


def add_rows(span: Any, tally: Tally, vector: Buffer) -> None:
    """Adds the vectors of all the points of `span` to a sum over the call."""
    if not tally.kernel.replaying:
        sum_rows(tally.long.pointer, first_row(vector, span), *counts(vector.point_stride, span.count, *vector.shape))


class OuterTally:
    """The sum of `outer(left, right)` over points, for each row or for the whole call.

    It is kept transposed if that fills the vectors much better.
    """

    def __init__(self, kernel: Any, lifetime: str, rows: Any, columns: Any) -> None:
        self.kernel, self.lifetime = kernel, lifetime
        rows, columns = counts(rows, columns)
        saved = rows * parts_of(columns, kernel.lanes) - columns * parts_of(rows, kernel.lanes)
        points = kernel.steps + (kernel.steps == 0).to(INT64)
        self.is_flipped = saved * points * (kernel.count if lifetime == SHARED else 1) > COST_OF_GATHER * rows * columns
        self.shape = (where(self.is_flipped, columns, rows), where(self.is_flipped, rows, columns))
        self.short = kernel.reserve(lifetime, self.shape, kernel.real_type)
        self.long = kernel.reserve(lifetime, self.shape, FLOAT64) if kernel.real_type == FLOAT32 else None
        self.added, self.spills = Variable(staged(0, INT64)), Variable(staged(0, INT64))
        kernel.weights = kernel.weights + rows * columns

    def clear(self) -> None:
        self.added.value = self.spills.value = 0
        if self.lifetime == ROW:
            self._zero()

    def _zero(self) -> None:
        for run in self.short.runs(self.kernel.lanes):
            store(self.short.pointer, run, 0)

    def add(self, span: Any, left: Buffer, right: Buffer) -> None:
        if self.kernel.replaying:
            return
        sides = [(first_row(side, span), staged(side.point_stride, INT64)) for side in (left, right)]
        (a, a_row), (b, b_row) = (
            [where(self.is_flipped, y, x) for x, y in zip(*pair, strict=True)] for pair in (sides, sides[::-1])
        )
        c, c_row = self.short.pointer, self.short.strides[0]
        if self.lifetime == SHARED:
            # The first block overwrites, which saves clearing a matrix that may be far larger than the cache.
            outer_products(c, c_row, a, a_row, b, b_row, *self.shape, span.count, self.added.value > 0)
        else:
            for row in loop(0, span.rows):
                own = advanced(c, row * self.short.point_stride), c_row
                factors = advanced(a, row * a_row), a_row * span.rows, advanced(b, row * b_row), b_row * span.rows
                outer_products(*own, *factors, *self.shape, *counts(span.steps), row >= 0)
        self.added.value += 1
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
                    store(
                        self.short.pointer,
                        run,
                        load(self.long.pointer, run) + load(self.short.pointer, run).to(FLOAT64),
                    )
            self.spills.value, self.added.value = 0, 1

    def __getitem__(self, key: Any) -> Value:
        point, (row, column) = point_and_entry(key)
        lanes = max(getattr(index, "lanes", 1) for index in (row, column))
        entry = Variable(staged(0, self.kernel.real_type, lanes))
        with when(self.is_flipped):
            entry.value = self.short[point, column, row]
        with when(~self.is_flipped):
            entry.value = self.short[point, row, column]
        return where(self.added.value > 0, entry.value, 0)


class TableTally(Tally):
    """A sum over the call to which each point adds one row, as an embedding's gradient is. Most rows stay untouched."""

    def __init__(self, kernel: Any, lifetime: str, rows: Any, columns: Any) -> None:
        super().__init__(kernel, lifetime, (rows, columns), "sum")
        self.is_touched = kernel.reserve(lifetime, (rows,), INT32)

    def clear(self) -> None:
        for run in self.is_touched.runs(self.kernel.lanes):
            store(self.is_touched.pointer, run, 0)

    def add(self, number: Any, point: Point, *entry: Any) -> None:
        with when(self.is_touched[point, entry[0]] == 0):
            self.is_touched[point, entry[0]] = 1
            for run in self.kernel.along(self.long.shape[1]):
                self.long[point, entry[0], run] = 0
        super().add(number, point, *entry)

    def __getitem__(self, key: Any) -> Value:
        point, (row, column) = point_and_entry(key)
        is_touched = self.is_touched[point, row] != 0
        # Reading row 0 in place of the others spares their memory.
        row = where(is_touched, row, 0) if isinstance(row, Value) else row
        return where(is_touched, super().__getitem__((point, row, column)), 0)
