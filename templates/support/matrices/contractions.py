"""The register-tiled product of arrays of any rank, or of strided views of them, in the wide layout.

The indices fall into groups: C[batch, rows, columns] is the sum over inner of A[batch, rows, inner] B[batch, inner,
columns]. A table for each group says where its entries lie, so the windows of a convolution are never copied, and
the points of a span are just more rows, or more terms.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from ..layouts.buffers import Buffer
from ..layouts.points import BLOCK, SHARED, Point
from ..staging.memory import Ramp, advanced, counts, fewer, lanes_below, load, parts_of, prefetch, register_lanes, store
from ..staging.outlining import apart
from ..staging.values import BOOL, INT64, Value, Variable, lanewise, loop, staged, target, when, where
from ..threads.teams import in_team
from .long_sums import in_parts
from .sums import BlockAccumulator
from .tiles import SUMS_IN_FLIGHT, TILE_ROWS, balanced_cuts, each_case, outlined, share_of, widest_panel

#: The height of the tile for a few rows that are left over.
SHORT_TILE = 2
#: The terms that a sum over points takes at a time: a panel of so many stays near the first cache.
TERMS_AT_ONCE = 192
#: Of C, A and B, the two that each group indexes. Its table has a pair of offsets for each entry.
ARRAYS_OF_GROUP = {"rows": (0, 1), "inner": (1, 2), "columns": (0, 2)}


class Contraction:
    """`lengths` are those of all the indices, group by group. The last is along the vectors, in both B and C.

    If `points` names a group, they are its first index. A `varying` one has other lengths or strides at each use, and
    is `by_row` if the steps of a row share its right factor or its result.
    """

    def __init__(
        self,
        kernel: Any,
        *lengths: Any,
        batch: int,
        rows: int,
        inner: int,
        points: str = "",
        terms: str = "",
        varying: bool = False,
        by_row: bool = False,
    ) -> None:
        self.kernel, self.points, self.is_long, self.batch = kernel, points, kernel.is_long(terms), batch
        self.shape, self.is_varying = lengths, varying
        ends = batch, batch + rows, batch + rows + inner, len(lengths)
        self.indices = {group: range(*ends[k : k + 2]) for k, group in enumerate(ARRAYS_OF_GROUP)}
        sizes = self.counts
        self.tables = {
            group: kernel.reserve(BLOCK if group == points else SHARED, (2 * count,), INT64)
            for group, count in sizes.items()
        }
        if points:
            # What all the points share: the right factor, or a total, which for the whole call is in float64.
            height = sizes["inner"] if points == "rows" else (1 if by_row else 2) * sizes["rows"]
            numbers = math.prod(lengths[:batch]) * height * sizes["columns"] * kernel.lanes
            if by_row:
                kernel.row_matrices.append(numbers)
            else:
                kernel.weights += numbers
        #: The tables are made on first use, and again for a span with more points.
        self.points_in_tables = Variable(staged(0, INT64))

    @property
    def lengths(self) -> tuple[Any, ...]:
        """With the last in vectors."""
        return *self.shape[:-1], parts_of(self.shape[-1], self.kernel.lanes)

    @property
    def counts(self) -> dict[str, Any]:
        lengths = self.lengths
        return {group: math.prod(lengths[k] for k in own) for group, own in self.indices.items()}

    def set(self, span: Any, c: Buffer, a: Any, b: Buffer, entries: Callable[..., Any]) -> None:
        """At one point, or at all those of a span. `entries` gives the entry of each array, from the indices."""
        self._multiply(span, (c, a, b), entries, adding=False)

    def add(self, span: Any, c: Any, a: Any, b: Buffer, entries: Callable[..., Any]) -> None:
        """Here several results may meet in one entry of C."""
        if isinstance(c, Buffer):
            self._multiply(span, (c, a, b), entries, adding=True)
        elif not self.kernel.replaying:
            self._multiply(span, (c.short, a, b), entries, adding=True)
            if isinstance(c, BlockAccumulator):
                with when(span.row == 0):
                    c.count_block(span.count)

    @apart()
    def _multiply(self, span: Any, arrays: Sequence[Any], entries: Callable[..., Any], adding: bool) -> None:
        point, points = (span, 1) if isinstance(span, Point) else (span.first_point(), span.count)
        taper = span.taper if self.points and span.has_own_lengths else None
        with when((self.points_in_tables.value < points) | (self.is_varying or taper is not None)):
            self.points_in_tables.value = points
            self._fill_tables(arrays, entries, points, span.spacing if self.points else 1, taper)
        tables = [table.pointer for table in self.tables.values()]
        sizes = counts(*(count * points if group == self.points else count for group, count in self.counts.items()))
        for batch in each_index(self.lengths[: self.batch]):
            corners = entries(*batch, *[0] * (len(self.lengths) - self.batch))
            starts = [advanced(x.pointer, x.offset(point, at)) for x, at in zip(arrays, corners, strict=True)]
            options = {"is_long": self.is_long, "is_total": self.points == "inner"}
            # In a sum over points, no two rows meet in one entry.
            is_shared = self.kernel.variant.team and (self.points == "inner" or not adding)
            with in_team(self.kernel, math.prod(sizes), self.kernel.lanes) if is_shared else nullcontext() as which:
                first, stop = share_of(sizes[0], *which) if which else (0, sizes[0])
                own = advanced(tables[0], 2 * first), *tables[1:], stop - first, *sizes[1:]
                indexed_product(*starts, *own, *counts(self.shape[-1]), staged(adding, BOOL), **options)

    def _fill_tables(
        self, arrays: Sequence[Any], entries: Callable[..., Any], points: Any, spacing: Any, taper: Any
    ) -> None:
        def offsets(index: int | None) -> list[Any]:
            """With that index one step on, and all others at 0."""
            step = self.kernel.lanes if index == len(self.lengths) - 1 else 1
            places = entries(*(step if k == index else 0 for k in range(len(self.lengths))))
            return [sum(map(operator.mul, at, x.strides)) for x, at in zip(arrays, places, strict=True)]

        origin = offsets(None)
        for group, pair in ARRAYS_OF_GROUP.items():
            table, count = self.tables[group].pointer, 1
            store(table, Ramp(0, 2), 0)
            for index in reversed(self.indices[group]):
                moved = offsets(index)
                repeat_offsets(table, *counts(count, self.lengths[index], *(moved[x] - origin[x] for x in pair)))
                count = count * self.lengths[index]
            if group == self.points:
                sizes = counts(count, points, *(arrays[x].point_stride * spacing for x in pair))
                repeat_offsets(table, *sizes, *([taper.starts.pointer] if taper else []))


def each_index(lengths: Sequence[Any]) -> Iterator[tuple[Value, ...]]:
    if not lengths:
        yield ()
    else:
        yield from ((first, *rest) for first in loop(0, lengths[0]) for rest in each_index(lengths[1:]))


@outlined
def repeat_offsets(
    table: Value, count: Value, length: Value, first_step: Value, second_step: Value, *uneven: Value
) -> None:
    """Gives a table of `count` pairs a new first index, of this `length`. An `uneven` one has a table of its steps."""
    step = where(staged([1, 0], BOOL), first_step, second_step)
    for entry in loop(0, count):
        pair = load(table, Ramp(2 * entry, 2))
        for index in loop(1, length):
            steps = load(uneven[0], index) if uneven else index
            store(table, Ramp(2 * (entry + index * count), 2), pair + step * steps)


def pair_in(table: Value, entry: Any) -> tuple[Value, Value]:
    return load(table, 2 * entry), load(table, 2 * entry + 1)


@outlined
def indexed_product(
    c: Value,
    a: Value,
    b: Value,
    row_table: Value,
    inner_table: Value,
    column_table: Value,
    rows: Value,
    inner: Value,
    vectors: Value,
    along: Value,
    adding: Value,
    *,
    is_long: bool,
    is_total: bool,
) -> None:
    """C = A B, or C += A B. The columns come in runs of `along`, each in whole vectors."""
    lanes = register_lanes(b.element.pointee)
    for start, terms in balanced_cuts(inner, TERMS_AT_ONCE) if is_total else [(0, inner)]:
        for first_vector, count in balanced_cuts(vectors, widest_panel()):
            for width in each_case(count, range(1, widest_panel() + 1)):
                columns = [pair_in(column_table, first_vector + n) for n in range(width)]
                left = (along - (first_vector + n) % parts_of(along, lanes) * lanes for n in range(width))
                masks = [lanes_below(count, lanes) for count in left]
                for first, height in cut_into_tiles(rows, width):
                    # Past the last row, that row is done again.
                    own = [pair_in(row_table, fewer(first + m, rows - 1)) for m in range(height)]
                    factors = [advanced(a, at) for _, at in own], [advanced(b, at) for _, at in columns]
                    sums_of = functools.partial(tile_sums, *factors, advanced(inner_table, 2 * start))
                    places = [Ramp(row + column, lanes) for row, _ in own for column, _ in columns]
                    for place in places if is_total else ():
                        prefetch(c, place.start)
                    sums = in_parts(terms, sums_of, height * width, lanes) if is_long else sums_of(0, terms)
                    with when(adding):
                        present = (mask & (first + m < rows) for m in range(height) for mask in masks)
                        for place, mask, value in zip(places, present, sums, strict=True):
                            store(c, place, load(c, place) + where(mask, value, 0).to(c.element.pointee))
                    with when(~adding):
                        for place, value in zip(places, sums, strict=True) if not is_total else ():
                            store(c, place, value)


def cut_into_tiles(rows: Value, width: int) -> Iterator[tuple[Value, int]]:
    """A loop over each tile's first row and its height."""
    tall = SUMS_IN_FLIGHT if width <= target().registers // 16 else TILE_ROWS
    rest = rows % tall
    stop = where(2 * rest > tall, rows, rows - rest)
    yield from ((first, tall) for first in loop(0, stop, tall))
    yield from ((first, SHORT_TILE) for first in loop(stop, rows, SHORT_TILE))


def tile_sums(rows: list[Value], columns: list[Value], table: Value, start: Any, stop: Value) -> list[Value]:
    element = rows[0].element.pointee
    lanes = register_lanes(element)
    sums = [[Variable(staged(0, element, lanes)) for _ in columns] for _ in rows]
    for term in loop(start, stop):
        in_a, in_b = pair_in(table, term)
        right = [load(column, Ramp(in_b, lanes)) for column in columns]
        for row, own in zip(rows, sums, strict=True):
            left = load(row, in_a)
            for so_far, factor in zip(own, right, strict=True):
                so_far.value = lanewise("fmuladd", left, factor, so_far.value)
    return [so_far.value for own in sums for so_far in own]
