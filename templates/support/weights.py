"""Matrix products in the wide layout."""

from __future__ import annotations

import functools
from typing import Any

from .buffers import Buffer
from .memory import advanced, parts_of, register_lanes
from .narrow_products import group_for, narrow_product, pack_narrow
from .packing import dot_products, only_product, pack_panels, packed_height, packed_product
from .points import SHARED, Point
from .staging import BOOL, INT64, Value, Variable, staged, when, where
from .teams import share_matrix
from .tiles import each_case, multiply_tile, panel_product, panels_over, widest_panel

#: What it costs to copy one weight, in multiply-adds.
WORK_TO_PACK = 12


def counts(*numbers: Any) -> list[Value]:
    return [staged(number, INT64) for number in numbers]


def first_row(buffer: Buffer, span: Any) -> Value:
    return advanced(buffer.pointer, buffer.offset(span.first_point(), (0,)))


class Packed:
    """The matrix of a product `result = matrix @ vector`, laid out for the tiles."""

    def __init__(self, kernel: Any, outputs: Any, inputs: Any) -> None:
        self.kernel, self.shape = kernel, counts(outputs, inputs)
        self.vectors = parts_of(self.shape[0], kernel.lanes)
        numbers = self.vectors * kernel.lanes * packed_height(inputs, kernel.lanes)
        self.panels = kernel.reserve(SHARED, (numbers,), kernel.real_type)
        # A single row has no time for a second product, unless that is all that there is.
        is_split = self.shape[0] * 4 <= kernel.lanes if kernel.variant.one_row else staged(1, BOOL)
        self.group = where(is_split, group_for(self.shape[0], kernel.lanes), 1)
        #: The columns in ordinary panels, and the place of the narrow one.
        self.columns = where(self.group > 1, (self.vectors - 1) * kernel.lanes, self.shape[0])
        self.narrow = self.columns * packed_height(inputs, kernel.lanes)
        self.share = functools.partial(share_matrix, kernel, numbers)
        self.backward = Variable(staged(0, BOOL))
        kernel.weights = kernel.weights + numbers

    def pack(self, matrix: Any, transposed: bool = False) -> None:
        self.source, self.transposing = (matrix.pointer, matrix.strides[0], *self.shape), not transposed
        with when(~self.kernel.has_one_span):
            panels, (outputs, inputs), (row, one) = self.panels.pointer, self.shape, counts(matrix.strides[0], 1)
            self.share(
                WORK_TO_PACK,
                pack_panels,
                panels,
                matrix.pointer,
                row,
                self.columns,
                inputs,
                transposing=self.transposing,
            )
            with when(self.group > 1):
                by_term, by_column = (row, one) if transposed else (one, row)
                source = advanced(matrix.pointer, self.columns * by_column), by_term, by_column
                pack_narrow(advanced(panels, self.narrow), *source, outputs - self.columns, inputs, self.group)

    def multiply(self, span: Any, result: Buffer, vector: Buffer) -> None:
        """For all the points of `span`."""
        c, a, panels = first_row(result, span), first_row(vector, span), self.panels.pointer
        rows, one_row = (c, result.point_stride, a, vector.point_stride, span.count), self.kernel.variant.one_row
        is_done = self.kernel.has_one_span
        with when(is_done):
            if one_row and self.transposing:
                self.share(1, dot_products, c, a, *self.source)
            else:
                self.share(
                    span.count + WORK_TO_PACK, only_product, *rows, panels, *self.source, transposing=self.transposing
                )
        if one_row and span.is_step:
            # The recurrence waits for this product, and a call would take as long as a small one does.
            for width in each_case(where(is_done | (self.group > 1), 0, self.vectors), range(1, widest_panel() + 1)):
                multiply_tile(
                    c, 0, a, 0, 1, panels, width * self.kernel.lanes, self.shape[1], staged(0, BOOL), 1, width
                )
            is_done |= (self.vectors <= widest_panel()) & (self.group == 1)
        with when(~is_done):
            self.kernel.stop_if_asked()
            # Every other product starts from the end, which is still in the cache.
            self.share(span.count, packed_product, *rows, panels, self.columns, self.shape[1], self.backward.value)
            with when(self.group > 1):
                narrow = advanced(panels, self.narrow), self.shape[1], self.group
                narrow_product(advanced(c, self.columns), *counts(*rows[1:]), *narrow)
            self.backward.value = ~self.backward.value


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
