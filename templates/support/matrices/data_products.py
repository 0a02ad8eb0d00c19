"""Products with the caller's data, which are read where they lie, in the wide layout."""

from __future__ import annotations

import operator
from typing import Any

from ..layouts.buffers import Accumulator, Argument, Buffer, SumOfRows, first_row
from ..layouts.points import SHARED, Point
from ..staging.memory import (
    Ramp,
    advanced,
    counts,
    fewer,
    lanes_below,
    load,
    more,
    parts_of,
    prefetch,
    register_lanes,
    store,
    vectors_over,
)
from ..staging.outlining import apart
from ..staging.values import FLOAT64, INT64, Value, Variable, any_lane, bit_width, loop, repeat, staged, when, where
from ..threads.teams import share_matrix
from .packing import dot_products, only_product
from .terms import Terms
from .tiles import SUMS_IN_FLIGHT, each_case, outlined, panels_over, share_of, widest_panel

#: So many samples repay packing their example's matrix.
FEWEST_SAMPLES_TO_PACK = 4
#: So much of the caller's data stays in the first cache while it is read again. Its float32 sums must stay short.
BYTES_OF_TABLE, MOST_ROWS_OF_TABLE = 16 * 1024, 256
#: A long matrix is summed in parts of so many entries at least, which are the same whichever thread takes each.
MOST_PARTS_OF_DATA, ENTRIES_IN_PART = 16, 2**15


@apart()
def multiply_table(span: Any, result: Buffer, table: Argument, vector: Any, terms: str = "", passes: int = 1) -> None:
    """Each row's own vector times one that they share. With two `passes`, `add_table` reads the same rows next."""
    kernel = span.kernel
    if kernel.has_plain_rows:
        rows = advanced(table.pointer, table.offset(span.first_point(), (0,)))
        sizes = counts(table.axes[0], span.count, *table.shape, 0, 1)
        options = {"is_long": kernel.is_long(terms), "terms": Terms(), "passes": passes}
        dot_products(result.pointer, vector.pointer, rows, *sizes, **options)
        return
    for p in span.points():
        so_far = kernel.running(p, "sum", terms)
        for j in kernel.along(*table.shape):
            so_far.add(table[p, j] * vector[p, j], j)
        result[p] = so_far.value


@apart()
def multiply_samples(
    span: Any, result: Buffer, matrix: Argument, vector: Buffer, panel: Buffer, transposed: bool, terms: str = ""
) -> None:
    """Each row's own matrix, or its transpose, times its own vector. Neighbours with one matrix share a product."""
    kernel, (outputs,), (inputs,) = span.kernel, result.shape, vector.shape
    first, stop = Variable(staged(0, INT64)), Variable(staged(0, INT64))

    def place_of(row: Any) -> Any:
        return matrix.offset(span.point_at(0, fewer(row, span.count - 1)), (0, 0))

    for _ in repeat(lambda: first.value < span.count):
        start, place = first.value, place_of(first.value)
        for _ in repeat(lambda: (stop.value < span.count) & (place_of(stop.value) == place)):  # noqa: B023
            stop.value += 1
        with when(is_shared := stop.value - start >= FEWEST_SAMPLES_TO_PACK):
            c, a = (advanced(first_row(own, span), start * own.point_stride) for own in (result, vector))
            c_row, a_row, *sizes = counts(result.point_stride, vector.point_stride, matrix.strides[0], outputs, inputs)
            factors = a, a_row, stop.value - start, panel.pointer, advanced(matrix.pointer, place), *sizes
            options = {"transposing": not transposed, "is_long": kernel.is_long(terms), "terms": Terms()}
            only_product(c, c_row, *factors, *counts(0, 1), **options)
        with when(~is_shared):
            for p in (span.point_at(0, row) for row in loop(start, stop.value)):
                for i in (kernel.along if transposed else kernel.rolled)(outputs):
                    so_far = kernel.running(p, "sum", terms)
                    for j in (kernel.rolled if transposed else kernel.along)(inputs):
                        so_far.add(matrix[p, *((j, i) if transposed else (i, j))] * vector[p, j], j)
                    result[p, i] = so_far.value
        first.value = stop.value


