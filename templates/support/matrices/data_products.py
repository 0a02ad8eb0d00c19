"""Products with the caller's data, which are read where they lie, in the wide layout."""

from __future__ import annotations

from typing import Any

from ..layouts.buffers import VECTORS_AHEAD, Argument, Buffer, first_row
from ..staging.memory import advanced, counts, fewer
from ..staging.outlining import apart
from ..staging.values import INT64, Variable, loop, repeat, staged, when
from .packing import dot_products, only_product
from .terms import Terms

#: So many samples repay packing their example's matrix.
FEWEST_SAMPLES_TO_PACK = 4


@apart()
def multiply_table(span: Any, result: Buffer, table: Argument, vector: Any, terms: str = "") -> None:
    """Each row's own vector times one that they share."""
    kernel = span.kernel
    if kernel.has_plain_rows:
        rows = advanced(table.pointer, table.offset(span.first_point(), (0,)))
        sizes = counts(table.axes[0], span.count, *table.shape, 0, 1)
        options = {"is_long": kernel.is_long(terms), "terms": Terms(), "vectors_ahead": VECTORS_AHEAD}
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
