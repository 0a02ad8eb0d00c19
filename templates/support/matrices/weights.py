"""Matrix products in the wide layout."""

from __future__ import annotations

import functools
from typing import Any

from ..layouts.buffers import Buffer, first_row
from ..layouts.points import SHARED, Point
from ..staging.memory import advanced, counts, fewer, more, parts_of, register_lanes
from ..staging.outlining import apart
from ..staging.values import BOOL, INT64, Value, Variable, bit_width, staged, when, where
from ..threads.teams import in_team, share_matrix
from .long_sums import set_panel
from .narrow_products import group_for, narrow_product, pack_narrow
from .packing import dot_products, only_product, pack_panels, packed_height, packed_product
from .tiles import TILE_ROWS, Prefetcher, balanced_cuts, each_case, multiply_tile, panels_over, widest_panel

#: What it costs to copy one weight, in multiply-adds.
WORK_TO_PACK = 12
#: A longer tape leaves the caches before it is read.
CACHED_TAPE_BYTES = 3 * 2**20
#: So many rows of a product and of its left factor stay in the cache, while all the panels pass.
ROWS_IN_BAND = 16 * TILE_ROWS


class Packed:
    """The matrix of a product `result = matrix @ vector`, laid out for the tiles."""

    def __init__(self, kernel: Any, outputs: Any, inputs: Any, is_long: bool) -> None:
        self.is_long = is_long
        self.kernel, (self.outputs, self.inputs) = kernel, counts(outputs, inputs)
        self.vectors = parts_of(self.outputs, kernel.lanes)
        #: The numbers in a column, which hold its `inputs` terms.
        self.depth = kernel.terms.numbers(self.inputs)
        numbers = self.vectors * kernel.lanes * packed_height(kernel.terms.numbers(inputs), kernel.lanes)
        self.panels = kernel.reserve(SHARED, (numbers,), kernel.terms.element_for(kernel.real_type))
        # A single row has no time for a second product, unless that is all that there is.
        is_split = self.outputs * 4 <= kernel.lanes if kernel.variant.one_row else staged(1, BOOL)
        self.group = where(is_split, group_for(self.outputs, kernel.lanes), 1)
        #: The columns in ordinary panels. The others are in a narrow one.
        self.columns = where(self.group > 1, (self.vectors - 1) * kernel.lanes, self.outputs)
        self.share = functools.partial(share_matrix, kernel, numbers)
        self.backward = Variable(staged(0, BOOL))
        kernel.weights = kernel.weights + numbers

    def pack(self, matrix: Any, transposed: bool = False) -> None:
        """If one product serves all the rows, that does its own packing."""
        self.matrix, self.transposing = (matrix.pointer, staged(matrix.strides[0], INT64)), not transposed
        with apart(), when(~self.kernel.has_one_span):
            wide = self.panels.pointer, *self.matrix, self.columns, self.inputs
            self.share(WORK_TO_PACK, pack_panels, *wide, transposing=self.transposing, terms=self.kernel.terms)
            with when(self.group > 1):
                by_term, by_column = counts(matrix.strides[0], 1)[:: 1 if transposed else -1]
                source = advanced(matrix.pointer, self.columns * by_column), by_term, by_column
                sizes = self.outputs - self.columns, self.inputs, self.group
                pack_narrow(self._narrow_panel(), *source, *sizes, terms=self.kernel.terms)

    def _narrow_panel(self) -> Value:
        return advanced(self.panels.pointer, self.columns * packed_height(self.depth, self.kernel.lanes))

    @apart()
    def multiply(self, span: Any, result: Buffer, vector: Buffer) -> None:
        """For all the points of `span`."""
        c, a = first_row(result, span), first_row(vector, span)
        c_row, a_row, rows = counts(result.point_stride, vector.point_stride, span.count)
        a, a_row = self.kernel.terms.rows(a, a_row, rows, self.inputs)
        with when(is_done := self.kernel.has_one_span):
            self._multiply_once(c, c_row, a, a_row, rows)
        if self.kernel.variant.one_row and span.is_step and not self.is_long:
            # The recurrence waits for this product, and a call would take as long as a small one does.
            is_one_tile = ~is_done & (self.group == 1) & (self.vectors <= widest_panel())
            for width in each_case(where(is_one_tile, self.vectors, 0), range(1, widest_panel() + 1)):
                right = self.panels.pointer, width * self.kernel.lanes
                multiply_tile(c, 0, a, 0, 1, *right, self.depth, staged(0, BOOL), 1, width)
            is_done |= is_one_tile
        with when(~is_done):
            self.kernel.stop_if_asked()
            # Every other product starts from the end, which is still in the cache.
            wide = self.panels.pointer, self.columns, self.depth, self.backward.value, *self._prefetcher(span)
            self.share(rows, packed_product, c, c_row, a, a_row, rows, *wide, is_long=self.is_long)
            self.backward.value = ~self.backward.value
            with when(self.group > 1):
                narrow = self._narrow_panel(), self.depth, self.group
                narrow_product(advanced(c, self.columns), c_row, a, a_row, rows, *narrow, is_long=self.is_long)

    def _prefetcher(self, span: Any) -> tuple[Any, Any]:
        """The first product of a step fetches the tape of the next step: from where, and at what pace."""
        start, span.next_tape = span.next_tape, None
        if start is None:
            return self.panels.pointer, 0
        tape, pace = span.clock.tape, Variable(staged(0, INT64))
        with when(tape.length * (bit_width(tape.element) // 8) > CACHED_TAPE_BYTES):
            terms = parts_of(self.vectors, widest_panel()) * self.depth * parts_of(span.rows, TILE_ROWS)
            pace.value = fewer(parts_of(span.rows * tape.point_stride, more(terms, 1)), self.kernel.lanes)
        return start, pace.value

    def _multiply_once(self, c: Value, c_row: Value, a: Value, a_row: Value, rows: Value) -> None:
        source = *self.matrix, self.outputs, self.inputs
        options = {"is_long": self.is_long, "terms": self.kernel.terms}
        if self.kernel.variant.one_row and self.transposing:
            self.share(1, dot_products, c, a, *source, **options)
        else:
            factors = a, a_row, rows, self.panels.pointer, *source
            self.share(rows + WORK_TO_PACK, only_product, c, c_row, *factors, transposing=self.transposing, **options)


def multiply_matrices(
    kernel: Any, p: Point, result: Buffer, left: Any, right: Buffer, transposed: bool, terms: str = ""
) -> None:
    """`left @ right`, or `left.T @ right`, at one point."""
    c, a, b = (advanced(matrix.pointer, matrix.offset(p, (0, 0))) for matrix in (result, left, right))
    c_row, a_row, a_inner, b_row = counts(
        result.strides[0], *left.strides[:: -1 if transposed else 1], right.strides[0]
    )
    rows, columns, inner = counts(*result.shape, right.shape[0])
    lanes, ahead = register_lanes(result.element), next(p.tape_ahead, None)
    with in_team(kernel, rows * columns, inner) as (part, parts):
        if ahead:
            # The tiles take long enough to fetch the next step's tape meanwhile.
            in_panel = parts_of(rows, TILE_ROWS) * inner
            pace = fewer(parts_of(ahead[1], more(in_panel * parts_of(columns, widest_panel() * lanes), 1)), lanes)
            prefetcher = Prefetcher(ahead[0], pace)
        # A thread keeps to the rows that it has in the loops before and after, unless there are too few.
        by_rows = staged(0, BOOL) if ahead else rows >= ROWS_IN_BAND * (2 * parts - 1)
        of_rows, of_columns = ([where(side, part, 0), where(side, parts, 1)] for side in (by_rows, ~by_rows))
        for first, height in [(0, rows)] if ahead else balanced_cuts(rows, ROWS_IN_BAND, None, *of_rows):
            for column, vectors in panels_over(columns, lanes, None, *of_columns):
                factors = advanced(a, first * a_row), a_row, a_inner, advanced(b, column), b_row, height, inner, vectors
                fetched, corner = (prefetcher.next.value, pace) if ahead else (), advanced(c, first * c_row + column)
                set_panel(corner, c_row, *factors, prefetcher=fetched, is_long=kernel.is_long(terms))
                if ahead:
                    prefetcher.next.value = advanced(prefetcher.next.value, pace * in_panel)