@outlined
def weighted_rows(
    total: Value, weights: Value, matrix: Value, row: Value, rows: Value, columns: Value, *, passes: int, masked: bool
) -> None:
    """Adds `weights @ matrix` to a float64 `total`, in whole vectors. A `masked` product is 0 wherever a factor is.

    It fetches as many rows again, or as the last of two `passes` the later half of those.
    """
    element = matrix.element.pointee
    lanes = register_lanes(element)
    for column, vectors in panels_over(columns, lanes):
        pace = fewer(vectors * lanes, columns - column)
        for width in each_case(vectors, range(1, widest_panel() + 1)):
            masks = [*[None] * (width - 1), lanes_below(pace - (width - 1) * lanes, lanes)]
            runs = [Ramp(column + n * lanes, lanes, mask) for n, mask in enumerate(masks)]
            sums = [SumOfRows(element, min(4, SUMS_IN_FLIGHT // width)) for _ in runs]
            for k in loop(0, rows):
                # In the order of memory, whatever the order of the panels.
                done = rows * column + k * pace
                for n in range(parts_of(width, passes)):
                    prefetch(matrix, rows * row + (done if passes == 1 else (rows * row + done) >> 1) + n * lanes)
                for run, so_far in zip(runs, sums, strict=True):
                    so_far.add(load(weights, k) * load(matrix, run + k * row, run.mask))
            for run, so_far in zip(runs, sums, strict=True):
                found = Variable(so_far.value)
                if masked:
                    # Only where there is a NaN does that change the sum.
                    with when(any_lane(found.value != found.value), likely=False):
                        found.value = 0
                        for k in loop(0, rows):
                            found.value += product_or_zero(load(weights, k), load(matrix, run + k * row, run.mask))
                store(total, run, load(total, run) + found.value.to(FLOAT64))


def product_or_zero(a: Value, b: Value) -> Value:
    return where((a == 0) | (b == 0), 0, a * b)


@apart()
def add_table(
    span: Any, total: Accumulator, table: Argument, weight: Buffer, passes: int = 1, masked: bool = False
) -> None:
    """Adds each row's own vector, times its weight, to a sum over the call."""
    if span.kernel.has_plain_rows:
        rows = advanced(table.pointer, table.offset(span.first_point(), (0,)))
        sizes = counts(table.axes[0], span.count, *table.shape)
        weighted_rows(total.long.pointer, weight.pointer, rows, *sizes, passes=passes, masked=masked)
        return
    for p, j in span.entries(*table.shape):
        total.add((product_or_zero if masked else operator.mul)(weight[p], table[p, j]), p, j)


@outlined
def rows_in_parts(
    totals: Value, weights: Value, matrix: Value, rows: Value, columns: Value, count: Value, part: Value, parts: Value
) -> None:
    """`weights @ matrix` as `count` vectors that add up to it: those of one of the `parts`."""
    lanes = register_lanes(matrix.element.pointee)
    at_once = more(
        fewer(BYTES_OF_TABLE * 8 // bit_width(matrix.element.pointee) // more(columns, 1), MOST_ROWS_OF_TABLE), lanes
    )
    for k in loop(*share_of(count, part, parts)):
        total, (first, stop) = advanced(totals, k * parts_of(columns, lanes) * lanes), share_of(rows, k, count)
        for run in vectors_over(columns, lanes):
            store(total, run, 0)
        for row in loop(first, stop, at_once):
            some = advanced(weights, row), advanced(matrix, row * columns), columns, fewer(at_once, stop - row)
            weighted_rows(total, *some, columns, passes=1, masked=False)


class DataProduct:
    """A row's own matrix, or its transpose, times a vector. The threads of a team each take some of its rows."""

    def __init__(self, kernel: Any, rows: Any, columns: Any, transposed: bool) -> None:
        self.kernel, (self.rows, self.columns), self.transposed = kernel, counts(rows, columns), transposed
        self.count = more(fewer(self.rows * self.columns // ENTRIES_IN_PART, MOST_PARTS_OF_DATA), 1)
        self.pitch = parts_of(self.columns, kernel.lanes) * kernel.lanes
        if transposed:
            self.totals = kernel.reserve(SHARED, (self.count * self.pitch,), FLOAT64)

    def set(self, p: Point, result: Buffer, matrix: Argument, vector: Any, terms: str = "") -> None:
        kernel, entries = self.kernel, self.rows * self.columns
        c, a = (advanced(own.pointer, own.offset(p, (0,))) for own in (result, vector))
        source = advanced(matrix.pointer, matrix.offset(p, (0, 0)))
        if not self.transposed:
            options = {"is_long": kernel.is_long(terms), "terms": Terms(), "passes": 1}
            share_matrix(
                kernel, entries, 1, dot_products, c, a, source, self.columns, self.rows, self.columns, **options
            )
            return
        totals = self.totals.pointer
        share_matrix(kernel, entries, 1, rows_in_parts, totals, a, source, self.rows, self.columns, self.count)
        for run in vectors_over(self.columns, kernel.lanes):
            so_far = Variable(load(totals, run))
            for k in loop(1, self.count):
                so_far.value += load(totals, run + k * self.pitch)
            store(c, run, so_far.value)
