"""Work between the two triangles of a matrix, by squares that are one vector wide."""

from __future__ import annotations

from collections.abc import Iterator

from ..functions.elementary import absolute
from ..staging.memory import Ramp, fewer, interleaved, load, register_lanes, store
from ..staging.values import BOOL, FLOAT32, INT64, Value, Variable, any_lane, loop, staged, when, where
from .tiles import outlined


def spacing_of(pointer: Value) -> float:
    """The distance from 1 to the next number."""
    return 2.0**-23 if pointer.element.pointee == FLOAT32 else 2.0**-52


def lines_of_square(matrix: Value, row: Value, rows: Value, i: Value, j: Value) -> list[Ramp]:
    """The last row stands in for those beyond it."""
    lanes = register_lanes(matrix.element.pointee)
    return [Ramp(fewer(i + k, rows - 1) * row + j, lanes) for k in range(lanes)]


def load_square(matrix: Value, *place: Value) -> list[Value]:
    return [load(matrix, line) for line in lines_of_square(matrix, *place)]


def store_square(square: list[Value], matrix: Value, *place: Value) -> None:
    # From the end, so that the last row overwrites those that it stands in for.
    for line, numbers in reversed(list(zip(lines_of_square(matrix, *place), square, strict=True))):
        store(matrix, line, numbers)


def upper_squares(matrix: Value, size: Value) -> Iterator[tuple[Value, Value]]:
    lanes = register_lanes(matrix.element.pointee)
    return ((i, j) for i in loop(0, size, lanes) for j in loop(i, size, lanes))


@outlined
def symmetrise(size: Value, result: Value, r_row: Value, source: Value, s_row: Value) -> Value:
    """The upper triangle of the symmetric part. Gives 1 if that is the matrix itself but for rounding, and else 0."""
    lanes = register_lanes(source.element.pointee)
    agrees = Variable(staged(1, BOOL, lanes))
    for i, j in upper_squares(source, size):
        upper, lower = load_square(source, s_row, size, i, j), interleaved(load_square(source, s_row, size, j, i))
        means, is_past = (
            [a * 0.5 + b * 0.5 for a, b in zip(upper, lower, strict=True)],
            Ramp(j, lanes).indices() >= size,
        )
        for k, (entry, mean) in enumerate(zip(upper, means, strict=True)):
            is_close = absolute(entry - mean) <= absolute(mean) * (2 * spacing_of(source))
            agrees.value &= is_close | is_past | (i + k >= size)
        store_square(means, result, r_row, size, i, j)
    return (~any_lane(~agrees.value)).to(INT64)


@outlined
def reflect(matrix: Value, row: Value, size: Value, is_upper: Value, clears: Value) -> None:
    """Copies one triangle onto the other. If it `clears`, zeros take the place of the first."""
    lanes = register_lanes(matrix.element.pointee)
    for i, j in upper_squares(matrix, size):
        i, j = where(is_upper, i, j), where(is_upper, j, i)
        own = load_square(matrix, row, size, i, j)
        kept, reflected = [where(clears, 0, line) for line in own], interleaved(own)
        with when(clears):
            store_square(kept, matrix, row, size, i, j)
        # On the diagonal, a square holds parts of both triangles.
        ahead = (Ramp(i - j, lanes).indices()) * where(is_upper, 1, -1)
        merged = [where(ahead > where(is_upper, k, -k), kept[k], reflected[k]) for k in range(lanes)]
        store_square(merged, matrix, row, size, j, i)
