"""The last columns of a product, where they would leave half or more of a vector empty.

A vector then holds a `group` of consecutive terms for each column, and these are added together at the end.
"""

from __future__ import annotations

import functools
from typing import Any

from ..staging.memory import Ramp, advanced, fewer, load, parts_of, register_lanes, store
from ..staging.values import Value, Variable, loop, shuffle, staged, where
from .long_sums import in_parts
from .terms import Terms, with_products
from .tiles import each_case, outlined

NARROW_ROWS = 4


def group_for(columns: Value, lanes: int) -> Value:
    """1 if the last vector is well filled."""
    rest = (columns - 1) % lanes + 1
    return where(rest * 4 <= lanes, 4, where(rest * 2 <= lanes, 2, 1))


@outlined
def pack_narrow(
    panel: Value, b: Value, b_term: Value, b_column: Value, columns: Value, inner: Value, group: Value, *, terms: Terms
) -> None:
    lanes = register_lanes(panel.element.pointee)
    lane = Ramp(0, lanes).indices()
    column, within = lane >> (group >> 1), lane & (group - 1)

    def read(term: Value) -> Value:
        return load(b, term * b_term + column * b_column, (term < inner) & (column < columns))

    for vector in loop(0, parts_of(terms.numbers(inner), group)):
        store(panel, Ramp(vector * lanes, lanes), terms.across(read, vector * group + within, inner))


@outlined
def narrow_product(
    c: Value,
    c_row: Value,
    a: Value,
    a_row: Value,
    rows: Value,
    panel: Value,
    inner: Value,
    group: Value,
    *,
    is_long: bool,
) -> None:
    """One vector of each row of C = A B."""
    lanes = register_lanes(c.element.pointee)
    for size in each_case(group, [size for size in (2, 4) if size <= lanes]):
        for first in loop(0, rows, NARROW_ROWS):
            # Past the last row, that row is done again.
            tile = [fewer(first + m, rows - 1) for m in range(NARROW_ROWS)]
            sums_of = functools.partial(
                grouped_sums, c.element.pointee, [advanced(a, row * a_row) for row in tile], panel, size
            )
            sums = in_parts(inner, sums_of, NARROW_ROWS, lanes) if is_long else sums_of(0, inner)
            for row, terms in zip(tile, sums, strict=True):
                for _ in range(size // 2):
                    even, odd = ([(2 * lane + side) % lanes for lane in range(lanes)] for side in (0, 1))
                    terms = shuffle(terms, terms, even) + shuffle(terms, terms, odd)
                store(c, Ramp(row * c_row, lanes), terms)


def grouped_sums(element: Any, rows: list[Value], panel: Value, group: int, start: Any, stop: Value) -> list[Value]:
    """Of the terms from `start`, which is a multiple of two groups."""
    lanes = register_lanes(element)
    first, second = ([Variable(staged(0, element, lanes)) for _ in rows] for _ in range(2))

    def add_group(sums: list[Variable], k: Value, is_last: bool = False) -> None:
        right = load(panel, Ramp(k * (lanes // group), lanes))
        for row, so_far in zip(rows, sums, strict=True):
            left = load(row, Ramp(k, group))
            # What lies past the end of a row may be NaN.
            left = where(Ramp(k, group).indices() < stop, left, 0) if is_last else left
            so_far.value = with_products(
                shuffle(left, left, list(range(group)) * (lanes // group)), right, so_far.value
            )

    whole = stop - stop % (2 * group)
    for k in loop(start, whole, 2 * group):
        add_group(first, k)
        add_group(second, k + group)
    for k in loop(whole, stop, group):
        add_group(first, k, is_last=True)
    return [one.value + other.value for one, other in zip(first, second, strict=True)]
