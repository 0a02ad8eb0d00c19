"""The register tile of all blocked factorisations and solves, which eliminates rows within one panel of columns.

The triangle is read one number at a time through any strides, so one routine serves for its transpose, and with
negative strides for going backward.
"""

from __future__ import annotations

import math
from typing import Any

from ..staging.memory import Ramp, advanced, counts, load, register_lanes, store
from ..staging.values import Value, Variable, lanewise, loop, staged, when, where
from .tiles import TILE_ROWS, each_case, outlined, widest_panel

# What a row is divided by, once the rows above it are taken off.
NOT_SOLVING, BY_DIAGONAL, BY_ONE, BY_NAN = range(4)


def eliminate_tile(
    x: Value, x_row: Value, t: Value, t_row: Value, t_inner: Value, known: Value, how: Value, *tile: Any
) -> None:
    (first, height, width), element = tile, x.element.pointee
    lanes, cells = register_lanes(element), [(m, n) for m in range(height) for n in range(width)]
    sums = {cell: Variable(staged(0, element, lanes)) for cell in cells}
    t, own = advanced(t, first * t_row), advanced(x, first * x_row)
    for term in loop(0, where(how == NOT_SOLVING, known, first)):
        right = [load(advanced(x, term * x_row), Ramp(n * lanes, lanes)) for n in range(width)]
        left = [load(advanced(t, term * t_inner), m * t_row) for m in range(height)]
        for m, n in cells:
            sums[m, n].value = lanewise("fmuladd", left[m], right[n], sums[m, n].value)
    for m, n in cells:
        sums[m, n].value = load(own, Ramp(m * x_row + n * lanes, lanes)) - sums[m, n].value
    with when(how != NOT_SOLVING):
        corner, above = advanced(t, first * t_inner), where(how == BY_NAN, math.nan, staged(1, element))
        for k in range(height):
            reciprocal = where(how == BY_ONE, 1, above / load(corner, k * (t_row + t_inner)))
            for n in range(width):
                sums[k, n].value *= reciprocal
            for m in range(k + 1, height):
                factor = -load(corner, m * t_row + k * t_inner)
                for n in range(width):
                    sums[m, n].value = lanewise("fmuladd", factor, sums[k, n].value, sums[m, n].value)
    for m, n in cells:
        store(own, Ramp(m * x_row + n * lanes, lanes), sums[m, n].value)


@outlined
def eliminate_panel(
    x: Value,
    x_row: Value,
    t: Value,
    t_row: Value,
    t_inner: Value,
    known: Value,
    stop: Value,
    vectors: Value,
    how: Value,
) -> None:
    """For i from `known` to `stop`, takes t[i, k] x[k] off the row x[i]: for k < `known`, or if solving for k < i."""
    # The rows that fill no tile come first, where a solve has the least to do.
    tiled = known + (stop - known) % TILE_ROWS
    for width in each_case(vectors, range(1, widest_panel() + 1)):
        for height, start, end in ((1, known, tiled), (TILE_ROWS, tiled, stop)):
            for first in loop(start, end, height):
                eliminate_tile(x, x_row, t, t_row, t_inner, known, how, first, height, width)


def substitute(
    x: Value,
    x_row: Value,
    t: tuple[Value, ...],
    rows: tuple[Any, Any],
    vectors: Any,
    how: Any,
    backward: bool = False,
) -> None:
    """Solves a range of `rows` of a panel with that part of a lower triangle, or `backward` with its transpose."""
    (pointer, t_row, t_inner), (start, stop) = t, counts(*rows)
    corner = stop - 1 if backward else start
    x, pointer = advanced(x, corner * x_row), advanced(pointer, corner * (t_row + t_inner))
    if backward:
        x_row, t_row, t_inner = -x_row, -t_inner, -t_row
    eliminate_panel(x, x_row, pointer, t_row, t_inner, *counts(0, stop - start, vectors, how))


def take_off(x: Value, x_row: Value, t: tuple[Value, ...], known: Any, stop: Any, vectors: Any) -> None:
    """x[known:stop] -= t[known:stop, :known] x[:known]."""
    eliminate_panel(x, x_row, *t, *counts(known, stop, vectors, NOT_SOLVING))
