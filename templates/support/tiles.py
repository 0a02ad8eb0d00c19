"""The register-tiled matrix product, and the packing of weights for it.

The right factor is cut into panels a few vectors wide. A tile is a few rows of one panel, summed in registers.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from .memory import Ramp, advanced, fewer, lanes_below, load, parts_of, prefetch, register_lanes, store, vectors_over
from .staging import (
    BOOL,
    FLOAT64,
    INT64,
    Value,
    Variable,
    emitter,
    lanewise,
    loop,
    routine,
    shuffle,
    staged,
    target,
    when,
    where,
)

TILE_ROWS = 6
#: Two multiply-add units with a latency of four cycles need this many independent sums. A single row waits for
#: its loads, and does better with half.
SUMS_IN_FLIGHT = 8
#: The inner length that keeps one panel of a weight gradient's right factor in the first cache.
OUTER_CHUNK = 128

outlined = functools.partial(routine, inlining="noinline")


def widest_panel() -> int:
    return 4 if target().registers == 32 else 2


def balanced_cuts(count: Any, most: int, backward: Value | None = None) -> Iterator[tuple[Value, Value]]:
    """A loop over (start, length) with lengths up to `most`. The last two share the rest, so that neither is tiny."""
    cuts = parts_of(count, most)
    last = where(cuts > 1, (count + (cuts - 2) * most + 1) >> 1, 0)
    for turn in loop(0, cuts):
        k = turn if backward is None else where(backward, cuts - 1 - turn, turn)
        start = where(k == cuts - 1, last, k * most)
        yield start, where(k == cuts - 1, count, fewer(start + most, last)) - start


def panels_over(columns: Any, lanes: int, backward: Value | None = None) -> Iterator[tuple[Value, Value]]:
    """A loop over each panel's first column and its width in vectors."""
    for start, vectors in balanced_cuts(parts_of(columns, lanes), widest_panel(), backward):
        yield start * lanes, vectors


def each_case(selector: Value, cases: range) -> Iterator[int]:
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
) -> None:
    element = c.element.pointee
    lanes, cells = register_lanes(element), [(m, n) for m in range(height) for n in range(width)]
    copies = min(4, parts_of(sums_in_flight, len(cells)))
    sums = [{cell: Variable(staged(0, element, lanes)) for cell in cells} for _ in range(copies)]

    def add_term(into: dict[tuple[int, int], Variable], k: Value) -> None:
        right = [load(b, Ramp(k * b_row + n * lanes, lanes)) for n in range(width)]
        left = [load(a, m * a_row + k * a_inner) for m in range(height)]
        for m, n in cells:
            into[m, n].value = lanewise("fmuladd", left[m], right[n], into[m, n].value)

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
) -> None:
    """C = A B, or C += A B, for one panel of B. Each pointer is followed by its strides."""
    for width in each_case(vectors, range(1, widest_panel() + 1)):
        for first, count in balanced_cuts(rows, TILE_ROWS):
            for height in each_case(count, range(1, TILE_ROWS + 1)):
                result, left = (advanced(c, first * c_row), c_row), (advanced(a, first * a_row), a_row, a_inner)
                multiply_tile(
                    *result, *left, b, b_row, inner, adding, height, width, SUMS_IN_FLIGHT // (1 + (height == 1))
                )


def packed_height(inner: Any, lanes: int) -> Any:
    """The rows that a packed panel has room for: transposing writes whole squares."""
    return parts_of(inner, lanes) * lanes


@outlined
def packed_product(
    c: Value,
    c_row: Value,
    a: Value,
    a_row: Value,
    packed: Value,
    rows: Value,
    columns: Value,
    inner: Value,
    back: Value,
) -> None:
    """C = A B for a packed B, which is read from its end if `back`. Rows of C are written in whole vectors."""
    lanes = register_lanes(c.element.pointee)
    first, step = where(back, inner - 1, 0), where(back, -1, 1)
    for column, vectors in panels_over(columns, lanes, back):
        panel = advanced(packed, column * packed_height(inner, lanes) + first * vectors * lanes)
        factors = advanced(a, first), a_row, step, panel, step * vectors * lanes
        panel_product(advanced(c, column), c_row, *factors, rows, inner, vectors, staged(0, BOOL))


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
) -> None:
    """C = Aᵀ B, or C += Aᵀ B: the sum of `count` outer products. Rows of B and C are used in whole vectors."""
    lanes = register_lanes(c.element.pointee)
    for start, chunk in balanced_cuts(count, OUTER_CHUNK):
        left, is_added = advanced(a, start * a_row), adding | (start > 0)
        for column, vectors in panels_over(columns, lanes):
            right = advanced(b, start * b_row + column)
            one = staged(1, INT64)
            panel_product(advanced(c, column), c_row, left, one, a_row, right, b_row, rows, chunk, vectors, is_added)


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


def interleaved(rows: list[Value]) -> list[Value]:
    """The first lane of each vector, then the second of each, and so on. For a square this is the transpose."""
    lanes, half = rows[0].lanes, len(rows) // 2
    low, high = (
        [k + side for k in range(start, start + lanes // 2) for side in (0, lanes)] for start in (0, lanes // 2)
    )
    for _ in range(len(rows).bit_length() - 1):
        rows = [shuffle(rows[k], rows[k + half], picks) for k in range(half) for picks in (low, high)]
    return rows


@outlined
def dot_products(c: Value, a: Value, matrix: Value, row: Value, outputs: Value, inner: Value) -> None:
    """c = matrix a, with no packing. `c` is written in whole vectors."""
    element = c.element.pointee
    lanes = register_lanes(element)
    for first in loop(0, outputs, lanes):
        sums = [(fewer(first + n, outputs - 1) * row, Variable(staged(0, element, lanes))) for n in range(lanes)]
        for k in vectors_over(inner, lanes):
            factor = load(a, k, k.mask)
            for start, so_far in sums:
                so_far.value += factor * load(matrix, k + start, k.mask)
        store(c, Ramp(first, lanes), pairwise_sum(interleaved([so_far.value for _, so_far in sums])))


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
) -> None:
    """Lay out one panel of B, which is `matrix` or its transpose, with zeros past B's last column."""
    lanes = register_lanes(panel.element.pointee)
    outer, along = ((width, lanes), (inner, lanes)) if transposing else ((inner, 1), (width, lanes))
    for n, k in ((a, b) if transposing else (b, a) for a in loop(0, *outer) for b in loop(0, *along)):
        if transposing:
            mask, sources = lanes_below(inner - k, lanes), [column + n + lane for lane in range(lanes)]
            lines = interleaved([load(matrix, Ramp(at * row + k, lanes), (at < columns) & mask) for at in sources])
        else:
            lines = [load(matrix, Ramp(k * row + column + n, lanes), lanes_below(columns - column - n, lanes))]
        for offset, line in enumerate(lines):
            store(panel, Ramp((k + offset) * width + n, lanes), line)
