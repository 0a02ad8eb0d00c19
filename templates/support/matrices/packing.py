"""Products of many vectors with one matrix, B, which is first packed panel by panel.

Rows of the result C are written in whole vectors. Each routine does one of several `parts` of the columns.
"""

from __future__ import annotations

import functools
from typing import Any

from ..layouts.buffers import VECTORS_AHEAD
from ..staging.memory import (
    Ramp,
    advanced,
    fewer,
    interleaved,
    lanes_below,
    load,
    more,
    parts_of,
    prefetch,
    register_lanes,
    store,
    vectors_over,
)
from ..staging.values import INT64, Value, Variable, loop, shuffle, staged, when, where
from .long_sums import in_parts, set_panel
from .terms import Terms, with_products
from .tiles import TILE_ROWS, Prefetcher, is_streamed, outlined, panels_over, share_of, widest_panel

#: Fewer rows wait for a large matrix whatever they fetch.
FEWEST_ROWS_TO_FETCH = 4 * TILE_ROWS
ROWS_AHEAD_OF_PACKING = 16


def packed_height(inner: Any, lanes: int) -> Any:
    """The rows that a packed panel has room for: transposing writes whole squares."""
    return parts_of(inner, lanes) * lanes


@outlined
def pack_panel(
    panel: Value,
    matrix: Value,
    row: Value,
    column: Value,
    width: Value,
    columns: Value,
    inner: Value,
    *,
    transposing: bool,
    terms: Terms,
) -> None:
    """Lay out one panel of B, which is `matrix` or its transpose, with zeros past B's last column."""
    lanes, depth = register_lanes(panel.element.pointee), terms.numbers(inner)

    def read(first: Value, term: Value) -> Value:
        # The processor's own prefetcher does not follow so short a part of each row.
        prefetch(matrix, (term + ROWS_AHEAD_OF_PACKING) * row + first + lanes - 1)
        return load(matrix, Ramp(term * row + first, lanes), lanes_below(columns - first, lanes))

    outer, along = ((width, lanes), (depth, lanes)) if transposing else ((depth, 1), (width, lanes))
    for n, k in ((a, b) if transposing else (b, a) for a in loop(0, *outer) for b in loop(0, *along)):
        if transposing:
            sources = [column + n + lane for lane in range(lanes)]
            lines = interleaved([terms.along(matrix, at * row, k, inner, at < columns) for at in sources])
        else:
            lines = [terms.across(functools.partial(read, column + n), k, inner)]
        for offset, line in enumerate(lines):
            store(panel, Ramp((k + offset) * width + n, lanes), line)


@outlined
def pack_panels(
    packed: Value,
    matrix: Value,
    row: Value,
    columns: Value,
    inner: Value,
    part: Value,
    parts: Value,
    *,
    transposing: bool,
    terms: Terms,
) -> None:
    lanes = register_lanes(packed.element.pointee)
    for column, vectors in panels_over(columns, lanes, None, part, parts):
        panel = advanced(packed, column * packed_height(terms.numbers(inner), lanes))
        pack_panel(panel, matrix, row, column, vectors * lanes, columns, inner, transposing=transposing, terms=terms)


