"""The register-tiled matrix product.

The right factor is cut into panels a few vectors wide. A tile is a few rows of one panel, summed in registers.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from ..staging.memory import Ramp, advanced, fewer, load, parts_of, prefetch, register_lanes, store
from ..staging.values import (
    INT64,
    Value,
    Variable,
    bit_width,
    emitter,
    loop,
    routine,
    staged,
    target,
    when,
    where,
)
from .terms import with_products

TILE_ROWS = 6
#: Two multiply-add units with a latency of four cycles need this many independent sums. A single row of a large
#: matrix waits for its loads, and does better with half.
SUMS_IN_FLIGHT = 8
#: A factor of more bytes than this comes from beyond a core's caches, so a product fetches it ahead.
STREAMED_BYTES = 2 * 2**20

outlined = functools.partial(routine, inlining="noinline")


def widest_panel() -> int:
    return 4 if target().registers == 32 else 2


def is_streamed(factor: Value, numbers: Value) -> Value:
    return numbers * (bit_width(factor.element.pointee) // 8) > STREAMED_BYTES


def balanced_cuts(
    count: Any, most: int, backward: Value | None = None, part: Any = 0, parts: Any = 1
) -> Iterator[tuple[Value, Value]]:
    """A loop over (start, length) with lengths up to `most`, or over one of several `parts` of that loop.

    The last two share the rest, so that neither is tiny.
    """
    count = staged(count, INT64)
    cuts = parts_of(count, most)
    last = where(cuts > 1, (count + (cuts - 2) * most + 1) >> 1, 0)
    first, stop = share_of(cuts, part, parts)
    for turn in loop(first, stop):
        k = turn if backward is None else where(backward, first + stop - 1 - turn, turn)
        start = where(k == cuts - 1, last, k * most)
        yield start, where(k == cuts - 1, count, fewer(start + most, last)) - start


def share_of(count: Any, part: Any, parts: Any) -> tuple[Any, Any]:
    return count * part // parts, count * (part + 1) // parts


def panels_over(columns: Any, lanes: int, *which: Any) -> Iterator[tuple[Value, Value]]:
    """A loop over each panel's first column and its width in vectors. `which` is as for `balanced_cuts`."""
    for start, vectors in balanced_cuts(parts_of(columns, lanes), widest_panel(), *which):
        yield start * lanes, vectors


def each_case(selector: Value, cases: Iterable[int]) -> Iterator[int]:
    """The body is staged for each case, and runs for the one that equals `selector`."""
    builder = emitter()
    done = builder.append_basic_block("chosen")
    switch = builder.switch(selector.llvm, done)
    for case in cases:
        switch.add_case(case, block := builder.append_basic_block("case"))
        builder.position_at_end(block)
        yield case
        builder.branch(done)
    builder.position_at_end(done)


class Prefetcher:
    """Memory that a product fetches into the cache as it goes: `pace` numbers for each term of a tile."""

    def __init__(self, start: Value, pace: Value) -> None:
        self.next, self.pace = Variable(start), pace

    def advance(self) -> None:
        prefetch(self.next.value, 0, level=2)
        self.next.value = advanced(self.next.value, self.pace)


def multiply_tile(
    c: Value,
    c_row: Any,
    a: Value,
    a_row: Any,
    a_inner: Any,
    b: Value,
    b_row: Any,
    inner: Value,
    adding: Value,
    height: int,
    width: int,
    sums_in_flight: int = SUMS_IN_FLIGHT,
    prefetcher: Prefetcher | None = None,
) -> None:
    element = c.element.pointee
    lanes, cells = register_lanes(element), [(m, n) for m in range(height) for n in range(width)]
    copies = min(4, parts_of(sums_in_flight, len(cells)))
    sums = [{cell: Variable(staged(0, element, lanes)) for cell in cells} for _ in range(copies)]

    def add_term(into: dict[tuple[int, int], Variable], k: Value) -> None:
        right = [load(b, Ramp(k * b_row + n * lanes, lanes)) for n in range(width)]
        left = [load(a, m * a_row + k * a_inner) for m in range(height)]
        if prefetcher and len(cells) > SUMS_IN_FLIGHT:
            prefetcher.advance()
        for m, n in cells:
            into[m, n].value = with_products(left[m], right[n], into[m, n].value)

    with when(adding):
        for m, n in cells:
            prefetch(c, m * c_row + n * lanes)
    whole = inner - inner % copies
    for k in loop(0, whole, copies):
        for offset, into in enumerate(sums):
            add_term(into, k + offset)
    for k in loop(whole, inner) if copies > 1 else ():
        add_term(sums[0], k)
    for cell in cells:
        sums[0][cell].value = pairwise_sum([into[cell].value for into in sums])
    places = {(m, n): Ramp(m * c_row + n * lanes, lanes) for m, n in cells}
    with when(adding):
        for cell, place in places.items():
            sums[0][cell].value += load(c, place)
    for cell, place in places.items():
        store(c, place, sums[0][cell].value)


def pairwise_sum(terms: list[Value]) -> Value:
    half = len(terms) // 2
    return pairwise_sum(terms[:half]) + pairwise_sum(terms[half:]) if half else terms[0]


@outlined
def panel_product(
    c: Value,
    c_row: Value,
    a: Value,
    a_row: Value,
    a_inner: Value,
    b: Value,
    b_row: Value,
    rows: Value,
    inner: Value,
    vectors: Value,
    adding: Value,
    *start_and_pace: Value,
) -> None:
    """C = A B, or C += A B, for one panel of B. Each pointer is followed by its strides. A prefetcher may end them."""
    prefetcher = Prefetcher(*start_and_pace) if start_and_pace else None
    for width in each_case(vectors, range(1, widest_panel() + 1)):
        for first, count in balanced_cuts(rows, TILE_ROWS):
            for height in each_case(count, range(1, TILE_ROWS + 1)):
                result, left = (advanced(c, first * c_row), c_row), (advanced(a, first * a_row), a_row, a_inner)
                multiply_tile(
                    *result,
                    *left,
                    b,
                    b_row,
                    inner,
                    adding,
                    height,
                    width,
                    SUMS_IN_FLIGHT // (1 + (height == 1)),
                    prefetcher,
                )