@outlined
def packed_product(
    c: Value,
    c_row: Value,
    a: Value,
    a_row: Value,
    rows: Value,
    packed: Value,
    columns: Value,
    inner: Value,
    back: Value,
    wanted: Value,
    pace: Value,
    part: Value,
    parts: Value,
    *,
    is_long: bool,
) -> None:
    """C = A B, where B is read from its end if `back`. Meanwhile the memory at `wanted` is fetched, at this `pace`."""
    prefetcher = Prefetcher(wanted, pace := where(part == 0, pace, 0))
    lanes = register_lanes(c.element.pointee)
    first, step = where(back, inner - 1, 0), where(back, -1, 1)
    # With nothing else to fetch, the tiles of one panel of a large B fetch the next.
    fetches_b = (
        (pace == 0) & ~back & is_streamed(packed, columns * inner) & (rows >= FEWEST_ROWS_TO_FETCH) & (not is_long)
    )
    pace = where(fetches_b, parts_of(widest_panel() * lanes, parts_of(more(rows, 1), TILE_ROWS)), pace)
    for column, vectors in panels_over(columns, lanes, back, part, parts):
        panel = advanced(packed, column * packed_height(inner, lanes) + first * vectors * lanes)
        factors = advanced(a, first), a_row, step, panel, step * vectors * lanes, rows, inner, vectors
        with when(fetches_b):
            prefetcher.next.value = advanced(panel, vectors * lanes * packed_height(inner, lanes))
        with when(pace == 0):
            set_panel(advanced(c, column), c_row, *factors, is_long=is_long)
        with when(pace != 0):
            set_panel(advanced(c, column), c_row, *factors, prefetcher=(prefetcher.next.value, pace), is_long=is_long)
            prefetcher.next.value = advanced(prefetcher.next.value, pace * inner * parts_of(rows, TILE_ROWS))


@outlined
def only_product(
    c: Value,
    c_row: Value,
    a: Value,
    a_row: Value,
    rows: Value,
    packed: Value,
    matrix: Value,
    row: Value,
    columns: Value,
    inner: Value,
    part: Value,
    parts: Value,
    *,
    transposing: bool,
    is_long: bool,
    terms: Terms,
) -> None:
    """C = A B for a B that is used once. Its panels are packed in turn into one place, which stays in the cache."""
    lanes = register_lanes(c.element.pointee)
    place, depth = Variable(staged(-1, INT64)), terms.numbers(inner)
    for column, vectors in panels_over(columns, lanes, None, part, parts):
        place.value = where(place.value < 0, column, place.value)
        panel, width = advanced(packed, place.value * packed_height(depth, lanes)), vectors * lanes
        pack_panel(panel, matrix, row, column, width, columns, inner, transposing=transposing, terms=terms)
        factors = a, a_row, staged(1, INT64), panel, width
        set_panel(advanced(c, column), c_row, *factors, rows, depth, vectors, is_long=is_long)


def sums_of_lanes(vectors: list[Value]) -> Value:
    """A vector with the sum of each, of as many vectors as they have lanes."""
    even, odd = (list(range(side, 2 * len(vectors), 2)) for side in (0, 1))
    while len(vectors) > 1:
        vectors = [shuffle(a, b, even) + shuffle(a, b, odd) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


@outlined
def dot_products(
    c: Value,
    a: Value,
    matrix: Value,
    row: Value,
    columns: Value,
    inner: Value,
    part: Value,
    parts: Value,
    *,
    is_long: bool,
    terms: Terms,
    passes: int = 0,
) -> None:
    """c = matrix a, for one vector, with no packing.

    A dense matrix of data is fetched ahead. With two `passes`, this first one fetches half of as many rows again.
    """
    element = c.element.pointee
    lanes, depth = register_lanes(element), terms.numbers(inner)

    def products(starts: list[Value], first: Any, stop: Value) -> list[Value]:
        sums = [Variable(staged(0, element, lanes)) for _ in starts]
        for k in vectors_over(stop - first, lanes):
            factor = load(a, k + first, k.mask)
            for n in range(lanes // passes if passes else 0):
                done = starts[0] + (k.start + first) * lanes
                ahead = done + (row + VECTORS_AHEAD) * lanes if passes == 1 else columns * row + (done >> 1)
                prefetch(matrix, ahead + n * lanes)
            for start, so_far in zip(starts, sums, strict=True):
                so_far.value = with_products(factor, terms.along(matrix, start, k.start + first, inner), so_far.value)
        return [sums_of_lanes([so_far.value for so_far in sums])]

    for vector in loop(*share_of(parts_of(columns, lanes), part, parts)):
        of_rows = functools.partial(products, [fewer(vector * lanes + n, columns - 1) * row for n in range(lanes)])
        (found,) = in_parts(depth, of_rows, 1, lanes, chains=lanes) if is_long else of_rows(0, depth)
        store(c, Ramp(vector * lanes, lanes), found)
